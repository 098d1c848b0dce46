"""What a nonlinear fit leaves to the data: starts, start values, intervals and the correction."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from dense_nonlinear import DESIGNS, heun, model_of
from scipy import integrate, optimize, signal, stats

import symssm
from symssm.families.nonlinear import guesses
from symssm.inference.indirect import matched
from symssm.inference.objective import Estimate, Optimum


def test_many_short_series_get_an_estimated_start(tmp_path):
    """They begin above the stationary law, by too little for any one of them to show."""
    design, rng, times = DESIGNS["poisson"], np.random.default_rng(1), np.arange(5) / 2
    paths = heun(lambda x: -0.5 * x, lambda x: 0.7, rng.normal(1.2, 0.4, 300), times, rng)
    data = pd.DataFrame({"t": np.tile(times, 300), "y": rng.poisson(np.exp(paths.T.ravel()))})
    fit = design.model.fit(data := data.assign(unit=np.arange(1500) // 5), series="unit")
    assert fit.starts == {"X": "estimated"} and list(fit.params.index) == ["a", "b", "m"]
    assert (abs(fit.params - pd.Series(design.truth)) < 3 * fit.stderr).all()
    assert fit.aic == pytest.approx(2 * 5 - 2 * fit.loglik) and "estimated across" in fit.summary()
    fit.save(tmp_path / "fit.json")
    loaded = symssm.load_fit(tmp_path / "fit.json", data, series="unit")
    assert loaded.likelihood.loglik(fit.theta) == pytest.approx(fit.loglik)
    assert fit.smooth().mean["X"].iloc[::5].mean() == pytest.approx(1.2 - fit.params["m"], abs=0.1)


def test_an_odes_undeclared_start_is_estimated():
    times, rng = np.linspace(0, 12, 40), np.random.default_rng(2)

    def angles(a, c, *start):
        rates = lambda t, x: [x[1], -a * np.sin(x[0]) - c * x[1]]  # noqa: E731
        return integrate.solve_ivp(rates, (0, 12), start, t_eval=times, rtol=1e-10, atol=1e-12).y[0]

    values = angles(*(truth := [2.0, 0.2, 1.5, -0.7])) + 0.1 * rng.standard_normal(40)
    model = model_of("dX = V*dt; dV = (-a*sin(X) - c*V)*dt; y ~ Normal(X, s)", "a c s")
    fit = model.fit(pd.DataFrame({"t": times, "y": values}))
    best = optimize.least_squares(lambda p: angles(*p) - values, truth)
    assert fit.starts == {"X": "estimated", "V": "estimated"} and f"V(0) = {best.x[3]:.4g}" in fit.summary()
    assert fit.loglik == pytest.approx(
        stats.norm.logpdf(best.fun, 0, np.sqrt(best.cost / 20)).sum(), abs=1e-5
    )


def test_a_curve_through_few_points_gets_students_interval():
    x, rng = np.linspace(0, 3, 8), np.random.default_rng(3)
    logs = 1 + 0.5 * x + 0.2 * rng.standard_normal(8)
    model = model_of("y ~ LogNormal(c + d*x, s)", "s", "c d", 'inputs = ["x"]')
    ends = model.fit(pd.DataFrame({"x": x, "y": np.exp(logs)}), dt=1).conf_int()
    line = stats.linregress(x, logs)
    assert np.diff(ends.loc["d"]).item() == pytest.approx(2 * stats.t.ppf(0.975, 6) * line.stderr, rel=0.08)
    squares = np.sum((logs - line.intercept - line.slope * x) ** 2)
    falls = 6 * np.log(ends.loc["s"] / np.sqrt(squares / 6)) + squares / 2 / ends.loc["s"] ** 2 - 3
    assert falls.to_numpy() == pytest.approx(1.92, abs=0.05)


def test_a_long_record_with_a_shock_starts_from_its_normal_twin(monkeypatch):
    rng, model = np.random.default_rng(4), DESIGNS["student"].model
    values = signal.lfilter([0.05], [1, -0.99], rng.standard_normal(4000)) + 0.3 * rng.standard_t(3, 4000)
    values[2000:2020] += 100 * rng.standard_normal(20)
    likelihood = model.likelihood(values, dt=0.1)
    best = likelihood.maximum({})
    monkeypatch.setattr(guesses, "AFFORDABLE", 1000)
    assert guesses.from_normal_twin(likelihood, {}) == pytest.approx(best.theta, rel=0.3)
    assert likelihood.maximum({}).value == pytest.approx(best.value, abs=1e-4)


def test_an_unknown_frequency_needs_no_start():
    rng, times = np.random.default_rng(5), np.sort(np.random.default_rng(6).uniform(0, 900, 600))
    data = pd.DataFrame({"t": times, "y": rng.poisson(np.exp(1 + 0.5 * np.sin(1.7 * times + 1)))})
    fit = model_of("y ~ Poisson(exp(m + c*sin(w*t + p)))", "c w", "m p").fit(data)
    assert fit.params["w"] == pytest.approx(1.7, abs=1e-3)


def test_indirect_inference_follows_a_response_that_saturates():
    """The approximate maximum is 10 tanh(a/10) for a true a, so 8 stands for 11, with a wider error."""
    objective = SimpleNamespace(lower=np.full(2, -np.inf), upper=np.full(2, np.inf), nobs=100)
    optimum = Optimum(np.array([8.0, 0.0]), 0.0, np.zeros(2), np.eye(2) / 0.04, np.ones(2, dtype=bool))

    def score(theta, rng):
        maximum = np.array([10 * np.tanh(theta[0] / 10), theta[1] + theta[0] - 8]) + 0.2 * rng.normal(size=2)
        return (maximum - optimum.theta) / 0.04

    found = matched(objective, optimum, Estimate(optimum.theta, 0.04 * np.eye(2)), score)
    assert found.theta == pytest.approx([truth := 10 * np.arctanh(0.8), 8 - truth], abs=0.1)
    assert found.covariance[0, 0] ** 0.5 == pytest.approx(0.2 / (1 - 0.8**2), rel=0.1)
    beyond = replace(optimum, theta=np.array([12.0, 0.0]))
    assert not matched(
        objective,
        beyond,
        Estimate(beyond.theta, 0.04 * np.eye(2)),
        lambda theta, rng: score(theta, rng) - [100, 0],
    )
