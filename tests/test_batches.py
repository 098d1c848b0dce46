"""The likelihood at many vectors of parameters side by side, against one vector at a time."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import symssm
from symssm.compiled import elementary  # noqa: F401  # numpy's functions for staged numbers
from symssm.compiled.native import Native
from symssm.compiled.staging import Variable, count, loop, when
from symssm.compiled.widening import InLanes
from symssm.likelihood import Likelihood

EXAMPLES = Path(__file__).parents[1] / "examples"
CASES = {
    "noisy_ou": ([0.5, 0.7, 0.3], 0.3),  # linear, which borrows the moment filter
    "epidemic": ([0.5, 0.2, 0.05, 20, 0.3], 1.0),  # an adaptive solver, and quadrature for counts
}


def halvings(numbers, results):
    """Lanes leave the loop at different turns, and only some take the branch."""
    for row in count(0, 2):
        x, turns = Variable(numbers[row]), Variable()
        with loop() as stop:
            turns.value = last = turns.value + 1
            stop(x.value < 1)
            x.value /= 2
        with when(last > 2):
            x.value = np.log(x.value * numbers[row])
        results[row] = x.value + 100 * last


def test_each_lane_takes_its_own_way():
    numbers, results = np.exp(np.random.default_rng(0).normal(1, 3, (2, 8))), np.empty((2, 8))
    Native(halvings, 2, rewrite=InLanes((0, 1), 8))(numbers, results)
    turns = np.maximum(np.floor(np.log2(numbers)) + 2, 1)
    left = numbers / 2 ** (turns - 1)
    assert results == pytest.approx(
        np.where(turns > 2, np.log(left * numbers), left) + 100 * turns, rel=1e-15
    )


@pytest.mark.parametrize(
    ("name", "order", "among"), [("noisy_ou", 0, ()), ("noisy_ou", 2, (2, 0)), ("epidemic", 0, ())]
)
def test_many_vectors_agree_with_one_at_a_time(name, order, among):
    model, (theta, step), rng = symssm.load(EXAMPLES / f"{name}.toml"), CASES[name], np.random.default_rng(1)
    params = dict(zip(model.parameters, theta, strict=True))
    paths = {
        i: model.simulate(params, times=np.sort(rng.uniform(0, 20 * step, 20)) * (np.arange(20) > 0), seed=i)
        for i in range(3)
    }
    likelihood = model.likelihood(pd.concat(paths, names=["id", None]).reset_index(level=0), series="id")
    thetas = theta * rng.lognormal(0, 0.2, (2, 19, len(theta)))
    thetas[0, 3] = np.nan  # which must not harm the other lanes
    for arguments in (thetas, np.array([2, 0])), (thetas[0], None):
        found = likelihood.logliks(*arguments, order, among)
        for got, wanted in zip(found, Likelihood.logliks(likelihood, *arguments, order, among), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-8)
    assert np.flatnonzero(np.isinf(found.values)).tolist() == [3]
