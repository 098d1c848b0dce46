"""The sums that all filters add to, and the evaluation that they make."""

import math
from collections.abc import Callable
from types import ModuleType

import numpy as np

from symssm.compiled.kernel import kernel
from symssm.families.linear.marks import FADES
from symssm.inference.objective import INVALID, Evaluation
from symssm.support.arrays import Floats

Totals = tuple[Floats, Floats, Floats]


def blank_totals(module: ModuleType, jet: tuple[int, ...]) -> Totals:
    """Jets of the log-likelihood without its constant and of the information, and each output's echoes."""
    side = module.P + 1
    return np.zeros((1, 1, *jet)), np.zeros((1, 1, side, side)), np.zeros((module.OUTPUTS, len(FADES)))


def evaluation(
    totals: Totals, nobs: int, order: int, misfit: Callable[[], float] = INVALID.misfit
) -> Evaluation:
    value, score, curvature = _read(totals[0], totals[1], order)
    if not math.isfinite(value):
        return INVALID
    return Evaluation(value - nobs * math.log(2 * math.pi) / 2, score, curvature, misfit)


def misfit(echoes: Floats, rows: float) -> float:
    """Half of the largest score test for an echo, which is the gain that it foresees."""
    gains = (
        echo**2 * (1 - fade**2) for row in echoes.tolist() for echo, fade in zip(row, FADES, strict=True)
    )
    return max(gains) / rows / 2


def variance_information(relative: Floats) -> Floats:
    """Of one row, from the jets of a variance whose value is divided out."""
    slopes = relative[:, :, 0, 1:]
    return np.einsum("abp,baq->pq", slopes, slopes) / 2


@kernel(compact=True)
def _read(total: Floats, information: Floats, order: int) -> tuple[float, Floats, Floats]:
    size = total.shape[3] - 1
    score, curvature = np.zeros(size), np.zeros((size, size))
    for i in range(size):
        score[i] = total[0, 0, 0, i + 1]
        for j in range(i + 1):
            entry = information[0, 0, i + 1, j + 1] if order == 1 else -total[0, 0, i + 1, j + 1]
            curvature[i, j] = curvature[j, i] = entry
    return total[0, 0, 0, 0], score, curvature
