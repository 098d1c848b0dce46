"""The step that a quadratic model of the log-likelihood proposes, and its inverse curvature. Compiled."""

import math

import numpy as np

from symssm.arrays import Flags, Floats
from symssm.compiled.kernel import helper, kernel
from symssm.inference.coordinates import shifted, stretch

STRIDE = 2.5  # about the longest step in a logarithm
FLAT = 1e-11  # an eigenvalue of a curvature with a unit diagonal that rounding could explain
SINGULAR = 1e-9  # and one too small to give a standard error


@helper(compact=True)
def _diagonalise(matrix: Floats) -> Floats:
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


@kernel(compact=True)
def propose(
    theta: Floats,
    lower: Floats,
    upper: Floats,
    free: Flags,
    score: Floats,
    curvature: Floats,
    exact: bool,
    radius: float,
    saddle: float,
) -> tuple[Floats, Floats, Flags, float, float, float, float, bool]:
    """The fields of a climb's Proposal: the best step within a radius, in coordinates of unit curvature.

    With a decrement under `saddle`, it leaves along any direction that curves upwards.
    """
    size, total = len(theta), 0.0
    slopes, pushes, matrix, moving = (
        np.zeros(size),
        np.zeros(size),
        np.zeros((size, size)),
        np.zeros(size, np.bool_),
    )
    for i in range(size):
        moving[i] = free[i] and lower[i] < theta[i] < upper[i]
        if moving[i]:
            slopes[i], bend = stretch(theta[i], lower[i], upper[i])
            pushes[i] = slopes[i] * score[i]
            for j in range(i + 1):
                matrix[i, j] = slopes[i] * curvature[i, j] * slopes[j] if moving[j] else 0.0
                total += matrix[i, j] + pushes[i]
            # This damping keeps a step in a logarithm near STRIDE at most, and fades with the score.
            damping = abs(pushes[i]) / STRIDE if upper[i] < math.inf or lower[i] > -math.inf else 0.0
            matrix[i, i] += (
                damping * min(1.0, abs(pushes[i] / matrix[i, i]) if matrix[i, i] else 1.0)
                - exact * bend * score[i]
            )
    axes, pulls, along, lowest, decrement = _diagonalise(matrix), np.zeros(size), np.zeros(size), 0, 0 * total
    for k in range(size):
        for i in range(size):
            pulls[k] += pushes[i] * axes[i, k]
        lowest = k if matrix[k, k] < matrix[lowest, lowest] else lowest
        decrement += pulls[k] ** 2 / max(abs(matrix[k, k]), FLAT)
    escape = exact and decrement < saddle and matrix[lowest, lowest] < -1e-6

    damping = length = 0.0
    for _ in range(50):
        length = give = 0.0
        for k in range(size):
            bend = max(abs(matrix[k, k]), FLAT) + damping
            along[k] = pulls[k] / bend
            if escape and k == lowest:
                along[k] = math.copysign(min(radius, 1 / math.sqrt(bend)), pulls[k])
            length, give = length + along[k] ** 2, give + along[k] ** 2 / bend
        length = math.sqrt(length)
        if escape or not length > 1.2 * radius:
            break
        damping += (length / radius - 1) * length**2 / give

    steps, longest, rise = np.zeros(size), 0.0, 0.0
    for i in range(size):
        for k in range(size):
            steps[i] += axes[i, k] * along[k]
        if upper[i] < math.inf or lower[i] > -math.inf:
            longest = max(longest, abs(steps[i]))
    excess, target, landing = max(1.0, longest / (1.5 * STRIDE)), np.zeros(size), np.zeros(size)
    for i in range(size):
        step, target[i], landing[i] = steps[i] / excess, theta[i], np.nan
        if moving[i]:
            target[i], rise = shifted(theta[i], lower[i], upper[i], step), rise + pushes[i] * step
            bound = lower[i] if step < 0 else upper[i]
            if abs(step) > 0.25 and 0 < pushes[i] / math.copysign(1, step) < 0.02 and abs(bound) < math.inf:
                landing[i] = bound
    return target, landing, moving, decrement, length / excess, rise, longest, escape


@kernel(compact=True)
def invert(theta: Floats, score: Floats, curvature: Floats, moving: Flags) -> Floats:
    """The inverse of the moving parameters' block, 0 for the others, and NaN for any in a flat direction."""
    size = len(moving)
    matrix, out, scales = np.zeros((size, size)), np.zeros((size, size)), np.zeros(size)
    for i in range(size):
        for j in range(i + 1):
            matrix[i, j] = curvature[i, j] if moving[i] and moving[j] else 0.0
    axes = _diagonalise(matrix)
    for k in range(size):  # what is left of the score lends a curved ridge a curvature that it does not have
        lent = 0.0
        for i in range(size):
            lent += axes[i, k] ** 2 * abs(score[i] / theta[i]) if moving[i] and theta[i] else 0.0
        matrix[k, k] *= matrix[k, k] > min(1e-4, 10 * lent)
    for i in range(size):
        firm = 0.0
        for k in range(size):
            firm += axes[i, k] ** 2 * abs(curvature[i, i]) if matrix[k, k] > SINGULAR else 0.0
        scales[i] = 1.0 if firm > 1 - 1e-6 or not moving[i] else np.nan
        for j in range(i + 1):
            for k in range(size):
                out[i, j] += axes[i, k] * axes[j, k] / matrix[k, k] if matrix[k, k] > SINGULAR else 0.0
            out[i, j] = out[j, i] = out[i, j] * scales[i] * scales[j] if moving[i] and moving[j] else 0.0
    return out
