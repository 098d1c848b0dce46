"""The general filter at one theta, and the sums of all filters."""

import functools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import numpy as np

from symssm.families.linear.blocks import Block, Cutter, worthwhile
from symssm.families.linear.forcing import Forcing
from symssm.families.linear.kalman import FADES
from symssm.families.linear.passes import ByRow, Passes, Span, row_work
from symssm.families.linear.plan import Plan, Stretch
from symssm.families.linear.system import Coefficients
from symssm.families.linear.tiers import DIRECTIONS, Code, Task, shape_of, tiers
from symssm.families.linear.transitions import Table
from symssm.inference.objective import INVALID, Evaluation
from symssm.support import lifetime
from symssm.support.arrays import Floats, Integers

AGREEMENT = 1e-9  # of two blocks at their cut, in standard deviations, unless the precision is coarser
WORTH_A_COMMAND = 2 * 10**8  # multiplications in a pass, below which a fit on the shared code takes a second
Totals = tuple[Floats, Floats, Floats]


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
            with self._code(Task(0, 0, True, recording=True)) as code:
                self._passes(code, stretch, 0.0, flat).record(sums[2][0], tuple(sums[2][1:]), self._law)
        elif self.found.order == 2 and len(self.plan.parts) == 1:
            self.reverse(stretch, sums, precision)
        else:
            self._forward(stretch, sums, precision)

    def reverse(self, stretch: Stretch, totals: Totals, precision: float) -> None:
        """The sums of a whole record, but for the information, by the filter and its adjoint."""
        (total, _, correlations), (task, groups) = totals, self._task(self.found.order - 1, reverse=True)
        with self._code(task) as code:
            passes = self._passes(code, stretch, precision)
            for own in groups:
                law = np.zeros((*self._law.shape[:2], 1, self.jet[1] if task.order else 1))
                parts = self._in_blocks(passes, groups, functools.partial(passes.reverse, own), law)
                found = sum((block.sums[0] for block in parts[1:]), parts[0].sums[0])
                correlations[:] = sum(block.sums[1] for block in parts)
                total[0, 0, 0], total[0, 0, own] = found[0], found[1:]

    def _forward(self, stretch: Stretch, totals: Totals, precision: float) -> None:
        (total, information, correlations), (task, groups) = totals, self._task(self.found.order)

        def run(first: int, stop: int, _: int, law: Floats) -> Block:
            return passes.forward(groups, first, stop, law)

        with self._code(task) as code:
            passes = self._passes(code, stretch, precision)
            for block in self._in_blocks(passes, groups, run, self._law):
                total += block.sums[0]
                if task.order == 1:
                    information[0, 0, 1:, 1:] += block.sums[1]
                correlations += block.sums[2]
        self._law[:] = block.law

    def _in_blocks(
        self, passes: Passes, groups: list[slice], run: Callable[..., Block], law: Floats
    ) -> list[Block]:
        """The quadrature of a function of time adapts as it goes, and so takes the rows in order."""
        phases, size = passes.rows[3], self.shape.size
        work = row_work(self.shape, law[0, 0].size)
        if not self.plan.long or self.shape.pushed or (count := worthwhile(len(phases) * work)) < 2:
            return [run(0, len(phases), len(phases), law)]
        noise = functools.cache(lambda: self.table.at(self.plan.usual)[1, :size, :size, 0, 0].diagonal())
        advance, tolerance = functools.partial(passes.forward, groups), max(AGREEMENT, passes.precision / 10)
        return Cutter(phases, advance, noise, tolerance).filtered(run, law, count)

    def _code(self, task: Task) -> AbstractContextManager[Code]:
        """A long record is specialised at once, unless a brief process would not repay that."""
        plan = self.plan
        waits = lifetime.BRIEF and task.order < 2 and task.directions <= DIRECTIONS
        waits = waits and len(plan.data.values) * row_work(self.shape, 1 + DIRECTIONS) < WORTH_A_COMMAND
        return tiers(self.module, bool(plan.centring), task).code(plan.long and not waits)

    def _task(self, order: int, reverse: bool = False) -> tuple[Task, list[slice]]:
        """With the groups of parameters. On any code, a short record has those of the shared code."""
        side = self.jet[1] if order else 1
        count = side - 1 if self.plan.long else min(side - 1, DIRECTIONS)
        groups = [slice(first, min(first + count, side)) for first in range(1, side, count or 1)]
        return Task(count, order, self.plan.diffuse, False, reverse), groups or [slice(1, 1)]

    def _passes(self, code: Code, stretch: Stretch, precision: float, flat: Floats | None = None) -> Passes:
        plan, found, forcing = self.plan, self.found, None
        directions = plan.system.directions(found, plan.system.flat if flat is None else flat)
        if self.shape.pushed:
            longest = max(plan.usual, float(stretch.steps.max()))
            forcing = Forcing(plan.system, self.theta, found, stretch.inputs, plan.usual, longest)
        matrices = [found.design, found.errors, *self.start, directions]
        by_row = functools.partial(self._by_row, stretch, forcing)
        return Passes(code, self.shape, stretch, matrices, self.table, by_row, precision)

    def _by_row(self, stretch: Stretch, forcing: Forcing | None, span: Span, depth: int) -> ByRow:
        """Its jets have `depth` rows."""
        shape, (first, stop), varied = self.shape, span, self.module.VARIED
        inputs, columns = stretch.inputs[first : stop + 1], len(varied) + shape.pushed * shape.size
        jets = np.zeros((len(inputs), columns, depth, self.jet[1]))
        found = ByRow(np.empty((len(inputs), shape.inputs)), jets, [])
        if shape.inputs or varied:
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
    score, lower = jet[0, 1:], -jet[1:, 1:] if order == 2 else totals[1][0, 0, 1:, 1:]
    curvature = lower.take(_mirror(len(score)))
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


@functools.cache
def _mirror(size: int) -> Integers:
    """Where each entry of a symmetric matrix lies in its lower triangle."""
    rows, columns = np.indices((size, size))
    return np.maximum(rows, columns) * size + np.minimum(rows, columns)
