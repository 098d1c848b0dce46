"""Start values for the parameters that only shift means, by generalised least squares."""

import math
from collections.abc import Callable

import numpy as np

from symssm.families.linear.system import System
from symssm.likelihood import Likelihood
from symssm.support.arrays import Flags, Floats

REPEATS = 5  # the most steps
FAR, NEAR = 1e10, 1.0  # the gain that calls for another: if only rounding spoils a step, and if it is inexact
CLOSE = 1e-6  # relative agreement that shows a power or an exponential


class Locations:
    """The means are linear in most of them. Of others they take a power or the exponential, as in u/C.

    Each step is taken in the terms in which the means are linear, so that one reaches the best values.
    Products and other functions need several.
    """

    def __init__(self, system: System, block: Flags) -> None:
        self.block, self.settled = block, FAR
        self.powers: dict[int, float] = {}
        self.units: dict[int, float] = {}  # the change that makes an exponential e times larger
        for i in np.flatnonzero(block).tolist():
            with np.errstate(all="ignore"):
                own = np.arange(len(block)) == i
                (first, second), crossed = _growths(system, i, own), _growths(system, i, block & ~own)[0]
            if first and math.isclose(second, first, rel_tol=CLOSE):
                self.powers[i] = round(1 + first / math.log(2), 6) or 1.0
            elif first and math.isclose(second, 2 * first, rel_tol=CLOSE):
                self.units[i] = system.anywhere[i] / first
            if crossed or (first and i not in self.powers | self.units):
                self.settled = NEAR

    def fitted(
        self, likelihood: Likelihood, theta: Floats, inside: Callable[[Floats], Floats]
    ) -> tuple[float, Floats | None]:
        """The best values, given the other parameters, and about the log-likelihood there."""
        # A product's factors first take turns, since a joint step from afar overshoots.
        turns = [*np.diag(self.block)[self.block]] if self.settled == NEAR else []
        for block in turns + [self.block] * REPEATS:
            found = likelihood.evaluate(theta, 1)
            if (step := found.newton_step(block)) is None:
                return -math.inf, None
            before, theta = theta, theta.copy()
            theta[block] += step
            theta = inside(self._bent(before, theta, likelihood.lower))
            step = self._straight(before, theta)[block]
            gain = step @ (found.score[block] - found.curvature[block][:, block] @ step / 2)
            if block is self.block and gain < self.settled:
                break
        return found.value + float(gain), theta

    def _bent(self, before: Floats, after: Floats, lower: Floats) -> Floats:
        """Where the means are what a linear step foresaw. A term that cannot change sign keeps its size."""
        for i, unit in self.units.items():
            after[i] = before[i] + unit * np.log(abs(1 + (after[i] - before[i]) / unit))
        for i, power in self.powers.items():
            ratio = 1 + power * (after[i] / before[i] - 1)
            sign = np.sign(ratio) if power % 2 == 1 and lower[i] < 0 else 1
            after[i] = before[i] * sign * abs(ratio) ** (1 / power)
        return after

    def _straight(self, before: Floats, after: Floats) -> Floats:
        """The linear step that moves the means as much."""
        step = after - before
        for i, unit in self.units.items():
            step[i] = unit * np.expm1(step[i] / unit)
        for i, power in self.powers.items():
            step[i] = before[i] * ((after[i] / before[i]) ** power - 1) / power
        return step


def _growths(system: System, index: int, doubled: Flags) -> tuple[float, float]:
    """How the logarithm of the coefficients' slope in a parameter grows as some are doubled, and again."""
    logs = []
    for factor in 1, 2, 4:
        theta = system.anywhere * np.where(doubled, factor, 1)
        logs.append(np.log(sum(abs(each[..., 1 + index]).sum() for each in system.coefficients(theta, 1))))
    return logs[1] - logs[0], logs[2] - logs[1]
