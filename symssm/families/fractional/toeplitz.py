"""The algebra of a noise's Toeplitz covariance T, in linear time.

Its column is a sum of some fifty exponentials, so the past enters a prediction only through one
running sum for each: a Kalman filter. Schur's recursion gives that filter's gains. Its two sequences
stay sums of the same exponentials, so each of its steps costs as little as one of the filter's.

In the kernels, a row of any table holds a number for each exponential. The recursion mixes a forward and a
backward sequence by one reflection coefficient at each step. The backward one is a column of the
Cholesky factor of T.
"""

import math
from functools import cached_property

import numpy as np

from symssm.compiled.kernel import kernel
from symssm.compiled.lanes import WIDTH, filled, total, vectors
from symssm.families.fractional.covariance import DIRECTIONS, SQUARE, aligned, directional_jet, exponentials
from symssm.support.arrays import Floats, Integers

_FIRST_STOP, _SAMPLED = 8192, np.array([1, 2, 4])  # a tail is fitted at its start divided by these
_AT_ONCE = 2**22  # values in one sweep, or one series if it has more: Ctrl-C waits for a kernel to end

CHUNK = 64  # steps whose gains are held at once
BATCH = 16  # series that go through the filter side by side


class Toeplitz:
    """The covariance of independent series of `counts` unit steps, laid end to end, the longest first.

    Its jets are in H and the decay, in that order.
    """

    def __init__(self, counts: Integers, hurst: float, decay: float = 0.0, nugget: float = 0.0) -> None:
        self._series, n = np.array([counts.cumsum() - counts, counts]).T.copy(), int(counts[0])
        poles, table = exponentials(n, hurst, decay, nugget)
        self._poles, self._diagonal, self._weights = poles[None], table[:, 0], table[:, 1:]
        self._marks, self._steps = aligned(-(-n // CHUNK) + 1, 2, len(poles)), np.empty((2, n))
        self._marks[-1] = self._weights[0]
        factorise(self._poles, self._diagonal[0], self._marks, self._steps)
        self._repeats = len(counts) - np.bincount(counts, minlength=n)[:n].cumsum(dtype=float)
        self._log_determinants: dict[tuple[bool, bool], Floats] = {}

    def spreads(self) -> Floats:
        """The sd of each value given those before it. NaN if rounding has left T indefinite."""
        return np.sqrt(np.concatenate([self._steps[1, :count] for count in self._series[:, 1]]))

    def whiten(self, rows: Floats) -> Floats:
        """Each value's standardised error of prediction from its own series' past."""
        return self._swept(rows, False)

    def solve(self, white: Floats) -> Floats:
        """T⁻¹ values, from the whitened values."""
        return self._swept(white, True)

    def products(self, values: Floats) -> tuple[Floats, Floats]:
        """Each first derivative of T times the values, and the jet of values' T values."""
        moved, work = self._diagonal[1:4:2, None] * values, aligned(2, self._poles.size)
        work[0] = 0
        multiply(self._poles, self._weights[1:4:2].copy(), self._series, values, moved, work)
        return moved, (self._diagonal * (values @ values) + self._weights @ work[0])[SQUARE]

    def log_determinant(self, in_hurst: bool, in_decay: bool) -> Floats:
        """Its jet, with only the derivatives that are asked for."""
        if (in_hurst, in_decay) not in self._log_determinants:
            value = self._repeats @ np.log(self._steps[1])
            self._log_determinants[in_hurst, in_decay] = directional_jet(
                value, self._along, in_hurst, in_decay
            )
        return self._log_determinants[in_hurst, in_decay]

    def _along(self, direction: int) -> Floats:
        """Two derivatives of the log-determinant in one direction.

        Those of step t's log variance tend to a quadratic in 1 / t. On a long series the recursion stops
        once that gives the same totals from one doubling of t to the next, to 1e-5 of a standard error.
        """
        mixture = DIRECTIONS[direction]
        variance, pairs = mixture @ self._diagonal, aligned(6, self._poles.size)
        pairs[:3] = pairs[3:] = mixture @ self._weights
        terms, done, previous = np.empty((len(self._repeats), 2)), 0, np.full(2, np.nan)
        for stop, tail in self._tails.items():
            differentiate(self._poles, variance, pairs, terms[done:stop])
            done, totals = stop, self._repeats[:stop] @ terms[:stop] + tail @ terms[stop // _SAMPLED - 1]
            count = self._series[:, 1].sum()
            if (abs(totals - previous) < [1e-5 * math.sqrt(count), 1e-6 * count]).all():
                return totals
            previous = totals
        differentiate(self._poles, variance, pairs, terms[done:])
        return self._repeats @ terms

    @cached_property
    def _tails(self) -> dict[int, Floats]:
        """For each place to stop, the weights of three terms that give the total of all later ones."""
        n, found = len(self._repeats), {}
        if n >= 4 * _FIRST_STOP:
            stops = _FIRST_STOP * 2 ** np.arange((n // (2 * _FIRST_STOP)).bit_length())
            inverses = 1 / np.arange(1.0, n + 1)
            powers = self._repeats, self._repeats * inverses, self._repeats * inverses**2
            moments = np.array([np.add.reduceat(each, stops)[::-1].cumsum()[::-1] for each in powers])
            for stop, sums in zip(stops.tolist(), moments.T, strict=True):
                found[stop] = np.linalg.solve(_SAMPLED ** np.arange(3)[:, None], sums * [1, stop, stop**2])
        return found

    def _swept(self, rows: Floats, backwards: bool) -> Floats:
        """The filter's output for each row."""
        series = self._series
        out, work = np.array(rows, order="C"), aligned(CHUNK + 1 + BATCH, self._poles.size)
        if out.ndim > 1:
            series = series.repeat(len(out), axis=0)
            series.reshape(len(self._series), len(out), 2)[..., 0] += np.arange(len(out)) * out.shape[1]
        room = work[BATCH:], work[:BATCH], np.empty(BATCH)
        while len(series):
            count = max(1, _AT_ONCE // max(series[0, 1], 1))
            sweep(self._poles, self._marks, self._steps, series[:count], out.ravel(), backwards, room)
            series = series[count:]
        return out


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
