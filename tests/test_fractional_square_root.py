"""The exact likelihood of a square-root diffusion, against scipy's noncentral chi-square."""

import mpmath
import numpy as np
import pytest
from fractional_models import CIR, CKLS, assert_exact_derivatives, standardised
from numpy.testing import assert_allclose
from scipy import optimize, stats

from symssm.families.fractional.square_root import log_bessel

STEPS = np.random.default_rng(0).uniform(0.02, 0.15, 1000)


def transitions(theta, before, h):
    kappa, level, sigma = theta
    scale = sigma**2 * -np.expm1(-kappa * h) / (4 * kappa)
    return stats.ncx2(4 * kappa * level / sigma**2, before * np.exp(-kappa * h) / scale, scale=scale)


def path(theta):
    return CIR.simulate(
        dict(zip(CIR.parameters, theta, strict=True)), times=np.r_[0, STEPS.cumsum()], x0=0.05, seed=1
    )


@pytest.mark.parametrize("order", [-0.9, 0.0, 2.5, 24, 300])
def test_the_bessel_function_and_its_derivatives(order):
    def exact(v, y):
        return mpmath.log(mpmath.besseli(v, mpmath.exp(y))) - mpmath.exp(y)

    z, orders = np.array([1e-6, 1, 24.8, 25.1, 2000]), [(0, 0), (1, 0), (2, 0), (0, 1), (0, 2), (1, 1)]
    with mpmath.workdps(25):
        expected = [[float(mpmath.diff(exact, (order, np.log(x)), each)) for x in z] for each in orders]
    assert_allclose(log_bessel(order, z), expected, rtol=1e-9, atol=2e-9)


@pytest.mark.parametrize("sigma", [0.02, 0.12, 0.3, 0.5])
def test_the_likelihood_and_the_residuals_are_exact(sigma):
    """The last two paths touch zero."""
    theta = [0.8, 0.05, sigma]
    data = path(theta)
    r, likelihood = data.r.to_numpy(), CIR.likelihood(data)
    law = transitions(theta, r[:-1], STEPS)
    assert likelihood.method == "exact"
    assert likelihood.loglik(theta) == pytest.approx(law.logpdf(r[1:]).sum(), rel=1e-10)
    assert_allclose(likelihood.innovations(np.array(theta))[0], stats.norm.ppf(law.cdf(r[1:])), atol=1e-6)
    assert_exact_derivatives(CIR.likelihood(data[:200]), dict(zip(CIR.parameters, theta, strict=True)))


@pytest.mark.parametrize(("sigma", "method", "apart"), [(0.5, None, 0.01), (0.12, "linearised", 0.1)])
def test_a_fit_is_at_the_exact_maximum(sigma, method, apart):
    data = path([0.8, 0.05, sigma])
    r, fit = data.r.to_numpy(), CIR.fit(data, method)
    exact = optimize.minimize(
        lambda logs: -transitions(np.exp(logs), r[:-1], STEPS).logpdf(r[1:]).sum(), np.log([0.8, 0.05, sigma])
    )
    assert np.all(abs(fit.params - np.exp(exact.x)) < apart * fit.stderr)


def test_with_an_unknown_power_the_steps_near_zero_are_left_out():
    data, truth = path([0.8, 0.05, 0.35]), {"k": 0.8, "m": 0.05, "s": 0.35, "g": 0.5}
    fit = CKLS.fit(data.rename(columns={"r": "X"}))
    assert any("near a zero of sigma" in text for text in fit.warnings)
    assert abs(standardised(fit, truth)).max() < 2.5


def test_a_forecast_has_the_moments_of_the_transition():
    data = path([0.8, 0.05, 0.3])
    fit, ahead = CIR.fit(data), np.array([0.1, 1, 50])
    found = fit.forecast(times=data.t.iloc[-1] + ahead, parameter_uncertainty=False)
    law = transitions(fit.params, data.r.iloc[-1], ahead)
    assert_allclose([found.mean.r, found.sd.r], [law.mean(), law.std()], rtol=1e-9)
