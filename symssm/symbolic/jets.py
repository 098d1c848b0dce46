"""Matrix algebra with first derivatives, in the integers of `arithmetic.py`."""

import numpy as np
import sympy

from symssm.symbolic.arithmetic import Arithmetic, Budget, Exact, Point, Span, Undefined


class Jets:
    """A jet is an array of matrices: a value, its derivative in each parameter, and `spare` more."""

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
