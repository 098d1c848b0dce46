"""A linear model's coefficients as sympy matrices."""

from collections.abc import Mapping
from dataclasses import dataclass

import sympy

from symssm.spec.description import Spec
from symssm.symbolic.expressions import Scope


@dataclass(frozen=True)
class LinearSystem:
    """Over all states, integrated outputs included, and with e and z standard normal:

    dx = (drift x + forcing) dt + loading dW
    y = design x + offset + errors e
    x(0) = start_mean + start_loading z, for the states with a declared normal start
    """

    scope: Scope
    drift: sympy.Matrix
    forcing: sympy.Matrix  # may hold inputs, as may offset and errors
    loading: sympy.Matrix  # a column for each of Spec.noises
    design: sympy.Matrix
    offset: sympy.Matrix
    errors: sympy.Matrix  # a column for each of Spec.errors
    start_mean: sympy.Matrix
    start_loading: sympy.Matrix  # square: a column for each state's own standard normal


def linear_system(spec: Spec, fixed: Mapping[str, float] | None = None) -> LinearSystem:
    scope = Scope(spec, fixed)
    drift, forcing = _affine(scope.column([state.drift for state in spec.states]), scope.states)
    design, offset = _affine(scope.column([output.mean for output in spec.outputs]), scope.states)
    loading = scope.loadings([state.noise for state in spec.states], spec.noises)
    errors = scope.loadings([output.noise for output in spec.outputs], spec.errors)
    return LinearSystem(scope, drift, forcing, loading, design, offset, errors, *_start(scope))


def _affine(column: sympy.Matrix, variables: list[sympy.Symbol]) -> tuple[sympy.Matrix, sympy.Matrix]:
    slopes = [[_slope(entry, variable) for variable in variables] for entry in column]
    return sympy.Matrix(slopes), column.xreplace(dict.fromkeys(variables, sympy.S.Zero))


def _slope(expression: sympy.Expr, variable: sympy.Symbol) -> sympy.Expr:
    """The derivative of an expression that is linear as written, far quicker than sympy.diff."""
    if not expression.has_free(variable):
        return sympy.S.Zero
    if expression.is_Add:
        return sympy.Add(*(_slope(term, variable) for term in expression.args))
    if expression.is_Mul:
        return sympy.Mul(*(_slope(f, variable) if f.has_free(variable) else f for f in expression.args))
    return sympy.S.One if expression == variable else expression.diff(variable)


def _start(scope: Scope) -> tuple[sympy.Matrix, sympy.Matrix]:
    names = [state.name for state in scope.states]
    mean, loading = sympy.zeros(len(names), 1), sympy.zeros(len(names))
    for start in scope.spec.starts:
        if start.kind == "normal":
            row = names.index(start.state)
            weights, _ = _affine(scope.column([start.mean]), scope.starts)
            mean[row] = scope.expression(start.mean).xreplace(dict(zip(scope.starts, mean, strict=True)))
            loading[row, :] = weights * loading
            loading[row, row] = scope.expression(start.sd)
    return mean, loading
