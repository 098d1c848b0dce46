"""An estimator in two stages, as one function with the same maximum."""

from collections.abc import Iterator, Mapping

import numpy as np

from symssm.inference.objective import INVALID, Evaluation
from symssm.likelihood import Likelihood
from symssm.support.arrays import Flags, Floats


class Stages(Likelihood):
    """The sum of the stages' likelihoods, each with the other stage's parameters at their estimates."""

    def __init__(self, first: Likelihood, second: Likelihood, in_first: Flags, estimate: Floats) -> None:
        super().__init__(second.spec, second.data, second.fixed)
        self.lower, self.upper, self.estimate_found = second.lower, second.upper, estimate
        self.stages = (first, in_first), (second, ~in_first)
        self.offset = first.evaluate(estimate, 0).value

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        value, score, curvature = -self.offset, np.zeros(len(theta)), np.zeros((len(theta),) * 2)
        for stage, own in self.stages:
            found = stage.evaluate(np.where(own, theta, self.estimate_found), order)
            if found.value == -np.inf:
                return INVALID
            value += found.value
            if order:
                score += own * found.score
                curvature += np.outer(own, own) * found.curvature
        return Evaluation(value, score, curvature)

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        yield self.complete({**dict(zip(self.spec.names, self.estimate_found, strict=True)), **known})
