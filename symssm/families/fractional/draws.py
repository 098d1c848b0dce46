"""Values for a parameter whose role is unknown, near the data's own magnitudes."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np

from symssm.families.fractional.coefficients import fittable_module, places
from symssm.families.fractional.steps import Steps
from symssm.likelihood import Likelihood
from symssm.support.arrays import Floats


class Draws:
    """The same data give the same draws."""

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


def roughness(increments: Floats) -> float:
    """A Hurst index, from how the second differences of the path grow when their lag doubles."""
    pairs = increments[1:] + increments[:-1]
    near, far = np.diff(increments), pairs[2:] - pairs[:-2]
    if len(far) < 8 or not 0 < near @ near < math.inf or far @ far == 0:
        return 0.5
    return round(min(max(math.log2(far @ far / (near @ near)) / 2, 0.05), 0.95), 2)


def inside(value: float, lower: float, upper: float) -> float:
    """The value, or its mirror image in the bound that it passed, or else the middle of the range."""
    candidates = value, 2 * lower - value, 2 * upper - value, (lower + upper) / 2, lower + 1, upper - 1
    return float(next((x for x in candidates if lower < x < upper), lower))
