"""The two-stage quasi-likelihood estimator, built on the settled Kalman-Bucy filter."""

import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symssm.arrays import Flags, Floats, Integers, frozen
from symssm.compiled.algebra import Jets
from symssm.compiled.kernel import kernel
from symssm.errors import DataError, ModelError
from symssm.inference.climb import Peak
from symssm.inference.likelihood import INVALID, Evaluation, Likelihood
from symssm.inference.search import maximise
from symssm.inference.stages import Stages
from symssm.linear.basis import Unsettled
from symssm.linear.exact import ExactLikelihood
from symssm.linear.riccati import continuous_riccati
from symssm.linear.settled import Recursion, SettledFilter
from symssm.linear.system import Coefficients, System, Table
from symssm.linear.totals import Totals, blank_totals, evaluation
from symssm.linear.transitions import tabulate

FORGOTTEN = math.log(1000)  # drop="auto" waits until the start's error has shrunk a thousandfold


class KalmanBucy(NamedTuple):
    """dm = (drift m + forcing) dt + gain (dY - (design m + offset) dt), for the hidden states."""

    drift: Jets  # -a
    forcing: Jets
    design: Jets  # c
    offset: Jets
    noise: Jets  # Sigma
    cov: Jets  # gamma
    gain: Jets


def require_paper_form(system: System) -> None:
    spec = system.spec
    if (system.integrates < 0).any() or spec.inputs or not system.hidden.any():
        raise ModelError(
            "method='quasi' needs hidden states, no inputs, and outputs that are all integrated, as in "
            "dY = c X dt + sigma dW. Use the default, method='exact'."
        )


def kalman_bucy(system: System, found: Coefficients) -> KalmanBucy:
    """The settled filter. Raises Unsettled if there is none."""
    hidden, outputs = np.flatnonzero(system.hidden), system.integrates

    def block(matrix: Floats, rows: Any, columns: Any) -> Jets:
        return Jets(matrix[rows][:, columns])

    drift, design = block(found.drift, hidden, hidden), block(found.drift, outputs, hidden)
    noise, shared = block(found.diffusion, outputs, outputs), block(found.diffusion, hidden, outputs)
    precision = noise.inverse()[0]
    regression = shared @ precision
    cov = continuous_riccati(
        drift - regression @ design,
        design.T @ precision @ design,
        block(found.diffusion, hidden, hidden) - regression @ shared.T,
    )
    forcing, offset = (block(found.drift, rows, [system.size]) for rows in (hidden, outputs))
    return KalmanBucy(drift, forcing, design, offset, noise, cov, cov @ design.T @ precision + regression)


class _NoiseLikelihood(Likelihood):
    """H1 with its constant: the likelihood of the increments if they were noise alone."""

    method = "quasi"

    def __init__(self, exact: ExactLikelihood, rows: int | None = None) -> None:
        """Takes each series' first `rows` increments, or all of them."""
        super().__init__(exact.spec, exact.data, exact.fixed)
        self.exact, levels, data = exact, exact.plan.levels, exact.data
        self.squares, self.count = _squares(
            frozen(data.values), levels, data.edges, len(data.values) if rows is None else rows
        )
        self.nobs = self.count * len(levels)

    def totals(self, found: Coefficients) -> Totals:
        outputs, totals = (
            self.exact.system.integrates,
            blank_totals(self.exact.system.module, found.drift.shape[2:]),
        )
        if self.count:
            variance = self.exact.plan.usual * Jets(found.diffusion[outputs][:, outputs])
            precision, logdet = variance.inverse()
            relative = np.einsum("ab,bcp->acp", precision.value, variance.slopes)
            totals[0][:] = (
                -0.5 * (self.squares.reshape(1, -1) @ precision.reshape(-1, 1) + self.count * logdet).array
            )
            totals[1][0, 0, 1 : relative.shape[2] + 1, 1 : relative.shape[2] + 1] = (
                self.count / 2 * np.einsum("abp,baq->pq", relative, relative)
            )
        return totals

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        with np.errstate(all="ignore"):
            return evaluation(self.totals(self.exact.system.coefficients(theta, order)), self.nobs, order)

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return self.exact.guesses(known)


class QuasiLikelihood(Likelihood):
    """H1 + H2, with their constant."""

    method = "quasi"

    def __init__(self, exact: ExactLikelihood, m0: Any = 0.0, drop: Any = 0) -> None:
        super().__init__(exact.spec, exact.data, exact.fixed)
        self.exact, self.system, self.lower, data = exact, exact.system, exact.lower, exact.data
        require_paper_form(self.system)
        if not (data.step and data.complete):
            raise DataError(
                "method='quasi' needs evenly spaced rows with no gaps. Use the default, method='exact'."
            )
        self.step, self.nobs = data.step, (len(data.values) - len(data.edges) + 1) * data.values.shape[1]
        self.m0 = first_mean(m0, int(self.system.hidden.sum()))
        self.room = int(np.diff(data.edges).max()) - 1
        automatic = isinstance(drop, str) and drop == "auto"
        if not automatic and not (
            isinstance(drop, numbers.Real) and 0 <= float(drop) < self.room and drop % 1 == 0
        ):
            raise ModelError(
                f"drop must be 'auto' or a whole number from 0 to {self.room - 1}, not {drop!r}."
            )
        self._drop(0 if automatic else int(drop))
        if automatic:
            self._drop_until_forgotten()

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        found = self.system.coefficients(theta, order)
        try:
            with np.errstate(all="ignore"):
                settled = self._filter(found)
        except Unsettled:
            return INVALID
        totals, jet = self.dropped.totals(found), found.drift.shape[2:]
        first = np.zeros((len(self.m0), len(self.m0) + 1, *jet))
        first[:, -1:, 0, 0] = self.m0
        for head, rest in self.runs:
            law = settled.across(head, first, blank_totals(self.system.module, jet)) if head else first
            settled.across(rest, law, totals)
        return evaluation(totals, self.nobs, order)._replace(misfit=0.0)  # a wrong m0 would count as one

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return self._exact().guesses(known)

    def pilots(self) -> Iterator[Likelihood]:
        return self._exact().pilots()

    @property
    def confirmations(self) -> int:
        return self.exact.confirmations

    def maximum(self, start: Mapping[str, float], restarts: bool = True) -> Peak:
        """First the parameters of sigma from H1, then the others from H2."""
        names, in_noise = np.array(self.spec.names, dtype=object), self._in_noise()
        noise = _NoiseLikelihood(self._exact()).restricted_as(self)
        guess = next(noise.guesses({**start, **self.fixed}), None)
        if guess is None:
            raise ModelError("No stable start values were found. Check the bounds, or give start values.")
        noise = noise.holding(dict(zip(names[~in_noise], guess[~in_noise], strict=True)))
        first = maximise(noise, dict(zip(names, guess, strict=True)), restarts=False)
        second = maximise(
            self.holding(dict(zip(names[in_noise], first.theta[in_noise], strict=True))), start, restarts
        )
        same_stage = in_noise[:, None] == in_noise
        return replace(
            second,
            score=np.where(in_noise, first.score, second.score),
            curvature=np.where(in_noise, first.curvature, second.curvature) * same_stage,
            moving=first.moving | second.moving,
            converged=first.converged and second.converged,
        )

    def criterion(self, peak: Peak) -> Likelihood:
        return Stages(_NoiseLikelihood(self.exact), self, self._in_noise(), peak.theta)

    def _in_noise(self) -> Flags:
        diffusion = self.system.coefficients(np.linspace(0.41, 0.67, len(self.free)), 1).diffusion
        outputs = self.system.integrates
        return diffusion[outputs][:, outputs, 0, 1:].any(axis=(0, 1)) & self.free

    def _exact(self) -> ExactLikelihood:
        return self.exact.restricted_as(self)

    def _filter(self, found: Coefficients) -> SettledFilter:
        """m <- exp(-alpha h) (m + gain (dY - offset h) + forcing h), with errors dY - (c m + offset) h."""
        law, step = kalman_bucy(self.system, found), self.step
        closed = law.drift - law.gain @ law.design
        table = Table(*tabulate(closed.array, 0 * closed.array, step, step))
        if not table.levels:
            raise Unsettled
        decay = Jets(table.at(step)[0]) + np.eye(len(closed))
        gain = decay @ Jets.beside([law.gain, step * (law.forcing - law.gain @ law.offset)])
        direct = Jets.beside([law.offset.constant(np.eye(len(law.offset))), -step * law.offset])
        matrices = decay, gain, step * law.design, direct, step * law.noise, 0.0 * decay
        return SettledFilter(self.system.module, Recursion(*(matrix.array for matrix in matrices)))

    def _drop(self, count: int) -> None:
        self.drop, self.dropped, plan = count, _NoiseLikelihood(self.exact, count), self.exact.plan
        self.runs = [
            (plan.run(first + 1, first + 1 + count) if count else None, plan.run(first + 1 + count, stop))
            for first, stop in zip(self.data.edges.tolist(), self.data.edges[1:].tolist(), strict=False)
            if first + 1 + count < stop
        ]

    def _drop_until_forgotten(self) -> None:
        """The start is forgotten at the slowest rate of alpha. A bad start biases alpha, so look twice."""
        for _ in range(2):
            margin = self._filter(self.system.coefficients(self.maximum({}).theta, 0)).basis.margin
            rate = -math.log1p(-margin) if margin < 1 else math.inf
            self._drop(min(math.ceil(FORGOTTEN / rate), self.room // 2))


@kernel(fastmath={"reassoc", "contract"})
def _squares(values: Floats, levels: Flags, edges: Integers, rows: int) -> tuple[Floats, int]:
    """The sum of the outer products of each series' first increments, and their number."""
    squares, count = np.zeros((len(levels), len(levels))), 0
    for series in range(len(edges) - 1):
        part = values[edges[series] : min(edges[series + 1], edges[series] + 1 + rows)]
        count += len(part) - 1
        for i in range(len(levels)):
            for j in range(len(levels)):
                total, u, v = 0.0, 1.0 * levels[i], 1.0 * levels[j]
                for row in range(2 - (levels[i] and levels[j]), len(part)):
                    total += (part[row, i] - u * part[row - 1, i]) * (part[row, j] - v * part[row - 1, j])
                if len(part) > 1 and not (levels[i] and levels[j]):  # the row before increments is blank
                    total += (part[1, i] - (part[0, i] if u else 0)) * (part[1, j] - (part[0, j] if v else 0))
                squares[i, j] += total
    return squares, count


def first_mean(m0: Any, size: int) -> Floats:
    try:
        mean = np.broadcast_to(np.asarray(m0, dtype=float).ravel(), size)
    except (TypeError, ValueError):
        mean = np.full(1, np.nan)
    if not np.isfinite(mean).all():
        raise ModelError(f"m0 must be a number, or one for each of the {size} hidden states, not {m0!r}.")
    return mean[:, None]
