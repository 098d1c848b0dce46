"""A gyroscope's data sheet from a night at rest, logged as rates at 5 Hz, and its Allan deviation."""

from pathlib import Path

import numpy as np

import symssm

model = symssm.load(Path(__file__).with_suffix(".toml"))
truth = {"Q": 5 / 3600, "N": 0.2 / 60, "B": 4 / 3600, "K": 10 / 3600 / 60}
angle = model.simulate(truth, n=144_000, dt=0.2, seed=2)["reading"]
rates = 0.02 + np.diff(angle) / 0.2  # in °/s, with an offset that the fit need not be told of

fit = model.fit(rates, dt=0.2, values="rate")
print(fit.derived)
print(3600 * fit.allan()[["data", "model"]])  # in °/h. fit.plot("allan") draws it.
