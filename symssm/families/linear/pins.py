"""Which observations pin down a diffuse start.

That must not depend on the parameters or on rounding, so it is decided once, at a random point and
in exact arithmetic modulo a prime.
"""

import functools
from typing import Any

import numpy as np

from symssm import cache
from symssm.compiled.kernel import helper, kernel
from symssm.data.dataset import Dataset
from symssm.families.linear.system import System
from symssm.support.arrays import Integers, frozen

PRIME = 2**31 - 1
MOST_WORK = 2 * 10**7  # multiplications between two chances for an interrupt


def pins(system: System, data: Dataset) -> Integers:
    """The row and the output of each pin, in the order of the rows."""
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
        from symssm.families.linear.residues import drift_and_design

        return drift_and_design(system.spec, system.fixed, PRIME)

    def rest() -> list[list[int]]:
        from symssm.families.linear.residues import equilibrium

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


@kernel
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
