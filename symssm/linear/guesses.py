"""Start values in the data's own units, whatever the parameters are called and however they combine.

Draw a rate for each state. The data then say how large each coefficient should be, up to the units
of the hidden states, and least squares in logarithms finds parameters to match. By role:

- a "scale" moves by factors, and a "number", such as k in exp(k), moves by sums;
- a "location" only shifts means, so generalised least squares gives it;
- a "shape" sits inside a function of the inputs, and is only drawn.
"""

import functools
from collections.abc import Iterator, Mapping

import numpy as np
from scipy.linalg.lapack import dposv

from symssm.arrays import Flags, Floats, frozen
from symssm.inference.likelihood import Likelihood
from symssm.linear.pilots import sample
from symssm.linear.sizes import Sizes, coefficient_sizes
from symssm.linear.system import System
from symssm.linear.variogram import Variogram

ATTEMPTS = 400  # many draws of signs are unstable


def guesses(likelihood: Likelihood, system: System, known: Mapping[str, float]) -> Iterator[Floats]:
    guesser = _Guesser(likelihood, system, known)
    for attempt in range(ATTEMPTS):
        with np.errstate(all="ignore"):
            theta = guesser.draw(attempt)
        if theta is not None:
            yield theta


class _Guesser:
    def __init__(self, likelihood: Likelihood, system: System, known: Mapping[str, float]) -> None:
        self.likelihood, self.system, data = likelihood, system, likelihood.data
        names, roles = system.spec.names, np.array(system.module.ROLES, dtype=str)
        free = np.array([name not in known for name in names], dtype=bool)
        self.scale, self.number, self.location, self.shape = (
            free & (roles == role) for role in ("scale", "number", "location", "shape")
        )
        lower, upper = likelihood.lower, likelihood.upper
        margin = np.where(upper - lower < np.inf, 0.02 * (upper - lower), np.inf)
        self.lower = np.where(
            lower > -np.inf, lower + np.minimum(margin, 0.02 * abs(lower.clip(-1e300))), lower
        )
        self.upper = np.where(
            upper < np.inf, upper - np.minimum(margin, 0.02 * abs(upper.clip(max=1e300))), upper
        )
        self.free, self.known = free, np.array([known.get(name, 0.0) for name in names])
        data = sample(system, data, 1500) if len(data.values) > 3000 else data
        self.variogram = Variogram(data, system.integrates >= 0)
        self.inputs = data.inputs[
            np.linspace(0, len(data.inputs) - 1, 200 if system.spec.inputs else 1).astype(int)
        ]
        self.sizes: Sizes = coefficient_sizes(system.spec, tuple(self.location))
        self.signs = np.where((upper <= 0) | ((lower < 0) & (self.sizes.signs < 0)), -1.0, 1.0)
        self.unsigned = self.scale & (lower < 0) & (upper > 0) & (self.sizes.signs == 0)
        self.theta = self._inside(np.where(self.scale, self.signs, 1) * np.linspace(0.41, 0.67, len(names)))

    @functools.cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def draw(self, attempt: int) -> Floats | None:
        theta, spans = self.theta.copy(), self._spans(attempt)
        if attempt and self.unsigned.any():
            theta *= np.where(self.unsigned, self.random.choice([-1, 1], len(theta)), 1)
        if self.shape.any():
            size = np.exp(-self.random.choice(spans)) if attempt % 2 else 1.0
            theta[self.shape] = size * np.exp(self.random.normal(0, 0.5 * bool(attempt), self.shape.sum()))
        targets = self.sizes.targets(self.variogram, spans, self._channel_spreads(self._inside(theta)))
        if attempt > 2:
            targets += self.random.normal(0, 0.7, len(targets))
        theta = self._matched(self._inside(theta), targets)
        if not self._is_stable(theta):
            return None
        self.theta = theta
        return self._located(theta) if self.location.any() else theta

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
        return np.where(self.free, np.minimum(np.maximum(theta, self.lower), self.upper), self.known)

    def _matched(self, theta: Floats, targets: Floats) -> Floats:
        """Gauss-Newton steps towards coefficients of the target sizes. Products of powers need one."""
        valid, expected, count = theta, np.inf, len(theta)
        for _ in range(12):
            logs, slopes = self.sizes.measure(theta, self.inputs, self.scale, self.number)
            if np.isnan(logs).any():  # outside the model's domain
                theta = (theta + valid) / 2
                continue
            if abs(logs - expected).max(initial=0, where=logs > -np.inf) < 0.1:
                return theta
            weights = self.sizes.weights * np.isfinite(logs)
            design = np.concatenate([slopes, self.sizes.units], axis=1) * weights[:, None]
            normal = design.T @ design
            normal.flat[:: len(normal) + 1] += 1e-5
            step = dposv(normal, design.T @ np.where(weights > 0, weights * (targets - logs), 0))[1][:count]
            valid, expected = theta, logs + slopes @ step
            theta = self._inside(
                np.where(self.scale, theta * np.exp(step.clip(-80, 80)), theta + step.clip(-30, 30))
            )
        return valid

    def _is_stable(self, theta: Floats) -> bool:
        found, step = self.system.coefficients(theta, 0), np.exp(self.variogram.typical)
        return self.system.sampled(found, step)[1] is not None

    def _located(self, theta: Floats) -> Floats | None:
        """The best locations, given the other parameters. A step from very far off is repeated."""
        block: Flags = self.location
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
