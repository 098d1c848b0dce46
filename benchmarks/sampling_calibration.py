"""Simulation-based calibration of `sample`, for a model of each family.

    python benchmarks/sampling_calibration.py [--replications N] [--fits] [NAME ...]

Each replication draws parameters from the priors and data from the model, neither by symssm, and ranks each
true value among 99 posterior draws. If the sampler and the likelihood are right, the ranks are uniform. "p"
is that of a chi-square test on ten bins, and "90%" the share of truths between the 5th and the 95th draw.
With --fits it is the share within a fit's default 90% intervals instead, which should be the same.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", SYMSSM_QUIET="1")

import argparse
import time

import numpy as np
import pandas as pd
from scipy import linalg, signal, stats

import symssm

DRAWS, THIN = 99, 3


def ou(rng, times, a, b):
    lags = abs(times - times[:, None])
    return b / np.sqrt(2 * a) * np.linalg.cholesky(np.exp(-a * lags)) @ rng.standard_normal(len(times))


def fractional_ou(rng, rows, a, hurst, scale, refine=16):
    """From 0, at steps of 1/2, by the midpoint rule on finer steps."""
    k, h = np.arange(rows * refine), 0.5 / refine
    covariance = (abs(k + 1.0) ** (2 * hurst) + abs(k - 1.0) ** (2 * hurst)) / 2 - k ** (2 * hurst)
    noise = np.linalg.cholesky(linalg.toeplitz(covariance)) @ rng.standard_normal(len(k)) * scale * h**hurst
    path = signal.lfilter([np.exp(-a * h / 2)], [1, -np.exp(-a * h)], noise)
    return np.append(0, path[refine - 1 :: refine])


def linear(rng, a, b, s):
    times = np.cumsum(rng.uniform(0.1, 0.9, 40))
    return {"t": times, "y": ou(rng, times, a, b) + s * rng.standard_normal(40)}


def fractional(rng, a, H, eps):
    return {"t": np.arange(41) / 2, "X": fractional_ou(rng, 40, a, H, eps)}


def hidden(rng, a, H, b, s):
    return {"t": np.arange(31) / 2, "y": fractional_ou(rng, 30, a, H, b) + s * rng.standard_normal(31)}


def growth(rng, r, K, s):
    times = np.arange(12.0)
    return {"t": times, "y": K / (1 + (K - 1) * np.exp(-r * times)) * np.exp(s * rng.standard_normal(12))}


def counts(rng, a, b, m):
    times = np.arange(30.0)
    return {"t": times, "y": rng.poisson(np.exp(m + ou(rng, times, a, b)))}


def population(rng, m, w, s):
    times, rates = np.array([0, 0.5, 1, 2, 4]), np.exp(m + w * rng.standard_normal((8, 1)))
    seen = np.exp(-rates * times) + s * rng.standard_normal((8, 5))
    return {"id": np.repeat(range(8), 5), "t": np.tile(times, 8), "y": seen.ravel()}


def log_normal(median, sd):
    return f"LogNormal(log({median}), {sd})", stats.lognorm(sd, scale=median)


def normal(mean, sd):
    return f"Normal({mean}, {sd})", stats.norm(mean, sd)


RATE, SIZE, SMALL = log_normal(0.5, 0.7), log_normal(0.7, 0.4), log_normal(0.2, 0.7)
HURST = "Beta(5, 4)", stats.beta(5, 4)
# The equations, the rest of the model file, and each parameter's prior as text and in scipy.
MODELS = {
    linear: ("dX = -a*X*dt + b*dW; y ~ Normal(X, s)", "", {"a": RATE, "b": SIZE, "s": SMALL}),
    fractional: ("dX = -a*X*dt + eps*dB", 'hurst = "H"', {"a": RATE, "H": HURST, "eps": SIZE}),
    hidden: (
        "dX = -a*X*dt + b*dB; X(0) = 0; y ~ Normal(X, s)",
        'hurst = "H"',
        {"a": RATE, "H": HURST, "b": SIZE, "s": SMALL},
    ),
    growth: (
        "dX = r*X*(1 - X/K)*dt; X(0) = 1; y ~ LogNormal(log(X), s)",
        "",
        {"r": SIZE, "K": ("Gamma(4, 0.1)", stats.gamma(4, scale=10)), "s": SMALL},
    ),
    counts: ("dX = -a*X*dt + b*dW; y ~ Poisson(exp(m + X))", "", {"a": RATE, "b": SIZE, "m": normal(1, 0.5)}),
    population: (
        "dX = -k*X*dt; X(0) = 1; k ~ LogNormal(m, w); y ~ Normal(X, s)",
        'random = ["k"]',
        {"m": normal(-0.5, 0.5), "w": log_normal(0.4, 0.5), "s": log_normal(0.1, 0.4)},
    ),
}


def calibrate(simulate, replications, fits):
    equations, rest, priors = MODELS[simulate]
    bounds = "\n".join(
        f"{name} = {{ {'min = 0' * bool(law.support()[0] == 0)} }}" for name, (_, law) in priors.items()
    )
    model = symssm.loads(f"equations = {equations.split('; ')}\n{rest}\n[parameters]\n{bounds}")
    texts, rows, began = {name: text for name, (text, _) in priors.items()}, [], time.process_time()
    for seed in range(replications):
        rng = np.random.default_rng(seed)
        truth = pd.Series({name: law.rvs(random_state=rng) for name, (_, law) in priors.items()})
        data = pd.DataFrame(simulate(rng, **truth))
        options = {"series": "id"} if "id" in data else {}
        if fits:
            ends = model.fit(data, priors=texts, **options).conf_int(0.9)
            rows.append((ends["lower"] <= truth) & (truth <= ends["upper"]))
        else:
            draws = model.sample(data, texts, DRAWS * THIN, 1, seed, executor=1, **options).draws
            rows.append((draws[truth.index].iloc[::THIN] < truth).sum())
        if len(rows) % 50 == 0 or len(rows) == replications:
            report(simulate.__name__, rows, fits, (time.process_time() - began) / len(rows))


def report(title, rows, fits, pace):
    cells = []
    for name, column in pd.DataFrame(rows).items():
        p = "" if fits else f"p {stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue:.3f}, "
        cells.append(f"{name}: {p}90% {(column if fits else column.between(5, 94)).mean():.3f}")
    print(f"{title:11}{len(rows)} runs of {pace:.2f} s   {'   '.join(cells)}", flush=True)


if __name__ == "__main__":
    known = {each.__name__: each for each in MODELS}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(known), metavar="|".join(known))
    parser.add_argument("--replications", type=int, default=50)
    parser.add_argument("--fits", action="store_true")
    options = parser.parse_args()
    for name in options.names:
        calibrate(known[name], options.replications, options.fits)
