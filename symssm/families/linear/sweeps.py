"""Passes over a run of regular rows, cut into pieces for vector lanes and threads.

A steady-state filter's innovations and their derivatives are weighted sums of a few signals: the regressors
(the outputs, then the channels on this row and on the one before), and their states in an all-pass basis.
The cuts depend on the run's length alone, so the result does not depend on the number of threads.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from symssm.compiled.lanes import LANES, everywhere, gather, lanes
from symssm.compiled.packs import release, zeros
from symssm.families.linear.basis import Basis, cascade
from symssm.families.linear.kalman import FADES, inlined, specialised
from symssm.support.arrays import Flags, Floats
from symssm.support.threads import each

COPIES = 3  # of the all-pass filter span an innovation and its first two derivatives
DEEP_COPIES = 7  # span those at nearby parameters too
WORTH_LANES = 10**5  # multiplications
WORTH_A_THREAD = 10**7


@dataclass
class Run:
    """Complete rows at the usual step, after a complete row of the same series."""

    first: int
    count: int
    values: Floats  # of all rows, like the channels
    channels: Floats
    levels: Flags

    def __post_init__(self) -> None:
        now, before = self.first, self.first - 1
        outputs = self.values[now] - np.where(self.levels, self.values[before], 0)
        # The regressors on the first row, and 1.
        self.centre = np.concatenate([outputs, self.channels[now], self.channels[before], [1.0]])
        self.record = self.values, self.channels, self.levels, self.centre

    def rows(self, memory: int) -> Floats:
        """Their count, and whether a filter with this memory forgets its start within them."""
        return np.array([self.count, self.count >= memory], dtype=float)


class Sweep(NamedTuple):
    sums: Floats
    ends: Floats  # the basis before the first row, after the last, and after running back to the first
    starts: Floats  # the basis before each piece
    length: int  # of a piece


def sweep(
    module: ModuleType, run: Run, basis: Basis, add_up: Callable[..., None], size: int, *weights: Floats
) -> Sweep:
    """The `size` sums of a kernel, which starts from the data's mirror image."""
    back, work = _backwards(module, run, basis), run.count * (size + sum(each.size for each in weights))
    groups = max(1, min(work // WORTH_A_THREAD, 16, run.count // max(2**15, 16 * basis.memory)))
    length, tail = divmod(run.count, groups * LANES) if work > WORTH_LANES else (0, run.count)
    first = basis.mirror.dot(back)
    starts = _carried(module, run, basis, first, run.first, length, groups, 1)
    sums, last = np.zeros((groups + 1, size, 1, LANES)), starts[-1]

    def summed(group: int, apart: int, count: int, states: Floats) -> Floats:
        state, row = in_lanes(states), run.first + group * LANES * length
        add_up(run.record, row, apart, count, basis.lattice, state, sums[group], *weights)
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
    rows, state = min(run.count - 1, basis.memory), np.zeros((basis.depth, len(run.centre) - 1, LANES))
    length, tail = divmod(rows, LANES) if rows * state.size > WORTH_LANES else (0, rows)
    if tail:
        _prime(module, basis.depth)(run.record, run.first + rows, 0, tail, -1, basis.lattice, state)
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
        _prime(module, basis.depth)(run.record, row, apart, recent, direction, basis.lattice, own)
        states[1 + group * LANES :][:LANES] = own.transpose(2, 0, 1)
    if length < basis.memory:
        leap = basis.after(length)
        for piece in range(groups * LANES):
            states[piece + 1] += leap.dot(states[piece])
    return states


def _layout(model: ModuleType) -> tuple[int, int, int, Flags]:
    """The outputs, the regressors, the poles of the basis, and which outputs are integrated."""
    return model.OUTPUTS, model.OUTPUTS + 2 * model.CHANNELS, model.HIDDEN, model.INTEGRATES >= 0


@functools.cache
def _prime(model: ModuleType, depth: int) -> Any:
    """Feeds `count` rows in each lane to the all-pass filters, forwards or backwards."""
    (outputs, regressors, poles, integrated), height = _layout(model), 1 + depth

    def prime(
        record: Any, first: int, apart: int, count: int, direction: int, lattice: Floats, state: Floats
    ) -> None:
        carried = lanes(state)
        signals, last = zeros(height, regressors, carried), zeros(outputs, 1, carried)
        for step in range(count):
            _read(
                signals, record, first + direction * step, apart, last, False, integrated, outputs, regressors
            )
            for regressor in range(regressors):
                cascade(signals, regressor, lattice, poles, depth)
        _leave(signals, carried, depth, regressors)

    return specialised(prime)


@functools.cache
def moment_sums(model: ModuleType) -> tuple[Any, int]:
    """The kernel that sums each deep signal times each regressor, then the latter; and the count of sums."""
    outputs, regressors, poles, integrated = _layout(model)
    height = 1 + DEEP_COPIES * poles
    size = (height * regressors + 1) * regressors

    def moments(
        record: Any, first: int, apart: int, count: int, lattice: Floats, state: Floats, sums: Floats
    ) -> None:
        carried, out = lanes(state), lanes(sums)
        signals, last, total = (
            zeros(height, regressors, carried),
            zeros(outputs, 1, carried),
            zeros(size, 1, carried),
        )
        _resume(signals, last, record, first, apart, carried, height - 1, outputs, regressors)
        for row in range(first, first + count):
            _read(signals, record, row, apart, last, True, integrated, outputs, regressors)
            for regressor in range(regressors):
                total[size - regressors + regressor, 0] += signals[0, regressor]
                for a in range(height):
                    for other in range(regressors):
                        total[(a * regressors + regressor) * regressors + other, 0] += (
                            signals[a, regressor] * signals[0, other]
                        )
                cascade(signals, regressor, lattice, poles, height - 1)
        for i in range(size):
            out[i, 0] = total[i, 0]
        _leave(signals, carried, height - 1, regressors)

    return specialised(moments), size


@functools.cache
def innovation_sums(model: ModuleType, copies: int, weighed: int, slopes: bool = False) -> tuple[Any, int]:
    """The kernel for innovations that weigh the first `weighed` of some `copies`, and the number of its sums.

    These are each innovation times 1, each signal and each innovation; then the products of their `slopes`;
    then their autocorrelations. The weights are by output, signal and derivative: see `SteadyState.weights`.
    """
    (outputs, regressors, poles, integrated), parameters, lags = _layout(model), model.P, len(FADES)
    depth, height, jet, correlated = copies * poles, 1 + COPIES * poles, 1 + parameters, copies == COPIES
    products = 1 + height * regressors + outputs
    size = outputs * products + parameters**2 + outputs * lags
    block = max(1, math.ceil(parameters / (1 + parameters // 11)))  # slopes summed together, in registers

    def innovations(
        record: Any,
        first: int,
        apart: int,
        count: int,
        lattice: Floats,
        state: Floats,
        sums: Floats,
        weights: Floats,
    ) -> None:
        carried, out = lanes(state), lanes(sums)
        signals, innovation = zeros(height, regressors, carried), zeros(outputs, 1, carried)
        slope, some, total = zeros(jet, 1, carried), zeros(block, 1, carried), zeros(size, 1, carried)
        past, last, bias = (
            zeros(outputs, lags, carried),
            zeros(outputs, 1, carried),
            zeros(outputs, jet, carried),
        )
        _resume(signals, last, record, first, apart, carried, depth, outputs, regressors)
        for j in range(outputs):
            for p in range(jet if slopes else 1):
                for regressor in range(regressors + 1):
                    bias[j, p] += everywhere(weights[j, regressor, p] * record[3][regressor])
        for row in range(first, first + count):
            _read(signals, record, row, apart, last, True, integrated, outputs, regressors)
            for j in range(outputs):
                # signals[0, a] runs on over the matrix's rows. An innovation holds no output but its own.
                x = signals[0, j] + bias[j, 0]
                for a in range(outputs, (1 + weighed * poles) * regressors):
                    x += weights[j, 1 + regressors + a, 0] * signals[0, a]
                innovation[j, 0] = x
                for i in range(j + 1):
                    total[(j + 1) * products - outputs + i, 0] += x * innovation[i, 0]
                if correlated:
                    for e in range(lags):
                        total[size - (outputs - j) * lags + e, 0] += x * past[j, e]
                        past[j, e] = x + FADES[e] * past[j, e] if FADES[e] else x
                if slopes:
                    total[j * products, 0] += x
                    for a in range(outputs, height * regressors):
                        total[j * products + 1 + a, 0] += x * signals[0, a]
                    for begin in range(0, parameters, block):
                        for p in range(block):
                            some[p, 0] = bias[j, min(1 + begin + p, parameters)]
                        for a in range(outputs, (1 + 2 * poles) * regressors):
                            for p in range(block):
                                some[p, 0] += (
                                    weights[j, 1 + regressors + a, min(1 + begin + p, parameters)]
                                    * signals[0, a]
                                )
                        for p in range(block):
                            slope[min(begin + p, parameters), 0] = some[p, 0]
                    for p in range(parameters):
                        for q in range(p + 1):
                            total[outputs * products + p * parameters + q, 0] += slope[p, 0] * slope[q, 0]
            for regressor in range(regressors):
                cascade(signals, regressor, lattice, poles, depth)
        for i in range(size):
            out[i, 0] = total[i, 0]
        _leave(signals, carried, depth, regressors)

    return specialised(innovations), size


@inlined
def _read(
    signals: Any, record: Any, row: int, apart: int, last: Any, follows: bool, integrated: Flags,
    outputs: int, regressors: int,
) -> None:  # fmt: skip
    """Reads each lane's regressors, less their centre. `last` keeps the outputs, for a row that `follows`."""
    (values, channels, levels, centre), inputs = record, (regressors - outputs) // 2
    for j in range(outputs):
        x = now = gather(values, row, j, apart)
        if integrated[j] and levels[j]:
            x -= last[j, 0] if follows else gather(values, row - 1, j, apart)
            last[j, 0] = now
        signals[0, j] = x - everywhere(centre[j])
    for c in range(2 * inputs):
        x = gather(channels, row - c // inputs, c % inputs, apart)
        signals[0, outputs + c] = x - everywhere(centre[outputs + c])


@inlined
def _resume(
    signals: Any,
    last: Any,
    record: Any,
    first: int,
    apart: int,
    carried: Any,
    depth: int,
    outputs: int,
    regressors: int,
) -> None:
    for j in range(outputs):
        last[j, 0] = gather(record[0], first - 1, j, apart)
    for a in range(depth):
        for regressor in range(regressors):
            signals[1 + a, regressor] = carried[a, regressor]


@inlined
def _leave(signals: Any, carried: Any, depth: int, regressors: int) -> None:
    for a in range(depth):
        for regressor in range(regressors):
            carried[a, regressor] = signals[1 + a, regressor]
    release()
