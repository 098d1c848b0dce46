"""The states' law after a row, given the series up to that row.

The past enters through its noise, which the steps' residuals reveal. A linear model's moments are then exact.
A nonlinear model's are averages over seeded paths.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from symssm.data.times import Times, input_ends
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.semiseparable import BRANCH, DRAWN, SEEN, Timeline
from symssm.families.fractional.simulation import Simulator
from symssm.families.fractional.square_root import square_root_law
from symssm.families.fractional.steps import ranges
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import DataError, ModelError

BATCH = 2**22  # values of paths that are held at once
_PAIRS, _WORK = (50, 2000), 10**7  # the least and most antithetic pairs, and the steps that they may take
_MOST_PIECES = 5000  # into which a stretch without rows is cut
_MARGIN, _LONG = 30, 10**4  # of the comb: a forecast can afford more digits than a search, up to these steps
_INSTANT = 1e-9  # the length, in usual steps, given to the step between two rows at one time
_LOST = 0.01  # the share of the paths that may explode


@dataclass(frozen=True)
class Grid:
    """The data's rows and the wanted times, merged into points by series and time."""

    times: Floats
    series: Integers
    inputs: Floats
    levels: Floats  # NaN where a state is not seen
    rows: Integers  # the point of each row
    wanted: Integers  # and of each wanted time, or again of each row

    @staticmethod
    def of(likelihood: FractionalLikelihood, wanted: Times | None) -> Grid:
        spec, data, rows = likelihood.spec, likelihood.data, np.arange(len(likelihood.levels))
        if wanted is None:
            return Grid(data.times, data.series, data.inputs, likelihood.levels, rows, rows)
        new = wanted.rows < 0
        times, series, after = wanted.times[new], wanted.series[new], wanted.after[new]
        if (after == data.edges[series]).any():
            raise DataError("This model is conditioned on its first row, so it has no states before that.")
        inputs, inner = wanted.inputs[new], np.flatnonzero(~wanted.beyond(data)[new])
        early, late = after[inner] - 1, after[inner]
        ends = input_ends(spec, data.inputs[early], data.inputs[late], any(data.increments))
        shares = (times[inner] - data.times[early]) / (data.times[late] - data.times[early])
        inputs[inner] = ends[:, 0] + shares[:, None] * (ends[:, 1] - ends[:, 0])
        rows = rows + after.searchsorted(rows, "right")
        points = rows[wanted.rows]
        points[new] = after + np.arange(len(after))
        pairs = (data.times, times), (data.series, series), (data.inputs, inputs), (likelihood.levels, np.nan)
        merged: list[Any] = [np.insert(old, after, more, axis=0) for old, more in pairs]
        return Grid(merged[0], merged[1], merged[2], merged[3], rows, points)

    @cached_property
    def complete(self) -> Integers:
        return np.flatnonzero(~np.isnan(self.levels).any(axis=1))

    @cached_property
    def anchors(self) -> Integers:
        """For each point, the latest complete one up to it in its series, or -1."""
        latest = np.append(-1, self.complete)[self.complete.searchsorted(np.arange(len(self.times)), "right")]
        return np.where(self.series[latest] == self.series, latest, -1)

    @cached_property
    def closed(self) -> Flags:
        """Which points have a complete one at or after them in their series."""
        following = self.complete.searchsorted(np.arange(len(self.times)))
        return np.append(self.series[self.complete], -1)[following] == self.series

    def simulator(
        self, likelihood: FractionalLikelihood, theta: Floats, begins: Integers, fresh: Flags
    ) -> Simulator:
        """Over the steps from these points to the next. The `fresh` ones start from the data."""
        spec, inputs, usual = likelihood.spec, self.inputs, np.median(likelihood.steps.lengths)
        ends = input_ends(spec, inputs[begins], inputs[begins + 1], any(likelihood.data.increments))
        lengths = np.maximum(self.times[begins + 1] - self.times[begins], _INSTANT * usual)
        return Simulator(spec, theta, np.where(fresh[:, None], self.levels[begins], np.nan), lengths, ends)


def in_pieces(likelihood: FractionalLikelihood, simulator: Simulator) -> tuple[Simulator, Integers]:
    """A step's noise acts as if it came in evenly. Unless that is exact, long steps are cut."""
    if likelihood.at(simulator.theta).module.GAUSSIAN and len(likelihood.spec.states) == 1:
        return simulator.cut(np.inf)
    return simulator.cut(
        max(float(np.median(likelihood.steps.lengths)), simulator.lengths.max() / _MOST_PIECES)
    )


def followed(simulator: Simulator, noises: Floats) -> Floats:
    """The paths under noises[path, step, noise]."""
    return simulator.follow(noises[:, :, None], together=True)


def pairs_for(steps: int) -> int:
    return int(np.clip(_WORK // steps, *_PAIRS))


class Future:
    """Branches that leave the data at complete points, the origins, and reach the points asked for."""

    def __init__(
        self, likelihood: FractionalLikelihood, theta: Floats, grid: Grid, origins: Integers, points: Integers
    ) -> None:
        self.likelihood, self.at, self.grid = likelihood, likelihood.at(theta), grid
        self._asked = origins, points
        self.origins, which = np.unique(origins, return_inverse=True)
        counts = np.zeros(len(self.origins), dtype=int)
        np.maximum.at(counts, which, points - origins)
        begins, firsts = ranges(self.origins, counts), counts.cumsum() - counts
        coarse = grid.simulator(likelihood, theta, begins, begins == self.origins.repeat(counts))
        self.simulator, lasts = in_pieces(likelihood, coarse)
        edges, own = np.append(0, lasts + 1), firsts[which] + points - origins - 1
        self.firsts = edges[firsts]  # of each branch's pieces
        self.counts = np.diff(self.firsts, append=edges[-1])
        self.begins, self.ends = edges[own], lasts[own]  # the pieces of the step that ends at each point

    def moments(self, increments: Flags) -> tuple[Floats, Floats]:
        """Of each state's level at the points, or if flagged, of its increment from the point before."""
        (origins, points), grid = self._asked, self.grid
        law = square_root_law(self.at.spec, self.at.theta)
        if law and law.inflow >= 0 and not increments.any():
            mean, sd = law.moments(grid.levels[origins], (grid.times[points] - grid.times[origins])[:, None])
            return mean, sd[..., None] ** 2
        if self.at.module.GAUSSIAN:
            return self._gaussian_moments(increments)
        return sample_moments(self._values(paths, increments) for paths in self._paths())

    @cached_property
    def _noise(self) -> tuple[Timeline, list[tuple[float, float]], Floats]:
        """The seen steps among the branches, each noise's index and rate, and the branches' means."""
        steps, grid, found = self.likelihood.steps, self.grid, self.likelihood.residuals(self.at)
        ends = grid.rows[steps.rows]
        past = np.argsort(ends)
        past = past[
            np.isin(grid.series[ends[past]], grid.series[self.origins]) & ~np.all(self.likelihood.brownian)
        ]
        places = ends[past].searchsorted(self.origins, "right")
        latest = np.append(-1, ends[past])[places]
        related = (latest >= 0) & (grid.series[latest] == grid.series[self.origins])
        gaps, kinds = np.zeros(self.counts.sum()), np.full(self.counts.sum(), DRAWN)
        gaps[self.firsts] = np.where(related, grid.times[self.origins] - grid.times[latest], np.inf)
        kinds[self.firsts] = BRANCH
        seen = np.broadcast_to(steps.lengths, len(steps))[past], steps.breaks[past], np.full(len(past), SEEN)
        lengths, gaps, kinds = (
            np.insert(old, places.repeat(self.counts), new)
            for old, new in zip(seen, (self.simulator.lengths, gaps, kinds), strict=True)
        )
        timeline = Timeline(lengths, gaps, kinds, _MARGIN if len(lengths) < _LONG else 1)
        shapes = [(hurst, rate[0, 0]) for hurst, rate in zip(self.at.hursts(), found.rates, strict=True)]
        each = zip(shapes, found.noises, self.at.scales(), strict=True)
        means = [timeline.means(*shape, noise.value[past] / scale) for shape, noise, scale in each]
        return timeline, shapes, np.column_stack(means)

    def _gaussian_moments(self, increments: Flags) -> tuple[Floats, Floats]:
        """Each piece is linear in its start and its noises, so its responses to them carry the covariance."""
        (timeline, shapes, means), simulator, size = self._noise, self.simulator, len(increments)
        path = followed(simulator, means[None])
        starts = self._starts(path)[0]
        sizes = simulator.lengths[:, None] ** np.array(self.at.hursts())

        def moved(by: Floats | float, noises: Floats) -> Floats:
            return followed(replace(simulator, starts=starts + by), noises) - path

        moves = moved(0.0, means + sizes * np.eye(size)[:, None])  # by noise, piece and state
        onward = np.concatenate([moved(move, means[None]) for move in moves])
        carries = np.linalg.solve(moves.swapaxes(0, 1), onward.swapaxes(0, 1)).swapaxes(1, 2)
        loadings, read = moves / sizes.T[..., None], slice(size)
        if increments.any():  # further states, which hold the values
            summing = np.ones(len(carries), dtype=bool)
            summing[self.begins] = False
            held = np.diag(increments) * summing[:, None, None]
            carries = np.block([[carries, 0 * carries], [carries - np.diag(increments), held]])
            loadings, read = np.tile(loadings, 2), slice(size, None)
        covs = sum(
            timeline.covariances(*shape, carries, each) for shape, each in zip(shapes, loadings, strict=True)
        )
        return self._values(path, increments)[0], np.asarray(covs)[self.ends, read, read]

    def _paths(self) -> Iterator[Floats]:
        """In batches of antithetic pairs. The branches share their normals."""
        (timeline, shapes, means), longest = self._noise, self.counts.max()
        pairs, places = pairs_for(len(means)), ranges(0 * self.counts, self.counts)
        normals = np.random.default_rng(0).standard_normal((longest * len(shapes), pairs))
        if len(normals) < pairs / 2:  # with their covariance made exact, only the nonlinear part is sampled
            normals = np.linalg.solve(np.linalg.cholesky(normals @ normals.T / pairs), normals)
        normals, batch = normals.reshape(len(shapes), longest, pairs), max(1, BATCH // means.size)
        for first in range(0, pairs, batch):
            each = zip(shapes, normals[:, places, first : first + batch], strict=True)
            draws = np.stack([timeline.deviations(*shape, own.T) for shape, own in each], axis=2)
            yield followed(self.simulator, np.concatenate([means + draws, means - draws]))

    def _starts(self, paths: Floats) -> Floats:
        starts = np.roll(paths, 1, axis=1)
        starts[:, self.firsts] = self.grid.levels[self.origins]
        return starts

    def _values(self, paths: Floats, increments: Flags) -> Floats:
        values = paths[:, self.ends]
        return values - increments * self._starts(paths)[:, self.begins] if increments.any() else values


def markov_future(
    likelihood: FractionalLikelihood,
    theta: Floats,
    grid: Grid,
    points: Integers,
    rng: np.random.Generator,
    count: int,
    antithetic: bool = False,
) -> Iterator[tuple[Integers, Floats]]:
    """Under Brownian noise a future is a simulation from its last row. Yields points with their paths."""
    for origin in np.unique(anchors := grid.anchors[points]):
        own = np.flatnonzero(anchors == origin)
        begins = np.arange(origin, points[own].max())
        paths = grid.simulator(likelihood, theta, begins, begins == origin).sample(rng, count, antithetic)
        yield own, paths[:, points[own] - origin - 1]


def sample_moments(batches: Iterable[Floats]) -> tuple[Floats, Floats]:
    """The mean and covariance at each point, from batches by path, point and state."""
    totals: list[Any] = [0, 0, 0]
    drawn, centre = 0, None
    for paths in batches:
        kept = np.isfinite(paths).all(axis=2, keepdims=True)
        if centre is None:  # so that the squares lose no digits
            centre = np.where(kept, paths, 0).sum(axis=0) / np.maximum(kept.sum(axis=0), 1)
        moves = np.where(kept, paths - centre, 0)
        sums = kept.sum(axis=0), moves.sum(axis=0), np.einsum("pni,pnj->nij", moves, moves)
        drawn, totals = drawn + len(paths), [a + b for a, b in zip(totals, sums, strict=True)]
    counts, firsts, seconds = totals
    if counts.min() < (1 - _LOST) * drawn:
        raise ModelError(
            f"Over {_LOST:.0%} of the future paths explode or leave the model's domain. Forecast less far."
        )
    shift = firsts / counts
    return centre + shift, seconds / counts[..., None] - shift[:, None] * shift[..., None]
