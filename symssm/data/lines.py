"""An untidy text taken line by line: blank lines, cells that span lines, and rows of the wrong length."""

import csv
import io
import re

import numpy as np

from symssm.data.layout import COMMENT, SPACES, WIDE_SPACES, Layout, split
from symssm.data.options import Options
from symssm.errors import DataError

LINE_END = re.compile(r"\r*\n|\r")


def clean_records(body: str, layout: Layout, file: str, options: Options) -> tuple[list[str], list[int]]:
    """The text and the first line of each row, without comments and blank lines."""
    records: list[str] = []
    lines: list[int] = []
    blanks, unclosed = [], False
    for number, line in enumerate(LINE_END.split(body), start=layout.first + 1):
        if unclosed:
            records[-1] += "\n" + line
        elif not line.strip(" " if layout.delimiter == "\t" else None):
            blanks.append(number)
            if options.empty_rows == "missing" and records:
                records.append('""')
                lines.append(number)
        elif not COMMENT.match(line):
            records.append(line)
            lines.append(number)
        if '"' in line and records and lines[-1] == number or unclosed:
            unclosed = _is_unclosed(records[-1], layout.delimiter[0])
    if unclosed:
        raise DataError(f"A quotation mark on line {lines[-1]} of {file} is never closed.")
    _refuse_unclear_blanks(blanks, lines, layout, file, options)
    return [_fitted(record, line, layout, file) for record, line in zip(records, lines, strict=True)], lines


def _is_unclosed(record: str, delimiter: str) -> bool:
    return (
        record.count('"') % 2 == 1
        and re.search(rf'(^|{re.escape(delimiter)})\s*"([^"]|"")*\Z', record) is not None
    )


def _refuse_unclear_blanks(
    blanks: list[int], lines: list[int], layout: Layout, file: str, options: Options
) -> None:
    """In a single column a missing value is saved as a blank line, and skipping it would shift the times."""
    inner = [number for number in blanks if lines and lines[0] < number < lines[-1]]
    double_spaced = len(inner) >= len(lines) - 1 and len(set(np.diff(lines))) == 1
    if layout.width == 1 and inner and options.empty_rows is None and not double_spaced:
        raise DataError(
            f"Line {inner[0]} of {file} is blank, which may be a missing value or no row at all. "
            "Give empty_rows='missing' or empty_rows='skip'."
        )


def _fitted(record: str, line: int, layout: Layout, file: str) -> str:
    """A row with no more cells than the table is wide."""
    delimiter = "\t" if layout.delimiter == WIDE_SPACES else layout.delimiter
    spaced = layout.delimiter in (SPACES, WIDE_SPACES)
    if record == '""' or not spaced and record.count(delimiter) < layout.width:
        return record
    cells = split(record, delimiter)
    if len(cells) == layout.width or len(cells) < layout.width and not spaced:
        return record
    if len(cells) > layout.width and not any(map(str.strip, cells[layout.width :])):
        row = io.StringIO()
        csv.writer(row, delimiter=delimiter, lineterminator="").writerow(cells[: layout.width])
        return row.getvalue()
    remedy = "Write NA for a missing value." if spaced else f"Quote any cell that holds {delimiter!r}."
    raise DataError(
        f"Line {line} of {file} has {len(cells)} cells, but the table has {layout.width} columns. {remedy}"
    )
