"""A Zarr array in a local folder, read without zarr's three fresh buffers for each chunk."""

from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, ZstdCodec
from zarr.storage import FsspecStore, LocalStore

from daskpca.engine.sources.base import StoredChunk
from daskpca.engine.sources.chunk_coding import ChunkCoding
from daskpca.engine.sources.direct import ByteRange, ChunkIndex, DirectSource
from daskpca.engine.sources.origins import LocalOrigin

_ZARR3_CODECS = {ZstdCodec: numcodecs.Zstd, BloscCodec: numcodecs.Blosc, GzipCodec: numcodecs.GZip}
_ZARR2_CODECS = (*_ZARR3_CODECS.values(), numcodecs.Zlib, numcodecs.LZ4)


class ZarrSource(DirectSource):
    @classmethod
    def of(cls, array: zarr.Array) -> "ZarrSource | None":
        """The direct route to an array; None if it is remote, or its layout needs zarr's route."""
        folder = _folder(array)
        if folder is None or not _has_a_file_for_each_regular_chunk(array):
            return None
        coding = _coding(array)
        return None if coding is None else cls(array, folder, coding)

    def __init__(self, array: zarr.Array, folder: Path, coding: ChunkCoding) -> None:
        super().__init__(array.shape, array.chunks, coding)
        self._array = array
        self._folder = folder
        self.origins = (LocalOrigin(folder),)

    def locate(self, index: ChunkIndex) -> ByteRange:
        key = self._array.metadata.encode_chunk_key(index)
        self.origins[0].will_read(key)
        return ByteRange(self._folder / key)

    def fill_value(self, index: ChunkIndex) -> Any:
        """zarr is asked, since it can be set to refuse absent chunks."""
        corner = tuple(place * step for place, step in zip(index, self.stored_chunk, strict=True))
        return self._array[corner]


def stored_chunk_of(array: zarr.Array) -> StoredChunk:
    """What zarr decodes at once, be the grid of chunks regular or rectilinear."""
    try:
        return array.chunks
    except NotImplementedError:  # zarr's documented answer for a rectilinear grid
        return array.read_chunk_sizes  # type: ignore[attr-defined]


def file_shape_of(array: zarr.Array) -> StoredChunk:
    """What zarr stores in one file: a shard, or else a chunk."""
    try:
        return array.shards or array.chunks
    except NotImplementedError:
        return array.write_chunk_sizes  # type: ignore[attr-defined]


def _has_a_file_for_each_regular_chunk(array: zarr.Array) -> bool:
    is_regular = all(isinstance(length, int) for length in file_shape_of(array))
    return array.ndim > 0 and is_regular and array.shards is None


def _coding(array: zarr.Array) -> ChunkCoding | None:
    """None unless the array holds numbers in C order, with at most one known compressor."""
    if array.dtype.kind not in "biuf" or array.filters or len(array.compressors) > 1:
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


def _folder(array: zarr.Array) -> Path | None:
    """The array's local folder. A subclass of a store may read in its own way, so it has none."""
    store = array.store_path.store
    if type(store) is LocalStore:
        return store.root / array.store_path.path
    if type(store) is FsspecStore and store.fs.protocol == ("file", "local"):
        return Path(store.path, array.store_path.path)
    return None
