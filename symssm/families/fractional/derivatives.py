"""The score and the Hessian: first in the parameters and their stand-ins, and then by the chain rule."""

import math
from collections.abc import Callable

import numpy as np

from symssm.families.fractional.coefficients import Coefficients, hurst_parameters
from symssm.families.fractional.density import Part, density
from symssm.families.fractional.jets import Sum, logarithm
from symssm.families.fractional.residuals import Residuals
from symssm.inference.objective import INVALID, Evaluation
from symssm.support.arrays import Floats

Derivatives = tuple[Evaluation, Floats]  # of order 2, and a positive stand-in for its curvature
NONE: Derivatives = INVALID, INVALID.curvature


def derivatives(
    found: Residuals, log_volume: Floats, parts: Callable[[int, float, float], list[Part]]
) -> Derivatives:
    """Of the likelihood of a rule's residuals. `parts` gives a noise's covariances at an index and a rate."""
    at = found.at
    total, information = found.jacobians()[1] - log_volume, np.zeros((at.size, at.size))
    meanings = np.zeros((len(found.noises), 3, at.size, at.size))
    each = zip(meanings, at.hursts(), hurst_parameters(at.spec), at.at("scale"), strict=False)
    for i, (meaning, hurst, place, scale) in enumerate(each):
        meaning[0], meaning[1, 0, 0], meaning[2] = found.rates[i], hurst, logarithm(scale.mean(at.size))
        if hurst_moves := place is not None and at.free[place]:
            meaning[1, 0, place + 1] = 1
        own = parts(i, hurst, meaning[0, 0, 0])
        _add_noise(at, i, found.noises[i], own, meaning[1:, 0, 0], hurst_moves, total, information)
    return in_parameters(total, information, meanings.reshape(-1, at.size, at.size))


def in_parameters(total: Floats, information: Floats, meanings: Floats) -> Derivatives:
    """The chain rule, given the jet of what each stand-in stands for."""
    if not math.isfinite(total[0, 0]):
        return NONE
    count = len(total) - len(meanings) - 1
    own = slice(1, count + 1)
    jacobian = np.eye(len(total), count, -1)
    jacobian[count + 1 :] = meanings[:, 0, own]
    hessian = jacobian.T @ total @ jacobian + meanings[:, own, own].T @ total[0, count + 1 :]
    return Evaluation(float(total[0, 0]), total[0] @ jacobian, -hessian), jacobian.T @ information @ jacobian


def _add_noise(
    at: Coefficients,
    i: int,
    noise: Sum,
    parts: list[Part],
    sizes: Floats,
    hurst_moves: bool,
    total: Floats,
    information: Floats,
) -> None:
    """Add one noise's log-density and information. `sizes` are its Hurst index and its log scale."""
    (rate, hurst, scale), variables = at.stand_ins(i), noise.variables
    variables += [hurst] * hurst_moves
    rows = noise.rows(variables)
    pull = np.empty(rows.shape[1])
    for span, covariance, step in parts:
        shape, log_variance = np.zeros((3, at.size)), np.zeros(at.size)
        shape[0, 0], shape[1, hurst], shape[2, rate] = 1, hurst_moves, step * bool(noise.variable)
        log_variance[hurst], log_variance[scale] = 2 * math.log(step), 2
        log_variance[0] = 2 * (sizes[0] * math.log(step) + sizes[1])
        part = density(covariance, rows[:, span], variables, shape, log_variance)
        total += part.log
        information += part.information
        pull[span] = part.pull
    total[1:, 1:] += noise.total(pull, np.zeros(total.shape))[1:, 1:]
