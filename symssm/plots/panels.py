"""Panels of the data with the smoothed states, and of the residuals."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtri

from symssm.data.states import States
from symssm.plots.marks import (
    BAND,
    COLUMNS,
    DATA,
    MODEL,
    WARNING,
    band,
    dots,
    dress,
    key,
    line,
    time_axis,
    trace,
)
from symssm.results.diagnostics import Sample
from symssm.results.record import Record
from symssm.results.requests import series_numbers
from symssm.results.states import estimated
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

FINE = 600  # with fewer rows than this, the band is drawn between them too


class Paths:
    def __init__(self, record: Record, series: Any) -> None:
        """The longest series by default."""
        self.record, self.data = record, record.likelihood.data
        numbers, edges = series_numbers(self.data, series), self.data.edges
        if series is not None and len(numbers) > 1:
            raise DataError("A plot shows one series. Give one label as series=.")
        self.number = int(numbers[np.diff(edges)[numbers].argmax()])
        self.label = None if self.data.labels is None else self.data.labels[self.number]
        self.rows = slice(edges[self.number] + any(self.data.increments), edges[self.number + 1])
        self.suffix = "" if self.label is None else f", series {self.label}"

    def panels(self) -> list[Callable[[Any], None]]:
        shown = {output.mean for output in self.record.spec.outputs}
        hidden = [name for name in self.record.states if name not in shown]
        return [
            *(partial(self._output, j) for j in range(len(self.record.outputs))),
            *(partial(self._state, x) for x in hidden),
        ]

    @cached_property
    def _smoothed(self) -> States:
        times, chosen = self.data.times[self.rows], None if self.label is None else [self.label]
        if len(times) >= FINE:
            return estimated(self.record, None, None, chosen, smooth=True)
        return estimated(
            self.record, np.union1d(times, np.linspace(times[0], times[-1], FINE)), None, chosen, smooth=True
        )

    def _output(self, output: int, axes: Any) -> None:
        data, name, likelihood = self.data, self.record.outputs[output], self.record.likelihood
        times, values = data.times[self.rows], data.values[self.rows, output]
        x = time_axis(axes, data.index(times, np.full(len(times), self.number)))
        system, own = getattr(likelihood, "system", None), self.record.spec.outputs[output]
        if system is None and own.mean == own.name and not own.noise:  # a state that is seen exactly
            trace(axes, x, values)
            return dress(axes, f"{name}{': increments' * data.increments[output]}{self.suffix}")
        if system is None or (state := system.integrates[output]) < 0:
            dots(axes, x, values, "data")
            smoothed = self._smoothed.outputs
            self._law(axes, smoothed.mean[name].to_numpy(), smoothed.sd[name].to_numpy())
            return dress(axes, name + self.suffix)
        changes = values if data.increments[output] else np.diff(values, prepend=np.nan)
        dots(axes, x, changes / np.where(data.steps[self.rows] > 0, data.steps[self.rows], np.nan), "data")
        drift = system.coefficients(self.record.theta, 0).drift[state, :, 0, 0]
        if not drift[system.size + 1 :].any():
            used = np.flatnonzero(drift[: system.size])
            mean = self._smoothed.mean.to_numpy()[:, used] @ drift[used] + drift[system.size]
            variance = self._smoothed.cov[:, used[:, None], used] @ drift[used] @ drift[used]
            self._law(axes, mean, np.sqrt(variance.clip(0)))
        dress(axes, f"{name}: rate of change{self.suffix}")

    def _state(self, name: str, axes: Any) -> None:
        self._law(axes, self._smoothed.mean[name].to_numpy(), self._smoothed.sd[name].to_numpy())
        dress(axes, f"{name}: hidden{self.suffix}")

    def _law(self, axes: Any, mean: Floats, sd: Floats) -> None:
        x = time_axis(axes, self._smoothed.mean.index)
        line(axes, x, mean, "smoothed")
        band(axes, x, mean - 1.96 * sd, mean + 1.96 * sd, "95% band")
        if axes is axes.figure.axes[0]:
            key(axes, loc="lower right", bbox_to_anchor=(1, 0.98), ncols=3, borderpad=0, borderaxespad=0.4)


class Residuals:
    def __init__(self, record: Record, output: int) -> None:
        self.name = record.outputs[output]
        errors = record.innovations(record.optimum.theta)[:, output]
        count = int(np.count_nonzero(errors == errors))
        if count < 8:
            raise DataError(f"{self.name} has too few residuals to plot.")
        self.sample = Sample(errors, record.likelihood.data.series, min(40, count // 4))
        self.z = errors[self.sample.rows]

    def panels(self) -> list[Callable[[Any], None]]:
        return [self._correlations, self._quantiles, self._periodogram]

    def _correlations(self, axes: Any) -> None:
        z, lags = self.z, np.arange(1, self.sample.lags + 1)
        pairs = np.maximum(self.sample.products(np.ones(len(z))), 1)
        found, reach = self.sample.products(z) / pairs / np.mean(z * z), 1.96 / np.sqrt(pairs)
        edges = np.arange(len(lags) + 1) + 0.5
        axes.stairs(reach, edges, baseline=-reach, fill=True, color=BAND, alpha=0.6)
        axes.bar(lags, found, 0.6, color=np.where(abs(found) > reach, WARNING, DATA))
        axes.use_sticky_edges = False
        axes.locator_params("x", integer=True)
        dress(axes, f"{self.name}: residual autocorrelation", "lag in rows")

    def _quantiles(self, axes: Any) -> None:
        count = len(self.z)
        tail = np.geomspace(1, count / 2, 300).astype(int)
        ranks = np.unique(np.r_[tail, count + 1 - tail])
        expected = ndtri((ranks - 0.375) / (count + 0.25))
        limits = (ndtri(betaincinv(ranks, count + 1 - ranks, share)) for share in (0.025, 0.975))
        axes.fill_between(expected, *limits, color=BAND, alpha=0.6, linewidth=0)
        axes.plot(expected, expected, color=MODEL, linewidth=0.8)
        axes.plot(expected, np.sort(self.z)[ranks - 1], ".", color=DATA, markersize=3)
        dress(axes, "Q-Q", "normal quantile", "residual")

    def _periodogram(self, axes: Any) -> None:
        """The diagonal is taken out, since in a long record the band would be thinner than the line."""
        power = abs(np.fft.rfft(self.z)[1:]) ** 2
        shares = np.arange(1, len(power) + 1) / len(power)
        excess = power.cumsum() / power.sum() - shares
        reach, thin = 1.36 / np.sqrt(len(power)), 1 + len(power) // (4 * COLUMNS)
        axes.axhspan(-reach, reach, color=BAND, alpha=0.6, linewidth=0)
        axes.plot(np.r_[0, shares[::thin] / 2], np.r_[0, excess[::thin]], color=DATA, linewidth=1)
        axes.use_sticky_edges = False
        dress(axes, "cumulative periodogram", "cycles a row", "above the diagonal")
