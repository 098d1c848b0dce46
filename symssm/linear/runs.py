"""Which of the two settled filters takes a data set's regular runs."""

from functools import cached_property

import numpy as np

from symssm.arrays import Floats
from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.linear.error_filter import ErrorFilter
from symssm.linear.moment_filter import MomentFilter, Moments
from symssm.linear.plan import Run
from symssm.linear.steady import Recursion
from symssm.linear.system import System

WORTH_MOMENTS = 2**15  # rows
MOST_CANCELLATION = 1e3  # of the feeds' squares, in those of the errors
MOST_OMITTED = 1e-10  # of the errors' squares, by a basis that was made for other parameters


class Runs:
    def __init__(self, system: System, runs: list[Run]) -> None:
        self.system, self.all = system, runs
        self.long = sum(run.count for run in runs) >= WORTH_MOMENTS
        self.moments: Moments | None = None

    def filter(self, recursion: Recursion, order: int) -> ErrorFilter | MomentFilter:
        """Raises Unsettled if there is none. Order 1 needs the information, which moments do not give."""
        if order != 1 and self.long and (loss := self._loss(recursion)) < MOST_CANCELLATION:
            found = self.moments and MomentFilter(self.moments, recursion)
            if found and found.omitted * loss < MOST_OMITTED:
                return found
            self.moments = moments = Moments(self.system, recursion)
            self._spread = moments.spread(self.all)  # a sample misses rare large feeds
            if self._loss(recursion) < MOST_CANCELLATION:
                return MomentFilter(moments, recursion)
        return ErrorFilter(self.system.module, recursion)

    def _loss(self, recursion: Recursion) -> float:
        """The factor by which cancellation magnifies errors."""
        return 1 + _cancellation(recursion.direct, recursion.variance, self._spread)[0].item()

    @cached_property
    def _spread(self) -> Floats:
        """The mean outer product of the centred feeds, on a sample of the rows until a pass gives all."""
        apart = 1 + sum(run.count for run in self.all) // 200
        feeds = np.concatenate(
            [run.feeds(slice(run.first, run.first + run.count, apart)) - run.centre for run in self.all]
        )
        return feeds[:, :-1].T.dot(feeds[:, :-1]) / len(feeds)


@traced
def _cancellation(direct: Matrix, variance: Matrix, spread: Matrix) -> list[Matrix]:
    weights = direct[:, :-1].value
    return [(weights.T @ variance.value.solve(weights)[0]).dot(spread).value]
