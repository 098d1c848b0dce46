"""A population fit beside hand-written JAX, in processor time, and its time and memory as the panel grows.

python benchmarks/population_speed.py [--subjects N] [--large N] [--no-jax]

Workload E is an oral dose with three log-normal effects. JAX is given start values and the curve's closed
form, and uses Laplace's approximation. symssm is given the differential equations alone.
"""

import argparse
import resource
import time

import numpy as np
from population_trials import ORAL, fitted, oral_trial


def seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def compare(subjects, repeats=5):
    """In turns, so that a busy machine slows both alike."""
    from population_baselines import e_fit

    for seed in 1, 2, 3:
        data = oral_trial(seed, subjects)
        works = lambda: e_fit(*data), lambda: fitted(ORAL, *data).stderr  # noqa: B023
        first, *rest = ([*map(seconds, works)] for _ in range(1 + repeats))
        (jax, own), fit = np.median(rest, axis=0), fitted(ORAL, *data)
        print(
            f"E, seed {seed}: JAX {1000 * jax:.0f} ms, symssm {1000 * own:.0f} ms, {jax / own:.1f} times as "
            f"fast. First fits {first[0]:.1f} s and {first[1]:.1f} s. Log-likelihoods {e_fit(*data)[2]:.3f} "
            f"(Laplace) and {fit.loglik:.3f} (within {fit.loglik_error:.3f}).",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=200)
    parser.add_argument("--large", type=int, default=10_000)
    parser.add_argument("--no-jax", action="store_true")
    options = parser.parse_args()
    fitted(ORAL, *oral_trial(0))
    for subjects in options.large // 10, options.large:  # before JAX, whose memory would count too
        data = oral_trial(1, subjects)
        spent = seconds(lambda: fitted(ORAL, *data).stderr)  # noqa: B023
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{subjects:,} subjects: {spent:.2f} s, and the process has used at most {peak:.2f} GB",
            flush=True,
        )
    if not options.no_jax:
        compare(options.subjects)
