"""Copies of a data set, simulated on a finer grid from the same starts, times and inputs."""

from dataclasses import replace

import numpy as np

from symssm.arrays import Floats
from symssm.fractional.coefficients import hurst_values
from symssm.fractional.likelihood import FractionalLikelihood
from symssm.fractional.simulation import Course
from symssm.inference.climb import Peak
from symssm.inference.likelihood import Estimate

_MOST, _FEWEST, _STEPS = 32, 4, 2**18  # copies, and the steps to spend on them
_ROUNDS = 8


class Copies:
    """Offsets from the data's maximum are in units that whiten its covariance."""

    def __init__(self, likelihood: FractionalLikelihood, peak: Peak, covariance: Floats) -> None:
        self.likelihood, self.peak, steps = likelihood, peak, likelihood.steps
        self.root = np.linalg.cholesky(covariance[np.ix_(peak.moving, peak.moving)])
        self.count = min(max(_STEPS // len(steps), _FEWEST), _MOST)
        self.parts = 16 if min(hurst_values(likelihood.spec, peak.theta)) < 0.3 else 8
        # The same data give the same copies in any units, and other data do not share their error.
        self.seed = np.packbits(steps.after[:128, 0] > steps.before[:128, 0]).tolist()

    def theta(self, offset: Floats) -> Floats:
        theta = self.peak.theta.copy()
        theta[self.peak.moving] += self.root @ offset
        return theta

    def drifts(self, offset: Floats) -> Floats | None:
        """For each copy made at an offset, the scoring step from the data's maximum towards its own."""
        theta, moving = self.theta(offset), self.peak.moving
        if not np.all(((self.likelihood.lower < theta) & (theta < self.likelihood.upper))[moving]):
            return None
        kept = []
        for number in range(self.count):
            found = self._copy(theta, np.random.default_rng([number, *self.seed])).evaluate(
                self.peak.theta, 2
            )
            if found.value > -np.inf and np.isfinite(found.score[moving]).all():
                kept.append(found.score[moving])
            elif number - len(kept) >= self.count / 8:
                return None
        return np.array(kept) @ self.root

    def matched(self, miss: Floats) -> Estimate | None:
        """The parameters with no mean drift, by Broyden's method, whose Jacobian also widens the errors."""
        offset, response, step = np.zeros(len(miss)), np.eye(len(miss)), -miss
        for _ in range(_ROUNDS):
            drifts = self.drifts(offset + step)
            if drifts is None or np.linalg.norm(found := drifts.mean(axis=0)) >= np.linalg.norm(miss):
                step = step / 2
                continue
            response += np.outer(found - miss - response @ step, step) / (step @ step)
            offset, miss = offset + step, found
            step = -np.linalg.solve(response, miss)
            if np.linalg.norm(miss) < 0.2:
                spread, covariance = self.root @ np.linalg.inv(response), np.zeros_like(self.peak.curvature)
                covariance[np.ix_(self.peak.moving, self.peak.moving)] = spread @ spread.T
                return Estimate(self.theta(offset), covariance * (1 + 1 / len(drifts)))
        return None

    def _copy(self, theta: Floats, rng: np.random.Generator) -> FractionalLikelihood:
        spec, steps = self.likelihood.spec, self.likelihood.steps
        size, before, after = len(spec.states), steps.before.copy(), steps.after.copy()
        for block in steps.blocks:
            for start in range(block.start, block.start + block.series * block.n, block.n):
                run = slice(start, start + block.n)
                course = Course.over(spec, theta, steps, run)
                path = course.path(course.kicks(min(self.parts, course.most_parts), np.zeros(size), rng))
                before[run, :size], after[run, :size] = path[:-1], path[1:]
        return self.likelihood.on(replace(steps, before=before, after=after))
