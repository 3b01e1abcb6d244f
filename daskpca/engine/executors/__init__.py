"""The two places where work runs: this machine's threads, and the workers of a Dask cluster."""

import sys
from pathlib import Path

from daskpca.engine import resources
from daskpca.engine.executors import threads
from daskpca.engine.executors.base import Address, Call, Executor, Graph, Held, Inputs, Upstream

__all__ = [
    "Address",
    "Call",
    "Executor",
    "Graph",
    "Held",
    "Inputs",
    "Upstream",
    "count_fetched",
    "scratch_folder",
    "stop_if_cancelled",
]


def _may_be_worker() -> bool:
    """Whether this process has imported Dask's worker. Importing it only to ask would be slow."""
    return "distributed.worker" in sys.modules


def stop_if_cancelled() -> None:
    """End a task whose result is no longer wanted, which no scheduler can do from outside."""
    threads.stop_if_cancelled()
    if _may_be_worker():
        from daskpca.engine.executors import workers

        workers.stop_if_cancelled()


def count_fetched(size: int) -> None:
    """Tell the bar that a task has received so many bytes over the network."""
    threads.count_fetched(size)
    if _may_be_worker():
        from daskpca.engine.executors import workers

        workers.count_fetched(size)


def scratch_folder() -> Path:
    """Return the folder in which this process keeps data. A worker uses its own."""
    if _may_be_worker():
        from daskpca.engine.executors import workers

        return workers.scratch_folder() or resources.scratch_folder()
    return resources.scratch_folder()
