"""Where a climb stands, or ended."""

import math
from dataclasses import dataclass

from symssm.support.arrays import Flags, Floats


@dataclass
class Optimum:
    """Parameters that are neither `moving` nor held by the caller are on a bound."""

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
    doubt: str | None = None  # why the search may have missed a higher maximum
    handicap: float = 0.0  # see Likelihood.handicap

    @property
    def merit(self) -> float:
        """What maxima are ranked by."""
        return self.value - self.handicap
