"""The one kernel that runs every program of tracing.py, for matrices of any size and jets of any order.

Outside it, an array of shape (rows, columns, 1, 1) holds values, (rows, columns, 1, p + 1) adds first
derivatives, and (rows, columns, p + 1, p + 1) second ones, of which only the lower triangle is read.
Inside, each number has a place, and its derivatives lie in vector lanes. Zeros and constants are
noticed as it runs, and cost almost nothing.
"""

import functools
import math

import numpy as np

from symssm.compiled.kernel import helper, kernel
from symssm.compiled.lanes import LANES, lanes
from symssm.support.arrays import Floats, Integers

ZERO, ONE = 0, 1  # the first two places

# An operation is a kind and four places, out, base, x and y, and it has a scale.
PRODUCT = 0  # out = base + scale * x * y
VALUE = 1  # out = x, without its derivatives, as in the next five
RECIPROCAL = 2
LOGARITHM = 3  # of |x|
MAGNITUDE = 4  # |x| ** scale
FLOOR = 5
BELOW = 6  # 1 if x < scale, else 0
MATTERS = 7  # y = the largest |x| so far, derivative by derivative; out = 1 if x exceeds scale * y
LOAD = 8  # out = what is given after x jets and y numbers; it is a jet if the scale is 1
STORE = 9  # x is the next result
PIVOT = 10  # of y rows that lie x apart, swap `base` places from `out` on with those of the best pivot
JUMP = 11  # to operation `out`, unless x > 0


@functools.cache
def layout(depth: int, size: int) -> tuple[Integers, Integers]:
    """Where each lane's derivative lies in an outside jet, and each entry of that jet among the lanes.

    The gradient comes first. Then, for each of its vectors, come the rows of the Hessian below it.
    """
    starts = range(1, size, LANES)
    blocks = [(0, first) for first in starts] + [(a, first) for first in starts for a in range(first, depth)]
    pairs = [(a, min(b, size - 1)) for a, first in blocks for b in range(first, first + LANES)]
    sources = [max(a, b) * size + min(a, b) if a else b for a, b in pairs]
    targets = np.zeros((size, size), dtype=np.int64)
    for lane, (a, b) in enumerate(pairs):
        targets[a, b] = targets[b, a] = lane
    return np.array(sources, dtype=np.int64), targets[:depth].ravel()


@kernel
def run(
    operations: Integers,
    scales: Floats,
    sources: Integers,
    targets: Integers,
    given: Floats,
    values: Floats,
    results: Floats,
) -> int:
    """Fills in the places' `values` and the first jets of `results`, and returns the number of those."""
    depth, vectors, width = results.shape[2], len(sources) // LANES, (results.shape[3] + LANES - 2) // LANES
    memory = np.empty((len(values), vectors, LANES))
    slopes, wide = memory.reshape(len(values), len(sources)), lanes(memory)
    varies = np.empty(len(values), np.uint32)  # otherwise a place's derivatives are 0, whatever lies there
    for place in range(len(values)):
        varies[place] = 0
    for lane in range(len(sources)):
        slopes[ZERO, lane] = 0.0
    values[ZERO], values[ONE], at, stored = 0.0, 1.0, 0, 0
    while at < len(operations):
        i, at = np.uint64(at), at + 1
        kind, out, base, scale = operations[i, 0], operations[i, 1], operations[i, 2], scales[i]
        x, y = operations[i, 3], operations[i, 4]
        if kind == PRODUCT:
            if (values[x] == 0 and not varies[x]) or (values[y] == 0 and not varies[y]):
                if out == base:
                    continue
                x = y = np.uint32(ZERO)
            x0, y0 = scale * values[x], scale * values[y]
            values[out] = values[base] + x0 * values[y]
            # A constant takes its derivatives from ZERO.
            base, x, y = np.uint32(base * varies[base]), np.uint32(x * varies[x]), np.uint32(y * varies[y])
            varies[out], v = (base | x | y) > 0, width
            if base | x | y:
                for k in range(width if x and y else vectors):
                    wide[out, k] = wide[base, k] + x0 * wide[y, k] + y0 * wide[x, k]
                for k in range(width if x and y and depth > 1 else 0):
                    dx, dy = scale * wide[x, k], scale * wide[y, k]
                    for a in range(np.uint64(k * LANES), np.uint64(depth - 1)):
                        crossed = wide[base, v] + slopes[x, a] * dy + slopes[y, a] * dx
                        wide[out, v] = crossed + x0 * wide[y, v] + y0 * wide[x, v]
                        v += 1
        elif kind <= BELOW:
            values[out], varies[out] = _function(kind, values[x], scale), 0
        elif kind == MATTERS:
            values[y] = max(values[y], abs(values[x]))
            matters = abs(values[x]) > scale * values[y]
            for lane in range(len(sources) * varies[x]):  # a derivative may be a thousand times coarser
                slopes[y, lane] = max(slopes[y, lane] if varies[y] else 0.0, abs(slopes[x, lane]))
                matters |= abs(slopes[x, lane]) > 1e3 * scale * slopes[y, lane]
            values[out], varies[y] = max(values[out], 1.0 * matters), varies[x] | varies[y]
        elif kind == LOAD:
            first, nonzero = x * len(targets) + y, False
            for lane in range(len(sources) if scale else 0):
                slopes[out, lane] = slope = given[first + sources[lane]]
                nonzero |= slope != 0
            values[out], varies[out] = given[first], nonzero
        elif kind == STORE:
            results.flat[stored * len(targets)] = values[x]
            for e in range(1, len(targets)):
                results.flat[stored * len(targets) + e] = slopes[x, targets[e]] if varies[x] else 0.0
            stored += 1
        elif kind == PIVOT:
            corner, chosen, best = np.int64(out), 0, -1.0
            for row in range(np.int64(y)):  # this measure does not change with the units of the states
                weight = (
                    abs(values[corner + row * x]) * (1e-300 + abs(values[corner + row])) * (1 if row else 100)
                )
                if weight > best:
                    chosen, best = row, weight
            for here in range(corner, corner + base * (chosen > 0)):
                there = here + chosen * x
                values[here], values[there] = values[there], values[here]
                varies[here], varies[there] = varies[there], varies[here]
                for k in range(vectors):
                    wide[here, k], wide[there, k] = wide[there, k], wide[here, k]
        elif not values[x] > 0:
            at = int(out)
    return stored


@helper(inline="always")
def _function(kind: int, x: float, scale: float) -> float:
    if kind == RECIPROCAL:
        return 1 / x
    if kind == LOGARITHM:
        return math.log(abs(x))
    if kind == MAGNITUDE:
        return abs(x) if scale == 1 else math.pow(abs(x), scale)
    if kind == FLOOR:
        return np.floor(x)
    return 1.0 * (x < scale) if kind == BELOW else x
