"""Values, gradients and ranks at a random point, where floating point could not tell small from zero.

Rational expressions are worked exactly, modulo a large prime. Others, such as exp(k), are worked
to 385 digits. Either way a matrix is an array of Python integers.
"""

from __future__ import annotations

import functools
import math
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import mpmath
import numpy as np
import sympy
from numpy.typing import NDArray

from symssm.symbolic.sampling import Bounds, draw

Exact = NDArray[np.object_]
Result = TypeVar("Result")
PRIME = 2**61 - 1
BITS = 1280
PRODUCTS = 1e8  # of integers, for a verdict on identifiability: about ten seconds
SECONDS = 3.0  # for each group of the theorems' conditions
STEP = 500  # the products that any step is worth


class Undecided(Exception):
    """The question is beyond the budget or the precision. The message says which."""


class Undefined(Exception):
    """An expression has no moderate real value at this point."""


class Budget:
    """Work is counted rather than timed, so that no verdict depends on the machine."""

    def __init__(self, products: float | None = None) -> None:
        self.left = PRODUCTS if products is None else products

    def spend(self, products: float = 0) -> None:
        """Give up if a step with so many products of integers would overdraw it."""
        self.left -= STEP + products
        if self.left < 0:
            raise Undecided("the model is too large")


class Deadline(Budget):
    """For the theorems' conditions, whose work is inside sympy and cannot be counted. They stop no fit."""

    def __init__(self) -> None:
        self.end = time.thread_time() + SECONDS

    def is_spent(self) -> bool:
        return time.thread_time() > self.end

    def spend(self, products: float = 0) -> None:
        if time.thread_time() + products * 1e-7 > self.end:
            raise Undecided("the model is too large for the time allowed")


@dataclass(frozen=True, slots=True)
class Residue:
    value: int

    def __add__(self, other: Residue) -> Residue:
        return Residue((self.value + other.value) % PRIME)

    def __mul__(self, other: Residue) -> Residue:
        return Residue(self.value * other.value % PRIME)

    def __pow__(self, exponent: int) -> Residue:
        if exponent < 0 and not self.value:
            raise ZeroDivisionError
        return Residue(pow(self.value, exponent, PRIME))


class Modular:
    """Exact arithmetic modulo the prime. `cost` is the time of a product, relative to this one's."""

    exact, one, cost = True, 1, 1

    def point(self, bounds: Bounds, rng: np.random.Generator, attempt: int) -> dict[sympy.Symbol, Any]:
        return {symbol: Residue(int(rng.integers(1, PRIME))) for symbol in bounds}

    def constant(self, number: sympy.Expr) -> Any:
        return Residue(number.p % PRIME) * Residue(number.q % PRIME) ** -1

    def checked(self, scalar: Any) -> Any:
        return scalar

    def integer(self, scalar: Any) -> int:
        return int(scalar.value)

    def after_product(self, integers: Any) -> Any:
        return integers % PRIME

    def inverse(self, integer: int) -> int:
        return pow(integer, -1, PRIME)

    def is_zero(self, integer: int) -> bool:
        return integer % PRIME == 0


class FixedPoint:
    """Scalars are mpmath numbers, and matrices hold them times 2^BITS."""

    exact, one, cost = False, 1 << BITS, 20
    real = mpmath.mp.clone()
    real.prec = BITS

    def point(self, bounds: Bounds, rng: np.random.Generator, attempt: int) -> dict[sympy.Symbol, Any]:
        """Later attempts range further, to find where roots and logarithms are real."""
        drawn = draw(bounds, rng, 1, decades=(0.25, 1, 3)[min(attempt // 4, 2)], signed=attempt % 4 == 3)
        return {symbol: self.real.mpf(float(value[0])) for symbol, value in drawn.items()}

    def constant(self, number: sympy.Expr) -> Any:
        if number.is_Rational or number.is_Float:
            top, bottom = sympy.Rational(number).as_numer_denom()
            return self.real.mpf(int(top)) / int(bottom)
        return {sympy.pi: +self.real.pi, sympy.E: +self.real.e}.get(number)  # anything else is not real

    def checked(self, scalar: Any) -> Any:
        if not isinstance(scalar, self.real.mpf) or (scalar and not abs(self.real.mag(scalar)) < 250):
            raise Undefined
        return scalar

    def integer(self, scalar: Any) -> int:
        return int(self.real.ldexp(scalar, BITS))

    def after_product(self, integers: Any) -> Any:
        return integers >> BITS

    def inverse(self, integer: int) -> int:
        return (1 << 2 * BITS) // integer

    def is_zero(self, integer: int) -> bool:
        size = integer.bit_length() - BITS
        if -900 < size < -500 or size > 300:
            raise Undecided("the model's constants span too many orders of magnitude")
        return size <= -900


Arithmetic = Modular | FixedPoint


def arithmetic_for(expressions: Iterable[sympy.Expr]) -> Arithmetic:
    return Modular() if all(map(is_rational, expressions)) else FixedPoint()


def is_rational(expression: sympy.Expr) -> bool:
    if expression.is_Pow:
        return bool(expression.exp.is_Integer) and is_rational(expression.base)
    if expression.is_Add or expression.is_Mul:
        return all(map(is_rational, expression.args))
    return bool(expression.is_Symbol or expression.is_Rational)


class Point:
    """Evaluates expressions, and their gradients by the chain rule, with each part worked once."""

    def __init__(self, arithmetic: Arithmetic, values: dict[sympy.Symbol, Any]) -> None:
        self.arithmetic, self.symbols = arithmetic, values
        self._values = dict(values)
        self._gradients = {symbol: {symbol: arithmetic.constant(sympy.S.One)} for symbol in values}

    def moved(self, values: dict[sympy.Symbol, Any]) -> Point:
        return Point(self.arithmetic, self.symbols | values)

    def integers(self, matrix: sympy.Matrix) -> Exact:
        return self.jet(matrix, [])[0]

    def jet(self, matrix: sympy.Matrix, variables: Sequence[sympy.Symbol], spare: int = 0) -> Exact:
        """The matrix, then its derivative in each variable, then `spare` zero matrices."""
        jet = np.zeros((1 + len(variables) + spare, *matrix.shape), dtype=object)
        for (row, column), entry in matrix.todok().items():
            jet[0, row, column] = self.arithmetic.integer(self.value(entry))
            if variables:
                jet[1 : 1 + len(variables), row, column] = self.slopes(entry, variables)
        return jet

    def slopes(self, expression: sympy.Expr, variables: Sequence[sympy.Symbol]) -> Exact:
        found = self._gradient(expression)
        return np.array(
            [self.arithmetic.integer(found[v]) if v in found else 0 for v in variables], dtype=object
        )

    def value(self, expression: sympy.Expr) -> Any:
        if expression not in self._values:
            try:
                self._values[expression] = self.arithmetic.checked(self._worked(expression))
            except (ZeroDivisionError, ValueError):
                raise Undefined from None
        return self._values[expression]

    def _worked(self, expression: sympy.Expr) -> Any:
        if expression.is_Atom:
            return self.arithmetic.constant(expression)
        if expression.is_Pow and expression.exp.is_Integer:
            return self.value(expression.base) ** int(expression.exp)
        parts = [self.value(part) for part in expression.args]
        if expression.is_Add or expression.is_Mul:
            return functools.reduce(operator.add if expression.is_Add else operator.mul, parts)
        name = {"Pow": "power", "Abs": "fabs"}.get(type(expression).__name__, type(expression).__name__)
        if not hasattr(FixedPoint.real, name):
            raise Undefined
        return getattr(FixedPoint.real, name)(*parts)

    def _gradient(self, expression: sympy.Expr) -> dict[sympy.Symbol, Any]:
        if expression not in self._gradients:
            total: dict[sympy.Symbol, Any] = {}
            for index, part in enumerate(expression.args):
                if inner := self._gradient(part):
                    outer = self._partial(expression, index)
                    for symbol, slope in inner.items():
                        total[symbol] = total[symbol] + outer * slope if symbol in total else outer * slope
            self._gradients[expression] = total
        return self._gradients[expression]

    def _partial(self, expression: sympy.Expr, index: int) -> Any:
        one = self.value(sympy.S.One)
        if expression.is_Add:
            return one
        if expression.is_Mul:
            return math.prod((self.value(f) for i, f in enumerate(expression.args) if i != index), start=one)
        if expression.is_Pow and index:
            return self.value(expression) * self.value(sympy.log(expression.base, evaluate=False))
        if expression.is_Pow:
            base, exponent = expression.args
            return self.value(exponent) * self.value(sympy.Pow(base, exponent - 1, evaluate=False))
        if isinstance(expression, sympy.Abs):
            return FixedPoint.real.sign(self.value(expression.args[0]))
        return self.value(sympy.S.Zero if isinstance(expression, sympy.sign) else expression.fdiff())


class Span:
    """The space that some rows span, kept in reduced echelon form. Early columns are pivots first."""

    def __init__(self, arithmetic: Arithmetic, rows: Iterable[Exact] = ()) -> None:
        self.arithmetic = arithmetic
        self.rows: dict[int, Exact] = {}
        for row in rows:
            self.add(row)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, row: Exact) -> bool:
        return all(map(self.arithmetic.is_zero, self._remainder(row)))

    def add(self, row: Exact) -> bool:
        """Whether the row was new to the space."""
        reduce, row = self.arithmetic.after_product, self._remainder(row)
        pivot = next((i for i, entry in enumerate(row) if not self.arithmetic.is_zero(entry)), None)
        if pivot is None:
            return False
        row = reduce(row * self.arithmetic.inverse(row[pivot]))
        for column, other in self.rows.items():
            if other[pivot]:
                self.rows[column] = reduce(other * self.arithmetic.one - other[pivot] * row)
        self.rows[pivot] = row
        return True

    def _remainder(self, row: Exact) -> Exact:
        known = sum(row[pivot] * other for pivot, other in self.rows.items() if row[pivot])
        return self.arithmetic.after_product(row * self.arithmetic.one - known)


def at_random_point(
    work: Callable[[Point], Result], arithmetic: Arithmetic, bounds: Bounds, rng: np.random.Generator
) -> Result:
    """The work's result at the first point where it is defined."""
    for attempt in range(100):
        try:
            return work(Point(arithmetic, arithmetic.point(bounds, rng, attempt)))
        except Undefined:
            continue
    raise Undecided("no point was found at which every coefficient is a moderate real number")


def generic_rank(matrix: sympy.Matrix, bounds: Bounds) -> int:
    """The rank at almost every point."""
    arithmetic, rng = arithmetic_for(matrix), np.random.default_rng(0)
    return at_random_point(
        lambda point: len(Span(arithmetic, point.integers(matrix))), arithmetic, bounds, rng
    )
