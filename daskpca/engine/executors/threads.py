"""The executor of this machine: its threads, or another of Dask's local schedulers."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any

import dask
import dask.threaded
from dask.typing import Key

from daskpca.engine.dask_internals import compute_watched, with_tasks_wrapped
from daskpca.engine.executors.base import Address, Call, Executor, Graph, Held, called_here
from daskpca.engine.executors.blas import blas_shared_by
from daskpca.engine.progress import Progress
from daskpca.engine.retries import RETRIES, retried
from daskpca.numerics import buffers

_thread = threading.local()


class Threads(Executor):
    """The executor of this machine. A held value is simply an object of this process.

    ``get`` is the Dask scheduler, such as ``dask.threaded.get``, for work that needs Dask.
    """

    def __init__(self, get: Callable, threads: int) -> None:
        self._get = get
        self._threads = threads
        self.can_hold = get is dask.threaded.get or get is dask.get

    def slots(self) -> list[Address]:
        return [None] * self._threads

    def task_count(self, size: float, threads: int) -> int:
        """Return one task for each thread, so that there are no more summaries than threads."""
        return threads

    def hold(self, graph: Graph, keys: Sequence[Key], progress: Progress) -> list[Held]:
        if self._needs_dask(graph):
            values = self._by_dask(graph, keys, progress)
        else:
            values = self._by_pool([graph.calls[key] for key in keys], progress)
        return [Held(value, key) for key, value in zip(keys, values, strict=True)]

    def gather(self, held: Sequence[Held]) -> list:
        return [one.value for one in held]

    def fold(self, graph: Graph, merge: Call, progress: Progress, shrinks: bool = True) -> Any:
        if len(graph.calls) <= self._threads:
            return functools.reduce(called_here(merge), self.map(graph, progress))
        tree = graph.with_merges(merge)
        return self._by_dask(tree, [tree.last_key], progress)[0]

    def compute(self, collections: list, progress: Progress, retry: bool = True) -> list:
        return self._compute(collections, progress, retry, self._threads)

    def _needs_dask(self, graph: Graph) -> bool:
        """Whether a graph needs Dask's scheduler, which takes longer to start than a small fit."""
        needs_tasks = any(len(call.held) < len(call.needs) for call in graph.calls.values())
        return needs_tasks or not self.can_hold

    def _by_dask(self, graph: Graph, keys: Sequence[Key], progress: Progress) -> list:
        at_once = min(len(graph.calls), self._threads)
        return self._compute(graph.delayed(keys), progress, graph.upstream.computes, at_once)

    def _compute(self, collections: list, progress: Progress, retry: bool, at_once: int) -> list:
        scheduler = self._get
        if retry:
            scheduler = with_tasks_wrapped(scheduler, functools.partial(retried, RETRIES))
        if not self.can_hold:
            progress.counts_steps = False  # tasks in other processes cannot report their steps
        with blas_shared_by(at_once), _reporting(progress), _pool(self._threads, progress) as pool:
            options = {"pool": pool} if self._get is dask.threaded.get else {}
            return compute_watched(
                collections, progress.tasks_done, progress.suspects, scheduler=scheduler, **options
            )

    def _by_pool(self, calls: list[Call], progress: Progress) -> list:
        """Run calls that need no other task, in a plain pool of threads."""
        at_once = min(len(calls), self._threads)
        if at_once <= 1:
            with buffers.reusing(), _reporting(progress):
                return [called_here(call) for call in calls]
        with blas_shared_by(at_once), _pool(at_once, progress) as pool:
            futures = [pool.submit(called_here, call) for call in calls]
            for done, future in enumerate(as_completed(futures), 1):
                future.result()  # the first error ends the others
                progress.tasks_done(done, len(futures))
        return [future.result() for future in futures]


@contextlib.contextmanager
def _pool(threads: int, progress: Progress) -> Iterator[ThreadPoolExecutor]:
    """Open a pool of threads that, unlike Dask's own, is left only once no task is running."""
    over = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=_start_thread, initargs=(over, progress))
    try:
        yield pool
    finally:
        over.set()
        pool.shutdown(cancel_futures=True)


def _start_thread(over: threading.Event, progress: Progress) -> None:
    _thread.over = over
    _thread.progress = progress
    buffers.start_reusing()


@contextlib.contextmanager
def _reporting(progress: Progress) -> Iterator[None]:
    """Let the calls that run on this very thread move the bar."""
    outer = getattr(_thread, "progress", None)
    _thread.progress = progress
    try:
        yield
    finally:
        _thread.progress = outer


def step_done() -> None:
    """Move the bar from inside a long call. On a worker this does nothing."""
    progress = getattr(_thread, "progress", None)
    if progress:
        progress.step_done()


def count_fetched(size: int) -> None:
    """Tell this thread's bar, if it has one, of bytes that came over the network."""
    progress = getattr(_thread, "progress", None)
    if progress:
        progress.add_fetched(size)


def stop_if_cancelled() -> None:
    """Raise ``CancelledError`` in a task whose computation has failed or was interrupted."""
    if hasattr(_thread, "over") and _thread.over.is_set():
        raise CancelledError
