"""Runs graphs on a Dask cluster, and leaves nothing behind there however they end."""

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
from daskpca.engine.retries import RETRIES
from daskpca.engine.watch import Watch
from daskpca.errors import LostDataError
from daskpca.thresholds import thresholds

_POLL_SECONDS = 0.25
_COUNT_SECONDS = 5
_PAUSED_SECONDS = 24 * 3600  # for a worker to have room for an operand


def workers(client: Client) -> list[dict[str, Any]]:
    with _connected(client):
        return list(client.scheduler_info(n_workers=-1)["workers"].values())


def spill_room(client: Client) -> float:
    """How many bytes the workers can spill. Those of one host are taken to share a disk."""
    with _connected(client):
        rooms = client.run(_own_spill_room, on_error="ignore")
    hosts = {distributed.comm.get_address_host(address): room for address, room in rooms.items()}
    return min(hosts.values(), default=0) * len(hosts)


def _own_spill_room(dask_worker: distributed.Worker) -> float:
    spills = dask.config.get("distributed.worker.memory.target")
    return resources.scratch_room(Path(dask_internals.spill_folder(dask_worker))) if spills else 0


@contextlib.contextmanager
def one_worker(client: Client) -> Iterator[None]:
    """Waits for one. An adaptive cluster grows only for a task, and stays while that is held."""
    with _connected(client):
        task = None if client.nthreads() else client.submit(int, pure=False)
        if task:
            task.result()
    yield


def send(client: Client, key: str, value: Any) -> Future:
    """To one worker, from which the others fetch it.

    A broadcast would be undone by Dask's memory manager, and never ends if a worker dies in it.
    """
    with _connected(client), one_worker(client):
        try:
            return client.scatter({key: value}, timeout=_PAUSED_SECONDS)[key]
        except OSError as error:
            raise LostDataError from error


def holds_futures(arrays: list) -> bool:
    return bool(distributed.futures_of(arrays))


def release(persisted: list) -> None:
    for future in distributed.futures_of(persisted):
        future.release()


def compute(client: Client, collections: list, watch: Watch, retry: bool) -> list:
    with _connected(client), _stepping_aside(), distributed.span(f"daskpca {watch.label}") as span:
        futures: list[Future] = []
        try:
            futures += client.compute(collections, retries=RETRIES if retry else 0)
            if watch.shown:
                _follow(client, futures, span, watch)
            return client.gather(futures)
        except BaseException:
            if client.status == "running":
                with contextlib.suppress(OSError):  # the first error says more
                    watch.suspects = _stop(client, futures, span)
            raise
        finally:
            for future in futures:
                future.release()


def _stepping_aside() -> contextlib.AbstractContextManager:
    """A fit inside a task gives up its thread, which its own tasks may be waiting for."""
    return distributed.worker_client() if _this_worker() else contextlib.nullcontext()


def _this_worker() -> distributed.Worker | None:
    try:
        return distributed.get_worker()
    except ValueError:
        return None


@contextlib.contextmanager
def _connected(client: Client) -> Iterator[None]:
    """Explains Dask's cancellations. Refuses a reconnecting client, whose calls would block."""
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


def _follow(client: Client, futures: list[Future], span: str, watch: Watch) -> None:
    """Move the bar until all is done, or something has failed."""
    while not any(future.status in ("error", "cancelled") for future in futures):
        pending = [future for future in futures if not future.done()]
        with contextlib.suppress(OSError):  # the futures will tell of a lost scheduler
            counts = client.run_on_scheduler(
                dask_internals.count_tasks, span, callback_timeout=_COUNT_SECONDS
            )
            watch.advance(*counts)
        if not pending:
            return
        with contextlib.suppress(TimeoutError, CancelledError):
            pending[0].exception(_POLL_SECONDS)  # `distributed.wait` needs a default client


def _stop(client: Client, futures: list[Future], span: str) -> list[Key]:
    """Cancel, and wait: a task that ran on could write after the clean-up. Gives the culprits."""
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
    deadline = time.monotonic() + thresholds.patience_seconds
    while time.monotonic() < deadline:
        await asyncio.sleep(0.05)
        if condition():
            return


def stop_if_cancelled() -> None:
    if (worker := _this_worker()) and dask_internals.is_cancelled(worker):
        raise distributed.Reschedule  # not an error, since the task may be wanted again by now
