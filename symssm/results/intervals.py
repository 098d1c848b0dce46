"""Confidence intervals and profiles, for parameters and derived quantities alike."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from symssm import progress
from symssm.arrays import Flags, Floats
from symssm.design import whole_number
from symssm.errors import DataError, ModelError, listed, suggestion
from symssm.inference.crossings import curve, interval, quantile
from symssm.inference.findings import open_ended
from symssm.inference.profile import FunctionProfile, ParameterProfile, Profile
from symssm.inference.uncertainty import relative_errors
from symssm.results.derived import Quantity

if TYPE_CHECKING:
    from symssm.fit import Fit

METHODS = ("wald", "profile", "sandwich", "bootstrap")
BOOTSTRAP_OPTIONS = ("replications", "seed", "executor")
Ends = tuple[float, float]


def conf_int(fit: Fit, level: float, method: str, names: Any, options: dict[str, Any]) -> pd.DataFrame:
    quantile(level)  # refuses a bad level
    if method not in METHODS:
        raise ModelError(f"There is no kind of interval {method!r}. {suggestion(str(method), METHODS)}")
    for option in options:
        if option not in BOOTSTRAP_OPTIONS:
            known = listed(("level", "method", "names", *BOOTSTRAP_OPTIONS))
            raise ModelError(f"There is no option {option!r} here. The options are {known}.")
    if options and method != "bootstrap":
        raise ModelError(f"{' and '.join(options)} can be given only with method='bootstrap'.")
    names = chosen(fit, names)
    if method == "bootstrap":
        from symssm.studies.bootstrap import bootstrap_interval

        return bootstrap_interval(fit.with_own_data("A bootstrap"), level, names=names, **options)
    if method == "profile":
        rows = [by_profile(fit, name, level, thorough=True) for name in progress.watched(names, "profiles")]
    else:
        errors = standard_errors(fit, fit.sandwich().to_numpy() if method == "sandwich" else None)
        rows = [_by_error(fit, name, level, errors[name]) for name in names]
    return pd.DataFrame(rows, pd.Index(names, dtype=object), ["lower", "upper"], dtype=float)


def chosen(fit: Fit, names: str | Iterable[str] | None) -> list[str]:
    """The parameters by default."""
    if names is None:
        return list(fit.model.parameters)
    given = names if pd.api.types.is_list_like(names) else [names]
    found = [fit.model.spec.spelling(str(name)) for name in given]
    for name in found:
        if name not in fit.estimates:
            raise ModelError(
                f"{name!r} is no free parameter or derived quantity. {suggestion(name, fit.estimates)}"
            )
    return found


def standard_errors(fit: Fit, covariance: Floats | None = None) -> dict[str, float]:
    if covariance is None:
        return {**fit.stderr, **fit.derived["stderr"]}
    errors = dict(zip(fit.model.parameters, np.sqrt(covariance.diagonal()), strict=True))
    known = np.where(fit.on_bound | fit.on_bound[:, None], 0, covariance)
    return errors | {name: each.error(known) for name, each in fit.quantities.items()}


def ranges(fit: Fit) -> dict[str, Ends]:
    likelihood = fit.likelihood
    own = zip(likelihood.lower.tolist(), likelihood.upper.tolist(), strict=True)
    derived = {name: each.limits for name, each in fit.quantities.items()}
    return dict(zip(fit.model.parameters, own, strict=True)) | derived


def irregular(fit: Fit) -> tuple[str, ...]:
    """The estimates that no standard error describes: flat or open-ended, or derived from such.

    With one on a bound that is all of them, as the others' errors take it to be known.
    """
    if not fit.converged:
        return ()
    errors, endless = relative_errors(fit.likelihood, fit.peak), open_ended(fit.likelihood, fit.peak)
    # An error far beyond the distance to a bound says nothing. An endless ridge takes others along.
    odd: Flags = np.isnan(fit.errors) | (errors > (0.1 if endless else 3))
    odd |= fit.likelihood.free & fit.on_bound.any()
    derived = [name for name, each in fit.quantities.items() if odd.any() and each.uses[odd].any()]
    return (*(name for name, flag in zip(fit.model.parameters, odd, strict=True) if flag), *derived)


def by_profile(fit: Fit, name: str, level: float, thorough: bool = False) -> Ends:
    estimate = fit.estimates[name]
    if not varies(fit, name):
        return estimate, estimate
    profile = _profile(fit, name)
    loose = relative_errors(profile.likelihood, fit.peak).max() > 0.25
    ends = interval(profile, level, thorough and loose)
    if estimate == profile.top.value:
        return ends
    # The estimate is corrected for a coarse step, and its interval moves and stretches with it.
    stretch = standard_errors(fit)[name] / profile.error if profile.error > 0 else 1.0
    low, high = (x if x in profile.limits else estimate + stretch * (x - profile.top.value) for x in ends)
    return max(low, profile.limits[0]), min(high, profile.limits[1])


def profile_table(fit: Fit, name: str, values: Any, points: int) -> pd.DataFrame:
    (name,) = chosen(fit, [name])
    if not varies(fit, name):
        raise ModelError(f"{name} is fixed in this fit, so it has no profile.")
    profile = _profile(fit, name)
    grid = (
        _grid(profile, whole_number(points, "points", 10_000))
        if values is None
        else _within(values, profile.limits, name)
    )
    found = curve(profile, grid)
    rows = [[fit.peak.value - point.fall, 2 * point.fall, *point.peak.theta] for point in found]
    own = ["loglik", "deviance"]
    columns = own + [f"{each}_" if each in own else each for each in fit.model.parameters]
    return pd.DataFrame(rows, pd.Index([point.value for point in found], name=name), columns)


def _by_error(fit: Fit, name: str, level: float, error: float) -> Ends:
    if name in fit.irregular:
        if (name, level) not in fit.profiled:
            fit.profiled[name, level] = by_profile(fit, name, level)
        return fit.profiled[name, level]
    reach = quantile(level) * error
    low, high = np.clip([fit.estimates[name] - reach, fit.estimates[name] + reach], *fit.ranges[name])
    return low, high


def varies(fit: Fit, name: str) -> bool:
    return name not in fit.fixed if name in fit.model.parameters else bool(fit.quantities[name].uses.any())


def _profile(fit: Fit, name: str) -> Profile:
    criterion = fit.with_own_data(f"The profile of {name}").likelihood.criterion(fit.peak)
    if name in fit.model.parameters:
        return ParameterProfile(criterion, fit.peak, fit.model.parameters.index(name))
    quantity: Quantity = fit.quantities[name]
    return FunctionProfile(criterion, fit.peak, quantity.jet, quantity.limits)


def _grid(profile: Profile, points: int) -> list[float]:
    """Values on both sides of the estimate, out to the 99.5% interval where that ends."""
    centre, grid = profile.top.value, [profile.top.value]
    shares = np.linspace(0, 1, max(points // 2, 1) + 1)[1:]
    for direction, end in zip((-1, 1), interval(profile, 0.995), strict=True):
        if np.isinf(end):
            end = centre + direction * 10 * (abs(centre) or profile.stride(direction, 2.0))
        grid += (end + (centre - end) * (1 - shares)).tolist()
    return sorted(set(grid))


def _within(values: Any, limits: Ends, name: str) -> list[float]:
    grid = pd.to_numeric(np.ravel(values), errors="coerce").astype(float)
    if not np.all(np.isfinite(grid) & (limits[0] <= grid) & (grid <= limits[1])):
        raise DataError(f"The values of {name} must lie in its range, [{limits[0]:g}, {limits[1]:g}].")
    return grid.tolist()
