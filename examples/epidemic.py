"""Estimate an outbreak's reproduction number from daily counts, and find how many are still susceptible."""

from pathlib import Path

import symssm

model = symssm.load(Path(__file__).with_suffix(".toml"))
truth = {"beta": 0.5, "gamma": 0.2, "q": 0.2, "I0": 40, "share": 0.25}
counts = model.simulate(truth, n=70, dt=1, seed=3)[["t", "cases"]]

fit = model.fit(counts)
print(fit.summary())
print(fit.smooth().mean.iloc[::10].round())
