"""Which observations pin down a diffuse start.

That must not depend on the parameters or on rounding, so it is decided once, at a random point and
in exact arithmetic modulo a prime.
"""

import functools

import numpy as np

from symssm import cache
from symssm.arrays import Flags, Floats, Integers, frozen
from symssm.compiled.kernel import helper, kernel
from symssm.data.dataset import Dataset
from symssm.linear.system import System

PRIME = 2**31 - 1


def pins(system: System, data: Dataset) -> Integers:
    """The row and the output of each pin, in the order of the rows."""
    if not system.diffuse:
        return np.empty((0, 2), dtype=np.int64)
    drift, design, flat = _residues(system)
    steps = np.empty(0) if data.step else data.steps / (data.steps.max() or 1.0)
    unseen = system.integrated & ~system.declared
    found = np.empty(((len(data.edges) - 1) * system.size, 2), dtype=np.int64)
    count = _find(
        frozen(data.values), steps, data.edges.astype(np.int64), drift, design, flat,
        system.integrates, unseen, np.array(data.increments), found,
    )  # fmt: skip
    return found[:count]


@functools.lru_cache(maxsize=256)
def _residues(system: System) -> list[Integers]:
    """Of the drift, the design and the diffuse directions."""

    def compute() -> list[list[list[int]]]:
        from symssm.symbolic.residues import drift_and_design

        return drift_and_design(system.spec, system.fixed, PRIME)

    def rest() -> list[list[int]]:
        from symssm.symbolic.residues import equilibrium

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
def _find(
    values: Floats,
    steps: Floats,
    edges: Integers,
    drift: Integers,
    design: Integers,
    start: Integers,
    integrates: Integers,
    unseen: Flags,
    increments: Flags,
    found: Integers,
) -> int:
    size, outputs, count = len(drift), len(design), 0
    work, weights = np.zeros((2, size), np.int64), np.zeros(size, np.int64)
    for series in range(len(edges) - 1):
        flat, opening, left = start.copy(), unseen.copy(), 0
        for i in range(size):
            left += start[i, i]
        for row in range(edges[series], edges[series + 1]):
            if not left:
                break
            if row > edges[series] and (not len(steps) or steps[row] > 0):
                _advance(flat, drift, 1 + int(steps[row] * 2.0**52) % (PRIME - 1) if len(steps) else 1, work)
            for output in range(outputs):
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
    return count
