"""The frequencies at which a series may be forced."""

import math

import numpy as np
import scipy  # its subpackages load on first use

from symssm.arrays import Floats

_MOST_BINS = 2**21


def strongest_frequencies(coordinate: Floats, rows: Floats, most: int, white: bool = False) -> Floats:
    """The angular frequencies that stand out most in the periodograms of rows along a coordinate.

    It need be neither even nor in order. A wave shorter than two of its usual moves is not looked for.
    If the noise is known to be `white`, a broad peak is not mistaken for its level.
    """
    moves, span = abs(np.diff(coordinate)), np.ptp(coordinate)
    if not 0 < span < math.inf or not np.isfinite(rows).all():
        return np.empty(0)
    usual = np.median(moves[moves > 0])
    width = max(usual if np.ptp(moves) < 1e-6 * usual else usual / 3, span / _MOST_BINS)
    bins = np.rint((coordinate - coordinate.min()) / width).astype(int)
    size = scipy.fft.next_fast_len(4 * (int(bins.max()) + 16), real=True)
    power = np.sum([abs(scipy.fft.rfft(np.bincount(bins, row), size)) ** 2 for row in rows], axis=0)
    logs = np.log(power[: max(int(size / 2 * width / usual), 8)])
    logs -= 0 if white else _floor(logs)
    left, middle, right = logs[:-2], logs[1:-1], logs[2:]
    peaks = np.flatnonzero((middle > left) & (middle >= right) & (middle > middle.max() - 1.5))
    peaks = peaks[np.argsort(-middle[peaks])[:most]]
    offsets = (right - left)[peaks] / (4 * middle - 2 * left - 2 * right)[peaks]  # by a parabola
    return 2 * math.pi * (peaks + 1 + offsets) / (size * width)


def _floor(logs: Floats) -> Floats:
    """The level of the noise: medians over half-octaves, each of enough frequencies to outvote a peak."""
    bins = np.arange(1, len(logs) + 1)
    cuts = (64 * math.sqrt(2) ** np.arange(0, 2 * math.log2(len(logs) / 64) - 1)).astype(int)
    middles, levels = ([*map(np.median, np.split(each, cuts))] for each in (np.log(bins), logs))
    return np.interp(np.log(bins), middles, levels)
