"""The cost of repeated fitting, beside one hand-written fit of workload A. Run it on an idle machine.

python benchmarks/studies.py [--replications 200] [--series 10000]
"""

import argparse
import runpy
import time
from pathlib import Path

import numpy as np
import pandas as pd
from baselines import a_data, a_fit
from threadpoolctl import threadpool_limits

import symssm

EXAMPLES = Path(__file__).parents[1] / "examples"
PAPER = runpy.run_path(str(EXAMPLES / "linear_paper.py"))
HIDDEN, NOISY = symssm.load(EXAMPLES / "hidden_ou.toml"), symssm.load(EXAMPLES / "noisy_ou.toml")


def seconds(call, *given, **options):
    began = time.perf_counter()
    call(*given, **options)
    return time.perf_counter() - began


def paper(replications, workers):
    """Seconds for a replication: a million steps simulated, and five fits."""
    design = {"n": 10**6, "dt": PAPER["STEP"], "x0": {"X": 0, "Y": 0}, "estimators": PAPER["ESTIMATORS"]}
    options = {**design, "executor": workers}
    symssm.study(HIDDEN, PAPER["TRUTH"], replications=40, seed=0, **options)  # starts and warms the workers
    return (
        seconds(symssm.study, HIDDEN, PAPER["TRUTH"], replications=replications, seed=1, **options)
        / replications
    )


def each(model, truth, dt, series, workers):
    """Seconds for a fit of 500 points."""
    (output,) = model.outputs
    values = np.concatenate([model.simulate(truth, n=499, dt=dt, seed=k)[output] for k in range(series)])
    frame = pd.DataFrame({"id": np.arange(series).repeat(500), output: values})
    model.fit_each(frame[: 500 * 50], series="id", dt=dt, executor=workers)
    return seconds(model.fit_each, frame, series="id", dt=dt, executor=workers) / series


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--series", type=int, default=10_000)
    options = parser.parse_args()
    with threadpool_limits(1):
        baseline = np.median([seconds(a_fit, a_data(seed)) for seed in range(5)])

    def show(name, cost, target=""):
        print(f"{name:44}{1e3 * cost:9.2f}{baseline / cost:12.1f}{target:>9}", flush=True)

    print(f"{'':44}{'ms':>9}{'a_fit / it':>12}{'target':>9}")
    show("a_fit", baseline)
    show("the paper's replication, one worker", one := paper(options.replications, 1), "8")
    show("the paper's replication, two workers", two := paper(options.replications, 2))
    noisy = {"a": 0.5, "b": 1, "s": 0.3}
    show("fit_each, 500 point measurements, one worker", each(NOISY, noisy, 0.25, options.series, 1), "200")
    show(
        "fit_each, 500 levels of A, one worker", each(HIDDEN, PAPER["TRUTH"], 0.05, options.series, 1), "200"
    )
    show(
        "fit_each, 500 levels of A, all cores",
        each(HIDDEN, PAPER["TRUTH"], 0.05, options.series, None),
        "200",
    )
    print(f"Two workers are {one / two:.2f} times as fast as one (target 1.7).")


if __name__ == "__main__":
    main()
