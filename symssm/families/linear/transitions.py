"""The law of a linear SDE over a step, with derivatives, by a Taylor series and then scaling and squaring.

A transition is a pair (E, Q) for x <- x + E x + noise of covariance Q. Keeping E rather than I + E saves the
digits of slow rates beside fast ones. Q may cover only the leading entries of x. No eigenvectors are used, so
repeated rates and critical damping are like any other point.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from symssm.compiled.deferred import deferred
from symssm.compiled.kernel import bare
from symssm.compiled.matrix import Matrix
from symssm.compiled.tracing import loop, traced
from symssm.support.arrays import Flags, Floats

MOST_TERMS = 64
SUSPECT = 45  # doublings, after which rounding alone may have damped an oscillation
REACH = 0.5  # the most that rate * step may be within the Taylor series
MOST_DOUBLINGS = 120


class Table(NamedTuple):
    """Entries from which transitions follow, each as jets of E above Q.

    The last `levels` entries are the transitions over unit, 2 unit, 4 unit and so on. Any before them
    are the Taylor terms of degree 1, 2, ... in step / unit.
    """

    entries: Floats
    unit: float
    levels: int

    def at(self, step: float) -> Floats:
        """E and Q over the step that the table was made for."""
        return self._split()[round(math.log2(step / self.unit)) - self.levels]

    def over(self, steps: Floats) -> Floats:
        """The values of E and Q over each step."""
        entries, (counts, rests) = self._split()[..., 0, 0], np.divmod(steps, self.unit)
        terms = entries[: -self.levels]
        powers = np.vander(rests / self.unit, len(terms) + 1, increasing=True)[:, 1:]
        found = np.tensordot(powers, terms, 1)
        for level, (change, noise) in enumerate(entries[-self.levels :]):
            rows = np.flatnonzero(np.floor(counts / 2.0**level) % 2)
            before, spread = found[rows, 0], found[rows, 1]
            spread += spread @ change.T
            found[rows, 0], found[rows, 1] = (
                before + change + change @ before,
                spread + change @ spread + noise,
            )
        return found

    def _split(self) -> Floats:
        return self.entries.reshape(-1, 2, self.entries.shape[1], *self.entries.shape[1:])


class Structure(NamedTuple):
    """What is known of a model before its numbers are, as bytes of flags."""

    nonzero: bytes  # entries of the drift, and then of the diffusion
    settled: bytes  # states that have a stationary law together, given any constant states
    stationary: bytes  # those of them that start from it


def tabulate(
    drift: Floats, diffusion: Floats, step: float, longest: float | None = None, nonzero: Flags | None = None
) -> Table | None:
    """The table for one step, or for any up to `longest`. None if the rates are out of all proportion."""
    nothing = drift[:0, :0]
    structure = None if nonzero is None else Structure(nonzero.astype(bool).tobytes(), b"", b"")
    found = tabulate_with_start(drift, diffusion, nothing, nothing, structure, step, longest)
    return found and found[0]


def tabulate_with_start(
    drift: Floats,
    diffusion: Floats,
    mean: Floats,
    cov: Floats,
    structure: Structure | None,
    step: float,
    longest: float | None,
) -> tuple[Table, tuple[Floats, Floats] | None] | None:
    """Also the start's mean and covariance, or None if the stationary states have no law to add."""
    excess = step * _growth(drift) / REACH
    if not excess < 1e30:
        return None
    halvings, width = max(0, math.frexp(excess)[1]), len(drift)
    unit = step / 2**halvings
    levels = max(halvings + 1, math.frexp((longest or 0) / unit)[1])
    room = 2 * width**2 * (MOST_TERMS + levels if longest else 1)
    plan = np.array([unit, levels - 1])
    mean, cov, doublings, entries = _tabulated(
        drift, diffusion, mean, cov, plan, structure=structure, any_step=bool(longest), room=room
    )
    entries = entries.reshape(-1, width, *drift.shape[2:])
    stable = 0 < doublings.item() < SUSPECT or (
        doublings.item() and structure and _is_damped(drift, structure)
    )
    return Table(entries, *((unit, levels) if longest else (step, 1))), (mean, cov) if stable else None


def _is_damped(drift: Floats, structure: Structure) -> bool:
    settled = np.flatnonzero(np.frombuffer(structure.settled, dtype=bool))
    rates = np.linalg.eigvals(drift[settled][:, settled, 0, 0])
    return not ((rates.imag != 0) & (rates.real > -1e-13 * abs(rates.imag))).any()


@bare
def piece(remaining: float, unit: float, levels: int) -> tuple[int, float]:
    """The level of the next piece of a step, and its length. A rest, at level -1, needs the Taylor terms."""
    if remaining < unit:
        return -1, remaining
    level, length = 0, unit
    while 2 * length <= remaining and level + 1 < levels:
        level, length = level + 1, 2 * length
    return level, length


@traced
def _tabulated(
    drift: Matrix,
    diffusion: Matrix,
    mean: Matrix,
    cov: Matrix,
    plan: Matrix,
    structure: Structure | None,
    any_step: bool,
) -> list[Matrix]:
    if structure:
        nonzero, settled, stationary = (np.frombuffer(flags, dtype=bool) for flags in structure)
        drift, diffusion = map(Matrix.only, (drift, diffusion), nonzero.reshape(2, *drift.shape))
    change, noise = _transition(drift, diffusion, plan[0], plan[1], any_step)
    change.above(noise).record()
    if not (structure and stationary.any()):
        return [mean, cov, drift.ones(1).value]
    size, columns = mean.shape
    _, noise, doublings = limit(
        change[:size, :size].only(np.outer(settled, settled)),
        noise[:size, :size].only(np.outer(settled, settled)),
        np.flatnonzero(settled).tolist(),
    )
    rest = _equilibrium(drift[:size, : size + columns], settled, stationary)
    tie = rest[:, :size] + cov.identity()
    return [
        tie @ mean.only(~stationary[:, None]) + rest[:, size:],
        (tie @ cov).symmetric_product(tie.T) + noise.only(np.outer(stationary, stationary)),
        doublings,
    ]


@traced
def tied(drift: Matrix, flat: Matrix, structure: Structure) -> list[Matrix]:
    """Diffuse directions, with the stationary states following the constant ones that drive them."""
    settled, stationary = (np.frombuffer(flags, dtype=bool) for flags in structure[1:])
    return [flat + _equilibrium(drift[: len(flat), : len(flat)], settled, stationary) @ flat]


def _equilibrium(drift: Matrix, settled: Flags, stationary: Flags) -> Matrix:
    """The stationary states' means, as weights on the columns that are not settled, if those stood still."""
    rows = np.flatnonzero(settled)
    outside = drift[rows].only(~np.pad(settled, (0, drift.shape[1] - len(drift))))
    used = outside.nonzero.any(axis=0)
    if not used.any():
        return 0 * drift
    weights = drift[rows][:, rows].solve(-outside[:, used])[0]
    return drift.ones(np.diag(stationary)[:, rows]) @ weights @ drift.ones(np.eye(drift.shape[1])[used])


def _transition(
    drift: Matrix, diffusion: Matrix, unit: Matrix, doublings: Matrix, recording: bool
) -> list[Matrix]:
    def add_term(
        degree: Matrix, change: Matrix, noise: Matrix, total: Matrix, spread: Matrix
    ) -> list[Matrix]:
        if recording:
            change.above(noise).record()
        rates = unit * (degree + 1).inverse()[0] * drift
        moved = rates @ noise
        return [
            degree + 1,
            rates @ change,
            (moved + moved.T).mirrored(),
            total + change,
            (spread + noise).mirrored(),
        ]

    def matters(degree: Matrix, change: Matrix, noise: Matrix, *_: Matrix) -> Matrix:
        return (change.above(noise).matters(largest, 1e-13) + degree.below(2)) * degree.below(MOST_TERMS)

    def double(left: Matrix, *both: Matrix) -> list[Matrix]:
        if recording:
            Matrix.above(*both).record()
        return [left - 1, *then(*both, *both)]

    largest, noise = (0 * drift.above(drift)).variable(True), (unit * diffusion).mirrored()
    _, change, noise, total, spread = loop(
        add_term, [drift.ones(1), unit * drift, noise, 0 * drift, 0 * noise], matters
    )
    return loop(double, [doublings, total + change, (spread + noise).mirrored()], lambda left, *_: left)[1:]


@deferred
def _growth(x: Floats) -> float:
    """The size of a matrix by its heaviest cycle, which no change of units alters."""
    size, most = len(x), 0.0
    paths = np.zeros((2, size))
    for first in range(size):
        for j in range(size):
            paths[0, j] = j == first
        for length in range(1, size + 1):
            now, before = length % 2, 1 - length % 2
            for i in range(size):
                paths[now, i] = 0.0
                for j in range(size):
                    paths[now, i] += abs(x[i, j, 0, 0]) * paths[before, j]
            if not paths[now, first] < math.inf:
                return math.inf
            most = max(most, math.pow(paths[now, first], 1 / length))
    return most


def then(change: Matrix, noise: Matrix, next_change: Matrix, next_noise: Matrix) -> list[Matrix]:
    """One transition followed by another."""
    moves = next_change[: len(noise), : len(noise)]
    carried = noise + moves @ noise
    spread = carried.mirrored() + carried.symmetric_product(moves.T) + next_noise
    return [change + next_change + next_change @ change, spread.mirrored()]


def repeated(change: Matrix, noise: Matrix, count: Matrix) -> list[Matrix]:
    """A transition repeated `count` times."""

    def add_digit(
        total: Matrix, spread: Matrix, change: Matrix, noise: Matrix, count: Matrix
    ) -> list[Matrix]:
        half = (0.5 * count).floor()
        digit = count - 2 * half
        return [
            *then(total, spread, digit * change, digit * noise),
            *then(change, noise, change, noise),
            half,
        ]

    return loop(add_digit, [0 * change, 0 * noise, change, noise, count], lambda *state: state[-1])[:2]


def limit(change: Matrix, noise: Matrix, decaying: Sequence[int]) -> list[Matrix]:
    """A transition repeated for ever, and the doublings until `decaying` states forget their start, or 0."""

    def remnant(change: Matrix, _: Matrix) -> Matrix:
        block = change[decaying, :][:, decaying].value
        return block + block.identity()

    return _doubled(lambda *both: then(*both, *both), [change, noise], remnant)


def riccati(transition: Matrix, precision: Matrix, noise: Matrix) -> list[Matrix]:
    """The solution of P = transition (P^-1 + precision)^-1 transition' + noise, and whether there is one.

    This is the structure-preserving doubling algorithm.
    """

    def twice(transition: Matrix, precision: Matrix, noise: Matrix) -> list[Matrix]:
        solved = (precision @ noise + noise.identity()).solve(transition.T.beside(precision))[0]
        damped, weight = solved[:, : len(noise)].T, solved[:, len(noise) :]
        return [
            damped @ transition,
            (precision + transition.T.symmetric_product(weight @ transition)).mirrored(),
            (noise + (damped @ noise).symmetric_product(transition.T)).mirrored(),
        ]

    return _doubled(twice, [transition, precision, noise], lambda transition, *_: transition.value)[2:]


def radius(matrix: Matrix) -> Matrix:
    """About the size of the largest eigenvalue, by a measure that no change of units alters."""
    sizes = matrix.magnitude(1)
    return sizes.dot(sizes.T).magnitude(0.5)


def _doubled(
    twice: Callable[..., list[Matrix]], state: list[Matrix], remnant: Callable[..., Matrix]
) -> list[Matrix]:
    """The state once what remains of the start has vanished, and the rounds that took; 0 if it stays."""

    def counted(rounds: Matrix, calm: Matrix, *state: Matrix) -> list[Matrix]:
        following = twice(*state)
        left = radius(remnant(*following))
        return [rounds + 1 + (left - left), calm + left.below(1e-6), *following]  # an overflow makes NaN

    none = state[0].ones(0)
    rounds, calm, *state = loop(
        counted, [none, none, *state], lambda rounds, calm, *_: rounds.below(MOST_DOUBLINGS) * calm.below(3)
    )
    return [*state, ((-calm).below(-2) * rounds).value]
