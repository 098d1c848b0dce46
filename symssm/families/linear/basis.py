"""Orthogonal filters that span a stable matrix's powers, with their first and second derivatives.

The powers of A, as sequences in time, are combinations of the impulse responses of an all-pass
filter with the poles of A. Each derivative doubles up the poles once more, so three copies of the
filter in series span all that a Hessian needs, however many parameters there are. Further copies
span the powers of nearby matrices too, with errors that shrink geometrically.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dgeev

from symssm.compiled.kernel import helper
from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import traced
from symssm.families.linear.transitions import radius
from symssm.support.arrays import Floats


class NoSteadyState(Exception):
    """The filter has no stable steady state, or is too slow to reach it."""


class Basis:
    """The filters s <- transition s + entry z, for the poles of a matrix of jets."""

    def __init__(self, matrix: Floats, copies: int) -> None:
        values = matrix[:, :, 0, 0]
        if not math.isfinite(values.sum()):
            raise NoSteadyState
        real, imaginary = (part.tolist() for part in dgeev(values, compute_vl=0, compute_vr=0)[:2])
        self.margin = 1 - max(map(math.hypot, real, imaginary))
        if not self.margin > 1e-12:
            raise NoSteadyState
        self.poles, self.copies, self.depth = len(matrix), copies, copies * len(matrix)
        self.memory = math.ceil((30 + 12 * self.poles) / self.margin)  # steps to 1e-14, if poles repeat
        self.lattice = _lattice(real, imaginary)

    @cached_property
    def transition(self) -> Floats:
        return _transition(self.lattice, poles=self.poles, copies=self.copies)[0]

    def after(self, steps: int) -> Floats:
        """The transition over some steps. numpy's matrix_power is several times slower."""
        leap = self.transition
        for digit in f"{steps:b}"[1:]:
            leap = leap.dot(leap).dot(self.transition) if digit == "1" else leap.dot(leap)
        return leap

    @cached_property
    def mirror(self) -> Floats:
        """Turns the state after a backward pass into that after a past which continues the data."""
        return _mirror(self.lattice, poles=self.poles, copies=self.copies)[0]


def expansion(matrix: Matrix, lattice: Matrix, copies: int) -> tuple[Matrix, Matrix]:
    """The weights of the impulse responses in matrix**t, and the relative size of what they leave out.

    Row (i, a) is row i of the matrix that multiplies the a-th response. That matrix is the filter's
    transfer function, with `matrix` in place of a delay.
    """
    size, one, sections = len(matrix), matrix.identity(), []
    for pair in range(size // 2):
        sine, cosine, outer_sine, outer_cosine = (lattice[pair, k] for k in range(4))
        system = (one + sine * matrix).beside(cosine * outer_sine * matrix)
        system = system.above((-cosine * matrix).beside(one + sine * outer_sine * matrix))
        states = system.solve(outer_cosine * (cosine * one).above(sine * one))[0]
        sections.append((states, outer_sine * one + outer_cosine * matrix @ states[size:]))
    if size % 2:
        state = (one - lattice[-1, 0] * matrix).inverse()[0]
        sections.append((_norms(lattice, size)[-1] * state, (matrix - lattice[-1, 0] * one) @ state))
    weights, passed = [], one
    for states, onward in sections * copies:
        weights.append(states @ passed)
        passed = onward @ passed
    order = np.arange(copies * size * size).reshape(-1, size).T.ravel()
    return Matrix.above(*weights)[order], radius(passed)


def _lattice(real: list[float], imaginary: list[float]) -> Floats:
    """The coefficients of the cascade."""
    singles = sorted(x for x, y in zip(real, imaginary, strict=True) if y == 0)
    pairs = [(complex(x, y), complex(x, -y)) for x, y in zip(real, imaginary, strict=True) if y > 0]
    pairs += zip(singles[::2], singles[1::2], strict=False)
    lattice = []
    for p, q in pairs:
        both = (p * q).real
        spread = math.sqrt(abs((1 - p) * (1 - q) * (1 + p) * (1 + q)))
        lattice.append(
            [-(p + q).real / (1 + both), spread / (1 + both), both, math.sqrt((1 - both) * (1 + both))]
        )
    return np.array([*lattice, [singles[-1], 0.0, 0.0, 0.0]] if len(singles) % 2 else lattice)


def _norms(lattice: Matrix, poles: int) -> Matrix:
    """The inverse squared norm of each response of one copy, as a column."""
    paired = lattice.ones(np.ones((poles - poles % 2, 1)))
    return paired.above((-lattice[-1, 0] + 1) * (lattice[-1, 0] + 1)) if poles % 2 else paired


def _step(lattice: Matrix, poles: int, copies: int) -> Matrix:
    """The transition beside the entry."""
    units = lattice.ones(np.eye(poles * copies + 1))
    signals = {(a, 0): units[a - 1] for a in range(len(units))}
    cascade.py_func(signals, 0, lattice, poles, poles * copies)
    return Matrix.above(*signals.values())[1:]


@traced
def _transition(lattice: Matrix, poles: int, copies: int) -> list[Matrix]:
    return [_step(lattice, poles, copies)[:, :-1].value]


@traced
def _mirror(lattice: Matrix, poles: int, copies: int) -> list[Matrix]:
    """Reflects the data through a fitted line's first point, which keeps errors small under any trend."""
    step, norms = _step(lattice, poles, copies), Matrix.above(*[_norms(lattice, poles)] * copies)
    decay = step.identity() - step[:, :-1]
    level = decay.solve(step[:, -1:])[0]
    shapes = level.beside(decay.solve(level)[0])  # the states after a constant, and after a ramp
    line = (shapes.T @ (norms * shapes)).solve((norms * shapes).T)[0]
    return [(2 * level @ line[:1] - step.identity()).value]


@helper(inline="always")
def cascade(signals: Any, regressor: int, lattice: Floats, poles: int, depth: int) -> None:
    """Advances all-pass filters in series: a column of `signals`, with the input and `depth` states.

    A pair of poles is two rotations of a Gray-Markel filter. Their sines and cosines are a row of `lattice`.
    """
    x = signals[0, regressor]
    for first in range(1, 1 + depth, poles):
        for pair in range(poles // 2):
            a = first + 2 * pair
            inner, outer = signals[a, regressor], signals[a + 1, regressor]
            forward = lattice[pair, 3] * x - lattice[pair, 2] * outer
            x = lattice[pair, 2] * x + lattice[pair, 3] * outer
            signals[a, regressor] = lattice[pair, 1] * forward - lattice[pair, 0] * inner
            signals[a + 1, regressor] = lattice[pair, 0] * forward + lattice[pair, 1] * inner
        if poles == 1:  # as below, but the input is put together last, which halves the wait for it
            old, pole = signals[first, regressor], lattice[0, 0]
            signals[first, regressor] = (
                pole * old + x - pole * signals[first - 1, regressor] if first > 1 else pole * old + x
            )
            x = old
        elif poles % 2:
            old = signals[first + poles - 1, regressor]
            signals[first + poles - 1, regressor] = new = lattice[poles // 2, 0] * old + x
            x = old - lattice[poles // 2, 0] * new
