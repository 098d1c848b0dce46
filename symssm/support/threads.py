"""Threads for compiled work. SYMSSM_THREADS sets their number, which never changes a result.

Ctrl-C cannot enter a kernel, and reaches only the main thread. So a long pass is a series of short
calls, with `stop_if_abandoned` between them if it runs under `each`.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_WAKE = 0.2  # seconds; on Windows, Ctrl-C does not end a wait
_worker = threading.local()


def cores() -> int:
    """The processors that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def each(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The function's result for each item. No thread outlives the call, so forking stays safe."""
    if len(items) < 2 or (threads := min(len(items), _allowed())) < 2:
        return [function(item) for item in items]
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(_worker, "abandoned", abandoned))
    try:
        futures = [pool.submit(function, item) for item in items]
        while wait(futures, _WAKE).not_done:
            pass
        return [future.result() for future in futures]
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """Ends an item of `each` whose caller was interrupted. Elsewhere it does nothing."""
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError


def _allowed() -> int:
    for name in "SYMSSM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        if os.environ.get(name, "").isdigit():
            return int(os.environ[name])
    return cores()
