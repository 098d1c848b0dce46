"""Where a profile likelihood has fallen by a given amount: the ends of an interval."""

import math
import numbers
from statistics import NormalDist

import numpy as np

from symssm.inference.profile import Point, Profile
from symssm.support.errors import DataError

CLOSE = 4e-3  # to the fall, relatively: one more Newton step then leaves about 1e-5 of the distance
ENDLESS = 1e6  # times the first stride, beyond which a profile that is still high counts as flat
AT_LIMIT = 23.0  # a distance that leaves 1e-10 of the way to a limit


def quantile(level: float) -> float:
    """The number of standard errors on either side of a normal interval."""
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise DataError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return NormalDist().inv_cdf((1 + level) / 2)


def interval(profile: Profile, level: float, thorough: bool = False) -> tuple[float, float]:
    """A `thorough` search also looks for other ridges at each end, which costs about a fit."""
    fall = quantile(level) ** 2 / 2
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
