"""Runs work on this machine: graphs on Dask's local schedulers, and plain jobs on threads."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from typing import Any

import dask
import dask.threaded

from daskpca.engine.dask_internals import compute_watched, with_tasks_wrapped
from daskpca.engine.retries import RETRIES, retried
from daskpca.engine.watch import Watch
from daskpca.numerics import buffers

_thread = threading.local()


def compute(get: Callable, threads: int, collections: list, watch: Watch, retry: bool) -> list:
    scheduler = with_tasks_wrapped(get, functools.partial(retried, RETRIES)) if retry else get
    with _pool(threads) as pool:
        options = {"pool": pool} if get is dask.threaded.get else {}
        return compute_watched(
            collections, watch.advance, watch.suspects, scheduler=scheduler, **options
        )


def run(jobs: Sequence[Iterator], threads: int, steps: int, watch: Watch) -> list:
    """The last value of each job. Together they yield ``steps`` values, which move the bar."""
    counter, lock = itertools.count(1), threading.Lock()

    def last(job: Iterator) -> Any:
        for value in job:  # noqa: B007
            with lock:
                watch.advance(next(counter), steps)
        return value

    if threads == 1:
        with buffers.reusing():
            return list(map(last, jobs))
    with _pool(threads) as pool:
        futures = [pool.submit(last, job) for job in jobs]
        for future in as_completed(futures):
            future.result()  # the first error ends the others
    return [future.result() for future in futures]


@contextlib.contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Unlike Dask's own, this is left only once no task is running."""
    over = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=_start_thread, initargs=(over,))
    try:
        yield pool
    finally:
        over.set()
        pool.shutdown(cancel_futures=True)


def _start_thread(over: threading.Event) -> None:
    _thread.over = over
    buffers.start_reusing()


def stop_if_cancelled() -> None:
    if hasattr(_thread, "over") and _thread.over.is_set():
        raise CancelledError
