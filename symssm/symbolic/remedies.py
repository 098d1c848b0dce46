"""Which parameters to fix, and at what values, when the data cannot determine them all.

Any of many choices would do in theory. A modeller normalises a gain, a loading or an offset, and leaves
alone the rates and capacities that the model is about. So candidates are tried in that order.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import sympy

from symssm.symbolic.arithmetic import Point, Span, Undecided, Undefined
from symssm.symbolic.laws import Law
from symssm.symbolic.sampling import bounds_of

MOST_CHOICES = 3  # of single parameters. Of larger sets, two are as many as a sentence holds.
Fix = list[tuple[str, int | None]]  # parameters to fix together, each with a value that is known to do


class _Role(NamedTuple):
    """How a parameter is used. Those that sort first are the most natural to fix."""

    is_woven_in: bool  # it is anything but a plain factor of one term
    is_bounded: bool
    place: int


def fixes(
    law: Law, undetermined: list[sympy.Symbol], point: Point, span: Span, span_at: Callable[[Point], Span]
) -> list[Fix]:
    """A few smallest sets whose fixing determines the rest, the most natural first.

    `span` holds the gradients of all that is determined at the point, and `span_at` gives them at another.
    """
    parameters, roles = law.scope.parameters, _roles(law, undetermined)
    order = sorted(undetermined, key=roles.__getitem__)

    def completing(candidates: list[sympy.Symbol], known: Span) -> list[sympy.Symbol]:
        known = Span(known.arithmetic, known.rows.values())
        return [p for p in candidates if known.add(point.slopes(p, parameters))]

    def with_values(chosen: list[sympy.Symbol]) -> Fix:
        """0 removes a shift or a rotation, and 1 a scale. A value that loses any information will not do."""
        here, found = point, {}
        with contextlib.suppress(Undecided):
            for p, (low, high) in bounds_of(law.scope.spec, chosen).items():
                for value in (each for each in (0, 1) if low <= each <= high):
                    moved = here.moved({p: point.arithmetic.constant(sympy.Integer(value))})
                    with contextlib.suppress(Undefined):
                        if completing(chosen + parameters, span_at(moved)) == chosen:
                            here, found[p] = moved, value
                            break
        return [(p.name, found.get(p)) for p in chosen]

    best = completing(order, span)
    if len(best) == 1:
        plain = [p for p in order if len(order) <= MOST_CHOICES or not roles[p].is_woven_in]
        singles = [with_values([p]) for p in _varied(plain or order, roles)[:MOST_CHOICES]]
        # Where a 0 will do, the freedom is no scale, and a 1 might cut off part of the model.
        return sorted(singles, key=lambda fix: fix[0][1] != 0)
    other = completing(sorted(order, key=best.__contains__), span)
    return [with_values(each) for each in ([best] if set(other) == set(best) else [best, other])]


def _varied(order: list[sympy.Symbol], roles: dict[sympy.Symbol, _Role]) -> list[sympy.Symbol]:
    """The best of each role, before the second best of any."""
    return sorted(order, key=lambda p: sum(roles[q] == roles[p] for q in order[: order.index(p)]))


def _roles(law: Law, parameters: list[sympy.Symbol]) -> dict[sympy.Symbol, _Role]:
    uses = Counter(p for entry in law.entries for p in entry.value.free_symbols)
    woven = {
        base
        for entry in law.entries
        for part in entry.value.atoms(sympy.Pow, sympy.Function)
        for base in part.free_symbols
    }
    places: dict[sympy.Symbol, int] = {}
    for place, text in sorted(_places(law)):
        for p in law.scope.expression(text).free_symbols:
            places.setdefault(p, place)
    return {
        p: _Role(uses[p] > 1 or p in woven, low > -sympy.oo or high < sympy.oo, places.get(p, 4))
        for p, (low, high) in bounds_of(law.scope.spec, parameters).items()
    }


def _places(law: Law) -> Iterator[tuple[int, str]]:
    """Noise coefficients above the diagonal come first, as a Cholesky factor has zeros there."""
    spec, earlier = law.scope.spec, 0
    for state in spec.states:
        yield 2, state.drift
        for noise, text in state.noise:
            yield 0 if spec.noises.index(noise) > earlier and len(state.noise) > 1 else 3, text
        earlier += bool(state.noise)
    yield from ((1, output.mean) for output in spec.outputs)
