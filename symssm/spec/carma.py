"""CARMA(p, q), the continuous-time autoregressive moving average, as a model file."""

from numbers import Integral

from symssm.spec.description import Spec
from symssm.spec.grammar import quoted
from symssm.spec.loading import parse_model
from symssm.support.errors import ModelError, listed

# The companion form. X{i} is the i-th derivative of X0, and every stable, minimum-phase model has
# coefficients that are not negative.
_MODEL = '''
equations = """
dX{i} = X{i + 1}*dt  for i in 0..p - 2
dX{p - 1} = -sum(a{p - i}*X{i} for i in 0..p - 1)*dt + dW
y ~ Normal(mean + sum(b{i}*X{i} for i in 0..q), %s)
"""
inputs = [%s]

[indices]
p = 1
q = 0

[parameters]
mean = {}
"a{i} for i in 1..p" = { min = 0 }
"b{i} for i in 0..q" = { min = 0 }
%s
'''
# For each kind of measurement noise: its sd, its input, and its parameter.
_NOISES = {
    "fitted": ("s", "", "s = { min = 0 }"),
    "given": ("error", '"error"', ""),
    "both": ("sqrt(error^2 + s^2)", '"error"', "s = { min = 0 }"),
    "none": ("0", "", ""),
}


def carma_spec(p: int, q: int, noise: str) -> Spec:
    if not (all(isinstance(n, Integral) and not isinstance(n, bool) for n in (p, q)) and 0 <= q < p):
        raise ModelError(f"CARMA(p, q) needs whole numbers with 0 <= q < p, not {quoted((p, q))}.")
    if not isinstance(noise, str) or noise not in _NOISES:
        raise ModelError(f"noise must be {listed(map(repr, _NOISES), 'or')}, not {quoted(noise)}.")
    return parse_model(_MODEL % _NOISES[noise], {"p": p, "q": q})
