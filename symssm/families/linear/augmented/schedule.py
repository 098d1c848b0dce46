"""The rows as the filter takes them, and where the windows cut their steps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symssm.data.windows import Openings, WindowError, openings, require_lengths
from symssm.families.linear.kalman import PIN, SEEN, SKIP
from symssm.families.linear.plan import Plan, Stretch
from symssm.support.arrays import Flags, Floats, Integers

MOST_OPEN = 64  # windows of one output at a time, each of which needs a state
MOST_KINDS = 256  # of steps, for their laws to be worked out once and not row by row


@dataclass(frozen=True)
class Schedule:
    values: Floats
    marks: Integers
    steps: Floats
    edges: Integers
    inputs: Floats  # from the row before the first
    lagged: bool  # a row's inputs cover the step that ends there
    restarts: Flags  # by row and output: its integrated state starts the step from 0
    used: Flags  # by row and output: its windows are wanted
    channels: Floats | None = None  # given where they are no functions of the inputs, as between rows

    @staticmethod
    def of(plan: Plan, stretch: Stretch, edges: Integers) -> Schedule:
        restarts = np.roll((stretch.marks != SKIP) & plan.system.integrated, 1, axis=0)
        restarts[edges[:-1]] = False
        used = (stretch.marks == SEEN) | (stretch.marks == PIN)
        rows = stretch.values, stretch.marks, stretch.steps, edges, stretch.inputs, stretch.lagged
        return Schedule(*rows, restarts, used)

    @cached_property
    def firsts(self) -> Flags:
        found = np.zeros(len(self.steps), dtype=bool)
        found[self.edges[:-1]] = True
        return found

    @cached_property
    def scales(self) -> tuple[float, float]:
        """The shortest step, and the longest series' span."""
        span = float(np.add.reduceat(self.steps, self.edges[:-1]).max()) or 1.0
        return float(self.steps.min(initial=span, where=self.steps > 0)), span


class Cuts:
    """The windows at given widths. Each is summed by an integral that starts from 0 where it opens.

    Windows that overlap take turns among several copies of their integral.
    """

    def __init__(self, schedule: Schedule, outputs: list[int], names: list[str], widths: Floats) -> None:
        """`widths` are by window, and by row or for all rows."""
        count, self.schedule = len(schedule.steps), schedule
        self.widths = np.zeros((len(outputs), count))  # as far as the windows truly reach; 0 if there is none
        self.turns = np.zeros((len(outputs), count), dtype=np.int64)  # which copy, counted over all windows
        self.found: list[Openings] = []
        self.owners: list[int] = []  # the window of each copy
        for window, output in enumerate(outputs):
            given, used = np.broadcast_to(widths[window], count), schedule.used[:, output]
            require_lengths(given, used, names[output])
            self.found.append(found := openings(schedule.steps, schedule.edges, given, used))
            numbers, depths = np.arange(len(found.ends)), found.depths
            for number in np.flatnonzero(depths > MOST_OPEN)[:1].tolist():
                raise WindowError(
                    f"averages {names[output]} over {given[found.ends[number]]:g}, which overlaps more than "
                    f"{MOST_OPEN - 1} earlier windows. A width is in the unit of the times.",
                    int(found.ends[number]),
                )
            self.turns[window, found.ends] = len(self.owners) + numbers % (copies := depths.max(initial=1))
            self.owners += [window] * copies
            self.widths[window, found.ends] = _reach(found, schedule.steps, given[found.ends])
        self._arrange()

    def _arrange(self) -> None:
        """By row, the openings in its step, from the earliest: how long `before` it, and whose."""
        steps, count = self.schedule.steps, len(self.schedule.steps)
        nothing = Openings(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
        ends, rows, before = map(np.concatenate, zip(nothing, *self.found, strict=True))
        windows = np.arange(len(self.found)).repeat([len(each.ends) for each in self.found])
        order = np.lexsort((-before, rows))
        stages = np.arange(len(order)) - rows[order].searchsorted(rows[order])
        at, shape = (rows[order], stages), (count, stages.max(initial=-1) + 1)
        self.before, self.copies = np.zeros(shape), np.full(shape, -1)
        self.windows, self.ends = np.zeros(shape, int), np.zeros(shape, int)
        self.before[at], self.copies[at] = before[order], self.turns[windows, ends][order]
        self.windows[at], self.ends[at] = windows[order], ends[order]
        self.steps = np.maximum(steps, self.before[:, 0]) if len(order) else steps  # a series begins early

    @cached_property
    def alike(self) -> bool:
        """Whether one design serves all rows."""
        wanted = self.schedule.used.any(axis=1)
        pairs = zip(self.widths, self.found, strict=True)
        return len(self.owners) == len(self.found) and all(
            len(found.ends) == wanted.sum() > 0 and np.ptp(widths[found.ends]) == 0 for widths, found in pairs
        )

    @cached_property
    def narrowest(self) -> float:
        return float(self.widths.min(initial=np.inf, where=self.widths > 0))

    @cached_property
    def kinds(self) -> tuple[Integers, Integers] | None:
        """A row of each kind of step, and each row's kind. None if there are too many."""
        schedule, kinds = self.schedule, np.zeros(len(self.steps), dtype=np.int64)
        examples = kinds[:1]
        for column in self.steps, schedule.firsts, *schedule.restarts.T, *self.before.T, *self.copies.T:
            if len(np.unique(column[:: 1 + len(column) // (8 * MOST_KINDS)])) > MOST_KINDS:
                return None
            if (odd := np.flatnonzero(column != column[examples][kinds])).size:
                codes = np.unique(column[odd], return_inverse=True)[1] * len(examples) + kinds[odd]
                _, firsts, new = np.unique(codes, return_index=True, return_inverse=True)
                kinds[odd], examples = len(examples) + new, np.append(examples, odd[firsts])
            if len(examples) > MOST_KINDS:
                return None
        return examples, kinds


def _reach(found: Openings, steps: Floats, widths: Floats) -> Floats:
    """A window that all but opens at a row does so, and must then be divided by its true length."""
    times = steps.cumsum()
    lengths = found.before + (times[found.ends] - times[found.rows])
    return np.where(
        abs(lengths - widths) > 1e-15 * (widths + times[-1] * (found.rows < found.ends)), lengths, widths
    )
