"""The simulation study in section 6 of the linear paper, with the exact estimator beside its four.

It prints the table, and writes the table and both figures into a folder. If it is stopped, the same
command goes on from there.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.signal import lfilter

import symssm

TRUTH = {"a": 1.5, "b": 0.3, "sigma": 0.02}
STEP = 1e-4
ESTIMATORS = {
    "(i) m0=0": {"method": "quasi", "m0": 0, "drop": 0},
    "(ii) m0=1": {"method": "quasi", "m0": 1, "drop": 0},
    "(iii) m0=1, drop=100": {"method": "quasi", "m0": 1, "drop": 100},
    "(iv) m0=1, drop=1000": {"method": "quasi", "m0": 1, "drop": 1000},
    "exact": {"method": "exact"},
}


def filter_figure(path):
    """The paper's filter at the true parameters forgets its wrong start of 1."""
    a, b, sigma = TRUTH.values()
    alpha = np.hypot(a, b / sigma)
    decay = np.exp(-alpha * STEP)
    tracked, _ = lfilter([decay * (alpha - a)], [1, -decay], np.diff(path["Y"]), zi=[decay])
    figure = Figure(figsize=(8, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(path["t"], path["X"], color="0.6", linewidth=0.7, label="X")
    axes.plot(path["t"], np.r_[1, tracked], "C3", linewidth=1, label="the filter, from m0 = 1")
    axes.set_xlabel("t")
    axes.legend(frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=10_000)
    parser.add_argument("--n", type=int, default=1_000_000)
    parser.add_argument("--out", type=Path, default=Path("linear_paper"))
    options = parser.parse_args()

    model = symssm.load(Path(__file__).with_name("hidden_ou.toml"))
    study = symssm.study(
        model,
        TRUTH,
        n=options.n,
        dt=STEP,
        replications=options.replications,
        estimators=ESTIMATORS,
        x0={"X": 0, "Y": 0},
        seed=1,
        checkpoint=options.out / f"checkpoint-{options.n}.jsonl",
    )
    print(study)
    study.summary().to_csv(options.out / "table.csv")
    study.plot().savefig(options.out / "histograms.png", dpi=150)
    filter_figure(study.path(0)[:50_001]).savefig(options.out / "filter.png", dpi=150)


if __name__ == "__main__":
    main()
