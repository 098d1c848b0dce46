"""Columns of text as a table that knows each row's line."""

import codecs
import csv
import io
import re
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd

from symssm.data.cells import evident_mark, missing_codes, possible_marks
from symssm.data.layout import COMMENT, SPACES, WIDE_SPACES, Layout, split, text_layout
from symssm.data.options import Options
from symssm.data.table import Source, Table, frame_table, plain
from symssm.errors import DataError

HEAD = 1 << 18  # the bytes, and
HEAD_LINES = (60, 2000)  # the lines, in which the header is looked for
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}


def text_table(content: bytes | str, file: str, wanted: list[str], width: int, options: Options) -> Table:
    text = content if isinstance(content, str) else _decoded(content, file, options.encoding)
    if "\n" not in text[:HEAD]:
        text = text.replace("\r", "\n")
    layout = _layout(text, file, wanted, width, options)
    if layout.delimiter == WIDE_SPACES:
        text = re.sub(r"[ \t]{2,}", "\t", re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text))
    decimal = options.decimal or _decimal_mark(layout, file, wanted)
    frame, lines = _rows(text, layout, decimal, file, options)
    table = labelled(frame, lines, layout, Source(file), options)
    table.decimal = decimal
    return table


def _decoded(content: bytes, file: str, encoding: str | None) -> str:
    try:
        choices = ["utf_8", "utf_16", "cp1252"] if encoding is None else [codecs.lookup(encoding).name]
    except LookupError:
        raise DataError(f"There is no encoding {encoding!r}.") from None
    match = charset_normalizer.from_bytes(
        content, cp_isolation=choices, threshold=10, preemptive_behaviour=False
    )
    if not match or "\0" in (text := str(match.best()))[:HEAD]:
        raise DataError(f"{file} is not text in {' or '.join(choices)}. Save it as UTF-8, or give encoding=.")
    return text


def _layout(text: str, file: str, wanted: list[str], width: int, options: Options) -> Layout:
    delimiter = DELIMITER_NAMES.get(options.delimiter or "", options.delimiter)
    if delimiter is not None and len(delimiter) != 1:
        raise DataError(f"delimiter is {delimiter!r}, but must be one character, 'tab' or 'space'.")
    lines = [line.rstrip("\r") for line in text[:HEAD].split("\n")[: None if len(text) <= HEAD else -1]]
    for count in HEAD_LINES:
        layout = text_layout(lines[:count], wanted, delimiter, width)
        if (
            len(lines) <= count
            or len(layout.sample) > 9
            and {*map(plain, wanted)} & {*map(plain, layout.header or ())}
        ):
            break
        if len(layout.sample) > 39:
            break
    if not layout.sample:
        raise DataError(f"{file} has no rows of numbers." if text.strip() else f"{file} is empty.")
    unsure = layout.header is None and len(layout.sample[0]) == 1 and not (delimiter or options.decimal)
    if unsure and all("," in row[0] and row[0].split(",")[0].isdigit() for row in layout.sample):
        counts = [int(row[0].split(",")[0]) for row in layout.sample]
        if len(counts) > 1 and np.all(np.diff(counts) > 0):
            raise DataError(
                f"{file} has lines such as {layout.sample[0][0]!r}, which may be one number or two. "
                "Give decimal=',' for one, or delimiter=',' for two."
            )
    return layout


def _decimal_mark(layout: Layout, file: str, wanted: list[str]) -> str | None:
    """The mark that the first rows show. Failing that, each column must show its own."""
    names = {*map(plain, wanted)}
    read = [number for number, name in enumerate(layout.header or ()) if plain(name) in names]
    cells = [row[number] for row in layout.sample for number in read if number < len(row)]
    mark = evident_mark(cells) or evident_mark(cell for row in layout.sample for cell in row)
    dotted = [cell for cell in cells if "." in cell and possible_marks(cell)]
    if mark is None and layout.delimiter == ";" and dotted and not any("," in cell for cell in cells):
        raise DataError(
            f"{file} has numbers such as {dotted[0].strip()!r}, where the point may mark decimals or "
            "thousands. "
            "Give the decimal mark: decimal='.' or ','."
        )
    return mark


def _rows(
    text: str, layout: Layout, decimal: str | None, file: str, options: Options
) -> tuple[pd.DataFrame, Any]:
    """The rows below the header, and the line of each."""
    start, end = 0, len(text)
    for _ in range(layout.first):
        start = text.index("\n", start) + 1
    while text[end - 1] in " \r\n\x1a":
        end -= 1
    body = text[start:end]
    # Most files have a row on every line, and so need no look at single lines.
    if not any(mark in body for mark in "#%") and not ("/" in body and "//" in body):
        content = body.encode()
        try:
            frame = _parsed(content, layout, decimal, options)
        except pd.errors.ParserError:
            frame = None
        breaks = np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))
        if frame is not None and len(frame) == breaks + 1 and not _may_be_ragged(frame, layout):
            return frame, range(layout.first + 1, layout.first + 1 + len(frame))
    records, lines = _records(body, layout, file, options)
    return _parsed("\n".join(records).encode(), layout, decimal, options), np.array(lines)


def _parsed(content: bytes, layout: Layout, decimal: str | None, options: Options) -> pd.DataFrame:
    names = _names(layout)
    labels = [number for number, name in enumerate(names) if plain(name) == plain(options.series)]
    labels = labels if isinstance(options.series, str | int) else []
    blanks = ["", "NA", "NaN", "nan", *map(str, missing_codes(options))]
    frame = pd.read_csv(
        io.BytesIO(content),
        sep={SPACES: r"\s+", WIDE_SPACES: "\t"}.get(layout.delimiter, layout.delimiter),
        header=None,
        names=range(layout.width),
        decimal="," if decimal == "," and layout.delimiter != "," else ".",
        # Quoted decimal commas would leave pandas reading 1.234 in its own way.
        dtype=str if decimal == "," == layout.delimiter else dict.fromkeys(labels, str),
        keep_default_na=False,
        na_values={number: [""] if number in labels else blanks for number in range(layout.width)},
        skipinitialspace=True,
        low_memory=False,
    )
    if not isinstance(frame.index, pd.RangeIndex):
        raise pd.errors.ParserError("the first row has more cells than the header")
    for number in labels:
        frame[number] = _labels(frame[number])
    return frame


def _labels(texts: pd.Series) -> pd.Series:
    """Labels stay as they were written, so 007 is not 7, nor NA missing. Plain whole numbers are numbers."""
    codes, distinct = pd.factorize(texts)
    names = [name.strip() for name in distinct]
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in names):
        return pd.Series(pd.array([*map(int, names), None], dtype="Int64")[codes])
    return pd.Series(np.array([*names, None], dtype=object)[codes])


def _may_be_ragged(frame: pd.DataFrame, layout: Layout) -> bool:
    """Between blanks, a cell left empty moves the later ones into the wrong columns."""
    return layout.delimiter in (SPACES, WIDE_SPACES) and frame.iloc[:, -1].hasnans


def _records(body: str, layout: Layout, file: str, options: Options) -> tuple[list[str], list[int]]:
    """The text and the first line of each row, without comments and blank lines."""
    records: list[str] = []
    lines: list[int] = []
    blanks, unclosed = [], False
    for number, line in enumerate(body.split("\n"), start=layout.first + 1):
        line = line.rstrip("\r")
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


def _names(layout: Layout) -> list[Any]:
    if layout.header is None:
        return list(range(layout.width))
    return [*(name.strip() for name in layout.header), *[""] * (layout.width - len(layout.header))]


def labelled(frame: pd.DataFrame, lines: Any, layout: Layout, source: Source, options: Options) -> Table:
    """The table of a file's rows, under its header and without the rows that are no records."""
    names = list(range(frame.shape[1])) if layout.header is None else _names(layout)
    if (
        layout.header
        and len(names) > len(layout.header)
        and frame.iloc[:, len(layout.header) :].notna().any(axis=None)
    ):
        first = frame.iloc[:, 0].astype(str)
        if len(names) > len(layout.header) + 1 or not _are_row_names(first):
            raise DataError(
                f"The rows of {source.file} have {len(names)} cells, but its header has "
                f"{len(layout.header)}. "
                "Name every column, and quote any cell that holds the delimiter."
            )
        names = ["", *names[:-1]]  # R leaves its column of row names out of the header
    frame = frame.set_axis(names, axis=1)
    if layout.header is None and frame.shape[1] > 1 and frame.iloc[:, -1].isna().all():
        frame = frame.iloc[:, :-1]  # a delimiter ends each line
    if options.empty_rows != "missing" and frame.iloc[:, 0].hasnans:
        empty = frame.isna().all(axis=1).to_numpy()
        if empty.any() and (options.empty_rows == "skip" or _has_stamps(frame[~empty])):
            frame, lines = frame[~empty], np.asarray(lines)[~empty]
    table = frame_table(frame.reset_index(drop=True), source._replace(marks=lines))
    if layout.units is not None:
        table.notes = (
            f"{source.word.title()} {layout.units + 1} of {source.file} has no numbers, and was skipped.",
        )
    return table


def _are_row_names(first: pd.Series) -> bool:
    counted = first.tolist() == [str(number + 1) for number in range(len(first))]
    return counted or first.is_unique and not possible_marks(first.iloc[0])


def _has_stamps(frame: pd.DataFrame) -> bool:
    """Does every record carry a time, a count or a label? An empty row is then no record of missing "
    "values."""
    for _, column in frame.items():
        if frame.shape[1] > 1 and len(column) and not column.hasnans:
            if column.dtype.kind in "fiu" and column.is_unique:
                if column.is_monotonic_increasing or column.is_monotonic_decreasing:
                    return True
            elif column.dtype.kind not in "fiu" and not possible_marks(str(column.iloc[0])):
                return True
    return False
