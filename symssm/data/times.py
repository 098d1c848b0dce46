"""Time between and before rows: the inputs there, states wanted there, and a start before the first row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symssm.data.dataset import Dataset
from symssm.spec.description import Spec
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, ModelError

ROUNDING = 1e-9  # of the data's span: times that differ by less are the same


def input_ends(spec: Spec, before: Floats, after: Floats, covering: bool = False) -> Floats:
    """The inputs at both ends of each step: (steps, 2, inputs). `covering` rows hold back over their step."""
    ends = np.stack([before, after], axis=1)
    held = [name != "t" and (covering or spec.hold == "step") for name in spec.inputs]
    ends[:, :, held] = (after if covering else before)[:, None, held]
    return ends


class Times(NamedTuple):
    """Distinct times, sorted by series and then by time."""

    times: Floats
    series: Integers
    after: Integers  # the first row of the data that is later
    rows: Integers  # the last row at this very time, or -1
    inputs: Floats  # as given for times beyond the data, and NaN elsewhere

    @staticmethod
    def among(data: Dataset, times: Floats, series: Integers, inputs: Floats) -> Times:
        after, rows = np.empty(len(times), dtype=np.int64), np.empty(len(times), dtype=np.int64)
        numbers, starts = np.unique(series, return_index=True)
        for number, own in zip(numbers, map(slice, starts, [*starts[1:], None]), strict=True):
            first, stamps = data.edges[number], data.times[data.edges[number] : data.edges[number + 1]]
            rounding = 1e-15 * abs(stamps[[0, -1]]).max() + 1e-10 * (stamps[-1] - stamps[0]) / len(stamps)
            places = np.searchsorted(stamps, times[own] + rounding, side="right")
            matches = abs(stamps[np.maximum(places - 1, 0)] - times[own]) <= rounding
            after[own], rows[own] = first + places, np.where(matches, first + np.maximum(places - 1, 0), -1)
        return Times(times, series, after, rows, inputs)

    def beyond(self, data: Dataset) -> np.ndarray:
        """Which are later than the last row of their series."""
        return (self.rows < 0) & (self.after == data.edges[self.series + 1])


class Laws(NamedTuple):
    """Means and covariances of the states, and how the outputs follow. An undetermined mean is NaN."""

    means: Floats
    covs: Floats
    design: Floats
    offsets: tuple[Floats, Floats, Floats]  # a constant, each time's channels, and the weights on those
    errors: Floats  # the measurements' covariance, for all times or for each
    # The outputs' means and covariances without their noise, where they are not linear in the states.
    seen: Callable[[], tuple[Floats, Floats]] | None = None


def lead_times(spec: Spec, firsts: Floats, lasts: Floats, given: tuple[str, ...] = ()) -> Floats:
    """How long before its first row each series starts. States that are `given` a value need no start."""
    span = lasts.max() - firsts.min()
    if spec.start_time is None:
        moving = moving_starts(spec, given)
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
    spans = leads / (data.step or np.inf)
    on_grid = np.allclose(spans.round() * (data.step or 0), leads, 1e-9, 0) and spans.sum() <= lengths.sum()
    counts = (spans.round() if on_grid else leads > 0).astype(int)  # a grid is kept, if it can be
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
        order=data.users_rows(source),
        lead=counts,
    )


def require_start_at_zero(spec: Spec) -> None:
    if spec.start_time not in (None, "first", 0):
        raise ModelError(
            f"A design of n steps of dt starts at t = 0, but the model has start_time = {spec.start_time}. "
            "Count time from the start, or use study() with times=."
        )


def moving_starts(spec: Spec, given: tuple[str, ...]) -> list[str]:
    """The states with a declared law that time would change. A constant state keeps its law."""
    moving = {state.name for state in spec.states if state.drift != "0" or state.noise}.difference(given)
    return [start.state for start in spec.starts if start.kind == "normal" and start.state in moving]
