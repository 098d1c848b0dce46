"""The logarithm of the modified Bessel function I, with derivatives in its order, which scipy lacks."""

import functools
import math

import numpy as np
from numpy.polynomial import Polynomial

from symssm.support.arrays import Floats

_FAR = 25  # from this hypot(order, z) on, Debye's expansion is right to 1e-11
_TERMS = 50  # of the power series, which serves below that


def log_bessel(order: float, z: Floats) -> Floats:
    """log I(z) - z for an order v > -1, then its derivatives in v, vv, y, yy and vy, where y = log z."""
    found, near = np.empty((6, len(z))), z * z + order * order < _FAR**2
    for method, chosen in (_series, near), (_debye, ~near):
        if chosen.any():
            found[:, chosen] = method(float(order), z[chosen])
    return found


def _series(v: float, z: Floats) -> Floats:
    """Its terms are positive, so the derivatives are their moments."""
    from scipy.special import digamma, gammaln, polygamma

    j, log_half = np.arange(_TERMS), np.log(z / 2)
    terms, psi = np.exp(-gammaln(j + 1) - gammaln(j + v + 1)), digamma(j + v + 1)
    weights = terms * [
        np.ones(_TERMS),
        psi,
        psi * psi - polygamma(1, j + v + 1),
        2 * j,
        4 * j * j,
        2 * j * psi,
    ]
    sums = weights @ _powers(z * z / 4, _TERMS)
    p, pp, y, yy, py = sums[1:] / sums[0]
    value = np.log(sums[0]) + v * log_half - z
    return np.array([value, log_half - p, pp - p * p, v + y - z, yy - y * y - z, 1 - py + p * y])


def _debye(v: float, z: Floats) -> Floats:
    """An exponent in closed form, plus f = log(series) - L / 2, a function of v and L = log hypot(v, z)."""
    w = np.hypot(v, z)
    table = _debye_table()
    m = np.arange(table.shape[2])
    c, cv, cvv = np.tensordot(v ** np.arange(table.shape[1]), table, (0, 1))
    sums = np.array([c, cv, cvv, -m * c, m * m * c, -m * cv]) @ _powers(1 / w, len(m))
    fv, fvv, fl, fll, fvl = sums[1:] / sums[0]
    fvv, fll, fvl, fl = fvv - fv * fv, fll - fl * fl, fvl - fv * fl, fl - 0.5
    lv, ly, angle, gap = v / w**2, (z / w) ** 2, np.arcsinh(v / z), v * v / (w + z)
    return np.array(
        [
            gap - v * angle + np.log(sums[0] / np.sqrt(2 * math.pi * w)),
            fv + fl * lv - angle,
            fvv + (2 * fvl + fll * lv) * lv + fl * (2 * ly - 1) / w**2 - 1 / w,
            fl * ly + gap,
            (fll * ly + 2 * fl * v * lv) * ly - z * gap / w,
            (fvl + (fll - 2 * fl) * lv) * ly + v / w,
        ]
    )


@functools.cache
def _debye_table(terms: int = 9) -> Floats:
    """Entry [d, k, m] is the coefficient of v^k / w^m in the series' derivative number d in v."""
    table, u, p = np.zeros((3, 2 * terms, 3 * terms)), Polynomial([1.0]), Polynomial([0, 1])
    for k in range(terms):
        m = np.arange(k, 3 * k + 1)
        table[0, m - k, m] = u.coef[m]
        u = p**2 * (1 - p**2) * u.deriv() / 2 + ((1 - 5 * p**2) * u).integ() / 8
    for d in 1, 2:
        table[d, :-1] = table[d - 1, 1:] * np.arange(1, 2 * terms)[:, None]
    return table


def _powers(x: Floats, count: int) -> Floats:
    powers = np.ones((count, len(x)))
    for k in range(1, count):
        np.multiply(powers[k - 1], x, out=powers[k])
    return powers
