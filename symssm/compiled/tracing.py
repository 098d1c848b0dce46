"""Algebra on matrices of jets, written in Python and run at compiled speed with nothing to compile.

A `traced` function runs once for each set of shapes, on matrices that only say where their entries
will lie. That leaves a program of operations on single jets, which machine.py replays.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symssm.arrays import Floats
from symssm.compiled import machine
from symssm.compiled.machine import ZERO
from symssm.compiled.matrix import Matrix
from symssm.compiled.program import Block, Program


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


def traced(function: Callable[..., Sequence[Matrix]]) -> Callable[..., list[Floats]]:
    """The function on arrays: of jets, plain matrices, plain columns or numpy scalars.

    Keywords are passed as they are, with a trace for each set, but `room` is the most entries recorded.
    """

    @functools.lru_cache(maxsize=256)
    def trace(shapes: tuple[tuple[int, ...], ...], constants: tuple[tuple[str, Any], ...]) -> tuple[Any, ...]:
        program, arguments, jets, numbers = Program(), [], 0, 0
        for shape in shapes:
            block, is_jet = Block(program, np.ones((*shape, 1, 1)[:2], dtype=bool)), len(shape) == 4
            ahead = np.arange(len(block.used))
            program.emit(
                machine.LOAD, block.used, ZERO, jets + ahead * is_jet, numbers + ahead * (not is_jet), is_jet
            )
            jets, numbers = jets + len(ahead) * is_jet, numbers + len(ahead) * (not is_jet)
            arguments.append(Matrix(program, block.places, block))
        stored, spans = 0, []
        for result in function(*arguments, **dict(constants)):
            count = 0 if result.plain else result.places.size
            spans.append((result.places, result.plain, slice(stored, stored := stored + count)))
            if not result.plain:
                result.record()
        return program.assembled(), program.size, stored, spans

    @functools.lru_cache(maxsize=256)
    def prepare(shapes: tuple[tuple[int, ...], ...], *constants: tuple[str, Any]) -> tuple[Any, ...]:
        jet = next((shape[2:] for shape in shapes if len(shape) == 4), (1, 1))
        code, size, stored, spans = trace(
            tuple(shape[:2] + (1,) * len(shape[2:]) for shape in shapes), constants
        )
        spans = [(places if plain else None, span, places.shape + jet) for places, plain, span in spans]
        return (*code, *machine.layout(*jet)), size, stored, jet, spans

    @functools.wraps(function)
    def replay(*arguments: Any, room: int = 0, **constants: Any) -> list[Floats]:
        code, size, stored, jet, spans = prepare(
            tuple([each.shape for each in arguments]), *constants.items()
        )
        values, results = np.empty(size), np.empty((room + stored, *jet))
        end = machine.run(*code, np.concatenate(arguments, axis=None, dtype=float), values, results)
        last = results[end - stored : end]
        found = [
            last[span].reshape(shape) if plain is None else values[plain] for plain, span, shape in spans
        ]
        return [*found, results[: end - stored]] if room else found

    return replay
