"""Normal laws of the states or outputs, labelled with the user's own times and names."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import NormalDist

import numpy as np
import pandas as pd

from symssm.data.times import Laws
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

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


class States:
    """Normal laws, with a row for each time. What the data leave open has a mean of NaN and an sd of inf."""

    def __init__(
        self,
        means: Floats,
        covs: Floats,
        index: pd.Index,
        names: Sequence[str],
        outputs: Callable[[], States] | None = None,
    ) -> None:
        rows, columns = np.divmod(np.flatnonzero(np.isnan(means)), len(names) or 1)
        covs[rows, columns], covs[rows, :, columns] = np.nan, np.nan
        covs[rows, columns, columns] = np.inf
        sd = np.maximum(np.einsum("tii->it", covs), 0, order="C").T
        np.sqrt(sd, out=sd)
        self.mean = pd.DataFrame(means, index, list(names), copy=False)
        self.sd = pd.DataFrame(sd, index, list(names), copy=False)
        self.cov, self._outputs = covs, outputs

    @cached_property
    def outputs(self) -> States:
        """The same for what is observed. Only a forecast includes the noise of measuring it."""
        return self._outputs() if self._outputs else self

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """A column for each state under "lower" and under "upper"."""
        reach, centre = quantile(level) * self.sd, self.mean.fillna(0)
        return pd.concat({"lower": centre - reach, "upper": centre + reach}, axis=1)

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
