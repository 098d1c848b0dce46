"""The parametric bootstrap: data like the fitted ones, simulated at the estimate and fitted again."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from symssm import design
from symssm.data.dataset import Dataset
from symssm.data.table import Source
from symssm.family import family_of
from symssm.inference.uncertainty import relative_errors
from symssm.spec.description import Spec
from symssm.spec.grammar import parse
from symssm.studies.outcomes import FAILURES, Outcome, attempt, failure, outcome_table
from symssm.studies.running import MOST_REPLICATIONS, root_seed, run, stream
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

if TYPE_CHECKING:
    from symssm.fit import Fit
    from symssm.model import Model


@dataclass(frozen=True)
class Resampler:
    """All that a worker needs to run any replication."""

    model: Model
    spec: Spec  # the model's, with the law of an estimated start
    theta: Floats
    data: Dataset
    starts: list[tuple[int, Floats]]  # each series' first simulated row, and the states there that are given
    options: dict[str, Any]
    seed: int

    def __call__(self, replication: int) -> Outcome:
        try:
            data = self.resampled(stream(self.seed, replication))
        except FAILURES as error:
            return failure(self.model, error)
        return attempt(self.model, data, self.options)

    def resampled(self, rng: np.random.Generator) -> Dataset:
        """The data's times, inputs, series and blanks, with new values."""
        data, model = self.data, self.model
        spec = replace(self.spec, hold="step") if any(data.increments) else self.spec
        values = np.full(data.values.shape, np.nan)
        for (first, x0), stop in zip(self.starts, data.edges[1:], strict=True):
            if first < stop:
                times, inputs = data.times[first:stop], self._inputs(first, stop)
                paths = family_of(spec).simulate(spec, self.theta, times, data.step, x0, inputs, rng)
                for column, (name, summed) in enumerate(zip(model.outputs, data.increments, strict=True)):
                    path = paths[name]
                    values[first:stop, column] = np.diff(path, prepend=np.nan) if summed else path
        values[np.isnan(data.values)] = np.nan
        return replace(data, values=values)

    def _inputs(self, first: int, stop: int) -> Floats:
        """With increments a row's inputs are held over the step before it, and in a simulation after it."""
        inputs = self.data.inputs[first:stop].copy()
        if any(self.data.increments):
            given = [name != "t" for name in self.model.spec.inputs]
            inputs[:-1, given] = inputs[1:, given]
        return inputs


def bootstrap(fit: Fit, replications: int = 999, seed: Any = None, executor: Any = None) -> pd.DataFrame:
    """A row for each refit, by the fit's own method and with its fixed values."""
    total, job = (
        design.whole_number(replications, "replications", MOST_REPLICATIONS),
        resampler(fit, root_seed(seed)),
    )
    outcomes: dict[int, Outcome] = {}
    run(job, enumerate(range(total)), total, executor, outcomes.update)
    index = pd.RangeIndex(total, name="replication")
    return outcome_table(fit.model, [outcomes[number] for number in index], index)


def bootstrap_interval(
    fit: Fit,
    level: float = 0.95,
    replications: int = 999,
    seed: Any = None,
    executor: Any = None,
    names: list[str] | None = None,
) -> pd.DataFrame:
    """Bias-corrected percentile intervals, which keep within bounds and do not depend on the scale."""
    table = bootstrap(fit, replications, seed, executor)
    converged, messages = table.iloc[:, -2], table.iloc[:, -1]
    if failed := len(table) - converged.sum():
        report = f"{failed} of {len(table)} bootstrap fits failed. {messages[~converged].mode().iloc[0]}"
        if 2 * failed > len(table):
            raise DataError(report)
        warnings.warn(f"{report} The intervals rest on the others.", stacklevel=3)
    draws = np.array(table[list(fit.model.parameters)][converged], order="C")
    columns = dict(zip(fit.model.parameters, draws.T, strict=True))
    columns |= {name: np.array([each.jet(row)[0] for row in draws]) for name, each in fit.quantities.items()}
    index = pd.Index(fit.model.parameters if names is None else names, dtype=object)
    rows = [
        _corrected_quantiles(columns[name], fit.estimates[name], fit.ranges[name], level) for name in index
    ]
    return pd.DataFrame(rows, index, ["lower", "upper"])


def resampler(fit: Fit, seed: int) -> Resampler:
    likelihood, theta = fit.likelihood.with_start(fit.theta)
    start = {name: value for name, value in fit.params.items() if name not in fit.fixed}
    options = {"method": fit.method, "fixed": fit.fixed, "start": start, **fit.tuning}
    # From a bound or a loose estimate, one climb may stay where it began and understate the spread.
    loose = relative_errors(fit.likelihood, fit.optimum).max(initial=0) > 1 / 3
    options["restarts"] = bool(fit.at_bound or loose)
    data = replace(fit.likelihood.data, source=Source(), order=None, notes=())
    return Resampler(fit.model, likelihood.spec, theta, data, _starts(fit, likelihood, theta), options, seed)


def _starts(fit: Fit, likelihood: Any, theta: Floats) -> list[tuple[int, Floats]]:
    """What the likelihood is conditioned on is kept: the first level, or the diffuse states."""
    edges = likelihood.data.edges
    if fit.model.spec.family == "fractional":
        known = np.append(np.flatnonzero(~np.isnan(likelihood.levels).any(axis=1)), edges[-1])
        rows = known[np.searchsorted(known, edges[:-1])]
        return [(int(row), likelihood.levels[min(row, edges[-1] - 1)].copy()) for row in rows]
    spec = fit.model.spec
    diffuse = np.array([*fit.starts.values()]) == "diffuse"
    states = np.tile(np.where(diffuse, 0.0, np.nan), (len(edges) - 1, 1))
    texts = [state.drift for state in spec.states] + [text for _, text in spec.definitions]
    drivers = {name for text in texts for name in parse(text).names()}
    if any(diffuse & np.isin(fit.model.states, list(drivers))):  # the start of any other only shifts it
        from symssm.families.linear.states import laws

        smoothed = laws(likelihood, theta, None, True).means[edges[:-1]]
        states[:, diffuse] = np.nan_to_num(smoothed[:, diffuse])
    return list(zip(edges[:-1].tolist(), states, strict=True))


def _corrected_quantiles(draws: Floats, estimate: float, bounds: tuple[float, float], level: float) -> Floats:
    normal, margin = NormalDist(), 0.5 / len(draws)
    below = np.clip(np.mean(draws < estimate) + np.mean(draws == estimate) / 2, margin, 1 - margin)
    shift, z = 0 if estimate in bounds else 2 * normal.inv_cdf(below), normal.inv_cdf((1 + level) / 2)
    return np.quantile(draws, [normal.cdf(shift - z), normal.cdf(shift + z)], method="weibull")
