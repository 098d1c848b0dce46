"""Numbers and arrays that carry their first and second derivatives, keeping only those that exist."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symssm.arrays import Floats


@dataclass(slots=True)
class Jet:
    """A value with its derivatives by the index of a variable, or by a sorted pair of indices."""

    value: Any
    first: dict[int, Any] = field(default_factory=dict)
    second: dict[tuple[int, int], Any] = field(default_factory=dict)

    __array_ufunc__ = None  # so that array * jet comes here

    def __add__(self, other: Any) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.first, self.second)
        return Jet(
            self.value + other.value,
            _gather(self.first.items(), other.first.items()),
            _gather(self.second.items(), other.second.items()),
        )

    def __sub__(self, other: Any) -> Jet:
        return self + other * -1.0

    def __mul__(self, other: Any) -> Jet:
        if not isinstance(other, Jet):
            return self.map(lambda part: part * other)
        left, right = self * other.value, Jet(0.0, other.first, other.second) * self.value
        crossed = (
            ((min(a, b), max(a, b)), 2 * x * y if a == b else x * y)
            for a, x in self.first.items()
            for b, y in other.first.items()
        )
        return Jet(
            left.value,
            _gather(left.first.items(), right.first.items()),
            _gather(left.second.items(), right.second.items(), crossed),
        )

    __radd__, __rmul__ = __add__, __mul__

    def __getitem__(self, index: Any) -> Jet:
        return self.map(lambda part: part[index] if np.ndim(part) else part)

    def parts(self) -> list[Any]:
        return [self.value, *self.first.values(), *self.second.values()]

    def map(self, linear: Callable[[Any], Any]) -> Jet:
        """The image under a linear function."""
        return Jet(
            linear(self.value),
            {a: linear(part) for a, part in self.first.items()},
            {pair: linear(part) for pair, part in self.second.items()},
        )

    def through(self, value: Any, slope: Any, bend: Any) -> Jet:
        """The image under a function with this value and these derivatives at `self.value`."""
        bent = {a: bend * part for a, part in self.first.items()}
        outer = (((a, b), bent[a] * y) for a in bent for b, y in self.first.items() if a <= b)
        return Jet(
            value,
            {a: slope * part for a, part in self.first.items()},
            _gather(((pair, slope * part) for pair, part in self.second.items()), outer),
        )

    def log(self) -> Jet:
        """The logarithm of the absolute value."""
        slope = 1 / self.value
        return self.through(np.log(np.abs(self.value)), slope, -slope * slope)

    def exp(self) -> Jet:
        value = np.exp(self.value)
        return self.through(value, value, value)

    def dense(self, size: int) -> tuple[Floats, Floats]:
        """The gradient and the Hessian of a number."""
        gradient, hessian = np.zeros(size), np.zeros((size, size))
        for a, part in self.first.items():
            gradient[a] = part
        for (a, b), part in self.second.items():
            hessian[a, b] = hessian[b, a] = part
        return gradient, hessian


def compose(table: Floats, x: Jet, y: Jet) -> Jet:
    """f(x, y) for two numbers, from the rows f, f_x, f_xx, f_y, f_yy and f_xy."""
    value, by_x, by_xx, by_y, by_yy, by_xy = table
    crossed = (x - x.value) * (y - y.value)
    mixed = Jet(0.0, {}, {pair: part * by_xy for pair, part in crossed.second.items() if part})
    return x.through(value, by_x, by_xx) + y.through(0.0, by_y, by_yy) + mixed


def mean_log_determinant(matrix: list[list[Jet]]) -> Jet:
    """The mean of log|det| over a matrix of arrays."""
    entries = [(i, j, entry) for i, row in enumerate(matrix) for j, entry in enumerate(row)]
    values = np.array(np.broadcast_arrays(*(entry.value for *_, entry in entries)))
    values = values.reshape(len(matrix), len(matrix), -1)
    if len(matrix) == 1:
        logs, inverse = np.log(np.abs(values[0, 0])), 1 / values
    else:
        logs = np.linalg.slogdet(values.T).logabsdet
        if not np.isfinite(logs).all():
            return Jet(-np.inf)
        inverse = np.linalg.inv(values.T).T.copy()

    def mean(x: Floats, y: Any) -> float:
        return float((x * y).sum()) / len(logs)

    slopes = [(i, j, a, part) for i, j, entry in entries for a, part in entry.first.items()]
    bends = [(i, j, pair, part) for i, j, entry in entries for pair, part in entry.second.items()]
    return Jet(
        float(logs.mean()),
        _gather((a, mean(inverse[j, i], part)) for i, j, a, part in slopes),
        _gather(
            ((pair, mean(inverse[j, i], part)) for i, j, pair, part in bends),
            (
                ((a, b), -mean(inverse[j, k] * x, inverse[m, i] * y))
                for i, j, a, x in slopes
                for k, m, b, y in slopes
                if a <= b
            ),
        ),
    )


def _gather(*groups: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for group in groups:
        for key, part in group:
            found[key] = found[key] + part if key in found else part
    return found
