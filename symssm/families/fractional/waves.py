"""Start values for a sine or cosine of unknown frequency, whose likelihood has many narrow peaks."""

import math
from collections.abc import Iterator

import numpy as np

from symssm.families.fractional.settling import Settler
from symssm.inference.periodogram import strongest_frequencies
from symssm.support.arrays import Floats

_PHASES = [math.pi * quarters / 4 for quarters in (-3, -1, 1, 3)]


class Wave:
    """One of the model's waves, with the parameters that set its frequency and, if any does, its phase."""

    def __init__(self, settler: Settler, number: int, frequency: int, phase: int | None) -> None:
        self._settler, self._likelihood, self._number = settler, settler.likelihood, number
        self.frequency, self.phase = frequency, phase

    def candidates(self, theta: Floats) -> Iterator[Floats]:
        """Theta with each likely frequency, and with each of four phases if those can be had."""
        coordinate, envelopes = self._along(theta)
        shifts = [phase / coordinate.mean() for phase in _PHASES] if self._is_remote(coordinate) else [0.0]
        peaks = self._frequencies(theta, coordinate, envelopes)
        frequencies = [frequency + shift for frequency in peaks for shift in shifts]
        # A state lingers in a few troughs, which misleads a periodogram, so the longest waves are all tried.
        if (np.diff(coordinate) < 0).mean() > 0.1:
            reach, count = (2 * abs(coordinate).max(), 48) if self.phase is None else (np.ptp(coordinate), 12)
            frequencies += [math.pi * (k + 1) / reach for k in range(count)]
        for tuned in (self._tuned(theta, frequency) for frequency in frequencies):
            yield from [tuned] if self.phase is None else (self._shifted(tuned, each) for each in _PHASES)

    def _is_remote(self, coordinate: Floats) -> bool:
        """Whether the data lie so far from 0 that a slight change of frequency is one of phase."""
        return self.phase is None and bool(abs(coordinate.mean()) > np.ptp(coordinate))

    def _along(self, theta: Floats) -> tuple[Floats, Floats]:
        """What the wave runs along at each step, and the factor with which it enters each state's drift."""
        table = self._likelihood.at(theta).values("wave", self._likelihood.steps.before)
        own = table.reshape(-1, 1 + len(self._likelihood.spec.states), table.shape[1])[self._number]
        return own[0], own[1:]

    def _frequencies(self, theta: Floats, coordinate: Floats, envelopes: Floats) -> list[float]:
        """The rest of the drift can mimic a strong wave, so the bare steps are looked at too."""
        at, found = self._likelihood.at(theta), []
        for noises, most, flat in (
            (self._settler.residuals(theta), 6, True),
            (self._settler.chords(theta), 2, False),
        ):
            white = np.array([self._likelihood.whitened(j, noises[j], h) for j, h in enumerate(at.hursts())])
            rows = white / white.std(axis=1, keepdims=True) * envelopes / at.scales()[:, None]
            found += strongest_frequencies(coordinate, rows, most, flat).tolist()
        return found + [each / 2 for each in found[:1]]  # a wave may be squared

    def _tuned(self, theta: Floats, frequency: float) -> Floats:
        self._settler.solve(tuned := theta.copy(), self.frequency, "frequency", self._number, frequency)
        return tuned

    def _shifted(self, theta: Floats, target: float) -> Floats:
        assert self.phase is not None
        phase, shifted = self._likelihood.at(theta, 1).at("phase")[self._number], theta.copy()
        gaps = target + math.tau * np.array([0, 1, -1]) - phase.value
        values = theta[self.phase] + gaps / phase.slopes([self.phase])[0]
        allowed = (value for value in values if self._settler.inside(self.phase, value) == value)
        shifted[self.phase] = next(allowed, theta[self.phase])
        return shifted


def waves_of(settler: Settler) -> list[Wave]:
    """Those whose frequency is still to be found."""
    at, found = settler.likelihood.at(np.ones(len(settler.spec.names)), 1), []
    if "wave" in at.module.ROWS:
        for number, (frequency, phase) in enumerate(zip(at.at("frequency"), at.at("phase"), strict=True)):
            setters = [i for i in settler.unsettled if i + 1 in frequency.variables]
            shifters = [i for i in settler.unsettled if i + 1 in phase.variables and i not in setters]
            found += [Wave(settler, number, i, next(iter(shifters), None)) for i in setters[:1]]
    return found
