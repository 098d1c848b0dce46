"""Fit a predator and its prey from sixty years of surveys with gaps, and forecast the next cycle."""

from pathlib import Path

import numpy as np

import symssm

model = symssm.load(Path(__file__).with_suffix(".toml"))
truth = {"alpha": 0.6, "beta": 0.03, "delta": 0.02, "gamma": 0.8, "s1": 0.08, "s2": 0.1, "r": 0.15}
surveys = model.simulate(truth, n=120, dt=0.5, x0=np.log([30, 8]), seed=1)[["t", "prey", "predator"]]
surveys.loc[40:55, "predator"] = np.nan

fit = model.fit(surveys)
print(fit.summary())
print(fit.forecast(steps=9, dt=1).outputs)
