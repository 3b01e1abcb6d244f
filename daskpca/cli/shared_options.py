"""What the commands that read data share: how it is opened, and where the work runs."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask

from daskpca.api.gpu import moved
from daskpca.cli.places import check_apart
from daskpca.credentials import StorageOptions
from daskpca.inputs.files import Opening, open_sources
from daskpca.inputs.files.location import Location, locate
from daskpca.inputs.files.selection import Selection
from daskpca.inputs.storage.decoding import OutOfRange
from daskpca.store.outputs import Output
from daskpca.thresholds import thresholds


@dataclasses.dataclass(frozen=True)
class Setting:
    """Each field is the option of that name."""

    sel: dict
    months: list[int]
    concat_dim: str | None
    keep: list[str]
    csv_options: dict | None
    layer: str | None
    valid_range: OutOfRange | None
    overwrite: bool
    memory: str | None
    scheduler: str | None
    storage_options: StorageOptions
    gpu: bool
    as_json: bool

    def output(self, path: str, inputs: Sequence[str], only_scores: bool = False) -> Output:
        """One that may not be written is refused here, before anything is read."""
        check_apart(path, inputs, self.storage_options)
        output = Output(path, self.overwrite, self.storage_options)
        output.check(only_scores)
        return output

    def checkpoint(self, path: str | None, others: Sequence[str]) -> Location | None:
        if path is None:
            return None
        check_apart(path, others, self.storage_options, "checkpoint")
        return locate(path, self.storage_options)

    def open(
        self,
        sources: Sequence[str],
        variables: Sequence[Hashable],
        sample_dims: Sequence[Hashable],
        allow_nameless: bool = False,
        may_lack: bool = False,
    ) -> Any:
        shared = {name: getattr(self, name) for name in Opening._fields[2:-1]}
        how = Opening(variables, sample_dims, may_lack=may_lack, **shared)
        data = open_sources(sources, how, allow_nameless, Selection(self.sel, self.months))
        return moved(data, to_workers=self.scheduler is not None) if self.gpu else data

    @contextmanager
    def running(self) -> Iterator[None]:
        limit = {"daskpca.memory": self.memory} if self.memory else {}
        with _cluster(self.scheduler), dask.config.set(limit):
            yield


def with_setting(command: Callable) -> Callable:
    """The command, which gets the options that all share as one ``setting``."""
    names = [field.name for field in dataclasses.fields(Setting)]

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        setting = Setting(*map(given.pop, names))
        command(setting=setting, **given)

    return wrapper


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
