"""Fits of fractional models: their accuracy, their cautions, and what follows from them."""

import runpy
from pathlib import Path

import dense_fractional as dense
import numpy as np
import pandas as pd
import pytest
from fractional_models import (
    CKLS,
    CURVED,
    CURVED_TRUTH,
    FOU,
    FOU_TRUTH,
    NO_DRIFT,
    TURNING,
    WELLS,
    assert_exact_derivatives,
    model,
    standardised,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, signal

import symssm
from symssm.data.times import Times
from symssm.families.fractional.states import laws

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
STUDIES = runpy.run_path(str(BENCHMARKS / "fractional_coverage.py"))


def forecast(likelihood, theta, times, inputs):
    found = laws(
        likelihood, theta, Times.among(likelihood.data, times, np.zeros(len(times), int), inputs), True
    )
    return found.means, np.sqrt(found.covs.diagonal(axis1=1, axis2=2))


@pytest.mark.parametrize(("length", "time", "offset"), [(1e-8, 3e7, 0), (1e8, 1e-3, 0), (1, 1, 1e7)])
def test_a_fit_does_not_depend_on_units(length, time, offset):
    x = FOU.simulate(FOU_TRUTH, 3000, 0.05, seed=0).X.to_numpy()
    plain, other = FOU.fit(x, dt=0.05).params, FOU.fit(length * x + offset, dt=0.05 * time)
    a, mu, eps, hurst = other.params[["a", "mu", "eps", "H"]]
    assert other.converged
    assert_allclose(
        [a * time, (mu - offset) / length, eps * time**hurst / length, hurst], plain[list(FOU_TRUTH)], 1e-4
    )


def assert_finds_the_maximum(each, truth, data):
    fit = each.fit(data)
    assert fit.converged
    assert fit.loglik >= fit.likelihood.maximum(truth, restarts=False).value - 1e-5
    return fit


@pytest.mark.parametrize(
    ("equation", "truth", "x0", "dt"),
    [
        ("dX = r*X*(1 - X/K)*dt + s*X*dB", {"r": 2e-3, "K": 4e6, "s": 2e-3, "H": 0.7}, 1e5, 10),
        ("dX = (X - X^3/K^2)/tau*dt + s*dB", {"K": 2e7, "tau": 5e-4, "s": 9e7, "H": 0.3}, 2e7, 1e-5),
        ("dX = -a*X*dt + exp(b + X/L)*dW", {"a": 0.05, "b": -10, "L": 2e-3}, 0, 1),
        (
            "dX = (f - A*sin(k*X))*dt + s*dB",
            {"f": 4.4e4, "A": 6e4, "k": 4.6e-4, "s": 2700, "H": 0.2},
            1e4,
            0.005,
        ),
    ],
)
def test_no_start_values_are_needed(equation, truth, x0, dt):
    each = model(equation)
    assert_finds_the_maximum(each, truth, each.simulate(truth, 1500, dt, x0=x0, seed=0))


@pytest.mark.parametrize("unit", [1e8, 1e11])
def test_the_first_guess_is_regressed_exactly_in_huge_units(unit):
    """From coefficients near 1, rounding swamps the first regression, whose residuals then look smooth."""
    wells = model("dX = (a*X - c*X^3)*dt + e*dB")
    truth = {"a": 3e-5, "c": 5e-5 / unit**2, "e": 0.03 * unit, "H": 0.2}
    for seed in range(4):
        likelihood = wells.likelihood(wells.simulate(truth, 1000, 1400, x0=unit, seed=seed))
        assert next(likelihood.guesses({}))[-1] < 0.35


def test_two_time_constants_that_nearly_swap_are_told_apart(monkeypatch):
    """On this draw the swapped pair is a maximum too, which is lower by 11."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    survey = runpy.run_path(str(BENCHMARKS / "fractional_reliability.py"))
    each, draw = survey["prepared"]("fading push", 22, 0)
    truth, data, *_ = draw(np.random.default_rng([0, 22, 8]))
    assert_finds_the_maximum(each, truth, data)


@pytest.mark.parametrize("origin", [0, 40])
def test_unknown_frequencies_are_found(origin):
    """One has a phase of its own. The other's follows from its frequency, finely if time starts late."""
    forced = model("dX = (A*sin(w*t) + C*cos(2*pi*t/P + f) - X/tau)*dt + s*dB")
    truth = {"A": 3e-3, "w": 250, "C": 4e-3, "P": 0.004, "f": 2, "tau": 0.01, "s": 3e-5, "H": 0.3}
    assert_finds_the_maximum(
        forced, truth, forced.simulate(truth, times=origin + 2e-4 * np.arange(1500), seed=0)
    )


@pytest.mark.parametrize("row", [1, 1_100, 17_777, 20_000])
def test_the_subsample_of_a_long_record_holds_its_extremes(row):
    """A brief dip decides for which s and r the noise keeps its sign."""
    x = signal.lfilter([0.03], [1, -0.99], np.random.default_rng(0).standard_normal(20_001))
    x[row], x[5_555] = -2, 2
    (subsample,) = model("dX = -a*X*dt + (s + r*X)*dB").likelihood(x, dt=0.01).subsamples()
    assert len(subsample.steps) < len(x) / 4
    assert (subsample.steps.after.min(), subsample.steps.after.max()) == (-2, 2)


def test_an_unknown_threshold_is_estimated():
    kinked = model("dX = (f - a*X - c*max(X - d, 0))*dt + s*dW")
    truth = {"f": 0.5, "a": 0.7, "c": 4, "d": 0.4, "s": 1}
    data = kinked.simulate(truth, 3000, 0.05, seed=0)
    assert abs(standardised(assert_finds_the_maximum(kinked, truth, data), truth)).max() < 3
    assert_exact_derivatives(kinked.likelihood(data[:300]), truth)


def test_the_power_in_sigma_is_estimated():
    truth = {"k": 1, "m": 0.05, "s": 0.5, "g": 0.9}
    fit = CKLS.fit(CKLS.simulate(truth, 3000, 0.02, x0=0.05, seed=0))
    assert abs(standardised(fit, truth)).max() < 3
    assert fit.stderr["g"] < 0.05


@pytest.mark.parametrize("hurst", [0.1, 0.5, 0.9])
def test_the_hurst_index_is_unbiased_and_covered(hurst):
    fits = [NO_DRIFT.fit(x, dt=1, values="increment") for x in symssm.fgn(2048, hurst, paths=100, seed=0)]
    misses, errors = np.array([(fit.params["H"] - hurst, fit.stderr["H"]) for fit in fits]).T
    assert abs(misses.mean()) < 0.005
    assert np.mean(abs(misses) < 1.96 * errors) >= 0.89


@pytest.mark.parametrize("hurst", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("each", [NO_DRIFT, FOU])
def test_increments_passed_as_levels_are_named(each, hurst):
    noise = symssm.fgn(2048, hurst, seed=0)
    assert any("values='increment'" in text for text in each.fit(noise, dt=1).warnings)
    assert not any("increment" in text for text in each.fit(noise.cumsum(), dt=1).warnings)


def test_levels_passed_as_increments_are_named():
    fit = NO_DRIFT.fit(symssm.fgn(500, 0.5, seed=0).cumsum(), dt=1, values="increment")
    assert any("data are levels" in text for text in fit.warnings)


def test_the_default_is_unbiased_where_the_trapezoid_is_not():
    """Very rough noise at a coarse step, on paths from a scheme that symssm does not use."""
    errors = {"trapezoid": [], "linearised": []}
    for seed in range(40):
        kicks = 0.5 * symssm.fgn(32_000, 0.1, 0.1 / 32, seed=seed)
        x = np.sinh(STUDIES["heun"](STUDIES["one_state"], np.arcsinh(3), 0.1 / 32, kicks)[::32])
        for method, found in errors.items():
            likelihood = CURVED.likelihood(x, method, {"H": 0.1, "eps": 0.5}, dt=0.1)
            optimum, k = likelihood.maximum({}), CURVED.parameters.index("k")
            found.append(
                (optimum.theta[k] - 2) / np.sqrt(np.linalg.inv(-likelihood.hessian(optimum.theta))[k, k])
            )
    assert np.mean(errors["trapezoid"]) < -1.5
    assert abs(np.mean(errors["linearised"])) < 0.4
    assert np.mean(np.abs(errors["linearised"]) < 1.96) >= 0.9


def test_the_papers_theorem_holds_for_two_states():
    table = STUDIES["theorem"](60, n=1000)
    assert np.all(abs(table["mean"]) < 0.45 * table["predicted sd"])
    assert_allclose(table["sd"], table["predicted sd"], rtol=0.27)


def test_coupled_states_at_a_coarse_step_are_corrected_by_simulation():
    truth = {"a": 1, "b": 2, "s": 0.5, "H": 0.1}
    data = TURNING.simulate(truth, 1000, 0.1, seed=0)
    fit = TURNING.fit(data, fixed={"H": 0.1})
    b = fit.likelihood.parameters.index("b")
    assert fit.maximum["b"] < 2 - 3 * np.sqrt(np.linalg.inv(-fit.likelihood.hessian(fit.maximum))[b, b])
    assert abs(standardised(fit, truth)).max() < 2.5
    assert fit.loglik == pytest.approx(fit.likelihood.loglik(fit.maximum), rel=1e-14)
    assert fit.loglik > fit.likelihood.loglik(fit.params)
    assert any(f"b = {fit.maximum['b']:.6g}" in text for text in fit.warnings)
    assert_array_equal(fit.params, TURNING.fit(data, fixed={"H": 0.1}).params)


def test_a_panel_of_unequal_series_is_corrected_too():
    truth = {"a": 1, "b": 2, "s": 0.5, "H": 0.1}
    series = (TURNING.simulate(truth, 20 + 9 * i, 0.1, seed=i).assign(id=i) for i in range(16))
    fit = TURNING.fit(pd.concat(series), series="id", fixed={"H": 0.1})
    assert fit.maximum["b"] < fit.params["b"] - 2 * fit.stderr["b"]
    assert abs(standardised(fit, truth)).max() < 2.5


def test_small_noise_at_a_coarse_step_is_corrected_along_the_flow():
    truth = {"a": 1, "b": 1, "eps": 5e-4, "H": 0.4}
    fit = WELLS.fit(WELLS.simulate(truth, 300, 0.03, x0=2.5, seed=0))
    assert abs(fit.maximum["b"] - 1) > 10 * fit.stderr["b"]
    assert abs(standardised(fit, truth)).max() < 3


def test_a_fine_step_and_the_named_rules_are_left_alone():
    truth = {"a": 1, "b": 1, "eps": 5e-4, "H": 0.4}
    for dt, method in (1e-3, None), (0.03, "trapezoid"):
        fit = WELLS.fit(WELLS.simulate(truth, 300, dt, x0=1.5, seed=0), method)
        assert_array_equal(fit.params, fit.maximum)


def test_the_papers_processes_make_up_its_likelihood():
    data = CURVED.simulate(CURVED_TRUTH, 400, 0.01, x0=3, seed=0)
    fit = CURVED.fit(data, "girsanov", fixed={"H": 0.4, "eps": 0.5})
    y, z, q = (fit.processes()[name, "dB"].to_numpy() for name in "YZQ")
    assert_allclose(y, (np.arcsinh(data.X) - np.arcsinh(3)) / 0.5, atol=1e-12)
    ratio = fit.loglik - fit.likelihood.loglik({"m": 0, "k": 0})
    assert q[:-1] @ np.diff(z) - q[:-1] @ q[:-1] * 0.01 / 2 == pytest.approx(ratio, rel=1e-9)


def test_q_tends_to_the_papers_fractional_integral():
    data = CURVED.simulate({**CURVED_TRUTH, "eps": 1e-6}, 4000, 5e-4, x0=3, seed=0)
    fit = CURVED.fit(data, "girsanov", fixed={"H": 0.4, "eps": 1e-6})

    def drift(t):
        x = 0.5 + 2.5 * np.exp(-2 * t)
        return (1 - 2 * x) / np.sqrt(1 + x * x)

    assert fit.processes()["Q", "dB"].iloc[2000] * 1e-6 == pytest.approx(
        dense.q_function(drift, 0.4, 1), rel=0.01
    )


@pytest.mark.parametrize(("rate", "hurst"), [(1.5, 0.2), (0.6, 0.85), (60, 0.3), (1.5, 0.5)])
def test_innovations_and_forecasts_equal_dense_conditioning(rate, hurst):
    truth, n, ahead = {**FOU_TRUTH, "a": rate, "H": hurst}, 80, 12
    x = FOU.simulate(truth, n, 0.1, seed=0).X.to_numpy()
    decay = np.exp(-rate * 0.1)
    response = np.tril(linalg.toeplitz(decay ** np.arange(n + ahead)))
    root = response @ np.linalg.cholesky(dense.fou_covariance(n + ahead, 0.1, rate, 0.7, hurst))
    mean = 3 + (x[0] - 3) * decay ** np.arange(1, n + ahead + 1)
    white = linalg.solve_triangular(root[:n, :n], x[1:] - mean[:n], lower=True)
    likelihood = FOU.likelihood(x, fixed={"H": hurst}, dt=0.1)
    theta, wanted = likelihood.complete(truth), np.array([0, 1, 4, 11])
    assert_allclose(likelihood.innovations(theta)[0], white, atol=1e-8)
    centre, sd = forecast(likelihood, theta, 0.1 * (n + 1 + wanted), np.empty((4, 0)))
    assert_allclose(centre[:, 0], (mean[n:] + root[n:, :n] @ white)[wanted], rtol=1e-7)
    assert_allclose(sd[:, 0], np.linalg.norm(root[n:, n:], axis=1)[wanted], rtol=1e-6)


def test_a_forecast_of_coupled_states_has_the_known_moments():
    """At H = 1/2 but not fixed there, the forecast is that of a Markov process by the fractional route."""
    truth, h = {"a": 1, "b": 2, "s": 0.5, "H": 0.5}, 0.02
    likelihood, t = TURNING.likelihood({"x": [0.3, 1.0], "y": [0.2, -1.0]}, dt=h), h * np.array([1, 10, 80])
    mean, sd = forecast(likelihood, likelihood.complete(truth), h + t, np.empty((3, 0)))
    assert_allclose(mean @ [1, 1j], (1 - 1j) * np.exp(-(1 + 2j) * t), rtol=1e-6)
    assert_allclose(sd.T, [0.5 * np.sqrt(-np.expm1(-2 * t) / 2)] * 2, rtol=1e-3)


def test_a_nonlinear_forecast_has_the_known_moments():
    """With a power of 1/2 the model is a square-root diffusion, but is not known to be."""
    likelihood, t = CKLS.likelihood(np.array([0.05, 0.08, 0.1]), dt=0.1), np.array([0.1, 1.0, 5.0])
    mean, sd = forecast(likelihood, np.array([0.8, 0.05, 0.12, 0.5]), 0.2 + t, np.empty((3, 0)))
    decay = np.exp(-0.8 * t)
    assert_allclose(mean[:, 0], 0.05 + 0.05 * decay, rtol=0.01)
    assert_allclose(
        sd[:, 0] ** 2, 0.12**2 / 0.8 * (1 - decay) * (0.1 * decay + 0.025 * (1 - decay)), rtol=0.1
    )


def test_a_nonlinear_forecast_remembers_the_past():
    """Without a drift, asinh(X) is fractional Brownian motion, so X has the moments of a sinh."""
    noise = 0.5 * symssm.fgn(60, 0.85, 0.1, seed=3)
    x, covariance = np.sinh(np.r_[0, noise.cumsum()]), 0.25 * dense.fgn_covariance(0.85, 70, 0.1)
    weights = np.linalg.solve(covariance[:60, :60], covariance[:60, 60:].sum(axis=1))
    centre = noise.sum() + weights @ noise
    variance = covariance[60:, 60:].sum() - weights @ covariance[:60, 60:].sum(axis=1)
    likelihood = CURVED.likelihood(x, dt=0.1)
    theta = likelihood.complete({"m": 0, "k": 0, "eps": 0.5, "H": 0.85})
    mean, sd = forecast(likelihood, theta, np.array([7.0]), np.empty((1, 0)))
    expected = np.sinh(centre) * np.exp(variance / 2)
    assert mean[0, 0] == pytest.approx(expected, rel=0.01)
    assert sd[0, 0] ** 2 == pytest.approx(
        (np.cosh(2 * centre) * np.exp(2 * variance) - 1) / 2 - expected**2, rel=0.1
    )
