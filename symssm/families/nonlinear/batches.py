"""The Gaussian filter at many vectors of parameters, one in each vector lane."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from symssm.compiled.native import Native
from symssm.compiled.staging import (
    PLAIN,
    Cells,
    Kind,
    Real,
    Table,
    Variable,
    coefficient,
    count,
    plain,
    select,
)
from symssm.compiled.widening import CannotWiden, InLanes
from symssm.families.nonlinear.engine import WIDEST, Engine, Rows
from symssm.families.nonlinear.filter import Filter, Plan, Setting, Status, run
from symssm.families.nonlinear.prediction import Predictor
from symssm.inference.formulas import formulas_of
from symssm.likelihood import Evaluations
from symssm.spec.description import Spec
from symssm.support.arrays import Floats, Integers
from symssm.support.threads import stop_if_abandoned

LANES = 8  # in the widest register
FEW_NUMBERS = 3  # in one value with its derivatives: then a second register fills the waits of the first
FEWEST = 4  # vectors for each series, below which lanes would mostly stand empty
MOST_NUMBERS = 13  # beyond these the derivatives fill the lanes, and wide code would be huge
WORK = 2_000_000  # rows times vectors in one call, between which Ctrl-C is heard


class Derivatives(NamedTuple):
    """The parameters that have any."""

    among: tuple[int, ...]
    in_states: bool  # whether the states' law depends on them


def logliks(
    engine: Engine, rows: Rows, thetas: Floats, series: Integers | None, order: int, among: Sequence[int]
) -> Evaluations:
    """As `Likelihood.logliks`."""
    table, size = thetas[None] if series is None else thetas, len(among) * bool(order)
    kind, blocks = _directions(size, order * bool(size))
    kernel, lanes = _kernel(engine.spec, engine.plan(), kind, tuple(among[:size]), table.shape[1] >= FEWEST)
    seeds, starts, units = _in_lanes(table, lanes), _starts(rows, series), np.ones(size)
    if kind.order == 2:  # which put the parameters of a pair on a par
        typical = abs(table[:, 0, [*among]]).mean(axis=0)
        units = np.where(np.isfinite(typical) & (typical > 0), typical, 1.0)
    settings, passes, each = engine.settings(rows), [], seeds.shape[2] // lanes
    settings[Setting.SERIES] = len(rows.edges) - 1 if series is None else 1
    jobs, stride = len(table) * each, int(WORK * len(rows.edges) / (settings[0] * rows.edges[-1] * lanes)) + 1
    for block in blocks:
        directions = np.zeros((size, 1 + kind.order * kind.lanes))
        directions[:, 1 : 1 + block.shape[1]] = block * units[:, None]
        found = np.empty(((1 + size * (order == 1)) * directions.shape[1], *seeds.shape[1:]))
        for first in range(0, jobs, stride):
            stop_if_abandoned()
            counts = np.array([first, min(first + stride, jobs), jobs, each], float)
            kernel(seeds, found, counts, starts, directions, settings, *rows)
        passes.append(found[..., : table.shape[1]])
    values, scores, curvatures = _assembled(passes, kind, units)
    shape = thetas.shape[:-1]
    return Evaluations(
        values.reshape(shape), scores.reshape(*shape, size), curvatures.reshape(*shape, size, size)
    )


def _in_lanes(table: Floats, lanes: int) -> Floats:
    """By parameter, series and vector. The last vector fills the lanes that are left."""
    planes, vectors = table.transpose(2, 0, 1), table.shape[1]
    if not vectors % lanes:
        return np.ascontiguousarray(planes, dtype=float)
    filled = np.empty((*planes.shape[:2], vectors + -vectors % lanes))
    filled[..., :vectors], filled[..., vectors:] = planes, planes[..., -1:]
    return filled


def _starts(rows: Rows, series: Integers | None) -> Floats:
    """For each table of vectors: its first series, and the first reading there that is conditioned on."""
    starts = np.zeros((1 if series is None else len(series), 2))
    if series is not None:
        starts[:, 0] = series
        starts[:, 1] = rows.conditioned[:-1].searchsorted(rows.edges[series] * rows.values.shape[1])
    return starts


def _assembled(passes: list[Floats], kind: Kind, units: Floats) -> tuple[Floats, Floats, Floats]:
    """From the Taylor coefficients along each direction, which lead the axes."""
    size, first = len(units), passes[0]
    if kind.order < 2:
        table = first.reshape(size + 1, -1, *first.shape[1:])[:, 1 : size + 1]
        scores, curvatures = table[0], table[1:]
    else:
        slopes, bends = (
            np.concatenate([x[1 + i * kind.lanes :][: kind.lanes] for x in passes]) for i in (0, 1)
        )
        scores, curvatures = slopes[:size] / units[:, None, None], np.empty((size, size, *first.shape[1:]))
        for i in range(size):
            curvatures[i, i] = bends[i] * (-2 / units[i] ** 2)
        for bend, (i, j) in zip(bends[size:], itertools.combinations(range(size), 2), strict=False):
            curvatures[i, j] = curvatures[j, i] = (bends[i] + bends[j] - bend) / (units[i] * units[j])
    values = first[0]
    if not (valid := np.isfinite(values + curvatures.sum(axis=(0, 1)) if size else values)).all():
        values = np.where(valid, values, -np.inf)
        scores, curvatures = np.where(valid, scores, 0.0), np.where(valid, curvatures, 0.0)
    return values, scores.transpose(1, 2, 0), curvatures.transpose(2, 3, 0, 1)


@functools.cache
def _directions(size: int, order: int) -> tuple[Kind, list[Floats]]:
    """Along each parameter, and for second derivatives along each pair, in blocks that fit the lanes."""
    units, (first, second) = np.eye(size), np.triu_indices(size * (order == 2), 1)
    directions = np.hstack([units, units[:, first] + units[:, second]])
    blocks = np.split(directions, range(WIDEST, directions.shape[1] * (order == 2), WIDEST), axis=1)
    return Kind(order, blocks[0].shape[1]) if order else PLAIN, blocks


@functools.lru_cache(maxsize=256)
def _kernel(spec: Spec, plan: Plan, kind: Kind, among: tuple[int, ...], wide: bool) -> tuple[Native, int]:
    plan = replace(plan, kind=kind)
    in_states = bool(plan.dynamics.packing.places) or not _of_states(spec).isdisjoint(among)
    arguments = run_jobs, len(Rows._fields) + 6, plan, Derivatives(among, in_states)
    numbers = 1 + plan.kind.order * plan.kind.lanes
    if wide and numbers <= MOST_NUMBERS:
        rewrite = InLanes((0, 1), LANES * (2 if numbers <= FEW_NUMBERS else 1))
        with contextlib.suppress(CannotWiden):
            return Native(*arguments, rewrite=rewrite), rewrite.width
    return Native(*arguments), 1


def _of_states(spec: Spec) -> set[int]:
    """The parameters in the states' equations and starts."""
    texts = [text for state in spec.states for text in state.texts]
    texts += [text for start in spec.starts for text in (start.mean, start.sd)]
    names = {name for text in texts for name in formulas_of(spec).node(text).names()}
    return {i for i, name in enumerate(spec.names) if name in names}


def run_jobs(
    plan: Plan,
    derivatives: Derivatives,
    seeds: Table,
    results: Table,
    counts: Table,
    starts: Table,
    directions: Table,
    settings: Table,
    edges: Table,
    steps: Table,
    inputs: Table,
    values: Table,
    priors: Table,
    conditioned: Table,
) -> None:
    """The filter for some jobs, each of which is one series at as many vectors as there are lanes.

    `counts` has the first job and the end, the number of all jobs, and of those for each series.
    """
    kind, (first, stop, jobs, each) = plan.kind, counts.row(0, 4)
    for job in count(first, stop):
        theta = [seeds[job + i * jobs] for i in range(len(plan.dynamics.module.PARAMETERS))]
        for i, index in enumerate(derivatives.among):
            theta[index] = directions.read(i * (1 + kind.order * kind.lanes), kind) + theta[index]
        series, pin = starts.row(np.floor((job + 0.5) / each), 2)
        rows = edges.after(series), steps, inputs, values, priors.after(series * (2 * len(plan.starts)))
        maker, own = functools.partial(_Lane, theta, derivatives, jobs), results.after(job)
        run(plan, seeds, settings, *rows, conditioned.after(pin), own, own, maker=maker)


class _Lane(Filter):
    """A filter that goes on after a failure, since the other lanes must."""

    def __init__(
        self, theta: list[Real], derivatives: Derivatives, jobs: Real, plan: Plan, *tables: Any
    ) -> None:
        super().__init__(plan, *tables)
        kind = plan.kind if derivatives.in_states else PLAIN
        self.theta, self.failed, self.assesses, self.jobs = theta, Variable(), False, jobs
        self.state = Cells(self.packing.size, kind)
        own = theta if derivatives.in_states else [*map(plain, theta)]
        self.predictor = Predictor(plan.dynamics, own, kind, self.allowance)
        self.information = Cells(len(derivatives.among) * (plan.kind.order == 1), plan.kind)
        self.information.fill([0.0] * self.information.size)

    def require(self, condition: Real, status: Status, row: Real, output: int = 0) -> None:
        self.failed.value = select(condition, self.failed.value, np.nan)
        self.allowance.value = select(condition, self.allowance.value, -np.inf)

    def finish(self) -> None:
        kind, numbers = self.plan.kind, [self.total.value + self.failed.value, *self.information]
        places = [*itertools.product(range(1, kind.order + 1), range(kind.lanes))]
        parts = (part for x in numbers for part in (plain(x), *(coefficient(x, *each) for each in places)))
        for i, part in enumerate(parts):
            self.results[i * self.jobs] = part
