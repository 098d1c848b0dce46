"""What a user should be told about a maximum, in words."""

import numpy as np

from symssm.inference.climb import Peak, climb
from symssm.inference.coordinates import moved, stretches
from symssm.inference.likelihood import Likelihood
from symssm.inference.uncertainty import covariance, relative_errors

FALL = 1.92  # of the log-likelihood, at the end of a 95% interval


def findings(likelihood: Likelihood, peak: Peak) -> list[str]:
    names = likelihood.spec.names
    found = []
    if not peak.converged:
        found.append(
            "The fit did not converge, so the estimates and their errors may be far off. "
            "Try start values, bounds or a simpler model."
        )
    for i in np.flatnonzero(likelihood.free & ~peak.moving):
        side = "lower" if peak.theta[i] <= likelihood.lower[i] else "upper"
        found.append(
            f"{names[i]} is at its {side} bound, {peak.theta[i]:g}, so it has a one-sided interval "
            "and no standard error."
        )
    if peak.converged:
        found += _flat(likelihood, peak)
    return [*found, *likelihood.cautions(peak.theta), *likelihood.data.notes]


def open_ended(likelihood: Likelihood, peak: Peak) -> list[int]:
    """The parameters that the data bound only from below."""
    errors = relative_errors(likelihood, peak)
    return [
        i
        for i in np.flatnonzero((errors > 0.15) & (likelihood.upper == np.inf) & (likelihood.lower > -np.inf))
        if _fits_far_above(likelihood, peak, i) and not _fits_far_above(likelihood, peak, i, -1)
    ]


def _flat(likelihood: Likelihood, peak: Peak) -> list[str]:
    names, errors = likelihood.spec.names, relative_errors(likelihood, peak)
    found = [
        f"{names[i]} is bounded only from below: a value a hundred times larger fits about as well. "
        "A rate does this when it is too fast for the step between rows."
        for i in open_ended(likelihood, peak)
    ]
    if flat := [names[i] for i in np.flatnonzero(np.isinf(errors))]:
        data = likelihood.data
        steady = [
            name for name, u in zip(likelihood.spec.inputs, data.inputs.T, strict=True) if np.ptp(u) == 0
        ]
        found.append(
            f"These data do not determine {', '.join(flat)}: the likelihood is flat along "
            f"{'a combination of them' if len(flat) > 1 else 'it'}, so there is no standard error."
            + "".join(f" The input {name} never varies." for name in steady)
        )
    return found


def _fits_far_above(likelihood: Likelihood, peak: Peak, index: int, direction: int = 1) -> bool:
    """Whether the profile stays high while a parameter grows, or else shrinks, a hundredfold."""
    lower, upper = likelihood.lower, likelihood.upper
    free = likelihood.free.copy()
    free[index] = False
    slope, _ = stretches(peak.theta, lower, upper)
    with np.errstate(all="ignore"):
        ridge = covariance(peak)[index] / slope
        ridge = np.clip(np.nan_to_num(ridge / ridge[index]), -1, 1) * (np.isfinite(lower) & peak.moving)
    ridge[index] = 1
    theta = peak.theta
    for _ in range(4):
        start = moved(theta, lower, upper, direction * np.log(100) / 4 * ridge)
        far = climb(likelihood, np.where(peak.moving, start, theta), free=free, rough=True, steps=25)
        if far.value < peak.value - FALL:
            return False
        theta = far.theta
    return True
