"""Averages over windows, and increments, in the nonlinear family."""

import numpy as np
import pandas as pd
import pytest
from dense_nonlinear import DESIGNS, OU, heun, model_of
from scipy import integrate, stats
from test_nonlinear_likelihood import as_nonlinear, assert_derivatives, uneven

import symssm

EXPOSED = model_of(OU + "y ~ LogNormal(average(X, c*u), s)", "a b c s", keys='inputs = ["u"]')
THETA = {"a": 0.8, "b": 1.1, "c": 0.7, "s": 0.2}


def covariance(ends, widths, nodes=400):
    """Of a stationary Ornstein-Uhlenbeck process's means over windows, by the midpoint rule."""
    times, (a, b, *_) = ends[:, None] - widths[:, None] * (np.arange(nodes) + 0.5) / nodes, THETA.values()
    rows = [[np.exp(-a * abs(one - other[:, None])).mean() for other in times] for one in times]
    return b * b / (2 * a) * np.array(rows)


@pytest.fixture(scope="module")
def exposures():
    """With dead time, a value at an instant, and a window that holds a blank row."""
    rng, times = uneven(1, 10)
    data = pd.DataFrame({"t": times, "u": np.diff(times, prepend=-1) * rng.uniform(0.3, 1, 10)})
    data["y"] = rng.lognormal(size=10)
    data.loc[3, "u"], data.loc[5, "y"], data.loc[6, "u"] = 0, np.nan, 1.4 * (times[6] - times[4])
    return data


def test_averages_have_the_dense_likelihood_and_predictions(exposures):
    seen = exposures.dropna()
    ends, widths, logs = seen["t"].to_numpy(), 0.7 * seen["u"].to_numpy(), np.log(seen["y"].to_numpy())
    cov = covariance(np.append(ends, [2.0, 9.0]), np.append(widths, [0, 0.7]))
    noisy = cov[:9, :9] + 0.04 * np.eye(9)
    fit = EXPOSED.fit(exposures, fixed=THETA)
    exact = stats.multivariate_normal.logpdf(logs, cov=noisy) - logs.sum()
    assert fit.loglik == pytest.approx(exact, abs=1e-4)
    assert_derivatives(EXPOSED.likelihood(exposures), THETA)
    means = cov[9:, :9] @ np.linalg.solve(noisy, logs)
    variance = cov[10, 10] - cov[10, :9] @ np.linalg.solve(noisy, cov[10, :9]) + 0.04
    assert fit.smooth([2.0]).mean.to_numpy() == pytest.approx(means[None, :1], abs=1e-4)
    ahead = fit.forecast(times=[9.0], inputs={"u": 1.0}, parameter_uncertainty=False).outputs.mean["y"]
    assert ahead.item() == pytest.approx(np.exp(means[1] + variance / 2), rel=1e-4)
    assert fit.smooth().outputs.mean["y"].isna().tolist() == exposures["y"].isna().tolist()
    free = fit.predict(np.inf).mean["y"].dropna()
    assert free.to_numpy() == pytest.approx(np.exp(noisy.diagonal() / 2), rel=1e-4)
    assert fit.paths(2, seed=1).shape[-1] == 1


def test_overlapping_windows_are_simulated_and_their_fit_is_refused():
    path = EXPOSED.simulate(THETA, 20_000, 0.5, inputs={"u": 2.0}, seed=1)
    logs, exact = np.log(path["y"].to_numpy()), covariance(np.array([0, 0.5]), np.full(2, 1.4))
    assert np.cov(logs[1:], logs[:-1]) == pytest.approx(exact + 0.04 * np.eye(2), abs=0.04)
    with pytest.raises(symssm.DataError, match="index 1.* may not overlap"):
        EXPOSED.fit(pd.DataFrame({"u": 2.0, "y": np.exp(logs[:9])}), dt=0.5, fixed={"c": 0.7})


def test_weekly_cases_of_an_outbreak():
    lines = (
        "dS = -new*dt; dI = (new - g*I)*dt; new = r*S*I/10000; S(0) = 10000; I(0) = 10; "
        "cases ~ Poisson(7*p*average(new, 7))"
    )
    model, times = model_of(lines, "r g p"), np.arange(16) * 7.0
    rates = lambda t, x: [-0.4e-4 * x[0] * x[1], (0.4e-4 * x[0] - 0.25) * x[1]]  # noqa: E731
    means = -0.5 * np.diff(integrate.solve_ivp(rates, (0, 105), [1e4, 10], t_eval=times, rtol=1e-11).y[0])
    data = pd.DataFrame({"t": times, "cases": np.append(np.nan, np.random.default_rng(2).poisson(means))})
    truth, fit = pd.Series({"r": 0.4, "g": 0.25, "p": 0.5}), model.fit(data)
    assert fit.likelihood.loglik(truth) == pytest.approx(stats.poisson.logpmf(data["cases"][1:], means).sum())
    ends = fit.conf_int(0.99)
    assert (ends["lower"] < truth).all() and (truth < ends["upper"]).all() and "window" not in fit.summary()
    with pytest.raises(symssm.DataError, match=r"opens 7 before S\(0\)"):
        model.fit(data.fillna(0))


def test_counts_of_an_averaged_rate_tend_to_those_at_an_instant():
    design = DESIGNS["poisson"]
    (data,), model = design.data(1, 200), model_of(OU + "y ~ Poisson(average(exp(m + X), w))", "a b w", "m")
    exact, own = design.model.likelihood(data).loglik(design.truth), model.likelihood(data)
    assert own.loglik(design.truth | {"w": 0.0}) == pytest.approx(exact, abs=5e-3)
    assert own.loglik(design.truth | {"w": 1e-4}) == pytest.approx(exact, abs=5e-3)
    counts = model.simulate(design.truth | {"w": 3.0}, 3000, 3.0, seed=1)["y"]
    assert counts.mean() == pytest.approx(np.exp(0.49 / 2), rel=0.07)


def test_a_width_is_estimated_up_to_the_step():
    times, rng = np.arange(8000) / 10, np.random.default_rng(3)
    means = heun(lambda x: -x, lambda x: 1.0, [0.0], times, rng, 2).reshape(-1, 10).mean(axis=1)
    model = model_of(OU + "y ~ LogNormal(average(X, w), 0.05)", "a b w")
    fit = model.fit(pd.DataFrame({"y": np.exp(means + 0.05 * rng.standard_normal(800))}), dt=1)
    ends = fit.conf_int(0.99)
    assert fit.converged and (ends["lower"] < 0.99).all() and (ends["upper"] > 0.99).all()
    assert ends.loc["w", "lower"] > 0.4 and ends.loc["w", "upper"] <= 1


def test_rates_with_a_gap_agree_with_the_linear_family():
    lines = "dX = (-a*X + u)*dt + b*dW1; dY = X*dt + s*dW2"
    keys, (rng, times) = 'observed = ["Y"]\ninputs = ["u"]', uneven(4, 30)
    own = as_nonlinear(linear := model_of(lines + "; X(0) ~ Diffuse", "a b s", keys=keys))
    data = pd.DataFrame({"t": times, "u": rng.normal(size=30), "Y": rng.normal(size=30)})
    data.loc[[1, 7, 8], "Y"], theta = np.nan, {"a": 0.8, "b": 1.1, "s": 0.3}
    exact, fit = (each.fit(data, values="rate", fixed=theta) for each in (linear, own))
    assert fit.nobs == exact.nobs
    assert fit.loglik == pytest.approx(exact.loglik, abs=1e-6)
    assert fit.smooth([3.0, 5.0]).mean["X"].to_numpy() == pytest.approx(exact.smooth([3.0, 5.0]).mean["X"])
    assert fit.predict(1.0).sd.iloc[5:].to_numpy() == pytest.approx(exact.predict(1.0).sd.iloc[5:].to_numpy())
