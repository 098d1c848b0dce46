"""How often the default intervals and forecast bands hold the truth, on data made without symssm.

python benchmarks/intervals.py                         # every design, 300 records of each
python benchmarks/intervals.py --runs 200 --only level # the designs whose names hold a word
python benchmarks/intervals.py --method wald           # another kind of interval, and bands without it
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg
from tqdm import tqdm

import symssm

ROWS = 200  # of most records


class Design(NamedTuple):
    """`draw` gives the arguments of `fit`, those of `forecast`, and the first state's future value."""

    name: str
    model: symssm.Model
    truth: dict[str, float]
    draw: Callable[[np.random.Generator], tuple[dict, dict, float]]


def model(lines, signed="", keys=""):
    """Every parameter is positive but those in `signed`."""
    text = f"equations = {json.dumps(lines.split('; '))}\n{keys}\n"
    names = symssm.loads(text).parameters
    bounds = [f"{name} = {{{'' if name in signed.split() else 'min = 0'}}}" for name in names]
    return symssm.loads(text + "\n".join(["[parameters]", *bounds]))


def ou(times, tau, rng):
    """A stationary Ornstein-Uhlenbeck path with unit variance."""
    x = rng.standard_normal(len(times))
    for i, keep in enumerate(np.exp(-np.diff(times) / tau)):
        x[i + 1] = keep * x[i] + np.sqrt(1 - keep**2) * x[i + 1]
    return x


def noisy(span, mean, noise, rng, uneven=False, rows=ROWS):
    """With tau = 1, and a forecast one time constant ahead."""
    t = np.sort(rng.uniform(0, span, rows)) if uneven else np.arange(rows) * span / rows
    x = mean + ou(np.append(t, t[-1] + 1), 1, rng)
    return {"data": {"t": t, "y": x[:-1] + rng.normal(0, noise, rows)}}, {"times": [t[-1] + 1]}, x[-1]


def square_root(span, rng):
    """Exact transitions of dr = (1 - r) dt + 0.4 sqrt(r) dW."""
    keep, steps = np.exp(-span / ROWS), round(ROWS / span)
    scale, r = 0.04 * (1 - keep), [rng.gamma(12.5, 0.08)]
    for _ in range(ROWS + steps - 1):
        r.append(scale * rng.noncentral_chisquare(25, r[-1] * keep / scale))
    return {"data": np.array(r[:ROWS]), "dt": span / ROWS}, {"steps": steps}, r[-1]


def fractional(span, hurst, rng):
    """dX = (5 - X) dt + dB on a grid 8 times finer, from 5, with noise by circulant embedding."""
    h, steps = span / ROWS / 8, round(ROWS / span)
    lags = np.arange(8 * (ROWS + steps) + 1.0)
    cov = (abs(lags - 1) ** (2 * hurst) - 2 * lags ** (2 * hurst) + (lags + 1) ** (2 * hurst)) / 2
    powers = np.fft.fft(np.r_[cov, cov[-2:0:-1]]).real
    normals = rng.standard_normal(len(powers)) + 1j * rng.standard_normal(len(powers))
    x = [0.0]
    for kick in np.fft.fft(np.sqrt(powers / len(powers)) * normals).real[: len(lags) - 2] * h**hurst:
        x.append(x[-1] * np.exp(-h) + kick * np.exp(-h / 2))
    path = 5 + np.array(x[::8])
    return {"data": path[:ROWS], "dt": span / ROWS}, {"steps": steps}, path[-1]


def oscillator(span, rng):
    """x'' + 2 x' + 100 x = 20 dW/dt, whose swings decay with a time constant of 1."""
    step, spread, steps = span / ROWS, np.diag([1.0, 100.0]), round(ROWS / span)
    move = linalg.expm(np.array([[0, 1], [-100, -2]]) * step)
    root = np.linalg.cholesky(spread - move @ spread @ move.T)
    x = [np.sqrt(spread) @ rng.standard_normal(2)]
    for kick in rng.standard_normal((ROWS + steps - 1, 2)):
        x.append(move @ x[-1] + root @ kick)
    return {"data": np.array(x)[:ROWS, 0] + rng.normal(0, 0.2, ROWS), "dt": step}, {"steps": steps}, x[-1][0]


def driven(span, rng):
    """dX = (2 + 3 u - X) dt + dW, under an input that switches at random about twice in a time constant."""
    keep, steps = np.exp(-span / ROWS), round(ROWS / span)
    u = np.cumsum(rng.random(ROWS + steps) < 2 * span / ROWS) % 2 * 1.0
    u[ROWS // 2 :] = 1 - u[ROWS // 2 :]
    x = [2 + rng.normal(0, np.sqrt(0.5))]
    for level in 2 + 3 * u[:-1]:
        x.append(level + keep * (x[-1] - level) + rng.normal(0, np.sqrt((1 - keep**2) / 2)))
    data = {"y": x[:ROWS] + rng.normal(0, 0.2, ROWS), "u": u[:ROWS]}
    return {"data": data, "dt": span / ROWS}, {"steps": steps, "inputs": {"u": u[ROWS:]}}, x[-1]


def threshold(rng):
    """dX = (-0.5 X - 3 max(X - 0.3, 0)) dt + dW by Euler steps, of which every tenth is kept."""
    x, path = 0.0, []
    for kick in rng.normal(0, np.sqrt(0.005), 20_200).tolist():
        path.append(x := x - (0.5 * x + 3 * max(x - 0.3, 0)) * 0.005 + kick)
    return {"data": np.array(path[:20_000:10]), "dt": 0.05}, {"steps": 20}, path[20_190]


def decay(rng):
    """Ten measurements of 10 exp(-t), as it settles at 2."""
    t = np.linspace(0, 4, 10)
    return (
        {"data": {"t": t, "y": 2 + 10 * np.exp(-t) + rng.normal(0, 0.5, 10)}},
        {"times": [5]},
        2 + 10 * np.exp(-5),
    )


def designs():
    level = model("dX = (mean - X)/tau*dt + sd*sqrt(2/tau)*dW; y ~ Normal(X, s)", "mean")
    intercept = model("dX = (c - a*X)*dt + b*dW; y ~ Normal(X, s); level = c/a; half_life = log(2)/a", "c")
    plain = model("dX = -a*X*dt + b*dW; y ~ Normal(X, s)")
    rate = model("dr = kappa*(theta - r)*dt + sigma*sqrt(r)*dW")
    rough = model("dX = a*(m - X)*dt + eps*dB", "m H", 'hurst = "H"')
    swing = model("dx = v*dt; dv = (-w^2*x - g*v)*dt + b*dW; y ~ Normal(x, s)")
    heated = model("dX = (c + k*u - a*X)*dt + b*dW; y ~ Normal(X, s)", "c k", 'inputs = ["u"]')
    walk, root = {"mean": 5, "tau": 1, "sd": 1, "s": 0.1}, np.sqrt(2)
    for span in 2, 5, 20:
        yield Design(f"level, {span} tau", level, walk, partial(noisy, span, 5, 0.1))
    yield Design("level, uneven, 5 tau", level, walk | {"s": 0.5}, partial(noisy, 5, 5, 0.5, uneven=True))
    yield Design("level, 30 rows, 10 tau", level, walk | {"s": 0.3}, partial(noisy, 10, 5, 0.3, rows=30))
    yield Design(
        "level, 2000 rows, 500 tau", level, walk | {"s": 0.5}, partial(noisy, 500, 5, 0.5, rows=2000)
    )
    for span in 2, 5:
        truth = {"c": 5, "a": 1, "b": root, "s": 0.1, "level": 5, "half_life": np.log(2)}
        yield Design(f"intercept, {span} tau", intercept, truth, partial(noisy, span, 5, 0.1))
        yield Design(
            f"zero mean, {span} tau", plain, {"a": 1, "b": root, "s": 0.3}, partial(noisy, span, 0, 0.3)
        )
        yield Design(
            f"input, {span} tau", heated, {"c": 2, "k": 3, "a": 1, "b": 1, "s": 0.2}, partial(driven, span)
        )
        yield Design(
            f"oscillator, {span} tau", swing, {"w": 10, "g": 2, "b": 20, "s": 0.2}, partial(oscillator, span)
        )
        yield Design(
            f"square root, {span} tau",
            rate,
            {"kappa": 1, "theta": 1, "sigma": 0.4},
            partial(square_root, span),
        )
    for span, hurst in (2, 0.3), (5, 0.3), (5, 0.7):
        truth = {"a": 1, "m": 5, "eps": 1, "H": hurst}
        yield Design(f"fractional, H {hurst}, {span} tau", rough, truth, partial(fractional, span, hurst))
    for step in 2, 50:
        draw = partial(noisy, 500 * step, 0, 0.3, rows=500)
        yield Design(f"fast, step {step} tau", plain, {"a": 1, "b": root, "s": 0.3}, draw)
    kinked = model("dX = (-a*X - k*max(X - d, 0))*dt + eps*dW", "k d")
    yield Design("threshold", kinked, {"a": 0.5, "k": 3, "d": 0.3, "eps": 1}, threshold)
    cooling = model("dX = k*(m - X)*dt; X(0) = x0; y ~ Normal(X, s)", "m x0")
    yield Design("decay, 10 rows", cooling, {"k": 1, "m": 2, "x0": 12, "s": 0.5}, decay)


def held(design, seed, method):
    """Whether each interval and the band hold the truth. A fit that fails holds nothing."""
    record, ahead, future = design.draw(np.random.default_rng(seed))
    try:
        fit = design.model.fit(**record)
        ends = fit.conf_int(method=method, names=list(design.truth))
        band = fit.forecast(**ahead, parameter_uncertainty=method == "auto").conf_int().iloc[-1]
    except (symssm.DataError, symssm.ModelError):
        return dict.fromkeys([*design.truth, "forecast"], False)
    found = {name: ends.at[name, "lower"] <= x <= ends.at[name, "upper"] for name, x in design.truth.items()}
    return found | {"forecast": band["lower"].iloc[0] <= future <= band["upper"].iloc[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="that of the first record")
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--method", default="auto")
    options = parser.parse_args()
    print("| Design | Intervals | Forecast | ms a record |\n|---|---|---|---|")
    for design in designs():
        if any(word in design.name for word in options.only):
            held(design, options.seed, options.method)  # compiles
            seeds, began = range(options.seed, options.seed + options.runs), time.process_time()
            seeds = tqdm(seeds, design.name, leave=False, disable=None)
            shares = pd.DataFrame([held(design, seed, options.method) for seed in seeds]).mean()
            cost, band = 1e3 * (time.process_time() - began) / options.runs, shares.pop("forecast")
            cells = ", ".join(f"{name} {share:.3f}" for name, share in shares.items())
            print(f"| {design.name} | {cells} | {band:.3f} | {cost:.0f} |", flush=True)


if __name__ == "__main__":
    main()
