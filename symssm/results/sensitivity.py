"""How residuals and other long arrays change with the parameters, and the sandwich covariance."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from symssm.inference.uncertainty import covariance
from symssm.results.states import family
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import ModelError

if TYPE_CHECKING:
    from symssm.fit import Fit

CLUSTERS = 30  # from this many series on, each counts as one draw


def slopes(fit: Fit, function: Callable[[Floats], Floats], at: Floats) -> tuple[Flags, Floats]:
    """The parameters that have a standard error, and a row of central differences for each."""
    errors, likelihood = fit.errors, fit.likelihood
    used = errors > 0
    room = np.minimum(at - likelihood.lower, likelihood.upper - at)
    used &= room > 0
    steps = np.diag(np.where(used, np.minimum(errors, room) / 100, 0))[used]
    return used, np.array([(function(at + step) - function(at - step)) / (2 * step.sum()) for step in steps])


def sandwich(fit: Fit) -> Floats:
    """The covariance from the scores' own spread, which holds when the noise is not as the model says."""
    if fit.method == "quasi":
        raise ModelError("Sandwich errors need a likelihood. Fit with method='exact'.")
    likelihood, edges = fit.with_own_data("A sandwich error").likelihood, fit.likelihood.data.edges
    used, scores = slopes(
        fit, lambda theta: family(fit).terms(*likelihood.with_start(theta)), fit.optimum.theta
    )
    result = fit.estimate.covariance.copy()
    if used.any():
        block = np.ix_(used, used)
        spread = _by_series(scores, edges) if len(edges) > CLUSTERS else _by_windows(scores)
        # A corrected estimate moves with the plain maximum in proportion to their errors.
        bread = covariance(fit.optimum)[block]
        bread *= np.sqrt(result[block].diagonal() / bread.diagonal())[:, None]
        result[block] = bread @ spread @ bread.T
    return result


def _by_series(scores: Floats, edges: np.ndarray) -> Floats:
    sums = np.add.reduceat(scores, edges[:-1], axis=1)
    return sums @ sums.T * (len(edges) - 1) / (len(edges) - 2)


def _by_windows(scores: Floats) -> Floats:
    """Newey and West's estimate, as the spread of sums over every window of one length."""
    length = int(4 * (scores.shape[1] / 100) ** (2 / 9)) + 1
    totals = np.pad(scores, ((0, 0), (length, length - 1))).cumsum(axis=1)
    sums = totals[:, length:] - totals[:, :-length]
    return sums @ sums.T / length
