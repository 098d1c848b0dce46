"""Random effects and parameters by label, against dense normal laws and against integrals on a grid."""

import json
import pickle
import runpy

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy import special, stats

import symssm
from symssm.cli import main


def model_of(lines, keys="", **parameters):
    table = "\n".join(f"{name} = {entry}" for name, entry in parameters.items())
    return symssm.loads(f"equations = {lines!r}\n{keys}\n[parameters]\n{table}")


FREE, POSITIVE = "{}", "{ min = 0 }"
GROWTH = model_of(
    [
        "dX = slope*dt",
        "X(0) = level",
        "y ~ Normal(X, s)",
        "level ~ Normal(m0 + g*age, w0)",
        "slope ~ Normal(m1 + k*(level - m0), w1)",
    ],
    'random = ["level", "slope"]\ninputs = ["age"]',
    **dict.fromkeys(["m0", "g", "m1", "k"], FREE),
    **dict.fromkeys(["w0", "w1", "s"], POSITIVE),
)
GROWTH_TRUTH = np.array([5.0, 0.4, 1.0, 0.2, 1.5, 0.3, 0.7])
DOSES = model_of(
    ["dA = -k*A*dt + dose", "A(0) = 0", "y ~ Normal(A/V, s)", "k ~ LogNormal(m, w)"],
    'random = ["k"]\nimpulses = ["dose"]',
    m=FREE,
    **dict.fromkeys(["w", "V", "s"], POSITIVE),
)
RELAXING = ["dX = -a*(X - mu)*dt + b*dW", "y ~ Normal(X, s)"]
NOISY = model_of(
    [*RELAXING, "mu ~ Normal(m, w)"], 'random = ["mu"]', m=FREE, **dict.fromkeys("wabs", POSITIVE)
)
BY_SITE = model_of([*RELAXING, "tau = 1/a"], a='{ min = 0, by = "site" }', mu=FREE, b=POSITIVE, s=POSITIVE)
TIMES = np.arange(6.0)


def frame(times, values, **constants):
    count = len(values)
    columns = {name: np.repeat(each, len(times)) for name, each in constants.items()}
    ids = np.arange(count).repeat(len(times))
    return pd.DataFrame({"id": ids, "t": np.tile(times, count), "y": np.ravel(values), **columns})


def growth_laws(theta, ages):
    """The means of the level and the slope by series, their covariance, and that of a series' data."""
    m0, g, m1, k, w0, w1, s = theta
    root, design = np.array([[w0, 0], [k * w0, w1]]), np.column_stack([TIMES**0, TIMES])
    cov = design @ root @ root.T @ design.T + s * s * np.eye(len(TIMES))
    return np.column_stack([m0 + g * ages, m1 + k * g * ages]), root @ root.T, design, cov


def growth_data(seed, theta=GROWTH_TRUTH, count=30):
    rng = np.random.default_rng(seed)
    means, _, design, cov = growth_laws(theta, ages := rng.normal(size=count))
    return means @ design.T + rng.multivariate_normal(0 * TIMES, cov, count), ages


def growth_loglik(theta, values, ages):
    means, _, design, cov = growth_laws(theta, ages)
    return stats.multivariate_normal(cov=cov).logpdf(values - means @ design.T).sum()


def differences(function, theta, step=1e-5):
    steps = step * np.eye(len(theta))
    return np.array([(function(theta + each) - function(theta - each)) / (2 * step) for each in steps])


@pytest.fixture(scope="module")
def growth():
    values, ages = growth_data(1)
    data = frame(TIMES, values, age=ages)
    return GROWTH.fit(data, series="id"), data, values, ages


@pytest.mark.parametrize("sds", [(1.5, 0.3), (1.5, 0.0), (0.0, 0.3), (1e-4, 30.0)])
def test_linear_effects_are_exact_with_their_derivatives(sds):
    (values, ages), theta = growth_data(1), np.array([5, 0.4, 1, 0.2, *sds, 0.7])
    likelihood = GROWTH.likelihood(frame(TIMES, values, age=ages), series="id")

    def dense(theta):
        return growth_loglik(theta, values, ages)

    assert likelihood.loglik(theta) == pytest.approx(dense(theta), abs=1e-8)
    assert_allclose(likelihood.score(theta), differences(dense, theta), rtol=1e-5, atol=1e-4)
    hessian = differences(lambda x: differences(dense, x, 1e-3), theta, 1e-3)
    assert_allclose(likelihood.hessian(theta), hessian, rtol=2e-3, atol=2e-2)


def test_effects_states_and_forecasts_are_those_of_the_dense_law(growth):
    fit, _, values, ages = growth
    means, prior, design, cov = growth_laws(fit.theta, ages)
    gain = prior @ design.T @ np.linalg.inv(cov)
    means, posterior = means + (values - means @ design.T) @ gain.T, prior - gain @ design @ prior
    assert fit.converged
    assert fit.loglik_error < 1e-8
    assert_allclose(fit.effects().mean, means, atol=1e-8)
    assert_allclose(fit.effects().sd.iloc[3], np.sqrt(posterior.diagonal()), rtol=1e-8)
    assert_allclose(fit.smooth().mean["X"], (means @ design.T).ravel(), atol=1e-8)
    assert_allclose(fit.residuals()["y"], (values - means @ design.T).ravel() / fit.params["s"], atol=1e-8)
    ahead, row = fit.forecast(times=[9], series=4, parameter_uncertainty=False).outputs, np.array([1, 9])
    assert ahead.mean.iloc[0, 0] == pytest.approx(means[4] @ row)
    assert ahead.sd.iloc[0, 0] ** 2 == pytest.approx(row @ posterior @ row + fit.params["s"] ** 2)
    drawn = fit.paths(400, times=[2], series=4, seed=1).to_numpy()
    assert drawn.std() == pytest.approx(np.sqrt(design[2] @ posterior @ design[2]), rel=0.15)


def test_predictions_know_nothing_of_later_rows(growth):
    fit, _, values, ages = growth
    means, _, design, cov = growth_laws(fit.theta, ages)
    free, gain = means @ design.T, np.linalg.solve(cov[:3, :3], cov[:3, 4])
    assert_allclose(fit.predict(np.inf).mean["y"], free.ravel(), atol=1e-8)
    assert_allclose(fit.predict(2).mean["y"].to_numpy()[4::6], free[:, 4] + (values - free)[:, :3] @ gain)
    assert_allclose(fit.predict(2).sd["y"].iloc[4] ** 2, cov[4, 4] - gain @ cov[:3, 4])


def test_an_sd_at_zero_is_a_bound():
    values, ages = growth_data(5, GROWTH_TRUTH * [1, 1, 1, 0, 1, 0, 1])
    values -= np.outer(np.polyfit(TIMES, values.T, 1)[0] - 1, TIMES - 2.5) / 2  # slopes too alike for chance
    fit = GROWTH.fit(frame(TIMES, values, age=ages), series="id")
    assert (fit.converged, fit.at_bound) == (True, ("w1",))
    assert fit.loglik == pytest.approx(growth_loglik(fit.theta, values, ages))
    low, high = fit.conf_int(names="w1").iloc[0]
    assert low == 0 < high < 0.3


def test_a_saved_fit_gives_the_effects_of_a_new_series(growth, tmp_path):
    fit, data, *_ = growth
    fit.save(tmp_path / "fit.json")
    again = symssm.load_fit(tmp_path / "fit.json", data, series="id")
    assert_allclose(again.conf_int(), fit.conf_int(), rtol=1e-3)
    one = symssm.load_fit(tmp_path / "fit.json").apply(data[data["id"] == 7])
    assert_allclose(one.effects().mean.iloc[0], fit.effects().mean.loc[7])
    assert pickle.loads(pickle.dumps(fit.likelihood)).loglik(fit.params) == pytest.approx(fit.loglik)


def dosing_trial(seed, count=40):
    """Three doses, and readings between them. Returns the table, and the curve for given rates."""
    rng, given, times = np.random.default_rng(seed), np.array([0.0, 6, 12]), np.arange(0.0, 20, 2)

    def curve(k, volume):
        since = times[:, None] - given
        return (10 * np.exp(-k[..., None, None] * abs(since)) * (since >= 0)).sum(axis=-1) / volume

    values = rng.normal(curve(rng.lognormal(-1.5, 0.6, count), 2.0), 0.8)
    return frame(times, values).assign(
        dose=np.tile(np.where(np.isin(times, given), 10, np.nan), count)
    ), curve


def test_repeated_doses_against_an_integral_on_a_grid():
    (data, curve), z = dosing_trial(2), np.linspace(-8, 8, 1601)
    values = data["y"].to_numpy().reshape(-1, 1, 10)

    def terms(theta):
        m, w, volume, s = theta
        given = stats.norm.logpdf(values, curve(np.exp(m + w * z), volume), s).sum(axis=2)
        return given + stats.norm.logpdf(z) + np.log(z[1] - z[0])

    def exact(theta):
        return special.logsumexp(terms(theta), axis=1).sum()

    fit = DOSES.fit(data, series="id")
    assert abs(fit.loglik - exact(fit.theta)) < 2 * fit.loglik_error + 1e-6 < 0.005
    assert abs(differences(exact, fit.theta) * fit.stderr).max() < 0.01
    assert (abs(fit.theta - [-1.5, 0.6, 2, 0.8]) < 3 * fit.stderr).all()
    rates = special.softmax(terms(fit.theta), axis=1) @ np.exp(fit.theta[0] + fit.theta[1] * z)
    assert_allclose(fit.effects().mean["k"], rates, rtol=1e-3)
    likelihood, theta = DOSES.likelihood(data, series="id"), fit.theta * 1.2
    many = np.array([theta, fit.theta * [1, 0, 1, 1], np.nan * theta])
    assert_allclose(likelihood.logliks(many).values, [*map(exact, many[:2]), -np.inf], atol=5e-3)
    assert_allclose(likelihood.score(theta), differences(likelihood.loglik, theta), rtol=1e-6)
    assert_allclose(likelihood.hessian(theta), differences(likelihood.score, theta), rtol=1e-6, atol=1e-5)


def test_both_modes_of_an_effect_count():
    model = model_of(
        ["y ~ Normal(u^2, s)", "u ~ Normal(m, w)"], 'random = ["u"]', m=FREE, w=POSITIVE, s=POSITIVE
    )
    rng, u = np.random.default_rng(3), np.linspace(-8, 8, 16001)
    values = rng.normal(rng.normal(0.5, 1.2, (12, 1)) ** 2, 0.2, (12, len(TIMES)))
    logs = stats.norm.logpdf(values[..., None], u**2, 0.2).sum(axis=1) + stats.norm.logpdf(u, 0.5, 1.2)
    exact = special.logsumexp(logs + np.log(u[1] - u[0]), axis=1)
    found = model.likelihood(frame(TIMES, values), series="id").series_logliks([0.5, 1.2, 0.2])
    assert_allclose(found, exact, atol=2e-3)


def relaxing(rng, times, a, mu, start=None):
    """Paths of the noisy model with b = 0.5 and s = 0.2, for arrays of rates and levels."""
    path = [rng.normal(mu, 0.5 / np.sqrt(2 * a)) if start is None else start + 0 * a * mu]
    for kept in (np.exp(-a * step) for step in np.diff(times)):
        path.append(rng.normal(mu + kept * (path[-1] - mu), 0.5 * np.sqrt((1 - kept**2) / (2 * a))))
    return rng.normal(path, 0.2).T


def relaxing_cov(times, a, b, s):
    return b * b / (2 * a) * np.exp(-a * abs(times - times[:, None])) + s * s * np.eye(len(times))


def test_effects_beside_state_noise_keep_a_true_stationary_start():
    rng, times = np.random.default_rng(1), np.arange(16) / 2
    values = relaxing(rng, times, 0.8, rng.normal(2, 0.7, 40))
    fit = NOISY.fit(frame(times, values), series="id")
    m, w, *rest = fit.theta
    assert fit.starts == {"X": "stationary"}
    law = stats.multivariate_normal(m + 0 * times, relaxing_cov(times, *rest) + w * w)
    assert fit.loglik == pytest.approx(law.logpdf(values).sum())
    assert not fit.diagnostics(level=0.995).findings


def test_a_panel_that_begins_far_from_rest_has_its_start_estimated():
    rng, times = np.random.default_rng(2), np.arange(12) / 2
    values = relaxing(rng, times, 0.8, rng.normal(2, 0.7, 40), start=-2.0)
    fit = NOISY.fit(frame(times, values), series="id")
    assert fit.starts == {"X": "estimated"}
    assert (abs(fit.theta - [2, 0.7, 0.8, 0.5, 0.2]) < 3 * fit.stderr).all()
    assert fit.smooth(times=[0], series=0).mean.iloc[0, 0] == pytest.approx(-2, abs=0.3)


def test_an_effect_in_the_fractional_family():
    lines = ["dX = v*dt + b*dB", "v ~ Normal(m, w)"]
    model = model_of(lines, 'random = ["v"]\nhurst = "H"', m=FREE, w=POSITIVE, b=POSITIVE, H=FREE)
    rng, times = np.random.default_rng(4), TIMES[1:]
    cov = 0.25 * (times**1.4 + times[:, None] ** 1.4 - abs(times - times[:, None]) ** 1.4) / 2
    law = stats.multivariate_normal(times, cov + 0.64 * np.outer(times, times))
    values = law.rvs(8, random_state=rng)
    data = frame(TIMES, np.pad(values, ((0, 0), (1, 0)))).rename(columns={"y": "X"})
    assert model.likelihood(data, series="id").loglik([1, 0.8, 0.5, 0.7]) == pytest.approx(
        law.logpdf(values).sum()
    )


@pytest.fixture(scope="module")
def sites():
    rng, times, labels = np.random.default_rng(5), np.arange(80) / 4, ["north", "south", "north", "south"]
    values = relaxing(rng, times, np.array([0.4, 2.0, 0.4, 2.0]), 1.0)
    data = frame(times, values, site=labels)
    return BY_SITE.fit(data, series="id"), data, times, values


def test_a_value_for_each_label(sites, tmp_path):
    fit, data, times, values = sites
    north, south, mu, b, s = fit.theta
    laws = (
        stats.multivariate_normal(mu + 0 * times, relaxing_cov(times, a, b, s)) for a in (north, south) * 2
    )
    assert list(fit.params.index) == ["a[north]", "a[south]", "mu", "b", "s"]
    assert fit.loglik == pytest.approx(sum(law.logpdf(each) for law, each in zip(laws, values, strict=True)))
    assert fit.derived["tau[south]"] == pytest.approx(1 / south)
    fit.save(tmp_path / "fit.json")
    assert_allclose(symssm.load_fit(tmp_path / "fit.json", data, series="id").smooth().sd, fit.smooth().sd)
    held = BY_SITE.fit(data, series="id", fixed={"a": 1, "a[south]": 2})
    assert held.params.iloc[:2].tolist() == [1, 2]
    module = runpy.run_path(BY_SITE.generate(tmp_path))
    assert module["loglik"](fit.params, data, series="id") == pytest.approx(fit.loglik)
    with pytest.raises(symssm.DataError, match="no value for the label 'east'"):
        fit.apply(data.replace("south", "east"), series="id")


def test_labels_with_a_far_start():
    rng, times = np.random.default_rng(6), np.arange(60) / 4
    values = relaxing(rng, times, np.array([0.4, 2.0]), 1.0, start=12.0)
    fit = BY_SITE.fit(frame(times, values, site=[1, 2]), series="id")
    assert fit.starts == {"X": "diffuse"}
    assert (abs(fit.params[["a[1]", "a[2]"]] - [0.4, 2]) < 3 * fit.stderr[["a[1]", "a[2]"]]).all()


def test_a_simulation_draws_new_series():
    truth, ages = dict(zip(GROWTH.parameters, GROWTH_TRUTH, strict=True)), np.linspace(-1, 1, 500)
    table = GROWTH.simulate(truth, 5, 1.0, inputs={"age": ages}, series=500, seed=1)
    means, _, design, cov = growth_laws(GROWTH_TRUTH, ages)
    errors = np.linalg.solve(
        np.linalg.cholesky(cov), (table["y"].to_numpy().reshape(-1, 6) - means @ design.T).T
    )
    assert abs(errors @ errors.T / 500 - np.eye(6)).max() < 0.2
    assert table.groupby("series")["level"].nunique().eq(1).all()


def test_a_study_and_a_bootstrap_of_panels(sites, growth):
    truth = {"a[n]": 0.5, "a[s]": 2.0, "mu": 0.0, "b": 1.0, "s": 0.2}
    study = symssm.study(BY_SITE, truth, 100, 0.2, replications=2, series=4, seed=1, executor=1)
    assert study.summary()["failed"].eq(0).all()
    assert study.path(0).groupby("series")["site"].first().tolist() == ["n", "s", "n", "s"]
    fit = GROWTH.fit(growth[1], series="id", fixed={"w1": 0.3})
    low, high = fit.conf_int(0.68, "bootstrap", "m0", replications=20, seed=1, executor=1).iloc[0]
    assert (high - low) / 2 == pytest.approx(fit.stderr["m0"], rel=0.5)


@pytest.mark.parametrize(
    ("lines", "lost"),
    [
        (["y ~ Normal(c + u, s)", "u ~ Normal(m, w)", "v ~ Normal(0, r)", "z ~ Normal(v, s)"], {"c", "m"}),
        (
            ["y ~ Normal(c*m + u + v, s)", "u ~ Normal(0, w)", "v ~ Normal(0, r)", "z ~ Normal(c, s)"],
            {"w", "r"},
        ),
        (["y ~ Normal(u, s)", "z ~ Normal(c + v, s)", "u ~ Normal(m, w)", "v ~ Normal(0, r)"], set()),
    ],
)
def test_a_check_covers_the_laws_of_effects(lines, lost):
    report = model_of(lines, 'random = ["u", "v"]', c=FREE, m=FREE, **dict.fromkeys("wrs", POSITIVE)).check()
    assert (report.identifiable, set(report.undetermined)) == (not lost, lost)


def test_bad_panels_are_refused(growth, sites):
    data = growth[1]
    with pytest.raises(symssm.DataError, match="age .* must be constant in a series.*row 2"):
        GROWTH.fit(data.assign(age=data["t"]), series="id")
    with pytest.raises(symssm.DataError, match="one series cannot show its law"):
        GROWTH.fit(data.assign(age=1.0))
    with pytest.raises(symssm.DataError, match="other labels too.*series="):
        BY_SITE.fit(sites[1])
    with pytest.raises(symssm.ModelError, match="no random effects"):
        sites[0].effects()


def test_the_command_simulates_a_panel_and_writes_its_effects(tmp_path):
    model, data, effects = (str(tmp_path / name) for name in ("model.toml", "data.csv", "effects.csv"))
    lines = [*RELAXING, "mu ~ Normal(m, w)"]
    table = "m = {}\n" + "".join(f"{name} = {POSITIVE}\n" for name in "wabs")
    (tmp_path / "model.toml").write_text(f"equations = {lines!r}\nrandom = ['mu']\n[parameters]\n{table}")
    design = ["-p", "m=2,w=1,a=1,b=0.5,s=0.2", "--n", "15", "--dt", "0.5", "--series", "20", "--seed", "1"]
    assert CliRunner().invoke(main, ["simulate", model, *design, "-o", data]).exit_code == 0
    done = CliRunner().invoke(
        main, ["fit", model, data, "--series", "series", "--effects", effects, "--json"]
    )
    assert json.loads(done.stdout)["method"] == "quadrature"
    found, true = pd.read_csv(effects), pd.read_csv(data).groupby("series")["mu"].first().to_numpy()
    assert 0.5 < ((found["mu"] - true) / found["mu_sd"]).std() < 1.5


@pytest.fixture(scope="module")
def few_noisy():
    model = model_of(
        ["dX = -a*(X - mu)*dt + b*dW", "X(0) = 0", "y ~ Normal(X, r)"]
        + ["a ~ LogNormal(log(rate), w_a)", "mu ~ Normal(level, w_mu)"],
        'random = ["a", "mu"]',
        **dict.fromkeys(["rate", "w_a", "w_mu", "b", "r"], POSITIVE),
        level=FREE,
    )
    truth = {"rate": 0.6, "w_a": 0.4, "w_mu": 0.7, "b": 0.5, "r": 0.3, "level": 2.0}
    return model.fit(model.simulate(truth, n=4, dt=0.5, series=5, seed=1), series="series", fixed=truth)


def test_all_series_at_once_have_the_results_of_each_alone(few_noisy, monkeypatch):
    def results():
        found = few_noisy.smooth(), few_noisy.forecast(2, series=[3, 1]).outputs, few_noisy.predict(1)
        return [each.to_frame() for each in found]

    together, family = results(), few_noisy.likelihood.model.likelihood.family
    monkeypatch.setattr(type(family), "takes_a_row_for_each_series", lambda *_: False)
    for one, other in zip(together, results(), strict=True):
        pd.testing.assert_frame_equal(one, other, rtol=1e-9)


def test_wild_parameters_have_a_value_as_a_sampler_needs(few_noisy):
    thetas = few_noisy.theta * np.ones((200, 1))
    thetas[:, 0], thetas[:, 1] = 0.01, np.geomspace(100, 1e5, 200)  # rate and w_a
    assert (few_noisy.likelihood.logliks(thetas).values < np.inf).all()
