"""The profile likelihood of a parameter, or of a function of the parameters."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from symssm.arrays import Floats
from symssm.errors import DataError, ModelError
from symssm.inference.climb import climb
from symssm.inference.coordinates import moved, stretches
from symssm.inference.likelihood import INVALID, Evaluation, Likelihood
from symssm.inference.peak import Peak
from symssm.inference.search import maximise
from symssm.inference.uncertainty import covariance

MOST_EXACT = 20  # parameters; beyond them Hessians would take minutes, and rough climbs trace the profile
Function = Callable[[Floats], Floats]  # a value, then its gradient


class Point(NamedTuple):
    """The best that the log-likelihood can be at one value: how far below the maximum, and how steeply."""

    value: float
    fall: float
    slope: float
    peak: Peak


class Profile(ABC):
    def __init__(
        self, likelihood: Likelihood, peak: Peak, value: float, slopes: Floats, limits: tuple[float, float]
    ) -> None:
        self.likelihood, self.top, self.limits = likelihood, Point(value, 0.0, 0.0, peak), limits
        used = slopes != 0
        self.error = math.sqrt(abs(slopes[used] @ covariance(peak)[np.ix_(used, used)] @ slopes[used]))

    @abstractmethod
    def at(self, value: float, origin: Point) -> Point:
        """The point at about this value, reached from one nearby."""

    def searched(self, point: Point) -> Point:
        """The point again, or a higher one that lies on another ridge."""
        return point

    def stride(self, direction: int, fall: float) -> float:
        """A first guess at the distance over which the profile falls so far."""
        return math.sqrt(2 * fall) * self.error if 0 < self.error < math.inf else abs(self.top.value) or 1.0


class ParameterProfile(Profile):
    def __init__(self, likelihood: Likelihood, peak: Peak, index: int) -> None:
        self.index, self.own = index, np.arange(len(peak.theta)) == index
        limits = float(likelihood.lower[index]), float(likelihood.upper[index])
        super().__init__(likelihood, peak, float(peak.theta[index]), 1.0 * self.own, limits)

    def at(self, value: float, origin: Point) -> Point:
        free = self.likelihood.free & ~self.own
        start = np.where(self.own, value, self._along_ridge(value, origin.peak))
        if self.likelihood.costly_hessian and len(free) > MOST_EXACT:
            return self._point(climb(self.likelihood, start, free=free, rough=True, steps=40))
        peak = climb(self.likelihood, start, free=free, near=True, steps=30)
        if not peak.converged:
            again = climb(self.likelihood, np.where(self.own, value, origin.peak.theta), free=free, steps=80)
            peak = max(peak, again, key=lambda found: found.value)
        return self._point(peak)

    def searched(self, point: Point) -> Point:
        held = self.likelihood.holding({self.likelihood.spec.names[self.index]: point.value})
        with contextlib.suppress(DataError, ModelError):
            return min(point, self._point(maximise(held, {})), key=lambda found: found.fall)
        return point

    def stride(self, direction: int, fall: float) -> float:
        peak, i = self.top.peak, self.index
        if not peak.moving[i]:
            slope, bend = max(-direction * peak.score[i], 0.0), max(peak.curvature[i, i], 0.0)
            if 0 < (steepness := slope + math.sqrt(slope**2 + 2 * bend * fall)) < math.inf:
                return float(2 * fall / steepness)
        return super().stride(direction, fall)

    def _point(self, peak: Peak) -> Point:
        slope = -float(peak.score[self.index]) if peak.value > -math.inf else math.nan
        return Point(float(peak.theta[self.index]), self.top.peak.value - peak.value, slope, peak)

    def _along_ridge(self, value: float, origin: Peak) -> Floats:
        """Where the curvature says that the other parameters go, in their own coordinates."""
        lower, upper, i = self.likelihood.lower, self.likelihood.upper, self.index
        others, (slope, _) = origin.moving & ~self.own, stretches(origin.theta, lower, upper)
        step, before = value - origin.theta[i], origin.theta[i] - lower[i]
        if upper[i] == math.inf and 0 < before < math.inf and value > lower[i]:
            step = before * math.log((value - lower[i]) / before)
        with np.errstate(all="ignore"):
            inverse = covariance(Peak(origin.theta, origin.value, origin.score, origin.curvature, others))
            change = np.nan_to_num(-step * inverse @ np.where(others, origin.curvature[i], 0) / slope)
        bounded = np.isfinite(lower) | np.isfinite(upper)
        change = np.where(others, change, 0) / max(1, abs(change[bounded & others]).max(initial=0) / 3)
        return np.where(others, moved(origin.theta, lower, upper, change), origin.theta)


class FunctionProfile(Profile):
    """A spring pulls the function towards a value. Wherever the climb ends is a point of the profile."""

    def __init__(
        self, likelihood: Likelihood, peak: Peak, function: Function, limits: tuple[float, float]
    ) -> None:
        self.function, jet = function, function(peak.theta)
        super().__init__(likelihood, peak, float(jet[0]), np.nan_to_num(jet[1:]), limits)

    def at(self, value: float, origin: Point) -> Point:
        give = 0.05 * min(abs(value - other) for other in (self.top.value, *self.limits))
        if not give > 0:  # a limit is only approached
            return Point(value, math.inf, math.nan, origin.peak)
        anchor = value + give**2 * origin.slope
        peak = climb(_Tethered(self.likelihood, self.function, anchor, give), origin.peak.theta, steps=150)
        reached = float(self.function(peak.theta)[0])
        stretch = (anchor - reached) / give
        return Point(reached, self.top.peak.value - peak.value - stretch**2 / 2, stretch / give, peak)


class _Tethered(Likelihood):
    def __init__(self, inner: Likelihood, function: Function, anchor: float, give: float) -> None:
        super().__init__(inner.spec, inner.data, inner.fixed)
        self.lower, self.upper = inner.lower, inner.upper
        self.inner, self.function, self.anchor, self.give = inner, function, anchor, give

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        found, jet = self.inner.evaluate(theta, order), self.function(theta)
        stretch, slopes = (jet[0] - self.anchor) / self.give, jet[1:] / self.give
        value = found.value - stretch**2 / 2
        if not (math.isfinite(value) and order):
            return Evaluation(value) if math.isfinite(value) else INVALID
        curvature = found.curvature + np.outer(slopes, slopes)
        if order == 2:
            curvature += stretch / self.give * self._bends(theta, jet)
        return Evaluation(value, found.score - stretch * slopes, curvature)

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return self.inner.guesses(known)

    def _bends(self, theta: Floats, jet: Floats) -> Floats:
        """Differences are enough, since they steer the climb and do not decide where it ends."""
        steps = np.where(theta < self.upper, 1e-7, -1e-7) * np.where(theta == 0, 1e-3, abs(theta))
        bends = np.array([self.function(theta + step)[1:] - jet[1:] for step in np.diag(steps)])
        bends /= steps[:, None]
        return np.nan_to_num((bends + bends.T) / 2)
