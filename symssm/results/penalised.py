"""A likelihood of any family times a prior. To the search and to profiles it is one more likelihood."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from symssm import structure
from symssm.inference.density import Coordinates, Correction
from symssm.inference.objective import INVALID, Estimate, Evaluation, Objective, Optimum
from symssm.inference.optimise import optimise
from symssm.inference.prior import CENTRAL, LogPrior
from symssm.inference.restriction import Dynamics
from symssm.inference.search import maximise
from symssm.likelihood import Likelihood
from symssm.spec.priors import law, shared_name
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import DataError, ModelError, listed

Priors = tuple[tuple[str, str], ...]

MOSTLY, WHOLLY = 0.5, 0.98  # the priors' share of a variance, from which a parameter is said to rest on them
SINGULAR = 1e-10  # an eigenvalue of an information with a unit diagonal that only rounding keeps from 0
IMAGES = 16  # the most relabellings of a mode that are tried
CONFIRMATIONS = 2, 10  # more than the likelihood asks: for a fit, and for a sampler, which wants every mode
TIE = 1e-6  # modes so close in height are equally high


class Penalised(Likelihood):
    """The log posterior, up to a constant.

    It is the density of the parameters themselves, but for those in `volume`, for which it is that of their
    coordinates without bounds. With a `correction`, the likelihood is read where that map leads.
    """

    correction: Correction | None = None

    def __init__(self, inner: Likelihood, priors: Priors, volume: Flags | None = None) -> None:
        self.spec = replace(inner.spec, priors=priors)
        self.prior = LogPrior(self.spec, inner)
        Objective.__init__(self, inner.names, self.prior.lower, self.prior.upper, inner.fixed)
        self.volume = np.zeros_like(self.free) if volume is None else volume
        self._use(inner)

    def _use(self, inner: Likelihood) -> None:
        self.inner = inner
        for name in (
            "data",
            "given",
            "family",
            "method",
            "tuning",
            "nobs",
            "starts",
            "start_parameters",
            "resolution",
        ):
            if hasattr(inner, name):  # a subsample need not have them all
                setattr(self, name, getattr(inner, name))
        self.costly_hessian = inner.costly_hessian

    def on(self, inner: Likelihood) -> Self:
        """The same priors with another likelihood of the same parameters."""
        other = super().copy()
        other._use(inner)
        return other

    def changed(self, volume: Flags, correction: Correction | None) -> Self:
        other = super().copy()
        other.volume, other.correction = volume, correction
        return other

    @property
    def has_prior(self) -> Flags:
        """The free parameters with a proper prior. A flat one between two bounds is proper."""
        return self.free & (self.prior.covered | np.isfinite(self.lower) & np.isfinite(self.upper))

    # Its value

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        own = self._penalty(theta, order)
        if own is INVALID or (found := self.inner.evaluate(self._mapped(theta), order)).value == -math.inf:
            return INVALID
        if not order:
            return Evaluation(found.value + own.value)
        score, curvature = found.score, found.curvature
        if self.correction:  # whose own bend is slight, and left out
            jacobian = self.correction.jacobian(theta)
            score, curvature = score @ jacobian, jacobian.T @ curvature @ jacobian
        return Evaluation(found.value + own.value, score + own.score, curvature + own.curvature, found.misfit)

    def value_and_score(self, theta: Floats) -> tuple[float, Floats]:
        if (own := self._penalty(theta, 1)) is INVALID or self.prior.is_beyond_a_wall(theta):
            return INVALID[:2]
        value, score = self.inner.value_and_score(self._mapped(theta))
        if not value > -math.inf:
            return INVALID[:2]
        return value + own.value, own.score + (
            score @ self.correction.jacobian(theta) if self.correction else score
        )

    def values(self, thetas: Floats) -> Floats:
        """At each row of parameters."""
        with np.errstate(all="ignore"):
            found = self.prior.values(thetas) + self._log_volume(thetas)
            allowed = np.isfinite(found) & np.isfinite(thetas).all(axis=1)
            if allowed.any():
                found[allowed] += self.inner.logliks(self._mapped(thetas[allowed])).values
        return np.where(allowed & np.isfinite(found), found, -np.inf)

    def _penalty(self, theta: Floats, order: int) -> Evaluation:
        if ((theta < self.lower) | (theta > self.upper))[self.free].any():
            return INVALID
        with np.errstate(all="ignore"):
            value, score, curvature, _ = self.prior.evaluate(theta, order)
            if self.volume.any():
                first, second = Coordinates(self.lower, self.upper).volume_slopes(theta)
                value += float(self._log_volume(theta))
                score += np.where(self.volume, first, 0)
                curvature -= np.diag(np.where(self.volume, second, 0)) * (order == 2)
            sound = math.isfinite(value + score.sum() + curvature.sum())
        return Evaluation(value, score, curvature) if sound else INVALID

    def _log_volume(self, thetas: Floats) -> Floats:
        return np.log(Coordinates(self.lower, self.upper).slopes(thetas)[..., self.volume]).sum(axis=-1)

    def _mapped(self, thetas: Floats) -> Floats:
        return self.correction(thetas) if self.correction else thetas

    # What guides the search

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        """Each of the likelihood's guesses is followed by a point of the priors, first their medians."""
        moving = np.array([name not in known for name in self.names], dtype=bool)
        levels, strides = np.full(len(moving), 0.5), _strides(len(moving))
        offered, theta = self.inner.guesses(known), None
        while (guess := next(offered, None)) is not None or (theta is not None and self.prior.terms):
            if guess is not None:
                yield (theta := self.prior.mended(guess, moving))
            if self.prior.terms and theta is not None:
                yield self.prior.placed(theta, CENTRAL[0] + levels * (CENTRAL[1] - CENTRAL[0]), moving)
                levels = (levels + strides) % 1

    @property
    def confirmations(self) -> int:
        return self.inner.confirmations + CONFIRMATIONS[bool(self.volume.any())]

    def neighbours(self, theta: Floats) -> Iterator[Floats]:
        return (self.prior.mended(each, self.free) for each in self.inner.neighbours(theta))

    def handicap(self, theta: Floats) -> float:
        """It stands in for a prior against aliases, so it gives way to a full set of real ones."""
        return self.inner.handicap(theta) if (self.free > self.prior.covered).any() else 0.0

    def objection(self, theta: Floats) -> str | None:
        return self.inner.objection(theta) or (None if self.volume.any() else self.prior.pole(theta))

    def log_units(self) -> Floats:
        return self.inner.log_units()

    def projection(self, free: Flags) -> Callable[[Floats, Floats, float], Floats] | None:
        return self.inner.projection(free) and super().projection(free)

    def finished(self, optimum: Optimum, restarts: bool) -> Optimum:
        return super().finished(optimum, restarts) if self.inner.projection(self.free) else optimum

    def subsamples(self) -> Iterator[Objective]:
        return map(self._around, self.inner.subsamples())

    def rough(self) -> Objective:
        return self._around(self.inner.rough())

    def affordable(self) -> Objective:
        return self._around(self.inner.affordable())

    def copy(self) -> Self:
        return self.on(self.inner.copy())

    def holding(self, values: Mapping[str, float]) -> Self:
        return super().holding(values).on(self.inner.holding(values))

    def _around(self, part: Objective) -> Self:
        return self if part is self.inner else self.on(part)  # type: ignore[arg-type]

    # The fit

    def maximum(self, start: Mapping[str, float], restarts: bool = True) -> Optimum:
        """The highest of the relabellings of the best mode. If the priors favour none, the usual one."""
        best = maximise(self, start, restarts)
        found = []
        for image in self._images(best.theta) if restarts else ():
            found.append(best if np.array_equal(image, best.theta) else optimise(self, image))
        height = max(each.value for each in [*found, best])
        chosen = next(each for each in [*found, best] if each.value > height - TIE)
        others = (each.theta for each in found if each is not chosen and each.value > -math.inf)
        return replace(chosen, rivals=(*others, *best.rivals), doubt=best.doubt)

    def fitted(self, start: Mapping[str, float], restarts: bool = True) -> tuple[Penalised, Optimum]:
        """The family chooses its start and its filter as in a plain fit, which sets out from the mode."""
        if (hidden := self.verdict.undetermined) and not self._has_prior_among(hidden):
            raise undetermined(hidden)
        optimum, inner = self.maximum(start, restarts), self.inner
        self._require_determined(optimum)
        mode = dict(zip(self.names, optimum.theta.tolist(), strict=True))
        with contextlib.suppress(DataError, ModelError):  # the likelihood alone need have no maximum
            held = self._held(optimum)
            if (used := held.fitted(mode, False)[0]) is not held:
                used = used.copy()
                used.family, used.given, used.fixed = inner.family, inner.given, {}
                other = self.on(used.holding(inner.fixed).restricted_as(inner))
                found = other.maximum(mode, restarts and used.starts != inner.starts)
                return other, replace(found, rivals=(*found.rivals, *optimum.rivals))
        return self, optimum

    def relabelled(self, optimum: Optimum, transform: Floats) -> tuple[Likelihood, Optimum]:
        return self, optimum  # `maximum` has seen to it

    def criterion(self, optimum: Optimum) -> Self:
        return self._around(self.inner.criterion(optimum))

    def bias(self, optimum: Optimum) -> tuple[Correction | None, str | None]:
        """What the family would do to the nearest plain maximum, as a correction, and its warning."""
        if type(self.inner).estimate is Likelihood.estimate:  # which is the maximum as it stands
            return None, None
        held = self._held(optimum)
        likeliest = optimise(held, optimum.theta)
        if likeliest.value == -math.inf:
            return None, None
        found = held.estimate(likeliest)
        if np.array_equal(found.theta, likeliest.theta):
            return None, found.warning
        return Correction(held.lower, held.upper, Likelihood.estimate(held, likeliest), found), found.warning

    def estimate(self, optimum: Optimum) -> Estimate:
        correction, warning = self.bias(optimum)
        if correction:
            optimum = optimise(self.changed(self.volume, correction), optimum.theta)
        return super().estimate(optimum)._replace(warning=warning)

    def shares(self, theta: Floats) -> Floats:
        """Of each parameter's variance, the share that comes from the priors. NaN if it has no variance.

        With J the data's information and Q the priors', the covariance is C = inv(J + Q), which is the sum
        of C J C and C Q C.
        """
        found, block = np.zeros(len(theta)), np.ix_(self.free, self.free)
        if (evaluation := self.inner.evaluate(theta, 1)).value == -math.inf:
            return found
        uniform = self.volume > self.prior.covered  # between two bounds, if they are finite
        priors = (self.prior.precision(theta) + np.diag(uniform * 12 / (self.upper - self.lower) ** 2))[block]
        total = priors + np.nan_to_num(evaluation.curvature[block])
        units = np.sqrt(abs(total.diagonal())) + (total.diagonal() == 0)
        sizes, axes = np.linalg.eigh(total / units / units[:, None])
        firm = axes[:, sizes > SINGULAR] / units[:, None]
        covariance = firm / sizes[sizes > SINGULAR] @ firm.T
        flat = np.square(axes[:, sizes <= SINGULAR]).sum(axis=1) > 1e-6
        found[self.free] = (covariance @ priors @ covariance).diagonal() / np.where(
            flat, np.nan, covariance.diagonal()
        )
        return found

    def resting(self, theta: Floats, least: float = MOSTLY) -> tuple[str, ...]:
        """The parameters that owe at least this share to the priors, or that no data could determine.

        That is judged at the mode in the coordinates, since an sd of 0, say, has no information.
        """
        if not self.volume.any():
            typical = optimise(
                self.changed(self.prior.covered & self.free, None), self.inside(theta), rough=True
            )
            theta = typical.theta if typical.value > -math.inf else theta
        hidden, each = self.verdict.undetermined, zip(self.names, self.shares(theta), strict=True)
        return tuple(name for name, share in each if share > least or shared_name(name) in hidden)

    def inside(self, theta: Floats) -> Floats:
        """A little way off any bound, from where the optimiser finds its own way."""
        lower, upper = self.lower, self.upper
        nudge = 1e-3 * np.minimum(upper - lower, 1 + abs(theta))
        moved = np.where(theta <= lower, lower + nudge, np.where(theta >= upper, upper - nudge, theta))
        return np.where(self.free, moved, theta)

    @property
    def verdict(self) -> structure.Verdict:
        return structure.verdict(self.inner.spec, self.fixed)

    def _held(self, optimum: Optimum) -> Likelihood:
        """The likelihood with what rests on the priors held at the mode, so that it has a maximum."""
        resting = self.resting(optimum.theta)
        return self.inner.holding({name: optimum.theta[self.names.index(name)] for name in resting})

    def _has_prior_among(self, names: Sequence[str]) -> bool:
        used = [name for term in self.prior.terms for name in term.node.names()]
        return any(shared_name(name) in names for name in [*used, *np.compress(self.volume, self.names)])

    def _require_determined(self, optimum: Optimum) -> None:
        if self.verdict.identifiable is False:
            flat = np.isnan(self.shares(optimum.theta))
            if names := [
                name
                for name in np.compress(flat, self.names)
                if shared_name(name) in self.verdict.undetermined
            ]:
                raise undetermined(names)

    def _images(self, theta: Floats) -> list[Floats]:
        """The relabellings of the states that keep the likelihood, the usual one first."""
        verdict, found = self.verdict, [self.verdict.canonical(theta)]
        for image in found:  # which grows meanwhile
            values = dict(zip(self.names, image.tolist(), strict=True))
            changes = [{name: -values[name] for name in group} for group in verdict.flips]
            changes += [
                {a: values[b] for pair in pairs for a, b in (pair, pair[::-1])} for pairs in verdict.swaps
            ]
            for other in (np.array([*(values | change).values()]) for change in changes):
                if len(found) < IMAGES and not any(np.array_equal(other, each) for each in found):
                    found.append(other)
        return found

    # What results ask of it

    def without_priors(self) -> Likelihood:
        return self.inner

    def log_prior(self, theta: Floats) -> float:
        return self._penalty(theta, 0).value

    def warnings(self, theta: Floats) -> list[str]:
        found, verdict = self.inner.warnings(theta), self.verdict
        if hidden := verdict.undetermined:
            found.append(
                f"{listed(hidden)} rest{'s' * (len(hidden) == 1)} on the priors, since no data can determine "
                f"{'it' if len(hidden) == 1 else 'them'}."
                + f" The data determine only {listed(verdict.combinations)}."
                * bool(verdict.combinations)
            )
        if names := [name for name in self.resting(theta, WHOLLY) if shared_name(name) not in hidden]:
            found.append(
                f"{listed(names)} rest{'s' * (len(names) == 1)} on the priors, to which these data add "
                "almost nothing."
            )
        return found

    def with_start(self, theta: Floats) -> tuple[Likelihood, Floats]:
        return self.inner.with_start(theta)

    def dynamics(self, theta: Floats) -> Dynamics | None:
        return self.inner.dynamics(theta)


def penalised(likelihood: Likelihood, priors: Priors) -> Penalised:
    """A likelihood that is ready to be fitted, with these priors."""
    if likelihood.method in likelihood.family.quasi_methods:
        raise ModelError(
            f"Priors need the density of the data, and {likelihood.method!r} is none. Leave method out."
        )
    for i, parameter in enumerate(likelihood.spec.free):
        text = dict(priors).get(parameter.name)
        if text and parameter.min < likelihood.lower[i] == 0 and law(text).shares(0, 0)[0] > 0.5:
            # Its sign is arbitrary and was taken as positive, but the prior favours the other.
            likelihood.lower[i], likelihood.upper[i] = parameter.min, 0.0
    found = Penalised(likelihood, priors)
    if (flat := int((found.free > found.has_prior).sum())) and likelihood.nobs <= flat:
        likelihood.require_enough_data()
    return found


def _strides(count: int) -> Floats:
    """Those of a Kronecker sequence, whose first few points already spread over each axis."""
    primes = (n for n in itertools.count(2) if all(n % k for k in range(2, n)))
    return np.sqrt(list(itertools.islice(primes, count))) % 1


def undetermined(names: Sequence[str]) -> ModelError:
    return ModelError(
        f"Neither the data nor the priors determine {listed(names)}, so the posterior is improper. "
        f"Give {listed(names, 'or')} a prior, or fix {'it' if len(names) == 1 else 'one'}."
    )
