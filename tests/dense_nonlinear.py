"""Independent answers for nonlinear models: the Fokker-Planck equation on a grid, and fine paths."""

import functools

import numpy as np
import pandas as pd
from scipy import linalg, stats

import symssm


def grid_filter(grid, drift, noise, start, measure, times, values):
    """The log-likelihood of one hidden state, and its filtered density on each row, by a spectral method."""
    size, spacing = len(grid), grid[1] - grid[0]
    waves = 2j * np.pi * np.fft.fftfreq(size, spacing)[:, None]
    first, second = (np.fft.ifft(waves**k * np.fft.fft(np.eye(size), axis=0), axis=0).real for k in (1, 2))
    fokker_planck = -first * drift(grid) + second * noise(grid) ** 2 / 2
    transition = functools.cache(lambda step: linalg.expm(fokker_planck * step))
    density, loglik, densities = start(grid), 0.0, []
    likelihoods = measure(np.asarray(values)[:, None], grid)
    for step, value, likelihood in zip(
        np.diff(times, prepend=times[0]).round(12), values, likelihoods, strict=True
    ):
        density = np.maximum(transition(step) @ density, 0)
        if not np.isnan(value):
            density = density * likelihood
            mass = density.sum() * spacing
            density, loglik = density / mass, loglik + np.log(mass)
        densities.append(density)
    return loglik, np.array(densities)


def heun(drift, noise, start, times, rng, refine=50):
    """States at the times. `drift` and `noise` take and give arrays. Each state has a noise of its own."""
    x, path = np.array(start, dtype=float), []
    for step in np.diff(times, append=times[-1]) / refine:
        path.append(x)
        for normal in rng.standard_normal((refine, *x.shape)):
            kick, slope = noise(x) * normal * step**0.5, drift(x)
            x = x + step * (slope + drift(x + step * slope + kick)) / 2 + kick
    return np.array(path)


def model_of(lines, positive, free="", keys=""):
    """A model from lines joined by "; ", with parameters that are positive, and others that are unbounded."""
    table = [f"{name} = {{ min = 0 }}" for name in positive.split()] + [
        f"{name} = {{}}" for name in free.split()
    ]
    return symssm.loads("\n".join([f"equations = {lines.split('; ')!r}", keys, "[parameters]", *table]))


class Design:
    """One hidden state with additive noise b, and the law of y given it as a scipy distribution."""

    def __init__(self, lines, truth, drift, law, step, ends, start=None, free=""):
        self.truth, self.drift, self.law, self.step, self.ends, self.start = (
            truth,
            drift,
            law,
            step,
            ends,
            start,
        )
        self.model = model_of(lines, " ".join(name for name in truth if name not in free.split()), free)

    def first(self, p):
        return stats.norm(*self.start or (0, p["b"] / np.sqrt(2 * p["a"])))

    def data(self, seed, rows, copies=1):
        """A list of tables."""
        rng, p, times = np.random.default_rng(seed), self.truth, np.arange(rows) * self.step
        states = heun(
            lambda x: self.drift(x, p), lambda x: p["b"], self.first(p).rvs(copies, rng), times, rng
        )
        return [
            pd.DataFrame({"t": times, "y": self.law(x, p).rvs(random_state=rng) * 1.0, "X": x})
            for x in states.T
        ]

    def filtered(self, p, data, size=192):
        grid = np.linspace(*self.ends, size)

        def measure(y, x):
            law = self.law(x, p)
            return law.pmf(y) if hasattr(law, "pmf") else law.pdf(y)

        drift, noise = lambda x: self.drift(x, p), lambda x: p["b"] + 0 * x
        return grid, *grid_filter(
            grid, drift, noise, self.first(p).pdf, measure, data["t"].to_numpy(), data["y"].to_numpy()
        )

    def loglik(self, p, data):
        return self.filtered(p, data)[1]


def _decay(x, p):
    return -p["a"] * x


def _well(step, r):
    lines = "dX = a*X*(1 - X^2)*dt + b*dW; X(0) ~ Normal(1, 0.3); y ~ Normal(X, r)"
    drift, law = lambda x, p: p["a"] * x * (1 - x * x), lambda x, p: stats.norm(x, p["r"])
    return Design(lines, {"a": 1.0, "b": 0.7, "r": r}, drift, law, step, (-3.2, 3.2), (1, 0.3))


OU = "dX = -a*X*dt + b*dW; "
DESIGNS = {
    "poisson": Design(
        OU + "y ~ Poisson(exp(m + X))", {"a": 0.5, "b": 0.7, "m": 0.0}, _decay,
        lambda x, p: stats.poisson(np.exp(p["m"] + x)), 0.5, (-6, 6), free="m",
    ),
    "bernoulli": Design(
        OU + "y ~ Bernoulli(logistic(m + X))", {"a": 0.3, "b": 1.2, "m": 0.3}, _decay,
        lambda x, p: stats.bernoulli(1 / (1 + np.exp(-p["m"] - x))), 0.5, (-14, 14), free="m",
    ),
    "volatility": Design(
        OU + "y ~ Normal(0, s*exp(X/2))", {"a": 0.05, "b": 0.3, "s": 1.0}, _decay,
        lambda x, p: stats.norm(0, p["s"] * np.exp(x / 2)), 1.0, (-8, 8),
    ),
    "student": Design(
        OU + "y ~ StudentT(3, X, s)", {"a": 0.5, "b": 0.7, "s": 0.3}, _decay,
        lambda x, p: stats.t(3, x, p["s"]), 0.3, (-5.5, 5.5),
    ),
    "logistic": Design(
        "dX = a*(1 - exp(X)/K)*dt + b*dW; X(0) ~ Normal(0, 0.3); y ~ Normal(exp(X), r)",
        {"a": 1.0, "K": 1.0, "b": 0.5, "r": 0.2}, lambda x, p: p["a"] * (1 - np.exp(x) / p["K"]),
        lambda x, p: stats.norm(np.exp(x), p["r"]), 0.5, (-4.5, 2.2), (0, 0.3),
    ),
    "well": _well(0.1, 0.3),
    "coarse well": _well(1.0, 0.5),
}  # fmt: skip
