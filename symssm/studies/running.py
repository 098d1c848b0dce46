"""One job on many items, in batches, here or on an executor."""

import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from threadpoolctl import threadpool_limits

from symssm import progress
from symssm.errors import DataError

BATCH_SECONDS = 0.5  # long beside the cost of sending a batch, and little to lose
POOL_SECONDS = 3.0  # work that ends sooner does not repay starting processes
IDLE_SECONDS = 30  # local workers wait this long for another study
ONE_THREAD = dict.fromkeys(("SYMSSM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

Job = Callable[[Any], Any]
Batch = list[tuple[int, Any]]  # numbered items, or their results


def run(
    job: Job,
    items: Iterable[tuple[int, Any]],
    total: int,
    executor: Any,
    keep: Callable[[Batch], None],
    done: int = 0,
) -> None:
    """Hands each batch of results to `keep` as it ends. Only a few batches are in memory at once.

    The executor is None for all local cores, a number of local processes, a Dask client, or
    any concurrent.futures executor.
    """
    counted = isinstance(executor, int) and not isinstance(executor, bool) and executor > 0
    if not (executor is None or counted or hasattr(executor, "submit")):
        raise DataError(
            f"executor is {executor!r}, but must be a number of processes, a concurrent.futures executor "
            "or a Dask client."
        )
    # One thread for linear algebra everywhere, since sums depend on how they are split.
    with progress.bar("fitting", total, initial=done) as bar, threadpool_limits(1):
        work = _Work(job, iter(items), total - done, keep, bar)
        if executor is None or counted:
            work.locally(executor)
        else:
            work.on_borrowed(executor)


class _Work:
    def __init__(
        self, job: Job, items: Iterator[Any], left: int, keep: Callable[[Batch], None], bar: Any
    ) -> None:
        self.job, self.items, self.left, self.keep, self.bar = job, items, left, keep, bar
        self.pace = BATCH_SECONDS  # seconds for one item, in the latest batch
        self.size = 1  # of the latest batch
        self.running: set[Future[Any]] = set()

    def locally(self, processes: int | None) -> None:
        """The first items run here, to compile the model once and to see whether a pool would pay."""
        for turn in itertools.count():
            if not self.left:
                return
            if processes is None:
                pooled = turn >= 2 and self.left * self.pace > POOL_SECONDS and _cores() > 1
            else:
                pooled = turn >= 1 and processes > 1
            if pooled:
                return self._on_pool(processes or _cores())
            self._finish(*_timed(self.job, self._take(1)))

    def on(self, executor: Any, count_workers: Callable[[], int]) -> None:
        while self.left or self.running:
            workers = max(count_workers(), 1)
            while self.left and len(self.running) < 2 * workers:
                self.running.add(executor.submit(_work, self.job, self._take(2 * workers), os.getpid()))
            ended, self.running = wait(self.running, timeout=1, return_when=FIRST_COMPLETED)
            for future in sorted(ended, key=lambda each: each.exception() is not None):
                self._finish(*future.result())

    def on_borrowed(self, executor: Any) -> None:
        """The user's own executor stays open, with none of our work left waiting on it."""
        try:
            if hasattr(executor, "get_executor"):
                self.on(executor.get_executor(pure=False), lambda: sum(executor.nthreads().values()))
            else:
                self.on(executor, lambda: getattr(executor, "_max_workers", None) or _cores())
        finally:
            for future in self.running:
                future.cancel()

    def _on_pool(self, processes: int) -> None:
        """Unlike multiprocessing, loky neither forks a threaded process nor runs the user's script again."""
        import loky

        pool = loky.get_reusable_executor(
            processes, timeout=IDLE_SECONDS, initializer=_serve, initargs=(os.getpid(),), env=ONE_THREAD
        )
        try:
            self.on(pool, lambda: processes)
        except BaseException:
            pool.shutdown(kill_workers=True)
            raise

    def _take(self, shares: int) -> Batch:
        """The next batch. Batches grow gradually, and shrink at the end so that workers finish together."""
        size = min(BATCH_SECONDS / self.pace, 4 * self.size, self.left / shares)
        batch = list(itertools.islice(self.items, max(int(size), 1)))
        self.left -= len(batch)
        return batch

    def _finish(self, results: Batch, seconds: float) -> None:
        self.keep(results)
        self.pace, self.size = max(seconds / len(results), 1e-6), len(results)
        self.bar.update(len(results))


def _timed(job: Job, batch: Batch) -> tuple[Batch, float]:
    began = time.perf_counter()
    return [(number, job(item)) for number, item in batch], time.perf_counter() - began


def _work(job: Job, batch: Batch, parent: int) -> tuple[Batch, float]:
    if os.getpid() == parent:
        return _timed(job, batch)
    with threadpool_limits(1):
        return _timed(job, batch)


def _cores() -> int:
    import loky

    return loky.cpu_count()


def _serve(parent: int) -> None:
    """Ctrl-C reaches a worker too, but the parent stops it. If the parent is killed, it follows."""

    def watch() -> None:
        while os.getppid() == first:
            time.sleep(1)
        os._exit(1)

    first = parent if os.name == "posix" else os.getppid()  # Windows may put a launcher in between
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
