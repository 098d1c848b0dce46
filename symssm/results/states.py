"""Filtered, smoothed and forecast states, and residuals, labelled with the user's own times and names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from symssm.data.times import Laws
from symssm.family import Family, family_of
from symssm.inference.crossings import quantile
from symssm.results import requests
from symssm.results.bands import Moments, with_uncertainty
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError, suggestion

if TYPE_CHECKING:
    from symssm.fit import Fit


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
        rows, columns = np.divmod(np.flatnonzero(np.isnan(means)), len(names))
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


def family(fit: Fit) -> Family:
    return family_of(fit.model.spec)


def estimated(fit: Fit, times: Any, inputs: Any, series: Any, smooth: bool) -> States:
    data = fit.likelihood.data
    if times is None and series is None:
        rows = data.own_rows
        found = family(fit).laws(*fit.likelihood.with_start(fit.theta), None, smooth)
        return _labelled(fit, _taken(found, rows), data.index()[rows])
    request = requests.at_times(data, times, series)
    return _labelled(fit, _laws_at(fit, request, inputs, smooth)(fit.theta), data.index(*request))


def forecast(fit: Fit, steps: Any, times: Any, inputs: Any, dt: Any, series: Any, uncertain: bool) -> States:
    if not isinstance(uncertain, bool | np.bool_):
        raise DataError(f"parameter_uncertainty must be True or False, not {uncertain!r}.")
    request = requests.ahead(fit.likelihood.data, steps, times, dt, series)
    laws_at, index = _laws_at(fit, request, inputs, smooth=False), fit.likelihood.data.index(*request)

    def moments(theta: Floats) -> list[Moments]:
        laws = laws_at(theta)
        means, covs = _seen(laws)
        return [Moments(laws.means, laws.covs), Moments(means, covs + laws.errors)]

    known = moments(fit.theta)
    states, outputs = with_uncertainty(fit, moments, known) if uncertain else known
    return States(*states, index, fit.model.states, partial(States, *outputs, index, fit.model.outputs))


def residuals(fit: Fit) -> pd.DataFrame:
    """At the plain maximum, since a corrected estimate would leave a coarse rule's error in them."""
    data, errors = fit.likelihood.data, innovations(fit, fit.optimum.theta)
    rows = np.zeros(len(errors), dtype=bool)
    rows[data.own_rows] = True
    rows &= ~np.isnan(errors).all(axis=1) | np.isnan(data.values).all(axis=1)
    return pd.DataFrame(errors[rows], data.index()[rows], list(fit.model.outputs), copy=False)


def innovations(fit: Fit, theta: Floats) -> Floats:
    """Standardised errors of prediction, for every row of the data and every output."""
    return family(fit).innovations(*fit.likelihood.with_start(theta))


def output_number(fit: Fit, output: str | None) -> int:
    """The first output by default."""
    if output is not None and output not in fit.model.outputs:
        raise ModelError(f"{output!r} is not observed. {suggestion(str(output), fit.model.outputs)}")
    return 0 if output is None else fit.model.outputs.index(output)


def _laws_at(fit: Fit, request: requests.Request, inputs: Any, smooth: bool) -> Callable[[Floats], Laws]:
    """The laws at the requested times, as a function of the parameters."""
    (likelihood, theta), own = fit.likelihood.with_start(fit.theta), family(fit)
    needed = dict(zip(likelihood.spec.inputs, own.needed_inputs(likelihood, theta), strict=True))
    wanted, order = requests.placed(likelihood.data, request, inputs, needed)
    return lambda theta: _taken(own.laws(*fit.likelihood.with_start(theta), wanted, smooth), order)


def _taken(laws: Laws, rows: Any) -> Laws:
    constant, channels, weights = laws.offsets
    errors = laws.errors[rows] if len(laws.errors) > 1 else laws.errors
    return Laws(laws.means[rows], laws.covs[rows], laws.design, (constant, channels[rows], weights), errors)


def _labelled(fit: Fit, laws: Laws, index: pd.Index) -> States:
    outputs = partial(_outputs, laws, index, fit.model.outputs)
    return States(laws.means, laws.covs, index, fit.model.states, outputs)


def _outputs(laws: Laws, index: pd.Index, names: Sequence[str]) -> States:
    return States(*_seen(laws), index, names)


def _seen(laws: Laws) -> Moments:
    """The outputs without their noise. Each draws on its own states alone, as others may be undetermined."""
    constant, channels, weights = laws.offsets
    means, covs = constant + channels @ weights.T, np.zeros((len(channels), len(constant), len(constant)))
    entries = [(output, state, laws.design[output, state]) for output, state in np.argwhere(laws.design)]
    for i, k, weight in entries:
        means[:, i] += weight * laws.means[:, k]
        for j, m, other in entries:
            covs[:, i, j] += weight * other * laws.covs[:, k, m]
    return Moments(means, covs)
