"""Confidence intervals and profiles, for parameters and derived quantities alike, and sandwich errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.states import quantile
from symssm.design import whole_number
from symssm.inference.profile import Profile, curve, interval
from symssm.inference.uncertainty import covariance, relative_errors
from symssm.results.findings import open_ended
from symssm.results.record import Record, remembered
from symssm.results.survey import Ends, Survey
from symssm.support import progress
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import DataError, ModelError, listed, suggestion

METHODS = ("auto", "wald", "profile", "sandwich", "bootstrap")
BOOTSTRAP_OPTIONS = ("replications", "seed", "executor")
CLUSTERS = 30  # from this many series on, each counts as one draw


def requested(record: Record, level: float, method: str, names: Any, options: dict[str, Any]) -> list[str]:
    """The names that are asked for, once the request is found sound."""
    quantile(level)  # refuses a bad level
    if method not in METHODS:
        raise ModelError(f"There is no kind of interval {method!r}. {suggestion(str(method), METHODS)}")
    for option in options:
        if option not in BOOTSTRAP_OPTIONS:
            known = listed(("level", "method", "names", *BOOTSTRAP_OPTIONS))
            raise ModelError(f"There is no option {option!r} here. The options are {known}.")
    if options and method != "bootstrap":
        raise ModelError(f"{' and '.join(options)} can be given only with method='bootstrap'.")
    return chosen(record, names)


def conf_int(record: Record, level: float, method: str, names: Sequence[str]) -> pd.DataFrame:
    """By any method but the bootstrap, which is a study."""
    if method == "auto":
        rows = automatic(record, names, level)
    elif method == "profile":
        rows = [_by_profile(record, name, level) for name in progress.watched(names, "profiles")]
    else:
        errors = standard_errors(record, method)
        rows = [_by_error(record, name, level, errors[name]) for name in names]
    return pd.DataFrame(rows, pd.Index(names, dtype=object), ["lower", "upper"], dtype=float)


def automatic(record: Record, names: Sequence[str], level: float) -> list[Ends]:
    auto, z = record.auto, quantile(level)
    return [
        _wald(record, name, z, _error(record, name)) if auto.method(name) == "wald" else auto.ends(name, z)
        for name in names
    ]


def chosen(record: Record, names: str | Iterable[str] | None) -> list[str]:
    """The parameters by default."""
    if names is None:
        return list(record.spec.names)
    given = names if pd.api.types.is_list_like(names) else [names]
    found = [record.spec.spelling(str(name)) for name in given]
    for name in found:
        if name not in record.estimates:
            raise ModelError(
                f"{name!r} is no free parameter or derived quantity. {suggestion(name, record.estimates)}"
            )
    return found


def standard_errors(record: Record, method: str = "wald") -> dict[str, float]:
    if method != "sandwich":
        return {**record.stderr, **record.derived["stderr"]}
    covariance = record.labelled(sandwich(record)).to_numpy()
    errors = dict(zip(record.spec.names, np.sqrt(covariance.diagonal()), strict=True))
    known = np.where(record.on_bound | record.on_bound[:, None], 0, covariance)
    return errors | {name: each.error(known) for name, each in record.quantities.items()}


@remembered
def irregular(record: Record) -> tuple[str, ...]:
    """The estimates that no standard error describes: flat or open-ended, or derived from such.

    With one on a bound that is all of them, as the others' errors take it to be known.
    """
    if not record.converged:
        return ()
    errors, endless = relative_errors(record.likelihood, record.optimum), open_ended(record.survey)
    # An error far beyond the distance to a bound says nothing. An endless ridge takes others along.
    odd: Flags = np.isnan(record.errors) | (errors > (0.1 if endless else 3))
    odd |= record.likelihood.free & record.on_bound.any()
    derived = [name for name, each in record.quantities.items() if odd.any() and each.uses[odd].any()]
    return (*(name for name, flag in zip(record.spec.names, odd, strict=True) if flag), *derived)


def _by_profile(record: Record, name: str, level: float) -> Ends:
    if not varies(record, name):
        return record.estimates[name], record.estimates[name]
    if not np.isfinite(record.estimates[name]):
        return _survey(record, name).plain_ends(name, quantile(level))
    profile = _survey(record, name).profile(name)
    loose = bool(relative_errors(profile.likelihood, record.optimum).max() > 0.25)
    return record.survey.corrected(name, profile, interval(profile, quantile(level), thorough=loose))


def profile_table(record: Record, name: str, values: Any, points: int) -> pd.DataFrame:
    (name,) = chosen(record, [name])
    if not varies(record, name):
        raise ModelError(f"{name} is fixed in this fit, so it has no profile.")
    profile = _survey(record, name).profile(name)
    grid = (
        _grid(profile, whole_number(points, "points", 10_000))
        if values is None
        else _within(values, profile.limits, name)
    )
    found = curve(profile, grid)
    rows = [[record.optimum.value - point.fall, 2 * point.fall, *point.optimum.theta] for point in found]
    own = ["loglik", "deviance"]
    columns = own + [f"{each}_" if each in own else each for each in record.spec.names]
    return pd.DataFrame(rows, pd.Index([point.value for point in found], name=name), columns)


@remembered
def profiled(record: Record) -> dict[tuple[str, float], Ends]:
    """The intervals that have stood in for Wald's so far, by name and level."""
    return {}


def _by_error(record: Record, name: str, level: float, error: float) -> Ends:
    if name in irregular(record):
        if (name, level) not in profiled(record):
            profiled(record)[name, level] = _survey(record, name).plain_ends(name, quantile(level))
        return profiled(record)[name, level]
    return _wald(record, name, quantile(level), error)


def _wald(record: Record, name: str, z: float, error: float) -> Ends:
    if name in record.spec.names:
        estimate = float(record.theta[record.spec.names.index(name)])
    else:
        estimate = record.estimates[name]
    low, high = record.ranges[name]
    return max(estimate - z * error, low), min(estimate + z * error, high)


def _error(record: Record, name: str) -> float:
    if name in record.spec.names:
        return float(record.errors[record.spec.names.index(name)])
    return float(record.derived.at[name, "stderr"])


def varies(record: Record, name: str) -> bool:
    return name not in record.fixed if name in record.spec.names else bool(record.quantities[name].uses.any())


def _survey(record: Record, name: str) -> Survey:
    return record.with_own_data(f"The profile of {name}").survey


def _grid(profile: Profile, points: int) -> list[float]:
    """Values on both sides of the estimate, out to the 99.5% interval where that ends."""
    centre, grid = profile.top.value, [profile.top.value]
    shares = np.linspace(0, 1, max(points // 2, 1) + 1)[1:]
    for direction, end in zip((-1, 1), interval(profile, quantile(0.995)), strict=True):
        if np.isinf(end):
            end = centre + direction * 10 * (abs(centre) or profile.stride(direction, 2.0))
        grid += (end + (centre - end) * (1 - shares)).tolist()
    return sorted(set(grid))


def _within(values: Any, limits: Ends, name: str) -> list[float]:
    grid = pd.to_numeric(np.ravel(values), errors="coerce").astype(float)
    if not np.all(np.isfinite(grid) & (limits[0] <= grid) & (grid <= limits[1])):
        raise DataError(f"The values of {name} must lie in its range, [{limits[0]:g}, {limits[1]:g}].")
    return grid.tolist()


def slopes(record: Record, function: Callable[[Floats], Floats], at: Floats) -> tuple[Flags, Floats]:
    """The parameters that have a standard error, and a row of central differences for each."""
    errors, likelihood = record.errors, record.likelihood
    used = errors > 0
    room = np.minimum(at - likelihood.lower, likelihood.upper - at)
    used &= room > 0
    steps = np.diag(np.where(used, np.minimum(errors, room) / 100, 0))[used]
    return used, np.array([(function(at + step) - function(at - step)) / (2 * step.sum()) for step in steps])


@remembered
def sandwich(record: Record) -> Floats:
    """The covariance from the scores' own spread, which holds when the noise is not as the model says."""
    if record.is_quasi:
        raise ModelError("Sandwich errors need a likelihood. Fit with method='exact'.")
    likelihood, edges = record.with_own_data("A sandwich error").likelihood, record.likelihood.data.edges
    used, scores = slopes(
        record, lambda theta: record.family.terms(*likelihood.with_start(theta)), record.optimum.theta
    )
    result = record.estimate.covariance.copy()
    if used.any():
        block = np.ix_(used, used)
        spread = _by_series(scores, edges) if len(edges) > CLUSTERS else _by_windows(scores)
        # A corrected estimate moves with the plain maximum in proportion to their errors.
        bread = covariance(record.optimum)[block]
        bread *= np.sqrt(result[block].diagonal() / bread.diagonal())[:, None]
        result[block] = bread @ spread @ bread.T
    return result


def _by_series(scores: Floats, edges: np.ndarray) -> Floats:
    sums = np.add.reduceat(scores, edges[:-1], axis=1)
    return sums @ sums.T * (len(edges) - 1) / (len(edges) - 2)


def _by_windows(scores: Floats) -> Floats:
    """Newey and West's estimate, as the spread of sums over every window of one length."""
    length = int(4 * (scores.shape[1] / 100) ** (2 / 9)) + 1
    totals = np.pad(scores, ((0, 0), (length, length - 1))).cumsum(axis=1)
    sums = totals[:, length:] - totals[:, :-length]
    return sums @ sums.T / length
