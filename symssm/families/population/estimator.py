"""How a population is fitted: the search, the choice of start, and the removal of a filter's error."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from symssm.estimated_start import is_estimable, is_panel
from symssm.families.population import starts, states
from symssm.families.population.likelihood import PopulationLikelihood
from symssm.families.population.means import EffectMeans
from symssm.inference.indirect import Replicate, matched
from symssm.inference.objective import Estimate, Optimum
from symssm.inference.optimise import optimise
from symssm.inference.restriction import Dynamics
from symssm.inference.search import maximise
from symssm.inference.tuning import IN_SIGHT, LOOSE
from symssm.inference.uncertainty import looseness
from symssm.likelihood import Likelihood
from symssm.replicates import replicated
from symssm.spec.description import Spec
from symssm.spec.storage import from_json
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

RIVAL = 8.0  # a maximum so far below the best on some of the series is the best on all once in 3,000 times
DOUBTED, REJECTED = 2.0, 2.7  # the first residuals' normal deviate, under a stationary start
LEVEL = 0.01  # of that start's likelihood ratio test
NOTICEABLE = 0.5  # an error of the filter's log-likelihood that may bias an estimate by 0.3 of its error
COARSE = "linearised"  # the method whose error is not known without a simulation
_APPROXIMATE = (
    "Each series' own likelihood is approximate here, as with a coarse step or states far from normal"
)
CORRECTED = (
    f"{_APPROXIMATE}, which biases the maximum. The estimates and their errors are corrected for that by "
    "simulation. The log-likelihood, profiles and comparisons stay with the plain maximum."
)
UNCORRECTED = (
    f"{_APPROXIMATE}, and any bias from that is not removed. A study at these estimates shows its size."
)
HIDDEN = 1e-3  # a decrement whose gain a change of some series' rule may hide
ARRIVED = 1.0  # a decrement from which one more step comes as near as the first rule can


class PopulationEstimator(PopulationLikelihood):
    def fitted(self, start: Mapping[str, float], restarts: bool = True) -> tuple[Likelihood, Optimum]:
        """A stationary start is given up if the data speak against it, and a panel's diffuse one at once."""
        assumed, panel = starts.undeclared(self, "stationary"), is_panel(self.data)
        vague = starts.incidental(self, starts.undeclared(self, "diffuse")) if panel else []
        with contextlib.suppress(ModelError):  # a family may allow no such law, and a warning then stands
            if vague and (found := self._estimated(vague + assumed, start, restarts)):
                return found
        optimum = self.maximum(start, restarts)
        if assumed and self.parameters:
            with contextlib.suppress(DataError, ModelError):
                test = self._tested_in_panel if panel else self._tested_by_diffuse_fit
                return test(assumed, optimum) or (self, optimum)
        return self, optimum

    def stored_start(self) -> dict[str, Any]:
        return {"diffuse": list(self.freed)} if self.freed else {}

    def resumed(self, stored: Mapping[str, Any], theta: Floats, same_data: bool) -> Likelihood:
        if "model" in stored:
            kept = starts.PopulationStart(self, self._with(from_json(stored["model"])), held=not same_data)
            kept.anchor(np.array(stored["values"], dtype=float))
            return kept
        return self._with(self.spec, tuple(map(str, stored["diffuse"]))) if "diffuse" in stored else self

    def estimate(self, optimum: Optimum) -> Estimate:
        """Where a series' own likelihood is approximate, its bias is removed by indirect inference."""
        plain, own = super().estimate(optimum), self.model.likelihood
        if not (optimum.converged and optimum.moving.any()) or own.method == "ekf":
            return plain
        if own.method != COARSE and own.approximation(self.typical(optimum.theta)) < NOTICEABLE:
            return plain
        found = None
        if self.model.in_lanes or not self.size:
            found = matched(self, optimum, plain, self._replicate(optimum))
        if found is None or found is plain:
            return found or plain._replace(warning=UNCORRECTED)
        return found._replace(warning=CORRECTED)

    def dynamics(self, theta: Floats) -> Dynamics | None:
        return EffectMeans(self) if self.size else None

    def warnings(self, theta: Floats) -> list[str]:
        diffuse = [name for name, kind in self.starts.items() if kind == "diffuse"]
        if not (is_panel(self.data) and (biased := starts.incidental(self, diffuse))):
            return []
        return [
            f"{biased[0]} has a diffuse start in each of many series, which biases the estimates if they are "
            f"short. Give it a law, as in {biased[0]}(0) ~ Normal(m0, s0)."
        ]

    def maximum(self, start: Mapping[str, float], restarts: bool = True) -> Optimum:
        """The search uses the first rule alone, and is the general one if the quick one leaves doubt."""
        found = self._quickly(start) if restarts and self.parameters else None
        found = found or maximise(self.rough(), start, restarts)
        final = optimise(self, found.theta, near=True)
        final.converged |= bool(self.size) and final.decrement < HIDDEN
        return replace(final, doubt=found.doubt, rivals=found.rivals)

    def _quickly(self, start: Mapping[str, float]) -> Optimum | None:
        """From any start values, and from each pooled maximum, whose search has done the work of many."""
        stages, optima = [*self.subsamples(), self], list[Optimum]()
        seeds = next(stages[0].batches_of_guesses(self.fixed))
        if len(known := {**start, **self.fixed}) == len(self.names):
            seeds.insert(0, np.array([known[name] for name in self.names], dtype=float))
        elif start:
            seeds += next(stages[0].batches_of_guesses(known))[:1]
        for stage in stages:
            arrives = functools.partial(_arrives, ARRIVED if stage is self else IN_SIGHT)
            optima = [optimise(stage, seed, rough=True, abandon=arrives) for seed in seeds]
            optima.sort(key=lambda each: -each.value - each.decrement / 2)
            if not (optima and ((best := optima[0]).converged or arrives(best))):
                return None
            if (stage.free > best.moving).any() or looseness(stage, best) > LOOSE / 2:
                return None
            rivals = (each for each in optima if each.value + each.decrement / 2 > best.value - RIVAL)
            seeds = [
                each.ahead if each.ahead is not None and arrives(each) else each.theta for each in rivals
            ]
        return replace(optima[0], theta=seeds[0], rivals=tuple(seeds[1:]))

    def _with(self, spec: Spec, freed: tuple[str, ...] = ()) -> Self:
        """The likelihood of the same data under another start."""
        other = type(self)(spec, self.prepared, self.method, self.fixed, freed)
        other.lower[: len(self.lower)], other.upper[: len(self.upper)] = self.lower, self.upper
        return other

    def _estimated(
        self, names: list[str], start: Mapping[str, float], restarts: bool
    ) -> tuple[Likelihood, Optimum] | None:
        spec = starts.with_regressed_start(self.spec, names, self.data)
        if not is_estimable(self.spec, spec, self.data):
            return None
        likelihood = starts.PopulationStart(self, self._with(spec))
        return likelihood, likelihood.maximum(start, restarts)

    def _tested_in_panel(self, names: list[str], optimum: Optimum) -> tuple[Likelihood, Optimum] | None:
        """By the likelihood ratio to an estimated start, if the first residuals cast any doubt."""
        from scipy.special import chdtri

        if starts.opening_deviate(self, optimum.theta, len(names)) < DOUBTED:
            return None
        if (found := self._estimated(names, {}, True)) is None:
            return None
        limit = chdtri(found[0].start_parameters, LEVEL)
        return found if 2 * (found[1].value - optimum.value) > limit else None

    def _tested_by_diffuse_fit(self, names: list[str], optimum: Optimum) -> tuple[Likelihood, Optimum] | None:
        """A stationary fit would slow its rates to explain a far start, so a diffuse one judges."""
        free = self._with(self.spec, tuple(names))
        free.require_enough_data()
        theta = optimise(free, optimum.theta, rough=True).theta
        if (
            self.evaluate(theta, 0).value > -np.inf
            and starts.opening_deviate(self, theta, len(names)) < REJECTED
        ):
            return None
        free.start_notes = ("The data begin far from the stationary law, so that is not assumed.",)
        return free, free.maximum(dict(zip(self.names, theta.tolist(), strict=True)), True)

    def _replicate(self, optimum: Optimum) -> Replicate:
        """The score that a simulated panel has at the maximum."""
        data, given = self.data, states.given_starts(self, optimum.theta)

        def score(theta: Floats, rng: np.random.Generator) -> Floats:
            try:
                drawn = replicated(self.spec, theta, data, given, rng)
                other = PopulationLikelihood(self.spec, drawn, self.method, self.fixed, self.freed)
                found = other.rough().evaluate(optimum.theta, 1)
            except (DataError, ModelError):
                return np.nan * theta
            return found.score if found.value > -np.inf else np.nan * theta

        return score


def _arrives(decrement: float, point: Optimum) -> bool:
    """Whether the next step is short and undamped, so that it may be taken untested."""
    return point.decrement < decrement and math.isclose(point.rise, point.decrement)
