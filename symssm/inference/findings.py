"""What a user should be told about a maximum, in words."""

import numpy as np

from symssm.inference.restriction import Dynamics
from symssm.inference.ridges import combinations, product
from symssm.inference.survey import Survey
from symssm.inference.uncertainty import relative_errors
from symssm.support.arrays import Floats
from symssm.support.errors import listed

Z = 1.96  # warnings speak of 95% intervals
LOOSE = 0.15  # the least relative error at which an interval may be open
CHANGE = 3.0  # the factor by which a rate must move to be a cause, and must pass the step or the span


def findings(survey: Survey) -> list[str]:
    likelihood, optimum = survey.likelihood, survey.optimum
    names = likelihood.spec.names
    found = []
    if not optimum.converged:
        found.append(
            "The fit did not converge, so the estimates and their errors may be far off. "
            "Try start values, bounds or a simpler model."
        )
    for i in np.flatnonzero(likelihood.free & ~optimum.moving):
        side = "lower" if optimum.theta[i] <= likelihood.lower[i] else "upper"
        found.append(
            f"{names[i]} is at its {side} bound, {optimum.theta[i]:g}, so it has a one-sided interval "
            "and no standard error."
        )
    if optimum.converged:
        found += _unbounded(survey) + _flat(survey)
    return [
        *found,
        *filter(None, [optimum.doubt]),
        *likelihood.warnings(optimum.theta),
        *likelihood.data.notes,
    ]


def open_ended(survey: Survey) -> list[int]:
    """The parameters that the data bound only from below."""
    likelihood, optimum, found = survey.likelihood, survey.optimum, []
    floors = np.where((likelihood.lower == -np.inf) & (optimum.theta > 0), 0.0, likelihood.lower)
    heights, errors = optimum.theta - floors, np.sqrt(survey.covariance.diagonal())
    for i in np.flatnonzero(
        optimum.moving & ~(errors < LOOSE * heights) & (likelihood.upper == np.inf)
    ).tolist():
        if floors[i] > -np.inf and not survey.regular(name := survey.names[i]):
            low, high = (np.array(survey.trace(name).ends(Z, restricted=False)) - floors[i]) / heights[i]
            found += [i] * bool(low > 0 and high > 100)
    return found


def _unbounded(survey: Survey) -> list[str]:
    """Each sentence on the cause comes once, though several parameters may share a ridge."""
    found: list[str] = []
    for i in open_ended(survey):
        *_, before, far = (node.theta for node in survey.trace(survey.names[i]).sides[1].nodes)
        more = [_cause(survey, survey.optimum.theta, far), _kept(survey.names, i, before, far)]
        found.append(
            f"{survey.names[i]} is bounded only from below: a value a hundred times larger fits "
            "about as well."
            + "".join(f" {each}" for each in more if each and not any(each in earlier for earlier in found))
        )
    return found


def _cause(survey: Survey, near: Floats, far: Floats) -> str | None:
    """What happens to the model's rates between two points of a ridge, if that explains it."""
    likelihood, theta = survey.likelihood.with_start(survey.optimum.theta)
    if (dynamics := likelihood.dynamics(theta)) is None:
        return None
    here, there = (_rates(dynamics, np.append(point, theta[len(point) :])) for point in (near, far))
    if np.any((there > CHANGE * here) & (there * dynamics.step > CHANGE)):
        return "A state may be too fast for the step between rows, and only closer rows can resolve it."
    if np.any((there < here / CHANGE) & (there * dynamics.span < 1 / CHANGE)):
        return "A time constant may be longer than the record, and only a longer record can bound it."
    return None


def _rates(dynamics: Dynamics, theta: Floats) -> Floats:
    return np.sort(abs(np.linalg.eigvals(np.nan_to_num(dynamics.drift(theta)))))


def _kept(names: tuple[str, ...], index: int, before: Floats, far: Floats) -> str | None:
    """The products that keep their value between two far points of one parameter's profile."""
    with np.errstate(all="ignore"):
        powers = np.log(far / before) / np.log(far[index] / before[index])
    pairs = [
        sorted((index, int(j)))
        for j in np.flatnonzero(np.isfinite(powers) & (abs(powers) > 0.2))
        if j != index
    ]
    kept = [
        product([names[i], names[j]], np.array([-powers[j] / powers[i], 1]), far[[i, j]]) for i, j in pairs
    ]
    return f"Far out, the data determine only {listed([*filter(None, kept)])}." if any(kept) else None


def _flat(survey: Survey) -> list[str]:
    likelihood, optimum = survey.likelihood, survey.optimum
    flat = np.flatnonzero(np.isinf(relative_errors(likelihood, optimum))).tolist()
    if not flat:
        return []
    inputs = zip(likelihood.spec.inputs, likelihood.data.inputs.T, strict=True)
    known = combinations(likelihood.criterion(optimum), optimum, flat)
    # A rate that has run off, and not merely lost its noise, comes back if the flat parameters are scaled.
    scaled = [
        np.where(np.isin(range(len(optimum.theta)), flat), factor, 1) * optimum.theta
        for factor in (0.01, 100)
    ]
    causes = [] if survey.on_bound.any() and not known else [_cause(survey, x, optimum.theta) for x in scaled]
    return [
        f"These data do not determine {', '.join(survey.names[i] for i in flat)}: the likelihood is flat "
        f"along {'a combination of them' if len(flat) > 1 else 'it'}, so there is no standard error."
        + (f" They determine only {listed(known)}." if known else "")
        + "".join(f" {cause}" for cause in dict.fromkeys(causes) if cause)
        + "".join(f" The input {name} never varies." for name, values in inputs if np.ptp(values) == 0)
    ]
