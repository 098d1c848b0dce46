"""Filtered, smoothed, drawn and forecast states, and residuals."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from symssm.data.states import Ranges, States, seen
from symssm.data.times import Laws, Times
from symssm.design import generator, whole_number
from symssm.results import requests
from symssm.results.labels import inputs_in, names_in
from symssm.results.record import Record
from symssm.results.survey import Mixture
from symssm.spec.dependence import Dependence, dependence
from symssm.spec.description import Spec
from symssm.spec.grammar import parse
from symssm.spec.windows import windows
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, ModelError, suggestion

MOST_DRAWN = 5 * 10**8  # numbers in all paths, which is 4 GB
NUDGE = 1e-3  # of a standard error, for a difference
BAND = 2.2  # the signed root at which the future value's profile is read: a little beyond that of 95%


class Moments(NamedTuple):
    means: Floats  # by time and variable
    covs: Floats


Forecaster = Callable[[Floats], list[Moments]]  # of the states, and of the outputs, at given parameters


def estimated(record: Record, times: Any, inputs: Any, series: Any, smooth: bool) -> States:
    data = record.likelihood.data
    if times is None and series is None:
        rows = data.own_rows
        found = record.family.laws(*record.likelihood.with_start(record.theta), None, smooth)
        return _labelled(record, _taken(found, rows), data.index()[rows], data.inputs[rows])
    return requested(record, requests.at_times(data, times, series), inputs, smooth)


def requested(record: Record, request: requests.Request, inputs: Any, smooth: bool) -> States:
    laws_at, held = _laws_at(record, request, inputs, smooth)
    return _labelled(record, laws_at(record.theta), record.likelihood.data.index(*request), held)


def error_bars(record: Record, rows: slice) -> Floats:
    """The sd of each measurement's noise on some rows."""
    data, numbers = record.likelihood.data, np.arange(rows.start, rows.stop)
    wanted = Times(data.times[rows], data.series[rows], numbers + 1, numbers, data.inputs[rows])
    errors = record.family.laws(*record.likelihood.with_start(record.theta), wanted, False).errors
    return np.sqrt(np.broadcast_to(_variances(errors), (len(numbers), len(record.outputs))))


def forecast(
    record: Record, steps: Any, times: Any, inputs: Any, dt: Any, series: Any, uncertain: bool
) -> States:
    if not isinstance(uncertain, bool | np.bool_):
        raise DataError(f"parameter_uncertainty must be True or False, not {uncertain!r}.")
    request = requests.ahead(record.likelihood.data, steps, times, dt, series)
    laws_at, held = _laws_at(record, request, inputs, smooth=False)
    index, ranges = record.likelihood.data.index(*request), ranges_of(record, held, readings=True)

    def moments(theta: Floats) -> list[Moments]:
        laws = laws_at(theta)
        means, covs = seen(laws)
        return [Moments(laws.means, laws.covs), Moments(means, covs + laws.errors)]

    known = moments(record.theta)
    states, outputs = _with_uncertainty(record, moments, known) if uncertain else known
    return States(
        *states, index, record.states, partial(States, *outputs, index, record.outputs, None, ranges)
    )


def paths(record: Record, count: Any, times: Any, seed: Any, inputs: Any, series: Any) -> pd.DataFrame:
    own = times is None and series is None
    request = None if own else requests.at_times(record.likelihood.data, times, series)
    return paths_at(record, request, inputs, count, seed)


def paths_at(
    record: Record, request: requests.Request | None, inputs: Any, count: Any, seed: Any
) -> pd.DataFrame:
    (likelihood, theta), data = record.likelihood.with_start(record.theta), record.likelihood.data
    if not record.states:
        raise ModelError("This model has no states to draw.")
    if request is None:
        wanted, rows, index = None, data.own_rows, data.index()[data.own_rows]
    else:
        (wanted, rows), index = _placed(record, request, inputs), data.index(*request)
    count = whole_number(count, "count", max(MOST_DRAWN // (len(index) * len(record.states)), 1))
    drawn = record.family.paths(likelihood, theta, wanted, count, generator(seed))[:, rows]
    each = index if isinstance(index, pd.MultiIndex) else pd.MultiIndex.from_arrays([index])
    codes = [np.arange(count).repeat(len(each)), *(np.tile(level, count) for level in each.codes)]
    labels = pd.MultiIndex([range(count), *each.levels], codes, names=["draw", *each.names])
    return pd.DataFrame(drawn.reshape(len(labels), -1), labels, list(record.states), copy=False)


def residuals(record: Record) -> pd.DataFrame:
    """At the plain maximum, since a corrected estimate would leave a coarse rule's error in them."""
    data, errors = record.likelihood.data, record.innovations(record.optimum.theta)
    rows = np.zeros(len(errors), dtype=bool)
    rows[data.own_rows] = True
    rows &= ~np.isnan(errors).all(axis=1) | np.isnan(data.values).all(axis=1)
    return pd.DataFrame(errors[rows], data.index()[rows], list(record.outputs), copy=False)


def ranges_of(record: Record, inputs: Floats, readings: bool) -> Ranges | None:
    """None if every output may take any value. `inputs` has a row for each time."""
    outputs = record.spec.outputs
    if not any(each.is_count or each.law == "LogNormal" for each in outputs):
        return None
    bounded = (each for each in outputs if each.law in ("Binomial", "Bernoulli"))
    return Ranges(outputs, {x.name: _evaluated(record, x.shape or "1", inputs) for x in bounded}, readings)


def _evaluated(record: Record, text: str, inputs: Floats) -> Floats:
    """An expression of the inputs and the parameters, on each row."""
    spec, names = record.spec, names_in(record.spec, [text])
    used = [i for i, name in enumerate(spec.inputs) if name in names]
    distinct, places = np.unique(
        np.column_stack([np.zeros(len(inputs)), inputs[:, used]]), axis=0, return_inverse=True
    )

    def value(row: Floats) -> float | None:
        given = {**record.params, **{spec.inputs[i]: x for i, x in zip(used, row[1:], strict=True)}}
        return _dependences(spec, [text], given)[0].value

    return np.array([*map(value, distinct)], dtype=float)[places.ravel()]


def _dependences(
    spec: Spec, texts: list[str], given: Mapping[str, float], input: str = ""
) -> list[Dependence]:
    """Of some expressions on one input, where some names have given values."""
    names, values = names_in(spec, texts), {**spec.constants, **given}
    known = dict.fromkeys(names, Dependence()) | {k: Dependence(value=float(x)) for k, x in values.items()}
    known[input] = Dependence(input=input)
    for name, definition in spec.definitions:
        if name in names:
            known[name] = dependence(parse(definition), known)
    return [dependence(parse(text), known) for text in texts]


def _switched_off(spec: Spec, fixed: Mapping[str, float]) -> list[str]:
    """The inputs that act only through a gain that is fixed at 0."""
    if 0 not in {**spec.constants, **fixed}.values():
        return []
    texts = [text for state in spec.states for text in state.texts]
    texts += [text for output in spec.outputs for text in output.texts]
    texts += [window.width for window in windows(spec)]
    return [
        name
        for name in inputs_in(spec, texts)
        if not any(each.input for each in _dependences(spec, texts, fixed, name))
    ]


def output_number(record: Record, output: str | None) -> int:
    """The first output by default."""
    if output is not None and output not in record.outputs:
        raise ModelError(f"{output!r} is not observed. {suggestion(str(output), record.outputs)}")
    return 0 if output is None else record.outputs.index(output)


def _laws_at(
    record: Record, request: requests.Request, inputs: Any, smooth: bool
) -> tuple[Callable[[Floats], Laws], Floats]:
    """The laws at the requested times, as a function of the parameters, and the inputs at those times."""
    (wanted, order), own = _placed(record, request, inputs), record.family
    held = np.where(np.isnan(wanted.inputs), record.likelihood.data.inputs[wanted.after - 1], wanted.inputs)

    def laws(theta: Floats) -> Laws:
        return _taken(own.laws(*record.likelihood.with_start(theta), wanted, smooth), order)

    return laws, held[order]


def _placed(record: Record, request: requests.Request, inputs: Any) -> tuple[Times, Integers]:
    likelihood, theta = record.likelihood.with_start(record.theta)
    needed = dict(zip(likelihood.spec.inputs, record.family.needed_inputs(likelihood, theta), strict=True))
    idle = _switched_off(record.spec, record.fixed)
    wanted, places = requests.placed(likelihood.data, request, inputs, needed | dict.fromkeys(idle, False))
    for column in map(likelihood.spec.inputs.index, idle):  # any number will do, but 0 times NaN is NaN
        wanted.inputs[:, column] = likelihood.data.inputs[wanted.after - 1, column]
    return wanted, places


def _taken(laws: Laws, rows: Any) -> Laws:
    constant, channels, weights = laws.offsets
    errors = laws.errors[rows] if len(laws.errors) > 1 else laws.errors
    outputs = laws.seen and partial(_seen_on, laws, rows)
    offsets = constant, channels[rows], weights
    return Laws(laws.means[rows], laws.covs[rows], laws.design, offsets, errors, outputs)


def _seen_on(laws: Laws, rows: Any) -> Moments:
    means, covs = seen(laws)
    return Moments(means[rows], covs[rows])


def _labelled(record: Record, laws: Laws, index: pd.Index, inputs: Floats) -> States:
    outputs = partial(_outputs, laws, index, record.outputs, ranges_of(record, inputs, readings=False))
    return States(laws.means, laws.covs, index, record.states, outputs)


def _outputs(laws: Laws, index: pd.Index, names: Sequence[str], ranges: Ranges | None) -> States:
    return States(*seen(laws), index, names, None, ranges)


def _with_uncertainty(record: Record, forecaster: Forecaster, known: list[Moments]) -> list[Moments]:
    """The same means, with their mean squared errors for covariances.

    The delta method gives the estimates' share. Where a parameter's profile is no parabola, the
    forecast is averaged along that profile instead, and the delta method serves for the other
    parameters, given that one. At each time the widest of these is taken.

    An average gives a plateau of the likelihood little weight, though the truth may well lie on it.
    So no band is narrower than that of the profile likelihood of the future value.
    """
    root = _root(record.estimate.covariance)
    slopes = _slopes(record, forecaster, known, root)
    widest = [each.covs + _outer(slope) for each, slope in zip(known, slopes, strict=True)]
    floors = [_variances(each.covs).copy() for each in known]
    for mixture in record.auto.mixtures:
        averages, axis = _averaged(record, forecaster, known, mixture, floors), root[mixture.parameter]
        axis = axis / (np.linalg.norm(axis) or 1)
        # The other estimates' variances grow as the noise does.
        growth = np.exp(_log_ratios(averages[-1], known[-1].covs).mean(axis=1))[:, None, None]
        for covs, mixed, slope in zip(widest, averages, slopes, strict=True):
            mixed += growth * _outer(slope - (slope @ axis)[..., None] * axis)
            wider = _log_ratios(mixed, covs).sum(axis=1) > 0
            covs[wider] = mixed[wider]
    for covs, floor in zip(widest, floors, strict=True):
        np.fmax(_variances(covs), floor, out=_variances(covs))
    return [Moments(each.means, covs) for each, covs in zip(known, widest, strict=True)]


def _root(covariance: Floats) -> Floats:
    """A square root with a column for each direction. Parameters with no standard error stay put."""
    used = covariance.diagonal() > 0
    errors = np.sqrt(covariance.diagonal()[used])
    sizes, axes = np.linalg.eigh(covariance[np.ix_(used, used)] / errors / errors[:, None])
    root = np.zeros((len(used), len(errors)))
    root[used] = errors[:, None] * axes * np.sqrt(np.maximum(sizes, 0))
    return root


def _slopes(record: Record, forecaster: Forecaster, known: list[Moments], root: Floats) -> list[Floats]:
    """Of the means along each column of the root, by time, variable and column."""
    slopes = [np.zeros((*each.means.shape, root.shape[1])) for each in known]
    room = np.minimum(record.theta - record.likelihood.lower, record.likelihood.upper - record.theta)
    for k, column in enumerate(root.T):
        used = (column != 0) & (room > 0)
        nudge = NUDGE * (room[used] / abs(column[used])).min(initial=1)
        if found := _attempt(record, forecaster, known, nudge * column):
            for slope, each, here in zip(slopes, found, known, strict=True):
                slope[..., k] = np.nan_to_num(each.means - here.means) / nudge
    return slopes


def _averaged(
    record: Record, forecaster: Forecaster, known: list[Moments], mixture: Mixture, floors: list[Floats]
) -> list[Floats]:
    """The mean squared errors over the mixture. It raises the floors to its profile likelihood's band."""
    totals, mass = [np.zeros(each.covs.shape) for each in known], 0.0
    for weight, root, offset in zip(*mixture[1:], strict=True):
        if not (found := _attempt(record, forecaster, known, offset) if offset.any() else known):
            continue
        mass += weight
        for total, floor, each, here in zip(totals, floors, found, known, strict=True):
            shifts = np.nan_to_num(each.means - here.means)
            total += weight * (each.covs + _outer(shifts[..., None]))
            if root < BAND:
                rest = np.sqrt(np.maximum(_variances(each.covs), 0) * (BAND**2 - root**2))
                np.fmax(floor, ((abs(shifts) + rest) / BAND) ** 2, out=floor)
    return [total / (mass or 1) for total in totals]


def _attempt(
    record: Record, forecaster: Forecaster, known: list[Moments], offset: Floats
) -> list[Moments] | None:
    """The forecast at other parameters, unless the model breaks down there."""
    try:
        with np.errstate(all="ignore"):
            found = forecaster(
                np.clip(record.theta + offset, record.likelihood.lower, record.likelihood.upper)
            )
    except (DataError, ModelError, np.linalg.LinAlgError):
        return None
    pairs = (pair for each, here in zip(found, known, strict=True) for pair in zip(each, here, strict=True))
    return found if all(np.all(np.isfinite(new) | ~np.isfinite(old)) for new, old in pairs) else None


def _variances(covs: Floats) -> Floats:
    """A view of the diagonals."""
    return np.asarray(np.einsum("tii->ti", covs))


def _log_ratios(covs: Floats, others: Floats) -> Floats:
    """Of the variances, and 0 where either has none."""
    with np.errstate(all="ignore"):
        ratios = np.log(_variances(covs) / _variances(others))
    return np.where(np.isfinite(ratios), ratios, 0)


def _outer(slopes: Floats) -> Floats:
    return np.asarray(np.einsum("tik,tjk->tij", slopes, slopes))
