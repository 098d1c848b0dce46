"""A fractional model's coefficients, and the Lamperti coordinates in which its noise is additive."""

import itertools
import random
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import sympy

from symssm.spec.description import Spec
from symssm.support.errors import ModelError
from symssm.symbolic.expressions import Scope
from symssm.symbolic.objects import Makers


class Wave(NamedTuple):
    """A sine or cosine in the drift, of an unknown frequency times a coordinate, plus a phase."""

    frequency: sympy.Expr
    coordinate: sympy.Expr
    phase: sympy.Expr
    envelopes: list[sympy.Expr]  # how much it moves each entry of the drift in Lamperti coordinates


@dataclass(frozen=True)
class FractionalSystem:
    """dX = drift dt + epsilon sigma dB, as a geometric integral: Ito noises are already converted."""

    scope: Scope
    drift: sympy.Matrix
    sigma: sympy.Matrix
    epsilon: sympy.Expr
    hurst: tuple[sympy.Expr, ...]

    @cached_property
    def brackets(self) -> dict[tuple[str, str], sympy.Matrix]:
        """The Lie brackets of sigma's columns that are not zero, by pair of noises."""
        found, states = {}, self.scope.states
        for (i, first), (j, second) in itertools.combinations(enumerate(self.scope.spec.noises), 2):
            there = _along(self.sigma[:, j], self.sigma[:, i], states)
            back = _along(self.sigma[:, i], self.sigma[:, j], states)
            if not all(map(agree, there, back)):
                found[first, second] = there - back
        return found

    @cached_property
    def obstacle(self) -> str | None:
        """Why the model has no Lamperti coordinates, and so no likelihood; None if it has them."""
        rows, columns = self.sigma.shape
        if rows != columns:
            return (
                f"sigma is not square: it has {rows} row(s), one for each state, and {columns} column(s), "
                "one for each noise. A fit needs as many noises as states."
            )
        if all(abs(_at(self.epsilon * self.sigma, point).det(method="lu")) < 1e-150 for point in range(2)):
            return (
                f"sigma = {(self.epsilon * self.sigma).tolist()} is singular everywhere. "
                "A fit needs noise in every direction of the state."
            )
        for (first, second), bracket in self.brackets.items():
            return (
                f"The columns of sigma for {first} and {second} do not commute: their Lie bracket is "
                f"{list(bracket)}, not zero. No change of coordinates makes such noise additive, which "
                "the likelihood needs. The model can still be simulated."
            )
        return None

    @cached_property
    def scales(self) -> list[sympy.Expr]:
        """For each noise, the factor of its column of epsilon sigma that holds no state."""
        found = []
        for j in range(self.sigma.cols):
            pivot = next(entry for entry in (self.sigma[j, j], *self.sigma[:, j]) if entry != 0)
            found.append(self.epsilon * _split(pivot, self.scope.states)[0])
        return found

    @cached_property
    def shape(self) -> sympy.Matrix:
        """epsilon sigma, with each column divided by its scale."""

        def entry(i: int, j: int) -> sympy.Expr:
            constant, varying = _split(self.sigma[i, j], self.scope.states)
            return self.epsilon * constant / self.scales[j] * varying

        return sympy.Matrix(*self.sigma.shape, entry)

    @cached_property
    def inverse(self) -> sympy.Matrix:
        return self.shape.LUsolve(sympy.eye(self.shape.rows), iszerofunc=lambda entry: agree(entry, 0))

    @cached_property
    def lamperti_drift(self) -> sympy.Matrix:
        """shape⁻¹ drift, multiplied out just enough for common factors to cancel."""
        terms = [sympy.Add.make_args(entry) for entry in self.drift]
        rows = self.inverse.tolist()
        return sympy.Matrix(
            [sum(f * term for f, each in zip(row, terms, strict=True) for term in each) for row in rows]
        )

    @cached_property
    def lamperti(self) -> list[sympy.Expr] | None:
        """A map whose Jacobian is shape⁻¹, or None if it has no simple closed form."""
        found = [_potential(row, self.scope.states) for row in self.inverse.tolist()]
        return None if None in found else found

    @cached_property
    def powers(self) -> dict[sympy.Symbol, int]:
        """The parameters outside the shape in some power of which the drift, as declared, is linear."""
        declared = self.scope.column([state.drift for state in self.scope.spec.states])
        outside = (each for each in self.scope.parameters if not self.shape.has(each))
        return {each: power for each in outside if (power := _linear_power(declared, each))}

    @cached_property
    def waves(self) -> list[Wave]:
        varying, height = self.scope.states + self.scope.inputs, sympy.Dummy(real=True)
        found: dict[sympy.Expr, Wave] = {}
        for call in sorted(self.drift.atoms(sympy.sin, sympy.cos), key=sympy.default_sort_key):
            for coordinate in filter(call.has, varying):
                frequency = call.args[0].diff(coordinate)
                if frequency.free_symbols and not frequency.has(*varying):
                    drift = self.lamperti_drift.subs(call, height)
                    envelopes = drift.subs(height, sympy.S.Half) - drift.subs(height, 0)
                    phase = call.args[0].subs(dict.fromkeys(varying, 0))
                    found.setdefault(call.args[0], Wave(frequency, coordinate, phase, list(envelopes)))
        return list(found.values())

    @cached_property
    def square_root(self) -> dict[str, sympy.Expr]:
        """The coefficients of dX = (inflow - rate X) dt + sqrt(variance X) dW, if that is the model."""
        if self.hurst != (sympy.S.Half,) or self.scope.inputs or self.shape.shape != (1, 1):
            return {}
        (x,), variance = self.scope.states, self.scales[0] ** 2
        rate = -self.drift[0].diff(x)
        if self.shape[0] != sympy.sqrt(x) or rate.has(x):
            return {}
        return {"inflow": self.drift[0].subs(x, 0) + variance / 4, "rate": rate, "variance": variance}


def fractional_system(spec: Spec, fixed: Mapping[str, float] | None = None) -> FractionalSystem:
    scope = Scope(spec, fixed)
    drift = scope.column([state.drift for state in spec.states])
    sigma = scope.loadings([state.noise for state in spec.states], spec.noises)
    epsilon, indices = scope.expression(spec.epsilon), dict(spec.hurst)
    for j, noise in enumerate(spec.noises):
        if spec.ito and noise.startswith("dW"):
            drift -= epsilon**2 * _along(sigma[:, j], sigma[:, j], scope.states) / 2
    hurst = tuple(scope.expression(indices.get(noise, "0.5")) for noise in spec.noises)
    return FractionalSystem(scope, drift, sigma, epsilon, hurst)


def agree(left: sympy.Expr, right: sympy.Expr) -> bool:
    """Whether two expressions are one function, judged at a few points: simplifying can take minutes."""
    if left == right:
        return True
    pairs = (_at(sympy.Matrix([left, right]), point) for point in range(4))
    finite = ((a, b) for a, b in pairs if a.is_finite and b.is_finite)
    return all(abs(a - b) <= 1e-13 * (abs(a) + abs(b)) + 1e-150 for a, b in finite)


def _linear_power(drift: sympy.Matrix, parameter: sympy.Symbol) -> int | None:
    if not drift.has(parameter) or any(f.has(parameter) for f in drift.atoms(sympy.Function)):
        return None
    slope = drift.diff(parameter)
    bend = parameter * slope.diff(parameter)
    return next((power for power in (1, -1, 2, -2) if all(map(agree, bend, (power - 1) * slope))), None)


def _at(matrix: sympy.Matrix, point: int) -> sympy.Matrix:
    """The values at a random point, which is positive for points 0 and 1."""

    def value(symbol: sympy.Symbol) -> sympy.Float:
        return sympy.Float(random.Random(f"{symbol} {point}").uniform(0.1 if point < 2 else -3, 0.9), 200)

    return matrix.xreplace({symbol: value(symbol) for symbol in matrix.free_symbols}).evalf(200)


def _along(field: sympy.Matrix, direction: sympy.Matrix, states: list[sympy.Symbol]) -> sympy.Matrix:
    """The derivative of one vector field along another. Signs are frozen, so that abs has a derivative."""
    signs: dict[sympy.Expr, sympy.Dummy] = {}
    frozen = field.replace(sympy.sign, lambda u: signs.setdefault(u, sympy.Dummy()))
    frozen = frozen.replace(sympy.Abs, lambda u: u * signs.setdefault(u, sympy.Dummy()))
    return (frozen.jacobian(states) * direction).subs(
        [(s, sympy.sign(u)) for u, s in reversed(signs.items())]
    )


def _split(expression: sympy.Expr, states: list[sympy.Symbol]) -> tuple[sympy.Expr, sympy.Expr]:
    """A product's factor without states, and the rest."""
    if expression == 0:
        return expression, expression
    constant, varying = sympy.factor_terms(expression).as_independent(*states, as_Add=False)
    for factor in sympy.Mul.make_args(varying):
        if isinstance(factor, sympy.exp):
            offset, rest = factor.exp.expand(deep=False).as_independent(*states, as_Add=True)
            constant, varying = constant * sympy.exp(offset), varying / factor * sympy.exp(rest)
    base, exponent = varying.as_base_exp()
    if exponent == sympy.S.Half and base.is_Mul:  # sqrt(q*x) is meant for a positive q
        inner, rest = base.as_independent(*states, as_Add=False)
        if not inner.could_extract_minus_sign():
            return constant * sympy.sqrt(inner), sympy.sqrt(rest)
    return constant, varying


def _potential(gradient: list[sympy.Expr], states: list[sympy.Symbol]) -> sympy.Expr | None:
    total = sympy.S.Zero
    for slope, state in zip(gradient, states, strict=True):
        found = total.diff(state)
        if not agree(slope, found):
            pieces = [_antiderivative(term, state) for term in sympy.Add.make_args(slope - found)]
            if None in pieces:
                return None
            total += sympy.Add(*pieces)
    if not all(agree(total.diff(state), slope) for slope, state in zip(gradient, states, strict=True)):
        return None
    return total.replace(sympy.log, lambda u: sympy.log(sympy.Abs(u)) if u.has(*states) else sympy.log(u))


def _antiderivative(term: sympy.Expr, x: sympy.Symbol) -> sympy.Expr | None:
    """From a short table, since sympy's own search can stall and its answers can jump between branches.

    Exponents and slopes must be numbers: a formula such as x^(1 - p) / (1 - p) fails near p = 1.
    """
    constant, varying = term.as_independent(x, as_Add=False)
    if varying == 1:
        return constant * x
    if isinstance(varying, sympy.exp):
        rate = varying.exp.diff(x)
        return term / rate if rate.is_number else None
    base, exponent = varying.as_base_exp()
    slope = base.diff(x)
    if not exponent.is_number:
        return None
    if slope.is_number:
        integral = sympy.log(base) if exponent == -1 else base ** (exponent + 1) / (exponent + 1)
        return constant * integral / slope
    a, b = base.subs(x, 0), slope / (2 * x)  # the base may be a + b x²
    if not (a.is_number and a.is_positive and b.is_number and b.is_positive):
        return None
    scaled = x * sympy.sqrt(b / a)
    if exponent == -1:
        return constant * sympy.atan(scaled) / sympy.sqrt(a * b)
    return constant * sympy.asinh(scaled) / sympy.sqrt(b) if 2 * exponent == -1 else None


def objects(spec: Spec) -> Makers:
    system = fractional_system(spec)
    return {
        "brackets": lambda: {pair: system.epsilon**2 * each for pair, each in system.brackets.items()},
        "lamperti": lambda: _lamperti(system),
    }


def _lamperti(system: FractionalSystem) -> sympy.Matrix:
    """A map whose Jacobian is the diffusion's inverse. Without a closed form, integrals along the axes."""
    if system.obstacle:
        raise ModelError(system.obstacle)
    states, u = system.scope.states, sympy.Dummy("u", real=True)

    def leg(slope: sympy.Expr, axis: int) -> sympy.Expr:
        along = slope.xreplace({states[axis]: u, **dict.fromkeys(states[axis + 1 :], sympy.S.One)})
        return sympy.Integral(along, (u, 1, states[axis])) if along != 0 else along

    found = system.lamperti or [sum(map(leg, row, range(len(row)))) for row in system.inverse.tolist()]
    return sympy.Matrix([each / scale for each, scale in zip(found, system.scales, strict=True)])
