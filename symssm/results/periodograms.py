"""Estimators of a signal's spectrum and Allan variance, which need no model."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from symssm.support.arrays import Floats, Integers

TAPERED = 0.1  # of the record, at each end
CELLS = 2**20  # times and frequencies whose sinusoids are held at once
LOST = 1e-9  # a sinusoid with less than this mean square at the data's times is not seen


def tapered(values: Floats) -> Floats:
    """Times a split cosine bell whose squares add up to 1. It keeps strong frequencies from leaking."""
    rows = np.arange(len(values))
    taper = np.sin(np.pi / 2 * np.minimum(np.minimum(rows, rows[::-1]) / (TAPERED * len(values)), 1)) ** 2
    return values * taper / np.sqrt(taper @ taper)


def transform(times: Floats, values: Floats, frequencies: Floats) -> Any:
    """The Fourier sums at any frequencies."""
    return np.concatenate([waves @ values for waves in _waves(times, frequencies)])


def lomb_scargle(times: Floats, records: Floats, frequencies: Floats) -> Floats:
    """For each record and frequency, half of the sum of squares that a sinusoid explains.

    This is the periodogram of Lomb (1976) and Scargle (1982). White noise gives its variance, on average.
    """
    powers = []
    for waves in _waves(times, frequencies):
        waves *= np.exp(-0.5j * np.angle(np.square(waves).sum(axis=1)))[
            :, None
        ]  # cosines and sines orthogonal
        parts = np.array([waves.real, waves.imag])
        norms = np.square(parts).sum(axis=2, keepdims=True)
        powers.append(
            np.sum((parts @ records.T) ** 2 / np.where(norms > LOST * len(times), norms, np.inf), axis=0)
        )
    return np.concatenate(powers).T / 2


def allan_variances(times: Floats | None, integral: Floats, taus: Floats, spans: Integers) -> Floats:
    """Half of the mean squared difference of adjacent averages, each of so many `spans`. NaN if none fit.

    At uneven times the signal's integral is first interpolated to even ones.
    """
    found = np.full(len(taus), np.nan)
    for i, (tau, span) in enumerate(zip(taus, spans.tolist(), strict=True)):
        if times is not None:
            step = max(tau / span, np.ptp(times) / (16 * len(times)))  # a tiny tau need not fill the memory
            starts = np.arange(times[0], times[-1] - 2 * tau, step)
            first, middle, last = (np.interp(starts + k * tau, times, integral) for k in range(3))
        else:
            first, middle, last = integral[: -2 * span], integral[span:-span], integral[2 * span :]
        if len(first):
            bends = last - 2 * middle + first
            found[i] = bends @ bends / (2 * len(bends) * tau**2)
    return found


def _waves(times: Floats, frequencies: Floats) -> Iterator[Any]:
    width = max(CELLS // len(times), 1)
    for some in np.split(frequencies, range(width, len(frequencies), width)):
        yield np.exp(2j * np.pi * np.outer(some, times - times[0]))
