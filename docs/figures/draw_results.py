"""Draws the pictures in results.md. The gyroscope's needs the path of a table with a column gyro_x."""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from statsmodels.datasets import nile

import symssm
from symssm.plots import marks

HERE = Path(__file__).parent
FAST, SLOW = "dfast = -a1*fast*dt + b1*dW1", "dslow = -a2*slow*dt + b2*dW2"


def save(figure, name):
    figure.savefig(HERE / f"{name}.png", dpi=90, pil_kwargs={"optimize": True})


def gyroscope(path):
    one = symssm.loads(f'equations = """\n{FAST}\ndY = (mu + fast)*dt"""\nobserved = ["Y"]')
    two = symssm.loads(f'equations = """\n{FAST}\n{SLOW}\ndY = (mu + fast + slow)*dt"""\nobserved = ["Y"]')
    one, two = (model.fit(path, dt=0.01, values="rate", columns={"Y": "gyro_x"}) for model in (one, two))
    print(one.diagnostics(), two.diagnostics(), symssm.compare(one=one, two=two), sep="\n\n")

    figure = Figure(figsize=(10, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[2, 3])
    allan = two.allan()
    left.loglog(
        allan["data"], "o", color=marks.DATA, markersize=3, label="a million rates, at rest", zorder=3
    )
    left.loglog(one.allan()["model"], "--", color=marks.WARNING, label="one hidden state")
    left.loglog(allan["model"], color=marks.MODEL, label="two hidden states")
    marks.dress(left, "Allan deviation of a gyroscope", "averaging time, s")
    marks.key(left)

    smoothed = two.smooth()
    t, mean, sd = (
        smoothed.mean.index.to_numpy(),
        smoothed.mean["slow"].to_numpy(),
        smoothed.sd["slow"].to_numpy(),
    )
    marks.band(right, t, mean - 1.96 * sd, mean + 1.96 * sd, "95% band")
    right.plot(t[::200], mean[::200], color=marks.MODEL, linewidth=1, label="smoothed")
    marks.dress(right, "The slow state: a bias far below the noise of one reading", "time, s")
    marks.key(right, ncols=2)
    credit = (
        "ADIS 16405 data: Geomatics Engineering, University of Calgary (SMAC-Group/imudata), CC BY-NC-SA 4.0"
    )
    figure.supxlabel(credit, x=0.995, ha="right", fontsize=7, color="0.4")
    save(figure, "gyroscope")


level = symssm.loads('equations = """\ndlevel = q*dW\nvolume ~ Normal(level, r)"""')
flow = level.fit(nile.load().data, time="year")
save(flow.plot(), "nile")
save(flow.plot("profile"), "profiles")

rough = symssm.load(HERE.parents[1] / "examples" / "fractional_ou.toml")
path = rough.simulate({"a": 0.5, "H": 0.2, "eps": 1}, n=4000, dt=0.02, x0=0, seed=1)
save(rough.fit(path).plot("scaling"), "scaling")

if len(sys.argv) > 1:
    gyroscope(sys.argv[1])
