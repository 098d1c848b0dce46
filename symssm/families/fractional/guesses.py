"""Start values from the data alone, in any units.

Most parameters are settled by regression. Frequencies come from periodograms, and only the others
are drawn, near the data's own magnitudes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np

from symssm.families.fractional.coefficients import fittable_module, places
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.settling import Settler, inside, roughness
from symssm.families.fractional.steps import Steps
from symssm.inference.formulas import Arguments, drawn_by
from symssm.inference.periodogram import strongest_frequencies
from symssm.likelihood import Likelihood
from symssm.support.arrays import Floats

_Draw = tuple[float, Floats]  # about its log-likelihood, and the parameters

_DRAWS = 20  # for each parameter that must be searched for
_LONGEST = 2048  # steps to regress on
_DIP = 5.0  # a fall in log-likelihood that is crossed, since a higher maximum may lie beyond
_LEVELS = range(-60, 61, 3)  # added to an exponent: the factors cover any choice of units
_PHASES = [math.pi * quarters / 4 for quarters in (-3, -1, 1, 3)]


def guesses(likelihood: FractionalLikelihood, known: Mapping[str, float]) -> Iterator[Floats]:
    """The most promising first."""
    draws, steps = Draws(likelihood, likelihood.all_steps, known), likelihood.steps
    is_long = len(steps) > 1.5 * _LONGEST
    sample = likelihood.on(steps.excerpts(_LONGEST // 8, 6, extremes=True)) if is_long else likelihood
    with np.errstate(all="ignore"):
        search, whole = _Search(sample, draws), _Search(likelihood, draws)
        waves, powers = whole.waves, list(search.settler.powers)
        tuned = {i for wave in waves for i in (wave.frequency, wave.phase)}
        others = [i for i in search.settler.unsettled if i not in tuned]
        search.scatter(others)
        search.shape(others)
        # In extreme units, a regression on a product of parameters needs a start near their size.
        if (strays := search.settler.strays) and np.mean(strays) >= 0.5:
            search.scatter(others + powers)
        if waves:
            whole.add(search.best())
            search = whole
        for wave in waves * min(len(waves), 2):
            for theta in wave.candidates(search.best()):
                search.add(theta)
        if len(others) + len(waves) > 1:
            search.vary(others)
        search.stretch(others)
        return iter(search.ranked())


class _Search:
    """Settled draws on one sample of the steps."""

    def __init__(self, likelihood: FractionalLikelihood, draws: Draws) -> None:
        self.likelihood, self.draws, self.settler = likelihood, draws, Settler(likelihood, draws.given)
        self._found: list[_Draw] = []

    @cached_property
    def waves(self) -> list[Wave]:
        return waves_of(self.settler)

    def add(self, theta: Floats) -> float:
        """A draw takes the noise of the best so far, and has its own worked out only if it does better."""
        best = max(self._found, key=lambda each: each[0], default=(-math.inf, theta))
        if best[0] > -math.inf:
            theta[self.settler.of_noise] = best[1][self.settler.of_noise]
            self._found.append((self.settler.refit(theta), theta))
        if best[0] == -math.inf or self._found[-1][0] > best[0] + 1:
            self._found.append((self.settler.settle(again := theta.copy()), again))
        return self._found[-1][0]

    def best(self) -> Floats:
        return max(self._found, key=lambda each: each[0])[1].copy()

    def ranked(self) -> list[Floats]:
        (leaders, followers), searched = self._leaders(), len(self.settler.unsettled)
        return [theta for _, theta in (leaders + followers)[: 4 + 2 * searched if searched else 1]]

    def _leaders(self) -> tuple[list[_Draw], list[_Draw]]:
        """The draws from the best down, and apart from them those likely to share a better one's basin."""
        searched, last = self.settler.unsettled, math.inf
        frequencies = [wave.frequency for wave in self.waves]  # two peaks may be as high, and are not one
        leaders: list[_Draw] = []
        followers: list[_Draw] = []
        for value, theta in sorted(self._found, key=lambda each: -each[0]):
            if value < last - 0.02:  # or else it is on the same plateau
                alike = any(
                    value > height - 1 or (abs(theta - other) < 0.4 * abs(other))[searched].all()
                    for height, other in leaders
                    if np.allclose(theta[frequencies], other[frequencies], rtol=0.05, atol=0)
                )
                (followers if alike else leaders).append((value, theta))
                last = value
        return leaders, followers

    def scatter(self, varied: list[int]) -> None:
        """Fresh draws. Those that put the data outside the model's domain do not count."""
        count = _DRAWS * min(len(varied), 4) or 1
        draws = itertools.islice(self.draws.varying(varied), 10 * count)
        for theta in itertools.islice(filter(self._covers, draws), count):
            self.add(theta)
        if not self._found:
            self.add(next(self.draws.varying(varied)))

    def shape(self, varied: list[int]) -> None:
        """Draws that put the bends of nonlinear functions amid the data, wherever their origin is."""
        spec, points = self.likelihood.spec, self.likelihood.steps.before
        # Regression cannot find, from afar, a parameter that also sets the size of the noise.
        in_noise = {name for names in fittable_module(spec).IN_SCALE for name in names}
        balanced = in_noise.intersection(spec.names[i] for i in self.settler.powers)
        names, wanted = (
            [*(state.name for state in spec.states), *spec.inputs],
            [spec.names[i] for i in varied],
        )
        columns = dict(zip(names, points[:: 1 + len(points) // 200].T, strict=True))
        arguments, random = (
            Arguments(self.likelihood, spec, wanted, columns, balanced),
            np.random.default_rng(0),
        )
        if not arguments.rules:
            return
        theta, levels = arguments.draw(next(self.draws.varying(())), random), drawn_by(spec, wanted)[1]
        for index in np.flatnonzero(levels).tolist() * min(int(levels.sum()), 2):
            theta = max((arguments.raised(theta, index, by) for by in _LEVELS), key=self._settled)
        count = _DRAWS // 2 * min(len(arguments.rules) - int(levels.sum()), 4)
        for trial in [theta, *(arguments.draw(theta, random, keep_levels=True) for _ in range(count))]:
            self._found.append((self._settled(trial), trial))

    def vary(self, varied: list[int]) -> None:
        """Change one parameter of the best so far at a time."""
        for i in varied * (_DRAWS // 3):
            theta = self.best()
            theta[i] = self.draws.one(i)
            self.add(theta)

    def stretch(self, varied: list[int]) -> None:
        """From the leading draws, scale each parameter up or down until that loses, or changes nothing."""
        for value, start in self._leaders()[0][:3]:
            for i, factor in itertools.product(varied, (3, 1 / 3)):
                theta, reached = start, value
                for _ in range(6):
                    theta = theta.copy()
                    theta[i] = self.settler.inside(i, theta[i] * factor)
                    last, reached = reached, self.add(theta)
                    if not (reached > max(value, last) - _DIP and abs(reached - last) > 0.05):
                        break

    def _settled(self, theta: Floats) -> float:
        return self.settler.settle(theta) if self._covers(theta) else -math.inf

    def _covers(self, theta: Floats) -> bool:
        at, points = self.likelihood.at(theta), self.likelihood.steps.after
        return bool(np.isfinite(np.log(abs(at.values("volume", points))) + at.values("drift", points)).all())


class Draws:
    """Values for parameters of unknown role, near the data's own magnitudes. The draws are seeded."""

    def __init__(self, likelihood: Likelihood, steps: Steps, known: Mapping[str, float]) -> None:
        self._steps, self._bounds = steps, np.c_[likelihood.lower, likelihood.upper].tolist()
        self.given = known
        self._known = {likelihood.spec.names.index(name): value for name, value in known.items()}
        self._module = fittable_module(likelihood.spec)

    def varying(self, varied: Iterable[int]) -> Iterator[Floats]:
        """Values near 1, and then without end those with some of them drawn."""
        theta = np.array([inside(0.7 + 0.01 * i, *pair) for i, pair in enumerate(self._bounds)])
        theta[list(self._known)] = list(self._known.values())
        while True:
            yield theta.copy()
            for i in sorted({*varied} - {*self._known}):
                theta[i] = self.one(i)

    def one(self, i: int) -> float:
        rng = self._rng
        if math.isfinite(sum(self._bounds[i])) and rng.random() < 0.7:
            return rng.uniform(*self._bounds[i])
        unscaled = not all(self._module.IN_SCALE) and i in places(self._module, self._module.IN_SHAPE)
        choices = self._noise_magnitudes if unscaled and rng.random() < 0.7 else self._magnitudes
        centre, spread = choices[rng.integers(len(choices))]
        sign = -1 if rng.random() < 0.25 else 1
        return inside(sign * centre * math.exp(spread * rng.standard_normal()), *self._bounds[i])

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    @cached_property
    def _noise_magnitudes(self) -> list[tuple[float, float]]:
        """For a noise with no factor to fit, as in sqrt(a + b x²): its sd and variance over powers of x."""
        steps, found = self._steps, []
        for j, hurst in enumerate(self._module.HURST):
            moves, level = steps.after[:, j] - steps.before[:, j], np.sqrt(np.mean(steps.before[:, j] ** 2))
            power = roughness(moves) if isinstance(hurst, str) else hurst
            size = np.sqrt(np.mean((moves / steps.lengths**power) ** 2)) / 2
            found += [size, size / level, size**2, size**2 / level, (size / level) ** 2]
        return [(each, 0.7) for each in found]

    @cached_property
    def _magnitudes(self) -> list[tuple[float, float]]:
        """Values that a parameter may be near, each with the spread of its log. Likelier ones repeat."""
        points = self._steps.before[:: 1 + len(self._steps) // 1000]
        sizes = np.r_[points.std(axis=0), np.median(abs(points), axis=0)]
        sizes = sizes[sizes > 0]
        found = [(size, 0.7) for size in np.r_[sizes, 1 / sizes, sizes**2, sizes**-2.0]]
        found += [(level, 0.0) for level in np.quantile(points, [0.2, 0.5, 0.8], axis=0).ravel() if level]
        found += [(2 * edge, 0.5) for edge in abs(points).max(axis=0) if edge]
        return found + [(1.0, 0.7)] * (len(found) // 3 + 1) + [(0.1 / np.mean(self._steps.lengths), 2.0)]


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
