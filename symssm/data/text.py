"""Columns of text as a table that knows each row's line."""

import codecs
import contextlib
import io
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.cells import USUAL_BLANKS, evident_mark, missing_codes, possible_marks
from symssm.data.columns import is_key
from symssm.data.layout import COMMENT, SPACES, WIDE_SPACES, Layout, text_layout
from symssm.data.lines import LINE_END, clean_records
from symssm.data.options import Options
from symssm.data.records import label_columns, labelled
from symssm.data.table import TIME_NAMES, Source, Table, simplified
from symssm.errors import DataError

HEAD, HEAD_LINES = 1 << 18, 2000  # the characters and the lines in which the header is looked for
PLAIN_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?")
REMARK_MARKS = tuple("#%/`\x1a")  # what a line that is no row may begin with
COMMENT_LINE = re.compile(rf"\n{COMMENT.pattern}.*", re.IGNORECASE)
LONE_RETURN = re.compile(r"\r(?!\n)")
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
    """The table in a long file that pandas can read as it stands, which is quickest, or else None."""
    with path.open("rb") as stream:
        head = stream.read(HEAD)
    if len(head) < HEAD or b"\0" in head or options.encoding is not None:
        return None
    text = _decoded(head[: head.rfind(b"\n") + 1] or head, path.name, None)
    if LONE_RETURN.search(text) or ('"' in text and any(line.count('"') % 2 for line in text.split("\n"))):
        return None
    layout = _layout(text, path.name, wanted, width, options)
    if layout.delimiter == WIDE_SPACES:
        return None
    try:
        frame = _parsed(
            path, layout, options, compression=None, skiprows=layout.first, skip_blank_lines=False
        )
    except ValueError:
        return None
    first = frame.iloc[:, 0]
    blank = first.hasnans and frame.isna().all(axis=1).any()
    remarks = first.dtype.kind == "O" and first.astype("string").str.startswith(REMARK_MARKS).any()
    if blank or remarks or _may_be_ragged(frame, layout):
        return None
    lines = range(layout.first + 1, layout.first + 1 + len(frame))
    return labelled(frame, layout, Source(path.name, "line", lines), options)


def _date_parsing(layout: Layout, options: Options) -> dict[str, Any]:
    """pandas parses plain ISO dates fastest as it reads them."""
    names = [simplified(options.time)] if is_key(options.time) else TIME_NAMES if options.dt is None else []
    cells = zip(layout.names, layout.sample[0], strict=False)
    dated = [
        n for n, (name, cell) in enumerate(cells) if simplified(name) in names and PLAIN_DATE.fullmatch(cell)
    ]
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
    head = text if len(text) <= HEAD else text[:HEAD].rpartition("\n")[0]
    lines = [line.rstrip("\r") for line in head.split("\n")[: HEAD_LINES + 60]]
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
    words = "|".join(re.escape(simplified(name)).replace("_", r"[\s_]+") for name in wanted)
    sign = re.compile(rf"^\s*[#%]|(?<![\w.+-])({words})(?![\w.])", re.IGNORECASE)
    return next((number for number in reversed(range(len(lines))) if sign.search(lines[number])), 0)


def _decimal_mark(layout: Layout, file: str, wanted: list[str]) -> str | None:
    """The mark that the first rows show. Failing that, each column must show its own."""
    names = {*map(simplified, wanted)}
    read = [number for number, name in enumerate(layout.header or ()) if simplified(name) in names]
    cells = [row[number] for row in layout.sample for number in read if number < len(row)]
    mark = evident_mark(cells) or evident_mark(cell for row in layout.sample for cell in row)
    dotted = [cell for cell in cells if "." in cell and possible_marks(cell)]
    if mark is None and layout.delimiter == ";" and dotted and not any("," in cell for cell in cells):
        raise DataError(
            f"{file} has numbers such as {dotted[0].strip()!r}, where the point may mark decimals or "
            "thousands. Give the decimal mark: decimal='.' or ','."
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
    with contextlib.suppress(pd.errors.ParserError):  # most files need no look at single lines
        if found := _one_row_a_line(body, layout, options):
            return found
    records, lines = clean_records(body, layout, file, options)
    frame = _parsed(io.BytesIO("\n".join(records).encode()), layout, options)
    if len(frame) != len(lines):
        raise DataError(f"The quotation marks in {file} do not pair up, so its rows cannot be told apart.")
    return frame, np.array(lines)


def _one_row_a_line(body: str, layout: Layout, options: Options) -> tuple[pd.DataFrame, Any] | None:
    """As `_rows`, unless there are blank lines, uneven rows or cells that span lines."""
    commented = any(mark in body for mark in REMARK_MARKS)
    pieces = COMMENT_LINE.split("\n" + body) if commented else ["\n" + body]
    spans = [piece.count("\n") + 1 for piece in pieces]  # each with the comment that ends it
    lines = layout.first + np.delete(np.arange(1, sum(spans) + 1), np.cumsum(spans) - 1)
    frame = _parsed(io.BytesIO("".join(pieces).encode()), layout, options)
    return (frame, lines) if len(frame) == len(lines) and not _may_be_ragged(frame, layout) else None


def _parsed(source: Any, layout: Layout, options: Options, **reading: Any) -> pd.DataFrame:
    labels = label_columns(layout.names, options)
    blanks = [*USUAL_BLANKS, *map(str, missing_codes(options))]
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):  # text is read later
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
            **_date_parsing(layout, options),
            **reading,
        )
    if not isinstance(frame.index, pd.RangeIndex):
        raise pd.errors.ParserError("the first row has more cells than the header")
    return frame


def _may_be_ragged(frame: pd.DataFrame, layout: Layout) -> bool:
    """Between blanks, a cell left empty moves the later ones into the wrong columns."""
    return layout.delimiter in (SPACES, WIDE_SPACES) and frame.iloc[:, -1].hasnans
