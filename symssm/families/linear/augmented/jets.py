"""Jets whose size is given at run time, so that one compiled filter serves every model and order.

A jet's parts are its value, its first derivatives, and the lower triangle of its second ones. In numpy they
lie along the first axis. In kernels, a matrix of jets is a table with a line for each row and part, and its
columns fill whole vectors.
"""

import functools
import math
from typing import Any

import numpy as np

from symssm.compiled.kernel import helper
from symssm.compiled.lanes import WIDTH, filled, total, vectors
from symssm.support.arrays import Floats, Integers

primitive = helper(_nrt=False)


class Jets:
    def __init__(self, parameters: int, order: int) -> None:
        self.parameters, self.order = parameters, order
        places = [(0, i) for i in range(1 + parameters * bool(order))]
        places += [(i, j) for i in range(1, 1 + parameters * (order == 2)) for j in range(1, i + 1)]
        self.size, self.places = len(places), np.array(places).T
        # A product's part gains left[a] * right[b] for each term (part, a, b). They come in mirrored pairs.
        terms = [(0, 0, 0)]
        for part, (i, j) in enumerate(places[1:], 1):
            terms += [(part, part, 0), (part, 0, part)] + [(part, i, j), (part, j, i)] * bool(i)
        self.terms = np.array(terms, dtype=np.int64)

    def of(self, squares: Floats) -> Floats:
        """From the generated code's jets, which are squares in the last two axes."""
        parts = squares[..., self.places[0], self.places[1]]
        return parts.transpose(-1, *range(parts.ndim - 1))

    def constant(self, values: Any) -> Floats:
        found = np.zeros((self.size, *np.shape(values)))
        found[0] = values
        return found

    def times(self, left: Floats, right: Floats) -> Floats:
        return self.matmul(left[..., None, None], right[..., None, None])[..., 0, 0]

    def matmul(self, left: Floats, right: Floats) -> Floats:
        found = left @ right[0]
        found[1:] += left[0] @ right[1:]
        for i in range(1, 1 + self.parameters * (self.order == 2)):  # a row of the triangle at a time
            row = slice(first := 1 + self.parameters + i * (i - 1) // 2, first + i)
            found[row] += left[i] @ right[1 : i + 1]
            found[row] += left[1 : i + 1] @ right[i]
        return found

    def through(self, x: Floats, values: Any) -> Floats:
        """A function of x, given the function's value and two derivatives there."""
        found, (i, j) = values[1] * x, self.places[:, 1 + self.parameters :]
        found[0] = values[0]
        found[1 + self.parameters :] += values[2] * x[i] * x[j]
        return found

    def reciprocal(self, x: Floats) -> Floats:
        return self.through(x, (1 / x[0], -1 / x[0] ** 2, 2 / x[0] ** 3))

    def inverse(self, matrix: Floats) -> tuple[Floats, Floats]:
        """With the logarithm of the determinant. Their series in the derivatives end at a square."""
        first = np.linalg.inv(matrix[0])
        change = first @ matrix
        change[0] = 0.0
        square = self.matmul(change, change)
        logarithm = np.trace(change - square / 2, axis1=1, axis2=2)
        sign, size = np.linalg.slogdet(matrix[0])
        logarithm[0] = size if sign > 0 else np.nan
        return (self.constant(np.eye(len(first))) - change + square) @ first, logarithm

    def hessian(self, jet: Floats) -> Floats:
        found, (i, j) = np.zeros((self.parameters,) * 2), self.places[:, 1 + self.parameters :] - 1
        found[i, j] = found[j, i] = jet[1 + self.parameters :]
        return found


jets_of = functools.cache(Jets)


def padded(columns: int) -> int:
    return -(-columns // WIDTH) * WIDTH


def lines(jets: Floats) -> Floats:
    """A matrix, or several, as a kernel's table."""
    return np.ascontiguousarray(jets.transpose(*range(1, jets.ndim - 1), 0, -1)).reshape(-1, jets.shape[-1])


def aligned(*shape: int) -> Floats:
    """An empty array whose vectors straddle no cache lines."""
    size = math.prod(shape)
    memory = np.empty(size + WIDTH)
    first = -memory.ctypes.data // 8 % WIDTH
    return memory[first : first + size].reshape(shape)


# Each primitive takes a row of jets as a table and the row's number.


@primitive
def copy(terms: Integers, out: Floats, o: int, source: Floats, s: int, rows: int, keep: float) -> None:
    """out = keep * out + source, for several rows. With keep = 0, out may hold anything."""
    parts, target, given = terms[-1, 0] + 1, vectors(out), vectors(source)
    for line in range(rows * parts):
        for v in range(out.shape[1] // WIDTH):
            x = given[s * parts + line, v]
            target[o * parts + line, v] = x + target[o * parts + line, v] if keep else x


@primitive
def clear(terms: Integers, out: Floats, o: int, rows: int) -> None:
    parts, target = terms[-1, 0] + 1, vectors(out)
    for line in range(o * parts, (o + rows) * parts):
        for v in range(out.shape[1] // WIDTH):
            target[line, v] = filled(0.0)


@primitive
def add_rows(
    terms: Integers, out: Floats, o: int, left: Floats, i: int, right: Floats, r: int, count: int
) -> None:
    """out += the sum over k < count of left[i, k] times row r + k."""
    parts, target, rows = terms[-1, 0] + 1, vectors(out), vectors(right)
    for t in range(len(terms)):
        line, weights, first = o * parts + terms[t, 0], left[i * parts + terms[t, 1]], r * parts + terms[t, 2]
        stop = count
        while stop > 0 and weights[np.uint64(stop - 1)] == 0:
            stop -= 1
        for v in range(out.shape[1] // WIDTH if stop else 0):
            x = target[line, v]
            for k in range(stop):
                x += weights[np.uint64(k)] * rows[first + k * parts, v]
            target[line, v] = x


@primitive
def add_dot(
    terms: Integers, out: Floats, o: int, j: int, left: Floats, i: int, right: Floats, r: int
) -> None:
    """out[o, j] += the inner product of two rows."""
    parts, one, other, x = terms[-1, 0] + 1, vectors(left), vectors(right), filled(0.0)
    for t in range(len(terms)):
        a, b = i * parts + terms[t, 1], r * parts + terms[t, 2]
        for v in range(left.shape[1] // WIDTH):
            x += one[a, v] * other[b, v]
        if t + 1 == len(terms) or terms[t + 1, 0] != terms[t, 0]:
            out[o * parts + terms[t, 0], j] += total(x)
            x = filled(0.0)


@primitive
def add_product(terms: Integers, out: Floats, o: int, left: Floats, i: int, right: Floats, r: int) -> None:
    """out += two rows, multiplied entry by entry."""
    parts, target, one, other = terms[-1, 0] + 1, vectors(out), vectors(left), vectors(right)
    for t in range(len(terms)):
        line, a, b = o * parts + terms[t, 0], i * parts + terms[t, 1], r * parts + terms[t, 2]
        for v in range(out.shape[1] // WIDTH):
            target[line, v] += one[a, v] * other[b, v]


@primitive
def subtract_outer(
    terms: Integers, out: Floats, count: int, left: Floats, i: int, right: Floats, r: int
) -> None:
    """Row k of out loses left[i, k] times row r, for each k < count."""
    parts, target, rows = terms[-1, 0] + 1, vectors(out), vectors(right)
    for t in range(0, len(terms), 2):
        part, a, b = terms[t, 0], terms[t, 1], terms[t, 2]
        one, other = left[i * parts + a], left[i * parts + b]
        for v in range(out.shape[1] // WIDTH):
            x, y = rows[r * parts + b, v], rows[r * parts + a, v] if t else filled(0.0)
            for k in range(count):
                at = np.uint64(k)
                target[k * parts + part, v] = target[k * parts + part, v] - one[at] * x - other[at] * y
