"""Indirect inference: the parameters at which simulated data would have the same approximate maximum.

It is consistent however poor the approximation is (Gallant and Tauchen's matching of scores). The replicates
need share no random numbers, since the score's response to the parameters comes from a regression.
"""

import math
from collections.abc import Callable

import numpy as np

from symssm.inference.objective import Estimate, Objective, Optimum
from symssm.inference.quadratic import moved, stretches
from symssm.support import progress
from symssm.support.arrays import Floats

MATTERS = 0.3  # a bias, in standard errors
FEW, MANY = 96, 384  # replicates to show a bias or to move by, and behind an estimate
SPREAD = 1.0  # of the parameters of a regression's replicates, in standard errors
ROUNDS, CLOSE = 8, 0.7  # the most moves, and the longest last one
LONGEST = 4.0  # move, in standard errors
WEAK = 0.2  # a response below this, relative to that of an exact score, is mostly noise
SOUND = 7 / 8  # the least share of the replicates that must have a score

Replicate = Callable[[Floats, np.random.Generator], Floats]  # parameters -> a score at the maximum, or NaN


def matched(objective: Objective, optimum: Optimum, plain: Estimate, replicate: Replicate) -> Estimate | None:
    """The plain estimate if no bias shows, and None if there may be one that cannot be removed.

    Offsets from the maximum are in coordinates without bounds, and in units that whiten its covariance.
    """
    moving, rng, bounds = optimum.moving, np.random.default_rng(0), (objective.lower, objective.upper)
    try:
        root = np.linalg.cholesky(plain.covariance[np.ix_(moving, moving)])
    except np.linalg.LinAlgError:
        return None
    slopes, size = stretches(optimum.theta, *bounds)[0][moving], len(root)

    def theta(offset: Floats) -> Floats:
        step = np.zeros(len(moving))
        step[moving] = np.clip(root @ offset / slopes, -LONGEST, LONGEST)
        return np.where(moving, moved(optimum.theta, *bounds, step), optimum.theta)

    def newton_steps(offsets: Floats) -> tuple[Floats, Floats]:
        scores = np.array(
            [replicate(theta(each), rng)[moving] for each in progress.watched(offsets, "correcting")]
        )
        sound = np.isfinite(scores).all(axis=1)
        return offsets[sound], scores[sound] @ root

    _, steps = newton_steps(np.zeros((FEW, size)))
    if len(steps) < SOUND * FEW:
        return None
    biases = steps @ root.T / np.linalg.norm(root, axis=1)
    if (abs(biases.mean(axis=0)) < np.maximum(MATTERS, 3 * biases.std(axis=0) / math.sqrt(len(steps)))).all():
        return plain
    centre, move = np.zeros(size), -steps.mean(axis=0)
    for _ in range(ROUNDS):
        centre += move * min(1, LONGEST / np.linalg.norm(move))
        count = max(MANY if abs(move).max() < 3 * CLOSE else FEW, 16 * size)
        signs = rng.choice([-SPREAD, SPREAD], (count // 2, size)) / math.sqrt(max(size / 4, 1))
        offsets, steps = newton_steps(centre + np.vstack([signs, -signs]))
        if len(steps) < SOUND * count:
            return None
        design = np.column_stack([np.ones(len(steps)), offsets - centre])
        coefficients = np.linalg.lstsq(design, steps)[0]
        inverse = np.linalg.pinv(coefficients[1:].T)
        response = coefficients[1:]
        move = -np.linalg.solve(response @ response.T + WEAK**4 * np.eye(size), response @ coefficients[0])
        if count >= MANY and np.linalg.svd(response, compute_uv=False)[-1] < WEAK:
            return None
        if count >= MANY and abs(move).max() < CLOSE:
            found, covariance = theta(centre + move), np.zeros_like(plain.covariance)
            spread = (stretches(found, *bounds)[0][moving] / slopes)[:, None] * root @ inverse
            noise = np.atleast_2d(np.cov(steps - design @ coefficients, rowvar=False, ddof=size + 1))
            covariance[np.ix_(moving, moving)] = spread @ noise @ spread.T * (1 + 1 / len(steps))
            return Estimate(found, covariance)
    return None
