"""The likelihood of a fractional model, under any of its rules for a step."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf

from symssm.arrays import Floats
from symssm.data.dataset import Dataset
from symssm.errors import ModelError, suggestion
from symssm.fractional import guesses
from symssm.fractional.coefficients import Coefficients, fittable_module, hurst_values
from symssm.fractional.covariance import autocovariance, autocovariance_table, brownian_sd, step_factors
from symssm.fractional.density import Density, stationary_density, white_density
from symssm.fractional.domain import require_domain
from symssm.fractional.jets import Jet, compose
from symssm.fractional.residuals import METHODS, Residuals, residuals
from symssm.fractional.schur import whiten
from symssm.fractional.steps import Block, Steps, levels_of, steps_of
from symssm.fractional.toeplitz import Toeplitz
from symssm.inference.climb import Peak
from symssm.inference.likelihood import INVALID, Estimate, Evaluation, Likelihood
from symssm.spec.description import Spec

_EXCERPT, _EXCERPTS = 512, 16  # the length and least number of the runs on which to search


class FractionalLikelihood(Likelihood):
    def __init__(self, spec: Spec, data: Dataset, method: str | None, fixed: Mapping[str, float]) -> None:
        super().__init__(spec, data, fixed)
        self.method = chosen_method(spec, method)
        held = np.array([fixed.get(name, np.nan) for name in spec.names])
        self.brownian = [hurst == 0.5 for hurst in hurst_values(spec, held)]
        self.levels = levels_of(spec, data, self.fixed, fittable_module(spec).NEEDS_LEVEL)
        self.all_steps = steps_of(spec, data, self.levels, all(self.brownian))  # a pilot uses only some
        self._use(self.all_steps)
        require_domain(spec, data, self.steps, guesses.trials(self, self.fixed))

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

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        # Second derivatives add little to the cost of the first, so orders 1 and 2 share one evaluation.
        key = (theta.tobytes(), order > 0)
        found, information = self._remembered("evaluation", key, lambda: self._evaluate(theta, order > 0))
        if order == 1 and found.value > -np.inf and dpotrf(found.curvature[self.free][:, self.free])[1]:
            return found._replace(curvature=information)
        return found

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return guesses.guesses(self, known)

    def pilots(self) -> Iterator[Likelihood]:
        if len(self.steps) > _EXCERPT * (2 * _EXCERPTS if all(self.brownian) else 4):
            yield self.on(self.steps.excerpts(_EXCERPT, max(_EXCERPTS, len(self.steps) // (16 * _EXCERPT))))

    def cautions(self, theta: Floats) -> list[str]:
        from symssm.fractional.cautions import cautions

        return cautions(self, theta)

    def estimate(self, peak: Peak) -> Estimate:
        from symssm.fractional.correction import corrected

        plain = super().estimate(peak)
        return corrected(self, peak, plain) if self.method == "linearised" else plain

    def forecast(
        self, theta: Floats, times: Floats, inputs: Floats, series: int = 0
    ) -> tuple[Floats, Floats]:
        """The mean and the sd of each state at later times, given the whole of one series."""
        from symssm.fractional.forecast import forecast

        return forecast(self, theta, times, inputs, series)

    def innovations(self, theta: Floats) -> Floats:
        """Standardised one-step errors, by row and output. NaN where a row is conditioned on or unused."""
        at = Coefficients(self.spec, theta)
        found, table = self.residuals(at), np.full(self.data.values.shape, np.nan)
        for i, scale in enumerate(at.scales()):
            white = self.whitened(i, found.noises[i].value, at.hursts()[i].value, found.rates[i].value)
            table[self.steps.rows, i] = white / abs(scale.value)
        return table

    def whitened(self, noise: int, values: Floats, hurst: float, rate: float = 0.0) -> Floats:
        """One value for each step, decorrelated in time as if it were that noise at a unit scale."""
        lengths = self.steps.lengths
        if self.brownian[noise]:
            return values / brownian_sd(lengths, rate * lengths)
        pieces = (
            whiten(autocovariance(block.n, hurst, rate * block.step), block.of(values)).ravel()
            / block.step**hurst
            for block in self.steps.blocks
        )
        return np.concatenate(list(pieces))

    def residuals(self, at: Coefficients) -> Residuals:
        return residuals(at, self.steps, self.method, *self.geometry(at))

    def geometry(self, at: Coefficients) -> tuple[list[Jet], Jet]:
        """The steps in Lamperti coordinates and the log volume of sigma's shape, which seldom change."""

        def compute() -> tuple[list[Jet], Jet]:
            (volume,) = at.at("volume", self.steps.after)
            chords = at.chords(self.steps.before, self.steps.after)
            if self.steps.offsets is not None:
                chords = [chord - offset for chord, offset in zip(chords, self.steps.offsets.T, strict=True)]
            return chords, volume.log().map(lambda x: float(x.sum()))

        shaping = at.shaping
        key = (at.theta[shaping].tobytes(), at.order * at.free[shaping].any())
        return self._remembered("geometry", key, compute)

    def _evaluate(self, theta: Floats, derivatives: bool) -> tuple[Evaluation, Floats]:
        at = Coefficients(self.spec, theta, 2 * derivatives, self.free)
        invalid, size = (INVALID, INVALID.curvature), len(theta) + len(self.spec.states)
        with np.errstate(all="ignore"):
            hursts, scales = at.hursts(), at.scales()
            if not all(0 < hurst.value < 1 for hurst in hursts):
                return invalid
            found = self.residuals(at)
            if not math.isfinite(found.log_jacobian.value + sum(noise.value.sum() for noise in found.noises)):
                return invalid
            densities = [
                density
                for i, (noise, rate) in enumerate(zip(found.noises, found.rates, strict=True))
                for density in self._densities(i, noise, hursts[i], rate, scales[i].log() * 2.0, size)
            ]
            total = sum((density.log for density in densities), found.log_jacobian)
            if not math.isfinite(total.value):
                return invalid
            if not derivatives:
                return Evaluation(float(total.value)), INVALID.curvature
            information = np.sum([density.information for density in densities], axis=0)
            return _in_parameters(total, information, found.stand_ins, len(theta))

    def _densities(
        self, i: int, noise: Jet, hurst: Jet, rate: Jet, log_variance: Jet, size: int
    ) -> Iterator[Density]:
        if self.brownian[i]:
            decay = rate * self.steps.lengths
            spread = decay.through(*step_factors(decay.value)[1]) + np.log(self.steps.lengths)
            density = white_density(noise * (spread * -0.5).exp(), log_variance, size)
            yield density._replace(log=density.log + spread.map(np.mean) * (-len(self.steps) / 2))
            return
        for block in self.steps.blocks:
            column, matrix = self._covariance(i, block, hurst, rate * block.step)
            log_spread = log_variance + hurst * (2 * math.log(block.step))
            yield stationary_density(noise.map(block.of), column, matrix, log_spread, size)

    def _covariance(self, i: int, block: Block, hurst: Jet, decay: Jet) -> tuple[Jet, Toeplitz]:
        def compute() -> tuple[Floats, Toeplitz]:
            table = autocovariance_table(block.n, hurst.value, decay.value)
            return table, Toeplitz(table[0])

        table, matrix = self._remembered((i, block), (hurst.value, decay.value), compute)
        return compose(table, hurst, decay), matrix

    def _remembered(self, slot: Any, key: Any, compute: Any) -> Any:
        """The latest result in a slot, computed anew when its key changes."""
        kept = self._kept.get(slot)
        if kept is None or kept[0] != key:
            kept = self._kept[slot] = key, compute()
        return kept[1]


def chosen_method(spec: Spec, method: str | None) -> str:
    exact = fittable_module(spec).GAUSSIAN and len(spec.states) == 1
    if method is None:
        return "exact" if exact else "linearised"
    if method not in METHODS:
        raise ModelError(f"A fractional model has no method {method!r}. {suggestion(str(method), METHODS)}")
    if method == "exact" and not exact:
        raise ModelError(
            "method='exact' needs one state, a drift linear in it with a constant slope, and constant noise. "
            "Leave method out to get 'linearised', which is nearest to it."
        )
    return method


def _in_parameters(
    total: Jet, information: Floats, stand_ins: dict[int, Jet], count: int
) -> tuple[Evaluation, Floats]:
    """The chain rule, for the variables that stood in for functions of the parameters."""
    gradient, hessian = total.dense(len(information))
    jacobian, bends = np.eye(len(information), count), np.zeros((count, count))
    for variable, meaning in stand_ins.items():
        jacobian[variable], bend = meaning.dense(count)
        bends += gradient[variable] * bend
    found = Evaluation(float(total.value), gradient @ jacobian, -(jacobian.T @ hessian @ jacobian + bends))
    return found, jacobian.T @ information @ jacobian
