"""Files as people save them, as tables."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
import zlib
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.layout import find_layout
from symssm.data.options import Options
from symssm.data.records import labelled
from symssm.data.table import TIME_NAMES, Source, Table, as_table, frame_table
from symssm.data.text import text_table
from symssm.support.errors import DataError, suggestion

OPENERS: dict[str, Any] = {".gz": partial(gzip.open, compresslevel=1), ".bz2": bz2.open, ".xz": lzma.open}
SHEETS, OTHER_SHEETS, PARQUET = (".xlsx", ".xlsm"), (".xls", ".ods", ".numbers"), (".parquet", ".pq")
DAMAGE = (OSError, EOFError, ValueError, LookupError, SyntaxError, zlib.error, lzma.LZMAError, zipfile.error)
HEAD_ROWS = 500  # of a sheet, in which the header is looked for


def read_table(data: Any, names: list[Any], options: Options) -> Table:
    """The table of any data. The header of a file is the row that has these names."""
    is_path = isinstance(data, str | os.PathLike)
    path = Path(data).expanduser() if is_path else Path("the input")
    suffix, is_file = path.suffix.lower(), is_path or isinstance(data, io.IOBase)
    if suffix in SHEETS:
        options.refuse("the data are a workbook", "delimiter", "encoding")
    else:
        options.refuse("the data are not a workbook", "sheet")
    if suffix in (*PARQUET, ".npy") or not is_file:
        options.refuse("the data are not text", "delimiter", "encoding", "empty_rows")
    if not is_file:
        return as_table(data)
    keys = [*names, *options.keys("time"), *options.keys("series")]
    wanted = [str(key[0] if isinstance(key, tuple) else key) for key in (*keys, *TIME_NAMES)]
    wanted = [name for name in wanted if not name.isdigit()]  # digits are positions
    try:
        if suffix in OTHER_SHEETS:
            raise DataError(f"A {suffix} file cannot be read. Save {path.name} as xlsx or CSV.")
        if suffix in SHEETS:
            return _workbook_table(path, wanted, options)
        if suffix in PARQUET:
            frame = pd.read_parquet(path)
            return frame_table(frame, Source(path.name, "row", range(1, len(frame) + 1)))
        if suffix == ".npy":
            return as_table(np.load(path))
        return text_table(_content(path) if is_path else data.read(), path.name, wanted, len(keys), options)
    except DataError:
        raise
    except ImportError as error:
        extra = "parquet" if suffix in PARQUET else "excel"
        raise DataError(f"Reading {path.name} needs an extra. Run: pip install 'symssm[{extra}]'") from error
    except DAMAGE as error:
        cause = getattr(error, "strerror", None) or f"it is damaged, or not what its ending says ({error})"
        raise DataError(f"Cannot read {path}: {cause}.") from None


def _content(path: Path) -> bytes:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            files = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(files) != 1:
                raise DataError(f"{path.name} holds {len(files)} files. Unpack it, and pass the right one.")
            return archive.read(files[0])
    with OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
        return stream.read()


def _workbook_table(path: Path, wanted: list[str], options: Options) -> Table:
    """The table on the sheet that has the wanted names."""
    sheets, found = _sheets(path, options.sheet), {}
    for name, cells in sheets.items():
        head = [["" if pd.isna(cell) else str(cell) for cell in row] for row in cells[:HEAD_ROWS].to_numpy()]
        found[name] = find_layout(head, [row[0].startswith("# ") for row in head], wanted, "", 0)
    best = max(merit[:2] for merit, _ in found.values())
    rivals = [name for name, (merit, layout) in found.items() if merit[:2] == best and layout.sample]
    if len(rivals) != 1:
        several = f"The sheets {', '.join(rivals)} of {path.name} could each be the data. Choose with sheet=."
        raise DataError(several if rivals else f"{path.name} has no rows.")
    layout = found[rivals[0]][1]
    cells = sheets[rivals[0]].iloc[layout.first :]
    cells = cells.dropna(axis=1, how="all") if layout.header is None else cells
    source = Source(path.name, "row", cells.index.to_numpy() + 1)
    return labelled(cells.infer_objects(), layout, source, options)


def _sheets(path: Path, chosen: str | None) -> dict[str, pd.DataFrame]:
    """Through openpyxl itself, since pandas would make blanks of #DIV/0! and of a formula with no result."""
    from openpyxl import load_workbook

    content = path.read_bytes()
    book, results = (load_workbook(io.BytesIO(content), True, data_only=only) for only in (False, True))
    if chosen not in (None, *book.sheetnames):
        raise DataError(f"{path.name} has no sheet {chosen!r}. {suggestion(str(chosen), book.sheetnames)}")
    # Programs that cannot calculate set this flag, and some of them store 0 for every result.
    unsure = b'fullCalcOnLoad="1"' in zipfile.ZipFile(io.BytesIO(content)).read("xl/workbook.xml")
    names = [sheet.title for sheet in book.worksheets if chosen in (None, sheet.title)]
    return {name: _cells(book[name], results[name], (None, 0) if unsure else (None,)) for name in names}


def _cells(sheet: Any, results: Any, lacking: tuple[Any, ...]) -> pd.DataFrame:
    """A formula stays one if it lacks a result. The last rows and columns are often only formatted."""
    for each in sheet, results:
        each.reset_dimensions()  # other programs store wrong ones
    values = [["=…" if cell.data_type == "f" else cell.value for cell in row] for row in sheet.rows]
    for row, found in zip(values, results.rows, strict=True) if any("=…" in row for row in values) else ():
        for column, cell in enumerate(found):
            if cell.value not in lacking or cell.data_type == "str":
                row[column] = cell.value
    cells = pd.DataFrame(dict(enumerate(zip_longest(*values))), dtype=object)
    filled = cells.notna() & (cells != "")
    down, across = filled.to_numpy(dtype=bool).nonzero()
    return cells.where(filled).iloc[: down.max(initial=-1) + 1, : across.max(initial=-1) + 1]
