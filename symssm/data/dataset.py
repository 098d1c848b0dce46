"""Validated data, as the likelihoods take them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from symssm.arrays import Floats, Integers


@dataclass(frozen=True)
class Dataset:
    """Rows sorted by series and then by time, with no infinite value and no missing input.

    If any output is an increment, each series begins with an added row for its start, which has no
    values and repeats the next row's inputs. A row's inputs then cover the step that ends there.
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

    @cached_property
    def times(self) -> Floats:
        if self.stamps is not None:
            return self.stamps
        assert self.step is not None
        return (np.arange(len(self.values)) - np.repeat(self.edges[:-1], np.diff(self.edges))) * self.step

    @cached_property
    def steps(self) -> Floats:
        """The step that ends at each row, and 0 at a series' first. Steps equal up to rounding are equal."""
        if self.spacing is not None:
            return self.spacing
        steps = np.full(len(self.values), self.step, dtype=float)
        steps[self.edges[:-1]] = 0
        return steps

    def place(self, row: int) -> str:
        """Where a row stands in the user's own data, for a message."""
        return f"row {row + 1}"
