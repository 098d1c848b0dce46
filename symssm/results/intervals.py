"""Confidence intervals and profiles, for parameters and derived quantities alike."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from symssm.design import whole_number
from symssm.inference.crossings import curve, interval, quantile
from symssm.inference.findings import open_ended
from symssm.inference.profile import Profile
from symssm.inference.survey import Ends, Mixture, Survey
from symssm.inference.uncertainty import relative_errors
from symssm.support import progress
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import DataError, ModelError, listed, suggestion

if TYPE_CHECKING:
    from symssm.fit import Fit

METHODS = ("auto", "wald", "profile", "sandwich", "bootstrap")
BOOTSTRAP_OPTIONS = ("replications", "seed", "executor")
STORED_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
WALD_LEVELS = STORED_LEVELS[2:]  # at which the profiles that stand in for Wald's intervals are stored


class Stored(NamedTuple):
    """What a saved fit keeps of a Survey. It answers the same questions without the data."""

    methods: dict[str, str]  # of the intervals that are not Wald's
    tables: dict[str, Floats]  # their rows of z, lower end and upper end, from z = 0
    mixtures: list[Mixture]

    def method(self, name: str) -> str:
        return self.methods.get(name, "wald")

    def ends(self, name: str, z: float) -> Ends:
        """Between the stored levels the ends are interpolated."""
        table = self.tables[name]
        if z > table[-1, 0]:
            raise DataError(
                f"A saved fit holds the interval of {name} for levels up to {STORED_LEVELS[-1]}. For more, "
                "attach the data with symssm.load_fit(path, data, ...)."
            )
        after = table[:, 0].searchsorted(z)
        (z0, *inner), (z1, *outer) = table[after - 1 : after + 1].tolist()
        share = (z1 - z) / (z1 - z0)
        low, high = (b if math.isinf(b) else b + share * (a - b) for a, b in zip(inner, outer, strict=True))
        return low, high


def work_out(fit: Fit) -> None:
    """Work out every interval that a saved fit keeps, while the fitted data are at hand."""
    with contextlib.suppress(DataError):  # a file of version 1 holds fewer
        stored(fit)
        for level in WALD_LEVELS:
            fit.conf_int(level, "wald", fit.irregular)


def stored(fit: Fit) -> dict[str, Any]:
    """The default intervals, and what forecasts need of the estimates' uncertainty, as plain values."""
    auto, zs = fit.auto, [*map(quantile, STORED_LEVELS)]
    names = [name for name in fit.estimates if auto.method(name) != "wald"]
    return {
        "ends": {name: [auto.method(name), *(auto.ends(name, z) for z in zs)] for name in names},
        "mixtures": auto.mixtures,
    }


def restored(fit: Fit, kept: dict[str, Any] | None) -> Stored:
    """The inverse of `stored`. A file of version 1 has nothing kept, but the profiles in `fit.profiled`."""
    if kept is None:
        methods, mixtures = dict.fromkeys((name for name, _ in fit.profiled), "profile"), []
        found = fit.profiled
    else:
        methods = {name: str(method) for name, (method, *_) in kept["ends"].items()}
        each = ((name, zip(STORED_LEVELS, rows, strict=True)) for name, (_, *rows) in kept["ends"].items())
        found = {(name, level): ends for name, rows in each for level, ends in rows}
        mixtures = [_restored_mixture(len(fit.theta), *each) for each in kept["mixtures"]]
    tables = {name: [[0.0, fit.estimates[name], fit.estimates[name]]] for name in methods}
    for (name, level), (low, high) in sorted(found.items()):
        tables[name].append([quantile(level), float(low), float(high)])
    return Stored(methods, {name: np.array(rows) for name, rows in tables.items()}, mixtures)


def _restored_mixture(size: int, parameter: int, *arrays: Any) -> Mixture:
    weights, roots, offsets = (np.array(each, dtype=float) for each in arrays)
    if parameter not in range(size):
        raise ValueError(f"there is no parameter number {parameter}")
    return Mixture(
        int(parameter), weights.ravel(), roots.reshape(weights.size), offsets.reshape(weights.size, size)
    )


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
    if method == "auto":
        rows = automatic(fit, names, level)
    elif method == "profile":
        rows = [_by_profile(fit, name, level) for name in progress.watched(names, "profiles")]
    else:
        errors = standard_errors(fit, fit.sandwich().to_numpy() if method == "sandwich" else None)
        rows = [_by_error(fit, name, level, errors[name]) for name in names]
    return pd.DataFrame(rows, pd.Index(names, dtype=object), ["lower", "upper"], dtype=float)


def automatic(fit: Fit, names: Sequence[str], level: float) -> list[Ends]:
    auto, z = fit.auto, quantile(level)
    return [
        _wald(fit, name, z, _error(fit, name)) if auto.method(name) == "wald" else auto.ends(name, z)
        for name in names
    ]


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
    errors, endless = relative_errors(fit.likelihood, fit.optimum), open_ended(fit.survey)
    # An error far beyond the distance to a bound says nothing. An endless ridge takes others along.
    odd: Flags = np.isnan(fit.errors) | (errors > (0.1 if endless else 3))
    odd |= fit.likelihood.free & fit.on_bound.any()
    derived = [name for name, each in fit.quantities.items() if odd.any() and each.uses[odd].any()]
    return (*(name for name, flag in zip(fit.model.parameters, odd, strict=True) if flag), *derived)


def _by_profile(fit: Fit, name: str, level: float) -> Ends:
    if not varies(fit, name):
        return fit.estimates[name], fit.estimates[name]
    profile = _survey(fit, name).profile(name)
    loose = relative_errors(profile.likelihood, fit.optimum).max() > 0.25
    return fit.survey.corrected(name, profile, interval(profile, level, thorough=loose))


def profile_table(fit: Fit, name: str, values: Any, points: int) -> pd.DataFrame:
    (name,) = chosen(fit, [name])
    if not varies(fit, name):
        raise ModelError(f"{name} is fixed in this fit, so it has no profile.")
    profile = _survey(fit, name).profile(name)
    grid = (
        _grid(profile, whole_number(points, "points", 10_000))
        if values is None
        else _within(values, profile.limits, name)
    )
    found = curve(profile, grid)
    rows = [[fit.optimum.value - point.fall, 2 * point.fall, *point.optimum.theta] for point in found]
    own = ["loglik", "deviance"]
    columns = own + [f"{each}_" if each in own else each for each in fit.model.parameters]
    return pd.DataFrame(rows, pd.Index([point.value for point in found], name=name), columns)


def _by_error(fit: Fit, name: str, level: float, error: float) -> Ends:
    if name in fit.irregular:
        if (name, level) not in fit.profiled:
            fit.profiled[name, level] = _survey(fit, name).plain_ends(name, quantile(level))
        return fit.profiled[name, level]
    return _wald(fit, name, quantile(level), error)


def _wald(fit: Fit, name: str, z: float, error: float) -> Ends:
    if name in fit.model.parameters:
        estimate = float(fit.theta[fit.model.parameters.index(name)])
    else:
        estimate = fit.estimates[name]
    low, high = fit.ranges[name]
    return max(estimate - z * error, low), min(estimate + z * error, high)


def _error(fit: Fit, name: str) -> float:
    if name in fit.model.parameters:
        return float(fit.errors[fit.model.parameters.index(name)])
    return float(fit.derived.at[name, "stderr"])


def varies(fit: Fit, name: str) -> bool:
    return name not in fit.fixed if name in fit.model.parameters else bool(fit.quantities[name].uses.any())


def _survey(fit: Fit, name: str) -> Survey:
    return fit.with_own_data(f"The profile of {name}").survey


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
