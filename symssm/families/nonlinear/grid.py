"""The point-mass filter for one state, in staged code. Exact for linear dynamics, and else in the limit.

The state's law is a mixture of narrow normal laws. Its density is taken at the nodes of an even grid that
follows it, and weighted there by the readings. Each node then spreads into a normal law again, by the moment
equations. The sums are trapezoid rules with a spacing below every width in play, so they add almost no error.

Spacings come from a fixed ladder, and nodes lie at fixed multiples of them. So the nodes stay put as the
parameters move a little, which makes the derivatives exact, and a node's move can be used again.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from symssm.compiled.staging import (
    PLAIN,
    Cells,
    Real,
    Table,
    Variable,
    cells,
    count,
    either,
    is_zero,
    loop,
    plain,
    select,
    unless,
    when,
)
from symssm.families.nonlinear.filter import Filter, Plan, Setting, Status, run
from symssm.families.nonlinear.laws import StudentT
from symssm.families.nonlinear.moments import Moments, Vector
from symssm.families.nonlinear.prediction import Stretch
from symssm.families.nonlinear.update import Context, Observer

NODES = 320
SPACING = 0.75  # of the narrowest sd that matters: the error in a normal law's mass is then 1e-15
FLOOR = 0.85  # of a spacing: a narrower law is widened to this, with an error of 1e-6
REACH = 7.5  # sds, of one law of the mixture
POSTERIOR = 12.0  # sds: the window, where the readings are far narrower than the prediction
ROOM = 0.4 * NODES * SPACING  # widths: how far a grid reaches to each side before it must grow coarser
WITNESSES = 5  # readings, whose median shows where a series begins even if two of them are wild
ALLOWANCE, USUAL_STEPS = 200, 40  # solver steps for one node and piece: the most, and the most on average
MOST_PIECES = 1024
MEMORY = 1.5  # times the root of the pieces: the time constants that they cover at most
OF_SD = 2e-3, 5e-2  # the solver's tolerance for a weight that matters, and for a lesser one
FORGOTTEN = 15.0  # time constants: what a step holds before them is skipped
MOST_LEAN = 0.15
# A density is tilted by 1 + x + SQUARE x², where x is Edgeworth's first term. Above 1/4 that stays positive,
# and this value gives about the kurtosis of a noise that grows as the state or as its root.
SQUARE = 0.28
RUNG = math.log(2) / 4  # from one spacing of the ladder to the next, in logs
REMEMBERED = 512  # moves of nodes
MATTERS, NEGLIGIBLE = 1e-3, 1e-13  # weights


def run_on_grid(plan: Plan, *tables: Table) -> None:
    run(plan, *tables, maker=GridFilter)


def _peak_width(observer: Observer) -> Real:
    """The sd of a normal law that needs as fine a grid as a reading with Student's law, or else infinity.

    That density has poles at scale √df from the real line, however large the posterior's sd is.
    """
    law, slope = observer.law.uncensored, observer.location.slopes[0]
    if not isinstance(law, StudentT) or is_zero(slope):
        return np.inf
    return abs(law.scale / slope) * np.sqrt(law.df / (law.df + 2))


class _Moves:
    """What pieces of one length, at the same inputs, have done to the nodes that were met so far."""

    def __init__(self, plan: Plan) -> None:
        self.results = [Cells(REMEMBERED, plan.kind) for _ in range(3)]
        self.nodes, self.tolerances, self.epochs = (Cells(REMEMBERED) for _ in range(3))
        self.epoch, self.piece = Variable(), cells([np.nan] * (1 + len(plan.dynamics.module.FORCING)))
        for slot in count(0, REMEMBERED):
            self.epochs[slot] = 0.0

    def begin(self, piece: Vector) -> None:
        """`piece` is its length and inputs."""
        same = True
        for new, old in zip(piece, self.piece, strict=True):
            same &= abs(new - old) <= 1e-13 * abs(new)
        self.epoch.value += select(same, 0.0, 1.0)
        self.piece.fill(piece)

    def of(self, node: Real, spacing: Real, tolerance: Real, solve: Callable[[], Vector]) -> Vector:
        """A spacing of 0 stands for a law that is no node."""
        place = node / spacing + np.log(spacing) * (REMEMBERED * 0.382 / RUNG)  # rungs lie far apart
        slot = place - REMEMBERED * np.floor(place / REMEMBERED)
        slot = select((slot >= 0) & (slot < REMEMBERED), slot, 0.0)
        known = (self.epochs[slot] == self.epoch.value) & (self.nodes[slot] == node) & (spacing > 0)
        with when(unless(known & (self.tolerances[slot] <= tolerance))):
            for own, result in zip(self.results, solve(), strict=True):
                own[slot] = result
            self.nodes[slot], self.tolerances[slot] = node, tolerance
            self.epochs[slot] = select(spacing > 0, self.epoch.value, 0.0)
        return [own[slot] for own in self.results]


class GridFilter(Filter):
    """`state` holds the mixture's mean and variance. A mixture of one law is left to the Gaussian filter."""

    def __init__(self, plan: Plan, *tables: Any) -> None:
        super().__init__(plan, *tables)
        self.assesses, self.laws = False, Variable(1.0)
        self.weights, self.means, self.variances, self.masses = (Cells(NODES, plan.kind) for _ in range(4))
        self.leans = Cells(NODES * (not self.module.LINEAR), plan.kind)  # each law's skewness, over 6
        self.moves = None if self.module.LINEAR or plan.dynamics.varies else _Moves(plan)
        self.lowest, self.spacing, self.nodes, self.gap = Variable(), Variable(), Variable(), Variable()
        self.budget = Variable(NODES * ALLOWANCE)
        self.origins, self.carried = Cells(NODES), Cells(NODES)  # the mean of the state on the row before

    def predict(self, row: Real, stretch: Stretch, prior: Vector, following: Real) -> None:
        with when(stretch.running_in):
            super().predict(row, stretch, prior, following)
            self._hold(self.state[0], self.state[1])
        self._inputs = stretch.after
        length = select(stretch.running_in, self.settings[Setting.SETTLE], stretch.length)
        piece = self.settings[Setting.PIECE]
        pieces = select(length > 0, np.fmin(np.fmax(np.ceil(length / piece - 1e-9), 1.0), MOST_PIECES), 0.0)
        later = self._later_pieces(length, pieces)
        first = np.fmin(length - (pieces - 1) * later, FORGOTTEN / MEMORY * np.sqrt(pieces) * later)
        self._next = plain(self._later_pieces(following, np.fmax(np.ceil(following / piece - 1e-9), 1.0)))
        before = plain(self.state[0])
        for i in count(0, self.laws.value if self.plan.records else 0):
            self.origins[i] = self.means[i] - before
        for k in count(0, pieces):
            with when((k > 0) | (stretch.running_in & (self.state[1] > 0))):
                self._spread(np.inf, -np.inf, np.inf)
                self._gather(row)
            own, end = select(k > 0, later, first), length - (pieces - 1 - k) * later
            part = stretch.part(self.plan.dynamics.varying, plain((end - own) / length), plain(end / length))
            self._move(
                row, replace(part, length=plain(own), pace=1.0 if self.module.LINEAR else own / plain(own))
            )
        if self.plan.impulses:
            with when(
                (sum(abs(stretch.after[i]) for i in self.plan.impulses) > 0) & unless(stretch.running_in)
            ):
                for i in count(0, self.laws.value):
                    self.state.fill([self.means[i], self.variances[i]])
                    self.predictor.jump(self.state, stretch.after)
                    self.means[i], self.variances[i] = self.state[0], self.state[1]
        self._summarise()

    def observe(self, row: Real, inputs: Vector, table: Table, tails: Table) -> Real:
        def as_one() -> Vector:
            term = Filter.observe(self, row, inputs, table, tails)
            self._hold(self.state[0], self.state[1])
            return [term]

        pins = self.conditioned[self.next_conditioned.value] >= 0
        pins &= self.conditioned[self.next_conditioned.value] < (row + 1) * len(self.module.MEASUREMENTS)
        observers = self._observers(self.readings(row, inputs, table)[2])
        # One reading with Student's law leaves a diffuse state with its tails, which no normal law has.
        heavy = all(
            isinstance(each.law, StudentT)
            and each.measurement.linear
            and not is_zero(each.location.slopes[0])
            for each in observers
        )
        known = unless(self.state[1] > 1e-24 * plain(self.state[0]) ** 2)
        alone = known if heavy else known | pins
        return either(
            alone, as_one, lambda: [self._weigh(row, inputs, table, tails, pins if heavy else None)], PLAIN
        )[0]

    def _weigh(self, row: Real, inputs: Vector, table: Table, tails: Table, pins: Real | None) -> Real:
        """The Gaussian filter's update shows where the grid must lie, and how fine it must be."""
        values, given, context = self.readings(row, inputs, table)
        rough, measurements = context._replace(theta=[*map(plain, self.theta)]), self.module.MEASUREMENTS
        mean, variance, term = Variable(plain(self.state[0])), Variable(plain(self.state[1])), Variable()
        peak, kind = Variable(np.inf), self.plan.kind
        for measurement, value, seen in zip(measurements, values, given, strict=True):
            with when(seen):
                observer = Observer(
                    measurement, rough, Moments([mean.value], [[variance.value]], []), PLAIN, False
                )
                law = observer.update(*observer.law.reading(value)).law
                peak.value = np.fmin(_peak_width(observer), peak.value)
                with when(law.cov[0][0] > 0):
                    mean.value, variance.value = law.mean[0], law.cov[0][0]
        sd, noise = np.sqrt(variance.value), self._noise(rough.theta, mean.value)
        onward = select(noise * self._next > 0, np.sqrt(noise * self._next), np.inf)
        sharp = sd < np.sqrt(plain(self.state[1])) / 4
        width = np.fmin(np.fmin(0.7 * sd, peak.value), onward)
        tail = select(peak.value < np.inf, ROOM * width, 0.0)
        reach = Variable(select(sharp, np.fmax(POSTERIOR * sd, tail), np.inf))
        if pins is not None:
            with when(pins):
                self._hold(self.state[0], self.state[1])
                mean.value, moved = self._beginning(row, table)
                reach.value = np.fmax(moved + 2 * POSTERIOR * peak.value, tail)
        self._spread(width, mean.value - reach.value, mean.value + reach.value)
        for number, (measurement, value, seen) in enumerate(zip(measurements, values, given, strict=True)):
            with when(seen):
                counts = unless(self.conditioned[self.next_conditioned.value] == row * len(values) + number)
                if self.plan.records:
                    with when(counts):
                        partial = (term.value == 0) & (reach.value < np.inf)
                        self._mixed_tails(number, context, value, tails.after(2 * number), partial)
                log = self._weighted(measurement, context, value)
                if pins is not None:
                    log -= self._condition(
                        counts, Observer(measurement, context, self.law, kind, False), value
                    )
                self.require(np.isfinite(log), Status.MEASUREMENT, row, number)
                self.add(log, [(1.0, log)])
                term.value += plain(log)
        self._gather(row)
        self._summarise()
        return term.value

    def _observers(self, context: Context) -> list[Observer]:
        """Of a state that is 0, without derivatives."""
        rough, law = context._replace(theta=[*map(plain, self.theta)]), Moments([0.0], [[0.0]], [])
        return [Observer(each, rough, law, PLAIN, False) for each in self.module.MEASUREMENTS]

    def _beginning(self, row: Real, table: Table) -> tuple[Real, Real]:
        """The median of the states that the first readings imply, and how far the state may move among them.

        A diffuse state's tails are too long for any grid, but the next readings leave only this part of them.
        """
        states, found, at = cells([np.inf] * WITNESSES), Variable(), Variable(row)
        first, variance, shift = Variable(np.nan), Variable(), Variable()
        (stop, steps, inputs), dynamics = self.series, self.plan.dynamics
        with loop() as done:
            now = inputs.row(at.value, dynamics.columns)[: len(dynamics.varying)]
            values, _, context = self.readings(at.value, now, table)
            for observer, value in zip(self._observers(context), values, strict=True):
                state = (value - observer.location.mean) / observer.location.slopes[0]
                with when(np.isfinite(state) & (found.value < WITNESSES)):
                    first.value = select(found.value > 0, first.value, state)
                    for i in range(WITNESSES):  # an insertion that keeps them sorted
                        states[i], state = np.fmin(states[i], state), np.fmax(states[i], state)
                    found.value += 1
            at.value += 1
            more = (found.value < WITNESSES) & (at.value < stop)
            with when(more):
                [drift], _, [[noise]] = self.module.dynamics(
                    [*map(plain, self.theta)], now, [first.value], [[0.0]]
                )
                variance.value += np.fmax(noise, 0.0) * steps[at.value]
                shift.value += np.fmax(abs(drift), 0.0) * steps[at.value]
            done(unless(more))
        lower, upper = (states[each((found.value - 1) / 2)] for each in (np.floor, np.ceil))
        median = (lower + upper) / 2
        jumps = np.inf if self.plan.impulses else shift.value
        carried = np.fmin(jumps, abs(first.value - median))
        return median, (upper - lower) / 2 + carried + REACH * np.sqrt(variance.value)

    def _condition(self, counts: Real, observer: Observer, value: Real) -> Real:
        """The log-likelihood of a reading that only pins the start, which the grid may cover in part."""
        self.next_conditioned.value += select(counts, 0.0, 1.0)
        ways = lambda: [0.0], lambda: [observer.update(*observer.law.reading(value)).log]
        return either(counts, *ways, self.plan.kind)[0]

    def _weighted(self, measurement: Any, context: Context, value: Real) -> Real:
        """Weighs the masses by a reading's likelihood, and returns the log of the sum that divides them."""
        logs, top, total = self.variances, Variable(-np.inf), Variable(0.0, self.plan.kind)
        for j in count(0, self.nodes.value):
            observer = Observer(
                measurement, context, Moments([self._node(j)], [[0.0]], []), self.plan.kind, False
            )
            logs[j] = log = observer.update(*observer.law.reading(value)).log
            top.value = select(self.masses[j] > 0, np.fmax(plain(log), top.value), top.value)
        for j in count(0, self.nodes.value):
            factor = select((logs[j] > -np.inf) & (self.masses[j] > 0), np.exp(logs[j] - top.value), 0.0)
            self.masses[j], self.carried[j] = self.masses[j] * factor, self.carried[j] * plain(factor)
            total.value += self.masses[j]
        inverse = 1 / total.value
        for j in count(0, self.nodes.value):
            self.masses[j], self.carried[j] = self.masses[j] * inverse, self.carried[j] * plain(inverse)
        return top.value + np.log(total.value)

    def _mixed_tails(self, number: int, context: Context, value: Real, tails: Table, partial: Real) -> None:
        """From the nodes, or from the mixture at a row's first reading if they cover a `partial` law."""
        with when(self.settings[Setting.ASSESS] > 0):
            sums, total = [Variable(), Variable()], Variable()
            for i in count(0, select(partial, self.laws.value, self.nodes.value)):
                weight, mean = (
                    select(partial, self.weights[i], self.masses[i]),
                    select(partial, self.means[i], self._node(i)),
                )
                law = Moments([mean], [[select(partial, self.variances[i], 0.0)]], [])
                observer = Observer(self.module.MEASUREMENTS[number], context, law, PLAIN, False)
                self.take_tails(observer, value, tails)
                with when(np.isfinite(tails[0]) | np.isfinite(tails[1])):
                    total.value += weight
                    for side, each in enumerate(sums):
                        each.value += weight * np.exp(tails[side])
            for side, each in enumerate(sums):
                tails[side] = np.log(each.value / total.value)

    def _node(self, j: Real) -> Real:
        return (self.lowest.value + j) * self.spacing.value

    def _hold(self, mean: Real, variance: Real) -> None:
        self.laws.value, self.gap.value, self.origins[0] = 1.0, 0.0, 0.0
        self.weights[0], self.means[0], self.variances[0] = 1.0, mean, variance
        self.leans.fill([0.0] * (not self.module.LINEAR))

    def _move(self, row: Real, stretch: Stretch) -> None:
        """Each law over one piece of a step. One that leaves the domain loses its weight."""
        if self.moves:
            self.moves.begin([stretch.length, *(stretch.before[i] for i in self.module.FORCING)])
        for i in count(0, self.laws.value):
            tolerance = select(self.weights[i] > MATTERS, *OF_SD)
            solve = functools.partial(self._moved, row, stretch, self.means[i], self.variances[i], tolerance)
            mean, variance, lean = (
                self.moves.of(plain(self.means[i]), self.gap.value, tolerance, solve)
                if self.moves
                else solve()
            )
            arrived = variance >= 0
            self.require(arrived | (self.weights[i] < MATTERS), Status.STATES, row)
            self.means[i] = select(arrived, mean, self.means[i])
            self.variances[i] = select(arrived, variance, 0.0)
            self.weights[i] = select(arrived, self.weights[i], 0.0)
            if not self.module.LINEAR:
                self.leans[i] = lean

    def _moved(self, row: Real, stretch: Stretch, mean: Real, variance: Real, tolerance: Real) -> Vector:
        """A law's mean, variance and lean after a piece. The variance is NaN if it is lost."""
        self.state.fill(self.packing.pack(Moments([mean], [[variance]], [[0.0]])))
        self.allowance.value = ALLOWANCE
        if not self.module.LINEAR:
            self.predictor.of_sd = tolerance
        arrived = self.predictor.advance(self.state, stretch)
        self.budget.value += USUAL_STEPS - (ALLOWANCE - self.allowance.value)
        self.require(self.budget.value > 0, Status.STATES, row)
        lean = 0.0 if self.module.LINEAR else self._lean(stretch, variance)
        return [self.state[0], select(arrived, self.state[1], np.nan), lean]

    def _lean(self, stretch: Stretch, before: Real) -> Real:
        """The skewness that the drift's curvature and the noise's slope have added, over 6.

        With it the error is of the third order in the pieces, or of the second if the noise has a slope.
        """
        mean, variance = self.state[0], self.state[1]
        (_, [[up]], [[above]]), (_, [[down]], [[below]]) = (
            self.module.dynamics(self.theta, stretch.after, [mean + side * np.sqrt(variance)], [[0.0]])
            for side in (1, -1)
        )
        lean = 0.0 if self.module.ADDITIVE else (above - below) / (4 * (above + below))
        if not self.module.AFFINE[0]:
            time, share = stretch.length * stretch.pace, before / variance
            time /= np.sqrt(1 + (time * (up + down) / 2) ** 2)  # a fast state forgets
            lean += (up - down) * time * (1 + share + share * share) / 12
        return select(np.isfinite(lean), lean / np.sqrt(np.sqrt(1 + (lean / MOST_LEAN) ** 4)), 0.0)

    def _later_pieces(self, length: Real, pieces: Real) -> Real:
        """The length of all but the first. A fast state forgets, so they cover only the end of a step."""
        if self.module.LINEAR:
            return length / pieces
        slope = self.module.dynamics(self.theta, self._inputs, [self.state[0]], [[self.state[1]]])[1][0][0]
        memory = MEMORY * np.sqrt(pieces) / -slope
        return (
            select((self.settings[Setting.FORGETS] > 0) & (memory > 0) & (memory < length), memory, length)
            / pieces
        )

    def _noise(self, theta: Vector, state: Real) -> Real:
        return self.module.dynamics(theta, self._inputs, [state], [[0.0]])[2][0][0]

    def _summarise(self) -> None:
        centre, (first, second) = (
            plain(self.means[np.floor(self.laws.value / 2)]),
            (Variable(0.0, self.plan.kind) for _ in range(2)),
        )
        carried = Variable()
        for i in count(0, self.laws.value):
            offset = self.means[i] - centre
            first.value += self.weights[i] * offset
            second.value += self.weights[i] * (offset * offset + self.variances[i])
            carried.value += plain(self.weights[i] * offset) * self.origins[i] if self.plan.records else 0.0
        variance = second.value - first.value * first.value
        self.state.fill(self.packing.pack(Moments([centre + first.value], [[variance]], [[carried.value]])))

    def _spread(self, width: Real, lower: Real, upper: Real) -> None:
        """The mixture's masses on a new grid, which resolves a `width` and keeps within two limits.

        Laws that are too narrow for the grid, or for the gaps between them, are widened. The means are then
        drawn together, so that the mixture keeps its variance (Liu and West).
        """
        low, high, narrowest = Variable(np.inf), Variable(-np.inf), Variable(width)
        for i in count(0, self.laws.value):
            weight, mean, sd = plain(self.weights[i]), plain(self.means[i]), np.sqrt(plain(self.variances[i]))
            with when(weight > NEGLIGIBLE):
                reach = select(weight > 1e-6, REACH, REACH / 2) * sd
                low.value, high.value = np.fmin(mean - reach, low.value), np.fmax(mean + reach, high.value)
                narrowest.value = select(weight > MATTERS, np.fmin(sd, narrowest.value), narrowest.value)
        if not self.module.ADDITIVE:  # a state does not cross a zero of its noise
            bounded = unless(self._noise([*map(plain, self.theta)], Variable().value) > 0) & (
                self.state[0] > 0
            )
            lower = np.fmax(select(bounded, 0.0, -np.inf), lower)
        low.value, high.value = np.fmax(lower, low.value), np.fmin(upper, high.value)
        span, margin = high.value - low.value, math.ceil(REACH * FLOOR)
        wanted, finest = (
            np.log(x) / RUNG for x in (SPACING * narrowest.value, span / (NODES - 2 * margin - 2))
        )
        rung = np.fmax(np.floor(wanted + 0.5), np.ceil(finest)) + self.settings[Setting.COARSER]
        self.spacing.value = spacing = np.exp(RUNG * rung)
        extra = select(spacing * FLOOR > narrowest.value, margin, 0.0)
        self.lowest.value = np.ceil(np.fmax(low.value / spacing - extra, lower / spacing) - 0.5) + 0.5
        self.nodes.value = select(span > 0, np.fmin(np.ceil(span / spacing) + 2 * extra + 1, NODES), 0.0)
        self._widen(spacing)
        for j in count(0, self.nodes.value):
            self.masses[j], self.carried[j] = 0.0, 0.0
        for i in count(0, self.laws.value):
            self._deposit(i, spacing)

    def _widen(self, spacing: Real) -> None:
        added, last = Variable(0.0, self.plan.kind), self.laws.value - 1
        for i in count(0, self.laws.value):
            before, after = np.fmax(i - 1, 0.0), np.fmin(i + 1, last)
            gap = np.fmin(abs(self.means[after] - self.means[i]), abs(self.means[i] - self.means[before]))
            least = (FLOOR * np.fmax(np.fmin(gap, 2 * self.gap.value), spacing)) ** 2
            with when(self.variances[i] < least):
                added.value += self.weights[i] * (least - self.variances[i])
                self.variances[i] = least
        with when((added.value > 1e-9 * spacing * spacing) & (last > 0)):
            self._summarise()
            mean, between = self.state[0], Variable(0.0, self.plan.kind)
            for i in count(0, self.laws.value):
                between.value += self.weights[i] * (self.means[i] - mean) ** 2
            share = np.sqrt(np.fmax(1 - added.value / between.value, 0.0))
            for i in count(0, self.laws.value):
                self.means[i] = mean + share * (self.means[i] - mean)

    def _deposit(self, i: Real, spacing: Real) -> None:
        """One law's density at successive nodes, by two products for each in place of an exponential."""
        kind, lean = self.plan.kind, 0.0 if self.module.LINEAR else self.leans[i]
        zeroth, second = (1 + moment * SQUARE * lean * lean for moment in (6, 42))  # the tilted law's moments
        variance = self.variances[i] * zeroth / (second * spacing * spacing)
        centre, reach = self.means[i] / spacing - self.lowest.value, REACH * np.sqrt(plain(variance))
        first = np.fmax(np.ceil(plain(centre) - reach), 0.0)
        offset, precision = first - centre, 1 / variance
        unit = np.sqrt(precision)
        height = self.weights[i] * unit / (math.sqrt(2 * math.pi) * zeroth)
        mass = Variable(height * np.exp(-0.5 * offset * offset * precision), kind)
        ratio, change = Variable(np.exp(-(offset + 0.5) * precision), kind), np.exp(-precision)
        for j in count(first, np.fmin(plain(centre) + reach, self.nodes.value)):
            share = mass.value
            if not self.module.LINEAR:
                z = (j - centre) * unit
                tilt = lean * z * (z * z - 3)
                share *= 1 + tilt * (1 + SQUARE * tilt)
            self.masses[j] += share
            if self.plan.records:
                self.carried[j] += share * self.origins[i]
            mass.value, ratio.value = mass.value * ratio.value, ratio.value * change

    def _gather(self, row: Real) -> None:
        """The nodes that have any mass become the mixture, as laws with no variance."""
        self.laws.value, self.gap.value, total = 0.0, self.spacing.value, Variable(0.0, self.plan.kind)
        for j in count(0, self.nodes.value):
            with when(self.masses[j] > NEGLIGIBLE):
                i = self.laws.value
                self.weights[i], self.means[i], self.variances[i] = self.masses[j], self._node(j), 0.0
                self.origins[i], self.laws.value = self.carried[j] / plain(self.masses[j]), i + 1
                if not self.module.LINEAR:
                    self.leans[i] = 0.0
                total.value += self.masses[j]
        self.require(total.value > 0.5, Status.STATES, row)
        inverse = 1 / total.value
        for i in count(0, self.laws.value):
            self.weights[i] *= inverse
