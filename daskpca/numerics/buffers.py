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


def start_reusing() -> None:
    """For as long as this thread lives."""
    _thread.idle = deque(maxlen=_MOST_IDLE)


@contextmanager
def reusing() -> Iterator[None]:
    """For a thread that outlives the work, and must not hold on to the memory."""
    if hasattr(_thread, "idle"):
        yield
        return
    start_reusing()
    try:
        yield
    finally:
        del _thread.idle


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As ``np.empty``."""
    size, idle = math.prod(shape) * np.dtype(dtype).itemsize, getattr(_thread, "idle", None)
    if idle is None or size < _LEAST_BYTES:
        return np.empty(shape, dtype)
    memory = _take(idle, size)
    # Through a memoryview, so that views refer to the lease and not to the memory behind it.
    lease = np.frombuffer(memory.data[:size], dtype)
    weakref.finalize(lease, idle.append, memory)
    return lease.reshape(shape)


def _take(idle: deque, size: int) -> np.ndarray:
    for _ in range(len(idle)):
        memory = idle.popleft()
        if size <= len(memory) <= 1.1 * size:
            return memory
        idle.append(memory)
    return np.empty(size + size // 32, np.uint8)  # the next chunk may be a little larger
