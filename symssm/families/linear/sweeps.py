"""Passes over a run of regular rows, cut into pieces for vector lanes and threads.

The cuts depend on the run's length alone, so the result does not depend on the number of threads.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from symssm.compiled.lanes import LANES
from symssm.families.linear.basis import Basis
from symssm.families.linear.plan import Run
from symssm.support.arrays import Floats
from symssm.support.threads import each

WORTH_LANES = 10**5  # multiplications
WORTH_A_THREAD = 10**7


class Sweep(NamedTuple):
    sums: Floats
    ends: Floats  # the basis before the first row, after the last, and after running back to the first
    starts: Floats  # the basis before each piece
    length: int  # of a piece


def sweep(
    module: ModuleType, run: Run, basis: Basis, add_up: Callable[..., None], size: int, *weights: Floats
) -> Sweep:
    """The `size` sums of a generated kernel, which starts from the data's mirror image."""
    back, work = _backwards(module, run, basis), run.count * (size + sum(each.size for each in weights))
    groups = max(1, min(work // WORTH_A_THREAD, 16, run.count // max(2**15, 16 * basis.memory)))
    length, tail = divmod(run.count, groups * LANES) if work > WORTH_LANES else (0, run.count)
    first = basis.mirror.dot(back)
    starts = _carried(module, run, basis, first, run.first, length, groups, 1)
    sums, last = np.zeros((groups + 1, size, 1, LANES)), starts[-1]

    def summed(group: int, apart: int, count: int, states: Floats) -> Floats:
        state, row = in_lanes(states), run.first + group * LANES * length
        add_up(run.record, row, apart, count, basis.turns, state, sums[group], *weights)
        return state[:, :, 0]

    each(
        lambda g: summed(g, length, length, starts[g * LANES : (g + 1) * LANES]), range(groups * bool(length))
    )
    if tail:
        last = summed(groups, 0, tail, starts[-1:])
        sums[groups] /= LANES
    return Sweep(
        sums.sum(axis=(0, 2, 3)), np.concatenate([first, last, basis.transition.dot(back)]), starts, length
    )


def in_lanes(states: Any) -> Floats:
    """A state for each lane, or one for all, in the kernels' layout."""
    out = np.empty((*states.shape[1:], LANES))
    out[:] = states.transpose(1, 2, 0)
    return out


def _backwards(module: ModuleType, run: Run, basis: Basis) -> Floats:
    """The state after running back from the last row that matters to the second."""
    rows, state = min(run.count - 1, basis.memory), np.zeros((basis.depth, module.FEEDS, LANES))
    length, tail = divmod(rows, LANES) if rows * state.size > WORTH_LANES else (0, rows)
    if tail:
        module.prime[basis.copies](run.record, run.first + rows, 0, tail, -1, basis.turns, state)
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
    if not length:
        return start[None]
    recent, apart = min(length, basis.memory), direction * length
    states, own = np.empty((groups * LANES + 1, *start.shape)), np.empty((*start.shape, LANES))
    states[0] = start
    for group in range(groups):
        row = first + group * LANES * apart + direction * (length - recent)
        module.prime[basis.copies](run.record, row, apart, recent, direction, basis.turns, own)
        states[1 + group * LANES :][:LANES] = own.transpose(2, 0, 1)
    if length < basis.memory:
        leap = basis.after(length)
        for piece in range(groups * LANES):
            states[piece + 1] += leap.dot(states[piece])
    return states
