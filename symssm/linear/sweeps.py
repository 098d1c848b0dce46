"""Passes over a run of regular rows, cut into pieces for vector lanes and threads.

The cuts depend on the run's length alone, so the result does not depend on the number of threads.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from symssm.arrays import Floats
from symssm.compiled.lanes import LANES
from symssm.linear.basis import Basis
from symssm.linear.plan import Run
from symssm.threads import each

WORK = 2 * 10**7  # multiplications that are worth a thread


class Sweep(NamedTuple):
    sums: Floats
    past: Floats  # the filters' state before the first row
    end: Floats  # and after the last
    future: Floats  # the state of the same filters, run from the last row back to the first


def sweep(module: ModuleType, run: Run, basis: Basis, weights: Floats, bias: Floats) -> Sweep:
    """The sums of the generated `settled_hessian`, or of `settled_loglik` if there are no slopes."""
    kernel = module.settled_hessian if len(bias) > 1 else module.settled_loglik
    back = _backwards(module, run, basis)
    groups = int(
        np.clip(run.count * (weights.size + module.SUMS) // WORK, 1, max(1, min(16, run.count >> 15)))
    )
    length, tail = divmod(run.count, groups * LANES)
    # The past is taken to mirror the future, which keeps the errors small even under a steep trend.
    states = _carried(module, run, basis, -back, run.first, length, groups, 1)

    def summed(first: int, apart: int, count: int, starts: Floats) -> tuple[Floats, Floats]:
        state, sums = np.ascontiguousarray(starts.transpose(1, 2, 0)), np.empty((module.SUMS, 1, LANES))
        kernel(run.record, first, apart, count, basis.turns, weights, bias, state, sums)
        return sums[:, 0].sum(axis=1), state[:, :, -1]

    parts = each(
        lambda g: summed(run.first + g * LANES * length, length, length, states[g * LANES : (g + 1) * LANES]),
        range(groups),
    )
    sums, end = sum(part[0] for part in parts), states[-1]
    if tail:
        extra, end = summed(run.first + run.count - tail, 0, tail, np.stack([end] * LANES))
        sums = sums + extra / LANES
    return Sweep(np.asarray(sums), -back, end, basis.transition @ back)


def _backwards(module: ModuleType, run: Run, basis: Basis) -> Floats:
    """The state after running back from the last row that matters to the second."""
    length, tail = divmod(min(run.count - 1, basis.memory), LANES)
    state = np.zeros((basis.depth, module.FEEDS, LANES))
    if tail:
        module.prime(run.record, run.first + length * LANES + tail, 0, tail, -1, basis.turns, state)
    return _carried(module, run, basis, state[:, :, 0], run.first + length * LANES, length, 1, -1)[-1]


def _carried(
    module: ModuleType,
    run: Run,
    basis: Basis,
    start: Floats,
    first: int,
    length: int,
    groups: int,
    direction: int,
) -> Floats:
    """The state before each piece and after the last. The filters are linear, so pieces add up exactly."""
    recent, apart = min(length, basis.memory), direction * length
    states = np.empty((groups * LANES + 1, *start.shape))
    states[0], own = start, np.empty((*start.shape, LANES))
    for group in range(groups):
        row = first + group * LANES * apart + direction * (length - recent)
        module.prime(run.record, row, apart, recent, direction, basis.turns, own)
        states[group * LANES + 1 : (group + 1) * LANES + 1] = own.transpose(2, 0, 1)
    if length < basis.memory:
        leap = np.linalg.matrix_power(basis.transition, length)
        for piece in range(groups * LANES):
            states[piece + 1] += leap @ states[piece]
    return states
