"""The general filter at one theta, and the sums of all filters."""

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from symssm.families.linear.blocks import Block, Cutter, worthwhile
from symssm.families.linear.forcing import Forcing
from symssm.families.linear.kalman import FADES
from symssm.families.linear.passes import ByRow, Passes, Span
from symssm.families.linear.plan import Plan, Stretch
from symssm.families.linear.system import Coefficients
from symssm.families.linear.tiers import Code, row_work, shape_of, tiers
from symssm.families.linear.transitions import Table
from symssm.inference.objective import INVALID, Evaluation
from symssm.support.arrays import Floats, Integers

HALF_LOG_TAU = math.log(math.tau) / 2
TAPED = 8  # times as many blocks in reverse, so that most fit on one tape
AGREEMENT = 1e-9  # of two blocks at their cut, in standard deviations, unless the precision is coarser
Totals = tuple[Floats, Floats, Floats]
_ALIKE = ByRow(np.empty((0, 0)), np.empty((0, 0, 1, 1)), [])  # for a model whose rows have no inputs


class GeneralFilter:
    def __init__(
        self, plan: Plan, theta: Floats, found: Coefficients, table: Table, start: tuple[Floats, Floats]
    ) -> None:
        self.plan, self.theta, self.found, self.table, self.start = plan, theta, found, table, start
        self.module, self.jet = plan.system.module, found.drift.shape[2:]
        self.shape = shape_of(self.module, bool(plan.centring))
        size = self.shape.size
        self._law = np.zeros((2 * size, size + 1, *self.jet))  # the diffuse directions come last
        self.state = self._law[:size]  # the covariance, then the mean

    def across(self, stretch: Stretch, sums: Any, precision: float, flat: Floats | None = None) -> None:
        """Adds a stretch to the sums. Given `flat`, as in System, it records its output in sums[2]."""
        if flat is not None:
            passes = self._passes(self._code(0, recording=True), stretch, 0.0, flat)
            passes.record(sums[2][0], tuple(sums[2][1:]), self._law)
        elif self.jet[0] > 1 and len(self.plan.parts) == 1:
            self.reverse(stretch, sums, precision)
        else:
            self._forward(stretch, sums, precision)

    def reverse(self, stretch: Stretch, totals: Totals, precision: float) -> None:
        """The sums of a whole record, but for the information, by the filter and its adjoint."""
        (total, _, correlations), order = totals, self.found.order - 1
        passes = self._passes(self._code(order, reverse=True), stretch, precision)
        for own in passes.code.groups:
            law = np.zeros((*self._law.shape[:2], 1, self.jet[1] if order else 1))
            first, *rest = self._in_blocks(passes, functools.partial(passes.reverse, own), law, TAPED)
            found, correlations[:] = first.sums
            for block in rest:
                found += block.sums[0]
                correlations += block.sums[1]
            total[0, 0, 0], total[0, 0, own] = found[0], found[1:]

    def _forward(self, stretch: Stretch, totals: Totals, precision: float) -> None:
        (total, information, correlations), order = totals, self.found.order
        passes = self._passes(self._code(order), stretch, precision)
        for block in self._in_blocks(passes, passes.forward, self._law):
            total += block.sums[0]
            if order == 1:
                information += block.sums[1]
            correlations += block.sums[2]
        self._law[:] = block.law

    def _in_blocks(
        self, passes: Passes, run: Callable[..., Block], law: Floats, cost: int = 1
    ) -> list[Block]:
        """The quadrature of a function of time adapts as it goes, and so takes the rows in order."""
        phases, size = passes.rows[3], self.shape.size
        work = self.plan.long and not self.shape.pushed and len(phases) * row_work(self.shape, law[0, 0].size)
        if (count := worthwhile(cost * work)) < 2:
            return [run(0, len(phases), law)]
        noise = functools.cache(lambda: self.table.at(self.plan.usual)[1, :size, :size, 0, 0].diagonal())
        tolerance = max(AGREEMENT, passes.precision / 10)
        return Cutter(phases, passes.forward, noise, tolerance).filtered(run, law, count)

    def _code(self, order: int, recording: bool = False, reverse: bool = False) -> Code:
        plan, count = self.plan, self.jet[1] - 1 if order else 0
        task = count, order, plan.long, plan.diffuse or recording, recording, reverse
        return tiers(self.module, bool(plan.centring), *task).code(len(plan.values))

    def _passes(self, code: Code, stretch: Stretch, precision: float, flat: Floats | None = None) -> Passes:
        plan, found, forcing = self.plan, self.found, None
        directions = plan.system.directions(found, plan.system.flat if flat is None else flat)
        if self.shape.pushed:
            longest = max(plan.usual, float(stretch.steps.max()))
            forcing = Forcing(plan.system, self.theta, found, stretch.inputs, plan.usual, longest)
        matrices = found.design, found.errors, *self.start, directions
        by_row = functools.partial(self._by_row, stretch, forcing)
        return Passes(code, stretch, matrices, self.table, by_row, precision)

    def _by_row(self, stretch: Stretch, forcing: Forcing | None, span: Span, depth: int) -> ByRow:
        """Its jets have `depth` rows."""
        shape, (first, stop), varied = self.shape, span, self.module.VARIED
        if not (shape.inputs or varied):
            return _ALIKE
        inputs, columns = stretch.inputs[first : stop + 1], len(varied) + shape.pushed * shape.size
        jets = np.zeros((len(inputs), columns, depth, self.jet[1]))
        found = ByRow(np.empty((len(inputs), shape.inputs)), jets, [])
        channels: dict[tuple[int, int, int, int], Any] = {}  # which takes only the entries that are not 0
        errors = channels.copy()
        self.module.varying(self.theta, inputs, slice(None), self.found.order, channels, errors)
        for channel in range(shape.inputs):
            found.channels[:, channel] = channels[channel, 0, 0, 0]
        entries = {(channel, -1, i, j): entry for (channel, _, i, j), entry in channels.items()} | errors
        for (row, column, i, j), entry in entries.items():
            if (row, column) in varied and i < depth:
                jets[:, varied.index((row, column)), i, j] = entry
            elif (row, column) in varied:
                found.bends.append((varied.index((row, column)), i, j, entry))
        if forcing:
            pushes = np.zeros((len(inputs), shape.size, *self.jet))
            pushes[1:], theirs = (
                forcing.pushes(inputs, stretch.steps[first:stop], stretch.lagged),
                slice(len(varied), None),
            )
            jets[:, theirs] = pushes[:, :, :depth]
            found.bends.extend(
                (theirs, i, j, pushes[:, :, i, j]) for i in range(depth, self.jet[0]) for j in range(1, i + 1)
            )
        return found


def blank_totals(module: ModuleType, jet: tuple[int, ...]) -> Totals:
    """Jets of the log-likelihood without its constant and of the information, and the autocorrelations."""
    side = module.P + 1
    return np.zeros((1, 1, *jet)), np.zeros((1, 1, side, side)), np.zeros((module.OUTPUTS, len(FADES)))


def evaluation(
    totals: Totals, nobs: int, order: int, misfit: Callable[[], float] = INVALID.misfit
) -> Evaluation:
    jet = totals[0][0, 0]
    if not math.isfinite(value := jet.item(0)):
        return INVALID
    lower = -jet if order == 2 else totals[1]
    return Evaluation(value - nobs * HALF_LOG_TAU, jet[0, 1:], lower.take(_mirror(jet.shape[1])), misfit)


def misfit(correlations: Floats, rows: float) -> float:
    """Half of the largest score test for an autocorrelation, which is the gain that it foresees."""
    gains = (
        total * total * (1 - fade**2)
        for row in correlations.tolist()
        for total, fade in zip(row, FADES, strict=True)
    )
    return max(gains) / rows / 2


def variance_information(relative: Floats) -> Floats:
    """Of one row, from the jets of a variance whose value is divided out."""
    slopes = relative[:, :, 0, 1:]
    return np.einsum("abp,baq->pq", slopes, slopes) / 2


@functools.cache
def _mirror(side: int) -> Integers:
    """Where each entry of a Hessian lies in the lower triangle of its jet."""
    rows, columns = np.indices((side, side))[:, 1:, 1:]
    return np.maximum(rows, columns) * side + np.minimum(rows, columns)
