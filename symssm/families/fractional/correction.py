"""Removes what bias a coarse step leaves in the "linearised" maximum, where that matters.

That likelihood is blind to how the drift's slope varies along the path and couples the states. Under
small noise the cure is to subtract the rule's error on the noiseless flow. Otherwise it is indirect
inference: the parameters at which finely simulated copies of the data have the data's own maximum.
A path that nears a zero of sigma is left to trimming.py.
"""

import math
from dataclasses import replace

import numpy as np

from symssm.families.fractional.copies import Copies
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.simulation import Course
from symssm.families.fractional.trimming import trimmed
from symssm.inference.objective import Estimate
from symssm.inference.optimise import optimise
from symssm.inference.optimum import Optimum
from symssm.inference.uncertainty import covariance
from symssm.support.arrays import Floats

_MATTERS = 0.5  # a bias, in standard errors: it takes a 95% interval down to 92%
_WHOLE = 1.5  # the correction is phased in up to this bias, so that the estimates never jump
_WORTH = 0.21, 0.6  # the least possible bias worth a simulation, for short data and for any
_WORTH_STEPS = 2**13  # beyond these it rises, as their root, since a simulation costs ever more
_FIRST = 32  # copies, which mostly suffice to show that a bias does not matter
_UNCORRECTED = (
    "The step is coarse for this drift, which may bias the estimates, and no correction could be found. "
    "Treat the intervals as too narrow, or sample more often."
)


def corrected(likelihood: FractionalLikelihood, optimum: Optimum, plain: Estimate) -> Estimate:
    if not optimum.moving.any():
        return plain
    with np.errstate(all="ignore"):
        if clear := trimmed(likelihood, optimum.theta):
            cause = (
                "The data come near a zero of sigma, where the likelihood is inaccurate. The estimates and "
                f"their errors therefore leave out the {clear.left_out:,} steps that lie there."
            )
            return Estimate(
                clear.optimum.theta, covariance(clear.optimum), _caution(cause, likelihood, optimum)
            )
        found = _unbiased(likelihood, optimum, plain)
        if found is None:
            return plain._replace(warning=_UNCORRECTED)
        biases = (optimum.theta - found.theta) / np.sqrt(
            np.fmin(plain.covariance, found.covariance).diagonal()
        )
    biases[~np.isfinite(biases)] = 0
    worst = int(abs(biases).argmax())
    if (size := abs(biases[worst])) < _MATTERS:
        return plain
    share = min((1 - _MATTERS / size) / (1 - _MATTERS / _WHOLE), 1)
    cause = (
        "The step is coarse for this drift, which biases the maximum of the likelihood: "
        f"{likelihood.spec.names[worst]} by {biases[worst]:+.1f} standard errors. The estimates and their "
        "errors are corrected for that."
    )
    if share < 1:
        theta = optimum.theta + share * (found.theta - optimum.theta)
        found = Estimate(theta, (1 - share) * plain.covariance + share * found.covariance)
    return found._replace(warning=_caution(cause, likelihood, optimum))


def _caution(cause: str, likelihood: FractionalLikelihood, optimum: Optimum) -> str:
    names = likelihood.spec.names
    maximum = ", ".join(f"{names[i]} = {optimum.theta[i]:.6g}" for i in np.flatnonzero(likelihood.free))
    return f"{cause} The log-likelihood, profiles and comparisons stay with the plain maximum: {maximum}."


def _unbiased(likelihood: FractionalLikelihood, optimum: Optimum, plain: Estimate) -> Estimate | None:
    """The plain estimate, if no bias can be shown. None, if there is one that cannot be removed."""
    by_flow, by_noise = _possible_biases(likelihood, optimum.theta)
    if by_flow > max(0.1, 3 * by_noise):
        return _along_the_flow(likelihood, optimum)
    worth = np.clip(_WORTH[0] * math.sqrt(len(likelihood.steps) / _WORTH_STEPS), *_WORTH)
    if optimum.converged and np.isfinite(plain.covariance).all() and by_flow + by_noise > worth:
        return _by_copies(Copies(likelihood, optimum, plain.covariance), plain)
    return plain


def _possible_biases(likelihood: FractionalLikelihood, theta: Floats) -> tuple[float, float]:
    """The order of the bias in standard errors: from the noiseless flow, and from the noise.

    Let d be the step times the slope's departure from its mean diagonal. A step's drift is then off by
    about d² / 12 of itself, and so is its noise. Rough noise costs the drift d^(1 + 2H) as well. That
    term's factor, and the double weight of the diagonal, were measured on a range of models.
    """
    at, steps = likelihood.at(theta), likelihood.steps
    if at.module.AFFINE and len(at.spec.states) == 1:
        return 0.0, 0.0
    lengths, step = steps.lengths, float(np.mean(steps.lengths))
    drifts = at.values("drift", steps.before) * lengths / at.noise_sizes(step)[:, None]
    slopes = at.balanced_slopes(steps.after, step)
    signal = math.sqrt(len(steps) * np.mean(abs(slopes).sum(axis=(0, 1)) * lengths) / 2)
    slopes -= np.diag(slopes.mean(axis=2).diagonal())[..., None]
    slopes *= 1 + np.eye(len(slopes))[..., None]
    squares = np.minimum(np.square(slopes).sum(axis=1).max(axis=0) * lengths**2, 1)
    hurst = min(*at.hursts(), 0.5)
    rough = 8 * (0.5 - hurst) ** 2 * np.mean(squares) ** (0.5 + hurst) * signal
    by_flow, by_noise = np.linalg.norm(squares * drifts), np.sqrt(np.mean(squares**2) * len(steps))
    return float(by_flow / 24), float(by_noise / 24 + rough)


def _along_the_flow(likelihood: FractionalLikelihood, optimum: Optimum) -> Estimate | None:
    """The maximum once each step is rid of what the rule would leave of the noiseless flow from its start."""
    spec, steps, size = likelihood.spec, likelihood.steps, len(likelihood.spec.states)
    for attempt in range(12):
        course = Course.over(spec, optimum.theta, steps, steps.before[:, :size])
        flowed = likelihood.on(replace(steps, after=np.hstack([course.noiseless(), steps.after[:, size:]])))
        errors = np.column_stack(
            [each.value for each in flowed.residuals(likelihood.at(optimum.theta)).noises]
        )
        if not np.isfinite(errors).all():
            return None
        mended = likelihood.on(replace(steps, offsets=errors))
        previous = optimum
        optimum = optimise(mended, optimum.theta) if attempt and optimum.converged else mended.maximum({})
        shift = optimum.theta - previous.theta
        if optimum.converged and shift @ optimum.curvature @ shift < 0.01:
            return Estimate(optimum.theta, covariance(optimum))
    return None


def _by_copies(copies: Copies, plain: Estimate) -> Estimate | None:
    """Copies are doubled until they show whether the bias matters, or no more are allowed."""
    count, origin = min(copies.few, _FIRST), np.zeros(len(copies.root))
    while (pulls := copies.pulls(origin, count)) is not None:
        biases = pulls @ copies.root.T / np.linalg.norm(copies.root, axis=1)
        sizes = abs(biases.mean(axis=0))
        doubts = np.maximum(1, biases.std(axis=0)) / math.sqrt(len(biases)) * (count < copies.many)
        if (sizes + doubts).max() < _MATTERS:
            return plain
        if (sizes - 2 * doubts).max() >= _MATTERS:
            return copies.matched()
        count = min(2 * count, copies.many)
    return None
