"""Increments and rates cover the step that ends at their row, so each series starts one step earlier."""

from typing import Any

import numpy as np
import pandas as pd

from symssm.arrays import Floats, Integers
from symssm.data.clock import Clock
from symssm.data.dataset import Dataset
from symssm.errors import DataError


def with_starts(data: Dataset, kinds: list[str]) -> Dataset:
    """The data with a row added for each series' start, and with rates turned into increments."""
    firsts = data.edges[:-1]
    edges = data.edges + np.arange(len(data.edges))
    starts = edges[:-1]
    lead = _first_steps(data)
    values = _spaced(data.values, firsts)
    values[starts] = np.nan
    stamps, spacing, clock = data.stamps, data.spacing, data.clock
    if spacing is not None:
        spacing = _spaced(spacing, firsts)
        spacing[starts + 1] = lead
    if stamps is not None:
        stamps = _spaced(stamps, firsts)
        stamps[starts] -= lead
        if clock is not None and isinstance(clock.origins, pd.DatetimeIndex):  # dates count from the start
            clock = Clock(clock.dates(stamps[starts], np.arange(len(starts))), clock.seconds)
            stamps -= np.repeat(stamps[starts], np.diff(edges))
    for column, kind in enumerate(kinds):
        if kind == "rate":
            values[:, column] *= data.step if spacing is None else spacing
    return Dataset(
        values,
        tuple([kind != "level" for kind in kinds]),
        _spaced(data.inputs, firsts),
        edges,
        data.step,
        stamps,
        spacing,
        data.labels,
        data.complete,
        data.rates,
        clock,
        data.source,
        None if data.order is None else _spaced(data.order, firsts),
        data.notes,
    )


def _first_steps(data: Dataset) -> Floats | float:
    if data.step is not None:
        return data.step
    firsts = data.edges[:-1]
    for row in firsts[np.diff(data.edges) == 1][:1]:
        raise DataError(
            f"{data.place(row)} is alone in its series, so the step that it covers is unknown. Give dt=."
        )
    for row in np.setdiff1d(np.flatnonzero(data.steps == 0), firsts)[:1]:
        raise DataError(
            f"{data.place(row - 1)} and {data.place(row)} have the same time, but an increment or a "
            "rate must "
            "cover a step. Keep one of them."
        )
    return data.steps[firsts + 1]


def _spaced(array: Any, firsts: Integers) -> Any:
    """An array with each series' first row doubled."""
    if len(firsts) == 1:
        return np.concatenate([array[:1], array])
    return np.insert(array, firsts, array[firsts], axis=0)
