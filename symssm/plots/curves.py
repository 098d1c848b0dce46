"""The model's curves over the data's: spectra, Allan deviations, scaling, and profiles."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from symssm.data.dataset import Dataset
from symssm.plots.marks import BAND, DATA, MODEL, WARNING, dress, key, log_ticks
from symssm.results.estimation import Replicates
from symssm.results.intervals import profile_table, standard_errors
from symssm.results.record import Record
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError


def spectrum(signal: Any, name: str, axes: Any) -> None:
    _beside(axes, _with_band(signal.spectrum(), 1))
    dress(axes, f"{name}: spectrum{' of the rate' * signal.accumulates}", "frequency", "one-sided density")


def allan(signal: Any, name: str, axes: Any) -> None:
    _beside(axes, _with_band(signal.allan(), 0.5))
    dress(axes, f"{name}: Allan deviation{' of the rate' * signal.accumulates}", "averaging time")


def _with_band(table: pd.DataFrame, power: float) -> pd.DataFrame:
    """A mean of independent squares has a gamma law. A spectrum's are complex, and count twice."""
    shape = power * table["count"]
    lower, upper = (table["model"] * (gammaincinv(shape, share) / shape) ** power for share in (0.05, 0.95))
    return table.assign(lower=lower, upper=upper)


def _beside(axes: Any, table: pd.DataFrame) -> None:
    if "lower" in table:
        shade = {"color": BAND, "alpha": 0.6, "linewidth": 0, "label": "about 90% under the model"}
        axes.fill_between(table.index, table["lower"], table["upper"], **shade)
    axes.loglog(table.index, table["data"], "o", color=DATA, markersize=3, label="data")
    axes.loglog(table.index, table["model"], color=MODEL, linewidth=1.5, label="model")
    axes.grid(alpha=0.25, linewidth=0.5)
    for axis in axes.xaxis, axes.yaxis:
        log_ticks(axis)
    key(axes)


def scaling_table(record: Record, output: int) -> pd.DataFrame:
    """The root mean square of increments by lag, in the data and in seeded paths of the fitted model."""
    if "scaling" not in record.family.curves:
        raise ModelError("The scaling of increments is for fractional models. Try plot('allan').")
    data, rng, copies = record.likelihood.data, np.random.default_rng(0), Replicates.of(record)
    if (longest := np.diff(data.edges).max()) < 16:
        raise DataError("The scaling of increments needs a series of 16 rows or more.")
    lags = np.unique(np.geomspace(1, longest // 8, 24).astype(int))
    count = int(np.clip(400_000 // len(data.values), 1, 60))
    model = np.array([_spreads(copies.draw(rng), output, lags) for _ in range(count)])
    columns = {"data": _spreads(data, output, lags), "model": np.sqrt(np.mean(model**2, axis=0))}
    if count >= 20:
        columns["lower"], columns["upper"] = np.quantile(model, [0.05, 0.95], axis=0)
    return pd.DataFrame(columns, lags * np.median(data.steps[data.steps > 0]))


def _spreads(data: Dataset, output: int, lags: Any) -> Floats:
    values = data.values[:, output]
    levels = np.nan_to_num(values).cumsum() if data.increments[output] else values
    runs = np.isnan(values).cumsum() if data.increments[output] else data.series
    squares = ((levels[lag:] - levels[:-lag])[runs[lag:] == runs[:-lag]] ** 2 for lag in lags)
    return np.sqrt([pd.Series(each, copy=False).mean() for each in squares])


def scaling(table: pd.DataFrame, name: str, axes: Any) -> None:
    _beside(axes, table)
    dress(axes, f"{name}: scaling of increments", "lag", "root mean square")


def profile(record: Record, name: str, axes: Any) -> None:
    deviance, error = profile_table(record, name, None, 31)["deviance"], standard_errors(record)[name]
    axes.plot(deviance.index, deviance, color=MODEL, linewidth=1.5, label="profile")
    if error > 0:
        wald = ((deviance.index - deviance.idxmin()) / error) ** 2
        axes.plot(deviance.index, wald, "--", color=DATA, linewidth=0.9, label="Wald")
    axes.axhline(3.841, color=WARNING, linewidth=0.8, label="95%")
    axes.set_ylim(-0.2, 8)
    axes.locator_params("x", nbins=4)
    first = axes is axes.figure.axes[0]
    dress(axes, "", name, "twice the fall in log-likelihood" * first)
    if first:
        key(axes, loc="lower right")
