"""A fractional model's errors of prediction, and its states, of which only the future is uncertain."""

import numpy as np

from symssm.data.times import Laws, Times
from symssm.families.fractional.forecast import forecast
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.support.arrays import Floats
from symssm.support.errors import DataError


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
            means[own], sd = forecast(likelihood, theta, wanted.times[own], wanted.inputs[own], series)
            covs[own[:, None], np.arange(size), np.arange(size)] = sd**2
    offsets = np.zeros(size), np.empty((len(means), 0)), np.empty((size, 0))
    return Laws(means.copy(), covs, np.eye(size), offsets, np.zeros((1, size, size)))
