"""Nonlinear models from declaring to forecasting, on data that the package did not simulate."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
import sympy
from dense_nonlinear import DESIGNS, OU, grid_filter, heun, model_of
from scipy import integrate, optimize, stats

import symssm
from symssm.cli import main

PREDATORS = (
    "du = (alpha - beta*v)*u*dt; dv = (delta*u - gamma)*v*dt; u(0) = u0; v(0) = v0; "
    "prey ~ LogNormal(log(u), s); predator ~ LogNormal(log(v), s)"
)
COUNTS = DESIGNS["poisson"]


@pytest.fixture(scope="module")
def counts():
    return COUNTS.model.fit(COUNTS.data(1, 1500)[0])


def within(fit, truth, errors=3.5):
    return all(abs(fit.params[name] - value) < errors * fit.stderr[name] for name, value in truth.items())


@pytest.mark.parametrize(("time", "one", "other"), [(1, 1, 1), (3e4, 1e-6, 1e5), (1e-3, 1e7, 0.02)])
def test_an_ode_with_many_maxima_needs_no_start_in_any_units(time, one, other):
    times, rng = np.linspace(0, 45, 40), np.random.default_rng(2)
    rates = lambda t, x: [(0.6 - 0.03 * x[1]) * x[0], (0.02 * x[0] - 0.8) * x[1]]  # noqa: E731
    path = integrate.solve_ivp(rates, (0, 45), [30, 6], t_eval=times, rtol=1e-9).y * rng.lognormal(
        0, 0.2, (2, 40)
    )
    data = pd.DataFrame({"t": times * time, "prey": path[0] * one, "predator": path[1] * other})
    fit = model_of(PREDATORS, "alpha beta delta gamma u0 v0 s").fit(data)
    assert fit.converged and fit.loglik_error == 0
    assert within(fit, {"alpha": 0.6 / time, "beta": 0.03 / time / other, "u0": 30 * one, "s": 0.2})


def test_a_model_without_states_is_a_regression():
    rng = np.random.default_rng(3)
    x, n = rng.normal(500, 100, 200), rng.integers(1, 9, 200)
    data = pd.DataFrame({"x": x, "n": n, "y": rng.binomial(n, 1 / (1 + np.exp(5 - x / 100)))})
    fit = model_of("y ~ Binomial(n, logistic(c + d*x))", "", "c d", 'inputs = ["x", "n"]').fit(data, dt=1)
    best = optimize.minimize(
        lambda p: -stats.binom.logpmf(data["y"], n, 1 / (1 + np.exp(-p[0] - p[1] * x / 100))).sum(), [-5, 1]
    )
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert "Binomial" in fit.summary() and abs(fit.residuals()["y"].std() - 1) < 0.15
    ahead = fit.forecast(1, inputs={"x": 500, "n": 8}).outputs
    assert ahead.mean["y"].item() == pytest.approx(8 / (1 + np.exp(-best.x @ [1, 5])), rel=1e-4)
    fit.plot()


def test_the_default_removes_the_bias_of_a_coarse_step():
    design = DESIGNS["coarse well"]
    (data,) = design.data(4, 600)
    fit, extended = design.model.fit(data), design.model.fit(data, "ekf")
    nudges = np.diag(fit.stderr) / 10
    exact = [[design.loglik(fit.params + side * each, data) for side in (1, -1)] for each in nudges]
    assert (
        fit.method == "grid"
        and (abs(fit.cov @ (np.subtract(*np.transpose(exact)) / nudges.sum(0) / 2)) < fit.stderr / 5).all()
    )
    assert abs(extended.params["a"] - fit.params["a"]) > 1.5 * fit.stderr["a"]
    assert "approximate" in extended.summary() and extended.loglik_error > 3
    scores = fit.residuals()["y"]
    assert stats.kstest(scores, "norm").pvalue > 0.01


@pytest.fixture(scope="module")
def corrected_and_exact():
    """The second state is apart from the first, so a grid gives the exact answer."""
    design = DESIGNS["logistic"]
    data = design.data(5, 3000)[0].assign(z=np.random.default_rng(0).normal(size=3000))
    lines = "; ".join([*str(design.model).splitlines()[1:-1], "dZ = -Z*dt + dW2", "z ~ Normal(Z, 0.7)"])
    return model_of(lines, "a K b r").fit(data), design.model.fit(data)


def test_a_corrected_estimate_has_about_the_exact_errors(corrected_and_exact):
    fit, exact = corrected_and_exact
    assert (fit.stderr / exact.stderr).between(0.85, 1.3).all()


def test_several_states_are_corrected_by_simulation(corrected_and_exact):
    fit, exact = corrected_and_exact
    errors = [(abs(each - exact.params) / exact.stderr).max() for each in (fit.params, fit.maximum)]
    assert errors[0] < 0.4 and errors[1] > 0.7
    assert "corrected" in fit.record.estimate.warning


def test_states_residuals_and_forecasts_of_counts(counts):
    data, smoothed = COUNTS.data(1, 1500)[0], counts.smooth()
    assert counts.method == "moments" and within(counts, COUNTS.truth)
    assert ((data["X"] - smoothed.mean["X"].to_numpy()) / smoothed.sd["X"].to_numpy()).std() == pytest.approx(
        1, abs=0.08
    )
    assert smoothed.sd["X"].mean() < counts.filter().sd["X"].mean()
    between = counts.smooth([10.0, 10.25, 10.5])
    assert between.mean["X"].iloc[[0, 2]].to_numpy() == pytest.approx(
        smoothed.mean["X"].iloc[[20, 21]].to_numpy()
    )
    assert stats.kstest(counts.residuals()["y"], "norm").pvalue > 0.01
    (a, b, m), far = counts.theta, counts.forecast(times=[5000], parameter_uncertainty=False).outputs
    mean = np.exp(m + b * b / a / 4)
    assert far.mean["y"].item() == pytest.approx(mean)
    assert far.sd["y"].item() ** 2 == pytest.approx(mean + mean**2 * np.expm1(b * b / a / 2))
    counts.diagnostics(), counts.plot(), counts.sandwich()


def test_saving_the_command_and_the_generated_module(counts, tmp_path, capsys):
    data = COUNTS.data(1, 1500)[0]
    counts.save(tmp_path / "fit.json")
    loaded = symssm.load_fit(tmp_path / "fit.json", data)
    assert isinstance(loaded.model, symssm.NonlinearModel) and loaded.model.spec == counts.model.spec
    assert loaded.likelihood.loglik(loaded.theta) == pytest.approx(counts.loglik)
    assert runpy.run_path(str(counts.model.generate(tmp_path)))["loglik"](
        counts.theta, data
    ) == pytest.approx(counts.loglik)
    (tmp_path / "m.toml").write_text('equations = ["dX = -a*X*dt + b*dW", "y ~ Poisson(exp(m + X))"]')
    data.to_csv(tmp_path / "d.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(tmp_path / "m.toml"), str(tmp_path / "d.csv"), "--json"])
    assert json.loads(capsys.readouterr().out)["params"] == pytest.approx(dict(counts.params), abs=1e-4)


def test_a_fit_on_a_grid_is_saved_and_resampled(tmp_path):
    (data,) = COUNTS.data(7, 300)
    (fit := COUNTS.model.fit(data, "grid")).save(tmp_path / "fit.json")
    assert symssm.load_fit(tmp_path / "fit.json", data).likelihood.loglik(fit.theta) == pytest.approx(
        fit.loglik
    )
    ends = fit.conf_int(method="bootstrap", replications=8, seed=1)
    assert (ends["lower"] < ends["upper"]).all()


def test_a_record_that_begins_far_from_rest_gets_a_diffuse_start():
    design, rng, times = DESIGNS["student"], np.random.default_rng(8), np.arange(150) * 0.1
    path = heun(lambda x: -0.5 * x, lambda x: 0.7, [9.0], times, rng)[:, 0]
    fit = design.model.fit(pd.DataFrame({"t": times, "y": path + 0.3 * rng.standard_t(3, 150)}))
    assert fit.starts == {"X": "diffuse"} and within(fit, design.truth)


def test_a_hidden_variance_is_learnt_from_the_size_of_the_moves():
    """The step is short, so that a grid on the variance alone gives nearly the exact likelihood."""
    lines = "dS = sqrt(V)*dW1; dV = k*(v - V)*dt + xi*sqrt(V)*dW2"
    model, rng = model_of(lines, "k v xi", keys='observed = ["S"]'), np.random.default_rng(9)
    truth, times = {"k": 5.0, "v": 0.04, "xi": 0.4}, np.arange(1000) / 252
    drift = lambda x, k, v, xi: (k * v - xi * xi / 4) / (2 * x) - k * x / 2  # noqa: E731
    sds = heun(lambda x: drift(x, **truth), lambda x: 0.2, [0.2], times, rng, 10)[:, 0]
    moves = sds * rng.standard_normal(1000) / 252**0.5
    fit = model.fit(pd.DataFrame({"t": times, "S": np.append(0, moves[:-1].cumsum())}))
    (k, v, xi), grid = fit.maximum, np.linspace(0.01, 0.6, 200)
    law = stats.gamma(2 * k * v / xi**2, scale=xi**2 / 2 / k)
    exact, densities = grid_filter(
        grid,
        lambda x: drift(x, k, v, xi),
        lambda x: xi / 2 + 0 * x,
        lambda x: 2 * x * law.pdf(x * x),
        lambda y, x: stats.norm.pdf(y, 0, x / 252**0.5),
        times[:-1],
        moves[:-1],
    )
    assert within(fit, truth) and abs(fit.loglik - exact) < fit.loglik_error < 4
    variances = densities @ grid**2 * (grid[1] - grid[0])
    assert np.median(abs(fit.filter().mean["V"].to_numpy()[1:] / variances - 1)) < 0.03
    assert np.corrcoef(fit.smooth().mean["V"], sds**2)[0, 1] > np.corrcoef(variances, sds[:-1] ** 2)[0, 1]
    assert stats.kstest(fit.residuals()["S"].dropna(), "norm").pvalue > 0.01
    with pytest.raises(symssm.ModelError, match="V shows mainly in the size of the noise of S"):
        model.fit(pd.DataFrame({"t": times, "S": moves.cumsum()}), "ekf")


def test_many_short_series_with_a_diffuse_start_get_a_warning():
    model = model_of(OU + "X(0) ~ Diffuse; y ~ Poisson(exp(m + X))", "a b", "m")
    data = COUNTS.data(1, 240)[0].assign(t=np.arange(240) % 20, unit=np.arange(240) // 20)
    assert "Remove its line" in model.likelihood(data, series="unit").warnings(np.ones(3))[0]


def test_states_that_only_doses_move_start_at_rest():
    lines = "dgut = -ka*gut*dt + dose; dblood = (ka*gut - 0.1*blood)*dt; y ~ LogNormal(log(blood/V), s)"
    times = np.array([0, 0.5, 1, 2, 4, 8, 12, 24])
    levels = 100 / 30 * 1.5 / 1.4 * (np.exp(-0.1 * times) - np.exp(-1.5 * times))
    levels = np.where(times > 0, levels * np.random.default_rng(1).lognormal(0, 0.05, 8), np.nan)
    data = pd.DataFrame({"t": times, "y": levels, "dose": np.where(times > 0, np.nan, 100)})
    fit = model_of(lines, "ka V s", keys='impulses = ["dose"]').fit(data)
    assert set(fit.starts.values()) == {"stationary"} and within(fit, {"ka": 1.5, "V": 30}, 5)
    assert fit.forecast(times=[30]).mean["gut"].item() == pytest.approx(
        100 * np.exp(-30 * fit.params["ka"]), abs=1e-9
    )


def test_simulated_paths_have_the_exact_stationary_law():
    well = DESIGNS["coarse well"].model.simulate({"a": 1, "b": 0.7, "r": 0.5}, 4000, 15.0, seed=1)
    grid = np.linspace(-4, 4, 2001)
    cdf = np.cumsum(np.exp((grid**2 - grid**4 / 2) / 0.49))
    assert stats.kstest(well["X"], lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue > 0.01
    roots = model_of("dV = k*(v - V)*dt + b*sqrt(V)*dW; y ~ NegativeBinomial(V, 2)", "k v b")
    path = roots.simulate({"k": 1, "v": 3, "b": 1.5}, 3000, 5.0, seed=2)
    assert stats.kstest(path["V"], stats.gamma(6 / 2.25, scale=2.25 / 2).cdf).pvalue > 0.01
    assert ((path["y"] - path["V"]) ** 2 / (path["V"] + path["V"] ** 2 / 2)).mean() == pytest.approx(
        1, abs=0.15
    )


def test_a_study_and_a_design():
    found = symssm.study(COUNTS.model, COUNTS.truth, n=1200, dt=0.5, replications=6, seed=1)
    report = COUNTS.model.check(COUNTS.truth, n=1200, dt=0.5)
    assert report.ok and report.identifiable
    assert (abs(found.estimates[list(COUNTS.truth)] - pd.Series(COUNTS.truth)) < 4 * report.stderr).all(
        axis=None
    )


def test_check_finds_a_hidden_scale_and_does_not_guess():
    scaled = model_of("dN = r*N*(1 - N/K)*dt; N(0) = n0; y ~ Poisson(c*N)", "r K n0 c")
    report = scaled.check()
    assert report.identifiable is False and set(report.undetermined) == {"K", "n0", "c"}
    assert scaled.check(fixed={"c": 0.5}).identifiable
    with pytest.raises(symssm.ModelError, match="not identifiable"):
        scaled.fit(pd.DataFrame({"y": [1, 4, 9, 12, 15, 14]}), dt=1)
    powered = model_of("dN = -k*N*dt; N(0) = 1; y ~ Normal(N^p, s)", "k p s")  # only k*p counts
    assert powered.check().identifiable is None


def test_sympy_declares_the_same_model():
    x, m = sympy.symbols("X m")
    a, b = sympy.symbols("a b", positive=True)
    for law in ("Poisson", sympy.exp(m + x)), "Poisson(exp(m + X))":
        model = symssm.NonlinearModel([x], [-a * x], b, {"y": law})
        data = COUNTS.data(1, 50)[0]
        assert model.likelihood(data).loglik(COUNTS.truth) == COUNTS.model.likelihood(data).loglik(
            COUNTS.truth
        )
    dosed = symssm.NonlinearModel(
        [x], [-a * x], 0, {"y": ("Normal", x, b, {"lower": 0.1})}, starts={x: 0}, impulses={"dose": [m]}
    )
    assert "y ~ Censored(Normal(X, b), lower=0.1)" in str(dosed) and "+ m*dose" in str(dosed)
    assert dosed.symbolic.jacobian == sympy.Matrix([-a])


@pytest.mark.parametrize(
    ("law", "value", "message"),
    [
        ("Poisson(exp(m + X))", -1, "y is -1 at .*3.* whole number"),
        ("Poisson(exp(m + X))", 2.5, "y is 2.5 at .*3.* whole number"),
        ("Bernoulli(logistic(m + X))", 2, "y is 2 at .*3.* trials"),
        ("LogNormal(X, m)", 0, "y is 0 at .*3.* positive"),
    ],
)
def test_an_impossible_value_is_refused_with_its_row(law, value, message):
    data = pd.DataFrame({"y": [1, 1, 1, value, 1]})
    with pytest.raises(symssm.DataError, match=message):
        model_of(OU + "y ~ " + law, "a b m").likelihood(data, dt=1)


def test_states_that_blow_up_are_refused_with_the_time():
    model = model_of("dX = a*X^2*dt; X(0) = 1; y ~ Normal(X, s)", "a s")
    with pytest.raises(symssm.DataError, match="t = 1.2"):
        model.simulate({"a": 1, "s": 1}, 10, 0.3)
    with pytest.raises(symssm.DataError, match=r"cannot be carried on to .*t = 1.2"):
        model.fit(pd.DataFrame({"y": np.arange(9.0)}), dt=0.3, fixed={"a": 1})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y ~ Poison(X)", "Did you mean 'Poisson'"),
        ("y ~ StudentT(X, a)", r"StudentT\(df, location, scale\)"),
        ("y ~ Censored(Normal(X, a))", "one limit or both"),
        ("y ~ Censored(Normal(X, a), lower=X)", "lower limit may hold parameters and inputs only"),
        ("y ~ NegativeBinomial(a, X)", "shape of NegativeBinomial"),
        ("y ~ LogNormal(X, 0)", "scale that is not 0"),
        ("y ~ Normal(z, a); z ~ Normal(X, a)", "z cannot stand here"),
    ],
)
def test_a_faulty_measurement_is_refused(line, message):
    with pytest.raises(symssm.ModelError, match=message):
        model_of(OU + line, "a b")


def cooling_fit(seed, start):
    rng, x = np.random.default_rng(seed), [60.0]
    u = np.repeat(rng.uniform(0, 3, 20), 15)
    for keep in np.exp(-0.05 - 0.2 * u[:-1]):
        x.append(100 + keep * (x[-1] - 100) + rng.standard_normal())
    lines = ["dx = (m - x)*(k0 + k1*u)*dt + b*dW", start, "y ~ Normal(x, s)"]
    cooling = symssm.loads(f"equations = {lines}\ninputs = ['u']")
    return cooling.fit(pd.DataFrame({"u": u, "y": x + 0.6 * rng.standard_normal(len(u))}), dt=1)


def test_a_start_that_fits_the_first_row_exactly_is_no_estimate():
    """The likelihood is infinite at x0 = y[0] and s = 0. Only the first record has another maximum."""
    fit = cooling_fit(0, "x(0) = x0")
    assert fit.converged and within(fit, {"m": 100, "k1": 0.2, "x0": 60, "s": 0.6})
    with pytest.raises(symssm.ModelError, match=r"no maximum.*x\(0\) ~ Diffuse"):
        cooling_fit(6, "x(0) = x0")
    fit = cooling_fit(6, "x(0) ~ Diffuse")
    assert fit.converged and within(fit, {"m": 100, "k1": 0.2})
