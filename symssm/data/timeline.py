"""The order of the rows, and their times."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.clock import TICKS, Clock, unit_seconds
from symssm.data.dataset import Dataset
from symssm.data.grid import regular_steps
from symssm.data.options import Options
from symssm.data.table import Source
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError

LONGEST = 2**62  # nanoseconds, or 146 years: twice that overflows a difference of dates
AUTUMNS = (3, 4, 9, 10, 11)  # the months in which clocks go back, in either hemisphere


@dataclass
class Timeline:
    """The fields are those of a Dataset."""

    edges: Integers
    order: Integers | None = None
    labels: tuple[Any, ...] | None = None
    step: float | None = None
    stamps: Floats | None = None
    spacing: Floats | None = None
    clock: Clock | None = None


def grouped(rows: int, labels: Any, kept: Integers | None, source: Source) -> Timeline:
    """The rows that are kept, gathered by series in order of first appearance."""
    if labels is None:
        return Timeline(np.array([0, rows if kept is None else len(kept)]), kept)
    codes, distinct = pd.factorize(labels if kept is None else labels.iloc[kept])
    if codes.min() < 0:
        raise DataError(f"The series label is blank at {source.place(int(_own(kept, np.argmin(codes))))}.")
    order = kept if np.all(codes[1:] >= codes[:-1]) else _own(kept, np.argsort(codes, kind="stable"))
    return Timeline(np.concatenate([[0], np.cumsum(np.bincount(codes))]), order, tuple(distinct.tolist()))


def timed(line: Timeline, column: Any, source: Source, options: Options) -> Timeline:
    """Each series sorted by the times in a column, with its steps. Dates count from each series' start."""
    dated, firsts = isinstance(column, pd.Index), line.edges[:-1]
    if dated and column.unit == "ns" and column.max().value - column.min().value > LONGEST:
        column = column.as_unit("us")
    ticks = column.asi8 if dated else np.ascontiguousarray(column, dtype=float)
    ticks = ticks if line.order is None else ticks[line.order]
    steps = _differences(ticks, firsts)
    if isinstance(column, pd.DatetimeIndex) and column.tz is None:
        _refuse_repeated_hour(column, steps, line, source)
    if steps.min() < 0:  # rows at one time keep their order, or have it reversed if the newest came first
        position, series = np.arange(len(ticks)), np.repeat(firsts, np.diff(line.edges))
        order = np.lexsort((position if steps.max() > 0 else -position, ticks, series))
        line.order, ticks = _own(line.order, order), ticks[order]
        steps = _differences(ticks, firsts)
    if not dated:
        epsilon = max(float(np.finfo(column.dtype).eps), 2.0**-52)
        line.stamps, (line.step, line.spacing) = ticks, regular_steps(ticks, steps, line.edges, epsilon)
        return line
    starts, unit = column[_own(line.order, firsts)], unit_seconds(options.time_unit)
    starts = starts * 0 if isinstance(column, pd.TimedeltaIndex) else starts
    zeros = starts.asi8 if len(firsts) == 1 else np.repeat(starts.asi8, np.diff(line.edges))
    seconds = (ticks - zeros) / TICKS[column.unit]
    step, spacing = regular_steps(seconds, steps / TICKS[column.unit], line.edges)
    line.clock, line.stamps = (
        Clock(starts, np.zeros(len(firsts)), unit),
        np.divide(seconds, unit, out=seconds),
    )
    line.step, line.spacing = step and step / unit, None if spacing is None else spacing / unit
    return line


def _refuse_repeated_hour(dates: pd.DatetimeIndex, steps: Integers, line: Timeline, source: Source) -> None:
    """Local times that advance throughout, but for an hour early on a Sunday in autumn."""
    forward = steps if steps[: 1 + len(steps) // 2].clip(-1, 1).sum() >= 0 else -steps
    stalls = np.setdiff1d(np.flatnonzero(forward <= 0), line.edges)
    if len(stalls) and forward.min() >= -3600 * TICKS[dates.unit]:
        when = dates[rows := _own(line.order, stalls)]
        if np.all((when.day_of_week == 6) & when.hour.isin((1, 2, 3)) & when.month.isin(AUTUMNS)):
            raise DataError(
                f"The hour of {when[0]} comes twice, at {source.place(rows[0])}, as when clocks go back. "
                "Name the zone, as in timezone='Europe/Paris', or give timezone='UTC' if they did not."
            )


def repeated_rows(line: Timeline, columns: list[Floats]) -> Integers:
    """The user's rows that repeat an earlier one in series, time and values."""
    if line.spacing is None or np.count_nonzero(line.spacing) == len(line.spacing) - len(line.edges) + 1:
        return np.empty(0, dtype=np.int64)
    fresh = line.spacing > 0
    fresh[line.edges[:-1]] = True
    tied = np.flatnonzero(~fresh | ~np.roll(fresh, -1))
    rows = _own(line.order, tied)
    cells = np.column_stack([np.cumsum(fresh)[tied], *(column[rows] for column in columns)])
    return np.sort(rows[pd.DataFrame(cells).duplicated().to_numpy()])


def with_starts(data: Dataset, kinds: list[str]) -> Dataset:
    """Increments and rates cover the step that ends at their row, so each series gains a row before it."""
    firsts, edges = data.edges[:-1], data.edges + np.arange(len(data.edges))
    starts, lead, clock = edges[:-1], data.step or _first_steps(data), data.clock
    arrays = data.values, data.inputs, data.stamps, data.spacing, data.order
    values, inputs, stamps, spacing, order = (_doubled(array, firsts) for array in arrays)
    values[starts] = np.nan
    if spacing is not None:
        spacing[starts + 1] = lead
    if stamps is not None:
        stamps[starts] -= lead
        if clock is not None and isinstance(clock.starts, pd.DatetimeIndex):
            clock = replace(clock, starts=clock.dates(stamps[starts], np.arange(len(starts))))
            stamps -= np.repeat(stamps[starts], np.diff(edges))
    for column in np.flatnonzero(data.rates):
        values[:, column] *= data.step or spacing
    increments = tuple(kind != "level" for kind in kinds)
    line = Timeline(edges, order, data.labels, data.step, stamps, spacing, clock)
    return replace(data, values=values, increments=increments, inputs=inputs, **vars(line))


def _first_steps(data: Dataset) -> Floats:
    firsts = data.edges[:-1]
    if len(alone := firsts[np.diff(data.edges) == 1]):
        raise DataError(f"{data.place(alone[0])} is alone in its series, so its step is unknown. Give dt=.")
    if len(repeats := np.setdiff1d(np.flatnonzero(data.steps == 0), firsts)):
        raise DataError(
            f"The records in {data.place(repeats[0] - 1)} and {data.place(repeats[0])} have the same time, "
            "but an increment or a rate must cover a step. Keep one of them."
        )
    return data.steps[firsts + 1]


def with_origin(data: Dataset, origin: Any, kept: str | None, uses_time: bool) -> Dataset:
    """Dated data with t = 0 at the given origin, or else at a fit's own, or at the earliest date."""
    if data.clock is None or isinstance(starts := data.clock.starts, pd.TimedeltaIndex):
        return data
    if origin is None and kept is None and uses_time and starts.min() != starts.max():
        raise DataError(
            f"The equations use t, and the series begin on dates from {starts.min()} to {starts.max()}. Say "
            f"where t = 0: origin='{starts.min():%Y-%m-%d}' for one calendar, as seasons need, or "
            "origin='series' for each series' own first date."
        )
    clock = data.clock.counted_from((kept or starts.min()) if origin is None else origin)
    stamps = data.times + clock.offsets[data.series] if clock.offsets.any() else data.times
    return replace(data, clock=clock, stamps=stamps)


def _differences(times: Any, firsts: Integers) -> Any:
    steps = np.empty_like(times)
    np.subtract(times[1:], times[:-1], out=steps[1:])
    steps[firsts] = 0
    return steps


def _own(order: Integers | None, rows: Any) -> Any:
    """The user's rows."""
    return rows if order is None else order[rows]


def _doubled(array: Any, firsts: Integers) -> Any:
    """An array, if there is one, with each series' first row doubled."""
    if array is None or len(firsts) == 1:
        return None if array is None else np.concatenate([array[:1], array])
    return np.insert(array, firsts, array[firsts], axis=0)
