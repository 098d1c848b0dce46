"""A linear model's coefficients as sympy matrices, and its channels: the distinct functions of its inputs."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import sympy

from symssm.spec.description import Spec
from symssm.symbolic.expressions import Scope, symbol

TIME = symbol("t")
MOST_DERIVATIVES = 16  # channels that one function of time may need, beyond which quadrature is cheaper
_EXPONENTIALS = (sympy.exp, sympy.sin, sympy.cos, sympy.sinh, sympy.cosh)

Terms = dict[sympy.Expr, sympy.Expr]  # the coefficient of each channel, and of 1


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


@dataclass(frozen=True)
class Channels:
    """Each matrix holds coefficients of 1 and of the functions."""

    functions: list[sympy.Expr]
    forcing: sympy.Matrix
    offset: sympy.Matrix
    start_mean: sympy.Matrix
    rates: sympy.Matrix  # d/dt of the functions of time that solve a linear equation together
    numerical: list[int]  # the other functions of time in a drift, which need quadrature

    @property
    def timed(self) -> list[bool]:
        return [function.has(TIME) for function in self.functions]


def channels_of(system: LinearSystem) -> Channels:
    inputs = system.scope.inputs
    columns = [
        [_terms(entry, inputs) for entry in column]
        for column in (system.forcing, system.offset, system.start_mean)
    ]
    driving = [each for each in dict.fromkeys(itertools.chain(*columns[0])) if each.has(TIME)]
    rates: dict[sympy.Expr, Terms] = {}
    for function in driving:
        rates |= _derivatives(function, inputs)
    keys = list(dict.fromkeys([sympy.S.One, *itertools.chain(*itertools.chain(*columns)), *rates]))

    def matrix(rows: list[Terms]) -> sympy.Matrix:
        return sympy.Matrix(len(rows), len(keys), [row.get(key, 0) for row in rows for key in keys])

    forcing, offset, start_mean = map(matrix, columns)
    numerical = [keys.index(function) - 1 for function in driving if function not in rates]
    moves = matrix([rates.get(key, {}) for key in keys[1:]])
    return Channels(keys[1:], forcing, offset, start_mean, moves, numerical)


def _terms(expression: sympy.Expr, inputs: list[sympy.Symbol]) -> Terms:
    """Nothing is multiplied out, since (t - 1.7e9)^2 would lose its digits."""
    if not expression.has(*inputs):
        return {sympy.S.One: expression}
    found: Terms = {}
    for term in sympy.Add.make_args(expression):
        factor, rest = term.as_independent(*inputs, as_Add=False)
        for channel, inner in (_terms(rest, inputs) if rest.is_Add else {rest: sympy.S.One}).items():
            found[channel] = found.get(channel, 0) + factor * inner
    return found


def _derivatives(function: sympy.Expr, inputs: list[sympy.Symbol]) -> dict[sympy.Expr, Terms]:
    """The derivative of the function, and of each function in that, and so on. Empty unless that ends."""
    if function.has(*set(inputs) - {TIME}) or not _is_exponential_polynomial(function):
        return {}
    found: dict[sympy.Expr, Terms] = {}
    waiting = [function]
    while waiting and len(found) <= MOST_DERIVATIVES:
        if (each := waiting.pop(0)) not in found and each != 1:
            found[each] = _terms(each.diff(TIME), inputs)
            waiting += found[each]
    return found if len(found) <= MOST_DERIVATIVES else {}


def _is_exponential_polynomial(expression: sympy.Expr) -> bool:
    """Whether it is made of sums and products of t, and of exponentials and sinusoids of a + b t."""
    if expression == TIME or not expression.has(TIME):
        return True
    if expression.is_Add or expression.is_Mul:
        return all(map(_is_exponential_polynomial, expression.args))
    if expression.is_Pow and expression.base.has(TIME):
        whole = expression.exp.is_Integer and expression.exp > 0
        return bool(whole) and _is_exponential_polynomial(expression.base)
    if expression.is_Pow or isinstance(expression, _EXPONENTIALS):
        inner = expression.args[-1]
        return bool(inner.is_polynomial(TIME)) and not inner.diff(TIME).has(TIME)
    return False
