"""Starts that a nonlinear model leaves to the data, and intervals from one short record."""

import numpy as np
import pandas as pd
import pytest
from dense_nonlinear import DESIGNS, heun, model_of
from scipy import integrate, optimize, stats

import symssm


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
