"""How often default 95% intervals hold the Hurst index of a hidden fractional Ornstein-Uhlenbeck process.

    python benchmarks/augmented_coverage.py [--runs 20] [--days 2000] [DESIGN ...]

The data owe nothing to the comb. They come from exact fractional Gaussian noise on a fine grid.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import symssm

FINE, RATE, SETTLING = 128, 0.02, 300  # points in a day; the decay in a day; days that are thrown away
# Each design's measurement, Hurst index, noise, and whether it has weekends.
DESIGNS = {
    "noise": ("y ~ Normal(X, r)", 0.3, 1.0, False),
    "averages": ("y ~ Normal(average(X, 1), 0)", 0.1, 0.0, False),
    "trading": ("y ~ Normal(average(X, 1), r)", 0.3, 0.5, True),
}


def record(design, days, seed):
    line, hurst, noise, weekends = DESIGNS[design]
    kicks = symssm.fgn((days + SETTLING) * FINE, hurst, seed=seed) * FINE**-hurst
    path = lfilter([np.exp(-RATE / FINE / 2)], [1, -np.exp(-RATE / FINE)], kicks).reshape(-1, FINE)[SETTLING:]
    values = path.mean(axis=1) if "average" in line else path[:, -1]
    errors = noise * np.random.default_rng([seed, 1]).standard_normal(days)
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=days), "y": 3 + values + errors})
    return frame[frame["date"].dt.day_of_week < 5] if weekends else frame


def trial(design, days, seed):
    """The estimate, whether the interval holds the truth, and its width."""
    line, hurst, *_ = DESIGNS[design]
    model = symssm.loads(f'equations = ["dX = a*(m - X)*dt + s*dB", "{line}"]\nhurst = "H"')
    fit = model.fit(record(design, days, seed), time="date", time_unit="D")
    lower, upper = fit.conf_int(names=["H"]).loc["H"]
    return fit.params["H"], lower <= hurst <= upper, upper - lower


def coverage(designs, runs, days):
    found = {design: [] for design in designs}
    for run in range(1, runs + 1):
        for design, trials in found.items():
            trials.append(trial(design, days, run))
            if run % 25 == 0 or run == runs:
                mean, covered, width = np.mean(trials, axis=0)
                estimate = f"mean estimate {mean:.3f} for {DESIGNS[design][1]}, mean width {width:.3f}"
                print(f"{design}, {run} runs: coverage {covered:.3f}, {estimate}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", metavar="DESIGN", help=f"some of: {', '.join(DESIGNS)}")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--days", type=int, default=2000)
    given = parser.parse_args()
    coverage(given.designs or DESIGNS, given.runs, given.days)
