"""Any data and their options in, a Dataset out."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.cells import measurements
from symssm.data.checks import require_distinct_times, stacking_notes, without_blank_inputs
from symssm.data.clock import is_duration, step_length, unit_seconds
from symssm.data.columns import Roles, assign, wanted_columns
from symssm.data.dataset import Dataset, Loan
from symssm.data.dates import time_column
from symssm.data.files import read_table
from symssm.data.options import Options, checked_options, output_kinds
from symssm.data.table import Table
from symssm.data.timeline import Timeline, grouped, repeated_rows, timed, with_origin, with_starts
from symssm.spec.description import Spec
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

COPIED = 2**17  # rows: to copy a longer evenly spaced column would add a sixth to the time of its fit
_READING = threading.RLock()  # pandas swaps the process's warning filters, and threads would mix them up


def prepare(spec: Spec, data: Any, kept_origin: str | None = None, /, **data_options: Any) -> Dataset:
    """The data, validated and in order. A Dataset is returned as it is.

    `kept_origin` is a fit's origin, which holds if the times are dates and no other is given.
    """
    options = checked_options(data_options)
    if isinstance(data, Dataset):
        return data
    outputs = [output.name for output in spec.outputs]
    kinds = output_kinds(outputs, options.values)
    with _READING:
        table = read_table(data, list(wanted_columns(spec, options).values()), options)
        if not table.rows:
            raise DataError(f"{table.source.file or 'The table of data'} has no rows.")
        roles = assign(spec, table, options)
        found = {name: measurements(table.column(key), options) for name, key in roles.columns.items()}
        columns = {name: column for name, (column, _) in found.items()}
        gappy = {name for name, (_, blanks) in found.items() if blanks}
        if all(name in gappy and np.isnan(columns[name]).all() for name in outputs):
            raise DataError(f"Every value of {', '.join(outputs)} is missing. Are these the right columns?")
        line = _timeline(table, roles, list(columns.values()), len(outputs), options)
    if line.order is not None:
        columns = {name: column[line.order] for name, column in columns.items()}
    rows, first = line.edges[-1], columns[outputs[0]]
    lent = len(outputs) == 1 and rows > COPIED and line.step and first.flags.c_contiguous
    line.stamps = line.stamps if lent or line.stamps is None else line.stamps.copy()
    dataset = Dataset(
        values=first.reshape(-1, 1) if lent else _stacked([columns[name] for name in outputs], rows),
        increments=(False,) * len(outputs),
        inputs=_stacked([columns.get(name, 0) for name in spec.inputs], rows),
        complete=not any(name in gappy and np.isnan(columns[name]).any() for name in outputs),
        rates=tuple(kind == "rate" for kind in kinds),
        source=table.source,
        notes=table.notes + stacking_notes(table, roles, line),
        **vars(line),
    )
    if gappy:
        dataset = without_blank_inputs(spec, dataset, roles)
    if kinds.count("level") < len(kinds):
        dataset = with_starts(dataset, kinds)
    elif lent:
        owners = [table.columns[key] for key in (*roles.columns.values(), *roles.time)]
        dataset = replace(
            dataset, loan=Loan([first] if line.stamps is None else [first, line.stamps], owners)
        )
    dataset = with_origin(dataset, options.origin, kept_origin, "t" in spec.inputs)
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
    line = grouped(table.rows, labels, kept, source)
    if times is None:
        options.refuse("dt= gives the times", "duplicates", "date_format")
        if not (spelt := is_duration(options.dt)):
            options.refuse("dt= is a plain number, in the model's unit", "time_unit")
        line.step = step_length(options.dt, unit_seconds(options.time_unit) if spelt else None)
        return line
    repeats = repeated_rows(line := timed(line, times, source, options), columns)
    if len(repeats) and options.duplicates == "drop":
        kept = np.setdiff1d(np.arange(table.rows) if kept is None else kept, repeats)
        return timed(grouped(table.rows, labels, kept, source), times, source, options)
    repeats = repeats[~np.isnan([column[repeats] for column in columns[:outputs]]).all(axis=0)]
    if len(repeats) and options.duplicates is None:
        raise DataError(
            f"Rows repeat exactly, time included: {len(repeats):,}, from {source.place(repeats[0])}. Give "
            "duplicates='drop' if downloads overlap, or duplicates='keep' if they are separate readings."
        )
    return line


def _stacked(columns: list[Any], rows: int) -> Floats:
    stacked = np.empty((rows, len(columns)))
    for number, column in enumerate(columns):
        stacked[:, number] = column
    return stacked
