"""What the data alone suggest for a parameter whose role is unknown, or for a Hurst index."""

import math

import numpy as np
from scipy import fft

from symssm.arrays import Floats
from symssm.fractional.steps import Steps
from symssm.spec.description import Spec


def magnitudes(spec: Spec, steps: Steps) -> list[tuple[float, float]]:
    """Values that a parameter may be near, each with the spread of its logarithm. Likelier ones repeat."""
    points = steps.before[:: 1 + len(steps) // 1000]
    sizes = np.r_[points.std(axis=0), np.median(abs(points), axis=0)]
    sizes = sizes[sizes > 0]
    found = [(size, 0.7) for size in np.r_[sizes, 1 / sizes, sizes**2, sizes**-2.0]]
    found += [(level, 0.0) for level in np.quantile(points, [0.2, 0.5, 0.8], axis=0).ravel() if level]
    found += [(1.0, 0.7)] * (len(found) // 3 + 1) + [(0.1 / np.mean(steps.lengths), 2.0)]
    if "t" in spec.inputs:
        cycles = _strongest_frequencies(steps, len(spec.states))[[0, 0, 1, 2]]
        found += [(x, 0.0) for x in (*2 * math.pi * cycles, *2 * math.pi * cycles, *cycles, *1 / cycles)]
    return found


def roughness(increments: Floats) -> float:
    """A Hurst index, from how the second differences of the path grow when their lag doubles."""
    pairs = increments[1:] + increments[:-1]
    near, far = np.diff(increments), pairs[2:] - pairs[:-2]
    if len(far) < 8 or not 0 < near @ near < math.inf or far @ far == 0:
        return 0.5
    return round(min(max(math.log2(far @ far / (near @ near)) / 2, 0.05), 0.95), 2)


def _strongest_frequencies(steps: Steps, states: int) -> Floats:
    """The peaks of the moves' whitened periodogram, with each move in the nearest of even bins."""
    times = steps.after[:, -1] - steps.after[:, -1].min()
    width = max(float(np.mean(steps.lengths)), times.max() / 2**20)
    bins = np.rint(times / width).astype(int)
    size = fft.next_fast_len(8 * (int(bins.max()) + 8), real=True)
    cycles, power = fft.rfftfreq(size)[1:], np.zeros(size // 2)
    for move in (steps.after - steps.before).T[:states]:
        spectrum = abs(fft.rfft(np.bincount(bins, move - move.mean()), size)[1:]) ** 2
        spectrum *= np.sin(math.pi * cycles) ** (2 * roughness(move) - 1)
        power += np.nan_to_num(spectrum / spectrum.mean())
    peaks = np.r_[0, (power[1:-1] > power[2:]) & (power[1:-1] > power[:-2]), 0]
    return cycles[np.argsort(-power * peaks)[:3]] / width
