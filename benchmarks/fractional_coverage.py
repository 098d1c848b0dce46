"""Bias and coverage of the fractional estimators, and the paper's Theorem 2, in simulation.

The paths come from Heun's scheme in Lamperti coordinates, written out here, and not from symssm's
own simulation, which shares an idea with the default likelihood.

    python benchmarks/fractional_coverage.py [--runs 1000] [coverage] [theorem] [hurst]
"""

import argparse

import numba
import numpy as np
import pandas as pd

import symssm

ONE_STATE = """
equations = "dX = (m - k*X)*dt + eps*sqrt(1 + X^2)*dB"
hurst = "H"
"""
TWO_STATES = '''
equations = """
dx = (m - k*x + y)*dt + eps*sqrt(1 + x^2)*dB1
dy = -c*x*dt + eps*2*x*sqrt(1 + x^2)*dB1 + eps*dB2
"""
hurst = { dB1 = 0.35, dB2 = 0.45 }
'''
NO_DRIFT = """
equations = "dX = eps*dB"
hurst = "H"
"""
DESIGNS = [  # H, T, n, eps
    (0.4, 2, 500, 0.01),
    (0.4, 2, 500, 0.001),
    (0.4, 100, 1000, 0.5),
    (0.7, 100, 1000, 0.5),
    (0.1, 100, 1000, 0.5),
]


@numba.njit
def one_state(u):
    """The drift of u = asinh(X), for m = 1 and k = 2."""
    return (1 - 2 * np.sinh(u)) / np.cosh(u)


@numba.njit
def two_states(u):
    """The drift of asinh(x) + i (y - x²), for m = 1, k = 2 and c = 1."""
    x = np.sinh(u.real)
    drift = 1 - 2 * x + u.imag + x * x
    return drift / np.cosh(u.real) + 1j * (-x - 2 * x * drift)


@numba.njit
def heun(drift, start, step, kicks):
    path = np.full(len(kicks) + 1, start)
    for i, kick in enumerate(kicks):
        slope = drift(path[i])
        path[i + 1] = path[i] + kick + step * (slope + drift(path[i] + step * slope + kick)) / 2
    return path


def standardised_errors(fit, truth):
    return (fit.params[list(truth)] - pd.Series(truth)) / fit.stderr[list(truth)]


def coverage(runs):
    """The bias of k in standard errors, and the coverage of the 95% intervals of k and m."""
    model, rows = symssm.loads(ONE_STATE), {}
    for number, (hurst, horizon, n, eps) in enumerate(DESIGNS):
        step, refine = horizon / n, 8 if horizon == 2 else 64
        known = {"H": hurst, "eps": eps}
        estimators = {name: (name, known) for name in ("girsanov", "trapezoid")}
        estimators |= {"default": (None, known), "default, H and eps free": (None, {})}
        errors = {name: [] for name in estimators}
        for run in range(runs):
            kicks = eps * symssm.fgn(n * refine, hurst, step / refine, seed=(number, run))
            x = np.sinh(heun(one_state, np.arcsinh(3), step / refine, kicks)[::refine])
            for name, (method, fixed) in estimators.items():
                fit = model.fit(x, method, fixed=fixed, dt=step)
                errors[name].append(standardised_errors(fit, {"k": 2, "m": 1}))
        for name, found in errors.items():
            z = pd.DataFrame(found)
            rows[hurst, horizon, n, eps, name] = [z.k.mean(), *(z.abs() < 1.96).mean()]
    return pd.DataFrame(rows, ["bias of k", "covers k", "covers m"]).T.rename_axis(["H", "T", "n", "eps", ""])


def theorem(runs, eps=0.01, n=4000, horizon=2, refine=4):
    """(estimate - truth) / eps against N(0, inverse Gamma_H), for the paper's estimator."""
    model, truth, step = symssm.loads(TWO_STATES), {"m": 1, "k": 2, "c": 1}, horizon / n
    information = model.information({**truth, "eps": eps}, n, step, x0=[1, -1], method="girsanov")
    gamma = information.loc[list(truth), list(truth)].to_numpy() * eps**2
    errors = []
    for run in range(runs):
        first, second = (
            symssm.fgn(n * refine, h, step / refine, seed=(run, i)) for i, h in enumerate([0.35, 0.45])
        )
        u = heun(two_states, np.arcsinh(1) - 2j, step / refine, eps * (first + 1j * second))[::refine]
        x = np.sinh(u.real)
        fit = model.fit({"x": x, "y": u.imag + x * x}, "girsanov", fixed={"eps": eps}, dt=step)
        errors.append((fit.params[list(truth)] - pd.Series(truth)) / eps)
    errors, predicted = pd.DataFrame(errors), np.sqrt(np.diag(np.linalg.inv(gamma)))
    distances = np.einsum("ri,ij,rj->r", errors, gamma, errors)
    table = {"mean": errors.mean(), "sd": errors.std(), "predicted sd": predicted}
    table["covered"] = (errors.abs() < 1.96 * predicted).mean()
    table["in 95% ellipsoid"] = np.mean(distances < 7.8147)
    return pd.DataFrame(table)


def hurst(runs):
    """The Hurst index of 2,048 steps of fractional Brownian motion."""
    model, rows = symssm.loads(NO_DRIFT), {}
    for truth in 0.1, 0.5, 0.9:
        fits = [model.fit(x, dt=1, values="increment") for x in symssm.fgn(2048, truth, paths=runs, seed=1)]
        misses, errors = np.array([(fit.params["H"] - truth, fit.stderr["H"]) for fit in fits]).T
        rows[truth] = [misses.mean(), misses.std(), np.mean(abs(misses) < 1.96 * errors)]
    return pd.DataFrame(rows, ["bias", "sd", "covered"]).T.rename_axis("H")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (coverage, theorem, hurst)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=list(studies), help=", ".join(studies))
    parser.add_argument("--runs", type=int, default=200, help="1000 gives the tables in the manual")
    options = parser.parse_args()
    for name in options.studies:
        print(studies[name].__doc__, studies[name](options.runs).round(4).to_string(), "", sep="\n")
