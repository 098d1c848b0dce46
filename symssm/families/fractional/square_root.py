"""The exact law of a square-root diffusion, such as Cox, Ingersoll and Ross's or Feller's.

Its drift in Lamperti coordinates has a pole at 0, so no rule for a step is accurate on a path that
comes near there. Its transitions, however, are scaled noncentral chi-squares.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from symssm import cache
from symssm.compiled.kernel import kernel
from symssm.families.fractional.coefficients import Coefficients
from symssm.families.fractional.covariance import step_factors
from symssm.spec.description import Spec
from symssm.support.arrays import Floats

_FAR = 25  # from this hypot(order, z) on, Debye's expansion is right to 1e-11
_TERMS = 50  # of the power series, which serves below that


class SquareRoot(NamedTuple):
    """dX = (inflow - rate X) dt + sqrt(variance X) dW. Zero reflects, or without inflow absorbs."""

    inflow: float
    rate: float
    variance: float

    @property
    def degrees(self) -> float:
        return 4 * self.inflow / self.variance

    def moments(self, start: Floats | float, times: Floats | float) -> tuple[Floats, Floats]:
        """The mean and the sd of the state, some time after a start."""
        kept, added = start * np.exp(-self.rate * times), self.inflow * self._reach(times)
        return kept + added, np.sqrt(self.variance * self._reach(times) * (kept + added / 2))

    def sample(self, start: float, lengths: Floats, paths: int, rng: np.random.Generator) -> Floats:
        out, scales = np.empty((paths, len(lengths))), self.variance * self._reach(lengths) / 4
        _sample(start, self.degrees, np.exp(-self.rate * lengths), scales, rng, out)
        return out

    def normal_scores(self, before: Floats, after: Floats, lengths: Floats | float) -> Floats:
        """The standard normal with the same probability of being exceeded as each step's end."""
        from scipy.special import chndtr, ndtri

        mean, sd = self.moments(before, lengths)
        scale = self.variance * self._reach(lengths) / 4
        scores = ndtri(chndtr(after / scale, self.degrees, before * np.exp(-self.rate * lengths) / scale))
        return np.where(np.isfinite(scores), scores, (after - mean) / sd)

    def log_densities(
        self, before: Floats, after: Floats, lengths: Floats | float
    ) -> tuple[Floats, Floats, Floats]:
        """Of each step; their gradients in inflow / variance, the rate and log variance; the sum's Hessian.

        With v the Bessel function's order, z its argument, and m and d as below, a log-density is
        m + rate h / 2 - z (cosh d - 1) + v d + log I(z) - z.
        """
        h, v = np.atleast_1d(lengths), self.degrees / 2 - 1
        m = np.log(2 / (self.variance * self._reach(h))) - self.rate * h / 2
        weight, bend, _ = step_factors(self.rate * h)[0]
        m_rate, m_rate2 = (0.5 - weight) * h, -bend * h * h
        z, d = 2 * np.exp(m) * np.sqrt(before * after), (self.rate * h + np.log(after / before)) / 2
        sign = 1 if v > -1 else -1
        g, gv, gvv, gm, gmm, gvm = log_bessel(sign * v, z)
        excess, lean = 2 * z * np.sinh(d / 2) ** 2, z * np.sinh(d) * h / 2
        by_m, by_mm, by_vm = 1 - excess + gm, gmm - excess, 2 * sign * gvm
        slopes = np.array([2 * (d + sign * gv), (1 + v) * h / 2 - lean + by_m * m_rate, -by_m])
        by_rate2 = by_m * m_rate2 + (by_mm * m_rate - 2 * lean) * m_rate - (z + excess) * h * h / 4
        sums = np.sum([4 * gvv, h + by_vm * m_rate, -by_vm, by_rate2, lean - by_mm * m_rate, by_mm], axis=1)
        return m + self.rate * h / 2 - excess + v * d + g, slopes, sums[[[0, 1, 2], [1, 3, 4], [2, 4, 5]],]

    def _reach(self, times: Floats | float) -> Floats:
        """The integral of exp(-rate s) up to each time."""
        return -np.expm1(-self.rate * times) / self.rate if self.rate else np.asarray(times)


def square_root_law(spec: Spec, theta: Floats) -> SquareRoot | None:
    if "square_root" not in cache.module(spec).ROWS:
        return None
    law = SquareRoot(*Coefficients(spec, theta).values("square_root")[:, 0])
    return law if law.variance > 0 and np.isfinite(law).all() else None


@kernel
def _sample(
    start: float, degrees: float, decays: Floats, scales: Floats, rng: np.random.Generator, out: Floats
) -> None:
    for path in range(len(out)):
        x = start
        for t in range(len(decays)):
            if scales[t] > 0:
                x = scales[t] * rng.noncentral_chisquare(degrees, x * decays[t] / scales[t])
            out[path, t] = x


def log_bessel(order: float, z: Floats) -> Floats:
    """log I(z) - z for an order v > -1, then its derivatives in v, vv, y, yy and vy, where y = log z.

    I is the modified Bessel function, whose derivatives in its order scipy lacks.
    """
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
