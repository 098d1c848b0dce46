"""Sums of one output's residuals that are standard normal under the model, and on which the tests rest.

A long record is read in blocks that stay in the processor's cache, and is never copied whole.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symssm.support.arrays import Floats, Integers

BLOCK = 2**14  # rows
LAGS = 20  # by default, if the record has ten times as many rows
DEPENDENT = 1e-9  # a regressor with less of its variance left than this is a combination of earlier ones


def blocks(values: Floats, overlap: int = 0) -> Iterator[Floats]:
    return (values[first : first + BLOCK + overlap] for first in range(0, len(values), BLOCK))


class Sample:
    """Where one output's residuals are."""

    def __init__(self, errors: Floats, edges: Integers, lags: int | None = None) -> None:
        given = errors == errors
        lengths, first = np.array([np.count_nonzero(given)]), int(given.argmax())
        if len(edges) > 2:
            lengths = np.add.reduceat(given, edges[:-1], dtype=int)
        self.count = count = int(lengths.sum())
        self.kept: Any = slice(first, first + count) if given[first : first + count].all() else given
        pairs = np.array([np.maximum(lengths - lag, 0).sum() for lag in range(1, 1 + (lags or LAGS))])
        self.lags = max(1, min(int(np.sum(pairs >= min(30, count / 2))), lags or count // 10))
        self.pairs = np.maximum(pairs[: self.lags], 1)  # within series, by lag
        self.cuts = np.linspace(0, count, int(np.clip(count // 10, 2, 20)) + 1).astype(int)
        # Series are set a longest lag apart, so that no product spans two of them.
        self._breaks = np.cumsum(lengths[lengths > 0])[:-1].repeat(self.lags)

    def rows(self, places: Any) -> Integers:
        """The data's rows of some of the residuals."""
        return places + self.kept.start if isinstance(self.kept, slice) else np.flatnonzero(self.kept)[places]

    def products(self, z: Floats, function: Callable[[Floats], Floats] = np.asarray) -> Floats:
        """For each lag, the sum of the products of a function of the residuals, within series."""
        if len(self._breaks):
            z, function = np.insert(function(z), self._breaks, 0.0), np.asarray
        total = np.zeros(self.lags)
        for block in map(function, blocks(z, self.lags)):
            whole = block if len(block) == BLOCK + self.lags else np.append(block, np.zeros(self.lags))
            total += np.correlate(whole[1:], block[:BLOCK])[: self.lags]
        return total

    def product_errors(self, z: Floats) -> Floats:
        """Their standard errors, which stay right when the variance is uneven."""
        return np.sqrt(np.maximum(self.products(z, np.square), 1e-300))

    def moments(self, z: Floats, errors: Floats) -> list[Floats]:
        """For whiteness, for a steady mean, and for a variance of 1. `errors` are those of the products."""
        count, squares = len(z), z @ z
        means = np.add.reduceat(z, self.cuts[:-1]) / np.sqrt(np.diff(self.cuts) * squares / count)
        return [self.products(z) / errors, means, np.array([(squares - count) / math.sqrt(2 * count)])]


class Regressors:
    """An input at several lags, and its square, each less what a constant and the earlier ones explain.

    A residual's products with them are its partial correlations, in standard errors.
    """

    def __init__(self, values: Floats, edges: Integers, sample: Sample, lags: range) -> None:
        self.lags, self.edges, self.sample, self.values = lags, edges, sample, values
        self.centre, size = values.mean(), len(lags) + 2
        self.scale = max(values.max() - self.centre, self.centre - values.min()) or 1.0
        gram = sum((columns @ columns.T for columns in self._columns()), np.zeros((size, size)))
        weights, used = np.eye(size), np.zeros(size, dtype=bool)
        for k in range(size):  # Gram and Schmidt's method
            weights[k] -= weights[used] @ gram[k] @ weights[used]
            left = weights[k] @ gram @ weights[k]
            used[k] = left > DEPENDENT * gram[k, k]
            weights[k] /= math.sqrt(left) if used[k] else 1
        used[0] = False
        self.weights = weights[used]
        self.names = np.array(["", *map(str, lags), "square"])[used].tolist()

    def moments(self, z: Floats) -> Floats:
        sums = sum(columns @ block for columns, block in zip(self._columns(), blocks(z), strict=True))
        return np.asarray(self.weights @ sums / math.sqrt(z @ z / len(z)))

    def _columns(self) -> Iterator[Floats]:
        """Before its series' first row, an input is taken to have had its first value."""
        kept, longest = self.sample.kept, self.lags[-1]
        every = range(kept.start, kept.stop) if isinstance(kept, slice) else np.flatnonzero(kept)
        for start in range(0, len(every), BLOCK):
            rows: Any = every[start : start + BLOCK]
            columns, first = np.ones((len(self.lags) + 2, len(rows))), self._first(rows[-1])
            if isinstance(rows, range) and rows[0] - longest >= first:
                scaled = (self.values[rows[0] - longest : rows[-1] + 1] - self.centre) / self.scale
                for column, lag in zip(columns[1:], self.lags, strict=False):
                    column[:] = scaled[longest - lag :][: len(rows)]
            else:
                earlier = np.maximum(np.add.outer(-np.array(self.lags), rows), self._first(rows))
                columns[1:-1] = (self.values[earlier] - self.centre) / self.scale
            np.square(columns[1], out=columns[-1])
            yield columns

    def _first(self, rows: Any) -> Any:
        return self.edges[self.edges.searchsorted(rows, "right") - 1]


def skewness_and_kurtosis(z: Floats) -> tuple[float, float]:
    mean, sums = z.mean(), np.zeros(3)
    for block in blocks(z):
        squares = (centred := block - mean) * centred
        sums += centred @ centred, squares @ centred, squares @ squares
    second, third, fourth = (sums / len(z)).tolist()
    return (third / second**1.5, fourth / second**2 - 3) if second > 0 else (math.nan, math.nan)


def normality(skewness: float, kurtosis: float, n: float) -> float:
    """D'Agostino and Pearson's K², which is chi-squared with two degrees of freedom."""
    y = skewness * math.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    beta = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w2 = math.sqrt(2 * (beta - 1)) - 1
    skew = math.asinh(y * math.sqrt((w2 - 1) / 2)) / math.sqrt(math.log(w2) / 2)

    x = (kurtosis + 6 / (n + 1)) / math.sqrt(24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5)))
    lean = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    lean *= math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    a = 6 + 8 / lean * (2 / lean + math.sqrt(1 + 4 / lean**2))
    tails = (1 - 2 / (9 * a) - math.cbrt((1 - 2 / a) / (1 + x * math.sqrt(2 / (a - 4))))) * math.sqrt(4.5 * a)
    return skew**2 + tails**2
