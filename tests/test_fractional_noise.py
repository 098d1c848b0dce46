"""Autocovariances, Toeplitz algebra and exact fractional noise."""

import dense_fractional as dense
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, linalg, stats

import symssm
from symssm.fractional.covariance import autocovariance, autocovariance_table, step_factors
from symssm.fractional.noise import _complex_normals, embedding
from symssm.fractional.schur import whiten
from symssm.fractional.toeplitz import Toeplitz


def textbook(lag, hurst):
    with mpmath.workdps(50):
        power = 2 * mpmath.mpf(hurst)
        return float(((lag + 1) ** power + abs(lag - 1) ** power) / 2 - lag**power)


@pytest.mark.parametrize(("n", "hurst"), [(16, 0.95), (1024, 0.99), (2**20, 0.99), (2**20, 0.02)])
def test_the_embedding_is_positive_and_has_the_right_covariance(n, hurst):
    eigenvalues, lags = embedding(n, hurst), [0, 1, 2, 3, 10, n // 2, n - 1]
    expected = [textbook(lag, hurst) for lag in lags]
    assert eigenvalues.min() > 0
    assert_allclose(autocovariance(n, hurst)[lags], expected, rtol=1e-13)
    assert_allclose(fft.irfft(eigenvalues)[lags], expected, rtol=0, atol=1e-13)
    curvature = np.diff(symssm.fgn(n, hurst, paths=max(1, 2**16 // n), seed=0))
    assert curvature.var() == pytest.approx(2 - 2 * expected[1], rel=0.03)


@pytest.mark.parametrize(("hurst", "decay"), [(0.1, 0.2), (0.45, 3), (0.9, 0.06), (0.3, 40)])
def test_the_decaying_noise_has_the_covariance_of_the_stationary_process(hurst, decay):
    expected = dense.fou_covariance(30, 1, decay, 1, hurst)[0] * (decay / np.expm1(-decay)) ** 2
    assert_allclose(autocovariance(30, hurst, decay), expected, rtol=0, atol=1e-9 * expected[0])


@pytest.mark.parametrize(("hurst", "decay"), [(0.1, 0.0), (0.5, 0.19), (0.5, 0.21), (0.8, -2), (0.3, 6)])
def test_derivatives_of_the_covariance(hurst, decay):
    table, step = autocovariance_table(50, hurst, decay), 1e-5
    by_hurst, by_decay = (
        (autocovariance_table(50, hurst + a, decay + b) - autocovariance_table(50, hurst - a, decay - b))
        / (2 * step)
        for a, b in step * np.eye(2)
    )
    assert_allclose(table[1:], [by_hurst[0], by_hurst[1], by_decay[0], by_decay[3], by_decay[1]], atol=1e-7)
    moved = (np.array(step_factors(decay + step)) - step_factors(decay - step)) / (2 * step)
    assert_allclose(np.array(step_factors(decay))[:, 1:], moved[:, :2], atol=1e-8)


@pytest.mark.parametrize("n", [1, 2, 7, 1025, 2311])
def test_toeplitz_algebra_equals_dense(n):
    column, slope, *_ = autocovariance_table(n, 0.15, 0.3)
    matrix, values = Toeplitz(column), np.random.default_rng(n).standard_normal((2, n))
    root = np.linalg.cholesky(linalg.toeplitz(column))
    white = linalg.solve_triangular(root, values.T, lower=True).T
    assert matrix.log_determinant == pytest.approx(2 * np.log(root.diagonal()).sum(), rel=1e-12)
    assert_allclose(whiten(column, values), white, atol=1e-11)
    assert_allclose(matrix.solve(values), linalg.cho_solve((root, True), values.T).T, atol=1e-10)
    assert_allclose(matrix.gram(values), white @ white.T, rtol=1e-9)
    product = linalg.cho_solve((root, True), linalg.toeplitz(slope))
    sums, moved = matrix.inverse_diagonals(slope[None])
    assert_allclose(
        [sums @ slope, moved[0] @ slope], [product.trace(), -np.sum(product * product.T)], rtol=1e-9
    )


def test_the_written_out_transform_is_box_and_mullers():
    uniforms, normals = np.random.default_rng(0).random((1, 2, 5000)), np.empty((1, 5000), dtype=complex)
    uniforms[0, :, :2] = 0, 1 - 2**-53
    expected = np.sqrt(-2 * np.log1p(-uniforms[0, 0])) * np.exp(2j * np.pi * (uniforms[0, 1] - 0.5))
    _complex_normals(uniforms, np.ones(5000), normals.view(float))
    assert_allclose(normals[0], expected, rtol=1e-14)


@pytest.mark.parametrize(("n", "hurst"), [(1, 0.3), (2, 0.1), (7, 0.5), (16, 0.95)])
def test_noise_is_gaussian_with_the_right_covariance_and_independent_paths(n, hurst):
    noise = symssm.fgn(n, hurst, dt=0.3, paths=100_000, seed=1)
    white = np.linalg.solve(np.linalg.cholesky(dense.fgn_covariance(hurst, n, 0.3)), noise.T).T
    pairs = white.reshape(-1, 2 * n)
    assert_allclose(pairs.T @ pairs / len(pairs), np.eye(2 * n), atol=0.025)
    assert stats.kstest(white[:, -1], "norm").pvalue > 1e-3


def test_a_seed_repeats_and_more_paths_extend_it():
    one = symssm.fgn(100, 0.3, seed=4)
    assert one.shape == (100,)
    assert_array_equal(one, symssm.fgn(100, 0.3, seed=4))
    assert_allclose(one, symssm.fgn(100, 0.3, paths=9, seed=4)[0], atol=1e-14)


@pytest.mark.parametrize(
    "arguments",
    [(0, 0.5), (2.5, 0.5), (9, 1), (9, 0.0), (9, np.nan), (9, 0.5, -1), (9, 0.5, 1, 0), (10**12, 0.5)],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises((symssm.DataError, symssm.ModelError)):
        symssm.fgn(*arguments)
