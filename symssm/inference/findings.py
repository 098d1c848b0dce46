"""What a user should be told about a maximum, in words."""

import numpy as np

from symssm.arrays import Floats
from symssm.inference.climb import climb
from symssm.inference.coordinates import moved, stretches
from symssm.inference.likelihood import Likelihood
from symssm.inference.peak import Peak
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
    return [*found, *filter(None, [peak.doubt]), *likelihood.cautions(peak.theta), *likelihood.data.notes]


def open_ended(likelihood: Likelihood, peak: Peak) -> list[int]:
    """The parameters that the data bound only from below."""
    errors = np.sqrt(covariance(peak).diagonal())
    floor = np.where((likelihood.lower == -np.inf) & (peak.theta > 0), 0.0, likelihood.lower)
    loose = peak.moving & ~(errors < 0.15 * (peak.theta - floor)) & (likelihood.upper == np.inf)
    return [
        i
        for i in np.flatnonzero(loose).tolist()
        if _stays_high(likelihood, peak, floor, i, 2) and not _stays_high(likelihood, peak, floor, i, -6)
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


def _stays_high(likelihood: Likelihood, peak: Peak, lower: Floats, index: int, decades: int) -> bool:
    """Whether the profile stays high while a parameter moves by some powers of ten."""
    upper = likelihood.upper
    free = likelihood.free.copy()
    free[index] = False
    slope, _ = stretches(peak.theta, lower, upper)
    with np.errstate(all="ignore"):
        ridge = covariance(peak)[index] / slope
        ridge = np.clip(np.nan_to_num(ridge / ridge[index]), -1, 1) * (np.isfinite(lower) & peak.moving)
    ridge[index] = 1

    def high_enough(point: Peak) -> bool:
        return point.value > peak.value - FALL / 2

    theta = peak.theta
    for _ in range(2 * abs(decades)):
        start = moved(theta, lower, upper, np.copysign(np.log(10) / 2, decades) * ridge)
        start = np.where(peak.moving, start, theta)
        far = climb(likelihood, start, free=free, rough=True, abandon=high_enough, steps=25)
        if far.value < peak.value - FALL:
            return False
        theta = far.theta
    return True
