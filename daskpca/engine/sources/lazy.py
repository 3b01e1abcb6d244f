"""Dask arrays as sources. A graph is run as it is, or bypassed if it only slices other sources."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
import zarr

from daskpca.engine import dask_internals
from daskpca.engine.sources.base import Axes, Chunks, Marked, Region, Source, StoredChunk, arrange
from daskpca.engine.sources.formats.zarr_files import ZarrSource
from daskpca.engine.sources.joined import is_scrambled, join
from daskpca.engine.sources.memory import MemorySource
from daskpca.engine.sources.origins import Origin, is_noting
from daskpca.engine.sources.places import Places
from daskpca.engine.sources.symbolic import NeedsValuesError, SourceArray
from daskpca.numerics.arrays import Array

Finder = Callable[[str, Any], Source | None]
"""A function of the name and the object that ``da.from_array`` wrapped: its source, or None."""


def known_source(name: str, wrapped: Any) -> Source | None:
    """Return the source for a wrapped ``Source`` or Zarr array. This is the default ``Finder``."""
    if isinstance(wrapped, zarr.Array) and name.startswith("from-zarr-"):
        return ZarrSource.of(wrapped)
    return wrapped if isinstance(wrapped, Source) else None


def source_of(array: da.Array, find: Finder = known_source) -> Source:
    """Return a Dask array's source. A graph that only rearranges sources is bypassed."""
    wrapped = dask_internals.wrapped_array(array)
    source = _traced(array, find) if wrapped is None else find(array.name, wrapped)
    if source is not None:
        return in_chunks(source, array.chunks)
    return DaskSource(dask_internals.with_wrapped(array, functools.partial(_witnessed, find)))


class _Witnessed:
    """Another library's array inside a graph, whose files a checkpoint can see.

    While their versions are noted, it is read through its source, which knows them.
    """

    def __init__(self, array: Any, source: Source) -> None:
        self._array = array
        self._source = source
        self.origins = source.origins

    def __getitem__(self, index: Any) -> Any:
        # Dask may merge a later selection into the index, and a source takes only ranges.
        is_region = len(index) == self._source.ndim and all(
            isinstance(at, slice) and at.step in (None, 1) for at in index
        )
        if is_noting() and is_region:
            return self._source[index]
        return self._array[index]


def _witnessed(find: Finder, name: str, wrapped: Any) -> Any:
    """Return what a graph should slice in place of ``wrapped``, which is often just that."""
    source = find(name, wrapped)
    if source is None or source is wrapped:
        return wrapped
    return _Witnessed(wrapped, source)


def in_chunks(source: Source, chunks: Chunks) -> Source:
    """Return a source in the user's chunks.

    It keeps its own if it is remote, where the user's may be too small for a request, or if those
    would cut its stored chunks.
    """
    if source.is_remote or _cuts_stored_chunks(chunks, source):
        return source
    return _InChunks(source, chunks)


def _traced(array: da.Array, find: Finder) -> Source | None:
    """Run an array's tasks on stand-ins for its sources, and return the source that results.

    Return None if the tasks need values, or if Dask would read less.
    """
    if math.isnan(array.size) or not array.size or not array.ndim:
        return None
    stand_ins = {}
    for name, wrapped in dask_internals.only_rearranged(array).items():
        source = find(name, wrapped)
        if source is None or source.density is not None:
            return None
        stand_ins[name] = SourceArray(source)
    if not stand_ins:
        return None
    try:
        source = _from_chunks(dask_internals.chunks_of(array, stand_ins), axis=0)
    except NeedsValuesError:
        return None
    return None if is_scrambled(source) else source


def _from_chunks(chunks: Any, axis: int) -> Source:
    """Join nested lists of stand-ins into one source."""
    if isinstance(chunks, list):
        return join([_from_chunks(inner, axis + 1) for inner in chunks], axis)
    if not isinstance(chunks, SourceArray):
        raise NeedsValuesError
    return chunks.source


def _cuts_stored_chunks(chunks: Chunks, source: Source) -> bool:
    if not source.decoded_bytes:
        return False
    for own, stored in zip(chunks, source.smallest_chunk([0]), strict=True):
        edges = list(itertools.accumulate(own[:-1]))
        if isinstance(stored, int):
            if any(edge % stored for edge in edges):
                return True
        elif not set(itertools.accumulate(stored, initial=0)).issuperset(edges):
            return True
    return False


def source_of_values(values: Array) -> Source:
    """Return the source of a Dask array, or of an array in memory."""
    return source_of(values) if isinstance(values, da.Array) else MemorySource(values)


class DaskSource(Source):
    """A Dask array whose chunks are computed by its own graph."""

    def __init__(self, array: da.Array) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype
        self.is_plain = dask_internals.is_in_memory(array)

    def __getitem__(self, region: Region) -> Array:
        return self.array[region].compute()

    @property
    def origins(self) -> Sequence[Origin]:  # type: ignore[override]
        """The origins of the sources that the graph slices."""
        inner = dask_internals.wrapped_arrays(self.array)
        sources = [one for one in inner if isinstance(one, Source | _Witnessed)]
        found = [origin for source in sources for origin in source.origins]
        return sorted(found, key=lambda origin: origin.name)

    @property
    def meta(self) -> Array:
        return da.utils.meta_from_array(self.array)

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        return self.array.chunks

    def arranged(self, axes: Axes) -> Source:
        if list(axes) == list(range(self.ndim)):
            return self
        return DaskSource(arrange(self.array, axes))

    def with_columns(self, columns: np.ndarray) -> Source:
        return self if len(columns) == self.shape[1] else DaskSource(self.array[:, columns])

    def lazy(self, chunks: Chunks) -> da.Array:
        return self.array if chunks == self.array.chunks else self.array.rechunk(chunks)


class _InChunks(Source):
    """A source, in the chunks that the user's Dask array has."""

    def __init__(self, source: Source, chunks: Chunks) -> None:
        self._source = source
        self._chunks = chunks
        self.shape = source.shape
        self.dtype = source.dtype
        self.density = source.density
        self._read_like(source)

    def __getitem__(self, region: Region) -> Array:
        return self._source[region]

    def take(self, places: Places) -> Array:
        return self._source.take(places)

    @property
    def meta(self) -> Array:
        return self._source.meta

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        return self._chunks

    def smallest_chunk(self, sample_axes: Sequence[int]) -> StoredChunk:
        return self._source.smallest_chunk(sample_axes)

    def derivation(self) -> object:
        return self._source.derivation()

    def marked(self) -> Marked | None:
        inner = self._source.marked()
        if inner is None:
            return None
        return Marked(_InChunks(inner.source, self._chunks), inner.mark)

    def selected(self, places: Places) -> Source:
        return self._source.selected(places)

    def arranged(self, axes: Axes) -> Source:
        chunks = tuple((1,) if axis is None else self._chunks[axis] for axis in axes)
        return _InChunks(self._source.arranged(axes), chunks)
