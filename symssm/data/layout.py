"""Where the table lies in a file or a sheet, found from the names that the model reads.

Its header, how its lines are split, and which rows are no records.
"""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.options import Options
from symssm.data.table import Source, Table, frame_table, is_missing, possible_marks, simplified
from symssm.support.arrays import Flags
from symssm.support.errors import DataError

SPACES, WIDE_SPACES = " ", "  "  # any run of blanks; two or more, between cells that hold single ones
DELIMITERS = ("\t", ";", ",", "|", WIDE_SPACES, SPACES)
COMMENT = re.compile(r"[ \t]*(?:#(?!N/?A|NV|DIV|VALUE|REF|NUM|NAME)|%|//|```)", re.IGNORECASE)
DATE = re.compile(r"\s*\d{1,4}[-/.:]\d{1,2}\b")
DAMAGED_NUMBER = re.compile(r"^\s*#|(?<![\w^/-])-?\d+(?![\w/^])|\d\.\d")
MOST_REMARKS = 4  # rows below a header, such as units, depths and kinds of sampling

Row = list[str]
SUMMARY = re.compile(r"\s*(grand )?(totals?|sum|summe|gesamt|mean|average)\W*", re.IGNORECASE)
FOOTER_LINES = 20


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: Row | None
    first: int  # the first line below the header, from 0
    sample: list[Row]  # some rows of data
    remarks: dict[int, Row] = field(default_factory=dict)  # by line, between the header and the data
    decimal: str | None = None  # the mark, if the sample shows it

    @property
    def spaced(self) -> bool:
        return self.delimiter in (SPACES, WIDE_SPACES)

    @property
    def width(self) -> int:
        return max(len(self.header or ()), len(self.sample[0]) if self.sample else 0)

    @property
    def names(self) -> list[Any]:
        if self.header is None:
            return list(range(self.width))
        return [*(name.strip() for name in self.header), *[""] * (self.width - len(self.header))]


def split(line: str, delimiter: str) -> Row:
    if delimiter == WIDE_SPACES:
        return re.split(r"\s{2,}|\t", line.strip())
    if delimiter == SPACES:
        line = line.replace("\t", " ").strip()
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def text_layout(lines: list[str], wanted: Sequence[str], delimiter: str | None, width: int) -> Layout:
    """The best layout over all delimiters. Without a header, `width` columns are expected."""
    remarks = [COMMENT.match(line) is not None for line in lines]
    bare = [line.lstrip("#%/ \t") if remark else line for line, remark in zip(lines, remarks, strict=True)]
    ranked = []
    for each in [delimiter] if delimiter else DELIMITERS:
        if delimiter or each == "\t" or any(each in line or "\t" in line for line in lines):
            ranked.append(find_layout([split(line, each) for line in bare], remarks, wanted, each, width))
    return max(ranked, key=lambda found: found[0])[1]


def find_layout(
    rows: list[Row], remarks: list[bool], wanted: Sequence[str], delimiter: str, width: int
) -> tuple[tuple[float, ...], Layout]:
    """A layout after its merit: how many names its header has, and then how much like data the rest is."""
    names = {simplified(name) for name in wanted}
    filled = [number for number, row in enumerate(rows) if not remarks[number] and any(map(str.strip, row))]
    found: list[tuple[tuple[float, ...], Layout]] = []
    for number, row in enumerate(rows):
        again = any(row == earlier.header and merit[-1] for merit, earlier in found)  # files put together
        if not again and (count := len(names & set(map(simplified, row)))):
            layout = _below(rows, filled, number, delimiter)
            agreement = _agreement(row, layout.sample)
            if agreement > 0.5 or not remarks[number] and (len(row) == 1 or count > 1 or not layout.sample):
                data_follow = not layout.remarks and all(map(_is_data, layout.sample[:1]))
                merit = (count * (agreement > 0.5), count, agreement, data_follow, not remarks[number])
                found.append((merit, layout))
            if len(found) == 20:
                break
    if found:
        return max(found, key=lambda each: each[0])
    return _without_names(rows, filled, delimiter, width)


def _below(rows: list[Row], filled: list[int], header: int, delimiter: str) -> Layout:
    following = [number for number in filled if number > header][:40]
    remarks = {number: rows[number] for number in takewhile(lambda n: _is_remark(rows[n]), following)}
    if len(remarks) > min(MOST_REMARKS, len(following) - 1):
        remarks = {}
    sample = [rows[number] for number in following[len(remarks) :]]
    return Layout(delimiter, rows[header], max([header, *remarks]) + 1, sample, remarks)


def _without_names(
    rows: list[Row], filled: list[int], delimiter: str, width: int
) -> tuple[tuple[float, ...], Layout]:
    """A table with no header, or with one that has none of the names."""
    data = [number for number in filled if _is_data(rows[number])]
    usual = len(rows[data[len(data) // 2]]) if data else 0
    first = next((number for number in data if len(rows[number]) >= usual), None)
    if first is None:
        header = rows[filled[0]] if filled else None
        return (0, 0, -1, len(header or ())), Layout(delimiter, header, filled[0] + 1 if filled else 0, [])
    above = [number for number in filled if number < first]
    while above and all(map(is_missing, rows[above[-1]])):
        first = above.pop()
    sample = [rows[number] for number in filled if number >= first][:40]
    header = rows[above[-1]] if above and len(rows[above[-1]]) == usual else None
    if header is not None and usual == 1 and len(header[0].split()) > 2:
        header = None  # a title
    merit = (0, 0, _agreement(rows[first], sample), header is not None and usual > 1, usual == width, usual)
    return merit, Layout(delimiter, header, first, sample)


def _agreement(header: Row, sample: list[Row]) -> float:
    """The share of rows that are data of the header's width, or nearly so."""
    width = len(header)
    while width > 1 and not header[width - 1].strip():
        width -= 1

    def merit(row: Row) -> float:
        if len(row) == len(header) or len(row) >= width and not any(map(str.strip, row[width:])):
            return 1
        return 0.6 if width > 1 and len(row) > 1 and abs(len(row) - width) == 1 else 0

    return sum(merit(row) for row in sample if not _is_text(row)) / max(len(sample), 1)


def is_value(cell: str) -> bool:
    return bool(possible_marks(cell) or DATE.match(cell) and not re.search(r"[;,\t|]|\s\S*\.", cell.strip()))


def _is_data(row: Row) -> bool:
    return any(map(is_value, row))


def _is_text(row: Row) -> bool:
    return not _is_data(row) and not all(map(is_missing, row))


def _is_remark(row: Row) -> bool:
    return _is_text(row) and not any(map(DAMAGED_NUMBER.search, row))


def labelled(frame: pd.DataFrame, layout: Layout, source: Source, options: Options) -> Table:
    """The table of a frame whose rows are marked in `source`."""
    names, footer = _names(frame, layout, source), _footer(frame, source)
    skipped = [*(number + 1 for number in layout.remarks), *source.marks[len(frame) - footer :]]
    frame = frame.iloc[: len(frame) - footer]
    headers = _repeated_headers(frame, names)
    if np.any(gone := headers | _spacers(frame, options)):
        marks = np.asarray(source.marks[: len(frame)])
        frame, source = frame[~gone], source._replace(marks=marks[~gone])
        skipped += list(marks[headers][:3])
    frame = frame.reset_index(drop=True)
    for number in positions(names, options.keys("series")):
        frame.isetitem(number, _labels(frame.iloc[:, number]))
    if depth := max(
        (len(key) for key in (options.columns or {}).values() if isinstance(key, tuple)), default=0
    ):
        names = list(zip_longest(names, *list(layout.remarks.values())[: depth - 1], fillvalue=""))
    frame = frame.set_axis(names[: frame.shape[1]], axis=1)
    if layout.header is None and len(names) > 1 and frame.iloc[:, -1].isna().all():
        frame = frame.iloc[:, :-1]  # a delimiter ends each line
    notes = [
        f"{source.word.title()} {mark} of {source.file} has no data, and was skipped." for mark in skipped
    ]
    return replace(frame_table(frame, source), decimal=layout.decimal, notes=tuple(notes))


def positions(names: list[Any], keys: Iterable[Any]) -> list[int]:
    """Where the columns of these names, or at these positions, stand among all."""
    found = []
    for key in keys:
        exact = [number for number, name in enumerate(names) if name == key]
        alike = [number for number, name in enumerate(names) if simplified(name) == simplified(key)]
        found += exact or alike or [number for number in range(len(names)) if str(number) == str(key)]
    return found


def _names(frame: pd.DataFrame, layout: Layout, source: Source) -> list[Any]:
    if layout.header is None:
        return list(range(frame.shape[1]))
    if frame.iloc[:, len(layout.header) :].isna().all(axis=None):
        return layout.names
    first = frame.iloc[:, 0].map(str)
    counted = first.tolist() == [str(number + 1) for number in range(len(first))]
    row_names = counted or (first.is_unique and not possible_marks(first.iloc[0]))
    if layout.width == len(layout.header) + 1 and row_names:
        return ["", *layout.names[:-1]]  # R leaves its column of row names out of the header
    raise DataError(
        f"The rows of {source.file} have {layout.width} cells, but its header has {len(layout.header)}. "
        "Name every column, and quote any cell that holds the delimiter."
    )


def _footer(frame: pd.DataFrame, source: Source) -> int:
    """How many rows at the end are remarks, with text in their first cell alone."""
    first = frame.iloc[:, 0]
    if frame.shape[1] == 1 or first.dtype.kind != "O":
        return 0
    count = 0
    for back in range(1, min(FOOTER_LINES, len(frame))):
        cell, *rest = frame.iloc[-back]
        is_text = isinstance(cell, str) and not is_value(cell) and not is_missing(cell)
        if is_text and SUMMARY.fullmatch(cell) and (first == cell).sum() == 1:
            place = source.place(len(frame) - back)
            raise DataError(
                f"The row {cell.strip()!r} at {place} looks like a summary, not a record. Remove it."
            )
        if not pd.isna(rest).all() or not (pd.isna(cell) or is_text and (first == cell).sum() == 1):
            break
        count = back if is_text else count
    return count


def _repeated_headers(frame: pd.DataFrame, names: list[Any]) -> Flags:
    """Where files were put one below another."""
    named = [(column, name) for (_, column), name in zip(frame.items(), names, strict=False) if name != ""]
    if not named or any(column.dtype.kind != "O" for column, _ in named):
        return np.zeros(len(frame), dtype=bool)
    return np.all([column.astype(str).str.strip() == name for column, name in named], axis=0)


def _spacers(frame: pd.DataFrame, options: Options) -> Flags | bool:
    """The empty rows, unless they stand for missing values."""
    if options.empty_rows == "missing" or not frame.iloc[:, 0].hasnans:
        return False
    empty = frame.isna().all(axis=1).to_numpy()
    stamped = frame.shape[1] > 1 and any(_is_stamp(column) for _, column in frame[~empty].items())
    return empty & (stamped or options.empty_rows == "skip")


def _is_stamp(column: pd.Series) -> bool:
    """Is this a time, a count or a label, which a record would carry even if its values were missing?"""
    if not len(column) or column.hasnans:
        return False
    if column.dtype.kind in "fiu":
        ordered = column.is_monotonic_increasing or column.is_monotonic_decreasing
        return len(column) > 3 and ordered and column.is_unique
    return not possible_marks(str(column.iloc[0]))


def _labels(cells: pd.Series) -> Any:
    """Labels stay as they look, so 007 is not 7, nor NA missing. Plain whole numbers are numbers."""
    codes, distinct = pd.factorize(cells)
    names = [" ".join(unicodedata.normalize("NFC", str(name)).split()) for name in distinct]
    if all(re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0)?", name) for name in names):
        return pd.array([*(int(name.removesuffix(".0")) for name in names), None], dtype="Int64")[codes]
    return np.array([*names, None], dtype=object)[codes]
