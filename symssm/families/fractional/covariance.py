"""The autocovariance of the noise that enters one step, with its exact derivatives.

Over a unit step, a process that decays at the rate z takes in the noise ∫ k(s) dB(s), with k
proportional to exp(-z (1 - s)) and of unit area. At z = 0 this is fractional Gaussian noise. With

    K(u) = z sinh(z (1 - |u|)) / (2 sinh(z / 2))²,

the autocorrelation of k, the covariance at lag j is H (2H - 1) ∫ K(u) |j + u|^(2H - 2) du over (-1, 1).

A table of derivatives has six rows: the value, and its derivatives in H, HH, z, zz and Hz. A nugget is the
variance of an independent error in each level, which only measurement.py asks for.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from symssm.compiled.kernel import helper, kernel
from symssm.compiled.lanes import WIDTH
from symssm.support.arrays import Floats
from symssm.support.comb import Comb

_TERMS = 32  # of the series in 1 / lag², which falls by a factor of 4 or more with each
_SPACING = 1 / 3  # the widest between log rates of the exponentials; it leaves a relative error of 1e-10
_CONSTANT = 64  # further rates, so slow that they count as one

# A tanh-sinh rule on (0, 1) copes with both the power and the boundary layer at u = 0.
_GRID = np.arange(-68, 69) / 20
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_GRID)))
_WEIGHTS = np.pi / 80 * np.cosh(_GRID) / np.cosh(np.pi / 2 * np.sinh(_GRID)) ** 2
_EVEN_POWERS = 2 * _NODES ** (2 * np.arange(_TERMS)[:, None])

SQUARE = np.array([[0, 1, 3], [1, 2, 5], [3, 5, 4]])  # the rows of a table of derivatives, as a jet

# From the rows of such a table to the value and two derivatives along H, along z, and along both.
DIRECTIONS = np.array(
    [
        [[1.0, 0, 0, 0, 0, 0], [0, h, 0, z, 0, 0], [0, 0, h, 0, z, 2 * h * z]]
        for h, z in ((1, 0), (0, 1), (1, 1))
    ]
)

_SLOW = 0.5  # below this sum of two decays a closed form would cancel, and eight Gauss nodes are exact
_GAUSS_NODES, _GAUSS_WEIGHTS = np.add(np.polynomial.legendre.leggauss(8), [[1], [0]]) / 2


def autocovariance(n: int, hurst: float, decay: float = 0.0) -> Floats:
    """The covariances at lags 0 to n - 1."""
    first, shares = np.zeros((6, 2)), np.empty(len(_NODES))
    _first_lags(float(hurst), float(decay), first, shares)
    column = np.empty(max(n, 2))
    column[:2] = first[0]
    _later_lags(float(hurst), _EVEN_POWERS @ shares, column)
    return column[:n]


def exponentials(n: int, hurst: float, decay: float, nugget: float = 0.0) -> tuple[Floats, Floats]:
    """The same covariances as a sum of exponentials: their poles, and a table of derivatives.

    The table's first column is the variance. With c its others, lag j > 0 has Σ c poles^(j - 1).
    """
    poles, log_rates, weights = _rates(max(n, 2).bit_length())
    table = np.zeros((6, 1 + len(poles)))
    _first_lags(float(hurst), float(decay), table, np.empty(len(_NODES)))
    _add_exponentials(float(hurst), float(decay), log_rates, weights, table)
    if nugget:
        z = np.array([decay])
        table[[0, 3, 4], 0] += nugget * sum(
            _exp(-2 * _log_mean_exp(s * z))[:, 0] * [1, s, 1] for s in (1, -1)
        )
        table[[0, 3, 4], 1] -= nugget * _exp(-_log_mean_exp(z) - _log_mean_exp(-z) * [[1], [-1], [1]])[:, 0]
    return poles, table


def step_factors(decay: Floats | float) -> tuple[Floats, Floats]:
    """The weight of a step's end in the drift's integral, and the variance of its noise at H = 1/2.

    Each has three rows, the value and two derivatives in z, and a column for each decay. The weight,
    1/2 + z/12 + ..., is the one that makes the rule exact for a linear drift.
    """
    decays = np.array(decay, dtype=float, ndmin=1)
    out = np.empty((2, 3, len(decays)))
    _fill_factors(decays, out)
    return out[0], out[1]


def step_table(lengths: Floats, comb: Comb, hurst: float, rate: float, nugget: float = 0.0) -> Floats:
    """For steps of any lengths, a table of derivatives by length, coefficient and rate of the comb.

    The coefficients are each process's decay over the step, the noise's variance, and the noise's
    covariances with the process at the step's end and, per unit of its variance, at its start.
    """
    (white, variances), h = comb.fractional(hurst), lengths[:, None]
    white[0] += 2 * nugget * comb.rates[-1]  # the error is a process at the fastest rate, added to B
    variances[0, -1] -= nugget * comb.rates[-1] ** 2
    x, z = comb.rates * h, rate * h
    in_rate = np.array([h, h * h, h**3])
    exits = _exp(_log_mean_exp(-z - x) - _log_mean_exp(-z)) * in_rate * np.reshape([1, -1, 1], (3, 1, 1))
    entries = _exp(_log_mean_exp(z - x) - _log_mean_exp(z)) * in_rate
    own = step_factors(z[:, 0])[1][..., None]
    overlaps = _overlaps(x, z, own) * in_rate * h
    table = np.zeros((6, len(lengths), 4, len(comb.rates)))
    table[0, :, 0], table[[0, 3, 4], :, 3] = np.exp(-x), entries
    for row, (i, j) in enumerate(((0, 0), (1, 0), (2, 0), (0, 1), (0, 2), (1, 1))):
        table[row, :, 1] = white[i] * own[j] * in_rate[j] + (overlaps[j] @ variances[i])[:, None]
        table[row, :, 2] = variances[i] * exits[j]
    return table


def directional_jet(value: float, along: Callable[[int], Floats], in_hurst: bool, in_decay: bool) -> Floats:
    """A jet in H and z, from two derivatives along those of `DIRECTIONS` that it needs."""
    found = np.zeros(6)
    found[0] = value
    if in_hurst:
        found[1:3] = along(0)
    if in_decay:
        found[3:5] = along(1)
    if in_hurst and in_decay:
        found[5] = (along(2)[1] - found[2] - found[4]) / 2
    return found[SQUARE]


def aligned(*shape: int) -> Floats:
    """An empty array whose vectors do not straddle cache lines."""
    size = math.prod(shape)
    room = np.empty(size + 8)
    start = -room.__array_interface__["data"][0] // 8 % 8
    return room[start : start + size].reshape(shape)


def _overlaps(x: Floats, z: Floats, own: Floats) -> Floats:
    """∫ K(u) exp(-x |u|) du with two derivatives in z. `own` is K(0) with its. Both are even in z."""
    sign, z = np.where(z < 0, -1.0, 1.0), abs(z)
    area, signs = _log_mean_exp(z), np.array([sign**0, sign, sign**0])
    rest = 2 * (own * signs - _exp(_log_mean_exp(z - x) - 2 * area))
    inverse = 1 / np.maximum(x + z, _SLOW)
    value = rest[0] * inverse
    slope = (rest[1] - value) * inverse
    closed = np.array([value, slope, (rest[2] - 2 * slope) * inverse])

    u, left = _GAUSS_NODES, 2 * (1 - _GAUSS_NODES)
    logs = _log_mean_exp(z * left) * left ** np.arange(3)[:, None, None] - 2 * area
    logs[:2] += [z * u, u + 0 * z]
    weights = _exp(logs) * left * _GAUSS_WEIGHTS
    summed = np.einsum("jnu,num->jnm", weights, np.exp(-u[:, None] * np.minimum(x, _SLOW)[:, None]))
    return np.where(x + z < _SLOW, summed, closed) * signs


def _log_mean_exp(y: Floats) -> Floats:
    """The logarithm of the mean of exp(y u) over (0, 1), and two derivatives."""
    size = np.maximum(abs(y), 1e-300)
    mean, variance, _ = step_factors(y.ravel())[0].reshape(3, *y.shape)
    return np.array([np.maximum(y, 0) + np.log(-np.expm1(-size) / size), mean, variance])


def _exp(jet: Floats) -> Floats:
    return np.exp(jet[0]) * np.array([np.ones_like(jet[0]), jet[1], jet[2] + jet[1] ** 2])


@functools.cache
def _rates(bits: int) -> tuple[Floats, Floats, Floats]:
    """A trapezoid rule for x^(2H - 2) ∝ ∫ s^(2 - 2H) exp(-s x) d log s, for x from 1 to 2^bits.

    Below s = 2^-bits its nodes spread out, and soon exp(-s x) is 1. The first pole, 0, serves lag 1 alone.
    """
    origin, lowest = math.log(2 / 2**bits), -3.4
    highest = math.log(34) - origin
    count = WIDTH * math.ceil(((highest - lowest) / _SPACING + 2) / WIDTH)
    spacing = (highest - lowest) / (count - 2)
    grid = highest - spacing * np.arange(count - 1 + _CONSTANT)
    log_rates = origin + grid - np.exp(-grid)
    return np.r_[0, np.exp(-np.exp(log_rates[: count - 1]))], log_rates, 1 + np.exp(-grid)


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
    small = math.exp(-2 * abs(x))
    coth, cosech2 = math.copysign((1 + small) / (1 - small), x), 4 * small / (1 - small) ** 2
    value = abs(x) + math.log((1 - small) / (2 * abs(x)))
    return value, coth - 1 / x, 1 / (x * x) - cosech2, 2 * (coth * cosech2 - 1 / (x * x * x))


@kernel
def _fill_factors(decay: Floats, out: Floats) -> None:
    for k in range(len(decay)):
        x = decay[k] / 2
        _, first, second, third = _log_sinhc(x)
        out[0, 0, k], out[0, 1, k], out[0, 2, k] = (1 + first) / 2, second / 4, third / 8
        out[1, 0, k], out[1, 1, k] = 1 + x * first, (first + x * second) / 2
        out[1, 2, k] = (2 * second + x * third) / 4


@helper(_nrt=False)
def _add_power(table: Floats, column: int, log: float, power: float, c: float, cz: float, czz: float) -> None:
    """Add c(z) exp(power * log) to a column, where the power moves with H."""
    size = math.exp(power * log)
    terms = (c, c * log, c * log * log, cz, czz, cz * log)
    for row in range(6):
        table[row, column] += size * terms[row]


@kernel(_nrt=False)
def _first_lags(hurst: float, z: float, table: Floats, shares: Floats) -> None:
    """Add lags 0 and 1 to a table, and put in `shares` K times the weight of each node.

    They are integrated twice by parts. K'' is z² K, plus point masses at 0 and ±1.
    """
    half, half1, half2, _ = _log_sinhc(z / 2)
    mass = math.exp(-2 * half)
    mass1, mass2 = -half1 * mass, (half1 * half1 - half2 / 2) * mass
    _add_power(table, 0, 0.0, hurst, mass, mass1, mass2)
    _add_power(table, 1, math.log(4), hurst, mass / 2, mass1 / 2, mass2 / 2)
    _add_power(table, 1, 0.0, hurst, -mass - z * z / 2, -mass1 - z, -mass2 - 1)
    for i in range(len(_NODES)):
        u, rest = _NODES[i], _NODES[len(_NODES) - 1 - i]  # rest is 1 - u, to full precision
        log, log1, log2, _ = _log_sinhc(z * rest)
        k = shares[i] = _WEIGHTS[i] * rest * math.exp(log - 2 * half)
        slope = rest * log1 - half1
        k1, k2 = k * slope, k * (slope * slope + rest * rest * log2 - half2 / 2)
        c, cz, czz = z * z * k, z * (2 * k + z * k1), 2 * k + z * (4 * k1 + z * k2)
        _add_power(table, 0, 2 * math.log(u), hurst, c, cz, czz)
        _add_power(table, 1, 2 * math.log(1 + u), hurst, c / 2, cz / 2, czz / 2)
        _add_power(table, 1, 2 * math.log(rest), hurst, c / 2, cz / 2, czz / 2)


@kernel(_nrt=False)
def _later_lags(hurst: float, moments: Floats, column: Floats) -> None:
    """A series in the even moments of K. Its terms share one sign, so nothing cancels."""
    binomial = hurst * (2 * hurst - 1)
    for m in range(_TERMS):
        moments[m] *= binomial
        binomial *= (hurst - 1 - m) * (2 * hurst - 3 - 2 * m) / ((2 * m + 1) * (m + 1))
    for lag in range(2, len(column)):
        log, total = 2 * math.log(lag), 0.0
        for m in range(min(int(38 / log), _TERMS - 1), -1, -1):
            total = total * (1 / (lag * lag)) + moments[m]
        column[lag] = total * math.exp((hurst - 1) * log)


@kernel(_nrt=False)
def _add_exponentials(hurst: float, z: float, log_rates: Floats, weights: Floats, table: Floats) -> None:
    """Fill the columns after lag 1, and take what they add at that lag off it."""
    half, half1, half2, _ = _log_sinhc(z / 2)
    gamma = gamma1 = gamma2 = 0.0  # the rule at x = 1, which is Γ(2 - 2H)
    for i in range(len(log_rates)):
        log, rate = -2 * log_rates[i], math.exp(log_rates[i])
        term = weights[i] * math.exp((hurst - 1) * log - rate)
        gamma, gamma1, gamma2 = gamma + term, gamma1 + term * log, gamma2 + term * log * log
        up, up1, up2, _ = _log_sinhc((z + rate) / 2)
        down, down1, down2, _ = _log_sinhc((z - rate) / 2)
        k = weights[i] * math.exp(up + down - 2 * half - rate)  # with the Laplace transform of K
        slope, bend = (up1 + down1) / 2 - half1, (up2 + down2) / 4 - half2 / 2
        _add_power(table, min(i + 2, table.shape[1] - 1), log, hurst - 1, k, k * slope, k * (slope**2 + bend))
    a = hurst * (2 * hurst - 1) / gamma
    a1 = (4 * hurst - 1 - a * gamma1) / gamma
    a2 = (4 - 2 * a1 * gamma1 - a * gamma2) / gamma
    for i in range(2, table.shape[1]):
        c, ch, chh, cz, czz, chz = table[:, i]
        terms = (a * c, a * ch + a1 * c, a * chh + 2 * a1 * ch + a2 * c, a * cz, a * czz, a * chz + a1 * cz)
        for row in range(6):
            table[row, i] = terms[row]
            table[row, 1] -= terms[row]
