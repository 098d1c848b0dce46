"""A column's cells as numbers."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from symssm.arrays import Floats
from symssm.data.options import Options
from symssm.data.table import Source
from symssm.errors import DataError

MISSING = frozenset(
    [
        "",
        "na",
        "n/a",
        "n.a.",
        "#n/a",
        "#na",
        "#nv",
        "<na>",
        "nan",
        "-nan",
        "nat",
        "null",
        "\\n",
        "none",
        "nil",
    ]
    + ["missing", "(blank)", ".", "..", "-", "--", "---", "–", "—", "?"]
)
USUAL_BLANKS = sorted(
    {"NaN", "NaT", *(case(word) for word in MISSING for case in (str, str.upper, str.title))}
)
SPELLINGS: dict[int, Any] = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": "'"})
SPELLINGS |= {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width forms


def _number(decimal: str, groups: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+"
    digits = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[+-]?(?:(?:{digits})(?:[ed][+-]?\d+)?|inf|infinity)", re.IGNORECASE)


NUMBERS = {".": _number(".", ", '"), ",": _number(",", ". '")}
FLOATS = {
    ".": str.maketrans({",": "", " ": "", "'": "", "d": "e", "D": "e"}),
    ",": str.maketrans({".": "", ",": ".", " ": "", "'": "", "d": "e", "D": "e"}),
}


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


def missing_codes(options: Options) -> list[Any]:
    if options.missing is None:
        return []
    return list(options.missing) if pd.api.types.is_list_like(options.missing) else [options.missing]


def numbers(column: Any, name: Any, source: Source, options: Options, decimal: str | None = None) -> Floats:
    """A column as floats, with NaN where it is missing. Floats are not copied."""
    if type(column) is not np.ndarray or column.dtype != np.float64:
        column = _converted(column, name, source, options, options.decimal or decimal)
    if options.missing is not None:
        codes = pd.to_numeric(pd.Series(missing_codes(options), dtype=object), errors="coerce")
        column = np.where(np.isin(column, codes), np.nan, column)
    return column


def _converted(column: Any, name: Any, source: Source, options: Options, decimal: str | None) -> Floats:
    cells = column if isinstance(column, pd.Series) else pd.Series(column)
    if cells.dtype.kind in "fiub":
        return cells.to_numpy(dtype=float, na_value=np.nan)
    if cells.dtype.kind in "mMc":
        raise DataError(f"Column {name!r} holds values of type {cells.dtype}, not real numbers.")
    try:
        codes, distinct = pd.factorize(cells.astype(object))
    except TypeError:
        raise DataError(f"Column {name!r} must have one number in each row.") from None
    mark = decimal or evident_mark(cell for cell in distinct if isinstance(cell, str))
    blanks = MISSING | {str(code).strip().casefold() for code in missing_codes(options)}
    found = np.full(len(distinct) + 1, np.nan)  # the last is for the code -1, a missing value
    for code, cell in enumerate(distinct):
        try:
            found[code] = _parsed(cell, mark, blanks)
        except ValueError as error:
            place = source.place(int(np.argmax(codes == code)))
            raise DataError(f"Column {name!r} has {str(cell)[:60]!r} at {place}, {error}") from None
    return found[codes]


def _parsed(cell: Any, mark: str | None, blanks: frozenset[str]) -> float:
    if not isinstance(cell, str):
        try:
            return float(cell)
        except (TypeError, OverflowError):
            raise ValueError("which is not a number.") from None
    text = tidy(cell)
    if text.casefold() in blanks:
        return np.nan
    if mark is None and "," in text and len(possible_marks(text)) == 2:
        raise ValueError(
            "where the comma may mark decimals or thousands. Give the decimal mark: decimal=',' or '.'."
        )
    if NUMBERS[mark or "."].fullmatch(text):
        return float(text.translate(FLOATS[mark or "."]))
    if text.casefold() in ("true", "false"):
        return float(text.casefold() == "true")
    if possible_marks(text):
        raise ValueError(f"but the decimal mark is {mark!r} elsewhere. Use one mark throughout.")
    raise ValueError(
        "which is not a number. Correct it, or if it marks a missing value, name it in missing=."
    )
