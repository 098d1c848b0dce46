"""A family defined wholly here, to show that the package needs no change for a new one."""

from dataclasses import replace

import numpy as np
import pytest
from common import model
from scipy.stats import norm

import symssm
from symssm.family import Family, Option, register
from symssm.inference.objective import INVALID, Evaluation
from symssm.likelihood import Likelihood


class WalkLikelihood(Likelihood):
    """A random walk with drift, seen at every `skip`th row."""

    method = "steps"

    def __init__(self, spec, data, fixed, skip=1):
        super().__init__(spec, data, fixed)
        self.moves, self.steps = np.diff(data.values[::skip, 0]), np.diff(data.times[::skip])
        self.nobs = len(self.moves)

    def evaluate(self, theta, order):
        (m, s), n = theta, self.nobs
        if not s > 0:
            return INVALID
        errors = self.moves - m * self.steps
        pull, squares, span = errors.sum(), (errors**2 / self.steps).sum(), self.steps.sum()
        across, along = (2 * pull / s, 3 * squares / s**2 - n) if order == 2 else (0, 2 * n)
        return Evaluation(
            norm.logpdf(errors, scale=s * np.sqrt(self.steps)).sum(),
            np.array([pull / s**2, squares / s**3 - n / s]),
            np.array([[span, across], [across, along]]) / s**2,
        )

    def guesses(self, known):
        yield self.complete({"m": 0.0, "s": 1.0, **known})


class Walks(Family):
    name, methods = "walk", ("steps",)
    options = {"skip": Option("steps", "N", "Use every Nth row.")}

    def likelihood(self, spec, data, method, fixed, **options):
        return WalkLikelihood(spec, data, fixed, **options)

    def simulate(self, spec, theta, times, step, x0, inputs, rng):
        steps = np.diff(times, prepend=times[0])
        return {"X": rng.normal(theta[0] * steps, theta[1] * np.sqrt(steps)).cumsum()}


register(Walks())
TRUTH = {"m": 0.5, "s": 2.0}
SPEC = model("dX = m*dt + s*dW; ratio = m/s", "[parameters]\nm = {}\ns = { min = 0 }").spec
WALK = symssm.Model.from_spec(replace(SPEC, family="walk"))
DATA = WALK.simulate(TRUTH, n=400, dt=0.25, seed=0)


def test_it_fits_summarises_and_profiles():
    fit, moves = WALK.fit(DATA), np.diff(DATA["X"])
    np.testing.assert_allclose(fit.params, [4 * moves.mean(), 2 * moves.std()], rtol=1e-5)
    assert fit.converged and fit.stderr["m"] == pytest.approx(fit.params["s"] / 10, rel=1e-4)
    assert "Walk model" in fit.summary() and "ratio" in fit.summary()
    profile = fit.profile("m", values=[0.0])
    assert profile["s"].item() == pytest.approx(2 * np.sqrt(np.mean(moves**2)), rel=1e-4)
    assert WALK.fit(DATA, method="steps", skip=2).nobs == 200
    assert WALK.check().identifiable is None
    with pytest.raises(symssm.ModelError, match="walk model does not offer residuals"):
        fit.residuals()


def test_it_is_saved(tmp_path):
    fit = WALK.fit(DATA)
    fit.save(tmp_path / "fit.json")
    assert symssm.load_fit(tmp_path / "fit.json").summary() == fit.summary()
    assert symssm.load_fit(tmp_path / "fit.json", DATA).likelihood.loglik(fit.params) == fit.loglik


def test_it_runs_in_a_study():
    table = symssm.study(WALK, TRUTH, n=100, dt=0.25, replications=200, seed=0, executor=1).summary()
    assert table["coverage"].between(0.9, 0.99).all()
