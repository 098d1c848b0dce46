"""The fractional likelihoods against dense answers, and what they refuse."""

import pickle

import dense_fractional as dense
import numpy as np
import pandas as pd
import pytest
from fractional_models import (
    CIR,
    CKLS,
    CURVED,
    CURVED_TRUTH,
    FORCED,
    FOU,
    FOU_TRUTH,
    PAIR,
    PAIR_TRUTH,
    WELLS,
    assert_exact_derivatives,
    curved_drift,
    curved_sigma,
    model,
    pair_drift,
    pair_sigma,
)
from numpy.testing import assert_allclose
from scipy import stats

from symssm import DataError, ModelError

RULES = [("girsanov", 0), ("trapezoid", 0.5)]
FORCED_TRUTH = {"p": 0.7, "c": 0.5, "a": 1.2, "s": 0.3, "H": 0.3}
CKLS_TRUTH = {"k": 1, "m": 1, "s": 0.4, "g": 0.8}
SWITCH = np.arange(151) % 2 * np.linspace(1, 3, 151)


@pytest.mark.parametrize("hurst", [0.05, 0.4, 0.5, 0.95])
@pytest.mark.parametrize(("method", "weight"), RULES)
def test_one_state_equals_dense(method, weight, hurst):
    x = CURVED.simulate(CURVED_TRUTH, 120, 0.1, x0=3, seed=0)[["X"]].to_numpy()
    expected = dense.loglik(curved_drift, curved_sigma, x, 0.1, hurst, 0.5, weight)
    for fixed in {}, {"H": hurst}:
        likelihood = CURVED.likelihood(x, method, fixed, dt=0.1)
        assert likelihood.loglik({**CURVED_TRUTH, "H": hurst}) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("method", "weight"), RULES)
def test_two_states_equal_dense(method, weight):
    data = PAIR.simulate(PAIR_TRUTH, 120, 0.05, x0=[1, -1], seed=0)
    expected = dense.loglik(
        pair_drift, pair_sigma, data[["x", "y"]].to_numpy(), 0.05, [0.35, 0.45], 0.1, weight
    )
    assert PAIR.likelihood(data, method).loglik(PAIR_TRUTH) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("power", [0.8, 1.0, 1.7])
def test_quadrature_and_the_ito_conversion_equal_dense(power):
    x = CKLS.simulate(CKLS_TRUTH, 60, 0.1, x0=1, seed=0)[["X"]].to_numpy().copy()
    x[30] = 0.003  # two chords that one Gauss rule gets wrong

    def drift(x):
        return 1 - x - 0.4**2 * power * x ** (2 * power - 1) / 2

    expected = dense.loglik(drift, lambda x: (x**power)[None], x, 0.1, 0.5, 0.4)
    found = CKLS.likelihood(x, "trapezoid", dt=0.1).loglik({**CKLS_TRUTH, "g": power})
    assert found == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("rate", "hurst"), [(1.5, 0.2), (0.6, 0.85), (40, 0.1), (1.5, 0.5)])
def test_the_default_for_a_linear_drift_is_exact(rate, hurst):
    x = FOU.simulate(FOU_TRUTH, 150, 0.1, seed=0).X.to_numpy()
    likelihood = FOU.likelihood(x, dt=0.1)
    assert likelihood.method == "exact"
    found = likelihood.loglik({**FOU_TRUTH, "a": rate, "H": hurst})
    assert found == pytest.approx(dense.fou_loglik(x, 0.1, rate, 3, 0.7, hurst), rel=1e-9)


def test_no_decay_leaves_fractional_noise():
    x = FOU.simulate(FOU_TRUTH, 150, 0.1, seed=0).X.to_numpy()
    expected = dense.fgn_loglik(np.diff(x) / 0.7, 0.2, 0.1) - 150 * np.log(0.7)
    assert FOU.likelihood(x, dt=0.1).loglik({**FOU_TRUTH, "a": 0}) == pytest.approx(expected, rel=1e-10)


def test_inputs_are_held_and_time_is_the_true_time():
    data = FORCED.simulate(FORCED_TRUTH, times=10 + 0.1 * np.arange(151), inputs={"u": SWITCH}, seed=0)
    t, a = data.t.to_numpy(), 1.2
    wave = (a * np.sin(t) - np.cos(t)) / (1 + a * a)  # solves x' = sin(t) - a x
    expected = dense.fou_loglik(data.X.to_numpy() - 0.5 * wave, 0.1, a, SWITCH[:-1] ** 0.7 / a, a * 0.3, 0.3)
    assert FORCED.parameters.count("a") == 1
    assert FORCED.likelihood(data).loglik(FORCED_TRUTH) == pytest.approx(expected, abs=1e-4)


def test_brownian_noise_takes_uneven_steps_and_gaps():
    times = np.cumsum(np.random.default_rng(0).uniform(0.05, 2, 80))
    truth = {**FOU_TRUTH, "H": 0.5}
    data = FOU.simulate(truth, times=times, seed=0)
    data.loc[[0, 7, 8, 40], "X"] = np.nan
    t, x = data.dropna().to_numpy().T
    decay = np.exp(-1.5 * np.diff(t))
    expected = stats.norm.logpdf(x[1:], 3 + decay * (x[:-1] - 3), 0.7 * np.sqrt((1 - decay**2) / 3)).sum()
    likelihood = FOU.likelihood(data, fixed={"H": 0.5})
    assert (likelihood.loglik(truth), likelihood.nobs) == (pytest.approx(expected, rel=1e-11), 75)


def test_geometric_brownian_motion_is_lognormal():
    growth, truth = model("dS = mu*S*dt + s*S*dW"), {"mu": 0.1, "s": 0.4}
    data = growth.simulate(
        truth, times=np.cumsum(np.random.default_rng(0).uniform(0.1, 1, 200)), x0=5, seed=0
    )
    h, s = np.diff(data.t), data.S.to_numpy()
    expected = stats.lognorm.logpdf(s[1:], 0.4 * np.sqrt(h), scale=s[:-1] * np.exp(0.02 * h)).sum()
    assert growth.likelihood(data).loglik(truth) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("method", ["girsanov", "trapezoid", "linearised"])
def test_derivatives_match_differences(method):
    times = np.cumsum(np.random.default_rng(0).uniform(0.02, 0.2, 151))
    cases = [
        (CURVED, CURVED_TRUTH, {"n": 150, "dt": 0.1, "x0": 3}),
        (FOU, FOU_TRUTH, {"n": 1100, "dt": 0.1}),
        (PAIR, PAIR_TRUTH, {"n": 150, "dt": 0.1, "x0": [1, -1]}),
        (CKLS, CKLS_TRUTH, {"times": times, "x0": 1}),
        (FORCED, FORCED_TRUTH, {"n": 150, "dt": 0.1, "inputs": {"u": SWITCH}}),
    ]
    for each, truth, design in cases:
        assert_exact_derivatives(each.likelihood(each.simulate(truth, seed=0, **design), method), truth)


def test_derivatives_with_abs_and_a_parameter_in_sigma():
    kinked = model("dX = (1 - k*abs(X)*X - abs(X)/k)*dt + eps*sqrt(c + X^2)*dB")
    truth = {"k": 1.5, "eps": 0.8, "c": 2, "H": 0.6}
    data = kinked.simulate(truth, 150, 0.05, seed=0)  # it starts on the kink
    assert data.X.min() < 0 < data.X.max()
    assert_exact_derivatives(kinked.likelihood(data), truth)
    assert_exact_derivatives(kinked.likelihood(data, fixed={"c": 2, "H": 0.5}), truth)


@pytest.mark.parametrize(
    ("each", "truth", "method"), [(FOU, FOU_TRUTH, None), (CURVED, CURVED_TRUTH, "trapezoid")]
)
def test_series_add_up(each, truth, method):
    designs = [(30, 0.1), (7, 0.1), (30, 0.1), (30, 0.25), (1, 0.1)]
    frames = [
        each.simulate(truth, n, dt, x0=i, seed=i).assign(id=f"s{i}") for i, (n, dt) in enumerate(designs)
    ]
    together = each.likelihood(pd.concat([*frames, frames[0][:1].assign(id="lone")]), method, series="id")
    assert together.nobs == 98
    assert together.loglik(truth) == pytest.approx(
        sum(each.likelihood(f, method).loglik(truth) for f in frames)
    )
    assert_exact_derivatives(together, truth)


def test_increments_and_rates_are_summed_from_the_declared_start():
    started = model("dX = a*(mu - X)*dt + eps*dB", "X(0) = 2*half", "half = 1.25")
    x = started.simulate(FOU_TRUTH, 60, 0.1, seed=0).X.to_numpy()
    expected = dense.fou_loglik(x, 0.1, 1.5, 3, 0.7, 0.2)
    assert x[0] == 2.5
    for values, data in ("increment", np.diff(x)), ("rate", np.diff(x) / 0.1):
        likelihood = started.likelihood(data, dt=0.1, values=values)
        assert (likelihood.loglik(FOU_TRUTH), likelihood.nobs) == (pytest.approx(expected, rel=1e-9), 60)
    assert any("summed from 0" in text for text in FOU.fit(np.diff(x), dt=0.1, values="increment").warnings)


@pytest.mark.parametrize("change", [{"H": 0}, {"H": 1}, {"H": 1.2}, {"eps": 0}, {"k": np.nan}, {"k": 1e308}])
def test_invalid_parameters_give_minus_infinity(change):
    likelihood = CURVED.likelihood(CURVED.simulate(CURVED_TRUTH, 50, 0.1, x0=3, seed=0))
    assert likelihood.loglik({**CURVED_TRUTH, **change}) == -np.inf


def test_the_curvature_at_order_one_is_positive_even_far_away():
    likelihood = CURVED.likelihood(CURVED.simulate(CURVED_TRUTH, 200, 0.1, seed=0))
    theta = likelihood.complete({**CURVED_TRUTH, "eps": 9})
    assert np.linalg.eigvalsh(likelihood.evaluate(theta, 2).curvature)[0] < 0
    assert np.linalg.eigvalsh(likelihood.evaluate(theta, 1).curvature)[0] > 0


def test_holding_a_parameter_leaves_the_whole_likelihood_its_derivatives():
    data = CURVED.simulate(CURVED_TRUTH, 50, 0.1, seed=0)
    likelihood = CURVED.likelihood(data)
    likelihood.holding({"k": 2}).score(CURVED_TRUTH)
    assert_allclose(likelihood.score(CURVED_TRUTH), CURVED.likelihood(data).score(CURVED_TRUTH))


def test_a_rule_that_folds_over_gives_no_density():
    """Otherwise its Jacobian would reward an ever wilder drift."""
    likelihood = WELLS.likelihood(np.tile([0.0, 1.0], 20), "trapezoid", dt=1)
    assert likelihood.loglik({"a": 1, "b": 1, "eps": 1, "H": 0.4}) > -np.inf
    assert likelihood.loglik({"a": 9, "b": 9, "eps": 1, "H": 0.4}) == -np.inf


def test_a_likelihood_pickles():
    likelihood = CURVED.likelihood(CURVED.simulate(CURVED_TRUTH, 50, 0.1, seed=0))
    expected = likelihood.loglik(CURVED_TRUTH)
    assert pickle.loads(pickle.dumps(likelihood)).loglik(CURVED_TRUTH) == expected


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        (["dx = -a*x*dt + dB1 + x*dB2"], "not square"),
        (["dx = -a*x^3*dt + dB1", "dy = x*dt"], "not square"),
        (["dx = -a*x*dt + dB1 + dB2", "dy = x*dB1 + x*dB2"], "singular everywhere"),
        (["dx = -a*x*dt + dB1", "dy = -y*dt + x^2*dB2"], r"dB1 and dB2 do not commute.*\[0, 2\*x\]"),
    ],
)
def test_noise_without_lamperti_coordinates_is_refused(equations, message):
    with pytest.raises(ModelError, match=message):
        model(*equations, hurst=0.4).fit({"x": np.arange(9.0), "y": np.arange(9.0) ** 2}, dt=1)


@pytest.mark.parametrize("each", [CIR, CKLS])
@pytest.mark.parametrize(
    ("value", "message"), [(-0.01, "outside the model's domain in row 4"), (0, "singular in row 4")]
)
def test_data_outside_the_domain_are_refused_with_their_row(each, value, message):
    with pytest.raises(DataError, match=message):
        each.fit(np.array([0.04, 0.05, 0.03, value, 0.02, 0.04, 0.05]), dt=0.1)


def test_a_step_across_a_zero_of_sigma_is_refused():
    with pytest.raises(DataError, match="singular between row 3"):
        model("dS = mu*S*dt + s*S*dW").fit(np.array([1.0, 2, -1, -2, -3]), dt=1)


def test_methods_that_do_not_apply_are_refused():
    with pytest.raises(ModelError, match="needs one state, a drift linear"):
        CURVED.likelihood(np.arange(5.0), "exact", dt=1)
    with pytest.raises(ModelError, match="Did you mean 'linearised'"):
        CURVED.likelihood(np.arange(5.0), "linearized", dt=1)
