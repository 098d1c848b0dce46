"""One job on many items, in batches, here or on an executor.

Each replication has a random stream of its own, so results do not depend on where or when it runs.
"""

import contextlib
import itertools
import multiprocessing
import numbers
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from symssm.design import generator
from symssm.support import progress
from symssm.support.errors import DataError

BATCH_SECONDS = 0.5  # long beside the cost of sending a batch, and little to lose
POOL_SECONDS = 3.0  # work that ends sooner does not repay starting processes
IDLE_SECONDS = 30  # local workers wait this long for another study
REMINDER_SECONDS = 60  # between notices that a cluster has no workers
MOST_REPLICATIONS = 10**7  # whose outcomes take some gigabytes
ONE_THREAD = dict.fromkeys(("SYMSSM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

Job = Callable[[Any], Any]
Mapper = Callable[[Job, Sequence[Any], Any], list[Any]]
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
    _require_executor(executor)
    with progress.bar("fitting", total, initial=done) as bar, _one_blas_thread():
        _Work(job, iter(items), total - done, keep, bar).on_any(executor)


@contextlib.contextmanager
def rounds(executor: Any) -> Iterator[Mapper]:
    """For work whose items depend on earlier results: a function from a job, items and a bar to results."""
    _require_executor(executor)
    times: list[float] = []  # of the rounds so far. The first may have compiled.

    def mapped(job: Job, items: Sequence[Any], bar: Any) -> list[Any]:
        results, began = dict[int, Any](), time.monotonic()
        pays = bool(times) and (executor is not None or sum(times[1:]) > POOL_SECONDS)
        _Work(job, enumerate(items), len(items), results.update, bar).on_any(executor, pays)
        times.append(time.monotonic() - began)
        return [results[number] for number in range(len(items))]

    with _one_blas_thread():
        yield mapped


def _require_executor(executor: Any) -> None:
    counted = isinstance(executor, int) and not isinstance(executor, bool) and executor > 0
    if not (executor is None or counted or hasattr(executor, "submit")):
        raise DataError(
            f"executor is {executor!r}, but must be a number of processes, a concurrent.futures executor "
            "or a Dask client."
        )


class _Work:
    def __init__(
        self, job: Job, items: Iterator[Any], left: int, keep: Callable[[Batch], None], bar: Any
    ) -> None:
        self.job, self.items, self.left, self.keep, self.bar = job, items, left, keep, bar
        self.pace = BATCH_SECONDS  # seconds for one item, in the latest batch
        self.size = 1  # of the latest batch
        self.running: set[Future[Any]] = set()

    def on_any(self, executor: Any, pool_pays: bool = False) -> None:
        if hasattr(executor, "submit"):
            self.on_borrowed(executor)
        else:
            self.locally(executor, pool_pays)

    def locally(self, processes: int | None, pool_pays: bool) -> None:
        """The first items run here, to compile the model once and to see whether a pool would pay."""
        if multiprocessing.current_process().daemon or (processes is None and _in_a_worker()):
            processes = 1  # a daemon may not start processes, and other workers have the other cores
        for turn in itertools.count():
            if not self.left:
                return
            if processes is None:
                pooled = (pool_pays or (turn >= 2 and self.left * self.pace > POOL_SECONDS)) and _cores() > 1
            else:
                pooled = (pool_pays or turn >= 1) and processes > 1
            if pooled:
                return self._on_pool(processes or _cores())
            self._finish(*_timed(self.job, self._take(1)))

    def on(self, executor: Any, count_workers: Callable[[], int]) -> None:
        remind_at = time.monotonic() + progress.PATIENCE
        while self.left or self.running:
            workers = count_workers()
            if not workers and time.monotonic() > remind_at:  # an adaptive cluster may yet start some
                progress.notice("the cluster has no workers; waiting for one to join")
                remind_at = time.monotonic() + REMINDER_SECONDS
            shares = 2 * max(workers, 1)
            while self.left and len(self.running) < shares:
                self.running.add(executor.submit(_work, self.job, self._take(shares)))
            ended, self.running = wait(self.running, timeout=0.5, return_when=FIRST_COMPLETED)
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


def _work(job: Job, batch: Batch) -> tuple[Batch, float]:
    with _one_blas_thread():
        return _timed(job, batch)


class _SharedLimit:
    """One thread for linear algebra, since sums depend on how they are split.

    The setting may be the whole process's, and then only the thread that made it can undo it. So a thread
    of its own keeps it, from the first of any overlapping studies to the last.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._kept = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        try:
            with self._lock:
                self._users += 1
                if self._users == 1:
                    self._keep()
            with threadpool_limits(1):  # for libraries whose setting is each thread's own
                yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._kept.close()

    def _keep(self) -> None:
        made, over = threading.Event(), threading.Event()

        def keep() -> None:
            with contextlib.ExitStack() as limit:
                try:
                    limit.enter_context(threadpool_limits(1))
                finally:
                    made.set()
                over.wait()

        (keeper := threading.Thread(target=keep, daemon=True)).start()
        self._kept.callback(keeper.join)
        self._kept.callback(over.set)
        made.wait()


_one_blas_thread = _SharedLimit()


def _in_a_worker() -> bool:
    """Whether this is a task of a pool of processes, or of Dask, whose workers may also be threads."""
    if "distributed" in sys.modules:
        with contextlib.suppress(ValueError):
            return sys.modules["distributed"].get_worker() is not None
    return multiprocessing.parent_process() is not None


def _cores() -> int:
    import loky

    return loky.cpu_count()


def _serve(parent: int) -> None:
    """Ctrl-C reaches a worker too, but the parent stops it. If the parent is killed, it follows."""

    def watch() -> None:
        if sys.platform == "win32":  # where a process keeps the id of its dead parent
            import _winapi

            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
            _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
        else:
            while os.getppid() == parent:
                time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def root_seed(seed: Any) -> int:
    """A whole number that repeats a study: the given one, or one drawn from the given source."""
    if isinstance(seed, numbers.Integral) and int(seed) >= 0:
        return int(seed)
    return int(generator(seed).integers(2**53))  # any reader of JSON keeps it exactly


def stream(seed: int, replication: int) -> np.random.Generator:
    """SFC64 is the fastest of numpy's generators, and drawing is much of a replication's cost."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(replication,))))
