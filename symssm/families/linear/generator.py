"""The generated module of a linear model: its coefficients, and the structure that shapes its filters."""

from collections.abc import Iterable

import numpy as np
import sympy

from symssm.families.linear.algebra import Channels, LinearSystem, channels_of, linear_system
from symssm.spec.description import Spec
from symssm.symbolic.printing import Assignment, Printer, differentiable
from symssm.symbolic.render import render

MATRICES = ("drift", "diffusion", "design", "errors", "start_mean", "start_cov")
LOCALS = {*MATRICES, "channels", "jet", "STATES", "OUTPUTS", "CHANNELS", "WIDTH", "P"}
Labels = dict[str, tuple[list[str], list[str]]]  # of each matrix's rows and columns


def source(spec: Spec) -> str:
    system = linear_system(spec)
    parameters, inputs = system.scope.parameters, system.scope.inputs
    parts = channels_of(system)
    channels, offset, start_mean = parts.functions, parts.offset, parts.start_mean
    drift = _with_channels(system.drift, parts, spec.hold == "linear")
    moves = _reach(drift)
    moves[:, [system.drift.rows + 1 + channel for channel in parts.numerical]] = False
    errors = system.errors * system.errors.T
    by_row = errors.applyfunc(lambda entry: entry if entry.has(*inputs) else 0)
    design = system.design.row_join(offset)
    diffusion, start_cov = (loading * loading.T for loading in (system.loading, system.start_loading))
    constant = dict(
        zip(MATRICES, (drift, diffusion, design, errors - by_row, start_mean, start_cov), strict=True)
    )
    varying = {"channels": sympy.Matrix(len(channels), 1, channels), "errors": by_row}
    spreads = sympy.Tuple(system.drift, system.design, diffusion, errors, start_cov, *channels)
    everything = sympy.Tuple(*constant.values(), *varying.values())
    roots = _radicands(system)
    integrates = [_integrated_state(system, output) for output in range(design.rows)]
    labels = _labels(spec, list(map(str, channels)))
    return render(
        "linear.py.j2",
        spec,
        states=[state.name for state in spec.states],
        outputs=[output.name for output in spec.outputs],
        channels=[str(channel) for channel in channels],
        width=drift.rows,
        linear_hold=spec.hold == "linear",
        nonzero=[_nonzero(matrix, drift.rows).astype(int).tolist() for matrix in (drift, diffusion)],
        moves=moves[: system.drift.rows].astype(int).tolist(),
        evolves=moves[system.drift.rows + 1 :][: len(channels)].astype(int).tolist(),
        timed=tuple(parts.timed),
        numerical=tuple(parts.numerical),
        errors_vary=by_row.is_zero_matrix is not True,
        varied=(
            *sorted((int(i), int(j)) for i, j in by_row.todok() if i <= j),
            *((index, -1) for index, channel in enumerate(channels) if channel.has(*parameters)),
        ),
        sees=[[0 if entry == 0 else 1 if entry == 1 else 2 for entry in row] for row in design.tolist()],
        integrates=integrates,
        hidden=max(1, system.drift.rows - sum(state >= 0 for state in integrates)),
        steady=by_row.is_zero_matrix is True
        and not (parts.numerical or sympy.Tuple(*channels).has(*parameters)),
        roles=tuple(_role(parameter, spreads, channels, everything) for parameter in parameters),
        positive=tuple(each.name for each in parameters if any(_has_sign_of(root, each) for root in roots)),
        coefficients=_statements(system, constant, roots, labels),
        varying=_statements(system, varying, [], labels),
    )


def _with_channels(drift: sympy.Matrix, channels: Channels, linear_hold: bool) -> sympy.Matrix:
    """The drift of the states, the constant 1, the channels, and under a linear hold their slopes."""
    states, count = drift.rows, len(channels.functions)
    stop = states + 1 + count
    whole = sympy.zeros(stop + count * linear_hold)
    whole[:states, :stop] = drift.row_join(channels.forcing)
    for channel, timed in enumerate(channels.timed):
        whole[states + 1 + channel, states:stop] = channels.rates.row(channel)
        if linear_hold and not timed:
            whole[states + 1 + channel, stop + channel] = 1
    return whole


def _nonzero(matrix: sympy.Matrix, size: int) -> np.ndarray:
    return np.pad([[entry != 0 for entry in row] for row in matrix.tolist()], (0, size - matrix.rows))


def _reach(drift: sympy.Matrix) -> np.ndarray:
    """Where exp(drift * step) - I can differ from 0."""
    reach = _nonzero(drift, drift.rows)
    for via in range(len(reach)):
        reach |= np.outer(reach[:, via], reach[via])
    return reach


def _integrated_state(system: LinearSystem, output: int) -> int:
    """The state that an output shows exactly, if nothing else depends on that state; otherwise -1."""
    row = list(system.design.row(output))
    if (
        row.count(0) != len(row) - 1
        or 1 not in row
        or any(system.errors.row(output))
        or system.offset[output] != 0
    ):
        return -1
    users = [*system.drift.col(row.index(1)), *system.design.col(row.index(1))]
    return row.index(1) if users.count(0) == len(users) - 1 else -1


def _role(
    parameter: sympy.Symbol, spreads: sympy.Tuple, channels: list[sympy.Expr], everything: sympy.Tuple
) -> str:
    """How a start value is found for a parameter: see symssm.families.linear.guesses."""
    if any(channel.has(parameter) for channel in channels):
        return "shape"
    if not spreads.has(parameter):
        return "location"
    calls = [call for call in everything.atoms(sympy.Function) if not isinstance(call, sympy.Abs | sympy.log)]
    inside = [*calls, *(power.exp for power in everything.atoms(sympy.Pow))]
    return "number" if any(each.has(parameter) for each in inside) else "scale"


def _radicands(system: LinearSystem) -> list[sympy.Expr]:
    """What stands under a root in a noise's size. Its square would hide a negative argument."""
    powers = sympy.Tuple(system.loading, system.errors, system.start_loading).atoms(sympy.Pow)
    bases = {power.base for power in powers if not (power.exp.is_integer or power.base.is_nonnegative)}
    return sorted((base for base in bases if not base.has(*system.scope.inputs)), key=str)


def _has_sign_of(expression: sympy.Expr, parameter: sympy.Symbol) -> bool:
    factor, rest = expression.as_coeff_Mul()
    return bool(factor > 0) and rest in (parameter, 1 / parameter)


def _statements(
    system: LinearSystem, matrices: dict[str, sympy.Matrix], roots: list[sympy.Expr], labels: Labels
) -> list[list[str]]:
    """Statements that fill the matrices: their values, first derivatives and second derivatives."""
    parameters, inputs = system.scope.parameters, system.scope.inputs
    printer, entries = Printer(parameters + inputs, LOCALS), list(_entries(matrices, labels))
    used = [expression for _, expression in entries] + roots
    values, slopes, bends = printer.jets(entries, parameters)
    names = printer.unpack(parameters, "theta[{}]", used) + printer.unpack(inputs, "inputs[row, {}]", used)
    for root in roots:
        values += [f"if {printer.doprint(differentiable(root))} < 0:", "    drift[0, 0, 0, 0] = np.nan"]
    return [names + values, slopes, bends]


def _labels(spec: Spec, channels: list[str]) -> Labels:
    states, outputs = [state.name for state in spec.states], [output.name for output in spec.outputs]
    known = ["1", *channels]
    columns = [*states, *known, *(f"slope of {name}" for name in known[1:])]
    sides = [
        (columns, columns),
        (states, states),
        (outputs, columns),
        (outputs, outputs),
        (states, known),
        (states, states),
    ]
    return dict(zip(MATRICES, sides, strict=True)) | {"channels": (known[1:], ["1"])}


def _entries(matrices: dict[str, sympy.Matrix], labels: Labels) -> Iterable[Assignment]:
    for name, matrix in matrices.items():
        rows, columns = labels[name]
        for (i, j), entry in sorted(matrix.todok().items()):
            yield f"{name}[{i}, {j}, {{}}]  # [{rows[i]}, {columns[j]}]", entry
