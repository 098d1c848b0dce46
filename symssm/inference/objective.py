"""All that the optimiser sees: names, bounds, and a value with its derivatives."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from symssm.inference.tuning import FLAT, HOPELESS
from symssm.support.arrays import Flags, Floats


@dataclass
class Optimum:
    """Where an optimisation stands, or ended. A free parameter that is not `moving` is on a bound."""

    theta: Floats
    value: float
    score: Floats
    curvature: Floats
    moving: Flags
    converged: bool = False
    decrement: float = math.inf
    rise: float = math.inf  # that the next step promises
    misfit: float = 0.0
    ahead: Floats | None = None  # where the next step would lead
    behind: Floats | None = None  # the last point that was evaluated, if the step to theta was taken on trust
    inside: Floats | None = None  # theta, with those that reached a bound about a standard error from it
    doubt: str | None = None  # why the search may have missed a higher maximum
    handicap: float = 0.0  # see Objective.handicap
    rivals: tuple[Floats, ...] = ()  # the other maxima that the search met

    @property
    def merit(self) -> float:
        """What maxima are ranked by."""
        return self.value - self.handicap

    def is_far_below(self, other: Optimum) -> bool:
        return other.value - self.value > 5 * self.decrement + HOPELESS


class Evaluation(NamedTuple):
    """A log-likelihood with its derivatives in all of the model's parameters.

    At order 2 the curvature is minus the exact Hessian. At order 1 it is a positive semi-definite
    stand-in, such as the Fisher information. Derivatives beyond the order asked for are empty.
    """

    value: float
    score: Floats = np.empty(0)
    curvature: Floats = np.empty((0, 0))
    misfit: Callable[[], float] = lambda: 0.0  # roughly what a model that fitted better could gain

    def newton_step(self, block: Any) -> Floats | None:
        """The step to the maximum in some of the parameters, given the others, if the point is valid."""
        if self.value == -np.inf:
            return None
        scale = np.sqrt(abs(self.curvature.diagonal()[block]))
        scale[scale == 0] = np.inf
        matrix, right = self.curvature[block][:, block] / scale / scale[:, None], self.score[block] / scale
        if not (np.isfinite(matrix).all() and np.isfinite(right).all()):
            return None
        return np.linalg.lstsq(matrix, right, FLAT)[0] / scale


INVALID = Evaluation(-np.inf)


class Estimate(NamedTuple):
    """What a fit reports. It is the maximum, unless a warning says how it was corrected."""

    theta: Floats
    covariance: Floats
    warning: str | None = None


class Objective(ABC):
    """A function to maximise. Only `evaluate` and `guesses` must be written; the rest guide the search."""

    costly_hessian = False  # compared with the score
    resolution = 0.0  # a rise that its numerical error may hide, below which steps are pointless
    nobs = 0  # the values that an evaluation goes through

    def __init__(
        self, names: tuple[str, ...], lower: Floats, upper: Floats, fixed: Mapping[str, float]
    ) -> None:
        self.names, self.lower, self.upper, self.fixed = names, lower, upper, dict(fixed)
        self.parameters = tuple(name for name in names if name not in fixed)
        self.free = np.array([name not in fixed for name in names], dtype=bool)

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

    def log_units(self) -> Floats:
        """For a parameter that is a logarithm, as k is in exp(k), what makes a factor of e. Else 0."""
        return np.zeros(len(self.names))

    def divisors(self) -> frozenset[str]:
        """The parameters at whose 0 the model has a pole."""
        return frozenset()

    def projection(self, free: Flags) -> Callable[[Floats, Floats, float], Floats] | None:
        """For a ridge that winds: a function from a step's two ends and a tolerance to a point on it."""
        return None

    def finished(self, optimum: Optimum, restarts: bool) -> Optimum:
        """The maximum to report, given the best that the search found."""
        return optimum

    def surrogate(self) -> Objective | None:
        """A cheap likelihood of all the data, which is near this one wherever the model fits them."""
        return None

    def subsamples(self) -> Iterator[Objective]:
        """Cheap likelihoods with nearly the same maxima, on which to search, the cheapest first."""
        return iter(())

    def rough(self) -> Objective:
        """This likelihood, or a cheaper one that is within about a thousandth of it."""
        return self

    def affordable(self) -> Objective:
        """This likelihood, or if a search on it would be slow, that of a long unbroken part."""
        return self

    @property
    def hessian_cost(self) -> float:
        """In scoring steps, or 0 if it is cheap."""
        return self.costly_hessian * len(self.free) ** 2 / 16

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
        other.parameters = tuple(name for name in self.names if name not in other.fixed)
        other.free = np.array([name not in other.fixed for name in self.names], dtype=bool)
        return other

    def restricted_as(self, other: Objective) -> Self:
        """The same likelihood with another's fixed values and bounds."""
        restricted = self.copy() if other.fixed == self.fixed else self.holding(other.fixed)
        restricted.lower, restricted.upper = other.lower, other.upper
        return restricted
