"""The no-U-turn sampler (NUTS) in its multinomial form, with the step size found by dual averaging.

It serves the posteriors that no mixture fits well enough for independent proposals.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symssm.support.arrays import Floats

Gradient = Callable[[Floats], tuple[float, Floats]]  # a log density, and its gradient

ACCEPTANCE = 0.9  # the aim. It is above the usual 0.8, since only awkward posteriors come here.
DEPTH = 10  # the most doublings of a trajectory
DIVERGENCE = 1000.0  # an error in the energy that only a failed integration gives
SHRINKAGE, DELAY, FORGETTING = 0.05, 10, 0.75  # Hoffman and Gelman's gamma, t0 and kappa


class State(NamedTuple):
    point: Floats
    value: float
    gradient: Floats  # in the units that the metric whitens, as the momentum is
    momentum: Floats

    @property
    def energy(self) -> float:
        return float(self.momentum @ self.momentum) / 2 - self.value


class Tree(NamedTuple):
    """A stretch of a trajectory, from the end that is nearer to its origin."""

    near: State
    far: State
    chosen: State
    log_weight: float
    momentum: Floats  # summed over its states


@dataclass
class StepSize:
    """Dual averaging of its logarithm."""

    first: float
    count: int = 0
    shortfall: float = 0.0  # of the acceptance, on average
    settled: float = 0.0

    @property
    def log(self) -> float:
        if not self.count:
            return math.log(self.first)
        return math.log(10 * self.first) - math.sqrt(self.count) / SHRINKAGE * self.shortfall

    def learn(self, acceptance: float) -> None:
        self.count += 1
        self.shortfall += (ACCEPTANCE - acceptance - self.shortfall) / (self.count + DELAY)
        self.settled += (self.log - self.settled) * self.count**-FORGETTING


@dataclass
class Chain:
    """All that a chain carries from one stretch of draws to the next."""

    point: Floats
    root: Floats  # of the covariance that serves as the metric
    step: StepSize
    rng: np.random.Generator


class Stretch(NamedTuple):
    chain: Chain  # as it stands afterwards
    points: Floats
    values: Floats
    diverged: Floats


def advance(density: Gradient, chain: Chain, count: int, tune: bool) -> Stretch:
    chain, rows = copy.deepcopy(chain), []
    value, gradient = density(chain.point)
    state = State(chain.point, value, gradient @ chain.root, np.empty(0))
    with np.errstate(all="ignore"):
        for _ in range(count):
            step = math.exp(chain.step.log if tune else chain.step.settled)
            trajectory = _Trajectory(density, chain, step, state)
            state = trajectory.draw()
            if tune:
                chain.step.learn(trajectory.accepted / trajectory.steps)
            rows.append((state.point, state.value, trajectory.diverged))
    chain.point = state.point
    return Stretch(chain, *map(np.array, zip(*rows, strict=True)))


class _Trajectory:
    def __init__(self, density: Gradient, chain: Chain, step: float, origin: State) -> None:
        self.density, self.root, self.rng, self.step = density, chain.root, chain.rng, step
        self.origin = origin._replace(momentum=self.rng.standard_normal(len(origin.point)))
        self.energy, self.accepted, self.steps, self.diverged = self.origin.energy, 0.0, 0, False

    def draw(self) -> State:
        """Doubles the trajectory, forwards or backwards, until it turns back on itself."""
        origin, heading = self.origin, 1
        tree = Tree(origin, origin, origin, 0.0, origin.momentum)
        for depth in range(DEPTH):
            if self.rng.random() < 0.5:
                tree, heading = tree._replace(near=tree.far, far=tree.near), -heading
            if (more := self._grown(tree.far, heading * self.step, depth)) is None:
                break
            turns, tree = _turns(tree, more), self._joined(tree, more, against=tree.log_weight)
            if turns:
                break
        return tree.chosen

    def _grown(self, start: State, step: float, depth: int) -> Tree | None:
        """The next 2^depth states, unless they diverge or turn."""
        if not depth:
            return self._leapfrog(start, step)
        if (first := self._grown(start, step, depth - 1)) is None:
            return None
        if (second := self._grown(first.far, step, depth - 1)) is None or _turns(first, second):
            return None
        return self._joined(first, second)

    def _joined(self, first: Tree, second: Tree, against: float | None = None) -> Tree:
        """The second's state is chosen by its weight `against` another, by default that of both."""
        total = float(np.logaddexp(first.log_weight, second.log_weight))
        moves = second.log_weight + self.rng.standard_exponential() > (total if against is None else against)
        chosen = second.chosen if moves else first.chosen
        return Tree(first.near, second.far, chosen, total, first.momentum + second.momentum)

    def _leapfrog(self, start: State, step: float) -> Tree | None:
        momentum = start.momentum + step / 2 * start.gradient
        value, gradient = self.density(point := start.point + step * (self.root @ momentum))
        gradient = gradient @ self.root
        state = State(point, value, gradient, momentum + step / 2 * gradient)
        error, self.steps = state.energy - self.energy, self.steps + 1
        if not error < DIVERGENCE:
            self.diverged = True
            return None
        self.accepted += math.exp(-max(error, 0))
        return Tree(state, state, state, -error, state.momentum)


def _turns(first: Tree, second: Tree) -> bool:
    """Over both, and over each with the other's nearest state, which catches a turn between them."""
    spans = (
        (first.near, second.far, first.momentum + second.momentum),
        (first.near, second.near, first.momentum + second.near.momentum),
        (first.far, second.far, second.momentum + first.far.momentum),
    )
    return any(min(one.momentum @ total, other.momentum @ total) <= 0 for one, other, total in spans)
