"""The user's columns as they came, and how to find one by name."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from symssm.support.errors import DataError, suggestion

TIME_NAMES = ("t", "time")
DATED = pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex


class Source(NamedTuple):
    """Where rows came from, for messages."""

    file: str = ""
    word: str = "line"
    marks: Any = None  # each row's line in the file, or its label in the frame
    rows: Any = None  # each row's position in the whole, if this is a part

    def place(self, row: int | np.integer) -> str:
        position = row if self.rows is None else self.rows[row]
        mark = position if self.marks is None else self.marks[row]
        return f"{self.word} {mark} of {self.file}" if self.file else f"row {position + 1} (index {mark})"

    def part(self, rows: Any) -> "Source":
        """The source of some rows alone, which is light to send to a worker."""
        if isinstance(self.marks, range | pd.RangeIndex):
            return self._replace(marks=self.marks.start + self.marks.step * rows, rows=rows)
        return self._replace(marks=None if self.marks is None else self.marks[rows], rows=rows)


class Column(NamedTuple):
    cells: Any  # an array of numpy or pandas
    name: Any
    source: Source
    decimal: str | None = None

    def refusal(self, rows: Any, problem: str) -> DataError:
        """The error for the first of the flagged cells."""
        cell, place = self.cells[row := int(np.argmax(rows))], self.source.place(row)
        shown = repr(str(cell)[:60]) if isinstance(cell, str) else "a blank" if pd.isna(cell) else str(cell)
        return DataError(f"Column {self.name!r} has {shown} at {place}, {problem}")


@dataclass(slots=True)
class Table:
    columns: Any  # a mapping or a DataFrame; a column without a name of its own goes by its position
    rows: int
    named: bool = True
    source: Source = Source()
    dates: Any = None  # the index, if it holds dates or durations
    repeated: tuple[Any, ...] = ()  # names that several columns share
    decimal: str | None = None  # the decimal mark, where a file shows it
    notes: tuple[str, ...] = ()

    def find(self, name: Any, taken: Iterable[Any] = ()) -> Any:
        """The column of that name, or else the one that differs in spacing or case alone, or None."""
        matches = [name] if name in self.columns else []
        if not matches:
            free = [key for key in self.columns if key not in taken]
            matches = [key for key in free if str(key).strip() == str(name)] or [
                key for key in free if simplified(name) in map(simplified, _levels(key))
            ]
        if len(matches) > 1 or (matches and matches[0] in self.repeated):
            raise DataError(f"Several columns could be {name!r}. Rename them, or give a position from 0.")
        return matches[0] if matches else None

    def require(self, name: Any, remedy: str, taken: Iterable[Any] = ()) -> Any:
        """The column of that name, or else the one at that position."""
        if (found := self.find(name, taken)) is not None:
            return found
        keys = list(self.columns)
        if str(name).isdecimal() and int(name) < len(keys):
            return keys[int(name)]
        unnamed = "" if self.named else " Their columns have no names, and go by position from 0."
        hint = suggestion(str(name), map(str, keys[:30]))
        raise DataError(f"The data have no column {name!r}.{unnamed} {hint} {remedy}")

    def column(self, key: Any, given: Any = None) -> Column:
        """A column, or the values given in its place, with masks as blanks and in native byte order."""
        cells = given = self.columns[key] if given is None else given
        if pd.api.types.is_list_like(given) and not hasattr(given, "shape"):
            cells = pd.Series(given)
        if isinstance(getattr(cells, "dtype", None), np.dtype) or not hasattr(cells, "isna"):
            cells = np.asarray(cells)
            cells = cells.astype(cells.dtype.newbyteorder("="), copy=False)
        if cells.shape not in ((self.rows,), (self.rows, 1)):
            found = f"{len(cells)} values" if cells.ndim == 1 else f"shape {cells.shape}"
            raise DataError(f"{key!r} has {found}, but needs one value for each of the {self.rows} rows.")
        cells = cells[:, 0] if cells.ndim == 2 else getattr(cells, "array", cells)
        if isinstance(mask := getattr(given, "mask", None), np.ndarray) and mask.any():
            cells = pd.Series(cells).mask(mask.ravel()).to_numpy()
        return Column(cells, key, self.source, self.decimal)


def simplified(name: Any) -> str:
    """A name without what varies as people type it."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())


def _levels(key: Any) -> tuple[Any, ...]:
    return (*key, " ".join(map(str, key))) if isinstance(key, tuple) else (key,)


def as_table(data: Any) -> Table:
    """The table of data that are in memory."""
    if isinstance(data, pd.DataFrame):
        return frame_table(data, Source(marks=data.index))
    if isinstance(data, pd.Series):  # its one column can be nothing but the one output
        return replace(as_table(data.to_frame(0 if data.name is None else data.name)), named=False)
    if isinstance(data, Mapping):
        return _mapping_table(data)
    if hasattr(data, "to_pandas"):
        return as_table(data.to_pandas())
    try:
        array = np.asanyarray(data)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.names:
        return _mapping_table({name: array[name] for name in array.dtype.names})
    if array.ndim not in (1, 2):
        raise DataError(
            "The data must be a DataFrame, a Series, a mapping of arrays, a path, or an array with a row for "
            f"each time and a column for each output, not {type(data).__name__} of shape {array.shape}."
        )
    if array.ndim == 2 and array.shape[1] > max(len(array), 100):
        raise DataError(f"An array needs a row for each time, but its shape is {array.shape}. Transpose it.")
    return Table(dict(enumerate([array] if array.ndim == 1 else array.T)), len(array), named=False)


def frame_table(frame: pd.DataFrame, source: Source) -> Table:
    index, names = frame.index, frame.columns
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    keys = {level.name: level for level in levels if level.name is not None and level.name not in names}
    columns, again = frame, names.duplicated()
    if keys or again.any() or names.nlevels > 1:
        columns = {k if again[k] else name: column for k, (name, column) in enumerate(frame.items())} | keys
    dates = next((level for level in levels if isinstance(level, DATED)), None)
    return Table(columns, len(frame), names.dtype.kind not in "iu", source, dates, tuple(names[again]))


def _mapping_table(data: Mapping[Any, Any]) -> Table:
    series = [column for column in data.values() if isinstance(column, pd.Series)]
    if not all(column.index.equals(series[0].index) for column in series[1:]):
        if len(series) < len(data) or not all(column.index.is_unique for column in series):
            raise DataError("The Series have different indexes. Join them in one DataFrame.")
        return as_table(pd.DataFrame(data))
    lengths = [len(column) for column in data.values() if pd.api.types.is_list_like(column)]
    return Table(data, max(lengths, default=0), dates=as_table(series[0]).dates if series else None)
