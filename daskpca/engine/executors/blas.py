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
    """The limit is one for the whole process, so fits that overlap must set it together."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0
        self._threads = 1
        self._first_limit: Any = None

    def add(self, tasks: int) -> None:
        """Count more tasks or, if the number is negative, fewer."""
        with self._lock:
            if self._tasks == 0:
                self._threads = min((lib["num_threads"] for lib in _libraries().info()), default=1)
                self._first_limit = _libraries().limit()
            self._tasks += tasks
            if self._tasks == 0:
                self._first_limit.restore_original_limits()
            else:
                _libraries().limit(limits=max(1, self._threads // self._tasks))


_sharing = _Sharing()


@contextlib.contextmanager
def blas_shared_by(tasks: int) -> Iterator[None]:
    """Give each of so many tasks its share. Setting that inside the tasks would be unsafe."""
    if tasks == 1:
        yield
        return
    _sharing.add(tasks)
    try:
        yield
    finally:
        _sharing.add(-tasks)
