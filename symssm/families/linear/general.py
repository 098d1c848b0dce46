"""The general filter at one theta, run in pieces so short that an interrupt acts at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symssm.families.linear.forcing import Forcing
from symssm.families.linear.marks import FADES
from symssm.families.linear.plan import Plan, Stretch
from symssm.families.linear.system import Coefficients
from symssm.families.linear.transitions import Table
from symssm.support import threads
from symssm.support.arrays import Floats

MOST_WORK = 5 * 10**7  # multiplications in a piece: about a tenth of a second


class GeneralFilter:
    def __init__(
        self, plan: Plan, theta: Floats, found: Coefficients, table: Table, start: tuple[Floats, Floats]
    ) -> None:
        self.plan, self.theta, self.found, self.table, self.start = plan, theta, found, table, start
        size, self.jet = plan.system.size, found.drift.shape[2:]
        self.state = np.zeros((size, size + 1, *self.jet))  # the covariance, then the mean

    def across(
        self, kernel: Callable[..., int], stretch: Stretch, flat: Floats | None, sums: Any, precision: float
    ) -> None:
        """Adds a stretch to the sums with a generated filter. A diffuse one needs `flat`, as in System."""
        system, found, count = self.plan.system, self.found, len(stretch.steps)
        module, centred = system.module, bool(self.plan.centring)
        directions = unpinned = pushes = self.state  # stand-ins, for a kernel that never reads them
        if flat is not None:
            directions, unpinned = system.directions(found, flat), np.zeros(found.start_cov.shape)
        fixed = self.theta, tuple(stretch), *self.table, (*self.start, directions), centred
        measure = found.design, found.errors, np.zeros((module.CHANNELS, 1, *self.jet))
        carried = self.state, unpinned, np.zeros((module.OUTPUTS, len(FADES)))
        forcing = self._forcing(stretch) if module.NUMERICAL else None
        length, slot = 1 + MOST_WORK // (module.JOINT**2 * found.drift[0].size), -1
        for first in range(0, count, length):
            threads.stop_if_abandoned()
            stop = min(first + length, count)
            if forcing:
                pushes = forcing.pushes(
                    stretch.inputs[first : stop + 1], stretch.steps[first:stop], stretch.lagged
                )
            slot = kernel(*fixed, measure, pushes, carried, (first, stop, slot), sums, precision)

    def _forcing(self, stretch: Stretch) -> Forcing:
        usual = self.plan.usual
        longest = max(usual, float(stretch.steps.max()))
        return Forcing(self.plan.system, self.theta, self.found, stretch.inputs, usual, longest)
