"""How often a default fit of a nonlinear model reaches the highest maximum known, in random units.

python benchmarks/nonlinear_reliability.py [--fits N] [NAME ...]

The highest known is the better of that fit and one that starts at the truth. Parameters are drawn around the
values below, and the units of time and of each output over twelve orders of magnitude. Only the search is
judged, so both fits stop at the Gaussian filter's maximum.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import symssm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from dense_nonlinear import model_of  # noqa: E402

# The equations; each parameter's usual value and its powers of the units of t, y and z; the rows; the step.
MODELS = {
    "predators": (
        "du = (a - b*v)*u*dt; dv = (d*u - c)*v*dt; u(0) = u0; v(0) = v0; "
        "y ~ LogNormal(log(u), s); z ~ LogNormal(log(v), s)",
        "a .6 -1 0 0, b .03 -1 0 -1, d .02 -1 -1 0, c .8 -1 0 0, u0 30 0 1 0, v0 8 0 0 1, s .15 0 0 0",
        50, 0.7,
    ),
    "noisy predators": (
        "dU = (a - b*exp(V))*dt + q*dW1; dV = (d*exp(U) - c)*dt + q*dW2; "
        "y ~ LogNormal(U, s); z ~ LogNormal(V, s)",
        "a .6 -1 0 0, b .6 -1 0 -1, d .8 -1 -1 0, c .8 -1 0 0, q .08 -.5 0 0, s .15 0 0 0", 200, 0.4,
    ),
    "epidemic": (
        "dS = -b*S*I/5000*dt; dI = (b*S*I/5000 - g*I)*dt; S(0) = 5000; I(0) = i0; n ~ NegativeBinomial(I, k)",
        "b .8 -1 0 0, g .2 -1 0 0, i0 5 0 0 0, k 20 0 0 0", 50, 1.0,
    ),
    "logistic": (
        "dN = r*N*(1 - N/K)*dt + q*N*dW; N(0) = n0; y ~ Normal(N, s)",
        "r .5 -1 0 0, K 10 0 1 0, q .12 -.5 0 0, n0 1 0 1 0, s .5 0 1 0", 200, 0.3,
    ),
    "well": (
        "dX = (a*X - c*X^3)*dt + q*dW; y ~ Normal(X, s)",
        "a 1 -1 0 0, c 1 -1 -2 0, q .7 -.5 1 0, s .3 0 1 0", 800, 0.15,
    ),
    "oscillator": (
        "dX = V*dt; dV = (m*(1 - (X/w)^2)*V - k*X)*dt + q*dW; y ~ Normal(X, s)",
        "m 1 -1 0 0, w 1 0 1 0, k 1 -2 0 0, q .4 -1.5 1 0, s .2 0 1 0", 400, 0.2,
    ),
    "elimination": (
        "dA = -k*A*dt; dC = (k*A - v*C/(K + C))*dt; A(0) = a0; C(0) = 0; y ~ Normal(C, s)",
        "k 1.2 -1 0 0, v 1.5 -1 1 0, K 2 0 1 0, a0 10 0 1 0, s .1 0 1 0", 50, 0.3,
    ),
    "volatility": (
        "dX = -a*X*dt + q*dW; y ~ StudentT(nu, 0, s*exp(X/2))",
        "a .05 -1 0 0, q .3 -.5 0 0, nu 6 0 0 0, s 1 0 1 0", 1200, 1.0,
    ),
    "outliers": (
        "dX = a*(m - X)*dt + q*dW; y ~ StudentT(nu, X, s)",
        "a .3 -1 0 0, m 50 0 1 0, q .6 -.5 1 0, nu 3 0 0 0, s .4 0 1 0", 500, 0.4,
    ),
    "counts": (
        "dX = -a*X*dt + q*dW; n ~ Poisson(m*exp(X))",
        "a .3 -1 0 0, q .6 -.5 0 0, m 8 0 0 0", 400, 0.5,
    ),
}  # fmt: skip
STARTS = {"noisy predators": [0.5, -0.3], "oscillator": [1, 0], "well": [1]}


def shortfall(name, rng):
    lines, table, rows, step = MODELS[name]
    names, numbers = zip(*((each.split()[0], each.split()[1:]) for each in table.split(", ")), strict=True)
    model, numbers, units = (
        model_of(lines, " ".join(names)),
        np.array(numbers, float),
        10 ** rng.uniform(-6, 6, 3),
    )
    usual = numbers[:, 0] * rng.lognormal(0, 0.3, len(names))
    data = model.simulate(dict(zip(names, usual, strict=True)), rows, step, x0=STARTS.get(name), seed=rng)
    for column, unit in zip("tyz", units, strict=True):
        data[column] = data.get(column, 0) * unit
    truth = dict(zip(names, usual * np.prod(units ** numbers[:, 1:], axis=1), strict=True))
    likelihood, found = model.likelihood(data), []
    for start in {}, truth:
        try:
            found.append(likelihood.maximum(start, restarts=not start).value)
        except symssm.DataError:
            found.append(-np.inf)
    return max(found) - found[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--fits", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options, reached = parser.parse_args(), []
    for name in options.names:
        began, rng = time.process_time(), np.random.default_rng(options.seed)
        gaps = np.array([shortfall(name, rng) for _ in range(options.fits // len(options.names))])
        reached += [*(gaps < 0.01)]
        seconds = (time.process_time() - began) / len(gaps)
        print(f"{name:16} {np.sum(gaps < 0.01)} of {len(gaps)}, {seconds:.2f} s each", flush=True)
    print(f"{np.mean(reached):.1%} of {len(reached)} fits are within 0.01 of the highest maximum known")
