"""Which parameters the law of the data determines, and which signs and exchanges leave it as it is.

The first is the rank of the law's slopes at a random point. The others are read from its expressions.
"""

import contextlib
import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import sympy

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
from symssm.symbolic.laws import Entry, Law
from symssm.symbolic.remedies import fixes
from symssm.symbolic.sampling import bounds_of, draw, matrices

EXCHANGES = 2e7  # the budget of the search for states that may swap
_EVEN = (sympy.Abs, sympy.cos, sympy.cosh)
_ODD: tuple[type, ...] = (sympy.sin, sympy.tan, sympy.sinh, sympy.tanh, sympy.sign)
_ODD += (sympy.asin, sympy.atan, sympy.asinh, sympy.atanh)
Colours = dict[sympy.Symbol, int]  # symbols of one colour are used alike, and so might change places


class _Determined(NamedTuple):
    """The gradients, at one point, of all that the law determines."""

    point: Point
    span: Span


def analyse(law: Law) -> dict[str, Any]:
    """The fields of a Verdict, as JSON."""
    even, flips = sign_flips(law)
    swaps = exchanges(law, Budget(EXCHANGES))
    found = {"even": even, "flips": flips, "swaps": swaps, "ranking": ranking(law) if swaps else []}
    try:
        return found | identify(law, Budget())
    except Undecided as reason:
        return found | {"identifiable": None, "obstacle": str(reason)}


def identify(law: Law, budget: Budget) -> dict[str, Any]:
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
    combinations, rng = _combinations(law, best, undetermined, budget), np.random.default_rng(0)
    choices = fixes(law, undetermined, *best, lambda point: _determined(law, point, rng, budget, True).span)
    return found | {
        "undetermined": [p.name for p in undetermined],
        "to_fix": [name for name, _ in choices[0]],
        "fixes": choices,
        "combinations": combinations,
    }


def _best_point(law: Law, budget: Budget) -> _Determined:
    """Full rank at one point settles it. A lower rank must show at a second, in case one was special."""
    scope, rng = law.scope, np.random.default_rng(0)
    arithmetic = arithmetic_for(entry.value for entry in law.entries)
    bounds = bounds_of(scope.spec, scope.parameters + scope.inputs)
    determined = functools.partial(_determined, law, rng=rng, budget=budget)
    best = at_random_point(determined, arithmetic, bounds, rng)
    if len(best.span) < len(scope.parameters):
        second = at_random_point(lambda point: determined(point, thorough=True), arithmetic, bounds, rng)
        best = max(best, second, key=lambda each: len(each.span))
    return best


def _determined(
    law: Law, point: Point, rng: np.random.Generator, budget: Budget, thorough: bool = False
) -> _Determined:
    rows, arithmetic = law.slopes(point, rng, budget, thorough), point.arithmetic
    budget.spend(rows.size * len(rows) * arithmetic.cost)
    first = rows.shape[1] - len(law.scope.parameters)
    kept = [row[first:] for pivot, row in Span(arithmetic, rows).rows.items() if pivot >= first]
    return _Determined(point, Span(arithmetic, kept))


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


def sign_flips(law: Law) -> tuple[list[str], list[list[str]]]:
    """The parameters whose own sign is arbitrary, and the groups that may change sign together.

    A group's first member is in no other group. Signs obey linear equations modulo 2, held as bits.
    """
    parameters = _in_order_of_use(law, (entry.value for entry in law.entries))
    axes = dict.fromkeys(axis for entry in law.entries for axis in entry.axes)
    bits = {symbol: 1 << i for i, symbol in enumerate([*parameters, *axes])}
    equations: list[int] = []
    for entry in law.entries:
        parity = _parity(entry.value, bits, equations)
        for axis in entry.axes if entry.signed else ():
            parity ^= bits[axis]
        equations.append(parity)
    bounds, own = bounds_of(law.scope.spec, parameters), (1 << len(parameters)) - 1
    alone = _echelon(solution & own for solution in _solutions(equations, len(bits)))
    even = [p for p, (low, high) in bounds.items() if bits[p] in alone and 0 <= -low <= high]
    equations += [bits[p] for p, (low, high) in bounds.items() if low != -high and p not in even]
    groups = _echelon(solution & own for solution in _solutions(equations, len(bits)))
    members = [[p for p in parameters if group & bits[p]] for group in sorted(groups, key=_lowest)]
    flips = [[p.name for p in group] for group in members if bounds[group[0]][0] < 0]
    return [p.name for p in law.scope.parameters if p in even], flips


def exchanges(law: Law, budget: Budget) -> list[list[tuple[str, str]]]:
    """Sets of pairs of parameters that may change places, as when two hidden states do."""
    parameters, found = law.scope.parameters, list[list[tuple[str, str]]]()
    colours = {axis: hash(axis.name.split()[0]) for entry in law.entries for axis in entry.axes}
    colours |= {p: hash(repr(pair)) for p, pair in bounds_of(law.scope.spec, parameters).items()}
    with contextlib.suppress(Undecided):
        colours = _refined(law.entries, colours, budget)
        for p, q in itertools.combinations(parameters, 2):
            if colours[p] == colours[q] and not any((p.name, q.name) in pairs for pairs in found):
                swap = _exchange(law.entries, colours, p, q, budget)
                candidates = itertools.combinations(parameters, 2)
                if pairs := [(r.name, s.name) for r, s in candidates if swap.get(r) == s]:
                    found.append(pairs)
    return found


def ranking(law: Law) -> list[tuple[str, int]]:
    """Parameters to sort by, in turn, so that faster states come first: 1 for a rate, -1 for a time."""
    parameters = _in_order_of_use(law, law.drift)
    symbols = [*parameters, *law.scope.states, *law.scope.inputs]
    point = draw(bounds_of(law.scope.spec, symbols), np.random.default_rng(0), 1, decades=0.2, signed=False)
    speed = np.linalg.norm(matrices(law.drift, point))
    faster = [np.linalg.norm(matrices(law.drift, {**point, p: point[p] * 1.01})) for p in parameters]
    return [(p.name, -1 if each < speed else 1) for p, each in zip(parameters, faster, strict=True)]


def _in_order_of_use(law: Law, expressions: Iterable[sympy.Expr]) -> list[sympy.Symbol]:
    uses = [each.free_symbols for each in expressions]
    return sorted(
        law.scope.parameters, key=lambda p: next((i for i, u in enumerate(uses) if p in u), len(uses))
    )


def _parity(expression: sympy.Expr, bits: dict[sympy.Symbol, int], equations: list[int]) -> int:
    """The signs whose product multiplies the expression, if the equations that this adds hold."""
    if expression.is_Atom:
        return bits.get(expression, 0)
    parts = [_parity(part, bits, equations) for part in expression.args]
    if expression.is_Add:
        equations += [part ^ parts[0] for part in parts]
        return parts[0]
    if expression.is_Mul:
        return functools.reduce(operator.xor, parts)
    if expression.is_Pow and expression.exp.is_Integer:
        return parts[0] * (int(expression.exp) % 2)
    if not isinstance(expression, _EVEN + _ODD):
        equations += parts
    return parts[0] if isinstance(expression, _ODD) else 0


def _lowest(row: int) -> int:
    return row & -row


def _echelon(rows: Iterable[int]) -> list[int]:
    """A basis in which each row's lowest bit is in no other row."""
    basis: list[int] = []
    for row in rows:
        for other in basis:
            row ^= other if row & _lowest(other) else 0
        if row:
            basis = [other ^ row if other & _lowest(row) else other for other in basis] + [row]
    return basis


def _solutions(equations: list[int], count: int) -> Iterator[int]:
    basis = _echelon(equations)
    for bit in {1 << i for i in range(count)} - set(map(_lowest, basis)):
        yield bit | sum(_lowest(row) for row in basis if row & bit)


def _shape(expression: sympy.Expr, colours: Colours) -> int:
    """A hash that is equal for expressions that differ only by symbols of one colour."""
    if expression.is_Atom:
        return colours[expression] if expression in colours else hash(expression)
    parts = [_shape(part, colours) for part in expression.args]
    return hash((type(expression).__name__, *(parts if expression.is_Pow else sorted(parts))))


def _refined(entries: list[Entry], colours: Colours, budget: Budget) -> Colours:
    """Colour the symbols by how they are used, until that tells no more of them apart."""
    while True:
        uses = defaultdict(list)
        for entry in entries:
            budget.spend()
            own = {s: colours[s] for s in (*entry.axes, *entry.value.free_symbols) if s in colours}
            for symbol in own:
                marked = own | {symbol: 0}
                uses[symbol].append(
                    hash((entry.label, *map(marked.get, entry.axes), _shape(entry.value, marked)))
                )
        finer = {symbol: hash((colour, *sorted(uses[symbol]))) for symbol, colour in colours.items()}
        if len(set(finer.values())) == len(set(colours.values())):
            return finer
        colours = finer


def _exchange(
    entries: list[Entry], colours: Colours, p: sympy.Symbol, q: sympy.Symbol, budget: Budget
) -> dict[sympy.Symbol, sympy.Symbol]:
    """The exchange of symbols that follows from that of p and q, if it leaves the model as it is."""
    before = _refined(entries, colours | {p: 1, q: 2}, budget)
    after = _refined(entries, colours | {p: 2, q: 1}, budget)
    moving = [symbol for symbol in colours if before[symbol] != after[symbol]]
    swap = dict(
        zip(sorted(moving, key=before.__getitem__), sorted(moving, key=after.__getitem__), strict=True)
    )
    swapped = {
        e._replace(axes=tuple(swap.get(a, a) for a in e.axes), value=e.value.xreplace(swap)) for e in entries
    }
    mutual = all(
        swap[target] == source and colours[target] == colours[source] for source, target in swap.items()
    )
    return swap if mutual and swapped == set(entries) else {}
