"""The Gaussian likelihood of a sampled linear model."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain, islice

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.linear.basis import NoSteadyState
from symssm.families.linear.centring import centring
from symssm.families.linear.dynamics import dynamics
from symssm.families.linear.general import GeneralFilter, blank_totals, evaluation, misfit
from symssm.families.linear.guesses import guesses, neighbours
from symssm.families.linear.opening import Opening
from symssm.families.linear.plan import Plan, Run, Stretch
from symssm.families.linear.rates import alias_handicap
from symssm.families.linear.runs import InnovationFilter, MomentFilter, Runs
from symssm.families.linear.steady_state import steady_state
from symssm.families.linear.subsamples import sample, subsamples
from symssm.families.linear.system import Coefficients, System
from symssm.families.linear.transitions import Table
from symssm.families.linear.twins import twin_warnings
from symssm.inference.objective import INVALID, Evaluation
from symssm.inference.restriction import Dynamics
from symssm.inference.waves import has_waves
from symssm.likelihood import Likelihood
from symssm.support.arrays import Floats

AFFORDABLE = 25_000  # rows of the general filter, each worth ten in a run
SLOWEST = 1e-3  # a filter that forgets less than this over a run would cost the correction its digits


class ExactLikelihood(Likelihood):
    method = "exact"
    precision = 1e-10  # of the covariance in the general filter

    def __init__(self, system: System, data: Dataset, near: bool = False) -> None:
        """Data that are known to be `near` 0 need no centring."""
        super().__init__(system.spec, data, system.fixed)
        self.system, self.opening = system, Opening(system, data)
        self.plan = Plan(system, data, self.opening.known, None if near else centring(system, data))
        self.nobs = self.plan.nobs
        self.runs = Runs(system, [part for part in self.plan.parts if isinstance(part, Run)])
        self._general = sum(len(part.steps) for part in self.plan.parts if isinstance(part, Stretch))  # rows
        self._smallest: list[ExactLikelihood] = []  # of the subsamples, once made. Copies share it.
        self.costly_hessian = self._general * system.size**2 * len(self.free) ** 2 > 10**5

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        system, plan = self.system, self.plan
        found = plan.coefficients(theta, order)
        table, start = system.sampled(found, plan.usual, plan.longest)
        if table is None or start is None:
            return INVALID
        module, jet = system.module, found.drift.shape[2:]
        general = GeneralFilter(plan, theta, found, table, start)
        state = general.state
        totals, steady = blank_totals(module, jet), self._steady_filter(found, table, order)
        for part in plan.parts:
            if isinstance(part, Run):
                if steady and steady.basis.margin * part.count > SLOWEST:
                    entries = state.reshape(-1, *jet)
                    entries[system.law] = steady.across(part, entries.take(system.law, axis=0), totals)
                    continue
                part = plan.stretch(part.first, part.first + part.count)
            elif part is plan.bare_start:  # spares a long record the compiling of the general filter
                state[:, :-1], state[:, -1:] = start[1], start[0]
                continue
            general.across(part, totals, self.precision)

        def gain() -> float:
            return max(
                misfit(totals[2], max(self.nobs, 1) / module.OUTPUTS), steady.misfit() if steady else 0
            )

        return evaluation(totals, self.nobs, order, gain)

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        other = self.copy()
        other.data = self.plan.centring.data if self.plan.centring else self.data  # to show the scatter
        return guesses(other, self.system, known)

    def subsamples(self) -> Iterator["ExactLikelihood"]:
        """The smallest is kept, since the check of the start reads it again."""
        cost = self._general + (len(self.data.values) - self._general) / 40
        if not self._needs_every_row():
            kept = self._smallest.copy()
            rest = islice(subsamples(self.system, self._modest, cost), len(kept), None)
            for part in chain(kept, map(self._part, rest)):
                self._smallest[:] = self._smallest or [part]
                yield part.restricted_as(self)

    def on(self, data: Dataset) -> "ExactLikelihood":
        """The same likelihood of a part of the data."""
        return self._part(data).restricted_as(self)

    def rough(self) -> Likelihood:
        other = self.copy()
        other.precision = 1e-2
        return other

    def affordable(self) -> Likelihood:
        rows = len(self.data.values)
        share = AFFORDABLE / (self._general + (rows - self._general) / 10)
        if share > 0.5 or self._needs_every_row():
            return self
        return self.on(sample(self.system, self._modest, int(share * rows), unbroken=True))

    @property
    def confirmations(self) -> int:
        """The maxima of one hidden state differ in time scale, and a wrong one shows as misfit."""
        module = self.system.module
        return 1 if module.HIDDEN == 1 and "shape" not in module.ROLES else super().confirmations

    def objection(self, theta: Floats) -> str | None:
        return self.opening.objection(theta)

    def warnings(self, theta: Floats) -> list[str]:
        return self.opening.warnings() + twin_warnings(self, theta)

    def dynamics(self, theta: Floats) -> Dynamics:
        return dynamics(self.system, self.data, self.free, theta)

    def _needs_every_row(self) -> bool:
        """A part of the data would not tell an unknown frequency closely enough for the whole."""
        return has_waves(self.spec) and bool(self.waves(self.free).timed)

    @property
    def _modest(self) -> Dataset:
        """The data without any large trend that the likelihood ignores, so that a part keeps its digits."""
        return self.plan.centring.equivalent if self.plan.centring else self.data

    def _part(self, data: Dataset) -> "ExactLikelihood":
        return ExactLikelihood(self.system, data, near=not self.plan.centring)

    def _steady_filter(
        self, found: Coefficients, table: Table, order: int
    ) -> InnovationFilter | MomentFilter | None:
        if self.runs.all:
            step = table.at(self.plan.usual)
            if recursion := steady_state(
                step, found.design, found.errors, self.system.keep, self._regressors
            ):
                with contextlib.suppress(NoSteadyState):
                    return self.runs.filter(recursion, order)
        return None

    @cached_property
    def _regressors(self) -> Floats:
        """See `steady_state`."""
        module, lagged = self.system.module, any(self.data.increments)
        regressors = np.eye(module.OUTPUTS + 2 * module.CHANNELS + 1)
        outputs, now, before, _ = np.split(regressors, module.OUTPUTS + module.CHANNELS * np.arange(3))
        held = np.where(lagged & ~np.array(module.TIMED, dtype=bool)[:, None], now, before)
        slopes = [(now - held) / self.plan.usual] if module.LINEAR_HOLD else []
        return np.concatenate([outputs, regressors[-1:], held, *slopes, regressors[-1:], now])

    def neighbours(self, theta: Floats) -> Iterator[Floats]:
        return neighbours(self, self.system, theta)

    def handicap(self, theta: Floats) -> float:
        return alias_handicap(self.system, self.data, theta)
