"""Small data sets that follow the same model as a large one, on which to search for its maxima."""

import functools
import heapq
import itertools
import math
import operator
from collections.abc import Iterator

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.linear.system import System
from symssm.support.arrays import Flags, Integers


def subsamples(system: System, data: Dataset, cost: float) -> Iterator[Dataset]:
    """Ever larger ones, while they cost much less than `cost` rows of the general filter."""
    size = 300 + 70 * len(system.spec.names)
    while 3 * size < cost or (size < 2000 and 8 * size < len(data.values)):
        yield sample(system, data, size)
        size *= 5


def sample(system: System, data: Dataset, size: int, unbroken: bool = False) -> Dataset:
    """About `size` of the rows."""
    return _subset(data, _chosen_rows(system, data, size, unbroken), system.integrated)


def _chosen_rows(system: System, data: Dataset, size: int, unbroken: bool) -> list[Integers]:
    edges = data.edges.tolist()
    lengths = [stop - first for first, stop in itertools.pairwise(edges)]
    count = min(len(lengths), max(1, size // min(len(data.values) // len(lengths), size // 4)))
    if count > 4:
        series = np.linspace(0, len(lengths) - 1, count).round().astype(int).tolist()
    else:
        series = sorted(heapq.nlargest(count, range(len(lengths)), key=lengths.__getitem__))
    share = max(size // count, 100)
    unbroken = unbroken or system.driven  # skipping rows would change the inputs that drive the states
    return [
        edges[i] + (np.arange(min(lengths[i], share)) if unbroken else _ladder(lengths[i], share))
        for i in series
    ]


@functools.lru_cache(maxsize=16)
def _ladder(length: int, size: int) -> Integers:
    """About `size` rows, close together at first and then ever further apart, to show every time scale."""
    if length <= size:
        return np.arange(length)
    rungs = 1 + math.ceil(math.log(length / size, 64))
    widest = math.log2(length * rungs / size)
    strides = [2 ** int(widest * rung / (rungs - 1)) for rung in range(rungs)]
    counts = [size // rungs] * (rungs - 1)
    counts.append((length - 1 - sum(strides[:-1]) * counts[0]) // strides[-1])
    firsts = itertools.accumulate(map(operator.mul, strides, counts), initial=0)
    counts[-1] += 1
    return np.concatenate(
        [np.arange(a, a + k * count, k) for a, k, count in zip(firsts, strides, counts, strict=False)]
    )


def _subset(data: Dataset, series: list[Integers], integrated: Flags) -> Dataset:
    rows = np.concatenate(series)
    edges = np.array([0, *itertools.accumulate(map(len, series))])
    values, spacing = data.values.take(rows, axis=0), np.zeros(len(rows))
    skips = rows[1:] - rows[:-1]
    if data.step:
        spacing[1:] = skips * data.step
    else:
        spacing[1:] = np.where(skips == 1, data.steps[rows[1:]], np.diff(data.times[rows]))
    spacing[edges[:-1]] = 0
    for output, is_increment in enumerate(data.increments):
        if is_increment and integrated[output]:
            values[1:, output] = np.add.reduceat(data.values[: rows[-1] + 1, output], rows[:-1] + 1)
            values[edges[:-1], output] = np.nan
    return Dataset(
        values,
        data.increments,
        data.inputs.take(rows, axis=0),
        edges,
        stamps=spacing.cumsum(),
        spacing=spacing,
    )
