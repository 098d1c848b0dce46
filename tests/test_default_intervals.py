"""The default intervals, forecast bands, and what a fit does about a higher maximum or a ridge."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from common import EXAMPLES, OU, example, model, ou_fit
from scipy import optimize, signal, stats

import symssm
from symssm.cli.fit import fit as command
from symssm.results.record import Record

Z = stats.norm.ppf(0.975)


def ou(t, tau, rng):
    x = rng.standard_normal(len(t))
    for i, keep in enumerate(np.exp(-np.diff(t) / tau)):
        x[i + 1] = keep * x[i] + np.sqrt(1 - keep**2) * x[i + 1]
    return x


def light_curve(seed, span, rows=100):
    """A fit with tau = 1, sd = 1 and a mean of 5, and the state one time constant after its last row."""
    rng, t = np.random.default_rng(seed), np.linspace(0, span, rows)
    x = 5 + ou(np.append(t, span + 1), 1, rng)
    data = {"t": t, "magnitude": x[:-1] + rng.normal(0, 0.1, rows), "error": np.full(rows, 0.1)}
    return example("light_curve").fit(data), x[-1]


def count_evaluations(monkeypatch, fit):
    orders, evaluate = [], type(fit.likelihood).evaluate
    monkeypatch.setattr(type(fit.likelihood), "evaluate", lambda *a: orders.append(a[2]) or evaluate(*a))
    return orders


def test_a_record_of_two_time_constants_is_covered():
    """Wald's intervals hold tau about 0.4 of the time, the profile's 0.8, and plug-in bands 0.7."""
    held, finite = [], 0
    for seed in range(100):
        fit, future = light_curve(seed, 2)
        ends, band = fit.conf_int(), fit.forecast(times=[3]).conf_int()
        truth = pd.Series({"mean": 5, "tau": 1, "sd": 1})
        inside = band["lower"].iloc[0, 0] < future < band["upper"].iloc[0, 0]
        held.append([*((ends["lower"] <= truth) & (truth <= ends["upper"])), inside])
        finite += np.isfinite(ends.loc["mean"]).all()
        assert (ends["lower"] <= fit.params).all() and (fit.params <= ends["upper"]).all()
    assert np.mean(held, axis=0).min() >= 0.88 and finite > 40


def test_the_restricted_interval_matches_a_dense_restricted_likelihood():
    fit, _ = light_curve(0, 30)
    t, y = fit.likelihood.data.times, fit.likelihood.data.values[:, 0]

    def restricted(tau, sd):
        cov = sd**2 * np.exp(-abs(t[:, None] - t) / tau) + 0.01 * np.eye(len(t))
        weights = np.linalg.solve(cov, np.ones(len(t)))
        errors = y - weights @ y / weights.sum()
        return (
            -(np.linalg.slogdet(cov)[1] + errors @ np.linalg.solve(cov, errors) + np.log(weights.sum())) / 2
        )

    def profile(tau):
        return -optimize.minimize_scalar(lambda sd: -restricted(tau, sd), bounds=(0.2, 9)).fun

    top = -optimize.minimize_scalar(lambda tau: -profile(tau), bounds=(0.2, 9)).fun
    assert fit.starts == {"X": "stationary"} and "Intervals: restricted profile." in fit.summary()
    for end in fit.conf_int().loc["tau"]:
        assert 2 * (top - profile(end)) == pytest.approx(Z**2, abs=0.1)


def test_a_mean_among_independent_rows_gets_nearly_students_interval():
    y = np.random.default_rng(0).normal(3, 2, 12)
    fit = example("light_curve").fit({"magnitude": y, "error": 0 * y}, dt=1, fixed={"tau": 1e-3})
    reach = np.diff(fit.conf_int().loc["mean"])[0] / 2
    assert reach == pytest.approx(stats.t.ppf(0.975, 11) * stats.sem(y), rel=0.03)


def test_a_square_root_rate_is_restricted_as_its_linear_twin_would_be():
    model = example("interest_rate")
    fit = model.fit(model.simulate({"kappa": 1, "theta": 1, "sigma": 0.2}, n=500, dt=0.1, x0=1, seed=0))
    auto, plain = (fit.conf_int(method=method, names=fit.estimates) for method in ("auto", "profile"))
    shift = plain.loc["kappa"].mean() - auto.loc["kappa"].mean()
    assert shift == pytest.approx(2 / 50, rel=0.3)  # the part of the bias that is due to the mean: 2 / span
    np.testing.assert_allclose(auto.loc["half_life"], np.log(2) / auto.loc["kappa"][::-1], rtol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_without_a_mean_a_short_record_gets_the_profile(seed):
    fit = ou_fit(seed, n=80, fixed={"s": 0.3})
    np.testing.assert_allclose(
        fit.record.survey.plain_ends("a", Z), fit.conf_int(method="profile").loc["a"], rtol=2e-3
    )
    assert "Intervals: profile" in fit.summary()


def test_where_the_parabola_holds_it_costs_a_value_or_two_for_each_parameter(monkeypatch):
    fit = ou_fit(0, n=50_000)
    orders = count_evaluations(monkeypatch, fit)
    pd.testing.assert_frame_equal(fit.conf_int(), fit.conf_int(method="wald"))
    assert "Intervals: Wald." in fit.summary() and 3 <= len(orders) <= 6 and not any(orders)


def test_a_rate_too_fast_for_the_step_leaves_the_noise_open_too():
    model = example("noisy_ou")
    fits = [model.fit(np.random.default_rng(seed).normal(size=500), dt=1) for seed in range(20)]
    ends = [fit.conf_int() for fit in fits]
    assert sum(each.at["a", "upper"] > 50 and each.at["s", "lower"] < 0.3 for each in ends) >= 17


def test_saving_costs_no_more_than_a_summary(monkeypatch, tmp_path):
    fit = next(fit for seed in range(20) if (fit := ou_fit(seed, n=300, truth={**OU, "s": 0})).at_bound)
    fit.summary()
    orders = count_evaluations(monkeypatch, fit)
    fit.save(tmp_path / "fit.json")
    assert not orders


def test_a_saved_fit_keeps_its_intervals_and_bands(tmp_path):
    fit, _ = light_curve(1, 10)
    fit.save(tmp_path / "fit.json")
    loaded = symssm.load_fit(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.conf_int(), fit.conf_int())
    np.testing.assert_allclose(loaded.conf_int(0.7), fit.conf_int(0.7), rtol=0.1)
    with pytest.raises(symssm.DataError, match=r"up to 0\.99"):
        loaded.conf_int(0.999)
    assert (fit.conf_int(0.999)["lower"] < fit.conf_int(0.99)["lower"]).all()
    new = {"t": [0, 1, 2], "magnitude": [4, 5, 6], "error": [0.1] * 3}
    pd.testing.assert_frame_equal(loaded.apply(new).forecast(3).sd, fit.apply(new).forecast(3).sd)


def test_on_a_long_record_bands_follow_the_delta_method():
    fit = ou_fit(0, n=20_000, fixed={"s": 0})
    known, full = fit.forecast(4, parameter_uncertainty=False), fit.forecast(4)
    slopes = -0.5 * np.arange(1, 5) * known.mean["X"]  # of x exp(-a h) in a
    pd.testing.assert_frame_equal(full.mean, known.mean)
    np.testing.assert_allclose(
        full.sd["X"] ** 2 - known.sd["X"] ** 2, (slopes * fit.stderr["a"]) ** 2, rtol=0.01
    )
    np.testing.assert_allclose(full.outputs.sd["y"], full.sd["X"])


def test_each_series_is_forecast_at_its_own_step():
    y = np.random.default_rng(0).normal(size=41)
    data = {"y": y, "id": np.arange(41) // 20, "t": np.r_[np.arange(20.0), np.arange(20) / 2, 3]}
    index = example("noisy_ou").fit(data, series="id", fixed=OU).forecast(1).mean.index
    assert index.get_level_values("t").tolist() == [20, 10, 3.75]


@pytest.mark.parametrize("ask", [symssm.Fit.summary, symssm.Fit.to_dict, lambda fit: fit.profile("s")])
def test_a_fit_moves_to_a_higher_maximum_that_a_profile_finds(ask):
    rng, t = np.random.default_rng(0), np.arange(600.0)
    y, model = ou(t, 1.5, rng) + 0.6 * ou(t, 300, rng), example("noisy_ou")
    likelihood = model.likelihood(y, dt=1)
    stuck = likelihood.holding({"a": 0.05}).maximum({})
    stuck.moving[:] = True
    fit, best = symssm.Fit(model, Record.at(likelihood, stuck, "stuck")), model.fit(y, dt=1)
    assert fit.loglik < best.loglik - 1 and fit.estimates["a"] == 0.05
    ask(fit)
    assert fit.loglik == pytest.approx(best.loglik) and "has moved to a higher" in fit.warnings[-1]
    assert fit.estimates == pytest.approx(best.estimates, rel=1e-3)
    np.testing.assert_allclose(fit.conf_int(), best.conf_int(), rtol=1e-2)


def test_warnings_tell_a_fast_rate_from_a_slow_one():
    fast = " ".join(ou_fit(1, n=300, truth={"a": 50, "b": 10, "s": 0}, dt=1, fixed={"s": 0}).warnings)
    assert "too fast for the step" in fast and "only b^2/a = " in fast and "longer than" not in fast
    model = example("interest_rate")
    rising = np.exp(np.cumsum(np.random.default_rng(0).normal(0.005, 0.01, 200)))
    slow = " ".join(model.fit(np.sqrt(rising), dt=1).warnings)
    assert "longer than the record" in slow and "too fast" not in slow


def test_a_flat_ridge_names_what_is_determined():
    model = symssm.loads('equations = "dX = (c + k*u - X)*dt + b*dW"\ninputs = ["u"]\n')
    x = 7 + ou(np.arange(300.0), 1, np.random.default_rng(0))
    fit = model.fit({"X": x, "u": np.full(300, 2.5)}, dt=1)
    total = fit.params["c"] + 2.5 * fit.params["k"]
    assert f"They determine only c + 2.5*k = {total:.4g}." in " ".join(fit.warnings)


def test_the_command_forecasts(tmp_path):
    data = example("noisy_ou").simulate(OU, n=60, dt=0.5, seed=0)
    data.to_csv(tmp_path / "data.csv", index=False)
    fit, target = example("noisy_ou").fit(data), tmp_path / "ahead.csv"
    arguments = [str(EXAMPLES / "noisy_ou.toml"), str(tmp_path / "data.csv"), "--forecast", str(target)]
    for flags in [], ["--no-parameter-uncertainty", "--intervals", "profile", "--level", "0.9"]:
        result = CliRunner().invoke(command, [*arguments, "--steps", "3", *flags])
        assert result.exit_code == 0 and ("90% profile lower" in result.output) == bool(flags)
        ahead, table = fit.forecast(3, parameter_uncertainty=not flags), pd.read_csv(target)
        np.testing.assert_allclose(table[["X_sd", "y_sd"]], ahead.sd.join(ahead.outputs.sd), rtol=1e-5)
    assert "needs --steps" in CliRunner().invoke(command, arguments).output


def test_a_function_of_one_parameter_takes_that_one_s_trace():
    which = model(
        "dX = -a*X*dt + b*dW; y ~ Normal(X, 0.3); tau = 1/a; bowl = (a - 0.6)^2",
        "[parameters]\na = { min = 0 }\nb = { min = 0 }",
    )
    fit = which.fit(which.simulate({"a": 0.5, "b": 1}, n=60, dt=0.5, seed=0))
    found = fit.conf_int(names=["a", "tau"]).to_numpy()
    assert fit.record.quantities["bowl"].argument is None
    np.testing.assert_allclose(found[1], 1 / found[0, ::-1])
    np.testing.assert_allclose(found[1], fit.conf_int(method="profile", names="tau").iloc[0], rtol=5e-3)


def test_on_a_long_record_a_bound_costs_only_the_profiles_that_it_moves():
    rng = np.random.default_rng(1)
    steps = rng.standard_normal(20_000)
    which = model(
        "dX = -a*X*dt + b*dW; y ~ Normal(X, s); z ~ Normal(0, r)",
        "[parameters]\n" + "".join(f"{name} = {{ min = 0 }}\n" for name in "absr"),
    )
    y = signal.lfilter([1, 0.02], [1, -0.6], steps)  # smoother than any noise would leave it
    fit = which.fit({"y": y, "z": rng.standard_normal(len(y))}, dt=1)
    assert fit.at_bound == ("s",)
    assert [fit.record.survey.method(name) for name in "abr"] == ["profile", "profile", "wald"]
    exact = fit.conf_int(method="profile")
    assert (abs(fit.conf_int() - exact).max(axis=1) < 0.01 * (exact["upper"] - exact["lower"])).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["auto", "wald", "profile"])
def test_an_infinite_estimate_has_an_interval(method):
    which = model(
        "dX = (c - a*X)*dt + b*dW; y ~ Normal(X, 0.1); X(0) ~ Diffuse; level = c/a; tau = 1/a",
        "[parameters]\nc = {}\na = { min = 0 }\nb = { min = 0 }",
    )
    t, rng = np.linspace(0, 2, 100), np.random.default_rng(0)
    fit = which.fit({"t": t, "y": np.exp(t) + rng.normal(0, 0.14, 100).cumsum()})  # it runs away
    assert fit.params["a"] == 0
    a, tau, level = fit.conf_int(method=method, names=["a", "tau", "level"]).to_numpy()
    np.testing.assert_allclose(tau, [1 / a[1], np.inf], rtol=5e-3)
    assert level.tolist() == [-np.inf, np.inf]
