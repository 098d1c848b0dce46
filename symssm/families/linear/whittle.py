"""Whittle's likelihood of a long, evenly spaced record, on which to search for the exact maximum.

The periodogram is averaged in bands of frequency. It weighs the time scales as the record does, which no
subsample can, and an evaluation costs a few dozen frequencies however many rows there are.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from symssm.families.linear.steady_state import Recursion
from symssm.inference.objective import INVALID, Evaluation, Objective
from symssm.support.arrays import Floats

LOWEST = 2  # cycles in the record, below which removing the trend distorts too much
GROWTH = 1.2  # from one band's edge to the next
FEWEST = 24  # bands of equal width would cover all frequencies. None is wider
TAPERED = 0.025  # of the record at each end, by Tukey's window


class Bands(NamedTuple):
    angles: Floats  # the frequency of each band, in radians a step
    counts: Floats  # of its Fourier frequencies
    powers: Any  # the outputs' mean periodogram

    @staticmethod
    def of(values: Floats) -> "Bands":
        """Each output is prewhitened by its first autocorrelation, so that a steep spectrum does not leak."""
        line = np.linspace(-1, 1, len(values))
        rows = values.T - values.mean(axis=0)[:, None]
        rows -= np.outer(rows @ line / (line @ line), line)
        lagged = np.array([(row[1:] @ row[:-1]) / (row @ row or 1.0) for row in rows])
        rows, count = rows[:, 1:] - lagged[:, None] * rows[:, :-1], len(values) - 1
        ramp = np.sin(np.linspace(0, np.pi / 2, int(TAPERED * count) + 2)[1:]) ** 2
        rows[:, : len(ramp)] *= ramp
        rows[:, -len(ramp) :] *= ramp[::-1]
        length = _smooth_length(count)
        waves = np.fft.rfft(rows, length) / math.sqrt(count - 2 * (len(ramp) - ramp @ ramp))
        edges, end = [LOWEST], waves.shape[1]
        while edges[-1] < end:
            edges.append(min(math.ceil(min(GROWTH * edges[-1], edges[-1] + end / FEWEST)), end))
        parts = np.split(waves, edges[:-1], axis=1)[1:]
        powers = np.array([part @ part.conj().T / part.shape[1] for part in parts])
        angles = np.pi * (np.array(edges[:-1]) + edges[1:] - 1) / length
        gains = 1 - np.outer(np.exp(-1j * angles), lagged)
        return Bands(
            angles, np.diff(edges) * count / length, powers / gains[:, :, None] / gains[:, None].conj()
        )


def _smooth_length(count: int) -> int:
    """The next length with only small factors. Importing scipy.fft for it would take longer than a fit."""
    return min(odd << (-(-count // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15, 25, 27, 45))


class Spectral(Objective):
    """The parameters that only shift the mean keep their start values, which a `small` likelihood gives.

    The curvature is the information, at either order.
    """

    margin = 5.0

    def __init__(self, exact: Any, small: Objective, bands: Bands) -> None:
        super().__init__(exact.names, exact.lower, exact.upper, exact.fixed)
        self.exact, self.small, self.bands, self.nobs = exact, small, bands, exact.nobs
        self.free = self.free & ~exact.locations
        self.parameters = tuple(name for name, free in zip(self.names, self.free, strict=True) if free)

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return self.small.guesses(known)

    def neighbours(self, theta: Floats) -> Iterator[Floats]:
        return self.small.neighbours(theta)

    def log_units(self) -> Floats:
        return self.small.log_units()


class Whittle(Spectral):
    """As the squares of the steady-state filter's innovations, which take the outputs' periodogram to theirs.

    Scoring in this form needs half as many steps from afar as it does in the spectral density.
    """

    def __init__(self, exact: Any, small: Objective, bands: Bands) -> None:
        super().__init__(exact, small, bands)
        self.rows = 2 * bands.counts.sum()  # a frequency stands for its negative too
        units = np.sqrt(bands.powers.diagonal(0, 1, 2).real)[:, :, None] + 1e-150
        levels, axes = np.linalg.eigh(bands.powers / units / units.mT)
        self.roots = units * axes * np.sqrt(2 * bands.counts[:, None] * levels.clip(0))[:, None]
        self.turns = np.exp(1j * bands.angles)[:, None, None] * np.eye(exact.system.module.HIDDEN)

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
            if recursion := self.exact.recursion(theta, 1):
                return self._evaluated(recursion)
        return INVALID

    def _evaluated(self, recursion: Recursion) -> Evaluation:
        variance = recursion.variance[:, :, 0].transpose(2, 0, 1)
        whiten = np.linalg.inv(np.linalg.cholesky(variance[0]))
        errors, relative = self._innovations(recursion, whiten), whiten @ variance[1:] @ whiten.T
        lines = errors.reshape(len(errors), -1).view(float)
        products, squares = lines @ lines.T, errors[0] @ errors[0].conj().mT
        value = self.rows * np.log(whiten.diagonal()).sum() - products[0, 0] / 2
        relative, one = relative.reshape(len(relative), -1), np.eye(len(whiten))
        score = relative @ (squares.sum(axis=0).real - self.rows * one).ravel() / 2 - products[0, 1:]
        information = products[1:, 1:] + self.rows / 2 * relative @ relative.T
        if not math.isfinite(value + information.sum()):
            return INVALID

        def misfit() -> float:
            """Half of what a chi-square statistic for the bands has beyond chance."""
            counts = self.bands.counts[:, None, None]
            excess = float(np.sum(abs(squares / 2 - counts * one) ** 2 / counts)) - squares.size
            return max(0.0, excess - 3 * math.sqrt(2 * squares.size)) / 2

        return Evaluation(float(value), score, information, misfit)

    def _innovations(self, recursion: Recursion, whiten: Floats) -> Any:
        """Their jets, for each band and each column of the root of its periodogram."""
        (bands, outputs, _), size = self.roots.shape, len(recursion.transition)
        transition, gain, design, direct = (each[:, :, 0] for each in recursion[:4])
        onward = np.concatenate([transition, gain[:, :outputs]], axis=1).swapaxes(1, 2)
        seen = np.concatenate([-design, direct[:, :outputs]], axis=1).swapaxes(1, 2)
        resolvent = np.linalg.inv(self.turns - transition[..., 0])
        signals = np.concatenate([resolvent @ (gain[:, :outputs, 0] @ self.roots), self.roots], axis=1)
        onward[:, 0] = 0  # the signals have that part of the value
        weights = (whiten @ seen[:, 0, :size] @ resolvent).reshape(-1, size) @ onward.reshape(size, -1)
        weights = weights.reshape(bands, outputs, -1) + whiten @ seen.reshape(outputs, -1)
        errors = weights.reshape(bands, -1, size + outputs) @ signals
        return errors.reshape(bands, outputs, -1, outputs).transpose(2, 0, 1, 3).copy()
