"""Small numerical functions that kernels and generated code call."""

import math

from symssm.compiled.kernel import helper
from symssm.support.arrays import Floats


@helper
def power(base: float, exponent: float, logs: int) -> float:
    """base**exponent * log(base)**logs, with its limit where the base is 0."""
    if base == 0 and exponent > 0:
        return 0.0
    value = math.pow(base, exponent)
    for _ in range(logs):
        value *= math.log(base)
    return value


@helper
def polygamma(order: int, x: float) -> float:
    """Derivative order + 1 of log Γ: by the recurrence up to 20, and then Stirling's series."""
    if not x > -1000:
        return math.nan
    total, factorial = 0.0, math.gamma(order + 1.0)
    while x < 20:
        total, x = total + factorial / math.pow(x, order + 1.0), x + 1
    total += factorial / (order * math.pow(x, order + 0.0)) if order else -math.log(x)
    total += factorial / (2 * math.pow(x, order + 1.0))
    for k, bernoulli in enumerate((1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)):
        degree = 2.0 * k + 2 + order
        total += bernoulli * math.gamma(degree) / math.gamma(2.0 * k + 3) / math.pow(x, degree)
    return total if order % 2 else -total


@helper
def cholesky(cov: Floats, root: Floats) -> None:
    """Fills in the lower factor of the leading block of a plain covariance matrix, which may be singular."""
    for i in range(len(root)):
        for j in range(i + 1):
            rest = cov[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if i == j:
                root[i, i] = 0.0 if rest <= 1e-14 * cov[i, i] else math.sqrt(rest)
            else:
                root[i, j] = rest / root[j, j] if root[j, j] else 0.0
