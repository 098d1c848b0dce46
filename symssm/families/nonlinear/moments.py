"""A normal law of the states in staged code, and the little matrix algebra that it needs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

from symssm.compiled.staging import Real

Vector = list[Real]
Matrix = list[Vector]


class Moments(NamedTuple):
    mean: Vector
    cov: Matrix
    carried: Matrix  # each state's covariance with those of the row before, for a smoother; or no columns


@dataclass(frozen=True)
class Packing:
    """Which moments are stored. A state that is not `random` has literal zeros, which cost nothing."""

    random: tuple[bool, ...]
    carries: bool = False

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return [(i, j) for i in self.places for j in self.places if j <= i]

    @cached_property
    def places(self) -> list[int]:
        return [i for i, random in enumerate(self.random) if random]

    @property
    def size(self) -> int:
        return len(self.random) + len(self.pairs) + self.carries * len(self.places) ** 2

    def pack(self, law: Moments) -> Vector:
        carried = [law.carried[i][j] for i in self.places for j in self.places if self.carries]
        return [*law.mean, *(law.cov[i][j] for i, j in self.pairs), *carried]

    def unpack(self, numbers: Iterable[Real]) -> Moments:
        remaining, size = iter(numbers), len(self.random)
        law = Moments([next(remaining) for _ in self.random], zeros(size), zeros(size, size * self.carries))
        for i, j in self.pairs:
            law.cov[i][j] = law.cov[j][i] = next(remaining)
        for i in self.places * self.carries:
            for j in self.places:
                law.carried[i][j] = next(remaining)
        return law


def downstream(module: ModuleType, sources: Sequence[bool]) -> tuple[bool, ...]:
    """The sources, and the states that they drive at any remove."""
    reached = tuple(sources)
    for _ in sources:
        reached = tuple(
            own or any(reached[j] for j in row) for own, row in zip(reached, module.DRIVERS, strict=True)
        )
    return reached


def upstream(module: ModuleType, sinks: Iterable[int]) -> set[int]:
    """The sinks, and the states that drive them at any remove."""
    reached = set(sinks)
    for _ in module.DRIVERS:
        reached |= {j for i in reached for j in module.DRIVERS[i]}
    return reached


def zeros(rows: int, columns: int | None = None) -> Matrix:
    return [[0.0] * (rows if columns is None else columns) for _ in range(rows)]


def symmetric(size: int, entry: Callable[[int, int], Real]) -> Matrix:
    lower = [[entry(i, j) for j in range(i + 1)] for i in range(size)]
    return [[lower[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]


def dot(left: Sequence[Real], right: Sequence[Real]) -> Real:
    return sum((x * y for x, y in zip(left, right, strict=True)), 0.0)


def times(matrix: Matrix, vector: Vector) -> Vector:
    return [dot(row, vector) for row in matrix]


def product(left: Matrix, right: Matrix) -> Matrix:
    return [[dot(row, column) for column in zip(*right, strict=True)] for row in left]


def plus(left: Vector, right: Vector) -> Vector:
    return [x + y for x, y in zip(left, right, strict=True)]


def mapped(law: Moments, change: Matrix, shift: Vector, noise: Matrix) -> Moments:
    """The law of (I + change) x + noise, whose mean is that of x plus the shift."""
    matrix = [[entry + float(i == j) for j, entry in enumerate(row)] for i, row in enumerate(change)]
    half = product(matrix, law.cov)
    cov = symmetric(len(shift), lambda i, j: dot(half[i], matrix[j]) + noise[i][j])
    return Moments(plus(law.mean, shift), cov, product(matrix, law.carried))


def replaced(law: Moments, place: int, mean: Real, slopes: Vector) -> Moments:
    """The law with one state replaced by a linear function of them all, which has this mean."""
    covs = times(law.cov, slopes)
    covs[place] = dot(slopes, covs)
    cov = symmetric(len(covs), lambda i, j: covs[i + j - place] if place in (i, j) else law.cov[i][j])
    carried = [product([slopes], law.carried)[0] if i == place else row for i, row in enumerate(law.carried)]
    return Moments([mean if i == place else each for i, each in enumerate(law.mean)], cov, carried)
