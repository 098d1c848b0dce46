"""The Gaussian log-density of the noises' steps, with its exact score and Hessian."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symssm.families.fractional.coefficients import Coefficients, hurst_parameters
from symssm.families.fractional.covariance import step_factors
from symssm.families.fractional.jets import Sum, logarithm
from symssm.families.fractional.residuals import Residuals
from symssm.families.fractional.semiseparable import Semiseparable
from symssm.families.fractional.toeplitz import Toeplitz
from symssm.inference.objective import INVALID, Evaluation
from symssm.support.arrays import Floats

Derivatives = tuple[Evaluation, Floats]  # of order 2, and a positive stand-in for its curvature
NONE: Derivatives = INVALID, INVALID.curvature


class Independent:
    """The covariance of Brownian noise over steps of any lengths, with the methods of a Toeplitz one."""

    def __init__(self, lengths: Floats | float, count: int, rate: float = 0.0) -> None:
        h = np.atleast_1d(lengths)
        variances, slopes, seconds = step_factors(rate * h)[1] * [h, h * h, h * h * h]
        self._count, self._spreads, self._derivatives = count, np.sqrt(variances), (slopes, seconds)

    def spreads(self) -> Floats:
        return np.broadcast_to(self._spreads, self._count)

    def whiten(self, rows: Floats) -> Floats:
        return rows / self._spreads

    solve = whiten

    def products(self, values: Floats) -> tuple[tuple[float, Floats], Floats]:
        value, slope, second = (each * values for each in (self._spreads**2, *self._derivatives))
        return (0.0, slope), _in_rate(value @ values, slope @ values, second @ values)

    def log_determinant(self, in_hurst: bool, in_decay: bool) -> Floats:
        variances = self._spreads**2
        slope, second = (each / variances for each in self._derivatives)
        sums = np.log(variances).sum(), slope.sum(), (second - slope * slope).sum()
        return _in_rate(*sums) * (self._count / len(variances))


Covariance = Toeplitz | Semiseparable | Independent


class Part(NamedTuple):
    """Steps of one noise that share a covariance, which is for a unit scale and time in units of `step`."""

    span: slice
    covariance: Covariance
    step: float


class Density(NamedTuple):
    log: Floats  # a jet, which takes the noise to be linear in the variables
    information: Floats  # positive semi-definite, and of the size of minus the Hessian
    gradient: Floats  # the derivative of the log-density in each of the noise's values


def log_density(covariance: Covariance, values: Floats, log_variance: float) -> float:
    """Of values whose covariance is this one times a variance."""
    white = covariance.whiten(values)
    logs = covariance.log_determinant(False, False)[0, 0] + len(values) * (
        log_variance + math.log(2 * math.pi)
    )
    return float(-(white @ white * np.exp(-log_variance) + logs) / 2)


def density(
    covariance: Covariance, rows: Floats, variables: list[int], shape: Floats, log_variance: Floats
) -> Density:
    """The same with derivatives. `rows` holds the noise r and its derivatives in `variables`, and is used up.

    The rows of `shape` are the derivatives of 1, H and the decay in all variables. `log_variance` is a
    value followed by its derivatives.
    """
    white, scaling = covariance.whiten(rows[0]), np.eye(len(log_variance))
    weights = covariance.solve(white)  # T⁻¹ r
    plain, links, squares = rows @ weights, scaling[variables], np.zeros(scaling.shape)
    shapers, moving_rows = (mixture := shape[1:, variables]).nonzero()
    if len(shapers):
        moved, form = covariance.products(weights)
        for shaper, row in zip(shapers, moving_rows, strict=True):
            rows[row] -= mixture[shaper, row] * moved[shaper]
        squares -= shape.T @ form @ shape
    gram = _gram(white, covariance.whiten(rows[1:]))
    seconds = gram.copy()
    seconds[0] = seconds[:, 0] = plain
    squares += 2 * links.T @ seconds @ links
    squares[0, 0] = gram[0, 0]  # now the jet of r' T⁻¹ r

    # A jet times exp(-log_variance) is a constant times scaling' jet scaling.
    precision, scaling[0, 1:] = np.exp(-log_variance[0]), -log_variance[1:]
    log_determinant = covariance.log_determinant(0 in shapers.tolist(), 1 in shapers.tolist())
    log = precision * scaling.T @ squares @ scaling + shape.T @ log_determinant @ shape
    log[0] += len(white) * log_variance
    log[:, 0] = log[0]
    log[0, 0] += len(white) * math.log(2 * math.pi)
    scaled = links @ scaling
    return Density(log / -2, precision * scaled.T @ gram @ scaled, -precision * weights)


def _gram(first: Floats, others: Floats) -> Floats:
    gram = np.empty((len(others) + 1,) * 2)
    gram[0, 0], gram[1:, 1:] = first @ first, others @ others.T
    gram[0, 1:] = gram[1:, 0] = others @ first
    return gram


def _in_rate(value: float, slope: float, second: float) -> Floats:
    return np.array([[value, 0, slope], [0, 0, 0], [slope, 0, second]])


def derivatives(
    found: Residuals, log_volume: Floats, parts: Callable[[int, float, float], list[Part]]
) -> Derivatives:
    """Of the likelihood of a rule's residuals. `parts` gives a noise's covariances at an index and a rate.

    They are found first in the parameters and their stand-ins, and then by the chain rule.
    """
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
    gradient = np.empty(rows.shape[1])
    for span, covariance, step in parts:
        shape, log_variance = np.zeros((3, at.size)), np.zeros(at.size)
        shape[0, 0], shape[1, hurst], shape[2, rate] = 1, hurst_moves, step * bool(noise.variable)
        log_variance[hurst], log_variance[scale] = 2 * math.log(step), 2
        log_variance[0] = 2 * (sizes[0] * math.log(step) + sizes[1])
        part = density(covariance, rows[:, span], variables, shape, log_variance)
        total += part.log
        information += part.information
        gradient[span] = part.gradient
    total[1:, 1:] += noise.total(gradient, np.zeros(total.shape))[1:, 1:]
