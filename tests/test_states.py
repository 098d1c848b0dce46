"""Filter, smoother, forecast and residuals, against dense Gaussian conditioning."""

import numpy as np
import pandas as pd
import pytest
from common import HIDDEN, OU, example, held
from dense_states import Dense
from scipy import linalg

import symssm

# Diffuse states under an input, a stationary one, shared noise, an integrated output and error bars.
MIXED = """
equations = '''
dlevel = (slope + k*u)*dt + 0.3*dW1
dslope = 0.2*dW2
dX = -a*X*dt + dW3 + 0.5*dW1
dY = (X + 0.5*level)*dt + 0.4*dW4
y ~ Normal(level + X + 2*u, bar)
'''
observed = ["Y"]
inputs = ["u", "bar"]
hold = "linear"
"""


def assert_laws(states, means, covs):
    np.testing.assert_allclose(states.mean.to_numpy(), means, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(states.cov, covs, rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(states.sd.to_numpy() ** 2, np.einsum("tii->ti", covs), rtol=1e-8, atol=1e-8)


def uneven(n, seed):
    rng = np.random.default_rng(seed)
    return rng, 10 + np.cumsum(rng.exponential(0.5, n))


def dense_ou(times, values):
    dense = Dense([[-0.5]], [[1.0]], times, [0], [[1.0]])
    for row, value in enumerate(values):
        dense.observe(row, [1], value, 0.3)
    return dense


def dense_hidden(times, diffuse):
    start = np.diag([1.1**2 / 1.6, 0])
    return Dense([[-0.8, 0], [1, 0]], np.diag([1.1**2, 0.4**2]), times, [0, 0], start, diffuse)


def test_points_with_gaps_and_two_readings_at_one_time():
    rng, t = uneven(30, 0)
    t[8] = t[7]
    y = np.where(rng.random(30) < 0.3, np.nan, rng.normal(size=30))
    y[[7, 8]] = 0.2, 0.5
    fit, dense = held(example("noisy_ou"), OU, {"t": t, "y": y}), dense_ou(t, y)
    assert_laws(fit.smooth(), *dense.smooth())
    assert_laws(fit.filter(), *dense.filter())
    np.testing.assert_array_equal(fit.smooth().mean.index, t)
    np.testing.assert_array_equal(fit.residuals()["y"].isna(), np.isnan(y))
    np.testing.assert_allclose(fit.residuals()["y"].dropna(), dense.innovations(), atol=1e-9)


def test_other_times_in_any_order_before_between_and_after():
    rng, t = uneven(24, 1)
    y, own = rng.normal(size=24), rng.random(24) < 0.5
    own[[0, 1, -2, -1]] = False
    fit, dense = (
        held(example("noisy_ou"), OU, {"t": t[own], "y": y[own]}),
        dense_ou(t, np.where(own, y, np.nan)),
    )
    asked = rng.integers(24, size=60)
    assert_laws(fit.smooth(t[asked]), *(part[asked] for part in dense.smooth()))
    assert_laws(fit.filter(t[asked]), *(part[asked] for part in dense.filter()))
    forecast = fit.forecast(times=t[-2:])
    assert_laws(forecast, *(part[-2:] for part in dense.smooth()))
    np.testing.assert_allclose(forecast.outputs.sd["y"] ** 2, forecast.sd["X"] ** 2 + 0.09)
    np.testing.assert_allclose(forecast.conf_int(0.9)["upper"], forecast.mean + 1.6448536 * forecast.sd)


def test_integrated_levels_with_gaps_and_a_large_offset():
    rng, t = uneven(25, 2)
    y = rng.normal(size=25).cumsum()
    y[[0, 1, 9, 10, 11, 24]] = np.nan
    fit, dense = held(example("hidden_ou"), HIDDEN, {"t": t, "Y": y + 1e6}), dense_hidden(t, [1])
    for row, value in enumerate(y + 1e6 - 1e6):
        dense.observe(row, [0, 1], value)
    for states, first, (means, covs) in (
        (fit.smooth(), 0, dense.smooth()),
        (fit.filter(t[2:]), 2, dense.filter(2)),
    ):
        states.mean["Y"] -= 1e6
        assert_laws(states, means, covs)
        assert (states.sd["Y"][~np.isnan(y[first:])] == 0).all()
    early = fit.filter()
    assert early.mean["Y"].iloc[:2].isna().all() and np.isinf(early.sd["Y"].iloc[:2]).all()
    assert early.mean["X"].notna().all()
    assert fit.residuals().count().sum() == fit.nobs == 18


@pytest.mark.parametrize("missing", [[], [5, 6, 12]])
def test_rates_are_reported_as_levels(missing):
    rates = np.random.default_rng(3).normal(size=16)
    rates[missing] = np.nan
    fit = held(example("hidden_ou"), HIDDEN, rates, dt=0.5, values="rate")
    t = np.arange(37) / 4
    dense = dense_hidden(t, [])
    for k, rate in enumerate(rates):
        dense.observe(2 * k + 2, [0, 1], rate / 2, since=2 * k)
    assert_laws(fit.smooth(), *(part[2:33:2] for part in dense.smooth()))
    assert_laws(fit.smooth(t), *dense.smooth())
    assert_laws(fit.filter(t), *dense.filter())
    assert_laws(fit.forecast(2), *(part[34::2] for part in dense.smooth()))
    assert len(fit.residuals()) == 16


def mixed_case(seed, n=22):
    """The table, and its dense law. Some rows are blank, with inputs on the line between their neighbours."""
    rng, t = uneven(n, seed)
    blank = np.isin(np.arange(n), [4, 5, 11])
    u = np.interp(t, t[~blank], rng.normal(size=n)[~blank])
    table = pd.DataFrame({"t": t, "Y": rng.normal(size=n), "y": rng.normal(size=n), "u": u})
    table["bar"] = rng.uniform(0.2, 0.6, n)
    table.loc[blank | (rng.random(n) < 0.3) | (table.index < 2), "Y"] = np.nan
    table.loc[blank | (rng.random(n) < 0.3), "y"] = np.nan
    table.loc[n - 3 :, ["Y", "y"]] = np.nan
    drift = [[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, -0.7, 0], [0.5, 0, 1, 0]]
    loading = np.array([[0.3, 0, 0, 0], [0, 0.2, 0, 0], [0.5, 0, 1, 0], [0, 0, 0, 0.4]])
    push = np.array([1.5, 0, 0, 0])
    start = np.diag([0, 0, 1.25 / 1.4, 0])
    slopes = np.outer(np.diff(u) / np.diff(t), push)
    dense = Dense(drift, loading @ loading.T, t, np.zeros(4), start, [0, 1, 3], np.outer(u, push), slopes)
    for row in table.itertuples():
        dense.observe(row.Index, [0, 0, 0, 1], row.Y)
        dense.observe(row.Index, [1, 0, 1, 0], row.y - 2 * row.u, row.bar)
    return table, blank, dense


@pytest.mark.parametrize("seed", range(4))
def test_diffuse_states_with_inputs_gaps_and_both_kinds_of_output(seed):
    table, blank, dense = mixed_case(seed)
    fit = held(symssm.loads(MIXED), {"k": 1.5, "a": 0.7}, table[~blank][:-3])
    past, future, (means, covs) = table["t"][:-3], table[-3:], dense.smooth()
    assert_laws(fit.smooth(past), means[:-3], covs[:-3])
    assert_laws(fit.filter(past[12:]), *(part[:-3] for part in dense.filter(12)))
    forecast = fit.forecast(times=future["t"], inputs=future)
    assert_laws(forecast, means[-3:], covs[-3:])
    np.testing.assert_allclose(forecast.outputs.mean["y"], means[-3:] @ [1, 0, 1, 0] + 2 * future["u"])
    spread = covs[-3:] @ [1, 0, 1, 0] @ [1, 0, 1, 0] + future["bar"] ** 2
    np.testing.assert_allclose(forecast.outputs.sd["y"] ** 2, spread)


def test_a_panel_is_its_series_and_a_short_one_stays_undetermined():
    (first, _, one), (second, _, other) = mixed_case(5), mixed_case(6)
    short = pd.DataFrame({"t": [0.0, 1.0], "Y": np.nan, "y": [1.0, np.nan], "u": 0.0, "bar": 0.5})
    panel = pd.concat([first.assign(id="a"), short.assign(id="b"), second.assign(id="c")])
    fit = held(symssm.loads(MIXED), {"k": 1.5, "a": 0.7}, panel, series="id")
    assert_laws(fit.smooth(series="a"), *one.smooth())
    assert_laws(fit.smooth(series=["c"]), *other.smooth())
    alone = fit.smooth().sd.loc["b"]
    np.testing.assert_array_equal(np.isinf(alone), [[False, True, False, True], [True, True, False, True]])
    assert alone["level"].iloc[0] == pytest.approx(np.sqrt(0.25 + 1.25 / 1.4))
    ahead = fit.forecast(2, dt=1, inputs={"u": [0, 1]})
    assert ahead.mean.loc["b"].index.tolist() == [2, 3] and len(ahead) == 6
    np.testing.assert_allclose(
        ahead.mean.loc["c"], fit.forecast(2, dt=1, inputs={"u": [0, 1]}, series="c").mean
    )


def test_inputs_held_over_each_step():
    rng, t = uneven(20, 7)
    values = {"Ro": 5.0, "Ri": 1.0, "Cw": 2.0, "Ci": 0.5, "q": 0.3, "s": 0.1}
    table = pd.DataFrame(rng.normal(size=(20, 3)), columns=["outdoor", "heating", "indoor"]).assign(t=t)
    table.loc[[6, 7], ["outdoor", "heating"]] = table.loc[5, ["outdoor", "heating"]].to_numpy()
    table.loc[[6, 7, 18, 19], "indoor"] = np.nan
    forcing = table[["outdoor", "heating"]].to_numpy() * [0.1, 2]
    dense = Dense([[-0.6, 0.5], [2, -2]], np.diag([0.09, 0]), t, [0, 0], np.zeros((2, 2)), [0, 1], forcing)
    for row, value in enumerate(table["indoor"]):
        dense.observe(row, [0, 1], value, 0.1)
    fit = held(example("building"), values, table.dropna())
    assert_laws(fit.smooth(t, inputs=table), *dense.smooth())

    listed, stepwise = ({"outdoor": 1, "heating": x} for x in ([0, 2, 2], lambda time: 2 if time > 50 else 0))
    assert fit.forecast(times=[49, 51, 52], inputs=listed).mean.equals(
        fit.forecast(times=[49, 51, 52], inputs=stepwise).mean
    )

    with pytest.raises(symssm.DataError, match="'outdoor' has no value in row 1 of the forecast"):
        fit.forecast(3)
    with pytest.raises(symssm.DataError, match="'heating' has no value in row 2 of the forecast"):
        fit.forecast(3, inputs={"outdoor": 1, "heating": [1, np.nan, 1]})
    with pytest.raises(symssm.DataError, match="has 2 values, but there are 3 times"):
        fit.forecast(3, inputs={"outdoor": 1, "heating": [1, 1]})
    with pytest.raises(symssm.DataError, match="before the first row"):
        fit.smooth([0])


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2024-03-29 12:00", periods=44, freq="h", tz="Europe/Paris"),
        pd.date_range("2024-03-01", periods=44, freq="D", tz="Europe/Paris"),
        pd.date_range("2024-01-01", periods=44, freq="B"),
        pd.date_range("2020-01-01", periods=44, freq="MS"),
    ],
    ids=["hours", "days", "working days", "months"],
)
def test_forecasts_keep_the_calendar_and_the_zone(dates):
    y = np.random.default_rng(0).normal(size=36)
    fit = held(example("noisy_ou"), OU, pd.Series(y, dates[:36], name="y"), time_unit="D")
    forecast = fit.forecast(8)
    assert forecast.mean.index.tolist() == dates[36:].tolist() and forecast.mean.index.tz == dates.tz
    days = (dates - dates[0]) / pd.Timedelta(days=1)
    assert_laws(forecast, *(part[36:] for part in dense_ou(days, y).smooth()))
    assert fit.forecast(1, dt="30min").mean.index[0] == dates[35] + pd.Timedelta("30min")
    assert_laws(fit.forecast(times=dates[36:]), forecast.mean, forecast.cov)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either steps"),
        ({"steps": 2, "times": [20]}, "either steps"),
        ({"steps": 0}, "whole number"),
        ({"steps": [1, 2]}, "whole number"),
        ({"times": [3]}, "after the last row"),
        ({"times": ["2024-01-01"]}, "must be numbers"),
        ({"times": [np.nan]}, "none blank"),
        ({"steps": 1, "series": "a"}, "single one"),
    ],
)
def test_a_bad_request_is_explained(options, message):
    fit = held(example("noisy_ou"), OU, np.arange(10.0), dt=1)
    with pytest.raises(symssm.DataError, match=message):
        fit.forecast(**options)


def test_a_fractional_forecast_conditions_on_the_whole_past():
    model, hurst, n = example("fractional_ou"), 0.8, 40
    path = model.simulate({"a": 0, "H": hurst, "eps": 1}, n=n, dt=1, x0=0, seed=1)
    fit = held(model, {"a": 0, "H": hurst, "eps": 1}, path)
    t = np.arange(1.0, n + 4)
    cov = (t[:, None] ** (2 * hurst) + t ** (2 * hurst) - abs(t[:, None] - t) ** (2 * hurst)) / 2
    weights, seen = np.linalg.solve(cov[:n, :n], cov[:n, n:]), path["X"].to_numpy()[1:]
    forecast = fit.forecast(3)
    np.testing.assert_allclose(forecast.mean["X"], seen @ weights, rtol=1e-8)
    np.testing.assert_allclose(
        forecast.sd["X"] ** 2, (cov[n:, n:] - cov[n:, :n] @ weights).diagonal(), rtol=1e-8
    )
    white = linalg.solve_triangular(np.linalg.cholesky(cov[:n, :n]), seen, lower=True)
    np.testing.assert_allclose(fit.residuals()["X"], white, atol=1e-8)
    np.testing.assert_array_equal(fit.smooth().mean["X"], path["X"])
    assert (fit.filter().sd == 0).all(axis=None)


def test_a_declared_start_of_an_integrated_output_and_time_as_an_input():
    model = symssm.loads('equations = """\ndY = k*sin(t)*dt + 0.5*dW\nY(0) ~ Normal(3, 2)"""')
    t = 10 + np.arange(12) / 2
    y = np.where(np.isin(np.arange(12), [0, 4, 10, 11]), np.nan, np.random.default_rng(0).normal(size=12))
    fit = held(model, {"k": 2}, {"t": t[:10], "Y": y[:10]})
    dense = Dense([[0]], [[0.25]], t, [3], [[4.0]], forcing=np.append(-4 * np.diff(np.cos(t)), 0)[:, None])
    for row, value in enumerate(y):
        dense.observe(row, [1], value)
    assert_laws(fit.smooth(t), *dense.smooth())
    assert_laws(fit.forecast(2), *(part[10:] for part in dense.smooth()))


def long_cases():
    rng, n = np.random.default_rng(0), 3000
    walk, rates = rng.normal(size=n).cumsum(), rng.normal(size=n)
    gappy = np.where(np.isin(np.arange(n), [0, 3, 700, 701, n - 1]), np.nan, rates)
    table = pd.DataFrame({"Y": walk, "y": gappy + walk, "u": rng.normal(size=n), "bar": 0.5})
    steady = symssm.loads(MIXED.replace("bar)", "0.5)").replace(', "bar"', ""))
    house = table.rename(columns={"Y": "indoor", "bar": "outdoor", "u": "heating"})
    yield example("noisy_ou"), OU, gappy, {}
    yield example("hidden_ou"), HIDDEN, gappy + walk + 1e8 + 1e6 * np.arange(n), {}
    yield example("hidden_ou"), HIDDEN, rates, {"values": "rate"}
    yield example("hidden_ou"), HIDDEN, gappy, {"values": "rate"}
    yield symssm.loads(MIXED), {"k": 1.5, "a": 0.7}, table, {}
    yield (
        steady,
        {"k": 1.5, "a": 0.7},
        table.assign(y=table["y"] + 1e7, id=np.arange(n) // 1600),
        {"series": "id"},
    )
    yield example("building"), {"Ro": 5.0, "Ri": 1.0, "Cw": 2.0, "Ci": 0.5, "q": 0.3, "s": 0.1}, house, {}


@pytest.mark.parametrize("case", range(7))
def test_a_long_record_has_the_same_residuals_and_forecasts_without_a_whole_recording(case, monkeypatch):
    model, theta, data, options = list(long_cases())[case]
    fit, inputs = held(model, theta, data, dt=0.5, **options), dict.fromkeys(model.spec.inputs, 0.7)
    residuals, ahead = fit.residuals(), fit.forecast(3, inputs=inputs)
    monkeypatch.setattr("symssm.families.linear.long_records.LONG", 500)
    monkeypatch.setattr("symssm.families.linear.recording.Rows.of", None)
    np.testing.assert_allclose(fit.residuals(), residuals, rtol=1e-8, atol=1e-8)
    found = fit.forecast(3, inputs=inputs)
    assert_laws(found, ahead.mean, ahead.cov)
    assert_laws(found.outputs, ahead.outputs.mean, ahead.outputs.cov)


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2024-02-05", periods=46, freq="B", tz="Europe/Paris"),
        pd.date_range("2024-02-04 17:00", periods=46, freq=pd.offsets.CDay(weekmask="Sun Mon Tue Wed Thu")),
        pd.date_range("2020-01-01", periods=46, freq="MS"),
        pd.date_range("2020-01-01", periods=46, freq="QE"),
        pd.date_range("2020-01-15", periods=46, freq=pd.DateOffset(months=1)),
    ],
    ids=["working days", "another week", "months", "quarters", "mid-month"],
)
def test_forecasts_keep_a_calendar_with_holidays(dates):
    y = pd.Series(np.random.default_rng(0).normal(size=37), dates[:40].delete([7, 20, 38]), name="y")
    assert held(example("noisy_ou"), OU, y, time_unit="D").forecast(6).mean.index.tolist() == list(dates[40:])
