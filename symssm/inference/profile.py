"""The profile likelihood of a parameter or a function, and where it has fallen by a given amount."""

from __future__ import annotations

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from symssm.inference.objective import INVALID, Evaluation, Objective, Optimum
from symssm.inference.optimise import optimise
from symssm.inference.quadratic import moved, stretches
from symssm.inference.search import maximise
from symssm.inference.uncertainty import covariance, error_of
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

MOST_EXACT = 20  # parameters; beyond them Hessians would take minutes, and Fisher scoring does without
MOST_QUICK = 10  # the same for a quick profile, of which a summary may need one for every parameter
NEAR, ROUGHLY_NEAR = 0.02, 0.5  # the decrement from which a quick profile takes the last step on trust
Function = Callable[[Floats], Floats]  # a value, then its gradient
CLOSE = 4e-3  # to the fall, relatively: one more Newton step then leaves about 1e-5 of the distance
ENDLESS = 1e6  # times the first stride, beyond which a profile that is still high counts as flat
AT_LIMIT = 23.0  # a distance that leaves 1e-10 of the way to a limit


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
        held = self.likelihood.holding({self.likelihood.names[self.index]: point.value})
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
        """Whether the next step is sure to reach the maximum. A bound or a plateau might hide more."""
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
    """A quadratic penalty, or spring, pulls the function towards a value. The maximum is on the profile."""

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
        super().__init__(inner.names, inner.lower, inner.upper, inner.fixed)
        self.inner, self.function, self.anchor, self.give = inner, function, anchor, give
        self.resolution = inner.resolution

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

    def log_units(self) -> Floats:
        return self.inner.log_units()

    def divisors(self) -> frozenset[str]:
        return self.inner.divisors()

    def _bends(self, theta: Floats, jet: Floats) -> Floats:
        """Differences are enough, since they steer the steps and do not decide where they end."""
        steps = np.where(theta < self.upper, 1e-7, -1e-7) * np.where(theta == 0, 1e-3, abs(theta))
        bends = np.array([self.function(theta + step)[1:] - jet[1:] for step in np.diag(steps)])
        bends /= steps[:, None]
        return np.nan_to_num((bends + bends.T) / 2)


def interval(profile: Profile, z: float, thorough: bool = False) -> tuple[float, float]:
    """A `thorough` search also looks for other ridges at each end, which costs about a fit."""
    fall = z**2 / 2
    return _Side(profile, -1, fall).end(thorough), _Side(profile, 1, fall).end(thorough)


def curve(profile: Profile, values: list[float]) -> list[Point]:
    """The points at the values, in increasing order, each reached from the one before it on the way out."""
    top, points = profile.top, []
    for side in (
        sorted((x for x in values if x < top.value), reverse=True),
        sorted(x for x in values if x >= top.value),
    ):
        origin = top
        for value in side:
            points.append(top if value == top.value else profile.at(value, origin))
            origin = points[-1] if math.isfinite(points[-1].fall) else origin
    return sorted(points, key=lambda point: point.value)


class _Side:
    """One side of a profile, by distance from the estimate. A finite limit is infinitely far away."""

    def __init__(self, profile: Profile, direction: int, fall: float) -> None:
        self.profile, self.direction, self.fall = profile, direction, fall
        self.centre, self.limit = profile.top.value, profile.limits[direction > 0]
        self.room = direction * (self.limit - self.centre)
        self.bounded = self.room < math.inf

    def end(self, thorough: bool) -> float:
        if not self.room > 0:
            return self.limit
        stride = self.profile.stride(self.direction, self.fall)
        first = min(stride / self.room, 2.0) if self.bounded else min(stride, self._wild())
        value, point = self._crossing(self.profile.top, first)
        for _ in range(3 * thorough):
            if value == self.limit or (rival := self.profile.searched(point)).fall > self.fall - 0.01:
                break
            value, point = self._crossing(rival, 1.2 * self._distance(rival.value))
        return value

    def _crossing(self, inner: Point, distance: float) -> tuple[float, Point]:
        """Newton's method on the logarithms of the fall and of the distance, kept within a bracket."""
        near, far, origin, tried = self._distance(inner.value), math.inf, inner, not self.bounded
        furthest = max(AT_LIMIT * self.bounded, ENDLESS * distance * (not self.bounded or distance < 1e-6))
        for _ in range(60):
            if far == math.inf and distance > 3 and not tried:
                tried = True
                if self.profile.at(self.limit, inner).fall <= self.fall:
                    return self.limit, inner
            point = self.profile.at(self._value(distance), origin)
            reached = self._distance(point.value)
            aim = self._aim(point, reached)
            if abs(point.fall / self.fall - 1) < CLOSE:
                return self._value(aim) if abs(aim / reached - 1) < 0.02 else point.value, point
            if point.fall < self.fall:
                near, inner = max(reached, 0.9 * distance), point
            else:
                far, outer = reached, point
            if near > furthest:
                return self.limit, inner
            if far - near < 1e-6 * near:  # a cliff, or a jump to a lower ridge
                return inner.value, outer
            origin = point if point.fall < 1.5 * self.fall else inner
            distance = self._next(aim, near, far)
        return inner.value if far < math.inf else self.limit, inner

    def _aim(self, point: Point, distance: float) -> float:
        if not (1e-3 * self.fall < point.fall < math.inf and distance > 0):  # a plateau's slope is only noise
            return math.nan
        pace = self.room * math.exp(-distance) if self.bounded else 1.0
        power = self.direction * point.slope * pace * distance / point.fall
        return (
            distance * math.exp(np.clip(math.log(self.fall / point.fall) / power, -9, 9))
            if power > 0
            else math.nan
        )

    def _next(self, aim: float, near: float, far: float) -> float:
        if far < math.inf:
            return aim if near < aim < far else math.sqrt(near * far) or far / 10
        most = min(10 * near, near + 3) if self.bounded else 10 * near
        return aim if near < aim < most else most

    def _wild(self) -> float:
        """A first stride that would leave the ridge: a standard error means little on a flat profile."""
        return 10 * abs(self.centre - self.profile.limits[self.direction < 0]) or math.inf

    def _value(self, distance: float) -> float:
        return self.centre + self.direction * (
            -self.room * math.expm1(-distance) if self.bounded else distance
        )

    def _distance(self, value: float) -> float:
        way = self.direction * (value - self.centre)
        return way if not self.bounded else -math.log1p(-way / self.room) if way < self.room else math.inf
