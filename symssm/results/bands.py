"""Forecast bands that include the uncertainty of the estimates."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symssm.inference.survey import Mixture
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

if TYPE_CHECKING:
    from symssm.fit import Fit

NUDGE = 1e-3  # of a standard error, for a difference
BAND = 2.2  # the signed root at which the future value's profile is read: a little beyond that of 95%


class Moments(NamedTuple):
    means: Floats  # by time and variable
    covs: Floats


Forecaster = Callable[[Floats], list[Moments]]  # of the states, and of the outputs, at given parameters


def with_uncertainty(fit: Fit, forecaster: Forecaster, known: list[Moments]) -> list[Moments]:
    """The same means, with their mean squared errors for covariances.

    The delta method gives the estimates' share. Where a parameter's profile is no parabola, the
    forecast is averaged along that profile instead, and the delta method serves for the other
    parameters, given that one. At each time the widest of these is taken.

    An average gives a plateau of the likelihood little weight, though the truth may well lie on it.
    So no band is narrower than that of the profile likelihood of the future value.
    """
    root = _root(fit.estimate.covariance)
    slopes = _slopes(fit, forecaster, known, root)
    widest = [each.covs + _outer(slope) for each, slope in zip(known, slopes, strict=True)]
    floors = [_variances(each.covs).copy() for each in known]
    for mixture in fit.auto.mixtures:
        averages, axis = _averaged(fit, forecaster, known, mixture, floors), root[mixture.parameter]
        axis = axis / (np.linalg.norm(axis) or 1)
        # The other estimates' variances grow as the noise does.
        growth = np.exp(_log_ratios(averages[-1], known[-1].covs).mean(axis=1))[:, None, None]
        for covs, mixed, slope in zip(widest, averages, slopes, strict=True):
            mixed += growth * _outer(slope - (slope @ axis)[..., None] * axis)
            wider = _log_ratios(mixed, covs).sum(axis=1) > 0
            covs[wider] = mixed[wider]
    for covs, floor in zip(widest, floors, strict=True):
        np.fmax(_variances(covs), floor, out=_variances(covs))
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


def _averaged(
    fit: Fit, forecaster: Forecaster, known: list[Moments], mixture: Mixture, floors: list[Floats]
) -> list[Floats]:
    """The mean squared errors over the mixture. It raises the floors to its profile likelihood's band."""
    totals, mass = [np.zeros(each.covs.shape) for each in known], 0.0
    for weight, root, offset in zip(*mixture[1:], strict=True):
        if not (found := _attempt(fit, forecaster, known, offset) if offset.any() else known):
            continue
        mass += weight
        for total, floor, each, here in zip(totals, floors, found, known, strict=True):
            shifts = np.nan_to_num(each.means - here.means)
            total += weight * (each.covs + _outer(shifts[..., None]))
            if root < BAND:
                rest = np.sqrt(np.maximum(_variances(each.covs), 0) * (BAND**2 - root**2))
                np.fmax(floor, ((abs(shifts) + rest) / BAND) ** 2, out=floor)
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


def _variances(covs: Floats) -> Floats:
    """A view of the diagonals."""
    return np.asarray(np.einsum("tii->ti", covs))


def _log_ratios(covs: Floats, others: Floats) -> Floats:
    """Of the variances, and 0 where either has none."""
    with np.errstate(all="ignore"):
        ratios = np.log(_variances(covs) / _variances(others))
    return np.where(np.isfinite(ratios), ratios, 0)


def _outer(slopes: Floats) -> Floats:
    return np.asarray(np.einsum("tik,tjk->tij", slopes, slopes))
