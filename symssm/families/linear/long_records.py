"""Innovations and forecasts of a long record, without keeping the filter's output on every row."""

import copy
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from symssm.compiled.kernel import kernel
from symssm.compiled.packs import stack
from symssm.data.dataset import Dataset
from symssm.data.times import Laws, Times
from symssm.families.linear.exact import ExactLikelihood
from symssm.families.linear.general import GeneralFilter
from symssm.families.linear.kalman import DIFFUSE, FIRST, SEEN, SKIP
from symssm.families.linear.plan import Plan, Run, Stretch
from symssm.families.linear.recording import Recording, Rows, record, recorded, with_twins
from symssm.families.linear.steady_state import Recursion
from symssm.support.arrays import Flags, Floats, frozen
from symssm.support.errors import ModelError

LONG = 2**15  # rows of a series that repay this. Stretches are recorded in blocks of as many
FIRST_BLOCK = 2**8  # rows of a run, after which the filter may have reached its steady state
STEADY = 1e-11  # the distance from the steady covariance, in correlations, that counts as none


def innovations(exact: ExactLikelihood, theta: Floats) -> Floats:
    """Long runs go through the steady-state filter, once the general one has come to agree with it."""
    plan, system, row = exact.plan, exact.system, 0
    found = plan.coefficients(theta, 0)
    table, start = system.sampled(found, plan.usual, plan.longest)
    if table is None or start is None:
        raise ModelError("The model has no stationary law to start from at these parameters.")
    general, errors = GeneralFilter(plan, theta, found, table, start), np.empty(plan.values.shape)
    runs = [part for part in plan.parts if isinstance(part, Run) and part.count > LONG / 4]
    recursion = exact.recursion(theta) if runs else None
    for run in runs:
        _record_errors(general, row, run.first, errors)
        row, stop, block = run.first, run.first + run.count, FIRST_BLOCK
        while row < stop and not (recursion and _is_steady(general, recursion)):
            _record_errors(general, row, row := min(row + block, stop), errors)
            block = min(2 * block, LONG)
        if recursion and row < stop:
            _steady_errors(general, recursion, run, row, errors)
        row = stop
    _record_errors(general, row, len(errors), errors)
    return errors


def _record_errors(general: GeneralFilter, first: int, stop: int, errors: Floats) -> None:
    if first == stop:
        return
    system, whole = general.plan.system, general.plan.stretch(first, stop)
    for start, end in _blocks(whole):
        part = _after_blank_row(whole, start, end)
        filtered = recorded(general, part, system.channels(general.theta, part.inputs[1:]), system.flat, True)
        variances = np.where(part.marks == SEEN, filtered.variances, np.nan)
        errors[first + start : first + end] = (filtered.seen[:, :, -1] / np.sqrt(variances))[1:]


def _blocks(stretch: Stretch) -> Iterator[tuple[int, int]]:
    """None ends within a diffuse start."""
    start, count = 0, len(stretch.steps)
    while start < count:
        end = min(start + LONG, count)
        while end < count and stretch.phases[end] & (DIFFUSE | FIRST) == DIFFUSE:
            end += 1
        yield start, (start := end)


def _after_blank_row(stretch: Stretch, start: int, end: int) -> Stretch:
    """Some rows, after one that takes no time and only brings in the inputs that came before them."""
    columns: Any = stretch[:4]
    values, marks, steps, phases = (np.insert(each[start:end], 0, 0, axis=0) for each in columns)
    marks[0] = SKIP
    inputs = np.concatenate([stretch.inputs[start : start + 1], stretch.inputs[start : end + 1]])
    return Stretch(values, marks, steps, phases, inputs, stretch.lagged)


def _is_steady(general: GeneralFilter, recursion: Recursion) -> bool:
    cov, steady = general.state.ravel()[general.plan.system.law[:, :-1]], recursion.cov[:, :, 0, 0]
    sds = np.sqrt(steady.diagonal().clip(0))
    return bool(np.all(abs(cov - steady) <= STEADY * np.outer(sds, sds)))


def _steady_errors(
    general: GeneralFilter, recursion: Recursion, run: Run, first: int, errors: Floats
) -> None:
    transition, gain, design, direct, variance, _ = (matrix[:, :, 0, 0] for matrix in recursion)
    whitened = np.linalg.solve(np.linalg.cholesky(variance), np.hstack([-design, direct]))
    weights, kept = np.vstack([np.hstack([transition, gain]), whitened]), general.plan.system.keep
    mean = kept @ general.state[:, -1, 0, 0]
    steady = _steady_filter(len(mean), len(run.levels), run.channels.shape[1])
    steady(weights, run.values, frozen(run.channels), run.levels, first, run.first + run.count, mean, errors)
    general.state[:, -1, 0, 0] = mean @ kept


@functools.cache
def _steady_filter(size: int, outputs: int, inputs: int) -> Any:
    """The rows of `weights` give the next mean and then the errors, from the mean and a row's regressors."""
    width, height = size + outputs + 2 * inputs + 1, size + outputs

    def run(
        weights: Floats, values: Floats, channels: Floats, levels: Flags, first: int, stop: int, mean: Floats,
        errors: Floats,
    ) -> None:  # fmt: skip
        known, found = stack(width, (width,)), stack(height, (height,))
        known[width - 1] = 1.0
        for i in range(size):
            found[i] = mean[i]
        for row in range(max(first, 1), stop):
            for i in range(size):
                known[i] = found[i]
            for j in range(outputs):
                known[size + j] = values[row, j] - (values[row - 1, j] if levels[j] else 0.0)
            for c in range(inputs):
                known[height + c], known[height + inputs + c] = channels[row, c], channels[row - 1, c]
            for i in range(height):
                found[i] = 0.0
                for k in range(width - 1, -1, -1):  # the mean comes last, since it is the last to be ready
                    found[i] += weights[i, k] * known[k]
            for j in range(outputs):
                errors[row, j] = found[size + j]
        for i in range(size):
            mean[i] = found[i]

    return kernel(run, name=f"steady_errors_{size}_{outputs}_{inputs}", _nrt=False)


def forecast(exact: ExactLikelihood, theta: Floats, wanted: Times) -> Laws | None:
    """The laws after the last rows, from the filter's last state alone. None if part of that is diffuse."""
    if len(exact.data.edges) > 2:
        return _by_series(exact, theta, wanted)
    plan, twins = with_twins(exact.plan)
    totals = [_total(plan, output) for output in range(len(plan.levels))]
    if len(plan.pins) < plan.system.flat.sum() or np.isnan(totals).any():
        return None
    if (
        law := (ExactLikelihood(plan.system, plan.data, near=True) if twins else exact).last_law(theta)
    ) is None:
        raise ModelError("The model has no stationary law to start from at these parameters.")

    ends = copy.copy(plan)  # the first row and the last, which is all that the times and inputs need
    ends.data = data = _first_and_last(plan.data)
    ends.centring = plan.centring and replace(plan.centring, given=data)
    marks, phases = np.full(data.values.shape, SKIP, dtype=np.int8), np.zeros(2, dtype=np.int8)
    stretch = Stretch(data.values, marks, np.zeros(2), phases, data.inputs[[0, 0, 1]], any(data.increments))
    known = np.array([np.full(len(totals), np.nan), totals])
    rows = Rows(stretch, plan.system.channels(theta, data.inputs), known, data.edges, slice(None), law)
    wanted = wanted._replace(after=np.full(len(wanted.times), 2))
    return Recording(ends, twins, theta, wanted, *record(ends, rows.at(ends, theta, wanted), theta)).laws(
        False
    )


def _by_series(exact: ExactLikelihood, theta: Floats, wanted: Times) -> Laws | None:
    found = []
    for number, data in enumerate(exact.data.split()):
        if len(own := np.flatnonzero(wanted.series == number)):
            times = Times._make(each[own] for each in wanted)._replace(series=np.zeros(len(own), dtype=int))
            if (laws := forecast(ExactLikelihood(exact.system, data), theta, times)) is None:
                return None
            errors = np.broadcast_to(laws.errors, (len(own), *laws.errors.shape[1:]))
            found.append((laws.means, laws.covs, laws.offsets[1], errors))
    means, covs, channels, errors = map(np.concatenate, zip(*found, strict=True))
    assert laws is not None
    return Laws(means, covs, laws.design, (laws.offsets[0], channels, laws.offsets[2]), errors)


def _total(plan: Plan, output: int) -> float:
    """An integrated output's last level or the sum of its increments, and otherwise 0."""
    column, system = plan.values[:, output], plan.system
    if not system.integrated[output]:
        return 0.0
    if not plan.levels[output]:
        return float(column[1:].sum() if plan.data.complete else column.sum(where=column == column))
    return float(next((level for level in column[::-1] if level == level), np.nan))


def _first_and_last(data: Dataset) -> Dataset:
    """With no values."""
    times = (
        np.array([0, (len(data.values) - 1) * (data.step or 0)])
        if data.stamps is None
        else data.stamps[[0, -1]]
    )
    values, edges = np.full((2, data.values.shape[1]), np.nan), np.array([0, 2])
    return Dataset(values, data.increments, data.inputs[[0, -1]], edges, None, times, times - times[0])
