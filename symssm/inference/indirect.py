"""Indirect inference: the parameters at which simulated data would have the same approximate maximum.

It is consistent however poor the approximation is (Gallant and Tauchen's matching of scores). A replicate's
noise depends on its number alone, so nearly equal data, in any units, get nearly the same correction.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from symssm.inference.objective import Estimate, Objective, Optimum
from symssm.inference.quadratic import moved, stretches
from symssm.support import progress, threads
from symssm.support.arrays import Flags, Floats

# Biases, moves and misses are in standard errors.
MATTERS = 0.3  # a bias
FEW, MANY = (8, 64), (256, 512)  # replicates for a move and behind an estimate: on long data, and on short
WORK = 2**18  # the values in those for a move
GROUP = 8  # replicates that are made side by side
ROUNDS, FINISHES = 12, 3  # the most moves on few replicates, and on many
CLOSE = 0.7  # a miss that is left to the last move
UNMATCHED = 2.5  # a miss that no move removes, beyond which the model cannot have produced the data
SPREAD, WIDEST = 1.5, 4.0  # of a difference: the change of the miss that it aims at, and its longest move
LOCAL = 0.5  # its longest move if replicates are smooth, since a long one misses a curved response's slope
WEAK = 0.1  # a response below this, relative to that of an exact score, is mostly noise
FURTHEST = 4.0  # from the maximum, in the logarithm of a bounded parameter
SOUND = 7 / 8  # the least share of the replicates that must have a score

Replicate = Callable[[Floats, np.random.Generator], Floats]  # parameters -> a score at the maximum, or NaN


class _Failed(Exception):
    """Too many replicates have no score."""


def matched(
    objective: Objective,
    optimum: Optimum,
    plain: Estimate,
    replicate: Replicate,
    matters: float = MATTERS,
    smooth: bool = False,
) -> Estimate | None:
    """The plain estimate if no bias `matters`, and None if there may be one that cannot be removed.

    A replicate is `smooth` if, for one seed, it changes smoothly with the parameters, as counts do not.
    """
    try:
        replicates = _Replicates(objective, optimum, plain, replicate, LOCAL if smooth else WIDEST)
        return _finished(replicates, *_approached(replicates)) if _is_biased(replicates, matters) else plain
    except (_Failed, np.linalg.LinAlgError):
        return None


class _Replicates:
    """Offsets from the maximum are in coordinates without bounds, and in units that whiten its covariance.

    A replicate's miss is its Newton step from the data's maximum. Their mean should be 0.
    """

    def __init__(
        self, objective: Objective, optimum: Optimum, plain: Estimate, replicate: Replicate, widest: float
    ) -> None:
        self.optimum, self.replicate, self.moving = optimum, replicate, optimum.moving
        self.bounds, self.widest = (objective.lower, objective.upper), widest
        self.root = np.linalg.cholesky(plain.covariance[np.ix_(self.moving, self.moving)])
        self.slopes, self.size = stretches(optimum.theta, *self.bounds)[0][self.moving], len(self.root)
        self.few = int(np.clip(WORK // max(objective.nobs, 1), *FEW))
        self.many = MANY[self.few == FEW[1]]
        self._known: dict[bytes, Floats] = {}

    def theta(self, offset: Floats) -> Floats:
        step, most = (
            np.zeros(len(self.moving)),
            np.where(np.isfinite(self.bounds).any(axis=0), FURTHEST, np.inf),
        )
        step[self.moving] = self.root @ offset / self.slopes
        return np.where(
            self.moving, moved(self.optimum.theta, *self.bounds, step.clip(-most, most)), self.optimum.theta
        )

    def misses(self, offset: Floats, count: int) -> Floats:
        """Of the first replicates at an offset, but for those that fail."""
        known = self._known.get(offset.tobytes(), np.empty((0, self.size)))
        found = np.vstack([known, self._made([(offset, k) for k in range(len(known), count)])])
        self._known[offset.tobytes()] = found
        return found[:count][_sound(found[:count])]

    def response(self, offset: Floats, guess: Floats, pairs: int) -> Floats:
        """The mean miss's Jacobian, by a regression on central differences that are long where it is weak."""
        _, strengths, axes = np.linalg.svd(guess)
        lengths = np.minimum(SPREAD / np.maximum(strengths, WEAK), self.widest)
        lengths /= math.sqrt(max(self.size / 4, 1))
        signs = np.random.default_rng(0).choice([-1, 1], (max(pairs, 4 * self.size), self.size))
        moves = signs * lengths @ axes
        up, down = (
            self._made([(offset + side * move, k) for k, move in enumerate(moves)]) for side in (1, -1)
        )
        sound = _sound(up - down, SOUND**2)
        return np.linalg.lstsq(2 * moves[sound], (up - down)[sound])[0].T

    def _made(self, orders: Sequence[tuple[Floats, int]]) -> Floats:
        def miss(order: tuple[Floats, int]) -> Floats:
            threads.stop_if_abandoned()
            with np.errstate(all="ignore"):
                score = self.replicate(self.theta(order[0]), np.random.default_rng(order[1]))
                return score[self.moving] @ self.root

        firsts = progress.watched(range(0, len(orders), GROUP), "correcting")
        return np.reshape(
            [x for i in firsts for x in threads.each(miss, orders[i : i + GROUP])], (-1, self.size)
        )


def _sound(misses: Floats, share: float = SOUND) -> Flags:
    if (sound := np.asarray(np.isfinite(misses).all(axis=1))).mean() < share:
        raise _Failed
    return sound


def _is_biased(replicates: _Replicates, matters: float) -> bool:
    """Replicates are doubled until they show whether the bias matters, or no more are allowed."""
    count, root = min(replicates.few, FEW[1] // 2), replicates.root
    while True:
        biases = replicates.misses(np.zeros(replicates.size), count) @ root.T / np.linalg.norm(root, axis=1)
        doubts = np.maximum(1, biases.std(axis=0)) / math.sqrt(len(biases)) * (count < MANY[0])
        if (abs(biases.mean(axis=0)) + doubts).max() < matters:
            return False
        if (abs(biases.mean(axis=0)) - 2 * doubts).max() >= matters:
            return True
        count = min(2 * count, MANY[0])


def _approached(replicates: _Replicates) -> tuple[Floats, Floats]:
    """An offset with a small mean miss, and the response there, by Broyden's method in a trust region.

    The response starts as that of an exact score, and is measured whenever a move disappoints.
    """
    offset, response, radius = np.zeros(replicates.size), np.eye(replicates.size), math.inf
    miss = replicates.misses(offset, replicates.few).mean(axis=0)
    for _ in range(ROUNDS):
        move = _move(response, miss, radius)
        if np.linalg.norm(response @ move) < CLOSE + math.sqrt(replicates.size / replicates.few):
            break
        try:
            new = replicates.misses(offset + move, replicates.few).mean(axis=0)
        except _Failed:
            new = np.inf * miss
        gain = (miss @ miss - new @ new) / (miss @ miss - np.sum((miss + response @ move) ** 2))
        if gain > 0:
            response += np.outer(new - miss - response @ move, move) / (move @ move)
            offset, miss = offset + move, new
        radius = 2 * radius if gain > 0.75 else float(np.linalg.norm(move)) / (1 if gain > 0.25 else 2)
        if not gain > 0.75:
            response = replicates.response(offset, response, replicates.few // 2)
    return offset + _move(response, miss, radius), response


def _finished(replicates: _Replicates, offset: Floats, response: Floats) -> Estimate | None:
    """Newton's method on many replicates. The misses' weak response is what widens the errors."""
    for _ in range(FINISHES):
        response = replicates.response(offset, response, min(replicates.many // 2, 4 * replicates.few))
        misses = replicates.misses(offset, replicates.many)
        move = _move(response, miss := misses.mean(axis=0), WIDEST)
        offset = offset + move
        if np.linalg.norm(response @ move) < CLOSE:
            break
    noise, rest = np.atleast_2d(np.cov(misses, rowvar=False)), miss + response @ move
    if rest @ np.linalg.solve(noise, rest) > UNMATCHED**2:
        return None
    theta, moving = replicates.theta(offset), replicates.moving
    scales = stretches(theta, *replicates.bounds)[0][moving] / replicates.slopes
    spread, covariance = (
        scales[:, None] * replicates.root @ np.linalg.inv(response),
        np.zeros((len(theta),) * 2),
    )
    covariance[np.ix_(moving, moving)] = spread @ noise @ spread.T * (1 + 1 / len(misses))
    return Estimate(theta, covariance)


def _move(response: Floats, miss: Floats, radius: float) -> Floats:
    """Levenberg and Marquardt's, damped until it lies within the radius."""
    left, strengths, right = np.linalg.svd(response)
    damping = WEAK**2 / 4
    while np.linalg.norm(move := -(miss @ left * strengths / (strengths**2 + damping)) @ right) > radius:
        damping *= 1.5
    return move
