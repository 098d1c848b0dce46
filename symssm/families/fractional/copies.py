"""Indirect inference, from copies of a data set that share its starts, times and inputs."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from symssm.families.fractional.coefficients import hurst_values
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.simulation import Course
from symssm.inference.objective import Estimate
from symssm.inference.optimum import Optimum
from symssm.support import progress, threads
from symssm.support.arrays import Floats

_MANY = 256, 512  # copies behind an estimate, for long and short data: its own error is their inverse root
_FEW, _STEPS = 64, 2**18  # copies for finding the way there, and the steps that they may take
_GROUP = 4  # copies that are made side by side
_ROUNDS, _CLOSE = 8, 0.5  # of Broyden's method, and the mean pull from which one Newton step is enough


class Copies:
    """Offsets from the data's maximum are in units that whiten its covariance.

    A copy's pull is the scoring step from the data's maximum towards its own. Its noise depends
    on its number alone, so that nearly the same data, in any units, get nearly the same correction.
    """

    def __init__(self, likelihood: FractionalLikelihood, optimum: Optimum, covariance: Floats) -> None:
        self.likelihood, self.optimum, steps = likelihood, optimum, likelihood.steps
        self.root = np.linalg.cholesky(covariance[np.ix_(optimum.moving, optimum.moving)])
        self.few = _GROUP * max(min(_STEPS // len(steps), _FEW) // _GROUP, 1)
        self.many = _MANY[self.few == _FEW]
        self._parts = 16 if min(hurst_values(likelihood.spec, optimum.theta)) < 0.3 else 8
        self._pulls: dict[bytes, list[Floats]] = {}  # by offset

    def theta(self, offset: Floats) -> Floats:
        theta = self.optimum.theta.copy()
        theta[self.optimum.moving] += self.root @ offset
        return theta

    def pulls(self, offset: Floats, count: int) -> Floats | None:
        """Of the copies made at an offset, or None if many of them fail."""
        found = self._first(offset, count)
        sound = np.isfinite(found).all(axis=1)
        return found[sound] if sound.mean() >= 7 / 8 else None

    def matched(self) -> Estimate | None:
        """Where the copies have no mean pull, by Broyden's method from the maximum."""
        offset, response = np.zeros(len(self.root)), np.eye(len(self.root))
        miss = np.nanmean(self._first(offset, self.few), axis=0)
        step = -miss
        for _ in range(_ROUNDS):
            if np.linalg.norm(miss) < _CLOSE:
                break
            found = self.pulls(offset + step, self.few)
            if found is None or np.linalg.norm(found.mean(axis=0)) >= np.linalg.norm(miss):
                step = step / 2
                continue
            response += np.outer(found.mean(axis=0) - miss - response @ step, step) / (step @ step)
            offset, miss = offset + step, found.mean(axis=0)
            step = -np.linalg.solve(response, miss)
        return self._estimate(offset) if np.linalg.norm(miss) < _CLOSE else None

    def _estimate(self, offset: Floats) -> Estimate | None:
        """One Newton step on. The pull's weak response to the parameters is what widens the errors."""
        base, units = self._first(offset, self.few), np.eye(len(offset))
        sizes = [0.5 if self._allows(self.theta(offset + unit / 2)) else -0.5 for unit in units]
        moved = np.array(
            [(self._first(offset + h * u, self.few) - base) / h for h, u in zip(sizes, units, strict=True)]
        )
        sound = np.isfinite(moved).all(axis=(0, 2))
        if not sound.any() or (pulls := self.pulls(offset, self.many)) is None:
            return None
        inverse = np.linalg.inv(moved[:, sound].mean(axis=1).T)
        spread, covariance = self.root @ inverse, np.zeros_like(self.optimum.curvature)
        covariance[np.ix_(self.optimum.moving, self.optimum.moving)] = (
            spread @ spread.T * (1 + 1 / len(pulls))
        )
        theta = self.theta(offset - inverse @ pulls.mean(axis=0))
        return Estimate(theta if self._allows(theta) else self.theta(offset), covariance)

    def _allows(self, theta: Floats) -> bool:
        inside = (self.likelihood.lower < theta) & (theta < self.likelihood.upper)
        return bool(inside[self.optimum.moving].all())

    def _first(self, offset: Floats, count: int) -> Floats:
        """The pulls of the first copies at an offset. NaN for one that is lost."""
        theta, known = self.theta(offset), self._pulls.setdefault(offset.tobytes(), [])
        if not self._allows(theta):
            return np.full((count, len(offset)), np.nan)
        for first in progress.watched(range(len(known), count, _GROUP), "correcting"):
            known += threads.each(lambda number: self._pull(theta, number), range(first, first + _GROUP))
        return np.array(known[:count])

    def _pull(self, theta: Floats, number: int) -> Floats:
        with np.errstate(all="ignore"):
            copy = self._copy(theta, np.random.default_rng(number))
        threads.stop_if_abandoned()
        evaluation = copy.evaluate(self.optimum.theta, 2)
        if evaluation.value > -np.inf:
            return evaluation.score[self.optimum.moving] @ self.root
        return np.full(len(self.root), np.nan)

    def _copy(self, theta: Floats, rng: np.random.Generator) -> FractionalLikelihood:
        spec, steps, size = self.likelihood.spec, self.likelihood.steps, len(self.likelihood.spec.states)
        counts = np.concatenate([block.counts for block in steps.blocks])
        firsts, starts = counts.cumsum() - counts, np.full((len(steps), size), np.nan)
        starts[firsts] = steps.before[firsts, :size]
        course = Course.over(spec, theta, steps, starts)
        path = course.follow(self._kicks(course, rng))[0]
        before, after = steps.before.copy(), steps.after.copy()
        after[:, :size], before[1:, :size] = path, path[:-1]
        before[firsts] = steps.before[firsts]
        return self.likelihood.on(replace(steps, before=before, after=after))

    def _kicks(self, course: Course, rng: np.random.Generator) -> Floats:
        """Noise is drawn for a power of two of steps, so that a row more or less leaves it the same.

        Fractional noise is drawn afresh for each series: together for those of about one length.
        """
        rates, pieces = np.zeros(len(course.spec.noises)), []
        if all(self.likelihood.brownian):
            padded = replace(course, lengths=np.resize(course.lengths, _padded(len(course.lengths))))
            return padded.kicks(1, self._parts, rates, rng)[:, : len(course.lengths)]
        for block in self.likelihood.steps.blocks:
            for length, group in groupby(block.counts.tolist(), _padded):
                counts = np.array(list(group))
                padded = replace(course, lengths=np.full(length, block.step))
                kicks = padded.kicks(len(counts), self._parts, rates, rng)
                pieces.append(kicks[np.arange(length) < counts[:, None]])
        return np.concatenate(pieces)[None]


def _padded(count: int) -> int:
    return 1 << (count - 1).bit_length()
