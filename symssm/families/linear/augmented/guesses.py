"""Start values: those of the model with Wiener noise and no windows, adapted to each noise's own scaling."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from symssm.support.arrays import Floats

HURSTS = (0.5, 0.25, 0.75, 0.4, 0.9, 0.1, 0.6)  # in the order in which they are tried
SPANS = (0.5, 0.75, 0.25, 0.9)  # where flicker meets white noise, between the step and the span in logarithms


def held(likelihood: Any, known: Mapping[str, float]) -> dict[str, float]:
    """The known values, with each Hurst index near 1/2 and each window about half of the shortest step."""
    model, names = likelihood.model, likelihood.names
    theta = np.array([known.get(name, 0.5) for name in names])
    free = model.width_parameters & ~np.isin(names, list(known))
    for _ in range(3 * bool(free.any())):
        inputs = likelihood.data.inputs[:: 1 + len(likelihood.data.inputs) // 200]
        widths = model.widths(theta, inputs, 1)[:, 0].mean(axis=-1)
        theta = _scaled(theta, free, widths, likelihood.schedule.scales[0] / 2 / widths[:, 0])
    theta = _inside(likelihood, theta)
    chosen = {name: float(theta[i]) for i, name in enumerate(names) if model.hursts[i] or free[i]}
    return chosen | dict(known)


def adapted(likelihood: Any, theta: Floats, known: Mapping[str, float], attempt: int) -> Floats:
    """With another Hurst index, and each noise as large as before over a typical time."""
    model, names, theta = likelihood.model, likelihood.names, theta.copy()
    free, (_, span) = ~np.isin(names, list(known)), likelihood.schedule.scales
    hursts = np.flatnonzero(free & model.hursts)
    # Noises with an index each must begin apart, or they could not part.
    theta[hursts] = [HURSTS[(attempt + k + (len(hursts) > 1)) % len(HURSTS)] for k in range(len(hursts))]
    theta = np.where(free, _inside(likelihood, theta), theta)
    _, loading, hurst = model.noises(theta, 1)
    step = span * (len(likelihood.data.edges) - 1) / len(likelihood.data.values)
    meeting = step * max(span / step, 1.0) ** SPANS[attempt % len(SPANS)]
    factors = np.where(model.module.FLICKER, 1 / math.sqrt(meeting), step ** (0.5 - hurst[:, 0, 0]))
    rows, noises = np.nonzero(loading[:, :, 0, 0])
    drift = likelihood.system.coefficients(theta, 1).drift[:, : model.size, 0, 1:].any(axis=(0, 1))
    scales = free & ~drift & (np.array(likelihood.system.module.ROLES, str) == "scale")
    theta = _scaled(theta, scales, loading[rows, noises, 0], factors[noises])
    return np.where(scales, _inside(likelihood, theta), theta)


def _scaled(theta: Floats, free: Any, jets: Floats, factors: Floats) -> Floats:
    """The free parameters times what changes some quantities by these factors, if they act as powers."""
    with np.errstate(all="ignore"):
        powers, logs = np.nan_to_num(jets[:, 1:] * theta * free / jets[:, :1]), np.log(abs(factors))
    return (
        theta * np.exp(np.linalg.lstsq(powers, np.where(np.isfinite(logs), logs, 0.0))[0])
        if len(jets)
        else theta
    )


def _inside(likelihood: Any, theta: Floats) -> Floats:
    lower, upper = likelihood.lower, likelihood.upper
    margin = np.where(np.isfinite(upper - lower), (upper - lower) / 20, 0.0)
    return np.where(theta <= lower, lower + margin, np.where(theta >= upper, upper - margin, theta))
