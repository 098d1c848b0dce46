"""Files as people save them, as tables."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.columns import is_key, variables
from symssm.data.options import Options
from symssm.data.table import TIME_NAMES, Source, Table, as_table, frame_table
from symssm.data.text import text_table, tidy_table
from symssm.data.workbooks import workbook_table
from symssm.errors import DataError
from symssm.spec.description import Spec

OPENERS: dict[str, Any] = {".gz": partial(gzip.open, compresslevel=1), ".bz2": bz2.open, ".xz": lzma.open}
OTHER_SHEETS, PARQUET = (".xls", ".ods", ".numbers"), (".parquet", ".pq")
DAMAGE = (OSError, EOFError, ValueError, KeyError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def read_table(file: Any, spec: Spec, options: Options) -> Table:
    renamed = options.columns or {}
    wanted = [str(renamed.get(name, name)) for name in variables(spec)]
    return read_columns(file, wanted, options)


def read_columns(file: Any, names: list[str], options: Options) -> Table:
    """The table in a file, whose header is the row that has these names."""
    keys = [str(option) for option in (options.time, options.series) if is_key(option)]
    wanted = [name for name in (*names, *keys, *TIME_NAMES) if not name.isdigit()]  # digits are positions
    path = Path("the input") if isinstance(file, io.IOBase) else Path(file).expanduser()
    suffix, width = path.suffix.lower(), len(names) + len(keys)
    try:
        if suffix in OTHER_SHEETS:
            raise DataError(f"A {suffix} file cannot be read. Save {path.name} as xlsx or CSV.")
        if suffix in (".xlsx", ".xlsm"):
            return workbook_table(path, wanted, options)
        if suffix in PARQUET:
            frame = pd.read_parquet(path)
            return frame_table(frame, Source(path.name, "row", range(1, len(frame) + 1)))
        if suffix == ".npy":
            return as_table(np.load(path))
        if isinstance(file, io.IOBase):
            return text_table(file.read(), path.name, wanted, width, options)
        packed = suffix in (*OPENERS, ".zip")
        table = tidy_table(path, wanted, width, options) if not packed and path.is_file() else None
        return table or text_table(_content(path), path.name, wanted, width, options)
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
                raise DataError(
                    f"{path.name} holds {len(files)} files. Unpack it, and pass the one with the data."
                )
            return archive.read(files[0])
    with OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
        return stream.read()
