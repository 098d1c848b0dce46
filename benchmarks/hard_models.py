"""Models whose likelihoods have many maxima, or whose parameters have awkward units, for reliability.py.

Each class draws its parameters in a `Setting`: random units, origins and times. The random climbs that
a fit is held against start from further draws in the same setting, so they know the right magnitudes.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import symssm

SCHEDULES = {
    "even": lambda rng, n: np.arange(n, dtype=float),
    "jittered": lambda rng, n: np.arange(n) + rng.uniform(-0.2, 0.2, n),
    "nightly": lambda rng, n: np.sort(rng.choice(3 * n, n, replace=False) + rng.uniform(-0.15, 0.15, n)),
    "poisson": lambda rng, n: rng.exponential(1, n).cumsum(),
}


class Setting:
    """X is the unit of the values, T the usual step, and U the unit of an input."""

    def __init__(self, rng, rows, schedules, remote):
        self.X, self.T, self.U = 10 ** (rng.uniform(-1, 1, 3) * [6, 4, 3])
        self.rows = int(between(rng, *rows))
        ticks = SCHEDULES[rng.choice(schedules)](rng, self.rows)
        self.span = self.T * np.ptp(ticks)
        self.origin = self.span * between(rng, 1, remote) * (rng.random() < 0.7) if remote else 0.0
        self.times = self.origin + self.T * (ticks - ticks[0])
        self.level = rng.choice([0, 20, 293])  # of a temperature or a covariate, in its own unit


class Class(NamedTuple):
    equations: str
    signed: str  # the parameters without a bound; all others are positive
    truth: Callable
    rows: tuple[int, int] = (200, 500)
    schedules: tuple[str, ...] = tuple(SCHEDULES)
    remote: float = 0  # the time's origin may be so many spans away
    options: Callable = lambda rng, at: {}  # for simulate
    series: int = 1

    def model(self):
        names = set(re.findall(r"\w+", self.equations))
        text = 'equations = """\n' + self.equations.replace("; ", "\n") + '\n"""\n'
        text += f"inputs = {sorted(names & {'Ta', 'heat', 'sun', 'z'})}\n"
        text += "hurst = 0.6\n" * ("dB" in names)
        bounds = [
            f"{name} = {{{'' if name in self.signed.split() else 'min = 0'}}}"
            for name in symssm.loads(text).parameters
        ]
        return symssm.loads(text + "\n".join(["[parameters]", *bounds]))

    def draw(self, model, rng):
        """The truth, its data, the options of the fit, and a source of random starts."""
        at = Setting(rng, self.rows, self.schedules, self.remote)
        truth = self.truth(rng, at)
        frames = [
            model.simulate(truth, times=at.times, seed=rng, **self.options(rng, at)).assign(id=number)
            for number in range(self.series)
        ]
        options = {"series": "id"} if self.series > 1 else {}
        return truth, pd.concat(frames, ignore_index=True), options, lambda: self.truth(rng, at)


def between(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def frequency(rng, at):
    return (rng.uniform(0.3, 3.1) if rng.random() < 0.7 else between(rng, 0.05, 1)) / at.T


def oscillator(rng, at):
    w = frequency(rng, at)
    g = w / between(rng, 1, 300)
    return {"w": w, "g": g, "b": at.X * w * np.sqrt(2 * g), "s": at.X * between(rng, 0.1, 0.7)}


def oscillator_and_slow_state(rng, at):
    a = between(rng, 0.01, 0.2) / at.T
    return oscillator(rng, at) | {"a": a, "q": at.X * between(rng, 0.5, 4) * np.sqrt(2 * a)}


def oscillator_in_logs(rng, at):
    w, g, b, s = oscillator(rng, at).values()
    return {
        "lw": np.log(w),
        "lQ": np.log(w / g),
        "q": b * b,
        "ls": np.log10(s),
        "m": at.X * rng.normal(0, 1e3),
    }


def released(rng, at):
    return {"x0": [at.X * between(rng, 5, 1000), 0]}


def cooling(rng, at):
    tau = at.span * between(rng, 0.03, 0.5)
    return {"m": at.level * at.X, "tau": tau, "b": at.X * np.sqrt(2 / tau), "s": at.X * between(rng, 0.1, 1)}


def carma(order, averaged, in_roots):
    """CARMA(order, averaged) of an odd order, in its companion form."""
    pairs = range(order // 2)
    lines = [f"dx{i} = x{i + 1}*dt" for i in range(order - 1)]
    if in_roots:  # the polynomial is (p + r) times each p^2 + 2 g p + g^2 + w^2
        terms = ["r", "1"]
        for k in pairs:
            padded = ["0", "0", *terms, "0", "0"]
            lines += [
                f"c{k}{i} = (g{k}^2 + w{k}^2)*{padded[i + 2]} + 2*g{k}*{padded[i + 1]} + {padded[i]}"
                for i in range(len(terms) + 1)
            ]
            terms = [*(f"c{k}{i}" for i in range(len(terms) + 1)), "1"]
    else:
        terms = [f"a{i}" for i in range(order)]
    lines += [f"dx{order - 1} = -({' + '.join(f'{terms[i]}*x{i}' for i in range(order))})*dt + b*dW"]
    lines += [f"y ~ Normal(x0{''.join(f' + b{i}*x{i}' for i in range(1, averaged + 1))}, s)"]

    def truth(rng, at):
        w = np.sort(between(rng, 0.4, 1, len(pairs)) * 3 / 3.0 ** np.array(pairs))
        g, r = w / between(rng, 4, 40, len(w)), w[0] * between(rng, 0.1, 0.5)
        roots = np.r_[-r, -g + 1j * w, -g - 1j * w]
        poles, zeros = np.poly(roots).real, np.poly(-between(rng, r, w[-1] / 2, averaged))
        zeros = zeros / zeros[-1]
        shares = np.polyval(zeros, roots) * np.polyval(zeros, -roots)
        shares /= np.polyval(np.polyder(poles), roots) * np.polyval(poles, -roots)
        found = {"b": at.X / np.sqrt(shares.sum().real) * at.T ** (0.5 - order)}
        found |= {f"b{i}": zeros[-1 - i] * at.T**i for i in range(1, averaged + 1)}
        found["s"] = at.X * between(rng, 0.2, 0.6) * np.sqrt(abs(shares.real).min() / shares.sum().real)
        if not in_roots:
            return found | {f"a{i}": poles[-1 - i] / at.T ** (order - i) for i in range(order)}
        found |= {f"w{k}": w[k] / at.T for k in pairs} | {f"g{k}": g[k] / at.T for k in pairs}
        return found | {"r": r / at.T}

    return Class("; ".join(lines), "", truth, (250, 350), ("even", "jittered"))


def weather(rng, at):
    hours = np.arange(at.rows)
    outside = at.level + 4 * np.sin(hours / 8) + rng.normal(0, 0.3, at.rows).cumsum()
    heat = np.repeat(rng.integers(0, 2, at.rows), rng.integers(1, 25, at.rows))[: at.rows]
    sun = np.maximum(np.sin(hours / 8 + 0.5), 0) * rng.uniform(0.2, 1, at.rows)
    return {"inputs": {"Ta": at.X * outside, "heat": at.U * heat, "sun": at.U * sun}}


def building(**typical):
    """Resistances, capacities, areas and noises within a factor of 2 of typical ones."""

    def truth(rng, at):
        units = {"R": at.X / at.U, "C": at.U * at.T / at.X, "A": 1, "q": at.X / np.sqrt(at.T), "s": at.X}
        return {name: size * units[name[0]] * between(rng, 0.5, 2) for name, size in typical.items()}

    return truth


def oral_dose(rng, at):
    ke, volume = between(rng, 2, 6) / at.span, 100 / at.X
    return {
        "ka": ke * between(rng, 3, 15),
        "CL": ke * volume,
        "V": volume,
        "s": at.X * between(rng, 0.01, 0.05),
    }


def two_compartments(rng, at):
    rates = between(rng, 0.6, 1.6, 4) * [60, 6, 12, 5] / at.span
    found = dict(zip(("lka", "lke", "lk12", "lk21", "lV"), np.log([*rates, 100 / at.X]), strict=True))
    return found | {"s": at.X * between(rng, 0.002, 0.01)}


def growth(rng, at):
    shape = {"t0": at.origin + at.span * rng.uniform(0.2, 0.7), "sc": at.span * between(rng, 0.03, 0.2)}
    return shape | {"K": at.X * between(rng, 10, 100), "w": at.X * between(rng, 0.5, 3), "s": at.X}


def gompertz(rng, at):
    t0, sc, *rest = growth(rng, at).values()
    return dict(zip(("K", "w", "s"), rest, strict=True)) | {"c": 1 / sc, "b": np.exp(min(t0 / sc, 6))}


def covariate(rng, at):
    return {
        "inputs": {"z": at.U * (at.level + np.repeat(rng.normal(0, 1, 41), at.rows // 40 + 1)[: at.rows])}
    }


def log_linear(rng, at, rate):
    slope = rng.choice([-1, 1]) * rng.uniform(0.2, 0.8)
    return {"a0": np.log(rate) - slope * at.level, "a1": slope / at.U}


def reverting(rng, at):
    found = log_linear(rng, at, between(rng, 0.02, 0.1) / at.T)
    return found | {"m": at.X * rng.normal(0, 10), "s": at.X / np.sqrt(at.T)}


def decay(rng, at):
    found = log_linear(rng, at, between(rng, 1, 5) / at.span)
    return found | {"A": at.X * between(rng, 10, 100), "w": at.X * between(rng, 0.5, 3), "s": at.X}


def forced(rng, at):
    a, w = between(rng, 0.02, 0.1) / at.T, between(rng, 0.05, 1) / at.T
    push, angle = at.X * np.hypot(a, w) * between(rng, 1, 5), rng.uniform(-np.pi, np.pi)
    found = {"a": a, "w": w, "A": push * np.cos(angle), "B": push * np.sin(angle)}
    return found | {"b": at.X * np.sqrt(2 * a), "s": at.X * between(rng, 0.1, 0.5)}


def forced_with_phase(rng, at):
    a, w, sine, cosine, b, _ = forced(rng, at).values()
    return {
        "a": a,
        "P": 2 * np.pi / w,
        "A": np.hypot(sine, cosine),
        "f": np.arctan2(cosine, sine),
        "b": b / at.T**0.1,
    }


SWING, POINT = "dx = v*dt; dv = (-w^2*x - g*v)*dt + b*dW", "y ~ Normal(x, s)"
PERSON, GRID = "du = 0*dt; u(0) ~ Normal(0, w)", ("even", "jittered")
CLASSES = {
    "any oscillator": Class(f"{SWING}; {POINT}", "", oscillator),
    "and a slow state": Class(
        f"{SWING}; du = -a*u*dt + q*dW2; y ~ Normal(x + u, s)", "", oscillator_and_slow_state
    ),
    "in logs and roots": Class(
        "dx = v*dt; dv = (-exp(2*lw)*x - exp(lw - lQ)*v)*dt + sqrt(q)*dW; y ~ Normal(m + x, 10^ls)",
        "lw lQ ls m",
        oscillator_in_logs,
    ),
    "released pendulum": Class(f"{SWING}; {POINT}", "", oscillator, options=released),
    "cooling curve": Class(
        f"dx = (m - x)/tau*dt + b*dW; {POINT}",
        "m",
        cooling,
        options=lambda rng, at: {"x0": at.X * (at.level + between(rng, 5, 1000))},
    ),
    "carma 3 terms": carma(3, 1, False),
    "carma 5 roots": carma(5, 2, True),
    "carma 7 terms": carma(7, 2, False),
    "carma 7 roots": carma(7, 2, True),
    "room and wall": Class(
        "dTi = ((Te - Ti)/Rie + heat + Aw*sun)/Ci*dt + qi*dW1; "
        "dTe = ((Ti - Te)/Rie + (Ta - Te)/Rea)/Ce*dt + qe*dW2; y ~ Normal(Ti, s)",
        "",
        building(Rie=3, Rea=12, Ci=2, Ce=8, Aw=0.5, qi=0.05, qe=0.05, s=0.05),
        schedules=("even",),
        options=weather,
    ),
    "four-state house": Class(
        "dTs = (Ti - Ts)/tau*dt; dTh = ((Ti - Th)/Rih + heat)/Ch*dt + qh*dW1; "
        "dTi = ((Te - Ti)/Rie + (Th - Ti)/Rih + Aw*sun)/Ci*dt + qi*dW2; "
        "dTe = ((Ti - Te)/Rie + (Ta - Te)/Rea)/Ce*dt + qe*dW3; y ~ Normal(Ts, s)",
        "",
        lambda rng, at: (
            building(Rie=3, Rea=12, Rih=8, Ci=2, Ce=10, Ch=0.4, Aw=0.5, qi=0.03, qe=0.03, qh=0.1, s=0.01)(
                rng, at
            )
            | {"tau": at.T * between(rng, 0.5, 1.5)}
        ),
        (400, 600),
        ("even",),
        options=weather,
    ),
    "oral dose": Class(
        "dg = -ka*g*dt; dc = (ka*g - CL/V*c)*dt; g(0) = 100; c(0) = 0; y ~ Normal(c/V, s)",
        "",
        oral_dose,
        (20, 60),
    ),
    "two compartments": Class(
        "dg = -exp(lka)*g*dt; dc = (exp(lka)*g - (exp(lke) + exp(lk12))*c + exp(lk21)*p)*dt; "
        "dp = (exp(lk12)*c - exp(lk21)*p)*dt; g(0) = 100; c(0) = 0; p(0) = 0; y ~ Normal(c/exp(lV), s)",
        "lka lke lk12 lk21 lV",
        two_compartments,
        (80, 200),
    ),
    "logistic curve": Class(
        f"{PERSON}; y ~ Normal(u + K/(1 + exp(-(t - t0)/sc)), s)",
        "K t0 sc",
        growth,
        (12, 30),
        GRID,
        1e4,
        series=8,
    ),
    "gompertz curve": Class(
        f"{PERSON}; y ~ Normal(u + K*exp(-b*exp(-c*t)), s)", "", gompertz, (12, 30), GRID, series=8
    ),
    "covariate on a rate": Class(
        "dx = exp(a0 + a1*z)*(m - x)*dt + s*dW",
        "a0 a1 m",
        reverting,
        (600, 1500),
        ("even",),
        options=covariate,
    ),
    "covariate on decay": Class(
        f"{PERSON}; y ~ Normal(u + A*exp(-exp(a0 + a1*z)*t), s)",
        "a0 a1 A",
        decay,
        (10, 20),
        GRID,
        options=lambda rng, at: {"inputs": {"z": at.U * (at.level + rng.normal())}},
        series=10,
    ),
    "remote period": Class(
        f"dx = (A*sin(w*t) + B*cos(w*t) - a*x)*dt + b*dW; {POINT}", "A B", forced, remote=2000
    ),
    "remote phase": Class(
        "dx = (A*sin(2*pi*t/P + f) - a*x)*dt + b*dB",
        "f",
        forced_with_phase,
        (500, 1000),
        ("even",),
        2000,
        lambda rng, at: {"x0": 0.0},
    ),
}
