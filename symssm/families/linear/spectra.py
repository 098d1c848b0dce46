"""An output's spectrum and Allan deviation, from the data and from the model, as it is sampled."""

from typing import Any

import numpy as np
import pandas as pd

from symssm.compiled.tracing import traced
from symssm.families.linear.kalman import SKIP
from symssm.families.linear.plan import Plan
from symssm.families.linear.states import Rows, laws_of, record
from symssm.families.linear.system import step_law
from symssm.families.linear.transitions import repeated
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

SHORTEST = 64
_repeated = traced(lambda *arguments: [matrix.value for matrix in repeated(*arguments)])


class Signal:
    """The longest unbroken run of an output, less its response to inputs.

    An output that accumulates, as an angle or a clock's phase does, is taken as its rate.
    """

    def __init__(self, plan: Plan, theta: Floats, output: int, accumulates: bool | None) -> None:
        if plan.centring:
            plan = Plan(plan.system, plan.centring.equivalent, plan.known)
        system, data, self.step = plan.system, plan.data, plan.usual
        found, size = system.coefficients(theta, 0), system.size
        self.weights = found.design[output, :size, 0, 0]
        self.error = system.errors(theta, data.inputs)[:, output, output].mean()
        change, self.noise = step_law(system, theta, self.step)
        self.change = change[:, :size]
        walks = (found.drift[:size, :size, 0, 0].diagonal() == 0) & (system.kinds == "diffuse")
        integrated = system.integrates[output] >= 0
        self.accumulates = bool(
            integrated or (self.weights[walks].any() if accumulates is None else accumulates)
        )
        values, differenced = data.values[:, output], data.increments[output] and integrated
        missing = np.isnan(values if differenced or not self.accumulates else np.diff(values, prepend=np.nan))
        breaks = np.r_[-1, np.flatnonzero(missing | (data.steps != self.step)), len(values)]
        longest = np.diff(breaks).argmax()
        before, stop = breaks[longest : longest + 2]  # a series' first row is always a break
        if stop - before <= SHORTEST:
            raise DataError(
                f"A spectrum or an Allan deviation needs {SHORTEST} evenly spaced rows with no gap."
            )
        values = data.values[before:stop, output]
        response = self._response(plan, theta, output, slice(before, stop))
        if differenced:
            self.values = (values[1:] - np.diff(response)) / self.step
        else:
            self.values = (
                np.diff(values - response) / self.step if self.accumulates else (values - response)[1:]
            )
        self.values = self.values - self.values.mean()

    def spectrum(self) -> pd.DataFrame:
        """One-sided densities, averaged over bands of equal width in the logarithm of the frequency."""
        count = len(self.values)
        taper = (
            np.sin(
                np.pi / 2 * np.minimum(np.minimum(np.arange(count), np.arange(count)[::-1]) * 10 / count, 1)
            )
            ** 2
        )
        power = 2 * self.step * abs(np.fft.rfft(taper * self.values)) ** 2 / (taper @ taper)
        cuts = (
            np.unique(np.geomspace(8, len(power) + 7, 4 * int(np.log2(count)) - 16).round().astype(int)) - 7
        )
        frequencies = (cuts[:-1] + cuts[1:] - 1) / (2 * count * self.step)
        empirical = np.add.reduceat(power, cuts[:-1]) / np.diff(cuts)
        within = cuts[:-1, None] + np.floor(np.diff(cuts)[:, None] * (np.arange(120) + 0.5) / 120)
        model = self._density(within.ravel() / (count * self.step)).reshape(within.shape).mean(axis=1)
        columns = {"data": empirical, "model": model, "count": np.diff(cuts)}
        return pd.DataFrame(columns, pd.Index(frequencies, name="frequency"))

    def allan(self) -> pd.DataFrame:
        """The overlapping Allan deviation, for averaging times up to a quarter of the run."""
        sums, most = np.r_[0, self.values.cumsum()], len(self.values) // 4
        spans = np.unique(np.geomspace(1, most, 2 * int(np.log2(most)) + 1).round().astype(int))
        bends = (sums[2 * m :] - 2 * sums[m:-m] + sums[: -2 * m] for m in spans)
        empirical = np.sqrt([bend @ bend / (2 * len(bend)) for bend in bends]) / spans
        columns = {"data": empirical, "model": self._allan(spans), "count": len(self.values) // spans - 1}
        return pd.DataFrame(columns, pd.Index(spans * self.step, name="tau"))

    def _density(self, frequencies: Floats) -> Floats:
        turns = np.expm1(2j * np.pi * frequencies * self.step)
        shifted = turns[:, None, None] * np.eye(len(self.change)) - self.change.T
        gains = np.linalg.solve(shifted, self.weights[:, None])[..., 0]
        levels = 2 * self.step * (np.einsum("fi,ij,fj->f", gains, self.noise, gains.conj()).real + self.error)
        return levels * abs(turns / self.step) ** 2 if self.accumulates else levels

    def _allan(self, spans: Any) -> Floats:
        """From the variance of the second difference of the signal's integral, in the middle of the run."""
        change, noise, weights, error = self.change, self.noise, self.weights, 6 * self.error
        if not self.accumulates:  # a further state sums the measurements
            size, mixing = len(change), np.vstack([np.eye(len(change)), self.step * weights])
            change = np.pad(mixing @ (change + np.eye(size)) - np.eye(size + 1, size), ((0, 0), (0, 1)))
            noise, weights, error = mixing @ noise @ mixing.T, np.eye(size + 1)[-1], 0.0
            noise[-1, -1] += self.step**2 * self.error
        middle, variances = _repeated(change, noise, np.array(len(self.values) // 2))[1], []
        for span in spans:
            leap, spread = _repeated(change, noise, span)
            first, second = weights @ leap @ leap, weights @ leap - weights
            variances.append(
                first @ middle @ first + second @ spread @ second + weights @ spread @ weights + error
            )
        return np.sqrt(np.array(variances) / 2) / (spans * self.step)

    def _response(self, plan: Plan, theta: Floats, output: int, run: slice) -> Floats:
        """The output's mean over a run, from where the data put the states that have no stationary law."""
        system, count = plan.system, run.stop - run.start
        loose = system.hidden & ~system.stationary
        drift = system.coefficients(theta, 0).drift[: system.size, : system.size + 1, 0, 0]
        signal = self.weights @ drift[:, :-1] if self.accumulates else self.weights
        if not (system.module.CHANNELS or (loose.any() and (signal @ drift)[np.append(loose, True)].any())):
            return np.zeros(count)  # the signal's mean is constant
        rows = Rows.of(plan, theta)
        rows.stretch.marks[:] = SKIP
        filtered = record(plan, rows, theta)[1]
        means, leap = filtered.means[run], self.change + np.eye(system.size)
        if loose.any():
            moves = np.nan_to_num(laws_of(plan, theta, None, True).means[run][:1] - means[:1]) * loose
            while len(moves) < count:
                moves, leap = np.vstack([moves, moves @ leap.T]), leap @ leap
            means += moves[:count]
        known = np.column_stack([means, np.ones(count), filtered.channels[run]])
        return known @ system.coefficients(theta, 0).design[output, :, 0, 0]
