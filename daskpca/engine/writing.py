"""Computes lazy results on their way to a destination."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import dask.array as da
import numpy as np

from daskpca.engine.collections import in_batches
from daskpca.engine.machine import Machine
from daskpca.numerics.arrays import Array, to_host

_BATCH_BYTES = 16 * 2**20

Region = tuple[slice, ...]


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
