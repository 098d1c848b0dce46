"""Each replication has a random stream of its own, so results do not depend on where or when it runs."""

import numbers
from typing import Any

import numpy as np

from symssm.design import generator

MOST_REPLICATIONS = 10**7  # whose outcomes take some gigabytes


def root_seed(seed: Any) -> int:
    """A whole number that repeats a study: the given one, or one drawn from the given source."""
    if isinstance(seed, numbers.Integral) and int(seed) >= 0:
        return int(seed)
    return int(generator(seed).integers(2**53))  # any reader of JSON keeps it exactly


def stream(seed: int, replication: int) -> np.random.Generator:
    """SFC64 is the fastest of numpy's generators, and drawing is much of a replication's cost."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(replication,))))
