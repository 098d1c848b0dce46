"""Theorem 2 of the fractional paper: as eps shrinks, (estimate - truth) / eps tends to N(0, 1 / Gamma_H).

The theorem is about a continuous record. On a grid the left-point rule's error does not shrink with
eps, so it shows in the last rows, while the trapezoid rule keeps to the limit.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import symssm

DRIFT = {"m": 1.0, "k": 2.0}
DESIGN = {"n": 1000, "dt": 0.002, "x0": 3.0}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--replications", type=int, default=1000)
replications = parser.parse_args().replications

model = symssm.load(Path(__file__).with_name("small_noise.toml"))
tables = {}
for eps in 0.3, 0.1, 0.03, 0.01, 0.001:
    estimators = {method: {"method": method, "fixed": {"eps": eps}} for method in ("girsanov", "trapezoid")}
    study = symssm.study(
        model, {**DRIFT, "eps": eps}, **DESIGN, replications=replications, estimators=estimators, seed=1
    )
    summary = study.summary().drop("eps", level="parameter")
    tables[eps] = (summary[["bias", "sd"]] / eps).add_suffix(" / eps").join(summary[["coverage", "failed"]])

gamma = (
    model.information({**DRIFT, "eps": 0.01}, **DESIGN, method="girsanov").loc[[*DRIFT], [*DRIFT]] * 0.01**2
)
limit = dict(zip(DRIFT, np.sqrt(np.linalg.inv(gamma).diagonal()), strict=True))
print("The limit of sd / eps:", ", ".join(f"{name} {sd:.3f}" for name, sd in limit.items()))
print(pd.concat(tables, names=["eps"]).round(3).to_string())
