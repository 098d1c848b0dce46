"""Nonlinear fits beside hand-written JAX, in processor time: a first fit, a warm one, and a long record.

python benchmarks/nonlinear_speed.py [--rows N] [--long N]

D is a stochastic Lotka-Volterra model, and F counts of a hidden Ornstein-Uhlenbeck process. JAX is given
start values, and symssm is not. The first fit compiles only if SYMSSM_CACHE_DIR is empty.
"""

import argparse
import functools
import time

import nonlinear_baselines as baselines
import numpy as np
import pandas as pd
from scipy import signal

import symssm


def model_of(lines, positive):
    table = "\n".join(f"{name} = {{ min = 0 }}" for name in positive)
    return symssm.loads(f"equations = {lines!r}\n[parameters]\n{table}")


D = model_of(
    [
        "dU = (alpha - beta*exp(V) - 0.05*exp(U))*dt + s1*dW1",
        "dV = (delta*exp(U) - gamma)*dt + s2*dW2",
        "U(0) ~ Normal(0.7, sqrt(0.1))",
        "V(0) ~ Normal(0.6, sqrt(0.1))",
        "prey ~ Normal(U, r)",
        "predator ~ Normal(V, r)",
    ],
    baselines.D_TRUTH,
)
F = model_of(["dX = -a*X*dt + b*dW", "y ~ Poisson(exp(m + X))"], baselines.F_TRUTH)
ROBUST = model_of(["dX = -a*X*dt + b*dW", "y ~ StudentT(nu, m + X, s)"], ["a", "b", "nu", "m", "s"])


def timed(fit):
    began = time.process_time()
    fit()
    return time.process_time() - began


def compare(name, baseline, fits, repeats=15):
    """The warm fits take turns, so that any other load on the machine falls on all alike."""
    fits = {"JAX": baseline} | fits
    firsts, *warm = ([timed(fit) for fit in fits.values()] for _ in range(1 + repeats))
    medians = np.median(warm, axis=0)
    for label, first, own in zip(fits, firsts, medians, strict=True):
        ratio = f", {medians[0] / own:.1f} times as fast" * (label != "JAX")
        print(f"{name}, {label}: first {first:.1f} s, warm {1000 * own:.1f} ms{ratio}", flush=True)


def gyroscope(rows):
    """A slow drift under far larger noise, with a shock."""
    rng = np.random.default_rng(1)
    rates = (
        1 + signal.lfilter([1e-3], [1, -0.9995], rng.standard_normal(rows)) + 0.3 * rng.standard_normal(rows)
    )
    rates[rows // 2 :][:20] += 100 * rng.standard_normal(20)
    return rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--long", type=int, default=10**6)
    options = parser.parse_args()
    (t, y), (times, counts) = baselines.d_data(1, options.rows), baselines.f_data(1, options.rows)
    d, f = (
        pd.DataFrame({"t": t, "prey": y[:, 0], "predator": y[:, 1]}),
        pd.DataFrame({"t": times, "y": counts}),
    )
    compare(
        "D",
        lambda: baselines.d_fit(t, y),
        {"ekf": lambda: D.fit(d, "ekf").stderr, "default": lambda: D.fit(d).stderr},
    )
    compare("F", lambda: baselines.f_fit(times, counts), {"default": lambda: F.fit(f).stderr})
    ROBUST.fit(gyroscope(30_000), dt=0.01)
    for rows in options.long // 10, options.long:
        seconds = timed(functools.partial(ROBUST.fit, gyroscope(rows), dt=0.01))
        print(f"Student's law, {rows:,} rows: {seconds:.2f} s")
