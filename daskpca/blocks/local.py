"""Runs graphs on the schedulers of this machine."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import dask
import dask.threaded
from dask.callbacks import local_callbacks

from daskpca.blocks.watch import Watch

_thread = threading.local()


def compute(get: Callable, threads: int, collections: list, watch: Watch) -> list:
    def advance(_key: Any, _result: Any, _graph: Any, state: dict, _worker: Any) -> None:
        left = sum(len(state[stage]) for stage in ("waiting", "ready", "running"))
        watch.advance(len(state["finished"]), len(state["finished"]) + left)

    def finish(_graph: Any, state: dict, _failed: bool) -> None:
        watch.suspects = list(state.get("running", ()))

    with local_callbacks() as others, _pool(threads) as pool:
        options = {"pool": pool} if get is dask.threaded.get else {}
        callbacks = [*others, (None, None, None, advance, finish)]
        return list(dask.compute(*collections, scheduler=get, callbacks=callbacks, **options))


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
