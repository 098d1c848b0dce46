"""The laws of measurements. A generated module builds them, from staged numbers or from arrays.

A reading's `side` is 0 if it is the value itself, -1 if the value is at most that, and 1 if it is at least
that. `spread` is the variance of a location that is uncertain, which is integrated out.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symssm.compiled.elementary import HALF_LOG_2PI, log_normal_cdf, stirling_remainder
from symssm.compiled.staging import Kind, Real, Variable, call, either, is_zero, loop, plain, select, unless
from symssm.families.nonlinear.quadrature import blurred_student, integrate
from symssm.support.arrays import Floats

NEGLIGIBLE = 1e-14  # a term's share of the sum of a tail
MOST_DEGREES = 1e7  # beyond these Student's law is normal, and its mixture would lose its digits


class Evidence(NamedTuple):
    """A reading's log-likelihood, and its first three derivatives in the law's mean or location."""

    log: Real
    slope: Real
    bend: Real
    twist: Real = 0.0

    def raw(self) -> list[Real]:
        """The derivatives of the likelihood itself, relative to it, which a mixture averages."""
        slope, bend = plain(self.slope), plain(self.bend)
        return [
            self.slope,
            self.bend + self.slope * self.slope,
            self.twist + slope * (3 * bend + slope * slope),
        ]

    @staticmethod
    def from_raw(log: Real, first: Real, second: Real, third: Real) -> "Evidence":
        slope = plain(first)
        twist = plain(third) - slope * (3 * plain(second) - 2 * slope * slope)
        return Evidence(log, first, second - first * first, twist)


class Regression(NamedTuple):
    """A function of normal states: its mean, its slopes on them, and the variance that those leave."""

    mean: Real
    slopes: list[Real]
    residual: Real


class Measurement(NamedTuple):
    """One output of a generated module."""

    regressions: Callable[..., tuple[Regression | None, Regression | None]]  # of the location and the feature
    law: Callable[..., "Law"]  # given those two
    slopes: Callable[..., list[Real]]  # of its mean in the states, for the extended Kalman filter
    states: tuple[int, ...]  # that it depends on
    linear: bool  # only its location depends on them, and linearly
    positive: bool  # the law needs its feature to be
    needs: tuple[int, ...]  # the outputs that must be given wherever it is


class Law(ABC):
    mean: Real  # or the location

    def reading(self, value: Real) -> tuple[Real, Real]:
        """What a value in the data says: a number, and its side."""
        return value, 0.0

    @abstractmethod
    def evidence(self, value: Real, side: Real, spread: Real, kind: Kind) -> Evidence: ...

    @abstractmethod
    def moments(self) -> tuple[Real, Real]:
        """The mean and the variance."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        """NaN where the arguments are outside their range."""

    def typical(self) -> Real:
        """A value without noise."""
        return self.mean

    def as_normal(self) -> "Normal":
        """What the extended Kalman filter takes it for."""
        mean, variance = self.moments()
        return Normal(mean, np.sqrt(variance))

    @property
    def uncensored(self) -> "Law":
        return self


@dataclass
class Normal(Law):
    mean: Real
    sd: Real

    def evidence(self, value: Real, side: Real, spread: Real, kind: Kind) -> Evidence:
        return _normal(value - self.mean, side, spread + self.sd * self.sd, kind)

    def moments(self) -> tuple[Real, Real]:
        return self.mean, self.sd * self.sd

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        return self.mean + self.sd * rng.standard_normal(size)

    def as_normal(self) -> "Normal":
        return self


class LogNormal(Normal):
    def evidence(self, value: Real, side: Real, spread: Real, kind: Kind) -> Evidence:
        found = super().evidence(log := np.log(value), side, spread, kind)
        return found._replace(log=found.log - select(side == 0, log, 0.0))

    def moments(self) -> tuple[Real, Real]:
        mean = np.exp(self.mean + self.sd * self.sd / 2)
        return mean, mean * mean * np.expm1(self.sd * self.sd)

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        return np.exp(super().draw(rng, size))

    def typical(self) -> Real:
        return np.exp(self.mean)


def _normal(error: Real, side: Real, variance: Real, kind: Kind) -> Evidence:
    def density() -> Evidence:
        precision = 1 / variance
        slope = error * precision
        return Evidence(-0.5 * (slope * error + np.log(variance)) - HALF_LOG_2PI, slope, -precision)

    def tail() -> Evidence:
        unit = side / np.sqrt(variance)
        log = log_normal_cdf(z := -error * unit)
        hazard = np.exp(-0.5 * z * z - HALF_LOG_2PI - log)
        twist = plain(hazard * ((z + hazard) * (z + 2 * hazard) - 1) * unit**3)
        return Evidence(log, hazard * unit, -hazard * (z + hazard) / variance, twist)

    return Evidence(*either(side == 0, density, tail, kind))


@dataclass
class StudentT(Law):
    df: Real
    mean: Real
    scale: Real

    def __post_init__(self) -> None:
        self.df = np.fmin(MOST_DEGREES, self.df)

    def evidence(self, value: Real, side: Real, spread: Real, kind: Kind) -> Evidence:
        error = value - self.mean
        if not is_zero(side):
            ways = (
                lambda: self.evidence(value, 0.0, spread, kind),
                lambda: self._tail(error, side, spread, kind),
            )
            return Evidence(*either(side == 0, *ways, kind))
        if is_zero(spread):
            return self._density(error)
        log, raw = blurred_student(error, spread, self.scale * self.scale, self.df / 2, kind)
        return Evidence.from_raw(log + self._log_constant() - HALF_LOG_2PI, *raw)

    def deviance(self, value: Real, spread: Real) -> Real:
        """Roughly twice the log-likelihood that a value loses by its distance from the location."""
        df, error, variance = map(plain, (self.df, value - self.mean, spread + self.scale * self.scale))
        return (df + 1) * np.log1p(error * error / (df * variance))

    def _density(self, error: Real) -> Evidence:
        df, square = self.df, self.scale * self.scale
        constant = (
            df / 2 * np.log1p(1 / df) - 0.5 + stirling_remainder((df + 1) / 2) - stirling_remainder(df / 2)
        )
        log = constant - HALF_LOG_2PI - np.log(square) / 2
        log -= (df + 1) / 2 * np.log1p(error * error / (df * square))
        inverse = 1 / (df * square + error * error)
        pull = (df + 1) * inverse
        return Evidence(log, pull * error, pull * (2 * error * error * inverse - 1))

    def _log_constant(self) -> Real:
        """Of the density of the log of the precision."""
        return 0.5 * np.log(self.df / 2) - HALF_LOG_2PI - stirling_remainder(self.df / 2)

    def _tail(self, error: Real, side: Real, spread: Real, kind: Kind) -> Evidence:
        """A mixture of normal laws over the log of their precision, which stays smooth for any outlier."""
        half, square = self.df / 2, self.scale * self.scale
        width = plain(1 / np.sqrt(half + 0.5))
        outlying = plain(np.log((self.df + 1) / (self.df + error * error / square)))

        def node(place: Real) -> tuple[Real, list[Real]]:
            change = np.expm1(log := place * width)
            found = _normal(error, side, spread + square / (1 + change), kind)
            return found.log + half * (log - change), found.raw()

        top = np.fmax(plain(node(outlying / width)[0]), plain(node(0.0)[0]))
        log, means = integrate(node, top, kind, outlying / width)
        return Evidence.from_raw(log + self._log_constant() + np.log(width), *means)

    def moments(self) -> tuple[Real, Real]:
        return self.mean, self.scale * self.scale * self.df / np.fmax(self.df - 2, 0.0)

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        return self.mean + self.scale * rng.standard_t(np.where(self.df > 0, self.df, np.nan), size)

    def as_normal(self) -> Normal:
        return Normal(self.mean, self.scale)


class Count(Law):
    @abstractmethod
    def log_mass(self, count: Real) -> Real:
        """NaN or -inf outside the law's range."""

    @abstractmethod
    def ratio(self, count: Real) -> Real:
        """The mass at the next count, over that at this one."""

    def evidence(self, value: Real, side: Real, spread: Real, kind: Kind) -> Evidence:
        (log,) = either(
            side == 0, lambda: [self.log_mass(value)], lambda: [self._tail(value, side, kind)], kind
        )
        mean, variance = self.moments()
        return Evidence(log, (value - mean) / variance, -1 / variance)

    def _tail(self, limit: Real, side: Real, kind: Kind) -> Real:
        """The masses are summed away from the mean: those of this tail, or else those of the other."""
        edge = side * np.ceil(side * plain(limit))
        own = side * (edge - plain(self.moments()[0])) > 0
        direction = select(own, side, -side)
        count, total = Variable(select(own, edge, edge - side)), Variable(0.0, kind)
        top = np.fmax(plain(first := self.log_mass(count.value)), -1e300)
        term = Variable(np.exp(first - top), kind)
        with loop() as stop:
            stop(unless(term.value > NEGLIGIBLE * total.value) | (count.value < 0))
            total.value += term.value
            term.value *= select(direction > 0, self.ratio(count.value), 1 / self.ratio(count.value - 1))
            count.value += direction
        return select(own, top + np.log(total.value), np.log1p(-np.exp(top) * total.value))


def _log_factorial(count: Real) -> Real:
    return call("lgamma", count + 1)


def _times_log(count: Real, x: Real) -> Real:
    """With 0 log 0 = 0."""
    return select((count == 0) & (x >= 0), 0.0, count * np.log(x))


@dataclass
class Poisson(Count):
    mean: Real

    def log_mass(self, count: Real) -> Real:
        return _times_log(count, self.mean) - self.mean - _log_factorial(count)

    def ratio(self, count: Real) -> Real:
        return self.mean / (count + 1)

    def moments(self) -> tuple[Real, Real]:
        return self.mean, self.mean

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        valid = (self.mean >= 0) & (self.mean < 1e18)
        return np.where(valid, rng.poisson(np.where(valid, self.mean, 0), size), np.nan)


@dataclass
class NegativeBinomial(Count):
    mean: Real
    shape: Real

    def log_mass(self, count: Real) -> Real:
        """Written as Poisson's with a correction, which keeps its digits as the shape grows."""
        shape, both = self.shape, count + self.shape
        rising = (both - 0.5) * np.log1p(count / shape) - count + stirling_remainder(both)
        rising -= stirling_remainder(shape)
        return (
            _times_log(count, self.mean) - both * np.log1p(self.mean / shape) + rising - _log_factorial(count)
        )

    def ratio(self, count: Real) -> Real:
        return self.mean * (1 + count / self.shape) / ((count + 1) * (1 + self.mean / self.shape))

    def moments(self) -> tuple[Real, Real]:
        return self.mean, self.mean + self.mean * self.mean / self.shape

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        shape = np.where(self.shape > 0, self.shape, np.nan)
        return Poisson(self.mean * rng.gamma(shape, 1 / shape, size)).draw(rng, size)


@dataclass
class Binomial(Count):
    trials: Real
    p: Real

    def __post_init__(self) -> None:
        self.mean = self.trials * self.p

    def log_mass(self, count: Real) -> Real:
        rest = self.trials - count
        ways = _log_factorial(self.trials) - _log_factorial(count) - _log_factorial(rest)
        return select(rest >= 0, ways + _times_log(count, self.p) + _times_log(rest, 1 - self.p), -np.inf)

    def ratio(self, count: Real) -> Real:
        return (self.trials - count) * self.p / ((count + 1) * (1 - self.p))

    def moments(self) -> tuple[Real, Real]:
        return self.mean, self.mean * (1 - self.p)

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        valid = (self.p >= 0) & (self.p <= 1) & (self.trials >= 0) & (self.trials % 1 == 0)
        trials, p = np.where(valid, self.trials, 0).astype(np.int64), np.where(valid, self.p, 0)
        return np.where(valid, rng.binomial(trials, p, size), np.nan)


class Bernoulli(Binomial):
    def __init__(self, p: Real) -> None:
        super().__init__(1.0, p)


@dataclass
class Censored(Law):
    """A value at or past a limit says only that. Its moments are those of the law before censoring."""

    law: Law
    lower: Real = -math.inf
    upper: Real = math.inf

    def __post_init__(self) -> None:
        self.mean = self.law.mean

    def reading(self, value: Real) -> tuple[Real, Real]:
        low, high = value <= self.lower, value >= self.upper
        return select(low, self.lower, select(high, self.upper, value)), select(
            low, -1.0, select(high, 1.0, 0.0)
        )

    def evidence(self, value: Real, side: Real, spread: Real, kind: Kind) -> Evidence:
        return self.law.evidence(value, side, spread, kind)

    def moments(self) -> tuple[Real, Real]:
        return self.law.moments()

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        draws = self.law.draw(rng, size)
        if isinstance(self.law, Count):
            return np.clip(draws, np.floor(self.lower), np.ceil(self.upper))
        return np.clip(draws, self.lower, self.upper)

    def typical(self) -> Real:
        return self.law.typical()

    @property
    def uncensored(self) -> Law:
        return self.law
