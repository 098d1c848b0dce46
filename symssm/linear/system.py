"""A linear model's numbers at given parameters: its coefficients, its start and its transitions."""

import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from types import ModuleType
from typing import NamedTuple

import numpy as np

from symssm import cache, structure
from symssm.arrays import Flags, Floats, Integers
from symssm.linear.transitions import stationary_law, tabulate, transitions
from symssm.spec.description import Spec


class Coefficients(NamedTuple):
    """Arrays of jets, as the generated `coefficients` gives them."""

    drift: Floats
    diffusion: Floats
    design: Floats
    errors: Floats
    start_mean: Floats
    start_cov: Floats


class Table(NamedTuple):
    """See `tabulate`."""

    entries: Floats
    unit: float
    levels: int

    def at(self, usual: float) -> Floats:
        """The jets of E and Q over the step that the table was made for."""
        width = self.entries.shape[1]
        return self.entries.reshape(-1, 2, width, *self.entries.shape[1:])[
            round(math.log2(usual / self.unit))
        ]

    def over(self, steps: Floats) -> Floats:
        """For each step, the jets of E and Q in x <- x + E x + noise."""
        width = self.entries.shape[1]
        found = transitions(*self, np.array(steps, dtype=float))
        return found.reshape(len(steps), 2, width, *found.shape[1:])


class System:
    def __init__(self, spec: Spec, fixed: Mapping[str, float]) -> None:
        self.spec, self.fixed = spec, dict(fixed)
        self.kinds = np.array(structure.start_kinds(spec, fixed))
        self.settled = np.array(structure.settled_states(spec, fixed))
        self.size = len(spec.states)
        self.integrates = self.module.INTEGRATES
        self.hidden = np.ones(self.size, dtype=bool)
        self.hidden[self.integrates[self.integrates >= 0]] = False
        self.flat = np.diag(1.0 * ((self.kinds == "diffuse") & self.hidden))
        self.stationary = self.kinds == "stationary"

    @property
    def module(self) -> ModuleType:
        return cache.module(self.spec)

    @cached_property
    def keep(self) -> Floats:
        """The matrix that picks the states that are not integrated outputs, or one row of zeros."""
        return np.eye(self.size)[self.hidden] if self.hidden.any() else np.zeros((1, self.size))

    @cached_property
    def law(self) -> tuple[Integers, ...]:
        """Where the kept states stand in the general filter's covariance and mean."""
        kept = self.keep.argmax(axis=1)
        return np.ix_(kept, [*kept, self.size])

    def coefficients(self, theta: Floats, order: int) -> Coefficients:
        return Coefficients(*self.module.coefficients(theta, order))

    def table(self, found: Coefficients, usual: float, longest: float) -> Table | None:
        table = Table(*tabulate(found.drift, found.diffusion, usual, longest))
        return table if table.levels else None

    def start(
        self, found: Coefficients, table: Table, stationary: Flags | None = None
    ) -> tuple[Floats, Floats] | None:
        """The start's mean, as weights on 1 and the channels, and its covariance. None if unstable."""
        stationary = self.stationary if stationary is None else stationary
        if not stationary.any():
            return found.start_mean, found.start_cov
        mean, cov = found.start_mean.copy(), found.start_cov.copy()
        stable = stationary_law(table.entries, table.levels, self.settled, stationary, mean, cov)
        return (mean, cov) if stable else None


def system_of(spec: Spec, fixed: Mapping[str, float]) -> System:
    return _system(spec, tuple(sorted(fixed.items())))


@lru_cache(maxsize=256)
def _system(spec: Spec, fixed: tuple[tuple[str, float], ...]) -> System:
    return System(spec, dict(fixed))
