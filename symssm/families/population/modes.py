"""The modes of each series' effects given its data, in the standard normal coordinates z of their laws."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from symssm.families.population.joint import Joint
from symssm.families.population.rules import spread
from symssm.support.arrays import Floats, Integers

REACH = 1.3  # of the scan, relative to the effects' own spread, since some series are extreme
STRIDE = 2.0  # the longest first step. Each success doubles it.
CLOSE = 0.02  # a decrement after which one more step will do, as the nodes are then centred anew
ROUGHLY_CLOSE = 1.0
MOST_STEPS = 60
APART = 9.0  # the squared distance in posterior sds from which two modes are distinct
PROMISING = 30.0  # a point of the scan so far below the mode may still lead to another
FLANK = 0.01  # and further, by this share of its squared distance, as it may lie on a sharp mode's flank
NEGLIGIBLE = 12.0  # the log of the ratio of two modes' masses, from which the lesser is left out


class Modes(NamedTuple):
    """A row for each mode. A series may have two."""

    series: Integers
    places: Floats
    heights: Floats  # -inf if no effects allow the series' data
    precisions: Floats

    def taken(self, rows: Any) -> Modes:
        return Modes(*(each[rows] for each in self))

    def distances(self, places: Floats) -> Floats:
        """Squared, in posterior sds, of places by row, effect and node."""
        offsets = places - self.places[..., None]
        return np.asarray(np.einsum("sjk,sjk->sk", self.precisions @ offsets, offsets))

    @property
    def masses(self) -> Floats:
        """Their logs by Laplace's approximation, up to a constant."""
        return np.asarray(self.heights - np.linalg.slogdet(self.precisions)[1] / 2)


def followed(joint: Joint, series: Integers, guess: Floats, rough: bool) -> Modes:
    """From the modes at other parameters, or from any other guess."""
    return _climbed(
        joint, series, np.where(np.isfinite(guess), guess, 0.0), ROUGHLY_CLOSE if rough else CLOSE
    )


def searched(joint: Joint, series: Integers, count: int, rough: bool) -> Modes:
    """From the best of a scan of `count` places.

    Unless it is `rough`, a second search begins from the best place that the first mode does not account for.
    """
    size = len(joint.laws.means)
    places = np.zeros((len(series), size, count))
    places[..., 2:] = REACH * spread(size, count - 2).nodes
    logs, rows = joint.log(series, places.swapaxes(0, 1)).value, np.arange(len(series))
    first = followed(joint, series, places[rows, :, logs.argmax(axis=1)], rough)
    if rough:
        return first
    falls, distances = first.heights[:, None] - logs, first.distances(places)
    falls = np.where((distances > 2 * APART) & (falls < distances / 4), falls - FLANK * distances, np.inf)
    if not len(rows := np.flatnonzero(falls.min(axis=1) < PROMISING)):
        return first
    second, own = (
        _climbed(joint, series[rows], places[rows, :, falls[rows].argmin(axis=1)]),
        first.taken(rows),
    )
    apart = np.minimum(own.distances(second.places[..., None]), second.distances(own.places[..., None]))[:, 0]
    lead = np.where(apart > APART, second.masses - own.masses, -np.inf)
    kept = np.append(
        np.isin(np.arange(len(series)), rows[lead > NEGLIGIBLE], invert=True), lead > -NEGLIGIBLE
    )
    return Modes._make(map(np.concatenate, zip(first, second, strict=True))).taken(kept)


def _climbed(joint: Joint, series: Integers, z: Floats, close: float = CLOSE) -> Modes:
    """Fisher scoring within a trust region, for all of the series at once."""
    heights, gradients, precisions = joint.scoring(series, z)
    strides, active = np.full(len(z), STRIDE), np.flatnonzero(heights > -np.inf)
    for _ in range(MOST_STEPS):
        steps = np.linalg.solve(precisions[active], gradients[active, :, None])[..., 0]
        lengths = np.sqrt(np.vecdot(steps, steps))
        shares = np.minimum(strides[active] / lengths, 1.0)
        onward = np.vecdot(steps, gradients[active]) * shares**2 > close
        trials = z[active] + steps * shares[:, None]
        z[active[~onward]] = trials[~onward]
        if not len(active := active[onward]):
            break
        trials, lengths = trials[onward], (lengths * shares)[onward]
        found = joint.scoring(series[active], trials)
        gains = found[0] > heights[active]
        strides[active] = np.where(gains, np.maximum(strides[active], 2 * lengths), lengths / 3)
        for kept, new in zip((z, heights, gradients, precisions), (trials, *found), strict=True):
            kept[active[gains]] = new[gains]
    return Modes(series, z, heights, precisions)
