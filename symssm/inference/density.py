"""A posterior as samplers see it: a log density over coordinates that have no bounds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.special import expit

from symssm.inference.objective import Estimate
from symssm.support.arrays import Floats

FLATTEST = 1e-12  # an eigenvalue of a curvature with a unit diagonal that is more than rounding


class Coordinates:
    """The optimiser's, for many points at once: a logarithm beside one bound, and a logit between two."""

    def __init__(self, lower: Floats, upper: Floats) -> None:
        self.lower, self.upper = lower, upper
        self.floored, self.capped = np.isfinite(lower), np.isfinite(upper)
        self.between = self.floored & self.capped

    def of(self, theta: Floats) -> Floats:
        below, above = self._gaps(theta)
        with np.errstate(all="ignore"):
            return np.where(self.floored | self.capped, np.log(below / above), theta)

    def theta(self, points: Floats) -> Floats:
        found = np.array(points)
        with np.errstate(all="ignore"):
            for i in np.flatnonzero(self.floored | self.capped):
                low, high, u = self.lower[i], self.upper[i], points[..., i]
                if self.between[i]:
                    found[..., i] = low + (high - low) * expit(u)
                else:
                    found[..., i] = low + np.exp(u) if self.floored[i] else high - np.exp(-u)
        return found

    def slopes(self, theta: Floats) -> Floats:
        """Of each parameter in its coordinate."""
        below, above = self._gaps(theta)
        return below * above / np.where(self.between, self.upper - self.lower, 1)

    def volume_slopes(self, theta: Floats) -> tuple[Floats, Floats]:
        """The first and second derivatives of the logarithm of `slopes`, in each parameter."""
        below, above = 1 / (theta - self.lower), 1 / (self.upper - theta)
        return below - above, -(below**2) - above**2

    def _gaps(self, theta: Floats) -> tuple[Floats, Floats]:
        return np.where(self.floored, theta - self.lower, 1), np.where(self.capped, self.upper - theta, 1)


class Density:
    """The objective's values already hold the Jacobian of the coordinates. Theta gives its fixed values."""

    def __init__(self, objective: Any, theta: Floats) -> None:
        self.objective, self.base, self.free = objective, theta, objective.free
        self.coordinates = Coordinates(objective.lower[self.free], objective.upper[self.free])

    def fresh(self) -> Density:
        """A likelihood may remember its last point, so each task takes a copy."""
        return Density(self.objective.copy(), self.base)

    def point(self, theta: Floats) -> Floats:
        return self.coordinates.of(theta[..., self.free])

    def thetas(self, points: Floats) -> Floats:
        found = np.tile(self.base, (*points.shape[:-1], 1))
        found[..., self.free] = self.coordinates.theta(points)
        return found

    def values(self, points: Floats) -> Floats:
        return self.fresh().objective.values(self.thetas(points))

    def value_and_gradient(self, point: Floats) -> tuple[float, Floats]:
        value, score = self.objective.value_and_score(theta := self.thetas(point))
        if value > -math.inf:
            gradient = score[self.free] * self.coordinates.slopes(theta[self.free])
            if np.isfinite(gradient).all():
                return value, gradient
        return -math.inf, np.zeros(len(point))

    def covariance(self, theta: Floats, curvature: Floats) -> Floats:
        """Laplace's, at a mode. A direction with no curvature, or the wrong one, gets a width too."""
        slopes = self.coordinates.slopes(theta[self.free])
        matrix = np.nan_to_num(curvature[np.ix_(self.free, self.free)] * slopes * slopes[:, None])
        units = np.sqrt(abs(matrix.diagonal()))
        units[units == 0] = 1
        sizes, axes = np.linalg.eigh(matrix / units / units[:, None])
        root = axes / np.sqrt(np.maximum(abs(sizes), FLATTEST)) / units[:, None]
        return root @ root.T


class Correction:
    """The map from parameters to where a biased likelihood peaks when they are true.

    It is linear in the coordinates. It takes the corrected estimate and its covariance to the plain ones, so
    the likelihood at the mapped parameters has the corrected centre and spread.
    """

    def __init__(self, lower: Floats, upper: Floats, plain: Estimate, corrected: Estimate) -> None:
        self.moving = np.ones(len(lower), dtype=bool)
        for theta, covariance, _ in (plain, corrected):
            self.moving &= (covariance.diagonal() > 0) & (lower < theta) & (theta < upper)
        self.coordinates = Coordinates(lower[self.moving], upper[self.moving])
        (self.image, narrow), (self.origin, wide) = (
            self._in_coordinates(plain),
            self._in_coordinates(corrected),
        )
        whiten = np.linalg.inv(root := np.linalg.cholesky(narrow))
        sizes, axes = np.linalg.eigh(whiten @ wide @ whiten.T)
        self.matrix = root @ (axes / np.sqrt(sizes)) @ axes.T @ whiten

    def __call__(self, thetas: Floats) -> Floats:
        found, offsets = np.array(thetas), self.coordinates.of(thetas[..., self.moving]) - self.origin
        found[..., self.moving] = self.coordinates.theta(self.image + offsets @ self.matrix.T)
        return found

    def jacobian(self, theta: Floats) -> Floats:
        here, there = (self.coordinates.slopes(each[self.moving]) for each in (theta, self(theta)))
        found = np.eye(len(theta))
        found[np.ix_(self.moving, self.moving)] = there[:, None] * self.matrix / here
        return found

    def _in_coordinates(self, estimate: Estimate) -> tuple[Floats, Floats]:
        slopes = self.coordinates.slopes(theta := estimate.theta[self.moving])
        covariance = estimate.covariance[np.ix_(self.moving, self.moving)]
        return self.coordinates.of(theta), covariance / slopes / slopes[:, None]
