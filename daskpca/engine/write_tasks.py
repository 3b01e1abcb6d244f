"""Computes lazy results on their way to a destination, on any scheduler.

Where a format allows many writers, each chunk is written by the task that computed it. A single
file has one writer, to which the chunks come a few at a time.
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
"""A part of a table: a function that gives its batches, any number of times."""

_BYTES_AT_ONCE = 16 * 2**20


def stream_to(
    sources: Sequence[da.Array], targets: Sequence[Any], *, progress: bool | None
) -> None:
    """Write lazy arrays into targets that take slices, in one computation."""
    stored = da.store(list(map(_on_host, sources)), list(targets), lock=False, compute=False)
    Machine.detect().compute([stored] if len(sources) == 1 else list(stored), "writing", progress)


def write_chunks(
    array: da.Array, writers: Sequence[Callable[[np.ndarray], T]], progress: bool | None
) -> list[T]:
    """Give each chunk, in C order, to its own writer inside a task, and return their results."""
    pairs = zip(writers, _on_host(array).to_delayed().flat, strict=True)
    tasks = [dask.delayed(writer, pure=False)(chunk) for writer, chunk in pairs]
    return Machine.detect().compute(tasks, "writing", progress)


def write_parts(
    parts: Sequence[Part], write: Callable[[int, Iterator], T], progress: bool | None
) -> list[T]:
    """Call ``write(number, batches)`` for each part inside a task, and return the results."""
    machine = Machine.detect()
    shared = machine.share((parts, write))  # the parts may all hold one large model
    tasks = [dask.delayed(_write_part, pure=False)(shared, number) for number in range(len(parts))]
    return machine.compute(tasks, "writing", progress)


def computed_chunks(
    arrays: Sequence[da.Array], progress: bool | None
) -> Iterator[tuple[int, Region, Array]]:
    """Yield the array's number, the region and the values of each chunk, in this process.

    The chunks of an array come in C order. Several arrays advance side by side, because they may
    be made from the same input.
    """
    machine = Machine.detect()
    todo = []
    for number, array in enumerate(map(_on_host, arrays)):
        regions = da.core.slices_from_chunks(array.chunks)
        for i, (region, value) in enumerate(zip(regions, array.to_delayed().flat, strict=True)):
            share_done = i / len(regions)
            todo.append((share_done, number, region, value))
    todo.sort(key=lambda chunk: chunk[:2])
    largest = max((math.prod(a.chunksize) * a.dtype.itemsize for a in arrays), default=1)
    for group in in_groups(todo, max(machine.threads, _BYTES_AT_ONCE // max(largest, 1))):
        computed = machine.compute([value for *_, value in group], "writing", progress)
        for (_, number, region, _), values in zip(group, computed, strict=True):
            yield number, region, values


def _write_part(shared: tuple[Sequence[Part], Callable[[int, Iterator], T]], number: int) -> T:
    parts, write = shared
    return write(number, parts[number]())


def _on_host(array: da.Array) -> da.Array:
    return array.map_blocks(to_host, meta=np.empty(0, array.dtype))
