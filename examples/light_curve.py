"""Measure a quasar's time scale from irregular exposures, with seasonal gaps and error bars."""

from pathlib import Path

import numpy as np

import symssm

model = symssm.load(Path(__file__).with_suffix(".toml"))
truth = {"mean": 19.2, "tau": 150, "sd": 0.15}
rng = np.random.default_rng(0)
days = np.sort(rng.uniform(0, 3650, 900))
days = days[days % 365 < 220]
curve = model.simulate(truth, times=days, inputs={"error": rng.uniform(0.01, 0.05, len(days))}, seed=1)

fit = model.fit(curve[["t", "magnitude", "error"]])
print(fit.summary())
