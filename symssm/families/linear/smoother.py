"""The backward pass that turns the filter's laws into laws given all of the data.

It is the fixed-interval smoother of de Jong (1989), with Koopman and Durbin's exact diffuse start.
On each row the filter has x = mean + A d + e, with e normal of covariance P, and d diffuse. The later
rows give E e = P r, Var e = P - P N P and Cov(d, e) = -B P. No covariance is ever inverted, so
singular ones are like any other. N, r and B change in the same way from row to row, and are stacked
in one array, `back`. The mean and covariance of d, and its weights on directions that nothing pins
down, are side by side in `known`.
"""

import functools
from typing import Any

import numpy as np

from symssm.compiled.kernel import helper, kernel
from symssm.compiled.packs import stack
from symssm.families.linear.kalman import DIFFUSE, FIRST, PIN, SEEN, SKIP, inlined
from symssm.support.arrays import Floats, Integers

MOST_WORK = 10**8  # multiplications between two chances for an interrupt
WORTH_COMPILING = 20_000  # rows, from which a pass is compiled for the model's dimensions
LARGEST_UNROLLED = 8  # states and outputs; more gain little by it
WIDEST = 1e100  # a diffuse direction with a larger variance counts as undetermined


def smooth_back(filtered: Any, stretch: Any, design: Floats, integrates: Integers) -> None:
    """Overwrites a filter's means and covariances."""
    size, outputs, slot = filtered.means.shape[1], len(design), len(filtered.flats)
    joint = size + outputs
    carried: Any = np.zeros((joint + 1 + size, joint)), np.zeros((size, 1 + 2 * size))
    carried += np.empty((2, *carried[0].shape)), np.empty((2, size, size)), np.empty(joint)
    repays = len(filtered.means) > WORTH_COMPILING and joint <= LARGEST_UNROLLED
    length, run = 1 + MOST_WORK // joint**3, _smoother(size, outputs) if repays else _smoother(0, 0)
    for stop in range(len(filtered.means), 0, -length):
        span = max(stop - length, 0), stop, slot
        slot = run(tuple(filtered), stretch.marks, stretch.phases, design, integrates, carried, span)


@functools.cache
def _smoother(known_size: int, known_outputs: int) -> Any:
    """The pass over a span of rows, which returns the last diffuse slot that it read.

    It is compiled for these dimensions, or for any if they are 0.
    """
    cells = 1 + (2 * known_size + known_outputs + 1) * (known_size + known_outputs)

    def run(
        filtered: Any,
        marks: Integers,
        phases: Integers,
        design: Floats,
        integrates: Integers,
        carried: Any,
        span: Any,
    ) -> int:
        _, means, covs, moves, seen, flats, pivots, turns = filtered
        (copy, known, pair, work, gain), (first, stop, slot) = carried, span
        size, outputs, back, spare = means.shape[1], len(design), pair[0], pair[1]
        if known_size:  # `back` can stay in registers, since the rare steps of a diffuse start work on a copy
            size, outputs = known_size, known_outputs
            back = stack(cells, (2 * size + outputs + 1, size + outputs))
            work, gain = stack(cells, (2, size, size)), stack(cells, (size + outputs,))
        joint = size + outputs
        opens = stop == len(means) or phases[stop] & FIRST != 0
        _copy(copy, back, size, joint)
        for row in range(stop - 1, max(first, 0) - 1, -1):
            diffuse = phases[row] & DIFFUSE != 0
            if opens:
                _forget(back, known, size, joint)
            if diffuse:
                slot -= 1
                _copy(back, copy, size, joint)
                _spread_of_diffuse(flats[slot, outputs], covs[row], copy, known, spare)
            _condition(means, covs, row, back, work, size, joint)
            if diffuse:
                _add_diffuse(flats[slot, outputs], means[row], covs[row], known, spare)

            for output in range(outputs):
                for i in range(size):
                    if integrates[output] == i and marks[row, output] != SKIP:
                        _clear(back, i, size, joint, diffuse)
            if diffuse:
                _copy(back, copy, size, joint)
                _through_pins(copy, known, spare, marks[row], seen[row], flats[slot], pivots[slot])
                _turn_back(copy[joint + 1 :], known, turns[slot], spare)
                _copy(copy, back, size, joint)
            else:
                for at in range(size, joint):
                    if marks[row, joint - 1 - at] == SEEN:
                        _observe(back, gain, seen[row], at, size, joint, False)
            for at in range(size, joint):
                for j in range(size):
                    gain[j] = design[joint - 1 - at, j]
                _fold(back, gain, at, size, joint, diffuse)
            opens = phases[row] & FIRST != 0
            _step_back(back, moves, min(row, len(moves) - 1), gain, size, joint, diffuse)
        _copy(back, copy, size, joint)
        return slot

    return kernel(run, name=f"smoother_{known_size}_{known_outputs}", _nrt=False)


@inlined
def _forget(back: Floats, known: Floats, size: int, joint: int) -> None:
    for i in range(joint + 1 + size):
        for j in range(joint):
            back[i, j] = 0.0
    for i in range(size):
        for j in range(1 + 2 * size):
            known[i, j] = j == 1 + size + i


@inlined
def _copy(source: Floats, target: Floats, size: int, joint: int) -> None:
    for i in range(joint + 1 + size):
        for j in range(joint):
            target[i, j] = source[i, j]


@inlined
def _condition(
    means: Floats, covs: Floats, row: int, back: Floats, work: Floats, size: int, joint: int
) -> None:
    for i in range(size):
        for j in range(size):
            means[row, i] += covs[row, i, j] * back[joint, j]
            total = 0.0
            for k in range(size):
                total += back[i, k] * covs[row, k, j]
            work[0, i, j], work[1, i, j] = total, covs[row, i, j]
    for i in range(size):
        for j in range(i + 1):
            total = work[1, i, j]
            for k in range(size):
                total -= work[1, i, k] * work[0, k, j]
            covs[row, i, j] = covs[row, j, i] = total


@inlined
def _clear(back: Floats, index: int, size: int, joint: int, diffuse: bool) -> None:
    for j in range(joint):
        back[index, j] = 0.0
    for i in range(joint + 1 + size):
        if i <= joint or diffuse:
            back[i, index] = 0.0


@inlined
def _pull_back(back: Floats, gain: Floats, at: int, size: int, joint: int, diffuse: bool) -> None:
    """Through the update e <- e - gain e[at]."""
    corner = 0.0
    for i in range(joint + 1 + size):
        if i < at or i == joint or (i > joint and diffuse):
            total = 0.0
            for j in range(joint):
                if j < at:
                    total -= back[i, j] * gain[j]
            back[i, at] = total
            if i < at:
                back[at, i] = total
                corner -= total * gain[i]
    back[at, at] = corner


@inlined
def _fold(back: Floats, weights: Floats, at: int, size: int, joint: int, diffuse: bool) -> None:
    """From an output back to the states that it weighs."""
    for i in range(joint + 1 + size):
        if i <= joint or diffuse:
            for j in range(size):
                back[i, j] += back[i, at] * weights[j]
    for i in range(size):
        for j in range(joint):
            back[i, j] += weights[i] * back[at, j]
    _clear(back, at, size, joint, diffuse)


@inlined
def _step_back(
    back: Floats, moves: Floats, row: int, line: Floats, size: int, joint: int, diffuse: bool
) -> None:
    for i in range(joint + 1 + size):
        if i < size or i == joint or (i > joint and diffuse):
            for j in range(size):
                line[j] = back[i, j]
            for j in range(size):
                total = 0.0
                for k in range(size):
                    total += line[k] * moves[row, k, j]
                back[i, j] = total
    for j in range(size):
        for i in range(size):
            line[i] = back[i, j]
        for i in range(size):
            total = 0.0
            for k in range(size):
                total += line[k] * moves[row, k, i]
            back[i, j] = total


@inlined
def _observe(back: Floats, gain: Floats, seen: Floats, at: int, size: int, joint: int, diffuse: bool) -> None:
    weight = 1 / seen[joint - 1 - at, at]
    for j in range(joint):
        gain[j] = weight * seen[joint - 1 - at, j] if j < at else 0.0
    _pull_back(back, gain, at, size, joint, diffuse)
    back[at, at] += weight
    back[joint, at] += weight * seen[joint - 1 - at, joint]


@helper(_nrt=False)
def _through_pins(
    back: Floats, known: Floats, spare: Floats, marks: Integers, seen: Floats, flats: Floats, pivots: Integers
) -> None:
    size, joint = len(known), back.shape[1]
    for at in range(size, joint):
        output = joint - 1 - at
        if marks[output] == SEEN:
            _observe(back, spare[:, 0], seen, at, size, joint, True)
        elif marks[output] == PIN:
            _pin(back, known, spare[:, 0], seen[output], flats[output], at, pivots[output])


@helper(_nrt=False)
def _pin(back: Floats, known: Floats, gain: Floats, seen: Floats, flat: Floats, at: int, pivot: int) -> None:
    """A pin says that error = flat[at] d + e[at], which gives the pivot's entry of d."""
    size, joint = len(known), back.shape[1]
    weight = 1 / flat[at, pivot]
    for i in range(at):
        gain[i] = weight * flat[i, pivot]
    _pull_back(back, gain, at, size, joint, True)
    for i in range(len(back)):  # the products with the covariances of e[at]
        total = 0.0
        for j in range(at + 1):
            total += back[i, j] * seen[j]
        if i == joint:
            known[pivot, 0] = weight * (seen[joint] - total)
        else:
            gain[i - (i > joint)] = total
    variance = seen[at]
    for j in range(at + 1):
        variance -= seen[j] * gain[j]
        back[joint + 1 + pivot, j] = weight * ((j == at) - gain[j])
    known[pivot, 1 + size + pivot] = 0.0
    for k in range(size):
        if k != pivot:
            known[pivot, 1 + k] += weight * gain[joint + k]
            variance -= flat[at, k] * gain[joint + k]
            for j in range(joint):
                back[joint + 1 + pivot, j] -= weight * flat[at, k] * back[joint + 1 + k, j]
            for j in range(1 + 2 * size):
                known[pivot, j] -= weight * flat[at, k] * known[k, j]
    known[pivot, 1 + pivot] = weight * weight * variance
    for k in range(size):
        if k != pivot:
            known[k, 1 + pivot] = known[pivot, 1 + k]
            known[pivot, 1 + pivot] -= weight * flat[at, k] * known[pivot, 1 + k]


@helper(_nrt=False)
def _turn_back(ties: Floats, known: Floats, turn: Floats, spare: Floats) -> None:
    """From a row's diffuse directions to those of the row before: d <- turn d."""
    size = len(known)
    for j in range(ties.shape[1]):
        _turn(ties[:, j], turn, spare)
    for j in range(1 + 2 * size):
        _turn(known[:, j], turn, spare)
    for k in range(size):
        _turn(known[k, 1 : 1 + size], turn, spare)
    for j in range(1 + size, 1 + 2 * size):  # only the direction of each such column matters
        largest = 1e-300
        for k in range(size):
            largest = max(largest, abs(known[k, j]))
        for k in range(size):
            known[k, j] = np.sign(known[k, j]) * max(abs(known[k, j]) / largest, 1 / WIDEST)
    for k in range(size):
        if max(abs(known[k, 1 + k]), known[k, 0] ** 2) > WIDEST:
            for j in range(ties.shape[1]):
                ties[k, j] = 0.0
            for j in range(size):
                known[k, 1 + j] = known[j, 1 + k] = 0.0
            known[k, 0], known[k, 1 + size + k] = 0.0, 1.0


@helper(_nrt=False)
def _turn(vector: Floats, turn: Floats, spare: Floats) -> None:
    for i in range(len(turn)):
        total, scale = 0.0, 0.0
        for k in range(len(turn)):
            total, scale = total + turn[i, k] * vector[k], scale + abs(turn[i, k] * vector[k])
        spare[i, 0] = total if abs(total) > 1e-14 * scale else 0.0
    for i in range(len(turn)):
        vector[i] = spare[i, 0]


@helper(_nrt=False)
def _spread_of_diffuse(flat: Floats, cov: Floats, back: Floats, known: Floats, spread: Floats) -> None:
    """Leaves Cov(d, A d / 2 + e) in `spread`."""
    size, joint = len(known), back.shape[1]
    for k in range(size):
        for j in range(size):
            spread[k, j] = 0.0
            for m in range(size):
                spread[k, j] += known[k, 1 + m] * flat[j, m] / 2 - back[joint + 1 + k, m] * cov[m, j]


@helper(_nrt=False)
def _add_diffuse(flat: Floats, mean: Floats, cov: Floats, known: Floats, spread: Floats) -> None:
    size = len(known)
    for i in range(size):
        for j in range(size):
            mean[i] += flat[i, j] * known[j, 0]
            loose, scale = 0.0, 0.0
            for k in range(size):
                cov[i, j] += flat[i, k] * spread[k, j] + flat[j, k] * spread[k, i]
                term = flat[i, k] * known[k, 1 + size + j]
                loose, scale = loose + term, scale + abs(term)
            if abs(loose) > 1e-9 * scale:
                mean[i] = np.nan
