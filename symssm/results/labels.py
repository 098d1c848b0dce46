"""What tables and pictures call things: units, the times of rows, and the part that each input plays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from symssm.data.dataset import Dataset
from symssm.spec.description import Spec
from symssm.spec.grammar import parse
from symssm.support.arrays import Floats

TIME_UNITS = {1e-3: "ms", 1: "s", 60: "min", 3600: "h", 86400: "d", 604800: "week", 31557600: "year"}


def unit(spec: Spec, name: str, data: Dataset | None = None) -> str:
    """From the model's [units], or "". Dates know their unit of time, and an output may share a state's."""
    units = dict(spec.units)
    if name == "t" and data is not None and data.clock is not None:
        return TIME_UNITS.get(data.clock.seconds) or units.get(name, "")
    pairs = [(each.name, each.mean) for each in spec.outputs if each.law in ("Normal", "StudentT")]
    alike = (units.get(a if b == name else b) for a, b in pairs if name in (a, b))
    return units.get(name) or next(filter(None, alike), "")


def label(text: str, unit: str) -> str:
    return f"{text} ({unit})" if unit else text


def rate_unit(spec: Spec, name: str, data: Dataset) -> str:
    top, bottom = unit(spec, name), unit(spec, "t", data)
    return f"{top}/{grouped(bottom)}" if top and bottom else ""


def grouped(unit: str) -> str:
    return f"({unit})" if set(unit) & set(" /*·^²") else unit


def row_times(data: Dataset, rows: Any) -> Floats:
    """As `data.times[rows]`, which would first make the time of every row of a long record."""
    if data.stamps is not None:
        return data.stamps[rows]
    return (rows - data.edges[data.edges.searchsorted(rows, "right") - 1]) * (data.step or 0.0)


def row_index(data: Dataset, rows: Any) -> pd.Index:
    return data.index(row_times(data, rows), data.edges.searchsorted(rows, "right") - 1)


def row_text(data: Dataset, row: int) -> str:
    """Such as "line 62 of log.csv, t = 15"."""
    *series, time = row_index(data, np.array([row])).to_frame().astype(object).iloc[0]
    when = (
        f"t = {time:.{13 if abs(time) > 1e4 else 7}g}"
        if data.clock is None
        else str(time).removesuffix(" 00:00:00")
    )
    place = data.place(row)
    return ", ".join([place, *(f"series {each}" for each in series), *[when] * (when not in place)])


def names_in(spec: Spec, texts: Iterable[str]) -> set[str]:
    """The names that these expressions use, directly or through named expressions."""
    names = {name for text in texts for name in parse(text).names()}
    for name, text in reversed(spec.definitions):
        names.update(parse(text).names() if name in names else ())
    return names


def inputs_in(spec: Spec, texts: Iterable[str]) -> list[str]:
    """The columns of the data among them."""
    names = names_in(spec, texts) - {"t"}
    return [name for name in spec.inputs if name in names]


def moving_inputs(spec: Spec) -> list[str]:
    """Those that move a state."""
    return inputs_in(spec, (text for state in spec.states for text in state.texts))


def driving_inputs(spec: Spec) -> list[str]:
    """Those that move a state or an output's mean, unlike an error bar, a limit or a start."""
    return inputs_in(spec, [*moving_inputs(spec), *(output.mean for output in spec.outputs)])
