"""From one start to the nearest maximum: Fisher scoring while it serves, then Newton's method."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from symssm.inference.objective import INVALID, Evaluation, Objective, Optimum
from symssm.inference.quadratic import Proposal, proposal
from symssm.inference.tuning import (
    CORRECTIONS,
    DRIFTING,
    GREAT,
    MISSES,
    QUADRATIC,
    RETRIES,
    ROUGH,
    ROUNDING,
    SCORING_STEPS,
    SETTLED,
    STALLED,
    STRAIGHT,
    TOLERANCE,
)
from symssm.support.arrays import Flags, Floats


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

    A `rough` one only tells maxima apart, and never uses the Hessian. One that starts `near`
    uses it at once. `abandon` sees each point on the way, and may end the optimisation there.
    """
    free = likelihood.free if free is None else free
    with np.errstate(all="ignore"):
        state = _Optimiser(
            likelihood.rough() if rough else likelihood,
            theta,
            free,
            2 if near else 1,
            ROUGH if rough else max(TOLERANCE, likelihood.resolution),
        )
        ascend = _roughly if rough else _exactly
        converged = state.at.value > -math.inf and ascend(state, abandon, steps)
        if converged and not rough and (state.round_to_bounds() or state.take_last_step()):
            converged = ascend(state, abandon, steps)
        state.at.misfit = state.misfit()
    state.at.converged, state.at.inside = converged, state.inside()
    return state.at


def _roughly(state: _Optimiser, abandon: Callable[[Optimum], bool], steps: int) -> bool:
    values: list[float] = []
    for _ in range(steps):
        values.append(state.at.value)
        if abandon(state.at):
            break
        if state.trust_last_step():
            return True
        rests = state.rests()
        if rests or (len(values) > 10 and values[-1] - values[-6] < ROUGH):
            if not state.probe_bounds():
                return rests
            values.clear()
        elif not state.advance():
            break
    return False


def _exactly(state: _Optimiser, abandon: Callable[[Optimum], bool], steps: int) -> bool:
    cost = state.likelihood.hessian_cost
    for count in range(steps):
        if abandon(state.at):
            break
        exact, rests = state.order == 2, state.rests()
        if not (exact or rests) and _wants_hessian(state.next, state.last_rise, count, cost):
            state.order = 2
        if not rests and state.advance():
            continue
        if not exact:
            if not state.use_hessian():
                break
        elif not state.leave_bounds():  # rounding may hide any further gain
            return state.at.decrement < max(STALLED, state.tolerance) + 1e-12 * abs(state.at.value)
    return False


def _wants_hessian(step: Proposal, previous: float, count: int, cost: float) -> bool:
    """One that costs several scoring steps waits until scoring is about to arrive, or proves slow."""
    if count >= SCORING_STEPS + 2 * cost:
        return True
    if not cost:
        return step.decrement < QUADRATIC
    rate = step.rise / previous if previous else 1.0
    slow = rate > 0.03 and count >= cost / 2
    return step.rise < 1 and previous < math.inf and (slow or step.rise * rate < TOLERANCE / 2)


class _Optimiser:
    """Levenberg-Marquardt steps, and an active set of bounds."""

    def __init__(
        self, likelihood: Objective, theta: Floats, free: Flags, order: int, tolerance: float
    ) -> None:
        self.likelihood, self.free, self.order, self.tolerance = likelihood, free, order, tolerance
        self.lower, self.upper, self.units = likelihood.lower, likelihood.upper, likelihood.log_units()
        self.damping, self.easing = 0.0, 10  # the most that the damping may fall by in one step
        self.evaluations, self.last_rise = 0, math.inf
        self.misses = np.zeros(len(theta), dtype=int)  # times that each parameter's bound proved wrong
        self.beside: dict[int, float] = {}  # a point close to each bound that was reached
        self.apart: dict[int, float] = {}  # and one where the log-likelihood is about a half lower
        self.at = Optimum(theta, -math.inf, 0 * theta, np.zeros((len(theta),) * 2), free)
        self.misfit = INVALID.misfit
        self.projection = likelihood.projection(free)
        self.keep_signs(theta)
        self.attempt(theta)

    def keep_signs(self, theta: Floats) -> None:
        """A divisor moves as if it were bounded at 0. A step across that pole would lead off to infinity."""
        divisors = self.likelihood.divisors()
        for i, name in enumerate(self.likelihood.names if divisors else ()):
            if name in divisors and self.lower[i] < 0 < self.upper[i] and theta[i]:
                self.lower, self.upper, self.misses[i] = self.lower.copy(), self.upper.copy(), MISSES
                (self.lower if theta[i] > 0 else self.upper)[i] = 0.0

    def proposal(self, theta: Floats, found: Evaluation | Optimum, damping: float) -> Proposal:
        point = theta, self.lower, self.upper, self.units, self.free, found.score, found.curvature
        return proposal(*point, self.order == 2, damping, self.tolerance)

    def evaluate(self, theta: Floats) -> Evaluation:
        self.evaluations += 1
        return self.likelihood.evaluate(theta, self.order)

    def projected(self, theta: Floats) -> Floats:
        return self.projection(self.at.theta, theta, self.tolerance) if self.projection else theta

    def attempt(self, theta: Floats, slack: float = 0.0) -> bool:
        """Move to theta if it is higher, but for the slack."""
        found = self.evaluate(theta)
        return found.value + slack > self.at.value and self.move(theta, found)

    def move(self, theta: Floats, found: Evaluation, most: float = math.inf) -> bool:
        """Move, unless the decrement there is too large."""
        if not (
            math.isfinite(found.value)
            and (onward := self.proposal(theta, found, self.damping)).decrement < most
        ):
            return False
        self.at = Optimum(
            theta, *found[:3], onward.moving, decrement=onward.decrement, rise=onward.rise, ahead=onward.theta
        )
        self.next, self.misfit = onward, found.misfit
        return True

    def rests(self) -> bool:
        """Whether there is nothing left to gain, by the curvature in use."""
        step = self.next
        # A logarithm may still want a long step on a level stretch: towards a bound, or off a plateau.
        drifts = step.longest > DRIFTING and step.rise > min(self.last_rise, 1e-10) * (self.evaluations > 1)
        # Where the information is singular, as when two rates meet, only the damped step can come to rest.
        level = step.decrement < self.tolerance or (self.order == 1 and step.rise < self.tolerance / 10)
        return level and not drifts and not step.escapes

    def advance(self) -> bool:
        """Take one step uphill, if there is one."""
        self.last_rise = self.next.rise
        if self.next.lands and self.try_bounds():
            return True
        for _ in range(RETRIES[not (self.at.decrement > ROUNDING or self.next.escapes)]):
            if not self.next.length > 0 or 0 < self.next.rise < self.likelihood.resolution:
                break
            if self.step(self.next):
                return True
            self.next = self.proposal(self.at.theta, self.at, self.damping)
        return False

    def step(self, step: Proposal) -> bool:
        """Try a step. The damping then makes up for the curvature that the model was seen to lack."""
        found = self.evaluate(theta := self.projected(step.theta))
        gain = self.gain(step, theta, found)
        for _ in range(CORRECTIONS):
            if not -math.inf < gain < min(step.rise / 4, GREAT):
                break
            # A long step along a curved ridge falls off it. A short one across may then regain the ridge.
            back = self.proposal(theta, found, 3 * (step.rise - gain) / step.length)
            if not back.rise / 2 > 0.7 * (step.rise / 2 - gain):
                break
            again = self.evaluate(corrected := self.projected(back.theta))
            if not again.value > found.value:
                break
            theta, found, gain = corrected, again, gain + again.value - found.value
        if gain > step.rise / 4:
            wanted = self.damping + (step.rise - 2 * gain) / step.length
            self.damping, self.easing = min(self.damping, max(wanted, self.damping / self.easing)), 10
        elif gain < GREAT:
            promise = 3 * self.damping * step.length + 1 if step.escapes else step.rise
            self.damping, self.easing = self.damping + min(9 * promise, promise - 2 * gain) / step.length, 3
        return gain > 0 and self.move(
            theta, found, math.inf if found.value > self.at.value else self.at.decrement
        )

    def gain(self, step: Proposal, theta: Floats, found: Evaluation) -> float:
        """Right by the maximum rounding may swamp the gain, but the scores still show it."""
        at, gain = self.at, found.value - self.at.value
        straight = step.longest < STRAIGHT and not (self.projection or step.escapes)
        if max(step.rise, abs(gain)) < ROUNDING and straight:
            return float((at.score + found.score)[at.moving] @ (theta - at.theta)[at.moving] / 2)
        return gain - 1e-9 * step.escapes

    def trust_last_step(self) -> bool:
        """Take the last step on trust, if it is short and no step so far needed damping."""
        at, step = self.at, self.next
        if (
            not (step.decrement < 0.5 and step.longest < 0.2 and not self.damping)
            or (self.free > at.moving).any()
            or self.projection
            or (step.theta * at.theta < 0).any()  # a rate that has no bound would turn unstable
        ):
            return False
        value = at.value + step.rise / 2
        self.at = Optimum(
            step.theta, value, 0 * at.score, at.curvature, at.moving, decrement=0.0, behind=at.theta
        )
        return True

    def try_bounds(self) -> bool:
        """Try the bounds themselves, which a logarithm never reaches."""
        step = self.next
        heading = (step.landing == step.landing) & (self.misses < MISSES)
        before = self.at
        if heading.any() and self.attempt(np.where(heading, step.landing, step.theta), 1e-10):
            for i in heading.nonzero()[0].tolist():
                bound, offset = step.landing[i], before.theta[i] - step.landing[i]
                self.beside[i] = bound + 0.01 * (step.theta[i] - bound)
                room = (self.upper[i] - self.lower[i]) / 2
                self.apart[i] = bound + np.clip(
                    offset / (abs(offset * before.score[i]) + 1e-5) ** 0.5, -room, room
                )
            return True
        self.misses += heading
        return False

    def inside(self) -> Floats | None:
        landed = {i: apart for i, apart in self.apart.items() if not self.at.moving[i]}
        return np.array([landed.get(i, x) for i, x in enumerate(self.at.theta)]) if landed else None

    def probe_bounds(self) -> bool:
        """Without a Hessian, only the score just beside a bound shows if the log-likelihood rises inside."""
        at, offsets = self.at, np.zeros(len(self.free))
        for i, beside in self.beside.items():
            offsets[i] = (beside - at.theta[i]) * (not at.moving[i] and self.misses[i] < MISSES)
        if (
            not (self.beside and offsets.any())
            or (found := self.evaluate(at.theta + offsets)).value == -math.inf
        ):
            return False
        rises = offsets * found.score > 0
        self.misses += rises
        return bool(rises.any()) and self.attempt(at.theta + offsets * rises, ROUNDING)

    def round_to_bounds(self) -> bool:
        """At the end, put on its bound a parameter so close to it that only rounding tells the two apart."""
        at = self.at
        lower, upper = self.likelihood.lower, self.likelihood.upper
        bound = np.where(at.theta - lower < upper - at.theta, lower, upper)
        fall = (at.theta - bound) ** 2 * abs(at.curvature.diagonal())
        close = at.moving & (fall > 0) & (fall < STALLED)
        tie = 1e-10 + 1e-13 * abs(at.value)
        return bool(close.any()) and self.attempt(np.where(close, bound, at.theta), tie)

    def take_last_step(self) -> bool:
        """A loose parameter may still move in its fifth digit. One more step settles it, if that is cheap."""
        return (
            not (self.likelihood.costly_hessian or self.likelihood.resolution)
            and SETTLED < self.next.longest < STRAIGHT
            and self.step(self.next)
        )

    def leave_bounds(self) -> bool:
        """Move a parameter off its bound, if the log-likelihood rises inside."""
        at = self.at
        for i in (self.free > at.moving).nonzero()[0].tolist():
            inward = 1.0 if at.theta[i] <= self.lower[i] else -1.0
            slope, bend = inward * at.score[i], at.curvature[i, i]
            if slope > 0 and slope**2 > self.tolerance * bend:
                reach = slope / bend if bend > 0 else 1 / max(slope, math.sqrt(-bend))
            elif bend < 0 and slope**2 < -bend:  # an even parameter has no slope at 0
                reach = 2 / math.sqrt(-bend)
            else:
                continue
            if self.leave_bound(i, inward * min(reach, (self.upper[i] - self.lower[i]) / 2)):
                self.misses[i] += 1
                return True
        return False

    def leave_bound(self, index: int, offset: float) -> bool:
        """Try ever smaller offsets for one parameter, until they make no difference."""
        for _ in range(8):
            theta = self.at.theta.copy()
            theta[index] += offset
            fall = self.at.value - self.likelihood.evaluate(theta, 1).value
            if fall < self.tolerance:
                return fall < -self.tolerance and self.attempt(theta)
            offset /= 4 + min(fall, 16)
        return False

    def use_hessian(self) -> bool:
        self.order, self.damping = 2, 0.0
        return self.attempt(self.at.theta, math.inf)
