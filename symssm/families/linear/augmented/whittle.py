"""Whittle's likelihood of a long run, as in linear/whittle.py.

The comb's filter has no steady state, so this one takes the spectral density.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from symssm.families.linear.augmented.sweep import NoLaw, Sweep
from symssm.inference.objective import INVALID, Evaluation, Objective
from symssm.inference.periodogram import Bands
from symssm.support.arrays import Floats

LOWEST = 3  # cycles in the run, below which removing a trend distorts too much


def bands(values: Floats) -> Bands:
    """Of the values less a straight line, which a diffuse start or a drift may have added."""
    line = np.linspace(-1, 1, len(values))
    return Bands.of(values - np.outer(line, line @ values / (line @ line)), LOWEST)


class Whittle(Objective):
    """The parameters that only shift the mean keep their start values, which a `small` likelihood gives."""

    def __init__(self, exact: Any, small: Objective, row: int, periodogram: Bands) -> None:
        super().__init__(exact.names, exact.lower, exact.upper, exact.fixed)
        self.exact, self.small, self.row, self.periodogram, self.nobs = (
            exact,
            small,
            row,
            periodogram,
            exact.nobs,
        )
        self.free = self.free & ~exact.locations
        self.parameters = tuple(name for name, free in zip(self.names, self.free, strict=True) if free)

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        with np.errstate(all="ignore"), contextlib.suppress(NoLaw, np.linalg.LinAlgError):
            angles, counts, powers = self.periodogram
            densities = _densities(self.exact.sweep(theta, 1), self.row, angles)
            inverse, (signs, logs) = np.linalg.inv(densities[0]), np.linalg.slogdet(densities[0])
            ratios, slopes = inverse @ powers, inverse @ densities[1:]
            value = -counts @ (logs + np.trace(ratios, axis1=1, axis2=2).real)
            score = np.einsum("f,pfij,fji->p", counts, slopes, ratios - np.eye(len(inverse[0]))).real
            information = np.einsum("f,pfij,qfji->pq", counts, slopes, slopes).real
            if (signs.real > 0).all() and np.isfinite(value + information.sum()):
                return Evaluation(float(value), score.copy(), information.copy())
        return INVALID

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return self.small.guesses(known)

    def neighbours(self, theta: Floats) -> Iterator[Floats]:
        return self.small.neighbours(theta)

    def log_units(self) -> Floats:
        return self.small.log_units()

    def divisors(self) -> frozenset[str]:
        return self.small.divisors()


def _densities(sweep: Sweep, row: int, angles: Floats) -> Any:
    """Jets of the outputs' spectral matrix at each angle. The comb's part of the transition is diagonal."""
    jets, states = sweep.jets, sweep.layout.states
    change, noise, _ = sweep.dense(row)
    turns, view = np.expm1(1j * angles)[:, None, None], sweep.design(slice(row, row + 1))[:, :, :, :states]
    first = np.linalg.inv(turns * np.eye(states) - change[0, :states, :states])
    resolvent = first @ change[:, None, :states, :states] @ first
    resolvent[0] = first
    own = jets.matmul(view, resolvent)
    teeth = jets.matmul(own, change[:, None, :states, states:]) / (turns - change[0].diagonal()[states:])
    gains = np.concatenate([own, teeth], axis=3)
    return (
        jets.matmul(jets.matmul(gains, noise[:, None]), gains.conj().mT)
        + jets.of(sweep.found.errors)[:, None]
    )
