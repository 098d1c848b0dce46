"""Simulated paths have the model's exact law, however long the step."""

import dense_linear
import numpy as np
import pytest
import random_models
from scipy import stats

import symssm
from symssm.families.linear.system import system_of


@pytest.mark.parametrize("dt", [1e-4, 3.0])
def test_paths_are_white_under_the_dense_law(hidden_ou, dt):
    theta, matrices = {"a": 1.5, "b": 0.3, "sigma": 0.02}, np.array([1.5, 0.3, 1, 0.02]).reshape(4, 1, 1)
    _, cov = dense_linear.observation_law(*matrices, np.arange(5) * dt, "integrated")
    draws = np.array([np.diff(hidden_ou.simulate(theta, n=4, dt=dt, seed=i)["Y"]) for i in range(1500)])
    white = np.linalg.solve(np.linalg.cholesky(cov), draws.T)
    assert np.cov(white) == pytest.approx(np.eye(4), abs=0.12)
    assert stats.kstest(white.ravel(), "norm").pvalue > 0.001


@pytest.mark.parametrize("seed", range(4))
def test_the_score_of_a_simulation_is_small_at_the_truth(seed):
    model, rng = random_models.mixture(seed), np.random.default_rng(seed)
    truth, times = dict.fromkeys(model.parameters, 0.9), rng.exponential(0.5, 40_000).cumsum()
    inputs = {"u": rng.uniform(0, 2, len(times)), "e": rng.uniform(0.2, 1, len(times))}
    likelihood = model.likelihood(model.simulate(truth, times=times, inputs=inputs, seed=seed))
    assert (likelihood.score(truth) ** 2 < 16 * abs(likelihood.hessian(truth).diagonal()) + 1e-9).all()


def test_a_long_gap_reaches_the_stationary_covariance():
    system = system_of(symssm.LinearModel([["2*k", -1], [-0.5, 3]], np.eye(2), [[1, 0]], 1, "point").spec, {})
    gaps = np.array([1.0, 20, 50, 500])
    laws = system.coefficients(np.ones(1), 2).table(1.0, 500.0).over(gaps)
    first = dense_linear.transition(np.array([[-2, 1], [0.5, -3]]), np.eye(2), 1)[1]
    assert np.isfinite(laws).all() and laws[0, 1, :2, :2] == pytest.approx(first, rel=1e-12)
    for law in laws[1:]:
        assert law[1, :2, :2] == pytest.approx(np.array([[31, 7], [7, 19.5]]) / 110, rel=1e-12)


def test_the_seed_and_the_start_are_kept(hidden_ou):
    theta = {"a": 1, "b": 1, "sigma": 1}
    path = hidden_ou.simulate(theta, n=5, dt=0.5, x0=2, seed=7)
    assert path.iloc[0].to_dict() == {"t": 0, "X": 2, "Y": 0} and len(path) == 6
    assert path.equals(hidden_ou.simulate(theta, n=5, dt=0.5, x0={"X": 2}, seed=7))


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"params": {"a": 1, "b": 1}}, "no value for sigma"),
        ({"params": {"a": 0, "b": 1, "sigma": 1}}, "Give x0"),
        ({"n": 0}, "whole number"),
        ({"n": 10**12}, "too large"),
        ({"dt": -1}, "positive"),
        ({"n": None, "dt": None, "times": [0, 2, 1]}, "1 follows 2"),
        ({"x0": [1, 2, 3]}, "x0 has 3 values"),
    ],
)
def test_bad_designs_are_named(hidden_ou, changes, message):
    with pytest.raises(ValueError, match=message):
        hidden_ou.simulate(**{"params": {"a": 1, "b": 1, "sigma": 1}, "n": 5, "dt": 1, **changes})
