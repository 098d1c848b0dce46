"""The two-stage estimator, against its defining sums."""

import dense_linear
import numpy as np
import pytest
import random_models

import symssm
from symssm.families.linear.algebra import linear_system

PAPER = {"a": 1.5, "b": 0.3, "sigma": 0.02}


def plain_loglik(a, b, c, sigma, h, y, **options):
    constant = (len(y) - 1) * len(c) / 2 * np.log(2 * np.pi * h)
    return (
        dense_linear.quasi_h1(sigma, h, y) + dense_linear.quasi_h2(a, b, c, sigma, h, y, **options) - constant
    )


@pytest.mark.parametrize("n, options", [(3, {}), (501, {"m0": 1.0}), (1500, {"m0": -2.0, "drop": 101})])
def test_value_score_and_hessian(hidden_ou, n, options):
    y = hidden_ou.simulate(PAPER, n=n, dt=0.002, seed=0)["Y"].to_numpy()
    likelihood, theta = hidden_ou.likelihood(y, "quasi", dt=0.002, **options), np.array([1.2, 0.35, 0.021])

    def plain(x):
        return plain_loglik(*np.array([x[0], x[1], 1, x[2]]).reshape(4, 1, 1), 0.002, y, **options)

    steps = np.diag(1e-5 * theta)
    assert likelihood.loglik(theta) == pytest.approx(plain(theta), rel=1e-10)
    slopes = [(plain(theta + s) - plain(theta - s)) / (2 * s.sum()) for s in steps]
    assert likelihood.score(theta) == pytest.approx(slopes, rel=1e-5, abs=1e-6)
    bends = [(likelihood.score(theta + s) - likelihood.score(theta - s)) / (2 * s.sum()) for s in steps]
    assert likelihood.hessian(theta) == pytest.approx(np.array(bends), rel=1e-5, abs=1e-6)


def test_several_states_and_outputs():
    model = random_models.paper_form(0, 4, 3, "integrated")
    theta = dict.fromkeys(model.parameters, 0.8) | {"f": 0.0}
    y = model.simulate(theta, n=300, dt=0.05, seed=0)[list(model.outputs)].to_numpy()
    system = linear_system(model.spec, theta)
    drift, loading = (np.array(matrix, dtype=float) for matrix in (system.drift, system.loading))
    expected = plain_loglik(-drift[:4, :4], loading[:4], drift[4:, :4], loading[4:], 0.05, y, m0=0.5, drop=7)
    for data, kind in (y, "level"), (np.diff(y, axis=0), "increment"):
        likelihood = model.likelihood(data, "quasi", dt=0.05, values=kind, m0=0.5, drop=7)
        assert likelihood.loglik(theta) == pytest.approx(expected, rel=1e-10)


@pytest.fixture(scope="module")
def record(hidden_ou):
    return hidden_ou.simulate(PAPER, n=10**6, dt=1e-4, x0=0, seed=0)["Y"].to_numpy()


def test_the_two_stages(hidden_ou, record):
    fit = hidden_ou.fit(record, "quasi", dt=1e-4)
    assert fit.converged
    assert fit.params["sigma"] == pytest.approx(np.sqrt(np.mean(np.diff(record) ** 2) / 1e-4), rel=1e-6)
    assert fit.likelihood.score(fit.params)[:2] * fit.stderr[:2].to_numpy() == pytest.approx(0, abs=1e-3)
    predicted = np.sqrt(
        np.diag(np.linalg.inv(hidden_ou.information(fit.params, n=10**6, dt=1e-4, method="quasi")))
    )
    assert fit.stderr.to_numpy() == pytest.approx(predicted, rel=0.1)


def test_dropping_terms_undoes_a_wrong_start(hidden_ou, record):
    right, wrong, mended = (
        hidden_ou.fit(record, "quasi", dt=1e-4, **options)
        for options in ({}, {"m0": 1}, {"m0": 1, "drop": "auto"})
    )
    assert wrong.params["b"] - right.params["b"] > right.stderr["b"]
    assert (abs(mended.params - right.params) < 0.25 * right.stderr).all()


def test_refusals_name_the_cause(hidden_ou, noisy_ou):
    y = np.random.default_rng(0).normal(size=20).cumsum()
    with pytest.raises(symssm.ModelError, match="all integrated"):
        noisy_ou.fit(y, "quasi", dt=1)
    with pytest.raises(symssm.DataError, match="evenly spaced"):
        hidden_ou.fit(y, "quasi", time=np.arange(20) ** 2)
    with pytest.raises(symssm.ModelError, match="drop must be"):
        hidden_ou.fit(y, "quasi", dt=1, drop=19)
    with pytest.raises(symssm.ModelError, match="only with method='quasi'"):
        hidden_ou.fit(y, dt=1, m0=1)
