"""Paths of the states given the data, by the simulation smoother of Durbin and Koopman (2002).

A path is the smoothed mean plus a draw of the smoother's error, whose law does not depend on the data. So the
model's noises are drawn, and sent through the recorded filter and back through the smoother. Only errors are
carried, which stay small however far the states wander, and many draws go side by side.
"""

from typing import Any

import numpy as np

from symssm.compiled.kernel import helper, kernel
from symssm.data.states import roots
from symssm.data.times import Times
from symssm.families.linear.kalman import DIFFUSE, FIRST, PIN, SEEN, SKIP
from symssm.families.linear.plan import Plan
from symssm.families.linear.recording import Recording, sampled
from symssm.support.arrays import Floats, Integers

BATCH = 2**21  # numbers drawn at a time, unless one path has more


def paths(plan: Plan, theta: Floats, wanted: Times | None, count: int, rng: np.random.Generator) -> Floats:
    recording = Recording.of(plan, theta, wanted)
    system, rows, filtered = recording.plan.system, recording.rows, recording.filtered
    stretch, (length, size) = rows.stretch, filtered.means.shape
    found, table, (_, start) = sampled(recording.plan, theta, stretch)
    steps, kinds = np.unique(stretch.steps, return_inverse=True)
    kinds[rows.edges[:-1]] = len(steps)
    noises = roots(np.concatenate([table.over(steps)[:, 1, :size, :size], start[None, :, :, 0, 0]]))[kinds]
    measured = roots(np.nan_to_num(system.errors(theta, stretch.inputs[1:])))
    model = (
        stretch.marks,
        stretch.phases,
        np.ascontiguousarray(found.design[:, :size, 0, 0]),
        system.integrates,
    )

    drawn = np.empty((count, length if wanted is None else len(wanted.times), plan.system.size))
    batch, outputs = max(1, BATCH // (length * size)), measured.shape[1]
    for part in np.split(drawn, range(batch, count, batch)):
        errors = noises @ rng.standard_normal((length, size, len(part)))
        innovations = measured @ rng.standard_normal((length, outputs, len(part)))
        _filter_errors(tuple(filtered), *model, errors, innovations)
        _smoother_errors(tuple(filtered), *model, errors, innovations)
        for lost, state, twin in recording.lost_levels():
            errors[lost, state] = errors[lost, twin]
        part[:] = errors[rows.shown, : plan.system.size].transpose(2, 0, 1)
    drawn += recording.laws(smooth=True).means
    return drawn


@kernel
def _filter_errors(
    filtered: Any, marks: Integers, phases: Integers, design: Floats, integrates: Integers, errors: Floats,
    innovations: Floats,
) -> None:  # fmt: skip
    """Turns the states' noises into the filter's errors, and those of the readings into its innovations."""
    _, _, _, moves, seen, flats, pivots, _ = filtered
    (length, size, count), outputs, slot = errors.shape, len(design), -1
    joint = np.zeros((size + outputs, count))  # the states, and then the outputs from last to first
    for row in range(length):
        slot += phases[row] & DIFFUSE != 0
        for i in range(size):
            for k in range(0 if phases[row] & FIRST else size):
                _add(moves[min(row, len(moves) - 1), i, k], errors[row - 1, k], errors[row, i])
            _copy(errors[row, i], joint[i])
        for output in range(outputs):
            _copy(innovations[row, output], joint[-1 - output])
            for k in range(size):
                _add(design[output, k], joint[k], joint[-1 - output])
        for output in range(outputs):
            at = size + outputs - 1 - output
            _copy(joint[at], innovations[row, output])
            if marks[row, output] in (SEEN, PIN):
                for i in range(at):
                    gain = _gain(seen, flats, pivots, marks[row, output], row, slot, output, at, i)
                    _add(-gain, joint[at], joint[i])
        for output in range(outputs):
            if integrates[output] >= 0 and marks[row, output] != SKIP:
                joint[integrates[output]].fill(0.0)
        for i in range(size):
            _copy(joint[i], errors[row, i])


@kernel
def _smoother_errors(
    filtered: Any, marks: Integers, phases: Integers, design: Floats, integrates: Integers, errors: Floats,
    innovations: Floats,
) -> None:  # fmt: skip
    """Takes from the filter's errors what later innovations show of them. `smoother.py` defines r and d."""
    _, _, covs, moves, seen, flats, pivots, turns = filtered
    (length, size, count), outputs, slot = errors.shape, len(design), len(flats)
    r, d, work = np.zeros((size + outputs, count)), np.zeros((size, count)), np.zeros((size, count))
    for row in range(length - 1, -1, -1):
        diffuse = phases[row] & DIFFUSE != 0
        slot -= diffuse
        for i in range(size):
            for k in range(size):
                _add(-covs[row, i, k], r[k], errors[row, i])
                if diffuse:
                    _add(-flats[slot, outputs, i, k], d[k], errors[row, i])
        for output in range(outputs):
            if integrates[output] >= 0 and marks[row, output] != SKIP:
                r[integrates[output]].fill(0.0)
        for output in range(outputs - 1, -1, -1):
            at, mark, innovation = size + outputs - 1 - output, marks[row, output], innovations[row, output]
            if mark in (SEEN, PIN):
                for i in range(at):
                    _add(-_gain(seen, flats, pivots, mark, row, slot, output, at, i), r[i], r[at])
            if mark == SEEN:
                _add(1 / seen[row, output, at], innovation, r[at])
            elif mark == PIN:
                flat, pivot = flats[slot, output, at], pivots[slot, output]
                for i in range(at + 1):
                    _add(-seen[row, output, i], r[i], innovation)
                d[pivot].fill(0.0)
                for k in range(size):
                    _add(-flat[k], d[k], innovation)
                _add(1 / flat[pivot], innovation, d[pivot])
        for output in range(outputs):
            for k in range(size):
                _add(design[output, k], r[-1 - output], r[k])
            r[-1 - output].fill(0.0)
        if phases[row] & FIRST:
            r.fill(0.0)
            d.fill(0.0)
            continue
        _transform(moves[min(row, len(moves) - 1)], True, r, work)
        if diffuse:
            _transform(turns[slot], False, d, work)


@helper(_nrt=False)
def _gain(
    seen: Floats,
    flats: Floats,
    pivots: Integers,
    mark: int,
    row: int,
    slot: int,
    output: int,
    at: int,
    i: int,
) -> float:
    """The weight of an output's innovation in the update of entry i of the joint law."""
    if mark == SEEN:
        return seen[row, output, i] / seen[row, output, at]
    return flats[slot, output, i, pivots[slot, output]] / flats[slot, output, at, pivots[slot, output]]


@helper(_nrt=False)
def _transform(matrix: Floats, transposed: bool, draws: Floats, work: Floats) -> None:
    for i in range(len(matrix)):
        _copy(draws[i], work[i])
        draws[i].fill(0.0)
    for i in range(len(matrix)):
        for k in range(len(matrix)):
            _add(matrix[k, i] if transposed else matrix[i, k], work[k], draws[i])


@helper(_nrt=False)
def _add(weight: float, source: Floats, target: Floats) -> None:
    for draw in range(len(source) if weight else 0):
        target[draw] += weight * source[draw]


@helper(_nrt=False)
def _copy(source: Floats, target: Floats) -> None:
    for draw in range(len(source)):
        target[draw] = source[draw]
