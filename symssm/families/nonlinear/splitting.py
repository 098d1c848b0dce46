"""The Gaussian-sum filter, for hidden states that set the size of another's noise, as Heston's variance does.

A Gaussian filter learns of a state only through correlations, and a large move is not correlated with the
variance behind it. So before each step such a state is fixed at each node of a Gauss-Hermite rule. Each of
these laws is carried to the row and weighted by its readings, and their mixture gives the next normal law.
"""

import itertools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from symssm.compiled.staging import Cells, Real, Table, Variable, cells, count, plain, select, unless, when
from symssm.families.nonlinear.filter import Filter, Plan, run
from symssm.families.nonlinear.moments import Moments, Vector, downstream, symmetric, upstream, zeros
from symssm.families.nonlinear.update import Observer

NODES = 9, 5  # for each state, if there is one and if there are two
LEAST_ROOT = 0.05  # the cube root of the lowest node of a gamma law, over its mean
REVEALED = 1 / 8  # the share of a slow state's squared skewness that later rows bring out


class Shape(NamedTuple):
    """A state's law, given its mean and variance."""

    node: Callable[[Real, Real, Real], Real]  # from those and a normal deviate to the state less its mean
    skewness: float  # about, over the coefficient of variation


def _gamma_node(mean: Real, variance: Real, place: Real) -> Real:
    """Wilson and Hilferty's approximation."""
    square = variance / (9 * mean * mean)
    return mean * (np.fmax(1 - square + place * np.sqrt(square), LEAST_ROOT) ** 3 - 1)


def _log_normal_node(mean: Real, variance: Real, place: Real) -> Real:
    square = np.log1p(variance / (mean * mean))
    return mean * np.expm1(place * np.sqrt(square) - square / 2)


NORMAL = Shape(lambda mean, variance, place: place * np.sqrt(variance), 0.0)
GAMMA, LOG_NORMAL = Shape(_gamma_node, 2.0), Shape(_log_normal_node, 3.0)


def volatilities(module: ModuleType) -> list[int]:
    """The hidden states that scale the noise of another, which shows in the data and does not drive them."""
    shown = upstream(module, [i for each in module.MEASUREMENTS for i in each.states])
    noisy = downstream(module, module.NOISY)
    scaling = {j for i in shown for j in module.SCALES[i] if i not in upstream(module, [j])}
    return sorted(j for j in scaling if noisy[j] and j not in module.EXACT)[: len(NODES)]


def run_split(plan: Plan, *tables: Table) -> None:
    run(plan, *tables, maker=SplitFilter)


class SplitFilter(Filter):
    def __init__(self, plan: Plan, *tables: Any) -> None:
        super().__init__(plan, *tables)
        self.assesses, self.split = False, volatilities(self.module)
        places, weights = np.polynomial.hermite_e.hermegauss(NODES[len(self.split) - 1])
        nodes = np.array([*itertools.product(range(len(places)), repeat=len(self.split))])
        self.places = [cells(column.tolist()) for column in places[nodes].T]
        self.priors = cells((weights / weights.sum())[nodes].prod(axis=1).tolist())
        self.weights, self.log = Cells(len(nodes), plan.kind), Variable(0.0, plan.kind)
        self.laws = [Cells(len(nodes), plan.kind) for _ in range(self.packing.size)]

    def predict(self, *step: Any) -> None:
        """The nodes go on in `observe`. Only a smoother needs the prediction of their whole law."""
        self._step, self._earlier = step, [*self.state]
        if self.plan.records:
            super().predict(*step)

    def observe(self, row: Real, inputs: Vector, table: Table, tails: Table) -> Real:
        whole, pin = self._step[1].running_in, self.next_conditioned.value
        nodes, top = select(whole, 1.0, float(self.priors.size)), Variable(-np.inf)
        self._sums = cells([0.0] * 3 * len(self.module.MEASUREMENTS))
        for node in count(0, nodes):
            self.state.fill(self._earlier)
            self.next_conditioned.value, self.log.value = pin, np.log(select(whole, 1.0, self.priors[node]))
            with when(unless(whole)):
                for j, places in zip(self.split, self.places, strict=True):
                    self.state.fill(self.packing.pack(self._given(j, places[node])))
            Filter.predict(self, *self._step)
            Filter.observe(self, row, inputs, table, tails)
            self.weights[node], top.value = self.log.value, np.fmax(plain(self.log.value), top.value)
            for own, number in zip(self.laws, self.state, strict=True):
                own[node] = number
        total = Variable(0.0, self.plan.kind)
        for node in count(0, nodes):
            self.weights[node] = np.exp(self.weights[node] - top.value)
            total.value += self.weights[node]
        Filter.add(self, log := top.value + np.log(total.value), [(1.0, log)])
        self._merge(nodes, 1 / total.value)
        for number in range(len(self.module.MEASUREMENTS) * self.plan.records):
            for side in 0, 1:
                tails[2 * number + side] = np.log(self._sums[3 * number + side] / self._sums[3 * number + 2])
        return plain(log)

    def add(self, log: Real, information: list[tuple[Real, Real]]) -> None:
        self._so_far = plain(self.log.value)
        self.log.value += log

    def take_tails(self, observer: Observer, value: Real, tails: Table) -> None:
        """Each node counts as much as the row's earlier readings leave it."""
        super().take_tails(observer, value, tails)
        first = 3 * self.module.MEASUREMENTS.index(observer.measurement)
        for i, log in enumerate([tails[0], tails[1], 0.0]):
            self._sums[first + i] += np.exp(self._so_far + log)

    def _given(self, j: int, place: Real) -> Moments:
        """The law with state j at a node of its own, which is skewed if the state must be positive."""
        law = self.law
        mean, variance, covs = law.mean[j], law.cov[j][j], law.cov[j]
        shift = _shape(self.module, j).node(mean, variance, place)
        slopes = [select(variance > 0, each / variance, 0.0) for each in covs]
        means = [
            m + slope * select(variance > 0, shift, 0.0) for m, slope in zip(law.mean, slopes, strict=True)
        ]
        cov = symmetric(self.size, lambda a, b: 0.0 if j in (a, b) else law.cov[a][b] - slopes[a] * covs[b])
        return Moments(means, cov, law.carried)

    def _merge(self, nodes: Real, inverse: Real) -> None:
        """The mixture's mean and covariance become the law. What it loses of its skewness is noted."""
        centre = [own[0] for own in self.laws[: self.size]]
        sums, cubes = cells([0.0] * self.packing.size, self.plan.kind), cells([0.0] * len(self.split))
        assessed = self.split * (self.plan.kind.order != 1)
        for node in count(0, nodes):
            law, weight = self.packing.unpack(own[node] for own in self.laws), self.weights[node] * inverse
            x = [a - b for a, b in zip(law.mean, centre, strict=True)]
            raw = Moments(x, symmetric(self.size, lambda i, j: law.cov[i][j] + x[i] * x[j]), law.carried)  # noqa: B023
            sums.fill([a + weight * b for a, b in zip(sums, self.packing.pack(raw), strict=True)])
            for k, j in enumerate(assessed):
                cubes[k] += weight * x[j] * (x[j] * x[j] + 3 * law.cov[j][j])
        x, squares, carried = self.packing.unpack(sums)
        mean, cov = (
            [a + b for a, b in zip(centre, x, strict=True)],
            symmetric(self.size, lambda i, j: squares[i][j] - x[i] * x[j]),
        )
        self.state.fill(self.packing.pack(Moments(mean, cov, carried)))
        for k, j in enumerate(assessed):
            sd = np.sqrt(cov[j][j])
            skew = (cubes[k] - x[j] * (x[j] * x[j] + 3 * cov[j][j])) / sd**3
            skew -= _shape(self.module, j).skewness * sd / mean[j]
            for each in self.skewness, self.revealed:
                each.value += select(np.isfinite(skew) & (nodes > 1), REVEALED * skew * skew, 0.0)


def _shape(module: ModuleType, j: int) -> Shape:
    """Normal, unless some noise has no variance for a negative state. Then its own noise decides."""
    size, arbitrary = len(module.STATES), np.full(len(module.PARAMETERS) + module.INPUTS, 1 / math.e)
    with np.errstate(all="ignore"):
        negative, half, whole = (
            module.dynamics(arbitrary, arbitrary, np.where(np.arange(size) == j, x, 0.5), zeros(size))[2]
            for x in (-0.5, 0.5, 1.0)
        )
    if all(negative[i][i] >= 0 for i in range(size)):
        return NORMAL
    return LOG_NORMAL if whole[j][j] > 3 * half[j][j] else GAMMA
