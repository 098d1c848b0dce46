"""The order of the rows, and their times."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from symssm.arrays import Floats, Integers
from symssm.data.clock import TICKS, Clock, unit_seconds
from symssm.data.dataset import Dataset
from symssm.data.grid import regular_steps
from symssm.data.options import Options
from symssm.data.table import Source
from symssm.errors import DataError

LONGEST = 2**62  # nanoseconds, or 146 years: twice that overflows a difference of dates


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
    order = None if np.all(codes[1:] >= codes[:-1]) else np.argsort(codes, kind="stable")
    if codes.min() < 0:
        row = int(np.argmin(codes))
        raise DataError(f"The series label is blank at {source.place(row if kept is None else kept[row])}.")
    edges = np.concatenate([[0], np.cumsum(np.bincount(codes))])
    return Timeline(edges, _composed(kept, order), tuple(distinct.tolist()))


def set_times(line: Timeline, column: Any, options: Options) -> None:
    """Sorts each series by the times in a column, which has none missing, and finds its steps."""
    dated = isinstance(column, pd.Index)
    unit = unit_seconds(options.time_unit) if dated else 1.0
    if dated and column.unit == "ns" and column.max().value - column.min().value > LONGEST:
        column = column.as_unit("us")
    ticks = column.asi8 if dated else np.ascontiguousarray(column, dtype=float)
    ticks = ticks if line.order is None else ticks[line.order]
    steps = _differences(ticks, line.edges)
    if steps.min() < 0:
        order = _time_order(ticks, steps, line.edges)
        line.order, ticks = _composed(line.order, order), ticks[order]
        steps = _differences(ticks, line.edges)
    if not dated:
        epsilon = float(np.finfo(column.dtype).eps) if column.itemsize < 8 else 2.0**-52
        line.stamps = ticks
        line.step, line.spacing = regular_steps(ticks, steps, line.edges, epsilon)
        return
    firsts = line.edges[:-1]
    starts = column[firsts if line.order is None else line.order[firsts]]
    starts = starts * 0 if isinstance(column, pd.TimedeltaIndex) else starts
    zeros = starts.asi8 if len(firsts) == 1 else np.repeat(starts.asi8, np.diff(line.edges))
    seconds = (ticks - zeros) / TICKS[column.unit]
    step, spacing = regular_steps(seconds, steps / TICKS[column.unit], line.edges)
    line.clock, line.stamps = (
        Clock(starts, np.zeros(len(firsts)), unit),
        np.divide(seconds, unit, out=seconds),
    )
    line.step = None if step is None else step / unit
    line.spacing = None if spacing is None else spacing / unit


def with_origin(data: Dataset, origin: Any, kept: str | None, uses_time: bool) -> Dataset:
    """Data whose series each count from their start, with t = 0 at the given origin, or a fit's own."""
    if data.clock is None or isinstance(starts := data.clock.starts, pd.TimedeltaIndex):
        if origin is not None:
            raise DataError("origin is the date at which t = 0, but the times are not dates. Leave it out.")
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


def _differences(times: Any, edges: Integers) -> Any:
    steps = np.empty_like(times)
    np.subtract(times[1:], times[:-1], out=steps[1:])
    steps[edges[:-1]] = 0
    return steps


def _time_order(times: Any, steps: Any, edges: Integers) -> Integers:
    """Rows at one time keep their order, or have it reversed with the rest if the newest came first."""
    position = np.arange(len(times))
    series = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
    return np.lexsort((position if steps.max() > 0 else -position, times, series))


def _composed(first: Integers | None, second: Integers | None) -> Integers | None:
    if first is None or second is None:
        return second if first is None else first
    return first[second]
