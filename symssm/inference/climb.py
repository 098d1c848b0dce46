"""From one start to the nearest maximum: scoring steps while they serve, then Newton's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symssm.arrays import Flags, Floats
from symssm.inference.likelihood import Evaluation, Likelihood
from symssm.inference.quadratic import propose

TOLERANCE = 1e-7  # on the Newton decrement, the squared distance to the maximum in standard errors
ROUGH = 0.05  # the same, for a climb that only tells maxima apart
ROUNDING = 1e-3  # the most that rounding is taken to move a log-likelihood
SCORING_STEPS = 20


@dataclass
class Peak:
    """Where a climb ended. Parameters that are neither `moving` nor held by the caller are on a bound."""

    theta: Floats
    value: float
    score: Floats
    curvature: Floats
    moving: Flags
    converged: bool = False
    decrement: float = math.inf
    misfit: float = 0.0
    evaluations: int = 0
    ahead: Floats | None = None  # where the next step would lead


class Proposal(NamedTuple):
    theta: Floats
    landing: Floats  # the bound of each parameter that heads there with little left to gain, else NaN
    moving: Flags
    decrement: float
    length: float
    rise: float  # along the step, to first order
    longest: float  # of the steps in logarithms
    escapes: bool  # from a saddle


class _Climb:
    def __init__(
        self, likelihood: Likelihood, theta: Floats, free: Flags, order: int, tolerance: float
    ) -> None:
        self.likelihood, self.free, self.order, self.tolerance = likelihood, free, order, tolerance
        self.lower, self.upper = likelihood.lower, likelihood.upper
        self.radius, self.evaluations = math.inf, 0
        self.misses = np.zeros(len(theta), dtype=int)  # times that each parameter's bound proved wrong
        self.at = Peak(theta, -math.inf, 0 * theta, np.zeros((len(theta),) * 2), free)
        self.attempt(theta)

    def proposal(self, theta: Floats, found: Evaluation | Peak, radius: float | None = None) -> Proposal:
        exact, bounds = self.order == 2, (self.lower, self.upper)
        return Proposal(
            *propose(
                theta,
                *bounds,
                self.free,
                found.score,
                found.curvature,
                exact,
                radius or self.radius,
                self.tolerance,
            )
        )

    def evaluate(self, theta: Floats) -> Evaluation:
        self.evaluations += 1
        return self.likelihood.evaluate(theta, self.order)

    def corrected(self, theta: Floats, found: Evaluation, step: Proposal) -> tuple[Floats, Evaluation]:
        """A long step along a curved ridge falls off it. A short one across may then regain the ridge."""
        across = 1.5 * math.sqrt(2 * (self.at.value + step.rise - found.value))
        if across < step.length:
            back = self.proposal(theta, found, across)
            if found.value + back.rise / 2 > self.at.value:
                again = self.evaluate(back.theta)
                if again.value > found.value:
                    return back.theta, again
        return theta, found

    def attempt(self, theta: Floats, slack: float = 0.0, step: Proposal | None = None) -> bool:
        """Move to theta if it is higher. The radius follows how much of a step's promised rise came true."""
        found = self.evaluate(theta)
        if step and step.decrement > ROUNDING and -math.inf < found.value < self.at.value + step.rise / 4:
            theta, found = self.corrected(theta, found, step)
        gain = found.value - self.at.value + slack
        # Right by the maximum rounding may swamp the gain, but a score that shrinks still shows progress.
        close = step is not None and not step.escapes and step.decrement < ROUNDING
        if not (gain > -ROUNDING * close and found.value < math.inf):
            return False
        if step and (close or gain > step.rise / 4):
            self.radius = max(self.radius, 3 * step.length)
        elif step:
            self.radius = step.length / (1 + (gain < step.rise / 10))
        onward = self.proposal(theta, found)
        if not onward.decrement < (math.inf if gain > 0 else self.at.decrement / 4):
            return False
        self.at = Peak(
            theta, *found[:3], onward.moving, False, onward.decrement, found.misfit, 0, onward.theta
        )
        self.next = onward
        return True

    def advance(self) -> bool:
        """Take one step uphill, if there is one."""
        if self.next.longest > 0.25 and self.land():
            return True
        for _ in range(12 if self.at.decrement > ROUNDING or self.next.escapes else 5):
            step = self.next
            if self.attempt(step.theta, -1e-9 * step.escapes, step):
                return True
            self.radius = step.length / 4
            self.next = self.proposal(self.at.theta, self.at)
        return False

    def land(self) -> bool:
        """Try the bounds themselves, which a logarithm never reaches."""
        heading = (self.next.landing == self.next.landing) & (self.misses < 2)
        if heading.any() and self.attempt(np.where(heading, self.next.landing, self.next.theta), 1e-10):
            return True
        self.misses += heading
        return False

    def snap(self) -> bool:
        """At the end, put on its bound a parameter so close to it that only rounding tells the two apart."""
        at = self.at
        bound = np.where(at.theta - self.lower < self.upper - at.theta, self.lower, self.upper)
        fall = (at.theta - bound) ** 2 * abs(at.curvature.diagonal())
        close = at.moving & (fall > 0) & (fall < 1e-5)
        tie = 1e-10 + 1e-13 * abs(at.value)
        return bool(close.any()) and self.attempt(np.where(close, bound, at.theta), tie)

    def release(self) -> bool:
        """Move a parameter off its bound, if the log-likelihood rises inside."""
        at = self.at
        for i in (self.free > at.moving).nonzero()[0]:
            inward = 1.0 if at.theta[i] <= self.lower[i] else -1.0
            slope, bend = inward * at.score[i], at.curvature[i, i]
            if slope > 0 and slope**2 > TOLERANCE * bend:
                reach = slope / bend if bend > 0 else 1 / max(slope, math.sqrt(-bend))
            elif bend < 0 and slope**2 < -bend:  # an even parameter has no slope at 0
                reach = 2 / math.sqrt(-bend)
            else:
                continue
            self.radius = math.inf
            for shrink in 4.0 ** np.arange(8):
                theta = at.theta.copy()
                theta[i] += inward * min(reach / shrink, (self.upper[i] - self.lower[i]) / 2)
                if self.attempt(theta, -TOLERANCE):
                    self.misses[i] += 1
                    return True
        return False

    def sharpen(self) -> bool:
        """Go over to the exact Hessian."""
        self.order, self.radius = 2, math.inf
        return self.attempt(self.at.theta, math.inf)


def climb(
    likelihood: Likelihood,
    theta: Floats,
    *,
    free: Flags | None = None,
    rough: bool = False,
    near: bool = False,
    abandon: Callable[[Peak], bool] | None = None,
    steps: int = 300,
) -> Peak:
    """The maximum over the `free` parameters that is reached from theta.

    A `rough` climb only tells maxima apart, and may never use the Hessian. One that starts `near`
    uses it at once. `abandon` sees each point on the way, and may end the climb there.
    """
    free = likelihood.free if free is None else free
    with np.errstate(all="ignore"):
        state = _Climb(likelihood, theta, free, 2 if near else 1, ROUGH if rough else TOLERANCE)
        converged = state.at.value > -math.inf and _ascend(state, abandon, steps)
        if converged and not rough and state.snap():
            converged = _ascend(state, abandon, steps)
    state.at.converged, state.at.evaluations = converged, state.evaluations
    return state.at


def _ascend(state: _Climb, abandon: Callable[[Peak], bool] | None, steps: int) -> bool:
    rough, previous = state.tolerance == ROUGH, math.inf
    # Scoring is slow on a model that does not fit, so it gives way, the later the more a Hessian costs.
    patience = SCORING_STEPS + state.likelihood.costly_hessian * len(state.free) ** 2 // 8
    values = []
    for count in range(steps):
        exact, decrement = state.order == 2, state.at.decrement
        values.append(state.at.value)
        if rough and not exact and count > SCORING_STEPS and values[-1] - values[-6] < ROUGH:
            return False
        if abandon and abandon(state.at):
            return False
        # A logarithm may still want a long step on a level stretch: towards a bound, or off a plateau.
        drifting = state.next.longest > 0.25 and decrement > min(previous if count else 0, 1e-10)
        level = decrement < state.tolerance
        if level and not drifting and not state.next.escapes:
            on_bound = (state.free > state.at.moving).any()  # only the Hessian can tell whether to leave it
            if not exact and (not rough or (on_bound and patience < 2 * SCORING_STEPS)):
                if not state.sharpen():
                    return False
            elif not state.release():
                return True
            continue
        if count >= patience or (not rough and _wants_hessian(state, previous, count)):
            state.order = 2
        previous = decrement
        if not state.advance():
            if not exact and state.sharpen():
                continue
            if not state.release():  # rounding may hide any further gain
                return exact and (level or decrement < 1e-5 + 1e-12 * abs(state.at.value))
    return False


def _wants_hessian(state: _Climb, previous: float, count: int) -> bool:
    """A costly Hessian waits until scoring is about to arrive, or proves slow."""
    decrement = state.at.decrement
    if not state.likelihood.costly_hessian:
        return decrement < 30
    rate = decrement / previous if previous else 1.0
    slow = rate > 0.03 and count >= len(state.free) ** 2 // 32
    return decrement < 1 and previous < math.inf and (slow or decrement * rate < TOLERANCE / 2)
