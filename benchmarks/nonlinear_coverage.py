"""The default fit of nonlinear models: its distance from the exact maximum, and its intervals' coverage.

python benchmarks/nonlinear_coverage.py [--replications N] [--exact N] [--rows N] [--intervals auto|wald]
    [NAME ...]

The data come from finely stepped paths, and the exact maximum from a spectral solution of the Fokker-Planck
equation, neither of which uses symssm. `bias` is the largest mean distance from that maximum in standard
errors, and `spread` the largest ratio of the estimates' sd to its own, both over the first `--exact` runs.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import symssm

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from dense_nonlinear import DESIGNS, heun, model_of  # noqa: E402


def predators(rng, count):
    truth = {"alpha": 0.6, "beta": 0.03, "delta": 0.02, "gamma": 0.8, "s1": 0.08, "s2": 0.1, "r": 0.15}
    times, start = np.arange(200) / 2, np.tile(np.log([30, 8]), (count, 1))
    logs = heun(
        lambda x: np.exp(x[:, ::-1]) * [-0.03, 0.02] + [0.6, -0.8],
        lambda x: np.array([0.08, 0.1]),
        start,
        times,
        rng,
    )
    seen = np.exp(logs + 0.15 * rng.standard_normal(logs.shape)).swapaxes(0, 1)
    tables = [pd.DataFrame({"t": times, "prey": each[:, 0], "predator": each[:, 1]}) for each in seen]
    return symssm.load(ROOT / "examples" / "predator_prey.toml"), truth, tables


def epidemic(rng, count, refine=400):
    truth = {"beta": 0.5, "gamma": 0.2, "q": 0.2, "I0": 40, "share": 0.25}
    susceptible, infectious, cases = np.full(count, 19960.0), np.full(count, 40.0), []
    for _ in range(70):
        cases.append(rng.poisson(0.25 * infectious))
        for normal in rng.standard_normal((refine, count)):
            new = 0.5 * susceptible * infectious / 20000 * (1 / refine + 0.2 * normal / refine**0.5)
            susceptible, infectious = susceptible - new, infectious + new - 0.2 * infectious / refine
    tables = [pd.DataFrame({"t": np.arange(70), "cases": each}) for each in np.transpose(cases)]
    return symssm.load(ROOT / "examples" / "epidemic.toml"), truth, tables


def heston(rng, count, refine=40):
    truth, step = {"k": 5.0, "v": 0.04, "xi": 0.4, "m": 0.05, "rho": -0.6}, 1 / 252 / refine
    price, variance, path = np.zeros(count), np.full(count, 0.04), []
    for _ in range(2520):
        path.append([price, variance])
        for own, shared in rng.standard_normal((refine, 2, count)) * step**0.5:
            price = price + (0.05 - variance / 2) * step + np.sqrt(variance) * (0.8 * own - 0.6 * shared)
            variance = abs(variance + 5 * (0.04 - variance) * step + 0.4 * np.sqrt(variance) * shared)
    lines = "dS = (m - V/2)*dt + sqrt(V)*(rho*dW2 + sqrt(1 - rho^2)*dW1); dV = k*(v - V)*dt + xi*sqrt(V)*dW2"
    tables = [
        pd.DataFrame({"t": np.arange(2520) / 252, "S": s, "V": v}) for s, v in np.transpose(path, (2, 1, 0))
    ]
    return model_of(lines, "k v xi", "m rho"), truth, tables


OTHERS = {each.__name__: each for each in (predators, epidemic, heston)}


def exact_maximum(design, fit, data):
    """One Newton step from the fit, on differences of the exact log-likelihood."""
    nudges = np.diag(fit.stderr) / 20
    score = [
        (design.loglik(fit.params + h, data) - design.loglik(fit.params - h, data)) / (2 * h.sum())
        for h in nudges
    ]
    return fit.params + fit.cov @ score


def measure(name, replications, compared, rows, intervals):
    if design := DESIGNS.get(name):
        model, truth, tables = design.model, design.truth, design.data(1, rows, replications)
    else:
        model, truth, tables = OTHERS[name](np.random.default_rng(1), replications)
    model.fit(tables[0])
    began, truth = time.process_time(), pd.Series(truth)
    fits = [model.fit(each) for each in tables]
    seconds = (time.process_time() - began) / replications
    ends = [fit.conf_int(method=intervals) for fit in fits]
    in_all = (time.process_time() - began) / replications
    covered = pd.DataFrame(
        [(each["lower"] <= truth[each.index]) & (truth[each.index] <= each["upper"]) for each in ends]
    )
    shares = covered.mean()
    each = ", ".join(f"{parameter} {share:.3f}" for parameter, share in shares.items())
    line = f"{name:12} {replications} runs, coverage {shares.mean():.3f} ({each})"
    mended = np.mean([fit.method == "grid" or not fit.params.equals(fit.maximum) for fit in fits])
    if design and compared:
        fits, tables = fits[:compared], tables[:compared]
        own = pd.DataFrame([fit.params for fit in fits])
        exact = pd.DataFrame(
            [exact_maximum(design, *each) for each in zip(fits, tables, strict=True)], own.index
        )
        bias = abs(((own - exact) / np.array([fit.stderr for fit in fits])).mean()).max()
        line += f", bias {bias:.2f}, spread {(own.std() / exact.std()).max():.2f}"
    print(f"{line}, {mended:.0%} corrected, {seconds:.2f} s a fit, {in_all:.2f} s with intervals", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*DESIGNS, *OTHERS])
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--exact", type=int, default=40)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--intervals", default="auto")
    options = parser.parse_args()
    for name in options.names:
        measure(name, options.replications, options.exact, options.rows, options.intervals)
