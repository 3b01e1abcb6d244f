"""A Dask array, whose chunks come from its own graph."""

from collections.abc import Sequence

import dask.array as da
import numpy as np
import zarr

from daskpca.engine import dask_internals
from daskpca.engine.sources.base import Axes, Chunks, Region, Source, arrange
from daskpca.engine.sources.memory import MemorySource
from daskpca.engine.sources.origins import Origin
from daskpca.engine.sources.zarr_files import ZarrSource
from daskpca.numerics.arrays import Array


def source_of(array: da.Array) -> Source:
    """A Dask array as a source. A graph that only slices a Zarr array or a source is bypassed."""
    inner = dask_internals.wrapped_array(array)
    if isinstance(inner, zarr.Array) and array.name.startswith("from-zarr-"):
        inner = ZarrSource.of(inner)
    return _Sliced(array, inner) if isinstance(inner, Source) else DaskSource(array)


def source_of_values(values: Array) -> Source:
    """Of a Dask array or an array in memory."""
    return source_of(values) if isinstance(values, da.Array) else MemorySource(values)


class DaskSource(Source):
    def __init__(self, array: da.Array) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype
        self.is_plain = dask_internals.is_in_memory(array)

    def __getitem__(self, region: Region) -> Array:
        return self.array[region].compute()

    @property
    def origins(self) -> Sequence[Origin]:  # type: ignore[override]
        """Those of the sources that its graph slices."""
        inner = dask_internals.wrapped_arrays(self.array)
        found = [origin for one in inner if isinstance(one, Source) for origin in one.origins]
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


class _Sliced(Source):
    """A source, in the chunks that the user's Dask array has."""

    def __init__(self, array: da.Array, source: Source) -> None:
        self._chunks = array.chunks
        self._source = source
        self.shape = array.shape
        self.dtype = source.dtype
        self.stored_chunk = array.chunks
        self.is_plain = source.is_plain
        self.origins = source.origins
        self.density = source.density

    def __getitem__(self, region: Region) -> Array:
        return self._source[region]

    @property
    def meta(self) -> Array:
        return self._source.meta

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        return self._chunks
