"""The states between rows, given all of the data.

The steps are cut at the wanted points, and the pieces' noise is drawn by Matheron's rule: a free draw, plus
the regression of the pieces on what that draw misses of each whole step's noise. The model then follows that
noise from the row before. This is exact for one state with a linear drift. Any other path ends a little off
the next row, and is pulled onto it as an Ornstein-Uhlenbeck bridge would be.
"""

from dataclasses import replace

import numpy as np
import scipy  # its subpackages load on first use

from symssm.families.fractional.coefficients import lamperti_increments
from symssm.families.fractional.future import BATCH, Grid, followed, in_pieces, pairs_for, sample_moments
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.semiseparable import Semiseparable, Timeline
from symssm.families.fractional.steps import ranges
from symssm.support.arrays import Floats, Integers

_PROBES, _APART = (256, 4000), 16  # the least and most probes, and the steps between points that share one
_TRIES = 8  # at drawing a bridge that stays in the model's domain


class Bridges:
    """For some points that are not complete. A stretch is the pieces from one complete point to the next."""

    def __init__(self, likelihood: FractionalLikelihood, theta: Floats, grid: Grid, points: Integers) -> None:
        self.likelihood, self.at, steps = likelihood, likelihood.at(theta), likelihood.steps
        anchors, related = grid.anchors, np.isin(grid.series[:-1], grid.series[points])
        begins = np.flatnonzero(related & (anchors[:-1] >= 0) & (grid.series[1:] == grid.series[:-1]))
        whole, lasts = in_pieces(
            likelihood, grid.simulator(likelihood, theta, begins, anchors[begins] == begins)
        )
        origins = anchors[begins].repeat(np.diff(lasts, prepend=-1))  # of each piece's stretch
        self.lengths, fresh = whole.lengths, np.diff(grid.series[origins], prepend=-1) != 0
        self._drawn = Timeline.drawn(self.lengths, np.flatnonzero(fresh))
        self._seen = Timeline(self.lengths, self._drawn.gaps)

        step_from = np.full(len(anchors), -1)
        step_from[anchors[grid.rows[steps.rows] - 1]] = np.arange(len(steps))
        self.steps = step_from[origins]  # the data's step that holds each piece, or -1
        self.firsts, self.lasts = origins.searchsorted(origins), origins.searchsorted(origins, "right") - 1
        self.clock = self.lengths.cumsum()
        self.ends = lasts[begins.searchsorted(points - 1)]  # the piece that ends at each point

        self.used = np.flatnonzero(np.isin(origins, anchors[points]))  # only these pieces are followed
        starts = np.where((self.firsts == np.arange(len(origins)))[:, None], grid.levels[origins], np.nan)
        self.simulator = replace(
            whole, starts=starts[self.used], lengths=self.lengths[self.used], ends=whole.ends[self.used]
        )
        found = likelihood.residuals(self.at)
        self.shapes = [(hurst, rate[0, 0]) for hurst, rate in zip(self.at.hursts(), found.rates, strict=True)]
        self.noises = [each.value / scale for each, scale in zip(found.noises, self.at.scales(), strict=True)]
        self.exact = self.at.module.GAUSSIAN and len(self.shapes) == 1

    def moments(self) -> tuple[Floats, Floats]:
        crowd = int(np.unique(self.firsts[self.ends], return_counts=True)[1].max())
        probes = min(len(self.ends), max(_PROBES[0], _APART * crowd))
        if self.exact and probes <= _PROBES[1]:
            mean = self._followed(np.zeros((1, 1, len(self.lengths))))[0]
            return mean, self._variances(mean[:, 0], probes)[:, None, None]
        rng, draws = np.random.default_rng(0), 2 * pairs_for(len(self.lengths))
        return sample_moments(self.paths(len(batch), rng, antithetic=True) for batch in self._batches(draws))

    def paths(self, count: int, rng: np.random.Generator, antithetic: bool = False) -> Floats:
        """By draw, point and state. A stretch that is lost is drawn again."""
        out = np.full((count, len(self.ends), len(self.shapes)), np.nan)
        for batch in self._batches(count):
            for _ in range(_TRIES):
                if len(lost := batch[np.isnan(out[batch]).any(axis=(1, 2))]):
                    size = -(-len(lost) // (1 + antithetic)), len(self.lengths)
                    free = np.array(
                        [self._drawn.deviations(*each, rng.standard_normal(size)) for each in self.shapes]
                    )
                    found = self._followed(
                        np.concatenate([free, -free], axis=1)[:, : len(lost)] if antithetic else free
                    )
                    out[lost] = np.where(np.isnan(out[lost]), found, out[lost])
        return out

    def _batches(self, count: int) -> list[Integers]:
        size = 2 * max(1, BATCH // (2 * len(self.lengths) * len(self.shapes)))
        return np.split(np.arange(count), range(size, count, size))

    def _variances(self, mean: Floats, probes: int) -> Floats:
        """A point's variance is its response to a free draw that is the pieces' covariance with it.

        Points far apart are all but independent given the data, so they share one such probe.
        """
        variances, (_, rate) = np.empty(len(mean)), self.shapes[0]
        size = self.at.noise_sizes(self._seen.unit)[0]  # so that a response is as large as the noise
        for batch in self._batches(probes):
            own = np.flatnonzero(np.isin(np.arange(len(mean)) % probes, batch))
            ends, rows = self.ends[own], own % probes - batch[0]
            counts = ends - self.firsts[ends] + 1
            pieces, weights = ranges(self.firsts[ends], counts), np.zeros((len(batch), len(self.lengths)))
            weights[rows.repeat(counts), pieces] = self._effects(rate, pieces, ends.repeat(counts))
            responses = self._followed(self._covariances(0, weights * self.at.scales()[0] / size)[None])
            variances[own] = (responses[rows, own, 0] - mean[own]) * size
        return variances

    def _followed(self, free: Floats) -> Floats:
        """The states at the points, from free draws by noise, draw and piece."""
        noises = np.stack([self._conditioned(i, each)[:, self.used] for i, each in enumerate(free)], axis=2)
        paths = followed(self.simulator, noises)
        found = paths[:, self.used.searchsorted(self.ends)]
        if not self.exact and len(own := np.flatnonzero(self.steps[self.ends] >= 0)):
            reached = paths[:, self.used.searchsorted(self.lasts[self.ends[own]])]
            found[:, own] = self._pulled(self.ends[own], found[:, own], reached)
        return found

    def _conditioned(self, noise: int, free: Floats) -> Floats:
        (hurst, rate), likelihood = self.shapes[noise], self.likelihood
        held, lengths = (
            np.flatnonzero(self.steps >= 0),
            np.broadcast_to(likelihood.steps.lengths, len(likelihood.steps)),
        )
        shares = self._effects(rate, held, self.lasts[held]) / scipy.special.exprel(
            -rate * lengths[self.steps[held]]
        )
        sums = scipy.sparse.csr_array((shares, (self.steps[held], held)), (len(lengths), len(self.lengths)))
        misses = self.noises[noise] - free @ sums.T
        solved = [
            each.solve(each.whiten(misses[:, span])) / step ** (2 * hurst)
            for span, each, step in likelihood.parts(noise, hurst, rate)
        ]
        return free + self._covariances(noise, np.hstack(solved) @ sums)

    def _covariances(self, noise: int, weights: Floats) -> Floats:
        """Of the pieces' noise with weighted sums of it."""
        (hurst, rate), unit = self.shapes[noise], self._seen.unit
        return Semiseparable(self._seen, hurst, rate * unit).times(weights) * unit ** (2 * hurst)

    def _effects(self, rate: float, pieces: Integers, ends: Integers) -> Floats:
        """Of the noise of pieces on a state that decays at this rate, when later pieces end."""
        decay = np.exp(-rate * (self.clock[ends] - self.clock[pieces]))
        return decay * scipy.special.exprel(-rate * self.lengths[pieces])

    def _pulled(self, ends: Integers, states: Floats, reached: Floats) -> Floats:
        """The states after these pieces, moved along the noises by a share of what their stretches miss."""
        size, steps = len(self.shapes), self.likelihood.steps
        rows = np.tile(steps.after[self.steps[ends]], (len(states), 1))
        with np.errstate(all="ignore"):
            misses = lamperti_increments(
                self.at, np.hstack([reached.reshape(-1, size), rows[:, size:]]), rows
            )
        whole = (self.clock[self.lasts[ends]] - (self.clock - self.lengths)[self.firsts[ends]])[:, None]
        left, rates = (
            (self.clock[self.lasts[ends]] - self.clock[ends])[:, None],
            abs(np.array(self.shapes)[:, 1]),
        )
        rates = np.maximum(rates, 1e-12 / whole)
        shares = np.exp(-rates * left) * np.expm1(-2 * rates * (whole - left)) / np.expm1(-2 * rates * whole)
        moves = (
            np.column_stack([each.value for each in misses])
            / self.at.scales()
            * np.tile(shares, (len(states), 1))
        )
        starts, inputs = states.reshape(-1, size), np.stack([rows[:, size:]] * 2, axis=1)
        moving = replace(self.simulator, starts=starts, lengths=np.zeros(len(rows)), ends=inputs)
        lost = np.isnan(starts + moves).any(axis=1, keepdims=True)
        return np.where(lost, np.nan, followed(moving, np.nan_to_num(moves)[None])[0]).reshape(states.shape)
