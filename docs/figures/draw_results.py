"""Draws the manual's pictures of fits. Two of them need data that are not part of the project."""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.signal import lfilter
from statsmodels.datasets import nile

import symssm
from symssm.plots import marks

HERE = Path(__file__).parent
FAST, SLOW = "dfast = -a1*fast*dt + b1*dW1", "dslow = -a2*slow*dt + b2*dW2"


def model(*lines, keys="", **units):
    table = "".join(f'{name} = "{unit}"\n' for name, unit in units.items())
    return symssm.loads(f"equations = {json.dumps(lines)}\n{keys}\n[units]\n{table}")


def save(figure, name):
    figure.savefig(HERE / f"{name}.png", dpi=110, pil_kwargs={"optimize": True})


def river():
    level = model(
        "dlevel = q*dW", "volume ~ Normal(level, r)", t="year", volume="10⁸ m³", r="10⁸ m³", q="10⁸ m³/√year"
    )
    fit = level.fit(nile.load().data, time="year")
    save(fit.plot(), "nile")
    save(fit.plot("profile"), "profiles")


def light_curve():
    """Simulated, with a gap in each year and an error bar for each night."""
    rng = np.random.default_rng(3)
    times = np.sort(rng.uniform(0, 1400, 300))
    times = times[times % 365 < 230]
    lines = "dX = (mu - X)/tau*dt + sd*sqrt(2/tau)*dW", "flux ~ Normal(X, error)"
    walk = model(*lines, keys='inputs = ["error"]', t="d", flux="mJy")
    bars = {"error": rng.uniform(0.04, 0.12, len(times))}
    fit = walk.fit(walk.simulate({"mu": 5, "tau": 120, "sd": 0.5}, times=times, inputs=bars, seed=2))
    save(fit.plot("paths", count=5), "paths")
    save(fit.plot("spectrum"), "spectrum")


def yields():
    rng, scaled = np.random.default_rng(0), 0.3 * np.arange(1, 21)
    slope, names = (1 - np.exp(-scaled)) / scaled, [f"y{k}" for k in range(1, 21)]
    loadings = np.array([np.ones(20), slope, slope - np.exp(-scaled)])
    factors = [
        lfilter([sd], [1, -keep], rng.normal(size=360))
        for keep, sd in ((0.98, 0.2), (0.95, 0.3), (0.95, 0.1))
    ]
    values = 5 + np.transpose(factors) @ loadings + 0.05 * rng.normal(size=(360, 20))
    table = pd.DataFrame(values, pd.date_range("1995-01-01", periods=360, freq="MS"), names)
    lines = [f"{name} ~ Normal(level + {x:.4f}*slope, s)" for name, x in zip(names, slope, strict=True)]
    states = "dlevel = a1*(m - level)*dt + b1*dW1", "dslope = -a2*slope*dt + b2*dW2"
    two = model(*states, *lines, **dict.fromkeys([*names, "level", "slope"], "%"))
    save(two.fit(table, time_unit="year").plot(), "many")


def house(path):
    rooms = model(
        "dTw = ((T_ext - Tw)/(Ro*Cw) + (Ti - Tw)/(Ri*Cw))*dt + sigma_w*dW",
        "dTi = ((Tw - Ti)/(Ri*Ci) + P_hea/Ci)*dt",
        "T_int ~ Normal(Ti, sigma_v)",
        "Tw(0) ~ Normal(Tw0, 0.1)",
        "Ti(0) ~ Normal(26.7, 0.1)",
        keys='inputs = ["T_ext", "P_hea"]\nhold = "linear"',
        **{"t": "d", "T_int": "°C", "T_ext": "°C", "P_hea": "W"},
    )
    fit = rooms.fit(path, time="days")
    print(fit.diagnostics(), fit.prediction_errors([1]), sep="\n\n")
    save(fit.plot("predictions"), "house")


def gyroscope(path):
    one = model(FAST, "dY = (mu + fast)*dt", keys='observed = ["Y"]')
    two = model(FAST, SLOW, "dY = (mu + fast + slow)*dt", keys='observed = ["Y"]')
    one, two = (each.fit(path, dt=0.01, values="rate", columns={"Y": "gyro_x"}) for each in (one, two))
    print(one.diagnostics(), two.diagnostics(), symssm.compare(one=one, two=two), sep="\n\n")

    figure = Figure(figsize=(8, 3), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[2, 3])
    allan = two.allan()
    left.loglog(
        allan["data"], "o", color=marks.DATA, markersize=3, label="a million rates, at rest", zorder=3
    )
    left.loglog(one.allan()["model"], "--", color=marks.WARNING, label="one hidden state")
    left.loglog(allan["model"], color=marks.MODEL, label="two hidden states")
    marks.dress(left, "Allan deviation of a gyroscope", "averaging time (s)", "Allan deviation")
    marks.key(left)

    smoothed = two.smooth()
    t, mean, sd = (
        smoothed.mean.index.to_numpy(),
        smoothed.mean["slow"].to_numpy(),
        smoothed.sd["slow"].to_numpy(),
    )
    marks.band(right, t, mean - 1.96 * sd, mean + 1.96 * sd, "95% band")
    right.plot(t[::200], mean[::200], color=marks.MODEL, linewidth=1, label="smoothed")
    marks.dress(right, "The slow state: a bias far below the noise of one reading", "time (s)", "slow")
    marks.key(right, ncols=2)
    credit = (
        "ADIS 16405 data: Geomatics Engineering, University of Calgary (SMAC-Group/imudata), CC BY-NC-SA 4.0"
    )
    figure.supxlabel(credit, x=0.995, ha="right", fontsize=7, color="0.4")
    save(figure, "gyroscope")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--house", metavar="FILE", help="a table with columns days, T_ext, P_hea and T_int")
    parser.add_argument("--gyroscope", metavar="FILE", help="a table with a column gyro_x")
    options = parser.parse_args()
    river(), light_curve(), yields()
    if options.house:
        house(options.house)
    if options.gyroscope:
        gyroscope(options.gyroscope)
