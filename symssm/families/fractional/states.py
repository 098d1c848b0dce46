"""What follows a fit: innovations, forecasts from the whole past, and the processes Y, Z and Q."""

from dataclasses import replace

import numpy as np
import pandas as pd

from symssm.data.times import Laws, Times, input_ends
from symssm.families.fractional.coefficients import Coefficients
from symssm.families.fractional.density import Independent
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.simulation import Simulator
from symssm.families.fractional.square_root import square_root_law
from symssm.families.fractional.toeplitz import Toeplitz
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, ModelError

_PAIRS = 2000  # of antithetic paths, where the future is not Gaussian
_FURTHEST = 5000  # steps, since their joint covariance or their paths are held whole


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
    """Covariances between states are not worked out, and are NaN in the future."""
    means, size = likelihood.levels, len(likelihood.spec.states)
    covs = np.zeros((len(means if wanted is None else wanted.times), size, size))
    if wanted is not None:
        means, later = means[wanted.rows], wanted.beyond(likelihood.data)
        if (wanted.rows[~later] < 0).any():
            raise DataError(
                "A fractional model's states are known at the data's times, and forecast after them only."
            )
        covs[later] = np.nan
        for series in np.unique(wanted.series[later]):
            own = np.flatnonzero(later & (wanted.series == series))
            means[own], sd = forecast(likelihood, theta, wanted.times[own], wanted.inputs[own], series)
            covs[own[:, None], np.arange(size), np.arange(size)] = sd**2
    offsets = np.zeros(size), np.empty((len(means), 0)), np.empty((size, 0))
    return Laws(means.copy(), covs, np.eye(size), offsets, np.zeros((1, size, size)))


def forecast(
    likelihood: FractionalLikelihood, theta: Floats, times: Floats, inputs: Floats, series: int = 0
) -> tuple[Floats, Floats]:
    """The mean and the sd of each state at later times, given the whole of one series.

    They are exact for one state with a linear drift, and for a square-root diffusion. For a nonlinear
    model they are averages over seeded paths.
    """
    spec, data, at = likelihood.spec, likelihood.data, likelihood.at(theta)
    first, stop = data.edges[series], data.edges[series + 1]
    complete = first + np.flatnonzero(np.isfinite(likelihood.levels[first:stop]).all(axis=1))
    if len(complete) == 0:
        raise DataError("The series has no complete row to forecast from.")
    last, past = (
        complete[-1],
        np.flatnonzero((first <= likelihood.steps.rows) & (likelihood.steps.rows < stop)),
    )
    if (law := square_root_law(spec, theta)) and law.inflow >= 0:
        return law.moments(likelihood.levels[last], (times - data.times[last])[:, None])
    if len(times) > _FURTHEST:
        raise DataError(
            f"This model can be forecast at up to {_FURTHEST:,} times. Choose fewer, with times=."
        )
    distinct, firsts, asked = np.unique(times, return_index=True, return_inverse=True)
    stamps, rows = np.r_[data.times[last], distinct], np.vstack([data.inputs[last], inputs[firsts]])
    wanted: Integers = np.arange(len(distinct))
    if not all(likelihood.brownian):
        step = np.broadcast_to(likelihood.steps.lengths, len(likelihood.steps))[past[0] if len(past) else 0]
        stamps, rows, wanted = _on_grid(likelihood, stamps, rows, float(step))
    ends = input_ends(spec, rows[:-1], rows[1:], any(data.increments))
    simulator = Simulator(spec, theta, likelihood.levels[last][None], np.diff(stamps), ends)
    if all(likelihood.brownian) and not (at.module.GAUSSIAN and len(spec.states) == 1):
        mean, sd = _moments(simulator.sample(np.random.default_rng(0), 2 * _PAIRS, antithetic=True))
    else:
        future = _Future(likelihood, simulator, past)
        mean, sd = future.gaussian_moments() if at.module.GAUSSIAN else _moments(future.paths())
    return mean[wanted[asked]], sd[wanted[asked]]


class _Future:
    """Given the past, each noise's steps are `means` plus `roots` times standard normals."""

    def __init__(self, likelihood: FractionalLikelihood, simulator: Simulator, past: Integers) -> None:
        at, lengths = likelihood.at(simulator.theta), simulator.lengths
        found, self.simulator = likelihood.residuals(at), simulator
        self.means, self.roots = np.zeros((len(lengths), len(found.noises))), []
        for i, (hurst, scale) in enumerate(zip(at.hursts(), at.scales(), strict=True)):
            rate, unit = found.rates[i][0, 0], lengths[0] ** hurst
            if likelihood.brownian[i]:
                self.roots.append(np.diag(Independent(lengths, len(lengths), rate).spreads()))
                continue
            covariance = Toeplitz(np.array([len(past) + len(lengths)]), hurst, rate * lengths[0])
            self.means[:, i], root = covariance.continued(found.noises[i].value[past] / scale)
            self.roots.append(root * unit)

    def gaussian_moments(self) -> tuple[Floats, Floats]:
        """Each step is linear in its start and its noises, so its responses to them carry the roots along."""
        mean = self._followed(self.simulator, self.means[None])[0]
        starts, increments = (
            np.vstack([self.simulator.starts, mean[:-1]]),
            np.zeros((len(self.roots), *mean.shape)),
        )
        for i, root in enumerate(self.roots):
            increments[i, :, i] = root.diagonal()

        def moved(by: Floats | float, noises: Floats) -> Floats:
            return self._followed(replace(self.simulator, starts=starts + by), noises) - mean

        moves = moved(0.0, self.means + increments)  # by noise, step and state
        onward = np.concatenate([moved(move, self.means[None]) for move in moves])
        carry = np.linalg.solve(moves.swapaxes(0, 1), onward.swapaxes(0, 1))
        loadings, variances = np.zeros((len(self.roots), len(mean), mean.shape[1])), np.empty(mean.shape)
        for t in range(len(mean)):
            shares = np.array([root[t, : t + 1] / root[t, t] for root in self.roots])
            loadings[:, : t + 1] = loadings[:, : t + 1] @ carry[t] + shares[..., None] * moves[:, t, None]
            variances[t] = np.square(loadings[:, : t + 1]).sum(axis=(0, 1))
        return mean, np.sqrt(variances)

    def paths(self) -> Floats:
        normals = np.random.default_rng(0).standard_normal((self.means.size, _PAIRS))
        if len(normals) < _PAIRS / 2:  # with their covariance made exact, only the nonlinear part is sampled
            normals = np.linalg.inv(np.linalg.cholesky(normals @ normals.T / _PAIRS)) @ normals
        draws = (np.array(self.roots) @ normals.reshape(len(self.roots), -1, _PAIRS)).T
        return self._followed(self.simulator, np.concatenate([self.means + draws, self.means - draws]))

    @staticmethod
    def _followed(simulator: Simulator, noises: Floats) -> Floats:
        """A step's noise has unit area, so under a linear drift it acts as if it came in evenly."""
        return simulator.follow(noises[:, :, None], together=True)


def _moments(paths: Floats) -> tuple[Floats, Floats]:
    kept = np.isfinite(paths[:, -1]).all(axis=1)
    if kept.mean() < 0.99:
        raise ModelError(
            "Over 1% of the future paths explode or leave the model's domain. Forecast less far."
        )
    paths = paths if kept.all() else paths[kept]
    return paths.mean(axis=0), paths.std(axis=0)


def _on_grid(
    likelihood: FractionalLikelihood, times: Floats, inputs: Floats, step: float
) -> tuple[Floats, Floats, Integers]:
    """Every step up to the last time, its inputs, and the steps that end at the times asked for."""
    spec, counts = likelihood.spec, (times - times[0]) / step
    places = np.rint(counts).astype(int)
    if abs(counts - places).max() > 1e-3 or not 1 <= places[-1] <= _FURTHEST:
        raise DataError(
            f"With fractional noise, a forecast must lie a whole number of steps of {step:g} after the "
            f"last row, and at most {_FURTHEST:,}."
        )
    grid = np.arange(places[-1] + 1)
    covering = any(likelihood.data.increments)
    rows = inputs[np.searchsorted(places, grid) if covering else np.searchsorted(places, grid, "right") - 1]
    for i, name in enumerate(spec.inputs):
        if name == "t" or (spec.hold == "linear" and not covering):
            rows[:, i] = np.interp(grid, places, inputs[:, i])
    return grid * step, rows, places[1:] - 1


def processes(likelihood: FractionalLikelihood, theta: Floats) -> pd.DataFrame:
    """Y is fractional Brownian motion with a drift, and Z its whitened form, with dZ = Q dt + dW.

    Q holds over the step that starts at its row, so the sum of Q dZ - Q² dt / 2 is the "girsanov"
    log-likelihood, less that of no drift.
    """
    spec, data, steps = likelihood.spec, likelihood.data, likelihood.steps
    at, root = Coefficients(spec, theta), np.sqrt(steps.lengths)
    parts = likelihood.geometry(at)[0], at.values("drift", steps.before), at.hursts(), at.scales()
    y, z, q = np.full((3, *data.values.shape), np.nan)
    for i, (increment, drift, hurst, scale) in enumerate(zip(*parts, strict=True)):
        y[steps.rows, i] = increment.value / scale
        z[steps.rows, i] = likelihood.whitened(i, y[steps.rows, i], hurst) * root
        q[steps.rows - 1, i] = likelihood.whitened(i, drift * steps.lengths / scale, hurst) / root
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
