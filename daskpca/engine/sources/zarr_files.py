"""A Zarr array in a local folder, read without zarr's three fresh buffers for each chunk."""

from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, ZstdCodec
from zarr.storage import FsspecStore, LocalStore

from daskpca.engine.sources.direct import DirectSource, decompress, read_bytes

_CODECS = {ZstdCodec: numcodecs.Zstd, BloscCodec: numcodecs.Blosc, GzipCodec: numcodecs.GZip}
_ZARR2_CODECS = (*_CODECS.values(), numcodecs.Zlib, numcodecs.LZ4)


class ZarrSource(DirectSource):
    @classmethod
    def of(cls, array: zarr.Array) -> "ZarrSource | None":
        """None for an array that needs zarr's own route: remote, sharded or otherwise coded."""
        folder, plain = _folder(array), array.ndim and array.dtype.kind in "biuf"
        if not (folder and plain) or array.shards or array.filters or len(array.compressors) > 1:
            return None
        (codec,) = array.compressors or [None]
        if array.metadata.zarr_format == 2:
            known = array.order == "C" and (codec is None or type(codec) in _ZARR2_CODECS)
            return cls(array, folder, codec, array.dtype) if known else None
        if type(array.serializer) is not BytesCodec or (codec and type(codec) not in _CODECS):
            return None
        is_big = array.serializer.to_dict().get("configuration") == {"endian": "big"}
        stored = array.dtype.newbyteorder(">" if is_big else "<")
        return cls(array, folder, codec and _CODECS[type(codec)](), stored)

    def __init__(self, array: zarr.Array, folder: Path, codec: Any, stored_dtype: np.dtype) -> None:
        self._array, self._folder, self._codec = array, folder, codec
        self.shape, self.dtype, self.stored_dtype = array.shape, array.dtype, stored_dtype
        self.stored_chunk, self.is_plain = array.chunks, codec is None

    def decode(self, index: tuple[int, ...], out: np.ndarray) -> None:
        try:
            content = read_bytes(self._folder / self._array.metadata.encode_chunk_key(index))
            if decompress(self._codec, content, out):
                return
        except FileNotFoundError:
            pass
        # zarr gives the fill value of a chunk that is absent, and the error of one that is short.
        values = np.asarray(self._array.blocks[index])
        out[tuple(map(slice, values.shape))] = values


def _folder(array: zarr.Array) -> Path | None:
    """A subclass of a store may read in its own way, so only the two classes themselves count."""
    store, path = array.store_path.store, array.store_path.path
    if type(store) is LocalStore:
        return store.root / path
    is_local = type(store) is FsspecStore and store.fs.protocol == ("file", "local")
    return Path(store.path, path) if is_local else None  # type: ignore[attr-defined]
