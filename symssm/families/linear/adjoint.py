"""The Kalman filter in reverse: the log-likelihood's derivative in every number that the filter reads.

One pass back over the filter's tape gives them all, however many parameters there are. It is the smoother of
de Jong, used as in Koopman and Shephard (1992). With r and N the slope and the curvature of the later rows'
log-likelihood in the mean, its slope in the covariance is (r r' - N) / 2. So a step z = A x + noise gives
that slope for the noise's covariance, and r x' - N A P for A, where P is the filter's covariance of x, and
x its smoothed mean. On jets of order 1, the same pass gives the Hessian.

A derivative in a quantity is named for it: `d_design` is that in `design`.
"""

from typing import Any

from symssm.compiled.jets import constant, jets, value
from symssm.compiled.kernel import BARE, bare, helper
from symssm.compiled.packs import block, plus, release, zero, zeros
from symssm.families.linear.kalman import (
    CALM,
    DIFFUSE,
    FIRST,
    GENERAL,
    LOWER,
    PIN,
    SEEN,
    SKIP,
    Jets,
    Shape,
    clear,
    copy,
    is_calm,
    look_up,
    read_row,
    reciprocal,
    specialised,
    unpacked,
    weighed,
)
from symssm.families.linear.transitions import piece
from symssm.support.arrays import Flags, Floats, Integers


def adjoint_filter(known: Shape | None, count: int, order: int, diffuse: bool) -> Any:
    """As `kalman_filter`. It adds to `d_numbers` and `d_varying`, and its state holds N, r and d_flat.

    N rests as the covariance does, and so do its products, which are called losses.
    """
    special, room = known is not None, known.room if known else 0
    fixed: Any = tuple(known or ())
    varies = known is None or bool(known.inputs or len(known.varied))

    def reverse_rows(
        shape: Any, numbers: Floats, table: Any, rows: Any, begin: int, end: int, given: Floats,
        varying: Floats, state: Floats, kept_tape: Floats, d_numbers: Floats, d_varying: Floats,
        precision: float,
    ) -> None:  # fmt: skip
        size, outputs, width, inputs, weighs, pushed, moves, sees, evolves, timed, integrates, varied = (
            fixed if special else shape
        )
        (values, marks, steps, phases, lagged), (unit, levels, terms), joint = rows, table, size + outputs
        design, _, start, entries = unpacked(jets(numbers, count, order), size, outputs, width, inputs)
        d_design, d_errors, d_start, d_entries = unpacked(
            jets(d_numbers, count, order), size, outputs, width, inputs
        )
        by_row, d_by_row = jets(varying, count, order), jets(d_varying, count, order)
        carried, tape, top = jets(state, count, order), jets(kept_tape, count, order), len(kept_tape)

        r, n = zeros(joint, 1, design, room), zeros(joint, joint, design, room)
        mean, cov = zeros(joint, 1, design, room), zeros(joint, joint, design, room)
        gain, drive = zeros(joint, 1, design, room), zeros(width, 1, design, room)
        change, work = zeros(size, width, design, room), zeros(joint, width, design, room)
        channels, errors = zeros(inputs, 1, design, room), zeros(outputs, outputs, design, room)
        d_change, d_noise = zeros(size, width, design, room), zeros(size, size, design, room)
        d_drive, d_channels = zeros(width, 1, design, room), zeros(inputs, 1, design, room)
        change_loss, noise_loss = zeros(size, size, design, room), zeros(size, size, design, room)
        design_loss, earlier = zeros(outputs, size, design, room), zeros(size + 1, 1, design, room)
        predicted = zeros(size, size, design, room)
        if diffuse:
            flat, d_flat = zeros(joint, size, design, room), zeros(joint, size, design, room)
            spare = zeros(size, size, design, room)
            copy(block(carried, size * (size + 1), size), d_flat, size, size)
        copy(carried, n, size, LOWER)
        copy(block(carried, size, size + 1), r, size, 1)
        length, first, degree, fraction, calm, loaded, below = 0.0, 0, 0, 1.0, 0, 0, 0

        for row in range(end - 1, begin - 1, -1):
            phase, here, top = phases[row], row - begin + 1, top - 1
            note, unpinned = int(value(tape[top, 0])), diffuse and phase & DIFFUSE != 0
            taped = note >= 0  # then it counts the pieces, and otherwise says where the covariances lie
            if not taped and note != loaded:
                below = _pop(tape, _pop(tape, -note, predicted, 0, size, LOWER), cov, 0, joint, LOWER)
            calm, loaded = 0 if taped else calm + 1, note
            moving = calm < CALM
            if varies:
                read_row(given, by_row, here, varied, channels, errors, inputs)
            for output in range(outputs):
                if integrates[output] >= 0 and marks[row, output] != SKIP:
                    clear(r, n, integrates[output], size)
                    if diffuse:
                        _blank(d_flat, integrates[output], size)

            # Back through each output's update, and then from the outputs to the states.
            if diffuse and unpinned:
                top = _pop(tape, top, flat, size, joint, size)
            top = _pop(tape, _pop(tape, top, cov, size, joint * taped, LOWER), mean, size, joint, 1)
            for at in range(size, joint):
                output = joint - 1 - at
                mark, innovation = marks[row, output], constant(mean, values[row, output]) - mean[at, 0]
                if diffuse and unpinned:
                    _blank(d_flat, at, size)
                if mark == SEEN:
                    weight = reciprocal(cov[at, at])
                    for i in range(at):
                        gain[i, 0] = weight * cov[at, i]
                    _pull_back(r, n, gain, weight * innovation, weight, at, moving)
                elif diffuse and mark == PIN:
                    top = _pop(tape, top, gain, 0, at + 1, 1)
                    _unpin(r, n, cov, flat, d_flat, gain, innovation, at, size)
                    _pull_back(r, n, gain, zero(r), zero(r), at, True)
                else:
                    clear(r, n, at, at + 1)
            _fold(r, n, design, work, sees, moving, size, joint)
            _to_offsets(r, design, channels, d_design, d_channels, sees, size, joint, inputs)
            _to_errors(r, n, d_errors, d_by_row, here, varied, size, joint)
            if weighs:
                top = _pop(tape, _pop(tape, top, predicted, 0, size * taped, LOWER), mean, 0, size, 1)
                _smooth(mean, predicted, r, size)
                _to_design(r, mean, predicted, work, design_loss, d_design, sees, moving, size, joint)
            if diffuse and unpinned:
                top = _pop(tape, top - size, flat, 0, size, size)
                _fold_flat(flat, d_flat, design, d_design, size, joint)
                top = _pop(tape, top, spare, 0, size, size)
                _unbase(flat, d_flat, spare, work, block(tape, top + 2 * size * size, 1), size)
            if calm and moving:
                calm *= is_calm(n, earlier, precision / (row + 1), size)
            if varies and pushed:
                for i in range(size):
                    d_by_row[here, len(varied) + i] += r[i, 0]

            # Back over the pieces of the step.
            for _ in range(note if taped else 1):
                top -= 1
                if value(tape[top, 0]) != length:
                    _to_table(d_change, d_noise, d_entries, first, degree, fraction, moves, size, width)
                    level, length = piece(value(tape[top, 0]), unit, levels)
                    first, degree = (0, terms) if level < 0 else (2 * width * (terms + level), 1)
                    fraction = min(length / unit, 1.0)
                    look_up(change, entries, first, degree, fraction, moves, size, width)
                if diffuse and unpinned:
                    top = _pop(tape, top, flat, 0, size, size)
                    _retreat_flat(flat, d_flat, change, d_change, work, moves, size)
                top = _pop(tape, _pop(tape, top, cov, 0, size * taped, LOWER), drive, 0, width, 1)
                if varies:
                    _retreat_channels(
                        r,
                        change,
                        drive,
                        d_drive,
                        entries,
                        d_entries,
                        first,
                        work,
                        moves,
                        evolves,
                        size,
                        width,
                        inputs,
                    )
                if moving:
                    copy(n, noise_loss, size, LOWER)
                    _retreat_curvature(n, change, cov, work, change_loss, moves, size)
                copy(r, gain, size, 1)
                _retreat(r, change, gain, moves, size)
                _smooth(drive, cov, r, size)
                _to_transition(gain, drive, change_loss, noise_loss, d_change, d_noise, moves, size, width)

            if top == -note and not taped:
                top = below
            if phase & FIRST:
                _to_start(r, n, start[0], channels, d_start, d_channels, size, inputs)
                if diffuse:
                    for i in range(size):
                        for j in range(size):
                            d_start[2][i, j] += d_flat[i, j]
                        _blank(d_flat, i, size)
            if varies:
                _to_channels(
                    d_drive,
                    d_channels,
                    d_by_row,
                    here,
                    varied,
                    timed,
                    lagged,
                    steps[row],
                    size,
                    width,
                    inputs,
                )

        _to_table(d_change, d_noise, d_entries, first, degree, fraction, moves, size, width)
        copy(n, carried, size, LOWER)
        copy(r, block(carried, size, size + 1), size, 1)
        if diffuse:
            copy(d_flat, block(carried, size * (size + 1), size), size, size)
        release()

    return specialised(reverse_rows, compact=not special, **BARE)


@bare
def _pop(tape: Jets, top: int, matrix: Jets, first: int, stop: int, columns: int) -> int:
    """Undoes `push`."""
    for i in range(stop - 1, first - 1, -1):
        for j in range(i if columns == LOWER else columns - 1, -1, -1):
            top -= 1
            matrix[i, j] = tape[top, 0]
    return top


@bare
def _blank(matrix: Jets, row: int, columns: int) -> None:
    for j in range(columns):
        matrix[row, j] = zero(matrix)


@bare
def _pull_back(r: Jets, n: Jets, gain: Jets, slope: Any, curvature: Any, at: int, moving: bool) -> None:
    """Through an update by an output whose own term has this slope and curvature in its mean."""
    pull = zero(r)
    for i in range(at):
        pull = plus(pull, gain[i, 0], r[i, 0])
    r[at, 0] = slope - pull
    if moving:
        for i in range(at):
            x = zero(r)
            for j in range(at):
                x = plus(x, n[max(i, j), min(i, j)], gain[j, 0])
            n[at, i], curvature = -1.0 * x, plus(curvature, x, gain[i, 0])
        n[at, at] = curvature


@bare
def _unpin(
    r: Jets, n: Jets, cov: Jets, flat: Jets, d_flat: Jets, gain: Jets, innovation: Any, at: int, size: int
) -> None:
    """A pin's gain is a ratio of the diffuse directions, and also removes one from the others."""
    pivot = int(value(gain[at, 0]))
    weight, pull = reciprocal(flat[at, pivot]), innovation
    for i in range(at):
        cov[at, i] = gain[i, 0] * cov[at, at] - cov[at, i]
        pull = plus(pull, r[i, 0], cov[at, i])
    for i in range(at):
        d_gain = r[i, 0] * pull
        for j in range(at):
            d_gain -= n[max(i, j), min(i, j)] * cov[at, j]
        d_flat[i, pivot] = zero(r)
        for j in range(size):
            d_gain -= d_flat[i, j] * flat[at, j]
        d_flat[i, pivot] = weight * d_gain
        for j in range(size):
            d_flat[at, j] -= gain[i, 0] * d_flat[i, j]


@bare
def _fold(
    r: Jets, n: Jets, design: Jets, work: Jets, sees: Integers, moving: bool, size: int, joint: int
) -> None:
    """From the outputs to the states that they weigh. `work` keeps the outputs' rows of N (I; design)."""
    for at in range(size, joint):
        for k in range(size):
            r[k, 0] = weighed(r[k, 0], design[joint - 1 - at, k], r[at, 0], sees[joint - 1 - at, k])
    if moving:
        for at in range(size, joint):
            for k in range(size):
                x = n[at, k]
                for other in range(size, joint):
                    output, y = joint - 1 - other, n[max(at, other), min(at, other)]
                    x = weighed(x, design[output, k], y, sees[output, k])
                work[at, k] = x
        for at in range(size, joint):
            output = joint - 1 - at
            for i in range(size):
                for j in range(i + 1):
                    x = weighed(n[i, j], design[output, i], work[at, j], sees[output, i])
                    n[i, j] = weighed(x, design[output, j], n[at, i], sees[output, j])


@bare
def _to_offsets(
    r: Jets, design: Jets, channels: Jets, d_design: Jets, d_channels: Jets, sees: Integers, size: int,
    joint: int, inputs: int,
) -> None:  # fmt: skip
    for output in range(joint - size):
        slope = r[joint - 1 - output, 0]
        if sees[output, size] == GENERAL:
            d_design[output, size] += slope
        for c in range(inputs):
            k = size + 1 + c
            d_channels[c, 0] = weighed(d_channels[c, 0], design[output, k], slope, sees[output, k])
            if sees[output, k] == GENERAL:
                d_design[output, k] = plus(d_design[output, k], slope, channels[c, 0])


@bare
def _to_errors(
    r: Jets, n: Jets, d_errors: Jets, d_by_row: Jets, here: int, varied: Integers, size: int, joint: int
) -> None:
    """The filter reads the upper triangle. An entry that is given by row has no derivatives in `errors`."""
    for at in range(size, joint):
        for other in range(size, at + 1):
            i, j = joint - 1 - at, joint - 1 - other
            x = (0.5 if i == j else 1.0) * (r[at, 0] * r[other, 0] - n[at, other])
            d_errors[i, j] += x
            for k in range(len(varied)):
                if varied[k, 0] == i and varied[k, 1] == j:
                    d_by_row[here, k] += x


@bare
def _smooth(mean: Jets, cov: Jets, r: Jets, size: int) -> None:
    for i in range(size):
        x = mean[i, 0]
        for j in range(size):
            x = plus(x, cov[max(i, j), min(i, j)], r[j, 0])
        mean[i, 0] = x


@bare
def _to_design(
    r: Jets, smoothed: Jets, cov: Jets, work: Jets, loss: Jets, d_design: Jets, sees: Integers, moving: bool,
    size: int, joint: int,
) -> None:  # fmt: skip
    for at in range(size, joint):
        output = joint - 1 - at
        for k in range(size):
            if sees[output, k] == GENERAL:
                if moving:
                    loss[output, k] = _row_times(work, at, cov, k, size)
                d_design[output, k] = plus(d_design[output, k] - loss[output, k], r[at, 0], smoothed[k, 0])


@bare
def _row_times(matrix: Jets, row: int, cov: Jets, column: int, size: int) -> Any:
    x = zero(cov)
    for j in range(size):
        x = plus(x, matrix[row, j], cov[max(j, column), min(j, column)])
    return x


@bare
def _fold_flat(flat: Jets, d_flat: Jets, design: Jets, d_design: Jets, size: int, joint: int) -> None:
    for at in range(size, joint):
        output = joint - 1 - at
        for k in range(size):
            for j in range(size):
                d_flat[k, j] = plus(d_flat[k, j], design[output, k], d_flat[at, j])
                d_design[output, k] = plus(d_design[output, k], d_flat[at, j], flat[k, j])


@helper(compact=True, **BARE)
def _unbase(flat: Jets, d_flat: Jets, turn: Jets, work: Jets, pivots: Jets, size: int) -> None:
    """Through the echelon form, in which the pivots' rows are constant."""
    copy(d_flat, work, size, size)
    for j in range(size):
        pivot = int(value(pivots[j, 0]))
        for k in range(size):
            for i in range(size if pivot >= 0 and value(pivots[k, 0]) >= 0 else 0):
                work[pivot, k] -= flat[i, j] * d_flat[i, k]
    for i in range(size):
        for j in range(size):
            x = zero(flat)
            for k in range(size):
                x = plus(x, work[i, k], turn[j, k])
            d_flat[i, j] = x


@bare
def _to_table(
    d_change: Jets, d_noise: Jets, d_entries: Jets, first: int, degree: int, fraction: float, moves: Flags,
    size: int, width: int,
) -> None:  # fmt: skip
    """Moves what has gathered for one length of piece to the terms of its series."""
    power = 1.0
    for term in range(degree):
        power, at = power * fraction, first + 2 * width * term
        for i in range(size):
            for j in range(width):
                if moves[i, j]:
                    d_entries[at + i, j] = plus(d_entries[at + i, j], power, d_change[i, j])
            for j in range(i + 1):
                share = power / 2 if i == j else power
                d_entries[at + width + i, j] = plus(d_entries[at + width + i, j], share, d_noise[i, j])
    for i in range(size):
        _blank(d_change, i, width)
        _blank(d_noise, i, i + 1)


@bare
def _retreat_flat(
    flat: Jets, d_flat: Jets, change: Jets, d_change: Jets, work: Jets, moves: Flags, size: int
) -> None:
    copy(d_flat, work, size, size)
    for i in range(size):
        for k in range(size):
            for j in range(size if moves[i, k] else 0):
                d_flat[k, j] = plus(d_flat[k, j], change[i, k], work[i, j])
                d_change[i, k] = plus(d_change[i, k], work[i, j], flat[k, j])


@bare
def _retreat_channels(
    r: Jets, change: Jets, drive: Jets, d_drive: Jets, entries: Jets, d_entries: Jets, first: int, work: Jets,
    moves: Flags, evolves: Flags, size: int, width: int, inputs: int,
) -> None:  # fmt: skip
    """Through the states' move and the channels' own. After a step's last piece, d_drive is 0."""
    copy(d_drive, block(work, 0, 1), width, 1)
    for k in range(size, width):
        x = d_drive[k, 0]
        for c in range(inputs):
            if evolves[c, k]:
                at, later = first + size + 1 + c, work[0, size + 1 + c]
                x, d_entries[at, k] = (
                    plus(x, entries[at, k], later),
                    plus(d_entries[at, k], later, drive[k, 0]),
                )
        for i in range(size):
            if moves[i, k]:
                x = plus(x, change[i, k], r[i, 0])
        d_drive[k, 0] = x


@bare
def _retreat_curvature(
    n: Jets, change: Jets, cov: Jets, work: Jets, loss: Jets, moves: Flags, size: int
) -> None:
    """With T = I + change: loss <- N T cov, and N <- T' N T."""
    for i in range(size):
        for j in range(size):
            x = n[max(i, j), min(i, j)]
            for k in range(size):
                if moves[k, j]:
                    x = plus(x, n[max(i, k), min(i, k)], change[k, j])
            work[i, j] = x
    for i in range(size):
        for j in range(size):
            if moves[i, j]:
                loss[i, j] = _row_times(work, i, cov, j, size)
        for j in range(i + 1):
            x = work[i, j]
            for k in range(size):
                if moves[k, i]:
                    x = plus(x, change[k, i], work[k, j])
            n[i, j] = x


@bare
def _retreat(r: Jets, change: Jets, later: Jets, moves: Flags, size: int) -> None:
    for k in range(size):
        x = later[k, 0]
        for i in range(size):
            if moves[i, k]:
                x = plus(x, change[i, k], later[i, 0])
        r[k, 0] = x


@bare
def _to_transition(
    later: Jets, smoothed: Jets, change_loss: Jets, noise_loss: Jets, d_change: Jets, d_noise: Jets,
    moves: Flags, size: int, width: int,
) -> None:  # fmt: skip
    for i in range(size):
        for k in range(width):
            if moves[i, k]:
                x = d_change[i, k] - change_loss[i, k] if k < size else d_change[i, k]
                d_change[i, k] = plus(x, later[i, 0], smoothed[k, 0])
        for j in range(i + 1):
            d_noise[i, j] = plus(d_noise[i, j] - noise_loss[i, j], later[i, 0], later[j, 0])


@bare
def _to_start(
    r: Jets, n: Jets, weights: Jets, channels: Jets, d_start: Any, d_channels: Jets, size: int, inputs: int
) -> None:
    """Nothing reaches the series before."""
    d_mean, d_cov, _ = d_start
    for i in range(size - 1, -1, -1):
        d_mean[i, 0] += r[i, 0]
        for c in range(inputs):
            d_mean[i, 1 + c] = plus(d_mean[i, 1 + c], r[i, 0], channels[c, 0])
            d_channels[c, 0] = plus(d_channels[c, 0], r[i, 0], weights[i, 1 + c])
        for j in range(i + 1):
            d_cov[i, j] += (0.5 if i == j else 1.0) * (r[i, 0] * r[j, 0] - n[i, j])
        clear(r, n, i, i + 1)


@bare
def _to_channels(
    d_drive: Jets, d_channels: Jets, d_by_row: Jets, here: int, varied: Integers, timed: Flags, lagged: bool,
    step: float, size: int, width: int, inputs: int,
) -> None:  # fmt: skip
    """Back through the hold, to the channels that have derivatives on this row and the one before."""
    for k in range(len(varied)):
        c = varied[k, 0]
        if varied[k, 1] < 0:
            sloped = width > size + 1 + inputs and step > 0
            d_slope = 1 / step * d_drive[size + 1 + inputs + c, 0] if sloped else zero(d_drive)
            d_by_row[here, k] += d_channels[c, 0] + d_slope
            d_by_row[here if lagged and not timed[c] else here - 1, k] += d_drive[size + 1 + c, 0] - d_slope
    for k in range(width):
        d_drive[k, 0] = zero(d_drive)
    for c in range(inputs):
        d_channels[c, 0] = zero(d_drive)
