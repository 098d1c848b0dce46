"""What is kept of one fit among many, and tables of these."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from symssm import structure
from symssm.data.dataset import Dataset
from symssm.data.options import FIT_OPTIONS, checked_options
from symssm.fit import Fit, at_the_maximum
from symssm.results.intervals import automatic
from symssm.spec.values import bounded_values
from symssm.support.errors import DataError

if TYPE_CHECKING:
    from symssm.model import Model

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


def failure(model: Model, error: Exception) -> Outcome:
    unknown = [math.nan] * len(model.parameters)
    return Outcome(unknown, unknown, [], [], message=str(error) or type(error).__name__)


def attempt(model: Model, data: Any, options: Mapping[str, Any], intervals: bool = False) -> Outcome:
    try:
        fit = model.fit(data, **options)
        return _outcome(fit, intervals)
    except FAILURES as error:
        return failure(model, error)


@at_the_maximum
def _outcome(fit: Fit, intervals: bool) -> Outcome:
    """The intervals are the fit's default ones, without the cost of a table."""
    ends = automatic(fit, fit.model.parameters, 0.95) if intervals and fit.converged else []
    lower, upper, errors = [low for low, _ in ends], [high for _, high in ends], fit.errors
    message = "" if fit.converged and not math.isnan(errors.sum()) else " ".join(fit.warnings)
    return Outcome(
        fit.theta.tolist(), errors.tolist(), lower, upper, fit.loglik, int(fit.nobs), fit.converged, message
    )


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options of fitting, and those of the data."""
    fitting = {name: value for name, value in options.items() if name in FIT_OPTIONS}
    reading = {name: value for name, value in options.items() if name not in FIT_OPTIONS}
    checked_options(reading)
    return fitting, reading


def rehearse(model: Model, data: Dataset, options: Mapping[str, Any]) -> str | None:
    """Raises what every fit with these options would raise, before any is run. Returns the method."""
    bounded_values(model.spec, options.get("start"), "start")
    structure.required_verdict(model.spec, bounded_values(model.spec, options.get("fixed"), "fixed"))
    settings = {name: value for name, value in options.items() if name not in ("start", "restarts")}
    with contextlib.suppress(DataError):
        return model.likelihood(data, **settings).method
    return None


def outcome_table(model: Model, outcomes: Sequence[Outcome], index: pd.Index) -> pd.DataFrame:
    """A row for each fit. A column whose name a parameter has gains an underscore."""
    fields = dict(zip(Outcome._fields, zip(*outcomes, strict=True), strict=True))
    columns = dict(zip(model.parameters, np.array(fields["estimates"]).T, strict=True))
    others = dict(zip([f"{name}_stderr" for name in columns], np.array(fields["errors"]).T, strict=True))
    others |= {name: list(fields[name]) for name in ("loglik", "nobs", "converged", "message")}
    for name, column in others.items():
        while name in columns:
            name += "_"
        columns[name] = column
    return pd.DataFrame(columns, index)
