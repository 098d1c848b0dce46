"""Each series' integral over its effects, by adaptive quadrature around their modes.

With the nodes held, the score is the weighted mean of the nodes' scores. The Hessian is the weighted mean of
their Hessians plus the covariance of their scores, which is Louis' identity.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symssm.families.population.effects import HALF_LOG_2PI
from symssm.families.population.joint import Joint
from symssm.families.population.modes import Modes
from symssm.families.population.rules import Rule
from symssm.support.arrays import Floats, Integers

# The range of the tolerance on a series' log-likelihood. A small panel can afford the lower end, and at the
# upper one even 10,000 series move an estimate by a few hundredths of its standard error.
TOLERANCES, FOR_EACH_SERIES = (5e-5, 5e-4), 5e-6
COSTLY = 500  # nodes, beyond which the tolerance grows in proportion
CHUNK = 2**14  # nodes at a time, so that their arrays stay in the processor's cache
TRUSTED = (
    0.9  # the share of a covariance that comes from the first rule, whose few nodes may miss a direction
)
# A series' information on an effect, over that of its law, below which a centred node's derivatives would
# lose their digits. At an sd of 0 they have none.
FAINT = 1e-3


class Nodes(NamedTuple):
    """One rule around each of some modes."""

    series: Integers
    places: Floats  # by effect, mode and node
    logs: Floats  # of their weights
    centred: Sequence[bool]


class Integrals(NamedTuple):
    """By series, with derivatives in one series' parameters."""

    values: Floats
    scores: Floats
    hessians: Floats
    shares: list[Floats]  # of its series' integral that each node has


class Placement:
    """Where the nodes go: around the modes, with the means and covariances that a first rule finds there."""

    def __init__(self, joint: Joint, modes: Modes) -> None:
        self.joint, self.modes, self.centres = joint, modes, modes.places
        factors = np.linalg.cholesky(modes.precisions)
        self.roots = np.linalg.inv(factors).mT
        self.volumes = -np.log(np.einsum("sii->si", factors)).sum(
            axis=1
        )  # the logs of the roots' determinants
        self.rivals = np.arange(len(modes.series))  # the other mode of its series, or else itself
        order = modes.series.argsort(kind="stable")
        pairs = np.flatnonzero(np.diff(modes.series[order]) == 0)
        self.rivals[order[pairs]], self.rivals[order[pairs + 1]] = order[pairs + 1], order[pairs]

    def recentre(self, rule: Rule) -> None:
        """A skewed posterior's moments suit Gauss-Hermite's rule better than its mode and curvature do."""
        rows, size = np.arange(len(self.centres)), len(rule.nodes)
        self.masses, weights = map(
            np.concatenate, zip(*map(_normalised, self._terms(rows, rule)), strict=True)
        )
        means = weights @ rule.nodes.T
        squares = (weights @ (rule.nodes[:, None] * rule.nodes).reshape(size * size, -1).T).reshape(
            -1, size, size
        )
        factors = np.linalg.cholesky(
            TRUSTED * (squares - means[:, None] * means[..., None]) + (1 - TRUSTED) * np.eye(size)
        )
        self.centres = self.centres + (self.roots @ means[..., None])[..., 0]
        self.roots = self.roots @ factors
        self.volumes = self.volumes + np.log(np.einsum("sii->si", factors)).sum(axis=1)

    def levels(self, rules: Sequence[Rule]) -> tuple[Integers, Floats]:
        """For each mode, the first rule that the next one confirms, and the difference between the two.

        It leaves the logs of their integrals in `masses`.
        """
        rows = np.arange(len(self.centres))
        levels, errors, known = np.zeros_like(rows), np.zeros(len(rows)), self.masses
        tolerance = np.clip(FOR_EACH_SERIES * self.joint.count, *TOLERANCES)
        for coarse, fine in itertools.pairwise(rules):
            found = self._masses(rows, fine)
            errors[rows] = np.nan_to_num(known - found, posinf=1.0, neginf=-1.0)
            # The first rule's errors have one sign, and the second is paid for already.
            allowed = TOLERANCES[0] if coarse is rules[0] else tolerance
            allowed *= max(len(coarse.weights) / COSTLY, 1)
            unsettled = abs(errors[rows]) > allowed
            rows, known = rows[unsettled], found[unsettled]
            if not len(rows):
                break
            levels[rows] += 1
            self.masses[rows] = known
        return levels, errors

    def nodes(self, rules: Sequence[Rule], levels: Integers) -> list[Nodes]:
        centred = np.einsum("sii->si", self.modes.precisions) > 1 + FAINT
        kinds = levels + len(rules) * (centred @ 2.0 ** np.arange(centred.shape[1]))
        found = []
        for own in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds)):
            rule, held = rules[levels[own[0]]], centred[own[0]].tolist()
            for rows in _chunks(own, rule):
                series, places, logs, _ = self._standard(rows, rule)
                drawn = self.joint.drawn(series, places)
                for j in np.flatnonzero(held):
                    places[j], logs = drawn.normals[j], logs + np.log(abs(drawn.sds[j].value))
                found.append(Nodes(series, places, logs, held))
        return found

    def guess(self) -> Nodes:
        """A mode of each series, to begin from at other parameters. A well known effect keeps its u."""
        first = np.unique(self.modes.series, return_index=True)[1]
        series, places = self.modes.series[first], self.modes.places[first].T[..., None]
        centred = (np.einsum("sii->i", self.modes.precisions) > 2 * len(self.centres)).tolist()
        each = zip(self.joint.drawn(series, places).normals, places, centred, strict=True)
        return Nodes(series, np.array([u if held else z for u, z, held in each]), places[0], centred)

    def _masses(self, rows: Integers, rule: Rule) -> Floats:
        return np.concatenate([_normalised(logs)[0] for logs in self._terms(rows, rule)])

    def _terms(self, rows: Integers, rule: Rule) -> Iterator[Floats]:
        for nodes in (self._standard(chunk, rule) for chunk in _chunks(rows, rule)):
            yield nodes.logs + self.joint.log(nodes.series, nodes.places).value

    def _standard(self, rows: Integers, rule: Rule) -> Nodes:
        """Nodes in z. Two modes share out the integrand in proportion to their normal approximations."""
        size, roots = len(rule.nodes), self.roots[rows].swapaxes(0, 1).reshape(-1, len(rule.nodes))
        places = (roots @ rule.nodes).reshape(size, len(rows), -1) + self.centres[rows].T[..., None]
        own = np.log(rule.weights) + (rule.nodes**2).sum(axis=0) / 2 + size * HALF_LOG_2PI
        logs = own + self.volumes[rows, None]
        if (shared := self.rivals[rows] != rows).any():
            pair = (self.modes.taken(each[shared]) for each in (rows, self.rivals[rows]))
            mine, other = (
                x.heights[:, None] - x.distances(places[:, shared].swapaxes(0, 1)) / 2 for x in pair
            )
            logs[shared] -= np.logaddexp(0, other - mine)
        return Nodes(self.modes.series[rows], places, logs, ())


def integrated(joint: Joint, nodes: Sequence[Nodes], count: int, order: int) -> Integrals:
    """Of `count` series. One that has no nodes gets 0."""
    parts = [_integrated(joint, each, order) for each in nodes]
    series = np.concatenate([each.series for each in nodes])
    masses, scores, hessians = (np.concatenate([part[i] for part in parts]) for i in range(3))
    size = scores.shape[1]
    found = Integrals(np.zeros(count), np.zeros((count, size)), np.zeros((count, size, size)), [])
    found.values[series] = -np.inf
    np.logaddexp.at(found.values, series, masses)
    if np.bincount(series).max() == 1:
        found.scores[series], found.hessians[series] = scores, hessians
    else:  # Louis' identity again, over the modes
        shares = np.exp(masses - found.values[series])[:, None]
        np.add.at(found.scores, series, shares * scores)
        scores = scores - found.scores[series]
        np.add.at(
            found.hessians, series, shares[..., None] * (hessians + scores[:, None] * scores[..., None])
        )
    for each, (own, _, _, weights) in zip(nodes, parts, strict=True):
        found.shares.append(weights * np.exp(own - found.values[each.series])[:, None])
    return found


def _integrated(joint: Joint, nodes: Nodes, order: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Each mode's log of its mass, with its derivatives, and the nodes' weights in it."""
    log, size = joint.log(nodes.series, nodes.places, nodes.centred, order), len(joint.theta) * bool(order)
    masses, weights = _normalised(nodes.logs + log.value)
    slopes = np.zeros((len(weights), size, weights.shape[1]))
    for i, slope in log.slopes.items():
        slopes[:, i] = slope
    scores = slopes @ weights[..., None]
    slopes -= scores
    hessians = (slopes * weights[:, None]) @ slopes.mT
    for (i, j), bend in log.bends.items():
        hessians[:, i, j] += np.vecdot(weights, bend) if np.shape(bend) == weights.shape else np.ravel(bend)
        hessians[:, j, i] = hessians[:, i, j]
    return masses, scores[..., 0], hessians, weights


def _normalised(logs: Floats) -> tuple[Floats, Floats]:
    """For each row, the log of its sum of exponentials, and their shares in that."""
    tops = np.maximum(logs.max(axis=1, keepdims=True), np.finfo(float).min)
    weights = np.exp(logs - tops)
    totals = weights.sum(axis=1, keepdims=True)
    weights /= np.maximum(totals, 1.0)
    return (tops + np.log(totals))[:, 0], weights


def _chunks(rows: Integers, rule: Rule) -> Iterator[Integers]:
    stride = max(CHUNK // len(rule.weights), 1)
    return (rows[first : first + stride] for first in range(0, len(rows), stride))
