"""A profile likelihood traced once through a few points, and read at any level by interpolation."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symssm.inference.profile import AT_LIMIT, Point, Profile
from symssm.support.arrays import Floats

ENDLESS = 13.0  # a distance towards an infinite limit: half a million times the axis' scale
FIRST, GROWTH = 0.7, 0.5  # a step in distance is at most FIRST + GROWTH * the distance so far
LEVEL = 3e-3  # a fall that changes less than this over a long step has levelled out
DIGITS = 6  # of an end's distance from the estimate
MOST_POINTS = 40  # tried on one side
BETWEEN = np.linspace(0, 1, 32, endpoint=False)  # where the curve is tabulated from point to point


class Ray(NamedTuple):
    """One side of an estimate. Distance is logarithmic towards the limit, which is infinitely far away."""

    centre: float
    direction: int
    limit: float
    scale: float  # the way to a finite limit, or else where the logarithm sets in

    def value(self, distance: float) -> float:
        if math.isinf(self.limit):
            return self.centre + self.direction * self.scale * math.expm1(distance)
        return self.limit - self.direction * self.scale * math.exp(-distance)

    def rounded(self, distance: float) -> float:
        """The value, without the digits that interpolation cannot vouch for."""
        value = self.value(distance)
        gap = min(abs(value - self.centre), abs(value - self.limit))
        return round(value, DIGITS - math.ceil(math.log10(gap))) if gap else value

    def distance(self, value: float) -> float:
        if math.isinf(self.limit):
            return math.log1p(max(self.direction * (value - self.centre) / self.scale, 0))
        return -math.log(max(self.direction * (self.limit - value) / self.scale, 1e-300))

    def pace(self, distance: float) -> float:
        """The slope of the value in the distance."""
        return self.direction * self.scale * math.exp(distance if math.isinf(self.limit) else -distance)


class Node(NamedTuple):
    distance: float
    root: float  # of twice the fall
    slope: float  # of the root in the distance, or NaN
    adjustment: float  # what the restricted log-likelihood gains on the plain one
    theta: Floats


class Side(NamedTuple):
    ray: Ray
    nodes: list[Node]  # from the estimate outwards
    open: bool  # whether the profile stays as it is at the last node, all the way to the limit


class Trace:
    """A profile out to where its signed root, plain or restricted, is at least `reach`.

    `adjust` is what the restricted log-likelihood adds to the plain one. Taking it along the plain
    profile gives the modified profile likelihood of Cox and Reid. It may make up for no more than
    the share `most` of the fall. A `thorough` trace looks for other ridges before it ends.
    """

    def __init__(
        self,
        profile: Profile,
        reach: float,
        step: float,
        adjust: Callable[[Floats], float] | None = None,
        most: float = math.inf,
        thorough: bool = False,
    ) -> None:
        self.profile, self.reach, self.step, self.adjust, self.most = profile, reach, step, adjust, most
        self.thorough, self._base = thorough, adjust(profile.top.optimum.theta) if adjust else 0.0
        self.sides = self._side(-1), self._side(1)
        self._tables = [_tabulated(side.nodes) for side in self.sides]

    def ends(self, z: float, restricted: bool = True) -> tuple[float, float]:
        """The outermost values at which the signed root is z. They hold the estimate between them."""
        heights = [self._height(root, gain * restricted) for _, root, gain in self._tables]
        top, ends = max(each.max() for each in heights), []
        for side, (distances, *_), height in zip(self.sides, self._tables, heights, strict=True):
            roots = np.sqrt(2 * (top - height))
            last = np.flatnonzero(roots <= z).max(initial=-1)
            if last < 0:
                ends.append(side.ray.centre)
            elif last == len(roots) - 1:
                ends.append(side.ray.limit if side.open else side.ray.value(distances[-1]))
            else:
                ends.append(
                    side.ray.rounded(np.interp(z, roots[last : last + 2], distances[last : last + 2]))
                )
        return ends[0], ends[1]

    def signed_roots(self) -> tuple[Floats, Floats, Floats]:
        """At each node, from the lowest value up: the parameters, the root, the restricted signed root."""
        nodes = self.sides[0].nodes[:0:-1] + self.sides[1].nodes
        roots, adjustments = np.array([(node.root, node.adjustment) for node in nodes]).T
        heights = self._height(roots, adjustments)
        signs = np.sign(np.arange(len(nodes)) - heights.argmax())
        return np.array([node.theta for node in nodes]), roots, signs * np.sqrt(2 * (heights.max() - heights))

    def _height(self, roots: Floats, adjustments: Floats) -> Floats:
        falls = roots**2 / 2
        return (adjustments if self.most == math.inf else np.minimum(adjustments, self.most * falls)) - falls

    def _side(self, direction: int) -> Side:
        profile, top = self.profile, self.profile.top
        limit, behind = profile.limits[::-direction]
        room, wild = direction * (limit - top.value), 10 * abs(top.value - behind) or math.inf
        ray = Ray(
            top.value, direction, limit, room if room < math.inf else min(profile.stride(direction, 8), wild)
        )
        slope = ray.scale / profile.error if profile.error > 0 else math.nan
        nodes = [Node(0.0, 0.0, slope, 0.0, top.optimum.theta)]
        if not room > 0:
            return Side(ray, nodes, True)
        haste = 2 if profile.rough else 1
        origin, stride = top, min(profile.stride(direction, self.step**2 / 2) / ray.scale, haste * FIRST)
        furthest, halvings, best = AT_LIMIT if room < math.inf else ENDLESS, 0, 0.0
        for _ in range(MOST_POINTS):
            last = nodes[-1]
            point = profile.at(ray.value(last.distance + stride), origin)
            if self.thorough and point.fall > self.reach**2 / 2:
                point = profile.searched(point)
            node = _node(ray, point)
            stuck = not (node.root < math.inf and node.distance > last.distance + stride / 100)
            if stuck or node.root - last.root > self.step + 1.5:
                if (halvings := halvings + 1) < 6:
                    stride /= 3
                    continue
                if stuck:  # at a cliff, which far out is only the end of the arithmetic
                    return Side(ray, nodes, last.distance > ENDLESS / 2)
            while self.thorough and nodes[-1].root > node.root + 1:  # these lie on a lower ridge
                nodes.pop()
            last = nodes[-1]
            gain = self.adjust(node.theta) - self._base if self.adjust else 0.0
            nodes.append(node._replace(adjustment=gain if math.isfinite(gain) else last.adjustment))
            before, now = self._height(*np.array([(each.root, each.adjustment) for each in nodes[-2:]]).T)
            best = max(best, now)
            plain_done, done = node.root > self.reach, best - now > self.reach**2 / 2
            if plain_done and done:
                break
            level = abs(now - before) < LEVEL and (plain_done or abs(node.root**2 - last.root**2) < 2 * LEVEL)
            if node.distance > furthest or (level and node.distance > 3 and node.root > 0.1):
                return Side(ray, nodes, True)
            secant = (node.root - last.root) / (node.distance - last.distance)
            slope = node.slope if node.slope > 0 else secant
            wanted = min(self.step, max(self.reach + 0.3 - node.root, 0.9))
            origin, stride = point, min(wanted / max(slope, 1e-9), haste * (FIRST + GROWTH * node.distance))
        return Side(ray, nodes, False)


def _node(ray: Ray, point: Point) -> Node:
    distance, root = ray.distance(point.value), math.sqrt(2 * max(point.fall, 0))
    slope = point.slope * ray.pace(distance) / root if root > 0.05 else math.nan  # a plateau's is only noise
    return Node(distance, root, slope, 0.0, point.optimum.theta)


def _tabulated(nodes: list[Node]) -> tuple[Floats, Floats, Floats]:
    """Distances, roots and adjustments on a fine grid."""
    distances, roots, slopes, adjustments = np.array([node[:4] for node in nodes]).T
    if len(nodes) == 1:
        return distances, roots, adjustments
    grid = np.append(distances[:-1, None] + np.diff(distances)[:, None] * BETWEEN, distances[-1])
    return grid, _hermite(distances, roots, slopes), _hermite(distances, adjustments, np.nan * slopes)


def _hermite(x: Floats, y: Floats, slopes: Floats) -> Floats:
    """Cubics that never overshoot (Fritsch and Carlson), with differences for the slopes that are NaN."""
    widths, rises = np.diff(x), np.diff(y)
    slopes = np.where(np.isnan(slopes), np.gradient(y, x, edge_order=2 if len(x) > 2 else 1), slopes)
    least, most = np.minimum(3 * rises, 0), np.maximum(3 * rises, 0)
    first, second = (np.clip(each * widths, least, most)[:, None] for each in (slopes[:-1], slopes[1:]))
    t = BETWEEN
    inner = y[:-1, None] + rises[:, None] * t**2 * (3 - 2 * t) + t * (1 - t) * (first * (1 - t) - second * t)
    return np.append(inner, y[-1])
