"""The Gaussian filter over all of the data, staged for one model, one order and one purpose."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from symssm.compiled.staging import (
    Cells,
    Kind,
    Real,
    Table,
    Variable,
    cells,
    coefficient,
    count,
    leave,
    plain,
    select,
    unless,
    when,
)
from symssm.families.nonlinear import windows
from symssm.families.nonlinear.laws import Count
from symssm.families.nonlinear.moments import Moments, Vector, replaced, symmetric
from symssm.families.nonlinear.prediction import Dynamics, Predictor, Stretch
from symssm.families.nonlinear.update import Context, Observer, Update

AFRESH = 0.5  # added to the place of a conditioned level that follows a lost increment
HEAD_START = 20  # rows' worth of solver steps that a series may use at once


class Status(IntEnum):
    DONE = 0
    STATES = 1  # could not be carried to a row
    MEASUREMENT = 2  # has no likelihood
    WINDOW = 3  # of an average, cannot be


class Setting(IntEnum):
    """Places in the table of settings."""

    SERIES = 0
    RUN_IN = 1  # the time in which states settle
    ALLOWANCE = 2  # solver steps for each row
    ASSESS = 3  # 1 to measure how far the states are from normal, or in a recording to take the residuals
    PIECE, SETTLE, FORGETS, COARSER = 4, 5, 6, 7  # `engine.Grid`
    KEPT = 8  # the first row that a recording keeps
    APART = 9  # in a recording: from one series' parameters to the next one's, or 0 if they are shared
    SLACK = 10  # a value for each state follows


class Result(IntEnum):
    """Places in the table of results. The log-likelihood's lanes and the information's rows follow."""

    ROW = 0
    OUTPUT = 1
    SKEWNESS = 2  # the sum of the squared skewnesses of the predictions
    REVEALED = 3  # the same, with what only later rows bring out
    LOGLIK = 4


@dataclass(frozen=True)
class Plan:
    dynamics: Dynamics
    starts: tuple[str, ...]
    impulses: tuple[int, ...]  # among the inputs
    kind: Kind
    relaxed: bool = False  # with slack

    @property
    def records(self) -> bool:
        return self.dynamics.packing.carries

    @property
    def width(self) -> int:
        """Of a row of the recording: the law before and after, the row's term, and each output's tails."""
        return 2 * self.dynamics.packing.size + 1 + 2 * len(self.dynamics.module.MEASUREMENTS)


class Series(NamedTuple):
    """What a filter needs to look ahead."""

    stop: Real  # the row after its last
    steps: Table
    inputs: Table


def run(
    plan: Plan,
    seeds: Table,
    settings: Table,
    edges: Table,
    steps: Table,
    inputs: Table,
    values: Table,
    priors: Table,
    conditioned: Table,
    results: Table,
    tape: Table,
    *,
    maker: Any = None,
) -> None:
    """`seeds` are the parameters with their lanes. The tables from `edges` on are `engine.Rows`."""
    own = (maker or Filter)(plan, seeds, settings, conditioned, results)
    packing, columns = plan.dynamics.packing, len(plan.dynamics.varying)
    for series in count(0, settings[Setting.SERIES]):
        first, prior = edges[series], priors.row(series, 2 * len(plan.starts))
        if plan.records:
            own.adopt(seeds.after(series * settings[Setting.APART]))
        own.open(prior)
        own.series = Series(edges[series + 1], steps, inputs)
        for row in count(first, edges[series + 1]):
            opening, marked = row == first, inputs.row(row, plan.dynamics.columns)
            now, before = marked[:columns], inputs.row(select(opening, row, row - 1), len(marked))[:columns]
            length = select(
                opening, settings[Setting.RUN_IN] if any(plan.dynamics.settling) else 0.0, steps[row]
            )
            following = steps[np.fmin(row + 1, edges[series + 1] - 1)]
            own.predict(row, Stretch(length, before, now, opening, marks=marked[columns:]), prior, following)
            line = tape.after(np.fmax(row - settings[Setting.KEPT], 0.0) * plan.width)
            own.record(line)
            term = own.observe(row, now, values, line.after(2 * packing.size + 1))
            own.record(line.after(packing.size), term)
    own.finish()


class Filter:
    series: Series

    def __init__(self, plan: Plan, seeds: Table, settings: Table, conditioned: Table, results: Table) -> None:
        self.plan, self.settings, self.conditioned, self.results = plan, settings, conditioned, results
        self.module, self.packing, kind = plan.dynamics.module, plan.dynamics.packing, plan.kind
        self.size, self.stride = len(plan.starts), 1 + kind.order * kind.lanes
        self.theta = [seeds.read(i * self.stride, kind) for i in range(len(self.module.PARAMETERS))]
        self.state, self.allowance = Cells(self.packing.size, kind), Variable()
        slack = [settings[Setting.SLACK + i] for i in range(self.size * plan.relaxed)]
        self.predictor = Predictor(plan.dynamics, self.theta, kind, self.allowance, slack)
        self.total, self.next_conditioned = Variable(0.0, kind), Variable()
        self.information = cells([0.0] * len(self.theta) * (kind.order == 1), kind)
        self.skews, self.memories = Cells(self.size), Cells(self.size)
        self.skewness, self.revealed = Variable(), Variable()
        self.assesses = not (kind.order == 1 or plan.records)

    @property
    def law(self) -> Moments:
        return self.packing.unpack(self.state)

    def adopt(self, parameters: Table) -> None:
        self.theta[:] = parameters.row(0, len(self.theta))  # in place, since the predictor holds them too
        self.predictor.forget()

    def open(self, prior: Vector) -> None:
        cov = symmetric(self.size, lambda i, j: prior[2 * i + 1] ** 2 if i == j else 0.0)
        self.state.fill(self.packing.pack(Moments(prior[::2], cov, cov)))
        self.skews.fill([0.0] * self.size)
        self.memories.fill([0.0] * self.size)
        self.allowance.value = HEAD_START * self.settings[Setting.ALLOWANCE]

    def predict(self, row: Real, stretch: Stretch, prior: Vector, following: Real) -> None:
        """Carries the law to a row. `following` is the step after that."""
        if not self.size:
            return
        law = self.law
        self.state.fill(self.packing.pack(law._replace(carried=law.cov)))
        self.allowance.value += self.settings[Setting.ALLOWANCE]
        averages = bool(self.module.WINDOWS)
        if any(self.plan.dynamics.settling) or not averages:
            with when(stretch.running_in if averages else stretch.length > 0):
                self.require(self.predictor.advance(self.state, stretch), Status.STATES, row)
        with when(stretch.running_in):
            self._begin(stretch.after, prior)
        if averages:
            self.require(windows.cross(self.predictor, self.state, stretch), Status.STATES, row)
        if self.assesses:
            with when(
                (self.settings[Setting.ASSESS] > 0) & (stretch.length > 0) & unless(stretch.running_in)
            ):
                law = self.packing.unpack(map(plain, self.state))
                for i, each in enumerate(self.predictor.departures(law, stretch)):
                    kept = each.kept
                    self.skews[i], self.memories[i] = kept * np.sqrt(kept) * self.skews[i] + each.added, kept
        if self.plan.impulses:
            with when(sum(abs(stretch.after[i]) for i in self.plan.impulses) > 0):
                self.predictor.jump(self.state, stretch.after)
        if averages:
            windows.close(self.predictor, self.state, stretch)
        self._restart_levels(row)

    def observe(self, row: Real, inputs: Vector, table: Table, tails: Table) -> Real:
        """Takes in the row's measurements, and returns their log-likelihood."""
        measurements, term = self.module.MEASUREMENTS, Variable()
        values, given, context = self.readings(row, inputs, table)
        for number, measurement in enumerate(measurements):
            with when(given[number]):
                ahead = self.conditioned[self.next_conditioned.value] - (row * len(values) + number)
                counts = unless((ahead == 0) | (ahead == AFRESH))
                before = self.law
                observer = Observer(
                    measurement, context, before, self.plan.kind, self.plan.dynamics.linearised
                )
                update = observer.update(*observer.law.reading(values[number]))
                after = self.packing.pack(update.law)
                self.require(
                    np.isfinite(sum(map(plain, after), plain(update.log))), Status.MEASUREMENT, row, number
                )
                self.next_conditioned.value += select(counts, 0.0, 1.0)
                with when(counts):
                    self.add(update.log, update.information)
                    term.value += plain(update.log)
                    if self.plan.records:
                        self.take_tails(observer, values[number], tails.after(2 * number))
                if self.assesses:
                    with when(self.settings[Setting.ASSESS] > 0):
                        self._assess(observer, update, counts)
                self.state.fill(after)
        return term.value

    def readings(self, row: Real, inputs: Vector, table: Table) -> tuple[Vector, Vector, Context]:
        """The row's values, whether each is given, and the context of its measurements."""
        values = table.row(row, len(self.module.MEASUREMENTS))
        given = [value == value for value in values]
        filled = [select(seen, value, 1.0) for seen, value in zip(given, values, strict=True)]
        return values, given, Context(self.theta, inputs, filled, [select(seen, 0.0, 1.0) for seen in given])

    def record(self, line: Table, *more: Real) -> None:
        for i, number in enumerate([*self.state, *more] * self.plan.records):
            line[i] = number

    def finish(self) -> None:
        self.results[Result.SKEWNESS], self.results[Result.REVEALED] = (
            self.skewness.value,
            self.revealed.value,
        )
        for i, number in enumerate([self.total.value, *self.information]):
            self.results.write(Result.LOGLIK + i * self.stride, number, self.plan.kind)

    def _begin(self, inputs: Vector, prior: Vector) -> None:
        """Stationary states keep the law that they settled in, and are independent of the others."""
        kinds, settled = self.plan.starts, self.law
        mean, cov = self.module.start(self.theta, inputs)
        for i, kind in enumerate(kinds):
            if kind == "diffuse":
                mean[i], cov[i][i] = prior[2 * i], prior[2 * i + 1] ** 2
            elif kind == "stationary":
                mean[i] = settled.mean[i]
                cov[i] = [settled.cov[i][j] if other == kind else 0.0 for j, other in enumerate(kinds)]
        self.state.fill(self.packing.pack(Moments(mean, cov, cov)))

    def _restart_levels(self, row: Real) -> None:
        """After a lost increment a level is unknown. Nothing depends on it, so its reading may set it."""
        exact, cursor = self.module.EXACT, Variable(self.next_conditioned.value)
        for number, place in enumerate(exact * any(each in self.module.INTEGRALS for each in exact)):
            ahead = self.conditioned[cursor.value] - (row * len(exact) + number)
            cursor.value += select((ahead == 0) | (ahead == AFRESH), 1.0, 0.0)
            if place in self.module.INTEGRALS:
                with when(ahead == AFRESH):
                    law = replaced(self.law, place, self.state[place], [0.0] * self.size)
                    law.cov[place][place] = 1.0
                    self.state.fill(self.packing.pack(law))

    def add(self, log: Real, information: list[tuple[Real, Real]]) -> None:
        self.total.value += log
        for weight, number in information * bool(self.information.size):
            weighted = select(np.isfinite(weight), weight, 0.0) * number
            for i in range(min(self.information.size, self.plan.kind.lanes)):
                self.information[i] += coefficient(number, 1, i) * weighted

    def take_tails(self, observer: Observer, value: Real, tails: Table) -> None:
        """The log-probabilities of a value below the reading, and of one above it."""
        with when(self.settings[Setting.ASSESS] > 0):
            reading, side = observer.law.reading(value)
            gap = isinstance(observer.law.uncensored, Count) and not observer.linearised
            for i in count(0, 2):  # the tails strictly below and strictly above
                direction = 2 * i - 1
                edge = select(side == 0, reading, side * np.ceil(side * reading)) if gap else reading
                log = observer.update(edge + gap * direction, direction).log
                tails[i] = select(direction == side, -np.inf, np.fmax(log, -np.inf))

    def _assess(self, observer: Observer, update: Update, counts: Real) -> None:
        """A prediction has the skewness of its states, less what a log-normal law allows for.

        A reading that explains a share g of a state's variance shows g³ of its squared skewness. If a share
        c of the variance lasts from row to row, it and the later readings together explain g / (1 - c).
        An accumulator is as skewed as the states that it follows.
        """
        largest, in_all, feature = 0.0, 0.0, observer.feature
        for i in (i for i in self.packing.places if i < self.size - len(self.module.WINDOWS)):
            before, after = plain(observer.prior.cov[i][i]), plain(update.law.cov[i][i])
            kept, skew = np.fmin(np.fmax(after / before, 0.0), 1.0), self.skews[i]
            if observer.measurement.positive and not self.plan.dynamics.linearised:
                allowed = 3 * (feature.covs[i] / np.sqrt(before)) ** 3 / (feature.variance * feature.mean)
                skew -= select(np.isfinite(allowed), plain(allowed), 0.0)
            largest = np.fmax(skew * skew * (1 - kept) ** 3, largest)
            lasts = kept * self.memories[i]
            in_all = np.fmax(skew * skew * ((1 - kept) / (1 - lasts)) ** 3 * (1 - lasts**3), in_all)
            left = skew * kept * np.sqrt(kept) + update.skews[i] / (after * np.sqrt(after))
            self.skews[i] = select(np.isfinite(left) & (kept > 1e-9), left, 0.0)
        self.skewness.value += select(counts, largest, 0.0)
        self.revealed.value += select(counts, in_all, 0.0)

    def require(self, condition: Real, status: Status, row: Real, output: int = 0) -> None:
        with when(unless(condition)):
            self.results[Result.ROW], self.results[Result.OUTPUT] = row, output
            leave(int(status))
