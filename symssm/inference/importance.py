"""Adaptive importance sampling: a mixture of Student's t laws, fitted to a posterior round by round.

It needs only values of the density, at many independent points, so they go side by side. Every round's points
are kept, and weighted against the mean of all the proposals so far (adaptive multiple importance sampling).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError

Values = Callable[[Floats], Floats]  # the log density at each row

BLOCK = 256  # points in one task, which is long beside its overhead
ROUND = 128  # points for each parameter, in one round of adaptation
ROUNDS = 12  # the most; a proposal that still fits badly then will not improve
TAIL, STAY = 0.05, 2.0  # in any such share of the posterior, a chain should move on within so many draws
GOOD = 1.6  # proposals for each effective draw, which more rounds would not repay
PROGRESS, PATIENCE = 1.1, 3  # adaptation ends once so many rounds have not lowered that by this factor
COMPONENTS, GROWTH = 16, 3  # the most that are fitted, and that are added at once
PATCH = 0.1  # the first share of a new one
FITTED = 4000  # the most points that EM goes through
EVIDENCE = 4  # effective points that each number in the mixture needs
STEPS = 3, 10  # of EM: for one component, and for several
WIDER = 1.1  # than the fitted covariances, since too narrow a proposal costs more than too wide a one
LEAST_SHARE = 0.02  # of a component, so that a minor mode is not forgotten
# Two components keep the weights bounded where the fit is too thin: one around it, and one like the prior.
GUARD_WIDTH, GUARD_DF, VAGUE_SHARE = 2.0, 3.0, 0.03
GUARDED, EXPLORING = 0.07, 0.35  # the first one's share: in the end, and while the tails are being found


class Component(NamedTuple):
    """A multivariate t law, with its share in a mixture."""

    share: float
    centre: Floats
    root: Floats  # the Cholesky factor of its scale
    df: float

    @staticmethod
    def of(share: float, centre: Floats, scale: Floats, df: float | None = None) -> Component:
        """More degrees of freedom in more dimensions keep the efficiency on a normal posterior near 0.85."""
        root: Any = np.linalg.cholesky(scale + 1e-13 * np.diag(scale.diagonal()))
        return Component(share, centre, root, df or 5 + len(centre) / 2)

    def squares(self, points: Floats) -> Floats:
        """The squared Mahalanobis distances."""
        whitened = (points - self.centre) @ np.linalg.inv(self.root).T
        return np.einsum("ij,ij->i", whitened, whitened)

    def log_density(self, squares: Floats) -> Floats:
        """With its share."""
        power, size = (self.df + len(self.root)) / 2, len(self.root)
        height = math.lgamma(power) - math.lgamma(self.df / 2) - size / 2 * math.log(self.df * math.pi)
        height += math.log(self.share) - np.log(self.root.diagonal()).sum()
        return height - power * np.log1p(squares / self.df)


class Proposal(NamedTuple):
    components: list[Component]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        which = rng.choice(len(self.components), count, p=[each.share for each in self.components])
        points = rng.standard_normal((count, len(self.components[0].centre)))
        for k, (_, centre, root, df) in enumerate(self.components):
            own = np.flatnonzero(which == k)
            points[own] = centre + points[own] @ root.T * np.sqrt(df / rng.chisquare(df, (len(own), 1)))
        return points

    def log_density(self, points: Floats) -> Floats:
        return _log_sum(np.array([each.log_density(each.squares(points)) for each in self.components]))


class Round(NamedTuple):
    proposal: Proposal
    points: Floats
    values: Floats
    log_weights: Floats


class Weighted(NamedTuple):
    points: Floats
    values: Floats
    log_weights: Floats
    log_mass: float  # the density's integral


class Quality(NamedTuple):
    """Of a proposal, by the ratio r of the posterior's density to its own."""

    efficiency: float  # 1 / E(r) under the posterior: the share of its points that are effective
    shortfall: (
        float  # the mean of r in the TAIL where it is highest. A chain stays there for so many proposals.
    )

    @staticmethod
    def of(log_weights: Floats, log_ratios: Floats) -> Quality:
        """From weighted points of the posterior."""
        order = log_ratios.argsort()
        weights, ratios = normalised(log_weights)[order], np.exp(np.minimum(log_ratios[order], 100))
        worst = np.diff(np.maximum(weights.cumsum(), 1 - TAIL), prepend=1 - TAIL) / TAIL
        return Quality(1 / float(weights @ ratios), float(worst @ ratios))

    @property
    def cost(self) -> float:
        """The proposals that it takes to get a nearly independent draw, in the tails too."""
        return max(1 / self.efficiency, self.shortfall / STAY)


class Adaptation:
    """It begins with a component at each mode. `vague` is a centre and a scale like the prior's."""

    def __init__(
        self,
        values: Values,
        modes: Sequence[Component],
        vague: tuple[Floats, Floats],
        rng: np.random.Generator,
    ) -> None:
        self.values, self.rng, self.fitted = values, rng, _floored(modes)
        self.vague = Component.of(VAGUE_SHARE, *vague, GUARD_DF)
        self.size, self.rounds = len(vague[0]), list[Round]()
        self.round_size = BLOCK * math.ceil(ROUND * self.size / BLOCK)

    @property
    def mean(self) -> Floats:
        return np.sum([each.share * each.centre for each in self.fitted], axis=0)

    @property
    def covariance(self) -> Floats:
        """Of the fitted components, with their scales for covariances."""
        offsets = np.array([math.sqrt(each.share) * (each.centre - self.mean) for each in self.fitted])
        return offsets.T @ offsets + sum(each.share * each.root @ each.root.T for each in self.fitted)

    def proposal(self, guarded: float = GUARDED) -> Proposal:
        guard = Component.of(guarded, self.mean, GUARD_WIDTH**2 * self.covariance, GUARD_DF)
        own = [each._replace(share=each.share * (1 - guarded - self.vague.share)) for each in self.fitted]
        return Proposal([*own, guard, self.vague])

    def adapt(self) -> Quality:
        """Rounds until the proposal fits, or stops improving. Each judges the proposal before it."""
        best, idle = math.inf, 0
        for number in range(ROUNDS):
            self.sample(self.round_size, EXPLORING)
            cost, quality = self._judged()[0].cost, self.refit()
            idle = 0 if PROGRESS * cost < best else idle + 1
            if (number and cost < GOOD) or idle >= PATIENCE:
                break
            best = min(best, cost)
        return quality

    def sample(self, count: int, guarded: float = GUARDED) -> Round:
        proposal = self.proposal(guarded)
        values = self.values(points := proposal.draw(count, self.rng))
        self.rounds.append(Round(proposal, points, values, values - proposal.log_density(points)))
        vars(self).pop("weighted", None)
        return self.rounds[-1]

    @cached_property
    def weighted(self) -> Weighted:
        """Every point so far that has a density."""
        points, values = (np.concatenate([each[field] for each in self.rounds]) for field in (1, 2))
        points, values = points[values > -np.inf], values[values > -np.inf]
        if not len(points):
            raise DataError("The posterior is zero at every point that was tried around its mode.")
        total = sum(len(each.points) for each in self.rounds)
        logs = [math.log(len(x.points) / total) + x.proposal.log_density(points) for x in self.rounds]
        log_weights = values - _log_sum(np.array(logs))
        return Weighted(points, values, log_weights, float(_log_sum(log_weights)) - math.log(total))

    def refit(self) -> Quality:
        """By weighted EM, with new components where the proposal is thinnest, if there are points enough."""
        points, _, log_weights, _ = self.weighted
        needed = EVIDENCE * self.size * (self.size + 3) / 2
        tempered = _tempered(log_weights, min(needed, len(points) / 8))  # which goes part of the way
        most, added = min(COMPONENTS, effective_size(tempered) / needed), 0
        sample = _thinned(points, tempered, self.rng)
        self.fitted = _fitted(self.fitted, *sample)
        quality, log_ratios = self._judged()
        while quality.cost > GOOD and len(self.fitted) + 1 <= most and (added := added + 1) <= GROWTH:
            patch = _patch(points, log_weights + log_ratios, self.covariance)
            self.fitted = _fitted(_floored([*self.fitted, patch]), *sample)
            quality, log_ratios = self._judged()
        return quality

    def _judged(self) -> tuple[Quality, Floats]:
        points, values, log_weights, log_mass = self.weighted
        log_ratios = values - log_mass - self.proposal().log_density(points)
        return Quality.of(log_weights, log_ratios), log_ratios


def normalised(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(log_weights: Floats) -> float:
    """Kish's."""
    return float(1 / np.square(normalised(log_weights)).sum()) if log_weights.max() > -np.inf else 0.0


def metropolis(log_weights: Floats, start: float, rng: np.random.Generator) -> Integers:
    """The independence sampler: where it stands after each proposal, and -1 while it is at its start."""
    places, place, here = [], -1, start
    thresholds = log_weights + rng.standard_exponential(len(log_weights))
    for i, (weight, threshold) in enumerate(zip(log_weights.tolist(), thresholds.tolist(), strict=True)):
        if threshold > here:
            place, here = i, weight
        places.append(place)
    return np.array(places)


def _tempered(log_weights: Floats, count: float) -> Floats:
    """Flattened until so many points are effective."""
    while effective_size(log_weights) < count:
        log_weights = 0.7 * log_weights
    return log_weights


def _thinned(points: Floats, log_weights: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Light points are kept by chance, and made heavier. The weights add up to the effective size."""
    weights = normalised(log_weights)
    kept = weights > rng.random(len(weights)) / FITTED
    return points[kept], effective_size(log_weights) * np.maximum(weights[kept], 1 / FITTED)


def _patch(points: Floats, log_excesses: Floats, covariance: Floats) -> Component:
    """A component around the point that adds most to the weights' variance, shaped by its like nearby."""
    size, worst = len(covariance), points[log_excesses.argmax()]
    nearness = -Component.of(1, worst, covariance).squares(points) / size
    weights = normalised(_tempered(log_excesses + nearness, min(3 * size, len(points) / 2)))
    offsets = points - (centre := weights @ points)
    return Component.of(PATCH, centre, (offsets.T * weights) @ offsets + covariance / 100)


def _fitted(before: list[Component], points: Floats, weights: Floats) -> list[Component]:
    components = before
    for _ in range(STEPS[len(before) > 1]):
        components = _em_step(components, before, points, weights)
    return _floored([each._replace(root=math.sqrt(WIDER) * each.root) for each in components])


def _em_step(
    components: list[Component], before: list[Component], points: Floats, weights: Floats
) -> list[Component]:
    """Each component's law `before` the fit counts as a few points, so that none collapses."""
    squares = [each.squares(points) for each in components]
    logs = np.array([each.log_density(own) for each, own in zip(components, squares, strict=True)])
    memberships, size, found = np.exp(logs - _log_sum(logs)) * weights, points.shape[1], []
    for old, own, members in zip(before, squares, memberships, strict=True):
        pulls, inertia = members * (old.df + size) / (old.df + own), size + 2
        centre = (pulls @ points + inertia * old.centre) / (pulls.sum() + inertia)
        offsets = points - centre
        scatter = (offsets.T * pulls) @ offsets + inertia * old.root @ old.root.T / WIDER
        share = (members.sum() + 1) / (weights.sum() + len(before))
        found.append(Component.of(share, centre, scatter / (members.sum() + inertia)))
    return found


def _floored(components: Sequence[Component]) -> list[Component]:
    shares = np.maximum([each.share for each in components], LEAST_SHARE)
    return [each._replace(share=share) for each, share in zip(components, shares / shares.sum(), strict=True)]


def _log_sum(logs: Floats) -> Floats:
    """Over the rows. scipy's logsumexp takes several times as long."""
    top = logs.max(axis=0)
    return top + np.log(np.exp(logs - top).sum(axis=0))
