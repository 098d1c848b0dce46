"""Columns of text as a table that knows each row's line."""

import codecs
import csv
import io
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.cells import evident_mark, missing_codes, possible_marks
from symssm.data.columns import is_key
from symssm.data.layout import COMMENT, SPACES, WIDE_SPACES, Layout, split, text_layout
from symssm.data.options import Options
from symssm.data.records import label_columns, labelled
from symssm.data.table import TIME_NAMES, Source, Table, plain
from symssm.errors import DataError

HEAD, HEAD_LINES = 1 << 18, 2000  # the characters and the lines in which the header is looked for
PLAIN_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?")
LONE_RETURN = re.compile(r"\r(?!\n)")
LINE_END = re.compile(r"\r*\n|\r")
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}


def text_table(content: bytes | str, file: str, wanted: list[str], width: int, options: Options) -> Table:
    """The table in a text. Without a header, `width` columns are expected."""
    text = content if isinstance(content, str) else _decoded(content, file, options.encoding)
    if LONE_RETURN.search(text[:HEAD]):
        text = LINE_END.sub("\n", text)
    layout = _layout(text, file, wanted, width, options)
    if layout.delimiter == WIDE_SPACES:
        text = re.sub(r"[ \t]{2,}", "\t", re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text))
    frame, lines = _rows(text, layout, file, options)
    return labelled(frame, layout, Source(file, "line", lines), options)


def tidy_table(path: Path, wanted: list[str], width: int, options: Options) -> Table | None:
    """The table in a long file with a record on every line, or None. pandas is quickest given the path."""
    with path.open("rb") as stream:
        head = stream.read(HEAD)
    if len(head) < HEAD or b"\0" in head or options.encoding is not None:
        return None
    text = _decoded(head[: head.rfind(b"\n")], path.name, None)
    if (
        LONE_RETURN.search(text[:-1])
        or '"' in text
        and not all(line.count('"') % 2 == 0 for line in text.split("\n"))
    ):
        return None
    layout = _layout(text, path.name, wanted, width, options)
    if layout.delimiter == WIDE_SPACES:
        return None
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.DtypeWarning):
            frame = _parsed(
                path,
                layout,
                options,
                skiprows=layout.first,
                skip_blank_lines=False,
                **_date_parsing(layout, options),
            )
    except (ValueError, pd.errors.DtypeWarning):
        return None
    first = frame.iloc[:, 0]
    if first.hasnans and frame.isna().all(axis=1).any() or _may_be_ragged(frame, layout):
        return None
    if first.dtype.kind == "O" and (first.astype("string").str.startswith(tuple("#%/`\x1a"), na=False).any()):
        return None
    lines = range(layout.first + 1, layout.first + 1 + len(frame))
    return labelled(frame, layout, Source(path.name, "line", lines), options)


def _date_parsing(layout: Layout, options: Options) -> dict[str, Any]:
    """pandas parses plain ISO dates fastest as it reads them."""
    names = [plain(options.time)] if is_key(options.time) else TIME_NAMES if options.dt is None else []
    cells = zip(layout.names, layout.sample[0], strict=False)
    dated = [n for n, (name, cell) in enumerate(cells) if plain(name) in names and PLAIN_DATE.fullmatch(cell)]
    return {"parse_dates": dated, "date_format": "ISO8601"} if dated and options.date_format is None else {}


def _decoded(content: bytes, file: str, encoding: str | None) -> str:
    from bs4.dammit import UnicodeDammit

    if not content:
        raise DataError(f"{file} is empty.")
    try:
        named = [] if encoding is None else [codecs.lookup(encoding).name]
    except LookupError:
        raise DataError(f"There is no encoding {encoding!r}.") from None
    text = UnicodeDammit(content, named, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text[:HEAD]:
        raise DataError(f"{file} is not text in a usual encoding. Save it as UTF-8, or give encoding=.")
    return text


def _layout(text: str, file: str, wanted: list[str], width: int, options: Options) -> Layout:
    delimiter = DELIMITER_NAMES.get(options.delimiter or "", options.delimiter)
    if delimiter is not None and len(delimiter) != 1:
        raise DataError(f"delimiter is {delimiter!r}, but must be one character, 'tab' or 'space'.")
    lines = [line.rstrip("\r") for line in text[:HEAD].split("\n")[: None if len(text) <= HEAD else -1]]
    layout = text_layout(lines[: _preamble(lines[:HEAD_LINES], wanted) + 60], wanted, delimiter, width)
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
    return replace(layout, decimal=options.decimal or _decimal_mark(layout, file, wanted))


def _preamble(lines: list[str], wanted: list[str]) -> int:
    """The last line that may be a header or stand above the data, which bounds the search."""
    words = "|".join(re.escape(plain(name)).replace("_", r"[\s_]+") for name in wanted)
    sign = re.compile(rf"^\s*[#%]|(?<![\w.+-])({words})(?![\w.])", re.IGNORECASE)
    return next((number for number in reversed(range(len(lines))) if sign.search(lines[number])), 0)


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


def _rows(text: str, layout: Layout, file: str, options: Options) -> tuple[pd.DataFrame, Any]:
    """The rows below the header, and the line of each."""
    start, end = 0, len(text)
    for _ in range(layout.first):
        start = text.index("\n", start) + 1
    while text[end - 1] in " \r\n\x1a":
        end -= 1
    body = text[start:end]
    # Most files have a row on every line, and so need no look at single lines.
    if not any(mark in body for mark in "#%`") and not ("/" in body and "//" in body):
        content = body.encode()
        try:
            frame = _parsed(io.BytesIO(content), layout, options, low_memory=False)
        except pd.errors.ParserError:
            frame = None
        breaks = np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))
        if frame is not None and len(frame) == breaks + 1 and not _may_be_ragged(frame, layout):
            return frame, range(layout.first + 1, layout.first + 1 + len(frame))
    records, lines = _records(body, layout, file, options)
    frame = _parsed(io.StringIO("\n".join(records)), layout, options, low_memory=False)
    if len(frame) != len(lines):
        raise DataError(f"The quotation marks in {file} do not pair up, so its rows cannot be told apart.")
    return frame, np.array(lines)


def _parsed(source: Any, layout: Layout, options: Options, **reading: Any) -> pd.DataFrame:
    labels = label_columns(layout.names, options)
    blanks = ["", "NA", "NaN", "nan", "-", *map(str, missing_codes(options))]
    frame = pd.read_csv(
        source,
        sep={SPACES: r"\s+", WIDE_SPACES: "\t"}.get(layout.delimiter, layout.delimiter),
        header=None,
        names=range(layout.width),
        decimal="," if layout.decimal == "," and layout.delimiter != "," else ".",
        # Quoted decimal commas would leave pandas reading 1.234 in its own way.
        dtype=str if layout.decimal == "," == layout.delimiter else dict.fromkeys(labels, str),
        keep_default_na=False,
        na_values={number: [""] if number in labels else blanks for number in range(layout.width)},
        skipinitialspace=True,
        **reading,
    )
    if not isinstance(frame.index, pd.RangeIndex):
        raise pd.errors.ParserError("the first row has more cells than the header")
    return frame


def _may_be_ragged(frame: pd.DataFrame, layout: Layout) -> bool:
    """Between blanks, a cell left empty moves the later ones into the wrong columns."""
    return layout.delimiter in (SPACES, WIDE_SPACES) and frame.iloc[:, -1].hasnans


def _records(body: str, layout: Layout, file: str, options: Options) -> tuple[list[str], list[int]]:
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
