"""Exact fractional Gaussian noise, by embedding its covariance in a circulant."""

import functools
import math
import numbers
from typing import Any

import numba
import numpy as np
from scipy import fft

from symssm import design
from symssm.arrays import Floats
from symssm.compiled.kernel import kernel
from symssm.errors import DataError, ModelError
from symssm.fractional.covariance import autocovariance

_BATCH = 2**15  # values transformed together: enough to fill vector lanes, and few enough to stay in cache


def fgn(n: int, hurst: float, dt: float = 1, paths: int | None = None, seed: Any = None) -> Floats:
    """The increments of fractional Brownian motion over n steps of dt, of shape (n,) or (paths, n)."""
    n, dt = design.grid(n, dt)
    if not isinstance(hurst, numbers.Real) or not 0 < float(hurst) < 1:
        raise ModelError(f"hurst must be a number strictly between 0 and 1, not {hurst!r}.")
    if paths is not None and not (isinstance(paths, numbers.Integral) and int(paths) >= 1):
        raise DataError(f"paths must be a whole number, at least 1, not {paths!r}.")
    count = 1 if paths is None else int(paths)
    if n * count > design.MOST_VALUES:
        raise DataError(f"n * paths is too large: a simulation holds at most {design.MOST_VALUES:,} values.")
    given = isinstance(seed, np.random.Generator | np.random.BitGenerator)
    rng = np.random.default_rng(seed if given else np.random.SFC64(seed))  # numpy's fastest bits
    noise = stationary_noise(n, float(hurst), dt, count, rng)
    return noise[0] if paths is None else noise


def stationary_noise(
    n: int, hurst: float, step: float, paths: int, rng: np.random.Generator, decay: float = 0.0
) -> Floats:
    """Paths of the noise that `covariance.autocovariance` describes."""
    half = fft.next_fast_len(n, real=True)
    amplitudes = step**hurst * np.sqrt(embedding(half, hurst, decay) * half)
    amplitudes[[0, -1]] *= math.sqrt(2)  # at these two frequencies only the real part counts
    noise = np.empty((paths, n))
    batch = min(paths, max(_BATCH // half, 4 if half <= 2**17 else 1))
    uniforms, spectra = np.empty((batch, 2, half + 1)), np.empty((batch, half + 1), dtype=complex)
    for rows in np.split(noise, range(batch, paths, batch)):
        _complex_normals(rng.random(out=uniforms[: len(rows)]), amplitudes, spectra.view(float))
        rows[:] = fft.irfft(spectra[: len(rows)])[:, :n]
    return noise


@functools.lru_cache(maxsize=2)
def embedding(half: int, hurst: float, decay: float = 0.0) -> Floats:
    """The eigenvalues of the circulant of size 2 * half. They are positive, but for rounding."""
    column = autocovariance(half + 1, hurst, decay)
    eigenvalues = fft.rfft(np.r_[column, column[-2:0:-1]]).real.copy()
    if eigenvalues.min() < 0:
        raise ModelError(f"A Hurst index of {hurst!r} is too near 0 or 1 for {half:,} exact steps.")
    return eigenvalues


_ATANH = 1 / np.arange(1.0, 24, 2)
_SINE = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(8)])
_COSINE = np.array([(-1) ** k / math.factorial(2 * k) for k in range(10)])
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


@numba.njit(inline="always")
def _polynomial(coefficients: Floats, x: float) -> float:
    """Horner's rule on the even and the odd terms side by side, which halves the wait for results."""
    even = odd = 0.0
    for k in range(len(coefficients) - 2, -1, -2):
        even, odd = even * (x * x) + coefficients[k], odd * (x * x) + coefficients[k + 1]
    return even + x * odd


@kernel
def _complex_normals(uniforms: Floats, amplitudes: Floats, out: Floats) -> None:
    """Box and Muller's transform. Its log and sine are written out, to full precision, so as to vectorise."""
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
