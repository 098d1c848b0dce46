"""Spectra at uneven times and Allan deviations at chosen ones, against closed forms and scipy."""

import numpy as np
import pytest
from common import HIDDEN, OU, example, held, model
from scipy import signal
from test_outliers import path
from test_predictions import LOGGED

import symssm

SLOW = {"a": 0.2, "b": 0.4**0.5, "s": 0.3}  # the law of `path`


def test_uneven_times_have_a_lomb_scargle_periodogram_and_the_continuous_spectrum():
    t = np.random.default_rng(0).exponential(1, 1500).cumsum()
    y, step = path(t), np.ptp(t) / 1499
    fit, frequencies = held(example("noisy_ou"), SLOW, {"t": t, "y": y}), np.array([0.3, 0.01, 0.05, 2.0])
    table, angular = fit.spectrum(frequencies), 2 * np.pi * frequencies
    np.testing.assert_allclose(table["data"], 2 * step * signal.lombscargle(t, y - y.mean(), angular))
    np.testing.assert_allclose(table["model"], 2 * (0.4 / (0.04 + angular**2) + 0.09 * step))
    # Sampling at random times adds white noise of the signal's own variance, which is 1.
    bands = fit.spectrum().query("count >= 10")
    np.testing.assert_allclose(bands["expected"], bands["model"] + 2 * step, rtol=0.2)
    for each in fit.spectrum(), fit.allan():
        assert each["data"].between(each["lower"], each["upper"]).mean() > 0.7


def test_chosen_averaging_times_and_frequencies_at_even_times():
    rates, (a, b, sigma) = np.random.default_rng(1).normal(size=400), HIDDEN.values()
    fit = held(example("hidden_ou"), HIDDEN, rates, dt=0.1, values="rate")
    table = fit.allan([0.3, 0.72, 1000])
    tau = table.index.to_numpy()
    np.testing.assert_allclose(tau, [0.3, 0.7, 1000])
    wander = b**2 / (2 * a**3 * tau**2) * (2 * a * tau - 3 + 4 * np.exp(-a * tau) - np.exp(-2 * a * tau))
    np.testing.assert_allclose(table["model"] ** 2, sigma**2 / tau + wander, rtol=1e-8)
    means = np.convolve(rates, np.ones(3) / 3, "valid")
    assert table["data"].iloc[0] ** 2 == pytest.approx(np.mean((means[3:] - means[:-3]) ** 2) / 2)
    assert np.isnan(table["data"].iloc[2]) and fit.allan("Y").equals(fit.allan(output="Y"))
    band = fit.spectrum().iloc[0]
    singles = fit.spectrum(np.arange(1, band["count"] + 1) / 40)
    np.testing.assert_allclose(singles[["data", "model"]].mean(), band[["data", "model"]], rtol=1e-8)
    for call, at, words in (
        (fit.allan, 0.01, "a step of"),
        (fit.spectrum, 6, "up to 5"),
        (fit.allan, [], "positive"),
    ):
        with pytest.raises(symssm.DataError, match=words):
            call(at)


def test_a_family_without_formulas_is_simulated():
    y = np.exp(0.1 * np.random.default_rng(2).normal(size=300))
    small = {**OU, "b": 0.1, "s": 0.03}  # so that y is nearly 1 + log y
    simulated, exact = held(model(LOGGED), small, y, dt=1), held(example("noisy_ou"), small, np.log(y), dt=1)
    np.testing.assert_allclose(simulated.allan([1, 4])["model"], exact.allan([1, 4])["model"], rtol=0.05)
    np.testing.assert_allclose(simulated.spectrum()["model"], exact.spectrum()["model"], rtol=0.25)
