"""Fully seen fractional models at uneven times: accuracy, coverage, speed, and the test of their measurement.

The paths come from exact noise on a fine grid, and not from symssm's own simulation.

    python benchmarks/fractional_uneven.py [--runs 300] [--rows 1e6] [STUDY...]
"""

import argparse
import math
import re
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import default_rng
from scipy import signal

import symssm
from symssm.families.fractional.measurement import measurement_warnings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import dense_fractional as dense  # noqa: E402

FOU = symssm.loads('equations = "dX = a*(mu - X)*dt + eps*dB"\nhurst = "H"')
CURVED = symssm.loads('equations = "dX = (m - k*X)*dt + eps*sqrt(1 + X^2)*dB"\nhurst = "H"')
FINE, RATE, SLOW = 32, 0.05, 0.005  # points in a day, and two rates of the drift


def trading_days(rows):
    return np.flatnonzero(np.arange(2 * rows) % 7 < 5)[:rows]


def fine_path(days, hurst, rng, rate=RATE):
    kicks, kept = symssm.fgn(days * FINE, hurst, 1 / FINE, seed=rng), np.exp(-rate / FINE)
    return signal.lfilter([np.sqrt(kept)], [1, -kept], kicks)


def curved_path(days, hurst, rng):
    """Heun's scheme for asinh(X), with m = k = RATE and eps = 0.2."""
    path, h = [0.9], 1 / FINE
    for kick in (0.2 * symssm.fgn(days * FINE, hurst, h, seed=rng)).tolist():
        u = path[-1]
        slope = RATE * (1 - math.sinh(u)) / math.cosh(u)
        guess = u + h * slope + kick
        path.append(u + kick + h * (slope + RATE * (1 - math.sinh(guess)) / math.cosh(guess)) / 2)
    return np.sinh(path[1:])


def accuracy(options):
    """The log-likelihood less a dense one, on 2,000 rows."""
    rows, rng = {}, default_rng(0)
    designs = {"trading days": trading_days(2000) * 1.0, "Poisson times": rng.exponential(1, 2000).cumsum()}
    for name, t in designs.items():
        for hurst in (0.03, 0.3, 0.7, 0.98) if options.runs > 20 else (0.03,):
            x = dense.uneven_fou_path(t, 0.2, 3, 0.7, hurst, rng)
            found = FOU.likelihood({"t": t, "X": x}).loglik([0.2, 3, 0.7, hurst])
            rows[name, hurst] = f"{found - dense.uneven_fou_loglik(x, t, 0.2, 3, 0.7, hurst):.0e}"
    return pd.Series(rows).unstack()


def coverage(options):
    """The bias of H in standard errors, and the coverage of its 95% interval, on 1,000 trading days."""
    rows, t = {}, trading_days(1000)
    for name, hurst in ("linear", 0.1), ("linear", 0.3), ("linear", 0.7), ("nonlinear", 0.3):
        model, path = (FOU, fine_path) if name == "linear" else (CURVED, curved_path)
        errors = []
        for run in range(options.runs):
            fit = model.fit({"t": t, "X": path(t[-1] + 1, hurst, default_rng(run))[FINE - 1 :: FINE][t]})
            errors.append((fit.params["H"] - hurst) / fit.stderr["H"])
        rows[name, hurst] = np.mean(errors), np.mean(np.abs(errors) < 1.96)
    return pd.DataFrame(rows, ["bias", "covered"]).T.round(3)


def measurement(options):
    """How often a fit warns of noise or of averaging, with the mean H that it fits and that it suggests."""
    designs = {  # H, rows, trading days?, the noise's sd, daily means?
        "true, H = 0.1": (0.1, 5000, False, 0, False),
        "true, H = 0.2, 300 rows": (0.2, 300, False, 0, False),
        "true, H = 0.7, trading days": (0.7, 1000, True, 0, False),
        "noise of sd 0.85, H = 0.2": (0.2, 5000, False, 0.85, False),
        "noise of sd 0.85, H = 0.2, 20,000 rows": (0.2, 20_000, False, 0.85, False),
        "daily means, H = 0.1": (0.1, 5000, False, 0, True),
        "daily means, H = 0.1, trading days": (0.1, 1000, True, 0, True),
    }
    rows = {}
    for name, (hurst, count, trading, noise, averaged) in designs.items():
        t, found = trading_days(count) if trading else np.arange(count), []
        for run in range(options.runs if name.startswith("true") else max(options.runs // 4, 2)):
            days = fine_path(t[-1] + 1, hurst, rng := default_rng(run), SLOW).reshape(-1, FINE)[t]
            x = (days.mean(axis=1) if averaged else days[:, -1]) + noise * rng.standard_normal(count)
            fit = FOU.fit({"t": t, "X": x})
            text = "".join(measurement_warnings(fit.likelihood, fit.maximum.to_numpy()))
            moved = float(re.search(r"about (\d\.\d+)", text)[1]) if text else np.nan
            found.append(["measurement noise" in text, "averaging" in text, fit.params["H"], moved])
        rows[name] = pd.DataFrame(found).mean().tolist()
    return pd.DataFrame(rows, ["noise", "averaging", "H", "suggested H"]).T.round(3)


def speed(options):
    """Seconds of CPU for a whole fit at Poisson times."""
    rows, truth = {}, {"a": RATE, "mu": 0, "eps": 1, "H": 0.2}
    for count in 1000, *(10**k for k in range(4, round(math.log10(options.rows)) + 1)):
        data = FOU.simulate(truth, times=default_rng(0).exponential(1, count).cumsum(), seed=0)
        seconds = []
        for _ in range(1 + (count < 10**5)):
            start, fit = time.process_time(), FOU.fit(data)
            seconds.append(time.process_time() - start)
        rows[count] = min(seconds), fit.params["H"]
    return pd.DataFrame(rows, ["seconds", "H"]).T.round(3)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (accuracy, coverage, measurement, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=list(studies), help=", ".join(studies))
    parser.add_argument("--runs", type=int, default=10, help="the manual says how many made its tables")
    parser.add_argument("--rows", type=float, default=1e4, help="of the longest record that is timed")
    options = parser.parse_args()
    for name in options.studies:
        print(studies[name].__doc__, studies[name](options).to_string(), "", sep="\n", flush=True)
