"""Start values in the data's own units, whatever the parameters are called and however they combine.

Draw a rate for each state. The data then say how large each coefficient should be, up to the units
of the hidden states, and least squares in logarithms finds parameters to match. By role:

- a "scale" moves by factors, and a "number", such as k in exp(k), moves by sums;
- a "location" only shifts means, so generalised least squares gives it: see locations.py;
- a "shape" sits inside a function of the inputs, and is drawn: see inference/formulas.py.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from symssm.families.linear.locations import Locations
from symssm.families.linear.rates import Block, Rates, Roots, blocks_of, drift_of, groups_of
from symssm.families.linear.sizes import Sizes, Variogram
from symssm.families.linear.subsamples import sample
from symssm.families.linear.system import System
from symssm.inference.formulas import Arguments, drawn_by
from symssm.inference.optimise import optimise
from symssm.inference.waves import Tuner
from symssm.likelihood import Likelihood
from symssm.support.arrays import Flags, Floats

ATTEMPTS = 400  # many draws of signs are unstable
PLAIN, LONG = 3, 500  # the guesses that come before any from the periodogram, on more than so many rows
SHAPES = 6  # draws of the shapes, of which a guess takes the best
TRIALS = 60  # random parameters at which to see if the drift can oscillate
REACH = 80.0  # the longest step in a logarithm, which is far from overflow
FIRM = 300.0  # the weight of the eigenvalues against the sizes: a resonance must be hit within its width
_SPREAD = np.arange(200)  # for as many rows of the inputs


def guesses(likelihood: Likelihood, system: System, known: Mapping[str, float]) -> Iterator[Floats]:
    guesser = _Guesser(likelihood, system, known)
    for attempt in range(ATTEMPTS):
        with np.errstate(all="ignore"):
            theta = guesser.guess(attempt)
        if theta is not None:
            yield theta


def neighbours(likelihood: Likelihood, system: System, theta: Floats) -> Iterator[Floats]:
    """Theta with its aliases folded, and then with one part after another drawn afresh."""
    guesser = _Guesser(likelihood, system, likelihood.fixed, seed=1)
    for attempt in range(ATTEMPTS):
        with np.errstate(all="ignore"):
            found = guesser.neighbour(theta, attempt)
        if found is not None:
            yield found


class _Parameters(NamedTuple):
    """What the guesses need to know of the parameters, whatever the data."""

    free: Flags
    scale: Flags
    number: Flags
    location: Flags
    shape: Flags
    unsigned: Flags  # scales whose sign is worth drawing
    lower: Floats  # a little inside the bounds
    upper: Floats
    first: Floats
    sizes: Sizes
    locations: Locations
    blocks: list[Block]
    drawn: frozenset[str]  # those among which the shapes are found


@functools.lru_cache(maxsize=256)
def _parameters(system: System, known: frozenset[str], bounds: tuple[tuple[float, ...], ...]) -> _Parameters:
    names, roles = system.spec.names, np.array(system.module.ROLES, str)
    free = np.array([name not in known for name in names], bool)
    location = free & (roles == "location")
    sizes = Sizes(system, location)
    drawn = _named(system, free & ~location & ~sizes.above_floor)
    shape, level = drawn_by(system.spec, drawn)
    number = free & ~shape & ((roles == "number") | level)
    scale = free & ~(location | shape | number)
    lower, upper = np.array(bounds)
    inside = lower + _margin(lower, upper - lower), upper - _margin(upper, upper - lower)
    negative = scale & ((upper <= 0) | ((lower < 0) & (sizes.signs < 0)))
    unsigned = scale & (lower < 0) & (upper > 0) & (sizes.signs == 0)
    first, blocks = np.where(negative, -system.anywhere, system.anywhere), []
    if groups_of(system):
        random, count = np.random.default_rng(0), (TRIALS, len(names))
        trials = (
            first * np.exp(random.normal(0, 2, count)) * np.where(unsigned, random.choice([-1, 1], count), 1)
        )
        trials = np.where(number, random.normal(0, 2, count), trials)
        with np.errstate(all="ignore"):
            blocks = blocks_of(system, np.vstack([first, trials]))
    kinds, locations = (free, scale, number, location, shape, unsigned), Locations(system, location)
    return _Parameters(*kinds, *inside, first, sizes, locations, blocks, drawn)


def _named(system: System, chosen: Flags) -> frozenset[str]:
    return frozenset(name for name, flag in zip(system.spec.names, chosen, strict=True) if flag)


def _margin(bounds: Floats, widths: Floats) -> Floats:
    return np.where(np.isfinite(bounds), 0.02 * np.minimum(widths, abs(bounds)), 0.0)


class _Guesser:
    def __init__(
        self, likelihood: Likelihood, system: System, known: Mapping[str, float], seed: int = 0
    ) -> None:
        self.likelihood, self.system, self.seed, data = likelihood, system, seed, likelihood.data
        bounds = tuple(likelihood.lower.tolist()), tuple(likelihood.upper.tolist())
        kinds = self.kinds = _parameters(system, frozenset(known), bounds)
        self.known = np.array([known.get(name, 0.0) for name in system.spec.names])
        few = sample(system, data, 1500) if len(data.values) > 3000 else data
        self.variogram = Variogram(few, system.integrated)
        self.inputs = data.inputs[_SPREAD * (len(data.inputs) - 1) // _SPREAD[-1]]
        spans = self.variogram.shortest, self.variogram.longest
        self.rates = Rates(system, kinds.blocks, data, spans) if kinds.blocks else None
        self.theta, self.found = self._inside(kinds.first), False  # draws begin at the first good one
        self._in_roots = any(block.in_roots for block in kinds.blocks)  # which sizes alone would drive to 0
        if kinds.shape.any():
            columns = dict(zip(system.spec.inputs, self.inputs.T, strict=True))
            self.arguments = Arguments(likelihood, system.spec, kinds.drawn, columns)
            self.tuner = Tuner(likelihood.waves(kinds.free), data)

    @functools.cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def guess(self, attempt: int) -> Floats | None:
        """If the drift can oscillate, most guesses take its eigenvalues from the periodogram.

        On a long record plain ones come first. They are cheaper, and there a resonance that they miss
        leaves loose parameters or misfit, which prolong the search.
        """
        turn = attempt - PLAIN * (len(self.likelihood.data.values) > LONG and not self._in_roots)
        roots = self._roots(turn, turn == 0 or (turn > 2 and turn % 3 != 1) or 0 < turn < attempt)
        if not self.kinds.shape.any():
            theta = self._drawn(attempt, roots)
            return self._settled(theta, bool(roots))[1]
        found = (self._settled(self._drawn(attempt, roots), bool(roots)) for _ in range(SHAPES))
        return max(found, key=lambda each: each[0])[1]

    def neighbour(self, optimum: Floats, attempt: int) -> Floats | None:
        """A parameter on its bound is always drawn afresh, since no factor moves it."""
        if (fresh := self._drawn(attempt + 3, self._roots(attempt + 3, False))) is None:
            return None
        kinds, likelihood = self.kinds, self.likelihood
        theta = np.where((optimum <= likelihood.lower) | (optimum >= likelihood.upper), fresh, optimum)
        if self.rates and attempt % 4 != 3:
            roots = [block.roots(drift_of(self.system, optimum)) for block in kinds.blocks]
            wanted = self.rates.varied(roots, self.random) if attempt else self.rates.mirrored(roots)
            if wanted is None:
                return None
            sizes = kinds.sizes.measure(theta, self.inputs, kinds.scale, kinds.number)[0]
            theta = self._matched(theta, sizes, wanted)
        else:
            parts = [*kinds.sizes.parts, kinds.shape, self.random.random(len(theta)) < 0.3]
            parts = [part for part in parts if (part & kinds.free).any()] or [kinds.free]
            theta = np.where(parts[self.random.integers(len(parts))], fresh, theta)
        return self._settled(theta, True)[1] if self.system.is_stable(theta) else None

    def _roots(self, attempt: int, wanted: bool) -> list[Roots] | None:
        if self.rates and (wanted or (self._in_roots and self.found)):
            return self.rates.draw(self.random, not attempt)
        return None

    def _drawn(self, attempt: int, roots: list[Roots] | None) -> Floats | None:
        theta, spans, kinds = self.theta.copy(), self._spans(attempt), self.kinds
        if attempt and kinds.unsigned.any():
            theta *= np.where(kinds.unsigned, self.random.choice([-1, 1], len(theta)), 1)
        for block, own in zip(kinds.blocks, roots, strict=True) if roots else ():
            spans[block.states] = -np.log(np.sort(abs(np.resize(own, len(block.states)))))
        targets = kinds.sizes.targets(self.variogram, spans)
        if attempt > 2:
            targets += self.random.normal(0, 0.7, len(targets))
        if kinds.shape.any():
            # A shape may depend on a scale, and so is drawn again in the same way once that is known.
            seed = int(self.random.integers(2**32))
            theta = self._matched(self._shaped(theta, attempt, seed, False), targets)
            theta = self._shaped(theta, attempt, seed, True)
        theta = self._inside(theta)
        if not (roots and (self.found or self._in_roots)):
            theta = self._matched(theta, targets)
        if roots:
            theta = self._matched(theta, targets, roots)
        if not self.system.is_stable(theta):
            return None
        if kinds.sizes.has_dose:
            theta = self._amplified(theta, targets, roots)
        self.theta = self.theta if self.found else theta
        self.found = True
        return theta

    def _amplified(self, theta: Floats, targets: Floats, roots: list[Roots] | None) -> Floats:
        """A known start, such as a dose, can have an effect far larger than the outputs' changes suggest."""

        def height(point: Floats) -> float:
            if self.kinds.location.any():
                return self._located(point)[0]
            return self.likelihood.evaluate(point, 1).value

        best = height(theta)
        for power in range(1, 8):
            trial = self._matched(theta, targets + power * math.log(3) * self.kinds.sizes.amplitude, roots)
            if not (value := height(trial)) > best + 1:
                break
            theta, best = trial, value
        return theta

    def _shaped(self, theta: Floats, attempt: int, seed: int, keep_levels: bool) -> Floats:
        random = np.random.default_rng(seed)
        return self._inside(
            self.tuner.tuned(self.arguments.draw(theta, random, keep_levels), attempt, random)
        )

    def _spans(self, attempt: int) -> Floats:
        """Logarithms of the states' time constants: the data's own, then extreme ones, then any."""
        low, high, hidden = self.variogram.shortest, self.variogram.longest, self.system.hidden
        count = max(hidden.sum(), 1)
        place = (hidden.cumsum() - 0.5).clip(0) / count
        if attempt == 0:
            return self.variogram.typical + (place - 0.5) * min(count, 3)
        if attempt < 3 and count == 1:
            far = low if self.variogram.typical > (low + high) / 2 else high - 1
            return np.full(len(hidden), far if attempt == 1 else (far + self.variogram.typical) / 2)
        if attempt < 3:
            return low + (high - low) * (0.5 + (place - 0.5) * (1.4 if attempt == 1 else -1.4))
        if attempt % 3 == 0:
            return self.random.uniform(low, high) + self.random.normal(0, 0.7, len(hidden))
        return self.random.uniform(low - 0.5, high, len(hidden))

    def _inside(self, theta: Floats) -> Floats:
        return np.where(
            self.kinds.free, np.minimum(np.maximum(theta, self.kinds.lower), self.kinds.upper), self.known
        )

    def _matched(self, theta: Floats, targets: Floats, roots: list[Roots] | None = None) -> Floats:
        """Gauss-Newton steps towards coefficients of the target sizes, and above all towards any roots.

        Products of powers need one step.
        """
        kinds, sizes = self.kinds, self.kinds.sizes
        valid, expected, count = theta, np.inf, len(theta)
        weighing, units, reach, close, restrained = sizes.weights, sizes.units, REACH, 0.1, kinds.free
        if roots:
            targets = np.concatenate([targets, *map(Block.logs, kinds.blocks, roots)])
            extra = len(targets) - len(weighing)
            weighing, units = (
                np.r_[weighing, [FIRM] * extra],
                np.vstack([units, np.zeros((extra, units.shape[1]))]),
            )
            reach, close, restrained = 4.0, 1 / FIRM, sizes.in_drift
        for _ in range(25 if roots else 12):
            logs, slopes = self._measured(theta, bool(roots))
            if np.isnan(logs).any():  # outside the model's domain
                theta = (theta + valid) / 2
                continue
            if abs(logs - expected).max(initial=0, where=logs > -np.inf) < close:
                return theta
            weights = weighing * np.isfinite(logs + targets)
            design = np.concatenate([slopes, units], axis=1) * weights[:, None]
            normal = design.T @ design
            normal.flat[:: len(normal) + 1] += 1e-5
            step = dposv(normal, design.T @ np.where(weights > 0, weights * (targets - logs), 0))[1][:count]
            valid, expected, longest = theta, logs + slopes @ step, abs(step).max(initial=0)
            step = (step / max(1, abs(step[restrained]).max(initial=0) / reach)).clip(-REACH, REACH)
            theta = self._inside(np.where(kinds.scale, theta * np.exp(step), theta + step))
            if sizes.are_powers and not roots and longest < reach:
                return theta
        return valid

    def _measured(self, theta: Floats, with_roots: bool) -> tuple[Floats, Floats]:
        kinds = self.kinds
        logs, slopes = kinds.sizes.measure(theta, self.inputs, kinds.scale, kinds.number)
        if not with_roots:
            return logs, slopes
        drift = self.system.coefficients(theta, 1).drift[:, :, 0]
        more, steeper = zip(*(block.measure(drift) for block in kinds.blocks), strict=True)
        return np.concatenate([logs, *more]), np.vstack(
            [slopes, np.vstack(steeper) * (kinds.scale * theta + kinds.number)]
        )

    def _settled(self, theta: Floats | None, noises: bool) -> tuple[float, Floats | None]:
        """With the best locations and about the log-likelihood there, if that had to be worked out.

        With `noises`, all but the drift's parameters take a few steps, lest the first steps undo its roots.
        """
        value = -math.inf
        if theta is not None and (self.kinds.location | self.kinds.shape).any():
            value, theta = self._located(theta)
        if theta is not None and noises:
            free = self.kinds.free & ~self.kinds.sizes.in_drift & ~self.kinds.shape
            optimum = optimise(
                self.likelihood, theta, free=free, rough=True, steps=4, abandon=lambda at: at.decrement < 10
            )
            if ((self.likelihood.lower < optimum.theta) & (optimum.theta < self.likelihood.upper))[
                free
            ].all():
                return optimum.value, optimum.theta
        return value, theta

    def _located(self, theta: Floats) -> tuple[float, Floats | None]:
        return self.kinds.locations.fitted(self.likelihood, theta, self._inside)
