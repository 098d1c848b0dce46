"""Exact covariances of fractional and flicker models at any times, with no comb and no filter."""

import numpy as np
from dense_fractional import fou_autocovariance
from scipy import linalg


def fou(rate, hurst):
    """The autocovariance of dX = -rate X dt + dB, and a function whose second derivative that is."""

    def covariance(lag):
        lags, places = np.unique(abs(lag), return_inverse=True)
        return fou_autocovariance(lags, rate, hurst)[places]

    return covariance, lambda lag: (covariance(lag) + abs(lag) ** (2 * hurst) / 2) / rate**2


def cascade(first, second, hurst):
    """The same for dZ = (X - second Z) dt, by partial fractions of its spectrum."""
    pairs = zip(fou(first, hurst), fou(second, hurst), strict=True)
    return [lambda lag, f=f, g=g: (f(lag) - g(lag)) / (second**2 - first**2) for f, g in pairs]


def motion(hurst):
    """The same for B itself, which hold for sums whose weights add up to 0."""
    power = 2 * hurst
    return (
        lambda lag: -(abs(lag) ** power) / 2,
        lambda lag: -(abs(lag) ** (power + 2)) / (2 * (power + 1) * (power + 2)),
    )


def flicker(lag):
    """The autocovariance of flicker noise's integral, for sums whose weights cancel any straight line."""
    return lag**2 * np.log(np.where(lag == 0, 1, abs(lag))) / (2 * np.pi)


def over_windows(twice, ends, widths):
    """The covariance of the means over windows, from the second antiderivative."""
    starts = ends - widths
    corners = twice(ends[:, None] - starts) + twice(starts[:, None] - ends)
    return (corners - twice(ends[:, None] - ends) - twice(starts[:, None] - starts)) / np.outer(
        widths, widths
    )


def loglik(values, cov, regressors=None):
    """Given the first values, as many as there are regressors with a flat prior."""
    if regressors is not None:
        count = regressors.shape[1]
        contrasts = np.hstack(
            [-regressors[count:] @ np.linalg.inv(regressors[:count]), np.eye(len(cov) - count)]
        )
        values, cov = contrasts @ values, contrasts @ cov @ contrasts.T
    root = linalg.cholesky(cov, lower=True)
    errors = linalg.solve_triangular(root, values, lower=True)
    return -errors @ errors / 2 - np.log(root.diagonal()).sum() - len(cov) * np.log(2 * np.pi) / 2


def draw(cov, rng):
    return linalg.cholesky(cov, lower=True) @ rng.standard_normal(len(cov))


def kriged(cov, seen, values, regressors=None):
    """The mean and covariance of all entries, given those that are seen. Regressors have a flat prior."""
    basis = np.zeros((len(cov), 0)) if regressors is None else regressors
    system = np.block(
        [[cov[np.ix_(seen, seen)], basis[seen]], [basis[seen].T, np.zeros((basis.shape[1],) * 2)]]
    )
    ties = np.vstack([cov[seen], basis.T])
    weights = np.linalg.solve(system, ties)
    return weights[: len(values)].T @ values, cov - ties.T @ weights
