"""The Gaussian log-density of one noise's steps, with exact derivatives."""

import math
from typing import NamedTuple

import numpy as np

from symssm.arrays import Floats
from symssm.fractional.jets import Jet
from symssm.fractional.toeplitz import Toeplitz


class Density(NamedTuple):
    log: Jet
    information: Floats  # positive semi-definite, and of the size of minus the Hessian


def white_density(noise: Jet, log_variance: Jet, size: int) -> Density:
    """Independent values that share a variance. `size` is the number of variables."""
    variables = list(noise.first)
    slopes = np.reshape([noise.first[a] for a in variables], (len(variables), len(noise.value)))
    form = _Form(noise, noise.value, variables, slopes, slopes @ slopes.T)
    return _scaled(form, form.jet(), Jet(0.0), log_variance, size)


def stationary_density(noise: Jet, column: Jet, matrix: Toeplitz, log_variance: Jet, size: int) -> Density:
    """Rows of values whose covariance is `matrix`, with the first column `column`, times a variance."""
    weights = matrix.solve(noise.value)
    variables, shaping = sorted({*noise.first, *column.first}), list(column.first)
    slopes = np.zeros((len(variables), *weights.shape))
    for a, part in noise.first.items():
        slopes[variables.index(a)] = part
    by_covariance, log_determinant = Jet(0.0), Jet(matrix.log_determinant)
    if shaping:
        moves = np.array([column.first[a] for a in shaping])
        slopes[[variables.index(a) for a in shaping]] -= matrix.multiply(moves[:, None], weights)
        products = matrix.lagged_products(weights)
        by_covariance = Jet(np.zeros(matrix.n), column.first, column.second).map(
            lambda part: -part @ products
        )
        log_determinant = _log_determinant(matrix, column, moves)
    form = _Form(noise, weights, variables, slopes, matrix.gram(slopes) if variables else np.empty((0, 0)))
    return _scaled(form, form.jet() + by_covariance, log_determinant * len(weights), log_variance, size)


class _Form(NamedTuple):
    """The pieces of r' T⁻¹ r."""

    noise: Jet  # r
    weights: Floats  # T⁻¹ r
    variables: list[int]
    slopes: Floats  # ∂r - ∂T weights, for each variable
    gram: Floats  # their products through T⁻¹

    def jet(self) -> Jet:
        """The form, without the terms weights' ∂T weights."""
        linear = self.noise.map(lambda part: 2 * float(np.vdot(part, self.weights)))
        return linear + _bends(self.variables, 2 * self.gram) - linear.value / 2


def _log_determinant(matrix: Toeplitz, column: Jet, moves: Floats) -> Jet:
    sums, moved = matrix.inverse_diagonals(moves)
    linear = column.map(lambda part: float(part @ sums))
    return Jet(matrix.log_determinant, linear.first, linear.second) + _bends(
        list(column.first), moves @ moved.T
    )


def _bends(variables: list[int], matrix: Floats) -> Jet:
    pairs = ((i, j, a, b) for i, a in enumerate(variables) for j, b in enumerate(variables) if a <= b)
    return Jet(0.0, {}, {(a, b): float(matrix[i, j]) for i, j, a, b in pairs})


def _scaled(form: _Form, squares: Jet, log_determinant: Jet, log_variance: Jet, size: int) -> Density:
    count, precision = form.weights.size, (log_variance * -1.0).exp()
    log = (squares * precision + log_determinant + (log_variance + math.log(2 * math.pi)) * count) * -0.5
    # The information is the Gram matrix of slopes - r ∂log_variance, through the inverse covariance.
    information, overlap, growth = np.zeros((size, size)), np.zeros(size), log_variance.dense(size)[0]
    information[np.ix_(form.variables, form.variables)] = form.gram
    overlap[form.variables] = [np.vdot(slope, form.weights) for slope in form.slopes]
    mixed = np.outer(overlap, growth)
    return Density(
        log, precision.value * (information - mixed - mixed.T + squares.value * np.outer(growth, growth))
    )
