"""The connection to a Dask cluster: what it has, how it fails, and how work on it is stopped."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import dask
import distributed
from dask.typing import Key
from distributed import Client, Future

from daskpca.engine import dask_internals, resources
from daskpca.errors import LostDataError
from daskpca.thresholds import thresholds


@contextlib.contextmanager
def connected(client: Client) -> Iterator[None]:
    """Explain Dask's cancellations, and refuse a reconnecting client, whose calls would block."""
    gone = ConnectionError(
        "The connection to the Dask scheduler was lost, and the work with it. Check that the "
        "scheduler runs, connect again and start over."
    )
    if client.status != "running":
        raise gone
    try:
        yield
    except (CancelledError, OSError) as error:
        lost = dask_internals.cancellation(error)
        if client.status != "running" or lost == "scheduler":
            raise gone from error
        if lost == "data":
            raise LostDataError from error
        raise


def workers(client: Client) -> dict[str, dict[str, Any]]:
    """Return what the scheduler knows of each worker that is not closing, by its address."""
    with connected(client):
        known = client.scheduler_info(n_workers=-1)["workers"]
    return {
        address: worker
        for address, worker in sorted(known.items())
        if not worker["status"].startswith("clos")
    }


@contextlib.contextmanager
def one_worker(client: Client) -> Iterator[None]:
    """Wait for a worker, and keep one throughout the block.

    An adaptive cluster grows only for a task, and stays so only while the task's future is held.
    """
    with connected(client):
        task = None if client.nthreads() else client.submit(int, pure=False)
        if task:
            task.result()
    yield


def holds_futures(arrays: list) -> bool:
    """Whether any of these Dask arrays has data that lies on the workers."""
    return bool(distributed.futures_of(arrays))


def scratch_room(client: Client) -> float:
    """Return the bytes that the workers can keep on disk. Those of one host share a disk."""
    with connected(client):
        rooms = client.run(_own_scratch_room, on_error="ignore")
    hosts = {distributed.comm.get_address_host(address): room for address, room in rooms.items()}
    return min(hosts.values(), default=0) * len(hosts)


def _own_scratch_room(dask_worker: distributed.Worker) -> float:
    """Return the bytes that one worker can keep on disk: none, if it was told not to spill."""
    if not dask.config.get("distributed.worker.memory.target"):
        return 0
    return resources.scratch_room(Path(dask_internals.spill_folder(dask_worker)))


def this_worker() -> distributed.Worker | None:
    """Return the worker that runs the calling task, or None."""
    try:
        return distributed.get_worker()
    except ValueError:
        return None


def stepping_aside() -> contextlib.AbstractContextManager:
    """Let a fit inside a task give up its thread, which its own tasks may be waiting for."""
    return distributed.worker_client() if this_worker() else contextlib.nullcontext()


def stop(client: Client, futures: list[Future], span: str) -> list[Key]:
    """Cancel tasks and wait for their end, since they could otherwise write after a clean-up.

    Return the keys of the tasks whose errors made any of the futures fail.
    """
    deadline = time.monotonic() + thresholds.patience_seconds

    def in_time(run: Callable, *arguments: Any, **options: Any) -> Any:
        return run(*arguments, **options, callback_timeout=max(deadline - time.monotonic(), 1))

    failed = [future.key for future in futures if future.status == "error"]
    culprits = in_time(client.run_on_scheduler, dask_internals.blame, failed) if failed else []
    client.cancel(futures)
    # The scheduler takes a client's messages in order, so this arrives after the cancellation.
    marker = client.submit(int, pure=False)
    try:
        in_time(client.run_on_scheduler, _until_known, marker.key)
    finally:
        marker.release()
    with contextlib.suppress(TimeoutError):
        in_time(client.run, _until_idle, span, on_error="ignore")
    return culprits


async def _until_known(key: Key, dask_scheduler: distributed.Scheduler) -> None:
    await _until(lambda: dask_internals.is_known(key, dask_scheduler))


async def _until_idle(span: str, dask_worker: distributed.Worker) -> None:
    await _until(lambda: dask_internals.is_idle(span, dask_worker))


async def _until(condition: Callable[[], bool]) -> None:
    """Wait until a condition holds, or ``patience_seconds`` have passed."""
    deadline = time.monotonic() + thresholds.patience_seconds
    while time.monotonic() < deadline:
        await asyncio.sleep(0.05)
        if condition():
            return
