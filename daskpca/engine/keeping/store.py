"""Where a process puts what it keeps: in memory first, and then in a scratch file."""

import math
import threading
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple

import numpy as np
import psutil
from scipy import sparse

from daskpca.engine import executors, resources
from daskpca.engine.executors import allocator
from daskpca.engine.keeping.scratch import OnDisk, ScratchFiles
from daskpca.engine.machine import Machine, Room
from daskpca.numerics.arrays import Array, namespace
from daskpca.thresholds import thresholds

# Dask is told that the data in a worker's scratch files takes this share of that worker's memory.
_DECLARED_SHARE = 0.1


class NoRoomError(Exception):
    """Memory and disk are full. The fit then goes on more slowly, without keeping that data."""


class Allowance(NamedTuple):
    """How much each process may keep for one purpose."""

    token: str
    """Names the purpose, so that the tasks in one process find the same ``Store``."""
    room: Room
    reserve: float
    """The bytes of memory that must stay free."""
    disk_weight: float
    """The size that is declared to Dask for each byte on disk.

    At full weight Dask would spill it again. At none, it would move all that a retiring worker
    has in one message.
    """

    @classmethod
    def of(cls, room: Room, size: float, machine: Machine, reserve: float = 0.0) -> "Allowance":
        """Return each process's share of the ``room`` of all processes, for data of this size."""
        on_disk = max(room.filled_by(size).disk, 1) / machine.processes
        weight = min(_DECLARED_SHARE * machine.memory / on_disk, _DECLARED_SHARE)
        own = Room(room.memory / machine.processes, room.disk / machine.processes)
        return cls(uuid.uuid4().hex, own, reserve, weight)


class InMemory:
    """The space for one array in memory."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def read(self) -> Array:
        return self._array

    def write(self, top: int, rows: Array) -> None:
        """Write some rows, the first of which is number ``top``."""
        self._array[top : top + len(rows)] = rows

    def shorten(self, height: int) -> None:
        """Forget all but the first ``height`` rows."""
        self._array = self._array[:height]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> np.dtype:
        return self._array.dtype


Space = InMemory | OnDisk

_stores: "weakref.WeakValueDictionary[str, Store]" = weakref.WeakValueDictionary()
_stores_lock = threading.Lock()


class Store:
    """Gives out the room of one allowance in this process. It lives as long as what it holds."""

    def __init__(self, allowance: Allowance) -> None:
        self.allowance = allowance
        self._room = allowance.room
        self._used = Room()
        # Other fits may start beside this one, and each must find memory to work in.
        share = thresholds.reserved_share * psutil.virtual_memory().total
        self._reserve = allowance.reserve + share
        self._scratch = ScratchFiles(executors.scratch_folder)
        self._lock = threading.Lock()
        weakref.finalize(self, allocator.give_back)

    @staticmethod
    def of(allowance: Allowance) -> "Store":
        """Return this process's store for an allowance, and make it if there is none yet."""
        with _stores_lock:
            store = _stores.get(allowance.token)
            if store is None:
                store = _stores[allowance.token] = Store(allowance)
            return store

    def has_room(self, size: float) -> bool:
        """Whether ``size`` more bytes fit, in memory and on disk together."""
        return size <= self._memory_left() + self._room.disk - self._used.disk

    def allocate(
        self, shapes: Sequence[tuple[int, ...]], dtype: np.dtype, xp: ModuleType = np
    ) -> list[Space]:
        """Return spaces for arrays of these shapes: in memory while that lasts, then on disk."""
        ends = np.cumsum([0, *map(math.prod, shapes)]) * dtype.itemsize
        with self._lock:
            count = int(np.searchsorted(ends, self._memory_left(), side="right")) - 1
            used = self._used + Room(int(ends[count]), int(ends[-1] - ends[count]))
            if used.disk > max(self._room.disk, self._used.disk):
                raise NoRoomError
            with self.writing():
                on_disk = [self._scratch.allocate(shape, dtype) for shape in shapes[count:]]
            self._used = used
        # One allocation, which the system can back with huge pages as it is filled.
        memory = xp.empty(int(ends[count]), np.uint8)
        in_memory = [
            InMemory(memory[ends[i] : ends[i + 1]].view(dtype).reshape(shapes[i]))
            for i in range(count)
        ]
        return [*in_memory, *on_disk]

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn a failure of the disk into a lack of room."""
        try:
            yield
        except OSError as error:
            self._room = Room(self._room.memory, 0)
            raise NoRoomError from error

    def _memory_left(self) -> float:
        left = min(self._room.memory - self._used.memory, resources.free_memory() - self._reserve)
        return max(left, 0)


class KeptArray:
    """A dense or CSR matrix in a store. Unpickled in another process, it is kept there."""

    def __init__(
        self, store: Store, spaces: list[Space], sparse_shape: tuple | None, is_transposed: bool
    ) -> None:
        self._store = store
        self._spaces = spaces
        self._sparse_shape = sparse_shape
        self._is_transposed = is_transposed

    @classmethod
    def of(cls, values: Array, store: Store, at_any_cost: bool = False) -> "KeptArray":
        """Copy values into a store.

        If there is no room this raises ``NoRoomError`` or, ``at_any_cost``, leaves them in memory.
        """
        if sparse.issparse(values):
            shape = values.shape
            transposed = False
            arrays = [values.data, values.indices, values.indptr]
        else:
            shape = None
            transposed = values.strides[0] < values.strides[1]
            arrays = [values.T if transposed else values]
        try:
            return cls(store, [_copied(array, store) for array in arrays], shape, transposed)
        except NoRoomError:
            if not at_any_cost:
                raise
        return cls(store, [InMemory(array) for array in arrays], shape, transposed)

    def read(self) -> Array:
        arrays = [space.read() for space in self._spaces]
        if self._sparse_shape:
            return sparse.csr_array(tuple(arrays), shape=self._sparse_shape)
        return arrays[0].T if self._is_transposed else arrays[0]

    def overwrite(self, values: Array) -> None:
        """Replace dense values by others of the same shape."""
        self._spaces[0].write(0, values.T if self._is_transposed else values)

    @property
    def room(self) -> Room:
        """The memory and the disk that the matrix takes."""
        sizes = {InMemory: 0, OnDisk: 0}
        for space in self._spaces:
            sizes[type(space)] += math.prod(space.shape) * space.dtype.itemsize
        return Room(sizes[InMemory], sizes[OnDisk])

    def __sizeof__(self) -> int:
        return int(self.room.memory + self.room.disk * self._store.allowance.disk_weight)

    def __reduce__(self) -> tuple:
        return kept_again, (self.read(), self._store.allowance)

    @property
    def dtype(self) -> np.dtype:
        return self._spaces[0].dtype

    @property
    def allowance(self) -> Allowance:
        return self._store.allowance


def kept_again(values: Array, allowance: Allowance) -> KeptArray:
    """Keep values that have come from another process in this process's store."""
    return KeptArray.of(values, Store.of(allowance), at_any_cost=True)


def _copied(array: Array, store: Store) -> Space:
    (space,) = store.allocate([array.shape], array.dtype, namespace(array))
    with store.writing():
        space.write(0, array)
    return space
