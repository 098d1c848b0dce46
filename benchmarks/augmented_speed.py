"""Hidden fractional and flicker models: speed, and distance from a dense likelihood.

    python benchmarks/augmented_speed.py [--rows 100000] [dense] [growth] [sensor] [accuracy]

Times are those of one processor, with the code already compiled.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import sys
import time
import timeit
from pathlib import Path

import numpy as np
from scipy.linalg.lapack import dpotrf

import symssm

ROOT = Path(__file__).parents[1]
NOISY = symssm.loads('equations = ["dX = a*(m - X)*dt + s*dB", "y ~ Normal(X, r)"]\nhurst = "H"')
TRUTH = {"a": 0.05, "m": 1.5, "s": 1.0, "r": 0.5, "H": 0.3}


def seconds(function, repeat=1):
    return min(timeit.repeat(function, timer=time.process_time, number=1, repeat=repeat))


def fit_time(rows, seed=1, repeat=1):
    times = np.cumsum(np.random.default_rng(seed).exponential(1, rows) + 0.05)
    data = NOISY.simulate(TRUTH, times=times, seed=seed)[["t", "y"]]
    return seconds(lambda: NOISY.fit(data, time="t").converged or sys.exit("A fit failed."), repeat)


def dense(_):
    """A whole fit of 5,000 uneven rows, beside one factorisation in place."""
    matrix = np.full((5000, 5000), 0.5, order="F")
    np.fill_diagonal(matrix, 1.0)
    cholesky = seconds(lambda: dpotrf(matrix, lower=True, clean=False, overwrite_a=True))
    fits = [fit_time(5000, seed) for seed in range(1, 6)]
    print(f"Cholesky {cholesky:.2f} s; fits {np.round(fits, 2)} s; ratio {np.median(fits) / cholesky:.2f}")


def growth(rows):
    small, large = np.median([fit_time(10_000, seed) for seed in range(1, 4)]), fit_time(rows)
    print(f"A fit of 10,000 uneven rows {small:.2f} s, of {rows:,} {large:.1f} s: {large / small:.0f} times")


def sensor(rows):
    model = symssm.load(ROOT / "examples" / "gyroscope.toml")
    truth = {"Q": 1e-3, "N": 3e-3, "B": 1e-3, "K": 3e-5}
    rates = np.diff(model.simulate(truth, n=rows, dt=0.1, seed=1)["reading"]) / 0.1
    taken = seconds(lambda: model.fit(rates, dt=0.1, values="rate"), 2)
    print(f"A gyroscope with four noises, on {rows:,} even rows: {taken:.1f} s")


def accuracy(_):
    """The error of a log-likelihood on 2,000 uneven rows, by H."""
    sys.path.insert(0, str(ROOT / "tests"))
    from test_augmented import at, case

    for name in "point", "two states", "integrated", "exposures":
        errors = {}
        for hurst in 0.03, 0.3, 0.7, 0.98:
            model, frame, exact = case(name, hurst, 2000)
            errors[hurst] = f"{model.likelihood(frame, time='t').loglik(at(model, H=hurst)) - exact:.1e}"
        print(name, errors, flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (dense, growth, sensor, accuracy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(parts)}")
    parser.add_argument("--rows", type=int, default=100_000, help="for growth and sensor")
    given = parser.parse_args()
    fit_time(300)
    for name in given.names or parts:
        parts[name](given.rows)
