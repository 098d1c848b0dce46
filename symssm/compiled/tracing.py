"""Algebra on matrices of jets, written in Python and run at compiled speed with nothing to compile.

A `traced` function runs once for each set of shapes, on matrices that only say where their entries
will lie. That leaves a program of operations on single jets, which machine.py replays.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symssm.compiled import machine
from symssm.compiled.machine import ZERO
from symssm.compiled.matrix import Block, Matrix, Program
from symssm.support.arrays import Floats

Shapes = tuple[tuple[int, ...], ...]


def loop(
    step: Callable[..., Sequence[Matrix]], state: Sequence[Matrix], proceeds: Callable[..., Matrix]
) -> list[Matrix]:
    """Replaces the state by step(*state), which are new matrices, while proceeds(*state) is positive."""
    program, patterns = state[0].program, [each.nonzero for each in state]
    before = len(program.batches)
    while True:  # until it is known which entries stay zero
        variables = [each.variable(pattern) for each, pattern in zip(state, patterns, strict=True)]
        top = len(program)
        leave = program.emit(machine.JUMP, ZERO, ZERO, proceeds(*variables).places)
        pairs = list(zip(variables, step(*variables), strict=True))
        if not any((new.nonzero > old.nonzero).any() for old, new in pairs):
            break
        patterns = [old.nonzero | new.nonzero for old, new in pairs]
        del program.batches[before:]
    for old, new in pairs:
        old.assign(new)
    program.emit(machine.JUMP, top, ZERO, ZERO)
    leave[0, 1] = len(program)
    return variables


class Bundle(NamedTuple):
    """Matrices that one traced function hands to another, as one array of jets."""

    jets: Floats
    shapes: Shapes


def traced(function: Callable[..., Sequence[Any]]) -> Callable[..., list[Any]]:
    """The function on arrays: of jets, plain matrices, plain columns or numpy scalars.

    A result that is a tuple of matrices comes back as a Bundle, which another may take as `bundle`.
    Other keywords are constants, with a trace for each set, but `room` is the most entries recorded.
    """
    trace = functools.lru_cache(maxsize=256)(functools.partial(_trace, function))

    @functools.lru_cache(maxsize=256)
    def prepare(shapes: Shapes, bundled: Shapes | None, *constants: tuple[str, Any]) -> tuple[Any, ...]:
        jet = next((shape[2:] for shape in shapes if len(shape) == 4), (1, 1))
        code, size, stored, readers = trace(
            tuple(shape[:2] + (1,) * len(shape[2:]) for shape in shapes), bundled, constants
        )
        return (*code, *machine.layout(*jet)), size, stored, jet, readers

    @functools.wraps(function)
    def replay(*arguments: Any, bundle: Bundle | None = None, room: int = 0, **constants: Any) -> list[Any]:
        if bundle:
            arguments += (bundle.jets,)
        shapes = tuple([each.shape for each in arguments])
        code, size, stored, jet, readers = prepare(shapes, bundle and bundle.shapes, *constants.items())
        values, jets = np.empty(size), np.empty((room + stored, 1, *jet))
        end = machine.run(*code, np.concatenate(arguments, axis=None, dtype=float), values, jets)
        results = jets[end - stored : end]
        found = [read(values, results) for read in readers]
        return [*found, jets[: end - stored]] if room else found

    return replay


def _trace(
    function: Callable[..., Sequence[Any]], shapes: Shapes, bundled: Shapes | None, constants: Any
) -> tuple[Any, ...]:
    """The program, its number of places and of stored jets, and a function that reads each result."""
    program, keywords = Program(), dict(constants)
    arguments = _loaded(program, shapes)
    if bundled:
        column, ends = arguments.pop(), np.cumsum([0, *map(math.prod, bundled)])
        keywords["bundle"] = [
            column[a:b].reshape(*shape) for a, b, shape in zip(ends, ends[1:], bundled, strict=False)
        ]
    stored, readers = 0, []
    for result in function(*arguments, **keywords):
        parts = result if isinstance(result, tuple) else () if result.plain else (result,)
        for part in parts:
            part.record()
        readers.append(
            _reader(result, slice(stored, stored := stored + sum(part.places.size for part in parts)))
        )
    return program.assembled(), program.size, stored, readers


def _loaded(program: Program, shapes: Shapes) -> list[Matrix]:
    matrices, jets, numbers = [], 0, 0
    for shape in shapes:
        block, is_jet = Block(program, np.ones((*shape, 1, 1)[:2], dtype=bool)), len(shape) == 4
        ahead = np.arange(len(block.used))
        program.emit(
            machine.LOAD, block.used, ZERO, jets + ahead * is_jet, numbers + ahead * (not is_jet), is_jet
        )
        jets, numbers = jets + len(ahead) * is_jet, numbers + len(ahead) * (not is_jet)
        matrices.append(Matrix(program, block.places, block))
    return matrices


def _reader(result: Any, span: slice) -> Callable[[Floats, Floats], Any]:
    if isinstance(result, tuple):
        shapes = tuple(part.shape for part in result)
        return lambda values, jets: Bundle(jets[span], shapes)
    places = result.places
    if result.plain:
        return lambda values, jets: values[places]
    return lambda values, jets: jets[span].reshape(places.shape + jets.shape[2:])
