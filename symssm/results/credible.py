"""The default intervals of a fit with priors: those that hold the stated share of the posterior.

A profile would not do, since the mode depends on a parameter's scale. Under a LogNormal(0, 1) prior and no
data, the 95% profile interval holds 83% of the prior.
"""

from __future__ import annotations

import math
from functools import cached_property
from statistics import NormalDist

import numpy as np

from symssm.inference.density import Correction
from symssm.inference.importance import BLOCK, EXPLORING, Adaptation, effective_size, normalised
from symssm.inference.objective import Estimate, Optimum
from symssm.inference.optimise import optimise
from symssm.inference.uncertainty import covariance
from symssm.results.landscape import improper_tails, landscape
from symssm.results.mixing import MINOR
from symssm.results.penalised import Penalised
from symssm.results.survey import Ends, Mixture, Survey
from symssm.support import progress
from symssm.support.arrays import Floats

ENOUGH = 1200  # effective points. They put an end of a 95% interval within about 0.06 standard deviations.
HEAVIEST = 0.005  # the most weight on one of them, which would otherwise move an end
FEWEST = 200  # with fewer, a profile is the better guide
ROUNDS = 16  # the most that are drawn


class Credible:
    """It answers what a Survey does. The fit's own serves where the posterior is normal."""

    def __init__(self, posterior: Penalised, survey: Survey) -> None:
        self.posterior, self.survey, self._modes = posterior, survey, 1

    def method(self, name: str) -> str:
        if self._is_normal or not self.survey.uses(name).any():
            return self.survey.method(name)
        if self._sample is None:
            return self._profiles.method(name).replace("wald", "profile")
        return "posterior quantiles" + f" over {self._modes} modes" * (self._modes > 1)

    def ends(self, name: str, z: float) -> Ends:
        """With equal tails, unless the mode lies in one of them, which then gives way to the other."""
        if self._is_normal or not self.survey.uses(name).any():
            return self.survey.ends(name, z)
        (mode,) = self.posterior.prior.named(name, self.survey.estimate.theta[None])
        if self._sample is None:
            low, high = self._profiles.ends(name, z)
        else:
            (thetas, weights), outside = self._sample, 2 * NormalDist().cdf(-z)
            order = (values := self.posterior.prior.named(name, thetas)).argsort()
            values, levels = values[order], weights[order].cumsum() - weights[order] / 2
            below = np.interp(mode, values, levels, 0, 1)
            first = np.clip(outside / 2, below - 1 + outside, below)
            low, high = np.interp([first, first + 1 - outside], levels, values)
        return float(min(low, mode)), float(max(high, mode))

    @property
    def mixtures(self) -> list[Mixture]:
        return self.survey.mixtures

    @cached_property
    def _is_normal(self) -> bool:
        optimum = self.survey.optimum
        walled = self.posterior.prior.precision(optimum.theta, walls=True).any()
        return optimum.converged and not walled and all(map(self.survey.regular, self.posterior.parameters))

    @cached_property
    def _centred(self) -> tuple[Penalised, Optimum]:
        """The density of the coordinates of the parameters with priors, and its mode."""
        found = self.posterior.changed(self.posterior.has_prior, None)
        return found, optimise(found, found.inside(self.survey.optimum.theta))

    @cached_property
    def _profiles(self) -> Survey:
        """For a posterior that cannot be integrated. In the coordinates, a prior's profile is about right."""
        (posterior, top), own = self._centred, self.survey
        if not (top.converged and np.array_equal(own.estimate.theta, own.optimum.theta)):
            return own
        return Survey(posterior, top, Estimate(top.theta, covariance(top)), own.derived)

    @cached_property
    def _sample(self) -> tuple[Floats, Floats] | None:
        """Weighted draws of the parameters. Their seed is fixed, so a fit always has the same intervals."""
        survey, optimum = self.survey, self.survey.optimum
        if (posterior := self._integrable()) is None:
            return None
        density, modes, vague = landscape(posterior, optimum, None)

        def values(points: Floats) -> Floats:
            blocks = np.split(points, len(points) // BLOCK)
            return np.concatenate([*map(density.values, progress.watched(blocks, "intervals"))])

        adaptation = Adaptation(values, modes, vague, np.random.default_rng(0))
        for _ in range(ROUNDS):
            adaptation.sample(adaptation.round_size, EXPLORING)
            points, _, log_weights, _ = adaptation.weighted
            if effective_size(log_weights) > ENOUGH and normalised(log_weights).max() < HEAVIEST:
                break
            adaptation.refit()
        self._modes = len([mode for mode in modes if mode.share > MINOR])
        thetas = density.thetas(points)[:, : len(optimum.theta)]
        if not np.array_equal(survey.estimate.theta, optimum.theta):  # they move as the estimate did
            plain = Estimate(optimum.theta, survey.covariance)
            thetas = Correction(posterior.lower, posterior.upper, survey.estimate, plain)(thetas)
        return (thetas, normalised(log_weights)) if effective_size(log_weights) > FEWEST else None

    def _integrable(self) -> Penalised | None:
        """The posterior, cut in the valley before each tail that does not integrate, if all have one."""
        found, top = self._centred[0].copy(), self._centred[1]
        if top.value == -math.inf:
            return None
        limits = {-1: found.lower.copy(), 1: found.upper.copy()}
        for parameter, side, valley in improper_tails(found, top):
            if valley is None:
                return None
            limits[side][parameter] = valley
        found.lower, found.upper = limits.values()
        return found
