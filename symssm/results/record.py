"""The frozen record of a fit. Every result is a function of it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from symssm import cache
from symssm.family import Family, family_of
from symssm.inference.objective import Estimate, Optimum
from symssm.likelihood import Likelihood
from symssm.results.survey import Ends, Quantity, Stored, Survey
from symssm.spec.description import Spec
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import DataError

if TYPE_CHECKING:
    from symssm.results.credible import Credible
    from symssm.results.penalised import Penalised

T = TypeVar("T")


def remembered(function: Callable[[Record], T]) -> Callable[[Record], T]:
    """Worked out once for each record, under the function's name. A saved fit supplies some from its file."""

    @wraps(function)
    def recall(record: Record) -> T:
        if function.__name__ not in record.memo:
            record.memo[function.__name__] = function(record)
        return record.memo[function.__name__]

    return recall


class Conventions(NamedTuple):
    """What a fit settled from its data, and which holds again when data are attached."""

    origin: str | None
    start: dict[str, Any]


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


@dataclass(frozen=True, eq=False)
class Record:
    spec: Spec
    name: str  # the model's
    method: str
    fixed: dict[str, float]
    tuning: Mapping[str, Any]  # the method's own options
    optimum: Optimum
    estimate: Estimate
    loglik: float
    nobs: int
    starts: dict[str, str]
    start_parameters: int
    attached: Likelihood | None  # a saved fit has none
    applied: bool = False  # to other data than those that gave the estimates
    moves: tuple[float, ...] = ()  # the log-likelihoods of the maxima that it has left for higher ones
    logprior: float = 0.0  # at the optimum, whose value includes it
    memo: dict[str, Any] = field(default_factory=dict, repr=False)

    @staticmethod
    def at(
        likelihood: Likelihood,
        optimum: Optimum,
        name: str,
        moves: tuple[float, ...] = (),
        estimate: Estimate | None = None,
    ) -> Record:
        logprior = likelihood.log_prior(optimum.theta)
        return Record(
            likelihood.spec,
            name,
            likelihood.method,
            likelihood.fixed,
            likelihood.tuning,
            optimum,
            estimate or likelihood.estimate(optimum),
            float(optimum.value - logprior),
            int(likelihood.nobs),
            dict(likelihood.starts),
            likelihood.start_parameters,
            likelihood.without_priors(),
            moves=moves,
            logprior=logprior,
        )

    @property
    def family(self) -> Family:
        return family_of(self.spec)

    @property
    def is_quasi(self) -> bool:
        return self.method in self.family.quasi_methods

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(state.name for state in self.spec.states)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.spec.outputs)

    @property
    def likelihood(self) -> Likelihood:
        if self.attached is None:
            raise DataError(
                "This needs the data, which a saved fit does not hold. Attach them with "
                "symssm.load_fit(path, data, ...) or fit.apply(data, ...)."
            )
        self.attached.data.require_unchanged()
        return self.attached

    @property
    def objective(self) -> Likelihood:
        """What the optimum maximises: the likelihood, times any priors."""
        return self._posterior if self.spec.priors else self.likelihood

    @property
    def _posterior(self) -> Penalised:
        from symssm.results.penalised import Penalised

        return Penalised(self.likelihood, self.spec.priors)

    @property
    @remembered
    def rests_on_prior(self) -> tuple[str, ...]:
        return self._posterior.resting(self.optimum.theta) if self.spec.priors else ()

    def with_own_data(self, purpose: str) -> Record:
        """This record, unless it has been applied to other data, which that purpose rules out."""
        if self.applied:
            raise DataError(f"{purpose} needs the data that were fitted, but this fit is applied to others.")
        return self

    def innovations(self, theta: Floats) -> Floats:
        """Standardised errors of prediction, for every row of the data and every output."""
        return self.family.innovations(*self.likelihood.with_start(theta))

    @property
    def theta(self) -> Floats:
        return self.estimate.theta

    @property
    def on_bound(self) -> Flags:
        return ~self.optimum.moving & np.array(
            [name not in self.fixed for name in self.spec.names], dtype=bool
        )

    @property
    def errors(self) -> Floats:
        """The standard errors."""
        return np.where(self.on_bound, np.nan, np.sqrt(self.estimate.covariance.diagonal()))

    @property
    def converged(self) -> bool:
        return bool(self.optimum.converged)

    @property
    def at_bound(self) -> tuple[str, ...]:
        return tuple(name for name, on in zip(self.spec.names, self.on_bound, strict=True) if on)

    @property
    def estimated(self) -> int:
        """The number of parameters that AIC and BIC count."""
        return 0 if self.applied else len(self.spec.names) - len(self.fixed) + self.start_parameters

    @property
    def aic(self) -> float:
        return 2 * self.estimated - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(max(self.nobs, 1)) * self.estimated - 2 * self.loglik

    @property
    def params(self) -> pd.Series:
        return pd.Series(self.theta, self._index, name="estimate", copy=True)

    @property
    def maximum(self) -> pd.Series:
        return pd.Series(self.optimum.theta, self._index, name="maximum", copy=True)

    @property
    def stderr(self) -> pd.Series:
        return pd.Series(self.errors, self._index, name="stderr")

    def labelled(self, covariance: Floats) -> pd.DataFrame:
        matrix = np.where(self.on_bound | self.on_bound[:, None], np.nan, covariance)
        return pd.DataFrame(matrix, self._index, self._index)

    @property
    @remembered
    def quantities(self) -> dict[str, Quantity]:
        likelihood = self.objective
        return {name: Quantity(likelihood, self.theta, name) for name in cache.module(self.spec).DERIVED}

    @property
    @remembered
    def derived(self) -> pd.DataFrame:
        covariance, each = self.estimate.covariance, self.quantities.items()
        return derived_table({name: (q.jet(self.theta)[0], q.error(covariance)) for name, q in each})

    @property
    @remembered
    def estimates(self) -> dict[str, float]:
        """The parameters, and then the derived quantities."""
        return {name: float(value) for name, value in {**self.params, **self.derived["estimate"]}.items()}

    @property
    @remembered
    def ranges(self) -> dict[str, Ends]:
        own = zip(self.objective.lower.tolist(), self.objective.upper.tolist(), strict=True)
        derived = {name: each.limits for name, each in self.quantities.items()}
        return dict(zip(self.spec.names, own, strict=True)) | derived

    @property
    @remembered
    def survey(self) -> Survey:
        return Survey(self.objective, self.optimum, self.estimate, self.quantities)

    @property
    @remembered
    def auto(self) -> Survey | Credible | Stored:
        """The source of the default intervals."""
        if not self.spec.priors:
            return self.survey
        from symssm.results.credible import Credible

        return Credible(self._posterior, self.survey)

    @property
    @remembered
    def loglik_error(self) -> float:
        return float(self.likelihood.approximation(self.theta if self.applied else self.optimum.theta))

    @property
    @remembered
    def fingerprint(self) -> str:
        return hashed(self.likelihood.data.values)

    @property
    @remembered
    def conventions(self) -> Conventions:
        clock = self.likelihood.data.clock
        return Conventions(clock.origin if clock else None, self.likelihood.stored_start())

    @property
    def _index(self) -> pd.Index:
        return _labels(self.spec.names).view()


def hashed(values: Floats) -> str:
    """A hash of the observed values, whatever the outputs' names and order."""
    columns = (column[column == column] + 0.0 for column in values.T)
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(x).digest() for x in columns))).hexdigest()[:32]


@lru_cache(maxsize=64)
def _labels(names: tuple[str, ...]) -> pd.Index:
    """Kept, since a view of an Index is quicker to make than a new one."""
    return pd.Index(names, dtype=object)
