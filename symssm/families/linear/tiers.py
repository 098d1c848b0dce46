"""Which machine code filters a model: that which all models share, or code that is specialised to its Shape.

Specialised code is about twice as fast, but takes seconds to compile. So a short record runs on the shared
code until the time spent there would have paid for compiling. The two agree to the last bit.
"""

import contextlib
import functools
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from symssm.compiled.kernel import is_stored
from symssm.families.linear.adjoint import adjoint_filter
from symssm.families.linear.kalman import GENERAL, Shape, kalman_filter

DIRECTIONS = 8  # of the shared code's jets. A model with more parameters takes several passes.
WORTH_LOADING = 0.02  # seconds on the shared code, after which specialised code is looked for in the cache
WORTH_COMPILING = 4.0  # the same, for compiling it
DOUBLES_COMPILING = 40  # entries of the filter's largest matrix


class Task(NamedTuple):
    directions: int
    order: int
    diffuse: bool
    recording: bool = False
    reverse: bool = False


class Code(NamedTuple):
    forward: Any
    backward: Any
    shape: Any  # the kernels' first argument
    jet: tuple[int, int]


class Tiers:
    """The code for one task on one Shape."""

    def __init__(self, shape: Shape, task: Task) -> None:
        self.shape, self.task, self.spent, self.looked = shape, task, 0.0, False
        self.patience = WORTH_COMPILING * (1 + shape.room / DOUBLES_COMPILING)

    @property
    def is_due(self) -> bool:
        """Whether the time spent on the shared code calls for the specialised."""
        if self.spent > WORTH_LOADING and not self.looked:
            self.looked = True
            if all(map(is_stored, filter(None, self._special[:2]))):
                self.patience = 0.0
        return self.spent > self.patience

    @contextlib.contextmanager
    def code(self, long: bool) -> Iterator[Code]:
        if long or self.is_due:
            yield self._special
            return
        code, began = self._shared, time.thread_time()
        ready = all(each.overloads for each in code[:2] if each)  # or the time is that of loading it
        yield code
        self.spent += ready * (time.thread_time() - began)

    @functools.cached_property
    def _special(self) -> Code:
        return _code(self.shape, self.task, None)

    @functools.cached_property
    def _shared(self) -> Code:
        slopes = not self.task.recording
        task = self.task._replace(directions=DIRECTIONS * slopes, order=1 * slopes, diffuse=True)
        return _code(None, task, tuple(self.shape))


def _code(known: Shape | None, task: Task, argument: Any) -> Code:
    count, order, diffuse, recording, reverse = task
    forward = kalman_filter(known, count, order, diffuse, recording)
    backward = adjoint_filter(known, count, order, diffuse) if reverse else None
    return Code(forward, backward, argument, (count + 1 if order == 2 else 1, count + 1))


@functools.cache
def tiers(module: ModuleType, centred: bool, task: Task) -> Tiers:
    return Tiers(shape_of(module, centred), task)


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
