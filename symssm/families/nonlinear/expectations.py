"""Expectations of expressions when the states are jointly normal.

Stein's lemma gives a polynomial times an exponential, a sine or a cosine of a linear form exactly. Anything
else is expanded to second order about the mean, so nothing is evaluated outside the states' domain.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import sympy

from symssm.symbolic.printing import Power, derivative

MOST_DEGREE = 12  # of a power that is multiplied out


class Regression(NamedTuple):
    """An expression's mean, its slopes on the states, and the variance that those leave."""

    mean: sympy.Expr
    slopes: list[sympy.Expr]
    residual: sympy.Expr


class Gaussian:
    """In a result, a state's symbol stands for its mean."""

    def __init__(self, states: Sequence[sympy.Symbol]) -> None:
        self.states, size = list(states), len(states)
        self.entries = {
            (i, j): sympy.Dummy(f"var_{x}" if i == j else f"cov_{states[j]}_{x}", real=True)
            for i, x in enumerate(states)
            for j in range(i + 1)
        }
        self.cov = sympy.Matrix(size, size, lambda i, j: self.entries[max(i, j), min(i, j)])
        self.mean = functools.cache(self._mean)

    def holds(self, expression: sympy.Basic) -> bool:
        return not expression.free_symbols.isdisjoint(self.states)

    def gradient(self, expression: sympy.Expr) -> list[sympy.Expr]:
        return [derivative(expression, state) for state in self.states]

    def is_affine(self, expression: sympy.Expr) -> bool:
        if expression.is_Symbol or not self.holds(expression):
            return True
        holders = [part for part in expression.args if self.holds(part)]
        linear = expression.is_Add or (expression.is_Mul and len(holders) == 1)
        return bool(linear) and all(map(self.is_affine, holders))

    def regression(self, expression: sympy.Expr) -> Regression:
        """The residual is the second term of the expression's Hermite series."""
        mean = self.mean(expression)
        slopes = self.gradient(mean)
        bends = sympy.Matrix([self.gradient(slope) for slope in slopes]) * self.cov
        return Regression(mean, slopes, (bends * bends).trace() / 2)

    def _mean(self, expression: sympy.Expr) -> sympy.Expr:
        if self.is_affine(expression):
            return expression
        if expression.is_Add:
            return sympy.Add(*map(self.mean, expression.args))
        constant, varying = expression.as_independent(*self.states, as_Add=False)
        if constant != 1:
            return constant * self.mean(varying)
        factors = sympy.Mul.make_args(varying)
        for i, factor in enumerate(factors):
            base, exponent = factor.as_base_exp()
            if exponent.is_Integer and 0 < exponent <= MOST_DEGREE and (base.is_Symbol or base.is_Add):
                rest = sympy.Mul(*factors[:i], base ** (exponent - 1), *factors[i + 1 :])
                if self._is_closed(varying):
                    return self._times(base, rest)
        return self._elementary(varying) or self._expanded(varying)

    def _times(self, factor: sympy.Expr, rest: sympy.Expr) -> sympy.Expr:
        """Of a product, by Stein's lemma if the factor is affine."""
        if not self.is_affine(factor):
            return sympy.Add(*(self.mean(term * rest) for term in factor.args))
        mean = self.mean(rest)
        return factor * mean + self._covariance(self.gradient(factor), self.gradient(mean))

    def _is_closed(self, expression: sympy.Expr) -> bool:
        if self.is_affine(expression):
            return True
        if expression.is_Pow and expression.exp.is_Integer and 0 < expression.exp <= MOST_DEGREE:
            return self._is_closed(expression.base)
        if expression.is_Add or expression.is_Mul:
            return all(map(self._is_closed, expression.args))
        return self._elementary(expression) is not None

    def _elementary(self, expression: sympy.Expr) -> sympy.Expr | None:
        """Of a sine or a cosine of a linear form, or of a product of exponentials of such forms."""
        if isinstance(expression, sympy.sin | sympy.cos) and self.is_affine(expression.args[0]):
            return expression * sympy.exp(-self._variance(expression.args[0]) / 2)
        exponent = sympy.S.Zero
        for factor in sympy.Mul.make_args(expression):
            base, power = factor.args[:2] if isinstance(factor, Power) else factor.as_base_exp()
            if self.holds(base) or not self.is_affine(power):
                return None
            exponent += power * sympy.log(base)
        return sympy.exp(exponent + self._variance(exponent) / 2)

    def _expanded(self, expression: sympy.Expr) -> sympy.Expr:
        slopes = self.gradient(expression)
        terms = (
            derivative(slopes[i], self.states[j]) * entry / (1 + (i == j))
            for (i, j), entry in self.entries.items()
        )
        return expression + sympy.Add(*terms)

    def _variance(self, affine: sympy.Expr) -> sympy.Expr:
        return self._covariance(*[self.gradient(affine)] * 2)

    def _covariance(self, left: list[sympy.Expr], right: list[sympy.Expr]) -> sympy.Expr:
        return sympy.Add(*(x * y * self.cov[i, j] for i, x in enumerate(left) for j, y in enumerate(right)))
