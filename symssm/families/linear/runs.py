"""Which of the two settled filters takes a data set's regular runs."""

from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.families.linear.error_filter import ErrorFilter
from symssm.families.linear.moment_filter import MomentFilter, Moments
from symssm.families.linear.plan import Run
from symssm.families.linear.steady import Recursion
from symssm.families.linear.system import System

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
        if order != 1 and self.long:
            moments = self.moments = self.moments or Moments(self.system, recursion, self.all)
            loss = 1 + _cancellation(recursion.direct, recursion.variance, moments.spread)[0].item()
            if loss < MOST_CANCELLATION:
                if (found := MomentFilter(moments, recursion)).omitted * loss < MOST_OMITTED:
                    return found
                moments = self.moments = Moments(self.system, recursion, self.all)
                return MomentFilter(moments, recursion)
        return ErrorFilter(self.system.module, recursion)


@traced
def _cancellation(direct: Matrix, variance: Matrix, spread: Matrix) -> list[Matrix]:
    weights = direct[:, :-1].value
    return [(weights.T @ variance.value.solve(weights)[0]).dot(spread).value]
