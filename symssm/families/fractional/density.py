"""The Gaussian log-density of one noise's steps, with exact derivatives."""

import math
from typing import NamedTuple

import numpy as np

from symssm.families.fractional.covariance import step_factors
from symssm.families.fractional.toeplitz import Toeplitz
from symssm.support.arrays import Floats


class Independent:
    """The covariance of Brownian noise over steps of any lengths, with the methods of a Toeplitz one."""

    def __init__(self, lengths: Floats | float, count: int, rate: float = 0.0) -> None:
        h = np.atleast_1d(lengths)
        variances, slopes, bends = step_factors(rate * h)[1] * [h, h * h, h * h * h]
        self._count, self._spreads, self._derivatives = count, np.sqrt(variances), (slopes, bends)

    def spreads(self) -> Floats:
        return np.broadcast_to(self._spreads, self._count)

    def whiten(self, rows: Floats) -> Floats:
        return rows / self._spreads

    solve = whiten

    def products(self, values: Floats) -> tuple[tuple[float, Floats], Floats]:
        value, slope, bend = (each * values for each in (self._spreads**2, *self._derivatives))
        return (0.0, slope), _in_rate(value @ values, slope @ values, bend @ values)

    def log_determinant(self, in_hurst: bool, in_decay: bool) -> Floats:
        variances = self._spreads**2
        slope, bend = (each / variances for each in self._derivatives)
        sums = np.log(variances).sum(), slope.sum(), (bend - slope * slope).sum()
        return _in_rate(*sums) * (self._count / len(variances))


Covariance = Toeplitz | Independent


class Part(NamedTuple):
    """Steps of one noise that share a covariance, which is for a unit scale and time in units of `step`."""

    span: slice
    covariance: Covariance
    step: float


class Density(NamedTuple):
    log: Floats  # a jet, which takes the noise to be linear in the variables
    information: Floats  # positive semi-definite, and of the size of minus the Hessian
    pull: Floats  # the derivative of the log-density in each of the noise's values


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
    bends = gram.copy()
    bends[0] = bends[:, 0] = plain
    squares += 2 * links.T @ bends @ links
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


def _in_rate(value: float, slope: float, bend: float) -> Floats:
    return np.array([[value, 0, slope], [0, 0, 0], [slope, 0, bend]])
