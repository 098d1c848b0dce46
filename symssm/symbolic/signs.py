"""Where an expression of the parameters is positive, or zero, within their bounds.

"Within" leaves out the bounds themselves: what happens only there is remarked on, and is no failure.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy

from symssm.support.errors import listed
from symssm.symbolic.condition import Condition, proved, refuted, sampled, witness
from symssm.symbolic.expressions import exact, written
from symssm.symbolic.sampling import Bounds, Points, descend, floats

MOST_TERMS = 400  # sympy's expanding and factoring have no time limit, so they get only small problems


class Zeros(NamedTuple):
    inside: list[str]  # equations with a solution within the bounds
    edge: list[str]  # those that hold only on a bound
    complete: bool  # it is proved that there are no others

    def condition(self, consequence: str) -> Condition:
        found = proved() if self.complete else sampled()
        if self.inside:
            found = refuted(f"It fails where {listed(self.inside, 'or')}: {consequence}.")
        return replace(found, edges=tuple(self.edge))


def terms(expression: sympy.Expr) -> float:
    """A bound on the number of terms after multiplying out."""
    counts = [terms(part) for part in expression.args]
    if expression.is_Pow and expression.exp.is_Number:
        power = math.ceil(abs(expression.exp))
        return min(1e9, math.comb(int(counts[0]) + power - 1, power))
    return min(1e9, sum(counts) if expression.is_Add else math.prod(counts))


def relevant(bounds: Bounds, expression: sympy.Basic) -> Bounds:
    used = expression.free_symbols
    return {symbol: pair for symbol, pair in bounds.items() if symbol in used}


def within(expression: sympy.Expr, bounds: Bounds) -> sympy.Expr:
    """The expression in new positive symbols, which range over the inside of the bounds."""
    replacements = {}
    for symbol, pair in relevant(bounds, expression).items():
        low, high = (exact(repr(end)) if math.isfinite(end) else None for end in pair)
        p = sympy.Symbol(f"{symbol} inside", positive=True)
        if low is not None:
            replacements[symbol] = low + p if high is None else (low + high * p) / (1 + p)
        elif high is not None:
            replacements[symbol] = high - p
    return expression.xreplace(replacements)


def sign(expression: sympy.Expr, bounds: Bounds) -> int:
    """1 or -1 if the sign is proved to be that throughout, and otherwise 0."""
    inner = within(expression, bounds)
    if not (inner.is_positive or inner.is_negative) and terms(inner) <= MOST_TERMS:
        top, bottom = inner.as_numer_denom()
        if terms(top) + terms(bottom) <= MOST_TERMS:
            inner = top.expand() / bottom.expand()
    return 1 if inner.is_positive else -1 if inner.is_negative else 0


def positive(expression: sympy.Expr, bounds: Bounds, consequence: str) -> Condition:
    bounds = relevant(bounds, expression)
    known = sign(expression, bounds)
    if known < 0 or expression == 0:
        return refuted(f"It fails{' everywhere' * bool(bounds)}: {consequence}.")
    if not known and (point := _negative_at(expression, bounds)):
        return refuted(f"It fails where {relation(expression, '<=')}, as at {witness(point)}: {consequence}.")
    found = zeros([expression], bounds)
    never_negative = bool(known or within(expression, bounds).is_nonnegative)
    return found._replace(complete=bool(known) or (found.complete and never_negative)).condition(consequence)


def zeros(expressions: list[sympy.Expr], bounds: Bounds) -> Zeros:
    """Where all of the expressions, none of which is zero everywhere, vanish together."""
    factored = [set(_factors(each)) for each in expressions]
    common = sorted(set.intersection(*factored), key=sympy.default_sort_key)
    inside, edge, complete = [], [], True
    for factor in common:
        if sign(factor, bounds):
            edge += [relation(factor, "=")] * _vanishes_on_a_bound(factor, bounds)
        elif _negative_at(factor, bounds) and _negative_at(-factor, bounds):
            inside.append(relation(factor, "="))
        else:
            inside += _zero_at_origin([factor], bounds)
            complete = False
    rest = [sympy.Mul(*(factors - set(common))) for factors in factored]
    if not any(sign(each, bounds) for each in rest):
        inside += _zero_at_origin(rest, bounds)
        complete = False
    return Zeros(inside, edge, complete)


def relation(expression: sympy.Expr, operator: str) -> str:
    """The expression compared with zero, with its negative terms taken to the other side."""
    parts = sympy.Add.make_args(expression)
    right = -sympy.Add(*(part for part in parts if part.could_extract_minus_sign()))
    left = expression + right
    if left.is_number:
        left, right, operator = right, left, operator.replace("<", ">")
    text = f"{written(left)} {operator} {written(right)}"
    return (
        text
        if len(text) <= 160
        else f"a function of {listed(sorted(map(str, expression.free_symbols)))} {operator} 0"
    )


def _negative_at(expression: sympy.Expr, bounds: Bounds) -> Points | None:
    """A point where the expression is negative by more than rounding."""
    size = sympy.Add(
        *(sympy.Abs(part, evaluate=False) for part in sympy.Add.make_args(expression)), evaluate=False
    )

    def score(points: Points) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(floats(expression, points) / floats(size, points))

    best, point = descend(score, relevant(bounds, expression), -1e-6)
    return point if best < -1e-6 else None


def _factors(expression: sympy.Expr) -> Iterator[sympy.Expr]:
    """The factors that could vanish, without their powers and signs."""
    for factor in sympy.Mul.make_args(expression):
        if not _can_vanish(factor):
            continue
        base = factor.as_base_exp()[0]
        split = sympy.factor(base) if _quick_to_factor(base) else base
        if split.is_Mul or split.is_Pow:
            yield from (f.as_base_exp()[0] for f in sympy.Mul.make_args(split) if _can_vanish(f))
        else:
            yield -base if base.could_extract_minus_sign() else base


def _can_vanish(factor: sympy.Expr) -> bool:
    base, exponent = factor.as_base_exp()
    return not (base.is_number or exponent.is_negative)


def _quick_to_factor(expression: sympy.Expr) -> bool:
    exponents = [part.as_base_exp()[1].as_coeff_Mul()[0] for part in expression.atoms(sympy.Pow, sympy.exp)]
    return (
        expression.is_Add
        and terms(expression) <= MOST_TERMS / 4
        and len(expression.free_symbols) <= 10
        and all(each.is_Rational and abs(each.p) <= 12 and each.q <= 4 for each in exponents)
        and all(max(abs(number.p), number.q) < 10**20 for number in expression.atoms(sympy.Rational))
    )


def _vanishes_on_a_bound(factor: sympy.Expr, bounds: Bounds) -> bool:
    ends = [(symbol, end) for symbol, pair in relevant(bounds, factor).items() for end in pair]
    return any(factor.xreplace({symbol: exact(repr(end))}) == 0 for symbol, end in ends if math.isfinite(end))


def _zero_at_origin(expressions: Iterable[sympy.Expr], bounds: Bounds) -> list[str]:
    """Parameters that make every expression vanish when they are zero together, as few as will do."""
    column = sympy.Matrix(list(expressions))
    chosen = [symbol for symbol, (low, high) in relevant(bounds, column).items() if low < 0 < high]

    def vanishes(symbols: list[sympy.Symbol]) -> bool:
        return not column.xreplace(dict.fromkeys(symbols, sympy.S.Zero)).todok()

    if not vanishes(chosen):
        return []
    for symbol in list(chosen):
        if vanishes(fewer := [other for other in chosen if other != symbol]):
            chosen = fewer
    return [" = ".join([*map(str, chosen), "0"])]
