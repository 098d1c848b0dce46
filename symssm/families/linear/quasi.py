"""The two-stage quasi-likelihood estimator, built on the steady-state Kalman-Bucy filter."""

import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symssm.compiled.kernel import kernel
from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.families.linear.basis import Basis, NoSteadyState
from symssm.families.linear.bucy import first_mean, has_paper_form, kalman_bucy
from symssm.families.linear.exact import ExactLikelihood
from symssm.families.linear.general import Totals, blank_totals, evaluation, variance_information
from symssm.families.linear.plan import Plan
from symssm.families.linear.runs import Runs
from symssm.families.linear.steady_state import Recursion
from symssm.families.linear.system import Coefficients, System
from symssm.families.linear.transitions import tabulate
from symssm.inference.objective import INVALID, Evaluation, Optimum
from symssm.inference.restriction import Dynamics
from symssm.inference.search import maximise
from symssm.likelihood import Likelihood
from symssm.support.arrays import Flags, Floats, Integers, frozen
from symssm.support.errors import DataError, ModelError

FORGOTTEN = math.log(1000)  # drop="auto" waits until the start's error has shrunk a thousandfold


def require_paper_form(system: System) -> None:
    if not has_paper_form(system):
        raise ModelError(
            "method='quasi' needs hidden states, no inputs, and outputs that are all integrated, as in "
            "dY = c X dt + sigma dW. Use the default, method='exact'."
        )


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
        totals, jet = self.dropped.totals(found), found.drift.shape[2:]
        first = np.zeros((len(self.m0), len(self.m0) + 1, *jet))
        first[:, -1:, 0, 0] = self.m0
        try:
            steady = self.runs.filter(self._recursion(found), order == 1)
            for head, rest in self.pairs:
                law = steady.across(head, first, blank_totals(self.system.module, jet)) if head else first
                steady.across(rest, law, totals)
        except NoSteadyState:
            return INVALID
        return evaluation(totals, self.nobs, order)  # with no misfit, since a wrong m0 would count as one

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return self._exact().guesses(known)

    def subsamples(self) -> Iterator[Likelihood]:
        return self._exact().subsamples()

    @property
    def confirmations(self) -> int:
        return self.exact.confirmations

    def maximum(self, start: Mapping[str, float], restarts: bool = True) -> Optimum:
        """First the parameters of sigma from H1, then the others from H2."""
        names, in_noise = np.array(self.spec.names, dtype=object), self._in_noise()
        noise = NoiseLikelihood(self._exact()).restricted_as(self)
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

    def criterion(self, optimum: Optimum) -> Likelihood:
        return Stages(NoiseLikelihood(self.exact), self, self._in_noise(), optimum.theta)

    def dynamics(self, theta: Floats) -> Dynamics | None:
        return self._exact().dynamics(theta)

    def start_text(self) -> str:
        return "the settled filter, from m0"

    def _in_noise(self) -> Flags:
        diffusion = self.system.coefficients(self.system.anywhere, 1).diffusion
        outputs = self.system.integrates
        return diffusion[outputs][:, outputs, 0, 1:].any(axis=(0, 1)) & self.free

    def _exact(self) -> ExactLikelihood:
        return self.exact.restricted_as(self)

    def _recursion(self, found: Coefficients) -> Recursion:
        law = kalman_bucy(self.system, found)
        if (table := tabulate(law.closed.jets, 0 * law.closed.jets, self.step)) is None:
            raise NoSteadyState
        parts = law.gain, law.forcing, law.design, law.offset, law.noise
        return Recursion(
            *_sampled(table.at(self.step)[0], *(part.jets for part in parts), np.array(self.step))
        )

    def _drop(self, count: int) -> None:
        self.drop, self.dropped = count, NoiseLikelihood(self.exact, count)
        plan = Plan(self.system, self.data, self.exact.plan.known)  # never centred, since H1 sees an offset
        self.pairs = [
            (plan.run(first + 1, first + 1 + count) if count else None, plan.run(first + 1 + count, stop))
            for first, stop in zip(self.data.edges.tolist(), self.data.edges[1:].tolist(), strict=False)
            if first + 1 + count < stop
        ]
        self.runs = Runs(self.system, [rest for _, rest in self.pairs])

    def _drop_until_forgotten(self) -> None:
        """The start is forgotten at the slowest rate of alpha. A bad start biases alpha, so look twice."""
        for _ in range(2):
            recursion = self._recursion(self.system.coefficients(self.maximum({}).theta, 0))
            margin = Basis(recursion.transition, 1).margin
            rate = -math.log1p(-margin) if margin < 1 else math.inf
            self._drop(min(math.ceil(FORGOTTEN / rate), self.room // 2))


class Stages(Likelihood):
    """The sum of the stages' likelihoods, each with the other stage's parameters at their estimates."""

    def __init__(self, first: Likelihood, second: Likelihood, in_first: Flags, estimate: Floats) -> None:
        super().__init__(second.spec, second.data, second.fixed)
        self.lower, self.upper, self.estimate_found = second.lower, second.upper, estimate
        self.stages = (first, in_first), (second, ~in_first)
        self.offset = first.evaluate(estimate, 0).value

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        value, score, curvature = -self.offset, np.zeros(len(theta)), np.zeros((len(theta),) * 2)
        for stage, own in self.stages:
            found = stage.evaluate(np.where(own, theta, self.estimate_found), order)
            if found.value == -np.inf:
                return INVALID
            value += found.value
            if order:
                score += own * found.score
                curvature += np.outer(own, own) * found.curvature
        return Evaluation(value, score, curvature)

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        yield self.complete({**dict(zip(self.spec.names, self.estimate_found, strict=True)), **known})


@traced
def _sampled(
    change: Matrix, gain: Matrix, forcing: Matrix, design: Matrix, offset: Matrix, noise: Matrix, step: Matrix
) -> list[Matrix]:
    """m <- exp(-alpha h) (m + gain (dY - offset h) + forcing h), with errors dY - (c m + offset) h."""
    decay, direct = change + change.identity(), noise.identity().beside(-step * offset)
    pushes = gain.beside(step * (forcing - gain @ offset))
    return [decay, decay @ pushes, step * design, direct, step * noise, 0 * decay]


class NoiseLikelihood(Likelihood):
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
        system = self.exact.system
        totals, sizes = (
            blank_totals(system.module, found.drift.shape[2:]),
            np.array([self.exact.plan.usual, self.count]),
        )
        if self.count:
            outputs = tuple(system.integrates.tolist())
            totals[0][:], relative = _noise_alone(found.diffusion, self.squares, sizes, outputs=outputs)
            if relative.shape[3] > 1:
                totals[1][0, 0, 1:, 1:] = self.count * variance_information(relative)
        return totals

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        return evaluation(self.totals(self.exact.system.coefficients(theta, order)), self.nobs, order)

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return self.exact.guesses(known)


@traced
def _noise_alone(diffusion: Matrix, squares: Matrix, sizes: Matrix, outputs: tuple[int, ...]) -> list[Matrix]:
    """`sizes` holds the step and the count."""
    variance = sizes[0] * diffusion[np.ix_(outputs, outputs)]
    precision, logdet = variance.inverse()
    return [-0.5 * (squares.dot(precision) + sizes[1] * logdet), precision.value @ variance]


@kernel(fastmath={"reassoc", "contract"})
def _squares(values: Floats, levels: Flags, edges: Integers, rows: int) -> tuple[Floats, int]:
    """The sum of the outer products of each series' first increments, and their number."""
    size, count = len(levels), 0
    squares = np.zeros((size, size))
    for series in range(len(edges) - 1):
        part = values[edges[series] : min(edges[series + 1], edges[series] + 1 + rows)].reshape(-1)
        count += len(part) // size - 1
        for i in range(size):
            for j in range(size):
                x, y, x_before, y_before, total = part[size + i :], part[size + j :], part[i:], part[j:], 0.0
                for row in range(np.uint64(len(part) // size - 1)):  # unsigned, so that it vectorises
                    at = row * np.uint64(size)
                    change = x[at] - (x_before[at] if levels[i] else 0.0)
                    total += change * (y[at] - (y_before[at] if levels[j] else 0.0))
                squares[i, j] += total
    return squares, count
