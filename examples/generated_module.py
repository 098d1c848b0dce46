"""Declare a model with sympy, check it, generate its module, import that, and hand it to scipy."""

import importlib
import sys
import tempfile

import numpy as np
import sympy
from scipy import optimize

import symssm

a, b, s = sympy.symbols("a b s", positive=True)
model = symssm.LinearModel(a, b, 1, s, observation="point")  # dX = -a X dt + b dW, and Y = X + s * noise
print(model.check())
data = model.simulate({"a": 0.5, "b": 1.0, "s": 0.3}, n=500, dt=0.25, seed=1)

with tempfile.TemporaryDirectory() as folder:  # in a project of your own, one that you keep
    path = model.generate(folder)
    sys.path.insert(0, folder)
    module = importlib.import_module(path.stem)
    sys.path.remove(folder)

found = optimize.minimize(
    lambda theta: -module.loglik(theta, data),
    x0=[1.0, 1.0, 0.5],
    jac=lambda theta: -module.score(theta, data),
    hess=lambda theta: -module.hessian(theta, data),
    bounds=optimize.Bounds(1e-6, np.inf, keep_feasible=True),
    method="trust-constr",
)
errors = np.sqrt(np.diag(np.linalg.inv(-module.hessian(found.x, data))))
for name, estimate, error in zip(module.PARAMETERS, found.x, errors, strict=True):
    print(f"{name} = {estimate:.3f} ± {error:.3f}")
