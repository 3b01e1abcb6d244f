"""Anything with a shape, a dtype and slicing, such as an array in a file."""

import mmap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daskpca.engine.sources.base import Region, Source


class SlicedSource(Source):
    """``decode`` is applied to every region, and has the ``dtype`` of what it gives."""

    def __init__(
        self,
        array: Any,
        stored_chunk: Sequence[int] | None = None,
        decode: Any = None,
        describe: Callable[[Region], str] | None = None,
    ) -> None:
        self._array, self._decode, self._describe = array, decode, describe
        self.shape, self.stored_chunk = tuple(array.shape), stored_chunk
        self.dtype = (decode or array).dtype
        self.is_plain = memory_map_of(array) is not None or getattr(array, "is_plain", False)

    def __getitem__(self, region: Region) -> np.ndarray:
        try:
            values = self._read(region)
        except Exception as error:
            if self._describe:
                error.add_note(f"while reading {self._describe(region)}")
            raise
        return self._decode(values) if self._decode else values

    def _read(self, region: Region) -> np.ndarray:
        values = self._array[region]
        values = values if np.ma.isMaskedArray(values) else np.asarray(values)
        if (mapped := memory_map_of(values)) is None:
            return values
        values = values.copy(order="K")
        # Every page that was read would stay in this process's memory. In mode "c" it must,
        # because it may hold changes that the file does not.
        if mapped.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
            mapped.base.madvise(mmap.MADV_DONTNEED)
        return values


def memory_map_of(array: Any) -> Any:
    """The ``np.memmap`` that an array is a view of, or None."""
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    return array if isinstance(array, np.memmap) else None
