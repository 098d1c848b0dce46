"""Start values from the data alone, in any units.

Hurst indices and scales come from the residuals' roughness and size, and parameters in which the
drift is linear from weighted regression. Only the others are drawn, near the data's own magnitudes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import fft

from symssm.arrays import Floats
from symssm.fractional.coefficients import Coefficients, fittable_module, hurst_parameters, hurst_values
from symssm.fractional.covariance import autocovariance
from symssm.fractional.jets import Jet
from symssm.fractional.magnitudes import magnitudes, roughness

if TYPE_CHECKING:
    from symssm.fractional.likelihood import FractionalLikelihood

_DRAWS = 24  # for each parameter that must be searched for
_LONGEST = 8192  # steps to regress on


def guesses(likelihood: FractionalLikelihood, known: Mapping[str, float]) -> Iterator[Floats]:
    if len(likelihood.steps) > _LONGEST:
        likelihood = likelihood.on(likelihood.steps.excerpts(_LONGEST // 8, 8))
    with np.errstate(all="ignore"):
        return iter(_Guesser(likelihood, known).ranked())


def trials(likelihood: FractionalLikelihood, known: Mapping[str, float]) -> Iterator[Floats]:
    """Varied values of the parameters, unfitted."""
    return itertools.islice(_Guesser(likelihood, known).draws(range(len(likelihood.free))), 100)


class _Guesser:
    def __init__(self, likelihood: FractionalLikelihood, known: Mapping[str, float]) -> None:
        self.likelihood, self.spec, self.steps = likelihood, likelihood.spec, likelihood.steps
        self.lower, self.upper, module = likelihood.lower, likelihood.upper, fittable_module(self.spec)
        self.known = {self.spec.names.index(name): value for name, value in known.items()}
        self.hursts = [None if i in self.known else i for i in hurst_parameters(self.spec)]
        taken, self.scalers = {*self.known, *self.hursts}, []
        for candidates in module.SCALERS:
            self.scalers.append(next((i for i in candidates if i not in taken), None))
            taken.add(self.scalers[-1])
        self.powers = {i: power for i, power in module.POWERS.items() if i not in taken}
        self.searched = [i for i in range(len(self.lower)) if i not in taken and i not in self.powers]
        self._size = fft.next_fast_len(len(self.steps), real=True)
        self._weights: dict[float, Floats] = {}

    def ranked(self) -> list[Floats]:
        """Fresh draws and then changes to one parameter of the best so far, the most promising first."""
        count = _DRAWS * min(len(self.searched), 4) or 1
        found = [self.settled(theta) for theta in itertools.islice(self.draws(self.searched), count)]
        for i in self.searched * (_DRAWS // 2) if len(self.searched) > 1 else []:
            theta = max(found, key=lambda each: each[0])[1].copy()
            theta[i] = self._drawn(i)
            found.append(self.settled(theta))
        return [theta for _, theta in sorted(found, key=lambda each: -each[0])]

    def draws(self, varied: Iterable[int]) -> Iterator[Floats]:
        theta = np.array([self._inside(i, 0.7 + 0.01 * i) for i in range(len(self.lower))])
        theta[list(self.known)] = list(self.known.values())
        while True:
            yield theta.copy()
            for i in sorted({*varied} - {*self.known}):
                theta[i] = self._drawn(i)

    def settled(self, theta: Floats) -> tuple[float, Floats]:
        """A draw with the other parameters fitted to it, and about its log-likelihood."""
        if Coefficients(self.spec, theta).shaping:  # scales can enter the shape, so bring them near first
            self._match_noise(theta, list((self.steps.after - self.steps.before).T))
        self._match_noise(theta, [chord.value for chord in self._geometry(theta)[0]])
        for _ in range(2):
            self._regress(theta)
            value = self._match_noise(theta, self._residuals(theta))
        value -= self._geometry(theta)[1].value
        return (value if math.isfinite(value) else -math.inf), theta

    def _geometry(self, theta: Floats) -> tuple[list[Jet], Jet]:
        return self.likelihood.geometry(Coefficients(self.spec, theta))

    def _residuals(self, theta: Floats) -> list[Floats]:
        drifts = Coefficients(self.spec, theta).at("drift", self.steps.before)
        return [
            c.value - g.value * self.steps.lengths
            for c, g in zip(self._geometry(theta)[0], drifts, strict=True)
        ]

    def _match_noise(self, theta: Floats, noises: list[Floats]) -> float:
        value = 0.0
        for j, (index, scaler) in enumerate(zip(self.hursts, self.scalers, strict=True)):
            if index is not None:
                theta[index] = self._inside(index, roughness(noises[j] / np.sqrt(self.steps.lengths)))
            hurst = hurst_values(self.spec, theta)[j]
            size = math.sqrt(np.mean(self._whitened(noises[j], hurst) ** 2))
            if scaler is not None and 0 < size < math.inf:
                self._match_scale(theta, j, scaler, size)
            scale = abs(Coefficients(self.spec, theta).scales()[j].value)
            value -= np.log(scale) + (size / scale) ** 2 / 2 + hurst * np.mean(np.log(self.steps.lengths))
            value += np.log(self._spectral_weights(hurst)).mean()
        return value * len(self.steps)

    def _match_scale(self, theta: Floats, noise: int, index: int, target: float) -> None:
        """Newton's method, with whichever does better of a power law and an exponential."""

        def miss(value: float) -> tuple[float, float, float]:
            theta[index] = self._inside(index, value)
            log = Coefficients(self.spec, theta, 1).scales()[noise].log()
            return np.nan_to_num(math.log(target) - log.value, nan=np.inf), log.first[index], theta[index]

        gap, slope, value = miss(theta[index])
        for _ in range(8):
            if not 1e-3 < abs(gap) < np.inf:
                break
            moves = (value * np.exp(gap / (slope * value)), value + gap / slope)
            gap, slope, value = min(map(miss, moves), key=lambda found: abs(found[0]))
        theta[index] = value

    def _regress(self, theta: Floats) -> None:
        """Gauss-Newton steps in the drift's linear powers. One that ends out of bounds is held."""
        moving = list(self.powers)
        while moving:
            trial = theta.copy()
            for _ in range(6):
                if self._improve(trial, moving) < 1:
                    break
            outside = [i for i in moving if not self.lower[i] < trial[i] < self.upper[i]]
            if not outside:
                theta[:] = trial
                return
            if np.isfinite(trial[outside[0]]):
                theta[outside[0]] = self._inside(outside[0], trial[outside[0]])
            moving.remove(outside[0])

    def _improve(self, theta: Floats, moving: list[int]) -> float:
        """One step, and the fall in the sum of squares that it promised, in units of their mean."""
        at, blocks = Coefficients(self.spec, theta, 1), []
        parts = self._residuals(theta), at.at("drift", self.steps.before), at.hursts(), at.scales()
        for residual, drift, hurst, scale in zip(*parts, strict=True):
            columns = [drift.first.get(i, 0 * residual) * self.steps.lengths for i in moving]
            blocks.append(self._whitened(np.array([*columns, residual]), hurst.value) / scale.value)
        table = np.hstack(blocks)
        sizes = np.sqrt((table * table).sum(axis=1))
        if not np.isfinite(sizes).all() or sizes[-1] == 0:
            return 0.0
        sizes[sizes == 0] = 1
        table /= sizes[:, None]
        step = np.linalg.lstsq(table[:-1].T, table[-1], rcond=1e-13)[0]
        for i, change in zip(moving, step * sizes[-1] / sizes[:-1], strict=True):
            theta[i] = _moved(theta[i], change, self.powers[i])
        return float(np.sum((step @ table[:-1]) ** 2)) * table.shape[1]

    def _whitened(self, values: Floats, hurst: float) -> Floats:
        values = values / self.steps.lengths**hurst
        if hurst == 0.5:
            return values
        spectrum = fft.rfft(values, self._size) * self._spectral_weights(hurst)
        return fft.irfft(spectrum, self._size)[..., : len(self.steps)]

    def _spectral_weights(self, hurst: float) -> Floats:
        """From the circulant nearest to the noise's covariance."""
        if hurst not in self._weights:
            tapered = autocovariance(self._size, hurst) * (1 - np.arange(self._size) / self._size)
            self._weights[hurst] = (2 * fft.rfft(tapered).real - 1) ** -0.5
        return self._weights[hurst]

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def _drawn(self, i: int) -> float:
        rng = self._rng
        if math.isfinite(self.lower[i] + self.upper[i]) and rng.random() < 0.7:
            return rng.uniform(self.lower[i], self.upper[i])
        centre, spread = self._magnitudes[rng.integers(len(self._magnitudes))]
        return self._inside(i, centre * math.exp(spread * rng.standard_normal()) * rng.choice([1, 1, 1, -1]))

    @cached_property
    def _magnitudes(self) -> list[tuple[float, float]]:
        return magnitudes(self.spec, self.likelihood.all_steps)

    def _inside(self, i: int, value: float) -> float:
        """The value, or its mirror image in the bound that it passed, or else the middle of the range."""
        lower, upper = self.lower[i], self.upper[i]
        candidates = value, 2 * lower - value, 2 * upper - value, (lower + upper) / 2, lower + 1, upper - 1
        return float(next((x for x in candidates if lower < x < upper), lower))


def _moved(value: float, change: float, power: int) -> float:
    """value + change to first order, with the step taken in value^power. A square stays positive."""
    if power == 1:
        return value + change
    ratio = 1 + power * change / value
    return value * np.sign(ratio) ** (power % 2) * abs(ratio) ** (1 / power)
