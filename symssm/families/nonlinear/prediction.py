"""The states' law from one row to the next, in staged code.

The mean and the covariance follow dm/dt = E[f] and dP/dt = E[J] P + P E[J]' + E[sigma sigma']. The extended
Kalman filter takes f, its Jacobian J and sigma at the mean in place of their expectations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import NamedTuple

import numpy as np

from symssm.compiled.staging import (
    Cells,
    Flag,
    Kind,
    Number,
    Real,
    Variable,
    cells,
    count,
    is_zero,
    loop,
    plain,
    select,
    unless,
    when,
)
from symssm.families.nonlinear.moments import (
    Matrix,
    Moments,
    Packing,
    Vector,
    mapped,
    plus,
    product,
    symmetric,
    times,
    upstream,
    zeros,
)
from symssm.families.nonlinear.solver import Solver

# Tolerances for a step's error estimate, which is an order cruder than the step.
OF_SD = {False: 1e-4, True: 1e-9}  # by whether the model is linear, when its likelihood is exact but for this
OF_VALUE = {False: 1e-9, True: 1e-11}
OF_PEAK = 1e-6  # of its largest value so far, below which a state's own value no longer counts
UNSCALED = 1e-3  # of a row: the step for a state that starts from exactly 0, and so has no scale yet
MARKS = 2  # for each window: how long before the row it opens, and whether it closes; then its last inputs
WILD = 9.0  # stands for any greater skewness, and for one that leaves the domain
SLIGHT = 3e-3  # a decay over a step, below which the closed form's derivatives would lose digits
TERMS, REACH = 10, 1 / 8  # of a transition's Taylor series, and the step times the norm at which they suffice


@dataclass(frozen=True)
class Dynamics:
    """All that staged code needs to know of the states. Its repr names the machine code."""

    module: ModuleType = field(repr=False)
    name: str
    packing: Packing
    varying: tuple[bool, ...]  # for each input: does it change between rows?
    linearised: bool = False
    settling: tuple[bool, ...] = ()  # the states that move in a run-in, if there is one

    @property
    def columns(self) -> int:
        """Of a row of the inputs with their marks."""
        return len(self.varying) + len(self.module.WINDOWS) * (MARKS + len(self.varying))

    @property
    def varies(self) -> bool:
        """Whether the equations change between rows."""
        return any(self.varying[i] for i in self.module.FORCING)

    @property
    def has_transition(self) -> bool:
        return self.module.LINEAR and not self.varies

    def seen(self, cov: Matrix) -> Matrix:
        """The covariance that expectations allow for."""
        return zeros(len(cov)) if self.linearised else cov


@dataclass
class Stretch:
    """The time between two rows, or a run-in at constant inputs."""

    length: Real
    before: Vector
    after: Vector
    running_in: Real = False
    pace: Real = 1.0  # 1, with the relative derivatives of a length that depends on the parameters
    marks: Vector = field(default_factory=list)  # of the row at its end, for `windows.py`

    def inputs(self, varying: Sequence[bool], share: Real) -> Vector:
        """When a share of it has passed."""
        ends = zip(self.before, self.after, varying, strict=True)
        return [a + (b - a) * share if varies else a for a, b, varies in ends]

    def part(self, varying: Sequence[bool], start: Real, end: Real) -> "Stretch":
        """Between two shares of it."""
        return Stretch(
            self.length * (end - start),
            self.inputs(varying, start),
            self.inputs(varying, end),
            self.running_in,
        )


class Departure(NamedTuple):
    """Roughly how far a stretch takes a state from a normal law."""

    kept: Real = 1.0  # the share of its variance that it had before
    added: Real = 0.0  # skewness
    bending: Real = 0.0  # the change of its decay over one sd, which also shows where the law is symmetric


class Predictor:
    """`slack` is a variance per unit of time that is added to each state's own."""

    def __init__(
        self, dynamics: Dynamics, theta: Vector, kind: Kind, allowance: Variable, slack: Sequence[Real] = ()
    ) -> None:
        self.dynamics, self.packing, self.theta, self.kind = dynamics, dynamics.packing, theta, kind
        self.size, self.slack = len(self.packing.random), slack
        self.of_sd: Real = OF_SD[dynamics.module.LINEAR]
        if dynamics.has_transition:
            self._moving = [(i, j) for i in range(self.size) for j in sorted(upstream(dynamics.module, [i]))]
            self._transition = Cells(len(self._moving) + self.size + len(self.packing.pairs), kind)
            self._made_for = cells([np.nan] * (1 + len(dynamics.module.FORCING)))
        else:
            self._solver, self._peaks = Solver(kind, allowance), cells([0.0] * self.size)
            self.fastest = Variable()

    def forget(self) -> None:
        """What it has kept for other parameters."""
        if self.dynamics.has_transition:
            self._made_for[0] = np.nan

    def advance(self, state: Cells, stretch: Stretch) -> Real:
        """Moves the law over the stretch, and says whether it got there."""
        self._stretch = stretch
        if not self.dynamics.has_transition:
            with when(stretch.running_in):
                self._solver.first.value = np.inf
            arrived = self._solver.solve(self, state, stretch.length)
            for i in range(self.size):
                self._peaks[i] = np.fmax(abs(plain(state[i])), self._peaks[i])
            return arrived
        key = [stretch.length, *(stretch.before[i] for i in self.dynamics.module.FORCING)]
        known = not isinstance(stretch.pace, Number)
        for new, old in zip(key, self._made_for, strict=True):
            known &= new == old
        with when(unless(known)):
            self._made_for.fill(key)
            self._make_transition()
        law, (change, shift, noise) = self.packing.unpack(state), self._parts()
        state.fill(self.packing.pack(mapped(law, change, plus(times(change, law.mean), shift), noise)))
        return np.isfinite(sum(map(plain, state)))

    def jump(self, state: Cells, inputs: Vector) -> None:
        law = self.packing.unpack(state)
        jump, jacobian = self.dynamics.module.jumps(self.theta, inputs, law.mean, self.dynamics.seen(law.cov))
        state.fill(self.packing.pack(mapped(law, jacobian, jump, zeros(self.size))))

    def allows(self, point: Vector, inputs: Vector) -> Real:
        """Whether a point is in the states' domain."""
        drift, _, diffusion = self.dynamics.module.dynamics(self.theta, inputs, point, zeros(self.size))
        inside = np.isfinite(sum(drift) + sum(point))
        for i in range(self.size):
            inside &= diffusion[i][i] >= 0
        return inside

    def departures(self, law: Moments, stretch: Stretch) -> list[Departure]:
        """Of each state, at the end of a stretch.

        The third cumulant grows with the drift's curvature and with the noise's slope, which are taken from
        differences along the state's regression line.
        """
        theta, none, module = [*map(plain, self.theta)], zeros(self.size), self.dynamics.module
        drift, jacobian, diffusion = module.dynamics(theta, stretch.after, law.mean, none)
        found = [Departure()] * self.size
        for i in self.packing.places:
            variance = law.cov[i][i]
            line = [each / np.sqrt(variance) for each in law.cov[i]]
            up, down = (
                module.dynamics(theta, stretch.after, plus(law.mean, [sign * x for x in line]), none)
                for sign in (1, -1)
            )
            bend = 0.0 if module.AFFINE[i] else (up[0][i] + down[0][i] - 2 * drift[i]) / np.sqrt(variance)
            growth = 0.0 if module.LINEAR else 3 * bend + 1.5 * (up[2][i][i] - down[2][i][i]) / variance
            time = stretch.length / (1 + stretch.length * abs(jacobian[i][i]))
            kept = np.fmax(1 - time * diffusion[i][i] / variance, 0.0)
            added = growth * time * (1 + kept) / 3
            bending = time * abs(up[1][i][i] - jacobian[i][i])
            added, bending = (
                select(variance > 0, np.fmax(np.fmin(x, WILD), -WILD), 0.0) for x in (added, bending)
            )
            found[i] = Departure(kept, added, bending)
        return found

    def rates(self, y: Sequence[Real], elapsed: Real, rough: bool = False) -> Vector:
        law = self.packing.unpack(y)
        drift, jacobian, diffusion = self._coefficients(law, elapsed, rough)
        half, pairs = product(jacobian, law.cov), [(i, j) for i in range(self.size) for j in range(self.size)]
        square = sum(abs(plain(jacobian[i][j]) * plain(jacobian[j][i])) for i, j in pairs)
        self.fastest.value = square * (4 if self.packing.places else 1)
        cov = symmetric(self.size, lambda i, j: half[i][j] + half[j][i] + diffusion[i][j])
        return self.packing.pack(Moments(drift, cov, product(jacobian, law.carried)))

    def error(self, old: Sequence[Real], new: Sequence[Real], errors: Sequence[Real], step: Real) -> Real:
        (before, after, error), linear = (
            map(self.packing.unpack, (old, new, errors)),
            self.dynamics.module.LINEAR,
        )
        sds, ratios = [], []
        for i in range(self.size):
            level = np.fmax(abs(before.mean[i]), OF_PEAK * self._peaks[i])
            sd = np.sqrt(np.fmax(abs(after.cov[i][i]), abs(before.cov[i][i])))
            sd += OF_VALUE[linear] / self.of_sd * np.fmax(abs(after.mean[i]), level) + 1e-150
            unscaled = (level == 0) | (self.packing.random[i] and before.cov[i][i] == 0)
            first = unscaled & (step <= UNSCALED * self._stretch.length) & unless(self._stretch.running_in)
            sds.append(select(first, np.inf, sd))
            ratios.append(abs(error.mean[i]) / sds[i])
        ratios += [abs(error.cov[i][j]) / (sds[i] * sds[j]) for i, j in self.packing.pairs]
        largest = 0.0
        for ratio in ratios:
            largest = np.fmax(ratio, largest)
        return select(np.isfinite(sum(new) + sum(errors)), largest / self.of_sd, np.inf)

    def _coefficients(
        self, law: Moments, elapsed: Real, rough: bool = False
    ) -> tuple[Vector, Matrix, Matrix]:
        stretch, dynamics = self._stretch, self.dynamics
        inputs = stretch.inputs(dynamics.varying, elapsed / stretch.length)
        theta, inputs = ([*map(plain, each)] if rough else each for each in (self.theta, inputs))
        drift, jacobian, diffusion = dynamics.module.dynamics(theta, inputs, law.mean, dynamics.seen(law.cov))
        if not rough:
            drift, *rows = ([stretch.pace * x for x in row] for row in (drift, *jacobian, *diffusion))
            jacobian, diffusion = rows[: self.size], rows[self.size :]
        for i, slack in enumerate(self.slack):
            diffusion[i][i] += slack
        for i in (i for i, settles in enumerate(dynamics.settling) if not settles):
            drift[i] = select(stretch.running_in, 0.0, drift[i])
            for j in range(self.size):
                jacobian[i][j] = select(stretch.running_in, 0.0, jacobian[i][j])
                diffusion[i][j] = diffusion[j][i] = select(stretch.running_in, 0.0, diffusion[i][j])
        return drift, jacobian, diffusion

    def _parts(self) -> tuple[Matrix, Vector, Matrix]:
        """The transition matrix less the identity, and the mean and the covariance that a step adds."""
        numbers, change = iter(self._transition), zeros(self.size)
        for i, j in self._moving:
            change[i][j] = next(numbers)
        added = Packing(self.packing.random).unpack(numbers)
        return change, added.mean, added.cov

    def _store(self, change: Matrix, shift: Vector, noise: Matrix) -> None:
        added = Packing(self.packing.random).pack(Moments(shift, noise, []))
        self._transition.fill([change[i][j] for i, j in self._moving] + added)

    def _make_transition(self) -> None:
        """Exactly. One state has a closed form."""
        size, length = self.size, self._stretch.length
        offset, matrix, diffusion = self._coefficients(Moments([0.0] * size, zeros(size), []), 0.0)
        norm = sum(abs(plain(entry)) for row in matrix for entry in row)
        closed = length * norm > SLIGHT if size == 1 else False
        if isinstance(closed, Flag):
            with when(closed):
                change = np.exp(matrix[0][0] * length) - 1
                time = change / matrix[0][0]
                self._store([[change]], [offset[0] * time], [[diffusion[0][0] * time * (1 + change / 2)]])
        with when(unless(closed)):
            self._by_doubling(offset, matrix, diffusion, norm)

    def _by_doubling(self, offset: Vector, matrix: Matrix, diffusion: Matrix, norm: Real) -> None:
        """A Taylor series for a short step, which is then doubled."""
        size, length = self.size, self._stretch.length
        step, doublings = Variable(length), Variable()
        with loop() as stop:
            stop(unless(step.value * norm > REACH) | is_zero(norm) | (doublings.value > 2000))
            step.value, doublings.value = step.value / 2, doublings.value + 1
        self._store(zeros(size), [0.0] * size, zeros(size))
        inverses = cells([1 / k for k in range(TERMS, 0, -1)])
        for term in count(0, TERMS):  # Horner's rule
            (change, shift, noise), factor = self._parts(), step.value * inverses[term]
            half, rows = product(matrix, noise), zip(matrix, product(matrix, change), strict=True)
            self._store(
                [[factor * x for x in plus(*pair)] for pair in rows],
                [factor * x for x in plus(offset, times(matrix, shift))],
                symmetric(size, lambda i, j: factor * (diffusion[i][j] + half[i][j] + half[j][i])),  # noqa: B023
            )
        for _ in count(0, doublings.value):
            change, shift, noise = self._parts()
            twice = mapped(
                Moments(shift, noise, zeros(size, 0)), change, plus(times(change, shift), shift), noise
            )
            rows = zip(change, product(change, change), strict=True)
            self._store([plus(plus(row, row), square) for row, square in rows], twice.mean, twice.cov)
