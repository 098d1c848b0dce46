"""Whether some outputs reveal every state: the rank of C, C A, C A², ..., and where it drops."""

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
from sympy.polys.matrices import DomainMatrix

from symssm.families.linear.stationarity import blocks
from symssm.symbolic.arithmetic import Budget, Point, Span, Undecided, arithmetic_for, at_random_point
from symssm.symbolic.condition import Condition, every, proved, refuted, sampled
from symssm.symbolic.sampling import Bounds
from symssm.symbolic.signs import MOST_TERMS, Zeros, relevant, terms, zeros

Wording = Callable[[list[int]], str]  # from the states that are missed to a clause that says so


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
