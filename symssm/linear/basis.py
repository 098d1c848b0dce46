"""Orthogonal filters that span a stable matrix's powers, with their first and second derivatives.

The powers of A, as sequences in time, are combinations of the impulse responses of an all-pass
filter with the poles of A. Each derivative doubles up the poles once more, so three copies of the
filter in series span all that a Hessian needs, however many parameters there are.
"""

import math

import numpy as np
from scipy.linalg.lapack import dgeev

from symssm.arrays import Floats
from symssm.compiled.kernel import kernel
from symssm.compiled.lanes import LANES
from symssm.compiled.matrices import blank, product, shifted
from symssm.compiled.tracing import Matrix, traced
from symssm.linear.cascade import cascade


class Unsettled(Exception):
    """The filter has no stable steady state, or is too slow to reach it."""


class Basis:
    """The filters s <- transition s + entry z, for one matrix of jets A.

    Row (i, a) of `powers` is row i of the matrix that multiplies the a-th impulse response in A**t.
    `mirror` turns the state after a backward pass into that after a past which continues the data.
    """

    def __init__(self, matrix: Floats) -> None:
        values = matrix[:, :, 0, 0]
        if not math.isfinite(values.sum()):
            raise Unsettled
        real, imaginary = (part.tolist() for part in dgeev(values, compute_vl=0, compute_vr=0)[:2])
        self.margin = 1 - max(map(math.hypot, real, imaginary))
        if not self.margin > 1e-12:
            raise Unsettled
        self.depth = 3 * len(matrix)
        self.memory = 8 * math.ceil((30 + 4 * self.depth) / self.margin / 8)  # steps, to 1e-14
        self.turns, norms = _turns(real, imaginary)
        weights = np.array(3 * norms)
        transition, entry, leap, self.powers = _expand(matrix, self.turns, weights, self.memory)
        self._leap = leap[:, :, 0, 0]
        self.transition = transition[:, :, 0, 0]
        self.mirror = _mirror(transition, entry, np.diag(weights))[0][:, :, 0, 0]

    def after(self, steps: int) -> Floats:
        """The transition over some steps. A backward pass in lanes always asks for the same."""
        return self._leap if steps == self.memory // LANES else np.linalg.matrix_power(self.transition, steps)


def _turns(real: list[float], imaginary: list[float]) -> tuple[Floats, list[float]]:
    """The coefficients of the cascade, and the inverse squared norm of each state's response."""
    singles = sorted(x for x, y in zip(real, imaginary, strict=True) if y == 0)
    pairs = [(complex(x, y), complex(x, -y)) for x, y in zip(real, imaginary, strict=True) if y > 0]
    pairs += zip(singles[::2], singles[1::2], strict=False)
    turns = []
    for p, q in pairs:
        both = (p * q).real
        spread = math.sqrt(abs((1 - p) * (1 - q) * (1 + p) * (1 + q)))
        turns.append(
            [-(p + q).real / (1 + both), spread / (1 + both), both, math.sqrt((1 - both) * (1 + both))]
        )
    if len(singles) % 2:
        last = singles[-1]
        return np.array([*turns, [last, 0.0, 0.0, 0.0]]), [1.0] * 2 * len(pairs) + [(1 - last) * (1 + last)]
    return np.array(turns), [1.0] * 2 * len(pairs)


@kernel(compact=True)
def _expand(matrix: Floats, turns: Floats, norms: Floats, memory: int) -> tuple[Floats, ...]:
    """The cascade's transition, its entry, its transition over a lane's memory, and the projected powers."""
    size, depth = len(matrix), len(norms)
    probe = np.zeros((depth, depth + 1))
    for column in range(depth + 1):
        probe[min(column, depth - 1), column] = column < depth
        cascade(probe, column, 1.0 * (column == depth), turns, size, depth)
    transition, entry = np.zeros((depth, depth, 1, 1)), np.zeros((depth, 1, 1, 1))
    powers = blank(size * depth, size, matrix)
    for a in range(depth):
        entry[a, 0, 0, 0] = probe[a, depth]
        for b in range(depth):
            transition[a, b, 0, 0] = probe[a, b]
        for i in range(size):
            powers[i * depth + a, i, 0, 0] = probe[a, depth] * norms[a]
    leap, span, line = transition, 1, matrix.size // size
    piece = shifted(blank(depth, depth, leap), 1.0)
    while span < memory:
        piece = product(piece, leap) if memory // LANES & span else piece
        later = product(powers, matrix)
        for i in range(size):
            for a in range(depth):
                for b in range(min(a + 2, depth)):
                    weight = leap[a, b, 0, 0] * norms[a] / norms[b]
                    for e in range(line):
                        powers.flat[(i * depth + a) * line + e] += (
                            weight * later.flat[(i * depth + b) * line + e]
                        )
        matrix, leap, span = product(matrix, matrix), product(leap, leap), 2 * span
    return transition, entry, piece, powers


@traced
def _mirror(transition: Matrix, entry: Matrix, norms: Matrix) -> list[Matrix]:
    """Reflects the data through a fitted line's first point, which keeps errors small under any trend."""
    decay = transition.identity() - transition
    level = decay.solve(entry)[0]
    shapes = level.beside(decay.solve(level)[0])  # the states after a constant, and after a ramp
    line = (shapes.T @ norms @ shapes).solve(shapes.T @ norms)[0]
    return [2.0 * level @ line[:1] - transition.identity()]
