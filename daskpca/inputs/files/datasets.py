"""Zarr, NetCDF and .npy files as Datasets, opened without reading their values.

xarray decodes the coordinates and whatever else describes the data. The fields keep their stored
values, and their encoding names the format, so that one ``Decoding`` serves every route.
"""

import copy
import functools
import warnings
from collections.abc import Collection, Hashable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import xarray as xr
import zarr
from xarray.backends import ZarrStore

from daskpca.engine.fetching.clients import ByteRange
from daskpca.engine.sources import Hdf5Source
from daskpca.errors import require
from daskpca.inputs import cf
from daskpca.inputs.files import bare, formats
from daskpca.inputs.files.concurrency import side_by_side
from daskpca.inputs.files.formats import Found
from daskpca.inputs.files.remote import hdf5_metadata, netcdf
from daskpca.inputs.storage import description, netcdf3, stored_arrays, xarray_internals
from daskpca.inputs.storage.attributes import describes_storage
from daskpca.inputs.storage.description import FORMAT, Format
from daskpca.inputs.storage.locks import NETCDF_LOCK
from daskpca.inputs.time.dates import holds_dates
from daskpca.limits import require_within_limit

Names = Collection[Hashable]

_UNDECODED: dict[str, Any] = {"decode_cf": False, "create_default_indexes": False}
# Under its own lock, xarray reuses any open handle of the same path, even that of a file which has
# since been replaced. A copy of the lock keeps out the same threads, and gets a fresh handle.
_LOCAL_NETCDF: dict[str, Any] = {
    "engine": "netcdf4",
    "cache": False,
    "lock": copy.copy(NETCDF_LOCK),
}
_HDF_ERROR = -101  # netCDF's one code for every failure of HDF5


def open_datasets(sources: Sequence[Found], wanted: Names) -> list[xr.Dataset]:
    """The variables of each source. Only the ``wanted`` ones, if any, need the direct route.

    They have dates of one type: xarray would give NumPy's up to 2262, and then cftime's.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pyfive")  # what it passes over, h5py reads
        return _open_with_one_type_of_dates(sources, wanted)


def _open_with_one_type_of_dates(sources: Sequence[Found], wanted: Names) -> list[xr.Dataset]:
    opened = _open_each(sources, wanted, cftime=False)
    coords = [coord for dataset in opened for coord in dataset.coords.variables.values()]
    types = {
        coord.dtype.kind for coord in coords if coord.dtype.kind in "MO" and holds_dates(coord)
    }
    return opened if len(types) < 2 else _open_each(sources, wanted, cftime=True)


def _open_each(sources: Sequence[Found], wanted: Names, cftime: bool) -> list[xr.Dataset]:
    """A Dataset for each source. Their metadata is fetched side by side, and decoded in turn."""
    is_remote = any(source.place is None or source.place.url for source in sources)
    fetched = side_by_side(functools.partial(_fetched, wanted), sources, is_remote)
    opened = []
    for source, undecoded in zip(sources, fetched, strict=True):
        with formats.naming(source):
            if source.kind == "Zarr":
                opened.append(_open_zarr(source, undecoded, cftime))
            elif source.kind == "NetCDF":
                root = _netcdf_root(source, wanted)
                opened.append(_netcdf_group(source, "/", root, wanted, cftime))
            else:
                opened.append(
                    xr.Dataset({bare.NAME: bare.npy_variable(Path(source.location.root))})
                )
    return opened


def _fetched(wanted: Names, source: Found) -> xr.Dataset | None:
    """Fetch a source's metadata and coordinates. Those of a Zarr group are returned, undecoded."""
    if source.remote is not None:
        _require_hdf5(source)
    with formats.naming(source):
        if source.remote is not None:
            hdf5_metadata.fetch(source.remote, wanted)
        return _undecoded_group(source.node) if isinstance(source.node, zarr.Group) else None


def _require_hdf5(source: Found) -> None:
    assert source.remote is not None
    is_classic = source.remote.read(ByteRange(0, 3)) == b"CDF"
    if is_classic or source.kind != "NetCDF":
        raise ValueError(
            f"{source} is {'classic NetCDF' if is_classic else source.kind}, which is read from a "
            "file system only. Download it, or convert it to NetCDF-4 or Zarr, which are read by "
            "URL."
        )


def open_subgroups(source: Found) -> dict[str, xr.Dataset]:
    """The groups of a NetCDF file, by their paths. Each has the coordinates of those above it."""
    with formats.naming(source):
        if source.remote is None:
            tree = xr.open_datatree(source.location.root, decode_cf=False, **_LOCAL_NETCDF)
        else:
            tree = netcdf.open_tree(source.remote)
        return {
            node.path.lstrip("/"): _netcdf_group(source, node.path, node.to_dataset(), (), False)
            for node in tree.descendants
        }


def _netcdf_root(source: Found, wanted: Names) -> xr.Dataset:
    if source.remote is not None:
        return netcdf.open_root(source.remote, wanted)
    require("netCDF4", "netcdf")
    netcdf3.require_whole(source.location.root)
    try:
        return xr.open_dataset(source.location.root, **_LOCAL_NETCDF, **_UNDECODED)
    except OSError as error:
        if error.errno != _HDF_ERROR:
            raise
        raise OSError(
            f"HDF5 cannot open {source}. If it is open elsewhere, for writing or without locking, "
            "close it there. Otherwise it is damaged or cut short: copy it again."
        ) from error


def _netcdf_group(
    source: Found, path: str, undecoded: xr.Dataset, wanted: Names, cftime: bool
) -> xr.Dataset:
    dataset = _decoded(undecoded, cftime)
    fields = _stored_fields(dataset, undecoded)
    if fields and source.remote is None and find_spec("h5py"):
        with NETCDF_LOCK:
            fields = _with_hdf5_facts(fields, source.location.root, path, wanted)
    return dataset.assign(fields)


def _with_hdf5_facts(
    fields: dict[Hashable, xr.Variable], filename: str, path: str, wanted: Names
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
                found[name] = _as_hdf5_has_it(field, group[name], name in wanted or not wanted)
        return found


def _as_hdf5_has_it(field: xr.Variable, dataset: Any, is_wanted: bool) -> xr.Variable:
    # netCDF pads a variable to the length of an unlimited dimension, and renames one that is
    # called like a dimension. HDF5's dataset of that name is then not the whole field.
    if dataset.shape != field.shape:
        return field
    field.encoding.update(description.hdf5_encoding(dataset))
    direct = Hdf5Source.of(dataset) if is_wanted else None
    if direct is None:
        return field
    return bare.lazy_variable(field.dims, direct, field.attrs, field.encoding)


def _open_zarr(source: Found, undecoded: xr.Dataset | None, cftime: bool) -> xr.Dataset:
    node = source.node
    assert node is not None
    if undecoded is None:
        arrays = {bare.NAME: node} if isinstance(node, zarr.Array) else dict(node.arrays())
        return _from_bare_arrays(arrays, cftime)
    dataset = _decoded(undecoded, cftime)
    fields = _stored_fields(dataset, undecoded)
    for field in fields.values():
        field.encoding[FORMAT] = Format.ZARR
    return dataset.assign(fields)


def _undecoded_group(group: zarr.Group) -> xr.Dataset | None:
    """A group with its coordinates in memory; None if its arrays have no dimension names."""
    arrays = dict(group.arrays())
    if not arrays:
        raise ValueError(
            "The Zarr group lists no arrays. Add a subgroup or an array to the path; on a web "
            "server that lists no folders, consolidate the store's metadata."
        )
    require_within_limit(len(arrays), "variables")
    if any(array.ndim and not description.dimension_names(array) for array in arrays.values()):
        return None
    # Zarr 2 has no other place for _FillValue than the array's own fill value.
    is_mask = group.metadata.zarr_format == 2
    store = ZarrStore(group, mode="r", use_zarr_fill_value_as_mask=is_mask)
    undecoded = xr.open_dataset(store, engine="store", cache=False, **_UNDECODED)
    names = [name for name, own in undecoded.variables.items() if _is_read_at_once(name, own)]
    for name in names:
        stored_arrays.require_few_chunks(arrays[str(name)])
    variables = [undecoded.variables[name] for name in names]
    for variable, values in zip(variables, side_by_side(_values, variables, True), strict=True):
        variable.data = values
    return undecoded


def _is_read_at_once(name: Hashable, variable: xr.Variable) -> bool:
    """Whether xarray would read it, in several requests in turn, to decode or to index it."""
    is_time = " since " in str(variable.attrs.get("units", "")) and variable.ndim == 1
    return variable.dims == (name,) or is_time


def _values(variable: xr.Variable) -> Any:
    source = xarray_internals.source_behind(variable)
    return variable.to_numpy() if source is None else source[(slice(None),) * source.ndim]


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
    """The Dataset decoded by xarray. Times that it cannot decode stay the stored numbers."""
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
