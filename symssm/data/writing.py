"""Tables of results as files."""

import os
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from symssm.errors import DataError
from symssm.files import replacing


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str] | None) -> None:
    """Writes the columns in the format that the ending names, whole or not at all. None is standard "
    "output."""
    if path is None:
        _inert(frame).to_csv(sys.stdout, index=False, lineterminator="\n")
        sys.stdout.flush()
        return
    endings = [ending.lower() for ending in Path(path).suffixes] or [""]
    try:
        with replacing(path) as scratch:
            if endings[-1] in (".parquet", ".pq"):
                frame.to_parquet(scratch, index=False)
            elif endings[-1] == ".xlsx":
                _write_workbook(frame, scratch)
            else:
                _inert(frame).to_csv(scratch, sep="\t" if ".tsv" in endings else ",", index=False)
    except ImportError:
        extra = "excel" if endings[-1] == ".xlsx" else "parquet"
        raise DataError(f"Writing {path} needs another package. Run: pip install 'symssm[{extra}]'") from None


def _inert(frame: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet would run a label such as =1+1 as a formula; an apostrophe keeps it text."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    texts = {name: column.map(as_text) for name, column in frame.items() if column.dtype.kind == "O"}
    return pd.DataFrame({**dict(frame.items()), **texts}, copy=False) if texts else frame


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    if len(frame) >= 2**20:
        raise DataError(f"A sheet cannot hold {len(frame):,} rows. Write CSV or parquet.")
    zoned = {name: str for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.DatetimeTZDtype)}
    with open(path, "wb") as stream, pd.ExcelWriter(stream, engine="openpyxl") as book:
        frame.astype(zoned).to_excel(book, index=False)
        for row in book.book.active.iter_rows():
            for cell in row:
                if cell.data_type == "f":
                    cell.data_type = "s"
