"""Each row's outputs given the data up to an earlier row: the filter's law there, carried on without data."""

import functools
from dataclasses import replace
from itertools import compress

import numpy as np

from symssm.compiled.native import Native
from symssm.compiled.staging import PLAIN, Cells, Table, Variable, count, select, unless, when
from symssm.families.nonlinear import windows
from symssm.families.nonlinear.engine import Rows
from symssm.families.nonlinear.likelihood import FilterLikelihood
from symssm.families.nonlinear.moments import Vector, replaced
from symssm.families.nonlinear.prediction import Dynamics, Predictor, Stretch
from symssm.families.nonlinear.states import ALLOWANCE, Recording, by_row, output_moments
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import ModelError

BATCH = 2**18  # rows that the grid takes at a time


def predictions(likelihood: FilterLikelihood, theta: Floats, origins: Integers) -> tuple[Floats, Floats]:
    recording, data = Recording.of(likelihood, theta), likelihood.data
    plan, size = recording.plan, recording.plan.dynamics.packing.size
    used = origins >= 0
    origins = np.where(used, origins, data.edges[data.series])  # with no data, the law before the first row
    starts = np.where(used[:, None], recording.tape[origins, size : 2 * size], recording.tape[origins, :size])
    if likelihood.engine.grid and not plan.dynamics.module.LINEAR:
        means, covs = _on_grid(likelihood, theta, origins, *Recording(plan, starts).before[:2])
    else:
        fresh = np.append(True, (np.diff(origins) != 0) | (np.diff(used) != 0))
        edges = data.edges if theta.ndim == 2 else data.edges[[0, -1]]
        blocks, spans = np.append(len(edges) - 1.0, edges), np.where(fresh, origins, -1.0)
        rows = likelihood.engine.marked(likelihood.rows, theta, blanks=True)
        if size:
            kernel = _kernel(plan.dynamics, plan.impulses, _differenced(likelihood))
            kernel(np.array(theta, order="C"), blocks, spans, rows.steps, rows.inputs, starts)
        means, covs, _ = Recording(plan, starts).before
        means = likelihood.engine.averaged(likelihood.rows, theta, means)
    means, covs, errors = output_moments(plan, by_row(theta, data), likelihood.rows.inputs, means, covs)
    if "diffuse" in likelihood.engine.starts:  # until the readings that fix it, its law is only a stand-in
        places = likelihood.rows.conditioned[:-1]
        fixing = places[places % 1 == 0] // means.shape[1]  # the others follow lost increments
        means[fixing.searchsorted(np.arange(len(means)), "right") > fixing.searchsorted(origins + used)] = (
            np.nan
        )
    return means, covs + errors


def _differenced(likelihood: FilterLikelihood) -> tuple[int, ...]:
    """The states whose increments the data are."""
    places = tuple(compress(likelihood.engine.module.EXACT, likelihood.data.increments))
    if None in places:
        raise ModelError("Increments of a level with measurement noise are not predicted. Fit their sums.")
    return places


@functools.lru_cache(maxsize=64)
def _kernel(dynamics: Dynamics, impulses: tuple[int, ...], differenced: tuple[int, ...]) -> Native:
    return Native(_carry_blocks, 6, replace(dynamics, settling=()), impulses, differenced)


def _carry_blocks(
    dynamics: Dynamics,
    impulses: tuple[int, ...],
    differenced: tuple[int, ...],
    thetas: Table,
    blocks: Table,
    *tables: Table,
) -> None:
    """Each block of rows has its own parameters. `blocks` has their number, and then their edges."""
    for block in count(0, blocks[0]):
        theta = thetas.row(block, len(dynamics.module.PARAMETERS))
        _carry(dynamics, impulses, differenced, theta, blocks.after(block + 1), *tables)


def _carry(
    dynamics: Dynamics,
    impulses: tuple[int, ...],
    differenced: tuple[int, ...],
    theta: Vector,
    edges: Table,
    spans: Table,
    steps: Table,
    inputs: Table,
    laws: Table,
) -> None:
    """Moves each row's law from its origin to the row, by the moment equations. NaN if it cannot get there.

    `spans` has each row's origin, or -1 to go on from the row before.
    """
    size, columns, allowance, alive = dynamics.packing.size, len(dynamics.varying), Variable(), Variable()
    predictor = Predictor(dynamics, theta, PLAIN, allowance)
    state = Cells(size)
    for row in count(edges[0], edges[1]):
        origin = spans[row]
        with when(origin >= 0):
            state.fill(laws.row(row, size))
            alive.value = 1.0
        for later in count(select(origin >= 0, origin + 1, row), row + 1):
            marked, allowance.value = inputs.row(later, dynamics.columns), ALLOWANCE
            now, before = marked[:columns], inputs.row(later - 1, len(marked))[:columns]
            stretch = Stretch(steps[later], before, now, marks=marked[columns:])
            for place in differenced:
                law = replaced(dynamics.packing.unpack(state), place, 0.0, [0.0] * predictor.size)
                state.fill(dynamics.packing.pack(law))
            with when((steps[later] > 0) & (alive.value > 0)):
                advance = windows.cross if dynamics.module.WINDOWS else Predictor.advance
                with when(unless(advance(predictor, state, stretch))):
                    alive.value = 0.0
            if impulses:
                with when(sum(abs(now[i]) for i in impulses) > 0):
                    predictor.jump(state, now)
            if dynamics.module.WINDOWS:
                windows.close(predictor, state, stretch)
        for i in range(size):
            laws[row * size + i] = select(alive.value > 0, state[i], np.nan)


def _on_grid(
    likelihood: FilterLikelihood, theta: Floats, origins: Integers, means: Floats, covs: Floats
) -> tuple[Floats, Floats]:
    """Where the moment equations are too rough, each origin begins a series of blank rows for the grid."""
    rows, free = likelihood.rows, likelihood.copy()
    free.engine = replace(likelihood.engine, starts=("diffuse",))
    firsts = np.flatnonzero(np.append(True, (np.diff(origins) != 0) | (np.diff(covs.ravel()) != 0)))
    stops = np.append(firsts[1:], len(origins))
    lengths, impulses = stops - origins[firsts], np.flatnonzero(np.isin(free.spec.inputs, free.spec.impulses))
    priors = np.column_stack([means[firsts, 0], np.sqrt(covs[firsts, 0, 0].clip(0))])
    batches = np.flatnonzero(np.diff(lengths.cumsum() // BATCH)) + 1
    for own in np.split(np.arange(len(firsts)), batches):
        edges = np.append(0, lengths[own].cumsum())
        source = np.arange(edges[-1]) + np.repeat(origins[firsts[own]] - edges[:-1], lengths[own])
        inputs, blanks = rows.inputs[source], np.full((len(source), rows.values.shape[1]), np.nan)
        inputs[edges[:-1, None], impulses] = 0  # they have acted already
        blank = Rows(edges * 1.0, rows.steps[source], inputs, blanks, priors[own], np.array([-1.0]))
        found, shown = Recording.of(free, theta, blank).before, source >= firsts[own].repeat(lengths[own])
        means[source[shown]], covs[source[shown]] = found[0][shown], found[1][shown]
    return means, covs
