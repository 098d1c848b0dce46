"""Start values, from fits in which the series share their effects: the naive pooled estimates."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from symssm.families.population.conditional import SeriesModel
from symssm.families.population.effects import Jet
from symssm.families.population.rules import few
from symssm.inference.formulas import evaluated
from symssm.inference.objective import INVALID, Evaluation, Objective, Optimum
from symssm.inference.optimise import optimise
from symssm.likelihood import Likelihood
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, ModelError

POOLED_ROWS, FEWEST_SERIES = 250, 4  # that a pooled fit is made on
STARTS = 8, 30  # the fewest and the most of its search. The fewest nearly always meet both of two twins.
STEPS = 40  # of each climb
SAME = 25.0  # the squared distance in standard errors within which two pooled maxima start alike
RIVAL = 0.1  # for each value: a pooled maximum so far below the best is no promising start
MOST_RIVALS = 3
MOST_CELLS = 40  # combinations of labels that get a fit of their own
WIDTHS = 2.0, 0.7, 6.0  # of an effect's law, in the standard errors of one series, tried in turn
LOG_ERRORS = 0.05, 0.25  # the range that such an error is kept in, for a log-normal effect
LEFT = 0.4  # of a pooled fit's measurement noise, as the effects take much of it. Too little is soon mended.
RIDGE = 1e-8  # keeps parameters that the laws cannot tell apart from drifting
LATER = 6  # of the family's unfitted guesses, for a search that still has doubts
COLLAPSED = 1e-2  # of its start's distance from a bound: a pooled estimate so near it would stay there


class Pooled(NamedTuple):
    """Values of the conditional model's parameters, and the standard errors that one series would give."""

    theta: Floats
    errors: Floats


def batches(
    whole: Objective, model: SeriesModel, places: Integers, series: Integers, known: Mapping[str, float]
) -> Iterator[list[Floats]]:
    """First those that rest on a search of their own, and then the others one at a time.

    `places` says where each series' parameters stand among those of the `whole`.
    """

    def completed(cells: Mapping[int, Pooled], width: float) -> Floats:
        """From a fit for each cell, which one of its series stands for."""
        table = np.full((len(cells), len(whole.names)), np.nan)
        for row, (one, pooled) in zip(table, cells.items(), strict=True):
            row[places[one]] = _with_laws(model, series, pooled, width, *limits[one])
        if len(cells) == 1:
            table[0, places] = table[0, places[next(iter(cells))]]
        theta = np.nanmedian(table, axis=0) if len(cells) > 1 else table[0]
        return np.where(given == given, given, np.clip(theta, whole.lower, whole.upper))

    given = np.array([known.get(name, np.nan) for name in whole.names])
    _, firsts, cells = np.unique(places, axis=0, return_index=True, return_inverse=True)
    limits = {
        int(i): (given[places[i]], whole.lower[places[i]], whole.upper[places[i]]) for i in [0, *firsts]
    }
    drawn = _pooled(model, series, *limits[0])
    maxima = next(drawn)
    scales = {output.scale for output in model.spec.outputs if model.laws.means}
    shares = np.array([LEFT if name in scales else 1.0 for name in model.spec.names])
    first = [completed({0: each._replace(theta=each.theta * shares)}, WIDTHS[0]) for each in maxima]
    if 1 < len(firsts) <= MOST_CELLS:
        with contextlib.suppress(DataError, ModelError, IndexError):  # a cell may have too few data
            members = (np.flatnonzero(cells == cells[i]) for i in firsts)
            own = {int(x[0]): next(_pooled(model, x, *limits[int(x[0])]))[0] for x in members}
            first.insert(0, completed(own, WIDTHS[0]))
    yield first
    for width in WIDTHS * bool(model.laws.means):
        yield from ([completed({0: each}, width)] for each in maxima[:1])
    yield from ([completed({0: each}, WIDTHS[0])] for (each,) in itertools.islice(drawn, LATER))


def _pooled(
    model: SeriesModel, series: Integers, known: Floats, lower: Floats, upper: Floats
) -> Iterator[list[Pooled]]:
    """First the distinct maxima, the best first. Then the family's further guesses, one at a time."""
    count = max(POOLED_ROWS * (len(model.data.edges) - 1) // len(model.data.values), FEWEST_SERIES)
    chosen = series[np.unique(np.linspace(0, len(series) - 1, count).astype(int))]
    likelihood: Objective = _restricted(model, model.of_series(chosen), known, lower, upper)
    likelihood = next(likelihood.subsamples(), likelihood)

    def pooled(theta: Floats, curvature: Floats) -> Pooled:
        with np.errstate(all="ignore"):
            return Pooled(theta, np.sqrt(len(chosen) / abs(curvature.diagonal())))

    def joined(point: Optimum) -> Optimum | None:
        """The maximum that it is near, if any."""
        offsets = ((point.theta - each.theta, each) for each, _ in found if point.value < each.value + 1)
        return next((each for x, each in offsets if abs(x @ each.curvature @ x) < SAME), None)

    found: list[tuple[Optimum, Floats]] = []
    starts, heights = likelihood.guesses(likelihood.fixed), []
    for start in itertools.islice(starts, STARTS[1] if likelihood.parameters else 1):
        optimum = optimise(likelihood, start, rough=True, abandon=lambda x: bool(joined(x)), steps=STEPS)
        heights.append((joined(optimum) or optimum).value)
        if not joined(optimum) and optimum.value > -math.inf:
            rooms = (np.minimum(x - likelihood.lower, likelihood.upper - x) for x in (optimum.theta, start))
            found.append((optimum, np.where(next(rooms) < COLLAPSED * next(rooms), start, optimum.theta)))
        votes = sum(height > max(heights) - 1 for height in heights)
        if len(heights) >= STARTS[0] and votes >= likelihood.confirmations:
            break
    found.sort(key=lambda pair: -pair[0].value)
    least = max(heights, default=0) - RIVAL * min(likelihood.nobs, POOLED_ROWS)
    yield [pooled(theta, each.curvature) for each, theta in found[:MOST_RIVALS] if each.value >= least]
    for start in starts:
        if (evaluation := likelihood.evaluate(start, 1)).value > -math.inf:
            yield [pooled(start, evaluation.curvature)]


def _restricted(
    model: SeriesModel, pooled: Likelihood, known: Floats, lower: Floats, upper: Floats
) -> Likelihood:
    """An effect is held where its law's mean is known, and bounded where that mean is."""
    laws = model.laws
    values = dict(zip(laws.spec.names, known.tolist(), strict=True))
    bounds = dict(zip(laws.spec.names, zip(lower, upper, strict=True), strict=True))
    with np.errstate(all="ignore"):
        for effect, mean, in_logs in zip(laws.spec.effects, laws.means, laws.in_logs, strict=True):
            scale = np.exp if in_logs else np.array
            values[effect.name] = float(scale(evaluated(mean.node, {**laws.constants, **values})))
            if mean.node.kind == "name" and mean.node.text in laws.spec.names:
                bounds[effect.name] = tuple(scale(bounds[mean.node.text]))
    held = pooled.holding({name: values[name] for name in pooled.names if math.isfinite(values[name])})
    low, high = np.array([bounds.get(name, (-np.inf, np.inf)) for name in pooled.names]).reshape(-1, 2).T
    held.lower, held.upper = np.maximum(low, pooled.lower), np.minimum(high, pooled.upper)
    return held


def _with_laws(
    model: SeriesModel,
    series: Integers,
    pooled: Pooled,
    width: float,
    known: Floats,
    lower: Floats,
    upper: Floats,
) -> Floats:
    """One series' parameters, with laws that are centred on the pooled effects."""
    laws, own = model.laws, dict(zip(model.spec.names, zip(*pooled, strict=True), strict=True))
    theta = np.array(
        [own.get(name, [x])[0] if x != x else x for name, x in zip(laws.spec.names, known, strict=True)]
    )
    if not (unknown := np.isnan(theta)).any():
        return theta
    centres, sds = [], []
    for effect, in_logs in zip(laws.spec.effects, laws.in_logs, strict=True):
        value, error = own.get(effect.name, (float(in_logs), np.nan))
        error = np.clip(error / value, *LOG_ERRORS) if in_logs and value > 0 else error
        centres.append(math.log(max(value, 1e-300)) if in_logs else value)
        sds.append(
            width * (error if 0 < error < math.inf else LOG_ERRORS[1] * (1 if in_logs else abs(value) or 1))
        )
    fixed = {name: x for name, x in zip(laws.spec.names, theta.tolist(), strict=True) if x == x}
    match = _Match(model, series, centres, sds, lower, upper, fixed)
    inside = np.where(np.isfinite(lower), lower + 1, upper - 1)
    inside = np.where(
        np.isfinite(lower) & np.isfinite(upper), np.nan_to_num(lower) / 2 + np.nan_to_num(upper) / 2, inside
    )
    for usual in 0.0, 1.0:  # a covariate starts with no effect, unless the law would then be undefined
        start = np.where(unknown, np.where((lower < usual) & (usual < upper), usual, inside), theta)
        if (found := optimise(match, start, steps=STEPS)).value > -math.inf:
            break
    return found.theta


class _Match(Objective):
    """Least squares, for how far each series' laws are from some means and sds."""

    resolution = 1e-3

    def __init__(
        self,
        model: SeriesModel,
        series: Integers,
        centres: list[float],
        sds: list[float],
        lower: Floats,
        upper: Floats,
        fixed: Mapping[str, float],
    ) -> None:
        super().__init__(model.laws.spec.names, lower, upper, fixed)
        self.laws, self.centres, self.sds = model.laws, centres, sds
        self.covariates = {name: column[series] for name, column in model.covariates.items()}
        nodes = few(len(sds)).nodes[
            ..., None
        ]  # spread out, so that no effect starts out depending on another
        self.places = [Jet(centre + sd * z) for centre, sd, z in zip(centres, sds, nodes, strict=True)]
        self.shape = nodes.shape[1], len(series) if self.covariates else 1

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        parameters, places = [Jet(x, {i: 1.0}) for i, x in enumerate(theta)], self.places
        drawn = self.laws.drawn(parameters, self.covariates, places, [True] * len(places), 1)
        table = np.zeros((1 + len(theta), 2 * len(places), *self.shape))  # the residuals, and their slopes
        for j, (mean, sd) in enumerate(zip(drawn.means, drawn.sds, strict=True)):
            table[0, 2 * j] = (self.centres[j] - mean.value) / self.sds[j]
            table[0, 2 * j + 1] = (
                np.log(self.sds[j] / abs(sd.value)) if sd.slopes and np.all(sd.value) else 0.0
            )
            for i, slope in mean.slopes.items():
                table[1 + i, 2 * j] = slope / self.sds[j]
            for i, slope in sd.slopes.items():
                table[1 + i, 2 * j + 1] = slope / sd.value if self.free[i] else 0.0
        flat = table.reshape(len(table), -1)
        squares = flat @ flat.T / math.prod(self.shape)
        if not np.isfinite(squares).all():
            return INVALID
        return Evaluation(
            -squares[0, 0] / 2, squares[0, 1:].copy(), squares[1:, 1:] * (1 + RIDGE * np.eye(len(theta)))
        )

    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        return iter(())
