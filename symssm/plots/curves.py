"""The model's curves over the data's: spectra, Allan deviations, scaling, errors, effects and profiles."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from symssm.data.dataset import Dataset
from symssm.data.states import States
from symssm.plots import marks
from symssm.plots.marks import AHEAD, BAND, DATA, MODEL, Z, dress, key, log_ticks
from symssm.results.estimation import Replicates
from symssm.results.intervals import profile_table, standard_errors
from symssm.results.labels import grouped, label, rate_unit, unit
from symssm.results.predictions import prediction_unit
from symssm.results.record import Record
from symssm.results.spectra import Signal
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

NAMED = 24  # series whose labels fit along an axis


def spectrum(signal: Signal, table: pd.DataFrame, axes: Any) -> None:
    own, time = _signal_unit(signal), _time_unit(signal.record)
    _beside(axes, table, "periodogram" if signal.even else "Lomb-Scargle")
    cycles = "Hz" if time == "s" else f"1/{grouped(time)}" * bool(time)
    density = f"{grouped(own)}²{'/Hz' if time == 's' else f' {time}'}" * bool(own and time)
    title = f"{signal.name}: spectrum{' of the rate' * signal.accumulates}"
    dress(axes, title, label("frequency", cycles), label("spectral density", density))


def allan(signal: Signal, table: pd.DataFrame, axes: Any) -> None:
    _beside(axes, table)
    x, y = label("averaging time", _time_unit(signal.record)), label("Allan deviation", _signal_unit(signal))
    dress(axes, f"{signal.name}: Allan deviation{' of the rate' * signal.accumulates}", x, y)


def _time_unit(record: Record) -> str:
    return unit(record.spec, "t", record.likelihood.data)


def _signal_unit(signal: Signal) -> str:
    spec = signal.record.spec
    return rate_unit(spec, signal.name, signal.data) if signal.accumulates else unit(spec, signal.name)


def _beside(axes: Any, table: pd.DataFrame, data: str = "data") -> None:
    table = table.sort_index()
    axes.loglog(table.index, table["data"], "o", color=DATA, markersize=2.5, label=data, zorder=3)
    axes.loglog(table.index, table["model"], color=MODEL, linewidth=1.3, label="model")
    if "expected" in table and not table["expected"].equals(table["model"]):
        axes.loglog(table.index, table["expected"], "--", color=MODEL, linewidth=0.9, label="at these times")
    lowest = axes.get_ylim()[0] / 1.5  # a band of one frequency would reach far below
    if "lower" in table:
        shade = {"color": BAND, "alpha": 0.7, "linewidth": 0, "label": "95% band"}
        axes.fill_between(table.index, table["lower"], table["upper"], **shade)
    axes.set_ylim(bottom=lowest)
    axes.grid(alpha=0.25, linewidth=0.5)
    for axis in axes.xaxis, axes.yaxis:
        log_ticks(axis)
    key(axes)


def scaling_table(record: Record, output: int) -> pd.DataFrame:
    """The standard deviation of increments by lag, in the data and in seeded paths of the fitted model."""
    data, rng, copies = record.likelihood.data, np.random.default_rng(0), Replicates.of(record)
    if (longest := np.diff(data.edges).max()) < 16:
        raise DataError("The scaling of increments needs a series of 16 rows or more.")
    lags = np.unique(np.geomspace(1, longest // 8, 24).astype(int))
    count = int(np.clip(400_000 // len(data.values), 1, 80))
    model = np.array([_spreads(copies.draw(rng), output, lags) for _ in range(count)])
    columns = {"data": _spreads(data, output, lags), "model": np.sqrt(np.mean(model**2, axis=0))}
    if count >= 40:
        columns["lower"], columns["upper"] = np.quantile(model, [0.025, 0.975], axis=0)
    return pd.DataFrame(columns, lags * np.median(data.steps[data.steps > 0]))


def _spreads(data: Dataset, output: int, lags: Any) -> Floats:
    values = data.values[:, output]
    levels = np.nan_to_num(values).cumsum() if data.increments[output] else values
    runs = np.isnan(values).cumsum() if data.increments[output] else data.series
    changes = ((levels[lag:] - levels[:-lag])[runs[lag:] == runs[:-lag]] for lag in lags)
    return np.array([pd.Series(each, copy=False).std() for each in changes])


def scaling(record: Record, table: pd.DataFrame, name: str, axes: Any) -> None:
    _beside(axes, table)
    x, y = label("lag", _time_unit(record)), label("sd of the change", unit(record.spec, name))
    dress(axes, f"{name}: scaling of increments", x, y)


def errors(record: Record, table: pd.DataFrame, name: str, axes: Any) -> None:
    """The errors of predictions by horizon. Those of the free run are level lines."""
    finite, free = table.loc[name].drop(np.inf), table.loc[name].loc[np.inf]
    axes.semilogx(finite["rmse"], "o", color=DATA, markersize=3, label="data", zorder=3)
    axes.semilogx(finite["expected"], color=MODEL, linewidth=1.3, label="model")
    if free["rmse"] < 3 * finite["expected"].max():  # or it would flatten the rest
        axes.axhline(free["rmse"], color=AHEAD, linewidth=0.9, linestyle="--", label="free run")
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    log_ticks(axes.xaxis)
    key(axes)
    y = label("rms error", prediction_unit(record, name))
    dress(axes, f"{name}: errors of prediction", label("horizon", _time_unit(record)), y)


def coverage(record: Record, table: pd.DataFrame, name: str, axes: Any) -> None:
    axes.semilogx(100 * table.loc[name, "coverage"].drop(np.inf), "o", color=DATA, markersize=3, zorder=3)
    axes.axhline(95, color=MODEL, linewidth=1.3)
    axes.set_ylim(min(axes.get_ylim()[0], 80), 101)
    log_ticks(axes.xaxis)
    dress(axes, f"{name}: values within the 95% band", label("horizon", _time_unit(record)), "share (%)")


def effect(record: Record, effects: States, name: str, axes: Any) -> None:
    """Each series' value with its 95% interval, in rising order."""
    mean = effects.mean[name].reset_index(drop=True).sort_values()
    places, reach = np.arange(1, len(mean) + 1), Z * effects.sd[name].to_numpy()[mean.index]
    if named := len(mean) <= NAMED:
        series = [str(each)[:8] for each in effects.mean.index[mean.index]]
        axes.set_xticks(places, series, rotation=90 * (sum(map(len, series)) > 24), parse_math=False)
    axes.errorbar(
        places,
        mean,
        reach,
        fmt="o",
        color=MODEL,
        ecolor=MODEL if named else BAND,
        ms=3 if named else 1.2,
        elinewidth=0.8,
    )
    axes.axhline(mean.mean(), color=DATA, linewidth=0.6, linestyle="--")
    dress(
        axes,
        f"{name}: by series, with 95% intervals",
        "series" + ", in rising order" * (not named),
        marks.label(record.spec, name),
    )
    axes.tick_params("x", labelsize=6.5 if named else 7.5)


def profile(record: Record, name: str, axes: Any) -> None:
    deviance, error = profile_table(record, name, None, 31)["deviance"], standard_errors(record)[name]
    axes.plot(deviance.index, deviance, color=MODEL, linewidth=1.3, label="profile")
    if error > 0:
        wald = ((deviance.index - deviance.idxmin()) / error) ** 2
        axes.plot(deviance.index, wald, "--", color=DATA, linewidth=0.9, label="Wald")
    axes.axhline(Z**2, color=AHEAD, linewidth=0.8, label="95%")
    axes.set_ylim(-0.2, 8)
    axes.locator_params("x", nbins=4)
    dress(axes, "", marks.label(record.spec, name), "deviance")
    if axes is axes.figure.axes[0]:
        key(axes, loc="upper center")
