"""Which machine code filters a model: that which all models share, or code that is specialised to its Shape.

Specialised code is about twice as fast, but takes seconds to compile. So a short record runs on the shared
code until the time spent there would have paid for compiling. The two agree to the last bit.
"""

import functools
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from symssm.compiled.kernel import is_stored
from symssm.families.linear.adjoint import adjoint_filter
from symssm.families.linear.kalman import GENERAL, Shape, kalman_filter
from symssm.support import lifetime

DIRECTIONS = 8  # of the shared code's jets. A model with more parameters takes several passes.
WORTH_LOADING = 10**8  # multiplications on the shared code, after which the cache is asked for a better
WORTH_COMPILING = 2 * 10**10  # the same, for compiling it: about four seconds
DOUBLES_COMPILING = 40  # entries of the filter's largest matrix
WORTH_A_COMMAND = 2 * 10**8  # multiplications in a pass, below which a fit on the shared code takes a second


class Task(NamedTuple):
    parameters: int  # in which derivatives are wanted
    order: int  # of the filter's jets
    long: bool  # is the record?
    diffuse: bool
    recording: bool = False
    reverse: bool = False


class Code(NamedTuple):
    forward: Any
    backward: Any
    known: Any  # the kernels' first argument
    jet: tuple[int, int]
    shape: Shape
    groups: list[slice]  # of the parameters, each of which takes a pass


class Tiers:
    """The code for one task on one Shape. On any code, a short record has the groups of the shared code."""

    def __init__(self, shape: Shape, task: Task) -> None:
        self.shape, self.task, self.spent, self.looked = shape, task, 0, False
        self.patience = WORTH_COMPILING * (1 + shape.room / DOUBLES_COMPILING)
        side = 1 + task.parameters
        self.directions = count = side - 1 if task.long else min(side - 1, DIRECTIONS)
        self.groups = [slice(first, min(first + count, side)) for first in range(1, side, count or 1)]
        self.work = row_work(shape, 1 + DIRECTIONS) * max(1, len(self.groups)) * (1 + 2 * task.reverse)

    @property
    def is_due(self) -> bool:
        """Whether the work done on the shared code calls for the specialised."""
        if self.spent > WORTH_LOADING and not self.looked:
            self.looked = True
            if all(map(is_stored, filter(None, self._special[:2]))):
                self.patience = 0.0
        return self.spent > self.patience

    def code(self, rows: int) -> Code:
        """A long record is specialised at once, unless a brief process would not repay that."""
        waits = lifetime.BRIEF and self.task.order < 2 and self.directions <= DIRECTIONS
        if (self.task.long and not (waits and rows * self.work < WORTH_A_COMMAND)) or self.is_due:
            return self._special
        self.spent += rows * self.work
        return self._shared

    @functools.cached_property
    def _special(self) -> Code:
        return self._code(self.shape, self.directions, self.task.order, self.task.diffuse)

    @functools.cached_property
    def _shared(self) -> Code:
        slopes = not self.task.recording
        return self._code(None, DIRECTIONS * slopes, 1 * slopes, True)

    def _code(self, known: Shape | None, count: int, order: int, diffuse: bool) -> Code:
        return Code(
            kalman_filter(known, count, order, diffuse, self.task.recording),
            adjoint_filter(known, count, order, diffuse) if self.task.reverse else None,
            None if known else tuple(self.shape),
            (count + 1 if order == 2 else 1, count + 1),
            self.shape,
            self.groups or [slice(1, 1)],
        )


def row_work(shape: Shape, jet: int) -> int:
    """About as many multiplications as take the time of a row, for jets of so many numbers."""
    return 300 + (shape.size + shape.outputs) ** 2 * shape.width * jet


@functools.cache
def tiers(module: ModuleType, centred: bool, *task: Any) -> Tiers:
    """Takes the fields of a Task."""
    return Tiers(shape_of(module, centred), Task(*task))


@functools.cache
def shape_of(module: ModuleType, centred: bool) -> Shape:
    """A `centred` model has constant terms where its equations have none."""
    size, moves, sees = module.STATES, module.MOVES.copy(), module.SEES.astype(np.int64)
    if centred:
        moves[:, size], sees[:, size] = True, GENERAL
    return Shape(
        size,
        module.OUTPUTS,
        module.WIDTH,
        module.CHANNELS,
        bool((sees[:, :size] == GENERAL).any()),
        bool(module.NUMERICAL),
        moves,
        sees,
        np.array(module.EVOLVES, dtype=bool).reshape(-1, module.WIDTH),
        np.array(module.TIMED, dtype=bool),
        module.INTEGRATES.astype(np.int64),
        np.array(module.VARIED, dtype=np.int64).reshape(-1, 2),
    )
