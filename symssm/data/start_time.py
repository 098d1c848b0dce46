"""The time at which a declared start holds, which need not be that of a series' first row."""

from dataclasses import replace

import numpy as np

from symssm.data.dataset import Dataset
from symssm.spec.description import Spec
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

ROUNDING = 1e-9  # of the data's span: times that differ by less are the same


def lead_times(spec: Spec, firsts: Floats, lasts: Floats, given: tuple[str, ...] = ()) -> Floats:
    """How long before its first row each series starts. States that are `given` a value need no start."""
    span = lasts.max() - firsts.min()
    if spec.start_time is None:
        moving = _moving_starts(spec, given)
        late = firsts[abs(firsts) > ROUNDING * span]
        if moving and len(late) and max(firsts.min(), -lasts.max()) <= span:
            raise ModelError(
                f"{moving[0]}(0) may hold at t = 0 or at the first row, which is at t = {late[0]:g}"
                f"{' in some series' * (len(firsts) > 1)}. Say which in the model: start_time = 0, or "
                'start_time = "first".'
            )
    if not isinstance(spec.start_time, float):
        return np.zeros(len(firsts))
    leads = firsts - spec.start_time
    if leads.min() < -ROUNDING * span:
        raise DataError(
            f"There is a row at t = {firsts.min():g}, before the model's start_time = {spec.start_time:g}. "
            "Leave out the earlier rows, or change start_time."
        )
    return np.where(leads > ROUNDING * span, leads, 0.0)


def reaching_back(spec: Spec, data: Dataset) -> Dataset:
    """The data with blank rows before each series that begins late. They repeat its first inputs."""
    if spec.start_time == "first" or (spec.start_time is None and (data.clock or not spec.starts)):
        return data
    rows, lengths = data.edges[:-1], np.diff(data.edges)
    firsts = data.times[rows]
    if any(data.increments) and spec.start_time is None:  # a first increment stamped 0 begins at 0 too
        firsts = np.where(data.times[rows + 1] == 0, 0.0, firsts)
    leads = lead_times(spec, firsts, data.times[data.edges[1:] - 1])
    if not leads.any():
        return data
    counts = leads / (data.step or np.inf)
    on_grid = np.allclose(counts.round() * (data.step or 0), leads, 1e-9, 0) and counts.sum() <= lengths.sum()
    counts = (
        counts.round().astype(int) if on_grid else (leads > 0).astype(int)
    )  # a grid is kept, if it can be
    edges, before = data.edges + np.append(0, counts.cumsum()), rows.repeat(counts)
    source = np.insert(np.arange(len(data.values)), before, before)
    early = np.maximum(np.repeat(edges[:-1] + counts, lengths + counts) - np.arange(edges[-1]), 0)  # in rows
    strides = np.repeat(leads / np.maximum(counts, 1), lengths + counts)
    stamps, inputs = data.times[source] - early * strides, data.inputs[source]
    steps = np.where(np.roll(early, 1) > 0, strides, data.steps[source])
    if "t" in spec.inputs:
        inputs[:, spec.inputs.index("t")] = stamps
    return replace(
        data,
        values=np.where(early[:, None] > 0, np.nan, data.values[source]),
        inputs=inputs,
        edges=edges,
        step=data.step if on_grid else None,
        stamps=stamps,
        spacing=None if on_grid else steps,
        complete=False,
        order=_users_rows(data)[source],
        lead=counts,
    )


def require_start_at_zero(spec: Spec) -> None:
    if spec.start_time not in (None, "first", 0):
        raise ModelError(
            f"A design of n steps of dt starts at t = 0, but the model has start_time = {spec.start_time}. "
            "Count time from the start, or use study() with times=."
        )


def _moving_starts(spec: Spec, given: tuple[str, ...]) -> list[str]:
    """The states with a declared law that time would change. A constant state keeps its law."""
    moving = {state.name for state in spec.states if state.drift != "0" or state.noise}.difference(given)
    return [start.state for start in spec.starts if start.kind == "normal" and start.state in moving]


def _users_rows(data: Dataset) -> np.ndarray:
    if data.order is not None:
        return data.order
    rows = np.arange(len(data.values))
    if any(data.increments):
        return np.maximum(rows - 1, data.edges[data.series]) - data.series
    return rows
