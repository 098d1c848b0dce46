"""Tables of results as files."""

import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from symssm.data.files import OPENERS, OTHER_SHEETS, PARQUET
from symssm.data.workbooks import workbook_bytes
from symssm.errors import DataError
from symssm.files import replacing

BLOCK = 20_000  # rows turned into text at once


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
        sys.stdout.writelines(_text(frame, ","))
        sys.stdout.flush()
        return
    require_table_format(Path(path))
    endings = [ending.lower() for ending in Path(path).suffixes] or [""]
    with replacing(path) as scratch:
        if endings[-1] in PARQUET:
            frame.to_parquet(scratch, index=False)
        elif endings[-1] == ".xlsx":
            scratch.write_bytes(workbook_bytes(frame))
        else:
            with OPENERS.get(endings[-1], open)(scratch, "wt", encoding="utf-8", newline="") as file:
                file.writelines(_text(frame, "\t" if ".tsv" in endings else ","))


def _text(frame: pd.DataFrame, delimiter: str) -> Iterator[str]:
    """orjson prints finite floats, as in any simulation, as exactly as pandas and much faster."""
    frame, options = _inert(frame), {"sep": delimiter, "index": False, "lineterminator": "\n"}
    if (frame.dtypes != np.float64).any():
        yield frame.to_csv(**options)
        return
    yield frame[:0].to_csv(**options)
    for first in range(0, len(frame), BLOCK):
        block = frame[first : first + BLOCK]
        if np.isfinite(values := np.ascontiguousarray(block)).all():
            nested = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY).decode()
            yield nested[2:-2].replace("],[", "\n").replace(",", delimiter) + "\n"
        else:
            yield block.to_csv(header=False, **options)


def _inert(frame: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet would run a label such as =1+1 as a formula; an apostrophe keeps it text."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    texts = {name: column.map(as_text) for name, column in frame.items() if column.dtype.kind == "O"}
    return pd.DataFrame(
        {as_text(name): texts.get(name, column) for name, column in frame.items()}, copy=False
    )
