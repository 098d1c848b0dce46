"""The likelihood of a fractional model, under any of its rules for a step."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.fractional.coefficients import (
    Coefficients,
    fittable_module,
    hurst_values,
    lamperti_increments,
    places,
)
from symssm.families.fractional.density import Derivatives, Independent, Part, derivatives, log_density
from symssm.families.fractional.jets import ONE, Jets, Sum, determinants_of
from symssm.families.fractional.residuals import Residuals
from symssm.families.fractional.semiseparable import Semiseparable
from symssm.families.fractional.steps import Steps, levels_of, steps_of
from symssm.families.fractional.toeplitz import Toeplitz
from symssm.inference.objective import INVALID, Evaluation
from symssm.inference.restriction import Dynamics, half_log_det, response
from symssm.likelihood import Likelihood
from symssm.spec.description import Spec
from symssm.support.arrays import Floats

T = TypeVar("T")

_ROUNDING = 0.4  # of a kink, as a share of a step's usual move

POINTS = 2000  # of the path, over which slopes are averaged
ONE_SIGNED = 0.5  # the share of a slope's mean square that its mean must hold


class FractionalLikelihood(Likelihood):
    """Its value and derivatives. `estimator.py` adds how it is searched and corrected."""

    def __init__(self, spec: Spec, data: Dataset, method: str, fixed: Mapping[str, float]) -> None:
        super().__init__(spec, data, fixed)
        self.method, self._nuggets = method, [0.0] * len(spec.states)
        held = np.array([fixed.get(name, np.nan) for name in spec.names])
        self.brownian = [hurst == 0.5 for hurst in hurst_values(spec, held)]
        self.levels = levels_of(spec, data, self.fixed, fittable_module(spec).NEEDS_LEVEL)
        self.all_steps = steps_of(spec, data, self.levels)  # a subsample uses only some
        self._use(self.all_steps)
        self._widths = None
        if method == "linearised" and fittable_module(spec).ROUNDED:
            moves = (self.steps.after - self.steps.before)[:, : len(spec.states)]
            self._widths = _ROUNDING * np.sqrt(np.mean(moves**2, axis=0))

    def _use(self, steps: Steps) -> None:
        self.steps, self.nobs = steps, len(steps) * len(self.spec.states)
        self._kept: dict[Any, tuple[Any, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": {}}

    def on(self, steps: Steps) -> FractionalLikelihood:
        """The same likelihood of other steps."""
        other = copy.copy(self)
        other._use(steps)
        return other

    def with_nugget(self, noise: int, nugget: float) -> FractionalLikelihood:
        """With an independent error in each level, of this variance relative to a usual step's noise."""
        other = self.on(self.steps)
        other._nuggets = [nugget * (i == noise) for i in range(len(self._nuggets))]
        return other

    def at(self, theta: Floats, order: int = 0) -> Coefficients:
        return Coefficients(self.spec, theta, order, self.free, self._widths)

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        if not all(0 < hurst < 1 for hurst in hurst_values(self.spec, theta)):
            return INVALID
        with np.errstate(all="ignore"):
            if order == 0:
                value = self._value(self.at(theta))
                return Evaluation(value) if math.isfinite(value) else INVALID
            # Second derivatives add little to the cost of the first, so orders 1 and 2 share one evaluation.
            key = theta.tobytes(), self.free.tobytes()
            found, information = self._remembered("jets", key, lambda: self._derivatives(self.at(theta, 2)))
        if order == 2 or found is INVALID or _is_positive(found.curvature[self.free][:, self.free]):
            return found
        return found._replace(curvature=information)

    def start_text(self) -> str:
        if any(self.data.increments):
            return "one step before the first row"
        return "conditioned on the first level"

    def dynamics(self, theta: Floats) -> FractionalDynamics:
        return FractionalDynamics(self, theta)

    def innovations(self, theta: Floats) -> Floats:
        """Standardised errors of prediction, by noise and step."""
        at = self.at(theta)
        found = self.residuals(at)
        each = enumerate(zip(found.noises, at.hursts(), found.rates, abs(at.scales()), strict=True))
        return np.array([self.whitened(i, r.value, hurst, k[0, 0]) / s for i, (r, hurst, k, s) in each])

    def terms(self, theta: Floats) -> Floats:
        """Each step's share of the log-likelihood, without the constant of a normal density."""
        at = self.at(theta)
        found = self.residuals(at)
        logs = np.log(abs(found.jacobians()[0] / at.values("volume", self.steps.after)[0]))
        for i, (hurst, scale) in enumerate(zip(at.hursts(), at.scales(), strict=True)):
            for span, covariance, step in self.parts(i, hurst, found.rates[i][0, 0]):
                logs[span] -= np.log(abs(scale) * step**hurst * covariance.spreads())
        return logs - np.square(self.innovations(theta)).sum(axis=0) / 2

    def residuals(self, at: Coefficients) -> Residuals:
        return Residuals(at, self.steps, self.method, self.geometry(at)[0])

    def geometry(self, at: Coefficients) -> tuple[list[Jets], Floats]:
        """The steps in Lamperti coordinates and the log volume of sigma's shape, which seldom change."""

        def compute() -> tuple[list[Jets], Floats]:
            found = lamperti_increments(at, self.steps.before, self.steps.after)
            if self.steps.offsets is not None:
                for increment, offset in zip(found, self.steps.offsets.T, strict=True):
                    increment.rows[0] -= offset
            volume = Sum([(at.at("volume", self.steps.after)[0], ONE)])
            return found, determinants_of({(0, 0): volume}, 0.0, at.size)[1]

        shaping = places(at.module, at.module.IN_SHAPE)
        key = at.theta[shaping].tobytes(), [at.order * at.free[i] for i in shaping]
        found, volume = self._remembered("geometry", key, compute)
        if len(volume) != at.size:  # it has no derivatives
            volume = np.diag([volume[0, 0]] + [0.0] * (at.size - 1))
        return found, volume

    def parts(self, noise: int, hurst: float, rate: float = 0.0) -> list[Part]:
        """The covariances of one noise's steps."""

        def compute() -> list[Part]:
            if self.brownian[noise]:
                return [Part(slice(None), Independent(self.steps.lengths, len(self.steps), rate), 1.0)]
            nugget = self._nuggets[noise]
            if line := self.steps.timeline:
                return [Part(slice(None), Semiseparable(line, hurst, rate * line.unit, nugget), line.unit)]
            return [
                Part(span, Toeplitz(counts, hurst, rate * h, nugget), h)
                for span, counts, h in self.steps.blocks
            ]

        return self._remembered(noise, (hurst, rate), compute)

    def whitened(self, noise: int, rows: Floats, hurst: float, rate: float = 0.0) -> Floats:
        """Values for each step, decorrelated in time as if they were that noise at a unit scale."""
        parts = self.parts(noise, hurst, rate)
        return np.concatenate([each.whiten(rows[..., span]) / h**hurst for span, each, h in parts], axis=-1)

    def _value(self, at: Coefficients) -> float:
        found = self.residuals(at)
        total = found.jacobians()[1][0, 0] - self.geometry(at)[1][0, 0]
        for i, (hurst, log_scale) in enumerate(zip(at.hursts(), np.log(abs(at.scales())), strict=True)):
            values = found.noises[i].value
            for span, covariance, step in self.parts(i, hurst, found.rates[i][0, 0]):
                total += log_density(covariance, values[span], 2 * (log_scale + hurst * math.log(step)))
        return float(total)

    def _derivatives(self, at: Coefficients) -> Derivatives:
        return derivatives(self.residuals(at), self.geometry(at)[1], self.parts)

    def _remembered(self, slot: Any, key: Any, compute: Callable[[], T]) -> T:
        """The latest result in a slot, computed anew when its key changes."""
        kept = self._kept.get(slot)
        if kept is None or kept[0] != key:
            kept = self._kept[slot] = key, compute()
        return kept[1]


def _is_positive(matrix: Floats) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


class FractionalDynamics(Dynamics):
    """How the mean responds to the parameters that shift it, with the model linearised along its path.

    A state's mean is set by the parameter whose push on its drift is most nearly constant. A drift
    with only one parameter has no such freedom, unless that push is exactly constant.
    """

    def __init__(self, likelihood: FractionalLikelihood, theta: Floats) -> None:
        super().__init__(likelihood.data)
        self.likelihood, self.size = likelihood, len(likelihood.spec.states)
        self.points = likelihood.steps.after[:: 1 + len(likelihood.steps) // POINTS]
        self.means = self.integrated = np.zeros(len(theta), dtype=bool)
        at = likelihood.at(theta, 1)
        in_noise = places(at.module, sum(at.module.IN_SCALE, at.module.IN_SHAPE))
        if at.module.ROUNDED:
            rows = [row for each in at.module.ROWS["drift"].values() for row in each]
            placing = {name for name in likelihood.parameters if (name, name) in rows}
            self.thresholds = tuple({name for row in rows if placing.intersection(row) for name in row})
        for drift in at.at("drift", self.points):
            if own := [i - 1 for i in drift.variables if i - 1 not in in_noise]:
                pushes = drift.slopes(own)
                shares = pushes.mean(axis=1) ** 2 / np.maximum(np.square(pushes).mean(axis=1), 1e-300)
                if shares.max() > (ONE_SIGNED if len(own) > 1 else 1 - 1e-9):
                    self.means[own[shares.argmax()]] = True

    def drift(self, theta: Floats) -> Floats:
        matrix = np.zeros((self.size, self.size))
        for place, slope in self.likelihood.at(theta).slopes(self.points).items():
            matrix[place] = slope.value.mean()
        return matrix

    def log_response(self, theta: Floats) -> float:
        at, own = self.likelihood.at(theta, 1), np.flatnonzero(self.means).tolist()
        forcing = np.array([drift.slopes(own).mean(axis=1) for drift in at.at("drift", self.points)])
        moves = response(self.drift(theta), np.full(self.size, 1 / self.span), forcing)
        volume = np.log(abs(at.values("volume", self.points)[0])).mean()  # back from Lamperti coordinates
        return half_log_det(moves.T @ moves) + float(volume) * len(own) / self.size
