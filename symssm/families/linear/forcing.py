"""The states' response to functions of time that solve no linear equation, by adaptive quadrature.

On a piece of a step each such channel is replaced by a polynomial. A polynomial is the output of a chain of
integrators, so the transitions of the states and that chain give its effect exactly, however fast the states.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from symssm.compiled.jets import jets, value
from symssm.compiled.packs import release, series, zero, zeros
from symssm.data.times import input_ends
from symssm.families.linear.kalman import specialised
from symssm.families.linear.system import Coefficients, System
from symssm.families.linear.transitions import piece, tabulate
from symssm.support.arrays import Floats

POINTS = 10  # Chebyshev points, which include both ends of a piece so that no jump hides
NODES = (1 - np.cos(np.pi * np.arange(POINTS) / (POINTS - 1))) / 2

# Values to Chebyshev coefficients, and those to derivatives at 0. The product of the two would lose digits.
TO_SERIES = np.ascontiguousarray(np.linalg.inv(chebyshev.chebvander(2 * NODES - 1, POINTS - 1)))
TO_DERIVATIVES = np.zeros((POINTS, POINTS))
for _degree in range(POINTS):
    _powers = Chebyshev.basis(_degree, domain=[0, 1]).convert(kind=Polynomial).coef.astype(float)
    TO_DERIVATIVES[: _degree + 1, _degree] = [math.factorial(k) * each for k, each in enumerate(_powers)]

TOLERANCE = 1e-10  # on the last two coefficients, as a share of the function. The error is far below them.
ROUNDING = 1e-15  # of the time, whose effect on the function no shorter piece removes
ROWS = 2**10  # at a time
MOST_TRIES = 2**18  # for those rows. A function that needs more counts as undefined.


class Forcing:
    def __init__(
        self, system: System, theta: Floats, found: Coefficients, inputs: Floats, step: float, longest: float
    ) -> None:
        """`inputs` are those of all rows, and show how large each channel becomes."""
        self.system, self.theta, self.jet = system, theta, found.drift.shape[2:]
        module, size = system.module, system.size
        numerical, width = np.array(module.NUMERICAL), size + POINTS * len(module.NUMERICAL)
        self.run, self.scratch = _pushes(module, found.order), np.zeros_like(found.errors)
        drift, nonzero = np.zeros((width, width, *self.jet)), np.eye(width, k=1)
        nonzero[: size - 1] = nonzero[size - 1 :: POINTS] = 0
        drift[:, :, 0, 0] = nonzero
        ours, theirs = np.r_[:size, size:width:POINTS], np.r_[:size, size + 1 + numerical]
        drift[:size, ours] = found.drift[:size, theirs]
        nonzero[:size, ours] = np.array(module.NONZERO[0])[:size, theirs]
        self.table = tabulate(drift, np.zeros_like(drift), step, longest, np.array([nonzero, 0 * nonzero]))
        sizes = abs(system.channels(theta, inputs)[:, numerical])
        self.sizes = sizes.max(axis=0, initial=0, where=np.isfinite(sizes))

    def pushes(self, inputs: Floats, steps: Floats, lagged: bool = False) -> Floats:
        """Jets of each state's move over each step, given the inputs from the row before the first step."""
        system, module = self.system, self.system.module
        out = np.zeros((len(steps), system.size, *self.jet))
        scratch = np.zeros((module.CHANNELS, 1, *self.jet)), self.scratch
        ends, steps = input_ends(system.spec, inputs[:-1], inputs[1:], lagged), np.array(steps, dtype=float)
        for rows in (slice(first, first + ROWS) for first in range(0, len(steps), ROWS)):
            given = self.theta, ends[rows], steps[rows]
            if not (self.table and self.run(*given, *self.table, self.sizes, scratch, MOST_TRIES, out[rows])):
                out[rows.start :] = np.nan
                break
        return out


@functools.cache
def _pushes(model: Any, order: int) -> Any:
    """A piece of a step is halved until a polynomial matches each channel. False if the `budget` runs out."""
    count, size, numerical, curves = model.P, model.STATES, model.NUMERICAL, len(model.NUMERICAL)
    width = size + POINTS * curves  # the states, then each polynomial's value and derivatives

    def push_rows(
        theta: Floats, ends: Floats, steps: Floats, table: Floats, unit: float, levels: int, sizes: Floats,
        scratch: Any, budget: int, result: Floats,
    ) -> bool:  # fmt: skip
        entries, terms = jets(table, count, order), len(table) // (2 * width) - levels
        out, channels = jets(result, count, order), jets(scratch[0], count, order)
        at, weights = zeros(curves, POINTS, out), zeros(curves, POINTS, out)
        drive, point = zeros(width, 1, out), np.empty((1, ends.shape[2]))
        for row in range(len(steps)):
            remaining = allowed = step = steps[row]
            blur = ROUNDING * (abs(ends[row, 0, -1]) + step)  # t is the last input
            while remaining > 0 and budget > 0:
                level, length = piece(min(remaining, allowed), unit, levels)
                budget, matched = budget - 1, True
                for k in range(POINTS):
                    share = min((step - remaining + NODES[k] * length) / step, 1.0)
                    for i in range(ends.shape[2]):
                        point[0, i] = ends[row, 0, i] + share * (ends[row, 1, i] - ends[row, 0, i])
                    model.compiled_varying(theta, point, 0, order, scratch[0], scratch[1])
                    for q in range(curves):
                        at[q, k] = channels[numerical[q], 0]
                for q in range(curves):
                    change = 0.0
                    for n in range(POINTS):
                        weights[q, n] = zero(out)
                        for k in range(POINTS):
                            weights[q, n] += TO_SERIES[n, k] * at[q, k]
                        sizes[q] = max(sizes[q], abs(value(at[q, n])))
                        change = max(change, abs(value(at[q, n]) - value(at[q, 0])))
                    tail = abs(value(weights[q, POINTS - 1])) + abs(value(weights[q, POINTS - 2]))
                    matched &= not tail > TOLERANCE * sizes[q] + change * blur / length
                allowed = 4 * length if matched else length / 2
                if not matched:
                    continue

                remaining -= length
                for q in range(curves):
                    for k in range(POINTS):
                        x = zero(out)
                        for n in range(k, POINTS):
                            x += TO_DERIVATIVES[k, n] * weights[q, n]
                        drive[size + q * POINTS + k, 0] = 1 / length**k * x
                first = 0 if level < 0 else 2 * width * (terms + level)
                fraction, degree = (length / unit, terms) if level < 0 else (1.0, 1)
                for i in range(size):
                    drive[i, 0] = out[row, i]
                for i in range(size):
                    for j in range(width):
                        out[row, i] += (
                            series(entries, first + i, j, 2 * width, degree, fraction) * drive[j, 0]
                        )
        release()
        return budget > 0

    return specialised(push_rows)
