"""The general filter on shared or specialised code, forwards or in reverse, whole or in blocks."""

import numpy as np
import pandas as pd
import pytest
from common import model as from_equations
from numpy.testing import assert_allclose, assert_array_equal

from symssm.families.linear import blocks, kalman, passes, tiers
from symssm.families.linear.exact import REVERSE
from symssm.support import lifetime


def record(rows, series=1, outputs=("y",), even=False):
    rng = np.random.default_rng(rows)
    steps = np.full(rows, 0.3) if even else rng.exponential(0.3, rows)
    columns = {
        name: np.sin(steps.cumsum() / (1 + i)) + rng.normal(0, 0.5, rows) for i, name in enumerate(outputs)
    }
    known = {"t": steps.cumsum(), "u": rng.uniform(0, 2, rows), "e": rng.uniform(0.2, 1, rows)}
    return pd.DataFrame({**known, **columns, "id": np.arange(rows) * series // rows})


def evaluations(likelihood, theta):
    return [part for order in range(3) for part in likelihood.evaluate(theta, order)[:3]]


def assert_close(found, expected, tolerance):
    for x, y in zip(found, expected, strict=True):
        assert_allclose(x, y, rtol=0, atol=tolerance * np.abs(y).max(initial=0))


def differences(function, theta):
    steps = 1e-5 * np.eye(len(theta))
    return np.array([function(theta + step) - function(theta - step) for step in steps]) / 2e-5


@pytest.fixture(scope="module")
def wide():
    """18 parameters, with a diffuse start, weights, error bars and a channel that has derivatives."""
    states = "; ".join(f"dx{i} = (-a{i}*x{i} + c{i}*x{(i + 1) % 4}/9)*dt + b{i}*dW{i}" for i in range(4))
    return from_equations(
        states.replace("-a0*x0", "exp(-k*u) - a0*x0")
        + "; y ~ Normal(x0 + g*x1 + m*u, s*e); z ~ Normal(x2 + h*x3, r)",
        'inputs = ["u", "e"]',
    )


def test_a_new_model_on_a_short_record_compiles_no_filter(noisy_ou, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tiers.Tiers, "is_due", False)
        noisy_ou.likelihood(record(30)[["t", "y"]]).hessian([1, 1, 1])
    before = sum(len(each.overloads) for each in kalman._compiled.values())
    model = from_equations(
        "dx = v*dt; dv = (c*u - w*x - g*v)*dt + b*dW; y ~ Normal(x, s*e)", 'inputs = ["u", "e"]'
    )
    assert np.isfinite(model.likelihood(record(5000).drop(columns="id")).hessian(np.ones(5))).all()
    assert sum(len(each.overloads) for each in kalman._compiled.values()) == before


@pytest.mark.parametrize("even", [True, False])
def test_the_adjoint_gives_the_derivatives_of_many_parameters(wide, even, monkeypatch):
    """With a tape that is too short for the record, and at even steps with a covariance that rests."""
    monkeypatch.setattr(passes, "MOST_KEPT", 2**17)
    frame = record(500, 2, ("y", "z"), even).assign(**{"e": 0.5} if even else {})
    likelihood = wide.likelihood(frame, series="id")
    theta = np.random.default_rng(0).uniform(0.7, 1.3, len(wide.parameters))
    assert len(theta) > REVERSE
    forward = likelihood.evaluate(theta, 1).score
    assert_close([likelihood.score(theta)], [forward], 1e-9)
    assert_close([forward], [differences(likelihood.loglik, theta)], 1e-7)
    assert_close([likelihood.hessian(theta)], [differences(likelihood.score, theta)], 1e-7)


def test_specialised_code_gives_the_same_bits(noisy_ou, monkeypatch):
    likelihood, theta = noisy_ou.likelihood(record(400)[["t", "y"]]), np.array([0.6, 0.9, 0.4])
    monkeypatch.setattr(tiers.Tiers, "is_due", False)
    shared = evaluations(likelihood, theta)
    monkeypatch.setattr(tiers.Tiers, "is_due", True)
    for x, y in zip(evaluations(likelihood, theta), shared, strict=True):
        assert_array_equal(x, y)


@pytest.mark.parametrize(
    ("series", "theta", "cut"),
    [
        (1, [0.6, 0.9, 0.4], True),
        (3, [0.6, 0.9, 0.4], True),
        (700, [1e-6, 1e-4, 1], True),
        (1, [1e-6, 1e-4, 1], False),
    ],
)
def test_blocks_give_the_sums_of_the_whole_on_any_threads(noisy_ou, series, theta, cut, monkeypatch):
    """The last filter never forgets."""
    likelihood, theta = (
        noisy_ou.likelihood(record(40_000, series)[["t", "y", "id"]], series="id"),
        np.array(theta),
    )
    monkeypatch.setattr(blocks, "WORTH_A_BLOCK", 10**12)
    whole, counts, each = evaluations(likelihood, theta), [], blocks.threads.each
    monkeypatch.setattr(blocks, "WORTH_A_BLOCK", 10**6)
    monkeypatch.setattr(
        blocks.threads, "each", lambda run, items: counts.append(len(items)) or each(run, items)
    )
    monkeypatch.setenv("SYMSSM_THREADS", "1")
    alone = evaluations(likelihood, theta)
    assert_close(alone, whole, 1e-10)
    assert len(counts) == 3 * cut and min(counts, default=2) > 1
    monkeypatch.setenv("SYMSSM_THREADS", "3")
    assert_close(evaluations(likelihood, theta), alone, 0)


def test_the_command_runs_blocks_on_the_shared_code(noisy_ou, monkeypatch):
    likelihood, theta = noisy_ou.likelihood(record(40_000)[["t", "y"]]), np.array([0.6, 0.9, 0.4])
    monkeypatch.setattr(blocks, "WORTH_A_BLOCK", 10**6)
    monkeypatch.setattr(tiers.Tiers, "is_due", False)
    monkeypatch.setattr(lifetime, "BRIEF", False)
    specialised = evaluations(likelihood, theta)
    monkeypatch.setattr(lifetime, "BRIEF", True)
    assert_close(evaluations(likelihood, theta), specialised, 0)


def test_blocks_that_disagree_are_not_used(noisy_ou, monkeypatch):
    """The filter forgets quickly where it is probed, and hardly at all among the blank rows at the cut."""
    frame, theta = record(40_000)[["t", "y"]], np.array([0.6, 0.9, 0.4])
    frame["t"] = np.where(abs(frame.index - 20_000) < 900, 1e-5, frame["t"].diff().fillna(0)).cumsum()
    frame.loc[19_200:20_800, "y"] = np.nan
    likelihood = noisy_ou.likelihood(frame)
    monkeypatch.setattr(blocks, "WORTH_A_BLOCK", 10**6)
    found = evaluations(likelihood, theta)
    monkeypatch.setattr(blocks, "WORTH_A_BLOCK", 10**12)
    assert_close(found, evaluations(likelihood, theta), 0)
