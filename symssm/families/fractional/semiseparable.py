"""The algebra of a noise's covariance T over steps of any lengths, in linear time.

The noise's rate is white noise plus a comb of Ornstein-Uhlenbeck processes, so T is semiseparable:

    T[j, i] = Σ entry[j] pole[j - 1] ... pole[i + 1] exit[i]    for j > i, summed over the comb.

Its Cholesky factor has the same form, and is found by a Kalman filter with a state for each rate. A step's
coefficients depend only on its length. They are tabulated, at the lengths themselves if those are few.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from symssm.compiled.kernel import helper, kernel
from symssm.compiled.lanes import WIDTH, filled, total, vectors
from symssm.families.fractional.covariance import (
    DIRECTIONS,
    aligned,
    directional_jet,
    step_table,
)
from symssm.support import threads
from symssm.support.arrays import Floats, Integers
from symssm.support.comb import Comb

_ACCURACY = 2e-6  # of the noise's spectrum, as a share
_QUICKEST = 0.05  # time constant that the comb covers, in steps. Rows show nothing of a quicker one.
_POINTS, _SPACING = 8, 0.125  # of Lagrange's interpolation in log length, which is then right to 1e-10
_CHUNK = 2**14  # steps in one call of a kernel, since Ctrl-C waits for it to end

# What a step is to the filter. A branch of drawn steps leaves the seen ones, which then go on without it.
SEEN, BRANCH, DRAWN = range(3)

# The rows of a step's table. Those of two derivatives in one direction follow, as exits and entries again.
_POLE, _VARIANCE, _EXIT, _ENTRY = range(4)

_Steps = tuple[Floats, Integers, Floats, Floats]  # the rates; each step's first node, weights and gap
_Factor = tuple[Integers, Floats, Floats]  # each step's kind, gain and sd


class Timeline:
    """Steps in order, in units of a typical one. A gap is time before a step that no step covers.

    An infinite gap begins a new series.
    """

    def __init__(
        self, lengths: Floats, gaps: Floats, kinds: Integers | None = None, margin: float = 1
    ) -> None:
        """The comb reaches `margin` times further each way than it must, and is that much more accurate."""
        self.unit = float(np.exp(np.log(lengths).mean()))
        lengths, self.gaps = lengths / self.unit, gaps / self.unit
        self.kinds = np.full(len(lengths), SEEN) if kinds is None else kinds
        comb = Comb.covering(
            min(lengths.min(), _QUICKEST) / margin, self._span(lengths) * margin, _ACCURACY / margin
        )
        self._comb = replace(comb, last=comb.last + -len(comb.rates) % WIDTH)  # it fills whole vectors
        self.rates = self._comb.rates
        self.nodes, self.firsts, self.weights = _interpolation(lengths)

    @staticmethod
    def drawn(lengths: Floats, firsts: Integers | int = 0) -> "Timeline":
        """Of independent series that begin at these steps, with none seen."""
        kinds = np.full(len(lengths), DRAWN)
        kinds[firsts] = BRANCH
        return Timeline(lengths, np.where(kinds == BRANCH, np.inf, 0.0), kinds)

    def __len__(self) -> int:
        return len(self.gaps)

    def table(self, hurst: float, decay: float, nugget: float = 0.0) -> Floats:
        return step_table(self.nodes, self._comb, hurst, decay, nugget)

    def chunks(self) -> Iterator[tuple[slice, _Steps]]:
        """Spans of steps, each with what `_fetch` needs to know of them."""
        for start in range(0, len(self), _CHUNK):
            threads.stop_if_abandoned()
            span = slice(start, start + _CHUNK)
            yield span, (self.rates, self.firsts[span], self.weights[span], self.gaps[span])

    def means(self, hurst: float, rate: float, seen: Floats) -> Floats:
        """Of the branches' noise, given the noise of the steps that are seen before each."""
        values = np.zeros((1, len(self)))
        values[0, self.kinds == SEEN] = seen
        table, memory = self._values(hurst, rate), _zeros(2, 1, len(self.rates))
        for span, steps, factor in self._factors(table, False):
            sweep(table, steps, *factor, memory, _zeros(4, len(self.rates)), values[:, span].reshape(1, -1))
        return values[0, self.kinds != SEEN]

    def deviations(self, hurst: float, rate: float, normals: Floats) -> Floats:
        """Draws of the branches' noise less those means, from a row of standard normals for each."""
        table, memory = self._values(hurst, rate), _zeros(2, len(normals), len(self.rates))
        out = np.empty(normals.shape)
        for span, steps, factor in self._branches(table, True):
            own = normals[:, span].copy()
            sweep(table, steps, *factor, memory, _zeros(4, len(self.rates)), own)
            out[:, span] = own * self.unit**hurst
        return out

    def covariances(self, hurst: float, rate: float, carries: Floats, loadings: Floats) -> Floats:
        """Of the states x[t] = carries[t] x[t - 1] + loadings[t] noise[t] along each branch, from x = 0."""
        table, size, loadings = self._values(hurst, rate), carries.shape[1], loadings * self.unit**hurst
        out, links = np.zeros((len(carries) + 1, size, size)), np.zeros((2, size, len(self.rates) + 1))
        for span, steps, factor in self._branches(table, False):
            given = np.ascontiguousarray(carries[span]), np.ascontiguousarray(loadings[span])
            propagate(table, steps, *factor, *given, links, _zeros(4, len(self.rates)), out[span.start :])
        return out[1:]

    def _values(self, hurst: float, rate: float) -> Floats:
        return _values(self.table(hurst, rate * self.unit))

    def _factors(self, table: Floats, drawing: bool) -> Iterator[tuple[slice, _Steps, _Factor]]:
        """No gains are kept beyond their chunk, so any length will do."""
        size = len(self.rates)
        explained, work = _zeros(2, size, size), _zeros(6, size)
        for span, steps in self.chunks():
            factor = self.kinds[span], aligned(len(steps[1]), size), np.empty(len(steps[1]))
            factorise(table, steps, *factor, drawing, explained, work)
            yield span, steps, factor

    def _branches(self, table: Floats, drawing: bool) -> Iterator[tuple[slice, _Steps, _Factor]]:
        """The same without the steps that are seen."""
        done = 0
        for _, (rates, firsts, weights, gaps), (kinds, gains, spreads) in self._factors(table, drawing):
            if len(own := np.flatnonzero(kinds != SEEN)):
                span, done = slice(done, done + len(own)), done + len(own)
                yield (
                    span,
                    (rates, firsts[own], weights[own], gaps[own]),
                    (kinds[own], gains[own], spreads[own]),
                )

    def _span(self, lengths: Floats) -> float:
        """At least the length of the longest series, with its branches."""
        series, seen = np.isinf(self.gaps), self.kinds == SEEN
        trunks = np.bincount(series.cumsum(), (lengths + np.where(series, 0, self.gaps)) * seen)
        branches = np.bincount((series | (self.kinds == BRANCH)).cumsum(), lengths * ~seen)
        return float(trunks.max() + branches.max())


class Semiseparable:
    """The covariance of a timeline's steps, with the methods of a Toeplitz one."""

    def __init__(self, timeline: Timeline, hurst: float, decay: float = 0.0, nugget: float = 0.0) -> None:
        self._timeline, self._jets = timeline, timeline.table(hurst, decay, nugget)
        self._table, self._size = _values(self._jets), len(timeline.rates)
        self._log_determinants: dict[tuple[bool, bool], Floats] = {}

    def spreads(self) -> Floats:
        """The sd of each value given those before it. NaN if rounding has left T indefinite."""
        return self._factor[1]

    def whiten(self, rows: Floats) -> Floats:
        """Each value's standardised error of prediction from its own series' past."""
        out, (gains, spreads) = np.array(rows, dtype=float, order="C", ndmin=2), self._factor
        memory, work = _zeros(2, len(out), self._size), _zeros(4, self._size)
        for span, steps in self._timeline.chunks():
            own, kinds = np.ascontiguousarray(out[:, span]), self._timeline.kinds[span]
            sweep(self._table, steps, kinds, gains[span], spreads[span], memory, work, own)
            out[:, span] = own
        return out.reshape(rows.shape)

    def solve(self, white: Floats) -> Floats:
        """T⁻¹ values, from the whitened values."""
        out, (gains, spreads) = np.array(white, dtype=float, order="C", ndmin=2), self._factor
        memory, work = _zeros(len(out), self._size), _zeros(4, self._size)
        for span, steps in reversed(list(self._timeline.chunks())):
            own = np.ascontiguousarray(out[:, span])
            sweep_back(self._table, steps, gains[span], spreads[span], memory, work, own)
            out[:, span] = own
        return out.reshape(white.shape)

    def times(self, values: Floats) -> Floats:
        """T values. T is linear in the exits and the variances, so it is its own derivative in their size."""
        table = _zeros(len(self._table), 8, self._size)
        table[:, :4] = self._table.reshape(len(table), 4, -1)
        table[:, _VARIANCE, 1], table[:, _EXIT + 2] = table[:, _VARIANCE, 0], table[:, _EXIT]
        return np.array([self._multiplied(table.reshape(len(table), -1), row)[0] for row in values])

    def products(self, values: Floats) -> tuple[Floats, Floats]:
        """Each first derivative of T times the values, and the jet of values' T values."""
        moved, forms = zip(*(self._multiplied(table, values) for table in self._directions), strict=True)
        return np.array(moved[:2]), directional_jet(forms[0][0], lambda i: forms[i][1:], True, True)

    def log_determinant(self, in_hurst: bool, in_decay: bool) -> Floats:
        """Its jet, with only the derivatives that are asked for."""
        if (in_hurst, in_decay) not in self._log_determinants:
            found = directional_jet(2 * np.log(self.spreads()).sum(), self._along, in_hurst, in_decay)
            self._log_determinants[in_hurst, in_decay] = found
        return self._log_determinants[in_hurst, in_decay]

    @cached_property
    def _factor(self) -> tuple[Floats, Floats]:
        gains, spreads = aligned(len(self._timeline), self._size), np.empty(len(self._timeline))
        explained, work = _zeros(2, self._size, self._size), _zeros(6, self._size)
        for span, steps in self._timeline.chunks():
            kinds = self._timeline.kinds[span]
            factorise(self._table, steps, kinds, gains[span], spreads[span], False, explained, work)
        return gains, spreads

    @cached_property
    def _directions(self) -> Floats:
        """A table for each of `DIRECTIONS`."""
        count = len(self._table)
        tables, mixed = _zeros(3, count, 8, self._size), np.tensordot(DIRECTIONS, self._jets, 1)
        tables[:, :, _POLE] = self._jets[0, :, _POLE]
        tables[:, :, _VARIANCE, :3] = mixed[..., _VARIANCE, 0].swapaxes(1, 2)
        tables[:, :, _EXIT:] = mixed[..., _EXIT:, :].swapaxes(1, 2).reshape(3, count, 6, -1)
        return tables.reshape(3, count, -1)

    def _along(self, direction: int) -> Floats:
        """Two derivatives of the log-determinant."""
        explained, work, out = _zeros(3 * self._size, self._size), _zeros(14, self._size), np.zeros(2)
        for _, steps in self._timeline.chunks():
            differentiate(self._directions[direction], steps, explained, work, out)
        return out

    def _multiplied(self, table: Floats, values: Floats) -> tuple[Floats, Floats]:
        out, form, chunks = np.zeros(len(values)), np.zeros(3), list(self._timeline.chunks())
        for backwards in False, True:
            work = _zeros(11, self._size)
            for span, steps in chunks[:: -1 if backwards else 1]:
                multiply(table, steps, values[span].copy(), backwards, work, out[span], form)
        return out, form


def _interpolation(lengths: Floats) -> tuple[Floats, Integers, Floats]:
    """The lengths to tabulate, and for each step its first node and the weights of those from there on."""
    places = np.log(lengths / lengths.min()) / _SPACING
    count = int(places.max()) + _POINTS
    distinct, which = np.unique(lengths, return_inverse=True)
    if len(distinct) <= count:
        return distinct, which, np.ones((len(lengths), 1))
    firsts, offsets = places.astype(np.int64), np.arange(_POINTS) - (_POINTS // 2 - 1)
    weights = np.empty((len(lengths), _POINTS))
    for k, own in enumerate(offsets):
        others = np.delete(offsets, k)
        weights[:, k] = np.polyval(np.poly(others) / np.prod(own - others), places - firsts)
    return lengths.min() * np.exp(_SPACING * (np.arange(count) + offsets[0])), firsts, weights


def _values(jets: Floats) -> Floats:
    """A table without derivatives, with a row for each node."""
    table = aligned(jets.shape[1], jets[0, 0].size)
    table[:] = jets[0].reshape(table.shape)
    return table


def _zeros(*shape: int) -> Floats:
    out = aligned(*shape)
    out.fill(0)
    return out


@helper(_nrt=False)
def _fetch(table: Floats, steps: _Steps, t: int, work: Floats) -> None:
    """Put step t's coefficients in the first rows of `work`. What enters has decayed over the gap."""
    rates, firsts, weights, gaps = steps
    nodes, out, count = vectors(table), vectors(work), len(rates) // WIDTH
    rows = table.shape[1] // len(rates)
    for row in range(rows):
        for i in range(count):
            mixed = filled(0.0)
            for k in range(weights.shape[1]):
                mixed += weights[t, k] * nodes[firsts[t] + k, row * count + i]
            out[row, i] = mixed
    if gaps[t] > 0:
        for m in range(len(rates)):
            kept = math.exp(-rates[m] * gaps[t]) if gaps[t] < math.inf else 0.0
            work[_POLE, m] *= kept
            for row in range(_ENTRY, rows, 2):
                work[row, m] *= kept


@kernel(_nrt=False)
def factorise(
    table: Floats,
    steps: _Steps,
    kinds: Integers,
    gains: Floats,
    spreads: Floats,
    drawing: bool,
    explained: Floats,
    work: Floats,
) -> None:
    """Give each step its gain and sd, given the seen steps before it, and if `drawing` those of its branch.

    `explained` is the covariance of the comb's predicted states, along the seen steps and along a branch.
    """
    own, gain, size = vectors(work), vectors(gains), work.shape[1]
    seen, count = vectors(explained[0]), size // WIDTH
    for t in range(len(kinds)):
        _fetch(table, steps, t, work)
        now = vectors(explained[min(kinds[t], 1)])
        before = now if kinds[t] == DRAWN else seen
        known = filled(0.0)
        for i in range(count):
            link = filled(0.0)
            for m in range(size):
                link += work[_ENTRY, m] * before[m, i]
            known += link * own[_ENTRY, i]
            own[4, i] = own[_EXIT, i] - own[_POLE, i] * link
        spreads[t] = math.sqrt(work[_VARIANCE, 0] - total(known))
        for i in range(count):
            gain[t, i] = (1 / spreads[t]) * own[4, i]
        for i in range(count):
            pole, new = own[_POLE, i], gain[t, i] if drawing or kinds[t] == SEEN else filled(0.0)
            for m in range(size):
                now[m, i] = (work[_POLE, m] * pole) * before[m, i] + gains[t, m] * new


@kernel(_nrt=False)
def differentiate(table: Floats, steps: _Steps, explained: Floats, work: Floats, out: Floats) -> None:
    """The same recursion with two derivatives in one direction. `out` gains those of each log variance."""
    own, state, size = vectors(work), vectors(explained), work.shape[1]
    count = size // WIDTH
    for t in range(len(steps[1])):
        _fetch(table, steps, t, work)
        known = known1 = known2 = filled(0.0)
        for i in range(count):
            u = u1 = u2 = filled(0.0)
            for m in range(size):
                s, s1, s2 = state[3 * m, i], state[3 * m + 1, i], state[3 * m + 2, i]
                b, b1, b2 = work[3, m], work[5, m], work[7, m]
                u, u1, u2 = u + b * s, u1 + (b * s1 + b1 * s), u2 + (b * s2 + 2 * b1 * s1 + b2 * s)
            e, e1, e2, pole = own[3, i], own[5, i], own[7, i], own[_POLE, i]
            known, known1 = known + e * u, known1 + e * u1 + e1 * u
            known2 += e * u2 + 2.0 * (e1 * u1) + e2 * u
            own[8, i], own[9, i], own[10, i] = (
                own[2, i] - pole * u,
                own[4, i] - pole * u1,
                own[6, i] - pole * u2,
            )
        inverse = 1 / (work[_VARIANCE, 0] - total(known))
        slope = (work[_VARIANCE, 1] - total(known1)) * inverse
        bend = (work[_VARIANCE, 2] - total(known2)) * inverse - slope * slope
        out[0], out[1] = out[0] + slope, out[1] + bend
        scale = math.sqrt(inverse)
        for i in range(count):
            g, g1, g2 = scale * own[8, i], scale * own[9, i], scale * own[10, i]
            own[11, i], own[12, i] = g, g1 - (slope / 2) * g
            own[13, i] = g2 - slope * g1 + (slope * slope / 4 - bend / 2) * g
        for i in range(count):
            pole, g, g1, g2 = own[_POLE, i], own[11, i], own[12, i], own[13, i]
            for m in range(size):
                kept, f, f1, f2 = work[_POLE, m] * pole, work[11, m], work[12, m], work[13, m]
                state[3 * m, i] = kept * state[3 * m, i] + f * g
                state[3 * m + 1, i] = kept * state[3 * m + 1, i] + f * g1 + f1 * g
                state[3 * m + 2, i] = kept * state[3 * m + 2, i] + f * g2 + 2 * f1 * g1 + f2 * g


@kernel(_nrt=False)
def sweep(
    table: Floats,
    steps: _Steps,
    kinds: Integers,
    gains: Floats,
    spreads: Floats,
    memory: Floats,
    work: Floats,
    values: Floats,
) -> None:
    """In each row of `values`, whiten the steps that are seen, and colour those that are drawn.

    `memory` has each row's predicted states, along the seen steps and along a branch.
    """
    own, gain, seen, count = vectors(work), vectors(gains), vectors(memory[0]), work.shape[1] // WIDTH
    for t in range(len(kinds)):
        _fetch(table, steps, t, work)
        now = vectors(memory[min(kinds[t], 1)])
        before = now if kinds[t] == DRAWN else seen
        for j in range(len(values)):
            sums = filled(0.0)
            for i in range(count):
                sums += own[_ENTRY, i] * before[j, i]
            white = values[j, t]
            if kinds[t] == SEEN:
                white = values[j, t] = (white - total(sums)) / spreads[t]
            else:
                values[j, t] = total(sums) + white * spreads[t]
            for i in range(count):
                now[j, i] = own[_POLE, i] * before[j, i] + white * gain[t, i]


@kernel(_nrt=False)
def propagate(
    table: Floats,
    steps: _Steps,
    kinds: Integers,
    gains: Floats,
    spreads: Floats,
    carries: Floats,
    loadings: Floats,
    links: Floats,
    work: Floats,
    out: Floats,
) -> None:
    """Fill out[t + 1] with the states' covariance after step t.

    `links[0]` is their covariance with the comb. `links[1]` is the same once carried over the step, and
    in its last column their covariance with the step's noise.
    """
    size, rates = carries.shape[1], work.shape[1]
    for t in range(len(kinds)):
        _fetch(table, steps, t, work)
        carry, loading, onward = carries[t], loadings[t], size * (kinds[t] == DRAWN)
        for i in range(size):
            links[1, i, rates] = 0.0
            for m in range(rates):
                links[1, i, m] = 0.0
                for k in range(onward):
                    links[1, i, m] += carry[i, k] * links[0, k, m]
                links[1, i, rates] += links[1, i, m] * work[_ENTRY, m]
        for i in range(size):
            for m in range(rates):
                links[0, i, m] = work[_POLE, m] * links[1, i, m] + loading[i] * gains[t, m] * spreads[t]
            for j in range(size):
                found = loading[i] * (loading[j] * spreads[t] ** 2 + links[1, j, rates])
                for k in range(onward * size):
                    found += carry[i, k // size] * out[t, k // size, k % size] * carry[j, k % size]
                out[t + 1, i, j] = found + links[1, i, rates] * loading[j]


@kernel(_nrt=False)
def sweep_back(
    table: Floats, steps: _Steps, gains: Floats, spreads: Floats, memory: Floats, work: Floats, values: Floats
) -> None:
    """Multiply each row of `values` by the transposed inverse of the Cholesky factor."""
    own, gain, later, count = vectors(work), vectors(gains), vectors(memory), work.shape[1] // WIDTH
    for t in range(len(spreads) - 1, -1, -1):
        _fetch(table, steps, t, work)
        for j in range(len(values)):
            sums = filled(0.0)
            for i in range(count):
                sums += gain[t, i] * later[j, i]
            found = values[j, t] = (values[j, t] - total(sums)) / spreads[t]
            for i in range(count):
                later[j, i] = own[_POLE, i] * later[j, i] + found * own[_ENTRY, i]


@kernel(_nrt=False)
def multiply(
    table: Floats, steps: _Steps, values: Floats, backwards: bool, work: Floats, out: Floats, form: Floats
) -> None:
    """Add to `out` one triangle of T's derivative times the values.

    Going forwards it adds the diagonal too, and `form` gains values' T values with two derivatives.
    """
    own, count = vectors(work), work.shape[1] // WIDTH
    source, sink = (_ENTRY, _EXIT) if backwards else (_EXIT, _ENTRY)
    for done in range(len(values)):
        t = len(values) - 1 - done if backwards else done
        _fetch(table, steps, t, work)
        x = values[t]
        sums = sums1 = sums2 = filled(0.0)
        for i in range(count):
            f, f1, f2, pole = own[8, i], own[9, i], own[10, i], own[_POLE, i]
            e, e1, e2 = own[sink, i], own[sink + 2, i], own[sink + 4, i]
            sums, sums1, sums2 = (
                sums + e * f,
                sums1 + e * f1 + e1 * f,
                sums2 + e * f2 + 2.0 * (e1 * f1) + e2 * f,
            )
            for k in range(3):
                own[8 + k, i] = pole * own[8 + k, i] + x * own[source + 2 * k, i]
        out[t] += total(sums1)
        if not backwards:
            out[t] += work[_VARIANCE, 1] * x
            for k, found in enumerate((total(sums), total(sums1), total(sums2))):
                form[k] += x * (work[_VARIANCE, k] * x + 2 * found)
