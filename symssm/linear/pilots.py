"""Small data sets that follow the same model as a large one, on which to search for its maxima."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from symssm.arrays import Flags, Integers
from symssm.data.dataset import Dataset
from symssm.linear.system import System


def pilots(system: System, data: Dataset, cost: float) -> Iterator[Dataset]:
    """Ever larger ones, while they cost much less than `cost` rows of the general filter."""
    size = 300 + 100 * len(system.spec.names)
    while 3 * size < cost or (size < 2000 and 8 * size < len(data.values)):
        yield sample(system, data, size)
        size *= 8


def sample(system: System, data: Dataset, size: int, unbroken: bool = False) -> Dataset:
    """About `size` of the rows."""
    return _subset(data, _chosen_rows(system, data, size, unbroken), system.integrates >= 0)


def _chosen_rows(system: System, data: Dataset, size: int, unbroken: bool) -> list[Integers]:
    lengths = data.edges[1:] - data.edges[:-1]
    count = min(len(lengths), max(1, size // min(len(data.values) // len(lengths), size // 4)))
    if count > 4:
        series = np.linspace(0, len(lengths) - 1, count).round().astype(int).tolist()
    else:
        series = sorted(lengths.argsort()[-count:].tolist())
    share = max(size // count, 100)
    # Skipping rows would change the inputs that drive the states.
    unbroken = unbroken or system.module.MOVES[:, system.size + 1 :].any()
    return [
        data.edges[i]
        + (np.arange(min(int(lengths[i]), share)) if unbroken else _ladder(int(lengths[i]), share))
        for i in series
    ]


def _ladder(length: int, size: int) -> Integers:
    """About `size` rows, close together at first and then ever further apart, to show every time scale."""
    if length <= size:
        return np.arange(length)
    rungs = 1 + math.ceil(math.log(length / size, 64))
    widest = math.log2(length * rungs / size)
    strides = [2 ** int(widest * rung / (rungs - 1)) for rung in range(rungs)]
    counts = [size // rungs] * (rungs - 1)
    counts.append((length - 1 - sum(strides[:-1]) * counts[0]) // strides[-1])
    return np.cumsum(np.repeat([0, *strides], [1, *counts]))


def _subset(data: Dataset, series: list[Integers], integrated: Flags) -> Dataset:
    rows = np.concatenate(series)
    edges = np.array([0, *itertools.accumulate(map(len, series))])
    values = data.values[rows]
    before = np.concatenate([rows[:1], rows[:-1]])
    if data.step:
        spacing = (rows - before) * data.step
    else:
        spacing = np.where(rows - before == 1, data.steps[rows], data.times[rows] - data.times[before])
    spacing[edges[:-1]] = 0
    for output in np.flatnonzero(integrated & data.increments):
        values[1:, output] = np.add.reduceat(data.values[: rows[-1] + 1, output], rows[:-1] + 1)
        values[edges[:-1], output] = np.nan
    return Dataset(
        values, data.increments, data.inputs[rows], edges, stamps=np.cumsum(spacing), spacing=spacing
    )
