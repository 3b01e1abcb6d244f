"""The metadata of a remote HDF5 file, fetched before h5py opens it, for many files at once.

h5py has one lock, which it would hold while a request is on its way, and HDF5 can crash if a read
is refused in order to come back later. So pyfive, which has no lock, goes through the metadata
first. That only fills a cache: h5py reads the file, and what it finds missing is fetched then.
"""

import math
import struct
from collections.abc import Collection, Hashable, Iterator
from typing import Any

from daskpca.engine.fetching.clients import ByteRange
from daskpca.errors import require
from daskpca.inputs.files.remote import hdf5
from daskpca.inputs.files.remote.blocks import Cursor, RemoteFile

# A node of the B-tree that lists a dataset's chunks, as the HDF5 File Format Specification has it:
# a header, and then keys and the addresses of children in turn.
_CHUNK_NODE = b"TREE\x01"
_NODE_HEADER, _CHILDREN, _ADDRESS_BYTES = 24, 64, 8


def fetch(file: RemoteFile, wanted: Collection[Hashable]) -> None:
    """Fetch attributes, coordinates and the lists of chunks of the ``wanted`` fields, or of all."""
    pyfive = require("pyfive", "netcdf")
    cursor = _TreeCursor(file)
    try:
        coordinates = _walk(pyfive.File(cursor), cursor, wanted)
    except Exception:  # pyfive lacks some of the format, and h5py will tell of any real fault
        if cursor.failure:
            raise cursor.failure from None
        return
    file.fetch(coordinates)


def _walk(root: Any, cursor: "_TreeCursor", wanted: Collection[Hashable]) -> list[ByteRange]:
    """Read the attributes and the lists of chunks, and return where the coordinates' values lie."""
    dict(root.attrs)
    items = {name: root.get_lazy_view(name) for name in root}
    datasets = {name: item for name, item in items.items() if hasattr(item, "chunks")}
    coordinates = hdf5.coordinates_among(datasets, [one.attrs for one in datasets.values()])
    ranges = []
    for name, dataset in datasets.items():
        cursor.ndim = dataset.ndim
        if name in coordinates:
            ranges += _ranges_of(dataset)
        elif name in wanted or not wanted:
            _ranges_of(dataset)
    return ranges


def _ranges_of(dataset: Any) -> list[ByteRange]:
    if dataset.chunks:
        return [ByteRange(chunk.byte_offset, chunk.size) for chunk in dataset.id.index.values()]
    offset = getattr(dataset.id, "data_offset", None)  # unless the values lie in the header
    size = math.prod(dataset.shape) * dataset.dtype.itemsize
    return [] if offset is None else [ByteRange(offset, size)]


class _TreeCursor(Cursor):
    """An open file that, when a node of a tree of chunks is read, fetches all its children."""

    def __init__(self, file: RemoteFile) -> None:
        super().__init__(file)
        self.ndim = 0
        """The number of axes of the dataset whose chunks are being listed."""
        self.failure: Exception | None = None
        """The error of a request, if one has failed."""

    def _bytes(self, part: ByteRange) -> Any:
        try:
            content = self.file.read(part)
            if content.startswith(_CHUNK_NODE):
                self.file.fetch(self._children(part.offset))
        except Exception as error:
            self.failure = error
            raise
        return content

    def _children(self, offset: int) -> Iterator[ByteRange]:
        key_bytes = 8 + 8 * (self.ndim + 1)
        size = _NODE_HEADER + _CHILDREN * _ADDRESS_BYTES + (_CHILDREN + 1) * key_bytes
        node = self.file.read(ByteRange(offset, size)).ljust(size, b"\0")
        level, count = struct.unpack_from("<BH", node, len(_CHUNK_NODE))
        for child in range(min(count, _CHILDREN) if level else 0):
            at = _NODE_HEADER + key_bytes + child * (key_bytes + _ADDRESS_BYTES)
            yield ByteRange(struct.unpack_from("<Q", node, at)[0], size)
