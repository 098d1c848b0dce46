"""Simulation of fractional models, and the information in a design."""

import dense_fractional as dense
import numpy as np
import pytest
from fractional_models import (
    CIR,
    CKLS,
    CURVED,
    CURVED_TRUTH,
    FORCED,
    FOU,
    NO_DRIFT,
    PAIR,
    PAIR_TRUTH,
    WELLS,
    curved_drift,
    curved_sigma,
    model,
    pair_drift,
    pair_sigma,
)
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

import symssm
from symssm.families.fractional.coefficients import Coefficients
from symssm.families.fractional.information import small_noise_information
from symssm.families.fractional.simulation import Simulator
from symssm.families.fractional.toeplitz import Toeplitz


def theta_of(each, values):
    return np.array([values[name] for name in each.parameters], dtype=float)


def paths(each, truth, count, **design):
    return np.array([each.simulate(truth, seed=seed, **design).iloc[:, 1] for seed in range(count)])


@pytest.mark.parametrize("hurst", [0.1, 0.35, 0.75])
def test_the_strong_order_is_a_half_more_than_the_hurst_index(hurst):
    theta = theta_of(CURVED, {**CURVED_TRUTH, "H": hurst})
    course, parts = (
        Simulator(CURVED.spec, theta, np.ones((1, 1)), np.ones(1), np.empty((1, 2, 0))),
        [8, 32, 128, 4096],
    )
    noise = symssm.fgn(4096, hurst, 1 / 4096, paths=150, seed=0)
    ends = np.hstack([course.follow(noise.reshape(150, 1, m, -1, 1).sum(axis=3))[:, 0] for m in parts])
    errors = np.sqrt(np.mean((ends[:, :-1] - ends[:, -1:]) ** 2, axis=0))
    assert -np.polyfit(np.log(parts[:-1]), np.log(errors), 1)[0] == pytest.approx(hurst + 0.5, abs=0.12)


def test_the_scheme_solves_the_geometric_equation():
    """Without a drift the path is sinh(asinh(x0) + eps B), however rough B is."""
    kicks = symssm.fgn(50_000, 0.1, 0.01, seed=0)
    theta = theta_of(CURVED, {"m": 0, "k": 0, "eps": 0.5, "H": 0.1})
    course = Simulator(CURVED.spec, theta, np.ones((1, 1)), np.full(50_000, 0.01), np.empty((50_000, 2, 0)))
    path = np.append(1, course.follow(kicks[None, :, None, None]))
    assert_allclose(np.diff(np.arcsinh(path)), 0.5 * kicks, atol=1e-4)


@pytest.mark.parametrize("hurst", [0.3, 0.5, 0.8])
def test_the_final_variance_without_a_drift(hurst):
    ends = paths(NO_DRIFT, {"eps": 0.2, "H": hurst}, 1200, n=20, dt=2.5)[:, -1]
    assert np.mean(ends**2) == pytest.approx(0.2**2 * 50 ** (2 * hurst), rel=0.12)


def test_uneven_times_have_the_right_covariance():
    t = np.array([0, 0.1, 0.15, 0.15, 1, 3.0])
    x = paths(NO_DRIFT, {"eps": 1, "H": 0.2}, 1200, times=t)
    assert_allclose(
        x.T @ x / len(x), (t**0.4 + t[:, None] ** 0.4 - abs(t - t[:, None]) ** 0.4) / 2, atol=0.12
    )


@pytest.mark.parametrize(("rate", "hurst"), [(2, 0.1), (30, 0.3), (5, 0.8)])
def test_a_linear_drift_is_exact_at_a_coarse_step(rate, hurst):
    x = paths(FOU, {"a": rate, "mu": 0, "eps": 1, "H": hurst}, 400, n=100, dt=0.1, x0=5)
    noise = x[:, 1:] - np.exp(-0.1 * rate) * x[:, :-1]
    white = linalg.solve_triangular(
        np.linalg.cholesky(dense.fou_covariance(100, 0.1, rate, 1, hurst)), noise.T, lower=True
    )
    assert white.var() == pytest.approx(1, abs=0.025)
    assert abs(np.mean(white[1:] * white[:-1])) < 0.02


@pytest.mark.parametrize(("each", "sigma"), [(CKLS, 0.1), (CKLS, 0.3), (CIR, 0.1), (CIR, 0.6)])
def test_a_square_root_diffusion_has_its_transitions(each, sigma):
    """By splitting if the power is a parameter, and otherwise exactly, even where it touches zero."""
    truth = dict(zip(each.parameters, [1, 0.05, sigma, 0.5], strict=False))
    r = each.simulate(truth, 5000, 0.5, x0=0.05, seed=0).iloc[:, 1].to_numpy()
    scale = sigma**2 * -np.expm1(-0.5) / 4
    levels = stats.ncx2.cdf(r[1:] / scale, 0.2 / sigma**2, r[:-1] * np.exp(-0.5) / scale)
    assert stats.kstest(levels, "uniform").pvalue > 0.01


def test_without_noise_it_follows_the_flow_with_time_and_held_inputs():
    times, u = 10 + 0.5 * np.arange(21), np.arange(21.0) % 3
    x = FORCED.simulate({"p": 2, "c": 1, "a": 1.2, "s": 0, "H": 0.3}, times=times, x0=1, inputs={"u": u}).X
    for i in range(20):
        flow = integrate.solve_ivp(
            lambda t, y, i=i: u[i] ** 2 + np.sin(t) - 1.2 * y,
            times[i : i + 2],
            [x[i]],
            rtol=1e-11,
            atol=1e-12,
        )
        assert x[i + 1] == pytest.approx(flow.y[0, -1], abs=1e-7)


def test_a_model_that_cannot_be_fitted_can_be_simulated():
    area = model("dx = dB1", "dy = x*dB1", hurst=0.4).simulate({}, 50, 0.1, seed=0)
    assert_allclose(area.y, area.x**2 / 2, atol=1e-9)


def test_a_path_that_explodes_says_when():
    with pytest.raises(symssm.ModelError, match="explodes or leaves the model's domain after t = 0.1,"):
        WELLS.simulate({"a": 0, "b": -1, "eps": 1e-9, "H": 0.4}, 50, 0.1, x0=2, seed=0)


def test_a_hopelessly_stiff_drift_is_refused():
    with pytest.raises(symssm.ModelError, match="too fast to simulate"):
        FOU.simulate({"a": 1e9, "mu": 0, "eps": 1, "H": 0.3}, 100, 1)


def test_a_design_too_long_to_hold_is_refused():
    with pytest.raises(symssm.DataError, match="n is too large"):
        CURVED.information(CURVED_TRUTH, 10**9, 0.1, x0=0)


def test_gamma_h_equals_dense():
    one = CURVED.information({**CURVED_TRUTH, "eps": 0.01}, 500, 0.004, x0=3, method="girsanov")
    expected = dense.gamma_h(curved_drift, curved_sigma, [1, 2], [3.0], 2, 0.4)
    assert_allclose(one.loc[["m", "k"], ["m", "k"]] * 1e-4, expected, rtol=1e-5)
    two = PAIR.information(PAIR_TRUTH, 100, 0.02, x0=[1, -1], method="girsanov")
    expected = dense.gamma_h(pair_drift, pair_sigma, [1, 2, 1], [1.0, -1.0], 2, [0.35, 0.45])
    assert_allclose(two.loc[["m", "k", "c"], ["m", "k", "c"]] * 0.01, expected, rtol=1e-5)


@pytest.mark.parametrize("hurst", [0.15, 0.4, 0.5])
def test_the_grids_information_tends_to_gamma_h(hurst):
    theta, x0 = theta_of(CURVED, {**CURVED_TRUTH, "H": hurst}), np.array([3.0])
    limit = small_noise_information(CURVED.spec, theta, 1, 2.0, x0)
    at, grids = Coefficients(CURVED.spec, theta, 1), []
    for n in 30, 300, 3000:  # the path is known, so this is a regression on whitened gradients
        path = 0.5 + 2.5 * np.exp(-2 * (np.arange(n) + 0.5) * 2 / n)
        gradients = at.at("drift", path[:, None])[0].slopes(range(len(theta)))
        white = Toeplitz(np.array([n]), hurst).whiten(gradients) / CURVED_TRUTH["eps"]
        grids.append(white @ white.T * (2 / n) ** (2 - 2 * hurst))
    errors = [abs(grid - limit).max() / abs(limit).max() for grid in grids]
    assert errors[0] > 4 * errors[1] > 16 * errors[2]
    assert errors[2] < 1e-3


def test_the_limit_contrast_is_the_limit_of_the_likelihood_ratio():
    truth = {**CURVED_TRUTH, "eps": 1e-4}
    other, likelihood = (
        {**truth, "m": 1.5, "k": 1.7},
        CURVED.likelihood(CURVED.simulate(truth, 2000, 1e-3, x0=3, seed=0)),
    )
    ratio = (likelihood.loglik(other) - likelihood.loglik(truth)) * 1e-8
    assert CURVED.limit_contrast(other, truth, 2000, 1e-3, x0=3) / 1e8 == pytest.approx(ratio, rel=3e-3)
    assert CURVED.limit_contrast(truth, truth, 2000, 1e-3, x0=3) == 0


def test_the_default_information_is_fishers():
    """The process starts at its mean, so all that it says about its rate comes from the noise."""
    truth, n = {"a": 1.5, "eps": 0.7, "H": 0.3}, 100

    def covariance(a, eps, hurst):
        response = np.tril(linalg.toeplitz(np.exp(-0.1 * a * np.arange(n))))
        return response @ dense.fou_covariance(n, 0.1, a, eps, hurst) @ response.T

    theta = np.array(list(truth.values()))
    slopes = [(covariance(*theta + move) - covariance(*theta - move)) / 2e-4 for move in 1e-4 * np.eye(3)]
    relative = np.linalg.solve(covariance(*theta), slopes)
    found = FOU.information({**truth, "mu": 0}, n, 0.1, x0=0).loc[list(truth), list(truth)]
    assert_allclose(found, np.einsum("aij,bji->ab", relative, relative) / 2, rtol=0.06)


def test_a_drift_with_a_jump_has_its_laplace_law():
    bang = symssm.loads('equations = "dX = -a*sign(X)*dt + s*dW"')
    path = bang.simulate({"a": 1.5, "s": 1}, n=40_000, dt=0.05, x0=0, seed=0)["X"]
    assert abs(path).mean() == pytest.approx(1 / (2 * 1.5), rel=0.06)
    quiet = bang.simulate({"a": 1.5, "s": 0}, n=4, dt=0.5, x0=1)["X"]
    assert_allclose(quiet, [1, 0.25, 0, 0, 0], atol=0.005)
