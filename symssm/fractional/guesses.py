"""Start values from the data alone, in any units.

Most parameters are settled by regression. Frequencies come from periodograms, and only the others
are drawn, near the data's own magnitudes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symssm.arrays import Floats
from symssm.fractional.coefficients import Coefficients
from symssm.fractional.magnitudes import inside, magnitudes
from symssm.fractional.periodogram import strongest_frequencies
from symssm.fractional.settling import Settler
from symssm.spec.description import Spec

if TYPE_CHECKING:
    from symssm.fractional.likelihood import FractionalLikelihood

_DRAWS = 24  # for each parameter that must be searched for
_LONGEST = 4096  # steps to regress on
_PHASES = [math.pi * quarters / 4 for quarters in (-3, -1, 1, 3)]


def guesses(likelihood: FractionalLikelihood, known: Mapping[str, float]) -> Iterator[Floats]:
    """The most promising first."""
    draws, steps = _Draws(likelihood, known), likelihood.steps
    sample = likelihood.on(steps.excerpts(_LONGEST // 8, 8)) if len(steps) > _LONGEST else likelihood
    with np.errstate(all="ignore"):
        search = _Search(sample, draws)
        waves = _waves(likelihood.spec, search.settler.unsettled)
        others = [i for i in search.settler.unsettled if not any(i in wave[1:] for wave in waves)]
        search.scatter(others)
        if waves:
            best, search = search.best(), _Search(likelihood, draws)
            search.add(best)
            for wave in waves * min(len(waves), 2):
                search.tune(wave)
        if len(others) + len(waves) > 1:
            search.vary(others)
    return iter(search.ranked())


def trials(likelihood: FractionalLikelihood, known: Mapping[str, float]) -> Iterator[Floats]:
    """Varied values of the parameters, unfitted."""
    return itertools.islice(_Draws(likelihood, known).varying(range(len(likelihood.free))), 100)


class _Draws:
    def __init__(self, likelihood: FractionalLikelihood, known: Mapping[str, float]) -> None:
        self.likelihood, self.bounds = likelihood, list(zip(likelihood.lower, likelihood.upper, strict=True))
        self.known = {likelihood.spec.names.index(name): value for name, value in known.items()}

    def varying(self, varied: Iterable[int]) -> Iterator[Floats]:
        """Values near 1, and then without end those with some of them drawn."""
        theta = np.array([inside(0.7 + 0.01 * i, *pair) for i, pair in enumerate(self.bounds)])
        theta[list(self.known)] = list(self.known.values())
        while True:
            yield theta.copy()
            for i in sorted({*varied} - {*self.known}):
                theta[i] = self.one(i)

    def one(self, i: int) -> float:
        rng = self.rng
        if math.isfinite(sum(self.bounds[i])) and rng.random() < 0.7:
            return rng.uniform(*self.bounds[i])
        centre, spread = self._magnitudes[rng.integers(len(self._magnitudes))]
        sign = -1 if rng.random() < 0.25 else 1
        return inside(sign * centre * math.exp(spread * rng.standard_normal()), *self.bounds[i])

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    @cached_property
    def _magnitudes(self) -> list[tuple[float, float]]:
        return magnitudes(self.likelihood.all_steps)


class _Search:
    """Settled draws on one sample of the steps."""

    def __init__(self, likelihood: FractionalLikelihood, draws: _Draws) -> None:
        self.likelihood, self.draws, self.settler = likelihood, draws, Settler(likelihood, draws.known)
        self._found: list[tuple[float, Floats]] = []

    def add(self, theta: Floats, afresh: bool = True) -> None:
        self._found.append((self.settler.settle(theta, afresh), theta))

    def ranked(self) -> list[Floats]:
        return [theta for _, theta in sorted(self._found, key=lambda each: -each[0])]

    def best(self) -> Floats:
        return max(self._found, key=lambda each: each[0])[1].copy()

    def scatter(self, searched: list[int]) -> None:
        for theta in itertools.islice(self.draws.varying(searched), _DRAWS * min(len(searched), 4) or 1):
            self.add(theta)

    def vary(self, searched: list[int]) -> None:
        """Change one parameter of the best so far at a time."""
        for i in searched * (_DRAWS // 2):
            theta = self.best()
            theta[i] = self.draws.one(i)
            self.add(theta, False)

    def tune(self, wave: _Wave) -> None:
        """Give a wave of the best so far each likely frequency, with each of four phases."""
        start, settler, spec = self.best(), self.settler, self.likelihood.spec
        table = Coefficients(spec, start).values("wave", self.likelihood.steps.before)
        coordinate, *envelopes = np.split(table, len(table) // (len(spec.states) + 1))[wave.number]
        centre = coordinate.mean()
        for frequency in self._frequencies(start, coordinate, np.array(envelopes)):
            for phase in _PHASES if wave.phase is not None or abs(centre) > np.ptp(coordinate) else [0.0]:
                theta = start.copy()
                shift = (
                    phase / centre if phase and wave.phase is None else 0
                )  # far from 0, that sets the phase
                settler.solve(theta, wave.frequency, "frequency", wave.number, frequency + shift)
                if wave.phase is not None:
                    self._set_phase(theta, wave.phase, wave.number, phase)
                self.add(theta)

    def _frequencies(self, theta: Floats, coordinate: Floats, envelopes: Floats) -> list[float]:
        """The rest of the drift can mimic a strong wave, so the bare steps are looked at too."""
        at, found = Coefficients(self.likelihood.spec, theta), []
        for noises, most in (self.settler.residuals(theta), 4), (self.settler.chords(theta), 1):
            white = np.array([self.likelihood.whitened(j, noises[j], h) for j, h in enumerate(at.hursts())])
            rows = white / white.std(axis=1, keepdims=True) * envelopes / at.scales()[:, None]
            found += strongest_frequencies(coordinate, rows, most).tolist()
        return found + [each / 2 for each in found[:1]]  # a wave may be squared

    def _set_phase(self, theta: Floats, index: int, number: int, target: float) -> None:
        phase = Coefficients(self.likelihood.spec, theta, 1).at("phase")[number]
        values = (
            theta[index] + (target + math.tau * np.array([0, 1, -1]) - phase.value) / phase.slopes([index])[0]
        )
        theta[index] = next((x for x in values if self.settler.inside(index, x) == x), theta[index])


class _Wave(NamedTuple):
    number: int
    frequency: int  # the parameter that sets it
    phase: int | None


def _waves(spec: Spec, searched: list[int]) -> list[_Wave]:
    at, found = Coefficients(spec, np.ones(len(spec.names)), 1), []
    if "wave" in at.module.ROWS:
        for number, (frequency, phase) in enumerate(zip(at.at("frequency"), at.at("phase"), strict=True)):
            setters = [i for i in searched if i + 1 in frequency.variables]
            shifters = [i for i in searched if i + 1 in phase.variables and i not in setters]
            found += [_Wave(number, i, next(iter(shifters), None)) for i in setters[:1]]
    return found
