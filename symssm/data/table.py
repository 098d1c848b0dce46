"""The user's columns as they came, and how to find one by name."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from symssm.errors import DataError, suggestion

TIME_NAMES = ("t", "time")


class Source(NamedTuple):
    """Where rows came from, for messages."""

    file: str = ""
    word: str = "line"
    marks: Any = None  # each row's line in the file, or its label in the frame
    rows: Any = None  # each row's position in the whole, if this is a part

    def place(self, row: int) -> str:
        row, mark = self._whole(row)
        if self.file:
            return f"{self.word} {mark} of {self.file}"
        return f"row {row + 1} (index {mark})"

    def part(self, rows: Any) -> "Source":
        """The source of some rows alone, which is light to send to a worker."""
        if isinstance(self.marks, range | pd.RangeIndex):
            return self._replace(marks=self.marks.start + self.marks.step * rows, rows=rows)
        return self._replace(marks=None if self.marks is None else self.marks[rows], rows=rows)

    def _whole(self, row: int) -> tuple[int, Any]:
        position = row if self.rows is None else self.rows[row]
        return position, position if self.marks is None else self.marks[row]


@dataclass(slots=True)
class Table:
    columns: Any  # a mapping or a DataFrame; unnamed columns go by position, from 0
    rows: int
    named: bool = True
    source: Source = Source()
    dates: Any = None  # the index, if it holds dates or durations
    repeated: tuple[Any, ...] = ()  # names that several columns share
    decimal: str | None = None  # the decimal mark, where a file shows it
    notes: tuple[str, ...] = ()

    def find(self, name: Any, taken: Iterable[Any] = ()) -> Any:
        """The column of that name, or else the one that differs in spacing or case alone, or None."""
        matches = [name] if name in self.columns else self._resembling(name, set(taken))
        if len(matches) > 1 or (matches and matches[0] in self.repeated):
            raise DataError(f"Several columns could be {name!r}. Give them different names.")
        return matches[0] if matches else None

    def require(self, name: Any, remedy: str, taken: Iterable[Any] = ()) -> Any:
        found = self.find(name, taken)
        if found is None:
            known = [str(column) for column in self.columns]
            hint = suggestion(str(name), known[:30])
            unnamed = "" if self.named else " Their columns have no names, and go by position from 0."
            raise DataError(f"The data have no column {name!r}.{unnamed} {hint} {remedy}")
        return found

    def _resembling(self, name: Any, taken: set[Any]) -> list[Any]:
        free = [column for column in self.columns if column not in taken]
        padded = [column for column in free if str(column).strip() == str(name)]
        return padded or [column for column in free if simplified(column) == simplified(name)]


def simplified(name: Any) -> str:
    """A name without what varies as people type it."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())


def as_table(data: Any) -> Table:
    """The table of data that are in memory."""
    if isinstance(data, np.ndarray):
        return _array_table(data)
    if isinstance(data, pd.DataFrame):
        return frame_table(data, Source(marks=data.index))
    if isinstance(data, pd.Series):
        table = frame_table(data.to_frame(0 if data.name is None else data.name), Source(marks=data.index))
        table.named = False  # its one column can be nothing but the one output
        return table
    if isinstance(data, Mapping):
        return _mapping_table(data)
    if hasattr(data, "to_pandas"):
        return as_table(data.to_pandas())
    try:
        return _array_table(np.asarray(data))
    except ValueError as error:
        raise DataError(
            f"The data must be a DataFrame, a Series, a mapping of arrays, an array or a path. {error}"
        ) from None


def frame_table(frame: pd.DataFrame, source: Source) -> Table:
    index, names = frame.index, frame.columns
    repeated = () if names.is_unique else tuple(names[names.duplicated()])
    if repeated:
        frame = frame.loc[:, ~names.duplicated()]
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    dates = [
        each for each in levels if isinstance(each, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex)
    ]
    keys = {level.name: level for level in levels if level.name is not None and level.name not in names}
    columns = {**dict(frame.items()), **keys} if keys else frame
    named = names.dtype.kind not in "iu"
    return Table(columns, len(frame), named, source, dates[0] if dates else None, repeated)


def _array_table(array: Any) -> Table:
    if array.dtype.names:
        return _mapping_table({name: array[name] for name in array.dtype.names})
    if array.ndim == 1:
        return Table({0: array}, len(array), named=False)
    if array.ndim != 2:
        raise DataError(
            f"An array needs a row for each time and a column for each output, not shape {array.shape}."
        )
    if array.shape[1] > max(len(array), 100):
        raise DataError(f"An array needs a row for each time, but its shape is {array.shape}. Transpose it.")
    return Table(dict(enumerate(array.T)), len(array), named=False)


def _mapping_table(data: Mapping[Any, Any]) -> Table:
    series = [column for column in data.values() if isinstance(column, pd.Series)]
    if not all(column.index.equals(series[0].index) for column in series[1:]):
        if len(series) < len(data) or not all(column.index.is_unique for column in series):
            raise DataError("The Series have different indexes. Join them in one DataFrame.")
        return as_table(pd.DataFrame(data))
    lengths = [len(column) for column in data.values() if hasattr(column, "__len__")]
    dates = frame_table(series[0].to_frame(), Source()).dates if series else None
    return Table(data, max(lengths, default=0), dates=dates)
