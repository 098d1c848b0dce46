"""A settled filter that sums its errors and their slopes row by row. It keeps its digits on any data."""

from types import ModuleType

import numpy as np
from scipy.linalg.lapack import dpotrf

from symssm.arrays import Floats
from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.linear.basis import Basis, Unsettled
from symssm.linear.plan import Run
from symssm.linear.settled import Settled
from symssm.linear.steady import Recursion
from symssm.linear.sweeps import sweep
from symssm.linear.totals import Totals, variance_information


class ErrorFilter:
    def __init__(self, module: ModuleType, recursion: Recursion) -> None:
        self.module, self.basis = module, Basis(recursion.transition, module.COPIES)
        weights, precision, relative, *self.settled = _prepared(
            *recursion, self.basis.turns, copies=module.COPIES
        )
        self.whiten, failed = dpotrf(precision)
        if failed:
            raise Unsettled
        self.weights, self.spread_information = self._for_kernel(weights), variance_information(relative)
        self.variances = recursion.variance[:, :, 0, 0].diagonal()[:, None]

    def across(self, run: Run, law: Floats, totals: Totals) -> Floats:
        """Adds a run to the totals. Returns the state's covariance beside its mean, from the same before."""
        module, outputs, (total, information, echoes) = self.module, self.module.OUTPUTS, totals
        bias = self._for_kernel(_bias(run.centre, *self.settled)[0])
        add_up = module.settled_hessian if len(bias) > outputs else module.settled_loglik
        sums, ends, *_ = sweep(module, run, self.basis, add_up, module.SUMS, self.weights, bias)
        moments, rows = sums[: module.SLOPES].reshape(outputs, -1), run.rows(self.basis.memory)
        loglik, law = _absorbed(law, run.centre, ends, moments, rows, *self.settled)
        total += loglik
        if len(bias) > outputs:
            slopes = sums[module.SLOPES : -echoes.size].reshape(module.P, module.P)
            information[0, 0, 1:, 1:] += slopes + run.count * self.spread_information
            if total.shape[2] > 1:
                total[0, 0, 1:, 1:] -= slopes
            echoes += sums[-echoes.size :].reshape(echoes.shape) / self.variances
        return law

    def misfit(self) -> float:
        """Beyond what the totals' echoes show."""
        return 0.0

    def _for_kernel(self, weights: Floats) -> Floats:
        """Rows of the values, and then of the slopes in each parameter, scaled to errors of unit variance."""
        stack = weights[:, :, 0].transpose(2, 0, 1).copy()
        stack[1:] = self.whiten @ stack[1:]
        return stack.reshape(-1, weights.shape[1])


@traced
def _prepared(*recursion: Matrix, copies: int) -> list[Matrix]:
    settled, variance = Settled.of(*recursion, copies=copies)[0], recursion[4]
    return [settled.weights(), settled.precision.value, settled.precision.value @ variance, *settled]


@traced
def _bias(centre: Matrix, *settled: Matrix) -> list[Matrix]:
    return [Settled(*settled).level(centre)[1]]


@traced
def _absorbed(
    law: Matrix, centre: Matrix, ends: Matrix, moments: Matrix, rows: Matrix, *matrices: Matrix
) -> list[Matrix]:
    """As `Settled.absorb`, but for the products of the errors' slopes."""
    settled = Settled(*matrices)
    weights = settled.level(centre)[1].beside(settled.weights())
    # The kernel's errors are the values of the weights on 1, on the feeds and on the first copy of the basis.
    used = np.arange(weights.shape[1]) <= ends.shape[1] * (1 + len(law))
    omitted, signals = weights - weights.value.only(used), weights.shape[1]
    squares = moments[:, signals:].mirrored() + 2 * (omitted @ moments[:, :signals].T)
    return settled.absorb(law, centre, ends, settled.precision.dot(squares), rows)
