"""Each row's outputs given the data up to an earlier row, for all rows in one pass.

The filter moves the state's mean by g z at each reading, for a gain g and a standardised innovation z. The
moves since the earlier row are independent of what was known then. Carried on to the present row, their sum
is what the prediction lacks of the filtered mean, and their variance is what it has beyond the filtered one.
Nothing is inverted and no variance is subtracted, so any horizon keeps its digits.
"""

import numpy as np

from symssm.compiled.kernel import helper, kernel
from symssm.data.states import seen
from symssm.data.times import Laws
from symssm.families.linear.kalman import DIFFUSE, FIRST, PIN, RESTART, SEEN, SKIP
from symssm.families.linear.plan import Plan, Stretch
from symssm.families.linear.recording import FilterOutput, Rows, blank_undetermined, level_before, record
from symssm.support.arrays import Flags, Floats, Integers

CANCELLED = 1e-12  # the share of a diffuse variance that is left by rounding, where its terms cancel


def predictions(plan: Plan, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
    system, data = plan.system, plan.data
    summed = system.integrated & np.array(data.increments)
    rows, origins = _with_blank_increments(Rows.of(plan, theta), summed, origins)
    rows, filtered = record(plan, rows, theta)
    found, stretch, shown, size = system.coefficients(theta, 0), rows.stretch, rows.shown, system.size
    filtered.moves[:, :, system.integrates[summed]] = 0  # each increment starts from 0

    moved, added = sums_since(origins, filtered.moves, *_updates(filtered, stretch))
    blank_undetermined(filtered, stretch)
    for output in np.flatnonzero(system.integrated).tolist():
        known = np.nan_to_num(rows.values[:, output]) if summed[output] else level_before(plan, rows, output)
        filtered.means[:, system.integrates[output]] += known
    means, design = (filtered.means - moved)[shown], found.design[:, :, 0, 0]
    if plan.centring:
        path, totals = plan.centring.path(found), system.integrates[summed]
        path[:, totals] = np.diff(path[:, totals], axis=0, prepend=0)
        means += path

    offsets, errors = (design[:, size], rows.channels[shown], design[:, size + 1 :]), np.empty(0)
    means, covs = seen(Laws(means, (filtered.covs + added)[shown], design[:, :size], offsets, errors))
    if len(filtered.flats):
        means[_undetermined(filtered, stretch, origins, design[:, :size])[shown]] = np.nan
    return means, covs + system.errors(theta, data.inputs)


def _with_blank_increments(rows: Rows, summed: Flags, origins: Integers) -> tuple[Rows, Integers]:
    """The filter forgets a missing increment at once, so a blank row at the same time shows it first.

    The origins come back for the new rows, with the row before a series in place of -1.
    """
    old, own = rows.stretch, np.arange(len(origins))
    origins = np.maximum(origins, np.repeat(rows.edges[:-1] - 1, np.diff(rows.edges)))
    lost = (old.marks[:, summed] == RESTART).any(axis=1) & (old.phases & FIRST == 0)
    if not len(at := np.flatnonzero(lost)):
        return rows, origins
    moved, source = np.append(own + lost.cumsum(), -1), np.insert(own, at, at)
    stretch = old._replace(
        values=np.insert(old.values, at, np.nan, axis=0),
        marks=np.insert(old.marks, at, SKIP, axis=0),
        steps=np.insert(old.steps * ~lost, at, old.steps[at]),
        phases=np.insert(old.phases, at, 0),
        inputs=old.inputs[np.append(0, source + 1)],
    )
    values, edges = np.insert(rows.values, at, np.nan, axis=0), rows.edges + at.searchsorted(rows.edges)
    grown = Rows(stretch, rows.channels[source], values, edges, moved[:-1] - lost)
    return grown, moved[origins[source]]


def _updates(filtered: FilterOutput, stretch: Stretch) -> tuple[Floats, Floats]:
    """By row and output: the gain on each state, and the standardised innovation. Both are 0 if unseen."""
    size, used = filtered.means.shape[1], stretch.marks == SEEN
    weights = 1 / np.sqrt(np.where(used, filtered.variances, np.inf))
    gains = np.where(used[..., None], filtered.seen[:, :, :size], 0) * weights[..., None]
    return gains, np.where(used, filtered.seen[:, :, -1], 0) * weights


def _undetermined(filtered: FilterOutput, stretch: Stretch, origins: Integers, design: Floats) -> Flags:
    """A pin is a move of infinite variance. This finds the outputs that one since the origin has reached."""
    size, diffuse = filtered.means.shape[1], np.flatnonzero(stretch.phases & DIFFUSE)
    slots, outputs = np.nonzero(stretch.marks[diffuse] == PIN)
    gains, own = np.zeros((*stretch.marks.shape, size)), np.arange(len(origins))
    gains[diffuse[slots], outputs] = filtered.flats[slots, outputs, :size, filtered.pivots[slots, outputs]]
    pins = np.append(0, (stretch.marks == PIN).any(axis=1).cumsum())
    reached = np.flatnonzero(pins[own + 1] > pins[origins + 1])
    unknown, stop = np.zeros(stretch.marks.shape, dtype=bool), reached.max(initial=-1) + 1
    spread = sums_since(origins[:stop], filtered.moves, gains[:stop], np.zeros(unknown[:stop].shape))[1]
    found, scale = (np.einsum("ik,tkm,im->ti", f(design), f(spread), f(design)) for f in (np.asarray, abs))
    unknown[:stop] = found > CANCELLED * scale
    return unknown


def sums_since(origins: Integers, moves: Floats, gains: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """For each row, the moves since its origin carried on to it: their sum, and its covariance."""
    count, size = len(origins), gains.shape[2]
    sums = np.zeros((count, size + 1, size))
    _slide(origins.astype(np.int64), moves, gains, errors, sums)
    return sums[:, size], sums[:, :size]


@kernel
def _slide(origins: Integers, moves: Floats, gains: Floats, errors: Floats, sums: Floats) -> None:
    """Sums over a sliding window, as in a queue made of two stacks. Each is a covariance above a mean.

    The window is cut at a `middle` row. One sum is carried forwards from there. The sums from each earlier
    row up to the middle are made in one sweep backwards, whenever the window's start passes the middle.
    """
    size, middle, oldest = gains.shape[2], -2, 0
    onward, leap, work = np.zeros((size + 1, size)), np.zeros((size, size)), np.zeros((size + 1, size))
    earlier, identity, line = np.zeros((1, size + 1, size)), np.eye(size), np.zeros(size)
    for row in range(len(origins)):
        if origins[row] >= middle:
            middle, oldest = row, origins[row]
            earlier = np.zeros((middle - oldest + 1, size + 1, size))
            _multiply(identity, identity, leap, work)
            for back in range(middle, oldest, -1):
                _add(earlier[back - oldest], earlier[back - oldest - 1])
                _add_moves(leap, gains[back], errors[back], earlier[back - oldest - 1], line)
                _multiply(leap, moves[min(back, len(moves) - 1)], leap, work)
            _multiply(identity, identity, leap, work)
            onward.fill(0.0)
        else:
            move = moves[min(row, len(moves) - 1)]
            _multiply(move, leap, leap, work)
            _carry(move, onward, onward, work)
            _add_moves(identity, gains[row], errors[row], onward, line)
        _carry(leap, earlier[origins[row] - oldest], sums[row], work)
        _add(onward, sums[row])


@helper(_nrt=False)
def _add(source: Floats, target: Floats) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] += source[i, j]


@helper(_nrt=False)
def _add_moves(leap: Floats, gains: Floats, errors: Floats, total: Floats, line: Floats) -> None:
    size = len(leap)
    for output in range(len(gains)):
        for i in range(size):
            line[i] = 0.0
            for k in range(size):
                line[i] += leap[i, k] * gains[output, k]
        for i in range(size):
            total[size, i] += line[i] * errors[output]
            for j in range(size):
                total[i, j] += line[i] * line[j]


@helper(_nrt=False)
def _multiply(left: Floats, right: Floats, target: Floats, work: Floats) -> None:
    size = len(left)
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += left[i, k] * right[k, j]
            work[i, j] = total
    for i in range(size):
        for j in range(size):
            target[i, j] = work[i, j]


@helper(_nrt=False)
def _carry(move: Floats, source: Floats, target: Floats, work: Floats) -> None:
    """A covariance and a mean, through a transition."""
    size = len(move)
    for i in range(size + 1):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += source[i, k] * move[j, k]
            work[i, j] = total
    for j in range(size):
        target[size, j] = work[size, j]
        for i in range(j + 1):
            total = 0.0
            for k in range(size):
                total += move[i, k] * work[k, j]
            target[i, j] = target[j, i] = total
