"""The Kalman filter for states that a comb drives. A row costs the square of the number of states.

The filter's table has a row for each state, with the covariance less the comb's stationary one. Further rows
move as a mean does, and are called tracks: one for each set of data, then one for each diffuse direction.
The states are the model's, then 1 and the channels, then the measurement errors, and then the comb.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from symssm.compiled.kernel import kernel
from symssm.compiled.lanes import WIDTH, vectors
from symssm.families.linear.augmented.jets import add_dot, add_rows, clear, copy, primitive, subtract_outer
from symssm.families.linear.kalman import PIN, SEEN
from symssm.support.arrays import Flags, Floats, Integers

SPENT = 1e-9  # of a variance: where earlier draws leave less than this, nothing is left to draw


class Layout(NamedTuple):
    """Where each kind of state ends."""

    states: int
    top: int  # those that have rows in a step's law
    drive: int
    errors: int
    size: int


class Piece(NamedTuple):
    """Consecutive rows. An array with one entry in place of one for each row serves them all."""

    laws: Floats  # as lines
    which: Integers  # each row's law
    firsts: Flags  # the rows that begin a series
    drive: Floats  # by row, the step's start or end, part and column
    errors: Floats  # by row, output, part and output
    design: Floats  # as lines, for each row and output
    marks: Integers
    values: Floats  # by row, output and track


class Output(NamedTuple):
    seen: Floats  # by row, output, then the variance and each track's prediction less its value, and part
    gains: Floats  # by row and output, for no rows unless recording, as for `tops`
    tops: Floats  # by row: the table's rows for the model's states and for the tracks, after the update


@kernel
def filter_rows(
    terms: Integers, layout: Any, piece: Any, flats: Integers, driven: int, drawing: bool, table: Floats,
    work: Floats, out: Any,
) -> None:  # fmt: skip
    """Only the first tracks are `driven` by the inputs. When `drawing`, the values are standard normals."""
    states, top, drive_end, error_end, size = layout
    laws, which, firsts, drive, errors, design, marks, values = piece
    seen, gains, tops = out
    parts, outputs = terms[-1, 0] + 1, marks.shape[1]
    rows = len(table) // parts
    first_flat, gain, spare = rows - len(flats), states, states + 1
    column, weight, floors = np.zeros((parts, rows + 1)), np.zeros((parts, 1)), np.zeros(outputs)
    decay = np.zeros((1, table.shape[1]))
    for row in range(len(which)):
        if firsts[row]:
            clear(terms, table, 0, rows)
            for j in range(len(flats)):
                table[(first_flat + j) * parts, flats[j]] = 1.0
        law = which[row] * (2 * top + 1)
        for j in range(size):
            decay[0, j] = laws[(law + 2 * top) * parts, j] if j >= error_end else 1.0 * (j < states)
        _set(table, size, driven, states, drive[min(row, len(drive) - 1), 0])
        _predict(terms, table, laws, law, decay, work, states, top, size)
        _set(table, size, driven, states, drive[min(row, len(drive) - 1), 1])
        for i in range(error_end - drive_end):
            _set(table, drive_end + i, 1, drive_end, errors[min(row, len(errors) - 1), i])

        first_output = min(row * outputs, len(design) // parts - outputs)
        for output in range(outputs if drawing else 0):
            floors[output] = 0.0
            for j in range(error_end):
                floors[output] += (
                    SPENT * design[(first_output + output) * parts, j] ** 2 * table[j * parts, j]
                )
        for output in range(outputs):
            mark, view = marks[row, output], first_output + output
            if mark != SEEN and mark != PIN:
                continue
            # `column` gets the output's covariance with each state, each track's error, and its variance.
            clear(terms, work, spare, 1)
            add_rows(terms, work, spare, design, view, table, 0, error_end)
            for part in range(parts):
                for j in range(rows + 1):
                    column[part, j] = work[spare * parts + part, j] if j < size else 0.0
            for track in range(size, rows):
                add_dot(terms, column, 0, track, design, view, table, track)
            add_dot(terms, column, 0, rows, design, view, work, spare)
            variance = column[0, rows]
            if drawing and mark == SEEN and not variance > max(floors[output], 0.0):
                continue
            for k in range(values.shape[2]):
                value = values[row, output, k]
                column[0, size + k] = (
                    -math.sqrt(abs(variance)) * value if drawing else column[0, size + k] - value
                )
            for k in range(seen.shape[2]):
                for part in range(parts):
                    seen[row, output, k, part] = column[part, size + k - 1 if k else rows]

            pivot = first_flat
            for track in range(first_flat, rows if mark == PIN else 0):
                pivot = track if abs(column[0, track]) > abs(column[0, pivot]) else pivot
            _invert(terms, column, pivot if mark == PIN else rows, weight)
            clear(terms, work, gain, 1)
            if mark == PIN:  # the limit of an update as the variance along the pivot grows without bound
                add_rows(terms, work, gain, weight, 0, table, pivot, 1)
                for part in range(parts):
                    weight[part, 0] = -column[part, rows]
                add_rows(terms, work, spare, weight, 0, work, gain, 1)
                subtract_outer(terms, table, size, work, gain, work, spare)
            else:
                add_rows(terms, work, gain, weight, 0, work, spare, 1)
            subtract_outer(terms, table, rows, column, 0, work, gain)
            clear(terms, table, pivot, 1 if mark == PIN else 0)
            for j in range(size if len(gains) else 0):
                gains[row, output, j] = work[gain * parts, j]
        for i in range(tops.shape[1] if len(tops) else 0):
            for j in range(tops.shape[2]):
                tops[row, i, j] = table[(i if i < states else size + i - states) * parts, j]


@primitive
def _set(table: Floats, first: int, rows: int, column: int, jets: Floats) -> None:
    for row in range(first, first + rows):
        for part in range(len(jets)):
            for j in range(jets.shape[1]):
                table[row * len(jets) + part, column + j] = jets[part, j]


@primitive
def _invert(terms: Integers, jets: Floats, j: int, out: Floats) -> None:
    out[0, 0] = w = 1 / jets[0, j]
    for t in range(2, len(terms), 2):
        part, a, b = terms[t, 0], terms[t, 1], terms[t, 2]
        if a == 0:
            out[part, 0] = -jets[b, j] * w * w
        else:
            out[part, 0] += 2 * (jets[a, j] * w) * (jets[b, j] * w) * w


@primitive
def _predict(
    terms: Integers,
    table: Floats,
    laws: Floats,
    law: int,
    decay: Floats,
    work: Floats,
    states: int,
    top: int,
    size: int,
) -> None:
    parts, entries, factors = terms[-1, 0] + 1, vectors(table), vectors(decay)
    copy(terms, work, 0, table, 0, states, 0.0)
    for i in range(states):
        add_rows(terms, work, i, laws, law + i, table, 0, size)
    for i in range(states):
        _carry(terms, table, i, work, i, laws, law, decay, states)
    copy(terms, table, 0, laws, law + top, states, 1.0)
    for track in range(size, len(table) // parts):
        copy(terms, work, 0, table, track, 1, 0.0)
        _carry(terms, table, track, work, 0, laws, law, decay, states)
    for v in range(table.shape[1] // WIDTH):
        for k in range(states, size):
            factor = decay[0, np.uint64(k)] * factors[0, v]
            for line in range(k * parts, (k + 1) * parts):
                entries[line, v] = factor * entries[line, v]
    for i in range(states):
        for part in range(parts):
            for k in range(i + 1, size):
                table[np.uint64(k * parts + part), np.uint64(i)] = table[
                    np.uint64(i * parts + part), np.uint64(k)
                ]


@primitive
def _carry(
    terms: Integers,
    out: Floats,
    o: int,
    source: Floats,
    s: int,
    laws: Floats,
    law: int,
    decay: Floats,
    states: int,
) -> None:
    """One row, through the transition."""
    parts, target, given, factors = terms[-1, 0] + 1, vectors(out), vectors(source), vectors(decay)
    for part in range(parts):
        for v in range(out.shape[1] // WIDTH):
            target[o * parts + part, v] = given[s * parts + part, v] * factors[0, v]
    for i in range(states):
        add_dot(terms, out, o, i, source, s, laws, law + i)
