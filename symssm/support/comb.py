"""Fractional and flicker noise as white noise plus a comb of Ornstein-Uhlenbeck processes.

The rate dB/dt has the two-sided spectrum Γ(2H + 1) sin(πH) |ω|^(1 - 2H), and flicker noise has 1/|ω|. A
power of ω is an integral of Lorentzians over their rates, and the trapezoid rule in the rate's logarithm
turns that into a sum. So the noise's rate gets the autocovariance

    white δ(lag) + Σ variances exp(-rates |lag|).

The rates do not depend on H. Below H = 1/2 the variances are negative, which a filter in covariance form
does not mind, since their sum with the white part is positive definite.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symssm.support.arrays import Floats

ACCURACY = 4e-5  # as a share of the variance, at each time scale that a comb covers
SLOWEST, FASTEST = 0.2, 15.0  # the evenly spaced rates reach these, over the longest and shortest time scale
BEYOND = 4  # spacings from those to one last fast rate

# The weights are analytic in H, so Cauchy's formula gives their derivatives, even where they are 0/0.
_CIRCLE = 0.02 * np.exp(1j * np.pi * (np.arange(12) + 0.5) / 12)
_CAUCHY = np.array([_CIRCLE**0, 1 / _CIRCLE, 2 / _CIRCLE**2]) / len(_CIRCLE)


class Weights(NamedTuple):
    """Along the first axis are the value and its first two derivatives in H."""

    white: Floats  # (3,)
    variances: Floats  # (3, rates)


@dataclass(frozen=True)
class Comb:
    """The rate 0, the rates exp(k spacing) / unit for k from `first` to `last`, and one far beyond them."""

    unit: float
    spacing: float
    first: int
    last: int

    @staticmethod
    def covering(shortest: float, longest: float, accuracy: float = ACCURACY) -> Comb:
        """For lags, steps and time constants between these two. The spacing sets the spectrum's ripple."""
        spacing = math.pi**2 / math.log(4 / accuracy)
        return Comb(shortest / FASTEST, spacing, -5, 0).widened(shortest, longest)

    def widened(self, shortest: float, longest: float) -> Comb:
        """With further rates on the same grid, if these time scales need them."""
        first = math.floor(math.log(SLOWEST * self.unit / longest) / self.spacing + 1e-6)
        last = math.ceil(math.log(FASTEST * self.unit / shortest) / self.spacing - 1e-6)
        return replace(self, first=min(first, self.first), last=max(last, self.last))

    @cached_property
    def rates(self) -> Floats:
        """In rising order."""
        steps = np.append(np.arange(self.first, self.last + 1), self.last + BEYOND)
        return np.append(0.0, np.exp(self.spacing * steps) / self.unit)

    def fractional(self, hurst: float) -> Weights:
        from scipy.special import gamma

        h = hurst + _CIRCLE
        white, variances = self._weights(2 * h - 1, -gamma(2 * h + 1) * np.sin(2 * np.pi * h) / np.pi)
        return Weights((_CAUCHY @ white).real, (_CAUCHY @ variances).real)

    def flicker(self) -> Weights:
        """The variance at the rate 0 would be infinite. It is 0 here, so add a diffuse constant."""
        with np.errstate(all="ignore"):
            white, variances = self._weights(np.ones(1), np.full(1, 2 / np.pi))
        variances[:, 0] = 0.0
        return Weights(np.pad(white, (0, 2)), np.pad(variances, ((0, 2), (0, 0))))

    def _weights(self, power: Any, size: Any) -> tuple[Any, Any]:
        """For each spectrum size π/2 / sin(π power/2) |ω|^-power.

        The terms beyond each end have moments that are geometric sums: in the rate below, and in its inverse
        above. The white part, the rate 0 and the three rates at each end take over the first four of them.
        """
        rates, power, degrees = self.rates[1:], power[:, None], np.arange(4)
        heights = size[:, None] * self.spacing * rates**-power  # of each Lorentzian at ω = 0
        heights[:, -1] = 0.0
        slow = heights[:, :1] * rates[0] / 2 / np.expm1(self.spacing * (degrees + 1 - power))
        fast = heights[:, -2:-1] / np.expm1(self.spacing * (degrees + power))
        below = slow[:, 1:] @ np.linalg.inv((rates[:3, None] / rates[0]) ** degrees[1:])
        above = fast[:, 1:] @ np.linalg.inv((rates[-2] / rates[-3:, None]) ** degrees[1:])
        heights[:, -3:] += above
        variances = np.column_stack([slow[:, 0] - below.sum(axis=1), heights * rates / 2])
        variances[:, 1:4] += below
        return fast[:, 0] - above.sum(axis=1), variances
