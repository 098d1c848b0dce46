"""How often default 95% intervals hold the truth when the start or the clock is not what a fit expects.

The data come from Heun's scheme on a fine grid, with each equation written out here, and not from
model.simulate. It exits with an error if a design covers outside 0.90 to 0.98, beyond chance.

python benchmarks/start_coverage.py [--runs 300] [--seed 0] [WORD ...]   # the designs with these words
"""

import argparse
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import symssm

FINE = 0.01  # the simulation's step. The fastest rate is 2


@dataclass
class Design:
    equations: str
    truth: dict
    drift: Callable  # of the states, the time and the input, each with a column for every path
    noise: list  # each state's coefficient of its own Wiener process
    seen: Callable
    start: Callable  # of a generator and the number of paths
    rows: int
    step: float
    even: bool = True
    series: int = 1
    keys: str = ""
    signed: tuple = ("m", "c", "A", "B", "mu")

    def model(self):
        bounds = [f"{name} = {{{'' if name in self.signed else 'min = 0'}}}" for name in self.truth]
        lines = self.equations.replace("; ", "\n")
        return symssm.loads("\n".join([f'equations = """{lines}"""', self.keys, "[parameters]", *bounds]))

    def tables(self, runs, rng):
        """Each run's data. The input is held between rows, and is correlated from row to row."""
        paths, ticks = runs * self.series, round(self.step / FINE)
        gaps = np.full(self.rows - 1, ticks) if self.even else rng.geometric(1 / ticks, self.rows - 1)
        times, x = FINE * np.append(0, gaps.cumsum()), self.start(rng, paths)
        u = 0.7 * rng.standard_normal(paths) + 0.7 * rng.standard_normal((self.rows, paths))
        y, noise = [self.seen(x)], np.array(self.noise)[:, None] * FINE**0.5
        for first, gap, held in zip(times, gaps, u, strict=False):
            for t in first + FINE * np.arange(gap):
                kick, slope = noise * rng.standard_normal(x.shape), np.array(self.drift(x, t, held))
                x = x + kick + FINE / 2 * (slope + self.drift(x + FINE * slope + kick, t + FINE, held))
            y.append(self.seen(x))
        y = np.array(y) + self.truth.get("s", 0) * rng.standard_normal((self.rows, paths))
        labels = np.arange(self.series).repeat(self.rows)
        for own in np.arange(paths).reshape(runs, -1):
            columns = {"y": y[:, own].T.ravel(), "u": u[:, own].T.ravel()}
            yield {"t": np.tile(times, self.series), "id": labels, **columns}


def at(*means, sd=0.0):
    return lambda rng, paths: (
        np.array(means)[:, None] + np.array(sd, ndmin=1)[:, None] * rng.normal(size=(len(means), paths))
    )


def first(x):
    return x[0]


def cooling(out, **options):
    """Ten time constants. The stationary sd is 1."""
    equations, truth = "dX = a*(m - X)*dt + b*dW; y ~ Normal(X, s)", {"a": 0.5, "m": 20, "b": 1, "s": 0.3}
    options = {"start": at(20.0 + out), "rows": 200, "step": 0.1} | options
    return Design(equations, truth, lambda x, t, u: [0.5 * (20 - x[0])], [1], first, **options)


def decay(out, **options):
    equations, truth = "dX = -a*X*dt + b*dW; y ~ Normal(X, s)", {"a": 0.5, "b": 1, "s": 0.3}
    return Design(equations, truth, lambda x, t, u: [-0.5 * x[0]], [1], first, at(out), 200, 0.1, **options)


def pendulum(out, **options):
    """The stationary sds of x and v are 0.5 and 1."""
    equations = "dx = v*dt; dv = (-w^2*x - g*v)*dt + b*dW; y ~ Normal(x, s)"
    truth, drift = {"w": 2, "g": 0.5, "b": 1, "s": 0.1}, lambda x, t, u: [x[1], -4 * x[0] - 0.5 * x[1]]
    options = {"start": at(0.5 * out, 0.0), "rows": 300, "step": 0.2} | options
    return Design(equations, truth, drift, [0, 1], first, **options)


def three_states(out, **options):
    equations = "dx = v*dt; dv = (-w^2*x - g*v)*dt + b*dW1; dz = -a*z*dt + q*dW2; y ~ Normal(x + z, s)"
    truth = {"w": 2, "g": 0.5, "b": 1, "a": 0.2, "q": 0.4, "s": 0.1}

    def drift(x, t, u):
        return [x[1], -4 * x[0] - 0.5 * x[1], -0.2 * x[2]]

    start = at(0.5 * out / 2**0.5, 0.0, 0.4**0.5 * out / 2**0.5)
    return Design(equations, truth, drift, [0, 1, 0.4], lambda x: x[0] + x[2], start, 600, 0.25, **options)


def seasonal(**options):
    equations = "dX = (-a*X + c + m*t + A*sin(t/2) + B*cos(t/2))*dt + b*dW; y ~ Normal(X, s)"
    truth = {"a": 1, "c": 2, "m": 0.05, "A": 3, "B": 0, "b": 0.5, "s": 0.3}

    def drift(x, t, u):
        return [-x[0] + 2 + 0.05 * t + 3 * np.sin(t / 2)]

    return Design(equations, truth, drift, [0.5], first, at(0.0), 400, 0.5, **options)


def pulse(**options):
    """A forcing that no finite linear system produces, on two states."""
    equations = "dx = v*dt; dv = (-w^2*x - g*v + A/(1 + (t - 30)^2/4))*dt + b*dW; y ~ Normal(x, s)"
    truth = {"w": 2, "g": 0.5, "A": 20, "b": 1, "s": 0.2}

    def drift(x, t, u):
        return [x[1], -4 * x[0] - 0.5 * x[1] + 20 / (1 + (t - 30) ** 2 / 4)]

    return Design(equations, truth, drift, [0, 1], first, at(0.0, 0.0), 250, 0.4, **options)


def treated(rows, **options):
    equations = "dX = (-a*X + c*u)*dt + b*dW; y ~ Normal(X, s)"
    truth, drift = {"a": 0.5, "c": 1, "b": 1, "s": 0.7}, lambda x, t, u: [-0.5 * x[0] + u]
    options |= {"series": 300, "keys": 'inputs = ["u"]'}
    return Design(equations, truth, drift, [1], first, at(1.0, sd=1.5), rows, 1.0, **options)


def intercepts(rows, **options):
    """People begin a unit below their own means."""
    equations = "dy = a*(level - y)*dt + b*dW; dlevel = 0*dt; level(0) ~ Normal(mu, tau)"

    def start(rng, paths):
        level = rng.normal(5, 1, paths)
        return np.array([level + rng.normal(-1, 0.7, paths), level])

    truth, drift = {"a": 1, "b": 1, "mu": 5, "tau": 1}, lambda x, t, u: [x[1] - x[0], 0 * x[1]]
    options |= {"series": 300, "keys": 'observed = ["y"]'}
    return Design(equations, truth, drift, [1, 0], first, start, rows, 1.0, **options)


def designs():
    found = {}
    for even, times in (True, "even"), (False, "uneven"):
        for make, starts in (
            (decay, (0, 2.5, 5)),
            (cooling, (0, 1, 2, 3, 5, 20)),
            (pendulum, (0, 3, 20)),
            (three_states, (0, 3, 20)),
        ):
            for out in starts if even else starts[-2:]:
                found[f"{make.__name__}, {out:g} sd out, {times}"] = make(float(out), even=even)
        found[f"seasonal forcing, {times}"], found[f"pulse forcing, {times}"] = (
            seasonal(even=even),
            pulse(even=even),
        )
    for rows in 3, 5, 10:
        for out in 0, 0.3, 3:
            panel = {"start": at(20.0 + out, sd=1), "rows": rows, "step": 0.5, "series": 300}
            found[f"panel of {rows} rows, {out:g} sd out"] = cooling(out, **panel)
        found[f"panel of {rows} rows, input"] = treated(rows, even=rows < 10)
        found[f"panel of {rows} rows, random intercept"] = intercepts(rows, even=rows < 10)
    panel = {"start": at(2.0, 0.0, sd=[0.3, 0.3]), "rows": 10, "step": 0.4, "series": 50}
    return found | {"panel of 10 rows, pendulums": pendulum(0, **panel)}


def coverage(design, runs, rng):
    """The share of intervals that hold each parameter. A fit that fails holds none."""
    model, truth, held, changed = design.model(), pd.Series(design.truth), [], 0
    for data in design.tables(runs, rng):
        try:
            fit = model.fit(data, series="id" if design.series > 1 else None)
            ends = fit.conf_int()
            held.append((ends["lower"] <= truth) & (truth <= ends["upper"]) & fit.converged)
            changed += "stationary" not in fit.starts.values()
        except ValueError:
            held.append(truth != truth)
    return pd.DataFrame(held).mean(), changed / runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options, missed = parser.parse_args(), []
    chance = 2 * np.sqrt(np.array([0.9 * 0.1, 0.98 * 0.02]) / options.runs)
    print("| Design | Not stationary | Lowest | Highest |\n|---|---|---|---|")
    for name, design in designs().items():
        if all(word in name for word in options.words):
            rng = np.random.default_rng([options.seed, zlib.crc32(name.encode())])
            shares, changed = coverage(design, options.runs, rng)
            ends = (f"{shares[each]:.3f} ({each})" for each in (shares.idxmin(), shares.idxmax()))
            print(f"| {name} | {changed:.2f} | {' | '.join(ends)} |", flush=True)
            missed += [name] * (not shares.between(0.9 - chance[0], 0.98 + chance[1]).all())
    sys.exit(f"Outside 0.90 to 0.98: {'; '.join(missed)}" if missed else 0)
