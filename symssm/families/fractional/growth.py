"""How fast an expression grows with the states: proofs by counting powers, and witnesses along rays."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import sympy

from symssm.support.arrays import Floats
from symssm.symbolic.condition import Condition, proved, refuted, sampled, witness
from symssm.symbolic.sampling import Bounds, Points, draw, floats
from symssm.symbolic.vanishing import relevant, within

_WAVES = (sympy.sin, sympy.cos, sympy.tanh, sympy.sign)  # within [-1, 1]
_RADII = 10.0 ** np.arange(-12, 13, 0.25)


def bounded(
    expression: sympy.Expr, states: list[sympy.Symbol], bounds: Bounds, what: str, power: float = 0
) -> Condition:
    """Whether, for any given parameters, it is finite and bounded, or grows more slowly than |x|^power."""
    total = _Powers(states).above(within(expression, bounds)).clip(0).sum()
    if total == 0 or total < power:
        return proved()
    fixed = _parameters(expression, bounds)
    used = [state for state in states if expression.has_free(state)]
    paths = [(ray, _along(ray, _RADII, fixed)) for ray in _rays(used)]
    for point in ({**fixed, **dict.fromkeys(used, value)} for value in (0.0, -1.0, 1.0, -2.0, 2.0)):
        if not np.isfinite(floats(expression, point)) and np.isfinite(floats(expression, paths[0][1])).any():
            return refuted(f"{what} is not finite and real at {witness({s: point[s] for s in used})}.")
    if pole := _pole(expression, fixed, used):
        return refuted(f"{what} has a pole at {witness(pole)}.")
    for ray, _ in paths:
        degree, _ = _leading(expression, {**fixed, **dict.fromkeys(used, 1.0)}, ray)
        if degree > 0 and degree >= power:
            rate = "exponentially" if degree == math.inf else f"like the power {degree:.3g}"
            return refuted(f"{what} grows {rate} as {_heading(ray)}.")
    for ray, path in paths:
        sizes = abs(floats(expression, path)) / (1 + _RADII**power)
        near, far = np.nanmax(sizes[abs(np.log10(_RADII)) <= 4], initial=0), np.nanmax(sizes, initial=0)
        if far > 2 * near > 0:
            where = witness({s: np.broadcast_to(path[s], sizes.shape)[np.nanargmax(sizes)] for s in ray})
            return sampled(f"{what} seems to have no bound: it is still growing at {where}.", holds=False)
    return sampled()


def _pole(expression: sympy.Expr, fixed: Points, states: list[sympy.Symbol]) -> Points | None:
    """A point on a ray where a divisor changes sign and the expression blows up, found by bisection."""
    divisors = [each.base for each in expression.atoms(sympy.Pow) if each.exp.is_negative]
    divisors += [sympy.cos(each.args[0]) for each in expression.atoms(sympy.tan)]
    for divisor, ray in itertools.product(sorted(divisors, key=sympy.default_sort_key), _rays(states)):
        signs = np.sign(floats(divisor, _along(ray, _RADII, fixed))) * np.ones(len(_RADII))
        for i in np.flatnonzero(signs[:-1] * signs[1:] < 0)[:1]:
            near, far = _RADII[i : i + 2]
            for _ in range(40):
                middle = (near + far) / 2
                same = np.sign(floats(divisor, _along(ray, middle, fixed))) == signs[i]
                near, far = (middle, far) if same else (near, middle)
            close, beside = abs(floats(expression, _along(ray, near * np.array([1, 1 - 1e-4]), fixed)))
            if close > 100 * beside:
                return _along(ray, near, {})
    return None


def _along(ray: dict[sympy.Symbol, float], radius: Any, fixed: Points) -> Points:
    return {**fixed, **{state: v * radius if v else 1.0 for state, v in ray.items()}}


def _parameters(expression: sympy.Expr, bounds: Bounds) -> dict[sympy.Symbol, float]:
    drawn = draw(relevant(bounds, expression), np.random.default_rng(0), 1, decades=0.25, signed=False)
    return {symbol: float(value[0]) for symbol, value in drawn.items()}


def _rays(states: list[sympy.Symbol]) -> Iterator[dict[sympy.Symbol, float]]:
    """Directions along each axis, and along the diagonal. A state with 0 stays at 1."""
    for moving, direction in itertools.product([*([s] for s in states), states], (1.0, -1.0)):
        yield {state: direction * (state in moving) for state in states}


def _heading(ray: dict[sympy.Symbol, float]) -> str:
    return " and ".join(f"{state} -> {'-' * (v < 0)}infinity" for state, v in ray.items() if v)


def _leading(expression: sympy.Expr, point: Points, ray: dict[sympy.Symbol, float]) -> tuple[float, float]:
    """The degree and coefficient of the leading term along a ray. NaN stands for unknown."""
    if not expression.has_free(*(state for state, v in ray.items() if v)):
        return 0, float(floats(expression, point)) or math.nan
    if expression.is_Symbol:
        return 1, ray[expression]
    degrees, leads = np.array([_leading(part, point, ray) for part in expression.args]).T
    with np.errstate(all="ignore"):
        if expression.is_Add:
            degree, lead = degrees.max(), leads[degrees == degrees.max()].sum()
            lead = lead if abs(lead) > 1e-9 * abs(leads[degrees == degree]).sum() else math.nan
        elif expression.is_Mul:
            degree, lead = degrees.sum(), leads.prod()
        elif expression.is_Pow and degrees[1] == 0:
            degree, lead = degrees[0] * leads[1], leads[0] ** leads[1]
        elif isinstance(expression, sympy.Abs):
            degree, lead = degrees[0], abs(leads[0])
        elif isinstance(expression, sympy.tanh | sympy.sign) and degrees[0] > 0:
            degree, lead = 0, np.sign(leads[0])
        elif isinstance(expression, sympy.exp) and degrees[0] > 0:
            degree, lead = math.inf * leads[0], 1
        else:
            degree, lead = math.nan, math.nan
    return (float(degree), float(lead)) if np.isfinite(lead) else (math.nan, math.nan)


class _Powers:
    """Bounds on an expression's size by a constant times a product of powers of 1 + |state|."""

    def __init__(self, states: list[sympy.Symbol]) -> None:
        self.states, self.none = states, np.zeros(len(states))

    def above(self, expression: sympy.Expr) -> Floats:
        """The powers in an upper bound; infinite if none is found."""
        if not expression.has_free(*self.states):
            return self.none
        if expression.is_Symbol:
            return np.array([float(state == expression) for state in self.states])
        parts = np.array([self.above(part) for part in expression.args])
        if expression.is_Add or isinstance(expression, sympy.Abs):
            return parts.max(axis=0)
        if expression.is_Mul:
            return parts.sum(axis=0)
        if expression.is_Pow and expression.exp.is_Number:
            exponent = float(expression.exp)
            if expression.exp.is_Integer or expression.base.is_nonnegative:
                return exponent * (parts[0] if exponent > 0 else self.below(expression.base))
        defined = np.isfinite(parts).all()
        decays = isinstance(expression, sympy.exp) and expression.exp.is_nonpositive
        flat = defined and (decays or isinstance(expression, (*_WAVES, sympy.atan)))
        return self.none if flat else self.none + np.inf

    def below(self, expression: sympy.Expr) -> Floats:
        """The powers in a lower bound; minus infinity if none is found."""
        if not expression.has_free(*self.states):
            return self.none
        if expression.is_Mul:
            return np.sum([self.below(part) for part in expression.args], axis=0)
        if expression.is_Pow and expression.exp.is_Number:
            exponent = float(expression.exp)
            return exponent * (self.below if exponent > 0 else self.above)(expression.base)
        floor, best = sympy.S.Zero, self.none
        for term in sympy.Add.make_args(expression):
            weight, varying = term.as_independent(*self.states, as_Add=False)
            if varying == 1 or isinstance(varying, _WAVES):
                floor += weight if varying == 1 else -sympy.Abs(weight)
            elif not term.is_nonnegative:
                return self.none - np.inf
            elif weight.is_positive and varying.as_base_exp()[0] in self.states:
                best = max(
                    best, self.above(varying), key=lambda powers: np.nan_to_num(powers, posinf=0).sum()
                )
        return best if floor.is_positive else self.none - np.inf
