"""Panels against time: one series' data and inputs, with what the model makes of them."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.states import States
from symssm.plots import marks
from symssm.plots.marks import AHEAD, AHEAD_BAND, BAND, DATA, INPUT, MODEL, Z
from symssm.results import labels, spectra, states
from symssm.results.predictions import Predictions, as_rates, prediction_unit
from symssm.results.record import Record
from symssm.results.requests import Request, at_times, own_rows
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

FINE = 500  # times at which the band is drawn, where the rows are fewer or leave gaps
LOGGED = 500  # even rows, from which a noisy integral of other states is taken for a sensor's
PREDICTED = "95% prediction band"
STRAIGHT = 0.995  # the correlation with time that makes a running total a ramp


def time_label(record: Record) -> str:
    clock = record.likelihood.data.clock
    if clock is not None:
        return "date" if isinstance(clock.starts, pd.DatetimeIndex) else "time (s)"
    return labels.label("time", labels.unit(record.spec, "t"))


class Timeline:
    """One series. `smoothed` may be given, and `ahead` is a forecast to draw after the `recent` rows."""

    def __init__(
        self,
        record: Record,
        number: int,
        accumulates: bool | None = None,
        smoothed: States | None = None,
        ahead: States | None = None,
        recent: int = 0,
    ) -> None:
        self.record, self.spec, self.data = record, record.spec, record.likelihood.data
        self.number, self.accumulates, self._smoothed, self.ahead = number, accumulates, smoothed, ahead
        self.label = None if self.data.labels is None else self.data.labels[number]
        rows = own_rows(self.data, number)
        self.rows = slice(max(rows.start, rows.stop - recent) if recent else rows.start, rows.stop)
        self.times = self.data.times[self.rows]
        self.index = self.data.index(self.times, np.full(len(self.times), number))

    @property
    def finer(self) -> Floats:
        """The rows' times, with more between them if they are few or leave gaps."""
        times, even = self.times, len(self.times) >= FINE and self.data.step
        if even or len(times) > marks.MANY - FINE:
            return times
        return np.union1d(times, np.linspace(times[0], times[-1], FINE))

    @property
    def smoothed(self) -> States:
        if self._smoothed is None and not labels.inputs_in(
            self.spec, (own.mean for own in self.spec.outputs)
        ):
            with contextlib.suppress(DataError):  # a family may know the states only on the rows
                self._smoothed = self._smooth(self.finer)
        self._smoothed = self._smoothed or self._smooth(self.times)
        return self._smoothed

    def output(self, output: int, axes: Any) -> None:
        """The data, with the smoothed signal and any forecast."""
        own, x = self.spec.outputs[output], marks.time_axis(axes, self.index)
        if self.is_rate(output):
            return self._rate(output, axes, x)
        values = self.data.values[self.rows, output]
        exact = not (own.noise or own.is_count) and len(x) > FINE // 5 and not np.isnan(values).any()
        if exact:
            marks.trace(axes, x, values, label="data")
        else:
            self._data(output, axes, x, values)
            self._law(axes, self.smoothed.outputs, own.name)
        if self.ahead is not None:
            self._law(axes, self.ahead.outputs, own.name, "forecast")
        self._dress(axes, f"{own.name}: observed", marks.label(self.spec, own.name))

    def state(self, name: str, axes: Any) -> None:
        self._law(axes, self.smoothed, name)
        if self.ahead is not None:
            self._law(axes, self.ahead, name, kind="forecast")
        self._dress(axes, f"{name}: hidden state", marks.label(self.spec, name))

    def paths(self, name: str, drawn: pd.DataFrame, axes: Any) -> None:
        self._law(axes, self.smoothed, name)
        for number, path in drawn[name].groupby("draw"):
            style = {"linewidth": 0.5, "alpha": 0.7, "label": "drawn paths" * (number == 0)}
            marks.trace(axes, marks.time_axis(axes, path.index), path.to_numpy(), AHEAD, **style)
        for output, own in enumerate(self.spec.outputs):
            if own.mean == name and own.law == "Normal" and not self.data.increments[output]:
                self._data(
                    output, axes, marks.time_axis(axes, self.index), self.data.values[self.rows, output]
                )
        self._dress(axes, name, marks.label(self.spec, name))

    def prediction(self, output: int, found: Predictions, axes: Any) -> None:
        """A running total is drawn less its prediction, which would otherwise cover it."""
        own, rows = self.spec.outputs[output], self._own(found.mean.index)
        x, unit = marks.time_axis(axes, self.index), labels.unit(self.spec, "t", self.data)
        ahead = f"{found.horizon:.4g} {unit}".strip()
        kind = "free run" if found.horizon == np.inf else f"predicted {ahead} ahead"
        y = f"d{own.name}/dt" if as_rates(self.data)[output] else own.name
        if self.is_rate(output) and not np.isnan(self.data.values[self.data.edges[self.number], output]):
            reach, y = Z * found.sd[own.name].to_numpy()[rows], f"{own.name} less prediction"
            marks.dots(axes, x, found.errors[own.name].to_numpy()[rows], "data")
            marks.band(axes, x, -reach, reach, PREDICTED, AHEAD_BAND)
        else:
            self._data(output, axes, x, found.observed[own.name].to_numpy()[rows], bars=False)
            self._law(axes, found, own.name, kind)
        self._dress(axes, f"{own.name}: {kind}", labels.label(y, prediction_unit(self.record, own.name)))

    def input(self, name: str, axes: Any) -> None:
        x, values = (
            marks.time_axis(axes, self.index),
            self.data.inputs[self.rows, self.spec.inputs.index(name)],
        )
        if name in self.spec.impulses:
            axes.vlines(x[values != 0], 0, values[values != 0], color=INPUT, linewidth=1.5)
            axes.plot(x[[0, -1]], [0, 0], color=INPUT, linewidth=0.6)
        else:
            held = "steps-pre" if any(self.data.increments) else "steps-post"
            marks.trace(axes, x, values, INPUT, drawstyle="default" if self.spec.hold == "linear" else held)
        self._dress(axes, f"{name}: input", marks.label(self.spec, name))

    def _smooth(self, times: Floats) -> States:
        if len(times) == len(self.data.times[self.data.own_rows]) and times is self.times:
            return states.estimated(self.record, None, None, None, smooth=True)
        return states.requested(
            self.record, Request(times, np.full(len(times), self.number)), None, smooth=True
        )

    def _own(self, index: pd.Index) -> Any:
        """This series' part of a result."""
        return slice(None) if self.label is None else index.get_level_values("series") == self.label

    def is_rate(self, output: int) -> bool:
        """A sensor's running total would be a ramp that hides all else, so its rate is drawn."""
        spec, own = self.spec, self.spec.outputs[output]
        if self.data.increments[output] and (
            self.accumulates is None or np.isnan(self.data.values[0, output])
        ):
            return True
        if self.accumulates is not None or not spectra.is_accumulating(self.record, output, None):
            return bool(self.accumulates)
        if spec.flicker or _is_ramp(
            self.data.times, self.data.values[:, output], own_rows(self.data, self.number)
        ):
            return True
        seen, logged = labels.names_in(spec, [own.mean]), self.data.step and len(self.data.values) >= LOGGED
        return any(
            labels.names_in(spec, [state.drift]) & set(self.record.states)
            and (state.name == own.name or (state.noise and logged))
            for state in spec.states
            if state.name in seen
        )

    def _rate(self, output: int, axes: Any, x: np.ndarray) -> None:
        name, values, steps = self.spec.outputs[output].name, self.data.values[:, output], self.data.steps
        changes = (
            values
            if self.data.increments[output] and np.isnan(values[0])
            else np.diff(values, prepend=np.nan)
        )
        rates = (changes / np.where(steps > 0, steps, np.nan))[self.rows]
        averaged = len(x) > marks.MANY  # single rates would show only their noise, and so would their band
        marks.dots(axes, *(marks.means(x, rates) if averaged else (x, rates)), "data" + " (means)" * averaged)
        if drift := (formulas := spectra.formulas(self.record, output, True)) and formulas.rate():
            (weights, constant), used = drift, np.flatnonzero(drift[0][: len(self.spec.states)])
            for laws, kind in (self.smoothed, "smoothed"), (self.ahead, "forecast"):
                if laws is not None:
                    mean = laws.mean.to_numpy()[:, used] @ weights[used] + constant
                    variance = laws.cov[:, used[:, None], used] @ weights[used] @ weights[used]
                    rate = States(mean[:, None], variance[:, None, None], laws.mean.index, [name])
                    self._law(axes, rate, name, kind=kind, banded=not averaged)
        elif self.ahead is not None:
            self._law(
                axes, self._mean_rate(self.ahead.outputs, name), name, kind="forecast of the mean so far"
            )
        self._dress(
            axes,
            f"{name}: rate of change",
            labels.label(f"d{name}/dt", labels.rate_unit(self.spec, name, self.data)),
        )

    def _mean_rate(self, ahead: States, name: str) -> States:
        """From the last row to each later time, which a forecast of the level gives."""
        levels, own = self.smoothed.outputs.mean[name], self._own(ahead.mean.index)
        index, last = ahead.mean.index[own], levels.to_numpy()[self._own(levels.index)][-1]
        spans = at_times(self.data, index.get_level_values("t"), self.label).times - self.times[-1]
        mean, sd = (ahead.mean[name].to_numpy()[own] - last) / spans, ahead.sd[name].to_numpy()[own] / spans
        return States(mean[:, None], sd[:, None, None] ** 2, index, [name])

    def _data(self, output: int, axes: Any, x: np.ndarray, values: Floats, bars: bool = True) -> None:
        """Censored values point to where the truth lies, and a column of error bars is drawn."""
        own, sd = self.spec.outputs[output], None
        for side, text in own.limits.items():
            beyond = values <= self._limit(text) if side == "lower" else values >= self._limit(text)
            marker = "v" if side == "lower" else "^"
            axes.plot(
                x[beyond],
                values[beyond],
                marker,
                color=DATA,
                mfc="white",
                ms=4,
                mew=0.7,
                label="censored",
                zorder=3,
            )
            values = np.where(beyond, np.nan, values)
        if (
            bars
            and own.law in ("Normal", "StudentT")
            and labels.inputs_in(self.spec, dict(own.noise).values())
        ):
            sd = states.error_bars(self.record, self.rows)[:, output] if len(x) <= marks.MANY else None
        marks.dots(axes, x, values, "data", sd)

    def _limit(self, text: str) -> Any:
        """A limit of censoring that is an input or a number, and otherwise NaN."""
        if text in self.spec.inputs:
            return self.data.inputs[self.rows, self.spec.inputs.index(text)]
        return self.spec.constants.get(text, pd.to_numeric(text, errors="coerce"))

    def _law(self, axes: Any, laws: States, name: str, kind: str = "smoothed", banded: bool = True) -> None:
        rows = np.arange(len(laws))[self._own(laws.mean.index)]
        x = marks.time_axis(axes, laws.mean.index[rows])
        if kind == "smoothed":
            recent = x >= marks.time_axis(axes, self.index[:1])[0]
            x, rows = x[recent], rows[recent]
        color, shade = (MODEL, BAND) if kind == "smoothed" else (AHEAD, AHEAD_BAND)
        mean, sd = laws.mean[name].to_numpy()[rows], laws.sd[name].to_numpy()[rows]
        ends = np.where(np.isnan(mean), np.nan, laws.band(name)[:, rows])
        if len(x) == 1:
            axes.errorbar(
                x, mean, abs(np.array(ends) - mean), fmt="o", color=color, ms=3, label=f"{kind}, 95%"
            )
            return
        marks.line(axes, x, mean, kind, color)
        if banded and sd.any():
            marks.band(axes, x, ends[0], ends[1], "95% band" if kind == "smoothed" else PREDICTED, shade)

    def _dress(self, axes: Any, title: str, y: str) -> None:
        if self.label is not None:
            alone = axes.get_gridspec().ncols == 1
            first = axes.get_subplotspec().is_first_row()
            title = f"{title}, series {self.label}" if alone else f"series {self.label}" * first
        marks.dress(axes, title, time_label(self.record), y)


def _is_ramp(times: Floats, values: Floats, rows: slice) -> bool:
    some = slice(rows.start, rows.stop, 1 + (rows.stop - rows.start) // marks.MANY)
    with np.errstate(all="ignore"):
        return bool(
            abs(pd.Series(values[some]).corr(pd.Series(times[some]), min_periods=FINE // 10)) > STRAIGHT
        )
