"""The frequencies at which a series is forced or resonates, from its Lomb-Scargle periodogram.

The coordinate, which is usually the time, need be neither even nor in order.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from symssm.support.arrays import Floats

_MOST_BINS = 2**21
_PADDING = 4  # frequencies for each one that the span resolves
_SMOOTHING = (1, 4, 16, 64, 256)  # the widths of peak that are looked for, in resolved frequencies
_RIVAL = 1.5  # a sinusoid is a candidate if the logarithm of its power is within this of the strongest
GROWTH, WIDEST = (
    1.2,
    1 / 24,
)  # a band ends at most so many times higher than it begins, and its greatest share
TAPERED = 0.025  # of a record at each end, by Tukey's window


class Resonance(NamedTuple):
    surprise: float  # minus the logarithm of the number of such peaks that chance would give
    frequency: float
    width: float  # about the half width


def usual_step(coordinate: Floats) -> float:
    """The step whose Nyquist rate limits the search: a short one, since uneven times resolve more."""
    moves = np.sort(abs(np.diff(coordinate)))
    moves = moves[moves > 0]
    return max(moves[len(moves) // 10], moves[len(moves) // 2] / 4) if len(moves) else math.nan


def lomb_scargle(coordinate: Floats, rows: Floats, step: float) -> tuple[float, Floats]:
    """The spacing of the angular frequencies, and the rows' summed power from 0 to the step's Nyquist rate.

    The values are put in narrow bins, so that the sums over them are Fourier transforms.
    """
    offsets = coordinate - coordinate.min()
    on_grid = abs(offsets / step - np.rint(offsets / step)).max() < 1e-3
    width = max(step if on_grid else step / 3, offsets.max() / _MOST_BINS)
    bins = np.rint(offsets / width).astype(int)
    size = 2 ** math.ceil(math.log2(0.75 * _PADDING * (bins.max() + 16)))
    count = min(max(int(size / 2 * width / step), 8), size // 2) + 1
    sums = np.array([np.fft.rfft(np.bincount(bins, row), size)[:count] for row in rows])
    overlap = np.fft.rfft(np.bincount(bins % (size // 2)), size // 2) / len(bins)
    overlap = np.concatenate([overlap, overlap[-2::-1].conj()])[:count]
    overlap *= (
        0.99  # of the sine and the cosine, which are one and the same at 0 and at a grid's Nyquist rate
    )
    power = (abs(sums) ** 2 - (sums**2 * overlap.conj()).real).sum(axis=0) / (1 - abs(overlap) ** 2)
    return math.tau / (size * width), power


def strongest_frequencies(coordinate: Floats, rows: Floats, most: int, white: bool = False) -> Floats:
    """The angular frequencies of the sinusoids that stand out most in some rows.

    If the noise is known to be `white`, a broad peak is not mistaken for its level.
    """
    if not _is_usable(coordinate, rows):
        return np.empty(0)
    spacing, power = lomb_scargle(coordinate, rows, usual_step(coordinate))
    logs = np.log(power + 1e-300)
    logs -= 0 if white else _floor(logs, 1)
    places, heights = _summits(logs, most)
    return spacing * places[heights > heights.max(initial=-np.inf) - _RIVAL]


def resonances(coordinate: Floats, row: Floats, step: float, most: int) -> list[Resonance]:
    """Peaks of any width that stand out from the spectrum around them."""
    if not _is_usable(coordinate, row):
        return []
    spacing, power = lomb_scargle(coordinate, row[None], step)
    resolved, found = math.tau / np.ptp(coordinate), list[Resonance]()
    tails = np.append(power[::-1].cumsum()[::-1], 0)  # summed from the top, where a red spectrum is small
    for count in _SMOOTHING:
        # Smoothed over `count` resolved frequencies, the power is needed only at every count-th.
        middles, reach = np.arange(0, len(power), count), round(count * resolved / spacing / 2) * (count > 1)
        if len(middles) < 4 * _PADDING:
            break
        first, stop = np.maximum(middles - reach, 0), np.minimum(middles + reach + 1, len(power))
        logs = np.log(abs(tails[first] - tails[stop]) / (stop - first) + 1e-300)
        # The mean of `count` ordinates has a gamma law, whose median is about 1 - 0.3/count of its mean.
        places, excess = _summits(logs - _floor(logs, count) + math.log(1 - 0.3 / count), most)
        excess = np.minimum(np.maximum(excess, 0), 50)
        surprises = count * np.expm1(excess) - (count - 1) * excess - math.log(len(middles) / _PADDING)
        frequencies = (count * spacing * places).tolist()
        found += map(Resonance, surprises.tolist(), frequencies, [count * resolved / 2] * most)
    return found


def _is_usable(coordinate: Floats, rows: Floats) -> bool:
    return bool(len(coordinate) > 3 and 0 < np.ptp(coordinate) < math.inf and np.isfinite(rows).all())


def _summits(logs: Floats, most: int) -> tuple[Floats, Floats]:
    """The places of the highest local maxima, each refined by a parabola, and their heights."""
    left, middle, right = logs[:-1], logs[1:], np.append(logs[2:], logs[-2])
    peaks = np.flatnonzero((middle > left) & (middle >= right))
    peaks = peaks[np.argsort(-middle[peaks])[:most]]
    return peaks + 1 + (right - left)[peaks] / (4 * middle - 2 * left - 2 * right)[peaks], middle[peaks]


def _floor(logs: Floats, width: int) -> Floats:
    """The level of the noise: medians over half-octaves, each of enough frequencies to outvote a peak."""
    least = 16 * _PADDING / math.sqrt(width)
    cuts = (least * math.sqrt(2) ** np.arange(0, 2 * math.log2(len(logs) / least) - 1)).astype(int).tolist()
    bands = list(zip([0, *cuts], [*cuts, len(logs)], strict=True))
    levels = [np.partition(logs[a:b], (b - a) // 2)[(b - a) // 2] for a, b in bands]
    return np.interp(
        np.log(np.arange(1, len(logs) + 1)), [math.log((a + b + 1) / 2) for a, b in bands], levels
    )


class Bands(NamedTuple):
    """The periodogram of evenly spaced rows, averaged in bands that are narrower at low frequencies."""

    angles: Floats  # the frequency of each band, in radians a step
    counts: Floats  # of its Fourier frequencies
    powers: Any  # the mean periodogram, a complex matrix over the columns

    @staticmethod
    def of(values: Floats, lowest: int) -> "Bands":
        """From so many cycles in the record. Lest a steep spectrum leak, each column is prewhitened by its
        first autocorrelation, and its ends are tapered.
        """
        rows = values.T - values.mean(axis=0)[:, None]
        lagged = np.array([(row[1:] @ row[:-1]) / (row @ row or 1.0) for row in rows])
        rows, count = rows[:, 1:] - lagged[:, None] * rows[:, :-1], len(values) - 1
        ramp = np.sin(np.linspace(0, np.pi / 2, int(TAPERED * count) + 2)[1:]) ** 2
        rows[:, : len(ramp)] *= ramp
        rows[:, -len(ramp) :] *= ramp[::-1]
        # A length with small factors only, without the time that importing scipy.fft would take.
        length = min(odd << (-(-count // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15, 25, 27, 45))
        waves = np.fft.rfft(rows, length) / math.sqrt(count - 2 * (len(ramp) - ramp @ ramp))
        edges, end = [lowest], waves.shape[1]
        while edges[-1] < end:
            edges.append(min(math.ceil(min(GROWTH * edges[-1], edges[-1] + WIDEST * end)), end))
        powers = np.array(
            [part @ part.conj().T / part.shape[1] for part in np.split(waves, edges[:-1], 1)[1:]]
        )
        angles = np.pi * (np.array(edges[:-1]) + edges[1:] - 1) / length
        gains = 1 - np.outer(np.exp(-1j * angles), lagged)
        return Bands(
            angles, np.diff(edges) * count / length, powers / gains[:, :, None] / gains[:, None].conj()
        )
