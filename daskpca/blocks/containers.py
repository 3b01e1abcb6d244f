"""Dask's side of the containers that users bring."""

import math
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
from dask.delayed import Delayed

from daskpca.arrays import Array
from daskpca.blocks.runtime import Machine
from daskpca.errors import InputChangedError

_CHUNK_BYTES = 64 * 2**20


def frame_values(frame: Any, dtype: np.dtype) -> da.Array:
    return frame.astype(dtype).to_dask_array().astype(dtype)


def frame_with_index(frame: Any) -> tuple[da.Array, list]:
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


def with_lengths(array: da.Array) -> da.Array:
    """This reads the array if the lengths of its chunks are unknown."""
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def map_partitions(frame: Any, method: Callable[[Any, Any], Any], model: Any) -> Any:
    """``method(model, partition)`` for each partition, with the model sent only once."""
    from dask.dataframe.utils import make_meta  # needs pyarrow, which the frame proves is there

    meta, shared = method(model, make_meta(frame)), Machine.detect().share(model)
    # Dask moves this argument to another key, which only an alias survives when tasks are fused.
    key = f"{shared.key}-alias"
    alias = Delayed(key, {**shared.dask, key: shared.key})
    return frame.map_partitions(_swapped, method, alias, meta=meta)


def _swapped(partition: Any, method: Callable[[Any, Any], Any], model: Any) -> Any:
    return method(model, partition)


def regular(array: da.Array) -> da.Array:
    """With chunks of one size along each axis, but for a smaller last one."""
    uneven = {
        axis: max(sizes)
        for axis, sizes in enumerate(array.chunks)
        if len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0] or (0 in sizes and any(sizes))
    }
    return array.rechunk(uneven) if uneven else array


def for_expansion(scores: da.Array, width: int) -> da.Array:
    """Scores in chunks that stay a sensible size once each row has ``width`` values."""
    if scores.ndim == 1 or math.isnan(scores.size):
        return scores
    rows = max(1, _CHUNK_BYTES // (width * scores.dtype.itemsize))
    if math.prod(scores.chunksize[:-1]) <= 2 * rows:
        return scores
    chunks = {}
    for axis in reversed(range(scores.ndim - 1)):
        chunks[axis] = max(1, min(scores.chunksize[axis], rows))
        rows //= chunks[axis]
    return scores.rechunk(chunks)


def lazy_array(
    value: Delayed, finish: Callable[[Any], np.ndarray], shape: tuple[int, ...]
) -> da.Array:
    return da.from_delayed(dask.delayed(finish)(value), shape, np.float64)


def mean_of_present(values: Array, machine: Machine, progress: bool | None) -> float:
    mean = da.nanmean(da.asarray(values), dtype=np.float64)
    return float(machine.compute([mean], "averaging", progress)[0])
