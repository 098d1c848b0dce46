"""Find a building's heat loss from two weeks of temperatures, logged with local dates."""

from pathlib import Path

import numpy as np
import pandas as pd

import symssm

model = symssm.load(Path(__file__).with_suffix(".toml"))
truth = {"Ro": 18, "Ri": 2, "Cw": 4, "Ci": 0.5, "q": 0.1, "s": 0.05}
hours = np.arange(14 * 48 + 1) / 2
inputs = {
    "outdoor": 6 - 4 * np.cos(2 * np.pi * hours / 24),
    "heating": 1.5 * np.random.default_rng(0).integers(2, size=len(hours)).repeat(8)[: len(hours)],
}
log = model.simulate(truth, times=hours, x0={"wall": 18, "room": 20}, inputs=inputs, seed=1)
log = log[["indoor", "outdoor", "heating"]]
log.index = pd.date_range("2024-03-20", periods=len(log), freq="30min", tz="Europe/Copenhagen")

fit = model.fit(log, time_unit="h")
print(fit.summary())
