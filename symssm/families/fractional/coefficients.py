"""A model's generated kernels, read as jets, and the increments that they give in Lamperti coordinates."""

import functools
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from symssm import cache
from symssm.families.fractional.jets import Jets
from symssm.spec.description import Spec
from symssm.support.arrays import Flags, Floats, Integers
from symssm.support.errors import ModelError

_NOWHERE = np.empty((1, 0))  # the one point at which to evaluate what depends on the parameters alone

_DEEPEST = 60  # halvings of a chord
_TOLERANCE = 1e-7  # on the error of Gauss's rule; that of Kronrod's is about its square

# Kronrod's rule of seven nodes on (0, 1), and Gauss's on three of them.
_OFFSETS = np.array([0.960491268708020283, 0.774596669241483377, 0.434243749346802558])
_NODES = np.r_[1 - _OFFSETS, 1, 1 + _OFFSETS] / 2
_SIDE = [0.104656226026467265, 0.268488089868333440, 0.401397414775962222]
_KRONROD = np.r_[_SIDE, 0.450916538658474142, _SIDE] / 2
_GAUSS = np.array([0, 5, 0, 8, 0, 5, 0]) / 18


class Coefficients:
    """The coefficients at one theta, with derivatives up to an order in the parameters that are free.

    As variables of a jet, the parameters are followed by three for each noise: see `stand_ins`.
    A kink at an unknown place is rounded over `widths` of the states.
    """

    def __init__(
        self,
        spec: Spec,
        theta: Floats,
        order: int = 0,
        free: Flags | None = None,
        widths: Floats | None = None,
    ) -> None:
        self.spec, self.module = spec, fittable_module(spec)
        self.theta, self.order = np.array(theta, dtype=float), order
        sharp = [1e-30] * len(spec.states)
        self._constants = np.concatenate([self.theta, sharp if widths is None else widths])
        self.free = (True,) * len(theta) if free is None else tuple(free.tolist())
        self.size = 1 + (len(theta) + 3 * len(spec.noises) if order else 0)  # of a jet

    def stand_ins(self, noise: int) -> range:
        """The variables for a noise's rate of decay, Hurst index and log scale.

        Long arrays then have one derivative in each, however many parameters it holds.
        """
        return range(first := 1 + len(self.theta) + 3 * noise, first + 3)

    def table(self, name: str, points: Floats) -> Floats:
        """The output of a kernel at rows of states and inputs. Rows beyond the order are not filled."""
        out = np.empty((_layout(self.module, name, self.order, self.free).rows, len(points)))
        getattr(self.module, name)(self._constants, np.ascontiguousarray(points), self.order, out)
        return out

    def entries(self, name: str, table: Floats) -> list[Jets]:
        layout = _layout(self.module, name, self.order, self.free)
        return [Jets(table[rows], labels, variables) for rows, labels, variables in layout.entries]

    def at(self, name: str, points: Floats = _NOWHERE) -> list[Jets]:
        return self.entries(name, self.table(name, points))

    def values(self, name: str, points: Floats = _NOWHERE) -> Floats:
        """A row for each entry of a kernel."""
        return self.table(name, points)[_layout(self.module, name, self.order, self.free).values]

    def layout(self, name: str) -> tuple[Integers, Integers]:
        """The rows of a table that are in use, and the entry of each. An entry's value comes first."""
        entries = _layout(self.module, name, self.order, self.free).entries
        rows = [span.start + labels[:, 0] for span, labels, _ in entries]
        return np.concatenate(rows), np.arange(len(rows)).repeat([len(each) for each in rows])

    def scales(self) -> Floats:
        return self.values("scale")[:-1, 0]

    def hursts(self) -> list[float]:
        return hurst_values(self.spec, self.theta)

    def slopes(self, points: Floats) -> dict[tuple[int, int], Jets]:
        """The drift's Jacobian in Lamperti coordinates: its diagonal, and what else is not zero."""
        return dict(zip(_slope_places(self.module), self.at("slope", points), strict=True))

    def noise_sizes(self, step: float) -> Floats:
        """The sd of each noise over a step, in Lamperti coordinates."""
        return abs(self.scales()) * step ** np.array(self.hursts())

    def balanced_slopes(self, points: Floats, step: float) -> Floats:
        """The slopes as (state, state, point), with each state in units of its own noise if it has any."""
        sizes = self.noise_sizes(step)
        sizes[~(sizes > 0)] = 1
        slopes = np.zeros((len(sizes), len(sizes), len(points)))
        for (i, j), entry in self.slopes(points).items():
            slopes[i, j] = entry.value * (sizes[j] / sizes[i])
        return slopes


def fittable_module(spec: Spec) -> ModuleType:
    module = cache.module(spec)
    if module.OBSTACLE:
        raise ModelError(module.OBSTACLE)
    return module


def places(module: ModuleType, names: Any) -> list[int]:
    """Where some parameters stand in theta."""
    return [module.PARAMETERS.index(name) for name in names]


def hurst_parameters(spec: Spec) -> list[int | None]:
    """For each noise, the place in theta of its Hurst index, unless that is a number."""
    return [spec.names.index(each) if isinstance(each, str) else None for each in cache.module(spec).HURST]


def hurst_values(spec: Spec, theta: Floats) -> list[float]:
    pairs = zip(hurst_parameters(spec), cache.module(spec).HURST, strict=True)
    return [number if place is None else float(theta[place]) for place, number in pairs]


class _Layout(NamedTuple):
    rows: int
    values: Integers  # the row of each entry's value
    entries: list[tuple[slice, Integers, tuple[int, ...]]]


@functools.lru_cache(maxsize=1024)
def _layout(module: ModuleType, name: str, order: int, free: tuple[bool, ...]) -> _Layout:
    start, entries = 0, []
    for rows in module.ROWS[name].values():
        labels = [
            (row, *[i + 1 for i in places(module, names)], 0, 0)[:3]
            for row, names in enumerate(rows)
            if len(names) <= order and all(free[i] for i in places(module, names))
        ]
        variables = tuple(a for _, a, b in labels if a and not b)
        entries.append((slice(start, start + len(rows)), np.array(labels), variables))
        start += len(rows)
    return _Layout(start, np.array([rows.start for rows, *_ in entries], dtype=int), entries)


@functools.lru_cache(maxsize=64)
def _slope_places(module: ModuleType) -> list[tuple[int, int]]:
    return [(module.STATES.index(row), module.STATES.index(column)) for row, column in module.ROWS["slope"]]


def lamperti_increments(at: Coefficients, before: Floats, after: Floats) -> list[Jets]:
    if "lamperti" in at.module.ROWS:
        ends, starts = at.at("lamperti", after), at.at("lamperti", before)
        for end, start in zip(ends, starts, strict=True):
            for row in end.labels[:, 0].tolist():
                end.rows[row] -= start.rows[row]
        return ends
    size = len(at.spec.states)
    return _integrals(at, before[:, :size], after[:, :size] - before[:, :size], _DEEPEST)


def _integrals(at: Coefficients, starts: Floats, moves: Floats, depth: int) -> list[Jets]:
    """Of the map's slope along each chord. Those on which the two rules differ are halved."""
    found, errors = _quadrature(at, starts, moves)
    rough = np.flatnonzero(errors > _TOLERANCE * sum(abs(entry.value) for entry in found))
    if len(rough) == 0:
        return found
    if depth == 0 or (len(rough) > 0.75 * len(starts) and depth < _DEEPEST - 8):  # the integral diverges
        for entry in found:
            entry.value[rough] = np.nan
        return found
    first, half = starts[rough], moves[rough] / 2
    halves = _integrals(at, np.vstack([first, first + half]), np.vstack([half, half]), depth - 1)
    for entry, finer in zip(found, halves, strict=True):
        entry.rows[:, rough] = finer.rows[:, : len(rough)] + finer.rows[:, len(rough) :]
    return found


def _quadrature(at: Coefficients, starts: Floats, moves: Floats) -> tuple[list[Jets], Floats]:
    found, errors = [], []
    for part in range(0, len(starts), 4096):  # so that the tables stay in cache
        start, move = starts[part : part + 4096], moves[part : part + 4096]
        points = np.empty((len(_NODES), len(start), 2, start.shape[1]))
        points[:, :, 0], points[:, :, 1] = start + _NODES[:, None, None] * move, move
        table = at.table("lamperti_slope", points.reshape(len(_NODES) * len(start), -1))
        values = [entry.value.reshape(len(_NODES), -1) for entry in at.entries("lamperti_slope", table)]
        errors.append(sum(abs((_KRONROD - _GAUSS) @ each) for each in values))
        found.append(_KRONROD @ table.reshape(len(table), len(_NODES), -1))
    return at.entries("lamperti_slope", np.concatenate(found, axis=1)), np.concatenate(errors)
