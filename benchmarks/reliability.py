"""Do default fits find the maximum? Random models of both families, in random units, with no start values.

A fit is held against the best of a climb from the truth and of climbs from random starts, leaving out
aliases above the Nyquist rate. It has reached the maximum if it is within 0.1 of that, and it is
silently short if it is more than 2 below with no warning about the search. A claim of convergence is
false if a derivative-free search nearby still gains.

    python benchmarks/reliability.py [--hard | --only NAME ...] [--draws 10] [--climbs 30] [--seed 0]
"""

import argparse
import functools
import re
import time

import numpy as np
from hard_models import CLASSES
from scipy import optimize

import symssm
from symssm.inference.optimise import optimise

# A parameter's dimension is (power of the value's unit, power of the time's unit).
RATE, NOISE, VALUE, NUMBER = (0, -1), (1, -0.5), (1, 0), (0, 0)
POINT = "y ~ Normal(x, s)"
MODELS = {
    "ou": ("dx = a*(mu - x)*dt + b*dW", {"a": RATE, "mu": VALUE, "b": NOISE}),
    "noisy ou": (f"dx = (f - a*x)*dt + b*dW; {POINT}", {"a": RATE, "f": (1, -1), "b": NOISE, "s": VALUE}),
    "time constant": (f"dx = -x/tau*dt + v*sqrt(2/tau)*dW; {POINT}", {"tau": (0, 1), "v": VALUE, "s": VALUE}),
    "log rate": (f"dx = -exp(k)*x*dt + sqrt(q)*dW; {POINT}", {"k": "log rate", "q": (2, -1), "s": VALUE}),
    "integrated": (
        "dx = -a*x*dt + b*dW1; dY = (mu + x)*dt + s*dW2",
        {"a": RATE, "b": (1, -1.5), "mu": (1, -1), "s": NOISE},
    ),
    "two rates": (
        "dx = -a*x*dt + b*dW1; dz = -c*z*dt + d*dW2; y ~ Normal(x + z, s)",
        {"a": RATE, "b": NOISE, "c": RATE, "d": NOISE, "s": VALUE},
    ),
    "two integrated": (
        "dx = -a*x*dt + b*dW1; dz = -c*z*dt + d*dW2; dY = (x + z)*dt + s*dW3",
        {"a": RATE, "b": (1, -1.5), "c": RATE, "d": (1, -1.5), "s": NOISE},
    ),
    "oscillator": (
        f"dx = v*dt; dv = (-w^2*x - 0.5*z*w*v)*dt + b*dW; {POINT}",
        {"w": RATE, "z": NUMBER, "b": (1, -1.5), "s": VALUE},
    ),
    "random walk": (f"dx = f*dt + q*dW; {POINT}", {"f": (1, -1), "q": NOISE, "s": VALUE}),
    "clock": (f"dx = v*dt + q*dW1; dv = r*dW2; {POINT}", {"q": NOISE, "r": (1, -1.5), "s": VALUE}),
    "coupled": (
        "dx = (-a*x + 0.3*k*z)*dt + b*dW1; dz = (-0.5*m*x - c*z)*dt + 0.5*e*dW1 + d*dW2",
        {"a": RATE, "k": RATE, "m": RATE, "c": RATE, "b": NOISE, "e": NOISE, "d": NOISE},
    ),
    "cascade": (
        "dx = (k*z - a*x)*dt + b*dW1; dz = -c*z*dt + d*dW2; y1 ~ Normal(x, s); y2 ~ Normal(z + mu, r)",
        {"k": RATE, "a": RATE, "b": NOISE, "c": RATE, "d": NOISE, "s": VALUE, "mu": VALUE, "r": VALUE},
    ),
    "heated room": (
        f"dx = (-x/(R*C) + u/C)*dt + b*dW; {POINT}",
        {"R": VALUE, "C": (-1, 1), "b": NOISE, "s": VALUE},
    ),
    "heated wall": (
        f"dz = (a*(x - z) - c*z)*dt + b*dW1; dx = (k*(z - x) + g*u)*dt; {POINT}",
        {"a": RATE, "c": RATE, "k": RATE, "g": (1, -1), "b": NOISE, "s": VALUE},
    ),
    "three states": (
        "dx = v*dt; dv = (-w^2*x - g*v + k*z)*dt + b*dW1; dz = -a*z*dt + d*dW2; "
        "y1 ~ Normal(x, s); y2 ~ Normal(z, r)",
        {"w": RATE, "g": RATE, "k": (0, -2), "b": (1, -1.5), "a": RATE, "d": NOISE, "s": VALUE, "r": VALUE},
    ),
    "fractional ou": ("dx = a*(mu - x)*dt + e*dB", {"a": RATE, "mu": VALUE, "e": "fractional", "H": "hurst"}),
    "fractional drift": ("dx = f*dt + e*dB", {"f": (1, -1), "e": "fractional", "H": "hurst"}),
    "double well": (
        "dx = (a*x - c*x^3)*dt + 0.5*e*dB",
        {"a": RATE, "c": (-2, -1), "e": "fractional", "H": "hurst"},
    ),
    "logistic": ("dx = a*x*(1 - x/K)*dt + 0.1*e*x*dW", {"a": RATE, "K": VALUE, "e": (0, -0.5)}),
    "square root": ("dx = a*(m - x)*dt + 0.1*e*sqrt(x)*dW", {"a": RATE, "m": VALUE, "e": (0.5, -0.5)}),
}
UNBOUNDED = {"mu", "f", "k", "m", "e", "H", "g"}


def build(equations, dimensions, bounded):
    text = 'equations = """\n' + equations.replace("; ", "\n") + '\n"""\n'
    text += 'observed = ["Y"]\n' * ("dY" in equations) + 'inputs = ["u"]\n' * (
        "u" in re.findall(r"\w+", equations)
    )
    text += 'hurst = "H"\n' * ("H" in dimensions)
    ranges = [f"{name} = {{{'' if name in UNBOUNDED else 'min = 0'}}}" for name in dimensions]
    return symssm.loads(text + "\n".join(["[parameters]", *ranges]) * bounded)


def draw(model, dimensions, rng):
    """True parameters in random units, and data from them."""
    value, second, hurst = 10 ** rng.uniform(-9, 9), 10 ** rng.uniform(-5, 5), rng.uniform(0.2, 0.8)
    linear, truth = isinstance(model, symssm.LinearModel), {}
    for name, dimension in dimensions.items():
        size = np.exp(rng.uniform(-1.5, 1.5) if linear else rng.uniform(-0.7, 0.7)) * (
            0.3 if name in "sr" else 1
        )
        powers = {"fractional": (1, -hurst), "log rate": RATE, "hurst": NUMBER}.get(dimension, dimension)
        truth[name] = size * value ** powers[0] * second ** powers[1]
        truth[name] = {"log rate": np.log(truth[name]), "hurst": hurst}.get(dimension, truth[name])
    n = int(10 ** rng.uniform(2.5, 5 if linear else 3.5))
    step = second * min(10 ** rng.uniform(1.5, 3) / n, 0.3 if linear else 0.05)
    steps = rng.uniform(0.2, 1.8, n) if linear and n < 20_000 and rng.random() < 0.4 else np.ones(n)
    design = {"times": step * np.r_[0, steps.cumsum()]} if np.ptp(steps) else {"n": n, "dt": step}
    inputs = {"u": np.repeat(rng.uniform(0, 3, 41), n // 40 + 1)[: n + 1]}
    data = model.simulate(truth, **design, inputs=inputs, x0=None if linear else value, seed=rng)
    return truth, data, {}, functools.partial(scattered, truth, rng)


def scattered(truth, rng):
    return {name: value * np.exp(rng.normal(0, 0.7)) for name, value in truth.items()}


def shortfall(fit, starts):
    """How far the best of the climbs from the starts ends above the fit. Hopeless ones stop early."""
    likelihood, best = fit.likelihood, fit.loglik
    for start in starts:
        theta = likelihood.complete(start)
        theta = np.where(theta < likelihood.lower, -theta, theta).clip(likelihood.lower, likelihood.upper)
        optimum = optimise(likelihood, theta, rough=True, steps=100)
        if optimum.value > best - 0.05 if optimum.converged else optimum.value > best - 3:
            optimum = optimise(likelihood, optimum.theta, steps=60)
        if not (likelihood.handicap(optimum.theta) or likelihood.objection(optimum.theta)):
            best = max(best, optimum.value)
    return best - fit.loglik


def local_gain(fit):
    """What Nelder-Mead still finds within a standard error or so."""
    theta = fit.maximum.to_numpy()
    scale = np.where(np.isfinite(fit.stderr), np.fmin(fit.stderr, abs(theta) + 1e-300), 0.1 * abs(theta))

    def loss(u):
        return -fit.likelihood.loglik(theta + scale * np.tanh(u))

    simplex = np.vstack([np.zeros(len(theta)), 0.1 * np.eye(len(theta))])
    options = {"initial_simplex": simplex, "maxfev": 150}
    return -optimize.minimize(loss, simplex[0], method="Nelder-Mead", options=options).fun - fit.loglik


def outcome(model, drawn, climbs):
    """One fit's entries in the table, its seconds and its shortfall."""
    truth, data, options, random_start = drawn
    began = time.process_time()
    fit = model.fit(data, **options)
    seconds = time.process_time() - began
    short = shortfall(fit, [truth, *(random_start() for _ in range(climbs))])
    doubted = bool(fit.record.optimum.doubt) or not fit.converged
    false_claim = fit.converged and local_gain(fit) > 0.01
    return [1, short < 0.1, short > 2 and not doubted, doubted, fit.converged, false_claim], seconds, short


def survey(description, models, prepared, hard=()):
    """Prints the table. `prepared` gives a model, and a function that draws as `Class.draw` does."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--draws", type=int, default=10, help="fits of each model")
    parser.add_argument("--climbs", type=int, default=30, help="random climbs against each fit")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", default=models)
    parser.add_argument("--hard", dest="only", action="store_const", const=hard)
    arguments, totals = parser.parse_args(), np.zeros(6, dtype=int)
    row = "{:20}{:>5}{:>9}{:>16}{:>9}{:>11}{:>14}{:>11}".format
    print(
        row("model", "fits", "reached", "silently short", "doubted", "converged", "false claims", "median ms")
    )
    for name in arguments.only:
        number, counts, times = list(models).index(name), np.zeros(6, dtype=int), []
        model, drawn = prepared(name, number, arguments.seed)
        for repeat in range(arguments.draws):
            rng = np.random.default_rng([arguments.seed, number, repeat])
            entries, seconds, short = outcome(model, drawn(rng), arguments.climbs)
            counts += entries
            times.append(seconds)
            if short >= 0.1:
                print(f"  draw {repeat} is short by {short:.3g}" + ", and doubted" * entries[3], flush=True)
        print(row(name, *counts, f"{1e3 * np.median(times):.0f}"), flush=True)
        totals += counts
    print(row("all", *totals, ""))


def prepared(name, number, seed):
    if name in CLASSES:
        model = CLASSES[name].model()
        return model, functools.partial(CLASSES[name].draw, model)
    equations, dimensions = MODELS[name]
    model = build(equations, dimensions, number % 3 != 2)
    return model, functools.partial(draw, model, dimensions)


if __name__ == "__main__":
    survey(__doc__, [*MODELS, *CLASSES], prepared, hard=list(CLASSES))
