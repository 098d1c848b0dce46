"""A matrix of jets that only says where its entries will lie, and the program that its algebra writes."""

from __future__ import annotations

import collections
from typing import Any

import numpy as np

from symssm.compiled import machine
from symssm.compiled.machine import ONE, PRODUCT, ZERO
from symssm.support.arrays import Flags, Floats, Integers


class Program:
    def __init__(self) -> None:
        self.size = ONE + 1
        self.batches: list[tuple[Integers, float]] = []
        self.unused: dict[int, list[int]] = collections.defaultdict(list)

    def __len__(self) -> int:
        return sum(len(operations) for operations, _ in self.batches)

    def emit(
        self, kind: int, out: Any, base: Any = ZERO, x: Any = ONE, y: Any = ONE, scale: float = 1
    ) -> Integers:
        """Adds and returns an operation for each of the places, which are broadcast."""
        operations = np.empty((*np.broadcast(out, base, x, y).shape, 5), dtype=np.uint32)
        for column, places in enumerate((kind, out, base, x, y)):
            operations[..., column] = places
        self.batches.append((operations.reshape(-1, 5), scale))
        return self.batches[-1][0]

    def assembled(self) -> tuple[Integers, Floats]:
        batches, scales = zip(*self.batches, strict=True)
        return np.concatenate(batches), np.repeat(np.array(scales, float), [*map(len, batches)])


class Block:
    """Places for the entries that are not zero. They go back to the program when no matrix uses them."""

    def __init__(self, program: Program, nonzero: Flags) -> None:
        count = int(np.count_nonzero(nonzero))
        self.unused = program.unused[count]
        self.first = self.unused.pop() if self.unused else program.size
        program.size = max(program.size, self.first + count)
        self.places = np.full(nonzero.shape, ZERO)
        self.places[nonzero] = self.used = np.arange(self.first, self.first + count)

    def __del__(self) -> None:
        self.unused.append(self.first)


class Matrix:
    """Slicing, joining and reshaping cost nothing later, and neither do entries that are known to be zero.

    `*`, `+` and `-` go entry by entry, and broadcast.
    """

    def __init__(self, program: Program, places: Integers, keeps: object, plain: bool = False) -> None:
        self.program, self.places, self.shape, self.plain = program, places, places.shape, plain
        self._keeps = keeps

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> Matrix:
        return self._view(np.atleast_2d(self.places[index]))

    @property
    def T(self) -> Matrix:
        return self._view(self.places.T)

    def reshape(self, rows: int, columns: int) -> Matrix:
        return self._view(self.places.reshape(rows, columns))

    def beside(self, *others: Matrix) -> Matrix:
        return Matrix(self.program, np.hstack([each.places for each in (self, *others)]), (self, others))

    def above(self, *others: Matrix) -> Matrix:
        return self.T.beside(*(other.T for other in others)).T

    def mirrored(self) -> Matrix:
        """The symmetric matrix with this lower triangle."""
        return self._view(np.tril(self.places) + np.triu(self.places.T, 1))

    def only(self, kept: Flags) -> Matrix:
        """With zeros for all other entries."""
        return self._view(np.where(kept, self.places, ZERO))

    def ones(self, where: Any) -> Matrix:
        """A constant of ones and zeros."""
        return Matrix(self.program, np.where(np.atleast_2d(where), ONE, ZERO), None)

    def identity(self) -> Matrix:
        return self.ones(np.eye(len(self)))

    def __add__(self, other: Matrix | float) -> Matrix:
        return self._plus(1, other)

    def __sub__(self, other: Matrix | float) -> Matrix:
        return self._plus(-1, other)

    def __neg__(self) -> Matrix:
        return -1 * self

    def __rmul__(self, scale: float) -> Matrix:
        return self._made(PRODUCT, self.nonzero & bool(scale), ZERO, self.places, ONE, scale)

    def __mul__(self, other: Matrix) -> Matrix:
        return self._made(PRODUCT, self.nonzero & other.nonzero, ZERO, self.places, other.places)

    def __matmul__(self, other: Matrix) -> Matrix:
        return self._product(other, True)

    def symmetric_product(self, other: Matrix) -> Matrix:
        """self @ other, at half the cost if that is known to be symmetric."""
        return self._product(other, np.tri(len(self), dtype=bool)[:, None]).mirrored()

    def dot(self, other: Matrix) -> Matrix:
        """The sum of the products of the entries."""
        return self.reshape(1, -1) @ other.reshape(-1, 1)

    def solve(self, right: Matrix) -> tuple[Matrix, Matrix]:
        """The solution of self @ x = right, and the logarithm of the absolute determinant."""
        work, logdet, size = self.beside(right).variable(True), self.ones(0), len(self)
        emit, width = self.program.emit, work.shape[1]
        for k in range(size):
            if k + 1 < size:
                emit(machine.PIVOT, work.places[k, k], width - k, width, size - k)
            reciprocal, logarithm = work[k, k]._inverted()
            row, logdet = reciprocal * work[k, k + 1 :], logdet + logarithm
            work[k, k + 1 :].assign(row)
            others = np.delete(work.places, k, axis=0)
            emit(PRODUCT, others[:, k + 1 :], others[:, k + 1 :], others[:, k : k + 1], row.places, -1)
        return work[:, size:], logdet

    def inverse(self) -> tuple[Matrix, Matrix]:
        return self.solve(self.identity())

    @property
    def value(self) -> Matrix:
        """Without derivatives, like the next three. As a result, it is a plain array."""
        return self._applied(machine.VALUE)

    def magnitude(self, power: float) -> Matrix:
        return self._applied(machine.MAGNITUDE, power)

    def floor(self) -> Matrix:
        return self._applied(machine.FLOOR)

    def below(self, limit: float) -> Matrix:
        """1 where an entry is below the limit, else 0."""
        return self._applied(machine.BELOW, limit)

    def matters(self, largest: Matrix, share: float) -> Matrix:
        """1 if an entry or a derivative exceeds a share of its size so far, which `largest` keeps."""
        out, where = self.ones(0).variable(True), self.nonzero
        self.program.emit(
            machine.MATTERS, out.places[0], ZERO, self.places[where], largest.places[where], share
        )
        return out

    def variable(self, where: Flags | bool) -> Matrix:
        """A copy in which these entries have places of their own, so that they can be overwritten."""
        return self._made(PRODUCT, np.broadcast_to(where, self.shape), self.places, ZERO, ZERO)

    def assign(self, other: Matrix) -> None:
        """Overwrites a variable with a matrix that shares none of its places."""
        self.program.emit(PRODUCT, self.places[self.nonzero], other.places[self.nonzero], ZERO, ZERO)

    def record(self) -> None:
        """Adds the entries to a list, which is the traced function's last result."""
        self.program.emit(machine.STORE, ZERO, ZERO, self.places)

    @property
    def nonzero(self) -> Flags:
        return self.places != ZERO

    def _view(self, places: Integers) -> Matrix:
        return Matrix(self.program, places, self, self.plain)

    def _made(self, kind: int, where: Flags, base: Any, x: Any, y: Any, scale: float = 1) -> Matrix:
        """A new matrix, from one operation for each entry that is not zero."""
        block, operands = Block(self.program, where), np.empty((3, *where.shape), dtype=int)
        operands[0], operands[1], operands[2] = base, x, y
        base, x, y = operands[:, where]
        self.program.emit(kind, block.used, base, x, y, scale)
        return Matrix(self.program, block.places, block, plain=kind != PRODUCT)

    def _applied(self, kind: int, scale: float = 1) -> Matrix:
        keeps_zero = kind in (machine.VALUE, machine.MAGNITUDE, machine.FLOOR)
        return self._made(kind, self.nonzero | (not keeps_zero), ZERO, self.places, ONE, scale)

    def _plus(self, sign: int, other: Matrix | float) -> Matrix:
        places, scale = (other.places, sign) if isinstance(other, Matrix) else (ONE, sign * other)
        return self._made(PRODUCT, self.nonzero | (places != ZERO), self.places, places, ONE, scale)

    def _product(self, other: Matrix, wanted: Flags | bool) -> Matrix:
        terms = self.nonzero[:, :, None] & other.nonzero & wanted
        block, (i, k, j) = Block(self.program, terms.sum(axis=1) > 0), terms.nonzero()
        out, later = block.places[i, j], terms.cumsum(axis=1)[terms] > 1
        self.program.emit(PRODUCT, out, out * later, self.places[i, k], other.places[k, j])
        return Matrix(self.program, block.places, block)

    def _inverted(self) -> tuple[Matrix, Matrix]:
        """The reciprocal and the logarithm of one entry. Their series in the derivatives end at a square."""
        reciprocal = self._applied(machine.RECIPROCAL)
        change = reciprocal * (self - self.value)
        square = change * change
        return reciprocal * (square - change + 1), self._applied(machine.LOGARITHM) + change - 0.5 * square
