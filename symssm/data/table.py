"""The user's columns as they came: how to find one by name, and its cells as numbers."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from symssm.data.options import Options
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, suggestion

TIME_NAMES = ("t", "time")
DATED = pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex
COPIED = 2**17  # rows: to copy a longer evenly spaced column would add a sixth to the time of its fit
WORDS = r"na n/a n.a. #n/a #na #nv <na> nan -nan nat null \n none nil missing (blank) . .. - -- --- – — ?"
MISSING = frozenset(["", *WORDS.split()])
BLANKS = sorted({"NaN", "NaT", *(case(word) for word in MISSING for case in (str, str.upper, str.title))})
SPELLINGS: dict[int, Any] = str.maketrans("−\u00a0\u202f\u2009’", "-   '")
SPELLINGS |= {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width forms
# What instruments and archives write for a lost value: runs of nines, an integer's limit, or a vast number.
CODES = r"9\.?9[9.]*0*|\d999+|7777+|8888+|999\.25|3276[78]|65535|214748364[78]|(1|9\.9\d*|3\.40\d*)e\+[23]\d"
CODE = re.compile(rf"-9|-?({CODES})")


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
    columns: Any  # a mapping; a column without a name of its own goes by its position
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
        if isinstance(given, pd.Series) and isinstance(given.dtype, np.dtype):
            cells = given = given.to_numpy()  # many times quicker than np.asarray
        if not hasattr(given, "shape") and pd.api.types.is_list_like(given):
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
    index, columns, repeated = frame.index, dict[Any, Any](), []
    for number, (name, column) in enumerate(frame.items()):
        repeated += [name] * (name in columns)
        columns[number if name in columns else name] = column
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    columns |= {each.name: each for each in levels if each.name is not None and each.name not in frame}
    dates = next((level for level in levels if isinstance(level, DATED)), None)
    return Table(columns, len(index), frame.columns.dtype.kind not in "iu", source, dates, tuple(repeated))


def _mapping_table(data: Mapping[Any, Any]) -> Table:
    series = [column for column in data.values() if isinstance(column, pd.Series)]
    if not all(column.index.equals(series[0].index) for column in series[1:]):
        if len(series) < len(data) or not all(column.index.is_unique for column in series):
            raise DataError("The Series have different indexes. Join them in one DataFrame.")
        return as_table(pd.DataFrame(data))
    lengths = [len(column) for column in data.values() if pd.api.types.is_list_like(column)]
    return Table(data, max(lengths, default=0), dates=as_table(series[0]).dates if series else None)


def _number(decimal: str, groups: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+"
    digits = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[+-]?(?:(?:{digits})(?:[ed][+-]?\d+)?|inf|infinity)", re.IGNORECASE)


NUMBERS = {".": _number(".", ", '"), ",": _number(",", ". '")}
FLOATS = {".": str.maketrans("dD", "ee", ", '"), ",": str.maketrans("dD,", "ee.", ". '")}


def tidy(cell: str) -> str:
    return cell.translate(SPELLINGS).strip()


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in MISSING


def possible_marks(cell: str) -> list[str]:
    """The decimal marks with which a cell reads as a number."""
    return [mark for mark, number in NUMBERS.items() if number.fullmatch(tidy(cell))]


def evident_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark shown by the first cell that can be read in only one way, as 1,234 cannot."""
    return next((marks[0] for marks in map(possible_marks, cells) if len(marks) == 1), None)


def measurements(column: Column, options: Options) -> tuple[Floats, bool, int | None]:
    """A column's numbers, with NaN for blanks and the user's codes; whether any is NaN; and its checksum."""
    values = numbers(column, options)
    if codes := [_parsed(code, marks[0], ()) for code in options.codes if (marks := possible_marks(code))]:
        values = np.where(np.isin(values, [*codes, *map(_single, codes)]), np.nan, values)
    low, high, checksum = extremes(values)  # all that a clean column needs
    if blanks := math.isnan(low) or math.isnan(high):
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if math.isinf(low) or math.isinf(high):
        raise column.refusal(np.isinf(values), "which is infinite. Correct it, or leave it blank.")
    if (_as_code(low) or _as_code(high)) and "none" not in options.codes:
        _refuse_codes(column, values)
    return values, blanks, checksum


def extremes(values: Floats) -> tuple[float, float, int | None]:
    """The least and the greatest value, and a checksum if the array is long enough to be used in place."""
    if len(values) <= COPIED or not values.flags.c_contiguous:
        return float(values.min()), float(values.max()), None
    from symssm.compiled.scan import scan  # with numba, which short data do not need

    return scan(values)


def _refuse_codes(column: Column, values: Floats) -> None:
    """Extremes that look like codes for lost values, if they lie far from the rest or alone below 0."""
    rest, suspects = np.unique(values[values == values]), list[float]()
    for end, others in (0, slice(1, None)), (-1, slice(-1)):
        while len(rest) > 2 and _as_code(rest[end]):
            rest, suspects = rest[others], [*suspects, float(rest[end])]
    low, high = np.quantile(rest, [0.002, 0.998], method="nearest")  # a wild value must not hide a code
    far = (high - low) * (1 + 10 / len(values))  # a few rows understate the range
    if codes := [code for code in suspects if max(low - code, code - high) > far > 0 or code < 0 <= low]:
        given = ", ".join(map(_as_code, codes))
        advice = f"Give missing=[{given}] if it marks lost values, or missing=[] if it is real."
        raise column.refusal(values == codes[0], f"far from the rest. {advice}")


def _as_code(value: float) -> str:
    """The code that a value is, in single precision or double, or else nothing."""
    texts = [f"{value:.15g}", str(np.float32(value)) if _single(value) == value else ""]
    return next(filter(CODE.fullmatch, texts), "")


def _single(value: float) -> float:
    return float(np.float32(value)) if abs(value) < 3.4028236e38 else math.nan


def numbers(column: Column, options: Options) -> Floats:
    """Cells as floats, with NaN for blanks. Floats are not copied."""
    if isinstance(column.cells, np.ndarray) and column.cells.dtype == np.float64:
        return column.cells
    cells, name = pd.Series(column.cells), column.name
    if cells.dtype.kind in "fiub":
        return cells.to_numpy(dtype=float, na_value=np.nan)
    if cells.dtype.kind in "mMc":
        raise DataError(f"Column {name!r} holds values of type {cells.dtype}, not real numbers.")
    try:
        codes, distinct = pd.factorize(cells.astype(object))
    except TypeError:
        raise DataError(f"Column {name!r} must have one number in each row.") from None
    mark = options.decimal or column.decimal or evident_mark(c for c in distinct if isinstance(c, str))
    blanks = MISSING.union(options.codes)
    found = np.full(len(distinct) + 1, np.nan)  # the last is for the code -1, a missing value
    for code, cell in enumerate(distinct):
        try:
            found[code] = _parsed(cell, mark, blanks)
        except ValueError as error:
            raise column.refusal(codes == code, str(error)) from None
    return found[codes]


def _parsed(cell: Any, mark: str | None, blanks: Any) -> float:
    if not isinstance(cell, str):
        try:
            return float(cell)
        except (TypeError, OverflowError):
            cell = str(cell)
    text = tidy(cell).casefold()
    if text in blanks:
        return np.nan
    if mark is None and "," in text and len(possible_marks(text)) == 2:
        raise ValueError("where the comma may mark decimals or thousands. Give decimal=',' or '.'.")
    if NUMBERS[mark or "."].fullmatch(text):
        return float(text.translate(FLOATS[mark or "."]))
    if text in ("true", "false"):
        return float(text == "true")
    if possible_marks(text):
        raise ValueError(f"but the decimal mark is {mark!r} elsewhere. Use one mark throughout.")
    if text.startswith("="):
        raise ValueError("a formula that was never calculated. Open the file in a spreadsheet, and save it.")
    if "text" in blanks:
        return np.nan
    raise ValueError("which is not a number. Correct it, or leave out all such cells with missing='text'.")
