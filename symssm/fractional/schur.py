"""Schur's recursion on a Toeplitz covariance, by halves, in O(n log² n) time and linear memory.

Each step of the recursion mixes a forward and a backward sequence by one reflection coefficient.
A run of steps is the polynomial matrix [[A, B], [B*, A*]], where * reverses the coefficients. So the
first half of a run is applied to the second by convolution, and two halves join by a product.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from symssm.arrays import Floats
from symssm.compiled.kernel import helper, kernel

_SHORT = 1024  # runs up to this length are quicker step by step


class Factor(NamedTuple):
    variances: Floats  # of each value given those before it; not all positive unless the covariance is
    predictor: Floats  # 1, then minus the weights of the earlier values in predicting the last
    errors: Floats  # for each series given, each value less its prediction from those before it


def factorise(column: Floats, series: Floats | None = None) -> Factor:
    """Factorise the covariance with this first column, and decorrelate the rows of `series`."""
    rows = column[None] if series is None else np.vstack([column, series])
    leading = np.empty_like(rows)
    leading[:, 0] = rows[:, 0]
    predictor = np.zeros(len(column))
    predictor[0] = 1
    if len(column) > 1:
        a, b = _run(np.stack([rows[:, 1:], rows[:, :-1]]), leading[:, 1:])
        predictor[:-1] = a
        predictor[1:] += b
    return Factor(leading[0], predictor, leading[1:])


def whiten(column: Floats, series: Floats) -> Floats:
    """Each row's standardised errors of prediction from its own past."""
    variances, _, errors = factorise(column, series)
    return errors / np.sqrt(variances)


def _run(windows: Floats, leading: Floats) -> Floats:
    """A and B for as many steps as the forward and backward windows are long."""
    steps = windows.shape[-1]
    if steps <= _SHORT:
        transfer, found = np.zeros((2, steps)), np.empty(leading.shape)
        _step_by_step(windows.copy(), transfer, found)
        leading[:] = found
        return transfer
    half = fft.next_fast_len((steps + 1) // 2, real=True)
    early = fft.rfft(_run(windows[..., :half], leading[:, :half]), 2 * half)
    forward, backward = fft.rfft(windows, 2 * half)
    a, b = early
    moved = fft.irfft([a * forward + b * backward, b.conj() * forward + a.conj() * backward])
    windows = np.stack([moved[0, :, half:steps], moved[1, :, : steps - half]])
    a, b = fft.rfft(_run(windows, leading[:, half:]), 2 * half)
    b[1::2] *= -1  # a delay of `half`, which turns the conjugates into reversals
    return fft.irfft(a * early + b * early[::-1].conj())[:, :steps]


@helper
def _reflect(forward: Floats, backward: Floats, reflection: float) -> None:
    for j in range(len(forward)):
        f, b = forward[j], backward[j]
        forward[j], backward[j] = f + reflection * b, b + reflection * f


@kernel
def _step_by_step(windows: Floats, transfer: Floats, leading: Floats) -> None:
    steps = windows.shape[2]
    a, reversed_b = transfer[0], np.zeros(steps)
    for k in range(steps):
        reflection = -windows[0, 0, k] / windows[1, 0, 0]
        for row in range(windows.shape[1]):
            _reflect(windows[0, row][k:], windows[1, row][: steps - k], reflection)
            leading[row, k] = windows[0, row, k] if row else windows[1, 0, 0]
        if k == 0:
            a[0], reversed_b[steps - 1] = 1.0, reflection
        else:
            _reflect(a[: k + 1], reversed_b[steps - 1 - k :], reflection)
    for k in range(steps):
        transfer[1, k] = reversed_b[steps - 1 - k]
