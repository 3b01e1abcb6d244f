"""A deflated dataset of an HDF5 or NetCDF-4 file, read without the library's single thread."""

import math
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np

from daskpca.engine.sources.base import count_chunks
from daskpca.engine.sources.chunk_coding import ChunkCoding
from daskpca.engine.sources.direct import ByteRange, ChunkIndex, DirectSource
from daskpca.engine.sources.origins import LocalOrigin
from daskpca.errors import require
from daskpca.limits import MOST

# HDF5's numbers for its filters.
_DEFLATE = 1
_SHUFFLE = 2

# A chunk's entry in the table of a dataset's chunks. One that was never written has size 0.
_ENTRY = np.dtype([("offset", np.int64), ("size", np.int64), ("skipped_filters", np.uint32)])


class Hdf5Source(DirectSource):
    @classmethod
    def of(cls, dataset: Any) -> "Hdf5Source | None":
        """The direct route to an h5py dataset; None if its layout needs the library's."""
        coding = _coding(dataset)
        if coding is None or not _chunks_can_be_listed(dataset):
            return None
        table = _chunk_table(dataset)
        if table["skipped_filters"].any() or _may_have_unfiltered_edges(dataset, table):
            return None
        return cls(dataset, coding, table)

    def __init__(self, dataset: Any, coding: ChunkCoding, table: np.ndarray) -> None:
        super().__init__(dataset.shape, dataset.chunks, coding)
        self._path = Path(dataset.file.filename).absolute()
        self._table = table
        self.origins = (LocalOrigin(self._path, dataset.name),)
        self._fill_value = fill_value_of(dataset)

    def locate(self, index: ChunkIndex) -> ByteRange | None:
        self.origins[0].will_read()
        entry = self._table[index]
        if not entry["size"]:
            return None
        return ByteRange(self._path, int(entry["offset"]), int(entry["size"]))

    def fill_value(self, index: ChunkIndex) -> Any:
        return self._fill_value


def fill_value_of(dataset: Any) -> Any:
    """What h5py gives for a dataset's values that were never written."""
    h5d = require("h5py", "netcdf").h5d
    properties = dataset.id.get_create_plist()
    is_undefined = properties.fill_value_defined() == h5d.FILL_VALUE_UNDEFINED
    if is_undefined or properties.get_fill_time() == h5d.FILL_TIME_NEVER:
        return 0
    return dataset.fillvalue


def _coding(dataset: Any) -> ChunkCoding | None:
    """None unless the dataset holds NumPy's numbers, deflated with or without a shuffle."""
    # HDF5 also has numbers of any count of bits, which it converts when they are read.
    numpy_type = require("h5py", "netcdf").h5t.py_create(dataset.dtype)
    if dataset.dtype.kind not in "iuf" or dataset.id.get_type() != numpy_type:
        return None
    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
    if filters not in ([_DEFLATE], [_SHUFFLE, _DEFLATE]):
        return None
    return ChunkCoding(dataset.dtype, numcodecs.Zlib(), shuffled=_SHUFFLE in filters)


def _chunks_can_be_listed(dataset: Any) -> bool:
    """Whether h5py's ``chunk_iter`` lists the dataset's chunks rightly, and in fair time."""
    if dataset.file.userblock_size:  # releases of HDF5 differ on whether the offsets count it
        return False
    unlimited = [axis for axis, limit in enumerate(dataset.maxshape) if limit is None]
    if len(unlimited) == 1 and unlimited != [0]:  # in HDF5 1.10's format, it misplaces the chunks
        return False
    return count_chunks(dataset.shape, dataset.chunks) <= MOST["chunks"]


def _chunk_table(dataset: Any) -> np.ndarray:
    """An entry for each place in the grid of chunks."""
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
