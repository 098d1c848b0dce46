"""What the curvature at a maximum says about the parameters."""

import math

import numpy as np

from symssm.compiled.deferred import deferred
from symssm.inference.objective import Objective, Optimum
from symssm.inference.quadratic import diagonalise, stretch
from symssm.support.arrays import Flags, Floats

SINGULAR = 3e-13  # an eigenvalue of a curvature with a unit diagonal, too small to give a standard error


def covariance(optimum: Optimum) -> Floats:
    """The inverse curvature of the moving parameters, and 0 for the others.

    A parameter that takes part in a flat direction has no variance, and gets NaN.
    """
    return _invert(optimum.theta, optimum.score, np.ascontiguousarray(optimum.curvature), optimum.moving)


def error_of(slopes: Floats, covariance: Floats) -> float:
    """The standard error of a function with these slopes, by the delta method."""
    used = (slopes != 0) & (covariance.diagonal() != 0)
    with np.errstate(over="ignore"):  # near a pole of the function
        return math.sqrt(abs(slopes[used] @ covariance[np.ix_(used, used)] @ slopes[used]))


def relative_errors(likelihood: Objective, optimum: Optimum) -> Floats:
    """Standard errors in the logarithmic coordinates; 0 for a parameter with none, inf if undetermined."""
    errors, divisors = [], likelihood.divisors()
    for name, variance, unit, *point in zip(
        likelihood.names,
        covariance(optimum).diagonal().tolist(),
        likelihood.log_units().tolist(),
        optimum.theta.tolist(),
        likelihood.lower.tolist(),
        likelihood.upper.tolist(),
        strict=True,
    ):
        bounded = point[1] > -math.inf or point[2] < math.inf
        slope = stretch(*point)[0] if bounded else abs(point[0]) if name in divisors else unit
        errors.append(math.inf if math.isnan(variance) else math.sqrt(variance) / slope if slope else 0.0)
    return np.array(errors)


def looseness(likelihood: Objective, optimum: Optimum) -> float:
    """The largest of the relative errors."""
    return max(relative_errors(likelihood, optimum).tolist(), default=0.0)


@deferred
def _invert(theta: Floats, score: Floats, curvature: Floats, moving: Flags) -> Floats:
    """The inverse of the moving parameters' block, 0 for the others, and NaN for any in a flat direction."""
    size = len(moving)
    matrix, out, scales = np.zeros((size, size)), np.zeros((size, size)), np.zeros(size)
    for i in range(size):
        for j in range(i + 1):
            matrix[i, j] = curvature[i, j] if moving[i] and moving[j] else 0.0
    axes = diagonalise(matrix)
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
