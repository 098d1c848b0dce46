"""Do default fits of nonlinear models find the maximum, in random units and with no start values?

The table is that of reliability.py.

    python benchmarks/fractional_reliability.py [--draws 10] [--climbs 30] [--only NAME ...] [--seed 0]
"""

import functools
import re

import numpy as np
from reliability import scattered, survey

import symssm

# After the equations: each parameter's typical value and its unit. X, Y and T are those of the two
# states and of time, and B that of the noise. A sign says that the parameter is never bounded.
MODELS = {
    "forced": ("dx = (A*sin(w*t) - a*x)*dt + s*dB", "A +1 X/T, w 3 1/T, a 1 1/T, s 0.6 X/B"),
    "period and phase": (
        "dx = a*(m + A*cos(2*pi*t/P + f) - x)*dt + s*dB",
        "a 1 1/T, m +5 X, A 1 X, P 2 T, f +1.5 1, s 0.6 X/B",
    ),
    "two waves": (
        "dx = (A*sin(w*t) + C*cos(v*t) - a*x)*dt + s*dB",
        "A +2 X/T, w 1.5 1/T, C +2 X/T, v 7 1/T, a 1 1/T, s 0.5 X/B",
    ),
    "seasonal growth": (
        "dx = x*(r + A*sin(w*(t - d)) - r*x/K)*dt + s*x*dB",
        "r 1 1/T, A 0.5 1/T, w 2 1/T, d +0.5 T, K 1 X, s 0.15 1/B",
    ),
    "pumped": ("dx = (c*sin(w*t) - a)*x*dt + s*dW", "c +1.5 1/T, w 4 1/T, a 1 1/T, s 1 X/B"),
    "washboard": ("dx = (f - A*sin(k*x))*dt + s*dB", "f +1.5 X/T, A 1.2 X/T, k 2 1/X, s 0.4 X/B"),
    "gompertz": ("dx = a*x*log(K/x)*dt + s*x*dB", "a 1 1/T, K 2 X, s 0.3 1/B"),
    "theta logistic": ("dx = r*x*(1 - (x/K)^p)*dt + s*x*dW", "r 1.5 1/T, K 2 X, p 1.5 1, s 0.4 1/B"),
    "grazing": (
        "dx = (f - V*x/(K + x))*dt + s*x*dB",
        "f 1 X/T, V 5 X/T, K 1 X, s 0.5 1/B",
    ),
    "hill": (
        "dx = (V/(1 + (x/K)^p) - a*x)*dt + s*x*dW",
        "V 4 X/T, K 1 X, p 3 1, a 0.7 1/T, s 0.5 1/B",
    ),
    "saturating": ("dx = -A*tanh((x - c)/L)*dt + s*dB", "A 2 X/T, c +3 X, L 0.4 X, s 1 X/B"),
    "bump": (
        "dx = (A*exp(-(x - c)^2/L^2) - a*x)*dt + s*dB",
        "A +2.5 X/T, c +0.3 X, L 0.5 X, a 1.5 1/T, s 1 X/B",
    ),
    "exponential": ("dx = (A*exp(-x/L) - f)*dt + s*dW", "A 2 X/T, L 1 X, f +1 X/T, s 0.8 X/B"),
    "friction": ("dx = (f - c*x*abs(x))*dt + s*dB", "f +1 X/T, c 1 1/X/T, s 1 X/B"),
    "threshold": (
        "dx = (f - a*x - c*max(x - d, 0))*dt + s*dW",
        "f +0.5 X/T, a 0.7 1/T, c +4 1/T, d +0.4 X, s 1 X/B",
    ),
    "pearson": ("dx = a*(m - x)*dt + sqrt(q + r*x^2)*dW", "a 1.5 1/T, m +0.5 X, q 0.5 X*X/T, r 0.4 1/T"),
    "shifted noise": ("dx = a*(m - x)*dt + (s + r*x)*dB", "a 1 1/T, m +1 X, s 0.3 X/B, r 0.25 1/B"),
    "power noise": ("dx = a*(m - x)*dt + s*(x/m)^p*dB", "a 1 1/T, m 1 X, s 0.25 X/B, p 0.9 1"),
    "exponential noise": ("dx = -a*x*dt + exp(b + x/L)*dW", "a 2 1/T, b -0.7 log(X/B), L 4 X"),
    "jacobi": ("dx = a*(m - x)*dt + s*sqrt(x*(K - x))*dW", "a 2 1/T, m 1 X, K 5 X, s 0.25 1/B"),
    "feller": ("dx = (f - a*x)*dt + sqrt(q*x)*dW", "f 1 X/T, a 1 1/T, q 2 X/T"),
    "three halves": ("dx = a*x*(m - x)*dt + s*x^1.5*dW", "a 2 1/X/T, m 1 X, s 0.5 1/B/X**0.5"),
    "fading push": ("dx = (A*exp(-t/D) - x/tau)*dt + s*dB", "A +4 X/T, D 5 T, tau 1 T, s 0.4 X/B"),
    "dose": ("dx = (E*u/(K + u) - a*x)*dt + s*dB", "E +3 X/T, K 1 Y, a 1 1/T, s 0.3 X/B"),
    "predators": (
        "dx = x*(a - b*y - e*x)*dt + s*x*dB1; dy = y*(c*x - d)*dt + r*y*dB2",
        "a 2 1/T, b 1 1/Y/T, e 0.2 1/X/T, c 1 1/X/T, d 1 1/T, s 0.15 1/B, r 0.15 1/B",
    ),
    "neuron": (
        "dx = (x - x^3/K^2 - g*y)/tau*dt + s*dB1; dy = (c*x - a*y + f)*dt + r*dB2",
        "K 1.7 X, g +1 X/Y, tau 1 T, c +0.7 Y/X/T, a 0.4 1/T, f +0.2 Y/T, s 0.3 X/B, r 0.2 Y/B",
    ),
    "correlated": (
        "dx = (g*y - a*x)*dt + s*dB1; dy = -c*y*dt + r*(p*dB1 + sqrt(1 - p^2)*dB2)",
        "g +1 X/Y/T, a 1 1/T, c 1 1/T, s 1 X/B, r 1 Y/B, p -0.5 1",
    ),
    "switch": (
        "dx = (V/(1 + (y/L)^2) - a*x)*dt + s*x*dW1; dy = (U/(1 + (x/K)^2) - a*y)*dt + s*y*dW2",
        "V 2 X/T, L 1 Y, a 1 1/T, U 2 Y/T, K 1 X, s 0.4 1/B",
    ),
}


def build(equations, parameters, bounded):
    lines = ['equations = """', *equations.split("; "), '"""']
    lines += ['inputs = ["u"]'] * bool(re.search(r"\bu\b", equations)) + ['hurst = "H"'] * ("dB" in equations)
    ranges = [f"{name} = {{{'min = 0' * value[0].isdigit()}}}" for name, value, _ in parameters]
    return symssm.loads(
        "\n".join(lines + ["[parameters]", *ranges, "H = {}" * ("dB" in equations)] * bounded)
    )


def draw(model, parameters, rng):
    """True parameters in random units, and data from them."""
    hurst = rng.uniform(0.2, 0.8) if "H" in model.parameters else 0.5
    units = dict(zip("XYT", 10 ** (rng.uniform(-1, 1, 3) * [6, 6, 4]), strict=True))
    units["B"], truth = units["T"] ** hurst, {"H": hurst} if "H" in model.parameters else {}
    for name, value, unit in parameters:
        size, factor = float(value) * np.exp(rng.uniform(-0.4, 0.4)), in_units(unit.strip("log()"), units)
        truth[name] = size + np.log(factor) if "log" in unit else size * factor
    n = int(10 ** rng.uniform(2.8, 3.7))
    step, x0 = units["T"] * min(10 ** rng.uniform(1.6, 2.3) / n, 0.05), [units["X"], units["Y"]]
    inputs = {"u": units["Y"] * np.repeat(rng.uniform(0, 4, 41), n // 40 + 1)[: n + 1]}
    data = model.simulate(truth, n, step, inputs=inputs, x0=x0[: len(model.states)], seed=rng)
    return truth, data, {}, functools.partial(scattered, truth, rng)


def in_units(unit, units):
    factors = re.findall(r"(/?)([XYTB])(?:\*\*([\d.]+))?", unit)
    return np.prod(
        [units[name] ** (float(power or 1) * (-1 if under else 1)) for under, name, power in factors]
    )


def prepared(name, number, seed):
    equations, table = MODELS[name]
    parameters = [each.split() for each in table.split(", ")]
    model = build(equations, parameters, (number + seed) % 2)
    return model, functools.partial(draw, model, parameters)


if __name__ == "__main__":
    survey(__doc__, MODELS, prepared)
