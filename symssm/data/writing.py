"""Tables of results as files."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from symssm.data.files import OPENERS, OTHER_SHEETS, PARQUET
from symssm.support.errors import DataError
from symssm.support.files import replacing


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
