"""Dask's side of the containers that users bring."""

import math
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from daskpca.arrays import Array
from daskpca.blocks.runtime import Machine

_CHUNK_BYTES = 64 * 2**20
_ZARR_READ_BYTES = 8 * 2**20


def zarr_values(array: Any) -> da.Array:
    """In whole stored chunks, several at a time if they are small: each read has its overhead."""
    chunks, limit = list(array.chunks), _ZARR_READ_BYTES // array.dtype.itemsize
    if chunks:
        chunks[0] *= max(1, min(limit // math.prod(chunks), 64))
    return da.from_zarr(array, chunks=tuple(chunks))


def frame_values(frame: Any, dtype: np.dtype) -> da.Array:
    return frame.astype(dtype).to_dask_array().astype(dtype)


def frame_with_index(frame: Any) -> tuple[da.Array, list]:
    """The values with known lengths, and the index of each partition. This reads the frame."""
    parts = frame.to_delayed()  # fixes the partitions, which the optimiser may otherwise regroup
    indexes = Machine.detect().compute([part.index for part in parts], "counting rows", None)
    dtype, width = np.result_type(*frame.dtypes), len(frame.columns)
    blocks = [
        da.from_delayed(part.to_numpy(dtype), (len(index), width), dtype)
        for part, index in zip(parts, indexes, strict=True)
    ]
    return da.concatenate(blocks), indexes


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
