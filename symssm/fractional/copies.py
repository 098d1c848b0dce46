"""Indirect inference, from copies of a data set that share its starts, times and inputs."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from symssm.arrays import Floats
from symssm.fractional.coefficients import hurst_values
from symssm.fractional.likelihood import FractionalLikelihood
from symssm.fractional.simulation import Course
from symssm.inference.likelihood import Estimate
from symssm.inference.peak import Peak

_MOST, _FEWEST, _STEPS = 32, 4, 2**18  # copies, and the steps to spend on them
_BATCHES = 8  # at most; one of them is enough for a derivative
_ROUNDS = 8


class Copies:
    """Offsets from the data's maximum are in units that whiten its covariance.

    A copy's pull is the scoring step from the data's maximum towards its own.
    """

    def __init__(self, likelihood: FractionalLikelihood, peak: Peak, covariance: Floats) -> None:
        self.likelihood, self.peak, steps = likelihood, peak, likelihood.steps
        self.root = np.linalg.cholesky(covariance[np.ix_(peak.moving, peak.moving)])
        wanted = min(max(_STEPS // len(steps), _FEWEST), _MOST)
        self._batches, self._each = min(wanted, _BATCHES), max(wanted // _BATCHES, 1)
        self.count = self._batches * self._each
        self._parts = 16 if min(hurst_values(likelihood.spec, peak.theta)) < 0.3 else 8
        # The same data give the same copies in any units, and other data do not share their error.
        self._seed = np.packbits(steps.after[:128, 0] > steps.before[:128, 0]).tolist()

    def theta(self, offset: Floats) -> Floats:
        theta = self.peak.theta.copy()
        theta[self.peak.moving] += self.root @ offset
        return theta

    def pulls(self, offset: Floats) -> Floats | None:
        """Of the copies made at an offset, or None if many of them fail."""
        found = np.vstack([self._batch(offset, number) for number in range(self._batches)])
        sound = np.isfinite(found).all(axis=1)
        return found[sound] if sound.mean() >= 7 / 8 else None

    def matched(self, pulls: Floats) -> Estimate | None:
        """Where the copies have no mean pull, by Broyden's method from the pulls at the maximum."""
        miss = pulls.mean(axis=0)
        offset, response, step = np.zeros(len(miss)), np.eye(len(miss)), -miss
        for _ in range(_ROUNDS):
            found = self.pulls(offset + step)
            if found is None or np.linalg.norm(found.mean(axis=0)) >= np.linalg.norm(miss):
                step = step / 2
                continue
            response += np.outer(found.mean(axis=0) - miss - response @ step, step) / (step @ step)
            offset, miss = offset + step, found.mean(axis=0)
            step = -np.linalg.solve(response, miss)
            if np.linalg.norm(miss) < 0.5:
                return self._estimate(offset, found)
        return None

    def _estimate(self, offset: Floats, pulls: Floats) -> Estimate | None:
        """One Newton step on. The pull's weak response to the parameters is what widens the errors."""
        base, units = self._batch(offset, 0), np.eye(len(offset))
        sizes = [0.5 if self._allows(self.theta(offset + unit / 2)) else -0.5 for unit in units]
        moved = np.array(
            [(self._batch(offset + h * u, 0) - base) / h for h, u in zip(sizes, units, strict=True)]
        )
        sound = np.isfinite(moved).all(axis=(0, 2))
        if not sound.any():
            return None
        inverse = np.linalg.inv(moved[:, sound].mean(axis=1).T)
        spread, covariance = self.root @ inverse, np.zeros_like(self.peak.curvature)
        covariance[np.ix_(self.peak.moving, self.peak.moving)] = spread @ spread.T * (1 + 1 / len(pulls))
        theta = self.theta(offset - inverse @ pulls.mean(axis=0))
        return Estimate(theta if self._allows(theta) else self.theta(offset), covariance)

    def _allows(self, theta: Floats) -> bool:
        inside = (self.likelihood.lower < theta) & (theta < self.likelihood.upper)
        return bool(inside[self.peak.moving].all())

    def _batch(self, offset: Floats, number: int) -> Floats:
        """The pulls of one batch of copies, which has the same random numbers at any offset. NaN if lost."""
        theta, found = self.theta(offset), np.full((self._each, len(offset)), np.nan)
        if self._allows(theta):
            for i, copy in enumerate(self._copies(theta, np.random.default_rng([number, *self._seed]))):
                if (evaluation := copy.evaluate(self.peak.theta, 2)).value > -np.inf:
                    found[i] = evaluation.score[self.peak.moving] @ self.root
        return found

    def _copies(self, theta: Floats, rng: np.random.Generator) -> list[FractionalLikelihood]:
        spec, steps, size = self.likelihood.spec, self.likelihood.steps, len(self.likelihood.spec.states)
        counts = np.concatenate([block.counts for block in steps.blocks])
        firsts, starts = counts.cumsum() - counts, np.full((len(steps), size), np.nan)
        starts[firsts] = steps.before[firsts, :size]
        course, copies = Course.over(spec, theta, steps, starts), []
        for path in course.follow(self._kicks(course, rng)):
            before, after = steps.before.copy(), steps.after.copy()
            after[:, :size], before[1:, :size] = path, path[:-1]
            before[firsts] = steps.before[firsts]
            copies.append(self.likelihood.on(replace(steps, before=before, after=after)))
        return copies

    def _kicks(self, course: Course, rng: np.random.Generator) -> Floats:
        """Fractional noise is drawn afresh for each series: together for those of about one length."""
        rates, pieces = np.zeros(len(course.spec.noises)), []
        if all(self.likelihood.brownian):
            return course.kicks(self._each, self._parts, rates, rng)
        for block in self.likelihood.steps.blocks:
            for _, group in groupby(block.counts.tolist(), int.bit_length):
                counts = np.array(list(group))
                longest = replace(course, lengths=np.full(counts[0], block.step))
                kicks = longest.kicks(self._each * len(counts), self._parts, rates, rng)
                used = np.arange(counts[0]) < counts[:, None]
                pieces.append(kicks.reshape(self._each, -1, *kicks.shape[2:]).compress(used.ravel(), axis=1))
        return np.concatenate(pieces, axis=1)
