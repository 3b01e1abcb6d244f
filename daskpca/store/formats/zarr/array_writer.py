"""The one writer of Zarr arrays, whatever the place. Lazy arrays are streamed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import dask.array as da
import numcodecs
import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.codecs import ZstdCodec

from daskpca.engine import write_tasks
from daskpca.store.commit.drafts import Draft, in_threads
from daskpca.store.groups import PlainArray
from daskpca.store.places import Place

ZarrFormat = Literal[2, 3]

# Smaller chunks make too many files. Larger ones are slow to read in part, and codecs have limits.
_SMALL_CHUNK_BYTES = 4 * 2**20
_LARGE_CHUNK_BYTES = 128 * 2**20


def create(store: Store, path: str, array: PlainArray, zarr_format: ZarrFormat) -> zarr.Array:
    """Create an array without values. Each of its chunks will end in a checksum of its content."""
    dtype = array.values.dtype
    options: dict[str, Any]
    if zarr_format == 3:
        options = {
            "compressors": ZstdCodec(level=1, checksum=True),
            "dimension_names": array.dims,
            "attributes": array.attrs,
        }
    else:
        options = {
            "compressors": numcodecs.Zstd(level=1, checksum=True),
            "attributes": array.attrs | {"_ARRAY_DIMENSIONS": list(array.dims)},
        }
    return zarr.create_array(
        store,
        name=path,
        shape=array.values.shape,
        dtype=str if dtype.kind == "T" else dtype.newbyteorder("="),
        chunks=_chunk_shape(array.values),
        fill_value=np.nan if dtype.kind == "f" else None,
        zarr_format=zarr_format,
        **options,
    )


def writable(place: Place, path: str, metadata: Any) -> zarr.Array:
    """Return an array with this metadata that writes its chunks at this path.

    The metadata that is stored there, if any, is neither read nor changed.
    """
    config: Any = {"write_empty_chunks": True}  # so that a missing chunk always means damage
    return zarr.Array(zarr.AsyncArray(metadata, place.zarr_path() / path, config))


class Fill(NamedTuple):
    """Values to write into an array, which reach its end along every axis."""

    array: zarr.Array
    values: np.ndarray | da.Array

    @property
    def corner(self) -> list[int]:
        """The index in the array at which the values start: all 0, unless they are appended."""
        return [n - own for n, own in zip(self.array.shape, self.values.shape, strict=True)]

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The chunk sizes that align the values with the array's, so no two tasks share a chunk."""
        sizes = []
        for start, step, end in zip(self.corner, self.array.chunks, self.array.shape, strict=True):
            edges = [start, *range(start - start % step + step, end, step), end]
            sizes.append(tuple(np.diff(edges).tolist()))
        return tuple(sizes)


def write(draft: Draft, fills: Sequence[Fill], progress: bool | None) -> None:
    """Write the chunks. The workers write the lazy ones, where they can reach the place."""
    loaded_chunks = []
    sources = []
    targets = []
    for fill in fills:
        if not fill.values.size:
            continue
        target = _Target(fill.array, fill.corner, draft)
        if isinstance(fill.values, da.Array):
            sources.append(fill.values.rechunk(fill.chunks, method="tasks"))
            targets.append(target)
        else:
            for region in da.core.slices_from_chunks(fill.chunks):
                loaded_chunks.append((target, region, fill.values[region]))
    in_threads(_write_chunk, loaded_chunks)
    if not sources:
        return
    if draft.place.is_shared:
        write_tasks.stream_to(sources, targets, progress=progress)
    else:
        for number, region, values in write_tasks.computed_chunks(sources, progress):
            targets[number][region] = values


@dataclass(frozen=True)
class _Target:
    """The part of an array from a corner on, which takes values only while its draft is held."""

    array: zarr.Array
    corner: list[int]
    draft: Draft

    def __setitem__(self, region: write_tasks.Region, values: np.ndarray) -> None:
        self.draft.require_held()
        moved = tuple(
            slice(axis_slice.start + offset, axis_slice.stop + offset)
            for axis_slice, offset in zip(region, self.corner, strict=True)
        )
        self.array[moved] = values


def _write_chunk(chunk: tuple[_Target, write_tasks.Region, np.ndarray]) -> None:
    target, region, values = chunk
    target[region] = values


def _chunk_shape(values: np.ndarray | da.Array) -> tuple[int, ...]:
    """Return a chunk shape of a sensible size, made of whole chunks of a lazy array if possible."""
    smallest = values.chunksize if isinstance(values, da.Array) else (1,) * values.ndim
    chunk = [max(1, int(n)) for n in smallest]

    def size() -> int:
        return math.prod(chunk) * values.dtype.itemsize

    # Join chunks that are too small, starting with the last axis.
    for axis in reversed(range(values.ndim)):
        merged = chunk[axis] * max(1, _SMALL_CHUNK_BYTES // size())
        chunk[axis] = max(1, min(merged, int(values.shape[axis])))
    # Split chunks that are too large, starting with the first axis.
    for axis in range(values.ndim):
        pieces = math.ceil(size() / _LARGE_CHUNK_BYTES)
        chunk[axis] = math.ceil(chunk[axis] / pieces)
    return tuple(chunk)
