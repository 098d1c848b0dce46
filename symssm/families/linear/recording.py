"""The filter's output on the rows and at other times, and the states' laws that follow from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from symssm.data.times import Laws, Times
from symssm.families.linear.centring import running_totals
from symssm.families.linear.general import GeneralFilter
from symssm.families.linear.kalman import DIFFUSE, FIRST, PIN, RESTART, SKIP
from symssm.families.linear.plan import Plan, Stretch
from symssm.families.linear.smoother import smooth_back
from symssm.families.linear.system import Coefficients, system_of
from symssm.families.linear.transitions import Table
from symssm.spec.description import Start
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError, ModelError


@dataclass(frozen=True)
class Rows:
    stretch: Stretch
    channels: Floats
    values: Floats  # as the plan gives them
    edges: Integers
    shown: Integers | slice  # the rows that were asked for
    law: Floats | None = None  # the filter's covariance beside its mean, if it goes on from earlier rows

    @staticmethod
    def of(plan: Plan, theta: Floats) -> Rows:
        data = plan.data
        stretch = plan.stretch(0, len(data.values))
        return Rows(stretch, plan.system.channels(theta, data.inputs), plan.values, data.edges, slice(None))

    def at(self, plan: Plan, theta: Floats, wanted: Times) -> Rows:
        """With a blank row wherever a wanted time has none. It changes nothing in the law of the data."""
        data, old = plan.data, self.stretch
        new = wanted.rows < 0
        after, series, times = wanted.after[new], wanted.series[new], wanted.times[new]
        early, late = after == data.edges[series], after == data.edges[series + 1]
        if early.any():
            _require_no_start(plan)
        before, following = after - 1 + early, after - late
        offsets = times - data.times[before]
        with np.errstate(all="ignore"):
            shares = np.where(early | late, 0, offsets / (data.times[following] - data.times[before]))
        offsets = np.where(early | late, offsets, shares * old.steps[following])

        opens = np.r_[True, (np.diff(after) != 0) | (np.diff(series) != 0)][: len(after)]
        closes = np.roll(opens, -1) & ~late
        steps = np.where(opens, offsets * ~early, np.diff(offsets, prepend=0))
        rest = old.steps.copy()
        rest[after[closes]] -= offsets[closes]

        module, held = plan.system.module, following if old.lagged else before
        channels, inputs = self.channels[held], data.inputs[held]
        if module.LINEAR_HOLD:
            channels += shares[:, None] * (self.channels[following] - channels)
            inputs += shares[:, None] * (data.inputs[following] - inputs)
        inputs[late] = wanted.inputs[new][late]
        inputs[:, np.array(plan.system.spec.inputs, dtype=str) == "t"] = times[:, None]
        fresh = (late[:, None] | np.array(module.TIMED, dtype=bool)) & plan.system.acting
        channels = np.where(fresh, plan.system.channels(theta, inputs), channels)

        edges = data.edges + np.searchsorted(series, np.arange(len(data.edges)))
        shown = wanted.rows + np.searchsorted(after, wanted.rows, side="right")
        shown[new] = after + np.arange(len(after))
        stretch = old._replace(
            values=np.insert(old.values, after, np.nan, axis=0),
            marks=np.insert(old.marks, after, SKIP, axis=0),
            steps=np.insert(rest, after, steps),
            phases=np.insert(old.phases, after, 0),
            inputs=np.insert(old.inputs, after + 1, inputs, axis=0),
        )
        values = np.insert(self.values, after, np.nan, axis=0)
        return Rows(
            stretch, np.insert(self.channels, after, channels, axis=0), values, edges, shown, self.law
        )

    def opened(self, plan: Plan) -> tuple[Rows, Floats]:
        """Makes an integrated output's first level a pin, so that earlier levels follow from it.

        Also returns the directions in which the start is then diffuse.
        """
        system, (values, kinds, *_) = plan.system, self.stretch
        flat = system.flat.copy()
        for output in np.flatnonzero(plan.levels & ~system.declared):
            first = np.flatnonzero(kinds[:, output] == RESTART)
            values[first, output], kinds[first, output] = 0.0, PIN
            flat[system.integrates[output], system.integrates[output]] = 1
        phases = np.zeros(len(values), dtype=np.int8)
        if flat.any():
            pins = np.flatnonzero(kinds == PIN) // kinds.shape[1]
            counts = np.searchsorted(pins, self.edges)
            stops, whole = self.edges[1:].copy(), np.diff(counts) == flat.sum()
            stops[whole] = pins[counts[1:][whole] - 1] + 1
            lengths = np.column_stack([stops - self.edges[:-1], self.edges[1:] - stops]).ravel()
            phases = np.repeat(np.tile(np.array([DIFFUSE, 0], dtype=np.int8), len(stops)), lengths)
        phases[self.edges[:-1]] |= FIRST
        return replace(self, stretch=self.stretch._replace(phases=phases)), flat


def _require_no_start(plan: Plan) -> None:
    if "normal" in plan.system.kinds or plan.system.module.CHANNELS or any(plan.data.increments):
        raise DataError(
            "A time lies before the first row, where the model's start, its inputs or the sum of "
            "increments begins. Choose later times."
        )


class FilterOutput(NamedTuple):
    """The joint law has the states and then the outputs, last to first, as in the filter."""

    channels: Floats  # given to the filter, since between rows they are not functions of any inputs
    means: Floats  # of the states, given this row and those before it
    covs: Floats
    moves: Floats  # the transition from the row before, or one for all rows
    seen: Floats  # by row and output: its covariances in the joint law, then its error
    flats: Floats  # by diffuse row: the diffuse directions before each output's pin, and after the last
    pivots: Integers  # by diffuse row and output: the direction that a pin removes
    turns: Floats  # by diffuse row: its directions, as combinations of those that the row before left

    @property
    def variances(self) -> Floats:
        """Of the innovations, by row and output."""
        outputs = np.arange(self.seen.shape[1])
        return self.seen[:, outputs, -2 - outputs]


def sampled(plan: Plan, theta: Floats, stretch: Stretch) -> tuple[Coefficients, Table, tuple[Floats, Floats]]:
    """The coefficients, the transitions over a stretch's steps, and the start."""
    found = plan.coefficients(theta, 0)
    table, start = plan.system.sampled(found, plan.usual, max(plan.usual, float(stretch.steps.max())))
    if table is None or start is None:
        raise ModelError("The model has no stationary law to start from at these parameters.")
    return found, table, start


def record(plan: Plan, rows: Rows, theta: Floats) -> tuple[Rows, FilterOutput]:
    rows, flat = rows.opened(plan) if rows.law is None else (rows, plan.system.flat)
    general = GeneralFilter(plan, theta, *sampled(plan, theta, rows.stretch))
    if rows.law is not None:
        general.state[:, :, 0, 0] = rows.law
    even = bool(plan.data.step) and len(rows.values) == len(plan.data.values)
    return rows, recorded(general, rows.stretch, rows.channels, flat, even)


def recorded(
    general: GeneralFilter, stretch: Stretch, channels: Floats, flat: Floats, even: bool
) -> FilterOutput:
    """The filter goes on from its state. If the rows are `even`, one transition is kept."""
    module, count, size = general.plan.system.module, len(stretch.steps), len(flat)
    diffuse = np.count_nonzero(stretch.phases & DIFFUSE)
    filtered = FilterOutput(
        channels,
        np.empty((count, size)),
        np.empty((count, size, size)),
        np.empty((1 if even else count, size, size)),
        np.empty((count, module.OUTPUTS, size + module.OUTPUTS + 1)),
        np.zeros((diffuse, module.OUTPUTS + 1, size + module.OUTPUTS, size)),
        np.zeros((diffuse, module.OUTPUTS), dtype=np.int64),
        np.zeros((diffuse, size, size)),
    )
    sums = np.zeros((1, 1, 1, 1)), np.zeros((1, 1, module.P + 1, module.P + 1)), tuple(filtered)
    general.across(stretch, sums, 0.0, flat)
    return filtered


class Recording(NamedTuple):
    """The filter's pass over the rows and the wanted times."""

    plan: Plan  # with the twins
    twins: dict[int, int]  # by output: the state that holds its level
    theta: Floats
    wanted: Times | None
    rows: Rows
    filtered: FilterOutput

    @staticmethod
    def of(plan: Plan, theta: Floats, wanted: Times | None) -> Recording:
        plan, twins = with_twins(plan)
        rows = Rows.of(plan, theta)
        rows, filtered = record(plan, rows if wanted is None else rows.at(plan, theta, wanted), theta)
        return Recording(plan, twins, theta, wanted, rows, filtered)

    def laws(self, smooth: bool) -> Laws:
        """It overwrites the filter's means and covariances."""
        plan, rows, filtered = self.plan, self.rows, self.filtered
        system, means, covs = plan.system, filtered.means, filtered.covs
        found, size = system.coefficients(self.theta, 0), system.size - len(self.twins)
        design = found.design[:, :, 0, 0]
        if smooth:
            smooth_back(filtered, rows.stretch, design, system.integrates)
        else:
            blank_undetermined(filtered, rows.stretch)
        for output in np.flatnonzero(system.integrated).tolist():
            means[:, system.integrates[output]] += level_before(plan, rows, output)
        for lost, state, twin in self.lost_levels():
            means[lost, state] = means[lost, twin]
            covs[lost, state] = covs[lost, twin]
            covs[lost, :, state] = covs[lost, :, twin]
        means = means[rows.shown, :size]
        if plan.centring:
            means += plan.centring.path(found, self.wanted)

        errors = found.errors[None, :, :, 0, 0]
        if self.wanted is not None:
            errors = system.errors(self.theta, self.wanted.inputs)
        offsets = design[:, system.size], filtered.channels[rows.shown], design[:, system.size + 1 :]
        return Laws(means, covs[rows.shown, :size, :size], design[:, :size], offsets, errors)

    def lost_levels(self) -> Iterator[tuple[Flags, int, int]]:
        """The rows on which an integrated output's level must be read from its twin, and those two states."""
        system, rows = self.plan.system, self.rows
        for output, twin in self.twins.items():
            state, missing = system.integrates[output], rows.stretch.marks[:, output] == RESTART
            lost = running_totals(1.0 * missing, rows.edges) > (system.kinds[state] != "normal")
            yield lost | (rows.law is not None), state, twin


def blank_undetermined(filtered: FilterOutput, stretch: Stretch) -> None:
    """Sets to NaN the filtered means of states that are still diffuse."""
    rows, means = np.flatnonzero(stretch.phases & DIFFUSE), filtered.means
    means[rows] = np.where(filtered.flats[:, -1, : means.shape[1]].any(axis=2), np.nan, means[rows])


def with_twins(plan: Plan) -> tuple[Plan, dict[int, int]]:
    """After a missing increment the level is uncertain. A twin state that never restarts holds it."""
    system, data, spec = plan.system, plan.data, plan.system.spec
    twins: dict[int, int] = {}
    for output, state in enumerate(system.integrates.tolist()):
        if state < 0 or not data.increments[output]:
            continue
        if system.kinds[state] == "normal" or np.isnan(data.values[:, output]).sum() >= len(data.edges):
            name = spec.states[state].name
            twin = "_".join([name, "level", spec.key])
            given = (each for each in spec.starts if each.state == name and each.kind == "normal")
            start = replace(next(given, Start(name, "normal")), state=twin)
            twins[output] = len(spec.states)
            spec = replace(
                spec,
                states=(*spec.states, replace(spec.states[state], name=twin)),
                starts=(*spec.starts, start),
            )
    if twins:
        plan = Plan(system_of(spec, system.fixed, system.freed), data, plan.known)
    return plan, twins


def level_before(plan: Plan, rows: Rows, output: int) -> Floats:
    """The filter holds an integrated output's change since it was last seen. This is what came before."""
    given, declared = rows.values[:, output], plan.system.kinds[plan.system.integrates[output]] == "normal"
    if plan.levels[output]:
        return _last_seen(given, rows.edges, not declared)
    return running_totals(np.nan_to_num(given), rows.edges)


def _last_seen(levels: Floats, edges: Integers, borrow: bool) -> Floats:
    """The latest level in each row's series. Before the first it is 0, or that first level if borrowed."""
    seen = np.flatnonzero(levels == levels)
    if len(seen) == len(levels):
        return levels
    latest = np.searchsorted(seen, np.arange(len(levels)), side="right") - 1
    first = np.repeat(np.searchsorted(seen, edges[:-1]), np.diff(edges))
    return np.where((latest >= first) | borrow, np.append(levels[seen], 0)[np.maximum(latest, first)], 0)
