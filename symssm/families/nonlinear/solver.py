"""An ordinary differential equation over one row, in staged code, with a controlled error.

Steps are Cash and Karp's Runge-Kutta pair of order 5(4), or where the equation is stiff an extrapolation of
linearly implicit Euler steps, of order 6(5), which needs only a rough Jacobian (Deuflhard's method). Steps
are only halved and doubled, so they stay the same as the parameters move a little, and derivatives are exact.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from symssm.compiled.staging import (
    Cells,
    Kind,
    Real,
    Variable,
    cells,
    coefficient,
    count,
    loop,
    plain,
    seeded,
    select,
    unless,
    when,
)

_NODES = 0, 1 / 5, 3 / 10, 3 / 5, 1, 7 / 8
_STAGES = (
    (),
    (1 / 5,),
    (3 / 40, 9 / 40),
    (3 / 10, -9 / 10, 6 / 5),
    (-11 / 54, 5 / 2, -70 / 27, 35 / 27),
    (1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096),
)
_FIFTH = 37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771
_FOURTH = 2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4
_COLUMNS = 6  # of the extrapolation: the last takes this many Euler steps
STIFF = 2.5  # a step times the fastest rate, near which explicit steps turn unstable
DOUBLING = 48  # a bound on what doubling a step does to its error


class Equation(Protocol):
    fastest: Variable  # the square of the fastest rate, as of the latest call of `rates`

    def rates(self, y: Sequence[Real], elapsed: Real, rough: bool = False) -> list[Real]:
        """`rough` rates carry no derivatives in the parameters."""

    def error(self, old: Sequence[Real], new: Sequence[Real], errors: Sequence[Real], step: Real) -> Real:
        """The largest ratio of an error to its tolerance, or infinity."""


class Solver:
    """It remembers a good first step from row to row. Each step takes one from the `allowance`."""

    def __init__(self, kind: Kind, allowance: Variable) -> None:
        self.kind, self.allowance = kind, allowance
        self.first, self.stiff = Variable(np.inf), Variable()

    def solve(self, equation: Equation, y: Cells, length: Real) -> Real:
        """Moves y over the length, and says whether it got there."""
        elapsed, wanted, done = Variable(), Variable(self.first.value), Variable()
        change, errors = Cells(y.size, self.kind), Cells(y.size)
        with loop() as stop:
            before = elapsed.value
            pieces = np.fmax(np.ceil((length - before) / wanted.value - 1e-6), 1.0)
            step, stiff = (length - before) / pieces, self.stiff.value > 0
            self.allowance.value -= 1
            stop((self.allowance.value < 0) | unless(step > 1e-15 * before + 1e-40 * length))
            with when(unless(stiff)):
                _explicit(equation, y, before, step, change, errors)
            with when(stiff):
                _implicit(equation, y, before, step, change, errors)
            new = [y[i] + change[i] for i in range(y.size)]
            error = equation.error([*map(plain, y)], [*map(plain, new)], [*errors], step)
            unstable = step * step * equation.fastest.value > STIFF**2
            self.stiff.value = select(unstable, 1.0, 0.0)
            accepted = (error <= 1) & (stiff | unless(unstable))
            longer = select(error < 1 / DOUBLING, np.fmax(2 * step, wanted.value), wanted.value)
            shorter = select(unstable & unless(stiff), step, select(error < DOUBLING, step / 2, step / 4))
            wanted.value = select(accepted, longer, shorter)
            self.first.value = select(before == 0, wanted.value, self.first.value)
            with when(accepted):
                y.fill(new)
                elapsed.value, done.value = before + step, select(pieces == 1, 1.0, 0.0)
            stop(done.value > 0)
        return done.value > 0


def _explicit(equation: Equation, y: Cells, elapsed: Real, step: Real, change: Cells, errors: Cells) -> None:
    size, stages = y.size, len(_NODES)
    table = cells([each for row in _STAGES for each in (*row, *[0] * stages)[:stages]])
    nodes, slopes = cells(_NODES), [Cells(stages, y.kind) for _ in range(size)]
    for stage in count(0, stages):
        point = cells([*y], y.kind)
        for earlier in count(0, stage):
            weight = step * table[stage * stages + earlier]
            point.fill([point[i] + weight * slopes[i][earlier] for i in range(size)])
        for own, rate in zip(slopes, equation.rates([*point], elapsed + nodes[stage] * step), strict=True):
            own[stage] = rate
    for i, own in enumerate(slopes):
        change[i] = step * sum(weight * rate for weight, rate in zip(_FIFTH, own, strict=True))
        errors[i] = step * sum((a - b) * plain(rate) for a, b, rate in zip(_FIFTH, _FOURTH, own, strict=True))


def _implicit(equation: Equation, y: Cells, elapsed: Real, step: Real, change: Cells, errors: Cells) -> None:
    size = y.size
    jacobian, inverse = Cells(size * size), Cells(size * size)
    for column in count(0, size):
        point = [seeded(plain(y[i]), select(column == i, 1.0, 0.0), order=1) for i in range(size)]
        for i, rate in enumerate(equation.rates(point, elapsed, rough=True)):
            slope = coefficient(rate, 1)
            jacobian[i * size + column] = select(np.isfinite(slope), slope, 0.0)
    fine, coarse = (cells(_extrapolation(first)) for first in (1, 2))
    change.fill([0.0] * size)
    errors.fill([0.0] * size)
    rates, moved = Cells(size, y.kind), Cells(size, y.kind)
    for column in count(0, _COLUMNS):
        piece = step / (column + 1)
        _invert(jacobian, piece, inverse, size)
        moved.fill([0.0] * size)
        for k in count(0, column + 1):
            rates.fill(equation.rates([y[i] + moved[i] for i in range(size)], elapsed + (k + 1) * piece))
            for i in count(0, size):
                for j in count(0, size):
                    moved[i] += piece * inverse[i * size + j] * rates[j]
        for i in count(0, size):
            change[i] += fine[column] * moved[i]
            errors[i] += (fine[column] - coarse[column]) * plain(moved[i])


def _extrapolation(first: int) -> list[float]:
    """Lagrange's weights at a step of 0, for the results of `first` Euler steps and more."""
    counts = range(first, _COLUMNS + 1)
    return [0.0] * (first - 1) + [
        math.prod(k / (k - other) for other in counts if other != k) for k in counts
    ]


def _invert(jacobian: Cells, step: Real, inverse: Cells, size: int) -> None:
    """I - step * jacobian, by Gauss-Jordan. Pivots would depend on units, and a bad one only costs a step."""
    for i in count(0, size):
        for j in count(0, size):
            inverse[i * size + j] = select(i == j, 1.0, 0.0) - step * jacobian[i * size + j]
    for k in count(0, size):
        pivot = 1 / inverse[k * size + k]
        inverse[k * size + k] = 1.0
        for j in count(0, size):
            inverse[k * size + j] *= pivot
        for i in count(0, size):
            with when(unless(i == k)):
                factor = inverse[i * size + k]
                inverse[i * size + k] = 0.0
                for j in count(0, size):
                    inverse[i * size + j] -= factor * inverse[k * size + j]
