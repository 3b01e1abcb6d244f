"""Computes lazy results on their way to a destination, on any scheduler.

Where a format lets many write at once, each block is written by the task that computed it. One
file has one writer, to which the blocks come a few at a time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np

from daskpca.engine.dask_arrays import in_groups
from daskpca.engine.machine import Machine
from daskpca.numerics.arrays import Array, to_host

T = TypeVar("T")

Region = tuple[slice, ...]
Part = Callable[[], Iterator]
"""Gives the batches of some rows, any number of times."""

_BATCH_BYTES = 16 * 2**20


def stream_to(
    sources: Sequence[da.Array], targets: Sequence[Any], *, progress: bool | None
) -> None:
    """Write lazy arrays into targets that take slices, in one computation."""
    stored = da.store(list(map(_on_host, sources)), list(targets), lock=False, compute=False)
    Machine.detect().compute([stored] if len(sources) == 1 else list(stored), "writing", progress)


def write_chunks(
    array: da.Array, writers: Sequence[Callable[[np.ndarray], T]], progress: bool | None
) -> list[T]:
    """What each writer returns when a task hands it its block. They are in C order."""
    pairs = zip(writers, _on_host(array).to_delayed().flat, strict=True)
    tasks = [dask.delayed(writer, pure=False)(block) for writer, block in pairs]
    return Machine.detect().compute(tasks, "writing", progress)


def write_parts(
    parts: Sequence[Part], write: Callable[[int, Iterator], T], progress: bool | None
) -> list[T]:
    """What `write` returns when a task hands it the number and the batches of each part."""
    machine = Machine.detect()
    shared = machine.share((parts, write))  # the parts may all hold one large model
    tasks = [dask.delayed(_write_part, pure=False)(shared, number) for number in range(len(parts))]
    return machine.compute(tasks, "writing", progress)


def computed_chunks(
    arrays: Sequence[da.Array], progress: bool | None
) -> Iterator[tuple[int, Region, Array]]:
    """Each array's number, a region of it and its values, for a writer that is in this process.

    The blocks of an array come in C order. Those of several come side by side, because they may
    be made of the same chunks.
    """
    machine = Machine.detect()
    todo = []
    for number, array in enumerate(map(_on_host, arrays)):
        regions = da.core.slices_from_chunks(array.chunks)
        for place, (region, value) in enumerate(zip(regions, array.to_delayed().flat, strict=True)):
            todo.append((place / len(regions), number, region, value))
    todo.sort(key=lambda block: block[:2])
    largest = max((math.prod(a.chunksize) * a.dtype.itemsize for a in arrays), default=1)
    for batch in in_groups(todo, max(machine.threads, _BATCH_BYTES // max(largest, 1))):
        computed = machine.compute([value for *_, value in batch], "writing", progress)
        for (_, number, region, _), values in zip(batch, computed, strict=True):
            yield number, region, values


def _write_part(shared: tuple[Sequence[Part], Callable[[int, Iterator], T]], number: int) -> T:
    parts, write = shared
    return write(number, parts[number]())


def _on_host(array: da.Array) -> da.Array:
    return array.map_blocks(to_host, meta=np.empty(0, array.dtype))
