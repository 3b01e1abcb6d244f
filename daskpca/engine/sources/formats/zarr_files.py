"""A Zarr array in any store, read without zarr's three fresh buffers for each chunk."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.buffer import default_buffer_prototype
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, ZstdCodec
from zarr.storage import FsspecStore, LocalStore, MemoryStore, StorePath, ZipStore

from daskpca.engine.fetching.client_choice import client_of_store
from daskpca.engine.fetching.requests import Request, ShardChunks, WholeFile
from daskpca.engine.fetching.shards import ShardIndex
from daskpca.engine.sources.base import StoredChunk
from daskpca.engine.sources.formats.chunk_coding import ChunkCoding, Coding
from daskpca.engine.sources.formats.direct import ChunkIndex, DirectSource
from daskpca.engine.sources.origins import LocalOrigin, RemoteOrigin, StoredOrigin, joined_key

_ZARR3_CODECS = {ZstdCodec: numcodecs.Zstd, BloscCodec: numcodecs.Blosc, GzipCodec: numcodecs.GZip}
_ZARR2_CODECS = (*_ZARR3_CODECS.values(), numcodecs.Zlib, numcodecs.LZ4)
_PLAIN_INDEX = [BytesCodec(endian="little").to_dict()]
_CHECKED_INDEX = [*_PLAIN_INDEX, Crc32cCodec().to_dict()]


class ZarrSource(DirectSource):
    """A Zarr array with a file for each chunk."""

    chunks_per_file = 1

    @staticmethod
    def of(array: zarr.Array) -> "ZarrSource | None":
        """Return the direct source of an array; None if its layout or its store needs zarr."""
        if array.dtype.kind not in "biuf" or not _has_regular_chunks(array):
            return None
        origin = _origin(array)
        if origin is None:
            return None
        index = _shard_index(array)
        if array.shards is not None and index is None:
            return None
        coding: Coding | None = _coding(array)
        if coding is None:
            if origin.client is None:
                return None
            coding = _CodingByZarr(array)  # its chunks are still worth fetching ahead
        if index is None:
            return ZarrSource(array, origin, coding)
        return _Sharded(array, origin, coding, index)

    def __init__(self, array: zarr.Array, origin: StoredOrigin, coding: Coding) -> None:
        super().__init__(origin, coding, array.shape, array.chunks, array.shards or array.chunks)
        self._array = array

    def file_of(self, index: ChunkIndex) -> str:
        return self._array.metadata.encode_chunk_key(index)

    def request(self, key: str, indexes: Sequence[ChunkIndex]) -> Request:
        return WholeFile(self.origin.client, self.origin.address(key), self.decoded_bytes)

    def fill_value(self, index: ChunkIndex) -> Any:
        """Return the value of a chunk that was never written.

        zarr is asked only if it is set to refuse absent chunks, since that takes another request.
        """
        if getattr(self._array.config, "read_missing_chunks", True):
            fill = self._array.fill_value
            return 0 if fill is None else fill
        corner = tuple(place * step for place, step in zip(index, self.chunk_shape, strict=True))
        return self._array[corner]


class _Sharded(ZarrSource):
    """A Zarr array with many chunks in each file."""

    def __init__(
        self, array: zarr.Array, origin: StoredOrigin, coding: Coding, index: ShardIndex
    ) -> None:
        super().__init__(array, origin, coding)
        self.chunks_per_file = index.n_chunks
        self._index = index
        self._counts = _chunks_of_a_shard(array)

    def file_of(self, index: ChunkIndex) -> str:
        pairs = zip(index, self._counts, strict=True)
        return super().file_of(tuple(place // count for place, count in pairs))

    def request(self, key: str, indexes: Sequence[ChunkIndex]) -> Request:
        in_shard = np.transpose(indexes) % np.array(self._counts)[:, None]
        numbers = tuple(np.ravel_multi_index(tuple(in_shard), self._counts).tolist())
        size = len(numbers) * self.decoded_bytes
        return ShardChunks(self.origin.client, self.origin.address(key), size, self._index, numbers)


class _CodingByZarr:
    """A coding for any codecs: zarr decodes the bytes as the only chunk of an array in memory."""

    is_plain = False

    def __init__(self, array: zarr.Array) -> None:
        self.dtype = array.dtype
        metadata: dict[str, Any] = {**array.metadata.to_dict(), "shape": array.chunks}
        if array.shards is not None:
            metadata["codecs"] = metadata["codecs"][0]["configuration"]["codecs"]
            grid = {"name": "regular", "configuration": {"chunk_shape": array.chunks}}
            metadata["chunk_grid"] = grid
        self._metadata: Any = type(array.metadata).from_dict({**metadata, "attributes": {}})

    def decode(self, content: np.ndarray, out: np.ndarray) -> None:
        key = self._metadata.encode_chunk_key((0,) * out.ndim)
        buffer = default_buffer_prototype().buffer.from_array_like(content)
        store = StorePath(MemoryStore({key: buffer}))
        out[...] = zarr.Array(zarr.AsyncArray(self._metadata, store))[...]


def stored_chunk_of(array: zarr.Array) -> StoredChunk:
    """Return the shape of what zarr decodes at once, in a regular or a rectilinear grid."""
    try:
        return array.chunks
    except NotImplementedError:  # zarr's documented answer for a rectilinear grid
        return array.read_chunk_sizes  # type: ignore[attr-defined]


def file_shape_of(array: zarr.Array) -> StoredChunk:
    """Return the shape of what zarr stores in one file: a shard, or else a chunk."""
    try:
        return array.shards or array.chunks
    except NotImplementedError:
        return array.write_chunk_sizes  # type: ignore[attr-defined]


def _has_regular_chunks(array: zarr.Array) -> bool:
    return array.ndim > 0 and all(isinstance(length, int) for length in file_shape_of(array))


def _chunks_of_a_shard(array: zarr.Array) -> tuple[int, ...]:
    assert array.shards is not None
    return tuple(shard // chunk for shard, chunk in zip(array.shards, array.chunks, strict=True))


def _shard_index(array: zarr.Array) -> ShardIndex | None:
    """Return the layout of a shard's index.

    Return None unless sharding is the array's only codec, and the index is not compressed.
    """
    codecs: Any = getattr(array.metadata, "codecs", ())
    if len(codecs) != 1 or type(codecs[0]) is not ShardingCodec:
        return None
    settings: Any = codecs[0].to_dict()["configuration"]
    index_codecs = list(settings["index_codecs"])
    if index_codecs not in (_PLAIN_INDEX, _CHECKED_INDEX):
        return None
    is_at_end = settings["index_location"] == "end"
    count = math.prod(_chunks_of_a_shard(array))
    return ShardIndex(count, is_at_end, has_checksum=index_codecs == _CHECKED_INDEX)


def _coding(array: zarr.Array) -> ChunkCoding | None:
    """Return the coding of numbers in C order with at most one known compressor; else None."""
    if array.filters or len(array.compressors) > 1:
        return None
    codec = array.compressors[0] if array.compressors else None
    if array.metadata.zarr_format == 2:
        is_known = codec is None or type(codec) in _ZARR2_CODECS
        return ChunkCoding(array.dtype, codec) if is_known and array.order == "C" else None
    if type(array.serializer) is not BytesCodec:
        return None
    is_big_endian = array.serializer.to_dict().get("configuration") == {"endian": "big"}
    dtype: np.dtype = array.dtype.newbyteorder(">" if is_big_endian else "<")
    if codec is None:
        return ChunkCoding(dtype)
    if type(codec) in _ZARR3_CODECS:
        return ChunkCoding(dtype, _ZARR3_CODECS[type(codec)]())
    return None


def _origin(array: zarr.Array) -> StoredOrigin | None:
    """Return where an array is stored; None if that is in memory or in a local zip file.

    A subclass of a local store may read in its own way, and so is asked as a remote one is.
    """
    store = array.store_path.store
    path = array.store_path.path
    if type(store) is LocalStore:
        return LocalOrigin(store.root / path)
    if type(store) is FsspecStore and store.fs.protocol == ("file", "local"):
        return LocalOrigin(Path(store.path, path))
    if type(store) in (MemoryStore, ZipStore):
        return None
    client, root = client_of_store(store)
    return RemoteOrigin(client, joined_key(root, path))
