"""The step that a quadratic model of the log-likelihood proposes."""

import math
from typing import NamedTuple

import numpy as np

from symssm.compiled.kernel import helper, kernel
from symssm.inference.coordinates import shifted, stretch
from symssm.inference.factors import FLAT, diagonalise, solve
from symssm.support.arrays import Flags, Floats

STRIDE = 2.5  # about the longest step in a logarithm


class Proposal(NamedTuple):
    theta: Floats
    landing: Floats  # the bound of each parameter that heads there with little left to gain, else NaN
    moving: Flags
    decrement: float  # twice the gain that the undamped model foresees
    rise: float  # along the step, to first order
    length: float  # squared, as the damping weighs it
    longest: float  # of the steps in logarithms
    escapes: bool  # from a saddle
    lands: bool


@kernel(compact=True)
def propose(
    theta: Floats,
    lower: Floats,
    upper: Floats,
    units: Floats,
    free: Flags,
    score: Floats,
    curvature: Floats,
    exact: bool,
    damping: float,
    saddle: float,
) -> tuple[Floats, Floats, Flags, float, float, float, float, bool, bool]:
    """The fields of a Proposal. The damping is a curvature added to each parameter's relative change.

    A parameter that is itself a logarithm has `units`, and is restrained like the logarithm of a bounded one.
    With a decrement under `saddle`, the step leaves along any direction that curves upwards.
    """
    size, total = len(theta), 0.0
    slopes, pushes, weights, steps = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    matrix, moving, logs = np.zeros((size, size)), np.zeros(size, np.bool_), np.zeros(size, np.bool_)
    for i in range(size):
        moving[i] = free[i] and lower[i] < theta[i] < upper[i]
        unbounded = upper[i] == math.inf and lower[i] == -math.inf
        logs[i] = not unbounded or units[i] > 0
        if moving[i]:
            slopes[i], bend = stretch(theta[i], lower[i], upper[i])
            slopes[i] *= units[i] if unbounded and logs[i] else 1.0
            pushes[i] = slopes[i] * score[i]
            for j in range(i + 1):
                matrix[i, j] = slopes[i] * curvature[i, j] * slopes[j] if moving[j] else 0.0
                total += matrix[i, j] + pushes[i]
            own = abs(matrix[i, i])
            weights[i] = 1 / ((1.0 if logs[i] else theta[i] ** 2) + 1 / own)
            if logs[i] and pushes[i]:
                matrix[i, i] += _restraint(pushes[i], own)
            matrix[i, i] -= exact * bend * score[i]

    decrement, upwards = 0 * total, np.zeros(size)  # NaN if any derivative is not finite
    curves_up = False
    if not solve(matrix, 0.0, weights, pushes, steps) and exact:
        curves_up = _unsign(matrix, pushes, upwards)
        solve(matrix, 0.0, weights, pushes, steps)
    for i in range(size):
        decrement += pushes[i] * steps[i]
    escapes = curves_up and decrement < saddle
    for i in range(size):
        upwards[i] = pushes[i] + escapes * upwards[i]
    solve(matrix, damping, weights, upwards, steps)

    longest, rise, length, lands = 0.0, 0.0, 0.0, False
    for i in range(size):
        if logs[i]:
            longest = max(longest, abs(steps[i]))
    excess, target, landing = max(1.0, longest / (1.5 * STRIDE)), np.zeros(size), np.zeros(size)
    for i in range(size):
        step, target[i], landing[i] = steps[i] / excess, theta[i], np.nan
        if moving[i]:
            unbounded = upper[i] == math.inf and lower[i] == -math.inf
            target[i] = shifted(theta[i], lower[i], upper[i], step * slopes[i] if unbounded else step)
            rise, length = rise + pushes[i] * step, length + weights[i] * step**2
            bound = lower[i] if step < 0 else upper[i]
            if abs(step) > 0.25 and 0 < pushes[i] / math.copysign(1, step) < 0.02 and abs(bound) < math.inf:
                landing[i], lands = bound, True
    return target, landing, moving, decrement, rise, length, longest, escapes, lands


@helper(compact=True)
def _restraint(push: float, curvature: float) -> float:
    """A curvature that keeps a step in a logarithm within reach, and fades with the square of the score.

    Upwards it leaves the step that is exact for a standard deviation.
    """
    plain = abs(push) / curvature
    if push > 0 and plain < 70:
        return (2 * push / math.log1p(2 * plain) - curvature) * min(1.0, 2 * plain)
    return abs(push) / STRIDE * min(1.0, plain)


@helper(compact=True)
def _unsign(matrix: Floats, pushes: Floats, upwards: Floats) -> bool:
    """Drops the signs of the eigenvalues. Returns whether one was clearly negative, and a push along it."""
    size, lowest = len(pushes), 0
    scaled = np.zeros((size, size))
    for i in range(size):
        for j in range(i + 1):
            scaled[i, j] = matrix[i, j]
    axes, pull = diagonalise(scaled), 0.0
    for k in range(size):
        lowest = k if scaled[k, k] < scaled[lowest, lowest] else lowest
    for i in range(size):
        pull += pushes[i] * axes[i, lowest]
        for k in range(size):
            axes[i, k] *= abs(matrix[i, i]) * math.sqrt(max(abs(scaled[k, k]), FLAT))
    for i in range(size):
        upwards[i] = math.copysign(1, pull) * axes[i, lowest]
        for j in range(i + 1):
            matrix[i, j] = 0.0
            for k in range(size):
                matrix[i, j] += axes[i, k] * axes[j, k]
    return scaled[lowest, lowest] < -1e-6
