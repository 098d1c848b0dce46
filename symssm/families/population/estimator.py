"""How a population is fitted: the search, and what a user should be told of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from symssm.families.population.likelihood import PopulationLikelihood
from symssm.inference.objective import Optimum
from symssm.inference.optimise import optimise
from symssm.inference.search import maximise
from symssm.inference.tuning import LOOSE
from symssm.inference.uncertainty import looseness

RIVAL = 8.0  # a maximum so far below the best on some of the series is the best on all once in 3,000 times


class PopulationEstimator(PopulationLikelihood):
    def maximum(self, start: Mapping[str, float], restarts: bool = True) -> Optimum:
        """The search uses the first rule alone, and is the general one if the quick one leaves doubt."""
        rough = self.rough()
        found = (restarts and not start and self.parameters and self._quickly()) or maximise(
            rough, start, restarts
        )
        final = optimise(self, found.theta, near=True)
        return replace(final, doubt=found.doubt, rivals=found.rivals)

    def _quickly(self) -> Optimum | None:
        """From each pooled maximum, whose own search has then done the work of many starts."""
        stages = [*self.subsamples(), self]
        seeds = next(stages[0].batches_of_guesses(self.fixed))
        optima: list[Optimum] = []
        for stage in stages:
            optima = sorted(
                (optimise(stage, seed, rough=True) for seed in seeds), key=lambda each: -each.value
            )
            if not (optima and (best := optima[0]).converged):
                return None
            if (stage.free > best.moving).any() or looseness(stage, best) > LOOSE / 2:
                return None
            seeds = [each.theta for each in optima if each.value > best.value - RIVAL]
        return replace(optima[0], rivals=tuple(seeds[1:]))
