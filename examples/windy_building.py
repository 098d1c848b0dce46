"""Find how much heat the wind takes from a building. The wind multiplies a state, yet the fit is exact."""

from pathlib import Path

import numpy as np

import symssm

model = symssm.load(Path(__file__).with_suffix(".toml"))
truth = {"loss": 0.05, "draught": 0.006, "C": 2.5, "q": 0.1, "s": 0.05}
hours, rng = np.arange(14 * 48) / 2, np.random.default_rng(0)
inputs = {
    "outdoor": 6 - 4 * np.cos(2 * np.pi * hours / 24),
    "wind": rng.gamma(2, 2.5, 56).repeat(12),
    "heating": 2.0 * rng.integers(2, size=84).repeat(8),
}
log = model.simulate(truth, times=hours, x0=19, inputs=inputs, seed=1).drop(columns="room")

fit = model.fit(log)
print(fit.summary())
print(symssm.compare(calm=model.fit(log, fixed={"draught": 0}), windy=fit))
