"""The loops behind toeplitz.py. A row of any table here holds a number for each exponential.

Schur's recursion mixes a forward and a backward sequence by one reflection coefficient at each step.
The backward one is a column of the covariance's Cholesky factor, and so the gain of its Kalman filter.
"""

import math

from symssm.compiled.kernel import kernel
from symssm.compiled.lanes import WIDTH, filled, total, vectors
from symssm.support.arrays import Floats, Integers

CHUNK = 64  # steps whose gains are held at once
BATCH = 16  # series that go through the filter side by side


@kernel(_nrt=False)
def factorise(poles: Floats, variance: float, marks: Floats, steps: Floats) -> None:
    """Give each of `steps` its reflection and its variance.

    The last of `marks` holds the two sequences. The others receive them at the start of each chunk.
    """
    pole, pair, count = vectors(poles), vectors(marks[-1]), poles.shape[1] // WIDTH
    leading = 0.0
    for i in range(count):
        leading += total(pair[0, i])
    for t in range(steps.shape[1]):
        if t % CHUNK == 0:
            mark = vectors(marks[t // CHUNK])
            for i in range(count):
                mark[0, i], mark[1, i] = pair[0, i], pair[1, i]
        reflection = leading / variance
        steps[0, t], steps[1, t] = reflection, variance
        variance -= reflection * leading
        sums = filled(0.0)
        for i in range(count):
            forward, backward = pole[0, i] * pair[0, i], pair[1, i]
            forward, backward = forward - reflection * backward, backward - reflection * forward
            pair[0, i], pair[1, i] = forward, backward
            sums += forward
        leading = total(sums)


@kernel(_nrt=False)
def differentiate(poles: Floats, variance: Floats, pairs: Floats, out: Floats) -> None:
    """Carry the same recursion on with two derivatives, and give `out` those of each log variance.

    `pairs` holds the forward sequence and its derivatives, and then the backward one and its.
    """
    pole, pair, count = vectors(poles), vectors(pairs), poles.shape[1] // WIDTH
    v, v1, v2 = variance
    a = a1 = a2 = 0.0
    for i in range(count):
        a, a1, a2 = a + total(pair[0, i]), a1 + total(pair[1, i]), a2 + total(pair[2, i])
    for t in range(len(out)):
        inverse = 1 / v
        out[t, 0], out[t, 1] = v1 * inverse, (v2 - v1 * v1 * inverse) * inverse
        r = a * inverse
        r1 = (a1 - r * v1) * inverse
        r2 = (a2 - 2 * r1 * v1 - r * v2) * inverse
        v, v1, v2 = v - r * a, v1 - r1 * a - r * a1, v2 - r2 * a - 2 * r1 * a1 - r * a2
        sums = sums1 = sums2 = filled(0.0)
        for i in range(count):
            f, f1, f2 = pole[0, i] * pair[0, i], pole[0, i] * pair[1, i], pole[0, i] * pair[2, i]
            b, b1, b2 = pair[3, i], pair[4, i], pair[5, i]
            g, g1, g2 = f - r * b, f1 - r1 * b - r * b1, f2 - r2 * b - 2 * r1 * b1 - r * b2
            pair[0, i], pair[1, i], pair[2, i] = g, g1, g2
            pair[3, i], pair[4, i] = b - r * f, b1 - r1 * f - r * f1
            pair[5, i] = b2 - r2 * f - 2 * r1 * f1 - r * f2
            sums, sums1, sums2 = sums + g, sums1 + g1, sums2 + g2
        a, a1, a2 = total(sums), total(sums1), total(sums2)
    variance[0], variance[1], variance[2] = v, v1, v2


@kernel(_nrt=False)
def fill_gains(poles: Floats, mark: Floats, reflections: Floats, gains: Floats) -> None:
    """The backward sequence at each step from a mark on. The last row of `gains` is for the forward one."""
    pole, pair, gain = vectors(poles), vectors(mark), vectors(gains)
    count = poles.shape[1] // WIDTH
    for i in range(count):
        gain[len(gains) - 1, i], gain[0, i] = pair[0, i], pair[1, i]
    for t in range(min(len(gains) - 2, len(reflections) - 1)):
        for i in range(count):
            forward, backward = pole[0, i] * gain[len(gains) - 1, i], gain[t, i]
            gain[len(gains) - 1, i] = forward - reflections[t] * backward
            gain[t + 1, i] = backward - reflections[t] * forward


@kernel(_nrt=False)
def sweep(
    poles: Floats,
    marks: Floats,
    steps: Floats,
    series: Integers,
    values: Floats,
    backwards: bool,
    work: tuple[Floats, Floats, Floats],
) -> None:
    """Multiply each series in place by the inverse of the Cholesky factor, or `backwards` by its transpose.

    A row of `series` is its start and its length, the longest first. `work` has room for a chunk's
    gains, and for the running sums and the latest result of each series in a batch.
    """
    gains, memories, latest = work
    pole, gain, memory, count = vectors(poles), vectors(gains), vectors(memories), poles.shape[1] // WIDTH
    for first in range(0, len(series), BATCH):
        size, longest = min(BATCH, len(series) - first), series[first, 1]
        for j in range(size):
            latest[j] = 0.0
            for i in range(count):
                memory[j, i] = filled(0.0)
        for done in range(longest):
            t = longest - 1 - done if backwards else done
            if done == 0 or (t + backwards) % CHUNK == 0:
                fill_gains(poles, marks[t // CHUNK], steps[0, t - t % CHUNK : longest], gains)
            scale, row = 1 / math.sqrt(steps[1, t]), t % CHUNK
            for j in range(size):
                if t >= series[first + j, 1]:
                    break
                place, sums = series[first + j, 0] + t, filled(0.0)
                if backwards:
                    later = filled(latest[j])
                    for i in range(count):
                        moved = memory[j, i] = pole[0, i] * memory[j, i] + later
                        sums += gain[row, i] * moved
                    latest[j] = values[place] = (values[place] - total(sums) * scale) * scale
                else:
                    white = values[place] = (values[place] - latest[j]) * scale
                    for i in range(count):
                        moved = memory[j, i] = pole[0, i] * memory[j, i] + white * scale * gain[row, i]
                        sums += moved
                    latest[j] = total(sums)


@kernel(_nrt=False)
def multiply(
    poles: Floats, columns: Floats, series: Integers, values: Floats, out: Floats, work: Floats
) -> None:
    """Add to `out` the products of two Toeplitz matrices, without their diagonals, with the series.

    `work[0]` gains the sums of the values times each exponential's running sum, from either side.
    """
    pole, column, state, count = vectors(poles), vectors(columns), vectors(work), poles.shape[1] // WIDTH
    for start, length in series:
        for backwards in range(2):
            for i in range(count):
                state[1, i] = filled(0.0)
            for t in range(length):
                place = start + (length - 1 - t if backwards else t)
                first = second = filled(0.0)
                value = filled(values[place])
                for i in range(count):
                    past = state[1, i]
                    first, second = first + column[0, i] * past, second + column[1, i] * past
                    state[0, i], state[1, i] = state[0, i] + value * past, pole[0, i] * past + value
                out[0, place] += total(first)
                out[1, place] += total(second)
