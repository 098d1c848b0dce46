"""Two simulated trials for the population benchmarks. Their data come from closed forms, not from symssm.

Run alone, it fits one trial of each kind and prints the summaries.
"""

import numpy as np
import pandas as pd

import symssm

E_DOSE = 320.0
E_TRUTH = {"ka": 1.5, "CL": 2.8, "V": 32.0, "w_ka": 0.5, "w_CL": 0.3, "w_V": 0.2, "r": 0.4}
E_TIMES = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 18, 24])
NOISY_TRUTH = {"rate": 0.6, "level": 2.0, "w_a": 0.4, "w_mu": 0.7, "b": 0.5, "r": 0.3}


def model_of(lines, keys, truth, signed=()):
    table = "\n".join(f"{name} = {{ {'' if name in signed else 'min = 0'} }}" for name in truth)
    return symssm.loads(f"equations = {lines!r}\n{keys}\n[parameters]\n{table}")


ORAL = model_of(
    [
        "dgut = -k*gut*dt",
        "dblood = (k*gut - clearance/volume*blood)*dt",
        f"gut(0) = {E_DOSE}",
        "blood(0) = 0",
        "conc ~ Normal(blood/volume, r)",
        "k ~ LogNormal(log(ka), w_ka)",
        "clearance ~ LogNormal(log(CL), w_CL)",
        "volume ~ LogNormal(log(V), w_V)",
    ],
    'random = ["k", "clearance", "volume"]\nstart_time = 0',
    E_TRUTH,
)
NOISY = model_of(
    [
        "dX = -a*(X - mu)*dt + b*dW",
        "X(0) = 0",
        "y ~ Normal(X, r)",
        "a ~ LogNormal(log(rate), w_a)",
        "mu ~ Normal(level, w_mu)",
    ],
    'random = ["a", "mu"]\nstart_time = 0',
    NOISY_TRUTH,
    signed=["level"],
)


def oral_trial(seed, subjects=200):
    """Times and concentrations after one dose, with a row for each subject."""
    rng, p = np.random.default_rng(seed), np.array(list(E_TRUTH.values()))
    t = np.sort(E_TIMES * rng.uniform(0.85, 1.15, (subjects, len(E_TIMES))))
    ka, clearance, volume = np.exp(np.log(p[:3]) + p[3:6] * rng.standard_normal((subjects, 3))).T[..., None]
    ke = clearance / volume
    curve = E_DOSE * ka / (volume * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))
    return t, curve + p[6] * rng.standard_normal(t.shape)


def noisy_trial(seed, subjects=100, rows=20):
    """Each subject relaxes to a level of its own at a rate of its own, under noise."""
    rng, (rate, level, w_a, w_mu, b, r) = np.random.default_rng(seed), NOISY_TRUTH.values()
    a, mu = rng.lognormal(np.log(rate), w_a, subjects), rng.normal(level, w_mu, subjects)
    steps, path = rng.uniform(0.2, 0.8, (rows, subjects)), [np.zeros(subjects)]
    for kept in np.exp(-a * steps):
        path.append(rng.normal(mu + kept * (path[-1] - mu), b * np.sqrt((1 - kept**2) / (2 * a))))
    return steps.cumsum(axis=0).T, rng.normal(path[1:], r).T


def fitted(model, t, values):
    frame = {"id": np.arange(len(t)).repeat(t.shape[1]), "t": t.ravel(), model.outputs[0]: values.ravel()}
    return model.fit(pd.DataFrame(frame), series="id")


if __name__ == "__main__":
    print(fitted(ORAL, *oral_trial(1)), fitted(NOISY, *noisy_trial(1)), sep="\n\n")
