"""What a user should be told about a fit of a fractional model."""

import numpy as np

from symssm.families.fractional.coefficients import Coefficients, hurst_parameters
from symssm.families.fractional.density import log_density
from symssm.families.fractional.draws import roughness
from symssm.families.fractional.likelihood import FractionalLikelihood
from symssm.families.fractional.toeplitz import Toeplitz
from symssm.support.arrays import Floats


def warnings(likelihood: FractionalLikelihood, theta: Floats) -> list[str]:
    at = Coefficients(likelihood.spec, theta)
    with np.errstate(all="ignore"):
        checks = _increments_as_levels, _extreme_hurst, _assumed_start, _partial_rows
        return [warning for check in checks if (warning := check(likelihood, at))]


def _extreme_hurst(likelihood: FractionalLikelihood, at: Coefficients) -> str | None:
    for index in hurst_parameters(at.spec):
        if index is None or not likelihood.free[index] or 0.01 < at.theta[index] < 0.99:
            continue
        if at.theta[index] < 0.5:
            cause = "Measurement noise does this, and the model has none."
        elif any(likelihood.data.increments):
            cause = "The likely cause is that the data are levels, passed as increments: leave out values=."
        else:
            cause = "Smoothed data do this, and so does a trend that the drift lacks."
        edge = round(at.theta[index])
        return (
            f"The Hurst index {at.spec.names[index]} is almost {edge}, where errors are unreliable. {cause}"
        )
    return None


def _increments_as_levels(likelihood: FractionalLikelihood, at: Coefficients) -> str | None:
    """Increments taken for levels look very rough or revert within a step, and fit well as a noise."""
    hursts, steps = at.hursts(), likelihood.steps
    if all(likelihood.brownian) or any(likelihood.data.increments):
        return None
    run = likelihood.on(steps.excerpts(4096, 1))
    slopes = [slope.value.mean() for (i, j), slope in at.slopes(run.steps.after).items() if i == j]
    if min(hursts) > 0.35 and -min(slopes) * np.mean(steps.lengths) < 0.3:
        return None
    allowance = 2 * len(likelihood.parameters) - 3  # for a model's freedom to mimic the noise
    as_levels = run.evaluate(at.theta, 0).value - allowance
    if sum(map(_stationary_fit, run.steps.after.T[: len(hursts)])) > as_levels:
        return (
            "The data look like fractional noise itself, not like its running sum. The likely cause is that "
            "they are increments but were passed as levels: if so, give values='increment' (or 'rate')."
        )
    return None


def _stationary_fit(values: Floats) -> float:
    """About the highest log-likelihood of the values as fractional Gaussian noise around their mean."""
    centred, counts = values - values.mean(), np.array([len(values)])

    def loglik(hurst: float) -> float:
        covariance = Toeplitz(counts, hurst)
        return log_density(covariance, centred, np.log(np.mean(covariance.whiten(centred) ** 2)))

    hurst = roughness(centred)
    low, middle, high = (loglik(hurst + change) for change in (-0.04, 0, 0.04))
    top = hurst + 0.02 * (high - low) / max(2 * middle - low - high, 1e-9)  # of the parabola through them
    return max(low, middle, high, loglik(min(max(top, 0.01), 0.99)))


def _assumed_start(likelihood: FractionalLikelihood, at: Coefficients) -> str | None:
    declared = {start.state for start in at.spec.starts if start.kind == "normal"}
    for state, summed in zip(at.spec.states, likelihood.data.increments, strict=True):
        if summed and at.module.NEEDS_LEVEL and state.name not in declared:
            return (
                f"The increments of {state.name} were summed from 0, and the model depends on the level. "
                f"To start elsewhere, add a line such as {state.name}(0) = 1."
            )
    return None


def _partial_rows(likelihood: FractionalLikelihood, at: Coefficients) -> str | None:
    missing = np.isnan(likelihood.data.values)
    if count := int((missing.any(axis=1) & ~missing.all(axis=1)).sum()):
        return f"{count:,} row(s) with some states missing were left out whole: this model needs every state."
    return None
