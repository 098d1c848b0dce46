"""The profile likelihood of a parameter, or of a function of the parameters."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from symssm.inference.coordinates import moved, stretches
from symssm.inference.objective import INVALID, Evaluation, Objective
from symssm.inference.optimise import optimise
from symssm.inference.optimum import Optimum
from symssm.inference.search import maximise
from symssm.inference.uncertainty import covariance, error_of
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

MOST_EXACT = 20  # parameters; beyond them Hessians would take minutes, and rough climbs trace the profile
MOST_QUICK = 10  # the same for a quick profile, of which a summary may need one for every parameter
NEAR, ROUGHLY_NEAR = 0.02, 0.5  # the decrement from which a quick profile takes the last step on trust
Function = Callable[[Floats], Floats]  # a value, then its gradient


class Point(NamedTuple):
    """The best that the log-likelihood can be at one value: how far below the maximum, and how steeply."""

    value: float
    fall: float
    slope: float
    optimum: Optimum


def too_large(likelihood: Objective, quick: bool) -> bool:
    """Whether profiles must do without Hessians."""
    size = len(likelihood.free)
    return size > MOST_QUICK if quick else likelihood.costly_hessian and size > MOST_EXACT


class Profile(ABC):
    """A `quick` one gives up some digits of each point. `met` hears of any point above the maximum."""

    def __init__(
        self,
        likelihood: Objective,
        optimum: Optimum,
        jet: Floats,
        limits: tuple[float, float],
        quick: bool,
        met: Callable[[Optimum], None],
    ) -> None:
        self.likelihood, self.top, self.limits = likelihood, Point(float(jet[0]), 0.0, 0.0, optimum), limits
        self.quick, self.rough, self.met = quick, too_large(likelihood, quick), met
        self.error = error_of(np.nan_to_num(jet[1:]), covariance(optimum))

    @abstractmethod
    def at(self, value: float, origin: Point) -> Point:
        """The point at about this value, reached from one nearby."""

    def point(self, value: float, slope: float, optimum: Optimum) -> Point:
        if optimum.value > self.top.optimum.value:
            self.met(optimum)
        return Point(value, self.top.optimum.value - optimum.value, slope, optimum)

    def searched(self, point: Point) -> Point:
        """The point again, or a higher one that lies on another ridge."""
        return point

    def stride(self, direction: int, fall: float) -> float:
        """A first guess at the distance over which the profile falls so far."""
        return math.sqrt(2 * fall) * self.error if 0 < self.error < math.inf else abs(self.top.value) or 1.0


class ParameterProfile(Profile):
    def __init__(
        self, likelihood: Objective, optimum: Optimum, index: int, quick: bool, met: Callable[[Optimum], None]
    ) -> None:
        self.index, self.own = index, np.arange(len(optimum.theta)) == index
        limits = float(likelihood.lower[index]), float(likelihood.upper[index])
        super().__init__(likelihood, optimum, np.append(optimum.theta[index], self.own), limits, quick, met)

    def at(self, value: float, origin: Point) -> Point:
        free = self.likelihood.free & ~self.own
        ascend = partial(optimise, self.likelihood, free=free, rough=self.rough, abandon=self._is_near)
        optimum = ascend(
            np.where(self.own, value, self._along_ridge(value, origin.optimum)), near=not self.rough, steps=30
        )
        if not (optimum.converged or self._is_near(optimum)):
            again = ascend(np.where(self.own, value, origin.optimum.theta), steps=80)
            optimum = max(optimum, again, key=lambda found: found.value)
        if optimum.ahead is not None and self._is_near(optimum):
            score = optimum.score - optimum.curvature @ (optimum.ahead - optimum.theta)
            optimum = replace(
                optimum, theta=optimum.ahead, value=optimum.value + optimum.rise / 2, score=score
            )
        return self._point(optimum)

    def searched(self, point: Point) -> Point:
        held = self.likelihood.holding({self.likelihood.spec.names[self.index]: point.value})
        with contextlib.suppress(DataError, ModelError):
            return min(point, self._point(maximise(held, {})), key=lambda found: found.fall)
        return point

    def stride(self, direction: int, fall: float) -> float:
        optimum, i = self.top.optimum, self.index
        if not optimum.moving[i]:
            slope, bend = max(-direction * optimum.score[i], 0.0), max(optimum.curvature[i, i], 0.0)
            if 0 < (steepness := slope + math.sqrt(slope**2 + 2 * bend * fall)) < math.inf:
                return float(2 * fall / steepness)
        return super().stride(direction, fall)

    def _point(self, optimum: Optimum) -> Point:
        slope = -float(optimum.score[self.index]) if optimum.value > -math.inf else math.nan
        return self.point(float(optimum.theta[self.index]), slope, optimum)

    def _is_near(self, optimum: Optimum) -> bool:
        """Whether the next step is sure to end the climb. A bound or a plateau might hide more."""
        if not self.quick or optimum.ahead is None or self.rough:
            return self.quick and optimum.decrement < ROUGHLY_NEAR
        lower, upper = self.likelihood.lower, self.likelihood.upper
        room = np.minimum(optimum.theta - lower, upper - optimum.theta)[self.likelihood.free & ~self.own]
        step = abs(optimum.ahead - optimum.theta)[self.likelihood.free & ~self.own]
        return optimum.decrement < NEAR and bool(np.all(step < room / 10))

    def _along_ridge(self, value: float, origin: Optimum) -> Floats:
        """Where the curvature says that the other parameters go, in their own coordinates."""
        lower, upper, i = self.likelihood.lower, self.likelihood.upper, self.index
        others, (slope, _) = origin.moving & ~self.own, stretches(origin.theta, lower, upper)
        step, before = value - origin.theta[i], origin.theta[i] - lower[i]
        if upper[i] == math.inf and 0 < before < math.inf and value > lower[i]:
            step = before * math.log((value - lower[i]) / before)
        with np.errstate(all="ignore"):
            inverse = covariance(Optimum(origin.theta, origin.value, origin.score, origin.curvature, others))
            change = np.nan_to_num(-step * inverse @ np.where(others, origin.curvature[i], 0) / slope)
        bounded = np.isfinite(lower) | np.isfinite(upper)
        change = np.where(others, change, 0) / max(1, abs(change[bounded & others]).max(initial=0) / 3)
        return np.where(others, moved(origin.theta, lower, upper, change), origin.theta)


class FunctionProfile(Profile):
    """A spring pulls the function towards a value. Wherever the climb ends is a point of the profile."""

    def __init__(
        self,
        likelihood: Objective,
        optimum: Optimum,
        function: Function,
        limits: tuple[float, float],
        quick: bool,
        met: Callable[[Optimum], None],
    ) -> None:
        self.function = function
        super().__init__(likelihood, optimum, function(optimum.theta), limits, quick, met)

    def at(self, value: float, origin: Point) -> Point:
        give = 0.05 * min(abs(value - other) for other in (self.top.value, *self.limits))
        if not give > 0:  # a limit is only approached
            return Point(value, math.inf, math.nan, origin.optimum)
        anchor = value + give**2 * np.nan_to_num(origin.slope)
        tethered = _Tethered(self.likelihood, self.function, anchor, give)
        optimum = optimise(tethered, origin.optimum.theta, rough=self.rough, steps=150)
        reached = float(self.function(optimum.theta)[0])
        stretch = (anchor - reached) / give
        slope = math.nan if self.rough else stretch / give  # a stiff spring shows it only when at rest
        return self.point(reached, slope, replace(optimum, value=optimum.value + stretch**2 / 2))


class _Tethered(Objective):
    def __init__(self, inner: Objective, function: Function, anchor: float, give: float) -> None:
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
