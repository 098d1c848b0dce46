"""The data and the smoothed states against time, for one series."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from symssm.plots.marks import band, dots, dress, key, line, time_axis, trace
from symssm.results.requests import series_numbers
from symssm.results.states import States
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

if TYPE_CHECKING:
    from symssm.fit import Fit

FINE = 600  # with fewer rows than this, the band is drawn between them too


class Paths:
    def __init__(self, fit: Fit, series: Any) -> None:
        """The longest series by default."""
        self.fit, self.data = fit, fit.likelihood.data
        numbers, edges = series_numbers(self.data, series), self.data.edges
        if series is not None and len(numbers) > 1:
            raise DataError("A plot shows one series. Give one label as series=.")
        self.number = int(numbers[np.diff(edges)[numbers].argmax()])
        self.label = None if self.data.labels is None else self.data.labels[self.number]
        self.rows = slice(edges[self.number] + any(self.data.increments), edges[self.number + 1])
        self.suffix = "" if self.label is None else f", series {self.label}"

    def panels(self) -> list[Callable[[Any], None]]:
        model = self.fit.model
        shown = {output.mean for output in model.spec.outputs}
        hidden = [name for name in model.states if name not in shown]
        return [
            *(partial(self._output, j) for j in range(len(model.outputs))),
            *(partial(self._state, x) for x in hidden),
        ]

    @cached_property
    def _smoothed(self) -> States:
        times, chosen = self.data.times[self.rows], None if self.label is None else [self.label]
        if len(times) >= FINE:
            return self.fit.smooth(series=chosen)
        return self.fit.smooth(np.union1d(times, np.linspace(times[0], times[-1], FINE)), series=chosen)

    def _output(self, output: int, axes: Any) -> None:
        data, name, likelihood = self.data, self.fit.model.outputs[output], self.fit.likelihood
        times, values = data.times[self.rows], data.values[self.rows, output]
        x = time_axis(axes, data.index(times, np.full(len(times), self.number)))
        system = getattr(likelihood, "system", None)
        if system is None:
            trace(axes, x, values)
            return dress(axes, f"{name}{': increments' * data.increments[output]}{self.suffix}")
        if (state := system.integrates[output]) < 0:
            dots(axes, x, values, "data")
            smoothed = self._smoothed.outputs
            self._law(axes, smoothed.mean[name].to_numpy(), smoothed.sd[name].to_numpy())
            return dress(axes, name + self.suffix)
        changes = values if data.increments[output] else np.diff(values, prepend=np.nan)
        dots(axes, x, changes / np.where(data.steps[self.rows] > 0, data.steps[self.rows], np.nan), "data")
        drift = system.coefficients(self.fit.theta, 0).drift[state, :, 0, 0]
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
