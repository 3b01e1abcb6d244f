"""Arrays that lie in a file, read slice by slice and decoded on the way."""

import math
import mmap
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from daskpca.arrays import Array, is_sparse, namespace
from daskpca.labels import netcdf3
from daskpca.labels.decoding import (
    Decoding,
    OutOfRange,
    decoded_attrs,
    decoding_for,
    describes_storage,
)
from daskpca.labels.wording import title

BAND_BYTES = 16 * 2**20
"""Stored chunks are joined along the samples until a band of all features is about this large."""

_GRID_ENCODING = {"grid_mapping", "coordinates", "cell_measures"}
_NETCDF_LOCK = threading.Lock()  # the netCDF library is not safe for threads


def is_stored(array: Any) -> bool:
    """Whether this has a shape, a dtype and slicing, and is not known to be in memory."""
    if isinstance(array, np.ndarray):
        return _mapping_of(array) is not None
    if isinstance(array, da.Array | pd.Series) or is_sparse(array) or namespace(array) is not np:
        return False
    has_dtype = isinstance(getattr(array, "dtype", None), np.dtype)
    return has_dtype and hasattr(array, "shape") and hasattr(array, "__getitem__")


def bare_values(array: Any) -> da.Array:
    """Of a Zarr, netCDF4, HDF5 or memory-mapped array whose first axis counts the samples."""
    attrs, encoding, chunks = description(array)
    netcdf3.require_whole(encoding.get("source"))
    decoding = decoding_for(array.dtype, attrs, encoding, "The array")
    return _Slices(array, decoding).chunked(chunks, sample_axes=[0])


def lazily_decoded(
    array: xr.DataArray,
    samples: Collection,
    outside: OutOfRange = "refuse",
    origin: str | None = None,
) -> xr.DataArray:
    """The same variable on a Dask array, with nothing left to decode. Errors name the origin."""
    values = da.asarray(labelled_values(array, samples, outside, origin))
    decoded = array.copy(deep=False, data=values)
    decoded.attrs = decoded_attrs(array.attrs)
    decoded.encoding = {key: array.encoding[key] for key in _GRID_ENCODING & set(array.encoding)}
    return decoded


def labelled_values(
    array: xr.DataArray,
    samples: Collection,
    outside: OutOfRange = "refuse",
    origin: str | None = None,
) -> Array:
    """Decoded, in the order of the array's dimensions. Nothing is read from a file."""
    what = title(array) + (f" in {origin}" if origin else "")
    netcdf3.require_whole(array.encoding.get("source"))
    decoding = decoding_for(array.dtype, array.attrs, array.encoding, what, outside)
    if array.chunks:
        return array.data.map_blocks(decoding, dtype=decoding.dtype) if decoding else array.data
    from_file = origin or "dtype" in array.encoding or _mapping_of(array.data) is not None
    if not (decoding or from_file):
        return array.data
    stored = array.encoding.get("preferred_chunks")
    chunks = [stored.get(dim, 1) for dim in array.dims] if stored else None
    sample_axes = [axis for axis, dim in enumerate(array.dims) if dim in samples]
    return _Slices(array.variable, decoding, origin).chunked(chunks, sample_axes)


def description(array: Any) -> tuple[dict, dict, Sequence[int] | None]:
    """A bare array's attributes, the encoding that xarray would give it, and its chunks."""
    encoding: dict[str, Any] = {"dtype": array.dtype}
    if _is_netcdf(array):
        chunks = array.chunking()
        attrs = {key: array.getncattr(key) for key in array.ncattrs()}
        encoding["source"] = array.group().filepath()
        return attrs, encoding, chunks if isinstance(chunks, list) else None
    own = array.attrs if isinstance(getattr(array, "attrs", None), Mapping) else {}
    attrs = {key: own[key] for key in own if describes_storage(key)}
    encoding["fill_value"] = getattr(array, "fillvalue", None)
    if isinstance(array, zarr.Array):
        encoding["fill_value"] = fill = array.metadata.fill_value
        # xarray keeps _FillValue as the fill value of Zarr 2, and as an attribute in Zarr 3.
        if "_ARRAY_DIMENSIONS" in own and array.metadata.zarr_format == 2 and fill is not None:
            attrs.setdefault("_FillValue", fill)
    chunks = getattr(array, "chunks", None)
    return attrs, encoding, chunks if isinstance(chunks, tuple) else None


def read_chunks(
    shape: Sequence[int], stored: Sequence[int] | None, itemsize: int, sample_axes: Sequence[int]
) -> tuple[int, ...]:
    """Whole stored chunks, so that none is decoded twice; contiguous data by whole samples."""
    stored = stored or [1 if axis in sample_axes else size for axis, size in enumerate(shape)]
    chunks = [max(1, min(chunk, size)) for chunk, size in zip(stored, shape, strict=True)]
    for axis in reversed(sample_axes):
        band = math.prod(chunks[i] if i in sample_axes else size for i, size in enumerate(shape))
        joined = max(1, BAND_BYTES // max(1, band * itemsize))
        chunks[axis] = max(1, min(chunks[axis] * joined, shape[axis]))
    return tuple(chunks)


class _Slices:
    def __init__(self, array: Any, decoding: Decoding | None, origin: str | None = None) -> None:
        self._array, self._decoding, self._origin = array, decoding, origin
        self.shape, self.ndim = tuple(array.shape), len(array.shape)
        self.dtype = decoding.dtype if decoding else array.dtype

    def chunked(self, stored: Sequence[int] | None, sample_axes: Sequence[int]) -> da.Array:
        chunks = read_chunks(self.shape, stored, self.dtype.itemsize, sample_axes)
        meta = np.empty((0,) * self.ndim, self.dtype)  # netCDF4 cannot read every empty slice
        return da.from_array(self, chunks, name=False, asarray=False, fancy=False, meta=meta)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        try:
            chunk = _read(self._array, key)
        except Exception as error:
            if self._origin:
                axes = zip(self._array.dims, key, strict=False)
                region = "".join(f", {dim} {at.start}:{at.stop}" for dim, at in axes)
                error.add_note(f"while reading {self._origin}{region}")
            raise
        return self._decoding(chunk) if self._decoding else chunk


def _read(array: Any, key: tuple[slice, ...]) -> np.ndarray:
    if _is_netcdf(array):
        return _read_undecoded(array, key)
    chunk = array[key]
    chunk = chunk if np.ma.isMaskedArray(chunk) else np.asarray(chunk)
    if (mapping := _mapping_of(chunk)) is not None:
        chunk = chunk.copy(order="K")
        _release_pages(mapping)
    return chunk


def _is_netcdf(array: Any) -> bool:
    return hasattr(array, "set_auto_maskandscale")


def _read_undecoded(variable: Any, key: tuple[slice, ...]) -> np.ndarray:
    """netCDF4 would mask values outside the valid range, where other ways in refuse them."""
    with _NETCDF_LOCK:
        mask, scale = variable.mask, variable.scale
        variable.set_auto_maskandscale(False)
        try:
            return variable[key]
        finally:
            variable.set_auto_mask(mask)
            variable.set_auto_scale(scale)


def _mapping_of(array: Any) -> np.memmap | None:
    """The memory-mapped file that an array is a view of."""
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    return array if isinstance(array, np.memmap) else None


def _release_pages(mapping: Any) -> None:
    """Every page that was read would otherwise stay in this process's memory."""
    # In mode "c" the pages hold the user's changes, which the file does not.
    if mapping.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        mapping.base.madvise(mmap.MADV_DONTNEED)
