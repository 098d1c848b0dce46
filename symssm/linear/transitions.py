"""The law of a linear SDE over a step, with derivatives: a Taylor series, then doubling.

A transition is a pair (E, Q) for x <- x + E x + noise of covariance Q. Keeping E rather than I + E
saves the digits of slow rates beside fast ones. No eigenvectors are used, so repeated rates and
critical damping are like any other point.
"""

import math

import numpy as np

from symssm.arrays import Flags, Floats
from symssm.compiled.kernel import helper, kernel
from symssm.compiled.matrices import add, blank, place, product, scaled, transposed

MOST_TERMS = 64
MOST_DOUBLINGS = 120
REACH = 0.5  # the most that rate * step may be within the Taylor series


@helper(compact=True)
def growth_of(x: Floats) -> float:
    """The size of a matrix by its heaviest cycle, which no change of units alters."""
    size, most = len(x), 0.0
    paths = np.zeros((2, size))
    for first in range(size):
        for j in range(size):
            paths[0, j] = j == first
        for length in range(1, size + 1):
            now, before = length % 2, 1 - length % 2
            for i in range(size):
                paths[now, i] = 0.0
                for j in range(size):
                    paths[now, i] += abs(x[i, j, 0, 0]) * paths[before, j]
            if not paths[now, first] < math.inf:
                return math.inf
            most = max(most, math.pow(paths[now, first], 1 / length))
    return most


@helper(compact=True)
def then(change: Floats, noise: Floats, next_change: Floats, next_noise: Floats) -> tuple[Floats, Floats]:
    """One transition followed by another."""
    total, carried = product(next_change, change), product(next_change, noise)
    add(total, 1.0, change)
    add(total, 1.0, next_change)
    add(carried, 1.0, noise)
    spread = product(next_change, transposed(carried))
    add(spread, 1.0, transposed(carried))
    add(spread, 1.0, next_noise)
    return total, spread


@helper(compact=True)
def _share(term: Floats, largest: Floats) -> float:
    """The most that a term adds to any entry of a series. A derivative may be a thousand times coarser."""
    most, size = 0.0, term.shape[2] * term.shape[3]
    for first in range(0, term.size, size):
        for i in range(first, first + size):
            largest.flat[i] = max(largest.flat[i], abs(term.flat[i]))
            if abs(term.flat[i]) > most * largest.flat[i]:
                most = max(most, abs(term.flat[i]) / largest.flat[i] * (1.0 if i == first else 1e-3))
    return most


@kernel(compact=True)
def tabulate(drift: Floats, diffusion: Floats, usual: float, longest: float) -> tuple[Floats, float, int]:
    """A table from which the transition over any step up to `longest` follows, its unit, and its levels.

    The unit is the usual step, halved until the series converges quickly. Entry j < levels is the
    transition over unit * 2**j. Then come the Taylor terms of degree 1, 2, ... in
    step / unit. Each entry is E above Q. The table is empty if the rates are out of all proportion.
    """
    size, unit, levels, growth = len(drift), usual, 1, growth_of(drift)
    while unit * growth > REACH and unit > 1e-30 * usual:
        unit /= 2
    while unit * 2.0**levels <= longest:
        levels += 1
    if not unit * growth <= REACH:
        return blank(0, size, drift), unit, 0
    change, noise = scaled(unit, drift), scaled(unit, diffusion)
    changes, noises = [change], [noise]
    total, spread = scaled(1.0, change), scaled(1.0, noise)
    largest, widest = blank(size, size, drift), blank(size, size, drift)
    kept = 1
    while len(changes) < MOST_TERMS:
        matters = max(_share(change, largest), _share(noise, widest))
        kept = len(changes) if matters > 1e-13 else kept
        if matters < 1e-14:
            break
        share = unit / (len(changes) + 1)
        change, noise = scaled(share, product(drift, change)), scaled(share, product(drift, noise))
        add(noise, 1.0, transposed(noise))
        changes.append(change)
        noises.append(noise)
        add(total, 1.0, change)
        add(spread, 1.0, noise)
    table = blank(2 * size * (levels + kept), size, drift)
    for entry in range(levels + kept):
        if entry >= levels:
            total, spread = changes[entry - levels], noises[entry - levels]
        elif entry > 0:
            total, spread = then(total, spread, total, spread)
        add(table[2 * entry * size : (2 * entry + 1) * size], 1.0, total)
        add(table[(2 * entry + 1) * size : (2 * entry + 2) * size], 1.0, spread)
    return table, unit, levels


@helper
def piece(remaining: float, unit: float, levels: int) -> tuple[int, float]:
    """The table's entry for the next piece of a step, and its length. A rest needs the Taylor terms."""
    if remaining < unit:
        return levels, remaining
    entry, length = 0, unit
    while 2 * length <= remaining and entry + 1 < levels:
        entry, length = entry + 1, 2 * length
    return entry, length


@kernel(compact=True)
def limit(change: Floats, noise: Floats, decaying: Flags) -> tuple[Floats, Floats, bool]:
    """A transition repeated for ever, and whether the `decaying` states do forget their start."""
    block, forgotten = np.zeros((len(decaying), len(decaying), 1, 1)), 0
    for _ in range(MOST_DOUBLINGS):
        change, noise = then(change, noise, change, noise)
        for i in range(len(decaying)):
            for j in range(len(decaying)):
                block[i, j, 0, 0] = change[i, j, 0, 0] + (i == j) if decaying[i] and decaying[j] else 0.0
        growth = growth_of(block)
        forgotten += growth < 1e-6
        if forgotten == 3 or growth == math.inf:
            break
    return change, noise, forgotten == 3


@kernel(compact=True)
def stationary_law(
    table: Floats, levels: int, settled: Flags, wanted: Flags, mean: Floats, cov: Floats
) -> bool:
    """Adds the `wanted` states' part of the `settled` states' stationary law, if there is one."""
    width, size = table.shape[1], len(settled)
    change, noise = blank(width, width, table), blank(width, width, table)
    for i in range(size):
        for j in range(size + mean.shape[1] if settled[i] else 0):
            place(change, i, j, table, 2 * (levels - 1) * width + i, j, 1, 1)
            if j < size and settled[j]:
                place(noise, i, j, table, (2 * levels - 1) * width + i, j, 1, 1)
    change, noise, stable = limit(change, noise, settled)
    for i in range(size):
        for j in range(size + mean.shape[1] if wanted[i] else 0):
            if j >= size:
                place(mean, i, j - size, change, i, j, 1, 1)
            elif wanted[j]:
                place(cov, i, j, noise, i, j, 1, 1)
    return stable


@kernel(compact=True)
def repeated(change: Floats, noise: Floats, count: int) -> tuple[Floats, Floats]:
    """A transition repeated `count` times."""
    total, spread = scaled(0.0, change), scaled(0.0, noise)
    while count:
        if count % 2:
            total, spread = then(total, spread, change, noise)
        change, noise = then(change, noise, change, noise)
        count //= 2
    return total, spread


@kernel(compact=True)
def transitions(table: Floats, unit: float, levels: int, steps: Floats) -> Floats:
    """The transition over each of the steps, as E above Q, one after another."""
    size = table.shape[1]
    out, rows = blank(2 * size * len(steps), size, table), 2 * size
    for i in range(len(steps)):
        here, remaining = out[i * rows : (i + 1) * rows], steps[i]
        fraction = weight = (remaining % unit) / unit
        for entry in range(levels, len(table) // rows):
            add(here, weight, table[entry * rows : (entry + 1) * rows])
            weight *= fraction
        while remaining >= unit:
            entry, length = piece(remaining, unit, levels)
            part, remaining = table[entry * rows : (entry + 1) * rows], remaining - length
            change, noise = then(here[:size], here[size:], part[:size], part[size:])
            for e in range(change.size):
                here.flat[e], here.flat[change.size + e] = change.flat[e], noise.flat[e]
    return out
