"""The exact likelihood, its score and its Hessian, against dense computations."""

import os

import dense_linear
import dense_mixture
import numpy as np
import pandas as pd
import pytest
import random_models
from common import HIDDEN, OU
from common import model as from_equations
from scipy import linalg, signal

import symssm
from symssm.families.linear import plan, runs

# A longer run than the suite's own: SYMSSM_TEST_MODELS=40 pytest tests/test_linear_likelihood.py
MIXTURES = range(int(os.environ.get("SYMSSM_TEST_MODELS", "4")))


@pytest.fixture(params=["general", "errors", "moments"])
def route(request, monkeypatch):
    """Short data would never reach the settled filters by themselves."""
    if request.param != "general":
        monkeypatch.setattr(plan, "shortest_run", lambda module: 3)
        monkeypatch.setattr(plan, "SHORT", 0)
    if request.param == "moments":
        monkeypatch.setattr(runs, "WORTH_MOMENTS", 0)
    return request.param


def assert_equals_dense(likelihood, theta, dense, rng, tolerance):
    direction = theta * rng.uniform(0.5, 1, len(theta)) * rng.choice([-1, 1], len(theta))
    value, slope, bend = dense_mixture.along(dense, theta, direction)
    score, hessian = likelihood.score(theta), likelihood.hessian(theta)
    assert likelihood.loglik(theta) == pytest.approx(value, rel=tolerance)
    assert score @ direction == pytest.approx(slope, abs=1e-7 * abs(score) @ abs(direction))
    assert direction @ hessian @ direction == pytest.approx(
        bend, abs=1e-7 * abs(direction) @ abs(hessian) @ abs(direction)
    )


@pytest.mark.parametrize("rate_step", [1e-7, 1e-3, 0.7, 50])
@pytest.mark.parametrize("shape", [(1, 1, "integrated"), (2, 2, "point"), (4, 3, "integrated")], ids=str)
def test_paper_form_at_any_step(shape, rate_step, route):
    model, rng = random_models.paper_form(0, *shape), np.random.default_rng(1)
    truth = dict(zip(model.parameters, rng.uniform(0.6, 1.4, len(model.parameters)), strict=True))
    n, dt, theta = 18 // shape[1], rate_step / truth["a"], np.array([*truth.values()]) * 1.1
    values = model.simulate(truth, n=n, dt=dt, seed=2)[list(model.outputs)].to_numpy()
    times = dense_mixture.precise(np.arange(n + 1.0)) * dt
    likelihood = model.likelihood(values, dt=dt)
    assert any(isinstance(part, plan.Run) for part in likelihood.plan.parts) == (route != "general")
    assert_equals_dense(
        likelihood, theta, lambda x: dense_mixture.loglik(model.spec, x, times, values), rng, 1e-9
    )


@pytest.mark.parametrize("layout", ["regular", "gaps", "irregular", "increments"])
@pytest.mark.parametrize("seed", MIXTURES)
def test_mixtures(seed, layout, route):
    model, rng = random_models.mixture(seed), np.random.default_rng(seed)
    spec, n = model.spec, 14
    steps = rng.choice([0.03, 0.4, 0.55, 9.0], n) if layout == "irregular" else np.full(n, 0.25)
    times = 10 + np.r_[0, steps.cumsum()]
    theta = rng.uniform(0.6, 1.4, len(model.parameters))
    inputs = {"u": rng.uniform(0, 2, n + 1) * (rng.random(n + 1) < 0.6), "e": rng.uniform(0.2, 1, n + 1)}
    frame = model.simulate(
        dict(zip(model.parameters, theta * 0.9, strict=True)), times=times, inputs=inputs, seed=1
    )
    options, increments = {}, ()
    if layout == "increments" and "Y" in model.outputs:
        frame["Y"], options, increments = (
            frame["Y"].diff(),
            {"values": {"Y": "increment"}},
            (model.outputs.index("Y"),),
        )
        frame.loc[0, list(model.outputs)] = np.nan
        frame.loc[0, [name for name in spec.inputs if name != "t"]] = frame.loc[1]
    if layout != "regular":
        for name in model.outputs:
            frame.loc[rng.choice([1, 2, 3, 9], 2), name] = np.nan
    values, rows = frame[list(model.outputs)].to_numpy(), frame[list(spec.inputs)].to_numpy()
    likelihood = model.likelihood(frame[1:] if increments else frame, **options)
    assert_equals_dense(
        likelihood, theta, lambda x: dense_mixture.loglik(spec, x, times, values, rows, increments), rng, 1e-8
    )


def row_by_row(likelihood, precision=0.0):
    """The same data through the general filter alone. At precision 0 its covariance never rests."""
    other = type(likelihood)(likelihood.system, likelihood.data)
    other.plan.parts, other.precision = [other.plan.stretch(0, len(other.data.values))], precision
    return other


def assert_agree(likelihood, reference, theta):
    """In value, and in derivatives on the scale of the standard errors."""
    hessian = reference.hessian(theta)
    scale = np.sqrt(abs(hessian.diagonal())) + 1e-3
    assert likelihood.loglik(theta) == pytest.approx(reference.loglik(theta), rel=1e-10)
    assert likelihood.score(theta) / scale == pytest.approx(reference.score(theta) / scale, abs=1e-5)
    assert abs((likelihood.hessian(theta) - hessian) / np.outer(scale, scale)).max() < 1e-6


@pytest.mark.parametrize("gaps", [0, 3])
@pytest.mark.parametrize("seed", MIXTURES)
def test_long_runs_equal_the_general_filter(seed, gaps):
    model, rng, n = random_models.mixture(seed), np.random.default_rng(seed), 70_001
    truth = dict(zip(model.parameters, rng.uniform(0.6, 1.4, len(model.parameters)), strict=True))
    inputs = {"u": rng.uniform(0, 2, n + 1), "e": 0.5}
    frame = model.simulate(truth, n=n, dt=[0.002, 0.3][gaps > 0], inputs=inputs, seed=1)
    frame = frame.drop(rng.choice(n, gaps))
    settled = model.likelihood(frame)
    assert_agree(settled, row_by_row(settled), np.array([*truth.values()]) * 1.02)


@pytest.mark.parametrize("name, truth", [("noisy_ou", OU), ("hidden_ou", HIDDEN)])
def test_one_pass_serves_nearby_points_and_no_others(name, truth, request):
    model = request.getfixturevalue(name)
    frame, theta = model.simulate(truth, n=40_000, dt=0.1, seed=0), np.array([*truth.values()])
    used = model.likelihood(frame)
    general = row_by_row(used)
    used.loglik(theta)
    for factors, reuses in ([1.01, 0.99, 1], True), ([1, 1.5, 1.5], True), ([1, 5, 1], False), (1, False):
        before = used.runs.moments
        assert_agree(used, general, theta * factors)
        assert_agree(used, model.likelihood(frame), theta * factors)
        assert used.runs.moments.sweeps and (used.runs.moments is before) == reuses


def test_a_trend_is_not_summed_by_moments(noisy_ou, monkeypatch):
    """Its squares would swamp those of the errors."""
    theta = np.array([1e-9, 1, 0.3])
    y = noisy_ou.simulate({**OU, "a": 1e-9}, n=40_000, dt=1, seed=0)["y"] + np.arange(40_001)
    likelihood = noisy_ou.likelihood(y.to_numpy(), dt=1)
    monkeypatch.setattr(runs, "MomentFilter", None)
    assert_agree(likelihood, row_by_row(likelihood), theta)
    assert likelihood.runs.long


def test_a_pass_is_not_reused_where_it_would_lose_digits(noisy_ou):
    """Scaling both noises keeps the poles, but beside large ones the trend is harmless."""
    y = 100 * np.arange(40_000) + np.random.default_rng(0).normal(size=40_000)
    used, theta = noisy_ou.likelihood(y, dt=1), np.array([1e-15, 1, 0.3])
    used.loglik(theta * [1, 1e8, 1e8])
    assert used.runs.moments and used.loglik(theta) == noisy_ou.likelihood(y, dt=1).loglik(theta)


@pytest.fixture(scope="module")
def dosed():
    return from_equations("dX = (c*u - a*X)*dt + b*dW; y ~ Normal(X, s); X(0) = 0", 'inputs = ["u"]')


def test_rare_large_inputs_cost_no_digits(dosed):
    theta, doses = {"c": 1e7, "a": 1, "b": 1, "s": 0.3}, np.arange(100_001) % 5010 == 250
    likelihood = dosed.likelihood(dosed.simulate(theta, n=100_000, dt=1, inputs={"u": 1.0 * doses}, seed=0))
    assert likelihood.loglik(theta) == pytest.approx(row_by_row(likelihood).loglik(theta), rel=1e-10)


def test_a_covariance_that_grows_unseen_does_not_rest(dosed):
    theta = {"c": 0, "a": -1, "b": 1e-7, "s": 1}
    likelihood = dosed.likelihood(dosed.simulate(theta, n=800, dt=0.03, inputs={"u": 0}, seed=0))
    assert likelihood.loglik(theta) == pytest.approx(row_by_row(likelihood).loglik(theta), rel=1e-10)


@pytest.mark.parametrize("zero", [None, "k", "b1", "b2", "r1"])
def test_a_resting_covariance_changes_nothing(oscillator, zero):
    """At 0 a parameter may move only the derivatives. A blank and a missing row must wake the covariance."""
    truth = {"w": 2.0, "g": 0.6, "k": 1.0, "a": 0.4, "b1": 0.5, "b2": 0.7, "r1": 0.1, "r2": 0.2}
    frame = oscillator.simulate(truth, n=3000, dt=0.125, seed=0).drop(2000)
    frame.loc[1000, "y1"] = np.nan
    likelihood, theta = oscillator.likelihood(frame), truth | ({zero: 0} if zero else {})
    unrested = row_by_row(likelihood)
    assert_agree(row_by_row(likelihood, likelihood.precision), unrested, theta)
    assert (
        0 < abs(row_by_row(likelihood, 1e-6).loglik(theta) - unrested.loglik(theta)) < 1e-3
    )  # so it does rest


def test_a_long_record_equals_the_plain_reference(hidden_ou, route):
    y = hidden_ou.simulate({"a": 1.5, "b": 0.3, "sigma": 0.02}, n=400, dt=0.01, seed=0)["Y"].to_numpy()
    matrices = np.array([1.2, 0.4, 1.0, 0.03]).reshape(4, 1, 1)
    expected = dense_linear.exact_loglik(*matrices, np.arange(401) * 0.01, y)
    theta = {"a": 1.2, "b": 0.4, "sigma": 0.03}
    for data, kind in (y, "level"), (np.diff(y), "increment"), (np.diff(y) / 0.01, "rate"):
        likelihood = hidden_ou.likelihood(data, dt=0.01, values=kind)
        assert likelihood.loglik(theta) == pytest.approx(expected, rel=1e-10)
        assert likelihood.nobs == 400


def test_series_add_up(noisy_ou):
    rng, theta = np.random.default_rng(0), {"a": 0.5, "b": 1.0, "s": 0.3}
    frames = [
        noisy_ou.simulate(theta, times=rng.uniform(0, 2, rng.integers(1, 41)).cumsum(), seed=i).assign(
            id=f"unit {i}"
        )
        for i in range(30)
    ]
    matrices = np.array([0.5, 1.0, 1.0, 0.3]).reshape(4, 1, 1)
    expected = sum(dense_linear.exact_loglik(*matrices, f["t"].to_numpy(), f["y"], "point") for f in frames)
    shuffled = pd.concat(frames).sample(frac=1, random_state=0)
    assert noisy_ou.likelihood(shuffled, series="id").loglik(theta) == pytest.approx(expected, rel=1e-10)


def test_two_readings_at_one_time_both_count(noisy_ou):
    times, y = np.array([0, 1, 1, 2.5, 2.5, 3]), np.array([0.3, -0.2, 0.1, 0.8, 0.7, 0.2])
    expected = dense_linear.exact_loglik(*np.array([0.5, 1.0, 1.0, 0.3]).reshape(4, 1, 1), times, y, "point")
    assert noisy_ou.likelihood(y, time=times).loglik([0.5, 1.0, 0.3]) == pytest.approx(expected, rel=1e-12)
    with pytest.raises(symssm.DataError, match="same time"):
        noisy_ou.likelihood(y, time=times, fixed={"s": 0})


@pytest.mark.parametrize("ratio", [1 - 1e-8, 1, 1 + 1e-8])
def test_critical_damping_is_like_any_other_point(oscillator, ratio):
    rng = np.random.default_rng(3)
    truth = {"w": 2.0, "g": 4 * ratio, "a": 2.0, "b1": 0.5, "b2": 0.7, "r1": 0.1, "r2": 0.2, "k": 1.0}
    frame = oscillator.simulate(truth, times=np.r_[0, 0.3, 20.3, 21, 71, 571, 571.2, 572], seed=1)
    theta, values = np.array([truth[name] for name in oscillator.parameters]), frame[["y1", "y2"]].to_numpy()

    def dense(x):
        return dense_mixture.loglik(oscillator.spec, x, frame["t"].to_numpy(), values)

    assert_equals_dense(oscillator.likelihood(frame), theta, dense, rng, 1e-9)


def test_an_invalid_theta_gives_minus_infinity(noisy_ou):
    likelihood = noisy_ou.likelihood([0.1, 0.5, 0.2], dt=1)
    for theta in [0, 1, 1], [-1, 1, 1], [1, 0, 0], [np.nan, 1, 1], [1e308, 1e308, 1]:
        assert likelihood.loglik(theta) == -np.inf
    with pytest.raises(symssm.ModelError, match="theta has 2 values"):
        likelihood.loglik([1, 1])


@pytest.mark.parametrize("rates", [(0.0117, 0.0035, 0.0078), (0.072, 0.08, 0.081), (0.027, 0.03, 0.024)])
def test_like_diffuse_states_on_a_long_run(rates):
    """Their first rows leave them a vast variance. The reference differences the start away."""
    lines = [f"dx{i} = -a{i}*x{i}*dt + dW{i}; x{i}(0) ~ Diffuse" for i in range(3)]
    summed = from_equations("; ".join([*lines, "y ~ Normal(x0 + x1 + x2, 1)"]))
    shocks, keep = np.random.default_rng(0).standard_normal((2, 6000)), np.exp(-np.array(rates))
    y = signal.lfilter([2], [1, -0.98], shocks[0]) + shocks[1]
    weights = [np.poly(keep)] + [
        np.append(np.poly(np.delete(keep, i)), 0) * np.sqrt((1 - keep[i] ** 2) / (2 * rates[i]))
        for i in range(3)
    ]
    differenced = np.convolve(y, weights[0], "valid")
    autocovariances = sum(np.correlate(each, each, "full")[3:] for each in weights)
    root = linalg.cholesky_banded(np.outer(autocovariances, np.ones(len(differenced))), lower=True)
    white = linalg.solve_banded((3, 0), root, differenced)
    expected = -np.sum(white**2 / 2 + np.log(np.sqrt(2 * np.pi) * root[0]))
    found = summed.likelihood(y, dt=1).loglik({f"a{i}": rate for i, rate in enumerate(rates)})
    assert found == pytest.approx(expected, abs=1e-3)
