"""The algebra of a noise's Toeplitz covariance T, in linear time.

Its column is a sum of some fifty exponentials, so the past enters a prediction only through one
running sum for each: a Kalman filter. Schur's recursion gives that filter's gains. Its two sequences
stay sums of the same exponentials, so each of its steps costs as little as one of the filter's.
"""

import math
from functools import cached_property

import numpy as np

from symssm.families.fractional.covariance import exponentials
from symssm.families.fractional.recursions import (
    BATCH,
    CHUNK,
    differentiate,
    factorise,
    fill_gains,
    multiply,
    sweep,
)
from symssm.support.arrays import Floats, Integers

_SQUARE = np.array([[0, 1, 3], [1, 2, 5], [3, 5, 4]])  # the rows of a table of derivatives, as a jet
_FIRST_STOP, _SAMPLED = 8192, np.array([1, 2, 4])  # a tail is fitted at its start divided by these
_AT_ONCE = 2**22  # values in one sweep, or one series if it has more: Ctrl-C waits for a kernel to end

# From the rows of such a table to the value and two derivatives in one direction.
_IN_HURST, _IN_DECAY, _IN_BOTH = (
    np.array([[1.0, 0, 0, 0, 0, 0], [0, h, 0, z, 0, 0], [0, 0, h, 0, z, 2 * h * z]])
    for h, z in ((1, 0), (0, 1), (1, 1))
)


class Toeplitz:
    """The covariance of independent series of `counts` unit steps, laid end to end, the longest first.

    Its jets are in H and the decay, in that order.
    """

    def __init__(self, counts: Integers, hurst: float, decay: float = 0.0) -> None:
        self._series, n = np.array([counts.cumsum() - counts, counts]).T.copy(), int(counts[0])
        poles, table = exponentials(n, hurst, decay)
        self._poles, self._diagonal, self._weights = poles[None], table[:, 0], table[:, 1:]
        self._marks, self._steps = _aligned(-(-n // CHUNK) + 1, 2, len(poles)), np.empty((2, n))
        self._marks[-1] = self._weights[0]
        factorise(self._poles, self._diagonal[0], self._marks, self._steps)
        self._repeats = len(counts) - np.bincount(counts, minlength=n)[:n].cumsum(dtype=float)
        self._log_determinants: dict[tuple[bool, bool], Floats] = {}

    def spreads(self) -> Floats:
        """The sd of each value given those before it. NaN if rounding has left T indefinite."""
        return np.sqrt(np.concatenate([self._steps[1, :count] for count in self._series[:, 1]]))

    def whiten(self, rows: Floats) -> Floats:
        """Each value's standardised error of prediction from its own series' past."""
        return self._swept(rows, self._series, False)[0]

    def solve(self, white: Floats) -> Floats:
        """T⁻¹ values, from the whitened values."""
        return self._swept(white, self._series, True)[0]

    def products(self, values: Floats) -> tuple[Floats, Floats]:
        """Each first derivative of T times the values, and the jet of values' T values."""
        moved, work = self._diagonal[1:4:2, None] * values, _aligned(2, self._poles.size)
        work[0] = 0
        multiply(self._poles, self._weights[1:4:2].copy(), self._series, values, moved, work)
        return moved, (self._diagonal * (values @ values) + self._weights @ work[0])[_SQUARE]

    def log_determinant(self, in_hurst: bool, in_decay: bool) -> Floats:
        """Its jet, with only the derivatives that are asked for."""
        if (in_hurst, in_decay) not in self._log_determinants:
            found = np.zeros(6)
            found[0] = self._repeats @ np.log(self._steps[1])
            if in_hurst:
                found[1:3] = self._along(_IN_HURST)
            if in_decay:
                found[3:5] = self._along(_IN_DECAY)
            if in_hurst and in_decay:
                found[5] = (self._along(_IN_BOTH)[1] - found[2] - found[4]) / 2
            self._log_determinants[in_hurst, in_decay] = found[_SQUARE]
        return self._log_determinants[in_hurst, in_decay]

    def continued(self, history: Floats) -> tuple[Floats, Floats]:
        """The mean of the rest of a single series given its first values, and a root of the covariance."""
        known, spreads = len(history), np.sqrt(self._steps[1, len(history) :])
        memory = self._swept(history, np.array([[0, known]]), False)[1]
        reflections = self._steps[0, known - known % CHUNK :]
        gains = np.empty((len(reflections) + 1, self._poles.size))
        fill_gains(self._poles, self._marks[known // CHUNK], reflections, gains)
        powers, root = self._poles ** np.arange(len(spreads))[:, None], np.diag(spreads)
        for j, gain in enumerate(gains[known % CHUNK : -1] / spreads[:, None]):
            root[j + 1 :, j] = powers[: len(root) - j - 1] @ gain
        return powers @ memory, root

    def _along(self, mixture: Floats) -> Floats:
        """Two derivatives of the log-determinant in one direction.

        Those of step t's log variance tend to a quadratic in 1 / t. On a long series the recursion stops
        once that gives the same totals from one doubling of t to the next, to 1e-5 of a standard error.
        """
        variance, pairs = mixture @ self._diagonal, _aligned(6, self._poles.size)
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

    def _swept(self, rows: Floats, series: Integers, backwards: bool) -> tuple[Floats, Floats]:
        """The filter's output for each row, and its running sums at the end of a lone series."""
        out, work = np.array(rows, order="C"), _aligned(CHUNK + 1 + BATCH, self._poles.size)
        if out.ndim > 1:
            series = series.repeat(len(out), axis=0)
            series.reshape(len(self._series), len(out), 2)[..., 0] += np.arange(len(out)) * out.shape[1]
        room = work[BATCH:], work[:BATCH], np.empty(BATCH)
        while len(series):
            count = max(1, _AT_ONCE // max(series[0, 1], 1))
            sweep(self._poles, self._marks, self._steps, series[:count], out.ravel(), backwards, room)
            series = series[count:]
        return out, work[0]


def _aligned(*shape: int) -> Floats:
    """An empty array whose vectors do not straddle cache lines."""
    size = math.prod(shape)
    room = np.empty(size + 8)
    start = -room.__array_interface__["data"][0] // 8 % 8
    return room[start : start + size].reshape(shape)
