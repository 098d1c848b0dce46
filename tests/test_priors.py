"""Priors and the posterior's mode, against scipy's laws and closed forms."""

import math

import numpy as np
import pandas as pd
import pytest
import sympy
from common import OU, model
from scipy import optimize, stats

import symssm
from symssm.inference.calculus import derivative
from symssm.inference.formulas import evaluated
from symssm.spec.grammar import parse
from symssm.spec.priors import law

LAWS = {
    "Normal(0.5, 2)": stats.norm(0.5, 2),
    "LogNormal(log(2), 1/2)": stats.lognorm(0.5, scale=2),
    "StudentT(3, 1, 0.5)": stats.t(3, 1, 0.5),
    "Gamma(2.5, 4)": stats.gamma(2.5, scale=1 / 4),
    "Exponential(3)": stats.expon(scale=1 / 3),
    "Beta(2, 0.7)": stats.beta(2, 0.7),
    "Uniform(-1, 3)": stats.uniform(-1, 4),
    "LogUniform(0.1, 50)": stats.loguniform(0.1, 50),
}
POSITIVE = "[parameters]\nb = { min = 0 }\nc = { min = 0 }\ns = { min = 0 }\n"
PRODUCT = model("y ~ Normal(b*c, s); ratio = b/c; both = b*c; precision = 1/s^2", POSITIVE)
TABLE = pd.DataFrame({"t": np.arange(30.0), "y": np.random.default_rng(1).normal(2, 0.5, 30)})
WEAK = dict.fromkeys(OU, "LogNormal(-0.5, 1)")


@pytest.mark.parametrize("text", LAWS)
def test_a_law_matches_scipy(text):
    own, other, levels = law(text), LAWS[text], np.array([0.1, 0.4, 0.8])
    x, h = other.ppf(levels), 1e-4
    below, here, above = (other.logpdf(x + step) for step in (-h, 0, h))
    assert own.log_density(x) == pytest.approx(here)
    assert own.cdf(x) == pytest.approx(levels) and own.quantile(levels) == pytest.approx(x)
    first, second = (each + 0 * x for each in own.slopes(x))
    assert first == pytest.approx((above - below) / (2 * h), rel=1e-5, abs=1e-6)
    assert second == pytest.approx((above - 2 * here + below) / h**2, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(
    "text",
    ["b/sqrt(2*a) + a^b", "gamma(2*a + 1)*tanh(a*b)/log1p(a)", "erf(a)*asin(a/3) - abs(b - a)^3*atanh(a/2)"],
)
def test_derivatives_as_written_match_those_of_sympy(text):
    a, b = sympy.symbols("a b", real=True)
    names = {"a": a, "b": b, "log1p": lambda x: sympy.log(1 + x)}
    exact = sympy.sympify(text, names).diff(a, 2).subs({a: 0.7, b: 1.3})
    twice = derivative(derivative(parse(text), "a"), "a")
    assert evaluated(twice, {"a": 0.7, "b": 1.3, "pi": math.pi}) == pytest.approx(float(exact))


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"bb": "Normal(0, 1)"}, "'bb', which is no parameter.*Did you mean 'b'"),
        ({"b": "Lognorm(0, 1)"}, "prior of b.*Did you mean 'LogNormal'"),
        ({"b": "HalfNormal(1)"}, "cut at the parameter's bounds"),
        ({"b": "Gamma(2)"}, r"written Gamma\(shape, rate\)"),
        ({"b": "Normal(0, -1)"}, "'sd' of Normal must be a positive"),
        ({"b": "Normal(c, 1)"}, "numbers, so 'c' cannot"),
        ({"b": "Uniform(2, 1)"}, "lower end"),
        ({"b": "Uniform(-2, -1)"}, "outside the range"),
        ({"b": "__import__('os')"}, "no law"),
        ({"b": 1.0}, "must be text"),
        ("Normal(0, 1)", "must map names to laws"),
        ({"s": "Exponential(1)"}, "determine b and c.*improper"),
        ({"both": "LogNormal(0, 1)"}, "determine b and c.*improper"),
    ],
)
def test_a_bad_prior_is_refused_with_its_cause(priors, message):
    with pytest.raises(symssm.ModelError, match=message):
        PRODUCT.fit(TABLE, priors=priors)


def test_a_file_checks_its_priors_and_a_call_changes_them():
    with pytest.raises(symssm.ModelError, match="k depends on X"):
        model("dX = -k*dt + dW; k = a*X", '[priors]\nk = "Normal(0, 1)"')
    given = model(
        "y ~ Normal(b*c, s); ratio = b/c; both = b*c; precision = 1/s^2",
        f"{POSITIVE}[priors]\nb = 'Gamma(9, 9)'\ns = 'Exponential(1)'",
    )
    assert given.spec.key == PRODUCT.spec.key
    fit = given.fit(TABLE, priors={"s": "flat", "c": "Gamma(2, 1)"})
    assert fit.priors == {"b": "Gamma(9, 9)", "c": "Gamma(2, 1)"}
    assert given.fit(TABLE, priors=False, fixed={"c": 1}).params["b"] == pytest.approx(TABLE["y"].mean())


def test_a_normal_prior_gives_the_conjugate_answer():
    fit = PRODUCT.fit(TABLE, priors={"b": "Normal(1, 0.2)"}, fixed={"c": 1, "s": 0.5})
    precision = 30 / 0.5**2 + 1 / 0.2**2
    exact = stats.norm((TABLE["y"].sum() / 0.5**2 + 1 / 0.2**2) / precision, precision**-0.5)
    assert (fit.params["b"], fit.stderr["b"]) == pytest.approx((exact.mean(), exact.std()), abs=1e-4)
    assert fit.conf_int().loc["b"].tolist() == pytest.approx(exact.interval(0.95), abs=1e-4)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(TABLE["y"], fit.params["b"], 0.5).sum())
    assert fit.rests_on_prior == ()


def test_the_mode_is_that_of_the_likelihood_times_the_cut_priors(noisy_ou):
    data = noisy_ou.simulate(OU, n=40, dt=0.5, seed=2)
    fit = noisy_ou.fit(data, priors={"a": "Normal(0.2, 0.5)", "b": "Gamma(3, 2)", "s": "LogUniform(0.2, 2)"})
    laws = stats.truncnorm(-0.4, np.inf, 0.2, 0.5), stats.gamma(3, scale=0.5), stats.loguniform(0.2, 2)

    def log_prior(theta):
        return sum(each.logpdf(x) for each, x in zip(laws, theta, strict=True))

    bounds, loglik = [(0.01, 9), (0.01, 9), (0.2, 2)], noisy_ou.likelihood(data).loglik
    best = optimize.minimize(lambda x: -loglik(x) - log_prior(x), [1, 1, 1], bounds=bounds, tol=1e-12)
    assert fit.theta == pytest.approx(best.x, rel=1e-3)
    assert (fit.loglik, fit.logprior) == pytest.approx((loglik(fit.theta), log_prior(fit.theta)))


def test_a_prior_on_an_expression_is_the_same_as_the_prior_that_it_implies():
    one, other = (
        PRODUCT.fit(TABLE, priors=priors, fixed={"c": 1})
        for priors in ({"precision": "LogNormal(3, 0.4)"}, {"s": "LogNormal(-1.5, 0.2)"})
    )
    assert one.theta == pytest.approx(other.theta) and one.logprior == pytest.approx(other.logprior)
    assert one.stderr.tolist() == pytest.approx(other.stderr.tolist(), rel=1e-4)


def test_a_mode_keeps_within_the_range_of_an_expression():
    fit = PRODUCT.fit(TABLE, priors={"precision": "Uniform(1, 2)"}, fixed={"c": 1})
    low, high = fit.conf_int(names="precision").iloc[0]
    assert fit.converged and 1 < low < 1.9 and 1.999 < fit.derived["precision"] <= high <= 2


def test_priors_identify_what_the_data_do_not_and_the_intervals_are_the_posteriors():
    fit = PRODUCT.fit(TABLE, priors={"ratio": "LogNormal(0, 1)", "both": "Normal(2, 10)"})
    assert fit.rests_on_prior == ("b", "c")
    assert "b and c rest on the priors" in " ".join(fit.warnings) and "b*c" in fit.summary()
    assert np.log(fit.conf_int(names="ratio").iloc[0]).tolist() == pytest.approx([-1.96, 1.96], abs=0.15)
    with pytest.raises(symssm.ModelError, match="too narrow.*b and c"):
        fit.conf_int(method="bootstrap")


def test_an_interval_holds_the_prior_where_another_parameter_leaves_the_posterior_improper():
    gained = model("dX = -a*X*dt + b*dW; y ~ Normal(c*X, s)", f"{POSITIVE}a = {{ min = 0 }}")
    data = gained.simulate(OU | {"c": 1}, n=20, dt=0.5, seed=1)
    fit = gained.fit(data, priors={"c": "LogNormal(0, 1)"}, fixed={"s": 0.3})
    assert "profile" in fit.record.auto.method("c")
    assert np.log(fit.conf_int().loc["c"]).tolist() == pytest.approx([-1.96, 1.96], abs=0.1)


def test_a_prior_with_a_pole_has_no_mode():
    with pytest.raises(symssm.ModelError, match="b has an infinite density at 0"):
        PRODUCT.fit(TABLE.assign(y=-TABLE["y"]), priors={"b": "Gamma(0.5, 1)"}, fixed={"c": 1})


def test_a_start_that_the_data_reject_is_given_up_with_every_parameter_free(noisy_ou):
    fit = noisy_ou.fit(noisy_ou.simulate(OU, n=60, dt=0.2, seed=3, x0=[12]), priors=WEAK)
    assert fit.starts == {"X": "diffuse"} and fit.likelihood.parameters == ("a", "b", "s")
    assert "Intervals: posterior quantiles." in fit.summary()


def test_priors_are_saved_compared_and_studied(noisy_ou, tmp_path):
    data = noisy_ou.simulate(OU, n=40, dt=0.5, seed=2)
    (fit := noisy_ou.fit(data, priors=WEAK)).save(tmp_path / "fit.json")
    for loaded in symssm.load_fit(tmp_path / "fit.json"), symssm.load_fit(tmp_path / "fit.json", data):
        assert (loaded.priors, loaded.logprior, loaded.summary()) == (WEAK, fit.logprior, fit.summary())
    table = symssm.compare(small=noisy_ou.fit(data, fixed={"s": 0.3}), large=fit)
    assert table["pvalue"].isna().all() and "priors" in table.at["large", "note"]
    estimators = {"tight": {"priors": {"a": "Normal(2, 0.001)"}}}
    study = symssm.study(
        noisy_ou, OU, n=200, dt=0.5, replications=2, estimators=estimators, seed=1, executor=1
    )
    assert study.estimates["a"].tolist() == pytest.approx([2, 2], abs=0.001)


def test_a_prior_holds_for_each_label_that_has_none_of_its_own(tmp_path):
    sites = model("y ~ Normal(m, 0.5)", '[parameters]\nm = { by = "site" }')
    data = TABLE.assign(site=["north", "south"] * 15)
    fit = sites.fit(data, series="site", priors={"m": "Normal(0, 0.5)", "m[south]": "Normal(4, 0.5)"})
    assert fit.params.tolist() == pytest.approx((data.groupby("site")["y"].sum() + [0, 4]) / 16, abs=1e-4)
    fit.save(tmp_path / "fit.json")
    assert symssm.load_fit(tmp_path / "fit.json").priors == fit.priors


def test_a_quasi_likelihood_takes_no_priors(hidden_ou):
    data = hidden_ou.simulate({"a": 1, "b": 1, "sigma": 0.1}, n=200, dt=0.01, seed=1)
    with pytest.raises(symssm.ModelError, match="density of the data"):
        hidden_ou.fit(data, method="quasi", priors={"a": "Exponential(1)"})
