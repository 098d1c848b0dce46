"""A column's cells as numbers."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.options import Options
from symssm.data.table import Column
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

WORDS = r"na n/a n.a. #n/a #na #nv <na> nan -nan nat null \n none nil missing (blank) . .. - -- --- – — ?"
MISSING = frozenset(["", *WORDS.split()])
BLANKS = sorted({"NaN", "NaT", *(case(word) for word in MISSING for case in (str, str.upper, str.title))})
SPELLINGS: dict[int, Any] = str.maketrans("−\u00a0\u202f\u2009’", "-   '")
SPELLINGS |= {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width forms
# What instruments and archives write for a lost value: runs of nines, an integer's limit, or a vast number.
CODES = r"9\.?9[9.]*0*|\d999+|7777+|8888+|999\.25|3276[78]|65535|214748364[78]|(1|9\.9\d*|3\.40\d*)e\+[23]\d"
CODE = re.compile(rf"-9|-?({CODES})")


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


def measurements(column: Column, options: Options) -> tuple[Floats, bool]:
    """The numbers in a column, with NaN for blanks and the user's codes, and whether there is any NaN."""
    values = numbers(column, options)
    if codes := [_parsed(code, marks[0], ()) for code in options.codes if (marks := possible_marks(code))]:
        values = np.where(np.isin(values, [*codes, *map(_single, codes)]), np.nan, values)
    low, high = float(values.min()), float(values.max())  # all that a clean column needs
    if blanks := math.isnan(low):
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if math.isinf(low) or math.isinf(high):
        raise column.refusal(np.isinf(values), "which is infinite. Correct it, or leave it blank.")
    if (_as_code(low) or _as_code(high)) and "none" not in options.codes:
        _refuse_codes(column, values)
    return values, blanks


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
