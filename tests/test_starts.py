"""The start that a fit uses, and the time at which it holds. No data here come from model.simulate."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from common import example, held, model
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

import symssm

SAVED = Path(__file__).parent / "saved"
POSITIVE = "[parameters]\na = { min = 0 }\nb = { min = 0 }\ns = { min = 0 }\n"
DOSE = "dX = -a*X*dt + b*dW; X(0) = 10; y ~ Normal(X, s)"
TRUTH = {"a": 0.5, "b": 1.0, "s": 0.3}


def ou(times, x0, rng, a=0.5, b=1.0, s=0.3):
    """Noisy readings of exact paths, a row for each start."""
    x = [np.atleast_1d(np.asarray(x0, dtype=float))]
    for keep in np.exp(-a * np.diff(times)):
        x.append(keep * x[-1] + b * np.sqrt((1 - keep**2) / (2 * a)) * rng.standard_normal(len(x[0])))
    return np.transpose(x) + s * rng.standard_normal((len(x[0]), len(times)))


def panel(times, y):
    return pd.DataFrame(
        {"t": np.tile(times, len(y)), "y": y.ravel(), "id": np.arange(len(y)).repeat(len(times))}
    )


def dense(times, y, a, b, s, mean, variance):
    """The log-likelihood of paths from a normal start at t = 0."""
    keep = np.exp(-a * times)
    cov = b**2 / (2 * a) * (np.exp(-a * abs(times[:, None] - times)) - np.outer(keep, keep))
    cov += variance * np.outer(keep, keep) + s**2 * np.eye(len(times))
    return multivariate_normal(mean * keep, cov).logpdf(y).sum()


def record(x0, seed=0, n=200):
    return ou(0.1 * np.arange(n), x0, np.random.default_rng(seed))[0]


@pytest.mark.parametrize("x0", [3, 5, 20, 1000])
def test_intervals_cover_from_far_out(x0, noisy_ou):
    fits = [noisy_ou.fit(record(x0, seed), dt=0.1) for seed in range(60)]
    ends = np.array([fit.conf_int(names=["a"]).iloc[0] for fit in fits])
    assert np.mean((ends[:, 0] < 0.5) & (ends[:, 1] > 0.5)) > 0.85
    assert np.mean([fit.starts == {"X": "diffuse"} for fit in fits]) > (0.6 if x0 == 3 else 0.98)


def test_a_stationary_record_keeps_its_start(noisy_ou):
    starts = np.random.default_rng(0).standard_normal(100)
    fits = [noisy_ou.fit(record(x0, seed), dt=0.1) for seed, x0 in enumerate(starts)]
    assert np.mean([fit.starts == {"X": "stationary"} for fit in fits]) > 0.92


@pytest.mark.parametrize("blank", [0, 500])
def test_a_long_record_that_starts_far_out_behind_blank_rows(blank, noisy_ou):
    fit = noisy_ou.fit(np.append(np.full(blank, np.nan), record(30, n=5000)), dt=0.1)
    assert fit.starts == {"X": "diffuse"} and "standard deviations from the stationary law" in fit.summary()


def test_one_of_a_few_series_starts_far_out(noisy_ou):
    times = 0.1 * np.arange(100)
    y = ou(times, [0.5, -7, 7, -0.3], np.random.default_rng(0))
    assert noisy_ou.fit(panel(times, y), series="id").starts == {"X": "diffuse"}


def test_an_estimated_start_is_the_dense_maximum(noisy_ou):
    rng, times = np.random.default_rng(0), np.arange(4.0)
    y = ou(times, rng.normal(2, 0.5, 150), rng)
    fit = noisy_ou.fit(panel(times, y), series="id")
    best = minimize(
        lambda p: -dense(times, y, *p[:4], p[4] ** 2), [0.5, 1, 0.3, 2, 0.5], method="Nelder-Mead"
    )
    assert fit.starts == {"X": "estimated"} and list(fit.params.index) == ["a", "b", "s"]
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-3) and fit.aic == pytest.approx(10 - 2 * fit.loglik)
    np.testing.assert_allclose(fit.params, abs(best.x[:3]), atol=2e-3)
    theta, steps = fit.theta * 1.05, 1e-5 * np.eye(3)
    for order, lower in (
        (fit.likelihood.score, fit.likelihood.loglik),
        (fit.likelihood.hessian, fit.likelihood.score),
    ):
        differences = [(lower(theta + step) - lower(theta - step)) / 2e-5 for step in steps]
        np.testing.assert_allclose(order(theta), differences, rtol=1e-3, atol=1e-2)


def test_an_estimated_start_is_saved_applied_and_resampled(noisy_ou, tmp_path):
    rng, times = np.random.default_rng(1), np.arange(5.0)
    data = panel(times, ou(times, rng.normal(4, 0.5, 60), rng))
    fit = noisy_ou.fit(data, series="id")
    fit.save(tmp_path / "fit.json")
    bare, whole = (
        symssm.load_fit(tmp_path / "fit.json"),
        symssm.load_fit(tmp_path / "fit.json", data, series="id"),
    )
    assert (bare.starts, bare.aic, bare.summary()) == (fit.starts, fit.aic, fit.summary())
    pd.testing.assert_frame_equal(whole.smooth().mean, fit.smooth().mean)
    one = bare.apply(data[data["id"] == 7].drop(columns="id"))
    np.testing.assert_allclose(one.smooth().mean, fit.smooth().mean.loc[7], rtol=1e-6)
    assert bare.apply(data[:5].assign(y=data["y"][:5] - 20).drop(columns="id")).starts == {"X": "diffuse"}
    ends = fit.conf_int(method="bootstrap", replications=60, seed=0, executor=1).loc["a"]
    assert 0.5 < (ends["upper"] - ends["lower"]) / (4 * fit.stderr["a"]) < 1.5


def test_a_panel_with_an_input_is_consistent():
    rng, times = np.random.default_rng(0), np.arange(5.0)
    doses = rng.standard_normal((1500, 1))  # each person has long been on their own
    y = 2 * doses + ou(times, rng.standard_normal(1500), rng, s=1)
    driven = model("dX = (c*u - a*X)*dt + b*dW; y ~ Normal(X, s)", f'inputs = ["u"]\n{POSITIVE}c = {{}}')
    fit = driven.fit(panel(times, y).assign(u=doses.repeat(5)), series="id")
    assert (abs(fit.params - [0.5, 1, 1, 1]) < 3 * fit.stderr).all() and fit.record.start_parameters == 3


def test_two_rows_need_the_stationary_law(noisy_ou):
    rng, times = np.random.default_rng(0), np.arange(2.0)
    fit = noisy_ou.fit(panel(times, ou(times, rng.standard_normal(500), rng)), series="id", fixed={"s": 0.3})
    assert fit.stderr[["a", "b"]].notna().all() and abs(fit.params["a"] - 0.5) < 3 * fit.stderr["a"]


def test_a_declared_start_is_obeyed_and_tested():
    for x0, contradicted in (10, False), (6, True):
        fit = model(DOSE, POSITIVE).fit(record(x0), dt=0.1)
        assert fit.starts == {"X": "declared"}
        assert any("contradict the declared start of X" in text for text in fit.warnings) == contradicted
    fit = model(DOSE.replace("= 10", "~ Stationary"), POSITIVE).fit(record(8), dt=0.1)
    assert fit.starts == {"X": "stationary"} and any("contradict" in text for text in fit.warnings)


@pytest.mark.parametrize("times", [[0.3, 1, 2.5, 4], [2.0, 3, 4, 5]])
def test_a_start_time_before_the_first_row(times):
    times, dosed = np.array(times), model(DOSE, f"start_time = 0\n{POSITIVE}")
    y = ou(np.append(0, times), [10, 10], np.random.default_rng(0))[:, 1:]
    data = panel(times, y).drop(index=4)
    fit = held(dosed, TRUTH, data, series="id")
    expected = dense(times, y[0], *TRUTH.values(), 10, 0) + dense(times[1:], y[1, 1:], *TRUTH.values(), 10, 0)
    assert fit.loglik == pytest.approx(expected)
    assert fit.smooth().mean.index.get_level_values("t").tolist() == data["t"].tolist()
    assert len(fit.residuals()) == len(data)
    with pytest.raises(symssm.ModelError, match="start_time = 0"):
        model(DOSE, POSITIVE).likelihood(data, series="id")
    with pytest.raises(symssm.DataError, match="before the model's start_time"):
        dosed.likelihood(data.assign(t=data["t"] - 3), series="id")
    path = dosed.simulate({**TRUTH, "b": 0}, times=times, seed=0)
    np.testing.assert_allclose(path["X"], 10 * np.exp(-times / 2))


def test_the_first_row_is_the_start_where_nothing_else_is_plausible():
    times = np.arange(6.0)
    y = ou(times, 10, np.random.default_rng(0))[0]
    expected, plain = dense(times, y, *TRUTH.values(), 10, 0), model(DOSE, POSITIVE)
    dates = pd.date_range("2024-01-01", periods=6)
    for likelihood in (
        plain.likelihood({"t": times + 1990, "y": y}),
        plain.likelihood({"t": dates, "y": y}, time_unit="D"),
        model(DOSE, f'start_time = "first"\n{POSITIVE}').likelihood({"t": times + 1, "y": y}),
    ):
        assert likelihood.loglik(TRUTH) == pytest.approx(expected)
    with pytest.raises(symssm.ModelError, match="origin="):
        model(DOSE, "start_time = 2024-01-01")


def test_fits_with_different_starts_are_compared_on_common_rows(noisy_ou):
    times, y = 0.1 * np.arange(200), record(0.5)
    stationary, walk = noisy_ou.fit(y, dt=0.1), noisy_ou.fit(y, dt=0.1, fixed={"a": 0})
    a, b, s = stationary.params
    given_first = [dense(times[:rows], y[:rows], a, b, s, 0, b**2 / (2 * a)) for rows in (200, 1)]
    table = symssm.compare(stationary=stationary, walk=walk)
    assert table["loglik"].tolist() == pytest.approx([given_first[0] - given_first[1], walk.loglik])
    assert "conditioned on 1 row" in repr(table) and 0 < table.loc["stationary", "pvalue"] < 1


def test_vasicek_is_compared_with_cir_in_any_unit():
    rng, keep, rates = np.random.default_rng(0), np.exp(-0.5 / 12), [0.05]
    for _ in range(400):
        scale = 0.15**2 * (1 - keep) / 2
        rates.append(scale * rng.noncentral_chisquare(0.1 / 0.15**2, rates[-1] * keep / scale))
    vasicek, cir = model("dr = k*(m - r)*dt + b*dW"), example("interest_rate")
    gains = []
    for unit in 1, 100:
        fits = [each.fit(unit * np.array(rates), dt=1 / 12) for each in (vasicek, cir)]
        gains.append(symssm.compare(*fits)["aic"].diff().iloc[1])
    assert gains[0] < -20 and gains[0] == pytest.approx(gains[1], abs=1e-3)


def test_new_data_that_start_far_out_get_a_diffuse_start(noisy_ou, tmp_path):
    calm, wild = noisy_ou.fit(record(0), dt=0.1), noisy_ou.fit(record(20), dt=0.1)
    assert calm.apply(record(1, seed=1), dt=0.1).starts == {"X": "stationary"}
    assert calm.apply(record(20), dt=0.1).starts == {"X": "diffuse"}
    wild.save(tmp_path / "fit.json")
    again = symssm.load_fit(tmp_path / "fit.json", record(20), dt=0.1)
    assert again.summary() == wild.summary() and again.likelihood.nobs == 199


@pytest.mark.parametrize("seed", range(3))
def test_only_the_part_that_warms_up_becomes_diffuse(seed, tmp_path):
    lines = [f"dX{i} = -a{i}*X{i}*dt + b{i}*dW{i}" for i in (1, 2, 3)] + ["y ~ Normal(X1 + X2 + X3, s)"]
    ranges = "".join(f"{name} = {{ min = 0 }}\n" for name in ["a1", "b1", "a2", "b2", "a3", "b3", "s"])
    three = model("; ".join(lines), "[parameters]\n" + ranges)
    rng, times = np.random.default_rng(seed), np.arange(20_000.0)
    calm = sum(ou(times, 0, rng, a, np.sqrt(2 * a), 0.17)[0] for a in (1 / 3, 1 / 30, 1 / 400))
    warming = calm + 25 * np.exp(-times / 400)
    # The slow part is named first, and so changes places when the fit puts the states in order.
    fit = three.fit(warming, dt=1, start={"a1": 1 / 400, "a2": 1 / 30, "a3": 1 / 3})
    assert fit.starts == {"X1": "stationary", "X2": "stationary", "X3": "diffuse"}
    assert fit.likelihood.loglik(fit.params) == pytest.approx(fit.loglik)
    assert (abs(fit.params - three.fit(calm, dt=1).params) < 2 * fit.stderr)[["a1", "b1", "a2", "b2"]].all()
    fit.save(tmp_path / "fit.json")
    again = symssm.load_fit(tmp_path / "fit.json", warming, dt=1)
    assert again.likelihood.loglik(fit.params) == pytest.approx(fit.loglik)
    assert again.apply(calm, dt=1).starts == fit.starts


def test_a_fit_keeps_its_origin(tmp_path):
    data, old = pd.read_csv(SAVED / "seasons.csv"), symssm.load_fit(SAVED / "fit-v1-dated.json")
    fit = old.model.fit(data, time_unit="D")
    fit.save(tmp_path / "fit.json")
    later = symssm.load_fit(tmp_path / "fit.json").apply(data[50:], time_unit="D")
    assert later.origin == "2020-03-01T00:00:00"
    np.testing.assert_allclose(later.forecast(9).outputs.mean, fit.forecast(9).outputs.mean, atol=1e-6)

    with pytest.raises(symssm.DataError, match="origin="):
        old.apply(data[50:], time_unit="D")
    told = old.apply(data[50:], time_unit="D", origin="2020-03-01")
    shown = symssm.load_fit(SAVED / "fit-v1-dated.json", data, time_unit="D").apply(data[50:], time_unit="D")
    assert told.loglik == pytest.approx(shown.loglik) == pytest.approx(later.loglik, abs=1e-2)


def test_a_version_1_fit_with_a_held_time_opens_but_must_be_fitted_again():
    file = SAVED / "fit-v1-held-time.json"
    fit = symssm.load_fit(file)
    assert dict(fit.params) == json.loads(file.read_bytes())["params"] and "Fit it again" in fit.summary()
    with pytest.raises(symssm.ModelError, match="Fit it again"):
        symssm.load_fit(file, SAVED / "seasons.csv", time_unit="D")
