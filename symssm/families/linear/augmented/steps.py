"""The law of a step of any length, for states that a comb drives.

Over a step the `top` states move by x <- x + E s + noise, where s holds all states, and each state of the
comb decays by a factor d. Q is the covariance of all that the noises add to x, with s at the step's end.
A law is a matrix of jets with the rows of E, those of Q, and then d. The comb's own covariance is never
needed, since it is stationary.

Laws are tabulated at Chebyshev points in each octave of the step, by a Taylor series and then by doubling,
and interpolated. No eigenvectors are used, so a rate of the model may equal one of the comb's.
"""

import math
from typing import Any

import numpy as np

from symssm.compiled.kernel import kernel
from symssm.compiled.lanes import WIDTH, filled, vectors
from symssm.families.linear.augmented.jets import (
    Jets,
    add_dot,
    add_product,
    add_rows,
    aligned,
    clear,
    copy,
    lines,
    primitive,
)
from symssm.support.arrays import Floats, Integers

POINTS = 12  # in an octave, which interpolate any decay to 1e-10. The Taylor series has as many terms.
REACH = 0.25  # the most that rate * step may be within that series
TURN = 2.0  # the most that an oscillation's phase, or a growth's exponent, may be at an octave's start
MOST_OCTAVES = 100
NODES = 1.5 - np.cos(np.pi * np.arange(POINTS) / (POINTS - 1)) / 2
_SCALES = 1 / (NODES[:, None] - NODES + np.eye(POINTS)).prod(axis=1)  # of Lagrange's polynomials


class Steps:
    def __init__(self, jets: Jets, drift: Floats, source: Floats, rates: Floats, longest: float) -> None:
        """At a step of 0, E grows at the rate `drift`, Q at the rate `source`, and d falls at the `rates`."""
        self.jets, (_, self.top, self.columns) = jets, drift.shape
        self.height, own = 2 * self.top + 1, drift[0, :, : self.top]
        fastest = max(float(abs(np.linalg.eigvals(abs(own))).max()), float(rates.max()), 1 / longest)
        roots, self.unit = np.linalg.eigvals(own), REACH / fastest
        turning = max(abs(roots.imag).max(), roots.real.max(), 0.5 / longest)
        octaves = math.frexp(longest / self.unit)[1]
        if octaves > MOST_OCTAVES:
            raise FloatingPointError("The rates are out of all proportion to the steps.")
        self.smooth = min(octaves, math.frexp(TURN / turning / self.unit)[1])  # the octaves to interpolate in
        self.table = aligned((1 + octaves) * POINTS * self.height * jets.size, self.columns)
        slopes = lines(self.unit * np.concatenate([drift, source, jets.constant(-rates[None])], axis=1))
        _tabulate(jets.terms, self.top, slopes, self.table, self._work(), self.smooth)

    def over(self, steps: Floats) -> Floats:
        """The laws by step, row, part and column. The steps are jets, or their values alone."""
        laws = aligned(steps.shape[1], self.height, self.jets.size, self.columns)
        changes = np.zeros((0, 2))
        if steps[1:].any():
            change = steps / self.unit
            change[0] = 0.0
            changes = lines(np.stack([change, self.jets.times(change, change)], axis=2))
        where = steps[0] / self.unit, changes, self.smooth
        _interpolate(self.jets.terms, self.top, self.table, *where, _table(laws), self._work())
        return laws

    def then(self, first: Floats, second: Floats) -> Floats:
        """Each of the first laws, followed by one of the second."""
        laws = aligned(*first.shape)
        _compose_all(self.jets.terms, self.top, _table(first), _table(second), _table(laws), self._work())
        return laws

    def _work(self) -> Floats:
        return aligned((2 * self.height + 2) * self.jets.size, self.columns)


def _table(laws: Floats) -> Floats:
    return laws.reshape(-1, laws.shape[-1])


@primitive
def _compose(
    terms: Integers,
    top: int,
    out: Floats,
    o: int,
    first: Floats,
    f: int,
    second: Floats,
    s: int,
    work: Floats,
) -> None:
    """The law that begins at row f, followed by that at row s. The first row of `work` is spent."""
    parts, last = terms[-1, 0] + 1, 2 * top
    copy(terms, out, o, first, f, top, 0.0)
    copy(terms, out, o + top, second, s + top, top, 0.0)
    clear(terms, out, o + last, 1)
    add_product(terms, out, o + last, first, f + last, second, s + last)
    for i in range(top):
        add_rows(terms, out, o + i, second, s + i, first, f, top)
        add_product(terms, out, o + i, second, s + i, first, f + last)
        copy(terms, work, 0, first, f + top + i, 1, 0.0)
        add_rows(terms, work, 0, second, s + i, first, f + top, top)
        add_product(terms, out, o + top + i, work, 0, second, s + last)
        for j in range(top):
            add_dot(terms, out, o + top + i, j, work, 0, second, s + j)
        # The comb ties the two steps' noises together, which counts on both sides of the diagonal.
        for part in range(parts):
            for j in range(top):
                work[part, j] = 0.0
        for j in range(top):
            add_dot(terms, out, o + top + j, i, work, 0, second, s + j)


@kernel(_nrt=False)
def _compose_all(terms: Integers, top: int, first: Floats, second: Floats, out: Floats, work: Floats) -> None:
    for at in range(0, len(out) // (terms[-1, 0] + 1), 2 * top + 1):
        _compose(terms, top, out, at, first, at, second, at, work)


@primitive
def _mix(terms: Integers, height: int, table: Floats, block: int, weights: Any, out: Floats, o: int) -> None:
    """A weighted sum of the laws in one block of the table."""
    size, target, laws = height * (terms[-1, 0] + 1), vectors(out), vectors(table)
    for line in range(size):
        for v in range(out.shape[1] // WIDTH):
            x = filled(0.0)
            for k in range(POINTS):
                x += weights[k] * laws[(block * POINTS + k) * size + line, v]
            target[o * (terms[-1, 0] + 1) + line, v] = x


@kernel
def _tabulate(terms: Integers, top: int, slopes: Floats, table: Floats, work: Floats, smooth: int) -> None:
    """The first block has the Taylor terms in step / unit, and the others the octaves from the unit up."""
    parts, height, weights = terms[-1, 0] + 1, 2 * top + 1, np.empty(POINTS)
    clear(terms, table, 0, POINTS * height)
    for j in range(table.shape[1]):
        table[2 * top * parts, j] = 1.0
    copy(terms, table, height, slopes, 0, height, 0.0)
    for degree in range(2, POINTS):
        new, old = degree * height, (degree - 1) * height
        add_product(terms, table, new + 2 * top, slopes, 2 * top, table, old + 2 * top)
        for i in range(top):
            add_rows(terms, table, new + i, slopes, i, table, old, top)
            add_product(terms, table, new + i, slopes, i, table, old + 2 * top)
            add_rows(terms, table, new + top + i, slopes, i, table, old + top, top)
            add_product(terms, table, new + top + i, slopes, 2 * top, table, old + top + i)
            copy(terms, work, 0, table, old + top + i, 1, 0.0)
            for part in range(parts):
                for j in range(top):
                    work[part, j] = 0.0
            for j in range(top):
                add_dot(terms, table, new + top + i, j, table, old + top + i, slopes, j)
                add_dot(terms, table, new + top + j, i, work, 0, slopes, j)
        for line in range(new * parts, (new + height) * parts):
            for j in range(table.shape[1]):
                table[line, j] /= degree
    for k in range(POINTS):
        for degree in range(POINTS):
            weights[degree] = math.pow(NODES[k] / 2, degree)
        _mix(terms, height, table, 0, weights, work, 2)
        _compose(terms, top, table, (POINTS + k) * height, work, 2, work, 2, work)
        for octave in range(2, len(table) // (parts * height * POINTS) if k == 0 else 1 + smooth):
            before = ((octave - 1) * POINTS + k) * height
            _compose(terms, top, table, before + POINTS * height, table, before, table, before, work)


@kernel
def _interpolate(
    terms: Integers,
    top: int,
    table: Floats,
    steps: Floats,
    changes: Floats,
    smooth: int,
    out: Floats,
    work: Floats,
) -> None:
    """Steps are in units. `changes` has their derivatives and the squares of those, or no lines."""
    height, weights, whole = 2 * top + 1, np.empty(POINTS), math.pow(2.0, smooth)
    spare, sum_at = 2, 2 + height
    for row in range(len(steps)):
        count, level, at = np.floor(steps[row] / whole), smooth, row * height
        rest = steps[row] - count * whole
        share, block = math.frexp(rest)
        ahead = 1.0
        for k in range(POINTS):
            weights[k] = ahead if rest < 1 else ahead * _SCALES[k]
            ahead *= rest if rest < 1 else 2 * share - NODES[k]
        ahead = 1.0
        for k in range(POINTS - 1, -1, -1):
            weights[k] *= ahead
            ahead *= 1.0 if rest < 1 else 2 * share - NODES[k]
        _mix(terms, height, table, max(block, 0), weights, out, at)
        while count > 0:  # beyond the smooth octaves, a step is a sum of powers of 2
            if count % 2:
                copy(terms, work, spare, out, at, height, 0.0)
                _compose(terms, top, out, at, work, spare, table, (1 + level) * POINTS * height, work)
            count, level = np.floor(count / 2), level + 1
        if len(changes):  # and then an infinitesimal step, which carries the derivatives
            copy(terms, work, spare, out, at, height, 0.0)
            copy(terms, work, sum_at, table, 0, height, 0.0)
            for i in range(height):
                copy(terms, work, 0, table, height + i, 1, 0.0)
                copy(terms, work, 1, table, 2 * height + i, 1, 0.0)
                add_rows(terms, work, sum_at + i, changes, row, work, 0, 2)
            _compose(terms, top, out, at, work, spare, work, sum_at, work)
