"""Many fits of one model: what is kept of each, tables of these, and one fit for each series."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from symssm.data.dataset import Dataset
from symssm.data.options import FIT_OPTIONS, checked_options
from symssm.data.prepare import prepare
from symssm.family import family_of
from symssm.results import findings
from symssm.results.estimation import estimate, likelihood_of, settled, spec_with, verdict_for
from symssm.results.intervals import automatic
from symssm.results.record import Record
from symssm.spec.description import Spec
from symssm.spec.values import bounded_values
from symssm.studies.running import run
from symssm.support.errors import DataError, ModelError

FAILURES = (ValueError, ArithmeticError)  # of one data set: ModelError, DataError and LinAlgError among them


class Outcome(NamedTuple):
    """Plain values, for JSON and for sending. Lists follow the model's parameters."""

    estimates: list[float]
    errors: list[float]
    lower: list[float]  # of the 95% intervals, if they were asked for
    upper: list[float]
    loglik: float = math.nan
    nobs: int = 0
    converged: bool = False
    message: str = ""


def failure(spec: Spec, error: Exception) -> Outcome:
    unknown = [math.nan] * len(spec.names)
    return Outcome(unknown, unknown, [], [], message=str(error) or type(error).__name__)


def attempt(spec: Spec, fit: Callable[[], Record], intervals: bool = False) -> Outcome:
    try:
        return settled(fit(), lambda record: _outcome(record, intervals))[1]
    except FAILURES as error:
        return failure(spec, error)


def fitted(spec: Spec, options: Mapping[str, Any], data: Dataset) -> Outcome:
    return attempt(spec, lambda: estimate(spec, "model", data, **options))


def _outcome(fit: Record, intervals: bool) -> Outcome:
    """The intervals are the fit's default ones, without the cost of a table."""
    ends = automatic(fit, fit.spec.names, 0.95) if intervals and fit.converged else []
    lower, upper, errors = [low for low, _ in ends], [high for _, high in ends], fit.errors
    message = "" if fit.converged and not math.isnan(errors.sum()) else " ".join(findings.warnings(fit))
    return Outcome(
        fit.theta.tolist(), errors.tolist(), lower, upper, fit.loglik, fit.nobs, fit.converged, message
    )


def split_options(spec: Spec, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options of fitting, and those of the data."""
    own = {*FIT_OPTIONS, *family_of(spec).options}
    reading = {name: value for name, value in options.items() if name not in own}
    checked_options(reading)
    return {name: value for name, value in options.items() if name in own}, reading


def rehearse(spec: Spec, data: Dataset, options: Mapping[str, Any]) -> str | None:
    """Raises what every fit with these options would raise, before any is run. Returns the method."""
    bounded_values(spec, options.get("start"), "start")
    verdict_for(spec_with(spec, options.get("priors")), options.get("fixed"))
    settings = {name: value for name, value in options.items() if name not in ("start", "restarts", "priors")}
    with contextlib.suppress(DataError):
        return likelihood_of(spec, data, **settings).method
    return None


def outcome_table(spec: Spec, outcomes: Sequence[Outcome], index: pd.Index) -> pd.DataFrame:
    """A row for each fit. A column whose name a parameter has gains an underscore."""
    fields = dict(zip(Outcome._fields, zip(*outcomes, strict=True), strict=True))
    columns = dict(zip(spec.names, np.array(fields["estimates"]).T, strict=True))
    others = dict(zip([f"{name}_stderr" for name in columns], np.array(fields["errors"]).T, strict=True))
    others |= {name: list(fields[name]) for name in ("loglik", "nobs", "converged", "message")}
    for name, column in others.items():
        while name in columns:
            name += "_"
        columns[name] = column
    return pd.DataFrame(columns, index)


def fit_each(spec: Spec, data: Any, series: Any, executor: Any, options: dict[str, Any]) -> pd.DataFrame:
    fitting, reading = split_options(spec, options)
    if series is None:
        raise DataError("Name the column that labels the series in series=.")
    if spec.differs_by_series:
        raise ModelError(
            "Separate fits already give each series parameters of its own. Use fit, or a model with no "
            "random effect and no by=."
        )
    dataset = prepare(spec, data, series=series, **reading)
    assert dataset.labels is not None
    rehearse(spec, next(dataset.split()), fitting)
    outcomes: dict[int, Outcome] = {}
    job = functools.partial(fitted, spec, fitting)
    run(job, enumerate(dataset.split()), len(dataset.labels), executor, outcomes.update)
    index = pd.Index(
        dataset.labels, name=series if isinstance(series, str) else "series", tupleize_cols=False
    )
    return outcome_table(spec, [outcomes[number] for number in range(len(index))], index)
