"""Arrays that lie in a file, as sources that are read slice by slice and decoded on the way."""

import functools
import os
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from daskpca.engine import dask_internals
from daskpca.engine.sources import (
    DaskSource,
    Decoded,
    MemorySource,
    SlicedSource,
    Source,
    SourceArray,
    ZarrSource,
    source_of,
)
from daskpca.engine.sources.base import Region, count_chunks
from daskpca.engine.sources.formats.zarr_files import file_shape_of
from daskpca.engine.sources.lazy import in_chunks
from daskpca.engine.sources.origins import LocalOrigin
from daskpca.engine.sources.places import Places, extent_of
from daskpca.engine.sources.sliced import memory_map_of
from daskpca.inputs.phrases import title
from daskpca.inputs.storage import description, genotypes, markers, netcdf3, xarray_internals
from daskpca.inputs.storage.attributes import decoded_attrs, is_packed_by_band
from daskpca.inputs.storage.bands import BandDecoding, band_decoding
from daskpca.inputs.storage.decoding import Decoding, OutOfRange, decoding_for
from daskpca.inputs.storage.description import Description
from daskpca.inputs.storage.locks import NETCDF_LOCK
from daskpca.limits import require_within_limit
from daskpca.numerics.arrays import is_sparse, namespace

_GRID_ENCODING = {"grid_mapping", "coordinates", "cell_measures"}
_FILL_NOTE = "daskpca_fill_note"  # the key in the encoding of a variable that is decoded


def is_stored(data: Any) -> bool:
    """Return whether the data has a shape, a dtype and slicing, and may lie in a file."""
    if isinstance(data, np.ndarray):
        return memory_map_of(data) is not None
    if isinstance(data, da.Array) or is_sparse(data) or namespace(data) is not np:
        return False
    has_dtype = isinstance(getattr(data, "dtype", None), np.dtype)
    return has_dtype and hasattr(data, "shape") and hasattr(data, "__getitem__")


def bare_source(array: Any) -> Source:
    """Return a source of the decoded values of a Zarr, netCDF4, HDF5 or memory-mapped array."""
    about = description.of_bare(array)
    decoding = _decoding(about, array.shape, {}, "The array", "refuse")
    source = stored_values(array)
    if not isinstance(source, Source):
        source = SlicedSource(source, about.stored_chunk, _file_of(array, about))
    return Decoded(source, decoding) if decoding else source


def dask_source(array: da.Array) -> Source:
    """Return a source of a Dask array's values as they are. Genotype calls are refused."""
    wrapped = dask_internals.wrapped_array(array)
    if isinstance(wrapped, zarr.Array):
        genotypes.require_no_allele_indexes(description.of_bare(wrapped), array.ndim, "The array")
    return source_of(array, xarray_internals.find_source)


def labelled_source(
    array: xr.DataArray, outside: OutOfRange = "refuse", origin: str | None = None
) -> Source:
    """Return a source of a variable's decoded values, and read none. Errors name ``origin``."""
    what = f"{title(array)} in {origin}" if origin else title(array)
    about = description.of_labelled(array)
    decoding = _decoding(about, array.shape, array.coords, what, outside)
    if array.chunks:
        return _of_dask_array(array.data, decoding)
    source = xarray_internals.source_behind(array.variable)
    if source is None:
        # Asking for the data of a variable that is still in its file would load all of it.
        if not (decoding or origin or about.format) and memory_map_of(array.data) is None:
            return MemorySource(array.data)
        source = SlicedSource(array.variable, about.stored_chunk, _file_of(array.variable, about))
    describe = functools.partial(_places_in_words, origin, array.dims) if origin else None
    return Decoded(source, decoding, describe)


def _of_dask_array(array: da.Array, decoding: Decoding | BandDecoding | None) -> Source:
    source = source_of(array, xarray_internals.find_source)
    if decoding is None:
        return source
    if isinstance(source, DaskSource):
        return DaskSource(decoding.lazily(source.array))
    return in_chunks(Decoded(source, decoding), array.chunks)


def _file_of(array: Any, about: Description) -> LocalOrigin | None:
    """Return the local file that holds all of an array, if that is known."""
    path = about.encoding.get("source")
    if description.is_from(array, "h5py"):
        with NETCDF_LOCK:
            return LocalOrigin(array.file.filename, array.name)
    values = array.data if isinstance(array, xr.Variable) and not about.format else array
    if memory_map_of(values) is not None:
        path = memory_map_of(values).filename
    if isinstance(path, str | os.PathLike) and Path(path).is_file():
        return LocalOrigin(os.fspath(path), about.name)
    return None


def lazily_decoded(array: xr.DataArray, samples: Collection) -> xr.DataArray:
    """Return the same variable on a Dask array, with nothing left to decode."""
    return on_dask(symbolic(array), samples)


def on_dask(array: xr.DataArray, samples: Collection) -> xr.DataArray:
    """Return a ``symbolic`` variable on a Dask array, in chunks that suit these sample dims."""
    source = array.data.source
    chunks = source.chunks([axis for axis, dim in enumerate(array.dims) if dim in samples])
    return array.copy(deep=False, data=source.lazy(chunks))


def symbolic(
    array: xr.DataArray, outside: OutOfRange = "refuse", origin: str | None = None
) -> xr.DataArray:
    """Return the same variable on a ``SourceArray``, with nothing left to decode."""
    decoded = array.copy(deep=False, data=SourceArray(labelled_source(array, outside, origin)))
    decoded.attrs = decoded_attrs(array.attrs)
    decoded.encoding = {key: array.encoding[key] for key in _GRID_ENCODING & set(array.encoding)}
    note = fill_note(array)
    if note:
        decoded.encoding[_FILL_NOTE] = note
    return decoded


def loaded(array: xr.DataArray, outside: OutOfRange = "refuse") -> xr.DataArray:
    """Return the same variable in memory, with nothing left to decode."""
    values = labelled_source(array, outside)[(slice(None),) * array.ndim]
    return xr.DataArray(values, array.coords, array.dims, array.name, decoded_attrs(array.attrs))


def fill_note(array: Any) -> str | None:
    """Return a note for the error about a gap, if an integer is masked that no attribute names."""
    if isinstance(array, xr.DataArray):
        if _FILL_NOTE in array.encoding:
            return array.encoding[_FILL_NOTE]
        return markers.note_on_default_fill(description.of_labelled(array))
    return markers.note_on_default_fill(description.of_bare(array))


def stored_values(array: Any) -> Any:
    """Return an object that gives a bare array's stored values when sliced, on any thread."""
    if isinstance(array, zarr.Array):
        direct = ZarrSource.of(array)
        if direct is None:
            require_few_chunks(array)
        return direct or array
    if description.is_netcdf4_variable(array):
        return _Netcdf4Values(array)
    if description.is_from(array, "h5py") or description.is_from(array, "h5netcdf"):
        return _Hdf5Values(array)
    return array


def require_few_chunks(array: zarr.Array) -> None:
    """Refuse a Zarr array with more chunks than the limit on inputs allows."""
    count = count_chunks(array.shape, file_shape_of(array))
    require_within_limit(count, "chunks", f"The array {array.basename}".rstrip())


def _decoding(
    about: Description,
    shape: Sequence[int],
    coords: Mapping[Hashable, xr.DataArray],
    what: str,
    outside: OutOfRange,
) -> Decoding | BandDecoding | None:
    """Return the decoding that an array needs. A truncated file or genotype calls are refused."""
    netcdf3.require_whole(about.encoding.get("source"))
    genotypes.require_no_allele_indexes(about, len(shape), what)
    if is_packed_by_band({**about.encoding, **about.attrs}):
        return band_decoding(about, shape, coords, what, outside)
    return decoding_for(about, what, outside)


def _places_in_words(origin: str, dims: Sequence, places: Places) -> str:
    extents = zip(dims, map(extent_of, places), strict=True)
    return ", ".join([origin, *(f"{dim} {at.start}:{at.stop}" for dim, at in extents)])


class _Hdf5Values:
    """An array of h5py or h5netcdf, which may share its HDF5 library with netCDF4."""

    def __init__(self, array: Any) -> None:
        self._array = array
        with NETCDF_LOCK:
            self.shape = array.shape
            self.dtype = array.dtype

    def __getitem__(self, region: Region) -> np.ndarray:
        with NETCDF_LOCK:
            return self._array[region]


class _Netcdf4Values(_Hdf5Values):
    """A netCDF4 variable, without its own decoding, which masks what other ways in refuse."""

    def __getitem__(self, region: Region) -> np.ndarray:
        variable = self._array
        with NETCDF_LOCK:
            masks = getattr(variable, "mask", True)
            scales = getattr(variable, "scale", True)
            variable.set_auto_maskandscale(False)
            try:
                return variable[region]
            finally:
                variable.set_auto_mask(masks)
                variable.set_auto_scale(scales)
