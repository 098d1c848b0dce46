"""Workload G: effective draws in a processor second, on one thread, beside NumPyro.

    python benchmarks/sampling_speed.py [--rows N] [--records N]

Each draws 4 chains of 1,000. A time covers everything from the data to the draws, and the effective size is
the smallest bulk one of the three parameters. Figures are medians over new records. NumPyro is given start
values, and symssm is not. "apart" is the largest difference in the posterior means, in standard deviations.
"""

import os

os.environ.update(SYMSSM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", SYMSSM_QUIET="1")

import argparse
import time

import numpy as np
from arviz_stats.base import array_stats
from sampling_baselines import G_TRUTH, g_data, g_sample

import symssm

MODEL = symssm.loads("""
equations = ["dX = -a*X*dt + b*dW", "y ~ Normal(X, r)"]
parameters = { a = { min = 0 }, b = { min = 0 }, r = { min = 0 } }
priors = { a = "LogNormal(0, 1)", b = "LogNormal(0, 1)", r = "LogNormal(0, 1)" }
""")


def ours(t, y, seed):
    return MODEL.sample(y, time=t, seed=seed, executor=1).draws[list(G_TRUTH)].to_numpy().reshape(4, -1, 3)


def measured(sample, record, seed):
    began = time.process_time()
    draws = sample(*record, seed)
    seconds = time.process_time() - began
    return seconds, array_stats.ess(draws, 0, 1).min(), draws.mean((0, 1)), draws.std((0, 1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--records", type=int, default=7)
    options = parser.parse_args()
    samplers, rates = {"symssm": ours, "NumPyro": g_sample}, []
    records = [g_data(seed, options.rows) for seed in range(options.records + 1)]
    runs = [
        [measured(each, record, seed) for each in samplers.values()] for seed, record in enumerate(records)
    ]
    for name, (first, *warm) in zip(samplers, zip(*runs, strict=True), strict=True):
        seconds, sizes = np.array([run[:2] for run in warm]).T
        rates.append(np.median(sizes / seconds))
        print(
            f"{name:8} first {first[0]:5.1f} s, warm {1000 * np.median(seconds):5.0f} ms, "
            f"effective size {np.median(sizes):5.0f}, {rates[-1]:7,.0f} a second"
        )
    apart = max((abs(one[2] - other[2]) / other[3]).max() for one, other in runs)
    print(f"{rates[0] / rates[1]:.1f} times as many, apart {apart:.2f}")
