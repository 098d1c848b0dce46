"""What the data alone suggest for a parameter whose role is unknown, or for a Hurst index."""

import math

import numpy as np

from symssm.arrays import Floats
from symssm.fractional.steps import Steps


def magnitudes(steps: Steps) -> list[tuple[float, float]]:
    """Values that a parameter may be near, each with the spread of its logarithm. Likelier ones repeat."""
    points = steps.before[:: 1 + len(steps) // 1000]
    sizes = np.r_[points.std(axis=0), np.median(abs(points), axis=0)]
    sizes = sizes[sizes > 0]
    found = [(size, 0.7) for size in np.r_[sizes, 1 / sizes, sizes**2, sizes**-2.0]]
    found += [(level, 0.0) for level in np.quantile(points, [0.2, 0.5, 0.8], axis=0).ravel() if level]
    found += [(1.0, 0.7)] * (len(found) // 3 + 1) + [(0.1 / np.mean(steps.lengths), 2.0)]
    return found


def roughness(increments: Floats) -> float:
    """A Hurst index, from how the second differences of the path grow when their lag doubles."""
    pairs = increments[1:] + increments[:-1]
    near, far = np.diff(increments), pairs[2:] - pairs[:-2]
    if len(far) < 8 or not 0 < near @ near < math.inf or far @ far == 0:
        return 0.5
    return round(min(max(math.log2(far @ far / (near @ near)) / 2, 0.05), 0.95), 2)


def inside(value: float, lower: float, upper: float) -> float:
    """The value, or its mirror image in the bound that it passed, or else the middle of the range."""
    candidates = value, 2 * lower - value, 2 * upper - value, (lower + upper) / 2, lower + 1, upper - 1
    return float(next((x for x in candidates if lower < x < upper), lower))
