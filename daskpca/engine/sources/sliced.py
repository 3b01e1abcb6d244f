"""Anything with a shape, a dtype and slicing, such as an array in a file."""

import math
import mmap
from typing import Any

import numpy as np

from daskpca.engine.sources.base import Region, Source, StoredChunk, longest
from daskpca.engine.sources.origins import Origin


class SlicedSource(Source):
    """An array that its own library reads. ``file`` holds all of it, if that is known."""

    def __init__(
        self, array: Any, stored_chunk: StoredChunk | None = None, file: Origin | None = None
    ) -> None:
        self._array = array
        self.origins = (file,) if file else ()
        self.shape = tuple(array.shape)
        self.stored_chunk = stored_chunk
        self.dtype = _native(array.dtype)
        self.is_plain = memory_map_of(array) is not None
        if stored_chunk:
            self.decoded_bytes = math.prod(map(longest, stored_chunk)) * self.dtype.itemsize

    def __getitem__(self, region: Region) -> np.ndarray:
        for file in self.origins:
            file.will_read()
        values = self._read(region)
        return values.astype(_native(values.dtype), copy=False)

    def _read(self, region: Region) -> np.ndarray:
        values = self._array[region]
        if not np.ma.isMaskedArray(values):
            values = np.asarray(values)
        mapped = memory_map_of(values)
        if mapped is None:
            return values
        values = values.copy(order="K")
        # Give back the pages that were read, which would otherwise stay in this process's memory.
        # In mode "c" they must stay, because they may hold changes that the file does not.
        if mapped.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
            mapped.base.madvise(mmap.MADV_DONTNEED)
        return values


def _native(dtype: np.dtype) -> np.dtype:
    """Return a type in this machine's byte order. NumPy's text type has no byte order to set."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def memory_map_of(array: Any) -> Any:
    """Return the ``np.memmap`` that an array is a view of, or None."""
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    return array if isinstance(array, np.memmap) else None
