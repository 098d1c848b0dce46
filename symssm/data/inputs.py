"""A model's inputs at times that have no data: in a simulation or a forecast."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from symssm.arrays import Floats
from symssm.data.files import read_columns
from symssm.data.options import Options
from symssm.data.prepare import column_numbers
from symssm.data.table import as_table
from symssm.errors import DataError
from symssm.spec.description import Spec


def prepare_inputs(spec: Spec, inputs: Any, times: Floats) -> Floats:
    """The array (times, Spec.inputs), from any data with a row for each time.

    A mapping may also give an input as one number, or as a function of the times.
    """
    names = [name for name in spec.inputs if name != "t"]
    if inputs is None and names:
        raise DataError(
            f"The model needs its input {', '.join(names)} at each of the {len(times)} times, from row 1 on. "
            f"Give inputs={{{names[0]!r}: ...}}."
        )
    columns = _columns(names, inputs, times) if names else {}
    found = np.empty((len(times), len(spec.inputs)))
    for number, name in enumerate(spec.inputs):
        found[:, number] = columns.get(name, times)
    return found


def _columns(names: list[str], inputs: Any, times: Floats) -> dict[str, Floats]:
    if isinstance(inputs, Mapping):
        given = {name: value(times) if callable(value) else value for name, value in inputs.items()}
        inputs = {
            name: np.full(len(times), value) if np.ndim(value) == 0 else value
            for name, value in given.items()
        }
    table = (
        read_columns(inputs, names, Options()) if isinstance(inputs, str | os.PathLike) else as_table(inputs)
    )
    if table.rows != len(times):
        raise DataError(f"inputs has {table.rows} rows, but needs one for each of the {len(times)} times.")
    in_order = not table.named and len(list(table.columns)) == len(names)
    keys = (
        list(table.columns) if in_order else [table.require(name, "It is an input.", names) for name in names]
    )
    columns = {name: column_numbers(table, key, Options()) for name, key in zip(names, keys, strict=True)}
    for name, column in columns.items():
        for row in np.flatnonzero(~np.isfinite(column))[:1]:
            raise DataError(
                f"The input {name} is blank or infinite at {table.source.place(row)}. Fill it in."
            )
    return columns
