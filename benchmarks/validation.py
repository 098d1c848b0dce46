"""Validating a fit: its cost on a long record, and how often the tests of inputs reject the right model.

python benchmarks/validation.py --rows 10000000   # time and memory, beside those of the fit
python benchmarks/validation.py --calibration     # on data that are made without symssm
"""

import argparse
import json
import math

import numpy as np
import pandas as pd
from results import HIDDEN, OU, best, example, peak_memory, show
from scipy import linalg, signal

import symssm

ROOM = "dX = (k*u - a*X)*dt + b*dW", "y ~ Normal(X, s)"
HOUSE = {"Ro": 5.0, "Ri": 1.0, "Cw": 8.0, "Ci": 1.0, "q": 0.1, "s": 0.1}


def model(*lines, keys=""):
    return symssm.loads(f'equations = {json.dumps(lines)}\ninputs = ["u"]\n{keys}')


def slow(rng, n, keep=0.9):
    return signal.lfilter([math.sqrt(1 - keep**2)], [1, -keep], rng.normal(size=n))


def room(rng, n, keep=0.9, feedback=0.0, uneven=False):
    steps = rng.exponential(1, n) if uneven else np.ones(n)
    u, x, y, shocks = slow(rng, n, keep), np.zeros(n + 1), 0.5 * rng.normal(size=n), rng.normal(size=n)
    x[0] = 2 * u[0] * (not feedback) + rng.normal()
    for k, decay in enumerate(np.exp(-0.5 * steps)):
        y[k] += x[k]
        u[k] -= feedback * y[k]
        x[k + 1] = decay * x[k] + 2 * (1 - decay) * u[k] + math.sqrt(1 - decay**2) * shocks[k]
    return pd.DataFrame({"t": steps.cumsum() - steps, "u": u, "y": y, "X": x[:-1]})


def panel(rng, n):
    return pd.concat([room(rng, 10).assign(id=k) for k in range(n // 10)])


def counts(rng, n):
    u = slow(rng, n, 0.5)
    y = rng.poisson(np.exp(1 + 0.5 * u + 0.5 * slow(rng, n, math.exp(-0.5))))
    return pd.DataFrame({"t": np.arange(n), "u": u, "y": y})


def rough(rng, n):
    """dX = u dt + dB, with a Hurst index of 0.3."""
    u, powers = slow(rng, n), abs(np.arange(-1.0, n)) ** 0.6
    noise = np.linalg.cholesky(linalg.toeplitz(np.diff(powers, 2) / 2)) @ rng.normal(size=n - 1)
    return pd.DataFrame({"t": np.arange(n), "u": u, "X": np.append(0, np.cumsum(u[:-1] + noise))})


def subjects(rng, n):
    """A regression with an intercept that differs between series of 10 rows."""
    u, series = slow(rng, n, 0.5), np.arange(n) // 10
    y = rng.normal(size=n // 10)[series] + u + 0.5 * rng.normal(size=n)
    return pd.DataFrame({"t": np.arange(n) % 10, "id": series, "u": u, "y": y})


def house(rng, n):
    """examples/building.toml, with a daily cycle outdoors and a heater that is switched at random."""
    drift, push = np.array([[-0.15, 0.125], [1, -1]]), np.diag([0.025, 1.0])
    step = linalg.expm(np.block([[drift, push], [np.zeros((2, 4))]]))[:2]
    settled = linalg.solve_continuous_lyapunov(drift, -np.diag([0.01, 0]))
    root = np.linalg.cholesky(settled - step[:, :2] @ settled @ step[:, :2].T)
    outdoor, heating = 5 * np.sin(np.arange(n) * np.pi / 12) + 3 * slow(rng, n), 3.0 * (slow(rng, n) > 0)
    states = [np.array([12.0, 14.0])]
    for inputs in zip(outdoor[:-1], heating, strict=False):
        states.append(step @ [*states[-1], *inputs] + root @ rng.normal(size=2))
    indoor = np.array(states)[:, 1] + 0.1 * rng.normal(size=n)
    return pd.DataFrame({"t": np.arange(n), "outdoor": outdoor, "heating": heating, "indoor": indoor})


def calibration(runs, only=""):
    heated, start = model(*ROOM), {"start": {"k": 1, "a": 0.5, "b": 1, "s": 0.5}}
    poisson = model("dX = -a*X*dt + b*dW", "y ~ Poisson(exp(m + k*u + X))")
    mixed = model("y ~ Normal(c + k*u, s)", "c ~ Normal(m, w)", keys='random = ["c"]')
    for name, chosen, n, make, options in (
        ("slow input", heated, 100, room, start),
        ("slow input", heated, 2000, room, start),
        ("white input", heated, 300, lambda rng, n: room(rng, n, keep=0), start),
        ("thermostat", heated, 300, lambda rng, n: room(rng, n, feedback=0.7), start),
        ("uneven times", heated, 300, lambda rng, n: room(rng, n, uneven=True), start),
        ("40 series", heated, 400, panel, {**start, "series": "id"}),
        ("building", example("building"), 300, house, {"start": HOUSE}),
        ("seen exactly", model("dX = (k*u - a*X)*dt + b*dW"), 300, room, {}),
        ("counts", poisson, 300, counts, {"start": {"a": 0.5, "b": 0.5, "m": 1, "k": 0.5}}),
        ("fractional", model("dX = k*u*dt + b*dB", keys='hurst = "H"'), 200, rough, {}),
        ("random effects", mixed, 200, subjects, {"series": "id"}),
    ):
        if only not in name:
            continue
        data = (make(np.random.default_rng(seed), n) for seed in range(runs))
        found = [chosen.fit(each, restarts=False, **options).diagnostics() for each in data]
        shares = pd.concat([each.table["rejected"] for each in found]).groupby("test", sort=False).mean()
        outliers = np.mean([len(each.outliers) > 0 for each in found])
        for test, share in shares.filter(like="input").items():
            yield {"design": name, "rows": n, "test": test, "rejected": share, "any outlier": outliers}


def costs(rows):
    for name, truth, dt in ("noisy_ou", OU, 0.25), ("hidden_ou", HIDDEN, 0.01):
        chosen = example(name)
        data = chosen.simulate(truth, n=rows - 1, dt=dt, seed=1)[chosen.outputs[0]].to_numpy(copy=True)
        unit, fit = best(lambda chosen=chosen, data=data, dt=dt: chosen.fit(data, dt=dt), 2)
        works = {"forecast(1)": lambda fit=fit: fit.forecast(1), "diagnostics()": fit.diagnostics}
        for call, work in works.items():
            seconds = best(work, 1)[0]
            megabytes = peak_memory(work) / 1e6
            yield {
                "model": name,
                "call": call,
                "seconds": seconds,
                "in fits": seconds / unit,
                "MB": megabytes,
            }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--calibration", action="store_true")
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--only", default="", metavar="WORD", help="the designs whose names hold it")
    parser.add_argument("--rows", type=int, default=10**6)
    options = parser.parse_args()
    show(calibration(options.runs, options.only) if options.calibration else costs(options.rows))
