"""The sums that both filters add to, and the evaluation that they make."""

import math
from types import ModuleType

import numpy as np

from symssm.arrays import Floats
from symssm.compiled.kernel import kernel
from symssm.inference.likelihood import INVALID, Evaluation
from symssm.linear.marks import FADES

Totals = tuple[Floats, Floats, Floats]


def blank_totals(module: ModuleType, jet: tuple[int, ...]) -> Totals:
    """Jets of the log-likelihood without its constant, of the information, and of each output's echoes."""
    side = module.P + 1
    return np.zeros((1, 1, *jet)), np.zeros((1, 1, side, side)), np.zeros((module.OUTPUTS, len(FADES), 1, 1))


def evaluation(totals: Totals, nobs: int, order: int) -> Evaluation:
    found = Evaluation(*_read(*totals, nobs, order))
    return found if math.isfinite(found.value) else INVALID


@kernel(compact=True)
def _read(
    total: Floats, information: Floats, echoes: Floats, nobs: int, order: int
) -> tuple[float, Floats, Floats, float]:
    size, misfit = total.shape[3] - 1, 0.0
    score, curvature = np.zeros(size), np.zeros((size, size))
    for i in range(size):
        score[i] = total[0, 0, 0, i + 1]
        for j in range(i + 1):
            entry = information[0, 0, i + 1, j + 1] if order == 1 else -total[0, 0, i + 1, j + 1]
            curvature[i, j] = curvature[j, i] = entry
    for output in range(len(echoes)):
        for e in range(len(FADES)):  # half a score test's statistic is the gain that it foresees
            misfit = max(misfit, echoes[output, e, 0, 0] ** 2 * (1 - FADES[e] ** 2) * len(echoes) / nobs / 2)
    return total[0, 0, 0, 0] - nobs * math.log(2 * math.pi) / 2, score, curvature, misfit
