"""A clock's power-law noises from half a day of phase comparisons, with a gap where the counter was off."""

from pathlib import Path

import symssm

model = symssm.load(Path(__file__).with_suffix(".toml"))
truth = {"jitter": 2e-11, "white": 1e-11, "flicker": 1e-12, "walk": 4e-14}
data = model.simulate(truth, n=4320, dt=10, seed=1)[["t", "phase"]]
data = data.drop(data.index[2000:2300])

fit = model.fit(data, time="t")
print(fit.derived)
holdover = fit.forecast(times=[data["t"].iloc[-1] + 3600], parameter_uncertainty=False)
print(
    f"After an hour of holdover the time error has an sd of {1e9 * holdover.sd['time_error'].item():.1f} ns."
)
