"""Simulated data like some given ones: with the same times, inputs, series, labels and blanks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from symssm.data.dataset import Dataset
from symssm.family import family_of
from symssm.spec.description import Spec
from symssm.spec.series import places, ungrouped
from symssm.support.arrays import Floats

Starts = Sequence[tuple[int, Floats | None]]  # each series' first simulated row, and the states kept there


def replicated(spec: Spec, theta: Floats, data: Dataset, starts: Starts, rng: np.random.Generator) -> Dataset:
    thetas, values = theta[places(spec, data.groups, len(starts))], np.full(data.values.shape, np.nan)
    spec = ungrouped(replace(spec, hold="step") if any(data.increments) else spec)
    for own, (first, x0), stop in zip(thetas, starts, data.edges[1:], strict=True):
        if first < stop:
            times, inputs = data.times[first:stop], _inputs(spec, data, first, stop)
            paths = family_of(spec).simulate(spec, own, times, data.step, x0, inputs, rng)
            for column, (output, summed) in enumerate(zip(spec.outputs, data.increments, strict=True)):
                path = paths[output.name]
                values[first:stop, column] = np.diff(path, prepend=np.nan) if summed else path
    values[np.isnan(data.values)] = np.nan
    return replace(data, values=values)


def _inputs(spec: Spec, data: Dataset, first: int, stop: int) -> Floats:
    """With increments a row's inputs are held over the step before it, and in a simulation after it."""
    inputs = data.inputs[first:stop].copy()
    if data.lead is not None:  # the rows that reach back to the start repeat no impulse
        added = data.edges[(own := data.series[first])] + data.lead[own] - first
        inputs[: max(added, 0), [name in spec.impulses for name in spec.inputs]] = 0
    if any(data.increments):
        given = [name != "t" for name in spec.inputs]
        inputs[:-1, given] = inputs[1:, given]
    return inputs
