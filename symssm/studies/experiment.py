"""A Monte Carlo study: simulate a model many times, and fit each path with each estimator."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from symssm import design
from symssm.data.dataset import Dataset
from symssm.data.prepare import prepare
from symssm.spec.storage import to_json
from symssm.spec.values import bounded_theta
from symssm.studies.checkpoint import Checkpoint
from symssm.studies.outcomes import FAILURES, Outcome, attempt, failure, rehearse, split_options
from symssm.studies.running import MOST_REPLICATIONS, Batch, root_seed, run, stream
from symssm.studies.summary import Study
from symssm.support.errors import DataError, ModelError

if TYPE_CHECKING:
    from symssm.model import Model

REHEARSALS = 10  # if none of these first paths can be simulated, the design is at fault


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
            return [failure(self.model, error)] * len(self.estimators)
        return [attempt(self.model, data, options, intervals=True) for options in self.estimators.values()]

    def path(self, replication: int) -> pd.DataFrame:
        return self.model.simulate(self.truth, **self.design, seed=stream(self.seed, replication))

    def data(self, replication: int) -> Dataset:
        return prepare(self.model.spec, self.path(replication), dt=self.design["dt"])

    def description(self) -> dict[str, Any]:
        """All that results depend on. The number of replications is not, so a study can be extended."""
        parts = {"truth": self.truth, **self.design, "estimators": [*map(list, self.estimators.items())]}
        return {"model": to_json(self.model.spec), "seed": self.seed, **_digested(parts)}


def study(
    model: Model,
    truth: Mapping[str, float],
    n: int | None = None,
    dt: float | None = None,
    replications: int = 1000,
    estimators: Mapping[Any, Mapping[str, Any]] | None = None,
    x0: Any = None,
    seed: Any = None,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    times: Any = None,
    inputs: Any = None,
) -> Study:
    """Fit `replications` simulated paths with each estimator, a label and its options of `fit`.

    Results depend on the seed alone. The executor is all local cores by default, or a number of
    processes, a concurrent.futures executor or a Dask client. A checkpoint file keeps finished work.
    """
    if not getattr(model, "parameters", None):
        raise ModelError("A study needs a model with a free parameter, as from symssm.load(path).")
    total = design.whole_number(replications, "replications", MOST_REPLICATIONS)
    saved = None if checkpoint is None else Checkpoint(checkpoint)
    seed = root_seed(saved.design.get("seed") if saved and seed is None else seed)
    theta = bounded_theta(model.spec, truth, "truth")
    values = dict(zip(model.parameters, theta.tolist(), strict=True))
    experiment = Experiment(
        model, values, _design(model, n, dt, times, x0, inputs), _estimators(estimators), seed
    )
    methods = _rehearse(experiment)
    outcomes = saved.resume(experiment.description(), len(methods), len(theta)) if saved else {}

    def keep(batch: Batch) -> None:
        if saved:
            saved.append(batch)
        outcomes.update(batch)

    waiting = [number for number in range(total) if number not in outcomes]
    try:
        run(experiment, zip(waiting, waiting, strict=True), total, executor, keep, total - len(waiting))
    except KeyboardInterrupt as interrupt:
        if saved:
            interrupt.add_note(
                f"{saved.path} holds {len(outcomes)} replications; run the study again to go on."
            )
        raise
    labels = [methods[0] or "default"] if estimators is None else list(experiment.estimators)
    return Study(experiment, labels, [outcomes[number] for number in range(total)])


def _design(model: Model, n: Any, dt: Any, times: Any, x0: Any, inputs: Any) -> dict[str, Any]:
    """The design in plain values, however it was given."""
    spec = model.spec
    stamps, step = design.schedule(spec, n, dt, times)
    first, rows = design.first_state(spec, x0), design.input_rows(spec, inputs, stamps)
    known = {} if first is None else dict(zip(model.states, first.tolist(), strict=True))
    return {
        "n": None if step is None else len(stamps) - 1,
        "dt": step,
        "times": stamps if step is None else None,
        "x0": {name: value for name, value in known.items() if not np.isnan(value)} or None,
        "inputs": {name: row for name, row in zip(spec.inputs, rows.T, strict=True) if name != "t"} or None,
    }


def _estimators(estimators: Any) -> dict[Any, dict[str, Any]]:
    if estimators is None:
        return {"default": {}}
    mappings = isinstance(estimators, Mapping) and all(
        isinstance(each, Mapping) for each in estimators.values()
    )
    if not mappings or not estimators:
        raise DataError("estimators must map labels to options of fit, as in {'paper': {'method': 'quasi'}}.")
    for label, options in estimators.items():
        if reading := split_options(options)[1]:
            raise DataError(
                f"The estimator {label!r} sets {', '.join(reading)}, but a study makes its own data."
            )
    return {label: dict(options) for label, options in estimators.items()}


def _rehearse(experiment: Experiment) -> list[str | None]:
    for replication in range(REHEARSALS):
        try:
            data = experiment.data(replication)
            break
        except FAILURES:
            if replication == REHEARSALS - 1:
                raise
    return [rehearse(experiment.model, data, options) for options in experiment.estimators.values()]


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
