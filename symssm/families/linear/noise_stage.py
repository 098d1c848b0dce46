"""The first stage of the quasi-likelihood estimator."""

from collections.abc import Iterator, Mapping

import numpy as np

from symssm.compiled.kernel import kernel
from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.families.linear.exact import ExactLikelihood
from symssm.families.linear.system import Coefficients
from symssm.families.linear.totals import Totals, blank_totals, evaluation, variance_information
from symssm.inference.objective import Evaluation
from symssm.likelihood import Likelihood
from symssm.support.arrays import Flags, Floats, Integers, frozen


class NoiseLikelihood(Likelihood):
    """H1 with its constant: the likelihood of the increments if they were noise alone."""

    method = "quasi"

    def __init__(self, exact: ExactLikelihood, rows: int | None = None) -> None:
        """Takes each series' first `rows` increments, or all of them."""
        super().__init__(exact.spec, exact.data, exact.fixed)
        self.exact, levels, data = exact, exact.plan.levels, exact.data
        self.squares, self.count = _squares(
            frozen(data.values), levels, data.edges, len(data.values) if rows is None else rows
        )
        self.nobs = self.count * len(levels)

    def totals(self, found: Coefficients) -> Totals:
        system = self.exact.system
        totals, sizes = (
            blank_totals(system.module, found.drift.shape[2:]),
            np.array([self.exact.plan.usual, self.count]),
        )
        if self.count:
            outputs = tuple(system.integrates.tolist())
            totals[0][:], relative = _noise_alone(found.diffusion, self.squares, sizes, outputs=outputs)
            if relative.shape[3] > 1:
                totals[1][0, 0, 1:, 1:] = self.count * variance_information(relative)
        return totals

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        return evaluation(self.totals(self.exact.system.coefficients(theta, order)), self.nobs, order)

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return self.exact.guesses(known)


@traced
def _noise_alone(diffusion: Matrix, squares: Matrix, sizes: Matrix, outputs: tuple[int, ...]) -> list[Matrix]:
    """`sizes` holds the step and the count."""
    variance = sizes[0] * diffusion[np.ix_(outputs, outputs)]
    precision, logdet = variance.inverse()
    return [-0.5 * (squares.dot(precision) + sizes[1] * logdet), precision.value @ variance]


@kernel(fastmath={"reassoc", "contract"})
def _squares(values: Floats, levels: Flags, edges: Integers, rows: int) -> tuple[Floats, int]:
    """The sum of the outer products of each series' first increments, and their number."""
    size, count = len(levels), 0
    squares = np.zeros((size, size))
    for series in range(len(edges) - 1):
        part = values[edges[series] : min(edges[series + 1], edges[series] + 1 + rows)].reshape(-1)
        count += len(part) // size - 1
        for i in range(size):
            for j in range(size):
                x, y, x_before, y_before, total = part[size + i :], part[size + j :], part[i:], part[j:], 0.0
                for row in range(np.uint64(len(part) // size - 1)):  # unsigned, so that it vectorises
                    at = row * np.uint64(size)
                    change = x[at] - (x_before[at] if levels[i] else 0.0)
                    total += change * (y[at] - (y_before[at] if levels[j] else 0.0))
                squares[i, j] += total
    return squares, count
