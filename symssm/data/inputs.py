"""Known columns from a file, for a simulation or a forecast."""

import os

import numpy as np

from symssm.data.cells import numbers
from symssm.data.files import read_table
from symssm.data.options import Options
from symssm.support.arrays import Floats


def read_inputs(path: str | os.PathLike[str], names: list[str]) -> dict[str, Floats]:
    """The columns of these names, none of which may have a blank. The time `t` may be called `time`."""
    table = read_table(path, names, Options())
    if not table.named and len(table.columns.keys()) == len(names):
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
