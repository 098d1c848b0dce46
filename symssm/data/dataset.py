"""Validated data, as the likelihoods take them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from symssm.data.clock import Clock, regular_steps
from symssm.data.table import Source, extremes
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError


class Loan(NamedTuple):
    """Long columns that are used in place."""

    checksums: list[tuple[Floats, int | None]]  # which show whether the user has changed them
    owners: list[Any]  # while a Series is held, pandas 3 copies it before writing

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # pickled data are a copy


@dataclass(frozen=True)
class Dataset:
    """Rows sorted by series and then by time, with no infinite value and no missing input.

    If any output is an increment, each series begins with an added row for its start, which has no
    values and repeats the next row's inputs. A row's inputs then cover the step that ends there.
    The input `t` is always the row's own time. The arrays may be the user's own: never write to them.
    """

    values: Floats  # (rows, outputs), C order, NaN where missing; rates are turned into increments
    increments: tuple[bool, ...]  # for each output: increments rather than levels?
    inputs: Floats  # (rows, inputs), C order, as in Spec.inputs
    edges: Integers  # series i is rows edges[i] to edges[i + 1]
    step: float | None = None  # set when every step within every series is this one
    stamps: Floats | None = None  # the times, unless each series counts whole steps from 0
    spacing: Floats | None = None  # the steps, unless `step` is set
    labels: tuple[Any, ...] | None = None  # of the series
    complete: bool = False  # no value is missing, apart from those of added rows
    rates: tuple[bool, ...] = ()  # for each output: did the user give rates?
    clock: Clock | None = None  # set when the times were dates
    source: Source = Source()
    order: Integers | None = None  # the user's row for each row, unless they came in order
    notes: tuple[str, ...] = ()  # what was left out or doubted in reading, for the user to see
    lead: Integers | None = None  # the blank rows put before each series, to reach back to its start_time
    loan: Loan | None = None  # set if `values` and `stamps` may be the user's own arrays
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # see `spec.series.Groups`

    def require_unchanged(self) -> None:
        if self.loan and any(extremes(column)[2] != checksum for column, checksum in self.loan.checksums):
            raise DataError(
                "The array of data has been changed since the fit. Fit again, or fit a copy of it."
            )

    @cached_property
    def times(self) -> Floats:
        if self.stamps is not None:
            return self.stamps
        assert self.step is not None
        times = np.arange(len(self.values), dtype=float)
        if len(self.edges) > 2:
            times -= np.repeat(self.edges[:-1], np.diff(self.edges))
        return np.multiply(times, self.step, out=times)

    @cached_property
    def steps(self) -> Floats:
        """The step that ends at each row, and 0 at a series' first. Steps equal up to rounding are equal."""
        if self.spacing is not None:
            return self.spacing
        steps = np.full(len(self.values), self.step, dtype=float)
        steps[self.edges[:-1]] = 0
        return steps

    @cached_property
    def series(self) -> Integers:
        """The number of each row's series."""
        return np.arange(len(self.edges) - 1).repeat(self.edges[1:] - self.edges[:-1])

    @cached_property
    def own_rows(self) -> Any:
        """Selects the user's rows, without those that were added before each series."""
        if self.lead is None and not any(self.increments):
            return slice(None)
        firsts = self.edges[:-1] + any(self.increments) + (0 if self.lead is None else self.lead)
        if len(firsts) == 1:
            return slice(int(firsts[0]), None)
        return np.flatnonzero(np.arange(len(self.values)) >= firsts[self.series])

    def index(self, times: Floats | None = None, series: Integers | None = None) -> pd.Index:
        """Labels for results at these times in these series, or at every row: the user's dates and labels."""
        if times is None or series is None:
            times, series = (self.times, self.series) if times is None else (times, np.zeros(len(times), int))
        index = pd.Index(times if self.clock is None else self.clock.dates(times, series), name="t")
        if self.labels is None:
            return index
        labels = pd.Index(self.labels, tupleize_cols=False)
        return pd.MultiIndex.from_arrays([labels[series], index], names=["series", "t"])

    def users_rows(self, rows: Any) -> Any:
        """Where rows stand in the user's own data. One that was added stands for the next."""
        if self.order is not None:
            return self.order[rows]
        series = self.edges.searchsorted(rows, side="right") - 1
        return np.maximum(rows - 1, self.edges[series]) - series if any(self.increments) else rows

    def place(self, row: int) -> str:
        """The same for a message."""
        return self.source.place(self.users_rows(row))

    def split(self) -> Iterator["Dataset"]:
        """Each series alone, as if it had been passed alone."""
        added = int(any(self.increments))
        for number in range(len(self.edges) - 1):
            first, stop = int(self.edges[number]), int(self.edges[number + 1])
            values, edges = self.values[first:stop], np.array([0, stop - first])
            stamps = None if self.stamps is None else self.stamps[first:stop]
            step, spacing = self.step, None
            if step is None:
                own = self.times[first:stop] - (self.clock.offsets[number] if self.clock else 0)
                step, spacing = regular_steps(own, self.steps[first:stop].copy(), edges)
            yield Dataset(
                values,
                self.increments,
                self.inputs[first:stop],
                edges,
                step,
                stamps,
                spacing,
                complete=self.complete or not np.isnan(values[added:]).any(),
                rates=self.rates,
                clock=self.clock and self.clock.part(number),
                source=self.source.part(self.users_rows(np.arange(first, stop))),
                order=np.arange(stop - first),
                lead=None if self.lead is None else self.lead[number : number + 1],
                groups={column: own[number : number + 1] for column, own in self.groups.items()},
            )
