"""Filtered and smoothed states, the outputs' moments and residuals, from a recording of the filter."""

from __future__ import annotations

import functools
import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symssm.compiled.elementary import HALF_LOG_2PI
from symssm.compiled.native import Native
from symssm.compiled.staging import Table, count
from symssm.data.dataset import Dataset
from symssm.data.states import SINGULAR, roots
from symssm.data.times import Laws, Times
from symssm.families.nonlinear.engine import Rows
from symssm.families.nonlinear.filter import Plan
from symssm.families.nonlinear.laws import Regression
from symssm.families.nonlinear.likelihood import FilterLikelihood
from symssm.families.nonlinear.moments import dot, downstream, product, zeros
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, ModelError

ALLOWANCE = 10**6  # solver steps for each row, since a forecast may reach far
NODES = 15  # of Gauss-Hermite's rule, for the outputs' moments
AT_REST = 0.0124  # the level of the test of a stationary start: 2.5 sds for one state
FIRST_ROWS, MOST_ROWS = 100, 20_000  # that it reads, of one series and of several
UNSEEN = 10  # the ratio of a state's information in a noise to that in the drifts, beyond which it is lost
NUDGE = 1e-6  # of a state, for a difference


class Recording(NamedTuple):
    plan: Plan
    tape: Floats

    @staticmethod
    def of(
        likelihood: FilterLikelihood,
        theta: Floats,
        rows: Rows | None = None,
        tails: bool = False,
        kept: int = 0,
    ) -> Recording:
        engine, used = replace(likelihood.engine, allowance=ALLOWANCE), rows or likelihood.rows
        found = engine.run(used, np.array(theta, float, order="C"), assess=tails, records=True, kept=kept)
        if failure := found.failure:
            first = int(used.edges[np.searchsorted(used.edges, failure.row, side="right") - 1])
            later = f"{used.steps[first + 1 : failure.row + 1].sum():g} after the start of its series"
            raise DataError(likelihood.explained(failure, f"the time {later}" if rows else ""))
        return Recording(engine.plan(records=True), found.tape)

    @property
    def before(self) -> tuple[Floats, Floats, Floats]:
        """The means and covariances before each row's readings, and the covariances with the row before."""
        return self._moments(0)

    @property
    def after(self) -> tuple[Floats, Floats, Floats]:
        return self._moments(self.plan.dynamics.packing.size)

    @property
    def terms(self) -> Floats:
        return self.tape[:, 2 * self.plan.dynamics.packing.size]

    @property
    def tails(self) -> Floats:
        """By row and output: the log-probabilities of a value below the reading, and of one above it."""
        return self.tape[:, 2 * self.plan.dynamics.packing.size + 1 :].reshape(len(self.tape), -1, 2)

    def _moments(self, offset: int) -> tuple[Floats, Floats, Floats]:
        size = len(self.plan.starts)
        places = self.plan.dynamics.packing.unpack(itertools.count(1 + offset))  # and 0 for a literal zero
        mean, cov, carried = (np.array(each, dtype=int) for each in places)
        squares = np.where((both := np.array([cov, carried])) > 0, self.tape[:, both - 1], 0.0)
        squares = squares.reshape(len(self.tape), 2, size, size)
        return self.tape[:, mean - 1], squares[:, 0], squares[:, 1]


def innovations(likelihood: FilterLikelihood, theta: Floats) -> Floats:
    """Normal scores. A count or a censored value takes a seeded random place in its step (Dunn and Smyth)."""
    from scipy.special import ndtri_exp

    below, above = np.moveaxis(Recording.of(likelihood, theta, tails=True).tails, 2, 0)
    stepped = np.array([output.is_count and likelihood.method != "ekf" for output in likelihood.spec.outputs])
    with np.errstate(all="ignore"):
        masses = np.maximum(
            1 - np.exp(below) - np.exp(above), np.exp(np.minimum(below, above)) * 1e-9 + 1e-300
        )
        masses *= stepped | np.isinf(below) | np.isinf(above)
        shares = np.random.default_rng(0).random(below.shape)
        below, above = (
            np.logaddexp(below, np.log(shares * masses)),
            np.logaddexp(above, np.log((1 - shares) * masses)),
        )
        return np.where(below < above, ndtri_exp(below), -ndtri_exp(above))


def least_innovations(likelihood: FilterLikelihood, theta: Floats) -> Floats:
    from scipy.special import ndtri_exp

    below, above = np.moveaxis(Recording.of(likelihood, theta, tails=True).tails, 2, 0)
    return np.maximum(ndtri_exp(below), 0) - np.maximum(ndtri_exp(above), 0)


def terms(likelihood: FilterLikelihood, theta: Floats) -> Floats:
    counted = ~np.isnan(likelihood.rows.values)
    counted.flat[likelihood.rows.conditioned[:-1].astype(int)] = False
    return Recording.of(likelihood, theta).terms + HALF_LOG_2PI * counted.sum(axis=1)


def laws(likelihood: FilterLikelihood, theta: Floats, wanted: Times | None, smooth: bool) -> Laws:
    shown: Any
    rows, shown = (likelihood.rows, slice(None)) if wanted is None else _with_times(likelihood, wanted)
    whole = wanted is None or smooth or likelihood.engine.module.WINDOWS
    kept = 0 if whole else int(np.min(shown))  # so a forecast records none of the past
    recording = Recording.of(likelihood, theta, None if wanted is None else rows, kept=kept)
    means, covs = _smoothed(recording, rows) if smooth else recording.after[:2]
    taken = shown - kept if kept else shown
    means, covs = likelihood.engine.averaged(rows, theta, means)[taken], covs[taken]
    if wanted is not None and not smooth:
        _require_room(likelihood, wanted, means)
    own = by_row(theta, likelihood.data if wanted is None else wanted)
    moments = functools.cache(
        lambda: output_moments(recording.plan, own, rows.inputs[shown], means.copy(), covs.copy())
    )
    outputs, size = len(likelihood.spec.outputs), len(likelihood.spec.states)  # without any accumulators
    errors = np.zeros((1, outputs, outputs)) if wanted is None else moments()[2]
    unused = np.zeros((outputs, size)), (np.zeros(outputs), means[:, :0], np.zeros((outputs, 0)))
    return Laws(means[:, :size].copy(), covs[:, :size, :size].copy(), *unused, errors, lambda: moments()[:2])


def by_row(theta: Floats, rows: Dataset | Times) -> Floats:
    """Parameters that are given by series, as a generated module takes them."""
    return theta if theta.ndim == 1 else theta[rows.series].T


def _require_room(likelihood: FilterLikelihood, wanted: Times, means: Floats) -> None:
    """Each average has one accumulator, so it has no value where its window would overlap another."""
    data, averages = likelihood.data, means[:, len(likelihood.spec.states) :]
    for i in np.flatnonzero(np.isnan(averages).any(axis=1) & wanted.beyond(data))[:1]:
        time = data.index(wanted.times[[i]], wanted.series[[i]]).tolist()[0]
        raise DataError(
            f"The window of an average that ends at {time} overlaps that of the last row or of an earlier "
            "time, and a nonlinear model's windows may not overlap. Forecast at times that are at least a "
            "window apart. For the states alone, smooth(times=) takes any times."
        )


def paths(
    likelihood: FilterLikelihood, theta: Floats, wanted: Times | None, count: int, rng: np.random.Generator
) -> Floats:
    """Forward filtering and backward sampling, from the normal law whose moments the smoother gives."""
    rows, shown = (likelihood.rows, slice(None)) if wanted is None else _with_times(likelihood, wanted)
    recording = Recording.of(likelihood, theta, None if wanted is None else rows)
    (before, spread, _), (means, covs, _) = recording.before, recording.after
    gains = _gains(recording, rows)
    covs[:-1] -= gains[1:] @ spread[1:] @ gains[1:].mT  # given the next row's states
    drawn = roots(covs) @ rng.standard_normal((*means.shape, count)) + means[..., None]
    for row in range(len(means) - 1, 0, -1):
        drawn[row - 1] += gains[row] @ (drawn[row] - before[row, :, None])
    return drawn[shown].transpose(2, 0, 1)


def diffuse_starts(likelihood: FilterLikelihood, theta: Floats) -> Floats:
    """Each series' smoothed first states, before any impulse, and NaN for those that are not diffuse."""
    firsts, kinds = likelihood.data.edges[:-1], np.array(likelihood.engine.starts, dtype=str)
    starts = np.full((len(firsts), len(kinds)), np.nan)
    if "diffuse" in likelihood.engine.starts:
        recording, inputs = Recording.of(likelihood, theta), likelihood.rows.inputs[firsts].T
        means = _smoothed(recording, likelihood.rows)[0][firsts]
        if likelihood.spec.impulses:
            jumps = recording.plan.dynamics.module.jumps(theta, inputs, means.T, zeros(len(kinds)))[0]
            means -= np.column_stack(np.broadcast_arrays(*jumps))
        starts[:, kinds == "diffuse"] = means[:, kinds == "diffuse"]
    return starts


def starts_at_rest(settled: FilterLikelihood, free: FilterLikelihood, theta: Floats) -> bool:
    """Whether the starts that a diffuse filter finds could be draws from the stationary law."""
    from scipy.special import chdtri

    count = min(int(free.rows.edges[-1]), FIRST_ROWS if len(free.rows.edges) == 2 else MOST_ROWS)
    rows, used = free.rows.head(count), np.array(settled.engine.starts) != np.array(free.engine.starts)
    firsts = rows.edges[:-1].astype(int)
    means, covs = (each[firsts] for each in _smoothed(Recording.of(free, theta, rows), rows))
    blank = settled.rows.head(count)._replace(values=np.full((count, rows.values.shape[1]), np.nan))
    try:
        centres, spreads, _ = (each[firsts] for each in Recording.of(settled, theta, blank).before)
    except DataError:  # these parameters have no stationary law
        return False
    squares = (means - centres)[:, used] ** 2 / np.einsum("sii->si", covs + spreads)[:, used]
    return bool(np.nansum(squares) < chdtri(squares.size, AT_REST))


def require_visible(likelihood: FilterLikelihood, theta: Floats) -> None:
    """A Gaussian filter learns of a hidden state from the drifts that hold it, and not from their noise."""
    module = likelihood.engine.module
    measured, size = {i for each in module.MEASUREMENTS for i in each.states}, len(module.STATES)
    measured.update(likelihood.engine.split)
    hidden = [j for j, noisy in enumerate(downstream(module, module.NOISY)) if noisy and j not in measured]
    if module.ADDITIVE or not hidden:
        return
    rows = likelihood.rows.head(FIRST_ROWS)
    means, count = Recording.of(likelihood, theta, rows).after[0].T, int(rows.edges[-1])
    with np.errstate(all="ignore"):
        _, slopes, noises = module.dynamics(theta, rows.inputs[:count].T, means, zeros(size))
        for j in hidden:
            nudge = NUDGE * (abs(means[j]) + (means[j] == 0))
            moved = module.dynamics(
                theta, rows.inputs[:count].T, means + np.eye(size)[j, :, None] * nudge, zeros(size)
            )[2]
            others = [i for i in range(size) if i != j and np.any(noises[i][i] > 0)]
            in_noise = [np.nanmedian(((moved[i][i] / noises[i][i] - 1) / nudge) ** 2 / 2) for i in others]
            in_drift = [np.nanmedian(slopes[i][j] ** 2 * rows.steps[:count] / noises[i][i]) for i in others]
            if sum(in_noise) > UNSEEN * sum(in_drift):
                loudest = module.STATES[others[int(np.argmax(in_noise))]]
                raise ModelError(
                    f"{module.STATES[j]} shows mainly in the size of the noise of "
                    f"{loudest}, from which this filter learns nothing. "
                    "Write the changes as a measurement instead, as in change ~ Normal(0, s*exp(V/2))."
                )


def _with_times(likelihood: FilterLikelihood, wanted: Times) -> tuple[Rows, Integers]:
    """The rows with a blank one at each wanted time that has none, and where each wanted time then is."""
    spec, data, rows, new = likelihood.spec, likelihood.data, likelihood.rows, wanted.rows < 0
    after, times, beyond = wanted.after[new], wanted.times[new], wanted.beyond(data)[new]
    if (after == data.edges[wanted.series[new]]).any():
        raise DataError("A nonlinear model's states are not estimated before the start of their series.")
    inputs, following = rows.inputs[after - 1], np.where(beyond, after - 1, after)
    if spec.hold == "linear":
        with np.errstate(all="ignore"):
            shares = (times - data.times[after - 1]) / (data.times[following] - data.times[after - 1])
            inputs += shares[:, None] * (rows.inputs[following] - inputs)
    inputs[beyond] = wanted.inputs[new][beyond]
    for i, name in enumerate(spec.inputs):
        if name == "t" or name in spec.impulses:
            inputs[:, i] = times if name == "t" else np.nan_to_num(inputs[:, i]) * beyond
    places = after + np.arange(len(after))
    steps, previous = np.insert(rows.steps, after, 0.0), data.times[after - 1]
    previous[1:] = np.where(after[1:] == after[:-1], times[:-1], previous[1:])
    steps[places[~beyond] + 1] = (data.times[following] - times)[~beyond]
    steps[places] = times - previous

    def moved(old: Integers) -> Integers:
        return old + np.searchsorted(after, old, side="right")

    conditioned, output = np.divmod(rows.conditioned[:-1], len(spec.outputs))
    merged = Rows(
        np.append(moved(data.edges[:-1]), len(steps)).astype(float),
        steps,
        np.ascontiguousarray(np.insert(rows.inputs, after, inputs, axis=0)),
        np.ascontiguousarray(np.insert(rows.values, after, np.nan, axis=0)),
        rows.priors,
        np.append(moved(conditioned.astype(int)) * len(spec.outputs) + output, -1.0),
    )
    shown = moved(wanted.rows)
    shown[new] = places
    return merged, shown


def _smoothed(recording: Recording, rows: Rows) -> tuple[Floats, Floats]:
    """Rauch, Tung and Striebel's smoother."""
    (before, spread, _), (means, covs, _) = recording.before, recording.after
    if not recording.plan.dynamics.packing.places:
        return means, covs
    means, covs, *others = map(np.ascontiguousarray, (means, covs, before, spread, _gains(recording, rows)))
    _smoother(means.shape[1])(np.array([len(means)], float), means, covs, *others)
    return means, covs


def _gains(recording: Recording, rows: Rows) -> Floats:
    """For each row, the regression of the states of the row before on its own."""
    _, spread, carried = recording.before
    sds = np.sqrt(np.einsum("tii->ti", spread).clip(0))
    units = np.where(sds > 0, sds, np.inf)
    units = units[:, None] * units[..., None]
    gains = carried.swapaxes(1, 2) @ (np.linalg.pinv(spread / units, SINGULAR, hermitian=True) / units)
    gains[rows.edges[:-1].astype(int)] = 0
    return gains


@functools.cache
def _smoother(size: int) -> Native:
    return Native(_smooth_back, 6, size)


def _smooth_back(
    size: int, rows: Table, means: Table, covs: Table, before: Table, spread: Table, gains: Table
) -> None:
    for back in count(1, rows[0]):
        row = rows[0] - back
        gain, later, predicted = (
            [each.row(row * size + i, size) for i in range(size)] for each in (gains, covs, spread)
        )
        shift = [x - y for x, y in zip(means.row(row, size), before.row(row, size), strict=True)]
        half = product(
            gain, [[x - y for x, y in zip(*pair, strict=True)] for pair in zip(later, predicted, strict=True)]
        )
        for i in range(size):
            means[(row - 1) * size + i] += dot(gain[i], shift)
            for j in range(size):
                covs[((row - 1) * size + i) * size + j] += dot(half[i], gain[j])


def output_moments(
    plan: Plan, theta: Floats, inputs: Floats, means: Floats, covs: Floats
) -> tuple[Floats, Floats, Floats]:
    """The means and covariances of the outputs' expected values, and the mean variances of their noise."""
    outputs, count = plan.dynamics.module.MEASUREMENTS, len(means)
    expected, variances, noises = np.ones((3, len(outputs), count))
    slopes = np.zeros((count, len(outputs), means.shape[1]))
    context = theta, inputs.T, expected, np.ones(len(outputs))
    with np.errstate(all="ignore"):
        for i, output in enumerate(outputs):
            parts = output.regressions(*context, means.T, covs.transpose(1, 2, 0))
            nodes = [
                _nodes(part, covs, positive)
                for part, positive in zip(parts, (False, output.positive), strict=True)
            ]
            centre = output.law(*context, *(part and part.mean for part in parts)).moments()[0]
            first, second, noise = np.zeros((3, count))
            for (weight, location, one), (share, feature, other) in itertools.product(*nodes):
                mean, variance = output.law(*context, location, feature).moments()
                change = weight * share * (mean - centre)
                first, second, noise = (
                    first + change,
                    second + change * (mean - centre),
                    noise + weight * share * variance,
                )
                slopes[:, i] += np.asarray(change)[..., None] * (one + other)
            expected[i], variances[i], noises[i] = centre + first, second - first**2, noise
        joint = slopes @ covs @ slopes.swapaxes(1, 2)
    np.einsum("tii->it", joint)[:] = variances
    return expected.T, joint, np.where(np.eye(len(outputs)), noises.T[:, None], 0.0)


@functools.cache
def _gauss_hermite() -> tuple[Floats, Floats]:
    return np.polynomial.hermite_e.hermegauss(NODES)


def _nodes(
    part: Regression | None, covs: Floats, positive: bool
) -> list[tuple[float, Floats | None, Floats]]:
    """Weights and values, each with what it adds to the slopes of a regression on the states."""
    if part is None:
        return [(1.0, None, np.zeros(1))]
    slopes = np.column_stack([np.broadcast_to(each, len(covs)) for each in part.slopes])
    variance = np.maximum(np.einsum("ti,tij,tj->t", slopes, covs, slopes) + part.residual, 0)
    places, weights = _gauss_hermite()
    logs = np.nan_to_num(np.log1p(variance / part.mean**2))
    values = [
        part.mean * np.exp(x * np.sqrt(logs) - logs / 2) if positive else part.mean + x * np.sqrt(variance)
        for x in places
    ]
    precision = np.where(variance > 0, 1 / variance, 0.0)
    return [
        (weight, value, slopes * ((value - part.mean) * precision)[:, None])
        for weight, value in zip(weights / weights.sum(), values, strict=True)
    ]
