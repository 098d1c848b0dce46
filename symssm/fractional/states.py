"""A fractional model's errors of prediction, and its states, of which only the future is uncertain."""

import numpy as np

from symssm.arrays import Floats
from symssm.errors import DataError
from symssm.fractional.coefficients import Coefficients
from symssm.fractional.covariance import autocovariance
from symssm.fractional.likelihood import FractionalLikelihood
from symssm.fractional.schur import factorise
from symssm.times import Laws, Times


def innovations(likelihood: FractionalLikelihood, theta: Floats) -> Floats:
    return likelihood.innovations(theta)


def terms(likelihood: FractionalLikelihood, theta: Floats) -> Floats:
    """Each row's share of the log-likelihood, without its constant."""
    at, steps = Coefficients(likelihood.spec, theta), likelihood.steps
    found, (volume,) = likelihood.residuals(at), at.at("volume", steps.after)
    logs = np.zeros(len(steps)) - np.log(abs(volume.value))
    if found.change:
        entries = [[np.broadcast_to(entry.value, len(steps)) for entry in row] for row in found.change]
        logs += np.linalg.slogdet(np.array(entries).T).logabsdet
    for i, (hurst, scale) in enumerate(zip(at.hursts(), at.scales(), strict=True)):
        logs -= np.log(abs(scale.value) * _spreads(likelihood, i, hurst.value, found.rates[i].value))
    shares = -np.nansum(likelihood.innovations(theta) ** 2, axis=1) / 2
    shares[steps.rows] += logs
    return shares


def needed_inputs(likelihood: FractionalLikelihood, theta: Floats) -> list[bool]:
    return [True] * len(likelihood.spec.inputs)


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
            means[own], sd = likelihood.forecast(theta, wanted.times[own], wanted.inputs[own], series)
            covs[own[:, None], np.arange(size), np.arange(size)] = sd**2
    offsets = np.zeros(size), np.empty((len(means), 0)), np.empty((size, 0))
    return Laws(means.copy(), covs, np.eye(size), offsets, np.zeros((1, size, size)))


def _spreads(likelihood: FractionalLikelihood, noise: int, hurst: float, rate: float) -> Floats:
    """The sd of each step of a noise of unit scale, given the steps before it."""
    if likelihood.brownian[noise]:
        return 1 / likelihood.whitened(noise, np.ones(len(likelihood.steps)), hurst, rate)
    pieces = []
    for block in likelihood.steps.blocks:
        variances = factorise(autocovariance(block.n, hurst, rate * block.step)).variances
        pieces.append(np.tile(np.sqrt(variances) * block.step**hurst, block.series))
    return np.concatenate(pieces)
