"""Start values for the unknown frequency of a sine or cosine of an input, which no climb finds from afar."""

import math

import numpy as np

from symssm.arrays import Flags, Floats
from symssm.data.dataset import Dataset
from symssm.linear.system import System
from symssm.periodogram import strongest_frequencies


class Waves:
    def __init__(self, system: System, data: Dataset, free: Flags) -> None:
        self.module, self.data = system.module, data
        self.setters: dict[int, int] = {}  # the wave that each parameter tunes
        for wave, row in enumerate(system.tunes):
            if not row[list(self.setters)].any() and (options := np.flatnonzero(free & row)).size:
                self.setters[int(options[0])] = wave
        columns = {self.module.WAVES[wave] for wave in self.setters.values()}
        self.candidates = {column: _candidates(data, column, 2 + len(self.setters)) for column in columns}

    def tuned(self, theta: Floats, attempt: int, random: np.random.Generator) -> Floats:
        """Each attempt gives the waves the next of the likely frequencies."""
        theta = theta.copy()
        for count, (index, wave) in enumerate(self.setters.items()):
            column = self.module.WAVES[wave]
            along, candidates = self.data.inputs[:, column], self.candidates[column]
            if not candidates:
                continue
            target = candidates[(attempt + count * (1 + attempt // len(candidates))) % len(candidates)]
            # Far from 0, the frequency also sets the phase.
            if attempt >= len(candidates) and abs(along.mean()) > np.ptp(along):
                target += random.uniform(-math.pi, math.pi) / along.mean()
            for _ in range(8):  # Newton's method for a power law
                jet = self.module.frequencies(theta)[wave, 0]
                theta[index] *= (target / abs(jet[0])) ** (jet[0] / (theta[index] * jet[1 + index]))
        return theta


def _candidates(data: Dataset, column: int, most: int) -> list[float]:
    """The outputs' strongest frequencies, and half of the first, since a wave may be squared."""
    found: list[float] = []
    for values, increments in zip(data.values.T, data.increments, strict=True):
        seen = np.flatnonzero(values == values)
        if len(seen) > 3:
            changes = values[seen[1:]] if increments else np.diff(values[seen])
            for rows in changes, values[seen[1:]]:
                found += strongest_frequencies(
                    data.inputs[seen[1:], column], rows[None] - rows.mean(), most
                ).tolist()
    width = 1 / np.ptp(data.inputs[:, column]) if found else 0
    distinct = [each for i, each in enumerate(found) if all(abs(each - other) > width for other in found[:i])]
    return distinct[: 2 * most] + [each / 2 for each in distinct[:1]]
