"""Where a job computes: on this machine or on a cluster, within how much memory, and on a GPU."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask

from daskpca.api.gpu import moved
from daskpca.thresholds import thresholds


@dataclass(frozen=True)
class Resources:
    """Where a job computes. By default, wherever Dask would.

    Parameters
    ----------
    memory : str, optional
        The most memory to use, such as "4GB".
    scheduler : str, optional
        The address of a Dask cluster. Its workers must see the sources.
    gpu : bool
        Compute on CUDA GPUs.
    """

    memory: str | None = None
    scheduler: str | None = None
    gpu: bool = False


DEFAULT = Resources()


def on_device(data: Any, resources: Resources) -> Any:
    """Return the data, with its chunks bound for a GPU if one is asked for."""
    if not resources.gpu:
        return data
    return moved(data, to_workers=resources.scheduler is not None)


@contextmanager
def running_on(resources: Resources) -> Iterator[None]:
    """Make Dask compute with these resources inside the block."""
    limit = {"daskpca.memory": resources.memory} if resources.memory else {}
    with _cluster(resources.scheduler), dask.config.set(limit):
        yield


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    """While this is open, Dask computes on the cluster at the address, if there is one."""
    if address is None:
        yield
        return
    import distributed  # slow to import

    # After Ctrl-C or a lost scheduler, these log tracebacks of distributed's own control flow.
    for name in ("asyncio", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        # One that failed to connect would otherwise stay Dask's default until it is collected.
        client = distributed.Client(
            address, timeout=thresholds.connect_seconds, set_as_default=False
        )
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"Cannot reach the Dask scheduler at {address}: {error}. Check the address and that "
            "`dask scheduler` runs there, or leave out --scheduler to use this machine."
        ) from error
    except TypeError as error:  # how distributed reports a tls:// address without a certificate
        raise ConnectionError(
            f"Cannot connect to {address} without a certificate. Set Dask's options "
            "distributed.comm.tls.ca-file, client.cert and client.key, as docs/deployment.md shows."
        ) from error
    with client, client.as_current():
        yield
