"""Normal laws of the states or outputs, labelled with the user's own times and names."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from symssm.data.times import Laws
from symssm.spec.description import Output
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

EXACT = 1e-7  # an sd below this share of the mean leaves no band
SINGULAR = 1e-13  # an eigenvalue of a correlation matrix that is only rounding


def quantile(level: float) -> float:
    """The number of standard errors on either side of a normal interval."""
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise DataError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return NormalDist().inv_cdf((1 + level) / 2)


def seen(laws: Laws) -> tuple[Floats, Floats]:
    """The outputs' means and covariances, without their noise.

    Each draws on its own states alone, since others may be undetermined.
    """
    if laws.seen:
        return laws.seen()
    (constant, channels, weights), design = laws.offsets, laws.design
    unknown = np.isnan(laws.means)
    means, covs = laws.means, laws.covs
    if unknown.any():
        means, covs = np.where(unknown, 0, means), np.where(unknown[:, None] | unknown[..., None], 0, covs)
    means = constant + channels @ weights.T + means @ design.T
    means[unknown @ (design.T != 0)] = np.nan
    if np.array_equal(design, np.eye(*design.shape)):  # which keeps a covariance that is NaN in its place
        return means, covs[:, : len(design), : len(design)].copy()
    return means, np.einsum("ik,tkm,jm->tij", design, covs, design, optimize=True)


def roots(covs: Floats) -> Floats:
    """For each covariance matrix, which may be singular, a matrix R such that it is R R'."""
    sds = np.sqrt(np.einsum("...ii->...i", covs).clip(0))
    units = np.where(sds > 0, sds, np.inf)
    sizes, axes = np.linalg.eigh(covs / units[..., None] / units[..., None, :])
    return sds[..., None] * axes * np.sqrt(np.where(sizes > SINGULAR, sizes, 0))[..., None, :]


class Ranges(NamedTuple):
    """What keeps the outputs' bands within the values that they can take."""

    laws: Sequence[Output]
    tops: Mapping[str, Floats]  # the number of trials at each time, for the outputs that have one
    readings: bool  # the laws are those of measurements, so counts are whole

    def band(self, name: str, mean: Floats, sd: Floats, level: float) -> Floats | None:
        """Central quantiles of a log-normal, gamma or beta law with these moments. None if it is normal."""
        from scipy.special import betaincinv, gammaincinv, ndtri

        own, shares = next(x for x in self.laws if x.name == name), (1 + np.array([[-level], [level]])) / 2
        if not (own.is_count or own.law == "LogNormal"):
            return None
        pad = 0.5 * (own.is_count and self.readings)  # each whole number stands for the stretch around it
        top, centre = self.tops.get(name, np.inf), mean + pad
        with np.errstate(all="ignore"):
            spread, span = (sd / centre) ** 2, top + 2 * pad
            if not own.is_count:
                ends = centre * np.exp(ndtri(shares) * np.sqrt(np.log1p(spread)) - np.log1p(spread) / 2)
            elif name in self.tops:
                size = np.maximum((span / centre - 1) / spread - 1, 1e-9)
                ends = span * betaincinv(size * centre / span, size * (1 - centre / span), shares)
            else:
                ends = centre * spread * gammaincinv(1 / spread, shares)
            ends = np.where(sd > EXACT * abs(mean), ends - pad, mean + 0 * sd)
        ends = np.where(np.isinf(sd), np.where(shares < 0.5, 0, top), ends)
        return np.clip(ends.round() if pad else ends, 0, top) + 0.0


class States:
    """Means and covariances, with a row for each time. What the data leave open is NaN, with an sd of inf."""

    def __init__(
        self,
        means: Floats,
        covs: Floats,
        index: pd.Index,
        names: Sequence[str],
        outputs: Callable[[], States] | None = None,
        ranges: Ranges | None = None,
    ) -> None:
        rows, columns = np.divmod(np.flatnonzero(np.isnan(means)), len(names) or 1)
        covs[rows, columns], covs[rows, :, columns] = np.nan, np.nan
        covs[rows, columns, columns] = np.inf
        sd = np.maximum(np.einsum("tii->it", covs), 0, order="C").T
        np.sqrt(sd, out=sd)
        self.mean = pd.DataFrame(means, index, list(names), copy=False)
        self.sd = pd.DataFrame(sd, index, list(names), copy=False)
        self.cov, self._outputs, self.ranges = covs, outputs, ranges

    @cached_property
    def outputs(self) -> States:
        """The same for what is observed. Only a forecast includes the noise of measuring it."""
        return self._outputs() if self._outputs else self

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """A column for each state under "lower" and under "upper"."""
        reach, centre = quantile(level) * self.sd, self.mean.fillna(0)
        lower, upper = centre - reach, centre + reach
        for name in self.mean if self.ranges else ():
            lower[name], upper[name] = self.band(name, level)
        return pd.concat({"lower": lower, "upper": upper}, axis=1)

    def band(self, name: str, level: float = 0.95) -> Floats:
        """The lower and upper ends for one variable. Those of a count or a log-normal lie in its range."""
        mean, sd, z = self.mean[name].fillna(0).to_numpy(), self.sd[name].to_numpy(), quantile(level)
        ends = self.ranges.band(name, mean, sd, level) if self.ranges else None
        return np.array([mean - z * sd, mean + z * sd]) if ends is None else ends

    def to_frame(self) -> pd.DataFrame:
        """One table: the series and the time, then each state beside its sd."""
        table = dict(self.mean.index.to_frame(index=False).items())
        for key in [key for key in table if key in self.mean]:
            table[f"{key}_"] = table.pop(key)
        for name in self.mean:
            label = f"{name}_sd"
            while label in self.mean or label in table:
                label += "_"
            table |= {name: self.mean[name].to_numpy(), label: self.sd[name].to_numpy()}
        return pd.DataFrame(table, copy=False)

    def __len__(self) -> int:
        return len(self.mean)

    def __repr__(self) -> str:
        return repr(self._beside())

    def _repr_html_(self) -> str | None:
        return self._beside()._repr_html_()

    def _beside(self) -> pd.DataFrame:
        return pd.concat({"mean": self.mean, "sd": self.sd}, axis=1)
