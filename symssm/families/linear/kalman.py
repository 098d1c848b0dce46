"""The Kalman filter for any steps, gaps and inputs, on jets.

Outputs are taken one at a time, and a diffuse start is exact (Koopman and Durbin, 2000). The joint law holds
the states and then the outputs, last to first, and only the lower triangle of its covariance is kept.

The one source is compiled either for all models, whose Shape it then reads as it runs, or for one Shape,
whose loops LLVM then unrolls. Both give the same result to the last bit.
"""

import math
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from symssm.compiled.jets import constant, differ, jets, plus_outer, through, value
from symssm.compiled.kernel import BARE, bare, helper, kernel
from symssm.compiled.packs import block, plus, release, series, zero, zeros
from symssm.families.linear.transitions import piece
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.sources import digest, stamp

# A value is:
SKIP = 0  # missing
SEEN = 1
PIN = 2  # conditioned on, since it fixes a diffuse direction
RESTART = 3  # no observation, but its integrated output starts again from 0

# A row may be both:
FIRST = 1  # of a series
DIFFUSE = 2  # at or before its series' last pin

# An output's weight on a state is 0, or:
ONE = 1
GENERAL = 2

# The counters that a pass keeps: the last slot of the recording that a diffuse row has filled, the length of
# the tape, and the observations whose slopes are kept. Two numbers for each state follow, as scratch.
SLOT, TOP, KEPT, SCRATCH = range(4)

FADES = (0.0, 0.97)  # how fast two running sums forget innovations: white ones are correlated with neither
CALM = 4  # rows without change before the covariance rests, since an oscillating change passes through 0
FAINTEST = 1e-60  # what is left of a diffuse direction that a long step has all but erased
CANCELLED = 1e-11  # an entry of a diffuse direction that a pin shrinks below this share is rounding
LOWER = -1  # as a number of columns: those up to the diagonal

Jets = Any  # a matrix of jets, which exists only inside a kernel
inlined = helper(inline="always")  # before LLVM sees it, so that every loop has a constant length
_compiled: dict[str, Any] = {}


class Shape(NamedTuple):
    """All that the filter knows of a model but its numbers. The generated module explains most fields."""

    size: int
    outputs: int
    width: int
    inputs: int
    weighs: bool  # whether any output has a general weight on a state
    pushed: bool  # whether each row adds a given move to the states
    moves: Flags
    sees: Integers
    evolves: Flags
    timed: Flags
    integrates: Integers
    varied: Integers  # the entries that are given as jets on every row: of the errors, or (channel, -1)

    @property
    def room(self) -> int:
        """The entries of the filter's largest matrix."""
        return (self.size + self.outputs) * max(self.size + self.outputs, self.width)


def specialised(function: Callable[..., Any], **options: Any) -> Any:
    """A closure as a kernel, named for the constants that it encloses, so that models alike share it."""
    facts = [_plain(cell.cell_contents) for cell in function.__closure__ or ()]
    name = f"{function.__name__}_{digest(repr(facts).encode())}"
    return _compiled.get(name) or _compiled.setdefault(name, kernel(function, name=name, **options))


def _plain(fact: Any) -> Any:
    if isinstance(fact, ModuleType):
        return stamp(Path(str(fact.__file__)))
    return [*map(_plain, fact)] if isinstance(fact, tuple) else np.array(fact).tolist()


def kalman_filter(known: Shape | None, count: int, order: int, diffuse: bool, recording: bool) -> Any:
    """The filter for one Shape or for all, on jets of `count` directions. `GeneralFilter` calls it.

    While rows are alike, the covariance rests once its change, kept up to the end, is below the `precision`.
    A `recording` filter fills in a `FilterOutput`. Any other adds to the log-likelihood and the correlations.
    If the `tape` has room, it fills that for adjoint.py. If not, it adds to the information, or leaves the
    `slopes` whose products that is, if there is room for them.
    """
    special, room = known is not None, known.room if known else 0
    fixed: Any = tuple(known or ())
    varies = known is None or bool(known.inputs or len(known.varied))
    tapes, informs = order < 2 and not recording, order == 1 and count > 0

    def filter_rows(
        shape: Any, numbers: Floats, table: Any, rows: Any, begin: int, end: int, given: Floats,
        varying: Floats, state: Floats, counters: Integers, out: Any, precision: float,
    ) -> None:  # fmt: skip
        size, outputs, width, inputs, weighs, pushed, moves, sees, evolves, timed, integrates, varied = (
            fixed if special else shape
        )
        (values, marks, steps, phases, lagged), (unit, levels, terms), joint = rows, table, size + outputs
        design, errors_given, start, entries = unpacked(
            jets(numbers, count, order), size, outputs, width, inputs
        )
        carried, by_row = jets(state, count, order), jets(varying, count, order)
        if recording:
            means, covs, transitions, seen, flats, pivots, turns = out
            moved = zeros(size, size, design, room)
        else:
            sums, correlations, squares, kept_slopes, kept_tape = out
            total, information = jets(sums, count, order), jets(squares, count, 2)
            slopes, tape = jets(kept_slopes, count, order), jets(kept_tape, count, order)
            taping, loglik = tapes and len(kept_tape) > 0, zero(design)

        mean, cov = zeros(joint, 1, design, room), zeros(joint, joint, design, room)
        change, noise = zeros(size, width, design, room), zeros(size, size, design, room)
        drive = zeros(width, 1, design, room)  # the mean, then 1, the channels and their slopes
        channels, before = zeros(inputs, 1, design, room), zeros(inputs, 1, design, room)
        work, errors = zeros(joint, width, design, room), zeros(outputs, outputs, design, room)
        predicted = zeros(size, size, design, room)  # the covariance, as it was when it last moved
        # The last variances of the states and of the outputs, and the rows since any changed.
        earlier, calm = zeros(joint + 1, 1, design, room), 0
        if diffuse:
            flat = zeros(joint, size, design, room)  # directions in which the law is still diffuse
            turn, gain = zeros(size, size, design, room), zeros(joint, 1, design, room)
            copy(block(carried, size * (size + 1), size), flat, size, size)
        slot, top, kept = counters[SLOT], counters[TOP], counters[KEPT]
        length, first, scale, rested = 0.0, 0, 1.0, 0
        copy(carried, cov, size, LOWER)
        copy(block(carried, size, size + 1), mean, size, 1)
        copy(errors_given, errors, outputs, outputs)
        drive[size, 0] = constant(design, 1.0)
        if varies:
            read_row(given, by_row, 0, varied, channels, errors, inputs)

        for row in range(begin, end):
            phase, remaining, pieces = phases[row], steps[row], 0
            if varies:
                copy(channels, before, inputs, 1)
                read_row(given, by_row, row - begin + 1, varied, channels, errors, inputs)
                _hold(drive, channels, before, timed, lagged, remaining, size, width, inputs)
            unpinned = diffuse and phase & DIFFUSE != 0
            alike = precision > 0 and phase == 0 and remaining == length > 0
            for output in range(outputs):
                alike &= marks[row, output] == SEEN
            calm = calm + 1 if alike else 0
            moving = calm < CALM
            if tapes and taping and calm == CALM:  # the rows that rest share one copy of the covariances
                rested = top = push(tape, push(tape, top, cov, 0, joint, LOWER), predicted, 0, size, LOWER)
            if recording:
                slot += unpinned
                _identity(moved, size)
            if phase & FIRST:
                _begin(mean, cov, start, channels, size, inputs)
                if diffuse:
                    copy(start[2], flat, size, size)
            if diffuse and unpinned:
                _find_live(flat, integrates, counters, size)

            # Predict, over the pieces that make up the step.
            while remaining > 0:
                if remaining != length:
                    level, wanted = piece(remaining, unit, levels)
                    if wanted != length:
                        length, first = wanted, 0 if level < 0 else 2 * width * (terms + level)
                        degree, fraction = terms if level < 0 else 1, min(length / unit, 1.0)
                        look_up(change, entries, first, degree, fraction, moves, size, width)
                        _look_up_noise(noise, entries, first, degree, fraction, size, width)
                remaining, pieces = remaining - length, pieces + 1
                copy(mean, drive, size, 1)
                if tapes and taping:
                    top = push(tape, push(tape, top, drive, 0, width, 1), cov, 0, size * moving, LOWER)
                    if diffuse and unpinned:
                        top = push(tape, top, flat, 0, size, size)
                    tape[top, 0], top = constant(tape, length), top + 1
                _predict_mean(mean, change, drive, moves, size, width)
                if moving:
                    _predict_cov(cov, change, noise, work, moves, size)
                if varies and remaining > 0:  # so this piece was a whole entry of the table
                    _advance_channels(drive, entries, first, before, evolves, size, width, inputs)
                if diffuse and unpinned:
                    _advance(flat, change, work, moves, size)
                if recording:
                    _advance(moved, change, work, moves, size)
            if varies and pushed:
                for i in range(size):
                    mean[i, 0] += by_row[row - begin + 1, len(varied) + i]
            if diffuse and unpinned:
                directions = block(carried, size * (size + 1), size)
                copy(flat, directions, size, size)  # which leaves `flat` free to stay in registers
                _rebase(directions, turn, integrates, counters, size)
                copy(directions, flat, size, size)
                if recording:
                    _record(turns[slot], turn, size, size)
                if tapes and taping:
                    top = push(tape, push(tape, top, turn, 0, size, size), flat, 0, size, size)
                    for j in range(size):
                        tape[top, 0], top = constant(tape, counters[SCRATCH + j]), top + 1
            if tapes and taping and weighs:
                if moving:
                    copy(cov, predicted, size, LOWER)
                top = push(tape, push(tape, top, mean, 0, size, 1), predicted, 0, size * moving, LOWER)

            # Extend the law to the outputs, and condition on each in turn.
            for at in range(size, joint):
                output = joint - 1 - at
                observed = marks[row, output] == SEEN or marks[row, output] == PIN
                _extend(mean, cov, design, errors, channels, sees, at, observed, moving, size, joint, inputs)
                if diffuse and unpinned:
                    _extend_flat(flat, design, at, output, observed, size)
            if alike and moving:
                calm *= is_calm(cov, earlier, precision / (len(steps) - row), joint)
            for output in range(outputs):
                at, mark = joint - 1 - output, marks[row, output]
                innovation, variance = constant(mean, values[row, output]) - mean[at, 0], cov[at, at]
                if recording:
                    seen[row, output, joint] = value(innovation)
                    for j in range(at + 1):
                        seen[row, output, j] = value(cov[at, j])
                if mark == SEEN:
                    w, weight = 1 / value(variance), reciprocal(variance)
                    weighted = weight * innovation
                    if not recording:
                        logarithm, scale = _fold_logarithm(scale, w)
                        loglik += plus(through(variance, -logarithm, w, -w * w), weighted, innovation)
                        if order:
                            root = math.sqrt(w)
                            _correlate(value(innovation) * root, output, correlations)
                        if informs and not taping:
                            x, y = root * innovation, math.sqrt(0.5) * w * variance
                            if len(kept_slopes):
                                slopes[kept, 0], slopes[kept, 1], kept = x, y, kept + 1
                            else:
                                information[0, 0] = plus_outer(plus_outer(information[0, 0], x), y)
                    _update(mean, cov, weighted, weight, at, moving)
                elif diffuse and mark == PIN:  # it adds nothing to the likelihood
                    pivot = _largest(flat, at, size)
                    if recording:
                        pivots[slot, output] = pivot
                        _record(flats[slot, output], flat, at + 1, size)
                    _pin(mean, cov, flat, gain, innovation, at, pivot, size, recording)
                    if tapes and taping:
                        gain[at, 0] = constant(gain, pivot)
                        top = push(tape, top, gain, 0, at + 1, 1)
            if tapes and taping:
                top = push(tape, push(tape, top, mean, size, joint, 1), cov, size, joint * moving, LOWER)
                if diffuse and unpinned:
                    top = push(tape, top, flat, size, joint, size)
                tape[top, 0], top = constant(tape, pieces if moving else -rested), top + 1

            for output in range(outputs):
                if integrates[output] >= 0 and marks[row, output] != SKIP:
                    clear(mean, cov, integrates[output], size)
                    if diffuse:
                        for j in range(size):
                            flat[integrates[output], j] = zero(flat)
            if recording:
                for i in range(size):
                    means[row, i] = value(mean[i, 0])
                    for j in range(size):
                        covs[row, i, j] = value(cov[max(i, j), min(i, j)])
                        if not phase & FIRST:
                            transitions[min(row, len(transitions) - 1), i, j] = value(moved[i, j])
                if diffuse and unpinned:
                    _record(flats[slot, outputs], flat, size, size)

        if not recording:
            total[0, 0] -= 0.5 * (loglik - constant(total, math.log(scale)))
        for i in range(size):
            carried[i, size] = mean[i, 0]
            for j in range(size):
                carried[i, j] = cov[max(i, j), min(i, j)]
        if diffuse:
            copy(flat, block(carried, size * (size + 1), size), size, size)
        counters[SLOT], counters[TOP], counters[KEPT] = slot, top, kept
        release()

    return specialised(filter_rows, compact=not special, **BARE)


@bare
def unpacked(numbers: Jets, size: int, outputs: int, width: int, inputs: int) -> Any:
    """From one column: the design, the errors, the start's mean, covariance and directions, and the table."""
    errors = outputs * (size + 1 + inputs)
    mean = errors + outputs * outputs
    cov = mean + size * (1 + inputs)
    start = (
        block(numbers, mean, 1 + inputs),
        block(numbers, cov, size),
        block(numbers, cov + size * size, size),
    )
    table = block(numbers, cov + 2 * size * size, width)
    return block(numbers, 0, size + 1 + inputs), block(numbers, errors, outputs), start, table


@bare
def read_row(
    given: Floats, by_row: Jets, row: int, varied: Integers, channels: Jets, errors: Jets, inputs: int
) -> None:
    for c in range(inputs):
        channels[c, 0] = constant(channels, given[row, c])
    for k in range(len(varied)):
        if varied[k, 1] < 0:
            channels[varied[k, 0], 0] = by_row[row, k]
        else:
            errors[varied[k, 0], varied[k, 1]] = by_row[row, k]


@bare
def _hold(
    drive: Jets, channels: Jets, before: Jets, timed: Flags, lagged: bool, step: float, size: int, width: int,
    inputs: int,
) -> None:  # fmt: skip
    """The channels at the start of a step, and under a linear hold their slopes."""
    for c in range(inputs):
        drive[size + 1 + c, 0] = held = channels[c, 0] if lagged and not timed[c] else before[c, 0]
        if width > size + 1 + inputs:
            drive[size + 1 + inputs + c, 0] = 1 / step * (channels[c, 0] - held)


@bare
def _begin(mean: Jets, cov: Jets, start: Any, channels: Jets, size: int, inputs: int) -> None:
    for i in range(size):
        x = start[0][i, 0]
        for c in range(inputs):
            x = plus(x, start[0][i, 1 + c], channels[c, 0])
        mean[i, 0] = x
    copy(start[1], cov, size, LOWER)


@bare
def look_up(
    change: Jets, entries: Jets, first: int, degree: int, fraction: float, moves: Flags, size: int, width: int
) -> None:
    """The transition over a piece, from `degree` terms of the table."""
    for i in range(size):
        for j in range(width):
            if moves[i, j]:
                change[i, j] = series(entries, first + i, j, 2 * width, degree, fraction)


@bare
def _look_up_noise(
    noise: Jets, entries: Jets, first: int, degree: int, fraction: float, size: int, width: int
) -> None:
    for i in range(size):
        for j in range(i + 1):
            noise[i, j] = series(entries, first + width + i, j, 2 * width, degree, fraction)


@bare
def _predict_mean(mean: Jets, change: Jets, drive: Jets, moves: Flags, size: int, width: int) -> None:
    for i in range(size):
        x = change[i, size]
        for k in range(width):
            if moves[i, k] and k != size:
                x = plus(x, change[i, k], drive[k, 0])
        mean[i, 0] += x


@bare
def _predict_cov(cov: Jets, change: Jets, noise: Jets, work: Jets, moves: Flags, size: int) -> None:
    """cov <- (I + change) cov (I + change)' + noise."""
    for i in range(size):
        for j in range(size):
            x = cov[max(i, j), min(i, j)]
            for k in range(size):
                if moves[i, k]:
                    x = plus(x, change[i, k], cov[max(k, j), min(k, j)])
            work[i, j] = x
    for i in range(size):
        for j in range(i + 1):
            x = work[i, j] + noise[i, j]
            for k in range(size):
                if moves[j, k]:
                    x = plus(x, change[j, k], work[i, k])
            cov[i, j] = x


@bare
def _advance_channels(
    drive: Jets, entries: Jets, first: int, work: Jets, evolves: Flags, size: int, width: int, inputs: int
) -> None:
    for c in range(inputs):
        x = drive[size + 1 + c, 0]
        for k in range(size, width):
            if evolves[c, k]:
                x = plus(x, entries[first + size + 1 + c, k], drive[k, 0])
        work[c, 0] = x
    for c in range(inputs):
        drive[size + 1 + c, 0] = work[c, 0]


@bare
def _advance(columns: Jets, change: Jets, work: Jets, moves: Flags, size: int) -> None:
    """Carries the columns of a square matrix over a piece of a step."""
    copy(columns, work, size, size)
    for i in range(size):
        for k in range(size):
            for j in range(size if moves[i, k] else 0):
                columns[i, j] = plus(columns[i, j], change[i, k], work[k, j])


@bare
def _extend(
    mean: Jets, cov: Jets, design: Jets, errors: Jets, channels: Jets, sees: Integers, at: int,
    observed: bool, moving: bool, size: int, joint: int, inputs: int,
) -> None:  # fmt: skip
    """An output's mean, and its covariances with the entries before it. They are 0 if it is not observed."""
    output = joint - 1 - at
    x = design[output, size] if sees[output, size] else zero(mean)
    for c in range(inputs):
        x = weighed(x, design[output, size + 1 + c], channels[c, 0], sees[output, size + 1 + c])
    for k in range(size):
        x = weighed(x, design[output, k], mean[k, 0], sees[output, k])
    mean[at, 0] = x if observed else zero(mean)
    if moving:
        for j in range(at + 1):
            x = errors[output, joint - 1 - j] if j >= size else zero(mean)
            for k in range(size):
                x = weighed(x, design[output, k], cov[max(k, j), min(k, j)], sees[output, k])
            cov[at, j] = x if observed else zero(mean)


@bare
def weighed(base: Any, weight: Any, term: Any, kind: int) -> Any:
    """base + weight * term, for a weight of a known kind."""
    return plus(base, weight, term) if kind == GENERAL else base + term if kind else base


@bare
def _extend_flat(flat: Jets, design: Jets, at: int, output: int, observed: bool, size: int) -> None:
    for j in range(size):
        x = zero(flat)
        for k in range(size):
            x = plus(x, design[output, k], flat[k, j])
        flat[at, j] = x if observed else zero(flat)


@bare
def is_calm(matrix: Jets, earlier: Jets, share: float, size: int) -> bool:
    """Whether the diagonal is as it was, to within a share. Its derivatives are judged by their sum."""
    calm, logarithms = True, zero(matrix)
    for i in range(size):
        now = value(matrix[i, i])
        calm &= abs(now - value(earlier[i, 0])) <= share * now
        logarithms = plus(logarithms, 1 / now if now > 0 else 0.0, matrix[i, i])
        earlier[i, 0] = constant(matrix, now)
    calm &= not differ(logarithms, earlier[size, 0], share)
    earlier[size, 0] = logarithms
    return calm


@bare
def _fold_logarithm(product: float, factor: float) -> tuple[float, float]:
    """One logarithm serves many rows. It is 0 while the running product, its companion, stays in range."""
    if 1e-150 < product * factor < 1e150:
        return 0.0, product * factor
    return math.log(product) + math.log(factor), 1.0


@bare
def _update(mean: Jets, cov: Jets, weighted: Any, weight: Any, at: int, moving: bool) -> None:
    for i in range(at):
        mean[i, 0] = plus(mean[i, 0], weighted, cov[at, i])
    if moving:
        for i in range(at):
            x = -1.0 * weight * cov[at, i]
            for j in range(i + 1):
                cov[i, j] = plus(cov[i, j], x, cov[at, j])


@bare
def _largest(flat: Jets, at: int, size: int) -> int:
    pivot, most = 0, 0.0
    for j in range(size):
        if abs(value(flat[at, j])) > most:
            pivot, most = j, abs(value(flat[at, j]))
    return pivot


@bare
def _pin(
    mean: Jets, cov: Jets, flat: Jets, gain: Jets, innovation: Any, at: int, pivot: int, size: int, tidy: bool
) -> None:
    """The limit of an update as the variance along the pivot's direction grows without bound."""
    weight, variance = reciprocal(flat[at, pivot]), cov[at, at]
    for i in range(at):
        gain[i, 0] = x = weight * flat[i, pivot]
        mean[i, 0] += x * innovation
        y = x * variance - cov[at, i]
        for j in range(i + 1):
            cov[i, j] += y * gain[j, 0] - x * cov[at, j]
        for j in range(size):
            y = flat[i, j] - x * flat[at, j]
            cancels = tidy and abs(value(y)) < CANCELLED * abs(value(flat[i, j]))
            flat[i, j] = zero(flat) if j == pivot or cancels else y


@bare
def clear(column: Jets, matrix: Jets, index: int, size: int) -> None:
    """Sets an entry of a column to 0, and that row and column of a symmetric matrix."""
    column[index, 0] = zero(column)
    for j in range(size):
        matrix[max(index, j), min(index, j)] = zero(column)


@bare
def _correlate(z: float, output: int, correlations: Floats) -> None:
    """Each sum stands beside the fading past that it multiplies."""
    for e, fade in enumerate(FADES):
        correlations[output, e, 0] += z * correlations[output, e, 1]
        correlations[output, e, 1] = z + fade * correlations[output, e, 1]


@bare
def reciprocal(jet: Any) -> Any:
    w = 1 / value(jet)
    return through(jet, w, -w * w, 2 * w * w * w)


@bare
def _is_integrated(state: int, integrates: Integers) -> bool:
    found = False
    for output in range(len(integrates)):
        found |= integrates[output] == state
    return found


@bare
def _find_live(flat: Jets, integrates: Integers, counters: Integers, size: int) -> None:
    """Leaves 0 in the scratch for each direction that moves a state which is not integrated, and else -1."""
    for j in range(size):
        counters[SCRATCH + j] = -1
        for i in range(size):
            if value(flat[i, j]) != 0 and not _is_integrated(i, integrates):
                counters[SCRATCH + j] = 0


@helper(compact=True, **BARE)
def _rebase(flat: Jets, turn: Jets, integrates: Integers, counters: Integers, size: int) -> None:
    """Brings the live diffuse directions to echelon form, and leaves that change of basis in `turn`.

    Only their span matters. Left alone until a late observation, they would merge or underflow.
    The scratch then holds the pivot of each, and after those the direction whose pivot each state is.
    """
    takers = SCRATCH + size
    _identity(turn, size)
    for i in range(size):
        counters[takers + i] = -1
    for j in range(size):
        if counters[SCRATCH + j] < 0:
            continue
        pivot = j
        while counters[takers + pivot] >= 0:
            pivot = counters[takers + pivot]
        for i in range(size):
            if abs(value(flat[i, j])) > abs(value(flat[pivot, j])) and not _is_integrated(i, integrates):
                pivot = i
        if abs(value(flat[pivot, j])) < FAINTEST:
            flat[pivot, j] = constant(flat, FAINTEST)
        counters[takers + pivot], counters[SCRATCH + j], weight = j, pivot, reciprocal(flat[pivot, j])
        for i in range(size):
            flat[i, j] = constant(flat, 1.0) if i == pivot else weight * flat[i, j]
            turn[i, j] = weight * turn[i, j]
        for k in range(size):
            if k != j and counters[SCRATCH + k] >= 0:
                lead = flat[pivot, k]
                for i in range(size):
                    flat[i, k] -= lead * flat[i, j]
                    turn[i, k] -= lead * turn[i, j]


@bare
def _identity(matrix: Jets, size: int) -> None:
    for i in range(size):
        for j in range(size):
            matrix[i, j] = constant(matrix, i == j)


@bare
def copy(source: Jets, target: Jets, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(i + 1 if columns == LOWER else columns):
            target[i, j] = source[i, j]


@bare
def push(tape: Jets, top: int, matrix: Jets, first: int, stop: int, columns: int) -> int:
    """Adds some rows to the tape, and returns its new length."""
    for i in range(first, stop):
        for j in range(i + 1 if columns == LOWER else columns):
            tape[top, 0], top = matrix[i, j], top + 1
    return top


@bare
def _record(out: Floats, matrix: Jets, rows: int, size: int) -> None:
    for i in range(rows):
        for j in range(size):
            out[i, j] = value(matrix[i, j])
