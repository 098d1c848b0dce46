"""What the curvature at a maximum says about the parameters."""

import numpy as np
from scipy.linalg.lapack import dsyev

from symssm.arrays import Floats
from symssm.inference.climb import Peak
from symssm.inference.coordinates import stretches
from symssm.inference.likelihood import Likelihood

SINGULAR = 1e-9  # on an eigenvalue of the curvature, scaled to a unit diagonal


def covariance(peak: Peak) -> Floats:
    """The inverse curvature of the moving parameters, and 0 for the others.

    A parameter that takes part in a flat direction has no variance, and gets NaN.
    """
    moving = peak.moving
    result = np.zeros((len(moving), len(moving)))
    if moving.any():
        block = np.ix_(moving, moving)
        scale = np.sqrt(abs(peak.curvature.diagonal()[moving]))
        scale[scale == 0] = np.inf
        values, axes, _ = dsyev(peak.curvature[block] / scale / scale[:, None])
        firm = values > SINGULAR
        scale[(axes[:, ~firm] ** 2).sum(axis=1) > 1e-6] = np.nan
        with np.errstate(over="ignore"):
            result[block] = (axes[:, firm] / values[firm]) @ axes[:, firm].T / scale / scale[:, None]
    return result


def relative_errors(likelihood: Likelihood, peak: Peak) -> Floats:
    """Standard errors in the logarithmic coordinates; 0 for unbounded parameters, inf where there is none."""
    slope, _ = stretches(peak.theta, likelihood.lower, likelihood.upper)
    errors = np.sqrt(covariance(peak).diagonal())
    bounded = peak.moving & (np.isfinite(likelihood.lower) | np.isfinite(likelihood.upper))
    with np.errstate(over="ignore"):
        return np.where(np.isnan(errors), np.inf, errors / np.where(bounded, slope, np.inf))


def loosely_held(likelihood: Likelihood, peak: Peak) -> bool:
    """Whether the data leave some parameter's order of magnitude open."""
    return bool((relative_errors(likelihood, peak) > 1).any())
