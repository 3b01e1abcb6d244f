"""Large temporary arrays in memory that is reused, since fresh memory costs a fault for each page.

No caller gives an array back. Its memory is free again once the last view of it is gone.
"""

import math
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

_LEAST_BYTES = 2**20  # the allocator reuses smaller blocks by itself
_MOST_IDLE = 4

_thread = threading.local()


def new_pool() -> deque:
    """Return an empty pool for blocks of memory that are not in use."""
    return deque(maxlen=_MOST_IDLE)


def start_reusing() -> None:
    """Reuse memory for as long as this thread lives."""
    _thread.idle = new_pool()


@contextmanager
def reusing(pool: deque | None = None) -> Iterator[None]:
    """Reuse memory on a thread that outlives the work, and so must not hold on to it.

    Work that comes in many short tasks brings a ``pool`` that lasts from one to the next.
    """
    if hasattr(_thread, "idle"):
        yield
        return
    _thread.idle = new_pool() if pool is None else pool
    try:
        yield
    finally:
        del _thread.idle


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an array as ``np.empty`` does, in reused memory if this thread has a pool."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    idle = getattr(_thread, "idle", None)
    if idle is None or size < _LEAST_BYTES:
        return np.empty(shape, dtype)
    memory = _take(idle, size)
    # Through a memoryview, so that views refer to the lease and not to the memory behind it.
    lease = np.frombuffer(memory.data[:size], dtype)
    weakref.finalize(lease, idle.append, memory)
    return lease.reshape(shape)


def _take(idle: deque, size: int) -> np.ndarray:
    """Return a block of at least ``size`` bytes: an idle one of about that size, or a new one."""
    for _ in range(len(idle)):
        memory = idle.popleft()
        if size <= len(memory) <= 1.1 * size:
            return memory
        idle.append(memory)
    return np.empty(size + size // 32, np.uint8)  # the next chunk may be a little larger
