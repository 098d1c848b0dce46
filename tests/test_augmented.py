"""Fractional noise, flicker noise and averages in linear models, against dense covariances."""

import math
import runpy

import dense_augmented as dense
import numpy as np
import pandas as pd
import pytest
from common import EXAMPLES, held, model

import symssm
from symssm.families.linear.augmented import runs, states
from symssm.family import family_of

HURST = 'hurst = "H"\n'
FOU = "dX = a*(m - X)*dt + s*dB\n"
NOISY = model(FOU + "y ~ Normal(X, r)", HURST)
EXPOSED = model(FOU + "y ~ Normal(average(X, width), r*bar)", HURST + 'inputs = ["width", "bar"]')
CASCADE = model(FOU + "dZ = (X - b*Z)*dt\ny ~ Normal(Z, r)", HURST)
SUMMED = model(FOU + "dY = X*dt + r*dW", HURST + 'observed = ["Y"]')
BLURRED = model("dX = m*dt + s*dB\ny = average(X, w)", HURST + 'observed = ["y"]')
SENSOR = model("dY = s*dB + q*dW\ny ~ Normal(Y, r)", 'flicker = ["dB"]')
TRUTH = {"a": 0.1, "m": 1.5, "s": 0.8, "r": 0.3, "b": 0.7, "q": 2.0, "w": 0.04, "H": 0.3}
COUNT = 150


def at(which, **changes):
    return {name: (TRUTH | changes)[name] for name in which.parameters}


def uneven(rng, count=COUNT):
    """On a lattice, so that few lags are distinct."""
    return np.cumsum(3 + rng.geometric(1 / 64, count)) / 64


def case(name, hurst=0.3, count=COUNT, seed=0):
    """A model, its data, and their exact log-likelihood."""
    rng = np.random.default_rng(seed)
    t, (a, m, s, r, b, q, w, _) = uneven(rng, count), TRUTH.values()
    lags, eye, frame, line = t[:, None] - t, np.eye(count), pd.DataFrame({"t": t}), None
    point, twice = dense.fou(a, hurst)
    if name == "point":
        which, mean, cov = NOISY, m, s**2 * point(lags) + r**2 * eye
    elif name == "two states":
        which, mean, cov = CASCADE, m / b, s**2 * dense.cascade(a, b, hurst)[0](lags) + r**2 * eye
    elif name in ("exposures", "overlapping"):
        steps = np.diff(t, prepend=0)
        frame["width"] = (
            steps * rng.choice([0.3, 0.9, 1], count) if name == "exposures" else rng.uniform(0.5, 3, count)
        )
        frame["width"] = np.ceil(64 * frame["width"]) / 64
        frame["bar"] = rng.uniform(0.5, 2, count)
        cov = s**2 * dense.over_windows(twice, t, frame["width"].to_numpy()) + np.diag(
            (r * frame["bar"]) ** 2
        )
        which, mean = EXPOSED, m
    elif name == "integrated":
        which, mean, cov, line = SUMMED, m * t, -(s**2) * twice(lags) - r**2 * abs(lags) / 2, t[:, None] ** 0
    elif name == "blurred":
        cov = s**2 * dense.over_windows(dense.motion(hurst)[1], t.astype(np.longdouble), np.full(count, w))
        which, mean, cov, line = BLURRED, m * t, cov.astype(float), t[:, None] ** 0
    else:
        cov = s**2 * dense.flicker(lags) - q**2 * abs(lags) / 2 + r**2 * eye
        which, mean, line = SENSOR, 0, t[:, None] ** [0, 1]
    if line is None:
        values = dense.draw(cov, rng)
    else:  # any values will do for those that are conditioned on
        given = line.shape[1]
        values = np.r_[
            np.zeros(given),
            dense.draw(dense.kriged(cov, np.arange(given), t[:given], line)[1][given:, given:], rng),
        ]
    frame[which.outputs[0]] = mean + values
    return which, frame, dense.loglik(values, cov, line)


CASES = ["point", "two states", "exposures", "overlapping", "integrated", "blurred", "flicker"]


@pytest.mark.parametrize("hurst", [0.03, 0.3, 0.5, 0.75, 0.98])
@pytest.mark.parametrize("name", CASES)
def test_the_likelihood_is_the_dense_one(name, hurst):
    which, frame, exact = case(name, hurst)
    assert which.likelihood(frame, time="t").loglik(at(which, H=hurst)) == pytest.approx(exact, abs=2e-3)


def assert_derivatives(likelihood, theta):
    score, hessian = likelihood.score(theta), likelihood.hessian(theta)
    units = np.sqrt(abs(hessian.diagonal()))
    for i, step in enumerate(1e-3 * np.diag(1 / units)):
        slope = (likelihood.loglik(theta + step) - likelihood.loglik(theta - step)) / 2e-3
        bend = (likelihood.score(theta + step) - likelihood.score(theta - step)) / 2e-3
        assert slope == pytest.approx(score[i] / units[i], abs=1e-4)
        assert bend / units == pytest.approx(hessian[i] / units[i] / units, abs=1e-4)


@pytest.mark.parametrize("hurst", [0.1, 0.5])
@pytest.mark.parametrize("name", CASES)
def test_derivatives_match_differences(name, hurst):
    which, frame, _ = case(name, hurst, 60)
    assert_derivatives(which.likelihood(frame, time="t"), np.array([*at(which, H=hurst).values()]))


def test_a_record_of_panels_is_the_sum_of_its_series():
    frames = [case("exposures", count=count, seed=count) for count in (30, 45)]
    whole = pd.concat([frame.assign(unit=k) for k, (_, frame, _) in enumerate(frames)])
    found = EXPOSED.likelihood(whole, time="t", series="unit").series_logliks(at(EXPOSED))
    assert found == pytest.approx([exact for *_, exact in frames], abs=2e-3)


def test_a_window_may_hold_rows_of_another_output():
    both = model(FOU + "y ~ Normal(average(X, 4*w), r); z ~ Normal(X + b*average(X, 0), r)", HURST)
    rng, t = np.random.default_rng(0), np.arange(1.0, 61)
    theta, ends, (point, twice) = at(both, w=0.9), t[3::4], dense.fou(0.1, 0.3)
    once = lambda lag: (twice(lag + 1e-5) - twice(lag - 1e-5)) / 2e-5  # noqa: E731
    cross = 1.7 * (once(ends[:, None] - t) - once(ends[:, None] - 3.6 - t)) / 3.6
    averages = dense.over_windows(twice, ends, np.full(15, 3.6))
    cov = 0.64 * np.block([[averages, cross], [cross.T, 1.7**2 * point(t[:, None] - t)]]) + 0.09 * np.eye(75)
    values, frame = dense.draw(cov, rng), pd.DataFrame({"t": t, "y": np.nan})
    frame.loc[3::4, "y"], frame["z"] = 1.5 + values[:15], 1.7 * 1.5 + values[15:]
    likelihood = both.likelihood(frame, time="t")
    assert likelihood.loglik(theta) == pytest.approx(dense.loglik(values, cov), abs=2e-3)
    assert_derivatives(likelihood, np.array([*theta.values()]))


@pytest.mark.parametrize(
    ("push", "rest"),
    [
        ("u", 'inputs = ["u"]'),
        ("u", 'inputs = ["u"]\nhold = "linear"'),
        ("sin(b*t)", ""),
        ("sqrt(1 + t^2)/9", ""),
    ],
)
def test_inputs_and_time_move_an_average_as_they_move_an_integral(push, rest):
    """At H = 1/2 the plain filter gives the same law, from an integral at both ends of each window."""
    drift, start = f"dX = (m*{push} - a*X)*dt + s*", "X(0) ~ Normal(1, 2)"
    ours = model(
        f"{drift}dB; y = average(X + r*{push}, 0.4); {start}", f'hurst = 0.5\nobserved = ["y"]\n{rest}'
    )
    plain = model(f"{drift}dW; dY = (X + r*{push})*dt; {start}", f'observed = ["Y"]\n{rest}')
    t = np.r_[0, (np.array([[-0.4], [0]]) + np.cumsum(np.linspace(0.5, 2, 12))).T.ravel()]
    rng, inputs = np.random.default_rng(1), [name for name in ours.spec.inputs if name != "t"]
    u = rng.normal(size=13)
    fine = pd.DataFrame({"t": t, "u": np.interp(t, t[::2], u) if "linear" in rest else u.repeat(2)[:-1]})
    frame = fine[::2].assign(y=np.r_[np.nan, rng.normal(size=12)])[["t", "y", *inputs]]

    def density(increments):
        levels = fine.assign(Y=np.r_[0, increments.cumsum()])[["t", "Y", *inputs]]
        return plain.likelihood(levels, time="t").loglik(at(plain))

    # That is quadratic in the increments between the windows, which are integrated out.
    base, steps = np.column_stack([np.zeros(12), 0.4 * frame["y"][1:]]).ravel(), np.eye(24)[::2]
    here, ones = density(base), np.array([density(base + step) for step in steps])
    precision = ones + ones[:, None] - here - [[density(base + i + j) for i in steps] for j in steps]
    slope = ones - here + precision.diagonal() / 2
    exact = (
        here + (slope @ np.linalg.solve(precision, slope) - np.linalg.slogdet(precision / (2 * np.pi))[1]) / 2
    )
    likelihood = ours.likelihood(frame, time="t")
    assert likelihood.loglik(at(ours)) == pytest.approx(exact + 12 * np.log(0.4), abs=1e-5)
    assert_derivatives(likelihood, np.array([*at(ours).values()]))


def test_long_runs_have_the_general_filter_s_likelihood(monkeypatch):
    driven = model(
        "dX = (m*u - a*X)*dt + s*dB; y ~ Normal(average(X, 0.5) + b*u, r)", HURST + 'inputs = ["u"]'
    )
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.normal(size=3000), "u": rng.normal(size=3000)})
    frame.loc[1700, "y"] = np.nan
    for which, data in (
        (driven, frame),
        (SENSOR, frame[["y"]].cumsum()),
        (SUMMED, frame["y"].cumsum().to_numpy()),
    ):
        theta = np.array([*at(which).values()])
        general, fit = which.likelihood(data, dt=1).evaluate(theta, 2), held(which, at(which), data, dt=1)
        with monkeypatch.context() as patch:
            patch.setattr(runs, "SHORTEST", 1000)
            patch.setattr(runs, "HEAD", 50)
            likelihood, ahead = which.likelihood(data, dt=1), fit.forecast(3, inputs={"u": 1})
        assert len(likelihood._runs) == 2
        pd.testing.assert_frame_equal(
            ahead.to_frame(), fit.forecast(3, inputs={"u": 1}).to_frame(), rtol=1e-7
        )
        for found, wanted in zip(likelihood.evaluate(theta, 2)[:3], general[:3], strict=True):
            assert found == pytest.approx(wanted, rel=1e-6, abs=1e-5)


def test_states_between_and_beyond_the_rows_are_the_dense_ones():
    which, frame, _ = case("point", 0.8, 40)
    fit, t = held(which, at(which, H=0.8), frame, time="t"), frame["t"].to_numpy()
    times = np.r_[t, t[3] + 0.01, t[-1] + [1, 30]]
    cov = 0.64 * dense.fou(0.1, 0.8)[0](np.r_[t, times][:, None] - np.r_[t, times])
    cov[:40, :40] += 0.09 * np.eye(40)
    mean, spread = dense.kriged(cov, np.arange(40), frame["y"] - 1.5)
    smoothed, ahead = fit.smooth(times), fit.forecast(times=times[-2:], parameter_uncertainty=False)
    assert list(smoothed.mean) == ["X"]
    assert smoothed.mean["X"].to_numpy() == pytest.approx(mean[40:] + 1.5, abs=1e-8)
    assert smoothed.sd["X"].to_numpy() == pytest.approx(np.sqrt(spread.diagonal()[40:]), rel=1e-3)
    assert ahead.mean.to_numpy() == pytest.approx(mean[-2:, None] + 1.5, abs=1e-3)
    paths = np.asarray(fit.paths(4000, times[-4:], seed=1)).reshape(4000, 4)
    sd = np.sqrt(spread.diagonal()[-4:])
    assert (paths.mean(axis=0) - 1.5 - mean[-4:]) / sd == pytest.approx(0, abs=0.06)
    assert (np.cov(paths.T) - spread[-4:, -4:]) / sd / sd[:, None] == pytest.approx(0, abs=0.08)


@pytest.mark.parametrize("branching", [False, True])
def test_a_diffuse_level_is_smoothed_and_predicted_as_by_kriging(monkeypatch, branching):
    for cost in ("ROW", "BRANCH") * branching:
        monkeypatch.setattr(states, cost, 0)
    which, frame, _ = case("flicker", count=40)
    frame.loc[[0, 7], "y"] = np.nan
    fit, t = held(which, at(which), frame, time="t"), np.tile(frame["t"], 2)
    cov = (
        0.64 * dense.flicker(t[:, None] - t) - 2 * abs(t[:, None] - t) + np.diag(0.09 * (np.arange(80) < 40))
    )
    seen, line, y = np.flatnonzero(frame["y"].notna()), t[:, None] ** [0, 1], frame["y"].to_numpy()
    mean, spread = dense.kriged(cov, seen, y[seen], line)
    assert fit.smooth().mean["Y"].to_numpy() == pytest.approx(mean[40:], abs=1e-8)
    assert fit.smooth().sd["Y"].to_numpy() == pytest.approx(np.sqrt(spread.diagonal()[40:]), rel=1e-3)
    assert fit.filter().mean["Y"].isna().tolist() == [True] + [False] * 39
    for horizon in 4.0, np.inf:
        found = fit.predict(horizon)
        for row in 12, 39:
            known = seen[t[seen] <= t[row] - horizon] if horizon < np.inf else seen[:2]
            mean, spread = dense.kriged(cov, known, y[known], line)
            assert found.mean["y"].iloc[row] == pytest.approx(mean[row], abs=1e-8)
            assert found.sd["y"].iloc[row] == pytest.approx(np.sqrt(spread[row, row]), rel=1e-8)


def test_averages_are_smoothed_and_forecast_over_their_own_windows():
    which, frame, _ = case("blurred", count=30)
    fit, t = held(which, at(which), frame, time="t"), frame["t"].to_numpy()
    times = np.r_[t[4] + np.linspace(-0.02, 0.02, 12), t[-1] + 1]
    ends = np.r_[t, times]
    cov = 0.64 * dense.over_windows(dense.motion(0.3)[1], ends, np.full(43, 0.04))
    mean, spread = dense.kriged(cov, np.arange(30), frame["y"] - 1.5 * t, ends[:, None] ** 0)
    found = fit.smooth(times).outputs
    assert found.mean["y"].to_numpy() == pytest.approx(mean[30:] + 1.5 * times, abs=1e-3)
    assert found.sd["y"].to_numpy() == pytest.approx(np.sqrt(spread.diagonal()[30:]), rel=2e-3)


def test_a_level_is_uncertain_after_a_missing_increment():
    rises = np.random.default_rng(0).normal(size=20)
    rises[8] = np.nan
    fit, t = held(SUMMED, at(SUMMED, m=0), rises, dt=1, values="increment"), np.arange(21.0)
    levels = -0.64 * dense.fou(0.1, 0.3)[1](t[:, None] - t) - 0.045 * abs(t[:, None] - t)
    mean, spread = dense.kriged(
        np.diff(np.diff(levels), axis=0), np.flatnonzero(rises == rises), rises[rises == rises]
    )
    assert fit.smooth().mean["Y"].to_numpy() == pytest.approx(mean.cumsum(), abs=1e-3)
    assert fit.smooth().sd["Y"].to_numpy() == pytest.approx(np.sqrt(spread[8, 8]) * (t[1:] > 8), abs=1e-3)


class Units:
    """Stands for a generator, and gives normals that are all 0 but one."""

    def __init__(self, place):
        self.place = place

    def standard_normal(self, shape):
        return (np.arange(np.prod(shape)) == self.place).reshape(shape) * 1.0


@pytest.mark.parametrize("hurst", [0.1, 0.9])
def test_simulated_averages_have_the_exact_covariance(hurst):
    t, widths = np.array([0.0, 0.3, 2, 2.1, 9]), np.array([0.5, 0.3, 1.8, 0.05, 4])
    inputs, theta = np.column_stack([widths, np.ones(5)]), np.array([*at(EXPOSED, H=hurst).values()])
    draw = family_of(EXPOSED.spec).simulate
    root = np.array(
        [draw(EXPOSED.spec, theta, t, None, None, inputs, Units(k))["y"] - 1.5 for k in range(25)]
    )
    exact = 0.64 * dense.over_windows(dense.fou(0.1, hurst)[1], t, widths) + 0.09 * np.eye(5)
    assert root.T @ root == pytest.approx(exact, rel=2e-4)


def test_the_information_is_the_dense_one():
    lags, theta = 0.5 * (np.arange(41)[:, None] - np.arange(41)), at(NOISY)

    def law(a, m, s, r, H):  # noqa: N803
        return np.full(41, m), s**2 * dense.fou(a, H)[0](lags) + r**2 * np.eye(41)

    inverse, means, covs = np.linalg.inv(law(**theta)[1]), [], []
    for name, value in theta.items():
        up, down = (law(**theta | {name: value + h}) for h in (1e-5, -1e-5))
        means.append((up[0] - down[0]) / 2e-5)
        covs.append(inverse @ (up[1] - down[1]) / 2e-5)
    exact = np.array(means) @ inverse @ np.array(means).T + np.einsum("aij,bji->ab", covs, covs) / 2
    assert NOISY.information(theta, n=40, dt=0.5).to_numpy() == pytest.approx(exact, rel=2e-3, abs=1e-6)


def test_flicker_has_a_flat_allan_deviation():
    theta = at(SENSOR, q=0.5)
    fit = held(SENSOR, theta, SENSOR.simulate(theta, n=4000, dt=0.5, seed=1)["y"].to_numpy(), dt=0.5)
    table = fit.allan()
    tau = table.index.to_numpy()
    exact = np.sqrt(3 * 0.09 / tau**2 + 0.25 / tau + 0.64 * 2 * np.log(2) / np.pi)
    assert table["model"].to_numpy() == pytest.approx(exact, rel=1e-3)
    assert table["data"].to_numpy()[:8] == pytest.approx(exact[:8], rel=0.15)
    assert (fit.spectrum().eval("data / model").iloc[-8:]).to_numpy() == pytest.approx(1, abs=0.3)


def test_a_default_fit_finds_the_index_and_the_exposure():
    """The data are means of exact noise on a fine grid, over 12 of each 20 points."""
    path = np.cumsum(symssm.fgn(20 * 1500, 0.3, seed=1)) / 20**0.3
    fit = BLURRED.fit(path.reshape(-1, 20)[:, 8:].mean(axis=1), dt=1, fixed={"m": 0})
    truth = pd.Series({"s": 1, "w": 0.6, "H": 0.3})
    assert fit.converged and fit.starts == {"X": "diffuse"}
    assert (abs(fit.params - truth) / fit.stderr)[truth.index].max() < 3


def test_a_long_run_is_searched_by_its_periodogram_to_the_exact_maximum(monkeypatch):
    data = SENSOR.simulate(at(SENSOR, s=0.3), n=3000, dt=1, seed=2)["y"].to_numpy()
    plain = SENSOR.fit(data, dt=1)
    monkeypatch.setattr(runs, "SHORTEST", 1000)
    monkeypatch.setattr(runs, "HEAD", 50)
    whittle = SENSOR.likelihood(data, dt=1).affordable()
    theta, step = plain.params.to_numpy() + 0.1, np.array([1e-6, 0, 0])
    slope = (whittle.evaluate(theta + step, 1).value - whittle.evaluate(theta - step, 1).value) / 2e-6
    assert whittle.evaluate(theta, 1).score[0] == pytest.approx(slope, rel=1e-5)
    assert SENSOR.fit(data, dt=1).loglik == pytest.approx(plain.loglik, abs=1e-5)


def test_the_data_overrule_a_stationary_start():
    data = NOISY.simulate(at(NOISY), n=200, dt=1, x0=25, seed=1)[["t", "y"]]
    assert NOISY.fit(data, fixed={"H": 0.3}).starts == {"X": "diffuse"}


def test_windows_of_unlike_widths_pin_a_slope_on_one_row():
    """The point and the mean differ by half a window's rise, so the first row fixes both diffuse states."""
    trend = model("dX = V*dt + s*dW; dV = 0*dt; y ~ Normal(X, r); z ~ Normal(average(X, 0.5), r)")
    t, values = np.arange(10.0), np.random.default_rng(0).normal(size=(10, 2))
    ends, widths = t.repeat(2).astype(np.longdouble), np.tile([1e-5, 0.5], 10)
    cov = 0.64 * dense.over_windows(dense.motion(0.5)[1], ends, widths).astype(float) + 0.09 * np.eye(20)
    exact = dense.loglik(values.ravel(), cov, (t.repeat(2) - widths / 2)[:, None] ** [0, 1])
    frame = pd.DataFrame(values, columns=["y", "z"])
    assert trend.likelihood(frame, dt=1).loglik(at(trend)) == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize(
    ("lines", "rest", "message"),
    [
        ("dY = m*dt + s*dB + q*dW; y ~ Normal(Y, r)", 'flicker = ["dB"]', "no data can give m"),
        ("dY = s*dB1 + q*dB2; y ~ Normal(Y, r)", HURST, r"s\^2 \+ q\^2|q\^2 \+ s\^2"),
        (FOU + "y ~ Normal(average(X, 1), r); X(0) = 3", HURST, "row 1 .* opens 1 before X"),
        (FOU + "y ~ Normal(average(X, 100), r)", HURST, "row 65 .* overlaps"),
        (FOU + "y ~ Normal(average(X, 5 - t), r)", HURST, "row 7 .* a width of -1"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_its_cause(lines, rest, message):
    with pytest.raises((symssm.ModelError, symssm.DataError), match=message):
        model(lines, rest).fit(np.random.default_rng(0).normal(size=80), dt=1)


def test_plain_matrices_are_refused():
    with pytest.raises(symssm.ModelError, match="Wiener noise"):
        NOISY.discretize(at(NOISY), 1)


def test_the_symbolic_spectrum_has_the_power_law_and_the_window():
    algebra, omega = BLURRED.symbolic, 2.0
    values = {symbol: TRUTH[symbol.name] for symbol in algebra.parameters} | {algebra.omega: omega}
    exact = 0.64 * math.gamma(1.6) * np.sin(0.3 * np.pi) * omega**-1.6 * np.sinc(0.02 * omega / np.pi) ** 2
    assert complex(algebra.spectrum[0].subs(values)) == pytest.approx(exact)


@pytest.mark.parametrize("name", ["gyroscope", "clock", "gps_station"])
def test_an_example_recovers_its_truth(name):
    found = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    fit = found["fit"]
    assert fit.converged and (abs(fit.params - pd.Series(found["truth"])) < 3.5 * fit.stderr).all()


def test_at_one_half_an_oscillator_with_gaps_is_the_plain_model():
    lines = "dX = V*dt; dV = (m - 9*X - a*V)*dt + s*{}; y ~ Normal(X, r); z ~ Normal(V + b*y, q)"
    ours, plain, rng = model(lines.format("dB"), HURST), model(lines.format("dW")), np.random.default_rng(0)
    frame = plain.simulate(at(plain), times=np.exp(rng.normal(0, 2, 80)).cumsum(), seed=1)[["t", "y", "z"]]
    frame.loc[5:9, "y"] = np.nan
    likelihood = ours.likelihood(frame)
    assert likelihood.loglik(at(ours, H=0.5)) == pytest.approx(
        plain.likelihood(frame).loglik(at(plain)), abs=1e-6
    )
    assert_derivatives(likelihood, np.array([*at(ours, H=0.7).values()]))
