"""Fit the Cox-Ingersoll-Ross model to forty years of a daily short rate."""

from pathlib import Path

import symssm

model = symssm.load(Path(__file__).with_suffix(".toml"))
truth = {"kappa": 0.6, "theta": 0.04, "sigma": 0.08}
rate = model.simulate(truth, n=40 * 252, dt=1 / 252, x0=0.07, seed=1)["r"]

fit = model.fit(rate, dt=1 / 252)
print(fit.summary())
