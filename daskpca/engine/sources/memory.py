"""An array in memory: NumPy, masked, SciPy sparse or CuPy."""

import math
from collections.abc import Sequence

from daskpca.engine.sources.base import Axes, Chunks, Region, Source, arrange
from daskpca.numerics.arrays import Array, is_sparse


class MemorySource(Source):
    """An array that is in memory already."""

    in_memory = True
    is_plain = True

    def __init__(self, array: Array) -> None:
        self._array = array
        self.shape = array.shape
        self.dtype = array.dtype
        if is_sparse(array):
            self.density = array.nnz / max(math.prod(array.shape), 1)

    def __getitem__(self, region: Region) -> Array:
        return self._array[region]

    @property
    def meta(self) -> Array:
        return self._array[(slice(0, 0),) * self.ndim]

    @property
    def stored_values(self) -> int:
        return self._array.nnz if is_sparse(self._array) else self._array.size

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        return tuple((size,) for size in self.shape)

    def arranged(self, axes: Axes) -> Source:
        return MemorySource(arrange(self._array, axes))
