"""Exact fractional Gaussian noise, by the Davies-Harte embedding of its covariance in a circulant."""

import functools
import math
import numbers
from typing import Any

import numpy as np
import scipy  # its subpackages load on first use

from symssm import design
from symssm.compiled.kernel import helper, kernel
from symssm.families.fractional.covariance import autocovariance
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

_BATCH = 2**15  # values transformed together: enough to fill vector lanes, and few enough to stay in cache
_LONG, _ROWS = 2**16, 32  # a longer transform is a third quicker as those of a table's rows and columns
_ROOM = 10  # the values that one path needs in passing, for each of its own


def fgn(n: int, hurst: float, dt: float = 1, paths: int | None = None, seed: Any = None) -> Floats:
    """The increments of fractional Brownian motion over n steps of dt, of shape (n,) or (paths, n)."""
    n, dt = design.grid(n, dt)
    if not isinstance(hurst, numbers.Real) or not 0 < float(hurst) < 1:
        raise ModelError(f"hurst must be a number strictly between 0 and 1, not {hurst!r}.")
    count = 1 if paths is None else design.whole_number(paths, "paths", design.MOST_VALUES)
    if n * (count + _ROOM) > design.MOST_VALUES:
        raise DataError(
            f"n or paths is too large: n * (paths + {_ROOM}) may be at most {design.MOST_VALUES:,}."
        )
    given = isinstance(seed, np.random.Generator | np.random.BitGenerator)
    rng = np.random.default_rng(seed if given else np.random.SFC64(seed))  # numpy's fastest bits
    noise = stationary_noise(n, float(hurst), dt, count, rng)
    return noise[0] if paths is None else noise


def stationary_noise(
    n: int, hurst: float, step: float, paths: int, rng: np.random.Generator, decay: float = 0.0
) -> Floats:
    """Paths of the noise that `covariance.autocovariance` describes."""
    columns = 1 if n <= _LONG else scipy.fft.next_fast_len(-(-n // _ROWS))
    rows = scipy.fft.next_fast_len(n, real=True) if columns == 1 else _ROWS
    amplitudes = step**hurst * np.sqrt(embedding(rows, columns, hurst, decay) * (rows * columns))
    amplitudes[[0, -1]] *= math.sqrt(2)  # in these two rows only the real part counts
    noise = np.empty((paths, n))
    batch = min(paths, max(_BATCH // n, 4) if columns == 1 else 1)
    uniforms, spectra = (
        np.empty((batch, 2, amplitudes.size)),
        np.empty((batch, amplitudes.size), dtype=complex),
    )
    for start in range(0, paths, batch):
        count = min(batch, paths - start)
        _complex_normals(rng.random(out=uniforms[:count]), amplitudes.ravel(), spectra.view(float))
        table = spectra[:count].reshape(count, rows + 1, columns)
        if columns > 1:
            table = _twiddled(scipy.fft.ifft(table, overwrite_x=True), 1)
        noise[start : start + count] = scipy.fft.irfft(table, axis=1).reshape(count, -1)[:, :n]
    return noise


@functools.lru_cache(maxsize=2)
def embedding(rows: int, columns: int, hurst: float, decay: float = 0.0) -> Floats:
    """The eigenvalues of the circulant of size 2 * rows * columns, which are positive but for rounding.

    Entry [j, k] is that of frequency j + 2 * rows * k, for j up to `rows`. The others mirror these.
    """
    column = autocovariance(rows * columns + 1, hurst, decay)
    table = scipy.fft.rfft(np.concatenate([column, column[-2:0:-1]]).reshape(2 * rows, columns), axis=0)
    eigenvalues = (
        scipy.fft.fft(_twiddled(table, -1), overwrite_x=True) if columns > 1 else table
    ).real.copy()
    if eigenvalues.min() < 0:
        raise ModelError(f"A Hurst index of {hurst!r} is too near 0 or 1 for {rows * columns:,} exact steps.")
    return eigenvalues


def _twiddled(table: np.ndarray, sign: int) -> np.ndarray:
    """What joins transforms of a table's rows and of its columns into one long transform."""
    rows, columns = table.shape[-2] - 1, table.shape[-1]
    turn = np.exp(np.arange(columns) * (sign * 1j * math.pi / (rows * columns)))
    factors = turn.copy()
    for row in range(1, rows + 1):
        table[..., row, :] *= factors
        factors *= turn
    return table


_ATANH = 1 / np.arange(1.0, 24, 2)
_SINE = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(8)])
_COSINE = np.array([(-1) ** k / math.factorial(2 * k) for k in range(10)])
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


@helper(inline="always")
def _polynomial(coefficients: Floats, x: float) -> float:
    """Horner's rule on the even and the odd terms side by side, which halves the wait for results."""
    even = odd = 0.0
    for k in range(len(coefficients) - 2, -1, -2):
        even, odd = even * (x * x) + coefficients[k], odd * (x * x) + coefficients[k + 1]
    return even + x * odd


@kernel
def _complex_normals(uniforms: Floats, amplitudes: Floats, out: Floats) -> None:
    """The Box-Muller transform. Its log and sine are written out, to full precision, so as to vectorise.

    That makes it three times as fast as numpy's normals.
    """
    for path in range(len(uniforms)):
        radial, angular, pairs = uniforms[path, 0], uniforms[path, 1], out[path]
        for k in range(len(amplitudes)):
            bits = np.float64(1 - radial[k]).view(np.int64)
            exponent = (bits - _ROOT_HALF) >> 52
            mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
            ratio = (mantissa - 1) / (mantissa + 1)
            radial[k] = np.int32(exponent) * math.log(2) + 2 * ratio * _polynomial(_ATANH, ratio * ratio)
        for k in range(len(amplitudes)):
            quarter, radius = (angular[k] - 0.5) * (math.pi / 2), amplitudes[k] * math.sqrt(-2 * radial[k])
            sine, cosine = quarter * _polynomial(_SINE, quarter**2), _polynomial(_COSINE, quarter**2)
            sine, cosine = 2 * sine * cosine, 1 - 2 * sine * sine
            pairs[2 * k], pairs[2 * k + 1] = radius * (1 - 2 * sine * sine), radius * 2 * sine * cosine
