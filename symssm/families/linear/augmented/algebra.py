"""The algebra of added states: the carrier model, the generated module, and stand-ins for checks."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import sympy

from symssm.families.linear.algebra import LinearSystem, linear_system
from symssm.families.linear.law import starts
from symssm.spec.description import Spec, Start, State
from symssm.spec.grammar import parse
from symssm.spec.tree import Node
from symssm.spec.windows import Window, at_points, windows, without_averages
from symssm.symbolic.arithmetic import generic_rank
from symssm.symbolic.expressions import AVERAGE, Scope, symbol, written
from symssm.symbolic.printing import Printer
from symssm.symbolic.render import render
from symssm.symbolic.sampling import bounds_of

LOCALS = {"diffusion", "loading", "hurst", "width", "jet", "P", "STATES", "NOISES", "WINDOWS"}


def rough_noises(spec: Spec) -> list[str]:
    return [name for name in spec.noises if name in spec.flicker or name in dict(spec.hurst)]


def added_name(spec: Spec, kind: str, number: int) -> str:
    """One that no model has."""
    return f"{kind}{number + 1}_{spec.key[:8]}"


def point_system(spec: Spec, fixed: Mapping[str, float]) -> LinearSystem:
    return linear_system(at_points(spec), fixed)


def integrands(spec: Spec) -> list[tuple[int, str, str]]:
    """For each output and width: those two, and all that is averaged over it, times its coefficients."""
    scope, found = Scope(spec), dict[tuple[int, str], Any]()
    for number, output in enumerate(spec.outputs):
        mean = scope.expression(output.mean)
        calls = {call: sympy.Dummy() for call in sorted(mean.atoms(AVERAGE), key=str)}
        for call, dummy in calls.items():
            key = number, written(call.args[1])
            found[key] = found.get(key, 0) + mean.xreplace(calls).diff(dummy) * call.args[0]
    return [(*key, written(integrand)) for key, integrand in found.items()]


def with_offsets(spec: Spec, fixed: Mapping[str, float]) -> Spec:
    """The model at points, with a diffuse constant in the rate of each flicker noise.

    None is added where a diffuse start already has its effect, as a random walk in that rate does.
    """
    plain = at_points(spec)
    scope, kinds = Scope(plain), starts(linear_system(plain, fixed)).kinds
    declared = {start.state for start in spec.starts}
    kept = [s.name for s, kind in zip(spec.states, kinds, strict=True) if kind == "stationary"]
    for number, noise in enumerate(spec.flicker):
        name, weights = added_name(spec, "offset", number), [dict(s.noise).get(noise) for s in plain.states]
        first = next((x for text in weights if text and (x := scope.expression(text)) != 0), None)
        if first is None:
            continue
        states = (
            replace(s, drift=f"{s.drift} + ({written(scope.expression(text) / first)})*{name}") if text else s
            for s, text in zip(plain.states, weights, strict=True)
        )
        more = [Start(name, "diffuse"), *(Start(each, "stationary") for each in kept if each not in declared)]
        grown = replace(plain, states=(*states, State(name, "0")), starts=(*plain.starts, *more))
        if _diffuse_rank(grown, fixed) > _diffuse_rank(plain, fixed):
            plain, declared = grown, declared.union(kept)
    return plain


def _diffuse_rank(spec: Spec, fixed: Mapping[str, float]) -> int:
    """How many diffuse directions the outputs can show."""
    system = linear_system(spec, fixed)
    diffuse = [i for i, kind in enumerate(starts(system).kinds) if kind == "diffuse"]
    columns, views = sympy.eye(len(spec.states))[:, diffuse], []
    for _ in spec.states if diffuse else ():
        views.append(system.design * columns)
        columns = system.drift * columns
    return generic_rank(sympy.Matrix.vstack(*views), bounds_of(spec, system.scope.parameters)) if views else 0


def carrier(spec: Spec, fixed: Mapping[str, float]) -> Spec:
    """A model of the plain linear kind: the states, then the offsets, then each window's integral.

    Its outputs are the values at points, and its noises count as Wiener noises.
    """
    plain = with_offsets(spec, fixed)
    added = [State(added_name(spec, "integral", k), text) for k, (*_, text) in enumerate(integrands(spec))]
    known = (Start(state.name, "normal") for state in added)
    return replace(
        plain, states=(*plain.states, *added), starts=(*plain.starts, *known), hurst=(), flicker=()
    )


def probe(spec: Spec, fixed: Mapping[str, float]) -> Spec:
    """The carrier with each average as a Taylor series, which shows what diffuse directions it can pin."""
    plain = carrier(spec, fixed)
    scope, outputs = Scope(plain), list(plain.outputs)
    drift, states = linear_system(plain).drift, sympy.Matrix(scope.states)
    for k, (number, width, _) in enumerate(found := integrands(spec)):
        weights, series = drift[k - len(found), :], sympy.S.Zero
        for degree in range(1, len(spec.states) + len(spec.flicker)):
            weights = weights * drift
            series += (
                (weights * states)[0] * (-scope.expression(width)) ** degree / math.factorial(degree + 1)
            )
        outputs[number] = replace(outputs[number], mean=f"{outputs[number].mean} + ({written(series)})")
    return replace(plain, outputs=tuple(outputs))


def stand_in(spec: Spec, fixed: Mapping[str, float]) -> Spec:
    """A model with a rational spectrum, whose parameters are determined just where this one's are.

    What matters of a power law is that its shape changes with H, and is unlike that of any other noise. So an
    Ornstein-Uhlenbeck process with a rate of its own stands for each, and a first-order lag for a window.
    """
    plain, scope = with_offsets(spec, fixed), Scope(spec, fixed)
    states, added = list(plain.states), list[State]()
    for number, noise in enumerate(rough_noises(spec)):
        name, hurst = added_name(spec, "rate", number), dict(spec.hurst).get(noise, "1.3")
        if scope.expression(hurst) == sympy.S.Half:
            continue
        for i, state in enumerate(states):
            if text := dict(state.noise).get(noise):
                rest = tuple(pair for pair in state.noise if pair[0] != noise)
                states[i] = replace(state, drift=f"{state.drift} + ({text})*{name}", noise=rest)
        added.append(State(name, f"-(1.37 + {hurst})*{name}", ((noise, "1"),)))

    def lag(window: Window) -> Node:
        width = scope.expression(window.width)
        if not width.has(*scope.parameters):
            return parse(window.expression)
        name = added_name(spec, "lag", windows(spec).index(window))
        width = width.xreplace({symbol(each): sympy.Rational(7, 9) for each in spec.inputs})
        if all(state.name != name for state in added):
            added.append(State(name, f"({window.expression} - {name})/({written(width)})"))
        return Node("name", name)

    outputs = without_averages(spec, lag).outputs
    return replace(plain, states=(*states, *added), outputs=outputs, hurst=(), flicker=())


def source(spec: Spec) -> str:
    scope, rough = Scope(spec), rough_noises(spec)
    rows, names = [state.noise for state in spec.states], [state.name for state in spec.states]
    wiener = scope.loadings(rows, tuple(name for name in spec.noises if name not in rough))
    found = integrands(spec)
    labels = [(spec.outputs[output].name, width) for output, width, _ in found]
    noises = {
        "diffusion": (wiener * wiener.T, names, names),
        "loading": (scope.loadings(rows, tuple(rough)), names, rough),
        "hurst": (scope.column([dict(spec.hurst).get(name, "0") for name in rough]), rough, ["H"]),
    }
    widths = {
        "width": (scope.column([width for _, width in labels]), [name for name, _ in labels], ["width"])
    }
    return render(
        "augmented.py.j2",
        spec,
        states=names,
        noises=tuple(rough),
        flicker=tuple(name in spec.flicker for name in rough),
        windows=tuple(labels),
        coefficients=_statements(scope, noises),
        widths=_statements(scope, widths),
    )


def _statements(scope: Scope, matrices: dict[str, tuple[Any, list[str], list[str]]]) -> list[list[str]]:
    printer = Printer(scope.parameters + scope.inputs, LOCALS)
    entries = [
        (f"{name}[{i}, {j}, {{}}]  # [{rows[i]}, {columns[j]}]", entry)
        for name, (matrix, rows, columns) in matrices.items()
        for (i, j), entry in sorted(matrix.todok().items())
    ]
    values, slopes, bends = printer.jets(entries, scope.parameters)
    used = [expression for _, expression in entries]
    names = printer.unpack(scope.parameters, "theta[{}]", used) + printer.unpack(
        scope.inputs, "inputs[:, {}]", used
    )
    return [names + values, slopes, bends]
