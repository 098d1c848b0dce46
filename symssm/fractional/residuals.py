"""What the drift leaves of each step, under one of the rules for integrating it.

In Lamperti coordinates a step is h ((1 - w) g(before) + w g(after)) plus noise. The paper's rule has
w = 0 and the trapezoid's w = 1/2, both with fractional Gaussian noise. The other two take w and the
noise's covariance from the drift's mean rate of decay, which is exact if the drift is linear.
"""

from typing import NamedTuple

import numpy as np

from symssm.fractional.coefficients import Coefficients
from symssm.fractional.covariance import step_factors
from symssm.fractional.jets import Jet, mean_log_determinant
from symssm.fractional.steps import Steps

PLAIN_WEIGHTS = {"girsanov": 0.0, "trapezoid": 0.5}
METHODS = ("exact", "linearised", *PLAIN_WEIGHTS)


class Residuals(NamedTuple):
    noises: list[Jet]  # before their scales are divided out
    rates: list[Jet]  # of decay, for each noise
    log_jacobian: Jet  # of the map from the data to the noises
    stand_ins: dict[int, Jet]  # variables beyond the parameters, as functions of these
    change: list[list[Jet]]  # each step's noises differentiated in its end; empty if that is the identity


def residuals(at: Coefficients, steps: Steps, method: str, chords: list[Jet], log_volume: Jet) -> Residuals:
    lengths, size = steps.lengths, len(chords)
    stand_ins: dict[int, Jet] = {}
    rates, drifts = [Jet(0.0)] * size, at.at("drift", steps.before)
    log_jacobian = log_volume * -1.0
    change: list[list[Jet]] = []
    if method != "girsanov":
        slopes, ends = at.slopes(steps.after), at.at("drift", steps.after)
        weights = [Jet(0.5)] * size
        if method != "trapezoid":
            rates, stand_ins = _rates(slopes, len(at.theta))
            weights = [decay.through(*step_factors(decay.value)[0]) for decay in (k * lengths for k in rates)]
        drifts = [g + (end - g) * w for g, end, w in zip(drifts, ends, weights, strict=True)]
        if method != "trapezoid" and "t" in at.spec.inputs:
            drifts = [g + bend for g, bend in zip(drifts, _time_bends(at, steps), strict=True)]
        factors = [weight * -lengths for weight in weights]
        change = [[slopes[i][j] * factors[i] + float(i == j) for j in range(size)] for i in range(size)]
        log_jacobian += mean_log_determinant(change) * len(steps)
    noises = [chord + drift * -lengths for chord, drift in zip(chords, drifts, strict=True)]
    return Residuals(noises, rates, log_jacobian, stand_ins, change)


def _rates(slopes: list[list[Jet]], parameters: int) -> tuple[list[Jet], dict[int, Jet]]:
    """A rate of several parameters becomes a variable itself, so that long arrays have one slope in it."""
    rates, stand_ins = [], {}
    for i, row in enumerate(slopes):
        rate = row[i].map(lambda part: -float(part.mean()))
        if len(rate.first) > 1:
            stand_ins[parameters + i], rate = rate, Jet(rate.value, {parameters + i: 1.0})
        rates.append(rate)
    return rates, stand_ins


def _time_bends(at: Coefficients, steps: Steps) -> list[Jet]:
    """What turns the trapezoid rule into Simpson's, for the drift's own dependence on time."""
    size = len(at.spec.states)
    later = np.hstack([steps.before[:, :size], steps.after[:, size:]])
    drifts = (at.at("drift", points) for points in (steps.before, (steps.before + later) / 2, later))
    return [(middle * 2.0 - start - end) * (1 / 3) for start, middle, end in zip(*drifts, strict=True)]
