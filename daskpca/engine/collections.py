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
from daskpca.numerics.arrays import Array, namespace, to_device_of, to_host

_CHUNK_BYTES, _BATCH_BYTES = 64 * 2**20, 16 * 2**20

Region = tuple[slice, ...]


def with_lengths(array: da.Array) -> da.Array:
    """This reads the array if the lengths of its chunks are unknown."""
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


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


def windows(array: da.Array, axis: int, offsets: np.ndarray, count: int) -> da.Array:
    """For the first ``count`` places along an axis, the values at these offsets, on the next axis.

    Chunks get fewer places, so that they stay as large as they were.
    """
    span = array.shape[axis] - count + 1
    views = da.lib.stride_tricks.sliding_window_view(array, span, axis, automatic_rechunk=False)
    most = max(1, int(array.chunksize[axis]) // len(offsets))
    cut = tuple(size for chunk in views.chunks[axis] for size in even_chunks(chunk, most))
    views = views.rechunk({axis: cut}, method="tasks")
    taken = views.map_blocks(
        _at, offsets.tolist(), chunks=(*views.chunks[:-1], len(offsets)), dtype=array.dtype
    )
    return da.moveaxis(taken, -1, axis + 1)


def _at(views: Array, offsets: list[int]) -> Array:
    return views[..., offsets]


def lazy_array(
    value: Delayed, finish: Callable[[Any], np.ndarray], shape: tuple[int, ...]
) -> da.Array:
    return da.from_delayed(dask.delayed(finish)(value), shape, np.float64)


def mean_of_present(values: Array, machine: Machine, progress: bool | None) -> float:
    if not isinstance(values, da.Array):
        return float(namespace(values).nanmean(values, dtype=np.float64))
    mean = da.nanmean(da.asarray(values), dtype=np.float64)
    return float(machine.compute([mean], "averaging", progress)[0])


def stream_to(
    sources: Sequence[da.Array], targets: Sequence[Any], *, progress: bool | None
) -> None:
    """Write lazy arrays into arrays on disk, in one computation."""
    stored = da.store(list(map(_on_host, sources)), list(targets), lock=False, compute=False)
    Machine.detect().compute([stored] if len(sources) == 1 else list(stored), "writing", progress)


def _on_host(array: da.Array) -> da.Array:
    return array.map_blocks(to_host, meta=np.empty(0, array.dtype))


def blocks(
    arrays: Sequence[da.Array], progress: bool | None
) -> Iterator[tuple[int, Region, Array]]:
    """Each array's number, a region of it and its values, for a writer that is in this process.

    The blocks of an array come in C order. Those of several come side by side, because they may
    be made of the same chunks.
    """
    machine, todo = Machine.detect(), []
    for number, array in enumerate(map(_on_host, arrays)):
        regions = da.core.slices_from_chunks(array.chunks)
        for place, (region, value) in enumerate(zip(regions, array.to_delayed().flat, strict=True)):
            todo.append((place / len(regions), number, region, value))
    todo.sort(key=lambda block: block[:2])
    largest = max((math.prod(a.chunksize) * a.dtype.itemsize for a in arrays), default=1)
    for batch in in_batches(todo, max(machine.threads, _BATCH_BYTES // max(largest, 1))):
        values = machine.compute([block[-1] for block in batch], "writing", progress)
        yield from ((*block[1:3], own) for block, own in zip(batch, values, strict=True))


def in_batches(items: Sequence, size: int) -> Iterator[Sequence]:
    return (items[start : start + size] for start in range(0, len(items), size))


def with_columns(array: Array, columns: np.ndarray) -> Array:
    """With more values along its last axis, lazy if it is."""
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
    advice = "Pass the input as a Dask array, to get a lazy result."
    require_memory("The result", size, machine.client_memory, advice)


def loaded(arrays: Sequence[Array], machine: Machine) -> list[Array]:
    """The values of arrays made from input that was not lazy."""
    if not isinstance(arrays[0], da.Array):
        return list(arrays)
    require_room(sum(array.nbytes for array in arrays), machine)
    if all(array.npartitions == 1 for array in arrays):
        return list(dask.compute(*arrays, scheduler=dask.get))
    return machine.compute(list(arrays), "projecting", progress=False)
