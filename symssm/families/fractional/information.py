"""The information in a design, and the paper's limits for small noise: Gamma_H and the contrast Y_H."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from symssm import design
from symssm.data.dataset import Dataset
from symssm.families.fractional.coefficients import Coefficients, hurst_parameters, places
from symssm.families.fractional.estimator import chosen_method, likelihood
from symssm.families.fractional.simulation import Simulator, planned, require_finite
from symssm.families.fractional.toeplitz import Toeplitz
from symssm.spec.description import Spec
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

Signals = Callable[[Floats], Floats]  # points -> (noise, signal, point)

_SIMULATED = 200_000  # steps over which to average a Hessian
_MOST_STEPS = 10**7  # of a design, since a path of that length is held whole


def information(
    spec: Spec, theta: Floats, n: int, dt: float, x0: Floats | None, method: str | None, inputs: Any = None
) -> Floats:
    """Gamma_H / epsilon² for "girsanov". For the others, minus the mean Hessian over seeded paths.

    Gamma_H knows only the drift, so parameters of the noise keep their information from the paths.
    """
    _require_modest(n)
    method, at = chosen_method(spec, method), Coefficients(spec, theta)
    if method != "girsanov":
        return _expected(spec, theta, n, dt, x0, method, inputs)
    limit = small_noise_information(spec, theta, n, dt, x0, inputs=inputs)
    noisy = {*places(at.module, sum(at.module.IN_SCALE, at.module.IN_SHAPE)), *hurst_parameters(spec)}
    if chosen := [i for i in noisy if i is not None]:
        block = np.ix_(chosen, chosen)
        limit[block] = _expected(spec, theta, n, dt, x0, method, inputs)[block]
    return limit


def small_noise_information(
    spec: Spec, theta: Floats, n: int, dt: float, x0: Floats | None, inputs: Any = None
) -> Floats:
    """Gamma_H / epsilon², along the noiseless path. Above H = 1/2 it is that of the n steps."""
    at = Coefficients(spec, theta, 1)

    def slopes(points: Floats) -> Floats:
        return np.array([g.slopes(range(len(theta))) for g in at.at("drift", points)])

    return _energy(at, slopes, n, dt, x0, inputs)


def limit_contrast(
    spec: Spec, theta: Floats, truth: Floats, n: int, dt: float, x0: Floats | None, inputs: Any = None
) -> float:
    """Y_H(theta): the limit of epsilon² times the log-likelihood ratio of theta to the truth."""
    at, other = Coefficients(spec, truth), Coefficients(spec, theta)

    def gaps(points: Floats) -> Floats:
        return (other.values("drift", points) - at.values("drift", points))[:, None]

    epsilon = at.values("scale")[-1, 0]
    return float(-(epsilon**2) * _energy(at, gaps, n, dt, x0, inputs)[0, 0] / 2)


def _energy(at: Coefficients, signals: Signals, n: int, dt: float, x0: Floats | None, given: Any) -> Floats:
    """The products of signals added to the drift, once each noise is whitened."""

    def along(times: Floats, noise: int) -> Floats:
        stamps, order = np.unique(np.r_[0, times.ravel()], return_inverse=True)
        simulator, inputs = _simulator(
            at.spec, at.theta, stamps, None, x0, _between_rows(at.spec, given, n, dt, stamps)
        )
        require_finite(at.spec, path := np.vstack([simulator.starts, simulator.noiseless()]), stamps)
        return signals(np.hstack([path, inputs]))[noise][:, order[1:]].reshape(-1, *times.shape)

    terms = []
    for j, (hurst, scale) in enumerate(zip(at.hursts(), at.scales(), strict=True)):
        if hurst > 0.5:
            _require_modest(n)
            white = Toeplitz(np.array([n]), hurst).whiten(along((np.arange(n) + 0.5) * dt, j))
            energy = white @ white.T * dt ** (2 - 2 * hurst)
        else:
            energy = _continuous_energy(partial(along, noise=j), hurst, n * dt)
        terms.append(energy / scale**2)
    return np.sum(terms, axis=0)


def _continuous_energy(signals: Callable[[Floats], Floats], hurst: float, horizon: float) -> Floats:
    """The integral of Q Q', by Gauss-Jacobi rules that absorb the powers in Q, refined until they agree.

    With o = 1/2 - H, Q(t) is t^o Γ(o + 1) / (Γ(2o + 1) d_H) times the mean of g(t v) for v ~ Beta(o + 1, o).
    """
    from scipy.special import roots_jacobi

    order, gamma, previous = 0.5 - hurst, math.gamma, np.nan
    d_squared = 2 * hurst * gamma(1.5 - hurst) * gamma(hurst + 0.5) / gamma(2 - 2 * hurst)
    total = (
        (gamma(order + 1) / gamma(2 * order + 1)) ** 2
        / d_squared
        * horizon ** (2 * order + 1)
        / (2 * order + 1)
    )
    for size in 32 * 2 ** np.arange(6):
        outer, weights = roots_jacobi(size, 0, 2 * order)
        inner, shares = roots_jacobi(size, order - 1, order) if order > 1e-9 else (np.ones(1), np.ones(1))
        means = signals(horizon * np.outer(outer + 1, inner + 1) / 4) @ (shares / shares.sum())
        energy = total * (means * weights / weights.sum()) @ means.T
        if np.all(abs(energy - previous).diagonal() <= 1e-7 * energy.diagonal()):
            break
        previous = energy
    return energy


def _expected(
    spec: Spec, theta: Floats, n: int, dt: float, x0: Floats | None, method: str, given: Any
) -> Floats:
    times = np.linspace(0, n * dt, n + 1)
    simulator, inputs = _simulator(spec, theta, times, dt, x0, given)
    pairs = min(max(_SIMULATED // (2 * n), min(_SIMULATED * 4 // n, 8)), 500)  # none, if one path is plenty
    paths = simulator.sample(np.random.default_rng(0), 2 * pairs or 1, antithetic=pairs > 0)
    paths = paths[np.isfinite(paths[:, -1]).all(axis=1)]
    if len(paths) == 0:
        raise ModelError("Every simulated path explodes or leaves the model's domain. Check x0 and `at`.")
    values = np.insert(paths, 0, simulator.starts[0], axis=1).reshape(-1, len(spec.states))
    edges, levels = np.arange(len(paths) + 1) * (n + 1), (False,) * len(spec.states)
    data = Dataset(values, levels, np.tile(inputs, (len(paths), 1)), edges, dt, complete=True)
    found = likelihood(spec, data, method, {}).evaluate(theta, 2)
    if found.value == -np.inf:
        raise ModelError("The likelihood is zero at these parameters, so they have no information.")
    return found.curvature / len(paths)


def _require_modest(n: int) -> None:
    if n > _MOST_STEPS:
        raise DataError(f"n is too large: a fractional model's design may have up to {_MOST_STEPS:,} steps.")


def _simulator(
    spec: Spec, theta: Floats, times: Floats, step: float | None, x0: Floats | None, given: Any
) -> tuple[Simulator, Floats]:
    rows = design.input_rows(spec, given, times)
    return planned(spec, theta, times, step, x0, rows), rows


def _between_rows(spec: Spec, given: Any, n: int, dt: float, stamps: Floats) -> dict[str, Floats]:
    """The design's inputs at other times, by the model's hold."""
    if given is None:
        return {}
    _require_modest(n)
    times = np.linspace(0, n * dt, n + 1)
    held = stamps if spec.hold == "linear" else np.floor(stamps / dt) * dt
    columns = zip(spec.inputs, design.input_rows(spec, given, times).T, strict=True)
    return {name: np.interp(held, times, column) for name, column in columns}
