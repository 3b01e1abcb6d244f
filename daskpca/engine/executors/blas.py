"""Shares the threads of BLAS among tasks that run at the same time in this process."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _Sharing:
    """Sets BLAS's threads from the number of tasks that run.

    The setting holds for the whole process, so fits that overlap share one count.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0
        self._small_jobs = 0
        self._threads = 1
        self._first_limit: Any = None

    def add(self, tasks: int = 0, small_jobs: int = 0) -> None:
        """Count more tasks or small jobs, or fewer if a number is negative, and set the limit."""
        with self._lock:
            if not (self._tasks or self._small_jobs):
                self._threads = min((lib["num_threads"] for lib in _libraries().info()), default=1)
                self._first_limit = _libraries().limit()
            self._tasks += tasks
            self._small_jobs += small_jobs
            if self._tasks:
                _libraries().limit(limits=max(1, self._threads // self._tasks))
            elif self._small_jobs:
                _libraries().limit(limits=1)
            else:
                self._first_limit.restore_original_limits()

    @property
    def is_limited(self) -> bool:
        return bool(self._tasks or self._small_jobs)


_sharing = _Sharing()


@contextlib.contextmanager
def blas_shared_by(tasks: int) -> Iterator[None]:
    """Divide BLAS's threads among this many tasks. Doing that inside the tasks would be unsafe."""
    if tasks == 1 and not _sharing.is_limited:
        yield
        return
    _sharing.add(tasks=tasks)
    try:
        yield
    finally:
        _sharing.add(tasks=-tasks)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread between passes, for algebra that is too small to gain from more.

    Its threads spin for a while after each call, on the cores that the next pass needs.
    """
    _sharing.add(small_jobs=1)
    try:
        yield
    finally:
        _sharing.add(small_jobs=-1)
