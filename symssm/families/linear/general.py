"""The general filter at one theta, in pieces that an interrupt can end, and the sums of all filters."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from symssm.compiled.kernel import kernel
from symssm.families.linear.forcing import Forcing
from symssm.families.linear.kalman import FADES, kalman_filter
from symssm.families.linear.plan import Plan, Stretch
from symssm.families.linear.system import Coefficients
from symssm.families.linear.transitions import Table
from symssm.inference.objective import INVALID, Evaluation
from symssm.support import threads
from symssm.support.arrays import Floats

MOST_WORK = 5 * 10**7  # multiplications in a piece: about a tenth of a second
Totals = tuple[Floats, Floats, Floats]


class GeneralFilter:
    def __init__(
        self, plan: Plan, theta: Floats, found: Coefficients, table: Table, start: tuple[Floats, Floats]
    ) -> None:
        self.plan, self.theta, self.found, self.table, self.start = plan, theta, found, table, start
        size, self.jet = plan.system.size, found.drift.shape[2:]
        self.state = np.zeros((size, size + 1, *self.jet))  # the covariance, then the mean

    def across(self, stretch: Stretch, sums: Any, precision: float, flat: Floats | None = None) -> None:
        """Adds a stretch to the sums. Given `flat`, as in System, it records its output in sums[2]."""
        system, found, count = self.plan.system, self.found, len(stretch.steps)
        module, centred, recording = system.module, bool(self.plan.centring), flat is not None
        diffuse = recording or self.plan.diffuse
        run = kalman_filter(module, found.order, diffuse, recording)
        directions = unpinned = pushes = self.state  # stand-ins, for a kernel that never reads them
        if diffuse:
            directions = system.directions(found, system.flat if flat is None else flat)
            unpinned = np.zeros(directions.shape)
        fixed = self.theta, tuple(stretch), *self.table, (*self.start, directions), centred
        measure = found.design, found.errors, np.zeros((module.CHANNELS, 1, *self.jet))
        carried = self.state, unpinned, np.zeros((module.OUTPUTS, len(FADES)))
        forcing = self._forcing(stretch) if module.NUMERICAL else None
        length, slot = 1 + MOST_WORK // ((system.size + module.OUTPUTS) ** 2 * found.drift[0].size), -1
        for first in range(0, count, length):
            threads.stop_if_abandoned()
            stop = min(first + length, count)
            if forcing:
                pushes = forcing.pushes(
                    stretch.inputs[first : stop + 1], stretch.steps[first:stop], stretch.lagged
                )
            slot = run(*fixed, measure, pushes, carried, (first, stop, slot), sums, precision)

    def _forcing(self, stretch: Stretch) -> Forcing:
        usual = self.plan.usual
        longest = max(usual, float(stretch.steps.max()))
        return Forcing(self.plan.system, self.theta, self.found, stretch.inputs, usual, longest)


def blank_totals(module: ModuleType, jet: tuple[int, ...]) -> Totals:
    """Jets of the log-likelihood without its constant and of the information, and the autocorrelations."""
    side = module.P + 1
    return np.zeros((1, 1, *jet)), np.zeros((1, 1, side, side)), np.zeros((module.OUTPUTS, len(FADES)))


def evaluation(
    totals: Totals, nobs: int, order: int, misfit: Callable[[], float] = INVALID.misfit
) -> Evaluation:
    value, score, curvature = _read(totals[0], totals[1], order)
    if not math.isfinite(value):
        return INVALID
    return Evaluation(value - nobs * math.log(2 * math.pi) / 2, score, curvature, misfit)


def misfit(correlations: Floats, rows: float) -> float:
    """Half of the largest score test for an autocorrelation, which is the gain that it foresees."""
    gains = (
        total**2 * (1 - fade**2)
        for row in correlations.tolist()
        for total, fade in zip(row, FADES, strict=True)
    )
    return max(gains) / rows / 2


def variance_information(relative: Floats) -> Floats:
    """Of one row, from the jets of a variance whose value is divided out."""
    slopes = relative[:, :, 0, 1:]
    return np.einsum("abp,baq->pq", slopes, slopes) / 2


@kernel(compact=True)
def _read(total: Floats, information: Floats, order: int) -> tuple[float, Floats, Floats]:
    size = total.shape[3] - 1
    score, curvature = np.zeros(size), np.zeros((size, size))
    for i in range(size):
        score[i] = total[0, 0, 0, i + 1]
        for j in range(i + 1):
            entry = information[0, 0, i + 1, j + 1] if order == 1 else -total[0, 0, i + 1, j + 1]
            curvature[i, j] = curvature[j, i] = entry
    return total[0, 0, 0, 0], score, curvature
