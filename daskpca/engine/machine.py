"""Whichever scheduler is active: what it has to work with, and how work gets to it."""

import contextlib
import contextvars
import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import dask
import dask.array as da
import dask.threaded
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from daskpca.engine import dask_internals, resources
from daskpca.engine.executors import Executor, Held
from daskpca.engine.executors.threads import Threads
from daskpca.engine.progress import Progress
from daskpca.errors import LostDataError, format_size
from daskpca.thresholds import thresholds

T = TypeVar("T")

ATTEMPTS = 4
"""At work that a lost worker has spoilt."""

_AMPLE_BYTES = 2**32
# Shares of a worker's limit. It pauses at 80%, spills at 70%, and at 60% if that is Dask's values.
_USABLE, _UNSPILLED, _KEEPABLE = 0.8, 0.67, 0.45
_LINES_OF_A_BLOCK, _BLOCKS_IN_MEMORY = 32, 24
_CHUNKS_AHEAD = 4
_AHEAD_SHARE, _LEAST_AHEAD_SHARE = 1 / 5, 1 / 40
_PARCEL_BYTES = 4 * 2**20

_sent: contextvars.ContextVar[list[Held]] = contextvars.ContextVar("operands")


class Room(NamedTuple):
    """In bytes."""

    memory: float = 0.0
    disk: float = 0.0

    def filled_by(self, size: float) -> "Room":
        """How much of each this many bytes take."""
        memory = min(size, self.memory)
        return Room(memory, min(size - memory, self.disk))

    def without(self, used: "Room") -> "Room":
        return Room(max(self.memory - used.memory, 0), max(self.disk - used.disk, 0))

    def __add__(self, other: Any) -> "Room":
        return Room(self.memory + other.memory, self.disk + other.disk)

    def __str__(self) -> str:
        places = zip(self, ("in memory", "on disk"), strict=True)
        return " and ".join(f"{format_size(n)} {place}" for n, place in places if n) or "nothing"


class Needs(NamedTuple):
    """The bytes that some work needs, beside what it keeps."""

    per_thread: float
    shared: float
    """What the calling process holds throughout, and each worker has one copy of."""
    summary: float
    """What one task gives."""
    while_passing: float
    """In the calling process, while a pass runs."""
    between_passes: float
    throughout: float
    """In the calling process: the graph and the labels."""
    input: float
    """What that process holds of the input already."""


class Footprint(NamedTuple):
    """The bytes that are needed and the bytes that there are, in the tightest process."""

    needed: float
    available: float
    working: float
    """What each process that summarises tiles needs, beyond what it held before."""

    @property
    def fits(self) -> bool:
        return self.needed <= self.available


@dataclass(frozen=True)
class Machine:
    """Where a job runs, and what it has to work with."""

    get: Callable
    threads: int
    """In all."""
    threads_per_process: int
    memory: float
    """Of each process that summarises chunks."""
    client_memory: float
    """Of this process, which solves for the components."""
    client: Any = None
    assumption: str | None = None
    free_memory: float = 0.0
    """What the job may still take, in all processes together."""
    keep_share: float = 0.5
    """How much of that a fit may fill with its data."""
    processes: int = 1
    """How many summarise chunks."""
    used: float = 0.0
    """What this process holds already."""
    is_capped: bool = False
    """Whether ``daskpca.memory`` is set. What the process holds for other ends is then extra."""
    ahead_share: float = _AHEAD_SHARE
    """How much of the memory may hold what is fetched ahead from a remote source."""

    @classmethod
    def detect(cls, lazy: bool = True) -> "Machine":
        """Dask's active scheduler. Data that is not lazy is never sent to other processes."""
        if da.array_expr_enabled():
            raise ValueError(
                "daskpca does not work with Dask's experimental option array.query-planning. "
                "Turn it off in Dask's configuration, and start Python again."
            )
        get, client = dask_internals.active_scheduler(lazy)
        limit = dask.config.get("daskpca.memory", None)
        used, free = resources.used_memory(), resources.free_memory()
        memory = parse_bytes(limit) if limit else used + free
        if lazy and client:
            return dataclasses.replace(
                cls._of_cluster(client, memory), used=used, is_capped=bool(limit)
            )
        threads = 1 if get is dask.get else dask.config.get("num_workers", None) or CPU_COUNT
        left = max(memory - max(used + thresholds.import_bytes, thresholds.interpreter_bytes), 0)
        return cls(
            get if lazy else dask.threaded.get,
            threads,
            threads,
            memory,
            memory,
            free_memory=min(left, free),
            keep_share=1.0 if limit else 0.5,  # a limit says that the memory is there to be used
            used=used,
            is_capped=bool(limit),
        )

    @classmethod
    def for_small_work(cls) -> "Machine":
        """This thread. Asking the system for its memory would take longer than the work."""
        if dask.config.get("daskpca.memory", None):
            return cls.detect(lazy=False)
        return cls(dask.get, 1, 1, _AMPLE_BYTES, _AMPLE_BYTES)

    @classmethod
    def _of_cluster(cls, client: Any, memory: float) -> "Machine":
        workers = list(_connection().workers(client).values())
        if not workers:
            note = "the cluster has no workers yet; they are taken to have this machine's memory"
            return cls(client.get, CPU_COUNT, 1, memory, memory, client, note, processes=CPU_COUNT)

        def limit(worker: dict) -> float:
            return worker["memory_limit"] or memory / len(workers)

        tightest = min(workers, key=lambda worker: limit(worker) / worker["nthreads"])
        free = min(_UNSPILLED * limit(worker) - worker["metrics"]["memory"] for worker in workers)
        return cls(
            client.get,
            sum(worker["nthreads"] for worker in workers),
            tightest["nthreads"],
            _USABLE * (tightest["memory_limit"] or memory),
            memory,
            client,
            free_memory=max(free, 0) * len(workers),
            keep_share=_KEEPABLE / _UNSPILLED,
            processes=len(workers),
        )

    def executor(self) -> Executor:
        if self.client:
            return importlib.import_module("daskpca.engine.executors.workers").Workers(self.client)
        return Threads(self.get, self.threads)

    @property
    def can_keep(self) -> bool:
        """False on a scheduler whose processes end with each computation."""
        return self.executor().can_hold

    @property
    def shares_this_gpu(self) -> bool:
        """Whether tasks use the GPU of this process, which must then have one."""
        return self.client is None

    @property
    def spills(self) -> bool:
        """Whether Dask puts the results of tasks on disk when memory is short."""
        return self.client is not None

    @functools.cached_property
    def scratch_room(self) -> float:
        """How many bytes may be kept on disk."""
        if self.client:
            return _connection().scratch_room(self.client)
        return resources.scratch_room(resources.scratch_folder())

    def memory_to_keep(self, working: float) -> float:
        """How many bytes all processes may keep in memory, if each needs so many to work in."""
        free = self.free_memory
        return max(min(self.keep_share * free, free - working * self.processes), 0)

    def modest_room(self, share: float = 1.0) -> Room:
        """For what is used only once more, and so is not worth much memory if there is a disk."""
        memory = share * self.keep_share * self.free_memory
        if not self.can_keep:
            return Room()
        if self.scratch_room:
            memory = min(memory / 2, thresholds.kept_for_scores_bytes * self.processes)
        return Room(memory, self.scratch_room)

    def footprint(self, needs: Needs) -> Footprint:
        """The memory that some work takes here."""
        passing = self.threads_per_process * needs.per_thread
        throughout = needs.throughout + needs.shared
        given = thresholds.interpreter_bytes + needs.input
        if not self.is_capped:
            given = max(given, self.used + thresholds.import_bytes)
        if self.client is None:
            # The allocator holds on to some of what the threads of a pass have freed.
            unreturned = min(passing, self.threads * thresholds.unreturned_bytes)
            working = max(passing + needs.while_passing, needs.between_passes + unreturned)
            return Footprint(given + throughout + working, self.memory, throughout + working)

        # A summary waits on its worker for the next, and then for its turn at the client.
        working = passing + needs.shared + 2 * needs.summary
        gathered = min(self.processes, 8) * needs.summary
        client = given + throughout + max(needs.while_passing + gathered, needs.between_passes)
        both = (
            Footprint(thresholds.interpreter_bytes + working, self.memory, working),
            Footprint(client, self.client_memory, working),
        )
        return max(both, key=lambda own: own.needed / own.available)

    @property
    def _spare_per_thread(self) -> float:
        return max(self.memory - thresholds.interpreter_bytes, 1) / self.threads_per_process

    @property
    def strip_limit(self) -> int:
        """The largest strip of chunks that each thread may hold."""
        return int(min(self._spare_per_thread / 3, thresholds.most_strip_bytes))

    def ahead_bytes(self, chunk_bytes: float) -> float:
        """How much each thread may fetch before it needs it: several chunks, if there is room."""
        wanted = max(thresholds.ahead_bytes, _CHUNKS_AHEAD * chunk_bytes)
        return min(wanted, self._spare_per_thread * self.ahead_share)

    @property
    def movable_bytes(self) -> float:
        """How much kept data one task may leave, so that another worker can take it over."""
        return min(thresholds.task_bytes, max(self.memory / 32, thresholds.strip_bytes))

    def block_bytes(self, line_bytes: float) -> float:
        """How much an exchange turns at once. Less would make its writes and its parcels small."""
        wanted = max(thresholds.strip_bytes, _LINES_OF_A_BLOCK * line_bytes)
        if self.processes > 1:
            wanted = max(wanted, 2 * thresholds.strip_bytes, self.processes * _PARCEL_BYTES)
        room = max(self._spare_per_thread / _BLOCKS_IN_MEMORY, thresholds.strip_bytes / 4)
        return min(wanted, room, thresholds.most_block_bytes)

    def with_workers(self, arrays: Callable[[], list]) -> "Machine":
        """Wait until a cluster without workers has some, so that a job is planned for those."""
        if not (self.client and self.assumption) or _connection().holds_futures(arrays()):
            return self  # data that was on the workers went with them, which the first pass tells
        with _connection().one_worker(self.client):
            return self.detect()

    def with_gpu_memory(self) -> "Machine":
        """Limited to what is free on the GPU, or on the fullest of the workers' GPUs."""
        if self.client:
            memory = min(self.client.run(resources.gpu_memory).values(), default=self.memory)
        else:
            memory = resources.gpu_memory()
        free = min(self.free_memory, memory * self.processes)
        return dataclasses.replace(self, memory=min(self.memory, memory), free_memory=free)

    def with_fewer_threads(self) -> Iterator["Machine"]:
        """This machine, and then each with half the threads of the last. A worker's are fixed.

        The last of all also fetches little ahead.
        """
        machine = self
        yield machine
        while machine.client is None and (threads := machine.threads // 2):
            machine = dataclasses.replace(machine, threads=threads, threads_per_process=threads)
            yield machine
        yield dataclasses.replace(machine, ahead_share=_LEAST_AHEAD_SHARE)

    def as_default(self) -> contextlib.AbstractContextManager:
        """Make Dask's local schedulers use no more threads than this has."""
        return dask.config.set({} if self.client else {"num_workers": self.threads})

    def share(self, value: Any) -> Delayed:
        """A value that many tasks of a lazy result need, sent once to each worker."""
        held = Held(value)
        self.executor().send(held)
        if held.future is None:
            return dask_internals.constant(str(held.key), value)
        _sent.get([]).append(held)
        return Delayed(held.future.key, {held.future.key: held.future})

    def compute(self, collections: list, label: str, progress: bool | None) -> list:
        """As ``dask.compute``. On failure or Ctrl-C it returns only once no task is running."""
        with Progress(label, progress) as bar:
            return self.executor().compute(collections, bar)


@functools.cache
def _connection() -> ModuleType:
    """Importing ``distributed`` is slow, so it waits until there is a cluster."""
    return importlib.import_module("daskpca.engine.executors.connection")


def despite_lost_operands(work: Callable[[], T]) -> T:
    """Redo work whose operand died with a worker, the one loss that Dask cannot make good.

    What ``work`` shares is freed when it ends, so its result must not be lazy.
    """
    for _ in range(ATTEMPTS - 1):
        with contextlib.suppress(LostDataError), _operands_freed():
            return work()
    with _operands_freed():
        return work()


@contextlib.contextmanager
def _operands_freed() -> Iterator[None]:
    """Release what is shared in this block. A traceback would keep it on the workers."""
    operands: list[Held] = []
    token = _sent.set(operands)
    try:
        yield
    finally:
        _sent.reset(token)
        for operand in operands:
            operand.release()
