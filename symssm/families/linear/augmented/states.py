"""States, innovations, predictions and drawn paths. The added states never leave this file."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from symssm.data.times import Laws, Times
from symssm.data.windows import openings
from symssm.families.linear.augmented.filter import Piece
from symssm.families.linear.augmented.likelihood import AugmentedLikelihood
from symssm.families.linear.augmented.runs import runs
from symssm.families.linear.augmented.schedule import Schedule
from symssm.families.linear.augmented.simulation import after_start, draws
from symssm.families.linear.augmented.smoother import CANCELLED, forget, smooth_back
from symssm.families.linear.augmented.sweep import Sweep, arrays
from symssm.families.linear.centring import running_totals
from symssm.families.linear.kalman import PIN, SEEN, SKIP
from symssm.families.linear.plan import Plan
from symssm.families.linear.recording import Rows
from symssm.support.arrays import Flags, Floats, Integers

OPEN = 8  # windows of wanted times that overlap in one pass. More would cost the square of their number.
ROW, BRANCH = 40, 10_000  # the costs of filtering a blank row and of a call, in rows that are forgotten
SHORT = 500  # rows, on which a fine comb costs too little to notice
LOOSE = (
    1e-6  # a state's weight on a direction that nothing pins, as a share of its weight on all diffuse ones
)


def errors(likelihood: AugmentedLikelihood, theta: Floats) -> tuple[Floats, Floats]:
    """The innovations and their variances, by row and output. NaN if there is none."""
    sweep = likelihood.sweep(theta, 0)
    table, used = sweep.table(), likelihood.schedule.marks == SEEN
    seen = np.concatenate([sweep.run(sweep.piece(span), table).seen[..., 0] for span in sweep.spans()])
    return -seen[..., 1], np.where(used, seen[..., 0], np.nan)


def laws(likelihood: AugmentedLikelihood, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
    shown: Any
    model, system, course = likelihood.model, likelihood.system, Course(likelihood, theta, wanted)
    own, shown, found = course.own, course.rows.shown, course.sweep.found
    first = 0 if wanted is None else int(np.min(shown))  # so a forecast keeps none of the past
    means, covs = (each[shown - first if first else shown] for each in course.laws(smooth, first))
    design, size = found.design[:, :, 0, 0], system.size
    noise = found.errors[None, :, :, 0, 0] if wanted is None else system.errors(theta, wanted.inputs)
    offsets = design[:, size], course.rows.channels[shown], design[:, size + 1 :]
    averages = cache(lambda: _averages(likelihood, theta, wanted, smooth)) if model.averaged else None
    return Laws(means[:, own], covs[:, own][:, :, own], design[:, : model.size], offsets, noise, averages)


def predictions(likelihood: AugmentedLikelihood, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
    edges, rows = likelihood.data.edges, np.arange(len(origins))
    course, lengths = Course(likelihood, theta, None, rows, twinned=False), np.diff(edges)
    origins = np.maximum(origins, np.repeat(edges[:-1] - 1, lengths))
    latest = np.repeat(origins[edges[1:] - 1], lengths)  # later rows need not be read, and then forgotten
    reach = np.where(origins == latest, rows, origins).astype(np.int64)
    lasts = np.flatnonzero(np.diff(origins, append=len(rows)))  # of the rows that share an origin
    sweep, states = course.sweep, course.sweep.layout.states
    if (ROW * (lasts - origins[lasts]) + BRANCH).sum() < (rows - reach).sum():
        means, covs = course.outputs(*course.branches(origins[lasts], lasts + 1))
    else:
        piece = sweep.piece(slice(0, len(rows)))
        piece = piece._replace(marks=np.where((rows > latest)[:, None], SKIP, piece.marks).astype(np.int8))
        recorded = sweep.run(piece, sweep.table(), columns=states)
        means, covs = course.outputs(*_filtered(recorded.tops, states))
        forget(tuple(sweep.layout), arrays(piece), tuple(recorded), reach, means, covs)
    return means, covs + likelihood.system.errors(theta, likelihood.data.inputs)


def paths(
    likelihood: AugmentedLikelihood, theta: Floats, wanted: Times | None, count: int, rng: np.random.Generator
) -> Floats:
    """Durbin and Koopman's: a draw without the data, plus the smoothed mean for the data less its outputs."""
    course = Course(likelihood, theta, wanted)
    _, drawn, seen = zip(*draws(course.sweep, count, rng, driven=False), strict=True)
    means = course.smoothed(course.sweep.schedule.values[:, :, None] - np.concatenate(seen))[0]
    return (np.concatenate(drawn) + means)[course.rows.shown][:, :, course.own].swapaxes(0, 1)


def given_starts(likelihood: AugmentedLikelihood, theta: Floats) -> list[tuple[int, Floats | None]]:
    """The diffuse states keep their smoothed values, if they do more than shift themselves."""
    system, firsts, size = likelihood.system, likelihood.data.edges[:-1], likelihood.model.size
    diffuse, states = system.kinds[:size] == "diffuse", np.full((len(firsts), size), np.nan)
    if system.module.MOVES[:size, :size][:, diffuse].any():
        states[:, diffuse] = np.nan_to_num(laws(likelihood, theta, None, True).means[firsts][:, diffuse])
    return list(zip(firsts.tolist(), states, strict=True))


class Course:
    """The rows, with blank ones at the wanted times, and with every level followed as it is."""

    def __init__(
        self,
        likelihood: AugmentedLikelihood,
        theta: Floats,
        wanted: Times | None,
        averaged: Integers | None = None,
        twinned: bool = True,
    ) -> None:
        """The rows numbered in `averaged` get windows, blank or not.

        An output that is given by its increments starts again on each row. Its twin has its level.
        """
        model, system, (plan, rows) = likelihood.model, likelihood.system, _rows(likelihood, theta, wanted)
        self.rows, flat = rows.opened(plan)
        schedule, summed = Schedule.of(plan, self.rows.stretch, rows.edges), system.integrated & ~plan.levels
        used = schedule.used.copy()
        if averaged is not None:
            widths = model.widths(theta, schedule.inputs[1:], 0)[:, 0, 0]
            elapsed = running_totals(schedule.steps, rows.edges) + (
                0 if likelihood.declared_start else np.inf
            )
            possible = after_start(model, elapsed, widths)
            for output, own in zip(model.averaged, widths, strict=True):
                possible[:, output] &= own >= 0
            used[averaged] |= possible[averaged]
        changed = {"restarts": schedule.restarts & summed, "used": used, "channels": rows.channels}
        schedule = replace(schedule, values=np.nan_to_num(rows.values), **changed)
        twins = system.integrates[summed & twinned].tolist()
        found, cuts = system.coefficients(theta, 0), likelihood.cuts(theta, schedule)
        self.sweep = Sweep(model, system, theta, found, cuts, twins=tuple(twins), fine=len(used) <= SHORT)
        self.sweep.diffuse(flat)
        self.own = np.arange(model.size)
        self.own[twins] = np.arange(self.sweep.layout.states - len(twins), self.sweep.layout.states)

    def laws(self, smooth: bool, first: int = 0) -> tuple[Floats, Floats]:
        """Of all of the filter's states but the comb's, on every row from the first."""
        sweep, states = self.sweep, self.sweep.layout.states
        if smooth:
            means, covs = self.smoothed(sweep.schedule.values[:, :, None])
            return means[first:, 0], covs[first:]
        table, row = sweep.table(), 0
        for run in runs(sweep.cuts, sweep.system) if first else ():
            if run.stop <= first:
                self._advance(table, row, run.first)
                row = run.across(sweep, table, np.zeros(1))
        self._advance(table, row, before := max(first - 1, row))  # which shows what a pin has cancelled
        tops = [sweep.run(sweep.piece(span), table, columns=states).tops for span in sweep.spans(before)]
        means, covs = _filtered(np.concatenate(tops), states)
        return means[first - before :], covs[first - before :]

    def branches(self, origins: Integers, stops: Integers) -> tuple[Floats, Floats]:
        """The same, each given the rows up to an origin, which serves from the last one's stop to its own."""
        sweep, states, tops, read, done = self.sweep, self.sweep.layout.states, [], 0, 0
        table, branch = sweep.table(), sweep.table()
        for origin, stop in zip(origins.tolist(), stops.tolist(), strict=True):
            self._advance(table, read, read := origin + 1)
            branch[:] = table
            for span in sweep.spans(read, stop):
                piece = sweep.piece(span)
                blank = piece._replace(marks=np.full_like(piece.marks, SKIP))
                tops.append(sweep.run(blank, branch, columns=states).tops[max(done - span.start, 0) :].copy())
            done = stop
        return _filtered(np.concatenate(tops), states)

    def _advance(self, table: Floats, first: int, stop: int) -> None:
        for span in self.sweep.spans(first, stop):
            self.sweep.run(self.sweep.piece(span), table, kept=0)

    def outputs(self, means: Floats, covs: Floats) -> tuple[Floats, Floats]:
        """Without their errors, from the states' laws. An average that has no window is NaN."""
        sweep, (states, _, drive, errors, _) = self.sweep, self.sweep.layout
        found, spread = np.empty((len(means), errors - drive)), np.empty((len(means), *(errors - drive,) * 2))
        order = np.arange(states)  # a twin changes places with its state
        order[self.own], order[: len(self.own)] = np.arange(len(self.own)), self.own
        for span in sweep.spans():
            design, now = sweep.design(span)[0], sweep.known(span)[0][:, 1, 0]
            views = design[:, :, order]
            terms = np.where(views != 0, views * means[span, None], 0.0)
            found[span] = terms.sum(axis=2) + (design[:, :, states:drive] @ now[..., None])[..., 0]
            spread[span] = views @ covs[span] @ views.mT
        found[~sweep.schedule.used & np.isin(np.arange(errors - drive), sweep.model.averaged)] = np.nan
        return found, spread

    def smoothed(self, values: Floats) -> tuple[Floats, Floats]:
        """The means by row, set of values and state, and the covariances.

        The diffuse directions are regressors, as in de Jong's augmented filter. They also get a finite
        variance, which changes nothing, so that no innovation's variance is 0.
        """
        sweep, count, (states, *_, size) = self.sweep, values.shape[2], self.sweep.layout
        sweep.widen_start()
        tracks, schedule = count + len(sweep.flats), sweep.schedule
        marks, table = (
            np.where(schedule.marks == PIN, SEEN, schedule.marks).astype(np.int8),
            sweep.table(count),
        )

        def piece(span: slice) -> Piece:
            return sweep.piece(span)._replace(marks=marks[span], values=np.ascontiguousarray(values[span]))

        # The filter runs twice over each piece, so that only its table at the piece's start is kept.
        spans, tables = list(sweep.spans(tracks=(states + tracks) * size)), []
        for span in spans:
            tables.append(table.copy())
            if span is not spans[-1]:
                sweep.run(piece(span), table, kept=0, driven=count)
        pulls, precision = np.zeros((tracks, size)), np.zeros((size, size))
        found, products = (
            np.empty((len(marks), states + tracks, states)),
            np.empty((len(marks), tracks - count, tracks)),
        )
        for span in reversed(spans):
            table[:], own = tables.pop(), piece(span)
            recorded = sweep.run(own, table, kept=tracks, driven=count, columns=size)
            smooth_back(tuple(sweep.layout), arrays(own), tuple(recorded), pulls, precision)
            variances, misses = recorded.seen[:, :, :1, 0], recorded.seen[:, :, 1:, 0]
            weighted = misses[:, :, count:] / np.where(variances > 0, variances, np.inf)
            found[span], products[span] = recorded.tops[:, :, :states], weighted.mT @ misses
        covs, means, directions = np.split(found, [states, states + count], axis=1)
        if tracks > count:
            _add_diffuse(schedule, np.add.reduceat(products, schedule.edges[:-1]), directions, means, covs)
        return means, covs


def _rows(likelihood: AugmentedLikelihood, theta: Floats, wanted: Times | None) -> tuple[Plan, Rows]:
    plan = likelihood.plan
    if plan.centring:
        plan = Plan(plan.system, plan.data, plan.known)
    rows = Rows.of(plan, theta)
    return plan, rows if wanted is None else rows.at(plan, theta, wanted)


def _averages(
    likelihood: AugmentedLikelihood, theta: Floats, wanted: Times | None, smooth: bool
) -> tuple[Floats, Floats]:
    """The outputs' laws, for which every wanted time needs its own windows."""
    rows = _rows(likelihood, theta, wanted)[1]
    shown, (_, _, steps, _, inputs, _) = np.arange(len(rows.values))[rows.shown], rows.stretch
    asked, deepest = np.isin(np.arange(len(steps)), shown), 1
    for widths in likelihood.model.widths(theta, inputs[1:], 0)[:, 0, 0]:
        found = openings(steps, rows.edges, np.broadcast_to(widths, len(steps)), asked)
        deepest = max(deepest, int(found.depths.max(initial=1)))
    passes, outputs = math.ceil(deepest / OPEN), len(likelihood.spec.outputs)
    means, covs = np.empty((len(shown), outputs)), np.empty((len(shown), outputs, outputs))
    for first in range(passes):
        course, own = Course(likelihood, theta, wanted, shown[first::passes]), slice(first, None, passes)
        means[own], covs[own] = (each[shown[own]] for each in course.outputs(*course.laws(smooth)))
    return means, covs


def _filtered(tops: Floats, states: int) -> tuple[Floats, Floats]:
    """A mean is NaN while a diffuse direction moves it."""
    directions = abs(tops[:, states + 1 :]).max(axis=1, initial=0)
    loose: Flags = directions > CANCELLED * np.maximum(directions, np.roll(directions, 1, axis=0))
    return np.where(loose, np.nan, tops[:, states]), tops[:, :states]


def _add_diffuse(
    schedule: Schedule, products: Floats, directions: Floats, means: Floats, covs: Floats
) -> None:
    """By generalised least squares in each series. Its pins say how many directions the data determine."""
    count, series = means.shape[1], np.arange(len(products)).repeat(np.diff(schedule.edges))
    gram, ranks = (
        products[:, :, count:],
        np.add.reduceat((schedule.marks == PIN).sum(axis=1), schedule.edges[:-1]),
    )
    units = np.sqrt(gram.diagonal(0, 1, 2))[..., None]
    units = np.where(units > 0, units, 1.0)
    sizes, axes = np.linalg.eigh(gram / units / units.mT)
    pinned, axes = np.arange(gram.shape[1])[::-1] < ranks[:, None], axes / units
    root = axes / np.sqrt(np.where(pinned, sizes, np.inf))[:, None]
    means -= (root @ root.mT @ products[:, :, :count]).mT[series] @ directions
    spread = root.mT[series] @ directions
    covs += spread.mT @ spread
    if not pinned.all():
        weights = abs(axes.mT[series] @ directions)
        loose = (weights * ~pinned[series, :, None]).max(axis=1) > LOOSE * weights.max(axis=1)
        means.swapaxes(1, 2)[loose] = np.nan
