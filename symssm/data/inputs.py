"""Known columns from a file, for a simulation or a forecast."""

import os

import numpy as np

from symssm.arrays import Floats
from symssm.data.files import read_columns
from symssm.data.options import Options
from symssm.data.prepare import column_numbers
from symssm.errors import DataError


def read_inputs(path: str | os.PathLike[str], names: list[str]) -> dict[str, Floats]:
    """The columns of these names, none of which may have a blank. The time `t` may be called `time`."""
    table = read_columns(path, names, Options())
    if not table.named and len(table.columns.keys()) == len(names):
        keys = list(table.columns)
    else:
        aliases = {"t": "time"} if table.find("t", names) is None and table.find("time") is not None else {}
        keys = [table.require(aliases.get(name, name), "The model needs it.", names) for name in names]
    columns = {name: column_numbers(table, key, Options()) for name, key in zip(names, keys, strict=True)}
    for name, column in columns.items():
        if np.any(bad := ~np.isfinite(column)):
            place = table.source.place(int(np.argmax(bad)))
            raise DataError(f"Column {name!r} is blank or infinite at {place}. Fill it in.")
    return columns
