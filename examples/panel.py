"""Estimate how two scores drive each other, from 200 people with a few uneven visits each."""

from pathlib import Path

import numpy as np
import pandas as pd

import symssm

model = symssm.load(Path(__file__).with_suffix(".toml"))
truth = {"a1": 0.8, "a2": 0.5, "c1": -0.3, "c2": -0.2, "g1": 1.0, "g2": 0.7}
rng = np.random.default_rng(0)
visits = [
    model.simulate(truth, times=np.sort(rng.uniform(0, 6, rng.integers(2, 9))), seed=rng).assign(id=person)
    for person in range(200)
]
survey = pd.concat(visits, ignore_index=True)
survey.loc[rng.random(len(survey)) < 0.15, "sleep"] = np.nan  # unanswered

fit = model.fit(survey, series="id")
print(fit.summary())
