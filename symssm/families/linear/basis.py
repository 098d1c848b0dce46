"""Orthogonal filters that span a stable matrix's powers, with their first and second derivatives.

The powers of A, as sequences in time, are combinations of the impulse responses of an all-pass
filter with the poles of A. Each derivative doubles up the poles once more, so three copies of the
filter in series span all that a Hessian needs, however many parameters there are. Further copies
span the powers of nearby matrices too, with errors that shrink geometrically.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dgeev

from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.families.linear.cascade import cascade
from symssm.families.linear.doubling import radius
from symssm.support.arrays import Floats


class Unsettled(Exception):
    """The filter has no stable steady state, or is too slow to reach it."""


class Basis:
    """The filters s <- transition s + entry z, for the poles of a matrix of jets."""

    def __init__(self, matrix: Floats, copies: int) -> None:
        values = matrix[:, :, 0, 0]
        if not math.isfinite(values.sum()):
            raise Unsettled
        real, imaginary = (part.tolist() for part in dgeev(values, compute_vl=0, compute_vr=0)[:2])
        self.margin = 1 - max(map(math.hypot, real, imaginary))
        if not self.margin > 1e-12:
            raise Unsettled
        self.poles, self.copies, self.depth = len(matrix), copies, copies * len(matrix)
        self.memory = math.ceil((30 + 12 * self.poles) / self.margin)  # steps to 1e-14, if poles repeat
        self.turns = _turns(real, imaginary)

    @cached_property
    def transition(self) -> Floats:
        return _transition(self.turns, poles=self.poles, copies=self.copies)[0]

    def after(self, steps: int) -> Floats:
        """The transition over some steps. numpy's matrix_power is several times slower."""
        leap = self.transition
        for digit in f"{steps:b}"[1:]:
            leap = leap.dot(leap).dot(self.transition) if digit == "1" else leap.dot(leap)
        return leap

    @cached_property
    def mirror(self) -> Floats:
        """Turns the state after a backward pass into that after a past which continues the data."""
        return _mirror(self.turns, poles=self.poles, copies=self.copies)[0]


def expansion(matrix: Matrix, turns: Matrix, copies: int) -> tuple[Matrix, Matrix]:
    """The weights of the impulse responses in matrix**t, and the relative size of what they leave out.

    Row (i, a) is row i of the matrix that multiplies the a-th response. That matrix is the filter's
    transfer function, with `matrix` in place of a delay.
    """
    size, one, sections = len(matrix), matrix.identity(), []
    for pair in range(size // 2):
        sine, cosine, outer_sine, outer_cosine = (turns[pair, k] for k in range(4))
        system = (one + sine * matrix).beside(cosine * outer_sine * matrix)
        system = system.above((-cosine * matrix).beside(one + sine * outer_sine * matrix))
        states = system.solve(outer_cosine * (cosine * one).above(sine * one))[0]
        sections.append((states, outer_sine * one + outer_cosine * matrix @ states[size:]))
    if size % 2:
        state = (one - turns[-1, 0] * matrix).inverse()[0]
        sections.append((_norms(turns, size)[-1] * state, (matrix - turns[-1, 0] * one) @ state))
    weights, passed = [], one
    for states, onward in sections * copies:
        weights.append(states @ passed)
        passed = onward @ passed
    order = np.arange(copies * size * size).reshape(-1, size).T.ravel()
    return Matrix.above(*weights)[order], radius(passed)


def _turns(real: list[float], imaginary: list[float]) -> Floats:
    """The coefficients of the cascade."""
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
    return np.array([*turns, [singles[-1], 0.0, 0.0, 0.0]] if len(singles) % 2 else turns)


def _norms(turns: Matrix, poles: int) -> Matrix:
    """The inverse squared norm of each response of one copy, as a column."""
    paired = turns.ones(np.ones((poles - poles % 2, 1)))
    return paired.above((-turns[-1, 0] + 1) * (turns[-1, 0] + 1)) if poles % 2 else paired


def _step(turns: Matrix, poles: int, copies: int) -> Matrix:
    """The transition beside the entry."""
    units = turns.ones(np.eye(poles * copies + 1))
    signals = {(a, 0): units[a - 1] for a in range(len(units))}
    cascade.py_func(signals, 0, turns, poles, poles * copies)
    return Matrix.above(*signals.values())[1:]


@traced
def _transition(turns: Matrix, poles: int, copies: int) -> list[Matrix]:
    return [_step(turns, poles, copies)[:, :-1].value]


@traced
def _mirror(turns: Matrix, poles: int, copies: int) -> list[Matrix]:
    """Reflects the data through a fitted line's first point, which keeps errors small under any trend."""
    step, norms = _step(turns, poles, copies), Matrix.above(*[_norms(turns, poles)] * copies)
    decay = step.identity() - step[:, :-1]
    level = decay.solve(step[:, -1:])[0]
    shapes = level.beside(decay.solve(level)[0])  # the states after a constant, and after a ramp
    line = (shapes.T @ (norms * shapes)).solve((norms * shapes).T)[0]
    return [(2 * level @ line[:1] - step.identity()).value]
