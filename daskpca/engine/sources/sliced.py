"""Anything with a shape, a dtype and slicing, such as an array in a file."""

import mmap
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from daskpca.engine.sources.base import Region, Source, StoredChunk
from daskpca.engine.sources.origins import Origin

ORIGINS = "daskpca_origins"
"""The key in a variable's encoding under which an opener gives the origins of its source."""


class Decoder(Protocol):
    """Turns a region's stored values into the numbers that they mean."""

    @property
    def dtype(self) -> np.dtype:
        """Of those numbers."""

    def __call__(self, chunk: np.ndarray, region: Region) -> np.ndarray: ...


class SlicedSource(Source):
    """``describe`` puts a region into words, for the error of a read that fails.

    ``file`` holds all of the array. An array that is itself a source knows its own files.
    """

    def __init__(
        self,
        array: Any,
        stored_chunk: StoredChunk | None = None,
        decode: Decoder | None = None,
        describe: Callable[[Region], str] | None = None,
        file: Origin | None = None,
    ) -> None:
        self._file = file
        self.origins = (file,) if file else _origins_within(array)
        self._array = array
        self._decode = decode
        self._describe = describe
        self.shape = tuple(array.shape)
        self.stored_chunk = stored_chunk
        self.dtype = decode.dtype if decode else _native(array.dtype)
        self.is_plain = memory_map_of(array) is not None or getattr(array, "is_plain", False)

    def __getitem__(self, region: Region) -> np.ndarray:
        try:
            values = self._read(region)
        except Exception as error:
            if self._describe:
                error.add_note(f"while reading {self._describe(region)}")
            raise
        values = values.astype(_native(values.dtype), copy=False)
        return self._decode(values, region) if self._decode else values

    def _read(self, region: Region) -> np.ndarray:
        if self._file:
            self._file.will_read()
        values = self._array[region]
        if not np.ma.isMaskedArray(values):
            values = np.asarray(values)
        mapped = memory_map_of(values)
        if mapped is None:
            return values
        values = values.copy(order="K")
        # Every page that was read would stay in this process's memory. In mode "c" it must,
        # because it may hold changes that the file does not.
        if mapped.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
            mapped.base.madvise(mmap.MADV_DONTNEED)
        return values


def _origins_within(array: Any) -> Sequence[Origin]:
    """Those of a source, or of the one that an opener has put behind a variable of xarray's."""
    if isinstance(array, Source):
        return array.origins
    return getattr(array, "encoding", {}).get(ORIGINS, ())


def _native(dtype: np.dtype) -> np.dtype:
    """The type in this machine's byte order. NumPy's text type has none."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def memory_map_of(array: Any) -> Any:
    """The ``np.memmap`` that an array is a view of, or None."""
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    return array if isinstance(array, np.memmap) else None
