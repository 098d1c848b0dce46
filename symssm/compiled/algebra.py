"""Matrices of jets with Python's operators, for algebra that runs once for each evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symssm.arrays import Floats
from symssm.compiled.matrices import product, solve


class Jets:
    """A matrix with its derivatives, in the layout of matrices.py. Plain arrays count as constants."""

    __slots__ = ("array",)
    __array_ufunc__ = None  # so that numpy leaves `constant @ jets` to us

    def __init__(self, array: Floats) -> None:
        self.array = np.ascontiguousarray(array)

    @staticmethod
    def beside(parts: Sequence[Jets]) -> Jets:
        return Jets(np.concatenate([part.array for part in parts], axis=1))

    @property
    def value(self) -> Floats:
        return self.array[:, :, 0, 0]

    @property
    def slopes(self) -> Floats:
        """The first derivatives, with the parameter last."""
        return self.array[:, :, 0, 1:]

    @property
    def T(self) -> Jets:
        return Jets(self.array.swapaxes(0, 1))

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Jets:
        return Jets(self.array[index])

    def __add__(self, other: Jets | Floats) -> Jets:
        if isinstance(other, Jets):
            return Jets(self.array + other.array)
        total = self.array.copy()
        total[:, :, 0, 0] += other
        return Jets(total)

    def __sub__(self, other: Jets | Floats) -> Jets:
        return Jets(self.array - other.array) if isinstance(other, Jets) else self + -other

    def __rmul__(self, scale: float) -> Jets:
        return Jets(scale * self.array)

    def __matmul__(self, other: Jets | Floats) -> Jets:
        if isinstance(other, Jets):
            return Jets(product(self.array, other.array))
        rows, columns, depth, size = self.array.shape
        return Jets(
            (other.T @ self.array.reshape(rows, columns, depth * size)).reshape(rows, -1, depth, size)
        )

    def __rmatmul__(self, constant: Floats) -> Jets:
        rows, columns, depth, size = self.array.shape
        return Jets((constant @ self.array.reshape(rows, -1)).reshape(len(constant), columns, depth, size))

    def constant(self, value: Floats) -> Jets:
        """A matrix with no derivatives, of this one's order."""
        array = np.zeros(value.shape + self.array.shape[2:])
        array[:, :, 0, 0] = value
        return Jets(array)

    def reshape(self, rows: int, columns: int) -> Jets:
        return Jets(self.array.reshape(rows, columns, *self.array.shape[2:]))

    def solve(self, right: Jets) -> tuple[Jets, Jets]:
        """The solution of self @ x = right, and the logarithm of the absolute determinant."""
        solution, logdet = solve(self.array, right.array)
        return Jets(solution), Jets(logdet)

    def inverse(self) -> tuple[Jets, Jets]:
        return self.solve(self.constant(np.eye(len(self))))
