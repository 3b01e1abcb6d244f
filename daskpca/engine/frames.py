"""Dask DataFrames: their partitions mapped by a model, or taken as arrays with their index."""

import shutil
import tempfile
import uuid
import weakref
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np

from daskpca.engine.dask_internals import aliased
from daskpca.engine.machine import Machine
from daskpca.errors import InputChangedError


def map_partitions(frame: Any, function: Callable[[Any], Any]) -> Any:
    """The function of each partition. It may hold a large model, and is sent only once."""
    from dask.dataframe.utils import make_meta  # needs pyarrow, which the frame proves is there

    meta, shared = function(make_meta(frame)), Machine.detect().share(function)
    return frame.map_partitions(_applied, aliased(shared), meta=meta)


def _applied(partition: Any, function: Callable[[Any], Any]) -> Any:
    return function(partition)


def values_and_indexes(frame: Any) -> tuple[da.Array, list]:
    """The values with known lengths, and the index of each partition, from one computation.

    A join or a shuffle orders its rows anew each time. So the values are set aside as they are
    computed: by the workers of a cluster, and otherwise in memory or in temporary files.
    """
    machine, dtype = Machine.detect(), np.result_type(*frame.dtypes)
    parts = frame.to_delayed()  # fixes the partitions, which the optimiser may otherwise regroup
    if machine.client:
        parts = machine.client.persist(parts)
        indexes = machine.compute([part.index for part in parts], "counting rows", None)
        blocks = [
            dask.delayed(_values_if)(*pair)
            for pair in zip(parts, map(_digest, indexes), strict=True)
        ]
    else:
        folder = _Folder(dir=dask.config.get("temporary_directory", None), prefix="daskpca-")
        room = machine.memory / 8 / len(parts)
        aside = [dask.delayed(_set_aside)(part, folder.name, room) for part in parts]
        indexes, kept = map(list, zip(*machine.compute(aside, "counting rows", None), strict=True))
        blocks = [
            dask.delayed(folder.take_back, pure=False)(dask.delayed(one, traverse=False))
            for one in kept
        ]
    shapes = [(len(index), len(frame.columns)) for index in indexes]
    return da.concatenate(list(map(da.from_delayed, blocks, shapes, [dtype] * len(shapes)))), list(
        indexes
    )


def _digest(index: Any) -> int:
    return zlib.crc32(repr(index.tolist()).encode())


def _values_if(partition: Any, digest: int) -> np.ndarray:
    """A partition that was lost with its worker may have been made again in another order."""
    if _digest(partition.index) != digest:
        raise InputChangedError
    return partition.to_numpy()


def _set_aside(partition: Any, folder: str, room: float) -> tuple[Any, Any]:
    values = partition.to_numpy()
    if values.nbytes <= room:
        return partition.index, values
    np.save(path := Path(folder, f"{uuid.uuid4().hex}.npy"), values)
    return partition.index, path


class _Folder:
    """A private temporary folder that lasts as long as a graph refers to it."""

    def __init__(self, **options: Any) -> None:
        self.name = tempfile.mkdtemp(**options)
        weakref.finalize(self, shutil.rmtree, self.name, ignore_errors=True)

    def take_back(self, kept: np.ndarray | Path) -> np.ndarray:
        return np.load(kept) if isinstance(kept, Path) else kept
