"""Start values in the data's own units, whatever the parameters are called and however they combine.

Draw a rate for each state. The data then say how large each coefficient should be, up to the units
of the hidden states, and least squares in logarithms finds parameters to match. By role:

- a "scale" moves by factors, and a "number", such as k in exp(k), moves by sums;
- a "location" only shifts means, so generalised least squares gives it;
- a "shape" sits inside a function of the inputs, and is drawn, unless it sets a frequency.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from symssm.arrays import Flags, Floats, frozen
from symssm.inference.likelihood import Likelihood
from symssm.linear.pilots import sample
from symssm.linear.sizes import Sizes
from symssm.linear.system import System
from symssm.linear.variogram import Variogram
from symssm.linear.waves import Waves

ATTEMPTS = 400  # many draws of signs are unstable


def guesses(likelihood: Likelihood, system: System, known: Mapping[str, float]) -> Iterator[Floats]:
    guesser = _Guesser(likelihood, system, known)
    for attempt in range(ATTEMPTS):
        with np.errstate(all="ignore"):
            theta = guesser.draw(attempt)
        if theta is not None:
            yield theta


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


@functools.lru_cache(maxsize=256)
def _parameters(system: System, known: frozenset[str], bounds: tuple[tuple[float, ...], ...]) -> _Parameters:
    free, roles = (
        np.array([name not in known for name in system.spec.names], bool),
        np.array(system.module.ROLES, str),
    )
    scale, number, location, shape = (
        free & (roles == role) for role in ("scale", "number", "location", "shape")
    )
    (lower, upper), sizes = np.array(bounds), Sizes(system, location)
    inside = lower + _margin(lower, upper - lower), upper - _margin(upper, upper - lower)
    negative = scale & ((upper <= 0) | ((lower < 0) & (sizes.signs < 0)))
    unsigned = scale & (lower < 0) & (upper > 0) & (sizes.signs == 0)
    first = np.where(negative, -system.anywhere, system.anywhere)
    return _Parameters(free, scale, number, location, shape, unsigned, *inside, first, sizes)


def _margin(bounds: Floats, widths: Floats) -> Floats:
    return np.where(np.isfinite(bounds), 0.02 * np.minimum(widths, abs(bounds)), 0.0)


class _Guesser:
    def __init__(self, likelihood: Likelihood, system: System, known: Mapping[str, float]) -> None:
        self.likelihood, self.system, data = likelihood, system, likelihood.data
        bounds = tuple(likelihood.lower.tolist()), tuple(likelihood.upper.tolist())
        self.kinds = _parameters(system, frozenset(known), bounds)
        self.known = np.array([known.get(name, 0.0) for name in system.spec.names])
        self.waves = Waves(system, data, self.kinds.free) if system.module.WAVES else None
        data = sample(system, data, 1500) if len(data.values) > 3000 else data
        self.variogram, self.inputs = (
            Variogram(data, system.integrated),
            data.inputs[:: 1 + len(data.inputs) // 200].copy(),
        )
        self.theta = self._inside(self.kinds.first)

    @functools.cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def draw(self, attempt: int) -> Floats | None:
        theta, spans = self.theta.copy(), self._spans(attempt)
        if attempt and self.kinds.unsigned.any():
            theta *= np.where(self.kinds.unsigned, self.random.choice([-1, 1], len(theta)), 1)
        if self.kinds.shape.any():
            size = np.exp(-self.random.choice(spans)) if attempt % 2 else 1.0
            theta[self.kinds.shape] = size * np.exp(
                self.random.normal(0, 0.5 * bool(attempt), self.kinds.shape.sum())
            )
        if self.waves:
            theta = self.waves.tuned(theta, attempt, self.random)
        targets = self.kinds.sizes.targets(self.variogram, spans, self._channel_spreads(self._inside(theta)))
        if attempt % 3 == 2:  # a lightly damped oscillation is not found from an overdamped one
            targets -= 1.5 * self.kinds.sizes.damps
        if attempt > 2:
            targets += self.random.normal(0, 0.7, len(targets))
        theta = self._matched(self._inside(theta), targets)
        if not self.system.is_stable(theta):
            return None
        self.theta = theta
        return self._located(theta) if self.kinds.location.any() else theta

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

    def _channel_spreads(self, theta: Floats) -> Floats:
        if not self.system.module.CHANNELS:
            return np.empty(0)
        values = self.system.module.channel_values(theta, frozen(self.inputs))
        spreads = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), abs(values[0]))
        return np.log(np.where(spreads > 0, spreads, 1.0))

    def _inside(self, theta: Floats) -> Floats:
        return np.where(
            self.kinds.free, np.minimum(np.maximum(theta, self.kinds.lower), self.kinds.upper), self.known
        )

    def _matched(self, theta: Floats, targets: Floats) -> Floats:
        """Gauss-Newton steps towards coefficients of the target sizes. Products of powers need one."""
        valid, expected, count = theta, np.inf, len(theta)
        for _ in range(12):
            logs, slopes = self.kinds.sizes.measure(theta, self.inputs, self.kinds.scale, self.kinds.number)
            if np.isnan(logs).any():  # outside the model's domain
                theta = (theta + valid) / 2
                continue
            if abs(logs - expected).max(initial=0, where=logs > -np.inf) < 0.1:
                return theta
            weights = self.kinds.sizes.weights * np.isfinite(logs)
            design = np.concatenate([slopes, self.kinds.sizes.units], axis=1) * weights[:, None]
            normal = design.T @ design
            normal.flat[:: len(normal) + 1] += 1e-5
            step = dposv(normal, design.T @ np.where(weights > 0, weights * (targets - logs), 0))[1][:count]
            valid, expected = theta, logs + slopes @ step
            theta = self._inside(
                np.where(self.kinds.scale, theta * np.exp(step.clip(-80, 80)), theta + step.clip(-30, 30))
            )
            if self.kinds.sizes.are_powers and abs(step).max() < 80:
                return theta
        return valid

    def _located(self, theta: Floats) -> Floats | None:
        """The best locations, given the other parameters. A step from very far off is repeated."""
        block: Flags = self.kinds.location
        for _ in range(4):
            found = self.likelihood.evaluate(theta, 1)
            if not (found.value > -np.inf and np.isfinite(found.curvature).all()):
                return None
            curvature = found.curvature[block][:, block]
            scale = np.sqrt(curvature.diagonal()) + 1e-300
            step = (
                np.linalg.lstsq(curvature / scale / scale[:, None], found.score[block] / scale, rcond=1e-12)[
                    0
                ]
                / scale
            )
            theta = theta.copy()
            theta[block] += step
            theta = self._inside(theta)
            if step @ found.score[block] < 1e10:
                break
        return theta
