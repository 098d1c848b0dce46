"""The paper's processes on the grid of the data."""

import numpy as np
import pandas as pd

from symssm.families.fractional.coefficients import Coefficients
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.likelihood import Likelihood
from symssm.support.arrays import Floats
from symssm.support.errors import ModelError


def processes(likelihood: Likelihood, theta: Floats) -> pd.DataFrame:
    """Y is fractional Brownian motion with a drift, and Z its whitened form, with dZ = Q dt + dW.

    Q holds over the step that starts at its row, so the sum of Q dZ - Q² dt / 2 is the "girsanov"
    log-likelihood, less that of no drift.
    """
    if not isinstance(likelihood, FractionalLikelihood):
        raise ModelError("The processes Y, Z and Q belong to fractional and nonlinear models only.")
    spec, data, steps = likelihood.spec, likelihood.data, likelihood.steps
    at, root = Coefficients(spec, theta), np.sqrt(steps.lengths)
    parts = likelihood.geometry(at)[0], at.values("drift", steps.before), at.hursts(), at.scales()
    y, z, q = np.full((3, *data.values.shape), np.nan)
    for i, (chord, drift, hurst, scale) in enumerate(zip(*parts, strict=True)):
        y[steps.rows, i] = chord.value / scale
        z[steps.rows, i] = likelihood.whitened(i, y[steps.rows, i], hurst) * root
        q[steps.rows - 1, i] = likelihood.whitened(i, drift * steps.lengths / scale, hurst) / root
    for series in np.split(y, data.edges[1:-1]) + np.split(z, data.edges[1:-1]):
        series[:] = np.nancumsum(series, axis=0)
    return pd.DataFrame(
        np.hstack([y, z, q]), data.index(), pd.MultiIndex.from_product([["Y", "Z", "Q"], spec.noises])
    )
