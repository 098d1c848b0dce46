"""Where an expression of the parameters is positive or zero within their bounds, and where a rank drops.

"Within" leaves out the bounds themselves: what happens only there is remarked on, and is no failure.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy.polys.matrices import DomainMatrix

from symssm.support.errors import listed
from symssm.symbolic.arithmetic import Budget, Point, Span, Undecided, arithmetic_for, at_random_point
from symssm.symbolic.condition import Condition, every, proved, refuted, sampled, witness
from symssm.symbolic.expressions import exact, written
from symssm.symbolic.laws import blocks
from symssm.symbolic.sampling import Bounds, Points, descend, floats

MOST_TERMS = 400  # sympy's expanding and factoring have no time limit, so they get only small problems
Wording = Callable[[list[int]], str]  # from the states that are missed to a clause that says so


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


def full_rank(
    rows: sympy.Matrix, drift: sympy.Matrix, bounds: Bounds, wording: Wording, budget: Budget
) -> Condition:
    """Groups of states that share neither a row nor a drift are judged apart."""
    shown, driven = (matrix.applyfunc(lambda entry: int(entry != 0)) for matrix in (rows, drift))

    def judged(group: list[int]) -> Condition:
        own = rows.extract([i for i in range(rows.rows) if any(shown[i, group])], group)
        return _connected(
            own, drift[group, group], bounds, lambda missed: wording([group[i] for i in missed]), budget
        )

    return every(map(judged, blocks(driven + driven.T + shown.T * shown)))


def polynomial_matrix(matrix: sympy.Matrix) -> DomainMatrix:
    """Over polynomials in whatever is not a sum or a product, such as 1/tau, where algebra is quick."""
    ring, entries = sympy.sring([*matrix, sympy.Dummy()], domain=sympy.QQ)
    rows = [entries[i * matrix.cols : (i + 1) * matrix.cols] for i in range(matrix.rows)]
    return DomainMatrix(rows, matrix.shape, ring.to_domain())


def determinant_terms(matrix: sympy.Matrix) -> float:
    """A bound on the number of terms in the determinant of any square choice of rows."""
    sizes = sorted(sum(terms(entry) for entry in row if entry != 0) for row in matrix.tolist())
    return math.prod(max(size, 1) for size in sizes[-matrix.cols :])


def _connected(
    rows: sympy.Matrix, drift: sympy.Matrix, bounds: Bounds, wording: Wording, budget: Budget
) -> Condition:
    bounds = relevant(bounds, rows.col_join(drift))
    if missed := _missed(rows, drift, bounds, budget):
        return refuted(f"It fails{' everywhere' * bool(bounds)}: {wording(missed)}.")
    constant = sympy.Matrix([row for row in rows.tolist() if all(entry.is_number for entry in row)])
    if not bounds or (constant and not _missed(constant, sympy.zeros(drift.rows), {}, budget)):
        return proved()
    minors = _minors(rows, drift)
    found = zeros(minors, bounds) if minors else Zeros([], [], complete=False)
    parts, named = [], []
    with contextlib.suppress(Undecided):
        for p, q in _simple_cases(rows, drift, bounds, found):
            if missed := _missed(rows.xreplace({p: q}), drift.xreplace({p: q}), bounds, budget):
                named += [f"{p} = {q}", f"{q} = {p}"]
                parts.append(refuted(f"It fails where {p} = {q}: {wording(missed)}."))
    others = found._replace(inside=[equation for equation in found.inside if equation not in named])
    parts.append(others.condition(wording(list(range(drift.rows)))))
    return every(parts if found.complete else [*parts, sampled("It holds for almost all parameters.")])


def _simple_cases(
    rows: sympy.Matrix, drift: sympy.Matrix, bounds: Bounds, found: Zeros
) -> list[tuple[Any, Any]]:
    """A parameter at zero, or two that are equal: in these cases the states at fault can be named."""
    cases = [(p, sympy.S.Zero) for p, (low, high) in bounds.items() if low < 0 < high]
    for p, q in itertools.combinations(relevant(bounds, drift.diagonal()), 2):
        if max(bounds[p][0], bounds[q][0]) < min(bounds[p][1], bounds[q][1]):
            cases.append((p, q))
    if found.complete:
        return [(p, q) for p, q in cases if {f"{p} = {q}", f"{q} = {p}"} & set(found.inside)]
    return [(p, q) for p, q in cases if not rows.col_join(drift).xreplace({p: q}).has(sympy.zoo, sympy.nan)]


def _missed(rows: sympy.Matrix, drift: sympy.Matrix, bounds: Bounds, budget: Budget) -> list[int]:
    """The states that the rows do not reveal, at almost every point."""
    arithmetic = arithmetic_for([*rows, *drift])

    def work(point: Point) -> list[int]:
        span, step, waiting = Span(arithmetic), point.integers(drift), list(point.integers(rows))
        while waiting and len(span) < drift.rows:
            budget.spend()
            if span.add(row := waiting.pop(0)):
                waiting.append(arithmetic.after_product(row @ step))
        units = np.eye(drift.rows, dtype=object) * arithmetic.one
        return [state for state, unit in enumerate(units) if unit not in span]

    return at_random_point(work, arithmetic, bounds, np.random.default_rng(0))


def _minors(rows: sympy.Matrix, drift: sympy.Matrix) -> list[sympy.Expr]:
    """The largest minors that are not zero, or none if there is too much algebra in them."""
    size, layers = drift.rows, [rows]
    if size > 4:
        return []
    while len(layers) < size and drift.todok():
        layers.append(layers[-1] * drift)
    stacked = sympy.Matrix([row for layer in layers for row in layer.tolist() if any(row)])
    if math.comb(stacked.rows, size) * determinant_terms(stacked) > 50 * MOST_TERMS:
        return []
    matrix = polynomial_matrix(stacked)
    choices = itertools.combinations(range(stacked.rows), size)
    found = (matrix.extract(list(chosen), list(range(size))).charpoly()[-1] for chosen in choices)
    minors = sorted({minor for minor in found if minor}, key=lambda minor: (len(minor), str(minor)))
    return [minor.as_expr() for minor in minors] if len(minors) <= 24 else []
