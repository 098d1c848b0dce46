"""The model's named expressions of its parameters."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from symssm import cache
from symssm.inference.coordinates import moved
from symssm.inference.uncertainty import error_of
from symssm.likelihood import Likelihood
from symssm.support.arrays import Flags, Floats


class DerivedTable(pd.DataFrame):
    """A row for each name. As in `params`, `table[name]` is the estimate."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.columns and key in self.index:
            return self.at[key, "estimate"]
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        return key in self.columns or key in self.index


def derived_table(rows: dict[str, Any]) -> DerivedTable:
    return DerivedTable(
        [*rows.values()], pd.Index([*rows], dtype=object), ["estimate", "stderr"], dtype=float
    )


class Quantity:
    """One named expression, near an estimate."""

    def __init__(self, likelihood: Likelihood, theta: Floats, name: str) -> None:
        self.likelihood, self.theta = likelihood, theta
        self.index = cache.module(likelihood.spec).DERIVED.index(name)

    def jet(self, theta: Floats) -> Floats:
        """The value, then the gradient."""
        return cache.module(self.likelihood.spec).derived(theta)[self.index, 0]

    def error(self, covariance: Floats) -> float:
        """By the delta method. NaN if all that could move it lies on a bound."""
        error = error_of(self.jet(self.theta)[1:], covariance)
        return error if error or not self.uses.any() else math.nan

    @cached_property
    def uses(self) -> Flags:
        """The free parameters that it depends on."""
        return (np.nan_to_num(self._survey[:, 1:]) != 0).any(axis=0) & self.likelihood.free

    @cached_property
    def limits(self) -> tuple[float, float]:
        """Its range as the parameters run through theirs, such as (0, inf) for a ratio of two rates."""
        value = self.jet(self.theta)[0]
        values = np.append(self._survey[np.isfinite(self._survey[:, 0]), 0], value)
        size = abs(value) or float(np.median(abs(values)))
        low, high = (
            0.0 if abs(x) <= 1e-9 * size else float(f"{x:.9g}") if abs(x) < 1e9 * size else x * math.inf
            for x in (float(values.min()), float(values.max()))
        )
        return min(low, value), max(high, value)

    @cached_property
    def _survey(self) -> Floats:
        """Jets at points all over the parameters' range, from near the estimate to its far corners."""
        lower, upper, rng = self.likelihood.lower, self.likelihood.upper, np.random.default_rng(0)
        unbounded = np.isinf(lower) & np.isinf(upper)
        nudge = np.minimum(1.0, (upper - lower) / 2)
        centre = self.theta + nudge * (self.theta <= lower) - nudge * (self.theta >= upper)
        steps = rng.uniform(-1, 1, (512, len(centre))) * np.tile([1, 4, 16, 64], 128)[:, None]
        steps = np.where(unbounded, np.sinh(steps) * (abs(centre) + (centre == 0)), steps)
        points = (np.where(self.likelihood.free, moved(centre, lower, upper, s), self.theta) for s in steps)
        return np.array([self.jet(point) for point in points])
