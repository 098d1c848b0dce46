"""From one start to the nearest maximum: scoring steps while it is far, then Newton's."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dsyev

from symssm.arrays import Flags, Floats
from symssm.inference.coordinates import moved, stretches
from symssm.inference.likelihood import INVALID, Evaluation, Likelihood

TOLERANCE = 1e-7  # on the Newton decrement, the squared distance to the maximum in standard errors
NEAR = 1.0  # a decrement below which the exact Hessian is worth its cost
SCORING_STEPS = 20  # scoring is slow on a model that does not fit, so it gives way after these
STRIDE = 2.5  # about the longest step in a logarithm
FLAT = 1e-11  # an eigenvalue of a curvature with a unit diagonal that rounding could explain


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
    evaluations: int = 0


class _Quadratic:
    """The log-likelihood near a point, in coordinates scaled to unit curvature."""

    def __init__(self, at: Peak, lower: Floats, upper: Floats, exact: bool) -> None:
        slope, bend = stretches(at.theta, lower, upper)
        slope *= at.moving
        self.score = slope * at.score
        curvature = slope[:, None] * at.curvature * slope
        self.logarithmic = (lower > -np.inf) | (upper < np.inf)
        diagonal = curvature.diagonal() - exact * at.moving * bend * at.score
        # This damping keeps a step in a logarithm near STRIDE at most, and fades with the score.
        diagonal += self.logarithmic * abs(self.score) / STRIDE
        self.scale = np.sqrt(abs(diagonal))
        self.scale[self.scale == 0] = np.inf
        curvature.flat[:: len(diagonal) + 1] = diagonal
        values, self.axes, _ = dsyev(curvature / self.scale / self.scale[:, None])
        self.lowest = values[0]
        self.bends = np.maximum(abs(values), FLAT)
        self.pull = (self.score / self.scale) @ self.axes
        self.decrement = float(self.pull @ (self.pull / self.bends))

    def step(self, radius: float, escape: bool) -> tuple[Floats, float]:
        """The best step within a radius, and its length. `escape` leaves a saddle downhill."""
        along, damping = self.pull / self.bends, 0.0
        if escape:
            along[0] = math.copysign(min(radius, 1 / math.sqrt(self.bends[0])), self.pull[0])
        while (length := math.sqrt(along @ along)) > 1.2 * radius and not escape:
            damping += (length / radius - 1) * length**2 / (along @ (along / (self.bends + damping)))
            along = self.pull / (self.bends + damping)
        step = self.axes @ along / self.scale
        excess = max(1.0, abs(step * self.logarithmic).max() / (1.5 * STRIDE))
        return step / excess, length / excess


class _Climb:
    def __init__(self, likelihood: Likelihood, theta: Floats, free: Flags, order: int) -> None:
        self.likelihood, self.free, self.order = likelihood, free, order
        self.lower, self.upper = likelihood.lower, likelihood.upper
        self.radius, self.evaluations = math.inf, 0
        self.released = np.zeros(len(theta), dtype=int)
        self.settle(theta, self.evaluate(theta))

    def evaluate(self, theta: Floats) -> Evaluation:
        self.evaluations += 1
        found = self.likelihood.evaluate(theta, self.order)
        if not math.isfinite(found.value):
            return INVALID
        if math.isfinite(found.score.sum() + found.curvature.sum()):
            return found
        inside = self.free & (self.lower < theta) & (theta < self.upper)  # others may have no derivative
        score = np.where(inside | np.isfinite(found.score), found.score, 0.0)
        curvature = np.where(np.outer(inside, inside) | np.isfinite(found.curvature), found.curvature, 0.0)
        return (
            Evaluation(found.value, score, curvature)
            if math.isfinite(score.sum() + curvature.sum())
            else INVALID
        )

    def settle(self, theta: Floats, found: Evaluation) -> None:
        self.at = Peak(theta, *found, moving=self.free & (self.lower < theta) & (theta < self.upper))

    def attempt(self, theta: Floats, slack: float = 0.0) -> bool:
        found = self.evaluate(theta)
        if better := found.value > self.at.value - slack:
            self.settle(theta, found)
        return better

    def advance(self, local: _Quadratic, escape: bool) -> bool:
        """Take one step uphill, if there is one."""
        at = self.at
        rounding = 1e-9 + 1e-13 * abs(at.value) if local.decrement < 1e-3 and not escape else 0.0
        for tries in range(12):
            step, length = local.step(self.radius, escape)
            theta = np.where(at.moving, moved(at.theta, self.lower, self.upper, step), at.theta)
            if tries == 0 and self.land(theta, step, local):
                return True
            if self.attempt(theta, rounding):
                gain = (self.at.value - at.value + rounding) / max(local.score @ step, 1e-300)
                self.radius = max(self.radius, 3 * length) if gain > 0.25 else length / (1 + (gain < 0.1))
                return True
            self.radius = length / 4
        return False

    def land(self, theta: Floats, step: Floats, local: _Quadratic) -> bool:
        """Try the bound itself for parameters that keep heading there with little left to gain."""
        heading = local.logarithmic & (abs(step) > 0.25) & (abs(local.score) < 0.02 / 30.0**self.released)
        if not heading.any():
            return False
        bound = np.where(step < 0, self.lower, self.upper)
        heading &= (
            np.isfinite(bound) & (step * local.score > 0) & (abs(theta - bound) < abs(self.at.theta - bound))
        )
        if heading.any() and self.attempt(np.where(heading, bound, theta), 1e-10):
            return True
        self.released += heading
        return False

    def release(self) -> bool:
        """Move a parameter off its bound, if the log-likelihood rises inside."""
        at = self.at
        for i in np.flatnonzero(self.free & ~at.moving & (self.lower < self.upper)):
            inward = 1.0 if at.theta[i] <= self.lower[i] else -1.0
            slope, bend = inward * at.score[i], at.curvature[i, i]
            if slope > 0 and slope**2 > TOLERANCE * bend:
                reach = slope / bend if bend > 0 else 1 / max(slope, math.sqrt(-bend))
            elif bend < 0 and slope**2 < -bend:  # an even parameter has no slope at 0
                reach = 2 / math.sqrt(-bend)
            else:
                continue
            for shrink in 4.0 ** np.arange(8):
                theta = at.theta.copy()
                theta[i] += inward * min(reach / shrink, (self.upper[i] - self.lower[i]) / 2)
                if self.attempt(theta, -TOLERANCE):
                    self.released[i] += 1
                    return True
        return False

    def sharpen(self) -> None:
        """Go over to the exact Hessian."""
        self.order, self.radius = 2, math.inf
        self.settle(self.at.theta, self.evaluate(self.at.theta))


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
    with np.errstate(all="ignore"):
        state = _Climb(likelihood, theta, likelihood.free if free is None else free, 2 if near else 1)
        state.at.converged = _ascend(state, 0.02 if rough else TOLERANCE, abandon, steps)
    state.at.evaluations = state.evaluations
    return state.at


def _ascend(state: _Climb, tolerance: float, abandon: Callable[[Peak], bool] | None, steps: int) -> bool:
    rough, previous = tolerance > TOLERANCE, 0.0
    for count in range(steps):
        if state.at.value == -math.inf or len(state.at.theta) == 0:
            return state.at.value > -math.inf
        exact = state.order == 2
        local = _Quadratic(state.at, state.lower, state.upper, exact)
        state.at.decrement = local.decrement
        if abandon and abandon(state.at):
            return False
        level = local.decrement < tolerance
        saddle = exact and level and local.lowest < -1e-6
        if level and not saddle and not _drifting(local, previous):
            if not (exact or rough):
                state.sharpen()
            elif not state.release():
                return True
            continue
        previous = local.decrement
        if count >= SCORING_STEPS or (local.decrement < NEAR and not rough):
            state.order = 2
        before = state.at.value
        if not state.advance(local, saddle) or (saddle and state.at.value - before < 1e-9):
            if not exact:
                state.sharpen()
            elif not state.release():
                return level or local.decrement < 1e-5 + 1e-12 * abs(
                    before
                )  # rounding hides any further gain
    return False


def _drifting(local: _Quadratic, previous: float) -> bool:
    """Whether a logarithm still wants a long step on a level stretch, towards a bound or off a plateau."""
    step, _ = local.step(math.inf, False)
    long = local.logarithmic & (abs(step) > 0.25)
    return bool(long.any()) and local.decrement > 1e-300 and (local.decrement > min(previous, 1e-10))
