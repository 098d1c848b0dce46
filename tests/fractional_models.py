"""The few models that the fractional tests share, since each one has to be compiled."""

from pathlib import Path

import numpy as np

import symssm

EXAMPLES = Path(__file__).parents[1] / "examples"


def model(*equations, hurst='"H"', more=""):
    text = "\n".join(equations)
    return symssm.loads(f'equations = """{text}"""\n' + (f"hurst = {hurst}\n" if "dB" in text else "") + more)


FOU = model("dX = a*(mu - X)*dt + eps*dB")
CIR = symssm.load(EXAMPLES / "interest_rate.toml")
CKLS = model("dX = k*(m - X)*dt + s*X^g*dW")
NO_DRIFT = model("dX = eps*dB")
CURVED = model("dX = (m - k*X)*dt + eps*sqrt(1 + X^2)*dB")
WELLS = model("dX = (a*X - b*X^3)*dt + eps*dB")
FORCED = model("dX = (u^p + c*sin(t) - a*X)*dt + a*s*dB", more='inputs = ["u"]')
PAIR = model(  # additive in asinh(x) and y - x²
    "dx = (m - k*x + y)*dt + eps*sqrt(1 + x^2)*dB1",
    "dy = -c*x*dt + eps*2*x*sqrt(1 + x^2)*dB1 + eps*dB2",
    hurst='{ dB1 = "H", dB2 = "G" }',
)

CURVED_TRUTH = {"m": 1, "k": 2, "eps": 0.5, "H": 0.4}
PAIR_TRUTH = {"m": 1, "k": 2, "c": 1, "eps": 0.1, "H": 0.35, "G": 0.45}


def curved_drift(x, theta=(1, 2)):
    return theta[0] - theta[1] * x


def curved_sigma(x):
    return np.sqrt(1 + x * x)[None]


def pair_drift(point, theta=(1, 2, 1)):
    return np.array([theta[0] - theta[1] * point[0] + point[1], -theta[2] * point[0]])


def pair_sigma(point):
    root = np.sqrt(1 + point[0] * point[0])
    return np.array([[root, 0], [2 * point[0] * root, 1]])


def standardised(fit, truth):
    """Each estimate's distance from the truth, in standard errors."""
    return np.array(
        [(fit.params[name] - truth[name]) / fit.stderr[name] for name in fit.likelihood.parameters]
    )
