"""Long runs of like rows, in a time that hardly grows with their length.

With a comb the filter never settles, since its slowest rates are as slow as the record is long. But a stretch
of rows acts on the state's law through a few matrices, and two stretches join into one by the rule of Särkkä
and García-Fernández's parallel filter. All stretches of one length share their matrices, so a run needs one
join for each doubling. Only the means differ, and those are linear in the data, so they go side by side
through matrix products.

Covariances are measured from the filter's own at the run's start, which keeps every step a true one.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from symssm.families.linear.augmented.jets import Jets
from symssm.families.linear.augmented.schedule import Cuts
from symssm.families.linear.augmented.sweep import Sweep
from symssm.families.linear.augmented.whittle import bands
from symssm.families.linear.kalman import PIN, SEEN
from symssm.families.linear.system import System
from symssm.inference.periodogram import Bands
from symssm.support import threads
from symssm.support.arrays import Floats

SHORTEST = 20_000  # rows, which the general filter gets through in the time that a run takes
HEAD = 2_000  # rows that it takes first, so that no join has to undo a far wider law
BLOCK = 512  # numbers of the data in the shortest stretch that is worked out from the data themselves
LOUDEST = 1e13  # the data's sum of squares over the innovations' variance, beyond which digits would be lost


class Stretch(NamedTuple):
    """Jets. From a mean m before it, the mean after it is move m + shift, and the covariance gains spread.

    Minus twice its log-likelihood is m' precision m - 2 m' pull, and a rest that is summed elsewhere.
    """

    move: Floats
    spread: Floats
    precision: Floats
    shift: Floats  # with a column for each such stretch, or for each number of the data in one
    pull: Floats

    def padded(self, later: bool) -> Stretch:
        """As the earlier or the later half of a stretch, with weights of 0 on the data of the other."""
        count = self.shift.shape[2]
        wider = np.zeros((2, *self.shift.shape[:2], 2 * count - 1))
        wider[..., np.r_[0, np.arange(1, count) + later * (count - 1)]] = self.shift, self.pull
        return self._replace(shift=wider[0], pull=wider[1])

    def taken(self, columns: slice) -> Stretch:
        return self._replace(shift=self.shift[..., columns], pull=self.pull[..., columns])


def runs(cuts: Cuts, system: System) -> list[Run]:
    schedule = cuts.schedule
    if len(cuts.steps) <= SHORTEST or not (system.module.STEADY and cuts.alike and cuts.kinds):
        return []
    kinds = cuts.kinds[1]
    plain = (kinds == np.bincount(kinds).argmax()) & (schedule.marks == SEEN).all(axis=1) & ~schedule.firsts
    for row in np.flatnonzero((schedule.marks == PIN).any(axis=1)).tolist():
        plain[schedule.edges[schedule.edges.searchsorted(row, "right") - 1] : row] = False
    breaks = np.flatnonzero(np.r_[~plain, True])
    long = np.flatnonzero(np.diff(breaks) > SHORTEST).tolist()
    return [Run(cuts, system, int(breaks[i]) + HEAD, int(breaks[i + 1])) for i in long]


class Run:
    def __init__(self, cuts: Cuts, system: System, first: int, stop: int) -> None:
        self.schedule, self.system, module = cuts.schedule, system, system.module
        self.own = system.size - len(cuts.found)  # the states but the windows' integrals
        self.each = module.OUTPUTS + 2 * module.CHANNELS  # numbers of the data for a row
        self.doublings = max(BLOCK // self.each, 1).bit_length() - 1
        self.first, self.stop = first + (stop - first) % 2**self.doublings, stop

    @cached_property
    def data(self) -> tuple[Floats, list[Floats], Floats]:
        """A column for each block, a Gram matrix for each length, and each block's origin of the states.

        A block has 1, and then each row's values and two rows' channels. An output whose level a state sets
        is measured from its first value there, or a record that wanders would cost the Gram matrix digits.
        """
        system, schedule, length = self.system, self.schedule, 1 << self.doublings
        channels = system.channels(system.anywhere, schedule.inputs[self.first : self.stop + 1])
        values = schedule.values[self.first : self.stop]
        blocks = np.column_stack([values, channels[:-1], channels[1:]]).reshape(-1, length, self.each)
        origins = np.zeros((self.own, len(blocks)))
        sees = system.module.SEES[:, : self.own]
        idle = ~system.module.MOVES[: self.own, : self.own].any(axis=0) & (sees.sum(axis=0) == 1)
        for output, levels in enumerate((sees == 1) & idle & ~system.integrated[:, None]):
            if levels.any():
                origins[levels.argmax()] = values[::length, output]
                blocks[:, :, output] -= values[::length, output, None]
        blocks = np.column_stack([np.ones(len(blocks)), blocks.reshape(len(blocks), -1)])
        grams = [blocks.T @ blocks]
        for _ in range(self.doublings):
            grams.insert(0, _halved(grams[0]))
        return blocks.T, grams, origins

    @cached_property
    def periodogram(self) -> Bands:
        return bands(self.schedule.values[self.first : self.stop])

    def across(self, sweep: Sweep, table: Floats, total: Floats) -> int:
        """Moves the filter's table and adds to the log-likelihood's jet. Returns the next row to filter."""
        jets, (states, _, _, errors, size) = sweep.jets, sweep.layout
        own, entries = np.r_[:states, errors:size], table.reshape(-1, jets.size, sweep.width).swapaxes(0, 1)
        cov, mean = entries[:, own][:, :, own], entries[:, size, own, None]
        blocks, (sums, *grams), origins = self.data
        stretch, misses, weight, logdet = self._row(sweep, own, cov)
        if not (abs(misses[0]).T @ abs(weight[0]) @ abs(misses[0]) * abs(sums)).sum() < LOUDEST:
            return self.first
        count = self.stop - self.first
        rest = count * logdet + _inner(jets, misses @ sums, jets.matmul(weight, misses))
        for level, gram in enumerate(grams, 1):
            halves = stretch.padded(False), stretch.padded(True)
            stretch = _joined(jets, *halves, rest, count >> level, gram)
        stretch = stretch._replace(shift=_applied(stretch.shift, blocks), pull=_applied(stretch.pull, blocks))
        stretch.shift[0, : self.own] -= np.diff(origins, append=0)
        mean[0, : self.own, 0] -= origins[:, 0]
        odd = []  # the last stretch of each length, if it has no partner
        while (count := stretch.shift.shape[2]) > 1:
            threads.stop_if_abandoned()
            odd += [stretch.taken(slice(-1, None))] * (count % 2)
            halves = stretch.taken(slice(0, count - 1, 2)), stretch.taken(slice(1, None, 2))
            stretch = _joined(jets, *halves, rest, count // 2)
        whole = Stretch(0 * cov, 0 * cov, 0 * cov, mean, 0 * mean)
        for later in stretch, *reversed(odd):
            whole = _joined(jets, whole, later, rest, 1)
        total -= rest / 2
        entries[:, own[:, None], own], entries[:, size, own] = cov + whole.spread, whole.shift[..., 0]
        return self.stop

    def _row(self, sweep: Sweep, own: np.ndarray, cov: Floats) -> tuple[Stretch, Floats, Floats, Floats]:
        """One row's stretch, its innovations from a mean of 0, their precision, and its log-determinant."""
        jets, (states, _, drive, errors, _) = sweep.jets, sweep.layout
        rows, times, eye = slice(self.first, self.first + 1), jets.matmul, jets.constant(np.eye(len(own)))
        change, noise, push = sweep.dense(self.first)
        design, (held, now) = sweep.design(rows)[:, 0], self._drives(sweep)
        move, view = eye + change, design[:, :, own]
        ahead = times(times(move, cov), move.mT) + noise
        push = push @ held
        innovations = (
            jets.constant(np.eye(errors - drive, 1 + self.each, 1))
            - design[:, :, states:drive] @ now
            - times(view, push)
        )
        ties = times(view, ahead)
        weight, logdet = jets.inverse(times(ties, view.mT) + jets.of(sweep.found.errors))
        gain, seen = times(ties.mT, weight), times(view, move)
        weighted = times(seen.mT, weight)
        spread = ahead - times(gain, ties) - cov
        means = push + times(gain, innovations), times(weighted, innovations)
        return (
            Stretch(move - times(gain, seen), spread, times(weighted, seen), *means),
            innovations,
            weight,
            logdet,
        )

    def _drives(self, sweep: Sweep) -> tuple[Floats, Floats]:
        """The drive at the start and at the end of a step, as weights on a row's numbers."""
        module = self.system.module
        one, _, before, now = np.split(np.eye(1 + self.each), np.cumsum([1, module.OUTPUTS, module.CHANNELS]))
        held = np.where(self.schedule.lagged & ~np.array(module.TIMED, dtype=bool)[:, None], now, before)
        slopes = [(now - held) / self.schedule.steps[self.first]] * module.LINEAR_HOLD
        return np.vstack([one, held, *slopes]), np.vstack([one, now, *slopes])


def _joined(
    jets: Jets, first: Stretch, second: Stretch, rest: Floats, count: int, gram: Floats | None = None
) -> Stretch:
    """Of `count` pairs, which add to the `rest`. With a Gram matrix, the columns are weights on the data."""
    times = jets.matmul
    damping, logdet = jets.inverse(
        jets.constant(np.eye(first.move.shape[1])) + times(first.spread, second.precision)
    )
    spread = times(damping, first.spread)
    precision, moved = times(second.precision, damping), times(damping, first.move)
    miss = second.pull - times(second.precision, first.shift)
    update = times(spread, miss)
    pairs = (first.shift, second.pull + miss), (update, miss)
    rest += count * logdet - sum(_inner(jets, x if gram is None else _applied(x, gram), y) for x, y in pairs)
    spread = times(times(second.move, spread), second.move.mT) + second.spread
    precision = times(times(first.move.mT, precision), first.move) + first.precision
    return Stretch(
        times(second.move, moved),
        (spread + spread.mT) / 2,
        (precision + precision.mT) / 2,
        times(second.move, first.shift + update) + second.shift,
        times(moved.mT, miss) + first.pull,
    )


def _inner(jets: Jets, left: Floats, right: Floats) -> Floats:
    """The sum of the products of all entries."""
    products = left.reshape(jets.size, -1) @ right.reshape(jets.size, -1).T
    return np.bincount(jets.terms[:, 0], products[jets.terms[:, 1], jets.terms[:, 2]]).astype(float)


def _applied(jets: Floats, matrix: Floats) -> Floats:
    return (jets.reshape(-1, len(matrix)) @ matrix).reshape(*jets.shape[:2], -1)


def _halved(gram: Floats) -> Floats:
    """The Gram matrix of stretches that are half as long."""
    count = len(gram) // 2
    halves = np.r_[: count + 1], np.r_[0, count + 1 : len(gram)]
    return np.add(*(gram[np.ix_(half, half)] for half in halves))
