"""A deflated variable of a NetCDF-4 file, read past the library, which serves one thread only."""

from pathlib import Path
from typing import Any

import numcodecs
import numpy as np

from daskpca.engine.sources.base import count_chunks
from daskpca.engine.sources.direct import DirectSource, decompress, read_bytes
from daskpca.limits import MOST
from daskpca.numerics import buffers

_DEFLATE, _SHUFFLE = 1, 2  # HDF5's numbers for its filters


class Hdf5Source(DirectSource):
    @classmethod
    def of(cls, dataset: Any) -> "Hdf5Source | None":
        """From an h5py dataset; None if it is not just deflated, with or without a shuffle."""
        properties = dataset.id.get_create_plist()
        filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
        if filters not in ([_DEFLATE], [_SHUFFLE, _DEFLATE]) or dataset.file.userblock_size:
            return None
        if count_chunks(dataset.shape, dataset.chunks) > MOST["chunks"]:  # too many to list
            return None
        chunks: list[Any] = []
        dataset.id.chunk_iter(chunks.append)
        skips_filters = any(chunk.filter_mask for chunk in chunks)
        return None if skips_filters else cls(dataset, chunks, _SHUFFLE in filters)

    def __init__(self, dataset: Any, chunks: list, shuffled: bool) -> None:
        self.shape, self.stored_chunk = dataset.shape, dataset.chunks
        self.stored_dtype, self.dtype = dataset.dtype, dataset.dtype.newbyteorder("=")
        self._path, self._fill = Path(dataset.file.filename), dataset.fillvalue
        self._shuffled = shuffled
        # The offset and the size of each chunk in the file. One that was never written has none.
        self._places = np.zeros(
            (*(-np.floor_divide(np.negative(self.shape), self.stored_chunk)), 2), int
        )
        for chunk in chunks:
            index = np.floor_divide(chunk.chunk_offset, self.stored_chunk)
            self._places[*index] = chunk.byte_offset, chunk.size

    def decode(self, index: tuple[int, ...], out: np.ndarray) -> None:
        offset, size = self._places[index]
        if not size:
            out[...] = self._fill
            return
        inflated = buffers.empty(out.shape, out.dtype) if self._shuffled else out
        decompress(numcodecs.Zlib(), read_bytes(self._path, offset, size), inflated)
        if self._shuffled:  # the first bytes of all the values, then their second bytes
            planes = inflated.reshape(-1).view(np.uint8).reshape(out.itemsize, -1)
            for byte, plane in enumerate(planes):
                out.reshape(-1).view(np.uint8)[byte :: out.itemsize] = plane
