"""Long arrays that carry derivatives, keeping a row only for each one that exists.

Variables count from 1. The jet of a single number is a symmetric matrix: [0, 0] is its value, [0, a] its
derivative in variable a, and [a, b] a second derivative. No long array of second derivatives is ever
worked out beyond the model's own, since the likelihood needs only their weighted totals.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from symssm.compiled.kernel import helper, kernel
from symssm.support.arrays import Floats, Integers

ONE = np.array([[1.0], [0.0], [0.0]])  # as a factor of a Sum
_REORDER = {"contract", "reassoc"}  # lets sums vectorise


class Jets(NamedTuple):
    """One of the model's expressions at many points."""

    rows: Floats  # the first is the value
    labels: Integers  # (row, a, b) for each row in use, with b = 0 for a first derivative
    variables: tuple[int, ...]  # those with a first derivative

    @property
    def value(self) -> Floats:
        return self.rows[0]

    def slopes(self, parameters: Iterable[int]) -> Floats:
        """A row of derivatives for each of some places in theta."""
        return Sum([(self, ONE)]).rows([i + 1 for i in parameters])

    def mean(self, size: int) -> Floats:
        """The jet of its mean over the points."""
        count = self.rows.shape[1]
        return Sum([(self, ONE / count)]).total(np.ones(count), np.zeros((size, size)))


class Sum(NamedTuple):
    """Jets times factors, added up. The factors may depend on one more variable.

    A factor's rows are its value and two derivatives. It has a column for each point, or one for all.
    """

    terms: list[tuple[Jets, Floats]]
    variable: int = 0

    @property
    def value(self) -> Floats:
        return self.rows([0])[0]

    @property
    def variables(self) -> list[int]:
        """0 for the value, and then those with a first derivative."""
        return sorted({0, self.variable}.union(*(jets.variables for jets, _ in self.terms)))

    def rows(self, variables: Sequence[int]) -> Floats:
        """The first derivative in each of some variables, or for 0 the value."""
        out, wanted = (
            np.zeros((len(variables), self.terms[0][0].rows.shape[1])),
            np.array(variables, dtype=int),
        )
        for jets, factor in self.terms:
            _add_rows(jets.rows, jets.labels, factor, self.variable, wanted, out)
        return out

    def total(self, weights: Floats, jet: Floats) -> Floats:
        """Add to a jet that of the weighted sum over the points."""
        for jets, factor in self.terms:
            _add_total(jets.rows, jets.labels, factor, self.variable, weights, jet)
        return jet


def determinants_of(entries: dict[tuple[int, int], Sum], diagonal: float, size: int) -> tuple[Floats, Floats]:
    """Of a matrix with a constant added to its diagonal: those at each point, and the jet of Σ log|det|."""
    rows = {place: entry.rows(entry.variables) for place, entry in entries.items()}
    side, count = max(entries)[0] + 1, rows[0, 0].shape[1]
    matrix, determinants, jet = np.zeros((side, side, count)), np.ones(count), np.zeros((size, size))
    for (i, j), each in rows.items():
        np.add(each[0], diagonal * (i == j), out=matrix[i, j])
    _invert(matrix, determinants)
    if labels := [(i, j, a) for (i, j), entry in entries.items() for a in entry.variables[1:]]:
        for (i, j), entry in entries.items():
            entry.total(matrix[j, i], jet)
        _subtract_traces(np.concatenate([each[1:] for each in rows.values()]), np.array(labels), matrix, jet)
    jet[0, 0] = np.log(abs(determinants)).sum()
    return determinants, jet


def logarithm(jet: Floats) -> Floats:
    """Of a number's absolute value."""
    found = jet / jet[0, 0]
    found[1:, 1:] -= found[0, 1:, None] * found[0, 1:]
    found[0, 0] = np.log(abs(jet[0, 0]))
    return found


@helper(_nrt=False)
def _add_product(values: Floats, factor: Floats, out: Floats) -> None:
    if len(factor) == 1:
        constant = factor[0]
        for t in range(len(out)):
            out[t] += constant * values[t]
    else:
        for t in range(len(out)):
            out[t] += factor[t] * values[t]


@kernel(_nrt=False)
def _add_rows(
    rows: Floats, labels: Integers, factor: Floats, variable: int, wanted: Integers, out: Floats
) -> None:
    for k in range(len(wanted)):
        for label in range(len(labels)):
            if labels[label, 1] == wanted[k] and labels[label, 2] == 0:
                _add_product(rows[labels[label, 0]], factor[0], out[k])
        if wanted[k] == variable != 0:
            _add_product(rows[0], factor[1], out[k])


@helper(_nrt=False, fastmath=_REORDER)
def _add_dot(values: Floats, factor: Floats, weights: Floats, jet: Floats, a: int, b: int) -> None:
    total = 0.0
    if len(factor) == 1:
        for t in range(len(values)):
            total += values[t] * weights[t]
        total *= factor[0]
    else:
        for t in range(len(values)):
            total += values[t] * weights[t] * factor[t]
    jet[a, b] = jet[b, a] = jet[a, b] + total


@kernel(_nrt=False)
def _add_total(
    rows: Floats, labels: Integers, factor: Floats, variable: int, weights: Floats, jet: Floats
) -> None:
    for label in range(len(labels)):
        values, a, b = rows[labels[label, 0]], labels[label, 1], labels[label, 2]
        _add_dot(values, factor[0], weights, jet, a, b)
        if variable and b == 0:
            _add_dot(values, factor[1], weights, jet, a, variable)
    if variable:
        _add_dot(rows[0], factor[2], weights, jet, variable, variable)


@kernel(_nrt=False)
def _invert(matrix: Floats, determinants: Floats) -> None:
    """Gauss-Jordan in place, at each point. Rows are not exchanged, since their units may differ."""
    for k in range(len(matrix)):
        pivot = matrix[k, k]
        for t in range(len(pivot)):
            determinants[t] *= pivot[t]
            pivot[t] = 1 / pivot[t]
        for i in range(len(matrix)):
            if i != k:
                for t in range(len(pivot)):
                    matrix[i, k, t] *= -pivot[t]
                for j in range(len(matrix)):
                    if j != k:
                        _add_product(matrix[k, j], matrix[i, k], matrix[i, j])
        for j in range(len(matrix)):
            if j != k:
                for t in range(len(pivot)):
                    matrix[k, j, t] *= pivot[t]


@kernel(_nrt=False, fastmath=_REORDER)
def _subtract_traces(slopes: Floats, labels: Integers, inverse: Floats, jet: Floats) -> None:
    """The terms tr(M⁻¹ ∂M M⁻¹ ∂M), from a row of `slopes` for each (i, j, variable) in `labels`."""
    for x in range(len(labels)):
        for y in range(x + 1):
            one, other = inverse[labels[x, 1], labels[y, 0]], inverse[labels[y, 1], labels[x, 0]]
            total = 0.0
            for t in range(len(one)):
                total += slopes[x, t] * slopes[y, t] * one[t] * other[t]
            jet[labels[x, 2], labels[y, 2]] -= total
            jet[labels[y, 2], labels[x, 2]] -= total * (x != y)
