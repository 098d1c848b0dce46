"""A settled filter that sums its errors and their slopes row by row. It keeps its digits on any data."""

from types import ModuleType

import numpy as np
from scipy.linalg.lapack import dpotrf

from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.families.linear.basis import Basis, Unsettled
from symssm.families.linear.plan import Run
from symssm.families.linear.settled import Settled
from symssm.families.linear.steady import Recursion
from symssm.families.linear.sweeps import sweep
from symssm.families.linear.totals import Totals, variance_information
from symssm.support.arrays import Floats


class ErrorFilter:
    def __init__(self, module: ModuleType, recursion: Recursion) -> None:
        self.module, self.basis = module, Basis(recursion.transition, module.COPIES)
        weights, precision, relative, self.settled = _prepared(
            self.basis.turns, *recursion, copies=module.COPIES
        )
        whiten, failed = dpotrf(precision)
        if failed:
            raise Unsettled
        # The slopes are those of errors of unit variance, so that their products can be summed over outputs.
        self.weights = (whiten @ weights[:, :, 0].reshape(len(whiten), -1)).reshape(*weights.shape[:2], -1)
        self.weights[:, :, 0] = weights[:, :, 0, 0]
        self.spread_information = variance_information(relative)
        self.variances = recursion.variance[:, :, 0, 0].diagonal()[:, None]

    def across(self, run: Run, law: Floats, totals: Totals) -> Floats:
        """Adds a run to the totals. Returns the state's covariance beside its mean, from the same before."""
        module, (total, information, echoes) = self.module, totals
        sloped = total.shape[3] > 1
        add_up = module.settled_hessian if sloped else module.settled_loglik
        sums, ends, *_ = sweep(module, run, self.basis, add_up, module.SUMS, self.weights)
        products, rows = sums[: module.SLOPES].reshape(module.OUTPUTS, -1), run.rows(self.basis.memory)
        loglik, law = _absorbed(law, run.centre, ends, products, rows, bundle=self.settled)
        total += loglik
        if sloped:
            slopes = sums[module.SLOPES : -echoes.size].reshape(module.P, module.P)
            information[0, 0, 1:, 1:] += slopes + run.count * self.spread_information
            if total.shape[2] > 1:
                total[0, 0, 1:, 1:] -= slopes
            echoes += sums[-echoes.size :].reshape(echoes.shape) / self.variances
        return law

    def misfit(self) -> float:
        """Beyond what the totals' echoes show."""
        return 0.0


@traced
def _prepared(turns: Matrix, *recursion: Matrix, copies: int) -> list[Matrix | Settled]:
    settled, variance = Settled.of(recursion, turns, copies)[0], recursion[4]
    return [settled.weights(), settled.precision.value, settled.precision.value @ variance, settled]


@traced
def _absorbed(
    law: Matrix, centre: Matrix, ends: Matrix, products: Matrix, rows: Matrix, bundle: list[Matrix]
) -> list[Matrix]:
    """As `Settled.absorb`, but for the products of the errors' slopes.

    The errors are the kernel's plus `omitted` times the signals, which has derivatives but no value.
    """
    settled = Settled(*bundle)
    weights = settled.level(centre)[1].beside(settled.weights()[:, len(centre) :])
    # The kernel's errors are the values of the weights on 1, on the feeds and on the first copy of the basis.
    used = np.arange(weights.shape[1]) <= ends.shape[1] * (1 + len(law))
    omitted, signals = weights - weights.value.only(used), weights.shape[1]
    squares = products[:, signals:].mirrored() + 2 * (omitted @ products[:, :signals].T)
    return settled.absorb(law, centre, ends, settled.precision.dot(squares), rows)
