"""The executor of a Dask cluster. It leaves nothing behind there, however the work ends."""

import contextlib
import functools
import itertools
import math
import pickle
import queue
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import distributed
from dask.typing import Key
from distributed import Client, Future
from distributed.metrics import context_meter

from daskpca.engine import dask_internals
from daskpca.engine.executors import connection
from daskpca.engine.executors.base import (
    Address,
    Call,
    Executor,
    Graph,
    Held,
    called_here,
    merging,
    new_name,
)
from daskpca.engine.executors.connection import connected
from daskpca.engine.progress import Progress
from daskpca.engine.retries import RETRIES
from daskpca.errors import LostDataError
from daskpca.thresholds import thresholds

_POLL_SECONDS = 0.25
_COUNT_SECONDS = 5
_PAUSED_SECONDS = 24 * 3600  # for a worker to have room for an operand
_TASKS_OF_A_THREAD, _TASKS_TO_GROW_FOR = 4, 64
_FETCHED = "daskpca-fetched"
_MOST_GATHERED = 8  # summaries; more are first merged between workers


class Workers(Executor):
    """A held result is the future of an ordinary task, so Dask makes a lost one again."""

    can_hold = may_lose = True

    def __init__(self, client: Client) -> None:
        self._client = client
        self._held: weakref.WeakSet[Held] = weakref.WeakSet()

    def slots(self) -> list[Address]:
        workers = connection.workers(self._client)
        each = ([address] * worker["nthreads"] for address, worker in workers.items())
        in_turns = itertools.chain.from_iterable(itertools.zip_longest(*each))
        return [address for address in in_turns if address] or [None]

    def task_count(self, size: float, threads: int) -> int:
        """A few for each thread, so that workers can come and go, and a lost one costs little."""
        most = max(_TASKS_OF_A_THREAD * threads, _TASKS_TO_GROW_FOR)
        return math.ceil(min(max(size / thresholds.task_bytes, threads), most))

    def hold(self, graph: Graph, keys: Sequence[Key], progress: Progress) -> list[Held]:
        with self._running(progress) as work:
            futures = self._submit(work, graph, keys)
            work.wait()
            work.futures.clear()
        return [self._noted(Held(None, future.key, future)) for future in futures]

    def gather(self, held: Sequence[Held]) -> list:
        with connected(self._client), connection.stepping_aside():
            return self._client.gather([one.future for one in held])

    def fold(self, graph: Graph, merge: Call, progress: Progress, shrinks: bool = True) -> Any:
        with self._running(progress) as work:
            self._submit(work, graph, list(graph.calls))
            sums = self._one_for_each_worker(work, graph, merge)
            while shrinks and len(sums) > _MOST_GATHERED:
                pairs = zip(sums[::2], sums[1::2], strict=False)
                merged = [self._merged(work, merge, first, second) for first, second in pairs]
                sums = merged + sums[2 * len(merged) :]
            work.wait()
            return functools.reduce(called_here(merge), self._client.gather(sums))

    def _one_for_each_worker(self, work: "_Work", graph: Graph, merge: Call) -> list[Future]:
        """The results of the calls, each merged with those of its worker as soon as it is done."""
        addresses = [call.address for call in graph.calls.values()]
        if len(set(addresses)) == len(addresses):
            return list(work.futures.values())
        sums: dict[Address, Future] = {}
        for batch in work.batches():
            done = [future for future in batch if future.key in graph.calls]
            for future, address in zip(done, self.addresses_of(done), strict=True):
                if address in sums:
                    future = self._merged(work, merge, sums[address], future, address)
                sums[address] = future
        return list(sums.values())

    def _merged(
        self, work: "_Work", merge: Call, first: Future, second: Future, address: Address = None
    ) -> Future:
        call = merging(merge, Held(None, first.key, first), Held(None, second.key, second))
        key = (new_name("merge"), 0)
        # It goes before the tasks that wait, so that summaries do not pile up.
        (future,) = self._submit(
            work, Graph({key: call._replace(address=address)}), [key], priority=1
        )
        work.drop(first)
        work.drop(second)
        return future

    def compute(self, collections: list, progress: Progress, retry: bool = True) -> list:
        with self._running(progress) as work:
            futures = self._client.compute(collections, retries=RETRIES if retry else 0)
            work.add(futures)
            work.wait()
            return self._client.gather(futures)

    def put(self, value: Any, address: Address) -> Held:
        future = self._scatter(value, workers=address and [address], timeout=_COUNT_SECONDS)
        return self._noted(Held(None, future.key, future))

    def send(self, held: Held) -> None:
        """A large operand goes to one worker, from which the others fetch it.

        A broadcast would be undone by Dask's memory manager, and never ends if a worker dies in it.
        """
        if held.value is None or (held.future is not None and not self.is_lost(held)):
            return
        if _pickled_bytes(held.value) > thresholds.graph_bytes:
            held.release()
            with connection.one_worker(self._client):
                held.future = self._scatter(held.value, timeout=_PAUSED_SECONDS)
            self._noted(held)

    def _scatter(self, value: Any, **options: Any) -> Future:
        key = new_name("operand")
        with connected(self._client):
            try:
                return self._client.scatter({key: value}, **options)[key]
            except OSError as error:
                raise LostDataError from error

    def addresses_of(self, futures: Sequence[Any]) -> list[Address]:
        known = [future for future in futures if future is not None]
        with connected(self._client):
            holders = self._client.who_has(known) if known else {}
        return [future and min(holders.get(future.key, ()), default=None) for future in futures]

    def is_lost(self, held: Held) -> bool:
        return held.future is not None and held.future.status in ("cancelled", "error")

    def close(self) -> None:
        for held in list(self._held):
            held.release()

    def _noted(self, held: Held) -> Held:
        self._held.add(held)
        return held

    def _submit(
        self, work: "_Work", graph: Graph, keys: Sequence[Key], priority: int = 0
    ) -> list[Future]:
        for held in {held for call in graph.calls.values() for held in call.held}:
            self.send(held)
        tasks = dask_internals.placed_graph(
            keys,
            {**graph.upstream.tasks, **graph.tasks()},
            {key: (call.address, call.pinned) for key, call in graph.calls.items() if call.address},
            graph.upstream.annotated,
        )
        retries = RETRIES if graph.upstream.computes else 0
        futures = self._client.get(
            tasks, list(keys), sync=False, retries=retries, priority=priority
        )
        work.add(futures)
        work.pinned_to |= {call.address for call in graph.calls.values() if call.pinned}
        return futures

    @contextlib.contextmanager
    def _running(self, progress: Progress) -> Iterator["_Work"]:
        client, name = self._client, f"daskpca {progress.label}"
        progress.counts_steps = False
        with connected(client), connection.stepping_aside(), distributed.span(name) as span:
            work = _Work(client, span, progress)
            try:
                yield work
            except BaseException:
                if client.status == "running":
                    with contextlib.suppress(OSError):  # the first error says more
                        progress.suspects = connection.stop(client, [*work.futures.values()], span)
                raise
            finally:
                for future in work.futures.values():
                    future.release()


class _Work:
    """The futures of one computation, which are released when it ends."""

    def __init__(self, client: Client, span: str, progress: Progress) -> None:
        self.futures: dict[Key, Future] = {}
        self.pinned_to: set[Address] = set()
        self._client, self._span, self._progress = client, span, progress
        self._pending = 0
        self._done: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._polled = time.monotonic()

    def add(self, futures: Sequence[Future]) -> None:
        for future in futures:
            self.futures[future.key] = future
            self._pending += 1
            future.add_done_callback(self._done.put)

    def drop(self, future: Future) -> None:
        """Release a future that only other tasks still need."""
        self.futures.pop(future.key).release()

    def wait(self) -> None:
        for _ in self.batches():
            pass
        self._show_progress()

    def batches(self) -> Iterator[list[Future]]:
        """The futures as they finish, with those that are added meanwhile. A failure is raised."""
        while self._pending:
            arrived = self._arrived()
            self._pending -= len(arrived)
            batch = [future for future in arrived if future.key in self.futures]
            for future in batch:
                if future.status in ("error", "cancelled"):
                    future.result()
            if time.monotonic() > self._polled + _POLL_SECONDS:
                self._poll()
            yield batch

    def _arrived(self) -> list[Future]:
        futures = []
        with contextlib.suppress(queue.Empty):
            futures.append(self._done.get(timeout=_POLL_SECONDS))
            while True:
                futures.append(self._done.get_nowait())
        return futures

    def _poll(self) -> None:
        """Dask would wait for ever for a worker that has gone, if tasks are pinned to it."""
        self._progress.tick()
        self._show_progress()
        if self.pinned_to and not self.pinned_to <= connection.workers(self._client).keys():
            raise LostDataError
        self._polled = time.monotonic()

    def _show_progress(self) -> None:
        if not self._progress.shown:
            return
        with contextlib.suppress(OSError):  # the futures will tell of a lost scheduler
            counts = self._client.run_on_scheduler(
                dask_internals.count_tasks, self._span, callback_timeout=_COUNT_SECONDS
            )
            self._progress.fetched = self._client.run_on_scheduler(
                dask_internals.sum_metric, self._span, _FETCHED, callback_timeout=_COUNT_SECONDS
            )
            self._progress.tasks_done(*counts)


def _pickled_bytes(value: Any) -> int:
    """Dask's ``sizeof`` does not look inside dataclasses or closures. This copies no array."""
    buffers: list[pickle.PickleBuffer] = []
    rest = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers)


def stop_if_cancelled() -> None:
    worker = connection.this_worker()
    if worker and dask_internals.is_cancelled(worker):
        raise distributed.Reschedule  # not an error, since the task may be wanted again by now


def count_fetched(size: int) -> None:
    """As one of Dask's fine performance metrics, which reach the scheduler with each heartbeat."""
    context_meter.digest_metric(_FETCHED, size, "bytes")


def scratch_folder() -> Path | None:
    """The folder of the worker whose task is asking, if any."""
    worker = connection.this_worker()
    return Path(dask_internals.spill_folder(worker)) if worker else None
