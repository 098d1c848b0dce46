"""Which parameters the law of the data determines: the rank of its slopes at a random point."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy

from symssm.spec.description import Spec
from symssm.symbolic import symmetry
from symssm.symbolic.arithmetic import (
    Budget,
    Point,
    Span,
    Undecided,
    Undefined,
    arithmetic_for,
    at_random_point,
    is_rational,
)
from symssm.symbolic.expressions import written
from symssm.symbolic.laws import Law, law_of
from symssm.symbolic.sampling import bounds_of

EXCHANGES = 2e7  # the budget of the search for states that may swap


class _Determined(NamedTuple):
    """The gradients, at one point, of all that the law determines."""

    point: Point
    span: Span


def analyse(spec: Spec, fixed: Mapping[str, float]) -> dict[str, Any]:
    """The fields of a Verdict, as JSON."""
    law = law_of(spec, fixed)
    even, flips = symmetry.sign_flips(law)
    swaps = symmetry.exchanges(law, Budget(EXCHANGES))
    found = {"even": even, "flips": flips, "swaps": swaps, "ranking": symmetry.ranking(law) if swaps else []}
    try:
        return found | _identify(law, Budget())
    except Undecided as reason:
        return found | {"identifiable": None, "obstacle": str(reason)}


def _identify(law: Law, budget: Budget) -> dict[str, Any]:
    parameters = law.scope.parameters
    if not parameters:
        return {"identifiable": True, "exact": True}
    best = _best_point(law, budget)
    found = {"identifiable": len(best.span) == len(parameters), "exact": best.point.arithmetic.exact}
    if found["identifiable"]:
        return found
    undetermined = [p for p in parameters if best.point.slopes(p, parameters) not in best.span]
    if _hidden_by_a_kink(law, undetermined):
        raise Undecided("a parameter may act only beyond a kink that the sampled points did not reach")
    return found | {
        "undetermined": [p.name for p in undetermined],
        "to_fix": [p.name for i, p in enumerate(parameters) if i not in best.span.rows],
        "combinations": _combinations(law, best, undetermined, budget),
    }


def _best_point(law: Law, budget: Budget) -> _Determined:
    """Full rank at one point settles it. A lower rank must show at a second, in case one was special."""
    scope, rng = law.scope, np.random.default_rng(0)
    arithmetic = arithmetic_for(entry.value for entry in law.entries)
    bounds = bounds_of(scope.spec, scope.parameters + scope.inputs)

    def determined(point: Point, thorough: bool = False) -> _Determined:
        rows = law.slopes(point, rng, budget, thorough)
        budget.spend(rows.size * len(rows) * arithmetic.cost)
        first = rows.shape[1] - len(scope.parameters)
        kept = [row[first:] for pivot, row in Span(arithmetic, rows).rows.items() if pivot >= first]
        return _Determined(point, Span(arithmetic, kept))

    best = at_random_point(determined, arithmetic, bounds, rng)
    if len(best.span) < len(scope.parameters):
        second = at_random_point(lambda point: determined(point, thorough=True), arithmetic, bounds, rng)
        best = max(best, second, key=lambda each: len(each.span))
    return best


def _hidden_by_a_kink(law: Law, undetermined: list[sympy.Symbol]) -> bool:
    """abs, min and max are flat or linear in places, so there one region does not speak for all."""
    touched = (entry.value for entry in law.entries if entry.value.has_free(*undetermined))
    return any(kink.has(sympy.Add) for value in touched for kink in value.atoms(sympy.Abs, sympy.sign))


def _combinations(law: Law, best: _Determined, undetermined: list[sympy.Symbol], budget: Budget) -> list[str]:
    """The simplest independent combinations that are determined, as far as any are found."""
    parameters, (point, span) = law.scope.parameters, best
    known = Span(span.arithmetic, (point.slopes(p, parameters) for p in parameters if p not in undetermined))
    passed = {}
    with contextlib.suppress(Undecided):
        for candidate in itertools.chain(_monomials(parameters, best), _candidates(law, undetermined)):
            budget.spend()
            candidate = candidate.as_content_primitive()[1]
            candidate = -candidate if candidate.could_extract_minus_sign() else candidate
            usable = candidate.free_symbols <= set(parameters) and candidate.has_free(*undetermined)
            if usable and (is_rational(candidate) or not span.arithmetic.exact):
                with contextlib.suppress(Undefined):
                    if (slopes := point.slopes(candidate, parameters)) in span:
                        passed[written(candidate)] = slopes
    return [text for text in sorted(passed, key=len) if len(text) <= 100 and known.add(passed[text])]


def _monomials(parameters: list[sympy.Symbol], best: _Determined) -> Iterator[sympy.Expr]:
    """A product of powers has a gradient of whole numbers in the logarithms of the parameters."""
    arithmetic = best.span.arithmetic
    values = best.point.integers(sympy.Matrix(parameters))[:, 0]
    in_logs = Span(arithmetic, (arithmetic.after_product(row * values) for row in best.span.rows.values()))
    for row in in_logs.rows.values():
        powers = [
            next((k for k in range(-24, 25) if arithmetic.is_zero(6 * entry - k * arithmetic.one)), None)
            for entry in row
        ]
        if len(whole := [k for k in powers if k is not None]) == len(powers):
            yield sympy.Mul(*(p ** (k // math.gcd(*whole)) for p, k in zip(parameters, whole, strict=True)))


def _candidates(law: Law, undetermined: list[sympy.Symbol]) -> Iterator[sympy.Expr]:
    varying = law.scope.states + law.scope.inputs
    for entry in law.entries:
        for part in sympy.preorder_traversal(entry.value):
            if part.is_Add or part.is_Mul:
                yield part.as_independent(*varying, as_Add=part.is_Add)[0] if varying else part
    yield from law.combinations()
    for p, q in itertools.combinations(undetermined[:16], 2):
        yield from (p * q, p / q, p + q, p - q, p**2 + q**2)
    for triple in itertools.combinations(undetermined[:10], 3):
        yield sympy.Add(*triple)
