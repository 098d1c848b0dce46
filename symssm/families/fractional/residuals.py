"""What the drift leaves of each step, under one of the rules for integrating it.

In Lamperti coordinates a step is h ((1 - w) g(before) + w g(after)) plus noise. The paper's rule has
w = 0 and the trapezoid's w = 1/2, both with fractional Gaussian noise. The other two take w and the
noise's covariance from the drift's mean rate of decay, which is exact if the drift is linear.
"""

from functools import cached_property

import numpy as np

from symssm.families.fractional.coefficients import Coefficients
from symssm.families.fractional.covariance import step_factors
from symssm.families.fractional.forcing import bends
from symssm.families.fractional.jets import ONE, Jets, Sum, determinants_of
from symssm.families.fractional.steps import Steps
from symssm.support.arrays import Floats

PLAIN_WEIGHTS = {"girsanov": 0.0, "trapezoid": 0.5}
METHODS = ("exact", "linearised", *PLAIN_WEIGHTS)


class Residuals:
    def __init__(self, at: Coefficients, steps: Steps, method: str, chords: list[Jets]) -> None:
        self.at, self.steps, self.method, self._chords = at, steps, method, chords
        self._lengths = np.atleast_1d(steps.lengths)

    @cached_property
    def rates(self) -> list[Floats]:
        """The jet of each noise's rate of decay."""
        size, noises = self.at.size, range(len(self._chords))
        if self.method in PLAIN_WEIGHTS:
            return [np.zeros((size, size)) for _ in noises]
        return [-self._slopes[i, i].mean(size) for i in noises]

    @cached_property
    def noises(self) -> list[Sum]:
        """Before their scales are divided out."""
        whole, noises = ONE * self._lengths, []
        for chord, start, share in zip(
            self._chords, self._drifts(self.steps.before), self._shares, strict=True
        ):
            noises.append([(chord, ONE), (start, share - whole)])
        if self.method != "girsanov":
            for terms, end, share in zip(noises, self._drifts(self.steps.after), self._shares, strict=True):
                terms.append((end, -share))
        if self.method not in PLAIN_WEIGHTS and "t" in self.at.spec.inputs:
            for terms, more in zip(
                noises, bends(self.at, self.steps, [k[0, 0] for k in self.rates]), strict=True
            ):
                terms += more
        return [Sum(terms, self._variable(i)) for i, terms in enumerate(noises)]

    def jacobians(self) -> tuple[Floats, Floats]:
        """Of the map from a step's end to its noise, for each step or one for all, and the jet of Σ log."""
        if self.method == "girsanov":
            return np.ones(1), np.zeros((self.at.size, self.at.size))
        entries = {
            (i, j): Sum([(slope, -self._shares[i])], self._variable(i))
            for (i, j), slope in self._slopes.items()
        }
        found, jet = determinants_of(entries, 1.0, self.at.size)
        if 0.1 < np.count_nonzero(found < 0) / len(found) < 1:
            jet[
                0, 0
            ] = -np.inf  # the map folds over, so there is no density, and a wilder drift would only gain
        return found, jet * (len(self.steps) / len(found))

    @cached_property
    def _slopes(self) -> dict[tuple[int, int], Jets]:
        alike = self.at.module.AFFINE and len(self._lengths) == 1
        return self.at.slopes(self.steps.after[:1] if alike else self.steps.after)

    @cached_property
    def _shares(self) -> list[Floats]:
        """h w for each noise, as a factor that depends on its rate."""
        if self.method in PLAIN_WEIGHTS:
            return [ONE * (PLAIN_WEIGHTS[self.method] * self._lengths)] * len(self._chords)
        h = self._lengths
        powers = np.array([h, h * h, h * h * h])
        return [step_factors(rate[0, 0] * h)[0] * powers for rate in self.rates]

    def _variable(self, noise: int) -> int:
        moves = self.method not in PLAIN_WEIGHTS and self._slopes[noise, noise].variables
        return self.at.stand_ins(noise)[0] if moves else 0

    def _drifts(self, points: Floats) -> list[Jets]:
        return self.at.at("drift", points)
