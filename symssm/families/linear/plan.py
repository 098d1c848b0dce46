"""Data cut into long regular runs, for the steady-state filters, and stretches for the general one."""

import functools
import itertools
import sys
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from symssm import cache
from symssm.compiled.deferred import deferred
from symssm.compiled.kernel import helper
from symssm.data.dataset import Dataset
from symssm.families.linear.centring import Centring
from symssm.families.linear.kalman import DIFFUSE, FIRST, PIN, RESTART, SEEN, SKIP
from symssm.families.linear.sweeps import Run
from symssm.families.linear.system import Coefficients, System
from symssm.support.arrays import Flags, Floats, Integers, frozen

SHORT = 5000  # rows, up to which a model's first fit compiles nothing
PRIME = 2**31 - 1
MOST_WORK = 2 * 10**7  # multiplications between two chances for an interrupt


class Stretch(NamedTuple):
    values: Floats  # with an integrated output's level replaced by its change since it was last seen
    marks: Integers
    steps: Floats
    phases: Integers
    inputs: Floats  # from the row before the first
    lagged: bool  # a row's inputs cover the step that ends there


class Plan:
    def __init__(
        self,
        system: System,
        data: Dataset,
        known: Flags,
        centring: Centring | None = None,
        long: bool = False,
    ) -> None:
        """`known` marks the outputs whose first value the start gives. A part of a `long` record is long."""
        self.long = long or len(data.values) > SHORT  # so it runs on specialised code
        self.system, self.data, self.known, self.centring = system, data, known, centring
        self.values = (centring.data if centring else data).values  # as the filters read them
        self.levels = system.integrated & ~np.array(data.increments)
        self.usual, self.longest, self.regular = _usual_step(data)
        self.pins = pins(system, data)
        self.diffuse = len(self.pins) > 0

    def coefficients(self, theta: Floats, order: int) -> Coefficients:
        """Those that go with `values`."""
        found = self.system.coefficients(theta, order)
        return self.centring.moved(found) if self.centring else found

    @cached_property
    def parts(self) -> list[Stretch | Run]:
        found: list[Stretch | Run] = []
        row = 0
        for first, stop in self._runs():
            found += [self.stretch(row, first), self.run(first, stop)]
            row = stop
        return found + ([self.stretch(row, len(self.data.values))] if row < len(self.data.values) else [])

    @cached_property
    def bare_start(self) -> Stretch | None:
        """The first part, if it is one row that only lets integrated outputs start from 0."""
        part, spec = self.parts[0], self.system.spec
        assert isinstance(part, Stretch)
        bare = len(part.steps) == 1 and (part.marks == RESTART).all()
        return part if bare and not (spec.starts or spec.inputs or self.diffuse) else None

    @cached_property
    def nobs(self) -> int:
        return sum(
            part.count * len(self.levels)
            if isinstance(part, Run)
            else int(np.count_nonzero(part.marks == SEEN))
            for part in self.parts
        )

    def run(self, first: int, stop: int) -> Run:
        return Run(first, stop - first, frozen(self.values), self._channels, self.levels)

    def stretch(self, first: int, stop: int) -> Stretch:
        data, system, before = self.data, self.system, max(first - 1, 0)
        steps = np.full(stop - first, data.step) if data.step else data.steps[first:stop].copy()
        outputs = self.known, system.integrated, self.levels, system.declared
        values, phases = np.empty((len(steps), len(self.known))), np.zeros(len(steps), np.int8)
        kinds, edges = np.empty(values.shape, np.int8), data.edges.astype(np.int64, copy=False)
        _mark(frozen(self.values), first, edges, *outputs, steps, values, kinds, phases)
        if self.diffuse:
            rows, pinned = self.pins[(first <= self.pins[:, 0]) & (self.pins[:, 0] < stop)].T
            kinds[rows - first, pinned] = PIN
            series = np.cumsum(phases)
            last = np.full(series[-1] + 1, -1)
            last[series[rows - first]] = rows - first
            phases[np.arange(len(phases)) <= last[series]] |= DIFFUSE
        inputs = np.concatenate([data.inputs[before : before + 1], data.inputs[first:stop]])
        return Stretch(values, kinds, steps, phases, inputs, any(data.increments))

    def _runs(self) -> list[tuple[int, int]]:
        data, module = self.data, self.system.module
        shortest = shortest_run(module)
        if not (self.long and module.STEADY and self.regular and len(data.values) > shortest):
            return []
        if data.complete and data.step and not self.diffuse:
            return [(a + 1, b) for a, b in itertools.pairwise(data.edges.tolist()) if b - a > shortest]
        breaks = [data.edges, self.pins[:, 0]]
        if not data.complete:
            blank = np.flatnonzero(np.isnan(data.values)) // len(self.levels)
            breaks += [blank, blank + 1] if self.levels.any() else [blank]
        if not data.step:
            breaks.append(np.flatnonzero(data.steps != self.usual))
        rows = np.unique(np.concatenate(breaks).clip(max=len(data.values)))
        long = np.flatnonzero(np.diff(rows) > shortest)
        firsts, stops = rows[long] + 1, rows[long + 1]
        if self.diffuse:  # a run needs its series' start to be pinned down
            ends = data.edges[np.searchsorted(data.edges, firsts, side="right")]
            pinned = np.searchsorted(self.pins[:, 0], firsts) == np.searchsorted(self.pins[:, 0], ends)
            firsts, stops = firsts[pinned], stops[pinned]
        return list(zip(firsts.tolist(), stops.tolist(), strict=True))

    @cached_property
    def _channels(self) -> Floats:
        return self.system.channels(
            self.system.anywhere, self.data.inputs
        )  # those of a run hold no parameter


@deferred
def _mark(
    given: Floats,
    first: int,
    edges: Integers,
    known: Flags,
    integrated: Flags,
    levels: Flags,
    declared: Flags,
    steps: Floats,
    values: Floats,
    kinds: Integers,
    phases: Integers,
) -> None:
    """Fills in the last three. A series' first level counts only if its start is declared."""
    for edge in edges:
        if first <= edge < first + len(steps):
            steps[edge - first], phases[edge - first] = 0.0, FIRST
    for output in range(len(known)):
        last, opens = given[first - 1, output], False
        for row in range(len(steps)):
            value = values[row, output] = given[first + row, output]
            seen, opens = value == value and not (phases[row] and known[output]), opens or phases[row] != 0
            kinds[row, output] = SEEN if seen else SKIP
            if levels[output] and value == value:
                if not opens:
                    values[row, output] -= last
                elif not (seen and declared[output]):
                    kinds[row, output] = RESTART
                last, opens = value, False
            elif integrated[output] and not levels[output] and value != value:
                kinds[row, output] = RESTART


def shortest_run(module: ModuleType) -> int:
    """The rows that the general filter gets through in the time that it takes to set up a run."""
    if module.HIDDEN**3 * max(module.P, 16) ** 2 > 5 * 10**6:  # the set-up would take gigabytes
        return sys.maxsize
    return int(200 + 60_000 // (module.STATES + module.OUTPUTS) ** 2 + 30 * module.HIDDEN**2)


def _usual_step(data: Dataset) -> tuple[float, float | None, bool]:
    """The step to tabulate, the longest one if they differ, and whether most steps are the former."""
    if data.step:
        return data.step, None, True
    sample = np.sort(data.steps[:: 1 + len(data.steps) // 251])
    sample, longest = sample[sample.searchsorted(0, "right") :], float(data.steps.max()) or 1.0
    if not len(sample):
        return longest, longest, False
    middle = float(sample[len(sample) // 2])
    if 2 * (sample.searchsorted(middle, "right") - sample.searchsorted(middle)) > len(sample):
        return middle, longest, True
    return min(longest, 2 * float(sample[len(sample) * 9 // 10])), longest, False


def pins(system: System, data: Dataset) -> Integers:
    """The row and the output of each pin: an observation that the diffuse initialisation conditions on.

    That must not depend on the parameters or on rounding, so it is decided once, at a random point and in
    exact arithmetic modulo a prime.
    """
    if not system.diffuse:
        return np.empty((0, 2), dtype=np.int64)
    drift, design, flat = _residues(system)
    steps = np.empty(0) if data.step else data.steps / (data.steps.max() or 1.0)
    unseen = system.integrated & ~system.declared
    found = np.empty(((len(data.edges) - 1) * system.size, 2), dtype=np.int64)
    model = drift, design, flat, system.integrates, unseen, np.array(data.increments)
    rows, carried = (frozen(data.values), steps, data.edges.astype(np.int64)), (flat.copy(), unseen.copy())
    place, work = np.zeros(4, dtype=np.int64), 1 + MOST_WORK // system.size**4
    while place[0] < len(data.values):
        _find(rows, model, carried, place, work, found)
    return found[: place[3]]


@functools.lru_cache(maxsize=256)
def _residues(system: System) -> list[Integers]:
    """Of the drift, the design and the diffuse directions."""

    def compute() -> list[list[list[int]]]:
        from symssm.families.linear.law import drift_and_design

        return drift_and_design(system.spec, system.fixed, PRIME)

    def rest() -> list[list[int]]:
        from symssm.families.linear.law import equilibrium

        return equilibrium(drift.tolist(), settled, PRIME)

    found = cache.remember(system.spec, f"residues {system.fixed}", compute)
    drift, design, flat = (np.array(matrix, dtype=np.int64) for matrix in (*found, system.flat))
    if system.tied:
        settled = system.settled[0].ravel().tolist()
        weights = np.array(cache.remember(system.spec, f"equilibrium {system.fixed} {settled}", rest))
        flat[system.stationary] = weights[system.stationary[settled]] * (flat.diagonal() * system.anchors)
    return [drift, design, flat]


@helper
def _advance(flat: Integers, drift: Integers, step: int, work: Integers) -> None:
    """flat <- a multiple of exp(drift * step) flat, as far as a series that keeps every dependence."""
    size = len(flat)
    for j in range(size):
        for i in range(size):
            work[0, i] = flat[i, j]
        for degree in range(1, size + 2):
            for i in range(size):
                total = 0
                for k in range(size):
                    total += drift[i, k] * work[1 - degree % 2, k] % PRIME
                work[degree % 2, i] = total % PRIME * step % PRIME
                flat[i, j] = (flat[i, j] * degree + work[degree % 2, i]) % PRIME


@deferred
def _find(rows: Any, model: Any, carried: Any, place: Integers, work: int, found: Integers) -> None:
    """Takes `work` more rows. `place` holds the row, its series, its pins to come, and the pins found."""
    (values, steps, edges), (flat, opening) = rows, carried
    drift, design, start, integrates, unseen, increments = model
    size, row, series, left, count = len(drift), place[0], place[1], place[2], place[3]
    scratch, weights = np.zeros((2, size), np.int64), np.zeros(size, np.int64)
    while work and row < len(values):
        if row == edges[series]:
            for i in range(size):
                left = left * (i > 0) + start[i, i]
                for j in range(size):
                    flat[i, j] = start[i, j]
            for output in range(len(design)):
                opening[output] = unseen[output]
        elif not len(steps) or steps[row] > 0:
            _advance(flat, drift, 1 + int(steps[row] * 2.0**52) % (PRIME - 1) if len(steps) else 1, scratch)
        for output in range(len(design)):
            seen, pivot = values[row, output] == values[row, output], -1
            for j in range(size if seen and not opening[output] else 0):
                weights[j] = 0
                for i in range(size):
                    weights[j] = (weights[j] + design[output, i] * flat[i, j]) % PRIME
                pivot = j if weights[j] else pivot
            if pivot >= 0:
                found[count, 0], found[count, 1], count, left = row, output, count + 1, left - 1
                for i in range(size):
                    lead = flat[i, pivot]
                    for j in range(size):
                        flat[i, j] = (flat[i, j] * weights[pivot] - lead * weights[j]) % PRIME
            if integrates[output] >= 0 and (seen or increments[output]):
                opening[output] = False
                for j in range(size):
                    flat[integrates[output], j] = 0
        row, work = row + 1 if left else edges[series + 1], work - 1
        series += row == edges[series + 1]
    place[0], place[1], place[2], place[3] = row, series, left, count
