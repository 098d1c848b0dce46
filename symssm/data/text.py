"""Columns of text as a table that knows each row's line."""

import contextlib
import csv
import io
import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.layout import COMMENT, SPACES, WIDE_SPACES, Layout, labelled, positions, split, text_layout
from symssm.data.options import Options
from symssm.data.table import BLANKS, TIME_NAMES, Source, Table, evident_mark, possible_marks, simplified
from symssm.support import threads
from symssm.support.errors import DataError

HEAD, HEAD_LINES = 1 << 18, 2000  # the bytes and the lines in which the header is looked for
BLOCK = 1 << 22  # bytes parsed at a time: the parser's buffers are several times as large, and slow to grow
FILLER = b" \r\n\x1a\0"  # that may follow the last row
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
COMMENT_LINE = re.compile(rf"\n{COMMENT.pattern}.*".encode(), re.IGNORECASE)
PLAIN_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?")
LINE_END = re.compile(rb"\r*\n|\r")
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}
# Before 3.1, pandas misreads the last digits of long numbers unless it is asked.
EXACT = {"float_precision": "round_trip"} if pd.__version__.startswith(("2.", "3.0.")) else {}


def text_table(content: bytes | str, file: str, wanted: list[str], width: int, options: Options) -> Table:
    """The table in a text. Without a header, `width` columns are expected.

    A plain file's bytes go to the parser as they are, since each copy would cost a tenth of the parse.
    """
    text = _utf8(content, file, options.encoding)
    if text[-HEAD:].rstrip(b"\r\n")[-1:] in FILLER:
        text = text.rstrip(FILLER)
    if not text:
        raise DataError(f"{file} is empty.")
    if (zero := text.find(0)) >= 0:
        line = text.count(b"\n", 0, zero) + 1
        raise DataError(
            f"Line {line} of {file} has zero bytes, so it is damaged, not text, or needs encoding=."
        )
    if re.search(rb"\r(?!\n)", text[: HEAD + 1].rstrip()):
        text = LINE_END.sub(b"\n", text)
    layout, start = _layout(text, file, wanted, width, options), 0
    for _ in range(layout.first):
        start = text.index(b"\n", start) + 1
    if layout.delimiter == WIDE_SPACES:
        body = re.sub(rb"(?m)^[ \t]+|[ \t]+(?=\r?$)", b"", text[start:])
        text, start = re.sub(rb"[ \t]{2,}", b"\t", body), 0
    frame, lines = _plain_rows(text, start, layout, options) or _untidy_rows(
        text[start:], layout, file, options
    )
    return labelled(frame, layout, Source(file, "line", lines), options)


def _utf8(content: bytes | str, file: str, encoding: str | None) -> bytes:
    """Without a byte-order mark. Rows of plain ASCII below the first ones need no decoding."""
    if isinstance(content, str):
        return content.lstrip("\ufeff").encode(errors="backslashreplace")
    cut = content.find(b"\n", HEAD) + 1
    if encoding or not cut or np.frombuffer(content, np.int8, offset=cut).min(initial=1) <= 0:
        return _utf8(_decoded(content, file, encoding), file, None)
    head = _utf8(_decoded(content[:cut], file, None), file, None)
    return content if content.startswith(head) and len(head) == cut else head + memoryview(content)[cut:]


def _decoded(content: bytes, file: str, encoding: str | None) -> str:
    """Strictly. Any bytes may pass for Windows-1252, so a reading that joins some of them wins."""
    from charset_normalizer import from_bytes  # only files need it

    try:
        if encoding is not None:
            return content.decode(encoding)
        readings = from_bytes(content, threshold=np.inf, cp_isolation=ENCODINGS, preemptive_behaviour=False)
        return min(map(str, readings), key=len)
    except (ValueError, LookupError) as error:
        cause = f"{encoding} ({error})" if encoding else "UTF-8 or Windows-1252"
        raise DataError(f"{file} is not text in {cause}. Name its encoding in encoding=.") from None


def _layout(text: bytes, file: str, wanted: list[str], width: int, options: Options) -> Layout:
    delimiter = DELIMITER_NAMES.get(options.delimiter or "", options.delimiter)
    if delimiter is not None and len(delimiter) != 1:
        raise DataError(f"delimiter is {delimiter!r}, but must be one character, 'tab' or 'space'.")
    head = (text.rstrip(FILLER) if len(text) <= HEAD else text[:HEAD].rpartition(b"\n")[0]).decode()
    lines = [line.rstrip("\r") for line in head.split("\n")[: HEAD_LINES + 60]]
    layout = text_layout(lines[: _preamble(lines[:HEAD_LINES], wanted) + 60], wanted, delimiter, width)
    if not layout.sample:
        raise DataError(f"{file} has no rows of numbers.")
    if layout.header is None and layout.width == 1 and not (delimiter or options.decimal):
        counts = [int(found[1]) for row in layout.sample if (found := re.match(r"(\d+),", row[0]))]
        if len(counts) == len(layout.sample) > 1 and np.all(np.diff(counts) > 0):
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
    read = positions(layout.names, wanted)
    cells = [row[number] for row in layout.sample for number in read if number < len(row)]
    mark = evident_mark(cells) or evident_mark(cell for row in layout.sample for cell in row)
    dotted = [cell for cell in cells if "." in cell and possible_marks(cell)]
    if mark is None and layout.delimiter == ";" and dotted and not any("," in cell for cell in cells):
        raise DataError(
            f"{file} has numbers such as {dotted[0].strip()!r}, where the point may mark decimals or "
            "thousands. Give the decimal mark: decimal='.' or ','."
        )
    return mark


def _plain_rows(text: bytes, start: int, layout: Layout, options: Options) -> tuple[pd.DataFrame, Any] | None:
    """The rows from `start` on with their lines, if every line is one row or a comment, as in most files."""
    lines: Any = range(layout.first + 1, layout.first + 1 + _line_count(text, start))
    if any(text.find(mark, start) >= 0 for mark in b"#%/`"):
        pieces = COMMENT_LINE.split(b"\n" + text[start:])
        comments = np.cumsum([piece.count(b"\n") + 1 for piece in pieces[:-1]], dtype=int) - 1
        text, start, lines = b"".join(pieces), 0, np.delete(np.arange(lines.start, lines.stop), comments)
    with contextlib.suppress(pd.errors.ParserError, pd.errors.EmptyDataError):
        frame = _in_blocks(text, start, layout, options)
        shifted = layout.spaced and frame.iloc[:, -1].hasnans  # an empty cell between blanks moves the rest
        if len(frame) == len(lines) and isinstance(frame.index, pd.RangeIndex) and not shifted:
            return frame, lines
    return None


def _in_blocks(text: bytes, start: int, layout: Layout, options: Options) -> pd.DataFrame:
    """Blocks of lines side by side, if every block has the same kinds of column. Otherwise all at once."""
    cuts = [start]
    while cut := text.find(b"\n", cuts[-1] + BLOCK, -HEAD) + 1:
        cuts.append(cut)
    blocks = [slice(*pair) for pair in pairwise([*cuts, None])]
    frames = threads.each(lambda block: _parsed(text[block], layout, options), blocks)
    if len(frames) == 1:
        return frames[0]
    kinds = {tuple("float64" if each.kind == "i" else str(each) for each in frame.dtypes) for frame in frames}
    if len(kinds) > 1 or not all(isinstance(frame.index, pd.RangeIndex) for frame in frames):
        return _parsed(text[start:], layout, options)
    return pd.concat(frames, ignore_index=True)


def _line_count(text: bytes, start: int) -> int:
    """Without blank lines at the end. In pieces that stay in cache, numpy counts far faster than bytes do."""
    tail = text[-HEAD:]
    codes = np.frombuffer(text, np.uint8)[start : len(text) - len(tail) + len(tail.rstrip(FILLER))]
    return 1 + sum(
        int(np.count_nonzero(codes[i : i + HEAD] == ord("\n"))) for i in range(0, len(codes), HEAD)
    )


def _untidy_rows(body: bytes, layout: Layout, file: str, options: Options) -> tuple[pd.DataFrame, Any]:
    """The same, line by line: with blank lines, cells that span lines, and rows of the wrong length."""
    records: dict[int, str] = {}
    blanks, unclosed = [], 0
    opening = re.compile(rf'(^|{re.escape(layout.delimiter[0])})\s*"([^"]|"")*\Z')
    for number, line in enumerate(
        map(bytes.decode, LINE_END.split(body.rstrip(FILLER))), start=layout.first + 1
    ):
        if not unclosed and not line.strip(" " if layout.delimiter == "\t" else None):
            blanks += [number] if records else []
        elif unclosed or not COMMENT.match(line):
            first = unclosed or number
            records[first] = record = records[first] + "\n" + line if unclosed else line
            unclosed = first if record.count('"') % 2 and opening.search(record) else 0
    if unclosed:
        raise DataError(f"A quotation mark on line {unclosed} of {file} is never closed.")
    # In a single column a missing value is saved as a blank line, and skipping it would shift the times.
    blanks = blanks[: np.searchsorted(blanks, max(records))]
    double_spaced = len(blanks) >= len(records) - 1 and len(set(np.diff(list(records)))) == 1
    if layout.width == 1 and blanks and options.empty_rows is None and not double_spaced:
        raise DataError(
            f"Line {blanks[0]} of {file} is blank, which may be a missing value or no row at all. "
            "Give empty_rows='missing' or empty_rows='skip'."
        )
    lines = sorted([*records, *blanks] if options.empty_rows == "missing" else records)
    rows = (_fitted(records[line], line, layout, file) if line in records else '""' for line in lines)
    if len(frame := _parsed("\n".join(rows).encode(), layout, options)) != len(lines):
        raise DataError(f"The quotation marks in {file} do not pair up, so its rows cannot be told apart.")
    return frame, np.array(lines)


def _fitted(record: str, line: int, layout: Layout, file: str) -> str:
    """A row with no more cells than the table is wide."""
    delimiter = "\t" if layout.delimiter == WIDE_SPACES else layout.delimiter
    if not layout.spaced and record.count(delimiter) < layout.width:
        return record
    cells, row = split(record, delimiter), io.StringIO()
    if any(map(str.strip, cells[layout.width :])) or layout.spaced and len(cells) < layout.width:
        remedy = "Write NA for a blank." if layout.spaced else f"Quote any cell that holds {delimiter!r}."
        raise DataError(f"Line {line} of {file} has {len(cells)} cells, not {layout.width}. {remedy}")
    csv.writer(row, delimiter=delimiter, lineterminator="\n").writerow(cells[: layout.width])
    return row.getvalue()[:-1]


def _parsed(text: bytes, layout: Layout, options: Options) -> pd.DataFrame:
    labels = positions(layout.names, options.keys("series"))
    times = positions(layout.names, options.keys("time") or TIME_NAMES)
    # A format may need leading zeros, or more digits than a float has. ISO dates are quickest parsed here.
    texts = labels + times if options.date_format else labels
    dates = [n for n in times if n not in texts and PLAIN_DATE.fullmatch("".join(layout.sample[0][n:][:1]))]
    blanks = [*BLANKS, *(code for code in options.codes if not possible_marks(code))]
    return pd.read_csv(
        io.BytesIO(text),
        sep={SPACES: r"\s+", WIDE_SPACES: "\t"}.get(layout.delimiter, layout.delimiter),
        header=None,
        names=range(layout.width),
        decimal="," if layout.decimal == "," and layout.delimiter != "," else ".",
        # Quoted decimal commas would leave pandas reading 1.234 in its own way.
        dtype=str if layout.decimal == "," == layout.delimiter else dict.fromkeys(texts, str),
        parse_dates=dates,
        date_format="ISO8601",
        keep_default_na=False,
        na_values={number: [""] if number in labels else blanks for number in range(layout.width)},
        skipinitialspace=True,
        low_memory=False,  # or a late word among numbers would raise a warning
        **EXACT,
    )
