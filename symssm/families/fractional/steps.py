"""A data set as the steps between its levels."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from symssm.data.dataset import Dataset
from symssm.data.times import input_ends
from symssm.spec.dependence import Dependence, dependence
from symssm.spec.description import Spec
from symssm.spec.grammar import parse
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError, ModelError


class Block(NamedTuple):
    """Series whose steps have one length, so that they share a covariance."""

    span: slice
    counts: Integers  # of each series' steps, the most first
    step: float


@dataclass(frozen=True)
class Steps:
    before: Floats  # (steps, states + inputs)
    after: Floats
    lengths: Floats | float
    rows: Integers  # the row of the data at which each step ends
    blocks: tuple[Block, ...]
    offsets: Floats | None = None  # (steps, states): a known error of the rule, in Lamperti coordinates

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: Integers, blocks: tuple[Block, ...]) -> Steps:
        lengths = self.lengths[chosen] if isinstance(self.lengths, np.ndarray) else self.lengths
        offsets = None if self.offsets is None else self.offsets[chosen]
        return Steps(self.before[chosen], self.after[chosen], lengths, self.rows[chosen], blocks, offsets)

    def excerpts(self, n: int, most: int) -> Steps:
        """Runs of n steps or fewer as separate series, spread over the data: about `most` * n steps."""
        counts = np.concatenate([block.counts for block in self.blocks])
        lengths = np.concatenate([np.full(len(block.counts), block.step) for block in self.blocks])
        runs = -(-counts // n)  # to cover each series
        wanted = min(runs.sum(), math.ceil(most * n * runs.sum() / (runs @ np.minimum(counts, n))))
        kept = np.linspace(0, runs.sum() - 1, wanted).astype(int)
        series = np.searchsorted(runs.cumsum(), kept, side="right")
        place, sizes = kept - (runs.cumsum() - runs)[series], np.minimum(counts[series], n)
        offsets = (counts[series] - sizes) * place // np.maximum(runs[series] - 1, 1)
        return self.grouped((counts.cumsum() - counts)[series] + offsets, sizes, lengths[series])

    def grouped(self, starts: Integers, counts: Integers, lengths: Floats) -> Steps:
        """Runs of steps as series, with those that share a covariance side by side."""
        kinds = np.rint(np.log(lengths / lengths[0]) * 1e10)  # lengths may differ by rounding
        order = np.lexsort((-counts, kinds))
        starts, counts, kinds, lengths = starts[order], counts[order], kinds[order], lengths[order]
        edges = np.append(0, counts.cumsum())
        firsts = [0, *(np.flatnonzero(kinds[1:] != kinds[:-1]) + 1), len(order)]
        blocks = tuple(
            Block(slice(edges[i], edges[j]), counts[i:j], float(lengths[i])) for i, j in pairwise(firsts)
        )
        if np.array_equal(starts, edges[:-1]) and edges[-1] == len(self):
            return replace(self, blocks=blocks)
        return self.take(np.repeat(starts - edges[:-1], counts) + np.arange(edges[-1]), blocks)


def steps_of(spec: Spec, data: Dataset, levels: Floats, brownian: bool) -> Steps:
    """The steps between complete rows. Only Brownian noise allows gaps and uneven steps."""
    known = np.flatnonzero(~np.isnan(levels).any(axis=1))
    series = np.searchsorted(data.edges, known, side="right")
    within = series[1:] == series[:-1]
    first, last, series = known[:-1][within], known[1:][within], series[1:][within]
    if brownian:
        usable = _bridgeable(spec, data, first, last)
        first, last, series = first[usable], last[usable], series[usable]
    if len(last) == 0:
        raise DataError("There are too few observations: no series has two complete rows.")
    adjacent = last - first == 1
    lengths = data.step if data.step is not None and adjacent.all() else _lengths(data, first, last)
    starts = np.flatnonzero(np.diff(series, prepend=-1))
    counts = np.diff(starts, append=len(last))
    leading = np.broadcast_to(lengths, len(last))[starts]
    if not brownian:
        _require_even(data, first, last, lengths, np.repeat(leading, counts))
    ends = input_ends(spec, data.inputs[first], data.inputs[last], any(data.increments))
    before, after = np.hstack([levels[first], ends[:, 0]]), np.hstack([levels[last], ends[:, 1]])
    return Steps(before, after, lengths, last, ()).grouped(starts, counts, leading)


def levels_of(spec: Spec, data: Dataset, fixed: dict[str, float], needed: bool) -> Floats:
    """The states at each row, with increments summed from the declared start. The model may not need it."""
    levels = data.values.copy() if any(data.increments) else data.values
    for i in np.flatnonzero(data.increments):
        name, missing = spec.states[i].name, _missing_increments(data)
        if needed and missing.any():
            raise DataError(
                f"An increment is missing in {data.place(int(missing.argmax()))}, so the level of {name} is "
                "unknown from there on, and the model depends on it. Give levels instead."
            )
        firsts, which = np.unique(data.inputs[data.edges[:-1]], axis=0, return_inverse=True)
        starts = np.array([declared_start(spec, name, fixed, inputs) for inputs in firsts])
        if needed and np.isnan(starts).any():
            raise ModelError(
                f"{name}(0) holds a free parameter, but the level before the first increment cannot be "
                "estimated. Fix it, or give the data as levels."
            )
        for series, start in zip(
            np.split(levels[:, i], data.edges[1:-1]), starts[which.ravel()], strict=True
        ):
            series[:] = np.nancumsum(series) + np.nan_to_num(start)
    return levels


def declared_start(spec: Spec, state: str, values: dict[str, float], inputs: Floats) -> float:
    """The value on the line state(0) = ...; 0 without one, and NaN if it needs more than these values."""
    numbers = {"pi": math.pi, **{each.name: each.value for each in spec.parameters}, **values}
    numbers |= zip(spec.inputs, inputs.tolist(), strict=True)
    known = defaultdict(Dependence, {name: Dependence(value=value) for name, value in numbers.items()})
    for name, text in (*spec.definitions, *((f"{each.state}(0)", each.mean) for each in spec.starts)):
        known[name] = dependence(parse(text), known)
    value = known.get(f"{state}(0)", Dependence(value=0.0)).value
    return math.nan if value is None else value


def _missing_increments(data: Dataset) -> Flags:
    missing: Flags = np.isnan(data.values[:, np.array(data.increments)]).sum(axis=1) > 0
    missing[data.edges[:-1]] = False
    return missing


def _bridgeable(spec: Spec, data: Dataset, first: Integers, last: Integers) -> Flags:
    """A step cannot span a missing increment, nor a row with inputs of its own."""
    missed = np.cumsum(_missing_increments(data))
    return (missed[first] == missed[last]) & ((last - first == 1) | (set(spec.inputs) <= {"t"}))


def _lengths(data: Dataset, first: Integers, last: Integers) -> Floats:
    if data.step is not None:
        return data.step * (last - first)
    lengths = np.where(last - first == 1, data.steps[last], data.times[last] - data.times[first])
    if len(ties := np.flatnonzero(lengths <= 0)):
        raise DataError(
            f"{data.place(first[ties[0]])} and {data.place(last[ties[0]])} have the same time, "
            "but a state seen without noise has one value at a time."
        )
    return lengths


def _require_even(
    data: Dataset, first: Integers, last: Integers, lengths: Floats | float, usual: Floats
) -> None:
    remedy = "Fit the even stretches as separate series (series=), or use dW or fix the Hurst index at 0.5."
    uneven, missing = np.flatnonzero(abs(lengths - usual) > 1e-9 * usual), _missing_increments(data)
    gaps = first[last - first > 1] + 1 if len(uneven) else first[:0]
    if missing.any() or len(gaps):
        row = int(missing.argmax() if missing.any() else gaps[0])
        raise DataError(
            f"A value is missing in {data.place(row)}, and fractional noise (H other than 1/2) cannot "
            f"be fitted across a gap. {remedy}"
        )
    if len(uneven):
        i = uneven[0]
        raise DataError(
            f"The steps are uneven: the one that ends at {data.place(last[i])} is {np.take(lengths, i):g}, "
            f"not {usual[i]:g}. Fractional noise (H other than 1/2) needs evenly spaced rows. {remedy} "
            "If the rows count as evenly spaced, as trading days do, give dt=."
        )
