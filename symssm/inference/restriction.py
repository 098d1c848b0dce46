"""The restricted likelihood (REML), which allows for the parameters of the mean being estimated.

Its logarithm is the log-likelihood plus  log det(X'X) / 2 - log det(J) / 2,  where X holds the slopes of
the outputs' mean in those parameters and J is their information. The first term makes it the same
however the mean is written: as a level, or as a rate times a level.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from symssm.data.dataset import Dataset
from symssm.support.arrays import Flags, Floats

if TYPE_CHECKING:
    from symssm.inference.objective import Evaluation, Objective, Optimum

NUDGE = 1e-3  # of a standard error, for a difference


class Dynamics(ABC):
    """How a model's mean moves, as far as intervals and warnings need to know."""

    means: Flags  # the free parameters that set the mean alone
    integrated: Flags  # those of them whose information is J
    noises: tuple[int, ...] = ()  # the parameters over whose profiles the means' intervals are averaged
    thresholds: tuple[str, ...] = ()  # the parameters that place a kink in the drift, or set its size

    def __init__(self, data: Dataset) -> None:
        firsts, lasts = data.edges[:-1], data.edges[1:] - 1
        spans = (lasts - firsts) * data.step if data.step else data.times[lasts] - data.times[firsts]
        self.span = float(spans.max()) or 1.0
        self.step = float(spans.sum()) / max(len(data.values) - len(spans), 1) or 1.0

    @abstractmethod
    def drift(self, theta: Floats) -> Floats:
        """The drift's Jacobian in the states, on average."""

    @abstractmethod
    def log_response(self, theta: Floats) -> float:
        """log det(X'X) / 2, up to a constant."""

    def information(self, likelihood: Objective, theta: Floats) -> Evaluation:
        """An evaluation whose curvature holds J."""
        return likelihood.evaluate(theta, 1)


def response(drift: Floats, rates: Floats, forcing: Floats) -> Floats:
    """How far the states follow a forcing that each has 1 / rate of time to follow.

    A growing mode counts as one that decays as fast, so that the response has no pole.
    """
    growth = np.linalg.eigvals(drift).real.max(initial=0)
    return np.linalg.solve(np.diag(rates + 2 * growth * (rates > 0)) - drift, forcing)


def half_log_det(matrix: Floats) -> float:
    sign, size = np.linalg.slogdet(matrix)
    return float(size / 2) if sign > 0 else math.nan


class Restriction:
    """What the restricted log-likelihood adds to the plain one."""

    def __init__(self, likelihood: Objective, dynamics: Dynamics) -> None:
        self.likelihood, self.dynamics = likelihood, dynamics
        self.block = np.ix_(dynamics.integrated, dynamics.integrated)

    def __call__(self, theta: Floats) -> float:
        """NaN where it is undefined."""
        if not self.dynamics.integrated.any():
            return self._log_response(theta)
        found = self.dynamics.information(self.likelihood, theta)
        if found.value == -math.inf:
            return math.nan
        return self._log_response(theta) - half_log_det(found.curvature[self.block])

    def gradient(self, optimum: Optimum, errors: Floats) -> Floats:
        """Along each axis of J, the score's second difference is the slope of J's own entry there."""
        theta, score, curvature = optimum.theta, optimum.score, optimum.curvature
        steps = np.diag(NUDGE * np.fmin(errors, self._room(theta)))
        here = self._log_response(theta)
        slopes = np.array([(self._log_response(theta + s) - here) / s.sum() if s.any() else 0 for s in steps])
        try:
            axes = np.linalg.inv(np.linalg.cholesky(curvature[self.block]))
        except np.linalg.LinAlgError:
            return np.full(len(theta), np.nan)
        for axis in axes:
            step = np.zeros(len(theta))
            step[self.dynamics.integrated] = axis / 4
            sides = [self.likelihood.evaluate(theta + sign * step, 1) for sign in (-1, 1)]
            if min(side.value for side in sides) == -math.inf:
                return np.full(len(theta), np.nan)
            slopes = slopes + 4**2 * (sides[0].score + sides[1].score - 2 * score) / 2
        return slopes

    def _room(self, theta: Floats) -> Floats:
        room = np.minimum(theta - self.likelihood.lower, self.likelihood.upper - theta)
        return np.where(self.likelihood.free, np.minimum(room, abs(theta) + 1), 0)

    def _log_response(self, theta: Floats) -> float:
        try:
            return self.dynamics.log_response(theta)
        except np.linalg.LinAlgError:
            return math.nan
