"""What the law of the data depends on, and its slopes in the parameters.

The law is fixed by many numbers, such as the output's derivatives at the start. Each row of slopes is
the gradient of a random combination of them all, so a few rows span what all of them would.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import sympy

from symssm.support.arrays import Flags
from symssm.symbolic.arithmetic import Arithmetic, Budget, Exact, Point, Span, Undefined
from symssm.symbolic.expressions import Scope, symbol


class Jets:
    """Matrix algebra with first derivatives, in exact integers.

    A jet is an array of matrices: a value, its derivative in each parameter, and `spare` more.
    """

    def __init__(self, point: Point, parameters: list[sympy.Symbol], spare: int, budget: Budget) -> None:
        self.point, self.parameters, self.spare, self.budget = point, parameters, spare, budget
        self.arithmetic: Arithmetic = point.arithmetic
        self.width = 1 + len(parameters) + spare

    def of(self, matrix: sympy.Matrix, point: Point | None = None) -> Exact:
        self.budget.spend()
        return (point or self.point).jet(matrix, self.parameters, self.spare)

    def product(self, left: Exact, right: Exact) -> Exact:
        self.budget.spend(2 * left.size * right.shape[2] * self.arithmetic.cost)
        if not left.shape[2]:
            return np.zeros((self.width, left.shape[1], right.shape[2]), dtype=object)
        found = left @ right[0]
        found[1:] += left[0] @ right[1:]
        return self.arithmetic.after_product(found)

    def square(self, jet: Exact) -> Exact:
        return self.product(jet, jet.swapaxes(1, 2))

    def dot(self, left: Exact, right: Exact) -> Exact:
        """Of each row with the same row."""
        found = (left * right[0]).sum(axis=2)
        found[1:] += (left[0] * right[1:]).sum(axis=2)
        return self.arithmetic.after_product(found)

    def solve(self, matrix: Exact, right: Exact) -> Exact:
        reduce, inverse = self.arithmetic.after_product, self._inverse(matrix[0])
        found = reduce(inverse @ right)
        found[1:] -= reduce(inverse @ reduce(matrix[1:] @ found[0]))
        return found

    def lyapunov(self, drift: Exact, noise: Exact) -> Exact:
        """The covariance P with drift P + P drift' + noise = 0."""
        size, reduce = drift.shape[1], self.arithmetic.after_product
        rows, columns = np.triu_indices(size)
        self.budget.spend(2 * len(rows) ** 3 * self.arithmetic.cost)
        index = np.zeros((size, size), dtype=int)
        index[rows, columns] = index[columns, rows] = np.arange(len(rows))
        equations = np.zeros((len(rows), len(rows)), dtype=object)
        for equation, i, j in zip(equations, rows, columns, strict=True):
            equation[index[j]] += drift[0, i]
            equation[index[i]] += drift[0, j]
        inverse = self._inverse(equations)
        value = reduce(-inverse @ noise[0, rows, columns])[index]
        moved = reduce(drift @ value)
        moved[0] = 0
        sources = (noise + moved + moved.swapaxes(1, 2))[:, rows, columns]
        return reduce(-sources @ inverse.T)[:, index]

    def _inverse(self, matrix: Exact) -> Exact:
        size = len(matrix)
        span = Span(self.arithmetic, np.hstack([matrix, np.eye(size, dtype=object) * self.arithmetic.one]))
        if max(span.rows) >= size:
            raise Undefined
        return np.array([span.rows[i][size:] for i in range(size)], dtype=object)


class Entry(NamedTuple):
    """One coefficient. Its axes are the hidden states and noises that it links, which have no labels."""

    label: str
    axes: tuple[sympy.Symbol, ...]
    value: sympy.Expr
    signed: bool = True  # it changes sign with each of its axes


class Law(Protocol):
    """What a family says of a model, for identifiability and symmetries to be decided."""

    scope: Scope
    drift: sympy.Matrix
    entries: list[Entry]

    def combinations(self) -> Iterator[sympy.Expr]:
        """Combinations of parameters that a reader would recognise, whether determined or not."""

    def slopes(self, point: Point, rng: np.random.Generator, budget: Budget, thorough: bool) -> Exact:
        """Gradients of what the law determines, with the parameters in the last columns."""


def entries(label: str, matrix: sympy.Matrix, rows: str | None, columns: str | None) -> Iterator[Entry]:
    """`rows` and `columns` name the kind of each axis, or are None where the data tell its members apart."""
    for position, value in sorted(matrix.todok().items()):
        sides = list(zip((rows, columns), position, strict=True))
        axes = tuple(axis(kind, index) for kind, index in sides if kind)
        yield Entry(f"{label} {[index for kind, index in sides if not kind]}", axes, value)


def axis(kind: str, index: int) -> sympy.Symbol:
    return symbol(f"{kind} {index}")


def weights(rng: np.random.Generator, *shape: int) -> Exact:
    return rng.integers(1, 2**24, shape).astype(object)


def moved_points(
    jets: Jets, symbols: list[sympy.Symbol], used: sympy.Matrix, rng: np.random.Generator, count: int
) -> list[Point]:
    """Points with other values of the states or inputs. Kinks need more of them, far out on both sides."""
    kinked = used.has(sympy.Abs, sympy.sign)
    wanted, bounds = count * (4 if kinked else 1), dict.fromkeys(symbols, (-math.inf, math.inf))
    points: list[Point] = []
    for attempt in itertools.count():
        failures = attempt - len(points)
        if len(points) == wanted:
            break
        if failures > 24 * (1 + len(points)):
            raise Undefined
        jets.budget.spend()
        reach = (attempt if kinked else failures) % 12
        moved = jets.point.moved(jets.arithmetic.point(bounds, rng, reach))
        with contextlib.suppress(Undefined):
            moved.integers(used)
            points.append(moved)
    return points


def driven_by(drift: sympy.Matrix) -> Flags:
    """Entry (i, j) says that state j drives state i, directly or not. A state drives itself."""
    reach = np.eye(drift.rows, dtype=bool)
    for position in drift.todok():
        reach[position] = True
    for _ in range(drift.rows.bit_length()):
        reach = reach @ reach
    return reach


def blocks(drift: sympy.Matrix) -> list[list[int]]:
    """The groups of states that drive one another. The drift's eigenvalues are those of these blocks."""
    reach = driven_by(drift)
    groups = [np.flatnonzero(row).tolist() for row in reach & reach.T]
    return [group for state, group in enumerate(groups) if group[0] == state]
