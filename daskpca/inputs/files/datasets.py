"""Zarr, NetCDF and .npy files as Datasets, opened without reading their values.

xarray decodes the coordinates and whatever else describes the data. The fields keep their stored
values, and their encoding names the format, so that one ``Decoding`` serves every route.
"""

import warnings
from collections.abc import Hashable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import xarray as xr
import zarr

from daskpca.engine.sources import Hdf5Source, ZarrSource
from daskpca.engine.sources.sliced import ORIGINS
from daskpca.errors import require
from daskpca.inputs import cf
from daskpca.inputs.files import bare, formats
from daskpca.inputs.files.location import Location
from daskpca.inputs.storage import description, netcdf3, stored
from daskpca.inputs.storage.attributes import describes_storage
from daskpca.inputs.storage.description import FORMAT, Format
from daskpca.inputs.storage.locks import NETCDF_LOCK
from daskpca.limits import require_within_limit

_UNDECODED: dict[str, Any] = {"decode_cf": False, "create_default_indexes": False}
_HDF_ERROR = -101  # netCDF's one code for every failure of HDF5


def open_dataset(source: Location, kind: formats.Format, cftime: bool = False) -> xr.Dataset:
    """The source's variables, each with the chunks it is stored in as ``preferred_chunks``."""
    if kind != "Zarr" and source.url is not None:
        raise ValueError(
            f"{source} is {kind}, which is read from a file system only. Download it, or convert "
            "it to Zarr, which is read by URL."
        )
    with formats.naming(source):
        if kind == "Zarr":
            return _open_zarr(source, cftime)
        if kind == "NetCDF":
            return _open_netcdf(source, cftime)
        return xr.Dataset({bare.NAME: bare.npy_variable(Path(source.root))})


def open_subgroups(source: Location) -> dict[str, xr.Dataset]:
    """The groups of a NetCDF file, by their paths. Each has the coordinates of those above it."""
    with formats.naming(source):
        tree = xr.open_datatree(source.root, engine="netcdf4", cache=False, decode_cf=False)
        return {
            node.path.lstrip("/"): _netcdf_group(source, node.path, node.to_dataset(), cftime=False)
            for node in tree.descendants
        }


def _open_netcdf(source: Location, cftime: bool) -> xr.Dataset:
    require("netCDF4", "netcdf")
    netcdf3.require_whole(source.root)
    try:
        undecoded = xr.open_dataset(source.root, engine="netcdf4", cache=False, **_UNDECODED)
    except OSError as error:
        if error.errno != _HDF_ERROR:
            raise
        raise OSError(
            f"HDF5 cannot open {source}. If it is open elsewhere, for writing or without locking, "
            "close it there. Otherwise it is damaged or cut short: copy it again."
        ) from error
    return _netcdf_group(source, "/", undecoded, cftime)


def _netcdf_group(source: Location, path: str, undecoded: xr.Dataset, cftime: bool) -> xr.Dataset:
    dataset = _decoded(undecoded, cftime)
    fields = _stored_fields(dataset, undecoded)
    if fields and find_spec("h5py"):
        with NETCDF_LOCK:
            fields = _with_hdf5_facts(fields, source.root, path)
    return dataset.assign(fields)


def _with_hdf5_facts(
    fields: dict[Hashable, xr.Variable], filename: str, path: str
) -> dict[Hashable, xr.Variable]:
    """The fields with the format that h5py finds, and on the direct route where they can be."""
    h5py = require("h5py", "netcdf")
    try:
        file = h5py.File(filename)
    except OSError:
        # It is classic NetCDF, or is open elsewhere with other settings or for writing. Only the
        # netCDF library would see a writer's changes that are not yet in the file.
        return fields
    with file:
        group = file[path]
        found = dict(fields)
        for name, field in fields.items():
            if isinstance(group.get(name, getlink=True), h5py.HardLink):
                found[name] = _as_hdf5_has_it(field, group[name])
        return found


def _as_hdf5_has_it(field: xr.Variable, dataset: Any) -> xr.Variable:
    # netCDF pads a variable to the length of an unlimited dimension, and renames one that is
    # called like a dimension. HDF5's dataset of that name is then not the whole field.
    if dataset.shape != field.shape:
        return field
    field.encoding.update(description.hdf5_encoding(dataset))
    return _read_from(Hdf5Source.of(dataset), field)


def _open_zarr(source: Location, cftime: bool) -> xr.Dataset:
    with formats.any_zarr_grid():
        node = formats.zarr_node(source)
        arrays = {bare.NAME: node} if isinstance(node, zarr.Array) else dict(node.arrays())
        _require_fittable_size(arrays)  # before xarray loads the coordinates
        lacks_names = any(a.ndim and not description.dimension_names(a) for a in arrays.values())
        if isinstance(node, zarr.Array) or lacks_names:
            return _from_bare_arrays(arrays, cftime)
        undecoded = xr.open_zarr(
            source.zarr_store(read_only=True),
            chunks=None,
            consolidated=node.metadata.consolidated_metadata is not None,
            zarr_format=node.metadata.zarr_format,
            **_UNDECODED,
        )
    dataset = _decoded(undecoded, cftime)
    fields = _stored_fields(dataset, undecoded)
    for name, field in fields.items():
        field.encoding[FORMAT] = Format.ZARR
        fields[name] = _read_from(ZarrSource.of(arrays[str(name)]), field)
    return dataset.assign(fields)


def _require_fittable_size(arrays: dict[str, zarr.Array]) -> None:
    if not arrays:
        raise ValueError(
            "The Zarr group lists no arrays. Add a subgroup or an array to the path; on a web "
            "server that lists no folders, consolidate the store's metadata."
        )
    require_within_limit(len(arrays), "variables")
    for array in arrays.values():
        stored.require_few_chunks(array)


def _from_bare_arrays(arrays: dict[str, zarr.Array], cftime: bool) -> xr.Dataset:
    """What xarray cannot open: a bare array, or a group whose arrays lack dimension names."""
    variables = {name: bare.zarr_variable(array) for name, array in arrays.items()}
    try:
        dataset = xr.Dataset(variables)
    except ValueError:
        raise ValueError(
            "The arrays of this Zarr group have no dimension names, and differ in shape. Add one "
            f"of them to the path: {', '.join(sorted(arrays))}."
        ) from None
    return _decoded(dataset, cftime, mask_and_scale=False)


def _decoded(undecoded: xr.Dataset, cftime: bool, mask_and_scale: bool = True) -> xr.Dataset:
    """With dates where xarray can decode them, and otherwise with the numbers as stored."""
    options: dict[str, Any] = {"mask_and_scale": mask_and_scale, "decode_timedelta": False}
    dates = xr.coders.CFDatetimeCoder(use_cftime=cftime or None)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Unable to decode time axis into full numpy")
            return xr.decode_cf(undecoded.copy(), decode_times=dates, **options)
    except (ValueError, OverflowError):
        return xr.decode_cf(undecoded.copy(), decode_times=False, **options)


def _stored_fields(dataset: xr.Dataset, undecoded: xr.Dataset) -> dict[Hashable, xr.Variable]:
    """The variables that hold data, with their stored values and the attributes to decode them."""
    fields = {}
    for name in cf.features(cf.with_grid(dataset)):
        array = dataset[name]
        if array.ndim < 2 or array.dtype.kind not in "iuf":
            continue
        field = undecoded.variables[name].copy(deep=False)
        storage = {key: value for key, value in field.attrs.items() if describes_storage(key)}
        field.attrs = array.attrs | storage
        field.encoding = {key: value for key, value in array.encoding.items() if key not in storage}
        fields[name] = field
    return fields


def _read_from(source: Hdf5Source | ZarrSource | None, field: xr.Variable) -> xr.Variable:
    """The field with its values from a direct source, if there is one."""
    if source is None:
        return field
    encoding = {**field.encoding, ORIGINS: source.origins}
    return bare.lazy_variable(field.dims, source, field.attrs, encoding)
