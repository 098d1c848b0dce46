"""Wald, profile and sandwich intervals, and the summary that shows them."""

import numpy as np
import pytest
from common import OU, SENSOR, example, ou_fit
from scipy import optimize, stats

import symssm

Z = stats.norm.ppf(0.975)


@pytest.fixture(scope="module")
def sensor():
    model = example("inertial_sensor")
    return model.fit(model.simulate(SENSOR, n=600, dt=0.1, seed=1))


def deviance(fit, complete, starts):
    """Twice the fall to the best that a simplex finds over the other parameters, from several starts."""
    with np.errstate(all="ignore"):
        options = {"xatol": 1e-6, "fatol": 1e-9}
        found = [
            optimize.minimize(
                lambda x: -fit.likelihood.loglik(complete(*abs(x))),
                start,
                method="Nelder-Mead",
                options=options,
            )
            for start in starts
        ]
    return 2 * (fit.loglik + min(each.fun for each in found))


def test_wald_is_the_estimate_and_its_error_within_the_range():
    fit = ou_fit(3)
    ends = fit.conf_int(0.9, "wald")
    reach = stats.norm.ppf(0.95) * fit.stderr
    np.testing.assert_allclose(ends["upper"], fit.params + reach)
    np.testing.assert_allclose(ends["lower"], (fit.params - reach).clip(lower=0))
    assert fit.conf_int(1 - 1e-12, "wald")["lower"].min() == 0


@pytest.mark.parametrize("seed", range(4))
def test_profile_ends_match_brute_force(seed):
    fit = ou_fit(seed, n=80)
    for name, ends in fit.conf_int(method="profile").iterrows():
        others = fit.params.drop(name)
        for end in ends:
            fall = deviance(
                fit,
                lambda *x, end=end, name=name, others=others: {
                    name: end,
                    **dict(zip(others.index, x, strict=True)),
                },
                [others + 0.05, [0.3, 0.6], [2.0, 0.1]],
            )
            assert fall < Z**2 if end == 0 else fall == pytest.approx(Z**2, abs=2e-3)


def test_a_derived_quantity_has_an_error_and_a_profile(sensor):
    tau, q = sensor.params[["tau", "q"]]
    slopes = np.array([0, q / np.sqrt(8 * tau), np.sqrt(tau / 2), 0])
    assert sensor.derived["bias_sd"] == pytest.approx(q * np.sqrt(tau / 2)) and "bias_sd" in sensor.derived
    assert sensor.derived.loc["bias_sd", "stderr"] == pytest.approx(np.sqrt(slopes @ sensor.cov @ slopes))
    assert sensor.conf_int(1 - 1e-15, "wald", names="bias_sd").loc["bias_sd", "lower"] == 0
    for end in sensor.conf_int(method="profile", names="bias_sd").loc["bias_sd"]:
        fall = deviance(sensor, lambda m, t, s, end=end: [m, t, end / np.sqrt(t / 2), s], [[1, tau, 0.1]])
        assert fall == pytest.approx(Z**2, abs=2e-3)


def test_a_profile_is_a_table_of_refits(sensor):
    table = sensor.profile("tau", [1.5, 4.0])
    for tau, row in table.iterrows():
        refit = sensor.model.fit(sensor.likelihood.data, fixed={"tau": tau})
        assert row["loglik"] == pytest.approx(refit.loglik, abs=1e-6)
        np.testing.assert_allclose(row[refit.params.index], refit.params, rtol=1e-3)
    whole = sensor.profile("q")["deviance"]
    assert whole.idxmin() == sensor.params["q"] and min(whole.iloc[[0, -1]]) > Z**2


def test_the_stages_of_a_quasi_fit_have_their_own_profiles():
    model, n = example("hidden_ou"), 20_000
    fit = model.fit(model.simulate({"a": 1.5, "b": 0.3, "sigma": 0.1}, n=n, dt=0.002, seed=0), method="quasi")
    ends = fit.conf_int(method="profile")
    ratios = (fit.params["sigma"] / ends.loc["sigma"]) ** 2
    np.testing.assert_allclose(n * (ratios - 1 - np.log(ratios)), Z**2, rtol=1e-3)
    for end in ends.loc["a"]:
        assert deviance(fit, lambda b, end=end: [end, b, fit.params["sigma"]], [[0.3]]) == pytest.approx(
            Z**2, abs=2e-3
        )


def test_an_estimate_on_its_bound_has_a_one_sided_interval():
    fits = [ou_fit(seed, n=300, truth={**OU, "s": 0}) for seed in range(20)]
    bound = [fit for fit in fits if fit.at_bound == ("s",)]
    assert 5 <= len(bound) <= 15
    for fit in fits:
        ends = fit.conf_int()
        assert np.isfinite(ends).all(axis=None) and (ends["lower"] >= 0).all()
    low, high = bound[0].conf_int().loc["s"]
    assert low == 0 and deviance(bound[0], lambda a, b: [a, b, high], [[0.5, 1]]) == pytest.approx(
        Z**2, abs=2e-3
    )
    assert "at its bound" in bound[0].summary()
    np.testing.assert_allclose(bound[0].conf_int(), bound[0].conf_int(method="profile"), rtol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_rate_too_fast_for_the_step_is_bounded_only_from_below(seed):
    fit = ou_fit(seed, n=300, truth={"a": 50, "b": 10, "s": 0}, dt=1, fixed={"s": 0})
    for method in "wald", "profile":
        low, high = fit.conf_int(method=method).loc["a"]
        assert 1 < low < 10 and high == np.inf


def test_a_fixed_value_stays_fixed():
    fit = ou_fit(0, fixed={"s": 0.6})
    for method, options in (
        ("wald", {}),
        ("profile", {}),
        ("sandwich", {}),
        ("bootstrap", {"replications": 20, "executor": 1}),
    ):
        assert fit.conf_int(method=method, **options).loc["s"].tolist() == [0.6, 0.6]
    assert (fit.profile("a")["s"] == 0.6).all()
    assert fit.aic == 4 - 2 * fit.loglik
    with pytest.raises(symssm.ModelError, match="s is fixed"):
        fit.profile("s")


def test_bad_options_are_explained(sensor):
    with pytest.raises(symssm.ModelError, match="Did you mean 'profile'"):
        sensor.conf_int(method="profil")
    with pytest.raises(symssm.ModelError, match="Did you mean 'tau'"):
        sensor.profile("taux")
    with pytest.raises(symssm.DataError, match="between 0 and 1"):
        sensor.conf_int(95)
    with pytest.raises(symssm.DataError, match="must lie in its range"):
        sensor.profile("tau", [-1])


def test_sandwich_errors_allow_for_heavy_tails():
    """An autoregression with Laplace noise: the error of its scale grows by sqrt((kurtosis - 1) / 2)."""
    rng, y = np.random.default_rng(0), np.zeros(40_000)
    for i, noise in enumerate(rng.laplace(size=len(y))):
        y[i] = 0.8 * y[i - 1] + noise
    fit = example("noisy_ou").fit(y, dt=1, fixed={"s": 0, "a": -np.log(0.8)})
    assert np.sqrt(fit.sandwich().loc["b", "b"]) / fit.stderr["b"] == pytest.approx(np.sqrt(2.5), rel=0.05)
    normal = ou_fit(0, n=20_000)
    np.testing.assert_allclose(np.diag(normal.sandwich()) ** 0.5, normal.stderr, rtol=0.06)


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("noisy_ou", OU),
        ("fractional_ou", {"a": 1, "H": 0.3, "eps": 1}),
        ("interest_rate", {"kappa": 1, "theta": 1, "sigma": 0.3}),
    ],
)
def test_the_rows_shares_add_up_to_the_log_likelihood(name, truth):
    model = example(name)
    fit = model.fit(model.simulate(truth, n=100, dt=0.1, x0=1, seed=0), fixed=truth)
    assert fit.likelihood.series_logliks(truth) == pytest.approx([fit.loglik], abs=1e-8)


def test_each_series_has_the_share_that_it_would_have_alone():
    model, y = example("noisy_ou"), np.random.default_rng(0).normal(size=(3, 20))
    panel = model.likelihood({"y": y.ravel(), "id": np.arange(60) // 20}, series="id", dt=1)
    np.testing.assert_allclose(
        panel.series_logliks(OU), [model.likelihood(row, dt=1).loglik(OU) for row in y]
    )


def test_the_summary_says_what_the_estimates_rest_on(sensor):
    text = sensor.summary()
    assert repr(sensor) == repr(text) == str(text)
    row = next(line for line in text.splitlines() if line.startswith("tau")).split()
    expected = [sensor.params["tau"], sensor.stderr["tau"], *sensor.conf_int().loc["tau"]]
    np.testing.assert_allclose([float(cell) for cell in row[1:]], expected, rtol=5e-3)
    for words in "derived", "bias from the stationary law", "angle diffuse", "Itô", f"{sensor.loglik:.4f}":
        assert words in text and words in sensor._repr_html_()
    model = example("fractional_ou")
    assert (
        "geometric"
        in model.fit(model.simulate({"a": 1, "H": 0.3, "eps": 1}, n=200, dt=0.1, x0=0, seed=0)).summary()
    )
