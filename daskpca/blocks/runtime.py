"""Runs graphs on whichever scheduler is active: threads, BLAS, progress and cancellation."""

import asyncio
import contextlib
import dataclasses
import functools
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import dask
import dask.array as da
import dask.threaded
import distributed
import numpy as np
import psutil
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.sizeof import sizeof
from dask.system import CPU_COUNT
from dask.task_spec import DataNode
from dask.utils import parse_bytes
from distributed.client import FutureCancelledError
from distributed.system import MEMORY_LIMIT
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm
from tqdm.dask import TqdmCallback

from daskpca.arrays import to_host

T = TypeVar("T")

_SLOW_SECONDS = 2.0
_GRAPH_BYTES = 2**19  # anything larger goes to the workers directly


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
    assumption: str | None = None

    @classmethod
    def detect(cls, lazy: bool = True) -> "Machine":
        """Dask's active scheduler. Data that is not lazy is never sent to other processes."""
        get = get_scheduler() or dask.threaded.get
        limit = dask.config.get("daskpca.memory", None)
        free = psutil.virtual_memory().available + psutil.Process().memory_info().rss
        memory = parse_bytes(limit) if limit else min(free, MEMORY_LIMIT)
        if lazy and (client := _client_of(get)):
            return cls._of_cluster(client, memory)
        threads = 1 if get is dask.get else dask.config.get("num_workers", None) or CPU_COUNT
        return cls(get if lazy else dask.threaded.get, threads, threads, memory, memory)

    @classmethod
    def _of_cluster(cls, client: distributed.Client, memory: float) -> "Machine":
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            note = "the cluster has no workers yet; they are taken to have this machine's memory"
            return cls(client.get, CPU_COUNT, 1, memory, memory, note)
        tightest = min(workers, key=lambda w: (w["memory_limit"] or memory) / w["nthreads"])
        # Workers pause at 80% of their limit.
        usable = 0.8 * (tightest["memory_limit"] or memory)
        threads = sum(worker["nthreads"] for worker in workers)
        return cls(client.get, threads, tightest["nthreads"], usable, memory)

    @property
    def client(self) -> distributed.Client | None:
        return _client_of(self.get)

    @property
    def is_cluster(self) -> bool:
        return self.client is not None

    def with_threads(self, threads: int) -> "Machine":
        if self.is_cluster:
            return self
        return dataclasses.replace(self, threads=threads, threads_per_process=threads)

    def share(self, value: Any) -> Delayed:
        """A value that many tasks need, sent once to each worker."""
        key = f"daskpca-operand-{uuid.uuid4().hex}"
        if self.client and sizeof(value) > _GRAPH_BYTES:
            future = self.client.scatter({key: value}, broadcast=True, timeout=24 * 3600)[key]
            return Delayed(key, {key: future})
        return Delayed(key, {key: DataNode(key, value)})

    def compute(self, collections: list, label: str, progress: bool | None, tasks: int = 0) -> list:
        """On failure or Ctrl-C this returns only once the running tasks have ended.

        ``tasks`` is how many can run at once, if that may be fewer than the threads.
        """
        delay = _bar_delay(progress)
        with _blas_shared_by(min(tasks or self.threads, self.threads)):
            if self.client:
                return _compute_on_cluster(self.client, collections, label, delay)
            with self._local_options(label, delay) as options:
                return list(dask.compute(*collections, scheduler=self.get, **options))

    @contextlib.contextmanager
    def _local_options(self, label: str, delay: float | None) -> Iterator[dict[str, Any]]:
        with contextlib.ExitStack() as stack:
            if delay is not None:
                bar = {"desc": label, "delay": delay, "leave": not delay, "unit": "task"}
                stack.enter_context(TqdmCallback(tqdm_class=tqdm, **bar))
            if self.get is dask.threaded.get:
                yield {"pool": stack.enter_context(ThreadPoolExecutor(self.threads))}
            else:
                yield {}


def _client_of(get: Callable) -> distributed.Client | None:
    owner = getattr(get, "__self__", None)
    return owner if isinstance(owner, distributed.Client) else None


def _bar_delay(progress: bool | None) -> float | None:
    """Seconds before a bar appears, or None for no bar."""
    if progress is not None:
        return 0.0 if progress else None
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return _SLOW_SECONDS if watched else None


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _blas_shared_by(tasks: int) -> contextlib.AbstractContextManager:
    """Each task's share of the BLAS threads, set here because doing so in tasks is unsafe."""
    if tasks == 1:
        return contextlib.nullcontext()
    threads = min((library["num_threads"] for library in _blas().info()), default=1)
    return _blas().limit(limits=max(1, threads // tasks))


def _compute_on_cluster(
    client: distributed.Client, collections: list, label: str, delay: float | None
) -> list:
    futures = client.compute(collections)
    try:
        if delay is not None:
            _show_progress(futures, label, delay)
        return client.gather(futures)
    except BaseException:
        with contextlib.suppress(OSError, RuntimeError):  # the cluster may be what was lost
            client.cancel(futures)
            client.run(_finish_cancelled_tasks, on_error="ignore")
        raise
    finally:
        for future in futures:
            future.release()


def _show_progress(futures: list[distributed.Future], label: str, delay: float) -> None:
    with contextlib.suppress(TimeoutError):
        distributed.wait(futures, timeout=delay or 1e-3)
    if not (delay and all(future.done() for future in futures)):
        print(label, file=sys.stderr)
        with contextlib.redirect_stdout(sys.stderr):
            distributed.progress(futures, notebook=False)


async def _finish_cancelled_tasks(dask_worker: distributed.Worker) -> None:
    """A task cannot be stopped, and one that ran on could write after the clean-up."""
    deadline = time.monotonic() + 30
    await asyncio.sleep(0.2)  # for the cancellation to arrive
    while time.monotonic() < deadline:
        if not any(task.state == "cancelled" for task in dask_worker.state.executing):
            return
        await asyncio.sleep(0.05)


def despite_lost_operands(work: Callable[[], T]) -> T:
    """Redo work whose operand died with a worker, the one loss that Dask cannot make good."""
    for _ in range(3):
        try:
            return work()
        except FutureCancelledError as error:
            if error.reason not in ("lost dependencies", "already forgotten"):
                raise
    return work()


def stream_to(
    sources: Sequence[da.Array], targets: Sequence[Any], *, progress: bool | None
) -> None:
    """Write lazy arrays into arrays on disk, in one computation."""
    on_host = [source.map_blocks(to_host, meta=np.empty(0, source.dtype)) for source in sources]
    stored = da.store(on_host, list(targets), lock=False, compute=False)
    Machine.detect().compute([stored] if len(sources) == 1 else list(stored), "writing", progress)
