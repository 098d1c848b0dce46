"""Passes backwards over what the filter recorded: de Jong's smoother, and predictions from earlier rows."""

from typing import Any

import numpy as np

from symssm.compiled.kernel import helper, kernel
from symssm.families.linear.kalman import PIN, SEEN
from symssm.support.arrays import Floats, Integers

CANCELLED = 1e-9  # the share of a sum's terms that rounding may leave where they cancel


@kernel
def smooth_back(layout: Any, piece: Any, recorded: Any, pulls: Floats, precision: Floats) -> None:
    """Overwrites the states' columns of `tops` with the laws given all of the data.

    From piece to piece, `pulls` carries de Jong's r for each track, and `precision` his N.
    """
    states, top, _, _, size = layout
    laws, which, firsts, _, _, design, marks, _ = piece
    seen, gains, tops = recorded
    outputs, line, less = marks.shape[1], np.empty(size), np.empty((states, states))
    for row in range(len(which) - 1, -1, -1):
        for i in range(states):
            for k in range(len(pulls)):
                tops[row, states + k, i] += _dot(tops[row, i], pulls[k])
            for k in range(size):
                line[k] = _dot(tops[row, i], precision[k])
            for j in range(states):
                less[i, j] = _dot(tops[row, j], line)
        for i in range(states):
            for j in range(states):
                tops[row, i, j] -= less[i, j]
        for output in range(outputs - 1, -1, -1):
            if marks[row, output] == SEEN:
                view, gain = design[min(row * outputs, len(design) - outputs) + output], gains[row, output]
                weight = 1 / seen[row, output, 0, 0]
                for k in range(len(pulls)):
                    _add(pulls[k], -weight * seen[row, output, 1 + k, 0] - _dot(gain, pulls[k]), view)
                for k in range(size):
                    line[k] = _dot(gain, precision[k])
                weight += _dot(gain, line)
                for k in range(size):
                    _add(precision[k], weight * view[k] - line[k], view)
                    _add(precision[k], -view[k], line)
        law = which[row] * (2 * top + 1)
        for k in range(len(pulls)):
            _step_back(pulls[k], laws, law, layout, line)
        for _ in range(2):
            for k in range(size):
                _step_back(precision[k], laws, law, layout, line)
            for k in range(size):
                for j in range(k):
                    precision[k, j], precision[j, k] = precision[j, k], precision[k, j]
        if firsts[row]:
            pulls.fill(0.0)
            precision.fill(0.0)


@kernel
def forget(layout: Any, piece: Any, recorded: Any, origins: Integers, means: Floats, covs: Floats) -> None:
    """Takes out of the outputs' filtered laws what each reading since the row's origin has added.

    Those moves are independent of all that was known before them, so their variances add.
    """
    _, top, drive, _, size = layout
    laws, which, _, _, _, design, marks, _ = piece
    seen, gains, _ = recorded
    outputs = marks.shape[1]
    views, moves, line = np.empty((outputs, size)), np.empty(outputs), np.empty(size)
    for row in range(len(which)):
        for i in range(outputs):
            for j in range(size):
                views[i, j] = design[min(row * outputs, len(design) - outputs) + i, j] * (j < drive)
        for back in range(row, origins[row], -1):
            for output in range(outputs):
                mark, gain = marks[back, output], gains[back, output]
                for i in range(outputs if mark in (SEEN, PIN) else 0):
                    moves[i], scale = _dot(gain, views[i]), 0.0
                    for j in range(size if mark == PIN else 0):
                        scale += abs(gain[j] * views[i, j])
                    if mark == PIN and abs(moves[i]) > CANCELLED * scale:
                        means[row, i] = np.nan
                for i in range(outputs if mark == SEEN else 0):
                    means[row, i] += moves[i] * seen[back, output, 1, 0]
                    _add(covs[row, i], moves[i] * seen[back, output, 0, 0], moves)
            for i in range(outputs):
                _step_back(views[i], laws, which[back] * (2 * top + 1), layout, line)


@helper(_nrt=False, fastmath={"contract", "reassoc"})
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@helper(_nrt=False)
def _add(target: Floats, factor: float, source: Floats) -> None:
    for j in range(len(target)):
        target[j] += factor * source[j]


@helper(_nrt=False)
def _step_back(weights: Floats, laws: Floats, law: int, layout: Any, spare: Floats) -> None:
    """From weights on the states after a step, to those on the states before it."""
    states, top, _, errors, size = layout
    for j in range(states):
        spare[j] = weights[j]
    for j in range(states, size):
        weights[j] *= laws[law + 2 * top, j] if j >= errors else 0.0
    for i in range(states):
        _add(weights, spare[i], laws[law + i])
