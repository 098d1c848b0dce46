"""numpy's and scipy's elementary functions for staged numbers, each with its two derivatives."""

import math
import operator
from collections.abc import Callable
from itertools import zip_longest

import numpy as np

from symssm.compiled.staging import UFUNCS, Number, Real, call, plain, power_of_two, select, through

HALF_LOG_2PI = math.log(2 * math.pi) / 2
_LOG_2 = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # in two parts, the first with few bits
_ASYMPTOTIC = 8  # from here on, Stirling's series below is good to 1e-15
_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156
_FAR_TAIL = -25.0  # where erfc nears underflow, and the series of Mills' ratio is good to 1e-12


def _function(name: str, derivatives: Callable[[Real, Real], tuple[Real, Real]]) -> Callable[[Real], Real]:
    """`derivatives` takes the argument and the value."""

    def apply(x: Number) -> Real:
        value = call(name, x)
        return through(x, value, lambda: derivatives(plain(x), value))

    return apply


def _slope_and_bend(slope: Real, bend_by_slope: Real) -> tuple[Real, Real]:
    return slope, slope * bend_by_slope


def _exp(x: Number) -> Real:
    """Written out, since a call would spill every vector register, and stop nodes from overlapping."""
    whole = call("llvm.rint.f64", (z := plain(x)) / math.log(2))
    rest, terms = z - whole * _LOG_2[0] - whole * _LOG_2[1], [1 / math.factorial(k) for k in range(14)]
    while len(terms) > 1:  # Estrin's scheme
        terms, rest = (
            [a + b * rest for a, b in zip_longest(terms[::2], terms[1::2], fillvalue=0.0)],
            rest * rest,
        )
    found = select(z < -708, 0.0, select(z > 709, math.inf, terms[0] * power_of_two(whole)))
    value = through(x, found, lambda: (found, found))
    value.logarithm = x
    return value


def _log(x: Number) -> Real:
    if x.logarithm is not None:
        return x.logarithm
    return _function("llvm.log.f64", lambda x, y: (1 / x, -1 / (x * x)))(x)


def _root_derivatives(x: Real, root: Real) -> tuple[Real, Real]:
    inverse = select(root > 0, 1 / root, 0.0)  # so that a constant 0 has no derivatives
    return inverse / 2, -inverse * inverse * inverse / 4


def _power(base: Real, exponent: Real) -> Real:
    if not isinstance(base, Number):
        return np.exp(exponent * math.log(base))
    whole = call("llvm.pow.f64", base, exponent)  # which serves if the base is not positive
    return select(base > 0, np.exp(exponent * np.log(base)), select(exponent == 1, base, whole))


def _log_gamma(x: Number) -> Real:
    if not x.kind.order:
        return call("lgamma", x)
    return (x - 0.5) * np.log(x) - x + HALF_LOG_2PI + stirling_remainder(x)


def stirling_remainder(x: Real) -> Real:
    """log Γ(x) less Stirling's formula, with which ratios of Γ keep their digits however large x is."""

    def series(x: Real) -> Real:
        total, inverse = 0.0, 1 / x
        for term in reversed(_STIRLING):
            total = total * (inverse * inverse) + term
        return total * inverse

    shifted, rising = x + _ASYMPTOTIC, math.prod(x + i for i in range(_ASYMPTOTIC))
    change = (shifted - 0.5) * np.log(shifted) - (x - 0.5) * np.log(x) - _ASYMPTOTIC - np.log(rising)
    small = x < _ASYMPTOTIC
    return series(select(small, shifted, x)) + select(small, change, 0.0)


def log_normal_cdf(x: Real) -> Real:
    z = plain(x)
    inverse = 1 / (z * z)
    mills = 1 - inverse * (1 - 3 * inverse * (1 - 5 * inverse * (1 - 7 * inverse * (1 - 9 * inverse))))
    log_density = -z * z / 2 - HALF_LOG_2PI
    near = np.log(call("erfc", -z / math.sqrt(2)) / 2)
    value = select(z < _FAR_TAIL, log_density + np.log(mills / abs(z)), near)
    hazard = np.exp(log_density - value)
    return through(x, value, lambda: (hazard, -hazard * (z + hazard)))


UFUNCS.update(
    add=operator.add,
    subtract=operator.sub,
    multiply=operator.mul,
    divide=operator.truediv,
    less=operator.lt,
    less_equal=operator.le,
    greater=operator.gt,
    greater_equal=operator.ge,
    equal=operator.eq,
    absolute=abs,
    power=_power,
    exp=_exp,
    log=_log,
    gammaln=_log_gamma,
    gamma=lambda x: np.exp(_log_gamma(x)),
    sign=lambda x: select(x > 0, 1.0, select(x < 0, -1.0, 0.0)),
    floor=lambda x: call("llvm.floor.f64", x),
    ceil=lambda x: call("llvm.ceil.f64", x),
    fmax=lambda x, y: select(x > y, x, y),  # y if either is NaN
    fmin=lambda x, y: select(x < y, x, y),
    isfinite=lambda x: abs(plain(x)) < math.inf,
    sqrt=_function("llvm.sqrt.f64", _root_derivatives),
    expm1=_function("expm1", lambda x, y: (y + 1, y + 1)),
    log1p=_function("log1p", lambda x, y: _slope_and_bend(1 / (1 + x), -1 / (1 + x))),
    sin=_function("llvm.sin.f64", lambda x, y: (np.cos(x), -y)),
    cos=_function("llvm.cos.f64", lambda x, y: (-np.sin(x), -y)),
    tan=_function("tan", lambda x, y: _slope_and_bend(1 + y * y, 2 * y)),
    sinh=_function("sinh", lambda x, y: (np.cosh(x), y)),
    cosh=_function("cosh", lambda x, y: (np.sinh(x), y)),
    tanh=_function("tanh", lambda x, y: _slope_and_bend(1 - y * y, -2 * y)),
    arcsin=_function("asin", lambda x, y: _slope_and_bend(1 / np.sqrt(1 - x * x), x / (1 - x * x))),
    arccos=_function("acos", lambda x, y: _slope_and_bend(-1 / np.sqrt(1 - x * x), x / (1 - x * x))),
    arctan=_function("atan", lambda x, y: _slope_and_bend(1 / (1 + x * x), -2 * x / (1 + x * x))),
    arcsinh=_function("asinh", lambda x, y: _slope_and_bend(1 / np.sqrt(1 + x * x), -x / (1 + x * x))),
    arccosh=_function("acosh", lambda x, y: _slope_and_bend(1 / np.sqrt(x * x - 1), x / (1 - x * x))),
    arctanh=_function("atanh", lambda x, y: _slope_and_bend(1 / (1 - x * x), 2 * x / (1 - x * x))),
    erfc=_function("erfc", lambda x, y: _slope_and_bend(-2 / math.sqrt(math.pi) * np.exp(-x * x), -2 * x)),
    erf=_function("erf", lambda x, y: _slope_and_bend(2 / math.sqrt(math.pi) * np.exp(-x * x), -2 * x)),
)
