"""Autocovariances, Toeplitz algebra and exact fractional noise."""

import dense_fractional as dense
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, linalg, stats

import symssm
from symssm.families.fractional import noise
from symssm.families.fractional.covariance import autocovariance, exponentials, step_factors
from symssm.families.fractional.noise import _complex_normals, embedding
from symssm.families.fractional.toeplitz import Toeplitz


def textbook(lag, hurst):
    with mpmath.workdps(50):
        power = 2 * mpmath.mpf(hurst)
        return float(((lag + 1) ** power + abs(lag - 1) ** power) / 2 - lag**power)


@pytest.mark.parametrize(("n", "hurst"), [(16, 0.95), (1024, 0.99), (2**20, 0.99), (2**20, 0.02)])
def test_the_embedding_is_positive_and_has_the_right_covariance(n, hurst):
    eigenvalues, lags = embedding(n, 1, hurst)[:, 0], [0, 1, 2, 3, 10, n // 2, n - 1]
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


def summed(n, hurst, decay, lags):
    """The table of derivatives at some lags, from the exponentials."""
    poles, table = exponentials(n, hurst, decay)
    return np.column_stack([table[:, 1:] @ poles ** (lag - 1) if lag else table[:, 0] for lag in lags])


@pytest.mark.parametrize("n", [3, 100, 4095, 10**6, 10**8])
@pytest.mark.parametrize("hurst", [0.01, 0.3, 0.7, 0.9999])
def test_the_exponentials_add_up_to_the_covariance(n, hurst):
    lags = [0, *np.geomspace(1, n - 1, 40).astype(int).tolist()]
    expected = [textbook(lag, hurst) for lag in lags]
    assert_allclose(summed(n, hurst, 0, lags)[0], expected, rtol=5e-10 + 1e-16 * n)


@pytest.mark.parametrize(("hurst", "decay"), [(0.1, 0.0), (0.5, 0.19), (0.5, 0.21), (0.8, -2), (0.3, 6)])
def test_derivatives_of_the_covariance(hurst, decay):
    table, step = summed(50, hurst, decay, range(50)), 1e-5
    by_hurst, by_decay = (
        (summed(50, hurst + a, decay + b, range(50)) - summed(50, hurst - a, decay - b, range(50)))
        / (2 * step)
        for a, b in step * np.eye(2)
    )
    assert_allclose(table[0], autocovariance(50, hurst, decay), rtol=1e-9, atol=1e-14)
    assert_allclose(table[1:], [by_hurst[0], by_hurst[1], by_decay[0], by_decay[3], by_decay[1]], atol=1e-7)
    moved = (np.array(step_factors(decay + step)) - step_factors(decay - step)) / (2 * step)
    assert_allclose(np.array(step_factors(decay))[:, 1:], moved[:, :2], atol=1e-8)


@pytest.mark.parametrize("counts", [[1], [2], [64], [1025], [129, 128, 70, *[7] * 20, 1]])
def test_toeplitz_algebra_equals_dense(counts):
    column, *slopes = summed(counts[0], 0.15, 0.3, range(counts[0]))
    full, by_hurst, by_hurst2, by_decay, by_decay2, by_both = (
        linalg.block_diag(*(linalg.toeplitz(row[:n]) for n in counts)) for row in (column, *slopes)
    )
    matrix, values = (
        Toeplitz(np.array(counts), 0.15, 0.3),
        np.random.default_rng(0).standard_normal((2, len(full))),
    )
    root, inverse = np.linalg.cholesky(full), np.linalg.inv(full)
    assert_allclose(matrix.spreads(), root.diagonal(), rtol=1e-12)
    assert_allclose(matrix.whiten(values), linalg.solve_triangular(root, values.T, lower=True).T, atol=1e-11)
    assert_allclose(matrix.solve(matrix.whiten(values[0])), inverse @ values[0], atol=1e-10)
    jets = np.array(
        [[full, by_hurst, by_decay], [by_hurst, by_hurst2, by_both], [by_decay, by_both, by_decay2]]
    )
    moved, form = matrix.products(values[0])
    assert_allclose(moved, jets[0, 1:] @ values[0], atol=1e-11)
    assert_allclose(form, jets @ values[0] @ values[0], rtol=1e-10)
    expected, relative = np.einsum("ij,abij->ab", inverse, jets), inverse @ jets[0, 1:]
    expected[0, 0] = 2 * np.log(root.diagonal()).sum()
    expected[1:, 1:] -= np.einsum("aij,bji->ab", relative, relative)
    assert_allclose(matrix.log_determinant(True, True), expected, rtol=1e-9)


@pytest.mark.parametrize(("hurst", "decay"), [(0.1, 0.2), (0.4, 0.0), (0.8, 1.0)])
def test_a_long_log_determinant_has_the_derivatives_of_its_value(hurst, decay):
    counts, step = np.array([150_000, 70_000]), 1e-4
    jet = Toeplitz(counts, hurst, decay).log_determinant(True, True)
    for a, b in step * np.eye(2):
        up, down = (
            Toeplitz(counts, hurst + x * a, decay + x * b).log_determinant(False, False) for x in (1, -1)
        )
        which = 1 if a else 2
        assert jet[0, which] == pytest.approx((up - down)[0, 0] / (2 * step), rel=1e-6, abs=0.01)
        assert jet[which, which] == pytest.approx((up + down - 2 * jet)[0, 0] / step**2, rel=1e-3, abs=50)


def test_the_written_out_transform_is_box_and_mullers():
    uniforms, normals = np.random.default_rng(0).random((1, 2, 5000)), np.empty((1, 5000), dtype=complex)
    uniforms[0, :, :2] = 0, 1 - 2**-53
    expected = np.sqrt(-2 * np.log1p(-uniforms[0, 0])) * np.exp(2j * np.pi * (uniforms[0, 1] - 0.5))
    _complex_normals(uniforms, np.ones(5000), normals.view(float))
    assert_allclose(normals[0], expected, rtol=1e-14)


@pytest.mark.parametrize(("n", "hurst"), [(1, 0.3), (2, 0.1), (7, 0.5), (16, 0.95)])
def test_noise_is_gaussian_with_the_right_covariance_and_independent_paths(n, hurst):
    paths = symssm.fgn(n, hurst, dt=0.3, paths=100_000, seed=1)
    white = np.linalg.solve(np.linalg.cholesky(dense.fgn_covariance(hurst, n, 0.3)), paths.T).T
    pairs = white.reshape(-1, 2 * n)
    assert_allclose(pairs.T @ pairs / len(pairs), np.eye(2 * n), atol=0.025)
    assert stats.kstest(white[:, -1], "norm").pvalue > 1e-3


def test_a_long_path_made_as_a_table_has_the_same_law(monkeypatch):
    monkeypatch.setattr(noise, "_LONG", 10)
    paths = symssm.fgn(70, 0.2, paths=4000, seed=1)
    white = np.linalg.solve(np.linalg.cholesky(dense.fgn_covariance(0.2, 70, 1)), paths.T)
    assert_allclose(white @ white.T / 4000, np.eye(70), atol=0.08)
    assert white.var() == pytest.approx(1, abs=0.01)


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
