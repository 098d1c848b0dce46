"""Small symmetric systems inside kernels, solved in a way that no change of units alters."""

import math

import numpy as np

from symssm.compiled.kernel import helper
from symssm.support.arrays import Floats

FLAT = 1e-14  # an eigenvalue of a matrix with a unit diagonal that rounding could explain


@helper(compact=True)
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


@helper(compact=True)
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
