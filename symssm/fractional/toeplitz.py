"""Solves, quadratic forms and the log-determinant of a Toeplitz covariance, with exact derivatives.

With x the first column of the inverse and y = (0, x[n-1], ..., x[1]), the Gohberg-Semencul formula is
T⁻¹ = (L(x) L(x)' - L(y) L(y)') / x[0], where L(x) is the lower triangular Toeplitz matrix of x.
"""

import numpy as np
from scipy import fft

from symssm.arrays import Floats
from symssm.fractional.schur import factorise


class Toeplitz:
    """The covariance with a given first column. Series lie along the last axis of every argument."""

    def __init__(self, column: Floats) -> None:
        self.n = len(column)
        self._size = 2 * fft.next_fast_len(self.n, real=True)
        variances, predictor, _ = factorise(column)
        self.log_determinant = float(np.log(variances).sum())  # NaN unless positive definite
        self._variance = variances[-1]
        self._predictor = predictor
        self._generators = self._spectrum(np.stack([predictor, np.r_[0, predictor[:0:-1]]]))

    def solve(self, values: Floats) -> Floats:
        plus, minus = self._spectrum(self._halves(values))
        return self._series(self._generators[0] * plus - self._generators[1] * minus) / self._variance

    def gram(self, values: Floats) -> Floats:
        """The matrix of the forms values[i]' T⁻¹ values[j], each summed over its series."""
        plus, minus = self._halves(values).reshape(2, len(values), -1)
        return (plus @ plus.T - minus @ minus.T) / self._variance

    def multiply(self, column: Floats, values: Floats) -> Floats:
        """The product with another symmetric Toeplitz matrix of this size."""
        return self._series((2 * self._spectrum(column).real - column[..., :1]) * self._spectrum(values))

    def lagged_products(self, values: Floats) -> Floats:
        """The sums along each pair of diagonals of values values', over all series."""
        spectrum = np.atleast_2d(self._spectrum(values))
        return _both_sides(self._series((spectrum.real**2 + spectrum.imag**2).sum(axis=0)))

    def inverse_diagonals(self, slopes: Floats) -> tuple[Floats, Floats]:
        """The sums along the diagonals of T⁻¹, and their derivatives as the column moves by each slope.

        The derivative of the log-determinant is the product of those sums with the column's.
        """
        x = self._predictor
        moves = -self.solve(self.multiply(slopes, x))
        ramp = self.n / 2 - np.arange(self.n)
        vectors = np.vstack([x, moves])
        plain, ramped = self._spectrum(np.stack([vectors, vectors * ramp]))
        # Diagonal k of the inverse sums to Σ (n - k - 2j) x[j] x[j + k], over the last variance.
        sums = _both_sides(self._series(ramped[0].conj() * plain + plain[0].conj() * ramped))
        mirrored = _both_sides(self._series(ramped[1:].conj() * plain[0] + plain[1:].conj() * ramped[0]))
        return sums[0] / self._variance, (sums[1:] + mirrored - moves[:, :1] * sums[0]) / self._variance

    def _halves(self, values: Floats) -> Floats:
        """L(x)' values and L(y)' values, for x scaled to start with 1."""
        generators = self._generators.conj().reshape(2, *(1,) * (values.ndim - 1), -1)
        return self._series(generators * self._spectrum(values))

    def _spectrum(self, values: Floats) -> np.ndarray:
        return fft.rfft(values, self._size)

    def _series(self, spectrum: np.ndarray) -> Floats:
        return fft.irfft(spectrum, self._size)[..., : self.n]


def _both_sides(sums: Floats) -> Floats:
    sums[..., 1:] *= 2
    return sums
