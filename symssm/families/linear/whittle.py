"""Whittle's likelihood of a long, evenly spaced record, on which to search for the exact maximum.

The periodogram is averaged in bands of frequency. It weighs the time scales as the record does, which no
subsample can, and an evaluation costs a few dozen frequencies however many rows there are.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from symssm.families.linear.steady_state import Recursion
from symssm.inference.objective import INVALID, Evaluation, Objective
from symssm.inference.periodogram import Bands
from symssm.support.arrays import Floats


class Whittle(Objective):
    """In terms of the steady-state filter, whose transfer function takes the outputs to their innovations.

    From afar, scoring takes half as many steps in this form as in the spectral density. The curvature is the
    information, at either order.
    """

    def __init__(self, exact: Any, small: Objective, values: Floats) -> None:
        """The `values` are those that the filter reads. Neighbours are settled on a `small` likelihood."""
        super().__init__(exact.names, exact.lower, exact.upper, exact.fixed)
        self.exact, self.small, self.nobs = exact, small, exact.nobs
        (angles, counts, powers), outputs = Bands.of(values, 1), values.shape[1]
        # Each frequency stands for its negative too. The first band is the mean, beside the constant 1.
        self.counts, self.roots = (
            np.append(1, 2 * counts),
            np.zeros((1 + len(angles), outputs + 1, outputs), complex),
        )
        self.roots[0, :, 0] = math.sqrt(len(values)) * np.append(values.mean(axis=0), 1)
        units = np.sqrt(powers.diagonal(0, 1, 2).real)[:, :, None] + 1e-150
        levels, axes = np.linalg.eigh(powers / units / units.mT)
        self.roots[1:, :-1] = units * axes * np.sqrt(self.counts[1:, None] * levels.clip(0))[:, None]
        self.turns = np.exp(1j * np.append(0, angles))[:, None, None] * np.eye(exact.system.module.HIDDEN)

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
            if recursion := self.exact.recursion(theta, 1):
                return self._evaluated(recursion)
        return INVALID

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return self.small.guesses(known)

    def neighbours(self, theta: Floats) -> Iterator[Floats]:
        return self.small.neighbours(theta)

    def log_units(self) -> Floats:
        return self.small.log_units()

    def divisors(self) -> frozenset[str]:
        return self.small.divisors()

    def _evaluated(self, recursion: Recursion) -> Evaluation:
        """With H for the transfer function in whitening units, a band adds log|det H| less half of |H y|²."""
        variance, (bands, _, outputs) = recursion.variance[:, :, 0].transpose(2, 0, 1), self.roots.shape
        whiten, side = np.linalg.inv(np.linalg.cholesky(variance[0])), len(variance)
        transfer, relative = self._transfer(recursion, whiten), whiten @ variance[1:] @ whiten.T
        errors = (transfer.reshape(bands, -1, outputs + 1) @ self.roots).reshape(bands, outputs, side, -1)
        lines = errors.transpose(2, 1, 0, 3).copy().reshape(side, outputs, -1).view(float)
        products = lines.reshape(side, -1) @ lines.reshape(side, -1).T
        own, rows, relative = transfer[:, :, 0, :-1], self.counts.sum(), relative.reshape(side - 1, -1)
        value = self.counts @ np.linalg.slogdet(own)[1] - products[0, 0] / 2
        weights = self.counts[:, None, None] * np.linalg.inv(own)
        score = np.einsum("fji,fipj->p", weights, transfer[:, :, 1:, :-1]).real - products[0, 1:]
        score += relative @ (lines[0] @ lines[0].T - rows * np.eye(outputs)).ravel() / 2
        information = products[1:, 1:] + rows / 2 * relative @ relative.T
        return (
            Evaluation(float(value), score, information)
            if math.isfinite(value + information.sum())
            else INVALID
        )

    def _transfer(self, recursion: Recursion, whiten: Floats) -> Any:
        """By band, innovation, entry of the jet, and regressor. `whiten` is taken as a constant."""
        (bands, size, _), outputs = self.turns.shape, len(whiten)
        transition, gain, design, direct = (each[:, :, 0].swapaxes(1, 2) for each in recursion[:4])
        resolvent = np.linalg.inv(self.turns - transition[:, 0])
        onward, seen = np.concatenate([transition, gain], axis=2), np.concatenate([-design, direct], axis=2)
        onward[:, 0] = 0  # the states below have that part of the value
        weights = (whiten @ seen[:, 0, :size] @ resolvent).reshape(-1, size) @ onward.reshape(size, -1)
        weights = weights.reshape(bands, outputs, -1) + whiten @ seen.reshape(outputs, -1)
        weights = weights.reshape(bands, -1, size + outputs + 1)
        found = weights[..., :size] @ (resolvent @ gain[:, 0]) + weights[..., size:]
        return found.reshape(bands, outputs, -1, outputs + 1)
