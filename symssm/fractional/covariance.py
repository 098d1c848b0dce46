"""The autocovariance of the noise that enters one step, with its exact derivatives.

Over a unit step, a process that decays at the rate z takes in the noise ∫ k(s) dB(s), with k
proportional to exp(-z (1 - s)) and of unit area. At z = 0 this is fractional Gaussian noise. With

    K(u) = z sinh(z (1 - |u|)) / (2 sinh(z / 2))²,

the autocorrelation of k, the covariance at lag j is H (2H - 1) ∫ K(u) |j + u|^(2H - 2) du over (-1, 1).
"""

import math

import numpy as np

from symssm.arrays import Floats
from symssm.compiled.kernel import helper, kernel

_TERMS = 32  # of the series in 1 / lag², which falls by a factor of 4 or more with each

# A tanh-sinh rule on (0, 1) copes with both the power and the boundary layer at u = 0.
_GRID = np.arange(-68, 69) / 20
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_GRID)))
_WEIGHTS = np.pi / 80 * np.cosh(_GRID) / np.cosh(np.pi / 2 * np.sinh(_GRID)) ** 2


def autocovariance(n: int, hurst: float, decay: float = 0.0) -> Floats:
    """The covariances at lags 0 to n - 1."""
    return autocovariance_table(n, hurst, decay, rows=1)[0]


def autocovariance_table(n: int, hurst: float, decay: float, rows: int = 6) -> Floats:
    """The covariances, then their derivatives in H, HH, z, zz and Hz: the first `rows` of these."""
    table = np.empty((rows, max(n, 2)))
    _fill(float(hurst), float(decay), table)
    return table[:, :n]


def step_factors(decay: Floats | float) -> tuple[Floats, Floats]:
    """The weight of a step's end in the drift's integral, and the log variance of its noise at H = 1/2.

    Each has three rows: the value and two derivatives in z. The weight, 1/2 + z/12 + ..., is the
    one that makes the rule exact for a linear drift.
    """
    out = np.empty((2, 3, np.size(decay)))
    _fill_factors(np.array(decay, dtype=float).ravel(), out)
    weight, variance = out.reshape(2, 3, *np.shape(decay))
    return weight, variance


def brownian_sd(lengths: Floats | float, decay: Floats | float) -> Floats:
    """Of the noise in steps of these lengths, at H = 1/2."""
    return np.sqrt(lengths * np.exp(step_factors(decay)[1][0]))


@helper
def _log_sinhc(x: float) -> tuple[float, float, float, float]:
    """log(sinh x / x) and three derivatives, without cancellation near 0."""
    if abs(x) < 0.1:
        y = x * x
        return (
            y * (1 / 6 - y * (1 / 180 - y * (1 / 2835 - y * (1 / 37800 - y / 467775)))),
            x * (1 / 3 - y * (1 / 45 - y * (2 / 945 - y * (1 / 4725 - y * 2 / 93555)))),
            1 / 3 - y * (1 / 15 - y * (2 / 189 - y * (1 / 675 - y * 2 / 10395))),
            -x * (2 / 15 - y * (8 / 189 - y * (2 / 225 - y * 16 / 10395))),
        )
    coth, cosech2 = 1 / math.tanh(x), 1 / math.sinh(x) ** 2
    value = abs(x) + math.log(-math.expm1(-2 * abs(x)) / (2 * abs(x)))
    return value, coth - 1 / x, 1 / (x * x) - cosech2, 2 * (coth * cosech2 - 1 / (x * x * x))


@kernel
def _fill_factors(decay: Floats, out: Floats) -> None:
    for k in range(len(decay)):
        x = decay[k] / 2
        _, first, second, third = _log_sinhc(x)
        out[0, 0, k], out[0, 1, k], out[0, 2, k] = (1 + first) / 2, second / 4, third / 8
        variance = 1 + x * first
        slope = (first + x * second) / (2 * variance)
        out[1, 0, k], out[1, 1, k] = math.log(variance), slope
        out[1, 2, k] = (2 * second + x * third) / (4 * variance) - slope * slope


@helper
def _add_power(out: Floats, lag: int, base: float, hurst: float, c: float, cz: float, czz: float) -> None:
    """Add c(z) base^(2H) to one lag."""
    log = 2 * math.log(base)
    power = math.exp(hurst * log)
    terms = (c, c * log, c * log * log, cz, czz, cz * log)
    for row in range(len(out)):
        out[row, lag] += power * terms[row]


@kernel
def _fill(hurst: float, z: float, out: Floats) -> None:
    # Lags 0 and 1 are integrated twice by parts. K'' is z² K, plus point masses at 0 and ±1.
    for row in range(len(out)):
        out[row, 0] = out[row, 1] = 0.0
    half, half1, half2, _ = _log_sinhc(z / 2)
    mass = math.exp(-2 * half)
    mass1, mass2 = -half1 * mass, (half1 * half1 - half2 / 2) * mass
    _add_power(out, 0, 1.0, hurst, mass, mass1, mass2)
    _add_power(out, 1, 2.0, hurst, mass / 2, mass1 / 2, mass2 / 2)
    _add_power(out, 1, 1.0, hurst, -mass - z * z / 2, -mass1 - z, -mass2 - 1)
    moments = np.zeros((_TERMS, 3))
    for i in range(len(_NODES)):
        u, rest = _NODES[i], _NODES[len(_NODES) - 1 - i]  # rest is 1 - u, to full precision
        log, log1, log2, _ = _log_sinhc(z * rest)
        k = _WEIGHTS[i] * rest * math.exp(log - 2 * half)
        slope = rest * log1 - half1
        k1, k2 = k * slope, k * (slope * slope + rest * rest * log2 - half2 / 2)
        c, cz, czz = z * z * k, z * (2 * k + z * k1), 2 * k + z * (4 * k1 + z * k2)
        _add_power(out, 0, u, hurst, c, cz, czz)
        _add_power(out, 1, 1 + u, hurst, c / 2, cz / 2, czz / 2)
        _add_power(out, 1, rest, hurst, c / 2, cz / 2, czz / 2)
        power = 2.0
        for m in range(_TERMS):
            moments[m, 0] += power * k
            moments[m, 1] += power * k1
            moments[m, 2] += power * k2
            power = power * u * u if power > 1e-100 else 0.0

    # Later lags are a series in the even moments of K. Its terms share one sign, so nothing cancels.
    series = np.empty((_TERMS, 6))
    b, b1, b2 = hurst * (2 * hurst - 1), 4 * hurst - 1, 4.0
    for m in range(_TERMS):
        k, k1, k2 = moments[m, 0], moments[m, 1], moments[m, 2]
        series[m, 0], series[m, 1], series[m, 2] = b * k, b1 * k, b2 * k
        series[m, 3], series[m, 4], series[m, 5] = b * k1, b * k2, b1 * k1
        for j in range(2 * m + 1, 2 * m + 3):
            factor = 2 * hurst - 1 - j
            b, b1, b2 = b * factor / j, (b1 * factor + 2 * b) / j, (b2 * factor + 4 * b1) / j
    for lag in range(2, out.shape[1]):
        log, y = 2 * math.log(lag), 1 / (lag * lag)
        power = math.exp((hurst - 1) * log)
        s = sh = shh = sz = szz = shz = 0.0
        for m in range(min(int(38 / log), _TERMS - 1), -1, -1):
            s, sh, shh = s * y + series[m, 0], sh * y + series[m, 1], shh * y + series[m, 2]
            sz, szz, shz = sz * y + series[m, 3], szz * y + series[m, 4], shz * y + series[m, 5]
        terms = (s, sh + log * s, shh + log * (2 * sh + log * s), sz, szz, shz + log * sz)
        for row in range(len(out)):
            out[row, lag] = power * terms[row]
