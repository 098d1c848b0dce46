"""Paths of a fractional model, by Strang splitting on a finer grid.

The drift acts only at points where the noise is exact, so the order is H + 1/2 however rough the
noise. The noise is shaped for the drift's typical rate of decay, so a linear drift is exact.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symssm import cache
from symssm.arrays import Floats
from symssm.errors import DataError, ModelError
from symssm.fractional.coefficients import Coefficients, hurst_values
from symssm.fractional.covariance import brownian_sd
from symssm.fractional.noise import stationary_noise
from symssm.fractional.steps import Steps, declared_start, input_ends
from symssm.spec.description import Spec

_ERROR = 1e-3  # aimed at, relative to the noise's variance
_MOST_PARTS = 256  # of one step
_MOST_POINTS = 2**23  # on the finer grid, if it is finer at all
_MOST_UNEVEN = 4096  # points, since fractional noise at uneven times needs a dense covariance


@dataclass(frozen=True)
class Course:
    """A model at one theta, from a start over given steps."""

    spec: Spec
    theta: Floats
    start: Floats
    lengths: Floats
    ends: Floats  # the inputs at both ends of each step

    @staticmethod
    def over(spec: Spec, theta: Floats, steps: Steps, run: slice = slice(None)) -> "Course":
        """The course of a run of the data's own steps."""
        size, before = len(spec.states), steps.before[run]
        ends = np.stack([before[:, size:], steps.after[run, size:]], axis=1)
        return Course(spec, theta, before[0, :size], np.broadcast_to(steps.lengths, len(steps))[run], ends)

    def path(self, kicks: Floats | None = None) -> Floats:
        """The states under noise that moves by kicks[step, part, noise]. NaN once they leave the domain."""
        out = np.empty((len(self.lengths) + 1, len(self.start)))
        out[0] = self.start
        self._integrate(kicks, out[:-1], out[1:])
        return out

    def flows(self, starts: Floats) -> Floats:
        """Where each step would end without noise, from a start of its own."""
        out = np.empty(starts.shape)
        self._integrate(None, starts.copy(), out)
        return out

    def grid(self) -> tuple[int, Floats]:
        """Into how many parts to cut each step, and the rate of decay for which to shape each noise."""
        rates, limit = np.zeros(len(self.spec.noises)), self.most_parts
        if cache.module(self.spec).OBSTACLE:
            return limit, rates
        slopes, step = self._slopes(), float(np.quantile(self.lengths, 0.9))
        if not self._dense:
            rates = -np.median(slopes, axis=2).diagonal()
        departure = np.quantile(np.linalg.norm(slopes + np.diag(rates)[..., None], axis=(0, 1)), 0.95)
        wanted = departure * step / _ERROR ** (1 / (1 + 2 * min(hurst_values(self.spec, self.theta))))
        needed = abs(rates).max() * self.lengths.max() / 2
        if needed > 1 and needed * len(self.lengths) > 4 * _MOST_POINTS:
            raise ModelError(
                f"The drift acts at a rate of {abs(rates).max():g}, which is too fast to simulate over so "
                "long a time. Shorten the simulation, or slow the drift."
            )
        return max(1, math.ceil(needed), min(math.ceil(wanted), limit)), rates

    def kicks(self, parts: int, rates: Floats, rng: np.random.Generator) -> Floats:
        lengths = np.repeat(self.lengths / parts, parts)
        noises = np.empty((len(lengths), len(rates)))
        for j, (hurst, rate) in enumerate(zip(hurst_values(self.spec, self.theta), rates, strict=True)):
            decay = rate * (lengths[0] if self._even else lengths)
            if hurst == 0.5:
                noise = rng.standard_normal(len(lengths)) * brownian_sd(lengths, decay)
            elif self._even:
                noise = stationary_noise(len(lengths), hurst, lengths[0], 1, rng, decay)[0]
            else:
                noise = _uneven_noise(lengths, hurst, rng)
            noises[:, j] = noise * kick_factor(decay)
        return noises.reshape(len(self.lengths), parts, len(rates))

    def antithetic_paths(self, pairs: int) -> Iterator[Floats]:
        """Paths for averaging over, the same every time. Those that leave the domain are left out."""
        rng, grid = np.random.default_rng(0), self.grid()
        draws = (self.kicks(*grid, rng) for _ in range(pairs))
        paths = (self.path(sign * kicks) for kicks in draws for sign in (1, -1))
        return (path for path in paths if np.isfinite(path[-1]).all())

    @property
    def most_parts(self) -> int:
        return max(1, min(_MOST_PARTS, (_MOST_UNEVEN if self._dense else _MOST_POINTS) // len(self.lengths)))

    @property
    def _even(self) -> bool:
        return bool(np.ptp(self.lengths) <= 1e-6 * self.lengths[0])

    @property
    def _dense(self) -> bool:
        return not self._even and set(hurst_values(self.spec, self.theta)) != {0.5}

    def _integrate(self, kicks: Floats | None, starts: Floats, out: Floats) -> None:
        size, noises = len(self.start), len(self.spec.noises)
        kicks = np.zeros((len(out), 1, noises)) if kicks is None else kicks
        work, stages = np.zeros((3, size + self.ends.shape[2] + noises)), np.empty((7, size))
        given = (np.require(x, float, ["C", "W"]) for x in (self.theta, self.lengths, kicks, self.ends))
        out[cache.module(self.spec).integrate(*given, starts, out, work, stages) :] = np.nan

    def _slopes(self) -> Floats:
        """The drift's Jacobian along a rough trial path, as (state, state, point)."""
        at, n = Coefficients(self.spec, self.theta), min(len(self.lengths), 1024 if self._dense else 2**16)
        trial = Course(self.spec, self.theta, self.start, self.lengths[:n], self.ends[:n])
        states = self.start[None]
        if not at.module.AFFINE:
            parts = 1 if self._dense else -(-256 // n)
            states = trial.path(trial.kicks(parts, np.zeros(len(self.start)), np.random.default_rng(0)))
        inputs = np.vstack([trial.ends[:, 0], trial.ends[-1:, 1]])[: len(states)]
        slopes = at.balanced_slopes(np.hstack([states, inputs]), float(self.lengths.mean()))
        finite = np.isfinite(slopes).all(axis=(0, 1))
        return slopes[:, :, finite] if finite.any() else np.zeros_like(slopes)


def simulate(
    spec: Spec,
    theta: Floats,
    times: Floats,
    step: float | None,
    x0: Floats | None,
    inputs: Floats,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    course = planned(spec, theta, times, step, x0, inputs)
    path = course.path(course.kicks(*course.grid(), rng)) if len(times) > 1 else course.start[None]
    require_finite(spec, path, times)
    return {state.name: column for state, column in zip(spec.states, path.T, strict=True)}


def planned(
    spec: Spec, theta: Floats, times: Floats, step: float | None, x0: Floats | None, inputs: Floats
) -> Course:
    """A state starts at x0, or else at its declared start, or else at 0."""
    if not all(0 < hurst < 1 for hurst in hurst_values(spec, theta)):
        raise ModelError("A Hurst index must lie strictly between 0 and 1.")
    start = np.full(len(spec.states), np.nan) if x0 is None else x0.copy()
    for i in np.flatnonzero(np.isnan(start)):
        start[i] = declared_start(spec, spec.states[i].name, dict(zip(spec.names, theta, strict=True)))
    lengths = np.diff(times) if step is None else np.full(len(times) - 1, step)
    return Course(spec, theta, start, lengths, input_ends(spec, inputs[:-1], inputs[1:]))


def require_finite(spec: Spec, path: Floats, times: Floats) -> None:
    if not np.isfinite(path[-1]).all():
        last = max(int(np.isfinite(path).all(axis=1).sum()) - 1, 0)
        values = ", ".join(f"{state.name} = {x:g}" for state, x in zip(spec.states, path[last], strict=True))
        raise ModelError(
            f"The path explodes or leaves the model's domain after t = {times[last]:g}, where {values}. "
            "Check x0, and that these parameters keep the state where the equations are defined."
        )


def kick_factor(decay: Floats | float) -> Floats:
    """From a step's noise to the kick at its middle that has the same effect."""
    half = np.where(decay == 0, 1e-20, decay / 2)
    return np.sinh(half) / half


def _uneven_noise(lengths: Floats, hurst: float, rng: np.random.Generator) -> Floats:
    if len(lengths) > _MOST_UNEVEN:
        raise DataError(
            f"Fractional noise can be simulated over at most {_MOST_UNEVEN:,} uneven steps. Give n= and dt=."
        )
    moving, noise = lengths > 0, np.zeros(len(lengths))
    times = np.r_[0, np.cumsum(lengths[moving])]
    covariance = -np.diff(np.diff(abs(times - times[:, None]) ** (2 * hurst), axis=0), axis=1) / 2
    noise[moving] = np.linalg.cholesky(covariance) @ rng.standard_normal(len(covariance))
    return noise
