"""Which of the user's columns plays each part in the model."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from symssm.data.cells import possible_marks
from symssm.data.dates import DURATION
from symssm.data.layout import DATE
from symssm.data.options import Options
from symssm.data.table import TIME_NAMES, Table, simplified
from symssm.spec.description import Spec
from symssm.support.errors import DataError, ModelError, counted, suggestion


class Roles(NamedTuple):
    """Keys of a table's columns."""

    columns: dict[str, Any]  # for each output and input
    time: list[Any]  # several are joined
    series: Any


def wanted_columns(spec: Spec, options: Options) -> dict[str, Any]:
    """The user's name for each output and input."""
    names = [output.name for output in spec.outputs] + [name for name in spec.inputs if name != "t"]
    for name, column in (options.columns or {}).items():
        if name not in names:
            raise DataError(
                f"columns names {name!r}, which the model does not read from the data. "
                f"{suggestion(str(name), names)} The model's name comes first: {{{names[0]!r}: 'my column'}}."
            )
        if not isinstance(column, str | int | np.integer | tuple):
            raise DataError(f"columns must give {name} the name of a column.")
    return {name: (options.columns or {}).get(name, name) for name in names}


def assign(spec: Spec, table: Table, options: Options) -> Roles:
    wanted, keys = wanted_columns(spec, options), options.keys("time")
    if isinstance(options.time, tuple) and keys and options.time in table.columns:
        keys = [options.time]  # of two levels
    elif isinstance(options.time, list | tuple) and len(keys) == table.rows:
        keys = keys if all(isinstance(key, str) and table.find(key) for key in keys) else []
    time = [table.require(key, "Check time=.", wanted.values()) for key in keys]
    series = next(
        (table.require(key, "Check series=.", wanted.values()) for key in options.keys("series")), None
    )
    taken = [*wanted.values(), *time, series]
    columns = {
        name: table.require(column, f"Name the column for {name} with columns={{{name!r}: ...}}.", taken)
        for name, column in wanted.items()
        if table.named or name in (options.columns or {})
    }
    if options.dt is None and options.time is None:
        time = _with_date(table, _default_time(table, [*columns.values(), series], series is not None))
    if not table.named:
        return Roles(_in_order(list(wanted), columns, table, [*time, series]), time, series)
    for name in (str(key).strip() for key in table.columns) if spec.implicit else ():
        if name in spec.names:
            raise ModelError(
                f"{name} is a column of the data, but the model takes it for a parameter. Add it to the "
                f"model's inputs, or list all parameters under [parameters] if {name} is one."
            )
    return Roles(columns, time, series)


def _in_order(names: list[str], chosen: dict[str, Any], table: Table, taken: list[Any]) -> dict[str, Any]:
    """Unnamed columns are the outputs and then the inputs."""
    rest = [name for name in names if name not in chosen]
    free = [column for column in table.columns if column not in taken and column not in chosen.values()]
    if len(free) > len(rest) and isinstance(table.source.marks, pd.Index):
        free = [column for column in free if column not in table.source.marks.names]
    if rest and len(free) != len(rest):
        raise DataError(
            f"The data have {counted(len(free), 'unnamed column')}, but the model reads {len(rest)}: "
            f"{', '.join(rest)}. Name the columns, or pick them by position from 0, as in time=0 and "
            f"columns={{{rest[0]!r}: 1}}."
        )
    found = chosen | dict(zip(rest, free, strict=False))
    return {name: found[name] for name in names}


def _default_time(table: Table, taken: list[Any], panel: bool) -> list[Any]:
    """The key of the time column, or none for the index."""
    if exact := [table.find(name) for name in TIME_NAMES if name in table.columns and name not in taken]:
        return exact[:1]
    if table.dates is not None:
        return []
    unnamed = [
        key for key in list(table.columns)[:1] if key in ("", "Unnamed: 0")
    ]  # as pandas saves an index
    for found in (*(table.find(name, taken) for name in reversed(TIME_NAMES)), *unnamed):
        if found not in (None, *taken) and _is_time(table, found, panel):
            return [found]
    others = ", ".join(repr(column) for column in table.columns if column not in taken)
    raise DataError(
        "The data have no column t or time and no date index, and a step is never assumed. Give the step as "
        "dt=, or the times as time=."
        + (f" The other columns are {others}." if others and table.named else "")
    )


def _with_date(table: Table, time: list[Any]) -> list[Any]:
    """Times of day that span several days belong with the column `date`."""
    if not time or not DURATION.fullmatch(str(table.column(time[0]).cells[0])):
        return time
    date = table.find("date")
    return [date, *time] if date is not None and pd.Series(table.column(date).cells).nunique() > 1 else time


def _is_time(table: Table, key: Any, panel: bool) -> bool:
    """An unnamed column must hold dates. T is often a temperature, unless in order or among capitals."""
    column = pd.Series(table.column(key).cells).dropna()
    if simplified(key) not in TIME_NAMES:
        return any(DATE.match(cell) and not possible_marks(cell) for cell in column[:1].astype(str))
    ordered = column.dtype.kind != "f" or column.is_monotonic_increasing or column.is_monotonic_decreasing
    return str(key).strip() != "T" or ordered or panel and all(str(each).isupper() for each in table.columns)
