"""Formulas for the spectrum and the Allan deviation of a linear model's output."""

from typing import Any, NamedTuple

import numpy as np

from symssm.compiled.tracing import traced
from symssm.families.linear.kalman import SKIP
from symssm.families.linear.plan import Plan
from symssm.families.linear.recording import Rows, record
from symssm.families.linear.states import laws_of
from symssm.families.linear.system import step_law
from symssm.families.linear.transitions import repeated
from symssm.support.arrays import Floats, Integers

BLOCK = 2**14  # rows whose transitions are held at once
_repeated = traced(lambda *arguments: [matrix.value for matrix in repeated(*arguments)])


class Sampled(NamedTuple):
    """At each step x <- x + change x + N(0, noise), and the output is weights x + N(0, error).

    An output that accumulates, as an angle or a clock's phase does, is taken as its rate over each step.
    """

    step: float
    change: Floats
    noise: Floats
    weights: Floats
    error: float
    accumulates: bool

    def density(self, frequencies: Floats) -> Floats:
        """One-sided, with all that sampling folds down from higher frequencies."""
        turns = np.expm1(2j * np.pi * frequencies * self.step)
        levels = 2 * self.step * (_power(turns, self.change, self.noise, self.weights) + self.error)
        return levels * abs(turns / self.step) ** 2 if self.accumulates else levels

    def allan(self, spans: Integers, count: int) -> Floats:
        """From the variance of the integral's second difference, halfway through `count` rows."""
        change, noise, weights, error = self.change, self.noise, self.weights, 6 * self.error
        if not self.accumulates:  # a further state sums the measurements
            size, mixing = len(change), np.vstack([np.eye(len(change)), self.step * weights])
            change = np.pad(mixing @ (change + np.eye(size)) - np.eye(size + 1, size), ((0, 0), (0, 1)))
            noise, weights, error = mixing @ noise @ mixing.T, np.eye(size + 1)[-1], 0.0
            noise[-1, -1] += self.step**2 * self.error
        middle, variances = _repeated(change, noise, np.array(count // 2))[1], []
        for span in spans:
            leap, spread = _repeated(change, noise, span)
            first, second = weights @ leap @ leap, weights @ leap - weights
            variances.append(
                first @ middle @ first + second @ spread @ second + weights @ spread @ weights + error
            )
        return np.sqrt(np.array(variances) / 2) / (spans * self.step)


def _power(points: Any, drift: Floats, noise: Floats, weights: Floats) -> Floats:
    """w (s - A)^-1 Q (s - A)^-* w' at each complex point s."""
    shifted = points[:, None, None] * np.eye(len(drift)) - drift.T
    gains = np.linalg.solve(shifted, weights[:, None])[..., 0]
    return np.asarray(np.einsum("fi,ij,fj->f", gains, noise, gains.conj()).real)


class Signal:
    """What `results.spectra.Formulas` asks for."""

    def __init__(self, plan: Plan, theta: Floats, output: int, accumulates: bool | None) -> None:
        if plan.centring:
            plan = Plan(plan.system, plan.centring.equivalent, plan.known)
        system, self.plan, self.theta, self.output = plan.system, plan, theta, output
        self.found, size = system.coefficients(theta, 0), system.size
        self.weights, self.drift = self.found.design[output, :size, 0, 0], self.found.drift[:size, :, 0, 0]
        errors = system.errors(theta, plan.data.inputs)[:, output, output]
        self.error = float(
            np.mean(errors[~np.isnan(plan.data.values[:, output])] if len(errors) > 1 else errors)
        )
        walks = (self.drift.diagonal() == 0) & (system.kinds == "diffuse")
        self.accumulates = bool(
            system.integrated[output] or (self.weights[walks].any() if accumulates is None else accumulates)
        )

    def sampled(self, step: float) -> Sampled:
        change, noise = step_law(self.plan.system, self.theta, step)
        return Sampled(step, change[:, : len(noise)], noise, self.weights, self.error, self.accumulates)

    def density(self, frequencies: Floats, step: float) -> Floats:
        size, angular = len(self.weights), 2 * np.pi * frequencies
        own = _power(
            1j * angular, self.drift[:, :size], self.found.diffusion[:size, :size, 0, 0], self.weights
        )
        return 2 * (own + step * self.error) * (angular**2 if self.accumulates else 1)

    def rate(self) -> tuple[Floats, float] | None:
        size, drift = len(self.weights), self.weights @ self.drift
        driven = drift[size + 1 :].any() or self.found.design[self.output, size + 1 :, 0, 0].any()
        return None if driven or self.plan.system.module.NUMERICAL else (drift[:size], drift[size])

    def steady_part(self, run: slice) -> Floats:
        values = self.plan.data.values[run, self.output]
        if self.plan.data.increments[self.output] and self.plan.system.integrated[self.output]:
            return values - np.diff(self._response(run), prepend=np.nan)
        return values - self._response(run)

    def _response(self, run: slice) -> Floats:
        """The output's mean over a run, from where the data put the states that have no stationary law."""
        plan, theta, system, count = self.plan, self.theta, self.plan.system, run.stop - run.start
        loose = system.hidden & ~system.stationary
        drift = self.drift[:, : system.size + 1]
        signal = self.weights @ drift[:, :-1] if self.accumulates else self.weights
        if not (system.module.CHANNELS or (loose.any() and (signal @ drift)[np.append(loose, True)].any())):
            return np.zeros(count)  # the signal's mean is constant
        rows = Rows.of(plan, theta)
        rows.stretch.marks[:] = SKIP
        filtered = record(plan, rows, theta)[1]
        means = filtered.means[run]
        if loose.any():
            start = np.nan_to_num(laws_of(plan, theta, None, True).means[run][0] - means[0]) * loose
            elapsed = plan.data.times[run] - plan.data.times[run.start]
            table = self.found.table(plan.usual, max(plan.usual, elapsed[-1]))
            assert table is not None
            for own, times in zip(
                *(np.split(x, range(BLOCK, count, BLOCK)) for x in (means, elapsed)), strict=True
            ):
                own += start + table.over(times)[:, 0, : system.size, : system.size] @ start
        known = np.column_stack([means, np.ones(count), filtered.channels[run]])
        return known @ self.found.design[self.output, :, 0, 0]
