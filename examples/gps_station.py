"""A GPS station's velocity from ten years of daily positions, with an error that allows for flicker noise."""

from pathlib import Path

import numpy as np

import symssm

model, day = symssm.load(Path(__file__).with_suffix(".toml")), 1 / 365.25
truth = {"velocity": 12, "c": 2, "s": -1, "white": 1.2, "B": 0.9, "walk": 2}
north = np.diff(model.simulate(truth, n=3652, dt=day, seed=1)["total"]) / day
north[np.random.default_rng(1).random(len(north)) < 0.05] = np.nan

fit = model.fit(north, dt=day, values="rate")
print(fit.params, fit.derived, sep="\n")
white = model.fit(north, dt=day, values="rate", fixed={"B": 0, "walk": 0})
print(f"With white noise alone the velocity's error would seem {white.stderr['velocity']:.3f} mm/yr.")
print(f"It is {fit.stderr['velocity']:.3f} mm/yr.")
