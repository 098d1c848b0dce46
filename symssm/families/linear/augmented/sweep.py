"""The filter at one theta: the comb, the law of each row's step, and the pass over the rows in pieces."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from symssm.data.times import input_ends
from symssm.families.linear.augmented.filter import Layout, Output, Piece, filter_rows
from symssm.families.linear.augmented.jets import Jets, aligned, jets_of, lines, padded
from symssm.families.linear.augmented.model import Augmented
from symssm.families.linear.augmented.schedule import Cuts
from symssm.families.linear.augmented.steps import Steps
from symssm.families.linear.forcing import Forcing
from symssm.families.linear.system import Coefficients, System
from symssm.support import threads
from symssm.support.arrays import Flags, Floats, Integers, frozen
from symssm.support.comb import ACCURACY, Comb
from symssm.support.errors import ModelError

NUMBERS = 2**18  # in the laws of a piece, which should stay in the processor's cache
EDGES = (
    4.0  # a window's edges, and the dead time beside them, need rates this much faster than its width does
)
BEYOND = 1e4  # the most that a comb widens for time scales outside the data's, which the data hardly see
FINE, MARGIN = 1e-10, 30.0  # the accuracy of a fine comb, and the factor by which its ends must then move out


class NoLaw(ModelError):
    """These parameters give the data none."""


class Sweep:
    def __init__(
        self,
        model: Augmented,
        system: System,
        theta: Floats,
        found: Coefficients,
        cuts: Cuts,
        given: Flags | None = None,
        twins: tuple[int, ...] = (),
        fine: bool = False,
    ) -> None:
        """`given` states need no stationary law. The `twins` get a copy that never restarts."""
        self.model, self.system, self.theta, self.found, self.cuts = model, system, theta, found, cuts
        self.schedule, module = cuts.schedule, system.module
        jets = self.jets = jets_of(len(theta), found.order)
        noises = model.noises(theta, found.order)
        if not all(np.isfinite(each).all() for each in (*found, *noises)):
            raise NoLaw("The model's coefficients are not finite at these parameters.")
        # Each state of the filter is one of the carrier's, or a copy of one that nothing depends on.
        own = np.arange(system.size - len(model.integrals))
        self.origins = np.r_[own, model.integrals[cuts.owners], twins].astype(int)
        self.first_copy, states = len(own), len(self.origins)
        drive = states + module.WIDTH - system.size
        self.columns = np.r_[self.origins, system.size : module.WIDTH]
        self.comb = self._comb(fine) if model.module.NOISES else None
        errors = drive + module.OUTPUTS
        size = errors + (len(self.comb.rates) * len(model.module.NOISES) if self.comb else 0)
        self.layout = Layout(states, drive if np.any(module.EVOLVES) else states, drive, errors, size)
        self.width = padded(size)
        self._drift, self._source, self._rates = self._slopes(*map(jets.of, noises))
        try:
            self.steps = Steps(jets, self._drift, self._source, self._rates, float(cuts.steps.max()) or 1.0)
        except FloatingPointError as error:
            raise NoLaw(str(error)) from None
        self.start = self._start(given)
        self.diffuse(system.flat)

    def diffuse(self, flat: Floats) -> None:
        """Makes the start diffuse in the states that this diagonal matrix picks."""
        self.flats, states = np.flatnonzero(flat.diagonal()).copy(), self.layout.states
        self.start[:, :states, :states] = self.jets.constant(-np.eye(states))
        if len(self.flats):
            directions = self.jets.of(self.system.directions(self.found, flat))
            self.start[:, :states, self.flats] += directions[:, self.origins][:, :, self.flats]

    def widen_start(self) -> None:
        """Adds to each diffuse direction about the variance that its state gains in a step."""
        states, top = self.layout[:2]
        usual = (
            self.cuts.steps.mean(keepdims=True, where=self.cuts.steps > 0)
            if self.cuts.steps.any()
            else np.ones(1) * self.steps.unit
        )
        variances = abs(self.steps.over(usual[None])[0, top + self.flats, 0, self.flats])
        directions = (self.start[0, :states, :states] + np.eye(states))[:, self.flats]
        self.start[0, top : top + states, :states] += directions * variances @ directions.T
        vars(self).pop("_kinds", None)

    def table(self, tracks: int = 1) -> Floats:
        return aligned((self.layout.size + tracks + len(self.flats)) * self.jets.size, self.width)

    def spans(self, first: int = 0, stop: int | None = None, tracks: int = 1) -> Iterator[slice]:
        """The rows in pieces, if each leaves so many numbers for its `tracks`."""
        stop = len(self.cuts.steps) if stop is None else stop
        shared = self._kinds is not None and self.cuts.alike
        length = 16 + NUMBERS // (
            self.jets.size * (tracks + (4 if shared else self.width * self.steps.height))
        )
        for row in range(first, stop, length):
            threads.stop_if_abandoned()
            yield slice(row, min(row + length, stop))

    def piece(self, rows: slice) -> Piece:
        schedule = self.schedule
        if self._kinds is None:
            laws, which = self.laws(np.arange(rows.start, rows.stop)), np.arange(rows.stop - rows.start)
        else:
            laws, which = self._kinds[0], self._kinds[1][rows]
        seen = lines(self.design(rows)), schedule.marks[rows], schedule.values[rows][..., None].copy()
        drive, errors = self.known(rows)
        return Piece(laws.reshape(-1, self.width), which, schedule.firsts[rows], drive, errors, *seen)

    def run(
        self,
        piece: Piece,
        table: Floats,
        *,
        kept: int = 1,
        driven: int = 1,
        drawing: bool = False,
        columns: int = 0,
    ) -> Output:
        """Moves the table over a piece, and returns the errors of the `kept` tracks.

        With `columns`, it also records the gains, and so many columns of the table's own rows.
        """
        parts, (count, outputs), layout = self.jets.size, piece.marks.shape, self.layout
        tracks, recorded = len(table) // parts - layout.size, count * bool(columns)
        out = Output(
            np.zeros((count, outputs, 1 + kept, parts)),
            np.zeros((recorded, outputs, layout.size)),
            np.empty((recorded, layout.states + tracks, columns)),
        )
        work, given = aligned((layout.states + 2) * parts, self.width), arrays(piece)
        filter_rows(
            self.jets.terms, tuple(layout), given, self.flats, driven, drawing, table, work, tuple(out)
        )
        return out

    def laws(self, rows: Integers) -> Floats:
        """Of these rows' steps, by row and as in steps.py. A series' first step includes its start."""
        cuts, jets, schedule, top = self.cuts, self.jets, self.schedule, self.layout.top
        left = np.zeros((jets.size, len(rows), cuts.before.shape[1] + 2))  # of the step, at each cut
        left[0, :, 0], left[0, :, 1:-1] = cuts.steps[rows], cuts.before[rows]
        if self._widths is not None:
            ends = np.minimum(cuts.ends[rows], self._widths.shape[2] - 1)
            left[1:, :, 1:-1] = self._widths[1:, cuts.windows[rows], ends] * (cuts.copies[rows] >= 0)
        laws = self._over(rows, left[:, :, 0], left[:, :, 1])
        if (firsts := np.flatnonzero(schedule.firsts[rows])).size:
            start = self.start.swapaxes(0, 1)[None].repeat(len(firsts), axis=0)
            laws[firsts] = self.steps.then(start, laws[firsts])
        for stage, copies in enumerate(cuts.copies[rows].T, 1):
            opened = np.flatnonzero(copies >= 0)
            state = self.first_copy + copies[opened]
            laws[opened, state] = laws[opened, top + state] = laws[opened, top : 2 * top, :, state] = 0.0
            laws[opened, state, 0, state] = -1.0
            laws = self.steps.then(laws, self._over(rows, left[:, :, stage], left[:, :, stage + 1]))
        restarted, outputs = np.nonzero(schedule.restarts[rows])
        laws[restarted, self.system.integrates[outputs], 0, self.system.integrates[outputs]] = -1.0
        return laws

    def dense(self, row: int) -> tuple[Floats, Floats, Floats]:
        """Jets of a row's E and Q as square matrices, over the states and the comb, and E's other columns."""
        states, top, drive, errors, size = self.layout
        law, own = self.laws(np.array([row]))[0].swapaxes(0, 1), np.r_[:states, errors:size]
        change, noise = np.zeros((2, self.jets.size, len(own), len(own)))
        push = np.zeros((self.jets.size, len(own), drive - states))
        change[0] = np.diag(np.expm1(-self._rates[own] * self.cuts.steps[row]))
        change[:, :states], push[:, :states] = law[:, :states, own], law[:, :states, states:drive]
        noise[:, :states] = law[:, top : top + states, own]
        noise[:, states:, :states] = noise[:, :states, states:].mT
        return change, noise, push

    def design(self, rows: slice) -> Floats:
        """Jets of each output's weights on the states, by row or for all rows."""
        cuts, jets = self.cuts, self.jets
        if cuts.alike and not (self._widths is not None and self._widths.shape[2] > 1):
            rows = slice(first := int(cuts.found[0].ends[0]) if cuts.found else 0, first + 1)
        design = self._points[:, None].repeat(rows.stop - rows.start, axis=1)
        for window, output in enumerate(self.model.averaged):
            own = np.flatnonzero(cuts.widths[window, rows])
            widths = jets.constant(cuts.widths[window, rows][own])
            if self._widths is not None:
                widths[1:] = self._widths[1:, window, np.minimum(rows.start + own, self._widths.shape[2] - 1)]
            # The integral's drift is the value at a point, which its mean over the window replaces.
            design[:, own, output, : self.layout.drive] -= self._integrands[:, window, None]
            design[:, own, output, self.first_copy + cuts.turns[window, rows][own]] = jets.reciprocal(widths)
        return design

    def known(self, rows: slice) -> tuple[Floats, Floats]:
        """The `drive` and the `errors` of a piece."""
        system, jets, schedule, module = self.system, self.jets, self.schedule, self.system.module
        count, inputs = module.CHANNELS, schedule.inputs[rows.start : rows.stop + 1]
        drive = np.zeros((jets.size, rows.stop - rows.start if count else 1, 2, module.WIDTH - system.size))
        drive[0, :, :, 0], errors = 1.0, self.found.errors[None]
        if module.ERRORS_VARY or count:
            varying = system.varying(self.theta, inputs, jets.order)
            channels, errors = jets.of(varying[0][:, 1:, 0]), varying[1][1:] if module.ERRORS_VARY else errors
        if schedule.channels is not None:  # a blank row may have no error bar
            errors = np.nan_to_num(errors)
        if count:
            if schedule.channels is not None:
                channels = schedule.channels[None, np.arange(rows.start - 1, rows.stop).clip(0)]
            now, firsts, timed = channels[:, 1:], schedule.firsts[rows], np.array(module.TIMED, dtype=bool)
            held = np.where(firsts[:, None] | (schedule.lagged & ~timed), now, channels[:, :-1])
            if timed.any() and (early := np.flatnonzero(firsts & (self.cuts.steps[rows] > 0))).size:
                moved = system.varying(self.theta, self._ends(rows.start + early)[:, 0], jets.order)[0]
                held[:, early] = np.where(timed, jets.of(moved[:, 1:, 0]), held[:, early])
            drive[:, :, 0, 1 : 1 + count], drive[:, :, 1, 1 : 1 + count] = held, now
            if module.LINEAR_HOLD:
                steps = schedule.steps[rows, None]
                drive[:, :, 0, 1 + count :] = (now - held) / np.where(steps > 0, steps, np.inf)
        return drive.transpose(1, 2, 0, 3).copy(), jets.of(errors).transpose(1, 2, 0, 3).copy()

    @cached_property
    def _kinds(self) -> tuple[Floats, Integers] | None:
        """The law of each kind of step, and each row's kind, if there are few."""
        by_row = self._widths is not None and self._widths.shape[2] > 1
        if by_row or self.system.module.NUMERICAL or self.cuts.kinds is None:
            return None
        return self.laws(self.cuts.kinds[0]), self.cuts.kinds[1]

    @cached_property
    def _widths(self) -> Floats | None:
        """Their jets by window and row, if they have any derivatives."""
        if not (self.jets.order and self.model.width_parameters.any()):
            return None
        widths = self.model.widths(self.theta, self.schedule.inputs[1:], self.jets.order)
        return self.jets.of(np.moveaxis(widths, -1, 1))

    @cached_property
    def _points(self) -> Floats:
        """The design for windows of no width."""
        layout, size, given = self.layout, self.system.size, self.jets.of(self.found.design)
        design = np.zeros((*given.shape[:2], self.width))
        design[..., : self.first_copy] = given[..., : self.first_copy]
        design[..., layout.states : layout.states + given.shape[2] - size] = given[..., size:]
        design[0, :, layout.drive : layout.errors] = np.eye(given.shape[1])
        return design

    @cached_property
    def _integrands(self) -> Floats:
        return self.jets.of(self.found.drift[self.model.integrals][:, self.columns])

    def _comb(self, fine: bool) -> Comb:
        """It covers the data's time scales, and those of the windows and of the states that it moves."""
        shortest, span = self.schedule.scales
        span, shortest = max(span, self.cuts.steps.max()), shortest / (EDGES if self.cuts.found else 1)
        roots = np.linalg.eigvals(self.found.drift[:, :, 0, 0][self.model.reached])
        quickest = min(self.cuts.narrowest / EDGES, 1 / max(abs(roots).max(initial=0), 1 / span))
        slowest = 1 / min(abs(roots[roots != 0]).min(initial=np.inf), 1 / span)
        if not self.system.stationary.any():
            slowest = span
        accuracy, margin = (FINE, MARGIN) if fine else (ACCURACY, 1.0)
        quickest, slowest = max(quickest, shortest / BEYOND), min(slowest, span * BEYOND)
        return Comb.covering(shortest, span, accuracy).widened(
            min(quickest, shortest) / margin, slowest * margin
        )

    def _slopes(self, diffusion: Floats, loading: Floats, hurst: Floats) -> tuple[Floats, Floats, Floats]:
        """What `Steps` takes."""
        jets, (states, top, drive, errors, _) = self.jets, self.layout
        drift, source = np.zeros((2, jets.size, top, self.width))
        drift[:, :, :drive] = jets.of(self.found.drift[self.columns[:top]][:, self.columns])
        drift[:, :, [states + 1 + channel for channel in self.system.module.NUMERICAL]] = 0.0
        source[:, :states, :states] = diffusion[:, self.origins][:, :, self.origins]
        rates = np.zeros(self.width)
        for k, flicker in enumerate(self.model.module.FLICKER):
            assert self.comb is not None
            if not (flicker or 0 <= hurst[0, k] <= 1):
                raise NoLaw("A Hurst index must lie between 0 and 1.")
            values = _weights(self.comb, None if flicker else float(hurst[0, k]))
            own, count = loading[:, self.origins, k, None], len(self.comb.rates)
            weights = jets.through(hurst[:, k, None].repeat(count + 1, 1), values)
            scaled, teeth = (
                jets.matmul(own, weights[:, None]),
                slice(errors + k * count, errors + (k + 1) * count),
            )
            source[:, :states, :states] += jets.matmul(scaled[:, :, :1], own.mT)
            drift[:, :states, teeth], source[:, :states, teeth] = own, scaled[:, :, 1:]
            rates[teeth] = self.comb.rates
        return drift, source, rates

    def _start(self, given: Flags | None) -> Floats:
        """As the law of a step from nothing."""
        system, jets, found, (states, top, *_) = self.system, self.jets, self.found, self.layout
        quiet = found._replace(diffusion=np.zeros_like(found.diffusion))
        if (declared := system.sampled(quiet, self.schedule.scales[0], None, given)[1]) is None:
            raise NoLaw("The model has no stationary law to start from at these parameters.")
        mean, cov = (jets.of(each)[:, self.origins] for each in declared)
        law = np.zeros((jets.size, 2 * top + 1, self.width))
        law[:, :states, states : states + mean.shape[2]], law[0, -1] = mean, 1.0
        law[:, top : top + states, :states] = cov[:, :, self.origins]
        stationary = system.stationary if given is None else system.stationary & ~given
        if stationary.any():
            settled = system.settled[0].ravel()
            limit = _stationary(jets, self._drift[:, settled], self._source[:, settled], self._rates, settled)
            limit[:, :, np.flatnonzero(~stationary[self.origins])] = 0.0
            law[:, top + np.flatnonzero(stationary)] += limit[:, stationary[settled]]
        return law

    def _over(self, rows: Integers, begins: Floats, ends: Floats) -> Floats:
        """The laws between two cuts, which are given by how long before their rows they lie."""
        laws = self.steps.over(begins - ends)
        if self.system.module.NUMERICAL:
            inputs, steps = self._ends(rows), self.cuts.steps[rows, None]
            shares = 1 - np.column_stack([begins[0], ends[0]]) / np.where(steps > 0, steps, np.inf)
            points = inputs[:, :1] + shares[..., None] * np.diff(inputs, axis=1)
            lengths = np.column_stack([begins[0] - ends[0], 0 * steps]).ravel()[:-1]
            pushes = self._forcing.pushes(points.reshape(2 * len(rows), -1), lengths)[::2]
            states = self.layout.states
            laws[:, :states, :, states] += np.moveaxis(self.jets.of(pushes)[:, :, self.origins], 0, 2)
        return laws

    def _ends(self, rows: Integers) -> Floats:
        """The inputs at both ends of these rows' steps. Those of a first row hold before it."""
        schedule, spec = self.schedule, self.system.spec
        firsts, after = schedule.firsts[rows], schedule.inputs[rows + 1]
        earlier = after - np.outer(self.cuts.steps[rows], [name == "t" for name in spec.inputs])
        before = np.where(firsts[:, None], earlier, schedule.inputs[rows])
        return input_ends(spec, before, after, schedule.lagged)

    @cached_property
    def _forcing(self) -> Forcing:
        longest = float(self.cuts.steps.max()) or 1.0
        usual = float(np.median(self.cuts.steps)) or longest
        return Forcing(self.system, self.theta, self.found, self.schedule.inputs, usual, longest)


def arrays(piece: Any) -> tuple[Floats, ...]:
    """A piece as kernels take it."""
    return tuple(map(frozen, piece))


@lru_cache(maxsize=64)
def _weights(comb: Comb, hurst: float | None) -> Floats:
    """The white part's beside the comb's, for flicker noise if there is no index. Never write to them."""
    return np.column_stack(comb.flicker() if hurst is None else comb.fractional(hurst))


def _stationary(jets: Jets, drift: Floats, source: Floats, rates: Floats, own: Integers) -> Floats:
    """Q after an endless step, for states that depend on no others: Sylvester's equation, then Lyapunov's.

    Each pass of an iterative refinement settles one more order of derivatives.
    """
    block, eye, teeth = drift[:, :, own], np.eye(len(own)), drift.copy()
    teeth[:, :, own] = 0.0
    resolvents = np.linalg.inv(rates[:, None, None] * eye - block[0])
    half = block[0][:, None, :, None] * eye[:, None]
    lyapunov = np.linalg.inv(-(half + half.transpose(1, 0, 3, 2)).reshape(eye.size, -1))
    found = np.zeros(source.shape)
    for _ in range(jets.order + 1):
        misses = source + jets.matmul(block, found) - rates * found
        found += np.einsum("jik,ckj->cij", resolvents, misses)
    found[:, :, own] = 0.0
    ties, square = jets.matmul(found, teeth.mT), np.zeros(block.shape)
    for _ in range(jets.order + 1):
        moved = ties + jets.matmul(block, square)
        misses = source[:, :, own] + moved + moved.mT
        square += (misses.reshape(jets.size, -1) @ lyapunov.T).reshape(block.shape)
    found[:, :, own] = square
    return found
