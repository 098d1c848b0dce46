"""What every family's likelihood offers to users and to the optimiser."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from symssm.arrays import Floats
from symssm.errors import DataError, ModelError
from symssm.spec.description import Spec
from symssm.spec.values import parameter_values

if TYPE_CHECKING:
    from symssm.data.dataset import Dataset
    from symssm.inference.peak import Peak
    from symssm.inference.restriction import Dynamics


class Evaluation(NamedTuple):
    """A log-likelihood with its derivatives in all of the model's parameters.

    At order 2 the curvature is minus the exact Hessian. At order 1 it is a positive semi-definite
    stand-in, such as the Fisher information. Derivatives beyond the order asked for are empty.
    """

    value: float
    score: Floats = np.empty(0)
    curvature: Floats = np.empty((0, 0))
    misfit: Callable[[], float] = lambda: 0.0  # roughly what a model that fitted better could gain


INVALID = Evaluation(-np.inf)


class Estimate(NamedTuple):
    """What a fit reports. It is the maximum, unless a caution says how it was corrected."""

    theta: Floats
    covariance: Floats
    caution: str | None = None


class Likelihood(ABC):
    """The log-likelihood of one data set, as a function of the free parameters."""

    method: str
    nobs: int
    given: Dataset  # the data as they were prepared, for a refit
    costly_hessian = False  # compared with the score
    tuning: Mapping[str, Any] = {}  # the method's own options, as given, for a refit
    start_parameters = 0  # of a start that is estimated, and profiled out inside `evaluate`
    start_notes: tuple[str, ...] = ()  # lines for the summary

    def __init__(self, spec: Spec, data: Dataset, fixed: Mapping[str, float]) -> None:
        self.spec, self.data, self.fixed = spec, data, dict(fixed)
        self.parameters = tuple(name for name in spec.names if name not in fixed)
        self.free = np.array([name not in fixed for name in spec.names], dtype=bool)
        self.lower = np.array([parameter.min for parameter in spec.free], dtype=float)
        self.upper = np.array([parameter.max for parameter in spec.free], dtype=float)
        # By state: "stationary", "diffuse" (which means conditioned on), "declared" or "estimated".
        self.starts = {state.name: "diffuse" for state in spec.states}

    @abstractmethod
    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        """The evaluation at all of the model's parameters, fixed ones included, or INVALID."""

    @abstractmethod
    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        """Start values from the data, the most promising first, that keep the known values.

        The same data give the same guesses. A likelihood with one maximum needs to yield only one.
        """

    def neighbours(self, theta: Floats) -> Iterator[Floats]:
        """Start values that keep most of a maximum and change the rest, from which to reach its rivals."""
        return iter(())

    def handicap(self, theta: Floats) -> float:
        """By how much a point's log-likelihood must beat others to be preferred, as an alias must."""
        return 0.0

    def pilots(self) -> Iterator[Likelihood]:
        """Cheap likelihoods with nearly the same maxima, on which to search, the cheapest first."""
        return iter(())

    def rough(self) -> Likelihood:
        """This likelihood, or a cheaper one that is within about a thousandth of it."""
        return self

    def affordable(self) -> Likelihood:
        """This likelihood, or if many climbs on it would be slow, that of a long unbroken part."""
        return self

    @property
    def confirmations(self) -> int:
        """How many guesses must reach a maximum, if nothing casts doubt on it."""
        return 2 + (len(self.parameters) > 4)

    def objection(self, theta: Floats) -> str | None:
        """Why a point cannot be an estimate, however high its likelihood."""
        return None

    def copy(self) -> Self:
        """A shallow copy, without the overhead of copy.copy, since every fit makes several."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def holding(self, values: Mapping[str, float]) -> Self:
        """The same likelihood with more of its parameters fixed."""
        other = self.copy()
        other.fixed = {**self.fixed, **values}
        other.parameters = tuple(name for name in self.spec.names if name not in other.fixed)
        other.free = np.array([name not in other.fixed for name in self.spec.names], dtype=bool)
        return other

    def restricted_as(self, other: Likelihood) -> Self:
        """The same likelihood with another's fixed values and bounds."""
        restricted = self.copy() if other.fixed == self.fixed else self.holding(other.fixed)
        restricted.lower, restricted.upper = other.lower, other.upper
        return restricted

    def cautions(self, theta: Floats) -> list[str]:
        """Warnings about an estimate that only this family can give."""
        return []

    def maximum(self, start: Mapping[str, float], restarts: bool = True) -> Peak:
        """The estimate that this method defines."""
        from symssm.inference.search import maximise

        return maximise(self, start, restarts)

    def fitted(self, start: Mapping[str, float], restarts: bool = True) -> tuple[Likelihood, Peak]:
        """The maximum with its likelihood, which is another if the data call for another start."""
        return self, self.maximum(start, restarts)

    def stored_start(self) -> dict[str, Any]:
        """What `resumed` needs to know of a start that was chosen from the data, as JSON."""
        return {}

    def resumed(self, stored: Mapping[str, Any], theta: Floats, same_data: bool) -> Likelihood:
        """This likelihood with the start of an earlier fit at theta, as far as these data allow it."""
        return self

    def with_start(self, theta: Floats) -> tuple[Likelihood, Floats]:
        """The likelihood and parameters for filters and simulations: an estimated start adds its own."""
        return self, theta

    def rival(self, peak: Peak) -> tuple[Likelihood, Peak] | None:
        """A fit under another start that the data leave open, which default intervals must also allow for."""
        return None

    def dynamics(self, theta: Floats) -> Dynamics | None:
        """How the mean moves near an estimate. Without it, intervals rest on the plain likelihood."""
        return None

    def estimate(self, peak: Peak) -> Estimate:
        from symssm.inference.uncertainty import covariance

        return Estimate(peak.theta, covariance(peak))

    def criterion(self, peak: Peak) -> Likelihood:
        """The function that the peak maximises, for profiles."""
        return self

    def relabelled(self, peak: Peak, transform: Floats) -> Peak:
        """The same maximum, after a signed permutation of the parameters that keeps the model's law."""
        if transform.trace() == len(transform):
            return peak
        order, signs = abs(transform).argmax(axis=1), transform.sum(axis=1)
        return replace(
            peak,
            theta=signs * peak.theta[order] + 0.0,
            score=signs * peak.score[order],
            curvature=signs[:, None] * peak.curvature[order][:, order] * signs,
            moving=peak.moving[order],
        )

    def keep_positive(self, names: Iterable[str]) -> None:
        """Bound at 0 the parameters whose sign is arbitrary."""
        for index in map(self.spec.names.index, names):
            if self.lower[index] < 0 and self.upper[index] >= -self.lower[index]:
                self.lower[index] = 0.0

    def require_enough_data(self) -> None:
        if self.nobs <= len(self.parameters):
            raise DataError(
                f"There are too few observations to estimate {len(self.parameters)} parameters: "
                f"{self.nobs}, beyond any that only fix the start."
            )

    def loglik(self, theta: Any) -> float:
        """The log-likelihood at a mapping or an array of parameters; -inf if they are invalid."""
        return self._at(theta, 0).value

    def score(self, theta: Any) -> Floats:
        """The gradient of `loglik`; NaN where that is -inf."""
        found = self._at(theta, 1)
        return found.score[self.free] if found.value > -np.inf else np.full(len(self.parameters), np.nan)

    def hessian(self, theta: Any) -> Floats:
        """The matrix of second derivatives of `loglik`; NaN where that is -inf."""
        found = self._at(theta, 2)
        if found.value > -np.inf:
            return -found.curvature[np.ix_(self.free, self.free)]
        return np.full((len(self.parameters),) * 2, np.nan)

    def complete(self, theta: Any) -> Floats:
        """All of the model's parameters, from a mapping or an array that may leave out fixed ones."""
        names = self.spec.names
        if not hasattr(theta, "keys"):
            given = np.atleast_1d(np.asarray(theta, dtype=float))
            if given.shape not in ((len(names),), (len(self.parameters),)):
                raise ModelError(
                    f"theta has {given.size} values, but the parameters are {', '.join(self.parameters)}."
                )
            theta = dict(zip(names if len(given) == len(names) else self.parameters, given, strict=True))
        return parameter_values(self.spec, {**theta, **self.fixed})

    def _at(self, theta: Any, order: int) -> Evaluation:
        values = self.complete(theta)
        if not np.all(np.isfinite(values) & (self.lower <= values) & (values <= self.upper)):
            return INVALID
        return self.evaluate(values, order)
