"""The likelihood of a fractional model, under any of its rules for a step."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.fractional import guesses
from symssm.families.fractional.chords import chords
from symssm.families.fractional.coefficients import (
    Coefficients,
    fittable_module,
    hurst_values,
    places,
)
from symssm.families.fractional.density import Independent, Part, log_density
from symssm.families.fractional.derivatives import Derivatives, derivatives
from symssm.families.fractional.domain import require_domain
from symssm.families.fractional.draws import Draws
from symssm.families.fractional.dynamics import FractionalDynamics
from symssm.families.fractional.jets import ONE, Jets, Sum, determinants_of
from symssm.families.fractional.residuals import Residuals
from symssm.families.fractional.settling import Settler
from symssm.families.fractional.steps import Steps, levels_of, steps_of
from symssm.families.fractional.toeplitz import Toeplitz
from symssm.inference.objective import INVALID, Estimate, Evaluation
from symssm.inference.optimum import Optimum
from symssm.likelihood import Likelihood
from symssm.spec.description import Spec
from symssm.support.arrays import Floats

T = TypeVar("T")

_EXCERPT, _EXCERPTS = 512, 8  # the length and least number of the runs on which to search
_TRIALS = 100  # values of the parameters, all of which a row must defeat to be refused
_ROUNDING = 0.4  # of a kink, as a share of a step's usual move


class FractionalLikelihood(Likelihood):
    def __init__(self, spec: Spec, data: Dataset, method: str, fixed: Mapping[str, float]) -> None:
        super().__init__(spec, data, fixed)
        self.method = method
        held = np.array([fixed.get(name, np.nan) for name in spec.names])
        self.brownian = [hurst == 0.5 for hurst in hurst_values(spec, held)]
        self.levels = levels_of(spec, data, self.fixed, fittable_module(spec).NEEDS_LEVEL)
        self.all_steps = steps_of(spec, data, self.levels, all(self.brownian))  # a pilot uses only some
        self._use(self.all_steps)
        self._widths, self._has_waves = None, "wave" in fittable_module(spec).ROWS
        if method == "linearised" and fittable_module(spec).ROUNDED:
            moves = (self.steps.after - self.steps.before)[:, : len(spec.states)]
            self._widths = _ROUNDING * np.sqrt(np.mean(moves**2, axis=0))
        trials = Draws(self, self.steps, fixed).varying(range(len(spec.names)))
        require_domain(spec, data, self.steps, islice(trials, _TRIALS))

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

    def require_enough_data(self) -> None:
        super().require_enough_data()
        if fittable_module(self.spec).IN_SHAPE:
            from symssm.families.fractional.trimming import require_distance

            require_distance(self, next(Draws(self, self.steps, self.fixed).varying(())))

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return guesses.guesses(self, known)

    def subsamples(self) -> Iterator[Likelihood]:
        # A faint wave stands out from the peaks of chance only in all of the data.
        if len(self.steps) > 3 * _EXCERPT * _EXCERPTS and not self._has_waves:
            yield self.on(self.steps.excerpts(_EXCERPT, max(_EXCERPTS, len(self.steps) // (16 * _EXCERPT))))

    @property
    def confirmations(self) -> int:
        """Drawn start values agree more readily by chance than fitted ones."""
        return super().confirmations + 2 * bool(Settler(self, self.fixed).unsettled)

    def warnings(self, theta: Floats) -> list[str]:
        from symssm.families.fractional.warnings import warnings

        return warnings(self, theta)

    def estimate(self, optimum: Optimum) -> Estimate:
        from symssm.families.fractional.correction import corrected

        plain = super().estimate(optimum)
        return corrected(self, optimum, plain) if self.method == "linearised" else plain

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
            found = chords(at, self.steps.before, self.steps.after)
            if self.steps.offsets is not None:
                for chord, offset in zip(found, self.steps.offsets.T, strict=True):
                    chord.rows[0] -= offset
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
            return [Part(span, Toeplitz(counts, hurst, rate * h), h) for span, counts, h in self.steps.blocks]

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
