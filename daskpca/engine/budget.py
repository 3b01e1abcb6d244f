"""Where what a fit keeps of its data may go: to memory first, and then to a scratch file."""

import threading
import time
from typing import NamedTuple

import numpy as np
import psutil
from scipy import sparse

from daskpca.engine import resources
from daskpca.engine.machine import Machine
from daskpca.engine.scratch import ScratchFile, Spilled
from daskpca.errors import format_size
from daskpca.numerics.arrays import Array
from daskpca.thresholds import thresholds


class Room(NamedTuple):
    """In bytes."""

    memory: float = 0.0
    disk: float = 0.0

    def filled_by(self, size: float) -> "Room":
        """How much of each this many bytes take."""
        return Room(memory := min(size, self.memory), min(size - memory, self.disk))

    def __str__(self) -> str:
        places = zip(self, ("in memory", "on disk"), strict=True)
        return " and ".join(f"{format_size(n)} {place}" for n, place in places if n) or "nothing"


class Budget:
    """Shared by the threads of one fit. ``rereads`` is how many reads keeping a value saves."""

    def __init__(self, room: Room, rereads: int = 1, working_memory: float = 0.0) -> None:
        self.used, self._room, self._rereads = Room(), room, rereads
        # Other fits may start beside this one, and each must find memory to work in.
        self._reserve = working_memory + thresholds.reserved_share * psutil.virtual_memory().total
        self._file: ScratchFile | None = None
        self._lock, self._seconds_gained = threading.Lock(), 0.0

    @classmethod
    def modest(cls, machine: Machine, share: float = 1.0) -> "Budget":
        """For what is used only once more, and so is not worth much memory if there is a disk."""
        memory, disk = share * machine.keep_share * machine.free_memory, machine.scratch_room
        return cls(Room(min(memory, thresholds.kept_for_scores_bytes) if disk else memory, disk))

    def has_room(self, size: float) -> bool:
        return self._fits_in_memory(size) or self._fits_on_disk(size)

    def take_memory(self, size: float) -> bool:
        with self._lock:
            if fits := self._fits_in_memory(size):
                self.used = Room(self.used.memory + size, self.used.disk)
            return fits

    def keep(
        self, values: Array, panel_width: int = 2**62, seconds: float = np.inf
    ) -> Array | None:
        """Something that gives the values when sliced, or None. It took ``seconds`` to get them."""
        if self.take_memory(size := size_of(values)):
            return values
        with self._lock:
            if not self._fits_on_disk(size):
                return None
            self.used = Room(self.used.memory, self.used.disk + size)
        try:
            return self._spill(values, panel_width, seconds)
        except OSError:  # a full disk costs speed, and never the fit
            with self._lock:
                self.used = Room(self.used.memory, self.used.disk - size)
                self._room = Room(self._room.memory, 0)
            return None

    def _fits_in_memory(self, size: float) -> bool:
        in_budget = self.used.memory + size <= self._room.memory
        return in_budget and resources.free_memory() > self._reserve

    def _fits_on_disk(self, size: float) -> bool:
        is_slow = self.used.disk > thresholds.trial_bytes and self._seconds_gained < 0
        return self.used.disk + size <= self._room.disk and not is_slow

    def _spill(self, values: Array, panel_width: int, seconds: float) -> Spilled:
        with self._lock:
            self._file = self._file or ScratchFile(resources.scratch_folder())
        start = time.perf_counter()
        spilled = Spilled(self._file, values, panel_width)
        # The timings are rough, so the disk is given up only if it loses by a wide margin.
        self._seconds_gained += (self._rereads + 1) * seconds - (time.perf_counter() - start)
        return spilled


def size_of(values: Array) -> int:
    if sparse.issparse(values):
        return values.data.nbytes + values.indices.nbytes + values.indptr.nbytes
    return values.nbytes
