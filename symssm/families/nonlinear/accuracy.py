"""What removes the moment filter's error, where `FilterLikelihood.divergence` says that it matters.

One state gets the point-mass filter, and more get indirect inference.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from symssm.families.nonlinear.engine import Grid
from symssm.families.nonlinear.likelihood import FilterLikelihood
from symssm.families.nonlinear.simulation import RUN_IN, Lost, Simulator, planned_rows
from symssm.families.nonlinear.states import Recording
from symssm.inference.indirect import MATTERS, matched
from symssm.inference.objective import Estimate, Evaluation, Optimum
from symssm.inference.optimise import optimise
from symssm.inference.uncertainty import covariance
from symssm.support.arrays import Floats
from symssm.support.errors import DataError

HARMLESS = 0.45  # a bound on the bias. The bias itself was 0.1 to 0.8 of its bound, wherever we measured it.
SHORT, SLIGHT = 1_000, 0.05  # rows on which a grid is cheap enough to be worth any bias bound above this
EXCERPT = 50_000  # rows of a long record, on which the bias is measured before a grid runs over all of it
FEWEST_PIECES, MOST_PIECES = 2, 32  # of the usual step, on a grid
MOST_STEPS = 40  # of the optimiser on a grid
LEAST_ERROR = 0.02  # of a log-likelihood on a grid with pieces: the solver's share
RESOLVED = 0.1  # the error that the pieces may leave: in the log-likelihood, and in standard errors
REMAINING = 0.5  # the error after a halving, over what that changed: 1/3 at order 2, and 1/7 at order 3
COARSER = 2  # rungs. They double a spacing's square, and so at least double the error that it leaves.
_UNCORRECTED = (
    "The states are far from normal, which may bias the estimates, and no correction could be "
    "found. Treat the intervals as too narrow, or write positive states as logarithms."
)


def wants_grid(likelihood: FilterLikelihood, optimum: Optimum) -> bool:
    rows, bound = likelihood.rows.edges[-1], math.sqrt(2 * likelihood.divergence(optimum.theta))
    if bound < (SLIGHT if rows <= SHORT else HARMLESS):
        return False
    if rows < 2 * EXCERPT:
        return True
    part = likelihood.on(likelihood.rows.head(EXCERPT))
    exact, own = (each.evaluate(optimum.theta, 1) for each in (on_grid(part, optimum.theta), part))
    return exact.value > -np.inf and distance(optimum, (exact.score - own.score) * rows / EXCERPT) > MATTERS


def on_grid(likelihood: FilterLikelihood, theta: Floats | None = None) -> FilterLikelihood:
    """With the fewest pieces. A step needs only one under linear dynamics with constant coefficients."""
    module, steps = likelihood.engine.module, likelihood.rows.steps[: int(likelihood.rows.edges[-1])]
    if likelihood.engine.plan().dynamics.has_transition or not steps.any():
        return likelihood.gridded(Grid())
    grid = Grid(float(np.median(steps[steps > 0])) / (FEWEST_PIECES * (4 if theta is None else 1)))
    if theta is None or module.LINEAR:
        return likelihood.gridded(grid)
    recording, inputs = Recording.of(likelihood, theta), likelihood.rows.inputs[0]
    (means, covs, _), (filtered, _, _) = recording.before, recording.after
    if "stationary" in likelihood.engine.starts:
        slope = module.dynamics(theta, inputs, means[0], covs[0])[1][0][0]
        grid = grid._replace(settle=min(RUN_IN / abs(slope), MOST_PIECES * grid.piece))
    with np.errstate(all="ignore"):
        states = np.linspace(filtered.min() - np.ptp(filtered), filtered.max() + np.ptp(filtered), 1000)
        rising = module.dynamics(theta, inputs, [states], [[0.0]])[0][0] + 0 * states > 0
    return likelihood.gridded(grid._replace(forgets=bool(np.sum(rising[:-1] > rising[1:]) == 1)))


def refined(likelihood: FilterLikelihood, start: Optimum) -> tuple[FilterLikelihood, Optimum] | None:
    """The maximum on a grid whose pieces are halved until their error is slight, unless the grid fails."""
    own, optimum, halvings = on_grid(likelihood, start.theta), start, math.log2(MOST_PIECES / FEWEST_PIECES)
    here: Evaluation | Optimum | None = None
    there: Evaluation | Optimum | None = None
    while grid := own.engine.grid:
        if grid.piece < math.inf:
            coarser = own.gridded(grid._replace(piece=2 * grid.piece))
            here, there = here or own.evaluate(optimum.theta, 1), there or coarser.evaluate(optimum.theta, 1)
            change = np.fmax(abs(there.value - here.value), _scatter(own, coarser, optimum.theta))
            own.grid_error = LEAST_ERROR + REMAINING * float(change)
            close = own.grid_error < RESOLVED
            if halvings and not (
                close and REMAINING * distance(optimum, there.score - here.score) < RESOLVED
            ):
                own, halvings = own.gridded(grid._replace(piece=grid.piece / 2)), halvings - 1
                here, there = None, here
                continue
        if here is optimum:
            break
        here = optimum = optimise(own, optimum.theta, near=True, steps=MOST_STEPS)
        there = None
        if not optimum.decrement < RESOLVED**2:
            return None
    if grid and grid.piece == math.inf and any(output.law == "StudentT" for output in own.spec.outputs):
        coarser = own.gridded(grid._replace(coarser=COARSER))
        own.grid_error = abs(coarser.evaluate(optimum.theta, 2).value - optimum.value)
    own.grid_error = (
        own.grid_error if math.isfinite(own.grid_error) else likelihood.approximation(optimum.theta)
    )
    return own, replace(optimum, converged=True, doubt=start.doubt)


def corrected(likelihood: FilterLikelihood, optimum: Optimum, plain: Estimate) -> Estimate:
    if (
        not (optimum.converged and optimum.moving.any())
        or 2 * likelihood.divergence(optimum.theta) < HARMLESS**2
    ):
        return plain
    if likelihood.suits_grid and likelihood.rows.edges[-1] >= 2 * EXCERPT:
        return plain  # `wants_grid` has measured the bias
    engine, rows = likelihood.engine, likelihood.rows
    planned, blanks = planned_rows(likelihood, optimum.theta), np.isnan(rows.values)

    def replicate(theta: Floats, rng: np.random.Generator) -> Floats:
        try:
            simulator = Simulator(engine, planned, theta)
            values = simulator.values(simulator.states(rng), rng)
        except (Lost, ValueError):
            return np.nan * theta
        values[blanks] = np.nan
        found = engine.score(rows._replace(values=values), optimum.theta)
        return np.nan * theta if found is None else found[1]

    found = matched(likelihood, optimum, plain, replicate)
    if found is None or found is plain:
        return found or plain._replace(warning=_UNCORRECTED)
    biases = np.where(optimum.moving, optimum.theta - found.theta, 0) / np.sqrt(
        found.covariance.diagonal() + ~optimum.moving
    )
    worst = int(abs(biases[: likelihood.reported]).argmax())
    return found._replace(
        warning=f"The states are far from normal, which biases the maximum: {likelihood.names[worst]} by "
        f"{biases[worst]:+.1f} standard errors. The estimates and their errors are corrected for that by "
        "simulation. The log-likelihood, profiles and comparisons stay with the plain maximum."
    )


def _scatter(own: FilterLikelihood, other: FilterLikelihood, theta: Floats) -> float:
    """The root sum of squares of the rows' differences, which may cancel in a log-likelihood by luck."""
    rows = own.rows.head(SHORT)
    try:
        first, second = (Recording.of(each, theta, rows).terms for each in (own, other))
    except DataError:
        return math.inf
    return float(np.linalg.norm(first - second))


def distance(optimum: Optimum, score: Floats) -> float:
    """The longest move, in standard errors, that a score asks of an estimate."""
    matrix, used = covariance(optimum), optimum.moving
    with np.errstate(all="ignore"):
        moves = matrix[used][:, used] @ score[used] / np.sqrt(matrix.diagonal()[used])
    return float(abs(moves[np.isfinite(moves)]).max(initial=0))
