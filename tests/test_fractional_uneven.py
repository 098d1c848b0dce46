"""Fully seen fractional models at uneven times and over blank rows, against dense Gaussian algebra."""

import re

import dense_fractional as dense
import numpy as np
import pandas as pd
import pytest
from fractional_models import (
    CIR,
    CURVED,
    CURVED_TRUTH,
    FORCED,
    FOU,
    FOU_TRUTH,
    NO_DRIFT,
    PAIR,
    PAIR_TRUTH,
    TURNING,
    assert_exact_derivatives,
    standardised,
)
from numpy.testing import assert_allclose

import symssm
from symssm.data.times import Times
from symssm.families.fractional import semiseparable, states

TRADING = 0.1 * np.flatnonzero(np.arange(420) % 7 < 5)
RANDOM = np.cumsum(np.random.default_rng(0).exponential(0.1, 300) + 1e-4)
ROUNDED = {"h": 2e-5, "atol": 1e-3}  # very short steps leave a rounding of 1e-9 in the log-likelihood


def path(times, hurst=0.2, seed=0):
    return dense.uneven_fou_path(times, 1.5, 3, 0.7, hurst, np.random.default_rng(seed))


def prior(times, x0, hurst):
    """The mean and covariance of the levels after the first."""
    response = np.tril(np.exp(-1.5 * abs(times[1:, None] - times[1:])))
    covariance = 0.49 * response @ dense.uneven_covariance(times, 1.5, hurst) @ response.T
    return 3 + (x0 - 3) * np.exp(-1.5 * (times[1:] - times[0])), covariance


def conditioned(mean, covariance, values, seen):
    weights = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
    return mean + weights @ (values - mean)[seen], covariance - weights @ covariance[seen]


@pytest.mark.parametrize("hurst", [0.03, 0.3, 0.5, 0.7, 0.98])
@pytest.mark.parametrize("times", [TRADING, RANDOM], ids=["trading", "random"])
def test_the_likelihood_equals_the_dense_one(times, hurst):
    x = path(times, hurst)
    likelihood = FOU.likelihood({"t": times, "X": x})
    for rate in 0.3, 1.5, 40:
        expected = dense.uneven_fou_loglik(x, times, rate, 3, 0.7, hurst)
        found = likelihood.loglik({**FOU_TRUTH, "a": rate, "H": hurst})
        assert found == pytest.approx(expected, abs=1e-3, rel=1e-5)


@pytest.mark.parametrize("rate", [1.5, 1e-9, -0.3])
def test_derivatives_equal_differences(rate):
    likelihood = FOU.likelihood({"t": RANDOM, "X": path(RANDOM)})
    assert_exact_derivatives(likelihood, {**FOU_TRUTH, "a": rate}, **ROUNDED)


def test_a_nonlinear_pair_has_exact_derivatives_and_tends_to_the_even_likelihood():
    data = PAIR.simulate(PAIR_TRUTH, 80, 0.05, seed=0)
    assert_exact_derivatives(PAIR.likelihood(data.drop([3, 20, 21, 50])), PAIR_TRUTH)
    shaken = PAIR.likelihood(data.assign(t=data.t + np.random.default_rng(0).normal(0, 1e-8, 81)))
    assert shaken.steps.timeline
    assert shaken.loglik(PAIR_TRUTH) == pytest.approx(PAIR.likelihood(data).loglik(PAIR_TRUTH), abs=1e-3)


def test_chunks_and_series_change_nothing(monkeypatch):
    parts = [pd.DataFrame({"t": t, "X": path(t), "id": i}) for i, t in enumerate([RANDOM[:40], TRADING[:90]])]
    expected = sum(FOU.likelihood(part).hessian(FOU_TRUTH) for part in parts)
    monkeypatch.setattr(semiseparable, "_CHUNK", 7)
    assert_allclose(FOU.likelihood(pd.concat(parts), series="id").hessian(FOU_TRUTH), expected, rtol=1e-4)


@pytest.mark.parametrize("method", [None, "exact"])
def test_missing_increments_are_integrated_out(method):
    steps = np.diff(path(TRADING[:60], 0.8))
    seen = np.arange(59) % 6 != 2
    covariance = dense.fgn_covariance(0.8, 59, 0.5)[np.ix_(seen, seen)]
    likelihood = NO_DRIFT.likelihood(np.where(seen, steps, np.nan), method, dt=0.5, values="increment")
    assert likelihood.loglik([1, 0.8]) == pytest.approx(
        dense.normal_loglik(steps[seen], covariance), abs=1e-4
    )


def test_a_step_over_blank_rows_feels_their_inputs():
    t, truth = RANDOM[:70], {"p": 1, "c": 0.8, "a": 1.5, "s": 0.7 / 1.5, "H": 0.3}
    u, forced = np.random.default_rng(1).uniform(1, 9, 70), [0.0]
    for kept, level in zip(np.exp(-1.5 * np.diff(t)), u, strict=False):
        forced.append(kept * forced[-1] + (1 - kept) * level / 1.5)
    free, seen = path(t, 0.3) - 3, ~np.isin(np.arange(70), [4, 30, 31, 32, 50])
    x = free + forced + 0.8 * (1.5 * np.sin(t) - np.cos(t)) / 3.25
    likelihood = FORCED.likelihood({"t": t, "X": np.where(seen, x, np.nan), "u": u})
    expected = dense.uneven_fou_loglik(free[seen], t[seen], 1.5, 0, 0.7, 0.3)
    assert likelihood.loglik(truth) == pytest.approx(expected, abs=1e-4)
    assert_exact_derivatives(likelihood, truth)


@pytest.mark.parametrize("hurst", [0.15, 0.8])
def test_states_and_predictions_equal_dense_conditioning(hurst):
    t, truth = RANDOM[:50], {**FOU_TRUTH, "H": hurst}
    x, seen = path(t, hurst), ~np.isin(np.arange(50), [3, 17, 18, 19, 30, 47, 48, 49])
    law, known = prior(t, x[0], hurst), np.flatnonzero(seen[1:])
    mean, covariance = conditioned(*law, x[1:], known)
    blank, short = (
        FOU.likelihood({"t": t[k], "X": np.where(seen, x, np.nan)[k]}) for k in (slice(None), seen)
    )
    theta, wanted = blank.complete(truth), Times.among(short.data, t, np.zeros(50, int), np.empty((50, 0)))
    for found in states.laws(blank, theta, None, True), states.laws(short, theta, wanted, True):
        assert_allclose(found.means[1:, 0], mean, rtol=1e-5)
        assert_allclose(found.covs[1:, 0, 0], covariance.diagonal(), rtol=1e-4, atol=1e-12)
    draws = states.paths(blank, theta, None, 4000, np.random.default_rng(0))[:, ~seen, 0]
    gaps = np.flatnonzero(~seen[1:])
    white = np.linalg.solve(np.linalg.cholesky(covariance[np.ix_(gaps, gaps)]), (draws - mean[gaps]).T)
    assert_allclose(white @ white.T / 4000, np.eye(len(gaps)), atol=0.08)

    origins = np.maximum(np.arange(50) - 4, -1)
    means, covs = states.predictions(blank, theta, origins)
    filtered = states.laws(blank, theta, None, False)
    assert np.isnan(means[:4]).all()
    for row in range(4, 50):
        mean, covariance = conditioned(*law, x[1:], known[known < origins[row]])
        assert_allclose(
            [means[row, 0], covs[row, 0, 0]], [mean[row - 1], covariance[row - 1, row - 1]], rtol=1e-5
        )
    assert filtered.means[18, 0] == pytest.approx(
        conditioned(*law, x[1:], known[known < 17])[0][17], rel=1e-5
    )


def test_increments_are_predicted_as_increments():
    steps, covariance = np.diff(path(TRADING[:21], 0.8)), dense.fgn_covariance(0.8, 20, 0.5)
    likelihood = NO_DRIFT.likelihood(steps, dt=0.5, values="increment")
    means, covs = states.predictions(likelihood, np.array([1, 0.8]), np.maximum(np.arange(21) - 3, -1))
    for row in range(1, 21):
        mean, left = conditioned(np.zeros(20), covariance, steps, np.arange(max(row - 3, 0)))
        assert_allclose([means[row, 0], covs[row, 0, 0]], [mean[row - 1], left[row - 1, row - 1]], atol=1e-6)


def test_a_nonlinear_bridge_has_the_known_law():
    """Without a drift, asinh(X) is fractional Brownian motion."""
    t, known = RANDOM[:30], np.delete(np.arange(29), [9, 10, 11])
    covariance = 0.25 * dense.uneven_covariance(t, 0, 0.3).cumsum(axis=0).cumsum(axis=1)
    u = np.linalg.cholesky(covariance) @ np.random.default_rng(0).normal(size=29)
    mean, left = conditioned(np.zeros(29), covariance, u, known)
    x = np.r_[0, np.where(np.isin(np.arange(29), known), np.sinh(u), np.nan)]
    likelihood = CURVED.likelihood({"t": t, "X": x})
    found = states.laws(likelihood, likelihood.complete({"m": 0, "k": 0, "eps": 0.5, "H": 0.3}), None, True)
    centre = np.sinh(mean) * np.exp(left.diagonal() / 2)
    assert_allclose(found.means[1:, 0], centre, atol=2e-3)
    spread = (np.cosh(2 * mean) * np.exp(2 * left.diagonal()) - 1) / 2 - centre**2
    assert_allclose(found.covs[1:, 0, 0], spread, rtol=0.1, atol=1e-12)


def test_a_bridge_of_a_diffusion_ends_at_the_next_row():
    theta = np.array([0.8 if name in "ka" else 0.1 for name in CIR.spec.names])
    likelihood = CIR.likelihood(np.array([0.1, 0.05, 0.2, 0.1]), dt=1)
    wanted = Times.among(likelihood.data, np.array([1.5, 2 - 1e-6, 4]), np.zeros(3, int), np.empty((3, 0)))
    draws = states.paths(likelihood, theta, wanted, 50, np.random.default_rng(0))[..., 0]
    assert_allclose(draws[:, 1], 0.2, atol=1e-3)
    assert (draws.std(axis=0)[[0, 2]] > 0.005).all()


def test_a_long_uneven_simulation_is_fitted():
    times = np.cumsum(np.random.default_rng(0).exponential(0.02, 6000))
    assert (
        abs(standardised(CURVED.fit(CURVED.simulate(CURVED_TRUTH, times=times, seed=0)), CURVED_TRUTH)).max()
        < 3
    )


@pytest.mark.parametrize(("frequency", "unit"), [("B", "D"), ("MS", "month")])
def test_calendars_keep_their_dates(frequency, unit):
    dates = pd.date_range("2001-01-01", periods=200, freq=frequency)
    times = (dates - dates[0]).days.to_numpy() / (1 if unit == "D" else 365.25 / 12)
    x = path(times / 10)
    fit = FOU.fit(pd.Series(x, dates), time_unit=unit)
    assert fit.loglik == pytest.approx(dense.uneven_fou_loglik(x, times, *fit.params), abs=1e-3)
    assert fit.smooth().mean.index.equals(dates)
    ahead = pd.date_range(dates[-1], periods=4, freq=frequency)[1:]
    assert fit.forecast(times=ahead).mean.index.equals(ahead)


def daily(hurst, days, seed=0):
    """Fractional Brownian motion, 32 times a day."""
    return symssm.fgn(32 * days, hurst, 1 / 32, seed=seed).cumsum().reshape(days, 32)


def suggestion(fit):
    return re.findall(r"seen through (\w+).* to about (0\.\d+).*`(.*)`", "\n".join(fit.warnings))


@pytest.mark.parametrize("rows", [np.arange(2800), np.flatnonzero(np.arange(4200) % 7 < 5)])
def test_daily_means_are_told_from_points(rows):
    days = daily(0.1, 4200)[rows]
    points, means = (NO_DRIFT.fit({"t": rows, "X": x}) for x in (days[:, -1], days.mean(axis=1)))
    ((cause, hurst, line),) = suggestion(means)
    assert (cause, line, suggestion(points)) == ("averaging", "X_seen = average(X, 1)", [])
    assert means.params["H"] > 0.25 and float(hurst) == pytest.approx(0.1, abs=0.04)


def test_measurement_noise_is_found():
    x = symssm.fgn(20_000, 0.2, seed=0).cumsum() + np.random.default_rng(0).normal(0, 0.85, 20_000)
    ((cause, hurst, line),) = suggestion(fit := NO_DRIFT.fit(x, dt=1))
    assert (cause, line) == ("measurement", "X_seen ~ Normal(X, X_noise)")
    assert fit.params["H"] < 0.12 and float(hurst) == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize("times", [0.1 * np.arange(60), RANDOM[:60]])
def test_a_nugget_is_an_error_in_each_level(times):
    x, kept = path(times), np.exp(-1.5 * np.diff(times))
    variance = 0.3 * 0.49 * np.exp(0.4 * np.log(np.diff(times)).mean())
    steps = np.eye(59, 60, 1) - kept[:, None] * np.eye(59, 60)
    covariance = 0.49 * dense.uneven_covariance(times, 1.5, 0.2) + variance * steps @ steps.T
    likelihood = FOU.likelihood({"t": times, "X": x}).with_nugget(0, 0.3)
    assert likelihood.loglik(FOU_TRUTH) == pytest.approx(
        dense.normal_loglik(steps @ (x - 3), covariance), abs=1e-3
    )
    assert_exact_derivatives(likelihood, FOU_TRUTH, **ROUNDED)


def test_partly_blank_rows_of_a_linear_model_all_count():
    """With b = 0 the states are independent, so each has its own dense likelihood."""
    t, seen = RANDOM[:60], np.arange(60) % 5 != 2
    x, y = (path(t, seed=seed) - 3 for seed in (0, 1))
    likelihood = TURNING.likelihood({"t": t, "x": np.where(seen, x, np.nan), "y": y})
    expected = sum(dense.uneven_fou_loglik(*own, 1.5, 0, 0.7, 0.2) for own in ((x[seen], t[seen]), (y, t)))
    assert likelihood.loglik({"a": 1.5, "b": 0, "s": 0.7, "H": 0.2}) == pytest.approx(expected, abs=0.005)
