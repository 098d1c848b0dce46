"""Fits to a draw of the parameters those that need no search.

Hurst indices and scales come from the residuals' roughness and size, and parameters in which the
drift is linear from weighted regression.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from symssm.families.fractional.coefficients import fittable_module, hurst_parameters, hurst_values, places
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.support.arrays import Floats

_LOST = 1e-12  # a share of the residuals' squares so small that rounding may account for it


class Settler:
    """Sorts the parameters that are not given into those of the noise, `powers`, and the `unsettled`."""

    def __init__(self, likelihood: FractionalLikelihood, given: Collection[str]) -> None:
        self.likelihood, self.spec, self.steps = likelihood, likelihood.spec, likelihood.steps
        module = fittable_module(self.spec)
        known = places(module, given)
        self._hursts = [None if i in known else i for i in hurst_parameters(self.spec)]
        taken, self._scalers = {*known, *self._hursts}, []
        for names in module.IN_SCALE:
            self._scalers.append(next((i for i in places(module, names) if i not in taken), None))
            taken.add(self._scalers[-1])
        powers = zip(places(module, module.POWERS), module.POWERS.values(), strict=True)
        self.powers = {i: power for i, power in powers if i not in taken}
        self.unsettled = [i for i in range(len(self.spec.names)) if i not in taken and i not in self.powers]
        self.of_noise = [i for i in (*self._hursts, *self._scalers) if i is not None]
        self.strays: list[bool] = []  # for each regression on a product, whether it went astray
        crossed = (names for rows in module.ROWS["drift"].values() for names in rows if len(set(names)) == 2)
        self._separable = not any(set(places(module, names)) <= self.powers.keys() for names in crossed)

    def settle(self, theta: Floats) -> float:
        """Fit them in place, and return about the log-likelihood."""
        if fittable_module(self.spec).IN_SHAPE:  # scales can enter the shape, so bring them near first
            self._match_noise(theta, (self.steps.after - self.steps.before).T, True)
        self._match_noise(theta, self.chords(theta), True)
        self.regress(theta)
        self._match_noise(theta, self.residuals(theta), True)
        return self._finish(theta)

    def refit(self, theta: Floats) -> float:
        """The same, for all but the Hurst indices, from scales that suit another draw."""
        if fittable_module(self.spec).IN_SHAPE:
            self._match_noise(theta, self.chords(theta), False)
        return self._finish(theta)

    def _finish(self, theta: Floats) -> float:
        self.regress(theta)
        value = self._match_noise(theta, self.residuals(theta), False)
        value -= self.likelihood.geometry(self.likelihood.at(theta))[1][0, 0]
        return value if math.isfinite(value) and not self._cancels(theta) else -math.inf

    def _cancels(self, theta: Floats) -> bool:
        """Whether the drift is a difference of terms so large that rounding shapes it."""
        drifts = self.likelihood.at(theta, 1).at("drift", self.steps.before[:8])
        terms = np.array([abs(theta) @ abs(g.slopes(range(len(theta)))).mean(axis=1) for g in drifts])
        return bool((terms * np.mean(self.steps.lengths) > 1e12 * abs(self.chords(theta)).mean(axis=1)).any())

    def chords(self, theta: Floats) -> Floats:
        return np.array([chord.value for chord in self.likelihood.geometry(self.likelihood.at(theta))[0]])

    def residuals(self, theta: Floats) -> Floats:
        drifts = self.likelihood.at(theta).values("drift", self.steps.before)
        return self.chords(theta) - drifts * self.steps.lengths

    def solve(self, theta: Floats, index: int, kernel: str, entry: int, target: float) -> None:
        """Move one parameter until an entry of a kernel has a given size.

        It is Newton's method, with whichever does better of a power law and an exponential.
        """

        def miss(value: float) -> tuple[float, float, float]:
            theta[index] = self.inside(index, value)
            found = self.likelihood.at(theta, 1).at(kernel)[entry]
            gap = np.log(target / abs(found.value[0]))
            return gap if gap == gap else math.inf, found.slopes([index])[0, 0] / found.value[0], theta[index]

        gap, slope, value = miss(theta[index])
        for _ in range(12):
            if not 1e-9 < abs(gap) < np.inf:
                break
            by_power = miss(value * np.exp(gap / (slope * value)))
            moves = [by_power] if abs(by_power[0]) < 1e-9 else [by_power, miss(value + gap / slope)]
            gap, slope, value = min(moves, key=lambda found: abs(found[0]))
        theta[index] = value

    def inside(self, index: int, value: float) -> float:
        return inside(value, self.likelihood.lower[index], self.likelihood.upper[index])

    def _match_noise(self, theta: Floats, noises: Floats, with_hurst: bool) -> float:
        """Fit the scales to these noises, and return their log-density."""
        value = 0.0
        for j, (index, scaler) in enumerate(zip(self._hursts, self._scalers, strict=True)):
            if index is not None and with_hurst:
                theta[index] = self.inside(index, roughness(noises[j] / np.sqrt(self.steps.lengths)))
            hurst = hurst_values(self.spec, theta)[j]
            white = self.likelihood.whitened(j, noises[j], hurst)
            size = math.sqrt(white @ white / len(white))
            if scaler is not None and 0 < size < math.inf:
                self.solve(theta, scaler, "scale", j, size)
            scale = abs(self.likelihood.at(theta).scales()[j])
            value -= len(white) * (np.log(scale) + (size / scale) ** 2 / 2)
            for span, covariance, step in self.likelihood.parts(j, hurst):
                value -= covariance.log_determinant(False, False)[0, 0] / 2
                value -= len(white[span]) * hurst * math.log(step)
        return value

    def regress(self, theta: Floats) -> None:
        """Gauss-Newton steps in the drift's linear powers. One that ends out of bounds is held."""
        moving, lower, upper = list(self.powers), self.likelihood.lower, self.likelihood.upper
        while moving:
            trial = theta.copy()
            converged = any(self._improve(trial, moving) for _ in range(6))
            outside = [i for i in moving if not lower[i] < trial[i] < upper[i]]
            if len(moving) == len(self.powers) and not self._separable:
                self.strays.append(bool(outside) or not converged)
            if not outside:
                theta[:] = trial
                return
            if np.isfinite(trial[outside[0]]):
                theta[outside[0]] = self.inside(outside[0], trial[outside[0]])
            moving.remove(outside[0])

    def _improve(self, theta: Floats, moving: list[int]) -> bool:
        """Take one step, and say whether another would be of no use.

        A linear regression needs only one, unless it began so far off that rounding spoils its result.
        """
        at, blocks = self.likelihood.at(theta, 1), []
        parts = self.chords(theta), at.at("drift", self.steps.before), at.hursts(), at.scales()
        for j, (chord, drift, hurst, scale) in enumerate(zip(*parts, strict=True)):
            own = [k for k, i in enumerate(moving) if i + 1 in drift.variables]
            rows = np.vstack([drift.slopes(moving[k] for k in own), drift.value]) * self.steps.lengths
            rows[-1] = chord - rows[-1]
            root = np.transpose(np.linalg.qr(self.likelihood.whitened(j, rows, hurst).T / scale, "r"))
            blocks.append(np.zeros((len(moving) + 1, root.shape[1])))
            blocks[-1][[*own, -1]] = root
        table = np.hstack(blocks)
        sizes = np.sqrt((table * table).sum(axis=1))
        if not np.isfinite(sizes).all() or sizes[-1] == 0:
            return True
        sizes[sizes == 0] = 1
        table /= sizes[:, None]
        step = np.linalg.lstsq(table[:-1].T, table[-1], rcond=1e-13)[0]
        for i, change in zip(moving, step * sizes[-1] / sizes[:-1], strict=True):
            theta[i] = _moved(theta[i], change, self.powers[i])
        if self._separable and np.sum((table[-1] - step @ table[:-1]) ** 2) > _LOST:
            return True
        return bool(np.sum((step @ table[:-1]) ** 2) * self.likelihood.nobs < 1)


def _moved(value: float, change: float, power: int) -> float:
    """value + change to first order, with the step taken in value^power. A square stays positive."""
    if power == 1:
        return value + change
    ratio = 1 + power * change / value
    return value * np.sign(ratio) ** (power % 2) * abs(ratio) ** (1 / power)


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
