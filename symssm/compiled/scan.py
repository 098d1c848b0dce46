"""All that must be known of a long column before a fit, from one pass where numpy would take three."""

import numpy as np

from symssm.compiled.kernel import kernel
from symssm.support.arrays import Floats, Integers, frozen

_MAGNITUDE = 2**63 - 1  # with these bits of a negative float flipped, floats sort as integers do


def scan(column: Floats) -> tuple[float, float, int]:
    """The least and greatest values, one of which is NaN if any is, and a checksum that also sees order."""
    *ends, checksum = _scan(frozen(column).view(np.int64))
    low, high = np.array([end ^ (end >> 63) & _MAGNITUDE for end in ends]).view(float).tolist()
    return low, high, checksum


@kernel
def _scan(bits: Integers) -> tuple[int, int, int]:
    """Memory gives two halves side by side faster than the whole."""
    early, late = bits[: len(bits) - len(bits) // 2], bits[len(bits) // 2 :]
    low, high, checksum = _MAGNITUDE, -_MAGNITUDE, 0
    for i in range(len(early)):
        x, y = early[i] ^ (early[i] >> 63) & _MAGNITUDE, late[i] ^ (late[i] >> 63) & _MAGNITUDE
        low, high = min(low, x, y), max(high, x, y)
        checksum += (x ^ i) + (y ^ (i << 24))
    return low, high, checksum
