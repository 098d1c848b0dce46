"""Small matrices of jets, of any size and order, compiled once for all models.

An array of shape (rows, columns, 1, 1) holds values, (rows, columns, 1, p + 1) adds first
derivatives, and (rows, columns, p + 1, p + 1) second ones, of which only the lower triangle counts.
"""

import math

import numpy as np

from symssm.arrays import Floats
from symssm.compiled.kernel import helper, kernel


@helper(compact=True)
def blank(rows: int, columns: int, like: Floats) -> Floats:
    return np.zeros((rows, columns, like.shape[2], like.shape[3]))


@helper(compact=True)
def add(out: Floats, scale: float, x: Floats) -> None:
    """out += scale * x."""
    for i in range(out.size):
        out.flat[i] += scale * x.flat[i]


@helper(compact=True)
def scaled(scale: float, x: Floats) -> Floats:
    out = blank(x.shape[0], x.shape[1], x)
    add(out, scale, x)
    return out


@helper(compact=True)
def transposed(x: Floats) -> Floats:
    out, size = blank(x.shape[1], x.shape[0], x), x.shape[2] * x.shape[3]
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            for e in range(size):
                out.flat[(j * x.shape[0] + i) * size + e] = x.flat[(i * x.shape[1] + j) * size + e]
    return out


@helper(compact=True)
def add_row(out: Floats, i: int, scale: float, x: Floats, xi: int, xj: int, y: Floats, yi: int) -> None:
    """out[i, :] += scale * x[xi, xj] * y[yi, :]."""
    depth, size = x.shape[2], x.shape[3]
    x0, empty = scale * x[xi, xj, 0, 0], True
    for a in range(depth):
        for b in range(a + 1 if a else size):
            empty &= x[xi, xj, a, b] == 0
    for j in range(0 if empty else out.shape[1]):
        y0 = scale * y[yi, j, 0, 0]
        out[i, j, 0, 0] += x0 * y[yi, j, 0, 0]
        for b in range(1, size):
            out[i, j, 0, b] += x0 * y[yi, j, 0, b] + y0 * x[xi, xj, 0, b]
        for a in range(1, depth):
            xa, ya = scale * x[xi, xj, 0, a], scale * y[yi, j, 0, a]
            for b in range(1, a + 1):
                out[i, j, a, b] += (
                    x0 * y[yi, j, a, b] + y0 * x[xi, xj, a, b] + xa * y[yi, j, 0, b] + ya * x[xi, xj, 0, b]
                )


@helper(compact=True)
def add_product(out: Floats, scale: float, x: Floats, y: Floats) -> None:
    """out += scale * x @ y."""
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            add_row(out, i, scale, x, i, j, y, j)


@kernel(compact=True)
def product(x: Floats, y: Floats) -> Floats:
    out = blank(x.shape[0], y.shape[1], x)
    add_product(out, 1.0, x, y)
    return out


@helper(compact=True)
def _add_function(out: Floats, x: Floats, i: int, j: int, value: float, slope: float, bend: float) -> None:
    """out[0, 0] += f(x[i, j]), given the value and the two derivatives of f."""
    for a in range(x.shape[2]):
        for b in range(x.shape[3]):
            curved = bend * x[i, j, 0, a] * x[i, j, 0, b] if a * b else 0.0
            out[0, 0, a, b] += slope * x[i, j, a, b] + curved if a + b else value


@kernel(compact=True)
def solve(matrix: Floats, right: Floats) -> tuple[Floats, Floats]:
    """The solution of matrix @ x = right, and the logarithm of the absolute determinant."""
    x, y, logdet = scaled(1.0, matrix), scaled(1.0, right), blank(1, 1, matrix)
    size, solution = len(x), blank(y.shape[0], y.shape[1], y)
    inverses, pivots = blank(size, 1, x), np.zeros(size, np.int64)
    for column in range(size):
        pivot, best = 0, -1.0
        for i in range(size):  # this measure does not change with the units of the states
            weight = (
                abs(x[i, column, 0, 0]) * (1e-300 + abs(x[column, i, 0, 0])) * (100 if i == column else 1)
            )
            if not pivots[i] and weight > best:
                pivot, best = i, weight
        pivots[pivot], at = column + 1, x[pivot, column, 0, 0]
        _add_function(logdet, x, pivot, column, math.log(abs(at)), 1 / at, -1 / at / at)
        _add_function(inverses[pivot:], x, pivot, column, 1 / at, -1 / at / at, 2 / at / at / at)
        factors = blank(1, size, x)
        add_row(factors, 0, 1.0, inverses, pivot, 0, transposed(x), column)
        for i in range(size):
            if i != pivot:
                add_row(x, i, -1.0, factors, 0, i, x, pivot)
                add_row(y, i, -1.0, factors, 0, i, y, pivot)
    for i in range(size):
        add_row(solution, max(pivots[i] - 1, 0), 1.0, inverses, i, 0, y, i)
    return solution, logdet


@helper(compact=True)
def shifted(x: Floats, shift: float) -> Floats:
    """x + shift * I."""
    out = scaled(1.0, x)
    for i in range(len(x)):
        out[i, i, 0, 0] += shift
    return out


@helper(compact=True)
def inner(x: Floats, y: Floats) -> Floats:
    """x' y."""
    return product(transposed(x), y)


@helper(compact=True)
def outer(x: Floats, y: Floats) -> Floats:
    """x y'."""
    return product(x, transposed(y))


@helper(compact=True)
def place(
    out: Floats, row: int, column: int, x: Floats, top: int, left: int, rows: int, columns: int
) -> None:
    """Adds the block of x with its corner at (top, left) to that of out at (row, column)."""
    size = x.shape[2] * x.shape[3]
    for i in range(rows):
        target, source = ((row + i) * out.shape[1] + column) * size, ((top + i) * x.shape[1] + left) * size
        for e in range(columns * size):
            out.flat[target + e] += x.flat[source + e]


@helper
def cholesky(cov: Floats, root: Floats) -> None:
    """Fills in the lower factor of the leading block of a plain covariance matrix, which may be singular."""
    for i in range(len(root)):
        for j in range(i + 1):
            rest = cov[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if i == j:
                root[i, i] = 0.0 if rest <= 1e-14 * cov[i, i] else math.sqrt(rest)
            else:
                root[i, j] = rest / root[j, j] if root[j, j] else 0.0
