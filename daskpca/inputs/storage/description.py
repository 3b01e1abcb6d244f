"""What is known of a stored array without reading it, and above all which format it came from."""

import enum
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
import zarr

from daskpca.engine.sources.base import StoredChunk
from daskpca.engine.sources.formats.hdf5_files import fill_value_of
from daskpca.engine.sources.formats.zarr_files import stored_chunk_of
from daskpca.inputs.storage.attributes import describes_storage
from daskpca.inputs.storage.locks import NETCDF_LOCK

FORMAT = "daskpca_format"
"""The key in a variable's encoding under which daskpca's own openers name its format."""

_CLASSIC_NETCDF_TYPES = ("i1", "i2", "i4", "f4", "f8")


class Format(enum.StrEnum):
    """The format that an array is stored in, which decides the conventions for its values."""

    NETCDF = "NetCDF"
    HDF5 = "HDF5"
    ZARR = "Zarr"
    RASTER = "raster"
    OTHER = "other"
    """A format with no conventions of its own, such as a memory map."""


@dataclass(frozen=True)
class Description:
    """The type, attributes, format and chunks of an array, as its opener found them."""

    dtype: np.dtype
    """The type of the values as they are read."""
    attrs: Mapping[Any, Any]
    """The attributes, which include whatever is still to be decoded."""
    format: Format | None = None
    """None for values that were computed: arithmetic keeps the attributes, which may be stale."""
    encoding: Mapping[Any, Any] = field(default_factory=dict)
    """What has been decoded already, as in xarray, and Zarr's or HDF5's ``fill_value``."""
    name: Hashable | None = None
    dims: tuple[Hashable, ...] = ()
    """Empty if the axes have no names."""
    stored_chunk: StoredChunk | None = None

    @property
    def stored_dtype(self) -> np.dtype:
        return np.dtype(self.encoding.get("dtype", self.dtype))


def of_labelled(array: xr.DataArray | xr.Variable) -> Description:
    """Return the description of an xarray variable."""
    return Description(
        array.dtype,
        array.attrs,
        _format_in_encoding(array),
        encoding=array.encoding,
        name=array.name if isinstance(array, xr.DataArray) else None,
        dims=array.dims,
        stored_chunk=_preferred_chunk(array),
    )


def of_bare(array: Any) -> Description:
    """Return the description of a zarr, netCDF4, h5py or h5netcdf array, or of any sliceable."""
    if isinstance(array, xr.Variable):
        return of_labelled(array)
    if isinstance(array, zarr.Array):
        return _of_zarr(array)
    if is_netcdf4_variable(array):
        with NETCDF_LOCK:
            return _of_netcdf4(array)
    if is_from(array, "h5netcdf"):
        with NETCDF_LOCK:
            return _of_h5netcdf(array)
    if is_from(array, "h5py"):
        with NETCDF_LOCK:
            return _of_h5py(array)
    chunks = getattr(array, "chunks", None)
    stored_chunk = chunks if isinstance(chunks, tuple) else None
    return Description(array.dtype, _storage_attrs(array), Format.OTHER, stored_chunk=stored_chunk)


def is_netcdf4_variable(array: Any) -> bool:
    """Return whether this is a variable of a ``netCDF4.Dataset`` or of an ``MFDataset``."""
    return hasattr(array, "set_auto_maskandscale")


def is_from(array: Any, library: str) -> bool:
    """Return whether the array's class, or a base of it, belongs to this optional library."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(array).__mro__)


def hdf5_encoding(dataset: Any) -> dict[str, Any]:
    """Return the format and the fill value of an h5py dataset, as an encoding.

    A file of netCDF before 4.4.1 counts as plain HDF5. Its fill value is still netCDF's default.
    """
    is_netcdf = "_NCProperties" in dataset.file.attrs
    if is_netcdf:
        return {FORMAT: Format.NETCDF}
    return {FORMAT: Format.HDF5, "fill_value": fill_value_of(dataset)}


def dimension_names(array: zarr.Array) -> tuple[str, ...]:
    """Return the names of a Zarr 2 or Zarr 3 array's axes; empty if any lacks one."""
    names: Any = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and all(names) else ()


def _format_in_encoding(array: xr.DataArray | xr.Variable) -> Format | None:
    """Return the format that the variable's opener recorded. Each engine leaves its own key."""
    encoding = array.encoding
    if FORMAT in encoding:
        return Format(encoding[FORMAT])
    if "rasterio_dtype" in encoding:
        return Format.RASTER
    if "dtype" not in encoding:
        return None
    if "compressors" in encoding:
        return Format.ZARR
    if "original_shape" in encoding:  # the engines netcdf4 and h5netcdf
        return _netcdf_or_hdf5(array.dims)
    # The engines scipy and pydap, which read classic NetCDF, record only the type.
    is_classic = np.dtype(encoding["dtype"]).str[1:] in _CLASSIC_NETCDF_TYPES
    return Format.NETCDF if is_classic and "source" not in encoding else Format.OTHER


def _netcdf_or_hdf5(dims: tuple[Hashable, ...]) -> Format:
    """Return the format of what a netCDF library opened. It makes up names for HDF5's axes."""
    is_plain_hdf5 = any(str(dim).startswith("phony_dim_") for dim in dims)
    return Format.HDF5 if is_plain_hdf5 else Format.NETCDF


def _preferred_chunk(array: xr.DataArray | xr.Variable) -> StoredChunk | None:
    """Return the shape of a stored chunk from the encoding's ``preferred_chunks``, if any."""
    preferred = array.encoding.get("preferred_chunks")
    if not preferred:
        return None
    chunk = []
    for dim, size in array.sizes.items():
        length = preferred.get(dim, 1)
        if isinstance(length, tuple) and sum(length) != size:  # a part of a rectilinear grid
            length = max(length)
        chunk.append(length)
    return chunk


def _of_zarr(array: zarr.Array) -> Description:
    attrs = _storage_attrs(array)
    fill = array.metadata.fill_value
    # xarray keeps _FillValue as the fill value of Zarr 2, and as an attribute in Zarr 3.
    if "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.zarr_format == 2 and fill is not None:
        attrs.setdefault("_FillValue", fill)
    return Description(
        array.dtype,
        attrs,
        Format.ZARR,
        encoding={"fill_value": fill},
        name=array.basename or None,
        dims=dimension_names(array),
        stored_chunk=stored_chunk_of(array),
    )


def _of_netcdf4(variable: Any) -> Description:
    attrs = {key: getattr(variable, key) for key in variable.ncattrs()}
    if not hasattr(variable, "group"):  # one of an MFDataset
        return Description(variable.dtype, attrs, Format.NETCDF, dims=variable.dimensions)
    chunking = variable.chunking()
    return Description(
        variable.dtype,
        attrs,
        _netcdf_or_hdf5(variable.dimensions),
        encoding={"source": variable.group().filepath()},
        name=variable.name,
        dims=variable.dimensions,
        stored_chunk=chunking if isinstance(chunking, list) else None,
    )


def _of_h5netcdf(variable: Any) -> Description:
    return Description(
        variable.dtype,
        _storage_attrs(variable),
        _netcdf_or_hdf5(variable.dimensions),
        dims=variable.dimensions,
        stored_chunk=variable.chunks,
    )


def _of_h5py(dataset: Any) -> Description:
    encoding = hdf5_encoding(dataset)
    return Description(
        dataset.dtype,
        _storage_attrs(dataset),
        encoding[FORMAT],
        encoding=encoding,
        name=dataset.name and dataset.name.rpartition("/")[2],
        stored_chunk=dataset.chunks,
    )


def _storage_attrs(array: Any) -> dict[Any, Any]:
    """Return only the attributes on storage, because h5py cannot read every type of attribute."""
    attrs = getattr(array, "attrs", None)
    if not isinstance(attrs, Mapping):
        return {}
    return {key: attrs[key] for key in attrs if describes_storage(key)}
