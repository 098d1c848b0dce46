"""Increments and rates cover the step that ends at their row, so each series starts one step earlier."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from symssm.arrays import Floats, Integers
from symssm.data.dataset import Dataset
from symssm.errors import DataError


def with_starts(data: Dataset, kinds: list[str]) -> Dataset:
    """The data with a row added for each series' start, and with rates turned into increments."""
    firsts = data.edges[:-1]
    edges = data.edges + np.arange(len(data.edges))
    starts = edges[:-1]
    lead = _first_steps(data)
    values = _doubled(data.values, firsts)
    values[starts] = np.nan
    stamps, spacing, clock = data.stamps, data.spacing, data.clock
    if spacing is not None:
        spacing = _doubled(spacing, firsts)
        spacing[starts + 1] = lead
    if stamps is not None:
        stamps = _doubled(stamps, firsts)
        stamps[starts] -= lead
        if clock is not None and isinstance(clock.starts, pd.DatetimeIndex):  # dates count from the start
            clock = replace(clock, starts=clock.dates(stamps[starts], np.arange(len(starts))))
            stamps -= np.repeat(stamps[starts], np.diff(edges))
    for column, kind in enumerate(kinds):
        if kind == "rate":
            values[:, column] *= data.step if spacing is None else spacing
    return replace(
        data,
        values=values,
        increments=tuple(kind != "level" for kind in kinds),
        inputs=_doubled(data.inputs, firsts),
        edges=edges,
        stamps=stamps,
        spacing=spacing,
        clock=clock,
        order=None if data.order is None else _doubled(data.order, firsts),
    )


def _first_steps(data: Dataset) -> Floats | float:
    if data.step is not None:
        return data.step
    firsts = data.edges[:-1]
    if len(alone := firsts[np.diff(data.edges) == 1]):
        raise DataError(
            f"The record in {data.place(alone[0])} is alone in its series, so the step that it covers is "
            "unknown. Give dt=."
        )
    if len(repeats := np.setdiff1d(np.flatnonzero(data.steps == 0), firsts)):
        raise DataError(
            f"The records in {data.place(repeats[0] - 1)} and {data.place(repeats[0])} have the same time, "
            "but an increment or a rate must cover a step. Keep one of them."
        )
    return data.steps[firsts + 1]


def _doubled(array: Any, firsts: Integers) -> Any:
    """An array with each series' first row doubled."""
    if len(firsts) == 1:
        return np.concatenate([array[:1], array])
    return np.insert(array, firsts, array[firsts], axis=0)
