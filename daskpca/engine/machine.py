"""Whichever scheduler is active: what it has to work with, and how work gets to it."""

import contextlib
import contextvars
import dataclasses
import functools
import importlib
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

import cloudpickle
import dask
import dask.array as da
import dask.threaded
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from threadpoolctl import ThreadpoolController

from daskpca.engine import dask_internals, local, resources
from daskpca.engine.watch import Watch
from daskpca.errors import LostDataError
from daskpca.thresholds import thresholds

T = TypeVar("T")

_ATTEMPTS = 4
_AMPLE_BYTES = 2**32

_sent: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("operands")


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
    used: float = 0.0
    """What this process holds already."""
    is_capped: bool = False
    """Whether ``daskpca.memory`` is set. What the process holds for other ends is then extra."""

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
            own: dict[str, Any] = {"used": used, "is_capped": bool(limit)}
            return dataclasses.replace(cls._of_cluster(client, memory), **own)
        threads = 1 if get is dask.get else dask.config.get("num_workers", None) or CPU_COUNT
        # A limit says that the memory is there to be used.
        left = max(memory - max(used + thresholds.import_bytes, thresholds.interpreter_bytes), 0)
        spare = min(left, free), 1.0 if limit else 0.5
        get = get if lazy else dask.threaded.get
        return cls(get, threads, threads, memory, memory, None, None, *spare, used, bool(limit))

    @classmethod
    def for_small_work(cls) -> "Machine":
        """This thread. Asking the system for its memory would take longer than the work."""
        if dask.config.get("daskpca.memory", None):
            return cls.detect(lazy=False)
        return cls(dask.get, 1, 1, _AMPLE_BYTES, _AMPLE_BYTES)

    @classmethod
    def _of_cluster(cls, client: Any, memory: float) -> "Machine":
        workers = _cluster().workers(client)
        if not workers:
            note = "the cluster has no workers yet; they are taken to have this machine's memory"
            return cls(client.get, CPU_COUNT, 1, memory, memory, client, note)
        tightest = min(workers, key=lambda w: (w["memory_limit"] or memory) / w["nthreads"])
        # Workers pause at 80% of their limit.
        usable = 0.8 * (tightest["memory_limit"] or memory)
        threads = sum(worker["nthreads"] for worker in workers)
        limits = sum(worker["memory_limit"] or memory / len(workers) for worker in workers)
        spare = limits - sum(worker["metrics"]["memory"] for worker in workers)
        return cls(client.get, threads, tightest["nthreads"], usable, memory, client, None, spare)

    @property
    def is_cluster(self) -> bool:
        return self.client is not None

    @property
    def is_this_process(self) -> bool:
        return self.get is dask.threaded.get or self.get is dask.get

    @functools.cached_property
    def scratch_room(self) -> float:
        """How many bytes may be kept on disk."""
        if self.client:
            return _cluster().spill_room(self.client)
        return resources.scratch_room(resources.scratch_folder())

    @property
    def strip_limit(self) -> int:
        """The largest strip of chunks that each thread may hold."""
        room = max(self.memory - thresholds.interpreter_bytes, 1) / 3 / self.threads_per_process
        return int(min(room, thresholds.most_strip_bytes))

    def with_workers(self, arrays: Callable[[], list]) -> "Machine":
        """Once a cluster that has none has got some, so that a job is planned for their memory."""
        if not (self.client and self.assumption) or _cluster().holds_futures(arrays()):
            return self  # data that was on the workers went with them, which the first pass tells
        with _cluster().one_worker(self.client):
            return self.detect()

    def with_gpu_memory(self) -> "Machine":
        """Limited to what is free on the GPU, or on the fullest of the workers' GPUs."""
        if self.client:
            memory = min(self.client.run(resources.gpu_memory).values(), default=self.memory)
        else:
            memory = resources.gpu_memory()
        free = min(self.free_memory, memory * self.threads / self.threads_per_process)
        return dataclasses.replace(self, memory=min(self.memory, memory), free_memory=free)

    def with_threads(self, threads: int) -> "Machine":
        if self.is_cluster:
            return self
        return dataclasses.replace(self, threads=threads, threads_per_process=threads)

    def as_default(self) -> contextlib.AbstractContextManager:
        """Makes Dask's local schedulers use no more threads than this has."""
        return dask.config.set({} if self.is_cluster else {"num_workers": self.threads})

    def share(self, value: Any) -> Delayed:
        """A value that many tasks need, sent once to each worker."""
        key = f"daskpca-operand-{uuid.uuid4().hex}"
        if self.client and _pickled_bytes(value) > thresholds.graph_bytes:
            future = _cluster().send(self.client, key, value)
            _sent.get([]).append(future)
            return Delayed(key, {key: future})
        return dask_internals.constant(key, value)

    def release(self, persisted: list) -> None:
        _cluster().release(persisted)

    def compute(
        self,
        collections: list,
        label: str,
        progress: bool | None,
        tasks: int = 0,
        retry: bool = True,
    ) -> list:
        """On failure or Ctrl-C this returns only once the running tasks have ended.

        ``tasks`` is how many can run at once, if that may be fewer than the threads. ``retry`` is
        for graphs whose tasks do not try their reads again by themselves.
        """
        at_once = min(tasks or self.threads, self.threads)
        with blas_shared_by(at_once), Watch(label, progress) as watch:
            if self.client:
                return _cluster().compute(self.client, collections, watch, retry)
            return local.compute(self.get, self.threads, collections, watch, retry)

    def run(self, jobs: Sequence[Iterator], steps: int, label: str, progress: bool | None) -> list:
        """As ``compute``, for jobs that need no graph. Each yields its result last."""
        at_once = min(len(jobs), self.threads)
        with blas_shared_by(at_once), Watch(label, progress) as watch:
            return local.run(jobs, at_once, steps, watch)


@functools.cache
def _cluster() -> ModuleType:
    """Importing ``distributed`` is slow, so it waits until there is a cluster."""
    return importlib.import_module("daskpca.engine.cluster")


def _pickled_bytes(value: Any) -> int:
    """Dask's ``sizeof`` does not look inside dataclasses or closures. This copies no array."""
    buffers: list[pickle.PickleBuffer] = []
    rest = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers)


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def blas_shared_by(tasks: int) -> contextlib.AbstractContextManager:
    """Each task's share of the BLAS threads, set here because doing so in tasks is unsafe."""
    if tasks == 1:
        return contextlib.nullcontext()
    threads = min((library["num_threads"] for library in _blas().info()), default=1)
    return _blas().limit(limits=max(1, threads // tasks))


def stop_if_cancelled() -> None:
    """Ends a task whose result is no longer wanted, which no scheduler can do from outside."""
    local.stop_if_cancelled()
    if "distributed.worker" in sys.modules:
        _cluster().stop_if_cancelled()


def despite_lost_operands(work: Callable[[], T]) -> T:
    """Redo work whose operand died with a worker, the one loss that Dask cannot make good.

    What ``work`` shares is freed when it ends, so its result must not be lazy.
    """
    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(LostDataError), _operands_freed():
            return work()
    with _operands_freed():
        return work()


@contextlib.contextmanager
def _operands_freed() -> Iterator[None]:
    """Otherwise a traceback, which a notebook keeps, would keep them on the workers."""
    futures: list[Any] = []
    token = _sent.set(futures)
    try:
        yield
    finally:
        _sent.reset(token)
        for future in futures:
            future.release()
