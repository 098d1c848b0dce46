"""The likelihood of a panel whose series have parameters of their own."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.population import guesses
from symssm.families.population.conditional import SeriesModel
from symssm.families.population.joint import Joint
from symssm.families.population.modes import Modes, followed, searched
from symssm.families.population.quadrature import Integrals, Nodes, Placement, integrated
from symssm.families.population.rules import ladder
from symssm.inference.objective import INVALID, Evaluation, Optimum
from symssm.likelihood import Evaluations, Likelihood
from symssm.spec.description import Spec
from symssm.spec.series import places
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError

LANES = 32  # nodes that cost little, where they run side by side
SCAN, ROUGH_SCAN = 64, 16  # places at which the modes are first looked for
NEAR = 0.01  # a relative change of the parameters, beyond which the last nodes are not even tried
HELD = 0.05  # the most weight that may move among a series' nodes while they are kept
RESOLUTION, ROUGH_RESOLUTION = 2e-6, 1e-2  # the rises that placing the nodes anew may hide
LEAST_JITTER = 1e-3  # beside the rules' error: how far kept nodes may leave a value from that of new ones
TOGETHER = 1000  # series and vectors of parameters at a time
SUBSAMPLE, GROWTH = 40, 15  # the series that a search begins on, if there are three times as many


class Anchor(NamedTuple):
    """The nodes that were placed at some parameters."""

    theta: Floats
    nodes: list[Nodes]
    shares: list[Floats]
    guess: Nodes  # the modes, as nodes
    modes: int  # how many there are
    levels: Integers  # of each series' rule
    error: float


class PopulationLikelihood(Likelihood):
    """Given the parameters it is the same whatever was evaluated before, but for a small part of its error.

    The nodes are kept while the parameters barely move, and so its derivatives are exact.
    """

    is_rough = False
    levels: Integers | None = None  # of each series' rule, if they are not to be chosen anew
    anchor: Anchor | None = None  # which copies share, so it is replaced and never changed

    def __init__(
        self,
        spec: Spec,
        data: Dataset,
        method: str | None,
        fixed: Mapping[str, float],
        freed: tuple[str, ...] = (),
    ) -> None:
        """The `freed` states start diffuse, though the equations suggest otherwise."""
        self.prepared, self.freed = data, freed
        self.count = len(data.edges) - 1
        self.places = places(spec, data.groups, self.count)
        held = np.array([name in fixed for name in spec.names], dtype=bool)[self.places].all(axis=0)
        self.model = model = SeriesModel(spec, data, method, fixed, freed)
        own = model.likelihood
        super().__init__(spec, replace(own.data, inputs=model.inputs), fixed)
        self.method, self.nobs, self.starts = model.method, own.nobs, own.starts
        self.series, self.moving = np.arange(self.count), np.flatnonzero(~held).tolist()
        self.size = len(spec.effects)
        self.rules = ladder(self.size, LANES * model.in_lanes) if self.size else []
        self.resolution = RESOLUTION * bool(self.size)
        for name, lower, upper in zip(own.names, own.lower, own.upper, strict=True):
            if name in model.laws.spec.names and name not in model.laws.parameters:  # a sign may be arbitrary
                shared = self.places[:, model.laws.names.index(name)]
                self.lower[shared], self.upper[shared] = lower, upper

    def joint(self, theta: Floats) -> Joint:
        """At one vector of parameters, or with the panel repeated for each row of them."""
        is_shared = theta.ndim == 1 and not self.spec.groupings
        own = theta[:, None] if is_shared else theta[..., self.places].reshape(-1, self.places.shape[1]).T
        model = self.model
        return Joint(
            model.laws, model.likelihood, model.passed, model.covariates, own, self.moving, self.count
        )

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        found = self.integrals(theta, order)
        if found is None or not np.isfinite(value := float(found.values.sum())):
            return INVALID
        if not order:
            return Evaluation(value)
        score, curvature = np.zeros(len(theta)), np.zeros((len(theta),) * 2)
        if self.spec.groupings:
            np.add.at(score, self.places, found.scores)
            np.subtract.at(curvature, (self.places[..., None], self.places[:, None]), found.hessians)
        else:
            score, curvature = found.scores.sum(axis=0), -found.hessians.sum(axis=0)
        if not np.isfinite(score.sum() + curvature.sum()):
            return INVALID
        return Evaluation(value, score, curvature if order == 2 else _positive(curvature, self.free))

    def logliks(
        self, thetas: Floats, series: Integers | None = None, order: int = 0, among: Sequence[int] = ()
    ) -> Evaluations:
        """For values alone the panel is repeated, so that many vectors share each call of the filter."""
        if (
            series is not None
            or order
            or self.is_rough
            or not (self.size and self.model.in_lanes and len(thetas))
        ):
            return super().logliks(thetas, series, order, among)
        values = []
        for part in np.array_split(thetas, min(-(-len(thetas) * self.count // TOGETHER), len(thetas))):
            joint, count = self.joint(part), len(part) * self.count
            with np.errstate(all="ignore"):
                placement = Placement(joint, searched(joint, np.arange(count), SCAN, rough=False))
                placement.recentre(self.rules[0])
                placement.levels(self.rules)
                totals = np.full(count, -np.inf)
                np.logaddexp.at(totals, placement.modes.series, placement.masses)
            values.append(totals.reshape(len(part), -1).sum(axis=1))
        return Evaluations(np.concatenate(values), np.empty((len(thetas), 0)), np.empty((len(thetas), 0, 0)))

    def integrals(self, theta: Floats, order: int) -> Integrals | None:
        """Each series' log-likelihood, unless some series has no effects that allow its data."""
        joint, anchor = self.joint(theta), self.anchor
        with np.errstate(all="ignore"):
            if not self.size:
                logs = np.zeros((len(self.series), 1))
                return integrated(joint, [Nodes(self.series, logs[None][:0], logs, ())], self.count, order)
            if (
                anchor
                and not self.is_rough
                and (abs(theta - anchor.theta) <= NEAR * np.maximum(abs(theta), 1)).all()
            ):
                found = integrated(joint, anchor.nodes, self.count, order)
                pairs = zip(found.shares, anchor.shares, strict=True)
                if all(abs(new - old).sum(axis=1).max() < HELD for new, old in pairs):
                    return found
            return self._anchored(theta, joint, order)

    def _anchored(self, theta: Floats, joint: Joint, order: int) -> Integrals | None:
        peaks = self._modes(joint)
        if not np.isfinite(peaks.heights).all():
            return None
        placement, levels, errors = Placement(joint, peaks), np.zeros(len(peaks.series), int), np.zeros(0)
        if not self.is_rough:
            placement.recentre(self.rules[0])
            levels, errors = (
                placement.levels(self.rules) if self.levels is None else (self.levels[peaks.series], errors)
            )
        nodes, highest = placement.nodes(self.rules, levels), np.zeros(self.count, int)
        found = integrated(joint, nodes, self.count, order)
        np.maximum.at(highest, peaks.series, levels)
        self.anchor = Anchor(
            theta.copy(),
            nodes,
            found.shares,
            placement.guess(),
            len(levels),
            highest,
            float(abs(errors).sum()),
        )
        self.jitter = LEAST_JITTER + self.anchor.error
        return found

    def _modes(self, joint: Joint) -> Modes:
        """Climbs and profiles follow them. Where each node costs a pass, a scan is a last resort."""
        guess = None if self.model.in_lanes else np.zeros((len(self.series), self.size))
        if self.anchor and (
            self.is_rough or self.levels is not None and len(self.anchor.guess.series) == self.anchor.modes
        ):
            guess = np.hstack(joint.drawn(*self.anchor.guess[:2], self.anchor.guess.centred).standard)
        if (
            guess is not None
            and np.isfinite((found := followed(joint, self.series, guess, self.is_rough)).heights).all()
        ):
            return found
        return searched(joint, self.series, ROUGH_SCAN if self.is_rough else SCAN, self.is_rough)

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return itertools.chain.from_iterable(self.batches_of_guesses(known))

    def batches_of_guesses(self, known: Mapping[str, float]) -> Iterator[list[Floats]]:
        return guesses.batches(self, self.model, self.places, self.series, known)

    def rough(self) -> Self:
        """With the first rule alone, around modes that are followed from one evaluation to the next."""
        if not self.size or self.levels is not None:
            return self
        other = self.copy()
        other.is_rough, other.anchor, other.resolution = True, None, ROUGH_RESOLUTION
        return other

    def subsamples(self) -> Iterator[Self]:
        """Series from all over the panel, with the first few of every label."""
        count = SUBSAMPLE
        while 3 * count <= len(self.series):
            other = self.copy()
            rest = np.random.default_rng(0).permutation(self.series)
            ranks = [_ranks(column[rest]) * (np.ptp(column) + 1) for column in self.places.T]
            other.series, other.anchor = np.sort(rest[np.min(ranks, axis=0) < count]), None
            other.nobs = self.nobs * len(other.series) // self.count
            yield other
            count *= GROWTH

    def criterion(self, optimum: Optimum) -> Likelihood:
        """Profiles keep each series' rule, which spares them the finer ones that confirm it."""
        return self.refined(optimum.theta, 0) if self.size else self

    def refined(self, theta: Floats, steps: int) -> Self:
        """With each series' rule held, so many steps finer than that which it needs at theta."""
        other = self.copy()
        if other.integrals(theta, 0) and other.anchor:
            other.levels = np.minimum(other.anchor.levels + steps, len(self.rules) - 1)
            other.anchor = other.anchor._replace(theta=theta * np.nan) if steps else other.anchor
        return other

    def approximation(self, theta: Floats) -> float:
        self.integrals(theta, 0)
        return (self.anchor.error if self.anchor else 0.0) + self.model.likelihood.approximation(
            self.typical(theta)
        )

    def typical(self, theta: Floats) -> Floats:
        """The conditional model's parameters for the median series."""
        joint, origin = self.joint(theta), np.zeros((self.size, self.count, 1))
        return np.asarray(
            np.median(joint.thetas(joint.drawn(np.arange(self.count), origin), (self.count, 1)), axis=(0, 1))
        )

    def series_logliks(self, theta: Any) -> Floats:
        found = self.integrals(self.complete(theta), 0)
        return found.values if found else np.full(self.count, -np.inf)

    def require_enough_data(self) -> None:
        super().require_enough_data()
        if self.count == 1 and set(self.model.laws.parameters) & set(self.parameters):
            raise DataError(
                "A random effect is drawn once for each series, so one series cannot show its law. Name the "
                "column that labels the series in series=."
            )

    def log_units(self) -> Floats:
        units = np.zeros(len(self.names))
        units[self.places] = self.model.log_units
        return units

    def projection(self, free: Flags) -> None:
        return None

    def finished(self, optimum: Optimum, restarts: bool) -> Optimum:
        return optimum


def _positive(curvature: Floats, free: Flags) -> Floats:
    """The free parameters' block without the signs of its eigenvalues, whatever the units."""
    block = np.ix_(free, free)
    units = np.sqrt(abs(curvature.diagonal()[free]))
    units[units == 0] = 1.0
    sizes, axes = np.linalg.eigh(curvature[block] / units / units[:, None])
    if sizes.min(initial=0) < 0:
        curvature[block] = (axes * abs(sizes)) @ axes.T * units * units[:, None]
    return curvature


def _ranks(labels: Integers) -> Integers:
    """How many earlier entries have the same label."""
    order = labels.argsort(kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - labels[order].searchsorted(labels[order])
    return ranks
