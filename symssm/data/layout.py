"""Where a table starts in a file, and how its lines are split, found from the names that the model reads."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from symssm.data.cells import is_missing, possible_marks
from symssm.data.table import simplified

SPACES, WIDE_SPACES = " ", "  "  # any run of blanks; two or more, between cells that hold single ones
DELIMITERS = ("\t", ";", ",", "|", WIDE_SPACES, SPACES)
COMMENT = re.compile(r"[ \t]*(?:#(?!N/?A|NV|DIV|VALUE|REF|NUM|NAME)|%|//|```)", re.IGNORECASE)
DATE = re.compile(r"\s*\d{1,4}[-/.:]\d{1,2}\b")
DAMAGED_NUMBER = re.compile(r"^\s*#|(?<![\w^/-])-?\d+(?![\w/^])|\d\.\d")
MOST_REMARKS = 4  # rows below a header, such as units, depths and kinds of sampling

Row = list[str]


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
