"""Any data and their options in, a Dataset out, with its rows in order of series and time."""

import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.checks import require_distinct_times, without_blank_inputs
from symssm.data.clock import TICKS, Clock, is_duration, regular_steps, step_length, unit_seconds
from symssm.data.columns import DURATION, Roles, assign, grouping_columns, time_column, wanted_columns
from symssm.data.dataset import Dataset, Loan
from symssm.data.files import read_table
from symssm.data.groups import series_labels
from symssm.data.options import Options, checked_options, output_kinds
from symssm.data.table import Source, Table, extremes, measurements
from symssm.spec.description import Spec
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError

_READING = threading.RLock()  # pandas swaps the process's warning filters, and threads would mix them up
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


def prepare(spec: Spec, data: Any, kept_origin: str | None = None, /, **data_options: Any) -> Dataset:
    """The data, validated and in order. A Dataset is returned as it is.

    `kept_origin` is a fit's origin, which holds if the times are dates and no other is given.
    """
    options = checked_options(data_options)
    if isinstance(data, Dataset):
        return data
    with _READING:
        return _dataset(spec, data, options, kept_origin)


def _dataset(spec: Spec, data: Any, options: Options, kept_origin: str | None) -> Dataset:
    outputs = [output.name for output in spec.outputs]
    kinds = output_kinds(outputs, options.values)
    groupings = grouping_columns(spec, options)
    table = read_table(data, [*wanted_columns(spec, options).values(), *groupings.values()], options)
    if not table.rows:
        raise DataError(f"{table.source.file or 'The table of data'} has no rows.")
    roles = assign(spec, table, options)
    found = {name: measurements(table.column(key), options) for name, key in roles.columns.items()}
    columns = {name: column for name, (column, _, _) in found.items()}
    gappy = {name for name, (_, blanks, _) in found.items() if blanks}
    if all(name in gappy and np.isnan(columns[name]).all() for name in outputs):
        raise DataError(f"Every value of {', '.join(outputs)} is missing. Are these the right columns?")
    line = _timeline(table, roles, list(columns.values()), len(outputs), options)
    keys = {name: table.require(key, f"The model has by = {name!r}.") for name, key in groupings.items()}
    groups = {name: series_labels(table.column(key), line.edges, line.order) for name, key in keys.items()}
    if line.order is not None:
        columns = {name: column[line.order] for name, column in columns.items()}
    rows, (first, _, checksum) = line.edges[-1], found[outputs[0]]
    lent = len(outputs) == 1 and checksum is not None and line.step and line.order is None
    line.stamps = line.stamps if lent or line.stamps is None else line.stamps.copy()
    loan = None
    if lent and kinds == ["level"]:
        stamps = [] if line.stamps is None or line.clock else [(line.stamps, extremes(line.stamps)[2])]
        owners = [table.columns[key] for key in (*roles.columns.values(), *roles.time)]
        loan = Loan([(first, checksum), *stamps], owners)
    dataset = Dataset(
        values=first.reshape(-1, 1) if lent else _stacked([columns[name] for name in outputs], rows),
        increments=(False,) * len(outputs),
        inputs=_stacked([columns.get(name, 0) for name in spec.inputs], rows),
        complete=not any(name in gappy and np.isnan(columns[name]).any() for name in outputs),
        rates=tuple(kind == "rate" for kind in kinds),
        source=table.source,
        notes=table.notes + _stacking_notes(table, roles, line),
        loan=loan,
        groups=groups,
        **vars(line),
    )
    if gappy:
        dataset = without_blank_inputs(spec, dataset, roles)
    if kinds.count("level") < len(kinds):
        dataset = _with_starts(dataset, kinds)
    dataset = _with_origin(dataset, options.origin, kept_origin, "t" in spec.inputs)
    if "t" in spec.inputs:
        dataset.inputs[:, spec.inputs.index("t")] = dataset.times
    require_distinct_times(spec, dataset)
    return dataset


def _timeline(table: Table, roles: Roles, columns: list[Floats], outputs: int, options: Options) -> Timeline:
    """Only an empty row may lack a time or a label, and it is left out. The outputs lead the columns."""
    labels, kept, source, placed = None, None, table.source, np.True_
    if options.series is not None:
        given = options.series if roles.series is None else table.columns[roles.series]
        labels = pd.Series(table.column("series", given).cells)
    times = None if options.dt is not None else time_column(table, roles.time, options)
    if not isinstance(times, pd.DatetimeIndex):
        options.refuse("the times are not dates", "origin", "timezone", "dayfirst")
    if times is not None:
        placed = times.notna() if isinstance(times, pd.Index) else np.isfinite(times)
    if labels is not None and labels.hasnans or not placed.all():
        filled = ~np.isnan(columns).all(axis=0)
        if np.any(lost := filled & ~placed):
            raise DataError(f"There is no valid time at {source.place(lost.argmax())}, which has data.")
        kept = np.flatnonzero(placed & (filled | (labels is None or labels.notna().to_numpy())))
    line = _grouped(table.rows, labels, kept, source)
    if times is None:
        options.refuse("dt= gives the times", "duplicates", "date_format")
        if not (spelt := is_duration(options.dt)):
            options.refuse("dt= is a plain number, in the model's unit", "time_unit")
        line.step = step_length(options.dt, unit_seconds(options.time_unit) if spelt else None)
        return line
    repeats = _repeated_rows(line := _timed(line, times, source, options), columns)
    if len(repeats) and options.duplicates == "drop":
        kept = np.setdiff1d(np.arange(table.rows) if kept is None else kept, repeats)
        return _timed(_grouped(table.rows, labels, kept, source), times, source, options)
    repeats = repeats[~np.isnan([column[repeats] for column in columns[:outputs]]).all(axis=0)]
    if len(repeats) and options.duplicates is None:
        raise DataError(
            f"Rows repeat exactly, time included: {len(repeats):,}, from {source.place(repeats[0])}. Give "
            "duplicates='drop' if downloads overlap, or duplicates='keep' if they are separate readings."
        )
    return line


def _stacking_notes(table: Table, roles: Roles, line: Timeline) -> tuple[str, ...]:
    """Rows that another column tells apart, if series= or the time of day has been forgotten."""
    if line.stamps is None or len(line.stamps) < table.rows:
        return ()
    restarts = np.diff([] if line.order is None or line.labels else np.argsort(line.order)) < 0
    count, tied = restarts.sum(), line.clock and np.sum(line.spacing == 0) >= len(line.edges)
    for key in table.columns if 0 < 2 * count < table.rows or tied else ():
        if key in (*roles.time, *roles.columns.values()) or np.shape(table.columns[key]) != (table.rows,):
            continue
        cells = pd.Series(table.column(key).cells).astype(str)
        if tied and len(roles.time) == 1 and DURATION.fullmatch(str(cells.iloc[0])):
            return (f"Rows share a date. To add the time of day, give time={[*roles.time, key]}.",)
        changes = np.diff(pd.factorize(cells)[0]) != 0
        if count and changes[restarts].all() and changes.sum() < min(2 * count + 2, table.rows / 2):
            return (
                f"The times start again where column {key!r} changes, but the rows were sorted into one "
                f"series. If they are separate series, give series={key!r}.",
            )
    return ()


def _stacked(columns: list[Any], rows: int) -> Floats:
    stacked = np.empty((rows, len(columns)))
    for number, column in enumerate(columns):
        stacked[:, number] = column
    return stacked


def _grouped(rows: int, labels: Any, kept: Integers | None, source: Source) -> Timeline:
    """The rows that are kept, gathered by series in order of first appearance."""
    if labels is None:
        return Timeline(np.array([0, rows if kept is None else len(kept)]), kept)
    codes, distinct = pd.factorize(labels if kept is None else labels.iloc[kept])
    if codes.min() < 0:
        raise DataError(f"The series label is blank at {source.place(int(_own(kept, np.argmin(codes))))}.")
    order = kept if np.all(codes[1:] >= codes[:-1]) else _own(kept, np.argsort(codes, kind="stable"))
    return Timeline(np.concatenate([[0], np.cumsum(np.bincount(codes))]), order, tuple(distinct.tolist()))


def _timed(line: Timeline, column: Any, source: Source, options: Options) -> Timeline:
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


def _repeated_rows(line: Timeline, columns: list[Floats]) -> Integers:
    """The user's rows that repeat an earlier one in series, time and values."""
    if line.spacing is None or np.count_nonzero(line.spacing) == len(line.spacing) - len(line.edges) + 1:
        return np.empty(0, dtype=np.int64)
    fresh = line.spacing > 0
    fresh[line.edges[:-1]] = True
    tied = np.flatnonzero(~fresh | ~np.roll(fresh, -1))
    rows = _own(line.order, tied)
    cells = np.column_stack([np.cumsum(fresh)[tied], *(column[rows] for column in columns)])
    return np.sort(rows[pd.DataFrame(cells).duplicated().to_numpy()])


def _with_starts(data: Dataset, kinds: list[str]) -> Dataset:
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


def _with_origin(data: Dataset, origin: Any, kept: str | None, uses_time: bool) -> Dataset:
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
