"""What follows a fit: innovations, the states between and after the rows, and the processes Y, Z and Q."""

import numpy as np
import pandas as pd

from symssm.data.times import Laws, Times
from symssm.families.fractional.bridges import Bridges
from symssm.families.fractional.coefficients import Coefficients
from symssm.families.fractional.future import Future, Grid, markov_future, sample_moments
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.square_root import square_root_law
from symssm.support.arrays import Floats, Integers

_PATHS = 4000  # behind a forecast of a nonlinear diffusion


def innovations(likelihood: FractionalLikelihood, theta: Floats) -> Floats:
    """Standardised one-step errors, by row and output. NaN where a row is conditioned on or unused."""
    table = np.full(likelihood.data.values.shape, np.nan)
    table[likelihood.steps.rows] = likelihood.innovations(theta).T
    return table


def terms(likelihood: FractionalLikelihood, theta: Floats) -> Floats:
    """Each row's share of the log-likelihood, without the constant of a normal density."""
    shares = np.zeros(len(likelihood.data.values))
    shares[likelihood.steps.rows] = likelihood.terms(theta)
    return shares


def laws(likelihood: FractionalLikelihood, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
    """A state is its own value where it is seen, and undetermined before a series' first complete row."""
    size, means = len(likelihood.spec.states), likelihood.levels.copy()
    covs = np.zeros((len(means), size, size))
    if wanted is not None or np.isnan(means).any():
        grid = Grid.of(likelihood, wanted)
        means, covs = grid.levels[grid.wanted], np.zeros((len(grid.wanted), size, size))
        unseen = np.isnan(means)
        asked = unseen.any(axis=1) & (grid.anchors[grid.wanted] >= 0)
        closed = grid.closed[grid.wanted]
        if len(own := np.flatnonzero(asked & closed & smooth)):
            means[own], covs[own] = Bridges(likelihood, theta, grid, grid.wanted[own]).moments()
        if len(own := np.flatnonzero(asked & ~(closed & smooth))):
            means[own], covs[own] = _forecasts(likelihood, theta, grid, grid.wanted[own])
        means = np.where(unseen, means, grid.levels[grid.wanted])
        covs *= unseen[:, None] & unseen[..., None]
    offsets = np.zeros(size), np.empty((len(means), 0)), np.empty((size, 0))
    return Laws(means, covs, np.eye(size), offsets, np.zeros((1, size, size)))


def predictions(likelihood: FractionalLikelihood, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
    """Each row's law, given its series as far as the latest complete row up to its origin."""
    data, grid = likelihood.data, Grid.of(likelihood, None)
    if all(data.increments):  # the start is given, and no value
        origins = np.maximum(origins, data.edges[data.series])
    anchors = np.where(origins < 0, -1, grid.anchors[origins])
    own = np.flatnonzero((anchors >= 0) & (anchors < np.arange(len(anchors))))
    means, covs = (
        np.full(data.values.shape, np.nan),
        np.full((*data.values.shape, len(data.increments)), np.nan),
    )
    if len(own):
        future = Future(likelihood, theta, grid, anchors[own], own)
        means[own], covs[own] = future.moments(np.array(data.increments))
    return means, covs


def paths(
    likelihood: FractionalLikelihood,
    theta: Floats,
    wanted: Times | None,
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """The data where they are seen, and joint draws elsewhere."""
    grid = Grid.of(likelihood, wanted)
    seen = grid.levels[grid.wanted]
    drawn, asked = np.tile(seen, (count, 1, 1)), np.isnan(seen).any(axis=1) & (grid.anchors[grid.wanted] >= 0)
    if all(likelihood.brownian):
        later, asked = np.flatnonzero(asked & ~grid.closed[grid.wanted]), asked & grid.closed[grid.wanted]
        for own, found in markov_future(likelihood, theta, grid, grid.wanted[later], rng, count):
            drawn[:, later[own]] = found
    if asked.any():
        drawn[:, asked] = Bridges(likelihood, theta, grid, grid.wanted[asked]).paths(count, rng)
    return np.where(np.isnan(seen), drawn, seen)


def _forecasts(
    likelihood: FractionalLikelihood, theta: Floats, grid: Grid, points: Integers
) -> tuple[Floats, Floats]:
    """The states' means and covariances, given the rows before each point."""
    size, module = len(likelihood.spec.states), likelihood.at(theta).module
    exact = (module.GAUSSIAN and size == 1) or square_root_law(likelihood.spec, theta)
    if exact or not all(likelihood.brownian) or grid.closed[points].any():
        return Future(likelihood, theta, grid, grid.anchors[points], points).moments(np.zeros(size, bool))
    means, covs, rng = (
        np.empty((len(points), size)),
        np.empty((len(points), size, size)),
        np.random.default_rng(0),
    )
    for own, found in markov_future(likelihood, theta, grid, points, rng, _PATHS, antithetic=True):
        means[own], covs[own] = sample_moments([found])
    return means, covs


def processes(likelihood: FractionalLikelihood, theta: Floats) -> pd.DataFrame:
    """Y is fractional Brownian motion with a drift, and Z its whitened form, with dZ = Q dt + dW.

    Q holds over the step that starts at its row, so the sum of Q dZ - Q² dt / 2 is the "girsanov"
    log-likelihood, less that of no drift.
    """
    spec, data, steps = likelihood.spec, likelihood.data, likelihood.steps
    at, root = Coefficients(spec, theta), np.sqrt(steps.lengths)
    parts = likelihood.geometry(at)[0], at.values("drift", steps.before), at.hursts(), at.scales()
    complete = np.flatnonzero(~np.isnan(likelihood.levels).any(axis=1))
    starts = complete[complete.searchsorted(steps.rows) - 1]
    y, z, q = np.full((3, *data.values.shape), np.nan)
    for i, (increment, drift, hurst, scale) in enumerate(zip(*parts, strict=True)):
        y[steps.rows, i] = increment.value / scale
        z[steps.rows, i] = likelihood.whitened(i, y[steps.rows, i], hurst) * root
        q[starts, i] = likelihood.whitened(i, drift * steps.lengths / scale, hurst) / root
    for series in np.split(y, data.edges[1:-1]) + np.split(z, data.edges[1:-1]):
        series[:] = np.nancumsum(series, axis=0)
    return pd.DataFrame(
        np.hstack([y, z, q]), data.index(), pd.MultiIndex.from_product([["Y", "Z", "Q"], spec.noises])
    )


def given_starts(likelihood: FractionalLikelihood) -> list[tuple[int, Floats | None]]:
    """The first complete level is kept, since the likelihood is conditioned on it."""
    edges = likelihood.data.edges
    known = np.append(np.flatnonzero(~np.isnan(likelihood.levels).any(axis=1)), edges[-1])
    rows = known[np.searchsorted(known, edges[:-1])]
    return [(int(row), likelihood.levels[min(row, edges[-1] - 1)].copy()) for row in rows]
