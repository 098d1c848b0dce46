"""A list of operations for machine.py, with the places that they use."""

import collections
from typing import Any

import numpy as np

from symssm.compiled.machine import ONE, ZERO
from symssm.support.arrays import Flags, Floats, Integers


class Program:
    def __init__(self) -> None:
        self.size = ONE + 1
        self.batches: list[tuple[Integers, float]] = []
        self.unused: dict[int, list[int]] = collections.defaultdict(list)

    def __len__(self) -> int:
        return sum(len(operations) for operations, _ in self.batches)

    def emit(
        self, kind: int, out: Any, base: Any = ZERO, x: Any = ONE, y: Any = ONE, scale: float = 1
    ) -> Integers:
        """Adds and returns an operation for each of the places, which are broadcast."""
        operations = np.empty((*np.broadcast(out, base, x, y).shape, 5), dtype=np.uint32)
        for column, places in enumerate((kind, out, base, x, y)):
            operations[..., column] = places
        self.batches.append((operations.reshape(-1, 5), scale))
        return self.batches[-1][0]

    def assembled(self) -> tuple[Integers, Floats]:
        batches, scales = zip(*self.batches, strict=True)
        return np.concatenate(batches), np.repeat(np.array(scales, float), [*map(len, batches)])


class Block:
    """Places for the entries that are not zero. They go back to the program when no matrix uses them."""

    def __init__(self, program: Program, nonzero: Flags) -> None:
        count = int(np.count_nonzero(nonzero))
        self.unused = program.unused[count]
        self.first = self.unused.pop() if self.unused else program.size
        program.size = max(program.size, self.first + count)
        self.places = np.full(nonzero.shape, ZERO)
        self.places[nonzero] = self.used = np.arange(self.first, self.first + count)

    def __del__(self) -> None:
        self.unused.append(self.first)
