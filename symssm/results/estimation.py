"""From a model and its data to the record of a fit, and from a record to simulated data."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from symssm import structure
from symssm.data.checks import require_distinct_times, require_variation
from symssm.data.dataset import Dataset
from symssm.data.prepare import prepare
from symssm.data.table import Source
from symssm.family import family_of
from symssm.likelihood import Likelihood
from symssm.replicates import Starts, replicated
from symssm.results.record import Record
from symssm.spec.description import Spec
from symssm.spec.series import labelled
from symssm.spec.values import bounded_values
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

T = TypeVar("T")
Values = Mapping[str, float]

HIGHER = 0.01  # a gain in log-likelihood that makes another maximum
MOST_MOVES = 10  # to a higher maximum; a likelihood that keeps rising has none


def with_labels(spec: Spec, data: Any, options: dict[str, Any]) -> tuple[Spec, Any, dict[str, Any]]:
    """Parameters that are `by` a column take their names from the data, which must then be read first."""
    if not spec.groupings:
        return spec, data, options
    dataset = prepare(spec, data, **options)
    return labelled(spec, dataset.groups), dataset, {}


def likelihood_of(
    spec: Spec, data: Any, method: str | None = None, fixed: Values | None = None, **options: Any
) -> Likelihood:
    """The options are those of the data, and the method's own."""
    spec, data, options = with_labels(spec, data, options)
    spec = replace(spec, priors=()) if spec.priors else spec  # so that other priors find the same caches
    held, family = bounded_values(spec, fixed, "fixed"), family_of(spec)
    tuning = {name: options.pop(name) for name in family.options if name in options}
    for name in tuning:
        if method != family.options[name].method:
            raise ModelError(f"{name} can be given only with method={family.options[name].method!r}.")
    dataset = data if isinstance(data, Dataset) and not options else prepare(spec, data, **options)
    if held:
        require_distinct_times(spec, dataset, held)
    if method is None:
        family = family_of(spec := family.restated(spec, dataset))
    likelihood = family.likelihood(spec, dataset, method, held, **tuning)
    likelihood.family, likelihood.tuning, likelihood.given = family, tuning, dataset
    return likelihood


def estimate(
    spec: Spec,
    name: str,
    data: Any,
    method: str | None = None,
    start: Values | None = None,
    fixed: Values | None = None,
    restarts: bool = True,
    priors: Any = None,
    **options: Any,
) -> Record:
    """`name` is the model's, and the rest are the arguments of `Model.fit`."""
    spec, data, options = with_labels(spec_with(spec, priors), data, options)
    verdict = verdict_for(spec, fixed)
    likelihood, starts = prepared(spec, verdict, data, method, start, fixed, **options)
    if spec.priors:
        from symssm.results.penalised import penalised

        likelihood = penalised(likelihood, spec.priors)
    else:
        likelihood.require_enough_data()
    used, optimum = likelihood.fitted(starts, restarts)
    used, optimum = used.relabelled(optimum, verdict.transform(optimum.theta))
    used.family, used.given = likelihood.family, likelihood.given
    return Record.at(used, optimum, name)


def spec_with(spec: Spec, priors: Any) -> Spec:
    """The model with a call's priors. Their laws need scipy.special, which a plain fit does without."""
    if priors is None:
        return spec
    from symssm.spec.priors import with_priors

    return with_priors(spec, priors)


def verdict_for(spec: Spec, fixed: Values | None) -> structure.Verdict:
    """A model that is not identifiable is refused, unless it has priors, which may make up for that."""
    judge = structure.verdict if spec.priors else structure.required_verdict
    return judge(replace(spec, priors=()) if spec.priors else spec, bounded_values(spec, fixed, "fixed"))


def prepared(
    spec: Spec,
    verdict: structure.Verdict,
    data: Any,
    method: str | None,
    start: Values | None,
    fixed: Values | None,
    **options: Any,
) -> tuple[Likelihood, dict[str, float]]:
    """The likelihood and the start values, with the signs that are arbitrary made positive."""
    declared = {each.name: each.start for each in spec.free if each.start is not None}
    starts = {**declared, **bounded_values(spec, start, "start")}
    likelihood = likelihood_of(spec, data, method, fixed, **options)
    require_variation(spec, likelihood.data)
    likelihood.keep_positive(verdict.even)
    return likelihood, {key: abs(value) if key in verdict.even else value for key, value in starts.items()}


def settled(record: Record, work: Callable[[Record], T]) -> tuple[Record, T]:
    """The record with the work's result. If the work meets a higher maximum, both are those at that one."""
    while True:
        result = work(record)
        if (higher := _higher(record)) is None:
            return record, result
        record = higher


def _higher(record: Record) -> Record | None:
    """The maximum that is reached from the highest point of any profile, if it beats the record's own."""
    survey, old = record.memo.get("survey"), record.optimum
    if record.applied or survey is None or len(record.moves) >= MOST_MOVES:
        return None
    point, survey.highest = survey.highest, old
    if point.value < old.value + HIGHER:
        return None
    likelihood, start = record.objective, dict(zip(record.spec.names, point.theta.tolist(), strict=True))
    with contextlib.suppress(DataError, ModelError):  # it may lead to what cannot be an estimate
        new = likelihood.maximum(start, restarts=False)
        if (
            new.value - likelihood.handicap(new.theta)
            > old.value - likelihood.handicap(old.theta) + HIGHER / 2
        ):
            transform = structure.verdict(record.spec, record.fixed).transform(new.theta)
            used, new = likelihood.relabelled(new, transform)
            used.family, used.given = likelihood.family, likelihood.given
            return Record.at(used, new, record.name, (*record.moves, record.loglik))
    return None


@dataclass(frozen=True)
class Replicates:
    """Data like the fitted ones, simulated at the estimate: the same times, inputs, series and blanks."""

    spec: Spec  # the model's, with the law of an estimated start
    theta: Floats
    data: Dataset
    starts: Starts

    @staticmethod
    def of(record: Record) -> Replicates:
        likelihood, theta = record.likelihood.with_start(record.theta)
        data = replace(record.likelihood.data, source=Source(), order=None, notes=())
        return Replicates(likelihood.spec, theta, data, record.family.given_starts(likelihood, theta))

    def draw(self, rng: np.random.Generator) -> Dataset:
        return replicated(self.spec, self.theta, self.data, self.starts, rng)
