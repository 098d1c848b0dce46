"""The calls of the filter and of its adjoint for one stretch, in pieces that an interrupt can end.

A kernel's jets may have other directions than the model has parameters. It then makes a pass for each group
of parameters, with zeros for any directions that are left over.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from symssm.families.linear.blocks import Block
from symssm.families.linear.kalman import FADES, KEPT, SCRATCH, SLOT, TOP
from symssm.families.linear.plan import Stretch
from symssm.families.linear.tiers import DIRECTIONS, Code, row_work
from symssm.families.linear.transitions import Table
from symssm.support import threads
from symssm.support.arrays import Floats

MOST_WORK = 5 * 10**8  # multiplications in a piece: about a tenth of a second
MOST_KEPT = 2**20  # numbers that a piece leaves behind, which then stay in the processor's cache
_NOTHING = np.empty((0, 1, 1, 1))
Span = tuple[int, int]


class ByRow(NamedTuple):
    """What changes with the inputs, on some rows and the one before them."""

    channels: Floats
    jets: Floats  # of the Shape's varied entries, and then of the pushes
    bends: list[tuple[Any, int, int, Any]]  # their columns' second derivatives, if `jets` has none


class Passes:
    def __init__(
        self,
        code: Code,
        stretch: Stretch,
        matrices: tuple[Floats, ...],
        table: Table,
        by_row: Callable[[Span, int], ByRow],
        precision: float,
    ) -> None:
        """The kernels unpack the `matrices` and then the table. `by_row` also takes a jet's rows."""
        self.code, self.shape, self.by_row, self.precision = code, code.shape, by_row, precision
        depth, self.side = table.entries.shape[2:]
        self.numbers = np.concatenate((*matrices, table.entries), axis=None).reshape(-1, 1, depth, self.side)
        self.table = table.unit, table.levels, len(table.entries) // (2 * self.shape.width) - table.levels
        self.rows = *stretch[:4], stretch.lagged

    def forward(self, first: int, stop: int, law: Floats, late: int = 0) -> Block:
        """Carries the law over some rows. Its sums are the log-likelihood, information and correlations."""
        if len(self.code.groups) > 1:
            return self._in_groups(first, stop, law)
        (own,), jet, counters, sums = self.code.groups, self.code.jet, self._counters(), self._sums()
        numbers, narrow = _narrowed(self.numbers, own, jet), _narrowed(law, own, jet)
        for span in self._spans(first, stop, 1):
            given = self._given(numbers, span, self.by_row(span, jet[0]), own)
            self.code.forward(*given, narrow, counters, (*sums, _NOTHING, _NOTHING), self.precision)
        side = own.stop
        law[:] = narrow[..., :side]
        return Block((sums[0][..., :side], sums[2][:, :, :side, :side], sums[1][:, :, 0]), law)

    def _in_groups(self, first: int, stop: int, law: Floats) -> Block:
        """No pass has all directions, so each keeps the slopes whose products are the information."""
        groups, jet, counters = self.code.groups, self.code.jet, self._counters()
        spans = self._spans(first, stop, 1 + 2 * self.shape.outputs * self.side)
        slopes = np.empty((len(groups), self.shape.outputs * (spans[0][1] - first), 2, *jet))
        each = [
            (own, _narrowed(self.numbers, own, jet), _narrowed(law, own, jet), self._sums()) for own in groups
        ]
        total, information = np.zeros((1, 1, 1, self.side)), np.zeros((self.side, self.side))
        for span in spans:
            by_row = self.by_row(span, 1)
            for (own, numbers, narrow, sums), kept in zip(each, slopes, strict=True):
                counters[KEPT], given = 0, self._given(numbers, span, by_row, own)
                self.code.forward(*given, narrow, counters, (*sums, kept, _NOTHING), self.precision)
            information[1:, 1:] += _products(slopes[:, : counters[KEPT]], groups)
        for own, _, narrow, sums in each:
            _widen(narrow, own, law)
            _widen(sums[0], own, total)
        return Block((total, information, sums[1][:, :, 0]), law)

    def reverse(self, own: slice, first: int, stop: int, law: Floats, late: int = 0) -> Block:
        """Filters on for some `late` rows and goes back, with jets of one order less than it gives.

        Its sums, for the rows up to `stop`, are the rows of the log-likelihood's jet for the value and for
        the `own` directions, and the correlations. A tape holds one piece, so others are filtered twice.
        """
        code, (usual, most), counters = self.code, self._tape_lengths(), self._counters()
        numbers, law = _narrowed(self.numbers, own, code.jet), _narrowed(law, own, code.jet)
        counted = self._spans(first, stop, kept := usual * (1 + max(_count(own), DIRECTIONS)))
        parts = [counted, self._spans(stop, stop + late, kept)][: 1 + bool(late)]
        tapes = [np.empty((most * (spans[0][1] - spans[0][0]), 1, *code.jet)) for spans in parts]

        def filtered(span: Span, law: Floats, sums: Any, taping: bool) -> tuple[ByRow, Any, Floats]:
            by_row, counters[TOP], tape = self.by_row(span, 1), 0, tapes[span[0] >= stop]
            given = self._given(numbers, span, by_row, own)
            code.forward(*given, law, counters, (*sums, _NOTHING, tape[: len(tape) * taping]), self.precision)
            return by_row, given, tape[: counters[TOP]]

        sums, befores, held = self._sums(), {}, {}
        for spans in parts:
            for span in spans:
                befores[span], is_last = law.copy(), span is spans[-1]
                passed = filtered(span, law, sums if spans is counted else self._sums(), is_last)
            held[span] = passed
        slope, d_numbers = np.zeros(law.shape), np.zeros(numbers.shape)
        found, last = np.zeros((1 + _count(own), self.side)), slope.copy()
        after = befores[parts[1][0]].copy() if late else law
        for span, before in reversed(befores.items()):
            by_row, given, tape = held.get(span) or filtered(span, before, self._sums(), True)
            d_varying = np.zeros(given[-1].shape)
            code.backward(*given, slope, tape, d_numbers, d_varying, self.precision)
            if span[0] >= stop:
                last[:], d_numbers[:] = slope, 0
            elif d_varying.size:
                found += _chained(d_varying, by_row.jets, own)
                for columns, i, j, bend in by_row.bends:
                    if own.start <= i < own.stop:
                        weights = d_varying[:, columns, 0, 0]
                        found[1 + i - own.start, j] += np.where(weights == 0, 0, weights * bend).sum()
        found += _chained(d_numbers, self.numbers[:, :, 0], own)
        found[1:] += _bends(d_numbers, self.numbers, own)
        found[0, 0] = sums[0].flat[0]
        used = ..., slice(len(found))
        return Block((found, sums[1][:, :, 0]), after[used], (slope[used], last[used]))

    def record(self, channels: Floats, output: tuple[Any, ...], law: Floats) -> None:
        """Fills in a FilterOutput, of which the `channels` are the first field and `output` is the rest."""
        counters, own = self._counters(), slice(1, 1)
        counters[SLOT] = -1
        for first, stop in self._spans(0, len(channels), 1):
            given = np.concatenate([channels[max(first - 1, 0)][None], channels[first:stop]])
            by_row = self.by_row((first, stop), 1)._replace(channels=given)
            for k, (channel, other) in enumerate(self.shape.varied.tolist()):
                if other < 0:
                    by_row.jets[:, k, 0, 0] = given[:, channel]
            self.code.forward(
                *self._given(self.numbers, (first, stop), by_row, own), law, counters, output, 0.0
            )

    def _given(self, numbers: Floats, span: Span, by_row: ByRow, own: slice) -> tuple[Any, ...]:
        """The arguments with which both kernels begin."""
        threads.stop_if_abandoned()
        varying = _narrowed(by_row.jets, own, self.code.jet) if by_row.jets.size else by_row.jets
        return self.code.known, numbers, self.table, self.rows, *span, by_row.channels, varying

    def _spans(self, first: int, stop: int, kept: int) -> list[Span]:
        """The pieces of some rows, each of which leaves so many numbers behind."""
        shape, jet = self.shape, self.code.jet[0] * self.side
        kept += (len(shape.varied) + shape.pushed * shape.size) * jet * (self.side if shape.pushed else 1)
        length = 1 + min(MOST_WORK // row_work(shape, jet), MOST_KEPT // kept)
        return [(row, min(row + length, stop)) for row in range(first, stop, length)]

    def _tape_lengths(self) -> tuple[int, int]:
        """The usual and the greatest number of jets that a row adds to the tape."""
        (size, outputs, width, *_), (_, levels, terms) = self.shape, self.table
        joint, pieces = size + outputs, 1 + levels if terms else 1
        piece, rest = 1 + width + size * (size + 1) // 2, 1 + joint * (joint + 3) // 2
        most = pieces * piece + rest + (pieces + 3) * size**2 + 2 * outputs * joint
        if not terms and self.rows[1].all():  # with no gaps the covariance may rest, off the tape
            return max(width + joint + 2, (piece + rest) // 8), most
        return (pieces + 1) // 2 * piece + rest, most

    def _sums(self) -> tuple[Floats, Floats, Floats]:
        """The log-likelihood, the correlations and the information."""
        jet, correlations = self.code.jet, np.zeros((self.shape.outputs, len(FADES), 2))
        return np.zeros((1, 1, *jet)), correlations, np.zeros((1, 1, jet[1], jet[1]))

    def _counters(self) -> Any:
        return np.zeros(SCRATCH + 2 * self.shape.size, np.int64)


def _count(directions: slice) -> int:
    return directions.stop - directions.start


def _narrowed(jets: Floats, own: slice, jet: tuple[int, int]) -> Floats:
    """Jets of a kernel's kind, with the value and some of the directions."""
    if jets.shape[2:] == jet and _count(own) == jet[1] - 1:
        return jets
    narrow = np.zeros((*jets.shape[:2], *jet))
    if own.start == 1:
        narrow[..., : own.stop] = jets[:, :, :1, : own.stop]
    else:
        narrow[..., 0], narrow[..., 1 : 1 + _count(own)] = jets[:, :, :1, 0], jets[:, :, :1, own]
    return narrow


def _widen(narrow: Floats, own: slice, jets: Floats) -> None:
    """Undoes `_narrowed`. The value is that of the first group."""
    skipped = int(own.start > 1)
    jets[..., own.start * skipped : own.stop] = narrow[..., skipped : 1 + _count(own)]


def _products(slopes: Floats, groups: list[slice]) -> Any:
    """The sum of the outer products of the slopes that each pass has kept."""
    lines = slopes.reshape(len(slopes), -1, slopes.shape[-1])
    whole = np.hstack([kept[:, 1 : 1 + _count(own)] for kept, own in zip(lines, groups, strict=True)])
    return whole.T @ whole


def _bends(adjoints: Floats, jets: Floats, own: slice) -> Floats:
    """The part of the Hessian that the second derivatives of `jets` give."""
    rows = jets[:, 0, own]
    return (adjoints[:, 0, 0, 0] @ rows.reshape(len(rows), -1)).reshape(rows.shape[1:])


def _chained(adjoints: Floats, jets: Floats, own: slice) -> Floats:
    """The chain rule, but for the second derivatives of `jets`. It skips what the filter never read."""
    weights = np.ascontiguousarray(adjoints.reshape(-1, adjoints.shape[-1])[:, : 1 + _count(own)])
    slopes = jets.reshape(len(weights), -1)
    if not math.isfinite(slopes.sum()):
        slopes = np.where(weights.any(axis=1, keepdims=True), slopes, 0.0)
    return weights.T @ slopes
