"""Which of the user's columns plays each part in the model."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from symssm.data.options import Options
from symssm.data.table import TIME_NAMES, Table
from symssm.errors import DataError, ModelError, counted, suggestion
from symssm.spec.description import Spec


class Roles(NamedTuple):
    """Keys of a table's columns."""

    columns: dict[str, Any]  # for each output and input
    time: Any
    series: Any


def variables(spec: Spec) -> list[str]:
    """The names that need a column."""
    return [output.name for output in spec.outputs] + [name for name in spec.inputs if name != "t"]


def is_key(option: Any) -> bool:
    """Does time= or series= name a column, rather than give its values?"""
    return isinstance(option, str | int | np.integer)


def assign(spec: Spec, table: Table, options: Options) -> Roles:
    names, renamed = variables(spec), options.columns or {}
    for name, column in renamed.items():
        if name not in names:
            raise DataError(
                f"columns names {name!r}, which the model does not read from the data. "
                f"{suggestion(str(name), names)} The model's name comes first, as in "
                f"{{{names[0]!r}: 'my column'}}."
            )
        if not is_key(column):
            raise DataError(f"columns must give {name} the name of a column.")
    wanted = [renamed.get(name, name) for name in names]
    time = table.require(options.time, "Check time=.", wanted) if is_key(options.time) else None
    series = table.require(options.series, "Check series=.", wanted) if is_key(options.series) else None
    if table.named:
        taken = [*wanted, time, series]
        columns = {
            name: table.require(column, f"Name the column for {name} with columns={{{name!r}: ...}}.", taken)
            for name, column in zip(names, wanted, strict=True)
        }
    else:
        columns = {name: table.require(column, "Check columns=.") for name, column in renamed.items()}
    if options.dt is None and options.time is None:
        time = _default_time(table, [*columns.values(), series], series is not None)
    if not table.named:
        columns = _in_order(names, columns, table, [time, series])
    roles = Roles(columns, time, series)
    if table.named and spec.implicit:
        _refuse_undeclared(spec, table, roles)
    return roles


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


def _default_time(table: Table, taken: list[Any], panel: bool) -> Any:
    """The key of the time column, or None for the index."""
    for name in TIME_NAMES:
        if name in table.columns and name not in taken:
            return table.find(name)
    if table.dates is not None:
        return None
    if (found := table.find("time", taken)) not in (None, *taken):
        return found
    if (found := table.find("t", taken)) not in (None, *taken) and _is_time(table, found, panel):
        return found
    others = ", ".join(repr(column) for column in table.columns if column not in taken)
    raise DataError(
        "The data have no column t or time and no date index, and a step is never assumed. Give the step as "
        "dt=, or the times as time=."
        + (f" The other columns are {others}." if others and table.named else "")
    )


def _is_time(table: Table, key: Any, panel: bool) -> bool:
    """A column T may well be a temperature, unless it is in order or a panel's names are all capitals."""
    column = pd.Series(table.columns[key]).dropna()
    ordered = column.dtype.kind != "f" or column.is_monotonic_increasing or column.is_monotonic_decreasing
    return (
        str(key).strip() == "t" or ordered or (panel and all(str(each).isupper() for each in table.columns))
    )


def _refuse_undeclared(spec: Spec, table: Table, roles: Roles) -> None:
    columns = {str(column).strip() for column in table.columns}
    for name in spec.names:
        if name in columns:
            raise ModelError(
                f"{name} is a column of the data, but the model takes it for a parameter. Add it to the "
                f"model's inputs, or list all parameters under [parameters] if {name} is one."
            )
