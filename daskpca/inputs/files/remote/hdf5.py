"""Opens NetCDF-4 and HDF5 files at a URL, and lets many wait for their metadata at once.

h5py has one lock, which it would hold while a request is on its way. So a file's metadata is first
walked through with only the bytes that have come. The walk ends at the first that have not, those
are fetched outside the lock, and it starts again. This only fills a cache: what it misses is
fetched when it is read.
"""

import math
import struct
from collections.abc import Collection, Hashable, Iterator
from typing import Any

import xarray as xr
from xarray.backends import CachingFileManager, H5NetCDFStore

from daskpca.engine.fetching.clients import ByteRange
from daskpca.errors import require
from daskpca.inputs.files.remote.blocks import Cursor, RemoteFile
from daskpca.inputs.storage.locks import NETCDF_LOCK

_MOST_WALKS = 12
_MOST_COORDINATE_BYTES = 2**24
_NAMING_COORDINATES = ("coordinates", "bounds", "climatology")

# A node of the B-tree that lists a dataset's chunks, as the HDF5 File Format Specification has it:
# a header, and then keys and the addresses of children in turn.
_CHUNK_NODE = b"TREE\x01"
_NODE_HEADER, _CHILDREN, _ADDRESS_BYTES = 24, 64, 8


def fetch_metadata(file: RemoteFile, wanted: Collection[Hashable]) -> None:
    """Fetch what opening the file will read. Of the fields, only the ``wanted`` count, if any."""
    for _ in range(_MOST_WALKS):
        cursor = _Hasty(file)
        try:
            with NETCDF_LOCK, require("h5py", "netcdf").File(cursor) as opened:
                coordinates = _walk(opened, wanted)
        except (OSError, KeyError, RuntimeError, TypeError, ValueError):
            if not cursor.lacking:
                return  # opening the file will tell what is wrong with it
        if not cursor.lacking:
            file.fetch(coordinates)
            return
        file.fetch(cursor.lacking + cursor.expected)


class _Hasty(Cursor):
    """Fails where it would have to wait."""

    def __init__(self, file: RemoteFile) -> None:
        super().__init__(file)
        self.lacking: list[ByteRange] = []
        self.expected: list[ByteRange] = []
        """Other ranges that the library is going to read."""

    def _bytes(self, part: ByteRange) -> Any:
        content = self.file.cached(part)
        if content is None:
            is_expected = part in self.expected
            self.lacking.append(part if is_expected else self.file.with_readahead(part))
            raise BlockingIOError
        self.expected += _children(content)
        return content


def _children(node: bytes) -> Iterator[ByteRange]:
    """If these bytes are an inner node of a tree of chunks, where the nodes below it lie."""
    if not node.startswith(_CHUNK_NODE) or len(node) < _NODE_HEADER:
        return
    level, count = struct.unpack_from("<BH", node, len(_CHUNK_NODE))
    key_bytes, rest = divmod(len(node) - _NODE_HEADER - _CHILDREN * _ADDRESS_BYTES, _CHILDREN + 1)
    if level == 0 or rest or key_bytes <= 0 or count > _CHILDREN:
        return
    for child in range(count):
        at = _NODE_HEADER + key_bytes + child * (key_bytes + _ADDRESS_BYTES)
        yield ByteRange(struct.unpack_from("<Q", node, at)[0], len(node))


def _walk(file: Any, wanted: Collection[Hashable]) -> list[ByteRange]:
    """Read the attributes and the lists of chunks, and return where the coordinates' values lie."""
    dict(file.attrs)
    datasets = {name: item for name, item in file.items() if hasattr(item, "chunks")}
    named: set[str] = set()
    for dataset in datasets.values():
        attrs = dict(dataset.attrs)
        for key in filter(attrs.__contains__, _NAMING_COORDINATES):
            text = attrs[key].decode() if isinstance(attrs[key], bytes) else str(attrs[key])
            named.update(text.split())
    coordinates = []
    for name, dataset in datasets.items():
        size = math.prod(dataset.shape or ()) * dataset.dtype.itemsize
        if (dataset.ndim < 2 or name in named) and size <= _MOST_COORDINATE_BYTES:
            coordinates += _ranges_of(dataset)
        elif name in wanted or not wanted:
            _ranges_of(dataset)
    return coordinates


def _ranges_of(dataset: Any) -> list[ByteRange]:
    if dataset.chunks is None:
        offset = dataset.id.get_offset()
        return [] if offset is None else [ByteRange(offset, dataset.id.get_storage_size())]
    ranges: list[ByteRange] = []
    dataset.id.chunk_iter(lambda chunk: ranges.append(ByteRange(chunk.byte_offset, chunk.size)))
    return ranges


def open_group(file: RemoteFile, path: str, **options: Any) -> xr.Dataset:
    """A group as xarray opens it. Like a local file, it is closed when many others are open."""
    require("h5netcdf", "netcdf")
    store = H5NetCDFStore(CachingFileManager(_open_as_netcdf, file, mode="r"), path, mode="r")
    return xr.open_dataset(store, engine="store", cache=False, **options)


def _open_as_netcdf(file: RemoteFile, mode: str) -> Any:
    options = {"phony_dims": "sort", "decode_vlen_strings": True}
    return require("h5netcdf", "netcdf").File(file.open(), mode, **options)


def group_paths(file: RemoteFile) -> list[str]:
    """Of the root and of all the groups below it."""
    h5py = require("h5py", "netcdf")
    names: list[str] = []
    with NETCDF_LOCK, h5py.File(file.open()) as opened:
        opened.visit(names.append)
        return ["/", *(f"/{name}" for name in names if isinstance(opened[name], h5py.Group))]
