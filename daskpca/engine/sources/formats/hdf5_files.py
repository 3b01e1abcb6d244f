"""A dataset of an HDF5 or NetCDF-4 file, read without the library's single thread."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskpca.engine.fetching.clients import ByteRange
from daskpca.engine.fetching.requests import Ranges, Request
from daskpca.engine.sources.base import count_chunks
from daskpca.engine.sources.formats.chunk_coding import ChunkCoding, Inflation
from daskpca.engine.sources.formats.direct import ChunkIndex, DirectSource
from daskpca.engine.sources.origins import LocalOrigin, StoredOrigin
from daskpca.errors import require
from daskpca.limits import MOST

# HDF5's numbers for its filters.
_DEFLATE = 1
_SHUFFLE = 2
_KNOWN_FILTERS: list[list[int]] = [[], [_DEFLATE], [_SHUFFLE, _DEFLATE]]

_CONTIGUOUS_CHUNK_BYTES = 2**18  # a contiguous dataset is read as if it had chunks of this size

# A chunk's entry in the table of a dataset's chunks. One that was never written has size 0.
_ENTRY = np.dtype([("offset", np.int64), ("size", np.int64), ("skipped_filters", np.uint32)])


class Hdf5Source(DirectSource):
    """A chunked HDF5 dataset. It holds the table of its chunks, and no object of h5py's."""

    @staticmethod
    def of(dataset: Any, origin: StoredOrigin | None = None) -> "Hdf5Source | None":
        """Return the direct source of an h5py dataset; None if h5py is needed, or is as quick.

        ``origin`` is that of a dataset in a remote file.
        """
        coding = _coding(dataset)
        if coding is None or (coding.is_plain and origin is None):
            return None
        # Releases of HDF5 differ on whether the offsets count a user block.
        if dataset.file.userblock_size or not dataset.size or not dataset.ndim:
            return None
        origin = origin or LocalOrigin(dataset.file.filename, dataset.name)
        if dataset.chunks is None:
            if dataset.id.get_offset() is None:  # it was never written, or lies elsewhere
                return None
            return _Contiguous(dataset, origin, coding)
        if not _chunks_can_be_listed(dataset):
            return None
        table = _chunk_table(dataset)
        if table["skipped_filters"].any():
            return None
        if not coding.is_plain and _may_have_unfiltered_edges(dataset, table):
            return None
        return Hdf5Source(dataset, origin, coding, dataset.chunks, table)

    def __init__(
        self,
        dataset: Any,
        origin: StoredOrigin,
        coding: ChunkCoding,
        chunk_shape: tuple[int, ...],
        table: np.ndarray,
    ) -> None:
        super().__init__(origin, coding, dataset.shape, chunk_shape, dataset.shape)
        self._table = table
        self._fill_value = fill_value_of(dataset)

    def file_of(self, index: ChunkIndex) -> str:
        return ""

    def request(self, key: str, indexes: Sequence[ChunkIndex]) -> Request:
        ranges = tuple(map(self._locate, indexes))
        size = sum(own.size for own in ranges if own)
        # From the wrong place in a replaced file, deflated bytes fail their checksum. Plain bytes
        # would pass for values, so for those the file's version is worth a request.
        version = self.origin.opened_version if self.coding.is_plain else None
        return Ranges(self.origin.client, self.origin.address(key), size, ranges, version)

    def fill_value(self, index: ChunkIndex) -> Any:
        return self._fill_value

    def _locate(self, index: ChunkIndex) -> ByteRange | None:
        offset, size, _ = self._table[index].tolist()
        return ByteRange(offset, size) if size else None


class _Contiguous(Hdf5Source):
    """A dataset that is stored without chunks. Ranges of whole rows stand in for them."""

    def __init__(self, dataset: Any, origin: StoredOrigin, coding: ChunkCoding) -> None:
        chunk = [1] * dataset.ndim
        for axis in reversed(range(dataset.ndim)):
            room = _CONTIGUOUS_CHUNK_BYTES // (math.prod(chunk) * dataset.dtype.itemsize)
            chunk[axis] = min(room, dataset.shape[axis])
            if room < dataset.shape[axis]:
                break
        super().__init__(dataset, origin, coding, tuple(chunk), np.zeros(0, _ENTRY))
        self._offset = dataset.id.get_offset()

    def shape_of(self, index: ChunkIndex) -> tuple[int, ...]:
        axes = zip(index, self.chunk_shape, self.shape, strict=True)
        return tuple(min(step, size - place * step) for place, step, size in axes)

    def _locate(self, index: ChunkIndex) -> ByteRange:
        first = 0
        for place, step, size in zip(index, self.chunk_shape, self.shape, strict=True):
            first = first * size + place * step
        count = math.prod(self.shape_of(index))
        return ByteRange(self._offset + first * self.dtype.itemsize, count * self.dtype.itemsize)


def fill_value_of(dataset: Any) -> Any:
    """Return what h5py gives for a dataset's values that were never written."""
    h5d = require("h5py", "netcdf").h5d
    properties = dataset.id.get_create_plist()
    is_undefined = properties.fill_value_defined() == h5d.FILL_VALUE_UNDEFINED
    if is_undefined or properties.get_fill_time() == h5d.FILL_TIME_NEVER:
        return 0
    return dataset.fillvalue


def _coding(dataset: Any) -> ChunkCoding | None:
    """Return the coding of NumPy's numbers, plain or deflated after any shuffle; else None."""
    # HDF5 also has numbers of any count of bits, which it converts when they are read.
    numpy_type = require("h5py", "netcdf").h5t.py_create(dataset.dtype)
    if dataset.dtype.kind not in "iuf" or dataset.id.get_type() != numpy_type:
        return None
    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
    if filters not in _KNOWN_FILTERS:
        return None
    codec = Inflation() if _DEFLATE in filters else None
    return ChunkCoding(dataset.dtype, codec, shuffled=_SHUFFLE in filters)


def _chunks_can_be_listed(dataset: Any) -> bool:
    """Whether h5py's ``chunk_iter`` lists the dataset's chunks rightly, and in fair time."""
    unlimited = [axis for axis, limit in enumerate(dataset.maxshape) if limit is None]
    if len(unlimited) == 1 and unlimited != [0]:  # in HDF5 1.10's format, it misplaces the chunks
        return False
    return count_chunks(dataset.shape, dataset.chunks) <= MOST["chunks"]


def _chunk_table(dataset: Any) -> np.ndarray:
    """Return an ``_ENTRY`` for each place in a dataset's grid of chunks."""
    chunk_shape = dataset.chunks
    grid = [math.ceil(size / step) for size, step in zip(dataset.shape, chunk_shape, strict=True)]
    table = np.zeros(grid, _ENTRY)

    def enter(chunk: Any) -> None:
        starts = zip(chunk.chunk_offset, chunk_shape, strict=True)
        index = tuple(start // step for start, step in starts)
        table[index] = (chunk.byte_offset, chunk.size, chunk.filter_mask)

    dataset.id.chunk_iter(enter)
    return table


def _may_have_unfiltered_edges(dataset: Any, table: np.ndarray) -> bool:
    """Whether a chunk that overhangs the dataset's edge has the size of its plain values.

    HDF5 has an option to store such chunks unfiltered, and h5py cannot ask for that option.
    """
    plain_size = math.prod(dataset.chunks) * dataset.dtype.itemsize
    for axis, (size, step) in enumerate(zip(dataset.shape, dataset.chunks, strict=True)):
        if size % step and (table["size"].take(-1, axis) == plain_size).any():
            return True
    return False
