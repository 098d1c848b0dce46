"""Passes over a run of regular rows, cut into pieces for vector lanes and threads.

The cuts depend on the run's length alone, so the result does not depend on the number of threads.
"""

from types import ModuleType
from typing import Any

import numpy as np

from symssm.arrays import Floats
from symssm.compiled.lanes import LANES
from symssm.linear.basis import Basis
from symssm.linear.plan import Run
from symssm.threads import each

CANCELLATION = 1e5  # the most that a sum of products may shrink
WORK = 3 * 10**7  # multiplications that are worth a thread


def sweep(
    module: ModuleType, run: Run, basis: Basis, weights: Floats, bias: Floats
) -> tuple[Floats, Floats, Floats]:
    """A run's sums, three states of the basis, and at least the lower triangle of its slopes' products.

    The states are before the first row, after the last, and after running back from the last to the first.
    """
    outputs, size, side = module.OUTPUTS, module.P, module.SIDE
    if len(bias) == outputs:
        return *_swept(module.settled_loglik, module, run, basis, weights, bias), np.empty((0, 0))
    span = len(module.SPAN) + 1
    if span**2 < outputs * size * (2 * span + size):
        sums, ends = _swept(module.spanned_hessian, module, run, basis, weights, bias)
        lower = sums[module.SLOPES :][: side**2].reshape(side, side)[:span, :span]
        gram = lower + lower.T
        gram.flat[:: span + 1] = squares = np.append(lower.diagonal()[:-1], run.count)
        slopes = np.concatenate([weights[outputs:, module.SPAN], bias[outputs:]], axis=1)
        products = (slopes @ gram).reshape(size, -1) @ slopes.reshape(size, -1).T
        # The signals of a trend or a random walk can dwarf the slopes, whose products then cancel away.
        if ((slopes**2 @ squares).reshape(size, -1).sum(axis=1) <= CANCELLATION * products.diagonal()).all():
            return sums, ends, products
    sums, ends = _swept(module.settled_hessian, module, run, basis, weights, bias)
    return sums, ends, sums[module.SLOPES :][: side**2].reshape(side, side)[:size, :size]


def _swept(
    add_up: Any, module: ModuleType, run: Run, basis: Basis, weights: Floats, bias: Floats
) -> tuple[Floats, Floats]:
    back = _backwards(module, run, basis)
    groups = max(1, min(run.count * (weights.size + module.SUMS) // WORK, 16, run.count >> 15))
    length, tail = divmod(run.count, groups * LANES)
    states = _carried(module, run, basis, basis.mirror @ back, run.first, length, groups, 1)
    ends = np.concatenate([states[0], states[-1], basis.transition @ back])
    sums = np.zeros((groups + 1, module.SUMS, 1, LANES))

    def summed(group: int, apart: int, count: int, starts: Floats) -> Floats:
        state, first = starts.transpose(1, 2, 0).copy(), run.first + group * LANES * length
        add_up(run.record, first, apart, count, basis.turns, weights, bias, state, sums[group])
        return state[:, :, 0]

    each(lambda g: summed(g, length, length, states[g * LANES : (g + 1) * LANES]), range(groups))
    if tail:
        ends[basis.depth : 2 * basis.depth] = summed(groups, 0, tail, states[[-1] * LANES])
        sums[groups] /= LANES
    return sums.sum(axis=(0, 2, 3)), ends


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
    states, own = np.empty((groups * LANES + 1, *start.shape)), np.empty((*start.shape, LANES))
    states[0] = start
    for group in range(groups):
        row = first + group * LANES * apart + direction * (length - recent)
        module.prime(run.record, row, apart, recent, direction, basis.turns, own)
        states[1 + group * LANES :][:LANES] = own.transpose(2, 0, 1)
    if length < basis.memory:
        leap = basis.after(length)
        for piece in range(groups * LANES):
            states[piece + 1] += leap @ states[piece]
    return states
