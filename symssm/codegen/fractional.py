"""The generated module of a fractional model: its coefficients along a path, and its integrator."""

from collections.abc import Sequence
from typing import Any

import sympy

from symssm.codegen.printing import Printer, derivative, differentiable, jet
from symssm.codegen.render import render
from symssm.spec.description import Spec
from symssm.symbolic.fractional import FractionalSystem, agree, fractional_system

_RESERVED = ("points", "point", "step", "kick")


def source(spec: Spec) -> str:
    system = fractional_system(spec)
    tables, facts = {}, {"OBSTACLE": system.obstacle}
    if system.obstacle is None:
        entries = _entries(system)
        tables = {name: _table(system, expressions) for name, expressions in entries.items()}
        facts |= _facts(system, entries["slope"])
    return render("fractional.py.j2", spec, tables=tables, facts=facts, velocity=_velocity(system))


def _entries(system: FractionalSystem) -> dict[str, list[sympy.Expr]]:
    drift, states = system.lamperti_drift.applyfunc(differentiable), system.scope.states
    by_state = sympy.Matrix([[derivative(entry, state) for state in states] for entry in drift])
    return {
        "scale": [*system.scales, system.epsilon],
        "drift": list(drift),
        "slope": list(by_state * system.shape.applyfunc(differentiable)),
        "volume": [system.shape.det(method="laplace")],
        **({"lamperti": system.lamperti} if system.lamperti else {"inverse": list(system.inverse)}),
    }


def _table(system: FractionalSystem, expressions: Sequence[sympy.Expr]) -> dict[str, Any]:
    """A kernel's statements, and what each row of its output holds. Derivatives that vanish take no row."""
    scope = system.scope
    orders: list[list[tuple[tuple[int, ...], sympy.Expr]]] = [[], [], []]
    for entry, expression in enumerate(expressions):
        for i, j, part in jet(expression, scope.parameters):
            if j or not i:
                variables = tuple(index - 1 for index in (j, i) if index)
                orders[len(variables)].append(((entry, *variables), part))
    rows = [label for order in orders for label, _ in order]
    printer = _printer(system)
    parts = [part for order in orders for _, part in order]
    stages = ([(f"out[{rows.index(label)}, row]", part) for label, part in order] for order in orders)
    return {
        "size": len(expressions),
        "rows": tuple(rows),
        "parameters": printer.unpack(scope.parameters, "theta[{}]", parts),
        "point": printer.unpack(scope.states + scope.inputs, "points[row, {}]", parts),
        "orders": printer.stages(*stages),
    }


def _velocity(system: FractionalSystem) -> list[str]:
    scope, printer = system.scope, _printer(system)
    step, kicks = sympy.Dummy(), [sympy.Dummy() for _ in system.hurst]
    printer.names |= {step: "step", **{kick: f"kick[{j}]" for j, kick in enumerate(kicks)}}
    moves = system.drift * step + system.epsilon * system.sigma * sympy.Matrix(len(kicks), 1, kicks)
    return [
        *printer.unpack(scope.parameters, "theta[{}]", moves),
        *printer.unpack(scope.states + scope.inputs, "point[{}]", moves),
        *printer.stages([(f"out[row, {i}]", move) for i, move in enumerate(moves)])[0],
    ]


def _printer(system: FractionalSystem) -> Printer:
    scope = system.scope
    return Printer(scope.parameters + scope.states + scope.inputs, _RESERVED)


def _facts(system: FractionalSystem, slope: list[sympy.Expr]) -> dict[str, Any]:
    scope = system.scope
    states, parameters = set(scope.states), scope.parameters
    affine = not sympy.Matrix(slope).free_symbols & {*states, *scope.inputs}
    additive = not system.shape.free_symbols & states

    def entanglement(parameter: sympy.Symbol) -> tuple[int, ...]:
        sharing = sum(scale.has(parameter) for scale in system.scales)
        return parameter in powers, sharing, system.shape.has(parameter)

    declared = scope.column([state.drift for state in scope.spec.states])
    powers = {p: power for p in parameters if not system.shape.has(p) and (power := _power(declared, p))}
    scalers = [sorted(filter(scale.has, parameters), key=entanglement) for scale in system.scales]
    return {
        "AFFINE": affine,
        "GAUSSIAN": affine and additive,
        "NEEDS_LEVEL": not additive or bool(system.drift.free_symbols & states),
        "POWERS": {parameters.index(parameter): power for parameter, power in powers.items()},
        "SHAPERS": tuple(i for i, parameter in enumerate(parameters) if system.shape.has(parameter)),
        "SCALERS": tuple(tuple(map(parameters.index, each)) for each in scalers),
    }


def _power(drift: sympy.Matrix, parameter: sympy.Symbol) -> int | None:
    """The power of the parameter in which the drift is linear, if there is one."""
    if not drift.has(parameter) or any(f.has(parameter) for f in drift.atoms(sympy.Function)):
        return None
    slope = drift.diff(parameter)
    bend = parameter * slope.diff(parameter)
    return next((power for power in (1, -1, 2, -2) if all(map(agree, bend, (power - 1) * slope))), None)
