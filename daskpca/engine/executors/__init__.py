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


def stop_if_cancelled() -> None:
    """End a task whose result is no longer wanted, which no scheduler can do from outside."""
    threads.stop_if_cancelled()
    # Importing distributed is slow, and a process that has not imported it is no worker.
    if "distributed.worker" in sys.modules:
        from daskpca.engine.executors import workers

        workers.stop_if_cancelled()


def count_fetched(size: int) -> None:
    """Tell the bar that a task has received so many bytes over the network."""
    threads.count_fetched(size)
    if "distributed.worker" in sys.modules:
        from daskpca.engine.executors import workers

        workers.count_fetched(size)


def scratch_folder() -> Path:
    """Where this process keeps data on disk. A worker uses its own folder."""
    if "distributed.worker" in sys.modules:
        from daskpca.engine.executors import workers

        return workers.scratch_folder() or resources.scratch_folder()
    return resources.scratch_folder()
