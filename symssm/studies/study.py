"""A Monte Carlo study and its results."""

from __future__ import annotations

import contextlib
import math
import os
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from symssm import design
from symssm.spec.series import labelled
from symssm.spec.values import bounded_theta
from symssm.studies.checkpoint import Checkpoint
from symssm.studies.experiment import Experiment, checked_estimators, methods_of, plain_design
from symssm.studies.outcomes import FAILURES, Outcome, outcome_table
from symssm.studies.panel import series_count, series_groups
from symssm.studies.running import MOST_REPLICATIONS, Batch, root_seed, run
from symssm.support.arrays import Floats
from symssm.support.errors import ModelError
from symssm.support.jsonable import jsonable

COLUMNS = ["truth", "mean", "bias", "sd", "stderr", "predicted", "coverage", "failed"]
MONTE_CARLO = ["bias_mc", "sd_mc", "stderr_mc", "coverage_mc"]


def study(
    model: Any,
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
    series: int | None = None,
) -> Study:
    """Fit `replications` simulated paths with each estimator, a label and its options of `fit`.

    Results depend on the seed alone. The executor is all local cores by default, or a number of
    processes, a concurrent.futures executor or a Dask client. A checkpoint file keeps finished work.
    With `series`, each replication is a panel of so many series, with new random effects.
    """
    if not getattr(model, "parameters", None):
        raise ModelError("A study needs a model with a free parameter, as from symssm.load(path).")
    total = design.whole_number(replications, "replications", MOST_REPLICATIONS)
    saved = None if checkpoint is None else Checkpoint(checkpoint)
    seed = root_seed(saved.design.get("seed") if saved and seed is None else seed)
    if model.spec.effects and series is None:
        raise ModelError("A study of random effects needs the number of series in each panel. Give series=.")
    if model.spec.groupings:
        count = series_count(series, design.schedule(model.spec, n, dt, times)[0])
        model = model.from_spec(
            labelled(model.spec, series_groups(model.spec, truth, inputs, count)), model.name
        )
    theta = bounded_theta(model.spec, truth, "truth")
    values = dict(zip(model.spec.names, theta.tolist(), strict=True))
    experiment = Experiment(
        model,
        values,
        plain_design(model.spec, n, dt, times, x0, inputs, series),
        checked_estimators(model.spec, estimators),
        seed,
    )
    methods = methods_of(experiment)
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


class Study:
    """Every fit of a study, and their summary."""

    def __init__(self, experiment: Experiment, labels: list[Any], replications: list[list[Outcome]]) -> None:
        self.model, self.truth, self.seed = experiment.model, experiment.truth, experiment.seed
        self.replications = len(replications)
        self.estimators = dict(zip(labels, experiment.estimators.values(), strict=True))
        self._experiment = experiment
        self._outcomes = dict(zip(labels, zip(*replications, strict=True), strict=True))

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """A row for each estimator and replication, failed ones included."""
        levels = [list(self.estimators), range(self.replications)]
        index = pd.MultiIndex.from_product(levels, names=["estimator", "replication"])
        return outcome_table(
            self.model.spec, [each for fits in self._outcomes.values() for each in fits], index
        )

    def summary(self) -> pd.DataFrame:
        """Statistics of the converged fits, the number of the others, and Monte Carlo errors (`_mc`)."""
        rows = {}
        for label, outcomes in self._outcomes.items():
            fits = np.array([each[:4] for each in outcomes if each.converged]).reshape(-1, 4, len(self.truth))
            for number, (name, truth) in enumerate(self.truth.items()):
                rest = {"predicted": self._predicted[label][number], "failed": len(outcomes) - len(fits)}
                rows[label, name] = _statistics(truth, *fits[:, :, number].T) | rest
        index = pd.MultiIndex.from_tuples(rows, names=["estimator", "parameter"])
        return pd.DataFrame(list(rows.values()), index, COLUMNS + MONTE_CARLO)

    def path(self, replication: int) -> pd.DataFrame:
        """The data of one replication, simulated again."""
        return self._experiment.path(replication)

    def plot(self) -> Any:
        """A matplotlib Figure with a histogram for each estimator and parameter, against its normal limit."""
        from symssm.plots.histograms import histograms

        converged = [each.converged for fits in self._outcomes.values() for each in fits]
        return histograms(self.estimates[converged], self.summary())

    def to_dict(self) -> dict[str, Any]:
        summary = self.summary()
        tables = {label: summary.xs(label).to_dict("index") for label in self.estimators}
        failures = {label: self._failures(label) for label in self.estimators}
        return jsonable(
            {"replications": self.replications, "seed": self.seed, "summary": tables, "failures": failures}
        )

    def __repr__(self) -> str:
        heading, table, failures = self._shown()
        return "\n".join([heading, "", table.to_string(), *failures])

    def _repr_html_(self) -> str:
        from symssm.symbolic.objects import typeset

        heading, table, failures = self._shown()
        first, second, *last = (
            f"<p>{escape(text)}</p>" for text in (typeset(self.model.spec), heading, *failures)
        )
        return "\n".join([first, second, table.to_html(), *last])

    def _shown(self) -> tuple[str, pd.DataFrame, list[str]]:
        summary = self.summary()
        table = summary[["mean", "bias", "sd", "stderr", "predicted", "coverage", "failed"]].astype(object)
        for name in table.columns[:-1]:
            errors = summary[f"{name}_mc"] if name in ("bias", "sd", "coverage") else [0] * len(table)
            table[name] = [_rounded(value, error) for value, error in zip(summary[name], errors, strict=True)]
        failures = [
            f"{label}: {count} failed. {cause}"
            for label in self.estimators
            for cause, count in self._failures(label).most_common(3)
        ]
        heading = (
            f"{self.replications:,} replications, seed {self.seed}. ± gives a Monte Carlo standard error."
        )
        return heading, table, failures

    def _failures(self, label: Any) -> Counter[str]:
        return Counter(each.message for each in self._outcomes[label] if not each.converged)

    @cached_property
    def _predicted(self) -> dict[Any, Floats]:
        return {label: self._spread(options) for label, options in self.estimators.items()}

    def _spread(self, options: dict[str, Any]) -> Floats:
        """The standard deviations that the design's Fisher information predicts; NaN where it has none."""
        planned = self._experiment.design
        fixed = {self.model.spec.spelling(str(name)) for name in dict(options.get("fixed") or {})}
        free = np.array([name not in fixed for name in self.truth])
        spread = np.where(free, np.nan, 0)
        if planned["dt"] is not None:
            with contextlib.suppress(*FAILURES), np.errstate(all="ignore"):
                plan = {key: planned[key] for key in ("n", "dt", "x0", "inputs")}
                information = self.model.information(
                    self.truth, method=options.get("method"), **plan
                ).to_numpy() * planned.get("series", 1)
                spread[free] = np.sqrt(np.linalg.inv(information[np.ix_(free, free)]).diagonal())
        return spread


def _rounded(value: float, error: float) -> str:
    """A value, to the digits that its error leaves meaningful."""
    if not error > 0:
        return f"{value:.5g}"
    decimals = 1 - math.floor(math.log10(error))
    if 0 <= decimals <= 6:
        return f"{value:.{decimals}f} ± {error:.{decimals}f}"
    return f"{value:.3g} ± {error:.2g}"


def _statistics(
    truth: float, estimates: Floats, errors: Floats, lower: Floats, upper: Floats
) -> dict[str, float]:
    mean, mean_error = _mean(estimates)
    variance, variance_error = _mean((estimates - mean) ** 2)
    sd = math.sqrt(variance * len(estimates) / (len(estimates) - 1)) if len(estimates) > 1 else math.nan
    stderr, stderr_error = _mean(errors[np.isfinite(errors)])
    coverage, coverage_error = _mean(((lower <= truth) & (truth <= upper)).astype(float))
    return {
        "truth": truth,
        "mean": mean,
        "bias": mean - truth,
        "sd": sd,
        "stderr": stderr,
        "coverage": coverage,
        "bias_mc": mean_error,
        "sd_mc": variance_error / (2 * sd) if sd else 0.0,  # needs no normality
        "stderr_mc": stderr_error,
        "coverage_mc": coverage_error,
    }


def _mean(values: Floats) -> tuple[float, float]:
    """A mean and its standard error."""
    count = len(values)
    if count > 1 and values.min() == values.max():  # a fixed parameter shows no rounding error
        return values[0], 0.0
    error = values.std(ddof=1) / math.sqrt(count) if count > 1 else math.nan
    return values.mean() if count else math.nan, error
