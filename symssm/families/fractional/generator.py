"""The generated module of a fractional model: its coefficients along a path, and its velocity."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import sympy

from symssm.families.fractional.algebra import FractionalSystem, fractional_system
from symssm.spec.description import Spec
from symssm.symbolic.printing import Printer, Sign, derivative, differentiable, jet
from symssm.symbolic.render import render

Entries = Mapping[Any, sympy.Expr]  # by a name, or a pair of names

_RESERVED = ("points", "state", "ends", "share", "step", "increment", "between")


class Rounding(sympy.Function):
    """log(2 cosh x) - abs(x), which takes the corner off abs and soon fades."""

    is_real = True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.tanh(self.args[0]) - Sign(self.args[0])

    def _pythoncode(self, printer: Printer) -> str:
        return f"math.log1p(math.exp(-2*abs({printer.doprint(self.args[0])})))"


def source(spec: Spec) -> str:
    system = fractional_system(spec)
    facts = {
        "STATES": tuple(state.name for state in spec.states),
        "HURST": tuple(index.name if index.is_Symbol else float(index) for index in system.hurst),
        "OBSTACLE": system.obstacle,
    }
    tables = {}
    if system.obstacle is None:
        rounded = replace(system, drift=_rounded(system))
        slopes = _slopes(rounded)
        tables = _tables(rounded, slopes)
        facts |= _facts(system, slopes) | {"ROUNDED": rounded.drift != system.drift}
    additive = not system.sigma.free_symbols & set(system.scope.states)
    return render(
        "fractional.py.j2", spec, tables=tables, facts=facts, additive=additive, **_velocity(system)
    )


def _rounded(system: FractionalSystem) -> sympy.Matrix:
    """The drift, with each kink or jump whose place is unknown spread over the states' widths.

    The likelihood would otherwise jump whenever that place passed one of the data.
    """
    states, parameters = system.scope.states, system.scope.parameters

    def spread(call: sympy.Expr) -> sympy.Expr:
        (inner,) = call.args
        slopes = [inner.diff(state) for state in states]
        movable = inner.subs(dict.fromkeys(states, 0)) != 0 and inner.has(*parameters)
        if (
            not movable
            or not any(slopes)
            or any(slope.has(*states, *system.scope.inputs) for slope in slopes)
        ):
            return call
        width = sympy.sqrt(sum((a * b) ** 2 for a, b in zip(slopes, _widths(system), strict=True)))
        return (
            sympy.tanh(inner / width) if call.func is sympy.sign else call + width * Rounding(inner / width)
        )

    return system.drift.replace(lambda each: isinstance(each, sympy.Abs | sympy.sign), spread)


def _widths(system: FractionalSystem) -> list[sympy.Symbol]:
    return [sympy.Symbol(f"{state}_width", positive=True) for state in system.scope.states]


def _tables(system: FractionalSystem, slopes: Entries) -> dict[str, dict[str, Any]]:
    states, names = system.scope.states, [state.name for state in system.scope.states]
    noises = [*system.scope.spec.noises, "epsilon"]
    kernels = {
        "scale": dict(zip(noises, [*system.scales, system.epsilon], strict=True)),
        "drift": dict(zip(names, system.lamperti_drift, strict=True)),
        "slope": slopes,
        "volume": {"determinant": system.shape.det(method="laplace")},
        "lamperti": dict(zip(names, system.lamperti or [], strict=False)),
        "square_root": system.square_root,
        "frequency": {f"wave {i}": wave.frequency for i, wave in enumerate(system.waves)},
        "phase": {f"wave {i}": wave.phase for i, wave in enumerate(system.waves)},
        "wave": {
            (f"wave {i}", name): part
            for i, wave in enumerate(system.waves)
            for name, part in zip(["coordinate", *names], [wave.coordinate, *wave.envelopes], strict=True)
        },
    }
    columns = states + system.scope.inputs
    tables = {
        name: _table(system, entries, columns, name != "wave") for name, entries in kernels.items() if entries
    }
    if system.lamperti is None:
        moves = [sympy.Dummy(f"d{name}", real=True) for name in names]
        entries = dict(zip(names, system.inverse * sympy.Matrix(moves), strict=True))
        tables["lamperti_slope"] = _table(system, entries, states + moves)
    return tables


def _slopes(system: FractionalSystem) -> Entries:
    """Column j is inverse(shape) times the Lie bracket of the shape's column j with the drift."""
    states, found = system.scope.states, {}
    drift, shape = system.drift.applyfunc(differentiable), system.shape.applyfunc(differentiable)

    def along(field: sympy.Expr, direction: sympy.Matrix) -> list[sympy.Expr]:
        return [derivative(field, state) * pace for state, pace in zip(states, direction, strict=True)]

    inverse = system.inverse.applyfunc(differentiable)
    for j, column in enumerate(states):
        brackets = [along(drift[k], shape[:, j]) + along(-shape[k, j], drift) for k in range(len(states))]
        for i, row in enumerate(states):
            slope = sum(inverse[i, k] * term for k, terms in enumerate(brackets) for term in terms)
            if slope != 0 or i == j:
                found[row.name, column.name] = slope
    return found


def _table(
    system: FractionalSystem, entries: Entries, columns: list[sympy.Symbol], derivatives: bool = True
) -> dict[str, Any]:
    """A kernel's statements for each order, and what each row of its output holds."""
    parameters, rows = system.scope.parameters, {}
    orders: list[list[tuple[str, sympy.Expr]]] = [[], [], []]
    for entry, expression in entries.items():
        parts = {(): expression}
        for i, j, part in jet(expression, parameters if derivatives else []):
            parts[tuple(parameters[index - 1].name for index in (j, i) if index)] = part
        rows[entry] = sorted(parts, key=len)
        for names in rows[entry]:
            orders[len(names)].append(
                (f"out[{sum(map(len, orders))}, row]{_note(entry, names)}", parts[names])
            )
    constants, used = parameters + _widths(system), [part for order in orders for _, part in order]
    printer = Printer(constants + columns, _RESERVED)
    return {
        "rows": rows,
        "parameters": printer.unpack(constants, "theta[{}]", used),
        "point": printer.unpack(columns, "points[row, {}]", used),
        "orders": printer.stages(*orders),
    }


def _note(entry: Any, names: tuple[str, ...]) -> str:
    name = entry if isinstance(entry, str) else f"[{', '.join(entry)}]"
    return "  # " + " ".join([name, *(f"∂/∂{each}" for each in names)])


def _velocity(system: FractionalSystem) -> dict[str, list[str]]:
    scope = system.scope
    printer = Printer(scope.parameters + scope.states + scope.inputs, _RESERVED)
    increments = [sympy.Dummy() for _ in system.hurst]
    printer.names |= {increment: f"increment[{j}]" for j, increment in enumerate(increments)}

    def statements(moves: sympy.Matrix) -> list[str]:
        return [
            *printer.unpack(scope.parameters, "theta[{}]", moves),
            *printer.unpack(scope.states, "state[{}]", moves),
            *printer.unpack(scope.inputs, "between(ends, {}, share)", moves),
            *printer.stages([(f"_d{i}", move) for i, move in enumerate(moves)])[0],
        ]

    noise = system.epsilon * system.sigma * sympy.Matrix(len(increments), 1, increments)
    return {"by_drift": statements(system.drift), "by_noise": statements(noise)}


def _facts(system: FractionalSystem, slopes: Entries) -> dict[str, Any]:
    scope, powers = system.scope, system.powers
    states = set(scope.states)
    affine = not any(slope.free_symbols & {*states, *scope.inputs} for slope in slopes.values())
    additive = not system.shape.free_symbols & states

    def entanglement(parameter: sympy.Symbol) -> tuple[int, ...]:
        sharing = sum(scale.has(parameter) for scale in system.scales)
        return parameter in powers, sharing, system.shape.has(parameter)

    def names(expression: sympy.Basic) -> tuple[str, ...]:
        return tuple(each.name for each in sorted(filter(expression.has, scope.parameters), key=entanglement))

    return {
        "AFFINE": affine,
        "GAUSSIAN": affine and additive,
        "NEEDS_LEVEL": not additive or bool(system.drift.free_symbols & states),
        "POWERS": {parameter.name: power for parameter, power in powers.items()},
        "IN_SHAPE": names(system.shape),
        "IN_SCALE": tuple(map(names, system.scales)),
    }
