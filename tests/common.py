"""Models, values and short cuts that several test files use."""

import json
from pathlib import Path

import symssm

EXAMPLES = Path(__file__).parents[1] / "examples"
OU = {"a": 0.5, "b": 1.0, "s": 0.3}
HIDDEN = {"a": 0.8, "b": 1.1, "sigma": 0.4}
PAPER = {"a": 1.5, "b": 0.3, "sigma": 0.02}
SENSOR = {"offset": 1.0, "tau": 2.0, "q": 0.3, "arw": 0.1}


def example(name):
    return symssm.load(EXAMPLES / f"{name}.toml")


def model(lines, rest=""):
    """From equations between semicolons, and the rest of a model file."""
    return symssm.loads(f"equations = {json.dumps(lines.split('; '), ensure_ascii=False)}\n{rest}")


def held(model, theta, data, **options):
    """A fit with nothing to estimate."""
    return model.fit(data, fixed=theta, **options)


def ou_fit(seed, n=150, truth=OU, dt=0.5, **options):
    ou = example("noisy_ou")
    return ou.fit(ou.simulate(truth, n=n, dt=dt, seed=seed), **options)
