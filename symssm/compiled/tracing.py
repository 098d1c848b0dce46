"""Straight-line algebra on jets, written in Python and run at compiled speed with nothing to compile.

A `traced` function runs once for each set of shapes, on matrices that only say where their entries
will lie. That leaves a list of operations on single jets, which one small kernel replays.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symssm.arrays import Floats, Integers
from symssm.compiled.kernel import kernel
from symssm.compiled.matrices import add_row, blank, place, solve

ZERO, ONE = 0, 1  # the first two entries of the memory
PRODUCT, VALUE, SOLVE = range(3)


class _Program:
    def __init__(self) -> None:
        self.size = 2
        self.operations: list[Integers] = []
        self.scales: list[Floats] = []

    def matrix(self, rows: int, columns: int) -> Matrix:
        self.size += rows * columns
        return Matrix(self, np.arange(self.size - rows * columns, self.size).reshape(rows, columns))

    def emit(self, kind: int, out: Any, left: Any, right: Any, scale: Any = 1.0) -> None:
        """out += scale * left * right, for arrays of places."""
        *columns, scales = (each.ravel() for each in np.broadcast_arrays(kind, out, left, right, scale))
        useful = (scales != 0) & (columns[2] != ZERO) & (columns[3] != ZERO)
        self.operations.append(np.stack(columns, axis=1)[useful])
        self.scales.append(scales[useful].astype(float))


class Matrix:
    """A matrix of jets while it is traced. Slicing, transposing and reshaping cost nothing later."""

    def __init__(self, program: _Program, places: Integers) -> None:
        self.program, self.places = program, places
        self.shape = places.shape

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> Matrix:
        return Matrix(self.program, self.places[index])

    @property
    def T(self) -> Matrix:
        return Matrix(self.program, self.places.T)

    def reshape(self, rows: int, columns: int) -> Matrix:
        return Matrix(self.program, self.places.reshape(rows, columns))

    def beside(self, other: Matrix) -> Matrix:
        return Matrix(self.program, np.hstack([self.places, other.places]))

    def mirrored(self) -> Matrix:
        """The symmetric matrix with this lower triangle."""
        return Matrix(self.program, np.tril(self.places) + np.triu(self.places.T, 1))

    def identity(self) -> Matrix:
        return Matrix(self.program, np.where(np.eye(len(self)), ONE, ZERO))

    @property
    def value(self) -> Matrix:
        """Without its derivatives."""
        out = self.program.matrix(*self.shape)
        self.program.emit(VALUE, out.places, self.places, ONE)
        return out

    def __rmul__(self, scale: float) -> Matrix:
        return self._combined((scale, self))

    def __add__(self, other: Matrix) -> Matrix:
        return self._combined((1, self), (1, other))

    def __sub__(self, other: Matrix) -> Matrix:
        return self._combined((1, self), (-1, other))

    def __matmul__(self, other: Matrix) -> Matrix:
        out = self.program.matrix(len(self), other.shape[1])
        self.program.emit(PRODUCT, out.places[:, None], self.places[:, :, None], other.places)
        return out

    def dot(self, other: Matrix) -> Matrix:
        """The sum of the products of the entries."""
        return self.reshape(1, -1) @ other.reshape(-1, 1)

    def solve(self, right: Matrix) -> tuple[Matrix, Matrix]:
        """The solution of self @ x = right, and the logarithm of the absolute determinant."""
        first = (1.0 * self.beside(right)).places[0, 0]
        self.program.emit(SOLVE, first, *right.shape)
        return self.program.matrix(*right.shape), self.program.matrix(1, 1)

    def inverse(self) -> tuple[Matrix, Matrix]:
        return self.solve(self.identity())

    def _combined(self, *terms: tuple[float, Matrix]) -> Matrix:
        out = self.program.matrix(*self.shape)
        for scale, matrix in terms:
            self.program.emit(PRODUCT, out.places, matrix.places, ONE, scale)
        return out


def traced(function: Callable[..., Sequence[Matrix]]) -> Callable[..., list[Floats]]:
    """The function on arrays of jets. Any argument but the first may be a plain matrix."""

    @functools.lru_cache(maxsize=64)
    def trace(*shapes: tuple[int, int]) -> tuple[Any, ...]:
        program = _Program()
        arguments = [program.matrix(*shape) for shape in shapes]
        results = [1.0 * result for result in function(*arguments)]
        ends = [*itertools.accumulate((rows * columns for rows, columns in shapes), initial=2)]
        slots = [slice(*pair) for pair in itertools.pairwise(ends)]
        spans = [
            (int(each.places.min(initial=program.size)), each.places.size, each.shape) for each in results
        ]
        return np.concatenate(program.operations), np.concatenate(program.scales), program.size, slots, spans

    @functools.wraps(function)
    def replay(*arguments: Floats) -> list[Floats]:
        operations, scales, size, slots, spans = trace(*[each.shape[:2] for each in arguments])
        jet = arguments[0].shape[2:]
        memory = np.zeros((size, 1, *jet))
        values = memory[:, 0, 0, 0]
        for slot, each in zip(slots, arguments, strict=True):
            if each.ndim == 2:
                values[slot] = each.ravel()
            else:
                memory[slot].ravel()[:] = each.ravel()
        _run(operations, scales, memory)
        return [memory[first : first + count].reshape(shape + jet) for first, count, shape in spans]

    return replay


@kernel(compact=True)
def _run(operations: Integers, scales: Floats, memory: Floats) -> None:
    memory[ONE, 0, 0, 0] = 1
    for i in range(len(operations)):
        kind, out, left, right = operations[i, 0], operations[i, 1], operations[i, 2], operations[i, 3]
        if kind == PRODUCT:
            add_row(memory, out, scales[i], memory, left, 0, memory, right)
        elif kind == VALUE:
            memory[out, 0, 0, 0] = memory[left, 0, 0, 0]
        else:  # `out` starts a system of `left` rows with `right` right-hand sides; its results follow it
            system, sides, width = blank(left, left, memory), blank(left, right, memory), left + right
            for row in range(left):
                place(system, row, 0, memory, out + row * width, 0, 1, left)
                place(sides, row, 0, memory, out + row * width + left, 0, 1, right)
            solution, logdet = solve(system, sides)
            place(memory, out + left * width, 0, solution, 0, 0, 1, left * right)
            place(memory, out + left * (width + right), 0, logdet, 0, 0, 1, 1)
