"""Predictions at a horizon and drawn paths, against dense Gaussian conditioning."""

import math

import numpy as np
import pandas as pd
import pytest
from common import HIDDEN, OU, example, held, model
from scipy import stats
from test_states import MIXED, dense_hidden, dense_ou, mixed_case, uneven

import symssm

# The law of noisy_ou for log y, which takes it to the nonlinear family.
LOGGED = "dX = -a*X*dt + b*dW; y ~ LogNormal(X, s)"


def last_before(times, horizon):
    return np.minimum(times.searchsorted(times - horizon + 1e-9, "right"), times.searchsorted(times)) - 1


def dense_predictions(dense, origins, weights, rows=None):
    """The mean and the variance of weights @ z on each row."""
    rows = range(len(origins)) if rows is None else rows
    laws = [[part[row] for part in dense.smooth(origins[row])] for row in rows]
    return np.array([(mean @ weights, weights @ cov @ weights) for mean, cov in laws]).T


def assert_predicted(found, name, means, variances, rows=slice(None)):
    np.testing.assert_allclose(found.mean[name].iloc[rows], means, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(found.sd[name].iloc[rows] ** 2, variances, rtol=1e-8, atol=1e-8)


def gappy(seed):
    rng, t = uneven(30, seed)
    t[8] = t[7]
    y = np.where(rng.random(30) < 0.3, np.nan, rng.normal(size=30))
    y[[7, 8]] = 0.2, 0.5
    return t, y


@pytest.mark.parametrize("horizon", [0, 0.4, 3, 1e6, math.inf])
def test_points_at_uneven_times_in_both_families(horizon):
    t, y = gappy(0)
    means, variances = dense_predictions(dense_ou(t, y), last_before(t, horizon), np.ones(1))
    found = held(example("noisy_ou"), OU, {"t": t, "y": y}).predict(horizon)
    assert_predicted(found, "y", means, variances + 0.09)
    np.testing.assert_allclose(found.errors["y"], y - means, atol=1e-8)

    found = held(model(LOGGED), OU, {"t": t, "y": np.exp(y)}).predict(horizon)
    level = np.exp(means + (variances + 0.09) / 2)
    assert_predicted(found, "y", level, level**2 * np.expm1(variances + 0.09))


@pytest.mark.parametrize("horizon", [0.5, 2.5])
def test_a_panel_with_diffuse_states_inputs_and_both_kinds_of_output(horizon):
    cases = {name: mixed_case(seed, 30) for seed, name in enumerate("ab")}
    panel = pd.concat([table.assign(id=name) for name, (table, _, _) in cases.items()])
    found = held(symssm.loads(MIXED), {"k": 1.5, "a": 0.7}, panel, series="id").predict(horizon)
    for number, (table, _, dense) in enumerate(cases.values()):
        origins = last_before(table["t"].to_numpy(), horizon)
        rows = np.flatnonzero(origins >= 10)
        means, variances = dense_predictions(dense, origins, np.array([1, 0, 1, 0]), rows)
        offset, noise = 2 * table["u"].to_numpy()[rows], table["bar"].to_numpy()[rows] ** 2
        assert_predicted(found, "y", means + offset, variances + noise, rows + 30 * number)
        levels = dense_predictions(dense, origins, np.array([0, 0, 0, 1]), rows)
        assert_predicted(found, "Y", *levels, rows + 30 * number)
        unknown = found.sd.iloc[30 * number + np.flatnonzero(origins < 1)]
        assert np.isinf(unknown.to_numpy()).all()


@pytest.mark.parametrize("offset", [0, 1e7])
def test_the_free_run_of_a_diffuse_level_starts_from_its_first_reading(offset):
    y = np.random.default_rng(0).normal(size=40).cumsum() + offset
    fit = held(example("hidden_ou"), HIDDEN, y, dt=0.5)
    dense = dense_hidden(np.arange(40) / 2, [1])
    dense.observe(0, [0, 1], y[0])
    found = fit.predict(math.inf)
    assert np.isnan(found.mean["Y"].iloc[0])
    assert_predicted(found, "Y", *dense_predictions(dense, np.zeros(40), np.eye(2)[1])[:, 1:], slice(1, None))


def test_a_diffuse_nonlinear_start_predicts_nothing_until_it_is_fixed():
    y = np.random.default_rng(0).normal(size=12).cumsum() / 10
    fit = held(model(LOGGED.replace("-a*X*dt + ", "")), {"b": 0.1, "s": 0.1}, np.exp(y), dt=1)
    assert fit.predict(3).mean["y"].isna().tolist() == [True] * 3 + [False] * 9
    free = fit.predict(math.inf).mean["y"].to_numpy()
    np.testing.assert_allclose(np.log(free[1:]), y[0] + (0.02 + 0.01 * np.arange(1, 12)) / 2, atol=1e-4)
    assert np.isnan(free[0])


def test_the_grid_predicts_a_double_well_as_it_forecasts():
    well, truth = model("dX = k*X*(1 - X^2)*dt + b*dW; y ~ Normal(X, s)"), {"k": 1, "b": 0.7, "s": 0.5}
    y = 1 + 0.3 * np.random.default_rng(0).normal(size=30)
    fit = well.fit(y, "grid", fixed=truth, dt=1)
    ahead = fit.apply(y[:22], dt=1).forecast(8, parameter_uncertainty=False).outputs
    assert fit.predict(8).mean["y"].iloc[-1] == pytest.approx(ahead.mean["y"].iloc[-1], abs=0.03)
    assert fit.predict(8).sd["y"].iloc[-1] == pytest.approx(ahead.sd["y"].iloc[-1], rel=0.02)


def test_rates_are_predicted_as_rates_even_where_they_are_blank():
    rates = np.random.default_rng(3).normal(size=16)
    rates[[5, 6, 12]] = np.nan
    found = held(example("hidden_ou"), HIDDEN, rates, dt=0.5, values="rate").predict(1.5)
    dense = dense_hidden(np.arange(17) / 2, [])
    for k, rate in enumerate(rates):
        dense.observe(k + 1, [0, 1], rate / 2, since=k)
    for k in range(16):
        mean, cov = dense.joint(k - 2)
        weights = 2.0 * (np.arange(34) == 2 * k + 3) - 2.0 * (np.arange(34) == 2 * k + 1)
        assert_predicted(found, "Y", weights @ mean, weights @ cov @ weights, k)
    np.testing.assert_allclose(found.observed["Y"], rates)


def test_errors_by_horizon_are_as_large_as_the_model_says():
    rng, n, decay = np.random.default_rng(1), 20_000, math.exp(-0.25)
    x = np.zeros(n)
    for k, shock in enumerate(rng.normal(size=n - 1) * math.sqrt(1 - decay**2)):
        x[k + 1] = decay * x[k] + shock
    y = pd.Series(
        x + 0.3 * rng.normal(size=n), pd.date_range("2024-01-01", periods=n, freq="30min"), name="y"
    )
    fit = held(example("noisy_ou"), OU, y, time_unit="h")
    table = fit.prediction_errors().loc["y"]
    assert table.index[0] == 0.5 and table.index[-1] == math.inf and (table["count"] == n).all()
    np.testing.assert_allclose(table["rmse"], table["expected"], rtol=0.03)
    np.testing.assert_allclose(table["coverage"], 0.95, atol=0.01)
    assert table["rmse"].iloc[-1] == pytest.approx(np.sqrt(np.mean(y**2)))
    assert fit.predict("2h").mean.equals(fit.predict(2).mean) and fit.predict(2).mean.index.equals(y.index)


@pytest.mark.parametrize("horizon", [-1, math.nan, "2h", None, True, [1, 2]])
def test_a_bad_horizon_is_explained(horizon):
    with pytest.raises(symssm.DataError, match="horizon must be"):
        held(example("noisy_ou"), OU, np.arange(10.0), dt=1).predict(horizon)


class Units:
    """In place of a generator: draw k of a path is the k-th of all the normals that it uses, alone."""

    def __init__(self):
        self.used = 0

    def standard_normal(self, shape):
        count, self.used = shape[0] * shape[1], self.used + shape[0] * shape[1]
        assert self.used < shape[2]
        return np.eye(count, shape[2], self.used - count).reshape(shape)


def assert_law_of_paths(monkeypatch, fit, dense, times=None, rows=slice(None)):
    """A path is linear in its normals, so its response to each of them gives its covariance exactly."""
    size, (mean, cov) = dense.size, dense.joint()
    kept = np.arange(len(mean)).reshape(-1, size)[rows].ravel()
    mean, cov = mean[kept], cov[np.ix_(kept, kept)]
    drawn = fit.paths(4000, times, seed=1).to_numpy().reshape(4000, -1)
    sizes, axes = np.linalg.eigh(cov)
    free = sizes > 1e-9
    white = (drawn - mean) @ axes
    assert abs(white[:, ~free]).max(initial=0) < 1e-6
    assert stats.kstest((white[:, free] ** 2 / sizes[free]).sum(axis=1), "chi2", [free.sum()]).pvalue > 1e-3

    monkeypatch.setattr("symssm.results.states.generator", lambda seed: Units())
    drawn = fit.paths(300, times).to_numpy().reshape(300, -1)
    np.testing.assert_allclose(drawn[-1], mean, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose((drawn - mean).T @ (drawn - mean), cov, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_paths_with_diffuse_states_between_the_rows(monkeypatch, seed):
    table, blank, dense = mixed_case(seed)
    fit = held(symssm.loads(MIXED), {"k": 1.5, "a": 0.7}, table[~blank])
    assert_law_of_paths(monkeypatch, fit, dense, table["t"])


def test_paths_of_a_level_with_lost_increments(monkeypatch):
    rates = np.random.default_rng(3).normal(size=16)
    rates[[5, 6, 12]] = np.nan
    dense = dense_hidden(np.arange(17) / 2, [])
    for k, rate in enumerate(rates):
        dense.observe(k + 1, [0, 1], rate / 2, since=k)
    fit = held(example("hidden_ou"), HIDDEN, rates, dt=0.5, values="rate")
    assert_law_of_paths(monkeypatch, fit, dense, rows=slice(1, None))


def test_paths_of_the_nonlinear_family(monkeypatch):
    t, y = gappy(1)
    assert_law_of_paths(monkeypatch, held(model(LOGGED), OU, {"t": t, "y": np.exp(y)}), dense_ou(t, y))


def test_paths_are_labelled_and_seeded():
    panel = pd.DataFrame({"id": list("aaabb"), "t": [0, 1, 2, 0, 3], "y": [0.1, 0.5, -1, 2, 1]})
    fit = held(example("noisy_ou"), OU, panel, series="id")
    drawn = fit.paths(3, seed=5)
    assert drawn.index.names == ["draw", "series", "t"] and drawn.loc[2].index.equals(fit.smooth().mean.index)
    assert drawn.equals(fit.paths(3, seed=5)) and not drawn.equals(fit.paths(3, seed=6))
    assert fit.paths(2, [9, 0.5], series="b").loc[1, "b"].index.tolist() == [9, 0.5]
    with pytest.raises(symssm.DataError, match="count must be a whole number"):
        fit.paths(0)


def test_bands_of_counts_and_positive_outputs_lie_in_their_range():
    rng, n = np.random.default_rng(0), np.tile([3, 20], 20)
    table = {"n": n, "y": rng.poisson(1.5, 40), "z": rng.binomial(2 * n, 0.95), "w": rng.lognormal(size=40)}
    laws = model("y ~ Poisson(m); z ~ Binomial(2*n, p); w ~ LogNormal(0, s)", 'inputs = ["n"]')
    fit = held(laws, {"m": 1.5, "p": 0.95, "s": 1}, table, dt=1)
    for found in fit.forecast(2, inputs={"n": [3, 20]}).outputs, fit.predict(0):
        ends = found.conf_int().iloc[:2].swaplevel(axis=1)
        np.testing.assert_allclose(ends["y"], [stats.poisson.interval(0.95, 1.5)] * 2, atol=1)
        np.testing.assert_allclose(ends["z"], np.transpose(stats.binom.interval(0.95, [6, 40], 0.95)), atol=1)
        np.testing.assert_allclose(ends["w"], [stats.lognorm.interval(0.95, 1)] * 2)
        assert (ends["y", "lower"] == 0).all() and ends["z", "upper"].tolist() == [6, 40]
    np.testing.assert_allclose(fit.smooth().outputs.conf_int()["upper", "z"], 1.9 * n)


def test_a_forecast_of_overlapping_windows_is_refused():
    traps = model("dZ = -a*Z*dt + dW; y ~ Poisson(3*average(exp(Z), 3))")
    fit = held(traps, {"a": 1}, np.random.default_rng(0).poisson(4, 20), dt=3)
    assert np.isfinite(fit.forecast(2).outputs.sd["y"]).all()
    with pytest.raises(symssm.DataError, match="ends at 58.0 overlaps"):
        fit.forecast(4, dt=1)


@pytest.mark.parametrize(
    "which",
    [
        model("dX = -a*X*dt + b*dW; y ~ Poisson(exp(X + s))"),
        model("dX = -a*X*dt + b*dB; y ~ Normal(X, s)", "hurst = 0.7"),
        model("dX = -a*(X - s)*dt + b*dB", "hurst = 0.7"),
    ],
)
def test_long_default_horizons_share_their_origins_and_keep_their_errors(which):
    fit = held(which, OU, which.simulate(OU, n=1200, dt=0.01, x0=0, seed=1))
    loose = fit.prediction_errors()
    exact = fit.prediction_errors(loose.index.unique("horizon"))
    np.testing.assert_allclose(
        loose[["count", "rmse", "expected"]], exact[["count", "rmse", "expected"]], 0.02
    )
    assert loose.iloc[:4].equals(exact.iloc[:4]) and not loose.equals(exact)


@pytest.mark.parametrize("law", ["Normal(X, s)", "LogNormal(X, s)"])
def test_a_forecast_needs_no_input_whose_gain_is_fixed_at_zero(law):
    t, y = gappy(0)
    data, lines = {"t": t, "y": np.exp(y), "u": np.sin(t)}, f"*dt + b*dW; X(0) ~ Normal(0, 1); y ~ {law}"
    driven = model(f"push = g*u; dX = (push - a*X){lines}", 'inputs = ["u"]\nstart_time = "first"')
    plain = held(model(f"dX = -a*X{lines}", 'start_time = "first"'), OU, data).forecast(3)
    pd.testing.assert_frame_equal(held(driven, OU | {"g": 0}, data).forecast(3).to_frame(), plain.to_frame())
    with pytest.raises(symssm.DataError, match="'u' has no value"):
        held(driven, OU | {"g": 1}, data).forecast(3)
