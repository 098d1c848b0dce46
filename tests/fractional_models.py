"""The few models that the fractional tests share, since each one has to be compiled."""

import common
import numpy as np
from numpy.testing import assert_allclose


def model(*equations, hurst='"H"', more=""):
    lines = "; ".join(equations)
    return common.model(lines, f"hurst = {hurst}\n" * ("dB" in lines) + more)


FOU = model("dX = a*(mu - X)*dt + eps*dB")
CIR = common.example("interest_rate")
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
TURNING = model("dx = (b*y - a*x)*dt + s*dB1", "dy = (-b*x - a*y)*dt + s*dB2")

FOU_TRUTH = {"a": 1.5, "mu": 3, "eps": 0.7, "H": 0.2}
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


def assert_exact_derivatives(likelihood, truth, h=1e-6, atol=1e-5):
    theta = np.array([truth[name] for name in likelihood.parameters]) * 1.03
    moves = h * np.eye(len(theta))
    score = [(likelihood.loglik(theta + move) - likelihood.loglik(theta - move)) / (2 * h) for move in moves]
    hessian = [(likelihood.score(theta + move) - likelihood.score(theta - move)) / (2 * h) for move in moves]
    assert np.isfinite(hessian).all()
    assert_allclose(likelihood.score(theta), score, rtol=1e-6, atol=atol)
    assert_allclose(likelihood.hessian(theta), hessian, rtol=1e-6, atol=atol)


def standardised(fit, truth):
    """Each estimate's distance from the truth, in standard errors."""
    return np.array(
        [(fit.params[name] - truth[name]) / fit.stderr[name] for name in fit.likelihood.parameters]
    )
