"""The likelihood of a linear model with fractional or flicker noise, or with averages."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from symssm.data.dataset import Dataset
from symssm.data.times import moving_starts
from symssm.data.windows import WindowError, require_after_start
from symssm.families.linear.augmented.guesses import adapted, held
from symssm.families.linear.augmented.jets import Jets
from symssm.families.linear.augmented.model import Augmented, augmented
from symssm.families.linear.augmented.runs import Run, runs
from symssm.families.linear.augmented.schedule import Cuts, Schedule
from symssm.families.linear.augmented.sweep import NoLaw, Sweep
from symssm.families.linear.augmented.whittle import Whittle
from symssm.families.linear.dynamics import dynamics
from symssm.families.linear.exact import ExactLikelihood
from symssm.families.linear.general import misfit
from symssm.families.linear.guesses import guesses, neighbours
from symssm.families.linear.kalman import FADES, SEEN
from symssm.families.linear.plan import Plan, pins
from symssm.families.linear.rates import groups_of
from symssm.families.linear.starts import LinearLikelihood
from symssm.families.linear.subsamples import sample
from symssm.families.linear.system import System
from symssm.inference.objective import INVALID, Evaluation
from symssm.inference.restriction import Dynamics
from symssm.likelihood import Likelihood
from symssm.spec.description import Spec
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import DataError, ModelError

SUBSAMPLES = 2  # on which to search. A larger one would cost more than the maximum of all the data.
TRIES = 3  # on a simple model's subsample, which may not tell noise from roughness at any effort
AFFORDABLE = 8_000  # rows, for a long search
LAGS = 200  # after which the slower of the running sums of innovations has forgotten them


class AugmentedLikelihood(ExactLikelihood):
    """Its `system` is the carrier's, and its `spec` the user's."""

    _tries: int | None = None  # the most guesses, for a subsample

    def __init__(
        self,
        model: Augmented,
        system: System,
        data: Dataset,
        near: bool = False,
        declared_start: list[str] | None = None,
    ) -> None:
        """No window may open before the `declared_start` of these states. An estimated start may move."""
        super().__init__(system, data, near or bool(model.averaged))  # a trend's average is not its value
        self.model, self.spec, self.starts = model, model.spec, dict(list(self.starts.items())[: model.size])
        self.declared_start = moving_starts(self.spec, ()) if declared_start is None else declared_start
        if model.averaged and system.diffuse:
            self.plan = Plan(system, data, self.opening.known)
            self.plan.pins = pins(model.probe(system), data)
            self.plan.diffuse = len(self.plan.pins) > 0
        self.schedule = Schedule.of(self.plan, self.plan.stretch(0, len(data.values)), data.edges)
        self.nobs = int(np.count_nonzero(self.schedule.marks == SEEN))
        if system.module.NUMERICAL and model.width_parameters.any():
            raise ModelError(
                "A width may be a parameter only if each function of t in a drift or an average is made of "
                "polynomials, exponentials and sinusoids. Give the width as a number, or that function as "
                "an input."
            )
        self._cuts = None if model.width_parameters.any() else self.cuts(system.anywhere)
        self._runs: list[Run] = runs(self._cuts, system) if self._cuts else []
        self._general = len(data.values) - sum(run.stop - run.first for run in self._runs)
        self.runs.all = []
        self.costly_hessian = not self._runs and self._general * len(self.free) ** 2 > 10**4

    def cuts(self, theta: Floats, schedule: Schedule | None = None) -> Cuts:
        """The windows of the data's own rows, or of others."""
        model, rows, names = self.model, schedule or self.schedule, [each.name for each in self.spec.outputs]
        try:
            found = Cuts(rows, model.averaged, names, model.widths(theta, rows.inputs[1:], 0)[:, 0, 0])
            for state in self.declared_start[:1]:
                for own, output in zip(found.found, model.averaged, strict=True):
                    require_after_start(own, rows.edges, names[output], state)
        except WindowError as error:
            raise DataError(f"{'A time' if schedule else self.data.place(error.row)} {error}") from None
        return found

    def sweep(self, theta: Floats, order: int) -> Sweep:
        found, cuts = self.plan.coefficients(theta, order), self._cuts or self.cuts(theta)
        return Sweep(self.model, self.system, theta, found, cuts, getattr(self.system, "without", None))

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        if order == 1 and self._runs:  # runs give no information matrix, so the Hessian must stand in
            found = self.evaluate(theta, 2)
            return found._replace(curvature=_positive(found.curvature)) if found.value > -np.inf else found
        with np.errstate(all="ignore"), contextlib.suppress(NoLaw, DataError, np.linalg.LinAlgError):
            return self._evaluated(self.sweep(theta, order))
        return INVALID

    def value_and_score(self, theta: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"), contextlib.suppress(NoLaw, DataError, np.linalg.LinAlgError):
            return self._evaluated(self.sweep(theta, 1))[:2]
        return INVALID[:2]

    logliks, hessian_cost, surrogate = Likelihood.logliks, Likelihood.hessian_cost, Likelihood.surrogate

    def last_law(self, theta: Floats) -> None:
        """The carrier's states alone have no law that would serve."""

    def recursion(self, theta: Floats, order: int = 0) -> None:
        """The filter never settles."""

    def start_covariance(self, theta: Floats) -> Floats:
        """Among the carrier's states."""
        sweep = self.sweep(theta, 0)
        own = np.unique(sweep.origins, return_index=True)[1]
        return sweep.start[0, sweep.layout.top + own][:, own]

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        other = self.copy()
        other.data = self.plan.centring.data if self.plan.centring else self.data  # to show the scatter
        plain = guesses(other, self.model.plain, held(self, known))
        for attempt, theta in enumerate(islice(plain, self._tries)):
            yield adapted(self, theta, known, attempt)

    def neighbours(self, theta: Floats) -> Iterator[Floats]:
        kept = dict(zip(self.names, theta.tolist(), strict=True))
        own = self.holding({name: kept[name] for name in held(self, self.fixed)})
        return neighbours(own, self.model.plain, theta)

    def subsamples(self) -> Iterator[ExactLikelihood]:
        for part in islice(super().subsamples(), 0 if self._spectral else SUBSAMPLES):
            part._tries = TRIES if self._is_simple else None  # type: ignore[attr-defined]
            yield part

    def affordable(self) -> Any:
        if self._spectral:
            small = self.on(sample(self.system, self._modest, AFFORDABLE // 20))
            return Whittle(self, small, self._spectral.first, self._spectral.periodogram)
        if len(self.data.values) < 2 * AFFORDABLE or self._needs_every_row():
            return self
        return self.on(sample(self.system, self._modest, AFFORDABLE))

    @property
    def locations(self) -> Flags:
        """The parameters that only shift the mean."""
        return (np.array(self.system.module.ROLES, str) == "location") & ~self.model.own_parameters

    @property
    def _spectral(self) -> Run | None:
        """The longest run, if its periodogram in bands tells most of what it does: there is no peak."""
        run = max(self._runs, key=lambda each: each.stop - each.first, default=None)
        smooth = not (self.system.module.CHANNELS or groups_of(self.system))
        return run if run and smooth and (self.free & ~self.locations).any() else None

    def dynamics(self, theta: Floats) -> Dynamics:
        return dynamics(self.system, self.data, self.free & ~self.model.own_parameters, theta)

    def rough(self) -> Likelihood:
        return self

    @property
    def confirmations(self) -> int:
        """A simple model's rival maxima have been looked for on a subsample, if there is one."""
        searched = self._tries is None and not self._spectral and next(self.subsamples(), None)
        return 1 if self._is_simple and searched else 2 + (len(self.parameters) > 4 and not self._is_simple)

    @property
    def _is_simple(self) -> bool:
        """With one hidden state and one Hurst index at most, and no parameter in a function of inputs."""
        model = self.model
        most = max(int(model.plain.hidden.sum()), int(model.hursts.sum()))
        return most <= 1 and "shape" not in self.system.module.ROLES

    def warnings(self, theta: Floats) -> list[str]:
        return self.opening.warnings()

    def _part(self, data: Dataset) -> "AugmentedLikelihood":
        return AugmentedLikelihood(self.model, self.system, data, not self.plan.centring, self.declared_start)

    def _evaluated(self, sweep: Sweep) -> Evaluation:
        jets, table, row, marks = sweep.jets, sweep.table(), 0, self.schedule.marks
        total, curvature, residuals = np.zeros(jets.size), np.zeros((jets.parameters,) * 2), []
        for run in *self._runs, None:
            for rows in sweep.spans(row, run.first if run else None):
                seen, used = sweep.run(sweep.piece(rows), table).seen, marks[rows] == SEEN
                curvature += _add_terms(jets, seen[used], total)
                residuals.append(np.where(used, seen[:, :, 1, 0] / np.sqrt(seen[:, :, 0, 0]), 0.0))
            row = run.across(sweep, table, total) if run else row
        if not math.isfinite(total.sum()):
            return INVALID
        if jets.order == 2:
            curvature -= jets.hessian(total)
        value = float(total[0]) - self.nobs * math.log(2 * math.pi) / 2
        if not jets.order:
            return Evaluation(value)
        return Evaluation(value, total[1 : 1 + jets.parameters], curvature, lambda: _misfit(residuals))


class FittedLikelihood(LinearLikelihood, AugmentedLikelihood):
    """With the choice of a start that the data can overrule."""

    def __init__(self, model: Augmented, system: System, data: Dataset) -> None:
        AugmentedLikelihood.__init__(self, model, system, data)
        self._label_starts()
        if not self._cuts:  # so that a fault in the windows is named, and is not just an invalid point
            values = held(self, self.fixed)
            self.cuts(np.array([values.get(name, 0.5) for name in self.names]))

    def _with_diffuse(self, states: tuple[str, ...]) -> "FittedLikelihood":
        return FittedLikelihood(self.model, self.model.system(states), self.data)

    def _exact(self, spec: Spec, data: Dataset) -> AugmentedLikelihood:
        model = augmented(spec, self.system.fixed)
        return AugmentedLikelihood(model, model.system(), data, declared_start=self.declared_start)


def _add_terms(jets: Jets, seen: Floats, total: Floats) -> Any:
    """Adds the terms that are linear in each part of the filter's jets, and returns the curvature's rest.

    At order 1 that is the information.
    """
    variances, errors = seen[:, 0], seen[:, 1]
    weights, first = 1 / variances[:, 0], slice(1, 1 + jets.parameters)
    weighted = errors[:, 0] * weights
    total[0] -= (np.log(variances[:, 0]).sum() + weighted @ errors[:, 0]) / 2
    if not jets.order:
        return 0.0
    total[1:] -= (weights - weighted**2) @ variances[:, 1:] / 2 + weighted @ errors[:, 1:]
    relative, slopes = variances[:, first] * weights[:, None], errors[:, first]
    if jets.order == 2:
        slopes = slopes - errors[:, :1] * relative
    return (slopes.T * weights) @ slopes + relative.T @ relative / (2 if jets.order == 1 else -2)


def _misfit(residuals: list[Floats]) -> float:
    """From the general filter's standardised innovations."""
    columns = np.concatenate(residuals).T
    sums = [
        [z[1:] @ np.convolve(z, fade ** np.arange(LAGS))[: len(z) - 1] for fade in FADES] for z in columns
    ]
    return misfit(np.array(sums), max(int(np.count_nonzero(columns)), 1) / len(columns))


def _positive(curvature: Floats) -> Floats:
    """With the signs of its eigenvalues dropped, in units that give it a unit diagonal."""
    units = np.sqrt(abs(curvature.diagonal()))
    units[units == 0] = 1.0
    values, axes = np.linalg.eigh(curvature / units / units[:, None])
    return (axes * abs(values)) @ axes.T * units * units[:, None]
