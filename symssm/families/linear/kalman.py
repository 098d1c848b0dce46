"""The Kalman filter for any steps, gaps and inputs, on jets, specialised to a model when it is compiled.

Outputs are taken one at a time, and a diffuse start is exact (Koopman and Durbin, 2000). The joint law holds
the states and then the outputs, last to first, and only the lower triangle of its covariance is kept.
"""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from symssm.compiled.jets import differ, jets, outer, through, value
from symssm.compiled.kernel import helper, kernel
from symssm.compiled.packs import release, series, zero, zeros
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

FADES = (0.0, 0.97)  # how fast two running sums forget innovations: white ones are correlated with neither
CALM = 4  # rows without change before the covariance rests, since an oscillating change passes through 0
FAINTEST = 1e-60  # what is left of a diffuse direction that a long step has all but erased
CANCELLED = 1e-11  # an entry of a diffuse direction that a pin shrinks below this share is rounding

Jets = Any  # a matrix of jets, which exists only inside a kernel
inlined = helper(inline="always")  # before LLVM sees it, so that every loop has a constant length
_compiled: dict[str, Any] = {}


def specialised(function: Callable[..., Any]) -> Any:
    """A closure as a kernel, named for the constants that it encloses, so that models alike share it."""
    constants = (cell.cell_contents for cell in function.__closure__ or ())
    facts = [
        stamp(Path(str(c.__file__))) if isinstance(c, ModuleType) else np.array(c).tolist() for c in constants
    ]
    name = f"{function.__name__}_{digest(repr(facts).encode())}"
    return _compiled.get(name) or _compiled.setdefault(name, kernel(function, name=name))


@functools.cache
def kalman_filter(model: ModuleType, order: int, diffuse: bool, recording: bool = False) -> Any:
    """The filter for a generated module, on jets of one order. `GeneralFilter` calls it.

    While rows are alike, the covariance rests once its change, kept up to the end, is below the `precision`.
    A `recording` filter fills in sums[2], a `FilterOutput`. A `centred` model has constant terms where its
    equations have none. The rows from span[0] up to span[1] are taken, and the result is the next span[2]:
    the last slot of the output that a diffuse row has filled.
    """
    count, size, outputs, width, inputs = model.P, model.STATES, model.OUTPUTS, model.WIDTH, model.CHANNELS
    moves, sees, integrates, joint = model.MOVES, model.SEES, model.INTEGRATES, size + outputs
    timed, evolves = np.array(model.TIMED, dtype=bool), np.array(model.EVOLVES, dtype=bool).reshape(-1, width)
    integrated, restarts = np.isin(np.arange(size), integrates), bool(integrates.max() >= 0)
    evolving, pushed, sloped = bool(evolves.any()), bool(model.NUMERICAL), model.LINEAR_HOLD
    varies, rests = bool(inputs or model.ERRORS_VARY), not (model.ERRORS_VARY or recording)
    source: Any = model if varies else None

    def filter_rows(
        theta: Floats, rows: Any, table: Floats, unit: float, levels: int, start: Any, centred: bool,
        measure: Any, pushes: Floats, state: Any, span: Any, sums: Any, precision: float,
    ) -> int:  # fmt: skip
        values, marks, steps, phases, data, lagged = rows
        design, errors = jets(measure[0], count, order), jets(measure[1], count, order)
        start_mean, start_cov = jets(start[0], count, order), jets(start[1], count, order)
        carried, total = jets(state[0], count, order), jets(sums[0], count, order)
        entries, terms = jets(table, count, order), len(table) // (2 * width) - levels
        information, channels = jets(sums[1], count, 2), jets(measure[2], count, order)
        begin, end, slot = max(span[0], 0), span[1], span[2]

        mean, cov = zeros(joint, 1, design), zeros(joint, joint, design)
        flat = zeros(joint, size, design)  # directions in which the law is still diffuse
        change, noise = zeros(size, width, design), zeros(size, size, design)
        drive = zeros(width, 1, design)  # the mean, then 1, the channels and their slopes
        work, before = zeros(joint, size, design), zeros(inputs, 1, design)
        nothing, length, first, scale = zero(design), 0.0, 0, 1.0
        # The last variances of the states, the product of the outputs', and the rows since any changed.
        earlier, calm = zeros(joint, 1, design), 0
        if recording:
            given, means, covs, transitions, seen, flats, pivots, turns = sums[2]
            moved = zeros(size, size, design)
        if diffuse:
            carried_flat, gain = jets(state[1], count, order), zeros(joint, 1, design)
            live, turn = np.zeros(size, np.bool_), np.empty((size, size))
            _copy(carried_flat, flat, size)
        for i in range(size):
            mean[i, 0] = carried[i, size]
            for j in range(i + 1):
                cov[i, j] = carried[i, j]
        if varies:
            source.varying(theta, data, begin, order, measure[2], measure[1])
        if recording:
            for c in range(inputs):
                channels[c, 0] = through(nothing, given[max(begin - 1, 0), c], 0.0, 0.0)

        for row in range(begin, end):
            if varies:
                for c in range(inputs):
                    before[c, 0] = channels[c, 0]
                source.varying(theta, data, row + 1, order, measure[2], measure[1])
            unpinned = diffuse and phases[row] & DIFFUSE != 0
            alike = rests and phases[row] == 0 and steps[row] == steps[max(row - 1, 0)]
            for output in range(outputs):
                alike = alike and marks[row, output] == SEEN
            calm = calm + 1 if alike else 0
            moving, share, volume = (
                calm < CALM,
                precision / (len(values) - row),
                through(nothing, 1.0, 0.0, 0.0),
            )
            if recording:
                slot += unpinned
                for c in range(inputs):
                    channels[c, 0] = through(nothing, given[row, c], 0.0, 0.0)
                for i in range(size):
                    for j in range(size):
                        moved[i, j] = through(nothing, 1.0 * (i == j), 0.0, 0.0)

            if phases[row] & FIRST:
                for i in range(size):
                    mean[i, 0] = start_mean[i, 0]
                    if inputs:
                        for c in range(inputs):
                            mean[i, 0] += start_mean[i, 1 + c] * channels[c, 0]
                    for j in range(size):
                        cov[i, j] = start_cov[i, j]
                if diffuse:
                    _copy(jets(start[2], count, order), flat, size)
            if diffuse and unpinned:
                _find_live(flat, integrated, live, size)

            # Predict, over the pieces that make up the step.
            remaining = steps[row]
            if inputs:
                drive[size, 0] = through(nothing, 1.0, 0.0, 0.0)
                for c in range(inputs):
                    drive[size + 1 + c, 0] = held = (
                        channels[c, 0] if lagged and not timed[c] else before[c, 0]
                    )
                    if sloped:
                        drive[size + 1 + inputs + c, 0] = 1 / remaining * (channels[c, 0] - held)
            while remaining > 0:
                level, wanted = (0, length) if remaining == length else piece(remaining, unit, levels)
                remaining -= wanted
                if wanted != length:
                    length, first = wanted, 0 if level < 0 else 2 * width * (terms + level)
                    fraction, degree = (length / unit, terms) if level < 0 else (1.0, 1)
                    for i in range(size):
                        for j in range(width):
                            if moves[i, j] or (j == size and centred):
                                change[i, j] = series(entries, first + i, j, 2 * width, degree, fraction)
                        for j in range(i + 1):
                            noise[i, j] = series(entries, first + width + i, j, 2 * width, degree, fraction)
                _predict_mean(mean, change, drive, moves, centred, size, width)
                if moving:
                    _predict_cov(cov, change, noise, work, moves, size)
                if evolving and remaining > 0:  # so this piece was a whole entry of the table
                    _advance_channels(drive, entries, first, before, evolves, size, inputs, width)
                if diffuse and unpinned:
                    _advance(flat, change, work, moves, size)
                if recording:
                    _advance(moved, change, work, moves, size)
            if pushed:
                for i in range(size):
                    mean[i, 0] += jets(pushes, count, order)[row - begin, i]
            if diffuse and unpinned:
                _copy(flat, carried_flat, size)  # which leaves `flat` free to stay in registers
                _rebase(carried_flat, live, integrated, turns[slot] if recording else turn)
                _copy(carried_flat, flat, size)
            for i in range(size if alike and moving else 0):
                calm *= abs(value(cov[i, i]) - value(earlier[i, 0])) <= share * value(cov[i, i])
                earlier[i, 0] = cov[i, i]

            # Extend the law to the outputs.
            for at in range(size, joint):
                output = joint - 1 - at
                if marks[row, output] == SEEN or marks[row, output] == PIN:
                    x = design[output, size] if sees[output, size] else nothing
                    if inputs:
                        for c in range(inputs):
                            if sees[output, size + 1 + c]:
                                x += design[output, size + 1 + c] * channels[c, 0]
                    _extend(mean, cov, x, design, errors, sees, at, moving, size, joint)
                    if centred and not sees[output, size]:
                        mean[at, 0] += design[output, size]
                    if diffuse and unpinned:
                        for j in range(size):
                            flat[at, j] = nothing
                            for k in range(size):
                                flat[at, j] += design[output, k] * flat[k, j]

            # Condition on each output in turn.
            for output in range(outputs):
                at, mark = joint - 1 - output, marks[row, output]
                innovation, variance = (
                    through(nothing, values[row, output], 0.0, 0.0) - mean[at, 0],
                    cov[at, at],
                )
                if recording:
                    seen[row, output, joint] = value(innovation)
                    for j in range(at + 1):
                        seen[row, output, j] = value(cov[at, j])
                if mark == SEEN:
                    w, weight = 1 / value(variance), _reciprocal(variance)
                    weighted = weight * innovation
                    if not recording:
                        logarithm = 0.0
                        if 1e-150 < scale * w < 1e150:  # one logarithm serves many rows
                            scale *= w
                        else:
                            logarithm, scale = math.log(scale) + math.log(w), 1.0
                        total[0, 0] -= 0.5 * (
                            through(variance, -logarithm, w, -w * w) + weighted * innovation
                        )
                    if order == 1:
                        information[0, 0] += outer(innovation, w) + outer(variance, w * w / 2)
                    if order:
                        _correlate(value(innovation) * math.sqrt(w), output, sums[2], state[2])
                    _update(mean, cov, weighted, weight, at, moving)
                    if alike and moving:
                        volume = w * variance * volume
                elif (
                    diffuse and mark == PIN
                ):  # it fixes a diffuse direction, and adds nothing to the likelihood
                    pivot = 0
                    for j in range(size):
                        if abs(value(flat[at, j])) > abs(value(flat[at, pivot])):
                            pivot = j
                    if recording:
                        pivots[slot, output] = pivot
                        _record(flats[slot, output], flat, at + 1, size)
                    _pin(mean, cov, flat, gain, innovation, at, pivot, size, recording)
            if alike and moving:
                calm *= not differ(volume, earlier[size, 0], share)
                earlier[size, 0] = volume

            if restarts:
                for output in range(outputs):
                    if integrates[output] >= 0 and marks[row, output] != SKIP:
                        i = integrates[output]
                        mean[i, 0] = nothing
                        for j in range(size):
                            cov[max(i, j), min(i, j)] = flat[i, j] = nothing
            if recording:
                for i in range(size):
                    means[row, i] = value(mean[i, 0])
                    for j in range(size):
                        covs[row, i, j] = value(cov[max(i, j), min(i, j)])
                        if not phases[row] & FIRST:
                            transitions[min(row, len(transitions) - 1), i, j] = value(moved[i, j])
                if unpinned:
                    _record(flats[slot, outputs], flat, size, size)

        total[0, 0] += through(nothing, 0.5 * math.log(scale), 0.0, 0.0)
        for i in range(size):
            carried[i, size] = mean[i, 0]
            for j in range(size):
                carried[i, j] = cov[max(i, j), min(i, j)]
        if diffuse:
            _copy(flat, carried_flat, size)
        release()
        return slot

    return specialised(filter_rows)


@inlined
def _predict_mean(
    mean: Jets, change: Jets, drive: Jets, moves: Flags, centred: bool, size: int, width: int
) -> None:
    for i in range(size):
        drive[i, 0] = mean[i, 0]
    for i in range(size):
        x = change[i, size] if moves[i, size] else zero(mean)
        for k in range(width):
            if moves[i, k] and k != size:
                x += change[i, k] * drive[k, 0]
        mean[i, 0] += x
        if centred and not moves[i, size]:
            mean[i, 0] += change[i, size]


@inlined
def _predict_cov(cov: Jets, change: Jets, noise: Jets, work: Jets, moves: Flags, size: int) -> None:
    """cov <- (I + change) cov (I + change)' + noise."""
    for i in range(size):
        for j in range(size):
            x = cov[max(i, j), min(i, j)]
            for k in range(size):
                if moves[i, k]:
                    x += change[i, k] * cov[max(k, j), min(k, j)]
            work[i, j] = x
    for i in range(size):
        for j in range(i + 1):
            x = work[i, j] + noise[i, j]
            for k in range(size):
                if moves[j, k]:
                    x += change[j, k] * work[i, k]
            cov[i, j] = x


@inlined
def _advance_channels(
    drive: Jets, entries: Jets, first: int, work: Jets, evolves: Flags, size: int, inputs: int, width: int
) -> None:
    for c in range(inputs):
        work[c, 0] = drive[size + 1 + c, 0]
        for k in range(size, width):
            if evolves[c, k]:
                work[c, 0] += entries[first + size + 1 + c, k] * drive[k, 0]
    for c in range(inputs):
        drive[size + 1 + c, 0] = work[c, 0]


@inlined
def _advance(columns: Jets, change: Jets, work: Jets, moves: Flags, size: int) -> None:
    """Carries the columns of a square matrix over a piece of a step."""
    for j in range(size):
        for i in range(size):
            work[i, 0] = columns[i, j]
        for i in range(size):
            for k in range(size):
                if moves[i, k]:
                    columns[i, j] += change[i, k] * work[k, 0]


@inlined
def _extend(
    mean: Jets, cov: Jets, offset: Any, design: Jets, errors: Jets, sees: Integers, at: int, moving: bool,
    size: int, joint: int,
) -> None:  # fmt: skip
    """An output's mean, and its covariances with the entries before it."""
    output, x = joint - 1 - at, offset
    for k in range(size):
        if sees[output, k]:
            x += mean[k, 0] if sees[output, k] == 1 else design[output, k] * mean[k, 0]
    mean[at, 0] = x
    for j in range(at + 1 if moving else 0):
        x = errors[output, joint - 1 - j] if j >= size else zero(mean)
        for k in range(size):
            if sees[output, k]:
                y = cov[max(k, j), min(k, j)]
                x += y if sees[output, k] == 1 else design[output, k] * y
        cov[at, j] = x


@inlined
def _update(mean: Jets, cov: Jets, weighted: Any, weight: Any, at: int, moving: bool) -> None:
    for i in range(at):
        mean[i, 0] += weighted * cov[at, i]
    for i in range(at if moving else 0):
        x = weight * cov[at, i]
        for j in range(i + 1):
            cov[i, j] -= x * cov[at, j]


@inlined
def _pin(
    mean: Jets, cov: Jets, flat: Jets, gain: Jets, innovation: Any, at: int, pivot: int, size: int, tidy: bool
) -> None:
    """The limit of an update as the variance along the pivot's direction grows without bound."""
    weight, variance = _reciprocal(flat[at, pivot]), cov[at, at]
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


@inlined
def _correlate(z: float, output: int, correlations: Floats, past: Floats) -> None:
    for e in range(len(FADES)):
        correlations[output, e] += z * past[output, e]
        past[output, e] = z + FADES[e] * past[output, e]


@helper(forceinline=True)
def _reciprocal(jet: Any) -> Any:
    w = 1 / value(jet)
    return through(jet, w, -w * w, 2 * w * w * w)


@inlined
def _find_live(flat: Jets, integrated: Flags, live: Flags, size: int) -> None:
    for j in range(size):
        live[j] = False
        for i in range(size):
            live[j] |= not integrated[i] and value(flat[i, j]) != 0


@helper
def _rebase(flat: Jets, live: Flags, integrated: Flags, turn: Floats) -> None:
    """Brings the `live` diffuse directions to echelon form, and leaves that change of basis in `turn`.

    Only their span matters. Left alone until a late observation, they would merge or underflow.
    """
    size, takers = len(live), np.full(len(live), -1)  # the direction whose pivot each state is
    for j in range(size):
        for k in range(size):
            turn[j, k] = j == k
    for j in range(size):
        if not live[j]:
            continue
        pivot = j
        while takers[pivot] >= 0:
            pivot = takers[pivot]
        for i in range(size):
            if not integrated[i] and abs(value(flat[i, j])) > abs(value(flat[pivot, j])):
                pivot = i
        if abs(value(flat[pivot, j])) < FAINTEST:
            flat[pivot, j] = through(zero(flat), FAINTEST, 0.0, 0.0)
        takers[pivot], weight = j, _reciprocal(flat[pivot, j])
        for i in range(size):
            flat[i, j] = through(weight, 1.0, 0.0, 0.0) if i == pivot else weight * flat[i, j]
            turn[i, j] *= value(weight)
        for k in range(size):
            if k != j and live[k]:
                lead = flat[pivot, k]
                for i in range(size):
                    flat[i, k] -= lead * flat[i, j]
                    turn[i, k] -= value(lead) * turn[i, j]


@inlined
def _copy(source: Jets, target: Jets, size: int) -> None:
    for i in range(size):
        for j in range(size):
            target[i, j] = source[i, j]


@inlined
def _record(out: Floats, matrix: Jets, rows: int, size: int) -> None:
    for i in range(rows):
        for j in range(size):
            out[i, j] = value(matrix[i, j])
