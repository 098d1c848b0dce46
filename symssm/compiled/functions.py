"""Scalar functions that generated code calls."""

import math

from symssm.compiled.kernel import helper


@helper
def power(base: float, exponent: float, logs: int) -> float:
    """base**exponent * log(base)**logs, with its limit where the base is 0."""
    if base == 0 and exponent > 0:
        return 0.0
    value = math.pow(base, exponent)
    for _ in range(logs):
        value *= math.log(base)
    return value
