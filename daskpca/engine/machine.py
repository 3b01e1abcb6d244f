"""The threads and the memory of the active scheduler, and the way in which work gets to it."""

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
"""How often work is tried in all, if lost workers keep spoiling it."""

_AMPLE_BYTES = 2**32

# Shares of a worker's memory limit.
_USABLE = 0.8  # above this, Dask pauses the worker
_UNSPILLED = 0.67  # it spills when the process takes 70%
_KEEPABLE = 0.45  # and when the results of its tasks take 60%

_LINES_OF_A_BLOCK = 32
_BLOCKS_IN_MEMORY = 24
_CHUNKS_AHEAD = 4
_AHEAD_SHARE = 1 / 5
_LEAST_AHEAD_SHARE = 1 / 40
_PARCEL_BYTES = 4 * 2**20

_sent: contextvars.ContextVar[list[Held]] = contextvars.ContextVar("operands")


class Room(NamedTuple):
    """An amount of memory and an amount of disk, in bytes."""

    memory: float = 0.0
    disk: float = 0.0

    def filled_by(self, size: float) -> "Room":
        """Return how much of this room ``size`` bytes take, if memory is filled first."""
        memory = min(size, self.memory)
        return Room(memory, min(size - memory, self.disk))

    def without(self, used: "Room") -> "Room":
        """Return the room that is left when some is used."""
        return Room(max(self.memory - used.memory, 0), max(self.disk - used.disk, 0))

    def __add__(self, other: Any) -> "Room":
        return Room(self.memory + other.memory, self.disk + other.disk)

    def __str__(self) -> str:
        phrases = []
        if self.memory:
            phrases.append(f"{format_size(self.memory)} in memory")
        if self.disk:
            phrases.append(f"{format_size(self.disk)} on disk")
        return " and ".join(phrases) or "nothing"


class Needs(NamedTuple):
    """The bytes that some work needs, beside what it keeps."""

    per_thread: float
    shared: float
    """What the calling process holds throughout, and each worker has one copy of."""
    summary: float
    """The summary that one task returns."""
    while_passing: float
    """What the calling process needs while a pass runs."""
    between_passes: float
    """What the calling process needs between passes."""
    throughout: float
    """What the calling process needs at all times: the graph and the labels."""
    input: float
    """What the calling process holds of the input already."""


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
    """The scheduler on which a job runs, with its threads and its memory in bytes."""

    get: Callable
    """Dask's function that computes a graph."""
    threads: int
    """The threads of all processes together."""
    threads_per_process: int
    memory: float
    """The memory of each process that summarises tiles."""
    client_memory: float
    """The memory of this process, which solves for the components."""
    client: Any = None
    """The ``distributed.Client``, on a cluster."""
    assumption: str | None = None
    """A note for the plan, if these numbers are guessed because the cluster has no workers."""
    free_memory: float = 0.0
    """What the job may still take, in all processes together."""
    keep_share: float = 0.5
    """The share of ``free_memory`` that a fit may fill with its data."""
    processes: int = 1
    """How many processes summarise tiles."""
    used: float = 0.0
    """What this process holds already."""
    is_capped: bool = False
    """Whether ``daskpca.memory`` is set. That limit leaves out what the process held before."""
    ahead_share: float = _AHEAD_SHARE
    """How much of the memory may hold what is fetched ahead from a remote source."""

    @classmethod
    def detect(cls, lazy: bool = True) -> "Machine":
        """Return Dask's active scheduler. Data that is not lazy never goes to other processes."""
        if da.array_expr_enabled():
            raise ValueError(
                "daskpca does not work with Dask's experimental option array.query-planning. "
                "Turn it off in Dask's configuration, and start Python again."
            )
        get, client = dask_internals.active_scheduler(lazy)
        limit = dask.config.get("daskpca.memory", None)
        used = resources.used_memory()
        free = resources.free_memory()
        memory = parse_bytes(limit) if limit else used + free
        if lazy and client:
            return dataclasses.replace(
                cls._of_cluster(client, memory), used=used, is_capped=bool(limit)
            )
        threads = dask.config.get("num_workers", None) or CPU_COUNT
        if get is dask.get:
            threads = 1
        left = max(memory - max(used + thresholds.import_bytes, thresholds.interpreter_bytes), 0)
        return cls(
            get if lazy else dask.threaded.get,
            threads=threads,
            threads_per_process=threads,
            memory=memory,
            client_memory=memory,
            free_memory=min(left, free),
            keep_share=1.0 if limit else 0.5,  # a limit says that the memory is there to be used
            used=used,
            is_capped=bool(limit),
        )

    @classmethod
    def for_small_work(cls) -> "Machine":
        """Return a machine of this one thread, whose memory is taken to be ample.

        Asking the system for its memory would take longer than the work.
        """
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
            threads=sum(worker["nthreads"] for worker in workers),
            threads_per_process=tightest["nthreads"],
            memory=_USABLE * (tightest["memory_limit"] or memory),
            client_memory=memory,
            client=client,
            free_memory=max(free, 0) * len(workers),
            keep_share=_KEEPABLE / _UNSPILLED,
            processes=len(workers),
        )

    def executor(self) -> Executor:
        """Return a new executor for this scheduler."""
        if self.client:
            return importlib.import_module("daskpca.engine.executors.workers").Workers(self.client)
        return Threads(self.get, self.threads)

    @property
    def can_keep(self) -> bool:
        """Whether data can be kept: not where the processes end with each computation."""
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
        """Return the bytes that all processes may keep in memory, if each needs ``working``."""
        free = self.free_memory
        return max(min(self.keep_share * free, free - working * self.processes), 0)

    def modest_room(self, share: float = 1.0) -> Room:
        """Return the room for data that is used only once more.

        Such data is not worth much memory if there is a disk.
        """
        memory = share * self.keep_share * self.free_memory
        if not self.can_keep:
            return Room()
        if self.scratch_room:
            memory = min(memory / 2, thresholds.kept_for_scores_bytes * self.processes)
        return Room(memory, self.scratch_room)

    def footprint(self, needs: Needs) -> Footprint:
        """Return the memory that work with these needs takes on this machine."""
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
        """Return how much each thread may fetch ahead: several chunks, if there is room."""
        wanted = max(thresholds.ahead_bytes, _CHUNKS_AHEAD * chunk_bytes)
        return min(wanted, self._spare_per_thread * self.ahead_share)

    @property
    def movable_bytes(self) -> float:
        """How much kept data one task may leave, so that another worker can take it over."""
        return min(thresholds.task_bytes, max(self.memory / 32, thresholds.strip_bytes))

    def block_bytes(self, line_bytes: float) -> float:
        """Return the size of the blocks that an exchange turns at once.

        Smaller blocks would make its writes and its parcels inefficient.
        """
        wanted = max(thresholds.strip_bytes, _LINES_OF_A_BLOCK * line_bytes)
        if self.processes > 1:
            wanted = max(wanted, 2 * thresholds.strip_bytes, self.processes * _PARCEL_BYTES)
        return min(wanted, self.largest_block)

    @property
    def largest_block(self) -> float:
        """The size of a block of lines of which each thread can afford several copies."""
        room = max(self._spare_per_thread / _BLOCKS_IN_MEMORY, thresholds.strip_bytes / 4)
        return min(room, thresholds.most_block_bytes)

    def with_workers(self, arrays: Callable[[], list]) -> "Machine":
        """Wait until a cluster without workers has some, and return the machine with those."""
        if not self.client or not self.assumption:
            return self
        if _connection().holds_futures(arrays()):
            return self  # that data was lost with the workers, as the first pass will report
        with _connection().one_worker(self.client):
            return self.detect()

    def with_gpu_memory(self) -> "Machine":
        """Return this machine, limited to what is free on its GPU or its workers' fullest."""
        if self.client:
            memory = min(self.client.run(resources.gpu_memory).values(), default=self.memory)
        else:
            memory = resources.gpu_memory()
        free = min(self.free_memory, memory * self.processes)
        return dataclasses.replace(self, memory=min(self.memory, memory), free_memory=free)

    def with_fewer_threads(self) -> Iterator["Machine"]:
        """Yield this machine, and then ever leaner ones, for work that does not fit.

        Each has half the threads of the one before, unless they are a cluster's, which are fixed.
        The last also fetches little ahead.
        """
        machine = self
        yield machine
        while machine.client is None and machine.threads > 1:
            threads = machine.threads // 2
            machine = dataclasses.replace(machine, threads=threads, threads_per_process=threads)
            yield machine
        yield dataclasses.replace(machine, ahead_share=_LEAST_AHEAD_SHARE)

    def as_default(self) -> contextlib.AbstractContextManager:
        """Make Dask's local schedulers use no more threads than this machine has."""
        return dask.config.set({} if self.client else {"num_workers": self.threads})

    def share(self, value: Any) -> Delayed:
        """Return a value as a ``Delayed`` that many tasks can need. It goes to each worker once."""
        held = Held(value)
        self.executor().send(held)
        if held.future is None:
            return dask_internals.constant(str(held.key), value)
        _sent.get([]).append(held)
        return Delayed(held.future.key, {held.future.key: held.future})

    def compute(self, collections: list, label: str, progress: bool | None) -> list:
        """Compute as ``dask.compute`` does. On failure or Ctrl-C, wait until no task is running."""
        with Progress(label, progress) as bar:
            return self.executor().compute(collections, bar)


@functools.cache
def _connection() -> ModuleType:
    """Import the module for clusters. That waits until it is needed, as ``distributed`` is slow."""
    return importlib.import_module("daskpca.engine.executors.connection")


def despite_lost_operands(work: Callable[[], T]) -> T:
    """Call ``work``, and again if one of its operands is lost with a worker.

    That is the one loss which Dask cannot make good. What ``work`` shares is freed when it ends, so
    its result must not be lazy.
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
