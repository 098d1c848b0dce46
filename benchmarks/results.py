"""What comes after a fit: the smoother against statsmodels', and the cost of a profile interval.

python benchmarks/results.py                 # the speed ratios
python benchmarks/results.py --calibration   # how often each test rejects the right model
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, SMOOTHER_STATE_COV, KalmanSmoother
from tqdm import tqdm

import symssm

EXAMPLES = Path(__file__).parents[1] / "examples"
OU = {"a": 0.5, "b": 1.0, "s": 0.3}
HIDDEN = {"a": 1.5, "b": 0.3, "sigma": 0.02}
OSCILLATOR = {"w": 2, "g": 0.5, "a": 0.3, "b1": 0.4, "b2": 0.6, "r1": 0.1, "r2": 0.2, "k": 1}
FRACTIONAL = {"a": 1.0, "H": 0.3, "eps": 1.0}


def example(name):
    return symssm.load(EXAMPLES / f"{name}.toml")


def best(work, repeats=5):
    """The least processor time after a first run, and the result."""
    result, times = work(), []
    for _ in range(repeats):
        del result
        began = time.process_time()
        result = work()
        times.append(time.process_time() - began)
    return min(times), result


def their_smoother(fit, data, dt, **options):
    """statsmodels' smoother with the same matrices, without the overhead of a model class around it."""
    step, start = fit.model.discretize(fit.params, dt), fit.smooth([0]).mean.iloc[0]
    size, values = len(start), data[list(fit.model.outputs)].to_numpy(copy=True)
    hidden = ~start.index.isin(fit.model.outputs)
    if not hidden.all():
        values[0] = np.nan  # the first level is known to be 0
    smoother = KalmanSmoother(values.shape[1], size, **options)
    smoother.bind(np.ascontiguousarray(values))
    smoother["design"], smoother["obs_cov"] = step.design.to_numpy(), step.errors.to_numpy()
    smoother["transition"], smoother["state_cov"] = step.transition.to_numpy(), step.noise.to_numpy()
    smoother["selection"] = np.eye(size)
    settled = fit.model.discretize(fit.params, 1e3).noise.to_numpy() * np.outer(hidden, hidden)
    smoother.initialize_known(np.zeros(size), settled)
    return smoother


def peak_memory(work):
    tracemalloc.start()
    work()
    optimum = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return optimum


def smoothing(n):
    for name, truth, dt in (
        ("noisy_ou", OU, 0.25),
        ("hidden_ou", HIDDEN, 0.01),
        ("oscillator", OSCILLATOR, 0.1),
    ):
        model = example(name)
        data = model.simulate(truth, n=n - 1, dt=dt, seed=1)
        fit, tenth = model.fit(data, fixed=truth), model.fit(data[: n // 10], fixed=truth)
        ours, states = best(fit.smooth)
        usual = best(their_smoother(fit, data, dt).smooth, 1)[0]
        lean = their_smoother(fit, data, dt, smoother_output=SMOOTHER_STATE | SMOOTHER_STATE_COV)
        theirs, found = best(lean.smooth, 1)
        yield {
            "model": name,
            "symssm, s": ours,
            "statsmodels, s": usual,
            "ratio": usual / ours,
            "ratio, states only": theirs / ours,
            "largest difference": abs(found.smoothed_state.T - states.mean.to_numpy()).max(),
            "bytes a row": peak_memory(fit.smooth) / n,
            "at a tenth": peak_memory(tenth.smooth) / (n // 10),
        }


def profiles():
    for name, truth, n, dt in (
        ("noisy_ou", OU, 100, 0.5),
        ("noisy_ou", OU, 5000, 0.25),
        ("hidden_ou", HIDDEN, 10**6, 1e-4),
        ("oscillator", OSCILLATOR, 2000, 0.1),
        ("inertial_sensor", {"offset": 1, "tau": 20, "q": 0.03, "arw": 0.1}, 10**5, 0.1),
        ("fractional_ou", FRACTIONAL, 4096, 0.05),
    ):
        model = example(name)
        data = model.simulate(truth, n=n, dt=dt, x0=0, seed=1)
        cost, fit = best(lambda model=model, data=data: model.fit(data), 3)
        costs = [
            best(lambda fit=fit, x=x: fit.conf_int(method="profile", names=x), 2)[0] for x in fit.estimates
        ]
        yield {
            "model": name,
            "n": n,
            "fit, ms": 1e3 * cost,
            "mean, in fits": np.mean(costs) / cost,
            "most": max(costs) / cost,
            "all by default": best(lambda model=model, data=data: model.fit(data).conf_int(), 3)[0] / cost
            - 1,
        }


def calibration(runs):
    for name, truth, n, dt in (
        ("noisy_ou", OU, 100, 0.5),
        ("noisy_ou", OU, 2000, 0.25),
        ("hidden_ou", HIDDEN, 5000, 0.01),
        ("oscillator", OSCILLATOR, 500, 0.1),
        ("fractional_ou", FRACTIONAL, 500, 0.1),
        ("interest_rate", {"kappa": 0.5, "theta": 0.05, "sigma": 0.05}, 1000, 1 / 52),
    ):
        model = example(name)
        x0 = None if isinstance(model, symssm.LinearModel) else 0.05
        fits = (model.fit(model.simulate(truth, n=n, dt=dt, x0=x0, seed=seed)) for seed in range(runs))
        rejected = pd.concat([fit.diagnostics().table["rejected"] for fit in fits])
        yield {"model": name, "n": n, **rejected.groupby("test", sort=False).mean()}


def show(rows):
    rows = tqdm(rows, unit=" rows", leave=False)
    print(
        pd.DataFrame(rows).to_string(index=False, float_format="{:.3g}".format, na_rep=""),
        end="\n\n",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calibration", action="store_true")
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    if options.calibration:
        show(calibration(options.runs))
    else:
        show(smoothing(10**6))
        show(profiles())
