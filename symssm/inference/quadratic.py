"""The Levenberg-Marquardt step that a quadratic model of the objective proposes, whatever the units.

A parameter with one bound moves by the logarithm of its distance from it, one with two bounds by its logit,
and one without any moves as it is. The small systems are solved by plain loops, since np.linalg in a kernel
is slow to compile.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from symssm.compiled.deferred import deferred
from symssm.compiled.kernel import helper
from symssm.inference.tuning import DRIFTING, FLAT, LANDING, LONGEST, SHORTENINGS, STRIDE
from symssm.support.arrays import Flags, Floats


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


def proposal(theta: Floats, *model: Any) -> Proposal:
    """The arguments are those of `_propose`. Its arrays are made here, since numba is slow to return them."""
    arrays = np.empty(len(theta)), np.empty(len(theta)), np.empty(len(theta), bool)
    return Proposal(*arrays, *_propose(*arrays, theta, *model))


@deferred
def _propose(
    target: Floats,
    landing: Floats,
    moving: Flags,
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
) -> tuple[float, float, float, float, bool, bool]:
    """The fields of a Proposal. The damping is a curvature added to each parameter's relative change.

    A parameter that is itself a logarithm has `units`, and is restrained like the logarithm of a bounded one.
    With a decrement under `saddle`, the step leaves along any direction that curves upwards.
    """
    size, total = len(theta), 0.0
    slopes, pushes, weights, steps = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    matrix, logs = np.zeros((size, size)), np.zeros(size, np.bool_)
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
    longest, rise, length, lands = _trusted(matrix, damping, weights, logs, upwards, steps), 0.0, 0.0, False
    excess = max(1.0, longest / LONGEST)
    for i in range(size):
        step, target[i], landing[i] = steps[i] / excess, theta[i], np.nan
        if moving[i]:
            unbounded = upper[i] == math.inf and lower[i] == -math.inf
            target[i] = shifted(theta[i], lower[i], upper[i], step * slopes[i] if unbounded else step)
            rise, length = rise + pushes[i] * step, length + weights[i] * step**2
            bound = lower[i] if step < 0 else upper[i]
            if (
                abs(step) > DRIFTING
                and 0 < pushes[i] / math.copysign(1, step) < LANDING
                and abs(bound) < math.inf
            ):
                landing[i], lands = bound, True
    return decrement, rise, length, longest, escapes, lands


@helper(compact=True, fastmath=False)
def _trusted(
    matrix: Floats, damping: float, weights: Floats, logs: Flags, pushes: Floats, steps: Floats
) -> float:
    """Solves for the steps, and returns the longest in a logarithm.

    If that is too long, the damping rises as in Moré (1978). To shorten all steps alike would let one
    parameter that hardly matters hold up the others.
    """
    size, longest = len(steps), 0.0
    weighted, slopes = np.zeros(size), np.zeros(size)
    for turn in range(SHORTENINGS + 1):
        solve(matrix, damping, weights, pushes, steps)
        longest, length, fall = 0.0, 0.0, 0.0
        for i in range(size):
            longest, weighted[i] = max(longest, abs(steps[i]) * logs[i]), weights[i] * steps[i]
        if turn == SHORTENINGS or not longest > LONGEST:
            break
        solve(matrix, damping, weights, weighted, slopes)
        for i in range(size):
            length, fall = length + weighted[i] * steps[i], fall + weighted[i] * slopes[i]
        damping += (longest / STRIDE - 1) * length / fall
    return longest


@helper(compact=True, fastmath=False)
def _restraint(push: float, curvature: float) -> float:
    """A curvature that keeps a step in a logarithm within reach, and fades with the square of the score.

    Upwards it leaves the step that is exact for a standard deviation.
    """
    plain = abs(push) / curvature
    if push > 0 and plain < 70:
        return (2 * push / math.log1p(2 * plain) - curvature) * min(1.0, 2 * plain)
    return abs(push) / STRIDE * min(1.0, plain)


@helper(compact=True, fastmath=False)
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


@helper(compact=True, fastmath=False)
def solve(matrix: Floats, damping: float, weights: Floats, right: Floats, out: Floats) -> bool:
    """Solves with damping * weights added to the diagonal, by Cholesky's method on the lower triangle.

    A row with no diagonal is left out. Returns whether the others are clearly positive definite.
    """
    size, definite = len(right), True
    factor, pivots = np.zeros((size, size)), np.zeros(size)
    for i in range(size):
        whole = matrix[i, i] + damping * weights[i]
        pivot, out[i] = whole, right[i]
        for j in range(i):
            rest = matrix[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k] * pivots[k]
            factor[i, j] = rest / pivots[j] if pivots[j] else 0.0
            pivot, out[i] = pivot - rest * factor[i, j], out[i] - factor[i, j] * out[j]
        if abs(whole) > 1e-300:
            definite &= pivot > 100 * FLAT * abs(whole)
            pivots[i] = max(abs(pivot), FLAT * abs(whole))
    for i in range(size - 1, -1, -1):
        out[i] = out[i] / pivots[i] if pivots[i] else 0.0
        for j in range(i + 1, size):
            out[i] -= factor[j, i] * out[j]
    return definite


@helper(compact=True, fastmath=False)
def diagonalise(matrix: Floats) -> Floats:
    """Scales a symmetric matrix to a unit diagonal, and leaves its eigenvalues there, by Jacobi's rotations.

    Returns the eigenvectors as columns, in the matrix's own scale. A row with no diagonal counts as 0.
    """
    size = len(matrix)
    axes = np.zeros((size, size))
    for i in range(size):
        axes[i, i] = 1 / math.sqrt(abs(matrix[i, i])) if abs(matrix[i, i]) > 1e-300 else 0.0
        for j in range(i + 1):
            matrix[i, j] = matrix[j, i] = (
                matrix[i, j] * axes[i, i] * axes[j, j] if axes[i, i] * axes[j, j] else 0.0
            )
    for _ in range(40):
        turned = False
        for i in range(size):
            for j in range(i):
                if abs(matrix[i, j]) > 1e-16:
                    turned, angle = True, math.atan(2 * matrix[i, j] / (matrix[i, i] - matrix[j, j])) / 2
                    cos, sin = math.cos(angle), math.sin(angle)
                    for k in range(size):
                        x, y = matrix[i, k], matrix[j, k]
                        matrix[i, k], matrix[j, k] = cos * x + sin * y, cos * y - sin * x
                    for k in range(size):
                        x, y = matrix[k, i], matrix[k, j]
                        matrix[k, i], matrix[k, j] = cos * x + sin * y, cos * y - sin * x
                        x, y = axes[k, i], axes[k, j]
                        axes[k, i], axes[k, j] = cos * x + sin * y, cos * y - sin * x
                    matrix[i, j] = matrix[j, i] = 0
        if not turned:
            break
    return axes
