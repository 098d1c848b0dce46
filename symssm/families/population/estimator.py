"""How a population is fitted: the search, and what a user should be told of it."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import replace

from symssm.families.population.likelihood import PopulationLikelihood
from symssm.inference.objective import Optimum
from symssm.inference.optimise import optimise
from symssm.inference.search import maximise
from symssm.inference.tuning import IN_SIGHT, LOOSE
from symssm.inference.uncertainty import looseness

RIVAL = 8.0  # a maximum so far below the best on some of the series is the best on all once in 3,000 times
ARRIVED = 1.0  # a decrement from which one more step comes as near as the first rule can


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
        stages, optima = [*self.subsamples(), self], list[Optimum]()
        seeds = next(stages[0].batches_of_guesses(self.fixed))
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


def _arrives(decrement: float, point: Optimum) -> bool:
    """Whether the next step is short and undamped, so that it may be taken untested."""
    return point.decrement < decrement and math.isclose(point.rise, point.decrement)
