"""The Gaussian likelihood of a sampled linear model."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.linear.basis import NoSteadyState
from symssm.families.linear.centring import centring
from symssm.families.linear.dynamics import dynamics
from symssm.families.linear.general import GeneralFilter, Totals, blank_totals, evaluation, misfit
from symssm.families.linear.guesses import guesses, neighbours
from symssm.families.linear.lanes import in_lanes
from symssm.families.linear.opening import Opening
from symssm.families.linear.plan import Plan, Run, Stretch
from symssm.families.linear.rates import alias_handicap, groups_of
from symssm.families.linear.runs import InnovationFilter, MomentFilter, Runs
from symssm.families.linear.steady_state import Recursion, steady_state
from symssm.families.linear.subsamples import sample, subsamples
from symssm.families.linear.system import System
from symssm.families.linear.twins import twin_warnings
from symssm.families.linear.whittle import Whittle
from symssm.inference.objective import INVALID, Evaluation, Objective
from symssm.inference.restriction import Dynamics
from symssm.inference.waves import has_waves
from symssm.likelihood import Evaluations, Likelihood
from symssm.support.arrays import Floats, Integers

AFFORDABLE = 25_000  # rows of the general filter, each worth ten in a run
SPECTRAL = 3, 2000  # the fewest hidden states and rows at which a periodogram shortens the search
COSTLY = 2 * 10**4  # rows times states and parameters squared, beyond which a Hessian costs several scores
REVERSE = 16  # parameters, beyond which a score costs less in reverse
HEAD = 256  # rows of a run that the general filter takes first, if its start is too wide
SLOWEST = 1e-3  # a filter that forgets less than this over a run would cost the correction its digits


class ExactLikelihood(Likelihood):
    method = "exact"
    precision = 1e-10  # of the covariance in the general filter

    def __init__(self, system: System, data: Dataset, near: bool = False, long: bool = False) -> None:
        """Data that are known to be `near` 0 need no centring. For `long`, see Plan."""
        super().__init__(system.spec, data, system.fixed)
        self.system, self.opening = system, Opening(system, data)
        self.plan = Plan(system, data, self.opening.known, None if near else centring(system, data), long)
        self.nobs = self.plan.nobs
        self.runs = Runs(system, [part for part in self.plan.parts if isinstance(part, Run)])
        self._general = sum(len(part.steps) for part in self.plan.parts if isinstance(part, Stretch))  # rows
        self._smallest: list[ExactLikelihood] = []  # of the subsamples, once made. Copies share it.
        self.costly_hessian = self._general * system.size**2 * len(self.free) ** 2 > COSTLY

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        if not (general := self._general_filter(theta, order)):
            return INVALID
        totals, steady = self._filtered(general, informs=order == 1)

        def gain() -> float:
            rows = max(self.nobs, 1) / self.system.module.OUTPUTS
            return max(misfit(totals[2], rows), steady.misfit() if steady else 0)

        return evaluation(totals, self.nobs, order, gain)

    def value_and_score(self, theta: Floats) -> tuple[float, Floats]:
        if not (general := self._general_filter(theta, 1)):
            return INVALID[:2]
        if len(theta) > REVERSE and not self.runs.all and isinstance(stretch := self.plan.parts[0], Stretch):
            general.reverse(stretch, totals := blank_totals(self.system.module, general.jet), self.precision)
        else:
            totals = self._filtered(general)[0]
        return evaluation(totals, self.nobs, 1)[:2]

    def logliks(
        self, thetas: Floats, series: Integers | None = None, order: int = 0, among: Sequence[int] = ()
    ) -> Evaluations:
        """A long run is quicker in the steady-state filter, one vector at a time."""
        if len(self.data.values) - self._general < AFFORDABLE and self._in_lanes:
            return self._in_lanes.logliks(thetas, series, order, among)
        return super().logliks(thetas, series, order, among)

    @cached_property
    def _in_lanes(self) -> Likelihood | None:
        return in_lanes(self)

    def last_law(self, theta: Floats) -> Floats | None:
        """The states' covariance beside their mean after the last row, as the plan centres them."""
        if not (general := self._general_filter(theta, 0)):
            return None
        self._filtered(general)
        return general.state[:, :, 0, 0]

    def recursion(self, theta: Floats, order: int = 0) -> Recursion | None:
        """The steady-state filter at the usual step, if there is one."""
        general = self._general_filter(theta, order)
        return self._recursion(general) if general else None

    def _general_filter(self, theta: Floats, order: int) -> GeneralFilter | None:
        found = self.plan.coefficients(theta, order)
        table, start = self.system.sampled(found, self.plan.usual, self.plan.longest)
        return (
            None if table is None or start is None else GeneralFilter(self.plan, theta, found, table, start)
        )

    def _filtered(
        self, general: GeneralFilter, informs: bool = False
    ) -> tuple[Totals, InnovationFilter | MomentFilter | None]:
        """Hands the state's law from part to part."""
        plan, state = self.plan, general.state
        totals, steady = blank_totals(self.system.module, general.jet), self._steady_filter(general, informs)
        for part in plan.parts:
            if isinstance(part, Run):
                self._across(part, general, steady, totals)
            elif part is plan.bare_start:  # spares a long record the compiling of the general filter
                state[:, -1:], state[:, :-1] = general.start
            else:
                general.across(part, totals, self.precision)
        return totals, steady

    def _across(
        self, run: Run, general: GeneralFilter, steady: InnovationFilter | MomentFilter | None, totals: Totals
    ) -> None:
        """A law that is too wide for the steady-state filter is first narrowed by the general one."""
        entries, law = general.state.reshape(-1, *general.jet), self.system.law
        stop, head = run.first + run.count, HEAD
        while steady and steady.basis.margin * run.count > SLOWEST:
            with contextlib.suppress(NoSteadyState):
                entries[law] = steady.across(run, entries.take(law, axis=0), totals)
                return
            if run.count < 8 * head:
                break
            general.across(self.plan.stretch(run.first, run.first + head), totals, self.precision)
            if not np.isfinite(totals[0].item(0)):
                return
            run, head = self.plan.run(run.first + head, stop), 8 * head
        general.across(self.plan.stretch(run.first, stop), totals, self.precision)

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

    def surrogate(self) -> Objective | None:
        """Whittle's. Its bands would blur a peak or the response to an input, and its taper hides a start."""
        data, system, module = self.data, self.system, self.system.module
        if SPECTRAL[0] > module.HIDDEN or len(data.values) < SPECTRAL[1]:
            return None
        even = data.step and data.complete and len(data.edges) == 2 and module.STEADY
        if not (even and system.stationary[system.hidden].all()) or module.CHANNELS or groups_of(system):
            return None
        values = self.plan.values[1:] - np.where(self.plan.levels, self.plan.values[:-1], 0)
        return Whittle(self, self.on(sample(system, self._modest, 1500)), values)

    def affordable(self) -> Likelihood:
        rows = len(self.data.values)
        share = AFFORDABLE / (self._general + (rows - self._general) / 10)
        if share > 0.5 or self._needs_every_row():
            return self
        return self.on(sample(self.system, self._modest, int(share * rows), unbroken=True))

    @property
    def hessian_cost(self) -> float:
        return self.costly_hessian * min(2 + len(self.free) / 4, 5)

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
        return ExactLikelihood(self.system, data, near=not self.plan.centring, long=self.plan.long)

    def _steady_filter(self, general: GeneralFilter, informs: bool) -> InnovationFilter | MomentFilter | None:
        if self.runs.all and (recursion := self._recursion(general)):
            with contextlib.suppress(NoSteadyState):
                return self.runs.filter(recursion, informs)
        return None

    def _recursion(self, general: GeneralFilter) -> Recursion | None:
        step, found = general.table.at(self.plan.usual), general.found
        return steady_state(step, found.design, found.errors, self.system.keep, self._regressors)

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
