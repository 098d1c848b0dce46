"""What the law of the data depends on, for each family, and its slopes in the parameters.

The law is fixed by many numbers, such as the output's derivatives at the start. Each row below is
the gradient of a random combination of them all, so a few rows span what all of them would.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy

from symssm.families.linear.algebra import LinearSystem, linear_system
from symssm.families.linear.stationarity import blocks, starts
from symssm.spec.description import Spec
from symssm.symbolic.arithmetic import Budget, Exact, Point, Undefined
from symssm.symbolic.expressions import Scope, symbol
from symssm.symbolic.jets import Jets


class Entry(NamedTuple):
    """One coefficient. Its axes are the hidden states and noises that it links, which have no labels."""

    label: str
    axes: tuple[sympy.Symbol, ...]
    value: sympy.Expr
    signed: bool = True  # it changes sign with each of its axes


def _entries(label: str, matrix: sympy.Matrix, rows: str | None, columns: str | None) -> Iterator[Entry]:
    """`rows` and `columns` name the kind of each axis, or are None where the data tell its members apart."""
    for position, value in sorted(matrix.todok().items()):
        sides = list(zip((rows, columns), position, strict=True))
        axes = tuple(_axis(kind, index) for kind, index in sides if kind)
        yield Entry(f"{label} {[index for kind, index in sides if not kind]}", axes, value)


def _axis(kind: str, index: int) -> sympy.Symbol:
    return symbol(f"{kind} {index}")


def _weights(rng: np.random.Generator, *shape: int) -> Exact:
    return rng.integers(1, 2**24, shape).astype(object)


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
            *_entries("loading", system.loading, "state", "noise"),
            *_entries("errors", system.errors, None, "error"),
            *_entries("start loading", system.start_loading, "state", "draw"),
            *_entries("design", system.design, None, "state"),
            *_entries("drift", system.drift, "state", "state"),
            *_entries("forcing", system.forcing, "state", None),
            *_entries("offset", system.offset, None, None),
            *_entries("start mean", system.start_mean, "state", None),
            *(Entry(kind, (_axis("state", i),), sympy.S.One, False) for i, kind in enumerate(self.kinds)),
        ]

    def combinations(self) -> Iterator[sympy.Expr]:
        """Combinations of parameters that a reader would recognise, whether determined or not."""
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
        left, right, first = (_weights(rng, count, each.shape[1]) @ each for each in (seen, seen, design))
        rows = jets.dot(jets.product(left, change), right) + jets.dot(jets.product(left, start), first)
        rest = self._means_and_errors(jets, drift, design, tie, rng)
        if thorough:
            rest = np.hstack(
                [rest, self._diffuse_effects(jets, seen if tie is None else jets.product(seen, tie))]
            )
        rows = rows + rest @ _weights(rng, rest.shape[1], count)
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
        weights = -jets.solve(rows[:, :, settled], rows[:, :, constant])
        for i in self.stationary:
            tie[:, i, constant] = weights[:, settled.index(i)]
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
        return [jets.point, *_moved_points(jets, inputs, driven, rng, count)]


class FractionalLaw:
    """The drift and the noise's covariance as functions of the state, and the Hurst indices."""

    def __init__(self, scope: Scope) -> None:
        spec, self.scope = scope.spec, scope
        self.drift = scope.column([state.drift for state in spec.states])
        self.sigma = scope.loadings([state.noise for state in spec.states], spec.noises)
        self.loading = scope.expression(spec.epsilon) * self.sigma
        self.hurst = [scope.expression(text) for _, text in spec.hurst]
        self.constants = sympy.Matrix([*self.hurst, *(scope.expression(start.mean) for start in spec.starts)])
        self.entries = [
            *_entries("loading", self.loading, None, "noise"),
            *_entries("drift", self.drift, None, None),
            *_entries("constant", self.constants, None, None),
            *(
                Entry(noise[:2], (_axis("noise", i),), self.hurst[i], False)
                for i, noise in enumerate(spec.noises)
            ),
        ]

    def combinations(self) -> Iterator[sympy.Expr]:
        yield from self.loading * self.loading.T

    def slopes(self, point: Point, rng: np.random.Generator, budget: Budget, thorough: bool) -> Exact:
        jets = Jets(point, self.scope.parameters, 0, budget)
        groups = [
            [i for i, each in enumerate(self.hurst) if each == index] for index in dict.fromkeys(self.hurst)
        ]
        varying, both = self.scope.states + self.scope.inputs, self.drift.row_join(self.loading)
        rows = []
        for moved in _moved_points(jets, varying, both, rng, (jets.width + 2) * (1 + thorough)):
            loading = jets.of(self.loading, moved)
            found = [jets.of(self.drift, moved), jets.of(self.constants)]
            found += [jets.square(loading[:, :, group]) for group in groups]
            flat = np.concatenate([each.reshape(jets.width, -1) for each in found], axis=1)
            rows.append(flat[1:] @ _weights(rng, flat.shape[1]))
        return np.array(rows, dtype=object)


Law = LinearLaw | FractionalLaw


def law_of(spec: Spec, fixed: Mapping[str, float]) -> Law:
    if spec.family == "linear":
        return LinearLaw(linear_system(spec, fixed))
    return FractionalLaw(Scope(spec, fixed))


def _time_derivatives(column: sympy.Matrix) -> list[sympy.Matrix]:
    """Those of a trend that is polynomial in time. Any other use of time counts as a free input."""
    time, terms = symbol("t"), [column]
    while terms[-1].has(time):
        if len(terms) > 6 or not all(entry.is_polynomial(time) for entry in column):
            return [column]
        terms.append(terms[-1].applyfunc(lambda entry: entry.diff(time)))
    return terms


def _moved_points(
    jets: Jets, symbols: list[sympy.Symbol], used: sympy.Matrix, rng: np.random.Generator, count: int
) -> list[Point]:
    """Points with other values of the states or inputs. Kinks need more of them, far out on both sides."""
    kinked = used.has(sympy.Abs, sympy.sign)
    wanted, bounds = count * (4 if kinked else 1), dict.fromkeys(symbols, (-math.inf, math.inf))
    points: list[Point] = []
    for attempt in itertools.count():
        failures = attempt - len(points)
        if len(points) == wanted:
            break
        if failures > 24 * (1 + len(points)):
            raise Undefined
        jets.budget.spend()
        reach = (attempt if kinked else failures) % 12
        moved = jets.point.moved(jets.arithmetic.point(bounds, rng, reach))
        with contextlib.suppress(Undefined):
            moved.integers(used)
            points.append(moved)
    return points
