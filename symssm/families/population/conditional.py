"""The model of one series given its effects, in its own family, with a panel's data."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symssm.data.dataset import Dataset
from symssm.families.population.effects import laws_of
from symssm.family import family_of
from symssm.inference.formulas import log_units
from symssm.likelihood import Likelihood
from symssm.spec.description import Spec, Start
from symssm.spec.series import for_moment_filter, ungrouped
from symssm.spec.validation import conditional
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, ModelError, suggestion

QUADRATURE = "quadrature"
MANY = 30  # series, from which one call for all of them beats a call of a family's own filter for each


own_spec = functools.lru_cache(maxsize=256)(conditional)


class SeriesModel:
    """`likelihood` treats the effects as parameters that all series share, but serves each series alone."""

    def __init__(
        self,
        spec: Spec,
        data: Dataset,
        method: str | None,
        fixed: Mapping[str, float],
        freed: tuple[str, ...],
    ) -> None:
        self.laws, own = laws_of(ungrouped(spec)), own_spec(spec)
        if freed:
            own = replace(own, starts=(*own.starts, *(Start(name, "diffuse") for name in freed)))
        self.covariates = {
            name: _constant(data, spec.inputs.index(name), name) for name in self.laws.covariates
        }
        offered = [each for each in family_of(own).methods if each not in family_of(own).quasi_methods]
        if method not in (None, *(offered := [QUADRATURE] * bool(spec.effects) + offered)):
            raise ModelError(f"This model has no method {method!r}. {suggestion(str(method), offered)}")
        quick = None if any(data.increments) else _quick_spec(own)
        self.in_lanes = (
            quick is not None and (bool(spec.effects) or len(data.edges) > MANY) and method != "grid"
        )
        self.spec = quick if quick and self.in_lanes else own
        self.passed = [*map(self.laws.names.index, own.names)]
        self.named = method if method in family_of(self.spec).methods else None
        self.fixed = {name: value for name, value in fixed.items() if name in own.names}
        self.data = replace(
            data, inputs=np.ascontiguousarray(data.inputs[:, [*map(spec.inputs.index, own.inputs)]])
        )
        self.likelihood = self.on(self.data)
        usual = self.likelihood.method if self.spec.family == own.family else offered[0]
        self.method = method or (QUADRATURE if spec.effects else usual)
        rows = self.likelihood.data
        self.inputs = np.empty((len(rows.values), len(spec.inputs)))  # on its rows, which may reach back
        for column, name in zip(self.inputs.T, spec.inputs, strict=True):
            column[:] = (
                rows.inputs[:, own.inputs.index(name)] if name in own.inputs else self._covariate(name)
            )

    def on(self, data: Dataset) -> Likelihood:
        """Each series alone keeps the rows that it has among the others."""
        family = family_of(self.spec)
        found = family.likelihood(self.spec, data, self.named, self.fixed)
        found.family, found.given = family, data if any(data.increments) else found.data
        return found

    def of_series(self, numbers: Integers) -> Likelihood:
        """The same for some of the series."""
        data = self.data
        lengths = np.diff(data.edges)[numbers]
        edges = np.append(0, lengths.cumsum())
        rows = np.arange(edges[-1]) + np.repeat(data.edges[numbers] - edges[:-1], lengths)
        parts = {"values": data.values, "inputs": data.inputs, "stamps": data.stamps, "spacing": data.spacing}
        taken: dict[str, Any] = {
            name: None if table is None else table[rows] for name, table in parts.items()
        }
        return self.on(
            replace(data, edges=edges, order=data.users_rows(rows), labels=None, loan=None, **taken)
        )

    @functools.cached_property
    def log_units(self) -> Floats:
        """For one series' parameters. The mean of a log-normal effect is a logarithm."""
        units = dict(zip(self.spec.names, self.likelihood.log_units(), strict=True))
        units |= dict(zip(self.laws.spec.names, log_units(self.laws.spec), strict=True)) | units
        for mean, in_logs in zip(self.laws.means, self.laws.in_logs, strict=True):
            terms = mean.node.parts if mean.node.kind == "sum" else [mean.node]
            units |= {term.text: 1.0 for term in terms if term.kind == "name" and in_logs}
        return np.array([units[name] for name in self.laws.spec.names])

    def _covariate(self, name: str) -> Floats | float:
        """An input that only an unused named expression holds is never read."""
        return self.covariates[name][self.likelihood.data.series] if name in self.covariates else 0.0


_quick_spec = functools.lru_cache(maxsize=256)(for_moment_filter)


def _constant(data: Dataset, column: int, name: str) -> Floats:
    """An input's value in each series."""
    values = data.inputs[data.edges[:-1], column]
    if (changes := data.inputs[:, column] != values[data.series]).any():
        row = int(changes.argmax())
        raise DataError(
            f"{name} is in a random effect's law, so it must be constant in a series, but it changes from "
            f"{values[data.series[row]]:g} to {data.inputs[row, column]:g} at {data.place(row)}."
        )
    return values
