"""What a user should be told about a fit of a fractional model."""

import math

import numpy as np

from symssm.arrays import Floats
from symssm.fractional.coefficients import Coefficients, hurst_parameters
from symssm.fractional.covariance import autocovariance
from symssm.fractional.likelihood import FractionalLikelihood
from symssm.fractional.schur import factorise

_HURSTS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def cautions(likelihood: FractionalLikelihood, theta: Floats) -> list[str]:
    at = Coefficients(likelihood.spec, theta)
    with np.errstate(all="ignore"):
        checks = _increments_as_levels, _extreme_hurst, _assumed_start, _partial_rows
        return [caution for check in checks if (caution := check(likelihood, at))]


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
    hursts, steps = [hurst.value for hurst in at.hursts()], likelihood.steps
    if all(likelihood.brownian) or any(likelihood.data.increments):
        return None
    decay = -min(row[i].value.mean() for i, row in enumerate(at.slopes(steps.after))) * np.mean(steps.lengths)
    if min(hursts) > 0.35 and decay < 0.3:
        return None
    run = likelihood.on(steps.excerpts(8192, 1))
    as_increments = sum(map(_stationary_fit, run.steps.after.T[: len(hursts)]))
    allowance = 2 * len(likelihood.parameters) - 3  # for a model's freedom to mimic the noise
    if as_increments > run.evaluate(at.theta, 0).value - allowance:
        return (
            "The data look like fractional noise itself, not like its running sum. The likely cause is that "
            "they are increments but were passed as levels: if so, give values='increment' (or 'rate')."
        )
    return None


def _stationary_fit(values: Floats) -> float:
    """About the highest log-likelihood of the values as fractional Gaussian noise around their mean."""

    def loglik(hurst: float) -> float:
        variances, _, errors = factorise(autocovariance(len(values), hurst), values - values.mean())
        spread = np.mean(errors**2 / variances)
        return float(-(len(values) * (np.log(2 * math.pi * spread) + 1) + np.log(variances).sum()) / 2)

    rough = max(_HURSTS, key=loglik)
    return max(loglik(hurst) for hurst in rough + np.linspace(-0.045, 0.045, 10) if hurst < 1)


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
