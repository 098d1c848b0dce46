"""The moves of a climb: damped steps, and steps on to a bound and off it."""

import math

import numpy as np

from symssm.inference.arguments import log_units
from symssm.inference.objective import INVALID, Evaluation, Objective
from symssm.inference.optimum import Optimum
from symssm.inference.quadratic import Proposal, propose
from symssm.inference.waves import Waves, has_waves
from symssm.support.arrays import Flags, Floats

ROUNDING = 1e-3  # the most that rounding is taken to move a log-likelihood
CORRECTIONS = 3  # of one step
TURNS = 5  # Newton steps that bring a phase back to its ridge


class Optimiser:
    def __init__(
        self, likelihood: Objective, theta: Floats, free: Flags, order: int, tolerance: float
    ) -> None:
        self.likelihood, self.free, self.order, self.tolerance = likelihood, free, order, tolerance
        self.lower, self.upper, self.units = likelihood.lower, likelihood.upper, log_units(likelihood.spec)
        self.damping, self.easing = 0.0, 10  # the most that the damping may fall by in one step
        self.evaluations, self.last_rise = 0, math.inf
        self.misses = np.zeros(len(theta), dtype=int)  # times that each parameter's bound proved wrong
        self.beside: dict[int, float] = {}  # a point close to each bound that was reached
        self.at = Optimum(theta, -math.inf, 0 * theta, np.zeros((len(theta),) * 2), free)
        self.misfit = INVALID.misfit
        self.waves = Waves(likelihood, free) if has_waves(likelihood.spec) else None
        self.attempt(theta)

    def proposal(self, theta: Floats, found: Evaluation | Optimum, damping: float) -> Proposal:
        point = theta, self.lower, self.upper, self.units, self.free, found.score, found.curvature
        return Proposal(*propose(*point, self.order == 2, damping, self.tolerance))

    def evaluate(self, theta: Floats) -> Evaluation:
        self.evaluations += 1
        return self.likelihood.evaluate(theta, self.order)

    def follow(self, theta: Floats) -> Floats:
        """The end of a step, brought back to any ridge that winds: the method of variable projection."""
        if not (self.waves and self.waves.winding):
            return theta
        theta, block = self.waves.aligned(self.at.theta, theta), self.waves.across
        for _ in range(TURNS):
            found = self.likelihood.evaluate(theta, 1)
            if not (
                found.value > -math.inf and np.isfinite(curvature := found.curvature[block][:, block]).all()
            ):
                break
            scale = np.sqrt(abs(curvature.diagonal())) + 1e-300
            step = np.linalg.lstsq(curvature / scale / scale[:, None], found.score[block] / scale)[0] / scale
            moved = theta.copy()
            moved[block] += step
            moved = self.waves.wrapped(moved)
            if not ((self.lower < moved) & (moved < self.upper))[block].all():
                break
            theta = moved
            if step @ found.score[block] < self.tolerance:
                break
        return theta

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
        drifts = step.longest > 0.25 and step.rise > min(self.last_rise, 1e-10) * (self.evaluations > 1)
        # Where the information is singular, as when two rates meet, only the damped step can come to rest.
        level = step.decrement < self.tolerance or (self.order == 1 and step.rise < self.tolerance / 10)
        return level and not drifts and not step.escapes

    def advance(self) -> bool:
        """Take one step uphill, if there is one."""
        self.last_rise = self.next.rise
        if self.next.lands and self.land():
            return True
        for _ in range(12 if self.at.decrement > ROUNDING or self.next.escapes else 5):
            if not self.next.length > 0:
                break
            if self.step(self.next):
                return True
            self.next = self.proposal(self.at.theta, self.at, self.damping)
        return False

    def step(self, step: Proposal) -> bool:
        """Try a step. The damping then makes up for the curvature that the model was seen to lack."""
        found = self.evaluate(theta := self.follow(step.theta))
        gain = self.gain(step, theta, found)
        for _ in range(CORRECTIONS):
            if not -math.inf < gain < min(step.rise / 4, 10):
                break
            # A long step along a curved ridge falls off it. A short one across may then regain the ridge.
            back = self.proposal(theta, found, 3 * (step.rise - gain) / step.length)
            if not back.rise / 2 > 0.7 * (step.rise / 2 - gain):
                break
            again = self.evaluate(corrected := self.follow(back.theta))
            if not again.value > found.value:
                break
            theta, found, gain = corrected, again, gain + again.value - found.value
        if gain > step.rise / 4:
            wanted = self.damping + (step.rise - 2 * gain) / step.length
            self.damping, self.easing = min(self.damping, max(wanted, self.damping / self.easing)), 10
        elif gain < 10:  # far from a maximum, any step that gains so much will do
            promise = 3 * self.damping * step.length + 1 if step.escapes else step.rise
            self.damping, self.easing = self.damping + min(9 * promise, promise - 2 * gain) / step.length, 3
        return gain > 0 and self.move(
            theta, found, math.inf if found.value > self.at.value else self.at.decrement
        )

    def gain(self, step: Proposal, theta: Floats, found: Evaluation) -> float:
        """Right by the maximum rounding may swamp the gain, but the scores still show it."""
        at, gain = self.at, found.value - self.at.value
        straight = not (self.waves and self.waves.winding)
        if max(step.rise, abs(gain)) < ROUNDING and step.longest < 0.01 and straight and not step.escapes:
            return float((at.score + found.score)[at.moving] @ (theta - at.theta)[at.moving] / 2)
        return gain - 1e-9 * step.escapes

    def glide(self) -> bool:
        """Take the last step on trust, if it is short and no step so far needed damping."""
        at, step = self.at, self.next
        if (
            not (step.decrement < 0.5 and step.longest < 0.2 and not self.damping)
            or (self.free > at.moving).any()
            or (self.waves and self.waves.winding)
        ):
            return False
        self.at = Optimum(
            step.theta, at.value + step.rise / 2, 0 * at.score, at.curvature, at.moving, decrement=0.0
        )
        return True

    def land(self) -> bool:
        """Try the bounds themselves, which a logarithm never reaches."""
        step = self.next
        heading = (step.landing == step.landing) & (self.misses < 2)
        if heading.any() and self.attempt(np.where(heading, step.landing, step.theta), 1e-10):
            for i in heading.nonzero()[0].tolist():
                self.beside[i] = step.landing[i] + 0.01 * (step.theta[i] - step.landing[i])
            return True
        self.misses += heading
        return False

    def reopen(self) -> bool:
        """Without a Hessian, only the score just beside a bound shows if the log-likelihood rises inside."""
        at, offsets = self.at, np.zeros(len(self.free))
        for i, beside in self.beside.items():
            offsets[i] = (beside - at.theta[i]) * (not at.moving[i] and self.misses[i] < 2)
        if (
            not (self.beside and offsets.any())
            or (found := self.evaluate(at.theta + offsets)).value == -math.inf
        ):
            return False
        rises = offsets * found.score > 0
        self.misses += rises
        return bool(rises.any()) and self.attempt(at.theta + offsets * rises, ROUNDING)

    def snap(self) -> bool:
        """At the end, put on its bound a parameter so close to it that only rounding tells the two apart."""
        at = self.at
        bound = np.where(at.theta - self.lower < self.upper - at.theta, self.lower, self.upper)
        fall = (at.theta - bound) ** 2 * abs(at.curvature.diagonal())
        close = at.moving & (fall > 0) & (fall < 1e-5)
        tie = 1e-10 + 1e-13 * abs(at.value)
        return bool(close.any()) and self.attempt(np.where(close, bound, at.theta), tie)

    def polish(self) -> bool:
        """A loose parameter may still move in its fifth digit. One more step settles it, if that is cheap."""
        return not self.likelihood.costly_hessian and 2e-5 < self.next.longest < 0.01 and self.step(self.next)

    def release(self) -> bool:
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
            if self.leave(i, inward * min(reach, (self.upper[i] - self.lower[i]) / 2)):
                self.misses[i] += 1
                return True
        return False

    def leave(self, index: int, offset: float) -> bool:
        """Try ever smaller offsets for one parameter, until they make no difference."""
        for _ in range(8):
            theta = self.at.theta.copy()
            theta[index] += offset
            fall = self.at.value - self.likelihood.evaluate(theta, 1).value
            if fall < self.tolerance:
                return fall < -self.tolerance and self.attempt(theta)
            offset /= 4 + min(fall, 16)
        return False

    def sharpen(self) -> bool:
        """Go over to the exact Hessian."""
        self.order, self.damping = 2, 0.0
        return self.attempt(self.at.theta, math.inf)
