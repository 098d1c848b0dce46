"""A data set as the steps between its levels."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from symssm.data.dataset import Dataset
from symssm.data.times import input_ends
from symssm.families.fractional.semiseparable import Timeline
from symssm.spec.dependence import Dependence, dependence
from symssm.spec.description import Spec
from symssm.spec.grammar import parse
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError, ModelError

_SAME = 1e-9  # as a share: steps may differ by rounding
_BLOCKS, _BLOCK_STEPS = 8, 100  # more blocks than this, and shorter, are quicker on one timeline


class Block(NamedTuple):
    """Series that begin with steps of one length. If all steps are even, they share a covariance."""

    span: slice
    counts: Integers  # of each series' steps, the most first
    step: float


class Pieces(NamedTuple):
    """The intervals between rows, within those steps that span blank rows with inputs of their own."""

    steps: Integers  # in rising order
    starts: Floats  # as shares of their steps
    widths: Floats
    inputs: Floats  # (pieces, 2 ends, inputs)

    def of(self, chosen: Integers) -> Pieces:
        """For a choice of the steps, which are numbered anew."""
        firsts = self.steps.searchsorted(chosen)
        counts = self.steps.searchsorted(chosen, "right") - firsts
        own = ranges(firsts, counts)
        return Pieces(
            np.arange(len(chosen)).repeat(counts), self.starts[own], self.widths[own], self.inputs[own]
        )


@dataclass(frozen=True)
class Steps:
    before: Floats  # (steps, states + inputs)
    after: Floats
    lengths: Floats | float
    rows: Integers  # the row of the data at which each step ends
    blocks: tuple[Block, ...]
    offsets: Floats | None = None  # (steps, states): a known error of the rule, in Lamperti coordinates
    gaps: Floats | None = None  # the time before each step for which the series' increments are missing
    pieces: Pieces | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def counts(self) -> Integers:
        """Of each series' steps."""
        return np.concatenate([block.counts for block in self.blocks])

    @property
    def breaks(self) -> Floats:
        """The time before each step that no step covers, which is infinite where a series begins."""
        breaks, counts = np.zeros(len(self)) if self.gaps is None else self.gaps.copy(), self.counts
        breaks[counts.cumsum() - counts] = np.inf
        return breaks

    @cached_property
    def timeline(self) -> Timeline | None:
        """None if the steps of each series are even and adjoin, so that their covariance is Toeplitz."""
        lengths, blocks = np.broadcast_to(self.lengths, len(self)), self.blocks
        even = self.gaps is None and len(blocks) <= max(_BLOCKS, len(self) / _BLOCK_STEPS)
        if even and isinstance(self.lengths, np.ndarray):
            even = all(abs(lengths[span] - step).max() <= _SAME * step for span, _, step in blocks)
        return None if even else Timeline(lengths, self.breaks)

    def take(self, chosen: Integers, blocks: tuple[Block, ...]) -> Steps:
        lengths = self.lengths[chosen] if isinstance(self.lengths, np.ndarray) else self.lengths
        offsets, gaps = (None if each is None else each[chosen] for each in (self.offsets, self.gaps))
        ends, pieces = (self.before[chosen], self.after[chosen]), self.pieces and self.pieces.of(chosen)
        return Steps(*ends, lengths, self.rows[chosen], blocks, offsets, gaps, pieces)

    def moved(self, before: Floats, after: Floats) -> Steps:
        """With simulated levels. A simulation gives a step that spans blank rows its mean inputs."""
        other = replace(self, before=before, after=after, pieces=None)
        vars(other)["timeline"] = self.timeline  # which need not be worked out again
        return other

    def stretched(self, factor: float) -> Steps:
        """As if every step had taken longer."""
        blocks = tuple(block._replace(step=factor * block.step) for block in self.blocks)
        gaps = None if self.gaps is None else factor * self.gaps
        return replace(self, lengths=factor * self.lengths, blocks=blocks, gaps=gaps)

    def excerpts(self, n: int, most: int, extremes: bool = False) -> Steps:
        """Runs of n steps or fewer as separate series, spread over the data: about `most` * n steps.

        The runs that hold the states' and inputs' `extremes` may be added, since those decide which
        parameters have all of the data in their domain.
        """
        counts = self.counts
        lengths = np.concatenate([np.full(len(block.counts), block.step) for block in self.blocks])
        runs, sizes = -(-counts // n), np.minimum(counts, n)  # to cover each series
        series, place = np.arange(len(runs)).repeat(runs), ranges(np.zeros_like(runs), runs)
        offsets = (counts - sizes)[series] * place // np.maximum(runs - 1, 1)[series]
        starts = (counts.cumsum() - counts)[series] + offsets
        wanted = min(int(runs.sum()), math.ceil(most * n * runs.sum() / (runs @ sizes)))
        kept = np.linspace(0, runs.sum() - 1, wanted).astype(int)
        if extremes:
            steps = np.r_[self.after.argmin(axis=0), self.after.argmax(axis=0)]
            kept = np.union1d(kept, starts.searchsorted(steps, "right") - 1)
        return self.grouped(starts[kept], sizes[series[kept]], lengths[series[kept]])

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
        return self.take(ranges(starts, counts), blocks)


def ranges(starts: Integers, counts: Integers) -> Integers:
    """Runs of consecutive numbers, laid end to end."""
    return np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())


def steps_of(spec: Spec, data: Dataset, levels: Floats) -> Steps:
    """The steps between complete rows. They span blank rows, but not a missing increment."""
    known = np.flatnonzero(~np.isnan(levels).any(axis=1))
    series = np.searchsorted(data.edges, known, side="right")
    usable = series[1:] == series[:-1]
    if any(data.increments):
        missed = np.cumsum(_missing_increments(data))[known]
        usable &= missed[1:] == missed[:-1]
    first, last, series = known[:-1][usable], known[1:][usable], series[1:][usable]
    if len(last) == 0:
        raise DataError("There are too few observations: no series has two complete rows.")
    adjacent = last - first == 1
    lengths = data.step if data.step is not None and adjacent.all() else _lengths(data, first, last)
    starts, gaps, pieces = np.flatnonzero(np.diff(series, prepend=-1)), None, None
    if any(data.increments) and (apart := (first[1:] > last[:-1]) & (series[1:] == series[:-1])).any():
        gaps = np.append(0, (data.times[first[1:]] - data.times[last[:-1]]) * apart)
    ends = input_ends(spec, data.inputs[first], data.inputs[last], any(data.increments))
    if not adjacent.all() and (columns := [i for i, name in enumerate(spec.inputs) if name != "t"]):
        pieces = _pieces(spec, data, first, last, np.asarray(lengths))
        for i in columns:  # to the plain rules and to simulations, such a step has its mean input
            means = np.bincount(pieces.steps, pieces.widths * pieces.inputs[..., i].mean(axis=1), len(last))
            ends[~adjacent, :, i] = means[~adjacent, None]
    before, after = np.hstack([levels[first], ends[:, 0]]), np.hstack([levels[last], ends[:, 1]])
    steps = Steps(before, after, lengths, last, (), gaps=gaps, pieces=pieces)
    return steps.grouped(
        starts, np.diff(starts, append=len(last)), np.broadcast_to(lengths, len(last))[starts]
    )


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


def _pieces(spec: Spec, data: Dataset, first: Integers, last: Integers, lengths: Floats) -> Pieces:
    counts = np.where(last - first > 1, last - first, 0)
    steps, rows = np.arange(len(first)).repeat(counts), ranges(first, counts)
    lasting = data.steps[rows + 1] > 0
    steps, rows = steps[lasting], rows[lasting]
    inputs = input_ends(spec, data.inputs[rows], data.inputs[rows + 1], any(data.increments))
    elapsed = data.times[rows] - data.times[first[steps]]
    return Pieces(steps, elapsed / lengths[steps], data.steps[rows + 1] / lengths[steps], inputs)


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
