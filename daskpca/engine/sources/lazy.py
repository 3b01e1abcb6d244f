"""A Dask array, whose chunks come from its own graph."""

from collections.abc import Sequence

import dask.array as da

from daskpca.engine.sources.base import Axes, Chunks, Region, Source, arrange
from daskpca.numerics.arrays import Array


class DaskSource(Source):
    def __init__(self, array: da.Array) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, region: Region) -> Array:
        return self.array[region].compute()

    @property
    def meta(self) -> Array:
        return da.utils.meta_from_array(self.array)

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        return self.array.chunks

    def arranged(self, axes: Axes) -> Source:
        return (
            self if list(axes) == list(range(self.ndim)) else DaskSource(arrange(self.array, axes))
        )

    def lazy(self, chunks: Chunks) -> da.Array:
        return self.array if chunks == self.array.chunks else self.array.rechunk(chunks)
