"""Paths of a fractional model, by Strang splitting on a finer grid.

The drift acts only at points where the noise is exact, so the order is H + 1/2 however rough the
noise. The noise is shaped for the drift's typical rate of decay, so a linear drift is exact.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symssm import cache
from symssm.data.times import input_ends
from symssm.families.fractional.coefficients import Coefficients, hurst_values
from symssm.families.fractional.density import Independent
from symssm.families.fractional.noise import stationary_noise
from symssm.families.fractional.semiseparable import Timeline
from symssm.families.fractional.square_root import square_root_law
from symssm.families.fractional.steps import Steps, declared_start, ranges
from symssm.spec.description import Spec
from symssm.support import threads
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import ModelError

_ERROR = 1e-3  # aimed at, relative to the noise's variance
_MOST_PARTS = 256  # of one step
_MOST_POINTS = 2**23  # on the finer grid, if it is finer at all
_BLOCK = 2**16  # points to follow between two chances for an interrupt
_AT_REST = 1e-9  # two paths this close, as a share of their size, have found the same equilibrium


@dataclass(frozen=True)
class Simulator:
    """A model at one theta, over given steps."""

    spec: Spec
    theta: Floats
    starts: Floats  # a row for the first step, and for any later one that does not go on from the last
    lengths: Floats
    ends: Floats  # the inputs at both ends of each step

    @staticmethod
    def over(spec: Spec, theta: Floats, steps: Steps, starts: Floats) -> "Simulator":
        """Over the data's own steps."""
        size = len(spec.states)
        ends = np.stack([steps.before[:, size:], steps.after[:, size:]], axis=1)
        return Simulator(spec, theta, starts, np.broadcast_to(steps.lengths, len(steps)), ends)

    def follow(self, increments: Floats, together: bool = False) -> Floats:
        """The states at each step's end, given increments[path, step, part, noise]. NaN if lost."""
        out = np.empty((len(increments), len(self.lengths), len(self.spec.states)))
        theta, lengths, ends, starts, increments = (
            np.require(x, float, ["C", "W"])
            for x in (self.theta, self.lengths, self.ends, self.starts, increments)
        )
        steps = max(1, _BLOCK // increments.shape[2])
        paths, integrate = max(1, steps // max(len(lengths), 1)), cache.module(self.spec).integrate
        for path, row in itertools.product(range(0, len(out), paths), range(0, len(lengths), steps)):
            threads.stop_if_abandoned()
            some, rows = slice(path, path + paths), slice(row, row + steps)
            begin = starts[rows]
            if row and not (len(begin) and begin[0, 0] == begin[0, 0]):  # then a block holds one path
                begin = np.vstack([out[path, row - 1], begin[1:]])
            integrate(
                theta, lengths[rows], ends[rows], begin, increments[some, rows], together, out[some, rows]
            )
        return out

    def cut(self, longest: float | None = None) -> tuple["Simulator", Integers]:
        """With each step in equal pieces no longer than this, and the last piece of each step.

        By default that is a usual step, so a grid with gaps becomes even.
        """
        longest = longest or max(float(np.median(self.lengths)), self.lengths.mean() / 4) or 1.0
        counts = np.maximum(np.ceil(self.lengths / longest - 1e-6), 1).astype(int)
        lasts = counts.cumsum() - 1
        if counts.max() == 1:
            return self, lasts
        step = np.arange(len(counts)).repeat(counts)
        shares = (ranges(0 * counts, counts)[:, None] + [0, 1]) / counts[step, None]
        ends = self.ends[step, :1] + shares[..., None] * np.diff(self.ends, axis=1)[step]
        firsts = (lasts - counts + 1)[: len(self.starts)]
        starts = np.full((firsts[-1] + 1, self.starts.shape[1]), np.nan)
        starts[firsts] = self.starts
        return replace(self, starts=starts, lengths=(self.lengths / counts)[step], ends=ends), lasts

    def noiseless(self) -> Floats:
        return self.follow(np.zeros((1, len(self.lengths), 1, len(self.spec.noises))))[0]

    def sample(self, rng: np.random.Generator, paths: int = 1, antithetic: bool = False) -> Floats:
        """Random paths, as (path, step, state). With `antithetic` an even number, in mirrored pairs."""
        law = square_root_law(self.spec, self.theta)
        if law and law.inflow > 0 and self.starts[0, 0] >= 0:
            return law.sample(self.starts[0, 0], self.lengths, paths, rng)[..., None]
        if self.even:
            return self._sample(rng, paths, antithetic)
        pieces, lasts = self.cut()
        return pieces._sample(rng, paths, antithetic)[:, lasts]

    def _sample(self, rng: np.random.Generator, paths: int, antithetic: bool) -> Floats:
        parts, rates = self._grid
        batch, found = max(1, 2**20 // (parts * len(self.lengths))), []
        for count in np.diff([*range(0, paths // (1 + antithetic), batch), paths // (1 + antithetic)]):
            increments = self.increments(count, parts, rates, rng)
            found += (
                [self.follow(increments), self.follow(-increments)]
                if antithetic
                else [self.follow(increments)]
            )
        return np.concatenate(found)

    def increments(self, paths: int, parts: int, rates: Floats, rng: np.random.Generator) -> Floats:
        """The noise in each part, as the increment at its middle with the same effect at these rates."""
        count, step = len(self.lengths) * parts, self.lengths[0] / parts
        lengths = step if self.even else np.repeat(self.lengths / parts, parts)
        increments = np.empty((paths, count, len(rates)))
        for j, (hurst, rate) in enumerate(zip(hurst_values(self.spec, self.theta), rates, strict=True)):
            if hurst == 0.5:
                noise = rng.standard_normal((paths, count)) * Independent(lengths, count, rate).spreads()
            elif self.even:
                noise = stationary_noise(count, hurst, step, paths, rng, rate * step)
            else:
                noise = _uneven_noise(lengths, hurst, rate, paths, rng)
            half = np.where(rate * lengths == 0, 1e-20, rate * lengths / 2)
            np.multiply(noise, np.sinh(half) / half, out=increments[..., j])
        return increments.reshape(paths, len(self.lengths), parts, len(rates))

    @cached_property
    def _grid(self) -> tuple[int, Floats]:
        """Into how many parts to cut each step, and the rate of decay for which to shape each noise."""
        rates, limit = (
            np.zeros(len(self.spec.noises)),
            max(1, min(_MOST_PARTS, _MOST_POINTS // len(self.lengths))),
        )
        if cache.module(self.spec).OBSTACLE:
            return limit, rates
        slopes, step = self._slopes(), _quantile(self.lengths[:: 1 + len(self.lengths) // 4096], 0.9)
        rates = -_quantile(slopes.diagonal(), 0.5)
        departure = _quantile(np.linalg.norm(slopes + np.diag(rates)[..., None], axis=(0, 1)), 0.95)
        wanted = departure * step / _ERROR ** (1 / (1 + 2 * min(hurst_values(self.spec, self.theta))))
        needed = abs(rates).max() * self.lengths.max() / 2
        if needed > 1 and needed * len(self.lengths) > 4 * _MOST_POINTS:
            raise ModelError(
                f"The drift acts at a rate of {abs(rates).max():g}, which is too fast to simulate over so "
                "long a time. Shorten the simulation, or slow the drift."
            )
        return max(1, math.ceil(needed), min(math.ceil(wanted), limit)), rates

    @cached_property
    def even(self) -> bool:
        return bool(np.ptp(self.lengths) <= 1e-6 * self.lengths[0])

    def _slopes(self) -> Floats:
        """The drift's Jacobian along a rough trial path, as (state, state, point)."""
        at, n = Coefficients(self.spec, self.theta), min(len(self.lengths), 2**16)
        trial = Simulator(self.spec, self.theta, self.starts, self.lengths[:n], self.ends[:n])
        points = np.hstack([self.starts[:1], self.ends[:1, 0]])
        if not at.module.AFFINE:
            parts = -(-256 // n)
            increments = trial.increments(1, parts, np.zeros(len(self.spec.noises)), np.random.default_rng(0))
            points = np.vstack([points, np.hstack([trial.follow(increments)[0], trial.ends[:, 1]])])
        slopes = at.balanced_slopes(points, float(trial.lengths.mean()))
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
    simulator = planned(spec, theta, times, step, x0, inputs)
    path = np.vstack([simulator.starts, simulator.sample(rng)[0]]) if len(times) > 1 else simulator.starts
    require_finite(spec, path, times)
    return {state.name: column for state, column in zip(spec.states, path.T, strict=True)}


def planned(
    spec: Spec, theta: Floats, times: Floats, step: float | None, x0: Floats | None, inputs: Floats
) -> Simulator:
    """A state starts at x0, else at its declared start, else at rest under the first inputs, else at 0."""
    if not all(0 < hurst < 1 for hurst in hurst_values(spec, theta)):
        raise ModelError("A Hurst index must lie strictly between 0 and 1.")
    start = np.full(len(spec.states), np.nan) if x0 is None else x0.copy()
    loose = np.isnan(start) & ~np.isin(
        [state.name for state in spec.states], [each.state for each in spec.starts]
    )
    for i in np.flatnonzero(np.isnan(start)):
        start[i] = declared_start(
            spec, spec.states[i].name, dict(zip(spec.names, theta, strict=True)), inputs[0]
        )
    if spec.inputs and loose.any():
        start = _at_rest(
            spec, theta, start, loose, inputs[0], step or float(np.ptp(times)) / len(times) or 1.0
        )
    lengths = np.diff(times) if step is None else np.full(len(times) - 1, step)
    return Simulator(spec, theta, start[None], lengths, input_ends(spec, inputs[:-1], inputs[1:]))


def _at_rest(spec: Spec, theta: Floats, start: Floats, loose: Flags, inputs: Floats, step: float) -> Floats:
    """The start, with each loose state at its stable equilibrium under constant inputs, if it has one.

    That is where noiseless paths from two arbitrary places, followed for ever longer, meet and stay.
    """
    ends, still = np.array([[inputs, inputs]]), np.zeros((1, 1, 1, len(spec.noises)))
    points, rest, waiting = (
        [np.where(loose, place, start) for place in (0.3, 0.7)],
        start.copy(),
        loose.copy(),
    )
    for length in step * 4.0 ** np.arange(-3, 25):
        before = points[0]
        points = [
            Simulator(spec, theta, x[None], np.array([length]), ends).follow(still)[0, 0] for x in points
        ]
        apart = abs(points[0] - [points[1], before]).max(axis=0)
        met = waiting & (apart <= _AT_REST * abs(points[0]) + 1e-30)  # the least is for an equilibrium at 0
        rest[met], waiting = points[0][met], waiting & ~met
        if not (waiting.any() and np.isfinite(points).all()):
            break
    return rest


def require_finite(spec: Spec, path: Floats, times: Floats) -> None:
    if not np.isfinite(path[-1]).all():
        last = max(int(np.isfinite(path).all(axis=1).sum()) - 1, 0)
        values = ", ".join(f"{state.name} = {x:g}" for state, x in zip(spec.states, path[last], strict=True))
        raise ModelError(
            f"The path explodes or leaves the model's domain after t = {times[last]:g}, where {values}, or "
            "else its drift is too fast to follow over the next step. Check x0 and the times, and that these "
            "parameters keep the state where the equations are defined."
        )


def _quantile(values: Floats, share: float) -> Floats:
    """Along the first axis, without interpolation, which takes numpy ten times as long."""
    rank = int(share * len(values))
    return np.partition(values, rank, axis=0)[rank]


def _uneven_noise(lengths: Floats, hurst: float, rate: float, paths: int, rng: np.random.Generator) -> Floats:
    moving, noise = lengths > 0, np.zeros((paths, len(lengths)))
    normals = rng.standard_normal((paths, moving.sum()))
    noise[:, moving] = Timeline.drawn(lengths[moving]).deviations(hurst, rate, normals)
    return noise
