"""What a linear model's equations say of its law: how each state starts, and what data can determine."""

import contextlib
import itertools
import random
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy

from symssm.families.linear.algebra import LinearSystem, linear_system
from symssm.spec.description import Spec
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import ModelError
from symssm.symbolic.arithmetic import Budget, Exact, Point, Undecided, generic_rank
from symssm.symbolic.expressions import symbol
from symssm.symbolic.laws import Entry, Jets, axis, blocks, driven_by, entries, moved_points, weights
from symssm.symbolic.sampling import Bounds, Points, bounds_of, descend, eigenvalues, matrices

MARGIN = 1e-12  # of the largest rate: nearer to the axis than this, rounding decides


class Starts(NamedTuple):
    kinds: list[str]
    settled: list[bool]  # the stationary states, and all that drive them but the constant ones


def starts(system: LinearSystem) -> Starts:
    spec, drivers = system.scope.spec, driven_by(system.drift)
    unstable = unstable_states(system)
    forced = np.array([entry.has_free(*system.scope.inputs) for entry in system.forcing], dtype=bool)
    changes = system.drift.row_join(system.forcing).row_join(system.loading)
    constant = np.array([not any(row) for row in changes.tolist()], dtype=bool)
    declared = {start.state: start.kind for start in spec.starts}
    # Without noise the stationary law is a point, at which a record has no reason to begin.
    quiet = ~(drivers @ np.array([bool(state.noise) for state in spec.states]))
    loose = unstable | forced | (quiet & [state.name not in declared for state in spec.states])
    kinds = []
    for state, sources, others in zip(spec.states, drivers, ~np.eye(len(drivers), dtype=bool), strict=True):
        default = "diffuse" if (sources & loose).any() else "stationary"
        kinds.append(declared.get(state.name, default))
        if kinds[-1] == "stationary" and (lawless := sources & unstable & ~(constant & others)).any():
            source = spec.states[int(np.argmax(lawless))].name
            raise ModelError(
                f"{state.name}(0) cannot be Stationary: {source} has no stationary law for any allowed "
                f"parameters. Write {state.name}(0) ~ Diffuse, or give the start."
            )
    return Starts(list(kinds), (drivers[np.array(kinds) == "stationary"].any(axis=0) & ~constant).tolist())


def unstable_states(system: LinearSystem) -> Flags:
    """The states whose own block is stable for no allowed parameters."""
    unstable = np.zeros(system.drift.rows, dtype=bool)
    for group in blocks(system.drift):
        block = system.drift.extract(group, group)
        used = [symbol for symbol in system.scope.parameters if symbol in block.free_symbols]
        unstable[group] = not _can_be_stable(block, bounds_of(system.scope.spec, used))
    return unstable


def growth(block: sympy.Matrix, points: Points) -> Floats:
    """The largest real part of an eigenvalue, over the largest size of one: negative when stable."""
    roots = eigenvalues(matrices(block, points))
    return np.asarray(roots.real.max(axis=-1) / np.maximum(abs(roots).max(axis=-1), 1e-300))


def _can_be_stable(block: sympy.Matrix, bounds: Bounds) -> bool:
    with contextlib.suppress(Undecided):
        if block.rows > 1 and generic_rank(block, bounds) < block.rows:  # something is conserved
            return False
    return descend(lambda points: growth(block, points), bounds, -MARGIN)[0] < -MARGIN


class LinearLaw:
    """The outputs' mean and covariance over time. A diffuse start is an unknown beside the parameters."""

    def __init__(self, system: LinearSystem) -> None:
        self.system, self.scope, self.drift = system, system.scope, system.drift
        self.kinds, settled = starts(system)
        self.settled = np.flatnonzero(settled)
        self.diffuse = [i for i, kind in enumerate(self.kinds) if kind == "diffuse"]
        self.stationary = [i for i, kind in enumerate(self.kinds) if kind == "stationary"]
        pairs = itertools.product(self.diffuse, range(len(self.kinds)))
        self.unknown_covariances = sorted({(min(pair), max(pair)) for pair in pairs})
        self.entries = [
            *entries("loading", system.loading, "state", "noise"),
            *entries("errors", system.errors, None, "error"),
            *entries("start loading", system.start_loading, "state", "draw"),
            *entries("design", system.design, None, "state"),
            *entries("drift", system.drift, "state", "state"),
            *entries("forcing", system.forcing, "state", None),
            *entries("offset", system.offset, None, None),
            *entries("start mean", system.start_mean, "state", None),
            *(Entry(kind, (axis("state", i),), sympy.S.One, False) for i, kind in enumerate(self.kinds)),
        ]

    def combinations(self) -> Iterator[sympy.Expr]:
        system = self.system
        seen = system.design * system.loading
        for matrix in system.loading, system.errors, seen, system.start_loading:
            yield from matrix * matrix.T
        yield from system.design * system.drift * system.loading
        yield from system.design * system.start_mean + system.offset
        for group in blocks(system.drift):
            block = system.drift.extract(group, group)
            yield block.trace()
            if len(group) in (2, 3):
                yield block.det(method="laplace")

    def slopes(self, point: Point, rng: np.random.Generator, budget: Budget, thorough: bool) -> Exact:
        """Columns: the unknowns of the diffuse start, then the parameters.

        Series that start at different places tell more than one does. Only `thorough` counts that.
        """
        system, size = self.system, self.drift.rows
        unknowns = len(self.diffuse) * (1 + thorough * len(self.diffuse)) + len(self.unknown_covariances)
        jets = Jets(point, self.scope.parameters, unknowns, budget)
        count = jets.width + 2
        drift, design = jets.of(system.drift), jets.of(system.design)
        noise, start = jets.square(jets.of(system.loading)), jets.square(jets.of(system.start_loading))
        if self.stationary:
            self._settle_covariance(jets, drift, noise, start)
        for layer, (i, j) in enumerate(self.unknown_covariances, jets.width - len(self.unknown_covariances)):
            start[layer, i, j] = start[layer, j, i] = point.arithmetic.one
        tie = self._tie(jets, drift)
        if tie is not None:
            start = jets.product(jets.product(tie, start), tie.swapaxes(1, 2))
        change = jets.product(drift, start)
        change = change + change.swapaxes(1, 2) + noise
        views = [design]
        for _ in range(2 * size):
            views.append(jets.product(views[-1], drift))
        seen = np.concatenate(views, axis=1)
        budget.spend(2 * count * seen.size * point.arithmetic.cost)
        left, right, first = (weights(rng, count, each.shape[1]) @ each for each in (seen, seen, design))
        rows = jets.dot(jets.product(left, change), right) + jets.dot(jets.product(left, start), first)
        rest = self._means_and_errors(jets, drift, design, tie, rng)
        if thorough:
            rest = np.hstack(
                [rest, self._diffuse_effects(jets, seen if tie is None else jets.product(seen, tie))]
            )
        rows = rows + rest @ weights(rng, rest.shape[1], count)
        return np.roll(rows[1:].T, unknowns, axis=1)

    def _tie(self, jets: Jets, drift: Exact) -> Exact | None:
        """The map that adds to the stationary states their share of the constant ones, if any drive them."""
        size, settled = self.drift.rows, self.settled.tolist()
        constant = [
            j for j in range(size) if j not in settled and any(self.drift[i, j] != 0 for i in settled)
        ]
        if not constant:
            return None
        tie, rows = jets.of(sympy.eye(size)).copy(), drift[:, settled]
        shares = -jets.solve(rows[:, :, settled], rows[:, :, constant])
        for i in self.stationary:
            tie[:, i, constant] = shares[:, settled.index(i)]
        return tie

    def _diffuse_effects(self, jets: Jets, seen: Exact) -> Exact:
        """How the outputs move with the diffuse start, up to an unknown change of its coordinates."""
        effects, count = seen[:, :, self.diffuse], len(self.diffuse)
        first = 1 + len(self.scope.parameters) + count
        for layer, (i, j) in enumerate(itertools.product(range(count), repeat=2), first):
            effects[layer, :, i] = effects[0, :, j]
        return effects.reshape(jets.width, -1)

    def _settle_covariance(self, jets: Jets, drift: Exact, noise: Exact, start: Exact) -> None:
        inner: Any = (slice(None), *np.ix_(self.settled, self.settled))
        full = np.zeros_like(start)
        full[inner] = jets.lyapunov(drift[inner], noise[inner])
        own: Any = (slice(None), *np.ix_(self.stationary, self.stationary))
        start[own] = full[own]

    def _means_and_errors(
        self, jets: Jets, drift: Exact, design: Exact, tie: Exact | None, rng: np.random.Generator
    ) -> Exact:
        """The mean's derivatives at the start and the errors' covariance, at several values of the inputs."""
        system = self.system
        terms = _time_derivatives(system.forcing.col_join(system.offset))
        points = self._input_points(jets, rng, time_moves=len(terms) == 1)
        values = [np.concatenate([jets.of(term, point) for point in points], axis=2) for term in terms]
        size = self.drift.rows
        mean = np.concatenate([jets.of(system.start_mean, point) for point in points], axis=2)
        if self.stationary:
            inner, rest = drift[:, self.settled][:, :, self.settled], np.zeros_like(mean)
            rest[:, self.settled] = -jets.solve(inner, values[0][:, self.settled, :1])
            mean[:, self.stationary] = rest[:, self.stationary]
        one = jets.point.arithmetic.one
        for layer, i in enumerate(self.diffuse, 1 + len(self.scope.parameters)):
            mean[0, i], mean[layer, i] = one * int(rng.integers(1, 2**24)), one
        found = [jets.square(jets.of(system.errors, point)) for point in points]
        state = mean if tie is None else jets.product(tie, mean)
        for value in values + [np.zeros_like(values[0])] * (2 * size + 1):
            found.append(jets.product(design, state) + value[:, size:])
            state = jets.product(drift, state) + value[:, :size]
        return np.concatenate([each.reshape(jets.width, -1) for each in found], axis=1)

    def _input_points(self, jets: Jets, rng: np.random.Generator, time_moves: bool) -> list[Point]:
        inputs = [each for each in self.scope.inputs if time_moves or each.name != "t"]
        driven = sympy.Matrix(
            [*self.system.forcing, *self.system.offset, *self.system.errors, *self.system.start_mean]
        )
        count = len(driven.free_symbols - set(inputs)) + 2 if inputs else 0
        return [jets.point, *moved_points(jets, inputs, driven, rng, count)]


def _time_derivatives(column: sympy.Matrix) -> list[sympy.Matrix]:
    """Those of a trend that is polynomial in time. Any other use of time counts as a free input."""
    time, terms = symbol("t"), [column]
    while terms[-1].has(time):
        if len(terms) > 6 or not all(entry.is_polynomial(time) for entry in column):
            return [column]
        terms.append(terms[-1].applyfunc(lambda entry: entry.diff(time)))
    return terms


def equilibrium(drift: list[list[int]], settled: list[int], prime: int) -> list[list[int]]:
    """The settled states' rest, as weights on all states, from the residues of the drift."""
    rows = sympy.Matrix(drift)[settled, :]
    return [
        [int(entry % prime) for entry in row] for row in (-rows[:, settled].inv_mod(prime) * rows).tolist()
    ]


def drift_and_design(spec: Spec, fixed: Mapping[str, float], prime: int) -> list[list[list[int]]]:
    """Every part that is not a rational function counts as a further unknown."""
    system, draws = linear_system(spec, fixed), random.Random(0)
    unknowns: dict[sympy.Expr, int] = {}

    def residue(expression: sympy.Expr) -> int:
        if expression.is_Rational:
            return int(expression.p * pow(expression.q, prime - 2, prime) % prime)
        if expression.is_Pow and expression.exp.is_Integer:
            return pow(residue(expression.base), int(expression.exp) % (prime - 1), prime)
        if expression.is_Add or expression.is_Mul:
            return int(expression.func(*map(residue, expression.args)) % prime)
        return unknowns.setdefault(expression, draws.randrange(1, prime))

    return [[[residue(entry) for entry in row] for row in m.tolist()] for m in (system.drift, system.design)]
