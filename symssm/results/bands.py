"""Forecast bands that include the uncertainty of the estimates."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symssm.arrays import Floats
from symssm.errors import DataError, ModelError
from symssm.inference.survey import Mixture

if TYPE_CHECKING:
    from symssm.fit import Fit

NUDGE = 1e-3  # of a standard error, for a difference


class Moments(NamedTuple):
    means: Floats  # by time and variable
    covs: Floats


Forecaster = Callable[[Floats], list[Moments]]  # of the states, and of the outputs, at given parameters


def with_uncertainty(fit: Fit, forecaster: Forecaster, known: list[Moments]) -> list[Moments]:
    """The same means, with their mean squared errors for covariances.

    The delta method gives the estimates' share. Where a parameter's profile is no parabola, the
    forecast is averaged along that profile instead, and the delta method serves for the other
    parameters, given that one. At each time the widest of these is taken.
    """
    root = _root(fit.estimate.covariance)
    slopes = _slopes(fit, forecaster, known, root)
    widest = [each.covs + _outer(slope) for each, slope in zip(known, slopes, strict=True)]
    for mixture in fit.auto.mixtures:
        axis = root[mixture.parameter] / (np.linalg.norm(root[mixture.parameter]) or 1)
        for covs, mixed, slope in zip(
            widest, _averaged(fit, forecaster, known, mixture), slopes, strict=True
        ):
            mixed += _outer(slope - (slope @ axis)[..., None] * axis)
            with np.errstate(all="ignore"):
                ratios = np.log(np.einsum("tii->ti", mixed) / np.einsum("tii->ti", covs))
            wider = np.where(np.isfinite(ratios), ratios, 0).sum(axis=1) > 0
            covs[wider] = mixed[wider]
    for covs, each in zip(widest, known, strict=True):  # no variable's band may end up narrower
        variances = np.einsum("tii->ti", covs)
        np.fmax(variances, np.einsum("tii->ti", each.covs), out=variances)
    return [Moments(each.means, covs) for each, covs in zip(known, widest, strict=True)]


def _root(covariance: Floats) -> Floats:
    """A square root with a column for each direction. Parameters with no standard error stay put."""
    used = covariance.diagonal() > 0
    errors = np.sqrt(covariance.diagonal()[used])
    sizes, axes = np.linalg.eigh(covariance[np.ix_(used, used)] / errors / errors[:, None])
    root = np.zeros((len(used), len(errors)))
    root[used] = errors[:, None] * axes * np.sqrt(np.maximum(sizes, 0))
    return root


def _slopes(fit: Fit, forecaster: Forecaster, known: list[Moments], root: Floats) -> list[Floats]:
    """Of the means along each column of the root, by time, variable and column."""
    slopes = [np.zeros((*each.means.shape, root.shape[1])) for each in known]
    room = np.minimum(fit.theta - fit.likelihood.lower, fit.likelihood.upper - fit.theta)
    for k, column in enumerate(root.T):
        used = (column != 0) & (room > 0)
        nudge = NUDGE * (room[used] / abs(column[used])).min(initial=1)
        if found := _attempt(fit, forecaster, known, nudge * column):
            for slope, each, here in zip(slopes, found, known, strict=True):
                slope[..., k] = np.nan_to_num(each.means - here.means) / nudge
    return slopes


def _averaged(fit: Fit, forecaster: Forecaster, known: list[Moments], mixture: Mixture) -> list[Floats]:
    totals, mass = [np.zeros(each.covs.shape) for each in known], 0.0
    for weight, offset in zip(mixture.weights, mixture.offsets, strict=True):
        if found := _attempt(fit, forecaster, known, offset) if offset.any() else known:
            mass += weight
            for total, each, here in zip(totals, found, known, strict=True):
                total += weight * (each.covs + _outer(np.nan_to_num(each.means - here.means)[..., None]))
    return [total / (mass or 1) for total in totals]


def _attempt(fit: Fit, forecaster: Forecaster, known: list[Moments], offset: Floats) -> list[Moments] | None:
    """The forecast at other parameters, unless the model breaks down there."""
    try:
        with np.errstate(all="ignore"):
            found = forecaster(np.clip(fit.theta + offset, fit.likelihood.lower, fit.likelihood.upper))
    except (DataError, ModelError, np.linalg.LinAlgError):
        return None
    pairs = (pair for each, here in zip(found, known, strict=True) for pair in zip(each, here, strict=True))
    return found if all(np.all(np.isfinite(new) | ~np.isfinite(old)) for new, old in pairs) else None


def _outer(slopes: Floats) -> Floats:
    return np.asarray(np.einsum("tik,tjk->tij", slopes, slopes))
