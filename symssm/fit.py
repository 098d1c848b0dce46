"""The result of a fit, for either family."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from symssm import cache
from symssm.arrays import Floats
from symssm.inference.climb import Peak
from symssm.inference.findings import findings
from symssm.inference.likelihood import Likelihood
from symssm.inference.uncertainty import covariance

if TYPE_CHECKING:
    from symssm.model import Model


class Fit:
    """Estimates with their uncertainty. A parameter fixed for this fit has a standard error of 0."""

    def __init__(self, model: Model, likelihood: Likelihood, peak: Peak) -> None:
        self.model, self.likelihood, self.peak = model, likelihood, peak
        self.method, self.nobs, self.fixed = likelihood.method, likelihood.nobs, likelihood.fixed
        self.loglik, self.converged = float(peak.value), bool(peak.converged)
        self._bound = likelihood.free & ~peak.moving
        self._covariance = covariance(peak)
        self.at_bound = tuple(name for name, on in zip(model.parameters, self._bound, strict=True) if on)

    @property
    def errors(self) -> Floats:
        return np.where(self._bound, np.nan, np.sqrt(self._covariance.diagonal()))

    @property
    def params(self) -> pd.Series:
        return pd.Series(self.peak.theta, self._index, name="estimate", copy=True)

    @property
    def stderr(self) -> pd.Series:
        return pd.Series(self.errors, self._index, name="stderr")

    @property
    def cov(self) -> pd.DataFrame:
        matrix = np.where(self._bound | self._bound[:, None], np.nan, self._covariance)
        return pd.DataFrame(matrix, self._index, self._index)

    @cached_property
    def derived(self) -> pd.DataFrame:
        """The model's named expressions of its parameters, with errors by the delta method."""
        module = cache.module(self.model.spec)
        jets = module.derived(self.peak.theta)[:, 0] if module.DERIVED else np.empty((0, 1))
        rows = []
        for value, *slopes in jets:
            used = np.flatnonzero(slopes)
            gradient = np.array(slopes)[used]
            rows.append((value, math.sqrt(abs(gradient @ self._covariance[np.ix_(used, used)] @ gradient))))
        return pd.DataFrame(rows, list(module.DERIVED), ["estimate", "stderr"], dtype=float)

    @property
    def aic(self) -> float:
        return 2 * len(self.likelihood.parameters) - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * len(self.likelihood.parameters) - 2 * self.loglik

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        return tuple(findings(self.likelihood, self.peak))

    def processes(self) -> pd.DataFrame:
        """The fractional paper's Y, Z and Q at the estimate, with a column under each for every noise."""
        from symssm.fractional.processes import processes

        return processes(self.likelihood, self.peak.theta)

    def to_dict(self) -> dict[str, Any]:
        """The results as plain values for JSON, with None for a missing error."""

        def plain(values: pd.Series) -> dict[str, float | None]:
            return {str(name): float(x) if math.isfinite(x) else None for name, x in values.items()}

        scalars = ("method", "loglik", "aic", "bic", "nobs", "converged", "at_bound", "fixed", "warnings")
        return {
            "params": plain(self.params),
            "stderr": plain(self.stderr),
            "derived": {name: plain(row) for name, row in self.derived.iterrows()},
            **{name: getattr(self, name) for name in scalars},
        }

    def summary(self) -> str:
        table = pd.concat([self.params, self.stderr], axis=1).to_string()
        return "\n".join([table, f"log-likelihood {self.loglik:.4f}", *self.warnings])

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.model.parameters, dtype=object)
