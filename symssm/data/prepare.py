"""Any data and their options in, a Dataset out."""

import io
import math
import os
from typing import Any

import numpy as np
import pandas as pd

from symssm.arrays import Floats, Integers
from symssm.data.cells import numbers
from symssm.data.checks import require_distinct_times, stacking_notes, without_blank_inputs
from symssm.data.clock import is_duration, step_length, unit_seconds
from symssm.data.columns import Roles, assign, is_key
from symssm.data.dataset import Dataset
from symssm.data.dates import time_column
from symssm.data.files import read_table
from symssm.data.increments import with_starts
from symssm.data.options import Options, checked_options, output_kinds
from symssm.data.table import Table, as_table
from symssm.data.timeline import Timeline, grouped, set_times, with_origin
from symssm.errors import DataError
from symssm.spec.description import Spec


def prepare(spec: Spec, data: Any, kept_origin: str | None = None, /, **data_options: Any) -> Dataset:
    """The data, validated and in order. A Dataset is returned as it is.

    `kept_origin` is a fit's origin, which holds if the times are dates and no other is given.
    """
    options = checked_options(data_options)
    if isinstance(data, Dataset):
        return data
    outputs = [output.name for output in spec.outputs]
    kinds = output_kinds(outputs, options.values)
    is_file = isinstance(data, str | os.PathLike | io.IOBase)
    table = read_table(data, spec, options) if is_file else as_table(data)
    if not table.rows:
        raise DataError(f"{table.source.file or 'The table of data'} has no rows.")
    roles = assign(spec, table, options)
    columns = {name: column_numbers(table, key, options) for name, key in roles.columns.items()}
    complete = _is_complete(columns, roles, table, outputs)
    line = _timeline(table, roles, columns, options, complete)
    if line.order is not None:
        columns = {name: column[line.order] for name, column in columns.items()}
    dataset = Dataset(
        values=_stacked([columns[name] for name in outputs], line.edges[-1]),
        increments=(False,) * len(outputs),
        inputs=_stacked([columns.get(name) for name in spec.inputs], line.edges[-1]),
        complete=complete or not any(np.isnan(columns[name]).any() for name in outputs),
        rates=tuple(kind == "rate" for kind in kinds),
        source=table.source,
        notes=table.notes + stacking_notes(table, roles, line),
        **vars(line),
    )
    if not complete:
        dataset = without_blank_inputs(spec, dataset, roles)
    if kinds.count("level") < len(kinds):
        dataset = with_starts(dataset, kinds)
    dataset = with_origin(dataset, options.origin, kept_origin, "t" in spec.inputs)
    if "t" in spec.inputs:
        dataset.inputs[:, spec.inputs.index("t")] = dataset.times
    require_distinct_times(spec, dataset)
    return dataset


def column_numbers(table: Table, key: Any, options: Options) -> Floats:
    return numbers(_whole(table.columns[key], key, table), key, table.source, options, table.decimal)


def _whole(column: Any, name: Any, table: Table) -> Any:
    """A column, if it has one cell for each row."""
    if not hasattr(column, "shape"):
        column = pd.Series(column) if pd.api.types.is_list_like(column) else np.asarray(column)
    if column.shape != (table.rows,):
        if column.shape == (table.rows, 1):
            return np.asarray(column)[:, 0]
        found = f"{len(column)} values" if len(column.shape) == 1 else f"shape {column.shape}"
        raise DataError(f"{name!r} has {found}, but needs one value for each of the {table.rows} rows.")
    return column


def _is_complete(columns: dict[str, Floats], roles: Roles, table: Table, outputs: list[str]) -> bool:
    """Are all values there? Infinite ones, and outputs with none, are refused."""
    complete = True
    for name, column in columns.items():
        if _surely_finite(column):
            continue
        complete = False
        if np.any(infinite := np.isinf(column)):
            raise DataError(
                f"Column {roles.columns[name]!r} is infinite at "
                f"{table.source.place(int(np.argmax(infinite)))}. "
                "Correct the value, or leave it blank if it is missing."
            )
    if not complete and all(np.isnan(columns[name]).all() for name in outputs):
        raise DataError(
            f"Every value of {', '.join(outputs)} is missing. Check that the right columns are used."
        )
    return complete


def _surely_finite(column: Floats) -> bool:
    """One pass with no temporary array. Memory gives two halves side by side faster than the whole."""
    half = len(column) // 2
    with np.errstate(all="ignore"):
        return math.isfinite(column[half:].dot(column[: len(column) - half]))


def _timeline(
    table: Table, roles: Roles, columns: dict[str, Floats], options: Options, complete: bool
) -> Timeline:
    labels = times = kept = None
    if options.series is not None:
        given = options.series if roles.series is None else table.columns[roles.series]
        labels = pd.Series(_whole(given, "series", table))
    if options.dt is None:
        name = "time" if roles.time is None else roles.time
        given = table.dates if options.time is None else options.time
        given = given if roles.time is None and not is_key(given) else table.columns[roles.time]
        times = time_column(_whole(given, name, table), name, table, options)
        kept = _timed_rows(times, name, columns, table)
    if not complete and labels is not None and kept is None and labels.hasnans:
        kept = np.flatnonzero(labels.notna().to_numpy() | _filled(columns))
    line = grouped(table.rows, labels, kept, table.source)
    if times is None:
        line.step = step_length(
            options.dt, unit_seconds(options.time_unit) if is_duration(options.dt) else None
        )
    else:
        set_times(line, times, options)
    return line


def _timed_rows(times: Any, name: Any, columns: dict[str, Floats], table: Table) -> Integers | None:
    """The rows that have a time, or None for all. Only an empty row may lack one."""
    dated = isinstance(times, pd.Index)
    if not times.hasnans if dated else _surely_finite(times):
        return None
    timed = times.notna() if dated else np.isfinite(times)
    if np.any(lost := _filled(columns) & ~timed):
        place = table.source.place(int(np.argmax(lost)))
        raise DataError(f"Column {name!r} has no valid time at {place}. Give it one, or remove the row.")
    return np.flatnonzero(timed)


def _filled(columns: dict[str, Floats]) -> Any:
    return np.any([~np.isnan(column) for column in columns.values()], axis=0)


def _stacked(columns: list[Any], rows: int) -> Floats:
    """Columns side by side, with zeros for None. A single one is not copied."""
    if len(columns) == 1 and columns[0] is not None:
        return np.ascontiguousarray(columns[0]).reshape(-1, 1)
    stacked = np.empty((rows, len(columns)))
    for number, column in enumerate(columns):
        stacked[:, number] = 0 if column is None else column
    return stacked
