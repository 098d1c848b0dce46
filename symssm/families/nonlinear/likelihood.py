"""The likelihood of a nonlinear model, by the moment filter or by the extended Kalman filter."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from symssm import cache
from symssm.data.dataset import Dataset
from symssm.data.windows import WindowError
from symssm.families.nonlinear import batches
from symssm.families.nonlinear.engine import Engine, Failure, Grid, Pass, Rows
from symssm.families.nonlinear.filter import Result, Status
from symssm.families.nonlinear.moments import downstream
from symssm.families.nonlinear.readings import as_levels, require_possible
from symssm.families.nonlinear.sizes import Sizes
from symssm.families.nonlinear.starts import opening, start_kinds
from symssm.families.nonlinear.windows import anchored, marked, widths
from symssm.inference.formulas import formulas_of
from symssm.inference.objective import INVALID, Evaluation
from symssm.likelihood import Evaluations, Likelihood, no_maximum, spike_variance
from symssm.spec.description import Spec
from symssm.spec.windows import windows
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, ModelError

SUBSAMPLE = 500  # the rows that a search begins on, if there are at least three times as many
GROWTH = 12  # from one subsample to the next
AFFORDABLE = 20_000  # rows
KURTOSIS = 1.5  # a factor on the error for what skewness does not show, measured against exact likelihoods
GRID_RESOLUTION = 1e-4  # what its changes of spacing may add up to
LONG_RESOLUTION = 1e-5  # what the solver's changes of step may add up to on a long record
SHORTEST = 1e-15  # of the span: stands for a width that is not known yet
PAUSE = 1e-8  # of the time between two readings: the least between their windows, so that both ends can move
ARRIVING = 0.1  # the square of a Newton step in standard errors, after which there is seldom another
TINY = 1e-3  # of its typical size, below which a parameter's value no longer sets its unit


class FilterLikelihood(Likelihood):
    grid_error = 0.0
    reported: int | None = None  # the parameters that users see, if the rest are an estimated start's
    _assessed: tuple[bytes, int, list[float]] = b"", 0, [0.0, 0.0]
    _last: tuple[Floats, Floats] | None = None  # the point of the last Hessian, and that Hessian
    _widths_are_estimated = False

    def __init__(self, spec: Spec, data: Dataset, method: str, fixed: Mapping[str, float]) -> None:
        super().__init__(spec, data, fixed)
        self.method, module = method, cache.module(spec)
        data, self._lost = as_levels(spec, data)
        self._levels = data
        require_possible(spec, data)
        if method == "ekf" and any(output.limits for output in spec.outputs):
            raise ModelError("method='ekf' cannot use censored values. Leave method out.")
        noisy = downstream(module, module.NOISY)
        self.is_rigid = not (module.LINEAR or all(noisy)) and not any(
            output.limits for output in spec.outputs
        )
        located = [output.is_count or output.mean != "0" for output in spec.outputs]
        self.sizes = Sizes(spec, data, located, any(noisy))
        self.suits_grid = (
            noisy == (True,) and method != "ekf" and all(o.noise or o.is_count for o in spec.outputs)
        )
        self.is_gaussian = module.LINEAR and all(
            not measurement.states or (measurement.linear and output.law != "StudentT" and not output.limits)
            for measurement, output in zip(module.MEASUREMENTS, spec.outputs, strict=True)
        )
        self.resolution = LONG_RESOLUTION * (len(data.values) > 4 * SUBSAMPLE)
        self.costly_hessian = len(spec.names) > 5
        self.begin(start_kinds(spec, fixed))
        if module.WINDOWS:
            self._admit_windows()

    def begin(self, kinds: tuple[str, ...]) -> None:
        self.starts = dict(zip(self.starts, kinds, strict=False))
        self.engine = Engine(self.spec, kinds, self.method == "ekf", self.sizes.span)
        self.rows = Rows.of(
            self.spec,
            self._levels,
            opening(self.spec, self._levels, kinds, self.sizes, self.fixed, self._lost),
        )
        self.nobs = (
            int(np.count_nonzero(self.rows.values == self.rows.values)) - len(self.rows.conditioned) + 1
        )

    def on(self, rows: Rows) -> Self:
        other = self.copy()
        other.rows = rows
        return other

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        if order == 0 or not len(theta):
            value = self.engine.value(self.rows, theta)
            return Evaluation(value) if value > -np.inf else INVALID
        found = self.engine.score(self.rows, theta) if order == 1 else self._hessian(theta)
        if (
            found is None
            or not np.isfinite(found[2][self.free][:, self.free] if self.fixed else found[2]).all()
        ):
            return INVALID
        value, score, curvature = found
        if self.fixed:  # a parameter that is held need have no derivative
            score, curvature = np.nan_to_num(score), np.nan_to_num(curvature)
        return Evaluation(value, score, curvature if order == 1 else -curvature)

    def logliks(
        self, thetas: Floats, series: Integers | None = None, order: int = 0, among: Sequence[int] = ()
    ) -> Evaluations:
        if self.engine.grid or self.engine.split or self._widths_are_estimated:
            return super().logliks(thetas, series, order, among)
        rows = self.engine.marked(self.rows, np.full(len(self.names), np.nan))
        return batches.logliks(self.engine, rows, thetas, series, order, among)

    def log_units(self) -> Floats:
        return np.array([float(name in self.sizes.equations.logarithms) for name in self.names])

    def subsamples(self) -> Iterator[Likelihood]:
        count = SUBSAMPLE
        while 3 * count <= self.rows.edges[-1]:
            yield self.on(self.rows.head(count))
            count *= GROWTH

    def affordable(self) -> Likelihood:
        return self if self.rows.edges[-1] < 2 * AFFORDABLE else self.on(self.rows.head(AFFORDABLE))

    @property
    def confirmations(self) -> int:
        """A short transient, such as an outbreak, has a wide false maximum where noise explains it all."""
        is_transient = (
            not self.engine.module.LINEAR and len(self.data.values) < SUBSAMPLE and bool(anchored(self.spec))
        )
        return super().confirmations + max(2 * self.is_rigid, 3 * is_transient)

    def objection(self, theta: Floats) -> str | None:
        """A first row whose density is far beyond that of the others is being fitted exactly."""
        if not self._spike:
            return None
        height, message = self._spike
        return message if self.on(self.rows.head(1)).evaluate(theta, 1).value > height else None

    @cached_property
    def _spike(self) -> tuple[float, str] | None:
        """That log-density, with its message, if noise in the states could excuse all the later rows."""
        module, values, message = self.engine.module, self._levels.values, None
        noisy, declared = downstream(module, module.NOISY), anchored(self.spec)
        if len(self.data.edges) > 2 or not (any(noisy) and declared):
            return None
        height = 0.0
        for output, law, column in zip(self.spec.outputs, module.MEASUREMENTS, values.T, strict=True):
            if output.is_count or np.isnan(column[0]) or np.isfinite(column[:1000]).sum() < 2:
                continue
            height -= math.log(2 * math.pi * spike_variance(column) or math.ulp(0)) / 2
            states = [module.STATES[i] for i in law.states if noisy[i] and module.STATES[i] in declared]
            if states and set(formulas_of(self.spec).node(output.scale or "0").names()) & set(
                self.parameters
            ):
                message = message or no_maximum(output.name, states[0])
        return (height, message) if message else None

    def gridded(self, grid: Grid | None) -> Self:
        other = self.copy()
        other.method, other.engine = "grid" if grid else "moments", replace(self.engine, grid=grid)
        other.resolution = GRID_RESOLUTION if grid else self.resolution
        return other

    def divergence(self, theta: Floats) -> float:
        """About the Kullback-Leibler divergence D of the Gaussian filter's predictions from the exact ones.

        A prediction of skewness g is g²/12 from normal. The estimates' bias is at most sqrt(2 D) errors.
        """
        return self._divergences(theta)[0]

    def approximation(self, theta: Floats) -> float:
        """A divergence D lowers a log-likelihood by D on average, with an sd of sqrt(2 D)."""
        if self.engine.grid:
            return self.grid_error
        divergence = self._divergences(theta)[1]
        return KURTOSIS * (divergence + math.sqrt(2 * divergence))

    def _divergences(self, theta: Floats) -> list[float]:
        if not self.is_gaussian and self._assessed[:2] != (theta.tobytes(), id(self.rows)):
            self._remember(theta, self.engine.run(self.rows, np.array(theta), assess=True))
        return self._assessed[2]

    def _hessian(self, theta: Floats) -> tuple[float, Floats, Floats] | None:
        """One that may be Newton's last also assesses the filter, which spares a pass at the maximum."""
        assess = False
        if self._last and not (self.is_gaussian or self.engine.grid):
            step = theta - self._last[0]
            assess = bool(abs(step @ self._last[1] @ step) < ARRIVING)
        found = self.engine.hessian(self.rows, theta, np.maximum(abs(theta), self._least_units), assess)
        if found is None:
            return None
        self._last = theta, found[2]
        if assess:
            self._remember(theta, found[3])
        return found[:3]

    def _remember(self, theta: Floats, found: Pass) -> None:
        sums = np.zeros(2) if found.failure else found.results[Result.SKEWNESS : Result.LOGLIK]
        self._assessed = theta.tobytes(), id(self.rows), (sums / 12).tolist()

    def explained(self, failure: Failure, place: str = "") -> str:
        place = place or f"{self.data.place(failure.row)} (t = {self.data.times[failure.row]:g})"
        if failure.status == Status.WINDOW:
            return f"{place} {failure.reason}"
        if failure.status == Status.STATES:
            return (
                f"The states cannot be carried on to {place}: they blow up, leave their domain, or change "
                "too fast for the solver."
            )
        return (
            f"{self.spec.outputs[failure.output].name} has no likelihood at {place}: its law cannot produce "
            "that value, or a state or a parameter has left the law's domain."
        )

    def _admit_windows(self) -> None:
        """Refuses windows that cannot be. A width that is a parameter is bounded by the room that it has."""
        module, data, theta = self.engine.module, self._levels, np.full(len(self.names), np.nan)
        used, inputs = ~np.isnan(data.values), self.rows.inputs
        self._widths_are_estimated = bool(np.isnan(widths(module, theta, inputs)).any())
        theta[~self.free] = [self.fixed[name] for name in self.names if name in self.fixed]
        lengths = [
            np.nan_to_num(each, nan=SHORTEST * self.sizes.span) for each in widths(module, theta, inputs)
        ]
        try:
            marked(self.spec, lengths, data.edges, data.steps, inputs, used, blanks=False)
        except WindowError as error:
            raise DataError(f"{data.place(error.row)} {error}") from None
        for window in (each for each in windows(self.spec) if each.width in self.parameters):
            i, rows = self.names.index(window.width), np.flatnonzero(used[:, window.output])
            if anchored(self.spec):
                rows = np.union1d(rows, data.edges[:-1])
            room = np.diff(data.times[rows])[np.diff(data.series[rows]) == 0].min(initial=np.inf)
            self.lower[i], self.upper[i] = max(self.lower[i], 0), min(self.upper[i], room * (1 - PAUSE))

    @cached_property
    def _least_units(self) -> Floats:
        typical, logarithms = self.sizes.typical({}), self.sizes.equations.logarithms
        return TINY * np.array([1.0 if name in logarithms else typical[name] for name in self.spec.names])
