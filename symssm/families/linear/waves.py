"""Start values for the unknown frequency of a sine or cosine of an input, which no climb finds from afar."""

import math

import numpy as np

from symssm.data.dataset import Dataset
from symssm.inference.periodogram import strongest_frequencies
from symssm.inference.waves import Waves
from symssm.support.arrays import Floats


class Tuner:
    def __init__(self, waves: Waves, data: Dataset) -> None:
        self.waves = waves
        self.leaders = {wave.frequency: wave for wave in waves.timed[::-1]}  # harmonics follow the first
        self.candidates = {
            name: _candidates(data, waves.columns[name], 2 + len(self.leaders)) for name in waves.centres
        }

    def tuned(self, theta: Floats, attempt: int, random: np.random.Generator) -> Floats:
        """Each attempt gives the waves the next of the likely frequencies, and any phase."""
        for count, wave in enumerate(self.leaders.values()):
            if candidates := self.candidates[wave.along]:
                target = candidates[(attempt + count * (1 + attempt // len(candidates))) % len(candidates)]
                if wave in self.waves.combs:  # the frequency also sets the phase
                    target += random.uniform(-math.pi, math.pi) / self.waves.centres[wave.along]
                theta = self.waves.tuned(theta, wave, target)
        for wave in self.waves.all:
            theta = self.waves.phased(theta, wave, random.uniform(0, math.tau)) if wave.phase else theta
        return theta


def _candidates(data: Dataset, along: Floats, most: int) -> list[float]:
    """The outputs' strongest frequencies, and half of the first, since a wave may be squared."""
    found: list[float] = []
    for values, increments in zip(data.values.T, data.increments, strict=True):
        seen = np.flatnonzero(values == values)
        if len(seen) > 3:
            changes = values[seen[1:]] if increments else np.diff(values[seen])
            for rows in changes, values[seen[1:]]:
                found += strongest_frequencies(along[seen[1:]], rows[None] - rows.mean(), most).tolist()
    width = 1 / np.ptp(along) if found else 0
    distinct = [each for i, each in enumerate(found) if all(abs(each - other) > width for other in found[:i])]
    return distinct[: 2 * most] + [each / 2 for each in distinct[:1]]
