"""Small operations on Dask arrays."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from daskpca.engine.machine import Machine
from daskpca.engine.sources.base import even_chunks
from daskpca.errors import require_memory
from daskpca.numerics.arrays import Array, namespace, to_device_of

_CHUNK_BYTES = 64 * 2**20


def with_lengths(array: da.Array) -> da.Array:
    """Return the array with known chunk lengths. If they were unknown, this computes it."""
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def regular(array: da.Array) -> da.Array:
    """Return the array with chunks of one size along each axis, but for a smaller last one."""
    uneven = {axis: max(sizes) for axis, sizes in enumerate(array.chunks) if _is_uneven(sizes)}
    # Left to choose a method, Dask would spend half a second on importing ``distributed``.
    return array.rechunk(uneven, method="tasks") if uneven else array


def _is_uneven(sizes: tuple[int, ...]) -> bool:
    has_empty_chunk = 0 in sizes and any(sizes)
    return len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0] or has_empty_chunk


def for_expansion(scores: da.Array, width: int) -> da.Array:
    """Return scores in chunks that stay a sensible size once each row has ``width`` values."""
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


def windows(array: da.Array, axis: int, offsets: np.ndarray, count: int) -> da.Array:
    """Return, for each of the first ``count`` places along an axis, the values at these offsets.

    The offsets lie along a new axis that follows ``axis``. Each chunk gets fewer places, so that it
    stays as large as it was.
    """
    window = array.shape[axis] - count + 1
    views = da.lib.stride_tricks.sliding_window_view(array, window, axis, automatic_rechunk=False)
    most = max(1, int(array.chunksize[axis]) // len(offsets))
    lengths = tuple(size for chunk in views.chunks[axis] for size in even_chunks(chunk, most))
    views = views.rechunk({axis: lengths}, method="tasks")
    taken = views.map_blocks(
        _at, offsets.tolist(), chunks=(*views.chunks[:-1], len(offsets)), dtype=array.dtype
    )
    return da.moveaxis(taken, -1, axis + 1)


def _at(views: Array, offsets: list[int]) -> Array:
    return views[..., offsets]


def lazy_array(
    value: Delayed, finish: Callable[[Any], np.ndarray], shape: tuple[int, ...]
) -> da.Array:
    """Return ``finish(value)`` as a Dask array of float64 with this shape."""
    return da.from_delayed(dask.delayed(finish)(value), shape, np.float64)


def mean_of_present(values: Array, machine: Machine, progress: bool | None) -> float:
    """Compute the mean of the values that are not NaN."""
    if not isinstance(values, da.Array):
        return float(namespace(values).nanmean(values, dtype=np.float64))
    mean = da.nanmean(da.asarray(values), dtype=np.float64)
    return float(machine.compute([mean], "averaging", progress)[0])


def in_groups(items: Sequence, size: int) -> Iterator[Sequence]:
    """Yield the items in groups of ``size``, of which the last may be smaller."""
    return (items[start : start + size] for start in range(0, len(items), size))


def with_columns(array: Array, columns: np.ndarray) -> Array:
    """Return the array with more values along its last axis. A lazy array stays lazy."""
    if not isinstance(array, da.Array):
        return namespace(array).concatenate([array, to_device_of(array, columns, array.dtype)], -1)
    more = da.from_array(columns, (*array.chunks[:-1], -1))
    return da.map_blocks(
        with_columns,
        array.rechunk({-1: -1}),
        more,
        chunks=(*array.chunks[:-1], array.shape[-1] + columns.shape[-1]),
        meta=da.utils.meta_from_array(array),
    )


def require_room(size: float, machine: Machine) -> None:
    """Refuse a result of this many bytes if it does not fit in this process's memory."""
    advice = "Pass the input as a Dask array, to get a lazy result."
    require_memory("The result", size, machine.client_memory, advice)


def loaded(arrays: Sequence[Array], machine: Machine) -> list[Array]:
    """Compute lazy results whose input was not lazy. Arrays in memory are returned as they are."""
    if not isinstance(arrays[0], da.Array):
        return list(arrays)
    require_room(sum(array.nbytes for array in arrays), machine)
    if machine.client is None and all(array.npartitions == 1 for array in arrays):
        return list(dask.compute(*arrays, scheduler=dask.get))
    return machine.compute(list(arrays), "projecting", progress=False)
