"""Tables read from files as people save them, and written to files."""

import bz2
import gzip
import importlib.util
import io
import lzma
import os
import sys
import zipfile
import zlib
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.layout import find_layout, labelled
from symssm.data.options import Options
from symssm.data.table import TIME_NAMES, Source, Table, as_table, frame_table, numbers
from symssm.data.text import text_table
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, suggestion
from symssm.support.files import replacing

OPENERS: dict[str, Any] = {".gz": partial(gzip.open, compresslevel=1), ".bz2": bz2.open, ".xz": lzma.open}
SHEETS, OTHER_SHEETS, PARQUET = (".xlsx", ".xlsm"), (".xls", ".ods", ".numbers"), (".parquet", ".pq")
DAMAGE = (OSError, EOFError, ValueError, LookupError, SyntaxError, zlib.error, lzma.LZMAError, zipfile.error)
HEAD_ROWS = 500  # of a sheet, in which the header is looked for


def read_table(data: Any, names: list[Any], options: Options) -> Table:
    """The table of any data. The header of a file is the row that has these names."""
    is_path = isinstance(data, str | os.PathLike)
    if not (is_path or isinstance(data, io.IOBase)):
        options.refuse("the data are not a file", "delimiter", "encoding", "empty_rows", "sheet")
        return as_table(data)
    path = Path(data).expanduser() if is_path else Path("the input")
    if (suffix := path.suffix.lower()) not in SHEETS:
        options.refuse("the data are not a workbook", "sheet")
    if suffix in (*SHEETS, *PARQUET, ".npy"):
        options.refuse("the data are not text", "delimiter", "encoding")
    if suffix in (*PARQUET, ".npy"):
        options.refuse("the data are not text", "empty_rows")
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


def read_inputs(path: str | os.PathLike[str], names: list[str]) -> dict[str, Floats]:
    """The columns of these names, none of which may have a blank. The time `t` may be called `time`."""
    table = read_table(path, names, Options())
    if not table.named and len(table.columns) == len(names):
        keys = list(table.columns)
    else:
        aliases = {"t": "time"} if table.find("t", names) is None and table.find("time") is not None else {}
        keys = [table.require(aliases.get(name, name), "The model needs it.", names) for name in names]
    columns = {}
    for name, column in zip(names, map(table.column, keys), strict=True):
        columns[name] = numbers(column, Options())
        if np.any(bad := ~np.isfinite(columns[name])):
            raise column.refusal(bad, "but must be known in every row. Fill it in.")
    return columns


def require_table_format(path: Path) -> None:
    ending = path.suffix.lower()
    if ending in (*OTHER_SHEETS, ".xlsm", ".npy", ".zip", ".json"):
        raise DataError(f"A table cannot be written as {ending}. Use .csv, .tsv, .csv.gz, .xlsx or .parquet.")
    package, extra = ("openpyxl", "excel") if ending == ".xlsx" else ("pyarrow", "parquet")
    if ending in (".xlsx", *PARQUET) and importlib.util.find_spec(package) is None:
        raise DataError(f"Writing {path} needs {package}. Run: pip install 'symssm[{extra}]'")


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str] | None) -> None:
    """Writes a table as the path's ending says, whole or not at all. None is standard output."""
    if path is None:
        _inert(frame).to_csv(sys.stdout, index=False, lineterminator="\n")
        sys.stdout.flush()
        return
    require_table_format(Path(path))
    endings = [ending.lower() for ending in Path(path).suffixes] or [""]
    with replacing(path) as scratch:
        if endings[-1] in PARQUET:
            frame.to_parquet(scratch, index=False)
        elif endings[-1] == ".xlsx":
            _write_workbook(frame, scratch)
        else:
            with OPENERS.get(endings[-1], open)(scratch, "wt", encoding="utf-8", newline="") as file:
                _inert(frame).to_csv(
                    file, sep="\t" if ".tsv" in endings else ",", index=False, lineterminator="\n"
                )


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    if len(frame) >= 2**20:
        raise DataError(f"A sheet cannot hold {len(frame):,} rows. Write CSV or parquet.")
    zoned = {name: str for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.DatetimeTZDtype)}
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        frame.astype(zoned).to_excel(book, index=False)
        for cell in (cell for row in book.book.active.iter_rows() for cell in row if cell.data_type == "f"):
            cell.data_type = "s"


def _inert(frame: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet would run a label such as =1+1 as a formula; an apostrophe keeps it text."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    texts = {name: column.map(as_text) for name, column in frame.items() if column.dtype.kind == "O"}
    return pd.DataFrame(
        {as_text(name): texts.get(name, column) for name, column in frame.items()}, copy=False
    )
