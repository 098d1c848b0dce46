"""The backward pass that turns the filter's laws into laws given all of the data.

On each row the filter has x = mean + A d + e, with e normal of covariance P, and d diffuse. The later
rows give E e = P r, Var e = P - P N P and Cov(d, e) = -B P. No covariance is ever inverted, so
singular ones are like any other. N, r and B change in the same way from row to row, and are stacked
in one array, `back`. The mean and covariance of d, and its weights on directions that nothing pins
down, are side by side in `known`.
"""

import functools
from typing import Any

import numpy as np

from symssm.arrays import Floats, Integers
from symssm.compiled.kernel import helper, kernel
from symssm.linear.marks import DIFFUSE, FIRST, PIN, SEEN, SKIP


@functools.cache
def smoother(size: int, outputs: int) -> Any:
    """The pass for these dimensions, which overwrites a tape's means and covariances."""
    joint = size + outputs

    def run(tape: Any, marks: Integers, phases: Integers, design: Floats, integrates: Integers) -> None:
        _, means, covs, moves, seen, flats = tape
        back, known = np.zeros((joint + 1 + size, joint)), np.zeros((size, 1 + 2 * size))
        work, gain, slot = np.zeros((3, size, size)), np.zeros(joint + size), len(flats)
        _forget(back, known)
        for row in range(len(means) - 1, -1, -1):
            diffuse = phases[row] & DIFFUSE != 0
            slot, height = slot - diffuse, joint + 1 + size * diffuse
            if diffuse:
                _spread_of_diffuse(flats[slot, outputs], covs[row], back, known, work)
            _condition(means, covs, row, back, work, size, joint)
            if diffuse:
                _add_diffuse(flats[slot, outputs], means[row], covs[row], known, work)

            for output in range(outputs):
                if integrates[output] >= 0 and marks[row, output] != SKIP:
                    _clear(back, integrates[output], joint, height)
            for at in range(size, joint):
                output = joint - 1 - at
                if marks[row, output] == SEEN:
                    weight = 1 / seen[row, output, at]
                    for j in range(at):
                        gain[j] = weight * seen[row, output, j]
                    _pull_back(back, gain, at, joint, height)
                    back[at, at] += weight
                    back[joint, at] += weight * seen[row, output, joint]
                elif marks[row, output] == PIN:
                    _pin(back, known, gain, seen[row, output], flats[slot, output], at)
            for at in range(size, joint):
                for j in range(size):
                    gain[j] = design[joint - 1 - at, j]
                _fold(back, gain, at, size, joint, height)

            if phases[row] & FIRST:
                _forget(back, known)
            else:
                _step_back(back, moves, row, gain, size, joint, height)

    return kernel(run, name=f"smoother_{size}_{outputs}")


@helper
def _forget(back: Floats, known: Floats) -> None:
    back.fill(0.0)
    known.fill(0.0)
    for j in range(len(known)):
        known[j, 1 + len(known) + j] = 1.0


@helper(forceinline=True)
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


@helper(forceinline=True)
def _clear(back: Floats, index: int, joint: int, height: int) -> None:
    for j in range(joint):
        back[index, j] = 0.0
    for i in range(height):
        back[i, index] = 0.0


@helper(forceinline=True)
def _pull_back(back: Floats, gain: Floats, at: int, joint: int, height: int) -> None:
    """Through the update e <- e - gain e[at]."""
    corner = 0.0
    for i in range(at):
        total = 0.0
        for j in range(at):
            total -= back[i, j] * gain[j]
        back[i, at] = back[at, i] = total
        corner -= total * gain[i]
    back[at, at] = corner
    for i in range(joint, height):
        total = 0.0
        for j in range(at):
            total -= back[i, j] * gain[j]
        back[i, at] = total


@helper(forceinline=True)
def _fold(back: Floats, weights: Floats, at: int, size: int, joint: int, height: int) -> None:
    """From an output back to the states that it weighs."""
    for i in range(height):
        for j in range(size):
            back[i, j] += back[i, at] * weights[j]
    for i in range(size):
        for j in range(joint):
            back[i, j] += weights[i] * back[at, j]
    _clear(back, at, joint, height)


@helper(forceinline=True)
def _step_back(
    back: Floats, moves: Floats, row: int, line: Floats, size: int, joint: int, height: int
) -> None:
    for i in range(height):
        if i < size or i >= joint:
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


@helper
def _pin(back: Floats, known: Floats, gain: Floats, seen: Floats, flat: Floats, at: int) -> None:
    """A pin says that error = flat[at] d + e[at], which gives the pivot's entry of d."""
    size, joint = len(known), back.shape[1]
    pivot = int(seen[joint + 1])
    weight = 1 / flat[at, pivot]
    for i in range(at):
        gain[i] = weight * flat[i, pivot]
    _pull_back(back, gain, at, joint, len(back))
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


@helper
def _spread_of_diffuse(flat: Floats, cov: Floats, back: Floats, known: Floats, work: Floats) -> None:
    """Leaves Cov(d, A d / 2 + e) in work[2]."""
    size, joint = len(known), back.shape[1]
    for k in range(size):
        for j in range(size):
            work[2, k, j] = 0.0
            for m in range(size):
                work[2, k, j] += known[k, 1 + m] * flat[j, m] / 2 - back[joint + 1 + k, m] * cov[m, j]


@helper
def _add_diffuse(flat: Floats, mean: Floats, cov: Floats, known: Floats, work: Floats) -> None:
    size = len(known)
    for i in range(size):
        for j in range(size):
            mean[i] += flat[i, j] * known[j, 0]
            loose, scale = 0.0, 0.0
            for k in range(size):
                cov[i, j] += flat[i, k] * work[2, k, j] + flat[j, k] * work[2, k, i]
                term = flat[i, k] * known[k, 1 + size + j]
                loose, scale = loose + term, scale + abs(term)
            if abs(loose) > 1e-9 * scale:
                mean[i] = np.nan
