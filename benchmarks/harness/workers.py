"""Runs a contender on a local cluster, and counts what that costs the cluster."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import psutil

from benchmarks.harness.measure import peak_memory


class OnWorkers(NamedTuple):
    outcome: Any
    seconds: float
    """Of the work alone, without the counting."""
    sent: int
    """Bytes, from all workers to each other and to the client."""
    tasks: int
    peak: int
    """Of the fullest worker."""
    restarts: int
    pauses: int
    client_seconds: float
    """The processor time of the client and the scheduler."""


@contextlib.contextmanager
def cluster(workers: int, memory: str) -> Iterator[Any]:
    import distributed

    how = {"threads_per_worker": 1, "memory_limit": memory, "dashboard_address": None}
    how["silence_logs"] = logging.CRITICAL  # workers complain when so many are closed at once
    with (
        distributed.LocalCluster(n_workers=workers, **how) as local,
        distributed.Client(local) as client,
    ):
        client.run(_import)
        yield client


def _import() -> None:
    import daskpca  # noqa: F401


def _counters(dask_worker: Any) -> tuple[int, int, int, int]:
    sent, tasks = dask_worker.transfer_outgoing_bytes_total, dask_worker.state.executed_count
    return psutil.Process().pid, sent, tasks, peak_memory()


def _pauses(client: Any) -> int:
    events = (event for own in client.get_events().values() for _, event in own)
    return sum(isinstance(event, dict) and event.get("status") == "paused" for event in events)


def on_workers(workers: int, memory: str, prepare: Callable, *arguments: Any) -> OnWorkers:
    """``prepare(*arguments)`` returns the work. Starting the cluster is not timed."""
    with cluster(workers, memory) as client:
        work, before = prepare(*arguments), client.run(_counters)
        start, used = time.perf_counter(), time.process_time()
        outcome = work()
        seconds, used = time.perf_counter() - start, time.process_time() - used
        after, pauses = client.run(_counters), _pauses(client)
    pids, sent, tasks, peaks = zip(*after.values(), strict=True)
    old_pids, old_sent, old_tasks, _ = zip(*before.values(), strict=True)
    sums = sum(sent) - sum(old_sent), sum(tasks) - sum(old_tasks)
    return OnWorkers(outcome, seconds, *sums, max(peaks), len({*old_pids} - {*pids}), pauses, used)
