"""The general filter at one theta, in pieces that an interrupt can end, and the sums of all filters."""

import functools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from symssm.families.linear.forcing import Forcing
from symssm.families.linear.kalman import FADES, KEPT, SCRATCH, SLOT, TOP
from symssm.families.linear.plan import Plan, Stretch
from symssm.families.linear.system import Coefficients
from symssm.families.linear.tiers import DIRECTIONS, Code, Task, shape_of, tiers
from symssm.families.linear.transitions import Table
from symssm.inference.objective import INVALID, Evaluation
from symssm.support import threads
from symssm.support.arrays import Floats, Integers

MOST_WORK = 5 * 10**8  # multiplications in a piece: about a tenth of a second
MOST_KEPT = 2**19  # numbers that a piece leaves behind, which then stay in the processor's cache
Totals = tuple[Floats, Floats, Floats]
_NOTHING = np.empty((0, 1, 1, 1))


class _ByRow(NamedTuple):
    """What changes with the inputs, on some rows and the one before them."""

    channels: Floats
    jets: Floats  # of the Shape's varied entries, and then of the pushes
    bends: list[tuple[Any, int, int, Any]]  # their columns' second derivatives, if `jets` has none


class GeneralFilter:
    def __init__(
        self, plan: Plan, theta: Floats, found: Coefficients, table: Table, start: tuple[Floats, Floats]
    ) -> None:
        self.plan, self.theta, self.found, self.table, self.start = plan, theta, found, table, start
        self.shape, self.jet = shape_of(plan.system.module, bool(plan.centring)), found.drift.shape[2:]
        size, width = self.shape.size, self.shape.width
        self._carried = np.zeros((2 * size, size + 1, *self.jet))  # the diffuse directions come last
        self.state = self._carried[:size]  # the covariance, then the mean
        self._table = table.unit, table.levels, len(table.entries) // (2 * width) - table.levels

    def across(self, stretch: Stretch, sums: Any, precision: float, flat: Floats | None = None) -> None:
        """Adds a stretch to the sums. Given `flat`, as in System, it records its output in sums[2]."""
        if flat is not None:
            self._record(stretch, sums[2], flat)
        elif self.found.order == 2 and len(self.plan.parts) == 1:
            self.reverse(stretch, sums, precision)
        else:
            self._forward(stretch, sums, precision)

    def reverse(self, stretch: Stretch, totals: Totals, precision: float) -> None:
        """The sums of a whole record, but for the information, by the filter and its adjoint.

        Both carry derivatives of one order less than they give.
        """
        order, (total, _, correlations), matrices = self.found.order - 1, totals, self._matrices()
        numbers = _column([matrix[:, :, :1] for matrix in matrices])
        task, passes = self._passes(order, reverse=True)
        with self._code(task) as code:
            for own in passes:
                found, correlations[:] = self._reversed(code, stretch, numbers, own, precision, matrices)
                total[0, 0, 0], total[0, 0, own] = found[0], found[1:]

    def _reversed(
        self,
        code: Code,
        stretch: Stretch,
        whole: Floats,
        own: slice,
        precision: float,
        matrices: list[Floats],
    ) -> tuple[Floats, Floats]:
        """The rows of the log-likelihood's jet for the value and for the `own` directions; the correlations.

        The tape holds one piece of the record, so the filter goes over the earlier pieces again.
        """
        numbers, state = _narrowed(whole, own, code.jet), np.zeros((*self._carried.shape[:2], *code.jet))
        usual, most = self._tape_lengths()
        spans = self._spans(stretch, usual * (_count(own) + 1))
        tape, rows = np.empty((most * spans[0][1], 1, *code.jet)), _rows(stretch)
        sums, counters = (np.zeros((1, 1, *code.jet)), self._correlations()), self._counters()
        forcing, befores = self._forcing(stretch), []

        def forward(span: tuple[int, int], state: Floats, sums: Any, tape: Floats) -> tuple[Any, ...]:
            threads.stop_if_abandoned()
            by_row, counters[TOP] = self._by_row(stretch, span, forcing, 1), 0
            given = (
                code.shape,
                numbers,
                self._table,
                rows,
                *span,
                by_row.channels,
                _narrowed(by_row.jets, own, code.jet),
            )
            code.forward(*given, state, counters, (*sums, _NOTHING, tape), precision)
            return by_row, given

        for span in spans:
            befores.append(state.copy())
            by_row, given = forward(span, state, sums, tape if span is spans[-1] else _NOTHING)
        found, bent = np.zeros((1 + _count(own), self.jet[1])), np.zeros(self.jet)
        state, d_numbers, spare = np.zeros(state.shape), np.zeros(numbers.shape), [*map(np.copy, sums)]
        for span, before in zip(spans[::-1], befores[::-1], strict=True):
            if span is not spans[-1]:
                by_row, given = forward(span, before, spare, tape)
            d_varying = np.zeros(given[-1].shape)
            code.backward(*given, state, tape[: counters[TOP]], d_numbers, d_varying, precision)
            if d_varying.size:
                found += _chained(d_varying, by_row.jets, own)
                for columns, i, j, bend in by_row.bends:
                    weights = d_varying[:, columns, 0, 0]
                    bent[i, j] += np.where(weights == 0, 0, weights * bend).sum()
        found += _chained(d_numbers, whole, own)
        if len(bent) > 1:
            weights, first = np.ascontiguousarray(d_numbers[:, 0, 0, 0]), 0
            for matrix in matrices:
                lines = matrix[:, :, own].reshape(matrix.shape[0] * matrix.shape[1], -1)
                bent[own] += (weights[first : (first := first + len(lines))] @ lines).reshape(-1, len(bent))
            found[1:] += bent[own]
        found[0, 0] = sums[0].flat[0]
        return found, sums[1][:, :, 0]

    def _forward(self, stretch: Stretch, totals: Totals, precision: float) -> None:
        order, (total, information, correlations) = self.found.order, totals
        whole, rows, counters = _column(self._matrices()), _rows(stretch), self._counters()
        spans, forcing = (
            self._spans(stretch, 2 * self.shape.outputs * self.jet[1], self.jet[0]),
            self._forcing(stretch),
        )
        task, passes = self._passes(order)
        with self._code(task) as code:
            room = spans[0][1] * self.shape.outputs * (order == 1)
            slopes = np.empty((len(passes), room, 2, *code.jet))
            each = [
                (own, _narrowed(whole, own, code.jet), _narrowed(self._carried, own, code.jet))
                + ((np.zeros((1, 1, *code.jet)), self._correlations(), kept, _NOTHING),)
                for own, kept in zip(passes, slopes, strict=True)
            ]
            for span in spans:
                threads.stop_if_abandoned()
                by_row = self._by_row(stretch, span, forcing, self.jet[0])
                for own, numbers, state, out in each:
                    varying, counters[KEPT] = _narrowed(by_row.jets, own, code.jet), 0
                    given = code.shape, numbers, self._table, rows, *span, by_row.channels, varying
                    code.forward(*given, state, counters, out, precision)
                if room:
                    information[0, 0, 1:, 1:] += _products(slopes[:, : counters[KEPT]], passes)
        for own, _, state, out in each:
            _widen(state, own, self._carried)
            total += _widen(out[0], own, np.zeros(total.shape), own is passes[0])
        correlations += out[1][:, :, 0]

    def _record(self, stretch: Stretch, output: Any, flat: Floats) -> None:
        numbers, rows, counters = _column(self._matrices(flat)), _rows(stretch), self._counters()
        forcing, (channels, *recorded) = self._forcing(stretch), output
        with self._code(Task(0, 0, True, recording=True)) as code:
            for first, stop in self._spans(stretch, 1):
                threads.stop_if_abandoned()
                given = np.concatenate([channels[max(first - 1, 0)][None], channels[first:stop]])
                varying = self._by_row(stretch, (first, stop), forcing, 1).jets
                for k, (channel, other) in enumerate(self.shape.varied.tolist()):
                    if other < 0:
                        varying[:, k, 0, 0] = given[:, channel]
                piece = rows, first, stop, given, varying, self._carried, counters
                code.forward(code.shape, numbers, self._table, *piece, tuple(recorded), 0.0)

    def _code(self, task: Task) -> AbstractContextManager[Code]:
        return tiers(self.plan.system.module, bool(self.plan.centring), task).code(self.plan.long)

    def _passes(self, order: int, reverse: bool = False) -> tuple[Task, list[slice]]:
        """On any code, a short record takes as many directions at once as the shared code has."""
        side = self.jet[1] if order else 1
        count = side - 1 if self.plan.long else min(side - 1, DIRECTIONS)
        passes = [slice(first, min(first + count, side)) for first in range(1, side, count or 1)]
        return Task(count, order, self.plan.diffuse, reverse=reverse), passes or [slice(1, 1)]

    def _matrices(self, flat: Floats | None = None) -> list[Floats]:
        """In the order that the kernels unpack."""
        system, found = self.plan.system, self.found
        directions = system.directions(found, system.flat if flat is None else flat)
        return [found.design, found.errors, *self.start, directions, self.table.entries]

    def _spans(self, stretch: Stretch, kept: int, depth: int = 1) -> list[tuple[int, int]]:
        """The pieces of a stretch, if each row leaves so many numbers behind, for jets of `depth` rows."""
        shape, count = self.shape, len(stretch.steps)
        work = (shape.size + shape.outputs) ** 2 * shape.width * depth * self.jet[1]
        kept += (len(shape.varied) + shape.pushed * shape.size) * math.prod(self.jet)
        length = 1 + min(MOST_WORK // work, MOST_KEPT // kept)
        return [(first, min(first + length, count)) for first in range(0, count, length)]

    def _tape_lengths(self) -> tuple[int, int]:
        """The usual and the greatest number of jets that a row adds to the tape."""
        (size, outputs, width, *_), (_, levels, terms) = self.shape, self._table
        joint, pieces = size + outputs, 1 + levels if terms else 1
        piece, rest = 1 + width + size * (size + 1) // 2, 1 + joint * (joint + 3) // 2
        diffuse = self.plan.diffuse * ((pieces + 3) * size**2 + 2 * outputs * joint)
        return (pieces + 1) // 2 * piece + rest, pieces * piece + rest + diffuse

    def _counters(self) -> Any:
        counters = np.zeros(SCRATCH + 2 * self.shape.size, dtype=np.int64)
        counters[SLOT] = -1
        return counters

    def _correlations(self) -> Floats:
        return np.zeros((self.shape.outputs, len(FADES), 2))

    def _by_row(self, stretch: Stretch, span: tuple[int, int], forcing: Forcing | None, depth: int) -> _ByRow:
        """Its jets have `depth` rows."""
        shape, (first, stop) = self.shape, span
        inputs, varied = stretch.inputs[first : stop + 1], len(shape.varied)
        columns = varied + shape.pushed * shape.size
        found = _ByRow(
            np.empty((len(inputs), shape.inputs)), np.zeros((len(inputs), columns, depth, self.jet[1])), []
        )
        if shape.inputs or varied:
            module = self.plan.system.module
            channels: dict[tuple[int, int, int, int], Any] = {}
            errors: dict[tuple[int, int, int, int], Any] = {}
            module.varying(self.theta, inputs, slice(None), self.found.order, channels, errors)
            for channel in range(shape.inputs):
                found.channels[:, channel] = channels[channel, 0, 0, 0]
            entries = {(channel, -1, i, j): entry for (channel, _, i, j), entry in channels.items()} | errors
            for (row, column, i, j), entry in entries.items():
                if (row, column) in module.VARIED and i < depth:
                    found.jets[:, module.VARIED.index((row, column)), i, j] = entry
                elif (row, column) in module.VARIED:
                    found.bends.append((module.VARIED.index((row, column)), i, j, entry))
        if forcing:
            pushes = forcing.pushes(inputs, stretch.steps[first:stop], stretch.lagged)
            found.jets[1:, varied:] = pushes[:, :, :depth]
            for i, j in np.argwhere(np.tri(self.jet[0])).tolist():
                if i >= depth and j:
                    found.bends.append(
                        (slice(varied, None), i, j, np.pad(pushes[:, :, i, j], ((1, 0), (0, 0))))
                    )
        return found

    def _forcing(self, stretch: Stretch) -> Forcing | None:
        if not self.shape.pushed:
            return None
        usual = self.plan.usual
        longest = max(usual, float(stretch.steps.max()))
        return Forcing(self.plan.system, self.theta, self.found, stretch.inputs, usual, longest)


def _rows(stretch: Stretch) -> tuple[Any, ...]:
    return *stretch[:4], stretch.lagged


def _column(matrices: list[Floats]) -> Floats:
    return np.concatenate(matrices, axis=None).reshape(-1, 1, *matrices[0].shape[2:])


def _count(directions: slice) -> int:
    return directions.stop - directions.start


def _narrowed(jets: Floats, own: slice, jet: tuple[int, int]) -> Floats:
    """Jets of a kernel's kind, with the value and some of the directions."""
    if jets.shape[2:] == jet and _count(own) == jet[1] - 1:
        return jets
    narrow = np.zeros((*jets.shape[:2], *jet))
    narrow[..., 0], narrow[..., 1 : 1 + _count(own)] = jets[..., 0], jets[..., own]
    return narrow


def _widen(narrow: Floats, own: slice, jets: Floats, with_value: bool = True) -> Floats:
    """Undoes `_narrowed`."""
    jets[..., own] = narrow[..., 1 : 1 + _count(own)]
    if with_value:
        jets[..., 0] = narrow[..., 0]
    return jets


def _products(slopes: Floats, passes: list[slice]) -> Floats:
    """The sum of the outer products of the slopes that each pass has kept."""
    lines = slopes.reshape(len(slopes), -1, slopes.shape[-1])
    parts = [kept[:, 1 : 1 + _count(own)] for kept, own in zip(lines, passes, strict=True)]
    whole = np.hstack(parts) if len(parts) > 1 else parts[0]
    return whole.T @ whole


def _chained(adjoints: Floats, jets: Floats, own: slice) -> Floats:
    """The chain rule, but for the second derivatives of `jets`. It skips what the filter never read."""
    weights = _narrowed(adjoints, slice(1, 1 + _count(own)), (1, 1 + _count(own))).reshape(
        -1, 1 + _count(own)
    )
    slopes = jets.reshape(len(weights), -1)
    if not math.isfinite(slopes.sum()):
        slopes = np.where(weights.any(axis=1, keepdims=True), slopes, 0.0)
    return weights.T @ slopes


def blank_totals(module: ModuleType, jet: tuple[int, ...]) -> Totals:
    """Jets of the log-likelihood without its constant and of the information, and the autocorrelations."""
    side = module.P + 1
    return np.zeros((1, 1, *jet)), np.zeros((1, 1, side, side)), np.zeros((module.OUTPUTS, len(FADES)))


def evaluation(
    totals: Totals, nobs: int, order: int, misfit: Callable[[], float] = INVALID.misfit
) -> Evaluation:
    jet = totals[0][0, 0]
    if not math.isfinite(value := jet.item(0)):
        return INVALID
    score, lower = jet[0, 1:], -jet[1:, 1:] if order == 2 else totals[1][0, 0, 1:, 1:]
    curvature = lower.take(_mirror(len(score)))
    return Evaluation(value - nobs * math.log(2 * math.pi) / 2, score, curvature, misfit)


def misfit(correlations: Floats, rows: float) -> float:
    """Half of the largest score test for an autocorrelation, which is the gain that it foresees."""
    gains = (
        total**2 * (1 - fade**2)
        for row in correlations.tolist()
        for total, fade in zip(row, FADES, strict=True)
    )
    return max(gains) / rows / 2


def variance_information(relative: Floats) -> Floats:
    """Of one row, from the jets of a variance whose value is divided out."""
    slopes = relative[:, :, 0, 1:]
    return np.einsum("abp,baq->pq", slopes, slopes) / 2


@functools.cache
def _mirror(size: int) -> Integers:
    """Where each entry of a symmetric matrix lies in its lower triangle."""
    rows, columns = np.indices((size, size))
    return np.maximum(rows, columns) * size + np.minimum(rows, columns)
