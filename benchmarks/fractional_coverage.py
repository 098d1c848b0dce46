"""Bias and coverage of the fractional estimators, and the paper's Theorem 2, in simulation.

The paths come from Heun's scheme in Lamperti coordinates, written out here, and not from symssm's
own simulation, which shares an idea with the default likelihood.

    python benchmarks/fractional_coverage.py [--runs 1000] [coverage] [coarse] [theorem] [hurst]
"""

import argparse

import numba
import numpy as np
import pandas as pd
from numpy.random import default_rng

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
TURNING = """
equations = '''
dx = (b*y - a*x)*dt + eps*dB1
dy = (-b*x - a*y)*dt + eps*dB2
'''
hurst = "H"
"""
WELLS = """
equations = "dX = (a*X - b*X^3)*dt + eps*dB"
hurst = "H"
"""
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
def turning(u):
    """The drift of x + i y, for a = 1 and b = 2."""
    return -(1 + 2j) * u


@numba.njit
def wells(x):
    return x - x**3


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
            kicks = eps * symssm.fgn(n * refine, hurst, step / refine, seed=default_rng((number, run)))
            x = np.sinh(heun(one_state, np.arcsinh(3), step / refine, kicks)[::refine])
            for name, (method, fixed) in estimators.items():
                fit = model.fit(x, method, fixed=fixed, dt=step)
                errors[name].append(standardised_errors(fit, {"k": 2, "m": 1}))
        for name, found in errors.items():
            z = pd.DataFrame(found)
            rows[hurst, horizon, n, eps, name] = [z.k.mean(), *(z.abs() < 1.96).mean()]
    return pd.DataFrame(rows, ["bias of k", "covers k", "covers m"]).T.rename_axis(["H", "T", "n", "eps", ""])


def coarse(runs, n=1000, refine=128):
    """Harder designs, with all parameters free and a tenth of the runs: b at the maximum and as reported."""
    designs = {  # the model, its drift, x0, b, H, the step, eps
        "turning, rough": (TURNING, turning, 0j, 2, 0.1, 0.1, 0.5),
        "wells, rough": (WELLS, wells, 1.0, 1, 0.15, 0.1, 0.8),
        "wells, long step": (WELLS, wells, 1.0, 1, 0.5, 0.3, 0.8),
        "wells, small noise": (WELLS, wells, 2.5, 1, 0.4, 0.03, 5e-4),
    }
    rows = {}
    for name, (text, drift, x0, b, hurst, step, eps) in designs.items():
        model, errors = symssm.loads(text), []
        for run in range(max(runs // 10, 2)):
            first, second = eps * symssm.fgn(n * refine, hurst, step / refine, paths=2, seed=default_rng(run))
            u = heun(drift, x0, step / refine, first + 1j * second if text is TURNING else first)[::refine]
            fit = model.fit({"X": u.real, "x": u.real, "y": u.imag}, dt=step)
            variances = np.diag(np.linalg.pinv(-fit.likelihood.hessian(fit.maximum)))
            plain = (fit.maximum["b"] - b) / np.sqrt(variances[model.parameters.index("b")])
            errors.append([plain, *standardised_errors(fit, {"b": b})])
        rows[name] = np.column_stack(
            [np.mean(errors, axis=0), np.mean(np.abs(errors) < 1.96, axis=0)]
        ).ravel()
    return pd.DataFrame(rows, ["maximum's bias", "covered", "estimate's bias", "covered"]).T


def theorem(runs, eps=0.01, n=4000, horizon=2, refine=4):
    """(estimate - truth) / eps against N(0, inverse Gamma_H), for the paper's estimator."""
    model, truth, step = symssm.loads(TWO_STATES), {"m": 1, "k": 2, "c": 1}, horizon / n
    information = model.information({**truth, "eps": eps}, n, step, x0=[1, -1], method="girsanov")
    gamma = information.loc[list(truth), list(truth)].to_numpy() * eps**2
    errors = []
    for run in range(runs):
        first, second = (
            symssm.fgn(n * refine, h, step / refine, seed=default_rng((run, i)))
            for i, h in enumerate([0.35, 0.45])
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
        fits = [
            model.fit(x, dt=1, values="increment")
            for x in symssm.fgn(2048, truth, paths=runs, seed=default_rng(1))
        ]
        misses, errors = np.array([(fit.params["H"] - truth, fit.stderr["H"]) for fit in fits]).T
        rows[truth] = [misses.mean(), misses.std(), np.mean(abs(misses) < 1.96 * errors)]
    return pd.DataFrame(rows, ["bias", "sd", "covered"]).T.rename_axis("H")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (coverage, coarse, theorem, hurst)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=list(studies), help=", ".join(studies))
    parser.add_argument("--runs", type=int, default=20, help="1000 gives the tables in the manual")
    options = parser.parse_args()
    for name in options.studies:
        print(studies[name].__doc__, studies[name](options.runs).round(4).to_string(), "", sep="\n")
