"""What each replication of a study does: simulate the model, and fit the path with each estimator."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from symssm import design
from symssm.data.dataset import Dataset
from symssm.data.prepare import prepare
from symssm.spec.description import Spec
from symssm.spec.storage import to_json
from symssm.studies.outcomes import FAILURES, Outcome, attempt, failure, rehearse, split_options
from symssm.studies.panel import panel_inputs, series_column, series_count
from symssm.studies.running import stream
from symssm.support.errors import DataError

REHEARSALS = 10  # if none of these first paths can be simulated, the design is at fault


class Model(Protocol):
    """What a study needs of a `symssm.Model`."""

    spec: Spec

    def fit(self, data: Any, **options: Any) -> Any: ...
    def simulate(self, params: Any, *design: Any, **options: Any) -> pd.DataFrame: ...
    def information(self, at: Any, *design: Any, **options: Any) -> pd.DataFrame: ...


@dataclass(frozen=True)
class Experiment:
    """All that a worker needs to run any replication."""

    model: Model
    truth: dict[str, float]
    design: dict[str, Any]  # the options of `simulate`
    estimators: dict[Any, dict[str, Any]]
    seed: int

    def __call__(self, replication: int) -> list[Outcome]:
        try:
            data = self.data(replication)
        except FAILURES as error:
            return [failure(self.model.spec, error)] * len(self.estimators)
        return [self._outcome(data, options) for options in self.estimators.values()]

    def path(self, replication: int) -> pd.DataFrame:
        return self.model.simulate(self.truth, **self.design, seed=stream(self.seed, replication))

    def data(self, replication: int) -> Dataset:
        series = series_column(self.model.spec) if "series" in self.design else None
        return prepare(self.model.spec, self.path(replication), dt=self.design["dt"], series=series)

    def _outcome(self, data: Dataset, options: dict[str, Any]) -> Outcome:
        return attempt(self.model.spec, lambda: self.model.fit(data, **options).record, intervals=True)

    def description(self) -> dict[str, Any]:
        """All that results depend on. The number of replications is not, so a study can be extended."""
        parts = {"truth": self.truth, **self.design, "estimators": [*map(list, self.estimators.items())]}
        return {"model": to_json(self.model.spec), "seed": self.seed, **_digested(parts)}


def plain_design(
    spec: Spec, n: Any, dt: Any, times: Any, x0: Any, inputs: Any, series: Any
) -> dict[str, Any]:
    """The design in plain values, however it was given."""
    stamps, step = design.schedule(spec, n, dt, times)
    first, table = (
        design.first_state(spec, x0),
        panel_inputs(spec, inputs, stamps, series_count(series, stamps)),
    )
    columns = table[0].T if (table == table[0]).all() else np.moveaxis(table, 2, 0)
    given = {name: column for name, column in zip(spec.inputs, columns, strict=True) if name != "t"}
    given |= {
        name: inputs[name]
        for name in spec.groupings
        if name not in given and name in (inputs if hasattr(inputs, "keys") else ())
    }
    known = (
        {} if first is None else dict(zip((state.name for state in spec.states), first.tolist(), strict=True))
    )
    return {
        "n": None if step is None else len(stamps) - 1,
        "dt": step,
        "times": stamps if step is None else None,
        "x0": {name: value for name, value in known.items() if not np.isnan(value)} or None,
        "inputs": given or None,
    } | ({} if series is None else {"series": len(table)})


def checked_estimators(spec: Spec, estimators: Any) -> dict[Any, dict[str, Any]]:
    if estimators is None:
        return {"default": {}}
    mappings = isinstance(estimators, Mapping) and all(
        isinstance(each, Mapping) for each in estimators.values()
    )
    if not mappings or not estimators:
        raise DataError("estimators must map labels to options of fit, as in {'paper': {'method': 'quasi'}}.")
    for label, options in estimators.items():
        if reading := split_options(spec, options)[1]:
            raise DataError(
                f"The estimator {label!r} sets {', '.join(reading)}, but a study makes its own data."
            )
    return {label: dict(options) for label, options in estimators.items()}


def methods_of(experiment: Experiment) -> list[str | None]:
    """The estimators' methods. It raises what every replication would, before any is run."""
    for replication in range(REHEARSALS):
        try:
            data = experiment.data(replication)
            break
        except FAILURES:
            if replication == REHEARSALS - 1:
                raise
    return [rehearse(experiment.model.spec, data, options) for options in experiment.estimators.values()]


def _digested(value: Any) -> Any:
    """A value for JSON, with a hash in place of a long array."""
    if hasattr(value, "keys"):
        return {str(key): _digested(each) for key, each in dict(value).items()}
    if isinstance(value, list | tuple):
        return [_digested(each) for each in value]
    if isinstance(value, np.ndarray) and value.size > 16:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value if isinstance(value, int | float | None) else str(value)
