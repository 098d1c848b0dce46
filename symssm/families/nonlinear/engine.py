"""The compiled filter from Python: its tables, and the derivatives that its lanes add up to."""

import functools
import math
from dataclasses import dataclass, replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from symssm import cache
from symssm.compiled.native import Native
from symssm.compiled.staging import PLAIN, Kind
from symssm.data.dataset import Dataset
from symssm.data.windows import WindowError
from symssm.families.nonlinear import windows
from symssm.families.nonlinear.filter import Plan, Result, Status, run
from symssm.families.nonlinear.grid import run_on_grid
from symssm.families.nonlinear.moments import Packing, upstream
from symssm.families.nonlinear.prediction import Dynamics
from symssm.families.nonlinear.splitting import run_split, volatilities
from symssm.families.nonlinear.starts import Opening, random_states
from symssm.spec.description import Spec
from symssm.support.arrays import Floats

RUN_IN = 1e7  # times the data's span: a state that is slower than this has not settled
ALLOWANCE = 5_000  # solver steps for each row
WIDEST = 16  # lanes of a second order pass: with more, a small model's numbers no longer fit in the registers


class Rows(NamedTuple):
    """The data as the kernel reads them."""

    edges: Floats
    steps: Floats
    inputs: Floats
    values: Floats
    priors: Floats
    conditioned: Floats

    @staticmethod
    def of(spec: Spec, data: Dataset, opening: Opening) -> "Rows":
        inputs = data.inputs
        if spec.impulses and data.lead is not None:  # an added row repeats the inputs of the first
            inputs, added = inputs.copy(), np.ones(len(inputs), dtype=bool)
            added[data.own_rows] = False
            inputs[np.ix_(added, np.isin(spec.inputs, spec.impulses))] = 0
        tables = data.edges, data.steps, inputs, data.values, *opening
        return Rows(*(np.ascontiguousarray(each, dtype=float) for each in tables))

    def head(self, count: int) -> "Rows":
        end = min(count, self.edges[-1])
        return self._replace(edges=np.append(self.edges[self.edges < end], end))


class Grid(NamedTuple):
    """The settings of the point-mass filter."""

    piece: float = math.inf  # the longest step
    settle: float = 0.0  # the time in which a stationary start loses its normal shape
    forgets: bool = False  # the drift has one basin, so the state forgets at the rate of its slope
    coarser: int = 0  # rungs that are added to every spacing, to measure the error of the spacings


class Failure(NamedTuple):
    status: Status
    row: int
    output: int
    reason: str = ""


class Pass(NamedTuple):
    failure: Failure | None
    results: Floats
    tape: Floats


@dataclass(frozen=True)
class Engine:
    """One model's filter, with given kinds of start."""

    spec: Spec
    starts: tuple[str, ...]
    linearised: bool
    span: float
    slack: tuple[float, ...] = ()
    allowance: int = ALLOWANCE
    grid: Grid | None = None

    @property
    def module(self) -> ModuleType:
        return cache.module(self.spec)

    def _kernel(self, kind: Kind, records: bool) -> tuple[Plan, Native]:
        return _kernel(
            self.spec, self.starts, self.linearised, bool(self.slack), bool(self.grid), kind, records
        )

    def relaxed(self, slack: Floats) -> "Engine":
        """The extended filter, with this much more variance for each state and unit of time."""
        return replace(self, linearised=True, slack=tuple(slack.tolist()))

    def plan(self, kind: Kind = PLAIN, records: bool = False) -> Plan:
        return self._kernel(kind, records)[0]

    def settings(self, rows: Rows, assess: bool = False, kept: int = 0, apart: int = 0) -> Floats:
        first = len(rows.edges) - 1, RUN_IN * self.span, self.allowance, assess
        return np.array([*first, *(self.grid or Grid()), kept, apart, *self.slack], float)

    @property
    def split(self) -> list[int]:
        """The states over which the filter is a Gaussian sum."""
        return [] if self.linearised else volatilities(self.module)

    def marked(self, rows: Rows, theta: Floats, blanks: bool = False) -> Rows:
        """The rows as the kernels take them, with the marks of any windows."""
        if not self.module.WINDOWS:
            return rows
        steps, inputs, values = (each[: int(rows.edges[-1])] for each in rows[1:4])
        lengths, edges = windows.widths(self.module, theta, inputs), rows.edges.astype(int)
        return rows._replace(
            inputs=windows.marked(self.spec, lengths, edges, steps, inputs, values == values, blanks)
        )

    def averaged(self, rows: Rows, theta: Floats, means: Floats) -> Floats:
        """A recording's means, with NaN for each average whose window had no room on a blank row."""
        if not (count := len(self.module.WINDOWS)):
            return means
        marks = self.marked(rows, theta, blanks=True).inputs[:, rows.inputs.shape[1] :]
        closes = marks.reshape(len(means), count, -1)[..., 1] > 0
        return np.hstack([means[:, :-count], np.where(closes, means[:, -count:], np.nan)])

    def run(
        self,
        rows: Rows,
        seeds: Floats,
        kind: Kind = PLAIN,
        assess: bool = False,
        records: bool = False,
        kept: int = 0,
    ) -> Pass:
        """`seeds` has a row for each parameter: its value, then its lanes.

        A recording begins at `kept`. Its seeds may instead be a row of values for each series.
        """
        plan, kernel = self._kernel(kind, records)
        settings = self.settings(rows, assess, kept, seeds.shape[-1] * (records and seeds.ndim == 2))
        results = np.empty(Result.LOGLIK + (1 + len(seeds)) * (1 + kind.order * kind.lanes))
        tape = np.full((int(rows.edges[-1]) - kept, plan.width), np.nan) if records else settings[:0]
        try:
            rows = self.marked(rows, seeds[:, 0] if kind.order else seeds, records)
        except WindowError as error:
            return Pass(Failure(Status.WINDOW, error.row, 0, str(error)), results, tape)
        if status := kernel(seeds, settings, *rows, results, tape):
            return Pass(
                Failure(Status(status), int(results[Result.ROW]), int(results[Result.OUTPUT])), results, tape
            )
        return Pass(None, results, tape)

    def value(self, rows: Rows, theta: Floats) -> float:
        found = self.run(rows, np.array(theta, dtype=float))
        return -np.inf if found.failure else float(found.results[Result.LOGLIK])

    def score(self, rows: Rows, theta: Floats) -> tuple[float, Floats, Floats] | None:
        """The log-likelihood, its gradient, and a stand-in for the information."""
        size = len(theta)
        kind = Kind(1, 4 if size <= 4 else -(-size // 8) * 8)
        seeds = np.eye(size, 1 + kind.lanes, 1)
        seeds[:, 0] = theta
        if (found := self.run(rows, seeds, kind)).failure:
            return None
        table = found.results[Result.LOGLIK :].reshape(size + 1, -1)
        return float(table[0, 0]), table[0, 1 : size + 1], table[1:, 1 : size + 1]

    def hessian(
        self, rows: Rows, theta: Floats, units: Floats, assess: bool
    ) -> tuple[float, Floats, Floats, Pass] | None:
        """From second derivatives along each parameter and each pair of them, which `units` put on a par.

        The last pass comes with it.
        """
        size, (kind, directions, (first, second)) = len(theta), _directions(len(theta))
        seeds, taylor = np.zeros((size, 1 + 2 * kind.lanes)), []
        seeds[:, 0] = theta
        for block in directions:
            seeds[:, 1 : 1 + kind.lanes] = block * units[:, None]
            if (found := self.run(rows, seeds, kind, assess and block is directions[-1])).failure:
                return None
            taylor.append(found.results[Result.LOGLIK + 1 :][: 2 * kind.lanes].reshape(2, -1))
        slopes, bends = np.hstack(taylor)
        hessian = np.diag(2 * bends[:size])
        hessian[first, second] = hessian[second, first] = (
            bends[size:][: len(first)] - bends[first] - bends[second]
        )
        value = float(found.results[Result.LOGLIK])
        return value, slopes[:size] / units, hessian / units / units[:, None], found


def dynamics_of(
    spec: Spec, packing: Packing, linearised: bool = False, settling: tuple[bool, ...] = ()
) -> Dynamics:
    module = cache.module(spec)
    varying = tuple(name == "t" or spec.hold == "linear" for name in spec.inputs)
    return Dynamics(module, module.__name__, packing, varying, linearised, settling)


@functools.cache
def _directions(size: int) -> tuple[Kind, list[Floats], tuple[np.ndarray, ...]]:
    pairs, units = np.triu_indices(size, 1), np.eye(size)
    directions = np.hstack([units, units[:, pairs[0]] + units[:, pairs[1]]])
    lanes = min(WIDEST, -(-directions.shape[1] // 8) * 8)
    padded = np.pad(directions, ((0, 0), (0, -directions.shape[1] % lanes)))
    return Kind(2, lanes), np.hsplit(padded, padded.shape[1] // lanes), pairs


@functools.lru_cache(maxsize=256)
def _kernel(
    spec: Spec,
    starts: tuple[str, ...],
    linearised: bool,
    relaxed: bool,
    on_grid: bool,
    kind: Kind,
    records: bool,
) -> tuple[Plan, Native]:
    module = cache.module(spec)
    random = (True,) * len(starts) if relaxed else random_states(spec, module, starts)
    settles = upstream(module, [i for i, each in enumerate(starts) if each == "stationary"])
    settling = tuple(i in settles for i in range(len(starts))) * bool(settles)
    dynamics = dynamics_of(spec, Packing(random, records), linearised, settling)
    plan = Plan(dynamics, starts, tuple(map(spec.inputs.index, spec.impulses)), kind, relaxed)
    function = run_on_grid if on_grid else run_split if volatilities(module) and not linearised else run
    return plan, Native(function, len(Rows._fields) + 4, plan)
