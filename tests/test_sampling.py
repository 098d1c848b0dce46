"""Posteriors against quadrature and closed forms, and what is said when draws cannot be trusted."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from common import EXAMPLES, model
from scipy import special, stats
from test_priors import PRODUCT, TABLE

import symssm
from symssm.cli import main
from symssm.inference import nuts
from symssm.inference.density import Correction
from symssm.inference.objective import Estimate
from symssm.results.mixing import divergence_warnings

PRIORS = {"a": "LogNormal(-0.5, 0.7)", "b": "Gamma(4, 4)", "s": "Exponential(2)"}
SQUARE = model("y ~ Normal((m - 1)^2, s)", "[parameters]\nm = {}\ns = { min = 0 }")
TIMES = np.arange(25) / 2


def covariance(a, b, times):
    return b * b / (2 * a) * np.exp(-a * abs(times - times[:, None]))


@pytest.fixture(scope="module")
def short():
    values = np.random.default_rng(1).multivariate_normal(
        0 * TIMES, covariance(0.5, 1, TIMES) + 0.09 * np.eye(25)
    )
    return pd.DataFrame({"t": TIMES, "y": values})


@pytest.fixture(scope="module")
def posterior(noisy_ou, short):
    return noisy_ou.sample(short, PRIORS, seed=1, executor=1)


@pytest.fixture(scope="module")
def grid(short):
    """Weighted parameters from the dense likelihood, with the moments of X a time unit after the end."""
    laws, levels = (
        (stats.lognorm(0.7, scale=np.exp(-0.5)), stats.gamma(4, scale=0.25), stats.expon(scale=0.5)),
        (np.arange(60) + 0.5) / 60,
    )
    b, s = (each.ravel() for each in np.meshgrid(laws[1].ppf(levels), laws[2].ppf(levels)))
    parts = []
    for a in laws[0].ppf(levels):
        whole = covariance(a, 1, np.append(TIMES, TIMES[-1] + 1))
        sizes, axes = np.linalg.eigh(whole[:-1, :-1])
        y, link, variances = (
            short["y"].to_numpy() @ axes,
            whole[-1, :-1] @ axes,
            np.outer(b * b, sizes) + s[:, None] ** 2,
        )
        loglik = -(np.log(variances) + y * y / variances).sum(axis=1) / 2
        ahead = (
            b * b * (link * y / variances).sum(axis=1),
            b * b * whole[0, 0] - b**4 * (link**2 / variances).sum(axis=1),
        )
        parts.append(np.column_stack([a + 0 * b, b, s, *ahead, loglik]))
    table = pd.DataFrame(np.vstack(parts), columns=[*"abs", "mean", "variance", "weight"])
    return table.assign(weight=special.softmax(table["weight"]))


def moments(grid, name):
    mean = grid["weight"] @ grid[name]
    return mean, np.sqrt(grid["weight"] @ (grid[name] - mean) ** 2)


def test_the_draws_match_quadrature_of_the_dense_likelihood(posterior, grid):
    table = posterior.summary()
    assert posterior.draws.index.names == ["chain", "draw"] and posterior.draws.shape == (4000, 3)
    assert posterior.warnings == () and posterior.converged and table["ess"].min() > 2000
    for name in PRIORS:
        mean, sd = moments(grid, name)
        assert table.at[name, "mean"] == pytest.approx(mean, abs=0.07 * sd)
        assert table.at[name, "sd"] == pytest.approx(sd, rel=0.07)


def test_nuts_matches_it_too(noisy_ou, short, grid):
    table = noisy_ou.sample(short, PRIORS, 500, 1, seed=1, sampler="nuts", executor=1).summary()
    for name in PRIORS:
        mean, sd = moments(grid, name)
        assert table.at[name, "mean"] == pytest.approx(mean, abs=4 * sd / np.sqrt(table.at[name, "ess"]))


def test_a_forecast_integrates_the_parameters_out(posterior, grid):
    ahead, (mean, spread) = posterior.forecast(times=[TIMES[-1] + 1]), moments(grid, "mean")
    variance = spread**2 + grid["weight"] @ grid["variance"]
    assert ahead.mean["X"].iloc[0] == pytest.approx(mean, abs=0.2 * spread)
    assert ahead.sd["X"].iloc[0] == pytest.approx(np.sqrt(variance), rel=0.03)
    assert ahead.outputs.sd["y"].iloc[0] == pytest.approx(
        np.sqrt(variance + grid["weight"] @ grid["s"] ** 2), rel=0.03
    )


@pytest.mark.parametrize("sampler", ["independence", "nuts"])
def test_a_seed_gives_the_same_draws_wherever_they_are_made(sampler, monkeypatch):
    monkeypatch.setattr("symssm.studies.chains.WARM_UP", (1, 1))
    options = {
        "priors": {"b": "Gamma(2, 1)"},
        "fixed": {"c": 1, "s": 1},
        "draws": 60,
        "chains": 2,
        "sampler": sampler,
    }
    here = PRODUCT.sample(TABLE, seed=5, executor=1, **options).draws

    class Elsewhere(ThreadPoolExecutor):
        def submit(self, *task):
            return super().submit(*pickle.loads(pickle.dumps(task)))

    with Elsewhere(3) as pool:
        assert PRODUCT.sample(TABLE, seed=5, executor=pool, **options).draws.equals(here)
    assert not here.loc[0].equals(here.loc[1])


def test_flat_priors_serve_where_the_posterior_is_proper_and_an_expression_has_its_own_law():
    draws = PRODUCT.sample(TABLE, {"ratio": "LogNormal(1, 0.5)", "both": "Normal(0, 100)"}, seed=1).draws
    squares = 29 * TABLE["y"].var()
    for values, exact in (
        (np.log(draws["ratio"]), stats.norm(1, 0.5)),
        (squares * draws["precision"], stats.chi2(28)),
    ):
        assert stats.kstest(values, exact.cdf).statistic < 0.035


def test_an_improper_posterior_is_refused_by_name(noisy_ou, short):
    with pytest.raises(symssm.ModelError, match="improper: a has no prior"):
        noisy_ou.sample(short, PRIORS | {"a": "flat"})
    with pytest.raises(symssm.ModelError, match="improper: c has no prior"):
        PRODUCT.sample(TABLE, {"b": "Normal(1, 1)"})  # c = 2/b, and b's density is positive at 0
    with pytest.raises(symssm.ModelError, match="determine b and c.*improper"):
        PRODUCT.sample(TABLE)


def test_two_modes_get_their_shares_or_the_missed_one_is_named():
    prior, options = (
        stats.norm(1.5, 1.5),
        {"priors": {"m": "Normal(1.5, 1.5)"}, "fixed": {"s": 0.5}, "seed": 1},
    )
    found, heights = (
        SQUARE.sample(TABLE, **options),
        prior.pdf(1 + np.array([-1, 1]) * TABLE["y"].mean() ** 0.5),
    )
    assert (found.draws["m"] < 1).mean() == pytest.approx(heights[0] / heights.sum(), abs=0.03)
    assert "second mode, at m = -0.4" in found.warnings[0]
    stuck = SQUARE.sample(TABLE, draws=100, chains=1, sampler="nuts", **options)
    assert "The effective sample size is below 400 for m" in " ".join(stuck.warnings)
    assert "missed a second mode that the search found, at m =" in " ".join(stuck.warnings)


def test_divergences_are_traced_to_the_neck_of_a_funnel():
    def funnel(point):
        v, x = point
        return -v * v / 18 - v / 2 - x * x * np.exp(-v) / 2, np.array(
            [-v / 9 - 0.5 + x * x * np.exp(-v) / 2, -x * np.exp(-v)]
        )

    chain = nuts.Chain(
        np.zeros(2), np.eye(2), nuts.StepSize(1, settled=np.log(0.7)), np.random.default_rng(1)
    )
    stretch = nuts.advance(funnel, chain, 1000, tune=False)
    (warning,) = divergence_warnings(pd.DataFrame(stretch.points, columns=["v", "x"]), stretch.diverged)
    assert "mostly where v is low" in warning


def test_a_correction_gives_the_likelihood_the_corrected_centre_and_spread():
    plain = Estimate(np.array([1.0, 0.3]), np.array([[0.04, 0.01], [0.01, 0.01]]))
    corrected = Estimate(np.array([1.5, -0.2]), np.array([[0.2, -0.02], [-0.02, 0.03]]))
    correction = Correction(np.array([0, -np.inf]), np.array([4, np.inf]), plain, corrected)
    slopes = (
        np.array([correction(corrected.theta + step) - plain.theta for step in 1e-7 * np.eye(2)]).T / 1e-7
    )
    assert correction.jacobian(corrected.theta) == pytest.approx(slopes, rel=1e-5)
    assert slopes @ corrected.covariance @ slopes.T == pytest.approx(plain.covariance, rel=1e-5)


def test_a_familys_correction_reaches_the_mode_and_the_draws(monkeypatch):
    def doubled(self, optimum):
        return Estimate(optimum.theta + [1, 0], 4 * np.diag([0.5**2 / 30, 0]), "Corrected.")

    line = model("y ~ Normal(m, s)", "[parameters]\nm = {}\ns = { min = 0 }")
    monkeypatch.setattr(type(line.likelihood(TABLE)), "estimate", doubled)
    options, precision = {"priors": {"m": "Normal(2, 0.3)"}, "fixed": {"s": 0.5}}, 30 + 0.3**-2
    mean, sd = (30 * (TABLE["y"].mean() + 1) + 2 / 0.3**2) / precision, precision**-0.5
    fit, found = line.fit(TABLE, **options), line.sample(TABLE, seed=1, **options)
    assert (fit.params["m"], fit.stderr["m"]) == pytest.approx((mean, sd), abs=1e-4)
    assert found.summary().loc["m", ["mean", "sd"]].tolist() == pytest.approx([mean, sd], abs=0.06 * sd)
    assert "corrected" in found.warnings[0]


def test_random_effects_are_integrated_out():
    panel = model("y ~ Normal(u, 0.5); u ~ Normal(m, 0.7)", 'random = ["u"]\n[parameters]\nm = {}')
    data, each = TABLE.assign(unit=np.arange(30) // 5), 1 / (0.7**2 + 0.5**2 / 5)
    draws = panel.sample(data, {"m": "Normal(0, 0.5)"}, 400, 1, seed=1, series="unit", executor=1).draws["m"]
    precision = 6 * each + 0.5**-2
    exact = stats.norm(6 * each * data["y"].mean() / precision, precision**-0.5)
    assert stats.kstest(draws, exact.cdf).pvalue > 0.01


def test_a_posterior_is_saved_drawn_and_handed_to_arviz(posterior, short, tmp_path):
    from matplotlib.figure import Figure

    posterior.save(path := tmp_path / "posterior.json")
    loaded = symssm.load_posterior(path)
    assert loaded.draws.equals(posterior.draws) and repr(loaded) == repr(posterior)
    with pytest.raises(symssm.DataError, match="load_posterior"):
        loaded.smooth()
    with pytest.raises(symssm.DataError, match="not the data"):
        symssm.load_posterior(path, short[1:])
    assert symssm.load_posterior(path, short).smooth([3.0]).sd.equals(posterior.smooth([3.0]).sd)
    assert len(posterior.plot(figure=Figure()).axes) == 6
    assert np.array_equal(posterior.to_arviz().posterior["b"][2], posterior.draws.loc[2, "b"])


def test_the_command_gives_the_same_draws(posterior, short, tmp_path):
    short.to_csv(data := tmp_path / "short.csv", index=False)
    priors = [word for name, text in PRIORS.items() for word in ("--prior", f"{name}={text}")]
    words = [str(EXAMPLES / "noisy_ou.toml"), str(data), *priors, "--json"]
    result = CliRunner().invoke(
        main, ["sample", *words, "--seed", "1", "--workers", "1", "-o", str(tmp_path / "draws.csv")]
    )
    assert json.loads(result.stdout)["summary"]["a"]["mean"] == pytest.approx(posterior.draws["a"].mean())
    assert pd.read_csv(tmp_path / "draws.csv")["s"].to_numpy() == pytest.approx(
        posterior.draws["s"].to_numpy()
    )
    assert json.loads(CliRunner().invoke(main, ["fit", *words]).stdout)["priors"] == PRIORS
    refused = CliRunner().invoke(main, ["sample", *words[:2]])
    assert refused.exit_code == 2 and "improper" in refused.stderr
