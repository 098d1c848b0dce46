"""Each row's outputs predicted from some time before it, and the errors of such predictions."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.clock import step_length
from symssm.data.dataset import Dataset
from symssm.data.states import Ranges, States
from symssm.results.labels import rate_unit, row_times, unit
from symssm.results.record import Record
from symssm.results.requests import usual_step
from symssm.results.states import ranges_of
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError

ROUNDING = 1e-9  # of a step: a row that is later than the horizon allows by less than this is still used
NEARLY_EVEN = 0.85  # of the median step: so February is one step, like any other month
HORIZONS = 7  # finite ones by default
AFFORDABLE = 10**5  # steps from all origins to their rows
SHARED = 10  # origins within one horizon, if rows share them. Each row's horizon is then right to 5%.


class Predictions(States):
    """The outputs' laws by row, beside the `observed` values. Rates and increments are predicted as such."""

    def __init__(
        self,
        means: Floats,
        covs: Floats,
        index: pd.Index,
        names: Any,
        ranges: Ranges | None,
        observed: Floats,
        horizon: float,
    ) -> None:
        super().__init__(means, covs, index, names, None, ranges)
        self.observed, self.horizon = pd.DataFrame(observed, index, list(names)), horizon

    @property
    def errors(self) -> pd.DataFrame:
        """The observed values less the predicted ones."""
        return self.observed - self.mean.to_numpy()

    def to_frame(self) -> pd.DataFrame:
        """One table: the series and the time, each output beside its sd, and then the observed values."""
        observed = self.observed.add_suffix("_observed").reset_index(drop=True)
        return pd.concat([super().to_frame(), observed], axis=1)

    def accuracy(self) -> pd.DataFrame:
        """For each output: the errors' mean and root mean square, the latter as the model expects it, and
        the share of the values that lie in their 95% bands."""
        errors = self.errors
        sd = self.sd.where(errors.notna().to_numpy())
        ends, values = self.conf_int(), self.observed.to_numpy()
        inside = (ends["lower"].to_numpy() <= values) & (values <= ends["upper"].to_numpy())
        columns = {
            "count": errors.count(),
            "bias": errors.mean(),
            "rmse": (errors**2).mean() ** 0.5,
            "expected": (sd**2).mean() ** 0.5,
            "coverage": (errors.notna() & inside).sum() / errors.count(),
        }
        return pd.DataFrame(columns).rename_axis("output")


def predict(record: Record, horizon: Any, loosely: bool = False) -> Predictions:
    """`loosely` lets neighbouring rows share an origin, where one for each would be costly."""
    likelihood, theta = record.likelihood.with_start(record.theta)
    data, horizon = likelihood.data, _horizon(likelihood.data, horizon)
    if horizon == math.inf:
        origins = _conditioned(record)
    else:
        origins = _origins(data, horizon)
        if loosely and not record.family.predicts_in_one_pass and _is_costly(data, origins):
            origins = _latest(data, np.round((data.times / horizon - 1) * SHARED) * (horizon / SHARED))
    origins = np.where(origins < data.edges[data.series], -1, origins)
    means, covs = record.family.predictions(likelihood, theta, origins)
    observed, rows = data.values, data.own_rows
    if any(rates := as_rates(data)):
        units = np.where(rates & (data.steps[:, None] > 0), data.steps[:, None], 1.0)
        means, covs, observed = means / units, covs / (units[:, None] * units[..., None]), observed / units
    ranges = ranges_of(record, data.inputs[rows], readings=True)
    return Predictions(
        means[rows], covs[rows], data.index()[rows], record.outputs, ranges, observed[rows], horizon
    )


def errors_by_horizon(record: Record, horizons: Any) -> pd.DataFrame:
    if loosely := horizons is None:
        horizons = _usual_horizons(record.likelihood.data)
    chosen = list(horizons) if pd.api.types.is_list_like(horizons) else [horizons]
    if not chosen:
        raise DataError("horizons must hold one or more horizons.")
    tables = {each.horizon: each.accuracy() for each in (predict(record, x, loosely) for x in chosen)}
    return pd.concat(tables, names=["horizon"]).swaplevel().loc[list(record.outputs)]


def as_rates(data: Dataset) -> np.ndarray:
    """The outputs that the user gave as rates, and that `data.values` holds as increments."""
    return np.array(data.rates or False) & np.isnan(data.values[0])


def prediction_unit(record: Record, name: str) -> str:
    spec, data = record.spec, record.likelihood.data
    return rate_unit(spec, name, data) if as_rates(data)[record.outputs.index(name)] else unit(spec, name)


def _horizon(data: Dataset, given: Any) -> float:
    if isinstance(given, numbers.Real) and not isinstance(given, bool | np.timedelta64):
        if float(given) >= 0:
            return float(given)
    elif data.clock is not None and not isinstance(given, bool):
        try:
            return step_length(given, data.clock.seconds)
        except DataError:
            pass
    dates = ", a duration such as '6h'" * (data.clock is not None)
    raise DataError(f"horizon must be a time from 0{dates} or math.inf for the free run, not {given!r}.")


def _origins(data: Dataset, horizon: float) -> Integers:
    """For each row, the last one that lies a horizon or more before it, if that is in its series."""
    rows = np.arange(len(data.values))
    if data.step:
        return rows - max(math.ceil(min(horizon / data.step, len(rows)) - ROUNDING), 1)
    return _latest(data, data.times - horizon)


def _latest(data: Dataset, limits: Floats) -> Integers:
    """For each row, the last earlier one up to its limit."""
    # Complex numbers sort by their real parts first.
    keys, slack = data.series + 1j * data.times, ROUNDING * usual_step(data, 0) + 1e-15 * abs(data.times)
    reached = keys.searchsorted(data.series + 1j * (limits + slack), "right")
    return np.minimum(reached, keys.searchsorted(keys)) - 1


def _is_costly(data: Dataset, origins: Integers) -> bool:
    steps = np.arange(len(origins)) - np.maximum(origins, data.edges[data.series])
    return bool(steps.sum() > max(AFFORDABLE, 2 * SHARED * len(steps)))


def _conditioned(record: Record) -> Integers:
    """For each row, the last earlier one that the likelihood takes as given, since it fixes the start."""
    values = record.likelihood.data.values
    given = np.any(np.isnan(record.innovations(record.theta)) & ~np.isnan(values), axis=1)
    return np.maximum.accumulate(np.append(-1, np.where(given, np.arange(len(values)), -1)[:-1]))


def _usual_horizons(data: Dataset) -> list[float]:
    """From the median step to a quarter of the longest series, or to most of it if that is short."""
    longest = int(np.diff(data.edges).argmax())
    first, last = row_times(data, data.edges[longest : longest + 2] - [0, 1])
    if last == first:
        return [math.inf]
    if not (step := data.step):
        least, median = np.quantile(data.steps[data.steps > 0], [0, 0.5], method="lower").tolist()
        step = least if least > NEARLY_EVEN * median else median
    steps = (last - first) / step
    counts = np.unique(np.geomspace(1, max(steps / 4, min(steps - 1, HORIZONS), 1), HORIZONS).round())
    return [*(float(f"{count * step:.12g}") for count in counts), math.inf]
