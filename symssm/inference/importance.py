"""Adaptive importance sampling: a mixture of Student's t laws, fitted to a posterior round by round.

It needs only values of the density, at many independent points, so they go side by side. Every round's points
are kept, and weighted against the mean of all the proposals so far (adaptive multiple importance sampling).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError

Values = Callable[[Floats], Floats]  # the log density at each row

BLOCK = 256  # points in one task, which is long beside its overhead
ROUND = 128  # points for each parameter, in one round of adaptation
ROUNDS = 12  # the most; a proposal that still fits badly then will not improve
GOOD = 0.6  # an efficiency that more rounds would not repay
PROGRESS, PATIENCE = 1.1, 3  # adaptation ends once so many rounds have not raised it by this factor
COMPONENTS = 8  # the most that are fitted
EVIDENCE = 4  # effective points that each number in the mixture needs
STEPS = 3, 20  # of EM: for one component, and for several
WIDER = 1.1  # than the fitted covariances, since too narrow a proposal costs more than too wide a one
LEAST_SHARE = 0.02  # of a component, so that a minor mode is not forgotten
# Two components keep the weights bounded where the fit is too thin: one around it, and one like the prior.
GUARD_SHARES, GUARD_WIDTH, GUARD_DF = (0.07, 0.03), 2.0, 3.0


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

    @property
    def efficiency(self) -> float:
        return effective_size(self.log_weights) / len(self.points)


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
        self.vague = Component.of(GUARD_SHARES[1], *vague, GUARD_DF)
        self.size, self.rounds = len(vague[0]), list[Round]()

    @property
    def proposal(self) -> Proposal:
        guard = Component.of(GUARD_SHARES[0], self.mean, GUARD_WIDTH**2 * self.covariance, GUARD_DF)
        own = [each._replace(share=each.share * (1 - sum(GUARD_SHARES))) for each in self.fitted]
        return Proposal([*own, guard, self.vague])

    @property
    def mean(self) -> Floats:
        return np.sum([each.share * each.centre for each in self.fitted], axis=0)

    @property
    def covariance(self) -> Floats:
        """Of the fitted components, with their scales for covariances."""
        offsets = np.array([math.sqrt(each.share) * (each.centre - self.mean) for each in self.fitted])
        return offsets.T @ offsets + sum(each.share * each.root @ each.root.T for each in self.fitted)

    def adapt(self) -> float:
        """Rounds until the proposal fits, or stops improving. Returns its efficiency in the last of them."""
        count, best, idle = BLOCK * math.ceil(ROUND * self.size / BLOCK), 0.0, 0
        for number in range(ROUNDS):
            efficiency = self.sample(count).efficiency
            self.refit(split=efficiency < GOOD and number > 0)
            idle = 0 if efficiency > PROGRESS * best else idle + 1
            if efficiency >= GOOD or idle >= PATIENCE:
                break
            best = max(best, efficiency)
        return efficiency

    def sample(self, count: int) -> Round:
        proposal = self.proposal
        values = self.values(points := proposal.draw(count, self.rng))
        self.rounds.append(Round(proposal, points, values, values - proposal.log_density(points)))
        return self.rounds[-1]

    def weighted(self) -> tuple[Floats, Floats, Floats]:
        """Every point so far that has a density, with its value and its log weight."""
        points, values = (np.concatenate([each[field] for each in self.rounds]) for field in (1, 2))
        points, values = points[values > -np.inf], values[values > -np.inf]
        if not len(points):
            raise DataError("The posterior is zero at every point that was tried around its mode.")
        logs = [math.log(len(each.points)) + each.proposal.log_density(points) for each in self.rounds]
        return points, values, values - _log_sum(np.array(logs))

    def refit(self, split: bool) -> None:
        """By weighted EM. While few points carry the weight, it is tempered, which goes part of the way."""
        points, _, log_weights = self.weighted()
        needed = EVIDENCE * self.size * (self.size + 3) / 2
        while (count := effective_size(log_weights)) < min(needed, len(points) / 8):
            log_weights = 0.7 * log_weights
        if split and 2 * len(self.fitted) <= min(COMPONENTS, count / needed):
            self.fitted = [half for each in self.fitted for half in _halves(each, self.rng)]
        weights, before = count * normalised(log_weights), self.fitted
        for _ in range(STEPS[len(before) > 1]):
            self.fitted = _em_step(self.fitted, before, points, weights)
        self.fitted = _floored([each._replace(root=math.sqrt(WIDER) * each.root) for each in self.fitted])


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


def _halves(whole: Component, rng: np.random.Generator) -> list[Component]:
    """They differ in place and in size, so that EM can follow a skew or a funnel."""
    direction = rng.standard_normal(len(whole.centre))
    offset = whole.root @ direction / np.linalg.norm(direction) / 2
    return [
        Component(whole.share / 2, whole.centre + sign * offset, (1 + sign / 10) * whole.root, whole.df)
        for sign in (-1, 1)
    ]


def _floored(components: Sequence[Component]) -> list[Component]:
    shares = np.maximum([each.share for each in components], LEAST_SHARE)
    return [each._replace(share=share) for each, share in zip(components, shares / shares.sum(), strict=True)]


def _log_sum(logs: Floats) -> Floats:
    """Over the rows. scipy's logsumexp takes several times as long."""
    top = logs.max(axis=0)
    return top + np.log(np.exp(logs - top).sum(axis=0))
