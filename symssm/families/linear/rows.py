"""The data's rows as the recording filter takes them, with further rows at any other times."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from symssm.data.times import Times
from symssm.families.linear import marks
from symssm.families.linear.plan import Plan, Stretch
from symssm.support.arrays import Floats, Integers, frozen
from symssm.support.errors import DataError


@dataclass(frozen=True)
class Rows:
    stretch: Stretch
    channels: Floats
    values: Floats  # as the plan gives them
    edges: Integers
    shown: Integers | slice  # the rows that were asked for

    @staticmethod
    def of(plan: Plan, theta: Floats) -> Rows:
        data = plan.data
        stretch = plan.stretch(0, len(data.values))
        return Rows(stretch, _channels(plan, theta, data.inputs), plan.values, data.edges, slice(None))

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
        channels = np.where(fresh, _channels(plan, theta, inputs), channels)

        edges = data.edges + np.searchsorted(series, np.arange(len(data.edges)))
        shown = wanted.rows + np.searchsorted(after, wanted.rows, side="right")
        shown[new] = after + np.arange(len(after))
        stretch = old._replace(
            values=np.insert(old.values, after, np.nan, axis=0),
            marks=np.insert(old.marks, after, marks.SKIP, axis=0),
            steps=np.insert(rest, after, steps),
            inputs=np.insert(old.inputs, after + 1, inputs, axis=0),
        )
        values = np.insert(self.values, after, np.nan, axis=0)
        return Rows(stretch, np.insert(self.channels, after, channels, axis=0), values, edges, shown)

    def opened(self, plan: Plan) -> tuple[Rows, Floats]:
        """Makes an integrated output's first level a pin, so that earlier levels follow from it.

        Also returns the directions in which the start is then diffuse.
        """
        system, (values, kinds, *_) = plan.system, self.stretch
        flat = system.flat.copy()
        for output in np.flatnonzero(plan.levels & ~system.declared):
            first = np.flatnonzero(kinds[:, output] == marks.RESTART)
            values[first, output], kinds[first, output] = 0.0, marks.PIN
            flat[system.integrates[output], system.integrates[output]] = 1
        phases = np.zeros(len(values), dtype=np.int8)
        if flat.any():
            pins = np.flatnonzero(kinds == marks.PIN) // kinds.shape[1]
            counts = np.searchsorted(pins, self.edges)
            stops, whole = self.edges[1:].copy(), np.diff(counts) == flat.sum()
            stops[whole] = pins[counts[1:][whole] - 1] + 1
            lengths = np.column_stack([stops - self.edges[:-1], self.edges[1:] - stops]).ravel()
            phases = np.repeat(np.tile(np.array([marks.DIFFUSE, 0], dtype=np.int8), len(stops)), lengths)
        phases[self.edges[:-1]] |= marks.FIRST
        return replace(self, stretch=self.stretch._replace(phases=phases)), flat


def _channels(plan: Plan, theta: Floats, inputs: Floats) -> Floats:
    module = plan.system.module
    return module.channel_values(theta, frozen(inputs)) if module.CHANNELS else np.empty((len(inputs), 0))


def _require_no_start(plan: Plan) -> None:
    if "normal" in plan.system.kinds or plan.system.module.CHANNELS or any(plan.data.increments):
        raise DataError(
            "A time lies before the first row, where the model's start, its inputs or the sum of "
            "increments begins. Choose later times."
        )
