"""The states' law after one measurement, in staged code.

Its mean and covariance are matched to those of the posterior, which for a normal measurement that is linear
in the states is Kalman's update.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symssm.compiled.elementary import HALF_LOG_2PI
from symssm.compiled.staging import PLAIN, Kind, Number, Real, either, is_zero, plain, seeded, select
from symssm.families.nonlinear.laws import Count, Evidence, Law, Measurement, Normal, Regression, StudentT
from symssm.families.nonlinear.moments import Moments, Vector, dot, symmetric, times, zeros
from symssm.families.nonlinear.quadrature import CURVE, integrate, mode, plain_moments

KNOWN = 1e-26  # a feature's variance over its squared mean, below which it is rounding
INFORMATIVE = 0.9999  # the posterior's sd over the prior's, above which fixed nodes would lose digits
USUAL = 3.0  # a squared standardised error beyond which a row's score overstates its information


class Update(NamedTuple):
    law: Moments
    log: Real  # of the reading's likelihood
    information: list[tuple[Real, Real]]  # weights, and numbers whose gradients' outer products they weigh
    skews: Vector  # the third cumulant that each state is left with


class Context(NamedTuple):
    """What a generated measurement is a function of, beside the states."""

    theta: Vector
    inputs: Vector
    values: Vector
    blanks: Vector


class _Part(NamedTuple):
    """A location or a feature."""

    mean: Real
    variance: Real
    covs: Vector  # with the states
    slopes: Vector

    @staticmethod
    def of(regression: Regression | None, law: Moments) -> "_Part":
        if regression is None:
            return _Part(0.0, 0.0, [0.0] * len(law.mean), [0.0] * len(law.mean))
        covs = times(law.cov, regression.slopes)
        return _Part(
            regression.mean, dot(regression.slopes, covs) + regression.residual, covs, regression.slopes
        )


class Observer:
    """One measurement of states with a given law."""

    def __init__(
        self, measurement: Measurement, context: Context, law: Moments, kind: Kind, linearised: bool
    ) -> None:
        self.measurement, self.context, self.prior, self.kind = measurement, context, law, kind
        self.linearised = linearised
        seen = zeros(len(law.mean)) if linearised else law.cov
        self.location, self.feature = (
            _Part.of(each, law) for each in measurement.regressions(*context, law.mean, seen)
        )
        self.law: Law = measurement.law(*context, self.location.mean, self.feature.mean)

    def update(self, value: Real, side: Real) -> Update:
        if self.linearised:
            return self._extended(value, side)
        if is_zero(self.feature.variance):
            return self._direct(self.law, self.location, value, side)
        return self._by_quadrature(value, side)

    def _direct(self, law: Law, part: _Part, value: Real, side: Real) -> Update:
        found = law.evidence(value, side, part.variance, self.kind)
        slope, bend, prior, covs = plain(found.slope), plain(found.bend), self.prior, part.covs
        if isinstance(law, Normal) and is_zero(side):
            information = [(-bend, law.mean), (bend * bend / 2, part.variance + law.sd * law.sd)]
        else:
            heavy = law.uncensored
            deviance = heavy.deviance(value, part.variance) if isinstance(heavy, StudentT) else None
            rest = _weight(select(bend < 0, -slope * slope / bend, 1.0) if deviance is None else deviance)
            information = [
                (select(bend < 0, -bend, slope * slope), law.mean),
                (rest, found.log - slope * law.mean),
            ]
        mean = [m + c * found.slope for m, c in zip(prior.mean, covs, strict=True)]
        bent = [c * found.bend for c in covs]
        cov = symmetric(len(mean), lambda i, j: prior.cov[i][j] + bent[i] * covs[j])
        skews = [plain(c) ** 3 * plain(found.twist) for c in covs]
        return Update(Moments(mean, cov, prior.carried), found.log, information, skews)

    def _extended(self, value: Real, side: Real) -> Update:
        """The law is taken as normal, with its mean linearised and its variance taken at the states' mean."""
        slopes = self.measurement.slopes(*self.context, self.prior.mean)
        covs = times(self.prior.cov, slopes)
        return self._direct(self.law.as_normal(), _Part(0.0, dot(slopes, covs), covs, slopes), value, side)

    def _by_quadrature(self, value: Real, side: Real) -> Update:
        """Over the feature. Given it, the location and the states are normal."""
        feature, location, prior, kind = self.feature, self.location, self.prior, self.kind
        uncertain = feature.variance > KNOWN * plain(feature.mean) ** 2
        precision = select(uncertain, 1 / feature.variance, 0.0)
        shared = dot(location.slopes, feature.covs)
        lean = shared * precision
        spread = location.variance - shared * lean
        numbers = [*self.context.theta, location.mean, feature.mean, lean, spread, value]

        def evidence(point: Real, kind: Kind, strip: Callable[[Real], Real] = lambda x: x) -> Evidence:
            *theta, middle, centre, slope, variance, reading = map(strip, numbers)
            law = self.measurement.law(theta, *self.context[1:], middle + slope * (point - centre), point)
            found = law.evidence(reading, side, variance, kind)
            return Evidence(found.log, 0.0, 0.0) if is_zero(variance) else found

        def known() -> Vector:
            found = evidence(feature.mean, kind)
            return [found.log, 0.0, 0.0, found.slope, found.bend, 0.0, 0.0, feature.mean]

        probe = self.measurement.law(
            [*map(seeded, self.context.theta)], *self.context[1:], plain(location.mean), plain(feature.mean)
        )
        is_plain = (
            is_zero(side)
            and is_zero(spread)
            and not any(
                isinstance(each, Number) and each.kind.order
                for each in (*vars(probe).values(), location.mean)
            )
        )
        results = either(uncertain, lambda: self._posterior(evidence, is_plain), known, kind)
        log, shift, variance, slope, bend, cross, third, at = results
        if is_zero(spread):
            slope = bend = cross = 0.0
        a = [c * precision for c in feature.covs]
        b = [c - each * shared for c, each in zip(location.covs, a, strict=True)]
        mean = [m + x * shift + y * slope for m, x, y in zip(prior.mean, a, b, strict=True)]
        along_a = [x * (variance - feature.variance) + y * cross for x, y in zip(a, b, strict=True)]
        along_b = [y * bend + x * cross for x, y in zip(a, b, strict=True)]
        cov = symmetric(len(a), lambda i, j: prior.cov[i][j] + along_a[i] * a[j] + along_b[i] * b[j])
        *theta, middle, _, _, rest, reading = map(plain, numbers)
        there = self.measurement.law(theta, *self.context[1:], middle, plain(at)).uncensored
        fit = there.evidence(reading, 0.0, rest, Kind()) if isinstance(there, Count | Normal) else None
        square = plain(shift) ** 2 * plain(precision) - (0.0 if fit is None else fit.slope**2 / fit.bend)
        skews = [plain(x) ** 3 * plain(third) for x in a]
        return Update(Moments(mean, cov, prior.carried), log, [(_weight(square), log)], skews)

    def _posterior(self, evidence: Callable[..., Evidence], is_plain: bool) -> Vector:
        """The log-likelihood, and the moments of the feature's change and of the location's evidence.

        A feature that must be positive is given the log-normal law with its mean and variance. If the law
        `is_plain`, with no parameter beyond its feature, a quicker rule is tried first.
        """
        feature, positive = self.feature, self.measurement.positive
        centre, variance = feature.mean, feature.variance
        if positive:
            variance = np.log1p(variance / (centre * centre))
            centre = np.log(centre) - variance / 2
        sd, point = np.sqrt(variance), np.exp if positive else lambda x: x
        peak, width, top = mode(lambda u: evidence(point(plain(centre) + plain(sd) * u), CURVE, plain).log)

        def general() -> Vector:
            return self._moving_nodes(evidence, centre, sd, peak, width, top)

        if positive or not is_plain:
            return general()
        middle, unit = plain(centre) + plain(sd) * peak, width * plain(sd)

        def log_weight(place: Real) -> Real:
            return evidence(middle + unit * place, PLAIN, plain).log - (peak + width * place) ** 2 / 2

        suffices, log, powers = plain_moments(log_weight, top, max(3, 2 + 2 * self.kind.order))
        ways = (
            lambda: self._fixed_nodes(log, [1.0, *powers], (middle - centre) / sd, unit / sd, unit),
            general,
        )
        return either(suffices & (width < INFORMATIVE), *ways, self.kind)

    def _fixed_nodes(self, log: Real, powers: Vector, first: Real, stride: Real, unit: Real) -> Vector:
        """Only the prior's log has derivatives, and it is quadratic, so they follow from higher moments."""
        linear, square = (x - plain(x) for x in (-first * stride, -0.5 * stride * stride))
        tilts = [1.0, linear, square, 0.0, 0.0]  # the series of exp(linear k + square k²) in the place k
        if self.kind.order == 2:
            tilts[2:] = square + linear * linear / 2, linear * square, square * square / 2
        tilts = tilts[: 1 + 2 * self.kind.order]
        mass, one, two = (dot(tilts, powers[power : power + len(tilts)]) for power in range(3))
        x, constant = one / mass, -0.5 * first * first
        total = log + constant - plain(constant) + np.log(mass * stride) - HALF_LOG_2PI
        shift = unit * (first / stride + x)
        third = unit**3 * (powers[3] - powers[1] * (3 * powers[2] - 2 * powers[1] ** 2))
        return [
            total,
            shift,
            unit * unit * (two / mass - x * x),
            0.0,
            0.0,
            0.0,
            third,
            plain(self.feature.mean + shift),
        ]

    def _moving_nodes(
        self, evidence: Callable[..., Evidence], centre: Real, sd: Real, peak: Real, width: Real, top: Real
    ) -> Vector:
        """They move with the prior as far as the posterior does, so that derivatives keep their digits."""
        feature, positive = self.feature, self.measurement.positive
        point = np.exp if positive else lambda x: x
        middle, share = centre + sd * peak, width * width
        moved = middle - plain(middle)
        middle, unit = plain(middle) + share * moved, width * (plain(sd) + share * (sd - plain(sd)))
        first, stride = peak + (share - 1) * moved / sd, unit / sd
        terms = -0.5 * first * first, -first * stride, -0.5 * stride * stride

        def node(place: Real) -> tuple[Real, Vector]:
            found = evidence(point(middle + unit * place), self.kind)
            x = np.expm1(unit * place) if positive else place
            located = [] if is_zero(found.bend) else [*found.raw()[:2], x * found.slope]
            log = found.log + terms[0] + place * (terms[1] + place * terms[2])
            return log, [x, x * x, plain(x) ** 3, *located]

        log, (x, square, cube, *located) = integrate(node, top, self.kind)
        slope, second, cross = located or [0.0] * 3
        at = point(middle)
        scale = at if positive else unit
        return [
            log + np.log(stride) - HALF_LOG_2PI,
            at - feature.mean + scale * x,
            scale * scale * (square - x * x),
            slope,
            second - slope * slope,
            scale * (cross - x * slope),
            plain(scale) ** 3 * (plain(cube) - plain(x) * (3 * plain(square) - 2 * plain(x) ** 2)),
            at,
        ]


def _weight(square: Real) -> Real:
    """Of a squared score, as a stand-in for information that also serves far from the maximum."""
    return USUAL / np.fmax(square, USUAL)
