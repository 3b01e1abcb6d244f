"""Small operations on Dask arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from daskpca.engine.machine import Machine
from daskpca.errors import require_memory
from daskpca.numerics.arrays import Array, to_host

_CHUNK_BYTES = 64 * 2**20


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


def lazy_array(
    value: Delayed, finish: Callable[[Any], np.ndarray], shape: tuple[int, ...]
) -> da.Array:
    return da.from_delayed(dask.delayed(finish)(value), shape, np.float64)


def mean_of_present(values: Array, machine: Machine, progress: bool | None) -> float:
    mean = da.nanmean(da.asarray(values), dtype=np.float64)
    return float(machine.compute([mean], "averaging", progress)[0])


def stream_to(
    sources: Sequence[da.Array], targets: Sequence[Any], *, progress: bool | None
) -> None:
    """Write lazy arrays into arrays on disk, in one computation."""
    on_host = [source.map_blocks(to_host, meta=np.empty(0, source.dtype)) for source in sources]
    stored = da.store(on_host, list(targets), lock=False, compute=False)
    Machine.detect().compute([stored] if len(sources) == 1 else list(stored), "writing", progress)


def loaded(arrays: Sequence[da.Array], machine: Machine) -> list[Array]:
    """The values of arrays made from input that was not lazy."""
    advice = "Pass the input as a Dask array, to get a lazy result."
    require_memory("The result", sum(a.nbytes for a in arrays), machine.client_memory, advice)
    if all(array.npartitions == 1 for array in arrays):
        return list(dask.compute(*arrays, scheduler=dask.get))
    return machine.compute(list(arrays), "projecting", progress=False)
