"""Arrays that lie in a file, as sources that are read slice by slice and decoded on the way."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from daskpca.engine.sources import MemorySource, SlicedSource, Source, ZarrSource, source_of
from daskpca.engine.sources.base import count_chunks
from daskpca.engine.sources.sliced import memory_map_of
from daskpca.inputs.storage import netcdf3
from daskpca.inputs.storage.decoding import (
    OutOfRange,
    decoded_attrs,
    decoding_for,
    describes_storage,
)
from daskpca.inputs.storage.locks import NETCDF_LOCK
from daskpca.inputs.wording import title
from daskpca.limits import require_within_limit
from daskpca.numerics.arrays import is_sparse, namespace

_GRID_ENCODING = {"grid_mapping", "coordinates", "cell_measures"}


def is_stored(data: Any) -> bool:
    """Whether this has a shape, a dtype and slicing, and is not known to be in memory."""
    if isinstance(data, np.ndarray):
        return memory_map_of(data) is not None
    if isinstance(data, da.Array) or is_sparse(data) or namespace(data) is not np:
        return False
    has_dtype = isinstance(getattr(data, "dtype", None), np.dtype)
    return has_dtype and hasattr(data, "shape") and hasattr(data, "__getitem__")


def bare_source(array: Any) -> Source:
    """Of a Zarr, netCDF4, HDF5 or memory-mapped array."""
    attrs, encoding, chunk = description(array)
    netcdf3.require_whole(encoding.get("source"))
    decoding = decoding_for(array.dtype, attrs, encoding, "The array")
    return SlicedSource(quickest(array), chunk, decoding)


def quickest(array: Any) -> Any:
    """Something that gives the array's stored values when it is sliced."""
    if isinstance(array, zarr.Array):
        require_few_chunks(array)
        return ZarrSource.of(array) or array
    if _is_netcdf(array):
        return _Undecoded(array)
    libraries = {kind.__module__.partition(".")[0] for kind in type(array).__mro__}
    return _Locked(array) if libraries & {"h5py", "h5netcdf"} else array


def require_few_chunks(array: zarr.Array) -> None:
    count = count_chunks(array.shape, array.shards or array.chunks)
    require_within_limit(count, "chunks", f"The array {array.basename}".rstrip())


def labelled_source(
    array: xr.DataArray, outside: OutOfRange = "refuse", origin: str | None = None
) -> Source:
    """Nothing is read from a file. A read that fails names the ``origin``, if there is one."""
    netcdf3.require_whole(array.encoding.get("source"))
    what = title(array) + (f" in {origin}" if origin else "")
    decoding = decoding_for(array.dtype, array.attrs, array.encoding, what, outside)
    if array.chunks:
        lazy = array.data.map_blocks(decoding, dtype=decoding.dtype) if decoding else array.data
        return source_of(lazy)
    from_file = origin or "dtype" in array.encoding or memory_map_of(array.data) is not None
    if not (decoding or from_file):
        return MemorySource(array.data)
    stored = array.encoding.get("preferred_chunks")
    chunk = [stored.get(dim, 1) for dim in array.dims] if stored else None
    describe = functools.partial(_region_of, origin, array.dims) if origin else None
    return SlicedSource(array.variable, chunk, decoding, describe)


def lazily_decoded(
    array: xr.DataArray,
    samples: Collection,
    outside: OutOfRange = "refuse",
    origin: str | None = None,
) -> xr.DataArray:
    """The same variable on a Dask array, with nothing left to decode."""
    source = labelled_source(array, outside, origin)
    chunks = source.chunks([axis for axis, dim in enumerate(array.dims) if dim in samples])
    decoded = array.copy(deep=False, data=source.lazy(chunks))
    decoded.attrs = decoded_attrs(array.attrs)
    decoded.encoding = {key: array.encoding[key] for key in _GRID_ENCODING & set(array.encoding)}
    return decoded


def description(array: Any) -> tuple[dict, dict, Sequence[int] | None]:
    """A bare array's attributes, the encoding that xarray would give it, and its chunks."""
    encoding: dict[str, Any] = {"dtype": array.dtype}
    if isinstance(array, xr.Variable):
        return array.attrs, array.encoding, None
    if _is_netcdf(array):
        chunks = array.chunking() if hasattr(array, "group") else None  # not one of an MFDataset
        attrs = {key: getattr(array, key) for key in array.ncattrs()}
        encoding["source"] = array.group().filepath() if hasattr(array, "group") else None
        return attrs, encoding, chunks if isinstance(chunks, list) else None
    own = array.attrs if isinstance(getattr(array, "attrs", None), Mapping) else {}
    attrs = {key: own[key] for key in own if describes_storage(key)}
    if hasattr(array, "fillvalue"):
        encoding["fill_value"] = array.fillvalue
    if isinstance(array, zarr.Array):
        encoding["fill_value"] = fill = array.metadata.fill_value
        # xarray keeps _FillValue as the fill value of Zarr 2, and as an attribute in Zarr 3.
        if "_ARRAY_DIMENSIONS" in own and array.metadata.zarr_format == 2 and fill is not None:
            attrs.setdefault("_FillValue", fill)
    chunks = getattr(array, "chunks", None)
    return attrs, encoding, chunks if isinstance(chunks, tuple) else None


def _region_of(origin: str, dims: Sequence, region: tuple[slice, ...]) -> str:
    return origin + "".join(
        f", {dim} {at.start}:{at.stop}" for dim, at in zip(dims, region, strict=False)
    )


def _is_netcdf(array: Any) -> bool:
    return hasattr(array, "set_auto_maskandscale")


class _Undecoded:
    """netCDF4 would mask values outside the valid range, where other ways in refuse them."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.shape, self.dtype = variable, variable.shape, variable.dtype

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        variable = self._variable
        with NETCDF_LOCK:
            mask, scale = (getattr(variable, name, True) for name in ("mask", "scale"))
            variable.set_auto_maskandscale(False)
            try:
                return variable[region]
            finally:
                variable.set_auto_mask(mask)
                variable.set_auto_scale(scale)


class _Locked:
    """An array of h5py or h5netcdf, which may share its HDF5 library with netCDF4."""

    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, region: tuple[slice, ...]) -> np.ndarray:
        with NETCDF_LOCK:
            return self._array[region]
