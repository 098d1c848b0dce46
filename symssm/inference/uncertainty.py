"""What the curvature at a maximum says about the parameters."""

import math

import numpy as np

from symssm.arrays import Floats
from symssm.inference.climb import Peak
from symssm.inference.coordinates import stretch
from symssm.inference.likelihood import Likelihood
from symssm.inference.quadratic import invert


def covariance(peak: Peak) -> Floats:
    """The inverse curvature of the moving parameters, and 0 for the others.

    A parameter that takes part in a flat direction has no variance, and gets NaN.
    """
    return invert(peak.theta, peak.score, np.ascontiguousarray(peak.curvature), peak.moving)


def relative_errors(likelihood: Likelihood, peak: Peak) -> Floats:
    """Standard errors in the logarithmic coordinates; 0 for unbounded parameters, inf where there is none."""
    errors = []
    for variance, *point in zip(
        covariance(peak).diagonal().tolist(),
        peak.theta.tolist(),
        likelihood.lower.tolist(),
        likelihood.upper.tolist(),
        strict=True,
    ):
        slope, bounded = stretch(*point)[0], point[1] > -math.inf or point[2] < math.inf
        errors.append(
            math.inf if math.isnan(variance) else math.sqrt(variance) / slope if bounded and slope else 0.0
        )
    return np.array(errors)


def looseness(likelihood: Likelihood, peak: Peak) -> float:
    """The largest of the relative errors."""
    return max(relative_errors(likelihood, peak).tolist(), default=0.0)
