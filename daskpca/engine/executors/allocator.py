"""Lets a worker reuse the memory that daskpca's tasks free, for as long as those keep coming.

Dask starts its workers with ``MALLOC_TRIM_THRESHOLD_``, so that glibc gives freed memory back at
once. Every temporary array is then mapped afresh and faulted in page by page, which makes a pass up
to twice as slow. So the limits are raised while tasks run, and put back soon after the last.
"""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from daskpca.thresholds import thresholds

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # the numbers of these options in malloc.h
_DEFAULT_MMAP_BYTES = "131072"
# As high as glibc takes them by itself, where nobody has set them.
_RAISED = {_TRIM_THRESHOLD: 64 * 2**20, _MMAP_THRESHOLD: 32 * 2**20}


class _Limits:
    """The limits of glibc's allocator, which hold for the whole process."""

    def __init__(self, own: dict[int, int]) -> None:
        self.libc = ctypes.CDLL(None)
        self._own = own
        self._lock = threading.Lock()
        self._tasks = 0
        self._timer: threading.Timer | None = None

    def enter(self) -> None:
        with self._lock:
            self._tasks += 1
            if self._timer:
                self._timer.cancel()
            for option, size in _RAISED.items():
                self.libc.mallopt(option, size)

    def leave(self) -> None:
        with self._lock:
            self._tasks -= 1
            if not self._tasks:
                self._timer = threading.Timer(thresholds.idle_seconds, self._put_back)
                self._timer.daemon = True
                self._timer.start()

    def _put_back(self) -> None:
        with self._lock:
            if self._tasks:
                return
            for option, size in self._own.items():
                self.libc.mallopt(option, size)
            self.libc.malloc_trim(0)


def _lowered_limits() -> _Limits | None:
    """Return the limits if this process was started with a low one, or else None."""
    if platform.libc_ver()[0] != "glibc":
        return None
    # Not os.environ, to which Dask adds the variable in the process that starts the workers.
    at_start = psutil.Process().environ()
    trim = at_start.get("MALLOC_TRIM_THRESHOLD_", "")
    mmap = at_start.get("MALLOC_MMAP_THRESHOLD_", _DEFAULT_MMAP_BYTES)
    if not (trim.isdigit() and mmap.isdigit()) or int(trim) >= _RAISED[_TRIM_THRESHOLD]:
        return None
    return _Limits({_TRIM_THRESHOLD: int(trim), _MMAP_THRESHOLD: int(mmap)})


_limits = _lowered_limits()


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Raise the allocator's limits for a task, in a process where they have been set low."""
    if _limits is None:
        yield
        return
    _limits.enter()
    try:
        yield
    finally:
        _limits.leave()


def give_back() -> None:
    """Return freed memory to the system, as it would have been without the raised limits."""
    if _limits is not None:
        _limits.libc.malloc_trim(0)
