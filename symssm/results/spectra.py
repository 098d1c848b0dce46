"""An output's spectrum and Allan deviation: the data's, beside the model's.

A family may have formulas for the model's. Otherwise the data's estimator is applied to records that are
simulated from the fit, at the same times. At uneven times that is done anyway, since the gaps distort it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from symssm.data.clock import step_length
from symssm.results.estimation import Replicates
from symssm.results.labels import names_in, row_times
from symssm.results.periodograms import allan_variances, lomb_scargle, tapered, transform
from symssm.results.record import Record
from symssm.results.requests import longest_series, usual_step
from symssm.results.states import output_number
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError

SHORTEST_RUN, FEWEST = 64, 16  # even rows that are worth more than all of the uneven ones; values at all
SIMULATED, MOST_REPLICATES = 2 * 10**6, 200  # rows, and records
BAND = 0.025, 0.975
IN_A_BAND, WORK = 32, 2 * 10**7  # the most frequencies in a Lomb-Scargle band, and times frequencies in all


class Formulas(Protocol):
    """What `Family.signal` gives. If the output accumulates, its curves are those of its rate."""

    accumulates: bool

    def sampled(self, step: float) -> Any:
        """The output at even times, with `density(frequencies)` and `allan(spans, count)`."""

    def density(self, frequencies: Floats, step: float) -> Floats:
        """One-sided, in continuous time, plus the level of the measurement noise at this mean step."""

    def steady_part(self, run: slice) -> Floats:
        """The data's values on some rows, less the response to the inputs and the start."""

    def rate(self) -> tuple[Floats, float] | None:
        """The output's drift as weights on the states and a constant, if no input enters it."""


class Signal:
    """An output in one series: its longest run of even rows, unless that leaves out most of its values."""

    def __init__(
        self, record: Record, output: str | None, accumulates: bool | None = None, series: Any = None
    ) -> None:
        self.record, self.data, self.output = record, record.likelihood.data, output_number(record, output)
        self.name, self.series = record.outputs[self.output], longest_series(self.data, series)
        self.formulas: Formulas | None = formulas(record, self.output, accumulates)
        self.accumulates = is_accumulating(record, self.output, accumulates)
        first, stop = self.data.edges[self.series : self.series + 2].tolist()
        given = ~np.isnan(self.data.values[first:stop, self.output])
        self.differenced = self.data.increments[self.output] and not given[0]
        if given.sum() < FEWEST:
            raise DataError(
                f"A spectrum or an Allan deviation needs {FEWEST} values of {self.name} in a series."
            )
        self.step, self.run = usual_step(self.data, self.series), slice(first, stop)
        usable = given & np.roll(given, 1) if self.accumulates and not self.differenced else given
        usable = usable if self.data.step else usable & (self.data.steps[first:stop] == self.step)
        breaks = first + np.r_[0, np.flatnonzero(~usable), len(usable)]
        before, after = breaks[(longest := np.diff(breaks).argmax()) : longest + 2].tolist()
        self.even = after - before > min(max(SHORTEST_RUN, given.sum() / 4), given.sum() - 1)
        if self.even:
            self.run = slice(before, after)
        else:
            self._seen = np.flatnonzero(given)
            self._ends = row_times(
                self.data, first + np.append(self._seen[0] - 1, self._seen)[not self.differenced :]
            )
            self.step = float(np.ptp(self._ends) / (len(self._ends) - 1))

    @cached_property
    def values(self) -> Floats:
        own = self.data.values[self.run, self.output]
        return self._prepared(self.formulas.steady_part(self.run) if self.formulas else own)

    def spectrum(self, frequencies: Any = None) -> pd.DataFrame:
        """One-sided densities. By default each is the mean over a band, of `count` frequencies."""
        chosen = None if frequencies is None else _positive(frequencies, "frequencies")
        if not self.even:
            return self._uneven_spectrum(chosen)
        count, step = len(self.values), self.step
        if chosen is not None and chosen.max() * step > 0.5 + 1e-9:
            raise DataError(
                f"Rows every {step:g} show frequencies only up to {0.5 / step:g}, not {chosen.max():g}."
            )
        cuts = _cuts(count // 2)
        if chosen is None:
            counts, index = np.diff(cuts), (cuts[:-1] + cuts[1:] - 1) / (2 * count * step)
            within = (cuts[:-1, None] + np.floor(counts[:, None] * (np.arange(120) + 0.5) / 120)) / (
                count * step
            )
        else:
            counts, index, within = np.ones(len(chosen), dtype=int), chosen, chosen[:, None]

        def estimate(values: Floats) -> Floats:
            if chosen is not None:
                return (
                    2
                    * step
                    * abs(transform(np.arange(count, dtype=float) * step, tapered(values), chosen)) ** 2
                )
            power = abs(np.fft.rfft(tapered(values))[: cuts[-1]]) ** 2
            return 2 * step * np.add.reduceat(power, cuts[:-1], axis=0) / counts

        model = self.formulas and self.formulas.sampled(step).density(within.ravel()).reshape(
            within.shape
        ).mean(1)
        return self._table(
            pd.Index(index, name="frequency"), lambda each: [*map(estimate, each)], model, counts, 1
        )

    def _uneven_spectrum(self, chosen: Floats | None) -> pd.DataFrame:
        ends, steps = self._ends, np.diff(self._ends)
        times = ends[1:] - steps / 2 if self.accumulates else ends
        if chosen is None:
            cuts = _cuts(max(int(np.ptp(ends) / np.median(steps[steps > 0]) / 2), FEWEST // 2))
            counts = np.minimum(np.diff(cuts), np.clip(WORK // (len(times) * len(cuts)), 1, IN_A_BAND))
            numbers = [
                a + (b - a) * (np.arange(k) + 0.5) // k
                for a, b, k in zip(cuts, cuts[1:], counts, strict=False)
            ]
            chosen = np.concatenate(numbers) / np.ptp(ends)
        else:
            counts = np.ones(len(chosen), dtype=int)

        def by_band(each: Floats) -> Floats:
            return np.add.reduceat(each, counts.cumsum() - counts, axis=-1) / counts

        def estimate(records: list[Floats]) -> Floats:
            return by_band(2 * self.step * lomb_scargle(times, np.array(records), chosen))

        model = self.formulas and by_band(self.formulas.density(chosen, self.step))
        return self._table(pd.Index(by_band(chosen), name="frequency"), estimate, model, counts, 1)

    def allan(self, taus: Any = None) -> pd.DataFrame:
        """The overlapping Allan deviation. At even times, an averaging time is rounded to whole steps."""
        count, clock = len(self.values), self.data.clock
        if taus is None:
            spans = np.unique(np.geomspace(1, count // 4, 2 * int(np.log2(count // 4)) + 1).round())
            taus = spans * self.step
        else:
            taus = _positive(taus, "taus", clock.seconds if clock else None)
            spans = np.maximum((taus / self.step).round(), 1)
            if self.even and taus.min() < self.step / 2:
                raise DataError(
                    f"An averaging time must be a step of {self.step:g} or more, not {taus.min():g}."
                )
            if spans.max() > 2**53:
                raise DataError(
                    f"An averaging time of {taus.max():g} is too long for a step of {self.step:g}."
                )
            if self.even:
                taus = np.where(np.isclose(spans * self.step, taus, 1e-9, 0), taus, spans * self.step)
        whole, model = spans.astype(int), None
        if self.formulas and self.even:
            model = self.formulas.sampled(self.step).allan(whole, count) ** 2
        elif self.formulas:
            each = zip(taus / spans, whole[:, None], strict=True)
            model = (
                np.concatenate([self.formulas.sampled(step).allan(span, count) for step, span in each]) ** 2
            )

        def estimate(records: list[Floats]) -> list[Floats]:
            return [allan_variances(*self._integral(values), taus, whole) for values in records]

        table = self._table(
            pd.Index(taus, name="tau"), estimate, model, np.maximum(count // whole - 1, 0), 0.5
        )
        return table.assign(**np.sqrt(table.drop(columns="count")))

    def _table(
        self,
        index: pd.Index,
        estimate: Callable[[list[Floats]], Any],
        model: Any,
        counts: Integers,
        shape: float,
    ) -> pd.DataFrame:
        """A mean of independent squares has a gamma law. Each adds to its `shape`: a half if real."""
        data, *simulated = estimate(
            [self.values, *(self._replicates if model is None or not self.even else ())]
        )
        expected = np.mean(simulated, axis=0) if simulated else model
        if len(simulated) * BAND[0] >= 1:
            lower, upper = np.quantile(simulated, BAND, axis=0)
        else:
            shapes = np.where(counts > 0, shape * counts, np.nan)
            lower, upper = (expected * gammaincinv(shapes, share) / shapes for share in BAND)
        columns = {"data": data, "model": expected if model is None else model, "count": counts}
        return pd.DataFrame({**columns, "expected": expected, "lower": lower, "upper": upper}, index)

    @cached_property
    def _replicates(self) -> list[Floats]:
        """Seeded, so that the same fit gives the same curves."""
        data, rng, copies = self.data, np.random.default_rng(0), Replicates.of(self.record)
        starts: Any = [(stop, None) for stop in data.edges[1:].tolist()]
        starts[self.series] = copies.starts[self.series]
        copies, count = (
            replace(copies, starts=starts),
            np.clip(SIMULATED // len(data.values), 4, MOST_REPLICATES),
        )
        own = data.values[self.run, self.output]
        response = own - self.formulas.steady_part(self.run) if self.formulas else 0
        return [
            self._prepared(copies.draw(rng).values[self.run, self.output] - response) for _ in range(count)
        ]

    def _prepared(self, values: Floats) -> Floats:
        """Less their mean. Changes are over the mean step, as a short step's own rate is mostly noise."""
        if self.even:
            changes = np.diff(values) if self.accumulates and not self.differenced else values[1:]
            return (changes - changes.mean()) / (self.step if self.accumulates else 1)
        values = values[self._seen]
        if not self.accumulates:
            return values - values.mean()
        changes, steps = values, np.diff(self._ends)
        if self.differenced:
            steps = self.data.steps[self.run][self._seen]
        else:
            changes = np.diff(values)
        return (changes - changes.sum() / steps.sum() * steps) / self.step

    def _integral(self, values: Floats) -> tuple[Floats | None, Floats]:
        """The times, unless they are even, and the signal's integral up to each."""
        if self.even or self.accumulates:
            return None if self.even else self._ends, np.append(0, values.cumsum()) * self.step
        return self._ends, np.append(0, np.cumsum((values[1:] + values[:-1]) / 2 * np.diff(self._ends)))


def curve(
    method: Callable[..., pd.DataFrame], record: Record, at: Any, output: Any, *options: Any
) -> pd.DataFrame:
    """The output may be named first, in place of the frequencies or times `at` which the curve is wanted."""
    if isinstance(at, str) and at in record.outputs and output is None:
        at, output = None, at
    return method(Signal(record, output, *options), at)


def formulas(record: Record, output: int, accumulates: bool | None) -> Formulas | None:
    return record.family.signal(*record.likelihood.with_start(record.theta), output, accumulates)


def is_accumulating(record: Record, output: int, chosen: bool | None) -> bool:
    """Whether an output is a running total, such as an angle or a clock's phase, whose rate is the signal."""
    spec, data, own = record.spec, record.likelihood.data, record.spec.outputs[output]
    if found := formulas(record, output, chosen):
        return found.accumulates
    if data.increments[output] and (chosen is None or np.isnan(data.values[0, output])):
        return True
    seen = names_in(spec, [own.mean]) if own.law == "Normal" else set()
    moving = [state for state in spec.states if state.name in seen and (state.noise or state.drift != "0")]
    return any(x.name not in names_in(spec, [x.drift]) for x in moving) if chosen is None else bool(chosen)


def _cuts(highest: int) -> Integers:
    """The edges of bands of the Fourier frequencies 1 to `highest`, which widen as the frequency rises."""
    count = max(4 * int(np.log2(highest)) - 12, 5)
    return np.asarray(np.unique(np.geomspace(8, highest + 8, count).round().astype(int)) - 7)


def _positive(given: Any, name: str, seconds: float | None = None) -> Floats:
    """With dates, whose unit of time has so many `seconds`, durations serve too."""
    try:
        listed = list(given) if pd.api.types.is_list_like(given) else [given]
        found = np.array([step_length(each, seconds) for each in listed] if seconds else listed, dtype=float)
    except (TypeError, ValueError, DataError):
        found = np.empty(0)
    if not (found.ndim == 1 and len(found) and np.all((found > 0) & (found < np.inf))):
        raise DataError(f"{name} must hold one or more positive numbers.")
    return found
