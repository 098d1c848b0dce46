"""From one start to the nearest maximum: scoring steps while they serve, then Newton's."""

import math
from collections.abc import Callable

import numpy as np

from symssm.inference.objective import Objective
from symssm.inference.optimiser import Optimiser
from symssm.inference.optimum import Optimum
from symssm.inference.quadratic import Proposal
from symssm.support.arrays import Flags, Floats

TOLERANCE = 1e-7  # on the Newton decrement, the squared distance to the maximum in standard errors
ROUGH = 0.05  # the same, for a climb that only tells maxima apart
SCORING_STEPS = 20


def optimise(
    likelihood: Objective,
    theta: Floats,
    *,
    free: Flags | None = None,
    rough: bool = False,
    near: bool = False,
    abandon: Callable[[Optimum], bool] = lambda point: False,
    steps: int = 300,
) -> Optimum:
    """The maximum over the `free` parameters that is reached from theta.

    A `rough` climb only tells maxima apart, and never uses the Hessian. One that starts `near`
    uses it at once. `abandon` sees each point on the way, and may end the climb there.
    """
    free = likelihood.free if free is None else free
    with np.errstate(all="ignore"):
        state = Optimiser(
            likelihood.rough() if rough else likelihood,
            theta,
            free,
            2 if near else 1,
            ROUGH if rough else TOLERANCE,
        )
        ascend = _roughly if rough else _exactly
        converged = state.at.value > -math.inf and ascend(state, abandon, steps)
        if converged and not rough and (state.snap() or state.polish()):
            converged = ascend(state, abandon, steps)
        state.at.misfit = state.misfit()
    state.at.converged = converged
    return state.at


def _roughly(state: Optimiser, abandon: Callable[[Optimum], bool], steps: int) -> bool:
    values: list[float] = []
    for _ in range(steps):
        values.append(state.at.value)
        if abandon(state.at):
            break
        if state.glide():
            return True
        rests = state.rests()
        if rests or (len(values) > 10 and values[-1] - values[-6] < ROUGH):
            if not state.reopen():
                return rests
            values.clear()
        elif not state.advance():
            break
    return False


def _exactly(state: Optimiser, abandon: Callable[[Optimum], bool], steps: int) -> bool:
    cost = state.likelihood.costly_hessian * len(state.free) ** 2 / 16  # of a Hessian, in scoring steps
    for count in range(steps):
        if abandon(state.at):
            break
        exact, rests = state.order == 2, state.rests()
        if not (exact or rests) and _wants_hessian(state.next, state.last_rise, count, cost):
            state.order = 2
        if not rests and state.advance():
            continue
        if not exact:
            if not state.sharpen():
                break
        elif not state.release():  # rounding may hide any further gain
            return state.at.decrement < 1e-5 + 1e-12 * abs(state.at.value)
    return False


def _wants_hessian(step: Proposal, previous: float, count: int, cost: float) -> bool:
    """One that costs several scoring steps waits until scoring is about to arrive, or proves slow."""
    if count >= SCORING_STEPS + 2 * cost:  # as when the model does not fit
        return True
    if not cost:
        return step.decrement < 30
    rate = step.rise / previous if previous else 1.0
    slow = rate > 0.03 and count >= cost / 2
    return step.rise < 1 and previous < math.inf and (slow or step.rise * rate < TOLERANCE / 2)
