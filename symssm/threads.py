"""Threads for compiled work. SYMSSM_THREADS sets their number, which never changes a result."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """The processors that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def each(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The function's result for each item. No thread outlives the call, so forking stays safe."""
    if len(items) > 1 and (threads := min(len(items), _allowed())) > 1:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(function, items))
    return [function(item) for item in items]


def _allowed() -> int:
    for name in "SYMSSM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        if os.environ.get(name, "").isdigit():
            return int(os.environ[name])
    return cores()
