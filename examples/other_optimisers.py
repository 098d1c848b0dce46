"""A likelihood in other hands: scipy's optimiser, and emcee's sampler (pip install emcee)."""

from pathlib import Path

import emcee
import numpy as np
import pandas as pd
from scipy import optimize

import symssm

model = symssm.load(Path(__file__).with_name("noisy_ou.toml"))
data = model.simulate({"a": 0.5, "b": 1.0, "s": 0.3}, n=500, dt=0.25, seed=1)
likelihood, fit = model.likelihood(data), model.fit(data)

found = optimize.minimize(
    lambda theta: -likelihood.loglik(theta),
    x0=[1.0, 1.0, 0.5],
    jac=lambda theta: -likelihood.score(theta),
    hess=lambda theta: -likelihood.hessian(theta),
    bounds=optimize.Bounds(1e-6, np.inf, keep_feasible=True),
    method="trust-constr",
)

# loglik is -inf outside the parameters' bounds, so by itself it is a posterior under a flat prior.
walkers = np.random.default_rng(1).multivariate_normal(fit.params, fit.cov / 10, size=12)
sampler = emcee.EnsembleSampler(*walkers.shape, likelihood.loglik)
sampler.run_mcmc(emcee.State(walkers, random_state=np.random.RandomState(1).get_state()), 700)
draws = sampler.get_chain(discard=200, flat=True)

columns = {"symssm": fit.params, "scipy": found.x, "posterior mean": draws.mean(axis=0)}
print(pd.DataFrame({**columns, "stderr": fit.stderr, "posterior sd": draws.std(axis=0)}))
