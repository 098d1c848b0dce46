"""The Gaussian likelihood of a sampled linear model."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from symssm.arrays import Floats
from symssm.compiled.algebra import Jets
from symssm.data.dataset import Dataset
from symssm.inference.likelihood import INVALID, Evaluation, Likelihood
from symssm.linear.basis import Unsettled
from symssm.linear.guesses import guesses
from symssm.linear.opening import Opening
from symssm.linear.pilots import pilots
from symssm.linear.plan import Plan, Run, Stretch
from symssm.linear.riccati import discrete_riccati
from symssm.linear.settled import SettledFilter
from symssm.linear.system import Coefficients, System, Table

SLOWEST = 1e-3  # a filter that forgets less than this over a run would cost the correction its digits


class ExactLikelihood(Likelihood):
    method = "exact"

    def __init__(self, system: System, data: Dataset) -> None:
        super().__init__(system.spec, data, system.fixed)
        self.system, self.opening = system, Opening(system, data)
        self.plan = Plan(system, data, self.opening.known)
        self.nobs = self.plan.nobs

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        system, plan, size = self.system, self.plan, len(theta) + 1
        found = system.coefficients(theta, order)
        table = system.table(found, plan.usual, plan.longest)
        start = table and system.start(found, table)
        if table is None or start is None:
            return INVALID
        module, jet = system.module, found.drift.shape[2:]
        general = (module.loglik, module.score, module.hessian)[order][plan.diffuse]
        measure = found.design, found.errors, np.zeros((module.CHANNELS, 1, *jet))
        state = np.zeros((system.size, system.size + 1, *jet))  # the covariance, then the mean
        total, information = np.zeros((1, 1, *jet)), np.zeros((1, 1, size, size))
        runs = _Runs(self, found, table) if len(plan.parts) > 1 else None
        for part in plan.parts:
            if isinstance(part, Run):
                assert runs is not None
                if runs.absorb(part, state, total, information):
                    continue
                part = plan.stretch(part.first, part.first + part.count)
            general(theta, tuple(part), *table, measure, (*start, system.flat), state, (total, information))
        return evaluation(total[0, 0], information[0, 0, 1:, 1:], self.nobs, order)

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return guesses(self, self.system, known)

    def pilots(self) -> Iterator[Likelihood]:
        cost = sum(
            len(part.steps) if isinstance(part, Stretch) else part.count / 30 for part in self.plan.parts
        )
        for data in pilots(self.system, self.data, cost):
            pilot = ExactLikelihood(self.system, data).holding(self.fixed)
            pilot.lower, pilot.upper = self.lower, self.upper
            yield pilot

    def objection(self, theta: Floats) -> str | None:
        return self.opening.objection(theta)

    def cautions(self, theta: Floats) -> list[str]:
        return self.opening.cautions()


def evaluation(total: Floats, information: Floats, nobs: int, order: int) -> Evaluation:
    """From the lower triangles of a log-likelihood's jet, without its constant, and of the information's."""
    value = float(total[0, 0]) - nobs * math.log(2 * math.pi) / 2
    if not math.isfinite(value):
        return INVALID
    if order == 0:
        return Evaluation(value)
    lower = information if order == 1 else -total[1:, 1:]
    index = np.arange(len(lower))
    return Evaluation(value, total[0, 1:], np.where(index[:, None] >= index, lower, lower.T))


class _Runs:
    """The exact filter's steady state at the usual step, applied to one run after another."""

    def __init__(self, likelihood: ExactLikelihood, found: Coefficients, table: Table) -> None:
        self.keep = likelihood.system.keep
        try:
            with np.errstate(all="ignore"):
                self.filter: SettledFilter | None = self._settle(likelihood, found, table)
        except Unsettled:
            self.filter = None

    def absorb(self, run: Run, state: Floats, total: Floats, information: Floats) -> bool:
        """Carries the general filter's arrays across a run, unless that filter must do it itself."""
        if self.filter is None or self.filter.basis.margin * run.count < SLOWEST:
            return False
        keep, law = self.keep, self.keep @ Jets(state)
        passage = self.filter.across(run, law[:, -1:], law[:, :-1] @ keep.T - self.cov)
        state[:] = (keep.T @ Jets.beside([(passage.excess + self.cov) @ keep, passage.mean])).array
        total += passage.loglik.array
        if len(passage.information):
            information[0, 0, 1:, 1:] += passage.information
        return True

    def _settle(self, likelihood: ExactLikelihood, found: Coefficients, table: Table) -> SettledFilter:
        """x is the hidden state given all rows so far, and a row is seen through the step that leads to it."""
        module, size, keep = likelihood.system.module, likelihood.system.size, self.keep
        outputs, drive, offsets = _feeds(likelihood)
        change, noise = map(Jets, table.at(likelihood.plan.usual))
        sees, noise = Jets(found.design[:, :size]), noise[:size, :size]
        moved, pushed = (change[:size, :size] + np.eye(size)) @ keep.T, change[:size, size:] @ drive
        design, shared = sees @ moved, keep @ noise @ sees.T
        direct = -1.0 * (sees @ pushed + Jets(found.design[:, size:]) @ offsets) + outputs
        error = sees @ noise @ sees.T + Jets(found.errors)
        precision, transition = error.inverse()[0], keep @ moved
        regression = shared @ precision
        self.cov = discrete_riccati(
            transition - regression @ design,
            design.T @ precision @ design,
            keep @ noise @ keep.T - regression @ shared.T,
        )
        seen = self.cov @ design.T
        variance = design @ seen + error
        gain = (transition @ seen + shared) @ variance.inverse()[0]
        return SettledFilter(
            module, transition - gain @ design, keep @ pushed + gain @ direct, design, direct, variance
        )


def _feeds(likelihood: ExactLikelihood) -> tuple[Floats, Floats, Floats]:
    """The outputs, what drives a step, and what offsets a measurement, as weights on a row's feeds and 1."""
    module = likelihood.system.module
    feeds = np.eye(module.FEEDS + 1)
    outputs, now, before = feeds[: module.OUTPUTS], *np.split(feeds[module.OUTPUTS : -1], 2)
    held = now if any(likelihood.data.increments) else before
    slopes = [(now - held) / likelihood.plan.usual] if module.LINEAR_HOLD else []
    return outputs, np.concatenate([feeds[-1:], held, *slopes]), np.concatenate([feeds[-1:], now])
