"""A settled filter that needs only a few moments of the data, which one pass gives for all nearby parameters.

The sum of the squared errors is linear in the products of each feed with the feeds and with their
filtered past. Taken for a deep basis, those serve every filter whose poles lie near its own.
"""

import numpy as np

from symssm.compiled.lanes import LANES
from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.families.linear.basis import Basis
from symssm.families.linear.plan import Run
from symssm.families.linear.settled import Settled
from symssm.families.linear.steady import Recursion
from symssm.families.linear.sweeps import Sweep, in_lanes, sweep
from symssm.families.linear.system import System
from symssm.families.linear.totals import Totals, misfit
from symssm.support.arrays import Floats

ECHO_ROWS = 2**17  # enough to tell whether the model fits


class Moments:
    """The runs' sweeps with one basis."""

    def __init__(self, system: System, recursion: Recursion, runs: list[Run]) -> None:
        self.system, self.basis = system, Basis(recursion.transition, system.module.DEEP_COPIES)
        self.sweeps: dict[tuple[int, int], Sweep] = {}
        feeds, rows = system.module.FEEDS, sum(run.count for run in runs)
        # The mean outer product of the centred feeds.
        self.spread = (
            np.add.reduce([self.of(run).sums[: feeds**2] for run in runs]).reshape(feeds, feeds) / rows
        )

    def of(self, run: Run) -> Sweep:
        module, key = self.system.module, (run.first, run.count)
        if key not in self.sweeps:
            self.sweeps[key] = sweep(module, run, self.basis, module.moments, module.MOMENTS)
        return self.sweeps[key]


class MomentFilter:
    def __init__(self, moments: Moments, recursion: Recursion) -> None:
        self.moments, self.basis, self.variance = moments, moments.basis, recursion.variance
        omitted, self.settled = _prepared(self.basis.turns, *recursion, copies=self.basis.copies)
        self.omitted: float = omitted.item()
        self.runs: list[Run] = []

    def across(self, run: Run, law: Floats, totals: Totals) -> Floats:
        """As `ErrorFilter.across`, with no information."""
        sums, ends, *_ = self.moments.of(run)
        loglik, law = _absorbed(law, run.centre, ends, sums, run.rows(self.basis.memory), bundle=self.settled)
        totals[0][:] += loglik
        self.runs.append(run)
        return law

    def misfit(self) -> float:
        """From the errors at the start of each of the longest run's first pieces."""
        if not self.runs:
            return 0.0
        module, run = self.moments.system.module, max(self.runs, key=lambda run: run.count)
        *_, starts, length = self.moments.of(run)
        count, sums = min(length, ECHO_ROWS // LANES), np.zeros((module.SUMS, 1, LANES))
        weights = _weights(bundle=self.settled)[0][:, :, None]
        state = in_lanes(starts[:LANES, : module.DEPTH])
        module.echoes(run.record, run.first, length, count, self.basis.turns, state, sums, weights)
        echoes = sums[-module.OUTPUTS * module.ECHOES :].sum(axis=(1, 2)).reshape(module.OUTPUTS, -1)
        return misfit(echoes / self.variance[:, :, 0, 0].diagonal()[:, None], max(count * LANES, 1))


@traced
def _prepared(turns: Matrix, *recursion: Matrix, copies: int) -> list[Matrix | Settled]:
    settled, omitted = Settled.of(recursion, turns, copies)
    return [omitted, settled]


@traced
def _weights(bundle: list[Matrix]) -> list[Matrix]:
    return [Settled(*bundle).weights().value]


@traced
def _absorbed(
    law: Matrix, centre: Matrix, ends: Matrix, sums: Matrix, rows: Matrix, bundle: list[Matrix]
) -> list[Matrix]:
    """As `Settled.absorb`, from the moments.

    Adding up x' gramian x less the same a row later cancels every product of two states in the errors'
    squares. What is left is products of a feed with a feed or a state, the two ends, and the bias.
    """
    settled, feeds = Settled(*bundle), ends.shape[1]
    gain, direct, gramian = settled.gain[:, :-1], settled.direct[:, :-1], settled.gramian
    products, total = sums[:-feeds].reshape(-1, feeds), sums[-feeds:]
    bias, (first, last) = settled.level(centre)[1], settled.states(ends)
    unbiased = direct @ total - settled.design @ (settled.resting.T @ (gain @ total + first - last))
    squares = (
        (direct.T @ (settled.precision @ direct) + gain.T @ (gramian @ gain)).dot(products[:feeds])
        - 2 * settled.coupling.dot(settled.state @ products[feeds:])
        + (first - last).dot(gramian @ (first + last))
        + (settled.precision @ bias).dot(2 * unbiased + rows[0] * bias)
    )
    return settled.absorb(law, centre, ends, squares, rows)
