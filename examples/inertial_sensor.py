"""Characterise a gyroscope from two hours at rest, logged as rates at 100 Hz."""

from pathlib import Path

import numpy as np

import symssm

model = symssm.load(Path(__file__).with_suffix(".toml"))
truth = {"offset": 0.02, "tau": 100, "q": 1e-4, "arw": 1e-3}
angle = model.simulate(truth, n=720_000, dt=0.01, seed=1)["angle"]
rates = np.diff(angle) / 0.01

fit = model.fit(rates, dt=0.01, values="rate")
print(fit.summary())
