"""Each replication has a random stream of its own, so results do not depend on where or when it runs."""

import numbers
from typing import Any

import numpy as np

from symssm.errors import DataError


def root_seed(seed: Any) -> int:
    """A whole number that repeats a study: the given one, or one drawn from the given source."""
    if isinstance(seed, numbers.Integral) and int(seed) >= 0:
        return int(seed)
    try:
        return int(np.random.default_rng(seed).integers(2**53))  # any reader of JSON keeps it exactly
    except (TypeError, ValueError):
        raise DataError(
            f"seed must be a whole number from 0 up, or a numpy Generator, not {seed!r}."
        ) from None


def stream(seed: int, replication: int) -> np.random.Generator:
    """SFC64 is the fastest of numpy's generators, and drawing is much of a replication's cost."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(replication,))))


def replication_count(replications: Any) -> int:
    if not isinstance(replications, numbers.Real) or not 1 <= float(replications) <= 1e8 or replications % 1:
        raise DataError(f"replications must be a whole number from 1 to 100,000,000, not {replications!r}.")
    return int(float(replications))
