"""The default intervals: Wald's where the log-likelihood is a parabola, and traced profiles elsewhere."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from symssm import cache
from symssm.inference.objective import Estimate, Optimum
from symssm.inference.profile import FunctionProfile, ParameterProfile, Profile, too_large
from symssm.inference.quadratic import moved, shifted, stretch
from symssm.inference.restriction import Dynamics, Restriction
from symssm.inference.trace import Trace
from symssm.inference.uncertainty import covariance, error_of, looseness, relative_errors
from symssm.likelihood import Likelihood
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import DataError

Ends = tuple[float, float]

PROBE = 2.0  # standard errors from the maximum, where the parabola is tested
SKEW, FLATTENING = 0.15, 0.06  # of the signed root there. Either costs a 95% interval under 0.01.
LONG = 5000  # rows, from which it pays to compile a filter for the value alone
SHIFT = 0.15  # of an estimate by the restriction, in standard errors, that costs it 0.003
REACH = 2.6  # of a trace, in the signed root: enough for a level of 0.99
STEP, LONG_STEP = 0.9, 3.3  # from one of its points to the next; the latter for a profile that is rough
MEAN_SHARE = 0.4  # of a mean's fall that the restriction may undo: more widens much and covers little more
# A threshold's likelihood is rough, and its ratio runs larger than chi-squared. This Bartlett factor comes
# from simulating a weak kink. Where the ratio is chi-squared after all, a 95% interval covers 0.977.
KINKED = 1.35
ANGLES = np.radians([20, 40, 60, 80])  # that share a fall out between two parameters
VAGUE = 1.0  # a relative error so large that the likelihood may have other ridges
MIXED = 3  # the most parameters over whose profiles a forecast is averaged
NEGLIGIBLE = 5e-3  # a weight in that average
WILD = 20.0  # an error in a logarithm that stands for any larger one
DEVIATES = np.linspace(-5, 5, 101)  # that stand for a normal law in a mixture


class Quantity:
    """A derived quantity: one of the model's named expressions of its parameters, near an estimate."""

    def __init__(self, likelihood: Likelihood, theta: Floats, name: str) -> None:
        self.likelihood, self.theta = likelihood, theta
        self.index = cache.module(likelihood.spec).DERIVED.index(name)

    def jet(self, theta: Floats) -> Floats:
        """The value, then the gradient."""
        return cache.module(self.likelihood.spec).derived(theta)[self.index, 0]

    def error(self, covariance: Floats) -> float:
        """By the delta method. NaN if all that could move it lies on a bound."""
        error = error_of(self.jet(self.theta)[1:], covariance)
        return error if error or not self.uses.any() else math.nan

    @cached_property
    def uses(self) -> Flags:
        """The free parameters that it depends on."""
        return (np.nan_to_num(self._jets[:, 1:]) != 0).any(axis=0) & self.likelihood.free

    @cached_property
    def limits(self) -> tuple[float, float]:
        """Its range as the parameters run through theirs, such as (0, inf) for a ratio of two rates."""
        value = self.jet(self.theta)[0]
        values = np.append(self._jets[np.isfinite(self._jets[:, 0]), 0], value)
        size = abs(value) if 0 < abs(value) < math.inf else float(np.median(abs(values)))
        low, high = (
            0.0 if abs(x) <= 1e-9 * size else float(f"{x:.9g}") if abs(x) < 1e9 * size else x * math.inf
            for x in (float(values.min()), float(values.max()))
        )
        return min(low, value), max(high, value)

    @cached_property
    def argument(self) -> int | None:
        """The one parameter that it depends on, if it only rises or only falls with that."""
        if self.uses.sum() != 1:
            return None
        index = int(self.uses.argmax())
        changes = np.diff(self._jets[self._points[:, index].argsort(), 0])
        return index if (changes >= 0).all() or (changes <= 0).all() else None

    def image(self, ends: Ends) -> Ends:
        """Of an interval of its `argument`."""
        own, points = self.uses, self._points[:, self.argument]
        rises = self._jets[points.argmax(), 0] > self._jets[points.argmin(), 0]
        bounds = self.likelihood.lower[own][0], self.likelihood.upper[own][0]
        limits = self.limits if rises else self.limits[::-1]
        low, high = sorted(
            limit if end == bound else float(self.jet(np.where(own, end, self.theta))[0])
            for end, bound, limit in zip(ends, bounds, limits, strict=True)
        )
        return low, high

    @cached_property
    def _jets(self) -> Floats:
        return np.array([self.jet(point) for point in self._points])

    @cached_property
    def _points(self) -> Floats:
        """Points all over the parameters' range, from near the estimate to its far corners."""
        lower, upper, rng = self.likelihood.lower, self.likelihood.upper, np.random.default_rng(0)
        unbounded = np.isinf(lower) & np.isinf(upper)
        nudge = np.minimum(1.0, (upper - lower) / 2)
        centre = self.theta + nudge * (self.theta <= lower) - nudge * (self.theta >= upper)
        steps = rng.uniform(-1, 1, (512, len(centre))) * np.tile([1, 4, 16, 64], 128)[:, None]
        steps = np.where(unbounded, np.sinh(steps) * (abs(centre) + (centre == 0)), steps)
        points = (np.where(self.likelihood.free, moved(centre, lower, upper, s), self.theta) for s in steps)
        return np.array([*points])


class Mixture(NamedTuple):
    """What one parameter may be, as weighted points on its profile."""

    parameter: int
    weights: Floats  # by the restricted likelihood
    roots: Floats  # of twice its fall, or of the plain likelihood's if that is less
    offsets: Floats  # of all of the parameters from the maximum, with a row for each weight


class Stored(NamedTuple):
    """What a saved fit keeps of a Survey. It answers the same questions without the data."""

    methods: dict[str, str]  # of the intervals that are not Wald's
    tables: dict[str, Floats]  # their rows of z, lower end and upper end, from z = 0
    mixtures: list[Mixture]

    def method(self, name: str) -> str:
        return self.methods.get(name, "wald")

    def ends(self, name: str, z: float) -> Ends:
        """Between the stored levels the ends are interpolated."""
        table = self.tables[name]
        if z > table[-1, 0]:
            raise DataError(
                f"A saved fit holds the interval of {name} for levels up to 0.99. For more, "
                "attach the data with symssm.load_fit(path, data, ...)."
            )
        after = table[:, 0].searchsorted(z)
        (z0, *inner), (z1, *outer) = table[after - 1 : after + 1].tolist()
        share = (z1 - z) / (z1 - z0)
        low, high = (b if math.isinf(b) else b + share * (a - b) for a, b in zip(inner, outer, strict=True))
        return low, high


class Survey:
    """The likelihood around one maximum, explored as far as the questions put to it require."""

    def __init__(
        self, likelihood: Likelihood, optimum: Optimum, estimate: Estimate, derived: Mapping[str, Quantity]
    ) -> None:
        self.likelihood, self.optimum, self.estimate, self.derived = likelihood, optimum, estimate, derived
        self.names, self.covariance = likelihood.spec.names, covariance(optimum)
        self.on_bound = likelihood.free & ~optimum.moving
        self.highest = optimum  # that any profile has come across
        self._traces: dict[tuple[str, float], Trace] = {}
        self._regular: dict[str, bool] = {}
        self._conditionals: dict[int, list[tuple[float, Floats, Floats]]] = {}

    def method(self, name: str) -> str:
        """How the default interval is found."""
        if not self.uses(name).any():
            return "wald"
        if source := self._source(name):
            return self.method(source)
        own = "wald" if self.regular(name) else "restricted profile" if self.trace(name).adjust else "profile"
        return own + " under either start" * bool(self._rival)

    def ends(self, name: str, z: float) -> Ends:
        """The default interval, for z standard errors of a normal one."""
        if source := self._source(name):
            return self.derived[name].image(self.ends(source, z))
        z *= math.sqrt(KINKED) if self._is_threshold(name) else 1
        found = self._ends(name, z, restricted=True)
        if not self._rival:
            return found
        other = self._rival._ends(name, z, restricted=True)
        if self._candidate and self._candidate.dynamics.means[self.uses(name)].any():
            # A diffuse start leaves the mean of a slow state open, which would gain no coverage.
            other = found if np.isinf(other).any() else other
        return _hull([found, other])

    def plain_ends(self, name: str, z: float) -> Ends:
        """The same with no restriction, and under the fit's own start alone."""
        if source := self._source(name):
            return self.derived[name].image(self.plain_ends(source, z))
        return self._ends(name, z, restricted=False)

    def uses(self, name: str) -> Flags:
        """The free parameters that a parameter or a derived quantity depends on."""
        if name in self.derived:
            return self.derived[name].uses
        return (np.arange(len(self.names)) == self.names.index(name)) & self.likelihood.free

    def profile(self, name: str, quick: bool = False) -> Profile:
        if name in self.derived:
            function = self.derived[name]
            return FunctionProfile(
                self._criterion, self.optimum, function.jet, function.limits, quick, self._met
            )
        return ParameterProfile(self._criterion, self.optimum, self.names.index(name), quick, self._met)

    def trace(self, name: str, z: float = 0.0) -> Trace:
        reach, uses = max(z, REACH), self.uses(name)
        if (name, reach) not in self._traces:
            profile = self.profile(name, quick=True)
            adjust = self._restriction if not profile.rough or self._restricts(name) else None
            step = LONG_STEP if profile.rough and not self.on_bound[uses].any() else STEP
            most = MEAN_SHARE if adjust and adjust.dynamics.means[uses].any() else math.inf
            self._traces[name, reach] = Trace(profile, reach, step, adjust, most, self._vague)
        return self._traces[name, reach]

    def regular(self, name: str) -> bool:
        """Whether a standard error describes it. Without a maximum nothing better can be had."""
        if name not in self._regular:
            self._regular[name] = not (self.optimum.converged and self.uses(name).any()) or self._is_regular(
                name
            )
        return self._regular[name]

    def corrected(self, name: str, profile: Profile, ends: Ends) -> Ends:
        """An estimate may be corrected for a coarse step. Its interval moves and stretches with it."""
        centre, error = self._estimated(name)
        if centre == profile.top.value:
            return ends
        ratio = error / profile.error if profile.error > 0 and error > 0 else 1.0
        low, high = (x if x in profile.limits else centre + ratio * (x - profile.top.value) for x in ends)
        return max(low, profile.limits[0]), min(high, profile.limits[1])

    @cached_property
    def mixtures(self) -> list[Mixture]:
        """For the parameters outside the mean that are furthest from a parabola, at most MIXED of them."""
        means = self._restriction.dynamics.means if self._restriction else np.zeros(len(self.names), bool)
        odd = [i for i, name in enumerate(self.names) if not means[i] and not self.regular(name)]
        odd.sort(key=lambda i: -self._lopsidedness(self.names[i]))
        return [self._mixture(i) for i in odd[:MIXED]]

    def _source(self, name: str) -> str | None:
        """The parameter whose traced profile is also this derived quantity's, on another scale."""
        index = self.derived[name].argument if name in self.derived else None
        return None if index is None or self.regular(self.names[index]) else self.names[index]

    def _ends(self, name: str, z: float, restricted: bool) -> Ends:
        if not math.isfinite(self._estimated(name)[0]):  # as c/a is at a = 0, where no profile can begin
            return self._limits(name)

        def own(z: float) -> Floats:
            if self.regular(name):
                centre, error = self._estimated(name)
                return centre + np.array([-z, z]) * error
            trace = self.trace(name, z)
            return np.array(self.corrected(name, trace.profile, trace.ends(z, restricted)))

        found = [own(z)]
        if self._rough and self.optimum.converged and not self.on_bound[self.uses(name)].any():
            # Rough profiles leave a parameter on its bound. That one's own shows what it could do.
            roots = z * np.sin(ANGLES)
            for pulls in self._pulls(name, z, roots):
                found += [own(rest) + pull for rest, pull in zip(z * np.cos(ANGLES), pulls, strict=True)]
        if restricted and self._restriction and self._restriction.dynamics.means[self.uses(name)].any():
            noises = (i for i in self._restriction.dynamics.noises if not self.regular(self.names[i]))
            found += [self._averaged(name, z, i) for i in noises if not self.uses(name)[i]]
        low, high = np.clip(_hull(found), *self._limits(name)).tolist()
        return low, high

    def _averaged(self, name: str, z: float, noise: int) -> Floats:
        """A mean's interval from its normal laws along a noise's restricted profile, as Student's is.

        Its own profile would hold that noise near an estimate that is too low, and often 0.
        """
        values, masses, (lower, upper) = [], [], self._limits(name)
        for weight, theta, matrix in self._given(noise):
            jet = self._jet(name, theta)
            error, slope = error_of(jet[1:], matrix), stretch(jet[0], lower, upper)[0]
            if error > 0 and slope > 0:
                steps = DEVIATES * min(error / slope, math.inf if upper == -lower == math.inf else WILD)
                values += [shifted(jet[0], lower, upper, step) for step in steps.tolist()]
                masses += [*(weight * np.exp(-(DEVIATES**2) / 2))]
        if not values:
            return np.full(2, np.nan)
        order = np.argsort(values)
        shares = np.array(masses)[order] / sum(masses)
        ends = np.interp(
            [NormalDist().cdf(x) for x in (-z, z)], shares.cumsum() - shares / 2, np.sort(values)
        )
        return np.array(self.corrected(name, self.trace(name, z).profile, (ends[0], ends[1])))

    def _given(self, index: int) -> list[tuple[float, Floats, Floats]]:
        """Along a parameter's profile: each point's weight, the parameters, and the others' covariance."""
        assert self._restriction
        if index not in self._conditionals:
            mixture, criterion, points = self._mixture(index), self._criterion, []
            for weight, offset in zip(mixture.weights.tolist(), mixture.offsets, strict=True):
                theta = np.clip(self.optimum.theta + offset, criterion.lower, criterion.upper)
                others = self.optimum.moving & (criterion.lower < theta) & (np.arange(len(theta)) != index)
                if (found := self._restriction.dynamics.information(criterion, theta)).value > -np.inf:
                    matrix = covariance(Optimum(theta, found.value, 0 * theta, found.curvature, others))
                    points.append((weight, theta, matrix))
            self._conditionals[index] = points
        return self._conditionals[index]

    def _pulls(self, name: str, z: float, roots: Floats) -> Iterator[Floats]:
        """How far it moves as each parameter on a bound leaves it, up to these signed roots."""
        for i in np.flatnonzero(self.on_bound):
            nodes = max((side.nodes for side in self.trace(self.names[i], z).sides), key=len)
            values = np.array([self._jet(name, node.theta)[0] for node in nodes])
            yield np.interp(roots, np.maximum.accumulate([node.root for node in nodes]), values - values[0])

    def _is_regular(self, name: str) -> bool:
        uses, jet = self.uses(name), self._jet(name, self.optimum.theta)
        if self.on_bound[uses].any() or self._is_dragged(name):
            return False
        if name in self.derived and not all(self.regular(self.names[i]) for i in np.flatnonzero(uses)):
            return False
        slopes, error = np.where(uses, jet[1:], 0), error_of(jet[1:] * uses, self.covariance)
        if not error > 0:
            return False
        if self._restricts(name) or self._is_threshold(name):
            return False
        ridge = np.nan_to_num(self.covariance) @ slopes / error
        below = self._root(name, -PROBE * ridge, jet[0], error)
        if abs(below - PROBE) < FLATTENING / 2:  # so close that the other side need not be tried
            return True
        above = self._root(name, PROBE * ridge, jet[0], error)
        return abs(above - below) / 2 < SKEW and abs((above + below) / 2 - PROBE) < FLATTENING

    def _is_dragged(self, name: str) -> bool:
        """Whether a parameter that is on a bound, or vague, takes it along its own profile.

        On a short record that is taken for granted, since its error may change though it does not move.
        """
        if self._rough or not (self._vague or self.on_bound.any()):
            return False
        loose, uses = (
            self.on_bound | (relative_errors(self.likelihood, self.optimum) > VAGUE),
            self.uses(name),
        )
        if len(self.likelihood.data.values) <= LONG or loose[uses].any():
            return True
        jet = self._jet(name, self.optimum.theta)
        sides = (side for i in np.flatnonzero(loose) for side in self.trace(self.names[i]).sides)
        moves = [self._jet(name, node.theta)[0] - jet[0] for side in sides for node in side.nodes]
        return not np.max(np.abs(moves)) < SHIFT * error_of(jet[1:] * uses, self.covariance)

    def _is_threshold(self, name: str) -> bool:
        used = [self.names[i] for i in np.flatnonzero(self.uses(name))]
        return self._dynamics is not None and all(each in self._dynamics.thresholds for each in used)

    def _restricts(self, name: str) -> bool:
        """Whether the restriction moves it. A mean's error is in doubt whenever any estimate is moved."""
        if not self._restriction:
            return False
        uses = self.uses(name)
        slopes = np.where(uses, self._jet(name, self.optimum.theta)[1:], 0)
        shift = abs(self._gradient @ np.nan_to_num(self.covariance) @ slopes)
        is_mean = bool(self._restriction.dynamics.means[uses].any())
        return is_mean or not shift < SHIFT * error_of(slopes, self.covariance)

    def _root(self, name: str, step: Floats, centre: float, error: float) -> float:
        """The signed root that a step along the ridge shows, scaled to PROBE standard errors."""
        theta, criterion = self.optimum.theta + step, self._criterion
        if np.any((theta < criterion.lower) | (theta > criterion.upper)):
            return math.nan
        order = 0 if len(self.likelihood.data.values) > LONG else 1
        fall, way = (
            self.optimum.value - criterion.evaluate(theta, order).value,
            self._jet(name, theta)[0] - centre,
        )
        return math.sqrt(2 * fall) * PROBE * error / abs(way) if 0 < fall < math.inf and way else math.nan

    def _lopsidedness(self, name: str) -> float:
        """How much further than Wald's the interval reaches, in the logarithm of the parameter."""
        (low, high), floor = self.trace(name).ends(PROBE), self._limits(name)[0]
        centre, error = self._estimated(name)
        if not error > 0:
            return 0.0
        if floor == -math.inf:
            return max(high - centre, centre - low) / (PROBE * error) - 1
        return math.log((high - floor) / max(low - floor, 1e-6 * (centre - floor)))

    def _mixture(self, index: int) -> Mixture:
        """Each point takes the normal probability of the signed roots nearest to its own."""
        thetas, plain, roots = self.trace(self.names[index]).signed_roots()
        edges = np.maximum.accumulate((roots[:-1] + roots[1:]) / 2)
        weights = np.diff([0, *map(NormalDist().cdf, edges), 1])
        kept = weights > NEGLIGIBLE
        rounded = np.vectorize(lambda x: float(f"{x:.6g}"))  # since a saved fit holds them
        return Mixture(
            index,
            weights[kept].round(3),
            np.minimum(plain, abs(roots))[kept].round(2),
            rounded(thetas[kept] - self.optimum.theta),
        )

    def _met(self, optimum: Optimum) -> None:
        merit = optimum.value - self.likelihood.handicap(optimum.theta)
        if merit > self.highest.value - self.likelihood.handicap(self.highest.theta):
            self.highest = self.highest if self.likelihood.objection(optimum.theta) else optimum

    def _jet(self, name: str, theta: Floats) -> Floats:
        if name in self.derived:
            return self.derived[name].jet(theta)
        return np.append(theta[self.names.index(name)], self.uses(name))

    def _estimated(self, name: str) -> tuple[float, float]:
        jet = self._jet(name, self.estimate.theta)
        error = error_of(jet[1:], self.estimate.covariance)
        return float(jet[0]), error if error or not self.uses(name).any() else math.nan

    def _limits(self, name: str) -> Ends:
        if name in self.derived:
            return self.derived[name].limits
        index = self.names.index(name)
        return self.likelihood.lower[index], self.likelihood.upper[index]

    @cached_property
    def _criterion(self) -> Likelihood:
        return self.likelihood.criterion(self.optimum)

    @property
    def _rough(self) -> bool:
        return too_large(self._criterion, quick=True)

    @cached_property
    def _vague(self) -> bool:
        """Whether to look for other ridges, which a large model cannot afford."""
        return not self._rough and looseness(self.likelihood, self.optimum) > VAGUE

    @cached_property
    def _rival(self) -> Survey | None:
        if not (
            self.optimum.converged and (found := self.likelihood.rival(self.optimum)) and found[1].converged
        ):
            return None
        return Survey(*found, found[0].estimate(found[1]), self.derived)

    @cached_property
    def _dynamics(self) -> Dynamics | None:
        return self._criterion.dynamics(self.optimum.theta)

    @cached_property
    def _candidate(self) -> Restriction | None:
        dynamics = self._dynamics
        return Restriction(self._criterion, dynamics) if dynamics and dynamics.means.any() else None

    @cached_property
    def _gradient(self) -> Floats:
        assert self._candidate
        return self._candidate.gradient(self.optimum, np.sqrt(self.covariance.diagonal()))

    @cached_property
    def _restriction(self) -> Restriction | None:
        """None if it would move no estimate noticeably. Its slope cannot show that of an sd at 0."""
        if not self._candidate or (self.on_bound.any() and not self._rough):
            return self._candidate
        known = np.nan_to_num(self.covariance)
        shifts = abs(known @ self._gradient)
        return None if np.all(shifts <= SHIFT * np.sqrt(known.diagonal())) else self._candidate


def _hull(intervals: list[Ends] | list[Floats]) -> Ends:
    lows, highs = np.array(intervals).T
    return float(np.fmin.reduce(lows)), float(np.fmax.reduce(highs))
