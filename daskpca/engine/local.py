"""Runs graphs on the schedulers of this machine."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor

import dask
import dask.threaded

from daskpca.engine.dask_internals import compute_watched
from daskpca.engine.watch import Watch

_thread = threading.local()


def compute(get: Callable, threads: int, collections: list, watch: Watch) -> list:
    with _pool(threads) as pool:
        options = {"pool": pool} if get is dask.threaded.get else {}
        return compute_watched(collections, watch.advance, watch.suspects, scheduler=get, **options)


@contextlib.contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Unlike Dask's own, this is left only once no task is running."""
    over = threading.Event()
    with ThreadPoolExecutor(threads, initializer=setattr, initargs=(_thread, "over", over)) as pool:
        try:
            yield pool
        finally:
            over.set()


def stop_if_cancelled() -> None:
    if hasattr(_thread, "over") and _thread.over.is_set():
        raise CancelledError
