"""Coordinates in which bounds are out of reach and units do not matter.

A parameter with one bound moves by the logarithm of its distance from it, one with two bounds by
its logit, and one without any moves as it is.
"""

import math

import numpy as np
from numba.extending import register_jitable

from symssm.support.arrays import Floats


@register_jitable
def stretch(theta: float, lower: float, upper: float) -> tuple[float, float]:
    """The first and the second derivative of a parameter in its coordinate."""
    below, above = theta - lower, upper - theta
    if above == math.inf:
        return (1.0, 0.0) if below == math.inf else (below, below)
    if below == math.inf:
        return above, -above
    slope = below * above / (upper - lower)
    return slope, slope * (above - below) / (upper - lower)


@register_jitable
def shifted(theta: float, lower: float, upper: float, step: float) -> float:
    """The parameter after a step in its coordinate."""
    below, above = theta - lower, upper - theta
    if above == math.inf:
        return theta + step if below == math.inf else lower + below * math.exp(step)
    if below == math.inf:
        return upper - above * math.exp(-step)
    below *= math.exp(step)
    return lower + (upper - lower) * below / (below + above)


def stretches(theta: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    pairs = np.array([*map(stretch, theta.tolist(), lower.tolist(), upper.tolist())]).reshape(-1, 2)
    return pairs[:, 0], pairs[:, 1]


def moved(theta: Floats, lower: Floats, upper: Floats, step: Floats) -> Floats:
    return np.array([*map(shifted, theta.tolist(), lower.tolist(), upper.tolist(), step.tolist())])
