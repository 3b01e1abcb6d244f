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
_COUNT_SECONDS = 5  # the longest wait for the scheduler's answer to a small question
_PAUSED_SECONDS = 24 * 3600  # the longest wait for a worker to have room for an operand
_TASKS_OF_A_THREAD = 4
_TASKS_TO_GROW_FOR = 64  # enough waiting tasks that an adaptive cluster adds workers
_FETCHED = "daskpca-fetched"
_MOST_GATHERED = 8  # summaries; more are first merged between workers


class Workers(Executor):
    """The executor of a Dask cluster.

    A held result is the future of an ordinary task, so Dask makes a lost one again.
    """

    can_hold = True
    may_lose = True

    def __init__(self, client: Client) -> None:
        self._client = client
        self._held: weakref.WeakSet[Held] = weakref.WeakSet()

    def slots(self) -> list[Address]:
        workers = connection.workers(self._client)
        each = ([address] * worker["nthreads"] for address, worker in workers.items())
        in_turns = itertools.chain.from_iterable(itertools.zip_longest(*each))
        return [address for address in in_turns if address] or [None]

    def task_count(self, size: float, threads: int) -> int:
        """Return a few tasks for each thread, so that workers can come and go at little cost."""
        most = max(_TASKS_OF_A_THREAD * threads, _TASKS_TO_GROW_FOR)
        return math.ceil(min(max(size / thresholds.task_bytes, threads), most))

    def hold(self, graph: Graph, keys: Sequence[Key], progress: Progress) -> list[Held]:
        with self._running(progress) as computation:
            futures = self._submit(computation, graph, keys)
            computation.wait()
            computation.futures.clear()
        return [self._noted(Held(None, future.key, future)) for future in futures]

    def gather(self, held: Sequence[Held]) -> list:
        with connected(self._client), connection.stepping_aside():
            return self._gathered([one.future for one in held])

    def fold(self, graph: Graph, merge: Call, progress: Progress, shrinks: bool = True) -> Any:
        with self._running(progress) as computation:
            self._submit(computation, graph, list(graph.calls))
            sums = self._one_for_each_worker(computation, graph, merge)
            while shrinks and len(sums) > _MOST_GATHERED:
                pairs = zip(sums[::2], sums[1::2], strict=False)
                merged = [
                    self._merged(computation, merge, first, second) for first, second in pairs
                ]
                sums = merged + sums[2 * len(merged) :]
            computation.wait()
            return functools.reduce(called_here(merge), self._gathered(sums))

    def _one_for_each_worker(
        self, computation: "_Computation", graph: Graph, merge: Call
    ) -> list[Future]:
        """Return a future for each worker, into which its results are merged as they are done."""
        addresses = [call.address for call in graph.calls.values()]
        if len(set(addresses)) == len(addresses):
            return list(computation.futures.values())
        sums: dict[Address, Future] = {}
        for finished in computation.finishing():
            done = [future for future in finished if future.key in graph.calls]
            for future, address in zip(done, self.addresses_of(done), strict=True):
                if address in sums:
                    future = self._merged(computation, merge, sums[address], future, address)
                sums[address] = future
        return list(sums.values())

    def _merged(
        self,
        computation: "_Computation",
        merge: Call,
        first: Future,
        second: Future,
        address: Address = None,
    ) -> Future:
        """Submit a task that merges two results, and return its future."""
        call = merging(merge, Held(None, first.key, first), Held(None, second.key, second))
        key = (new_name("merge"), 0)
        # It goes before the tasks that wait, so that summaries do not pile up.
        (future,) = self._submit(
            computation, Graph({key: call._replace(address=address)}), [key], priority=1
        )
        computation.drop(first)
        computation.drop(second)
        return future

    def compute(self, collections: list, progress: Progress, retry: bool = True) -> list:
        with self._running(progress) as computation:
            futures = self._client.compute(collections, retries=RETRIES if retry else 0)
            computation.add(futures)
            computation.wait()
            return self._gathered(futures)

    def _gathered(self, futures: Sequence[Future]) -> list:
        """Return the futures' values, straight from the workers if those are on this machine.

        By way of the scheduler they are copied several times more. But other workers may be
        behind a firewall, so for those the client's own ``direct_to_workers`` decides.
        """
        is_local = isinstance(self._client.cluster, distributed.LocalCluster)
        return self._client.gather(futures, direct=True if is_local else None)

    def put(self, value: Any, address: Address) -> Held:
        workers = [address] if address else None
        future = self._scatter(value, workers=workers, timeout=_COUNT_SECONDS)
        return self._noted(Held(None, future.key, future))

    def send(self, held: Held) -> None:
        """Send a large operand to one worker, from which the others fetch it.

        A broadcast would be undone by Dask's memory manager, and never ends if a worker dies in it.
        """
        is_there = held.future is not None and not self.is_lost(held)
        if held.value is None or is_there:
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
        return [
            None if future is None else min(holders.get(future.key, ()), default=None)
            for future in futures
        ]

    def is_lost(self, held: Held) -> bool:
        return held.future is not None and held.future.status in ("cancelled", "error")

    def close(self) -> None:
        for held in list(self._held):
            held.release()

    def _noted(self, held: Held) -> Held:
        """Remember a held value, so that ``close`` releases it."""
        self._held.add(held)
        return held

    def _submit(
        self, computation: "_Computation", graph: Graph, keys: Sequence[Key], priority: int = 0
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
        computation.add(futures)
        computation.pinned_to |= {call.address for call in graph.calls.values() if call.pinned}
        return futures

    @contextlib.contextmanager
    def _running(self, progress: Progress) -> Iterator["_Computation"]:
        """Open one computation. If the block fails, its tasks are stopped before it is left."""
        client = self._client
        name = f"daskpca {progress.label}"
        progress.counts_steps = False
        with connected(client), connection.stepping_aside(), distributed.span(name) as span:
            computation = _Computation(client, span, progress)
            try:
                yield computation
            except BaseException:
                if client.status == "running":
                    with contextlib.suppress(OSError):  # the first error says more
                        progress.suspects = connection.stop(
                            client, [*computation.futures.values()], span
                        )
                raise
            finally:
                for future in computation.futures.values():
                    future.release()


class _Computation:
    """The futures of one computation, which are released when it ends."""

    def __init__(self, client: Client, span: str, progress: Progress) -> None:
        self.futures: dict[Key, Future] = {}
        self.pinned_to: set[Address] = set()
        self._client = client
        self._span = span
        self._progress = progress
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
        for _ in self.finishing():
            pass
        self._show_progress()

    def finishing(self) -> Iterator[list[Future]]:
        """Yield the futures in lists as they finish, even those added meanwhile.

        Raise a failure.
        """
        while self._pending:
            arrived = self._arrived()
            self._pending -= len(arrived)
            finished = [future for future in arrived if future.key in self.futures]
            for future in finished:
                if future.status in ("error", "cancelled"):
                    future.result()
            if time.monotonic() > self._polled + _POLL_SECONDS:
                self._poll()
            yield finished

    def _arrived(self) -> list[Future]:
        """Wait briefly for a future to finish, and return all that have."""
        futures = []
        with contextlib.suppress(queue.Empty):
            futures.append(self._done.get(timeout=_POLL_SECONDS))
            while True:
                futures.append(self._done.get_nowait())
        return futures

    def _poll(self) -> None:
        """Move the bar, and raise ``LostDataError`` if a worker with pinned tasks has gone.

        Dask would wait for that worker for ever.
        """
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
    """Return the size of a value's pickle, without copying any array.

    Dask's ``sizeof`` does not look inside dataclasses or closures.
    """
    buffers: list[pickle.PickleBuffer] = []
    rest = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return len(rest) + sum(memoryview(buffer).nbytes for buffer in buffers)


def stop_if_cancelled() -> None:
    """End the calling task, if it runs on a worker and is no longer wanted."""
    worker = connection.this_worker()
    if worker and dask_internals.is_cancelled(worker):
        raise distributed.Reschedule  # not an error, since the task may be wanted again by now


def count_fetched(size: int) -> None:
    """Report fetched bytes as one of Dask's metrics, which reach the scheduler by heartbeat."""
    context_meter.digest_metric(_FETCHED, size, "bytes")


def scratch_folder() -> Path | None:
    """Return the folder of the worker that runs the calling task, or None."""
    worker = connection.this_worker()
    return Path(dask_internals.spill_folder(worker)) if worker else None
