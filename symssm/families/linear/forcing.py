"""The states' response to functions of time that solve no linear equation, by adaptive quadrature.

On a piece of a step each such channel is replaced by a polynomial. A polynomial is the output of a chain of
integrators, so the transitions of the states and that chain give its effect exactly, however fast the states.
"""

import numpy as np

from symssm.data.times import input_ends
from symssm.families.linear.chebyshev import POINTS
from symssm.families.linear.system import Coefficients, System
from symssm.families.linear.transitions import tabulate
from symssm.support.arrays import Floats, frozen

ROWS = 2**10  # at a time
MOST_TRIES = 2**18  # for those rows. A function that needs more counts as undefined.


class Forcing:
    def __init__(
        self, system: System, theta: Floats, found: Coefficients, inputs: Floats, step: float, longest: float
    ) -> None:
        """`inputs` are those of all rows, and show how large each channel becomes."""
        self.system, self.theta, self.jet = system, theta, found.drift.shape[2:]
        module, size = system.module, system.size
        numerical, self.scratch = np.array(module.NUMERICAL), np.zeros_like(found.errors)
        drift, nonzero = np.zeros((module.CHAINED, module.CHAINED, *self.jet)), np.eye(module.CHAINED, k=1)
        nonzero[: size - 1] = nonzero[size - 1 :: POINTS] = 0
        drift[:, :, 0, 0] = nonzero
        ours, theirs = np.r_[:size, size : module.CHAINED : POINTS], np.r_[:size, size + 1 + numerical]
        drift[:size, ours] = found.drift[:size, theirs]
        nonzero[:size, ours] = np.array(module.NONZERO[0])[:size, theirs]
        self.table = tabulate(drift, np.zeros_like(drift), step, longest, np.array([nonzero, 0 * nonzero]))
        sizes = abs(module.channel_values(theta, frozen(inputs))[:, numerical])
        self.sizes = sizes.max(axis=0, initial=0, where=np.isfinite(sizes))

    def pushes(self, inputs: Floats, steps: Floats, lagged: bool = False) -> Floats:
        """Jets of each state's move over each step, given the inputs from the row before the first step."""
        system, module = self.system, self.system.module
        out = np.zeros((len(steps), system.size, *self.jet))
        kernel = module.pushes[sum(side > 1 for side in self.jet)]
        scratch = np.zeros((module.CHANNELS, 1, *self.jet)), self.scratch
        ends, steps = input_ends(system.spec, inputs[:-1], inputs[1:], lagged), np.array(steps, dtype=float)
        for rows in (slice(first, first + ROWS) for first in range(0, len(steps), ROWS)):
            given = self.theta, ends[rows], steps[rows]
            if not (self.table and kernel(*given, *self.table, self.sizes, scratch, MOST_TRIES, out[rows])):
                out[rows.start :] = np.nan
                break
        return out
