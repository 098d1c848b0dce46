"""Workloads A, B and C: symssm beside a tuned JAX scan and a fit written with scipy or statsmodels.

    python benchmarks/workloads.py [A] [B] [C] [--records 5]

Times are processor seconds on one thread, the median over new records, and include the standard errors.
symssm gets no start values. Its cache starts empty, unless SYMSSM_CACHE_DIR names one, so the first workload
also compiles the shared routines. "apart" is the largest difference in the estimates, in standard errors.
"""

import os

os.environ.update(SYMSSM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", SYMSSM_QUIET="1")

import argparse
import statistics
import tempfile
import time

import baselines as b
import jax_baselines

import symssm

# The model, its truth, a record for a seed, that record as arguments of `fit`, and the plainer baseline.
WORKLOADS = {
    "A": (b.A_MODEL, b.A_TRUTH, lambda seed: [b.a_data(seed)], lambda y: {"data": y, "dt": 1e-4}, b.a_fit),
    "B": (b.B_MODEL, b.B_TRUTH, b.b_data, lambda t, y: {"data": y, "time": t}, b.b_fit),
    "C": (b.C_MODEL, b.C_TRUTH, lambda seed: [b.c_data(seed)], lambda x: {"data": x, "dt": 0.05}, b.c_fit),
}
PLAIN = {"A": "scipy's lfilter", "B": "statsmodels", "C": "scipy's Levinson"}
PATIENCE = 10  # seconds, after which a fit is given no more records


def timed(fit, records):
    """The median time, and the results."""
    times, results = [], []
    for record in records:
        began = time.process_time()
        results.append(fit(*record))
        times.append(time.process_time() - began)
        if sum(times) > PATIENCE:
            break
    return statistics.median(times), results


def compare(name, count):
    text, truth, make, arguments, plain = WORKLOADS[name]
    model, (first, *records) = symssm.loads(text), [make(seed) for seed in range(count + 1)]

    def ours(*record):
        fit = model.fit(**arguments(*record))
        assert fit.converged
        return fit.params, fit.stderr

    cold, (seconds, estimates) = timed(ours, [first])[0], timed(ours, records)
    print(f"{name}  {'symssm':18}{seconds:9.4f} s{'':26}compiling {cold - seconds:.1f} s", flush=True)
    tuned = jax_baselines.Fitter(*jax_baselines.WORKLOADS[name], *first)
    for label, fit in (f"JAX, {tuned.mode}", tuned), (PLAIN[name], plain):
        theirs, results = timed(fit, records)
        apart = max(
            (abs(x[list(truth)] - y) / error).max()
            for (x, _), (y, error) in zip(estimates, results, strict=False)
        )
        compiling = f"  compiling {tuned.compiling:.1f} s" * (fit is tuned)
        print(
            f"   {label:18}{theirs:9.4f} s{theirs / seconds:10.1f}x  apart {apart:5.2f}{compiling}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), metavar="A|B|C")
    parser.add_argument("--records", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("SYMSSM_CACHE_DIR", folder)
        for name in options.names:
            compare(name, options.records)
