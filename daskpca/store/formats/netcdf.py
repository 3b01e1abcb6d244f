"""The plain groups of a result as one NetCDF-4 file that CDO reads, and back.

The variables of a subgroup lie in the root, with the group's name before their own. How each array
was before it was arranged for CDO, and its attributes as JSON has them, is in the attributes
`PLAIN` and `SUBGROUPS`. The seal follows the end of the HDF5 data, where no reader looks.
"""

import functools
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr

from daskpca.engine.write_tasks import computed_chunks
from daskpca.errors import require
from daskpca.inputs.coords import COMPONENT
from daskpca.inputs.files.location import Location
from daskpca.inputs.storage.locks import NETCDF_LOCK
from daskpca.store.format_version import FORMAT, FORMAT_ATTRIBUTE, require_known_format
from daskpca.store.formats import cdo, netcdf_values, seals
from daskpca.store.groups import Contents, PlainGroup, from_plain, recipe_of

PLAIN = "daskpca_plain"
SUBGROUPS = "daskpca_subgroups"

_LAZY_VALUES = 2**20

find_slot = seals.slot_at_end


class _NotAsWrittenError(Exception):
    """The file is not a result, or another program has changed what daskpca needs of it."""


class _Record(NamedTuple):
    """Where and how an array lies in the file, and the dimensions and type that it had before."""

    name: str
    dims: list[str]
    stored_dims: list[str]
    shape: list[int]
    dtype: str
    attrs: dict[str, Any]


class _StoredGroup(NamedTuple):
    """The root or a subgroup of an open file."""

    node: Any
    """The netCDF4 Dataset or Group that holds its variables."""
    records: dict[str, _Record]
    attrs: dict[str, Any]


_Unfilled = list[tuple[Any, da.Array]]
"""Variables that are still to be filled, with their values."""


def write(path: Path, groups: Mapping[str, PlainGroup], progress: bool | None) -> None:
    """Write the groups, which are keyed by their names, as one file with room for a seal."""
    with NETCDF_LOCK:
        file = require("netCDF4", "netcdf").Dataset(path, "w")
    try:
        with NETCDF_LOCK:
            lazy = _write_groups(file, groups)
        # The blocks are computed without the lock, since they may come from NetCDF files.
        for number, region, values in computed_chunks([values for _, values in lazy], progress):
            with NETCDF_LOCK:
                variable, _ = lazy[number]
                variable[region] = values
    finally:
        with NETCDF_LOCK:
            file.close()
    seals.add_slot_at_end(path)


def read(path: Path, name: object) -> Contents:
    """Return the root and the subgroups of the file at `path`, which errors call by `name`."""
    with _opened(path) as file:
        try:
            groups = _stored_groups(file)
            require_known_format(name, groups[""].attrs[FORMAT_ATTRIBUTE])
            is_model = len(groups) > 1
            plain = {key: _read_group(group, is_model) for key, group in groups.items()}
        except _NotAsWrittenError:
            raise ValueError(
                f"{name} is not a result as PCA.to_netcdf and `daskpca fit` write it, or another "
                "program has changed it, as CDO does. Give the file that they wrote."
            ) from None
    return from_plain(plain.pop("")), {key: from_plain(group) for key, group in plain.items()}


def is_dispensable(location: Location, replacement: Path | None) -> bool:
    """Return whether version 0.2 wrote the file, and its variables and attributes are unchanged."""
    try:
        with location.downloaded() as path, _opened(path) as file:
            if SUBGROUPS in file.ncattrs():  # a later version wrote it, and it has lost its seal
                return False
            groups = _stored_groups(file)
            return (
                groups[""].attrs[FORMAT_ATTRIBUTE] <= FORMAT
                and set(file.groups) == set(groups) - {""}
                and not any(group.groups for group in file.groups.values())
                and all(map(_is_as_described, groups.values()))
            )
    except (_NotAsWrittenError, OSError, ValueError):
        return False


@contextmanager
def _opened(path: Path | str, lock: Any = NETCDF_LOCK) -> Iterator[Any]:
    """Yield the file, open for reading under the lock, with none of netCDF4's decoding."""
    with lock, require("netCDF4", "netcdf").Dataset(path) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        yield file


def _write_groups(file: Any, groups: Mapping[str, PlainGroup]) -> _Unfilled:
    """Write all but the lazy values, and return the variables that are still to be filled."""
    root = groups[""]
    arranged = cdo.arranged(_as_dataset(root))
    names = _free_names([*arranged.dims, *arranged.variables], "", taken=())
    unlimited = cdo.record_axis(arranged)
    for dim, size in arranged.sizes.items():
        file.createDimension(names[dim], None if dim == unlimited else size)
    lazy = _write_variables(file, arranged, names, cdo.variable_hints(arranged))
    subgroups = {}
    for key, group in groups.items():
        if not key:
            continue
        dataset = _as_dataset(group)
        taken = {*file.dimensions, *file.variables}
        own_names = _free_names([*dataset.dims, *dataset.variables], f"{key}_", taken)
        # A dimension of length 0 would be an unlimited one, which CDO takes for the time.
        filled = dataset.drop_dims([dim for dim, size in dataset.sizes.items() if not size])
        for dim, size in filled.sizes.items():
            file.createDimension(own_names[dim], size)
        ignored = dict.fromkeys(filled.variables, cdo.IGNORED)
        lazy += _write_variables(file, filled, own_names, ignored)
        subgroups[key] = _describe_group(group, dataset, own_names)
    attrs = {key: value for key, value in root.attrs.items() if key != "coordinates"}
    listed = " ".join(names[key] for key in arranged.coords if key not in arranged.dims)
    if listed:
        attrs["coordinates"] = listed
    attrs[PLAIN] = json.dumps(_describe_group(root, arranged, names))
    attrs[SUBGROUPS] = json.dumps(subgroups)
    netcdf_values.set_attributes(file, attrs)
    return lazy


def _write_variables(
    file: Any, arranged: xr.Dataset, names: Mapping[Any, str], hints: Mapping[Any, dict]
) -> _Unfilled:
    """Create the variables under their `names`, and return those that are still to be filled.

    `hints` has each variable's attributes for CDO.
    """
    lazy = []
    for key, variable in arranged.variables.items():
        dims = [names[dim] for dim in variable.dims]
        values, attrs = netcdf_values.stored(variable.data, variable.attrs)
        if values.dtype == object and variable.dims == (key,):
            values = netcdf_values.as_characters(values)
            dims.append(file.createDimension(f"{names[key]}_text_length", values.shape[1]).name)
        fill = np.nan if values.dtype.kind == "f" and key not in arranged.coords else False
        kind = str if values.dtype == object else np.dtype(values.dtype.newbyteorder("="))
        target = file.createVariable(names[key], kind, dims, fill_value=fill)
        attrs |= hints[key]
        if "coordinates" in attrs:
            attrs["coordinates"] = " ".join(names[name] for name in attrs["coordinates"])
        if variable.ndim == 1 and variable.dims != (key,) and " since " in str(attrs.get("units")):
            attrs["units"] = cdo.disguised_time_units(attrs["units"])
        netcdf_values.set_attributes(target, attrs)
        target.set_auto_maskandscale(False)
        if isinstance(values, da.Array):
            lazy.append((target, values))
        elif values.size:
            target[...] = values
        if values.dtype == "S1":
            target.setncattr("_Encoding", "utf-8")  # by which xarray gives text
    return lazy


def _describe_group(group: PlainGroup, arranged: xr.Dataset, names: Mapping[Any, str]) -> list:
    """Return the record of each array, and the group's attributes, for storing as JSON."""
    records = {}
    for key, array in group.arrays.items():
        records[key] = _Record(
            name=names[key],
            dims=list(array.dims),
            stored_dims=list(map(str, arranged[key].dims)),
            shape=list(array.values.shape),
            dtype=netcdf_values.type_code(array.values),
            attrs=array.attrs,
        )
    return [records, group.attrs]


def _stored_groups(file: Any) -> dict[str, _StoredGroup]:
    """Return the root and each subgroup of an open file by their names. The root's is empty."""
    try:
        root = _stored_group(file, _json_attribute(file, PLAIN))
        groups = {"": root}
        for name in recipe_of(root.attrs)["groups"]:
            if SUBGROUPS in file.ncattrs():
                groups[name] = _stored_group(file, _json_attribute(file, SUBGROUPS)[name])
            else:  # format 2 has NetCDF's own groups
                node = file.groups[name]
                groups[name] = _stored_group(node, _json_attribute(node, PLAIN))
    except (KeyError, json.JSONDecodeError):
        raise _NotAsWrittenError from None
    if FORMAT_ATTRIBUTE not in root.attrs:
        raise _NotAsWrittenError
    return groups


def _stored_group(node: Any, description: list) -> _StoredGroup:
    records, attrs = description
    return _StoredGroup(node, {key: _Record(*record) for key, record in records.items()}, attrs)


def _json_attribute(node: Any, name: str) -> Any:
    if name not in node.ncattrs():
        raise _NotAsWrittenError
    return json.loads(node.getncattr(name))


def _read_group(group: _StoredGroup, is_model: bool) -> xr.Dataset:
    """Return the plain group, as a Zarr store of it would open with no decoding."""
    node, records, attrs = group
    resizable: set[str] = set()  # a user may have appended to the scores
    for key, record in records.items():
        if key.endswith("scores"):
            resizable.update(dim for dim in record.dims if dim != COMPONENT)
    variables = {}
    for key, record in records.items():
        if 0 in record.shape:
            variables[key] = xr.Variable(
                record.dims, np.empty(record.shape, record.dtype), record.attrs
            )
            continue
        stored = _checked_variable(node, record, resizable)
        # Scores and data may be far larger than a model, so they are read only when they are used.
        is_bulk = key.endswith("scores") or (not is_model and key not in recipe_of(attrs)["coords"])
        values = _as_dask_array(stored) if is_bulk and stored.size > _LAZY_VALUES else stored[...]
        values = netcdf_values.restored(values, record.dtype, record.attrs)
        variable = xr.Variable(record.stored_dims, values, record.attrs)
        squeezed = [dim for dim in record.dims if dim not in variable.dims]
        variables[key] = variable.set_dims([*squeezed, *variable.dims]).transpose(*record.dims)
    return xr.Dataset(variables, attrs=attrs)


def _checked_variable(node: Any, record: _Record, resizable: Collection[str]) -> Any:
    """Return a record's variable, unless it has been removed, cut, transposed or re-dated."""
    stored = node.variables.get(record.name)
    if stored is None or stored.ndim < len(record.stored_dims):
        raise _NotAsWrittenError
    sizes = dict(zip(record.dims, record.shape, strict=True))
    for dim, name, size in zip(record.stored_dims, stored.dimensions, stored.shape, strict=False):
        has_same_name = name.endswith(_legal_name(dim).lstrip("_"))
        if not has_same_name or (size != sizes[dim] and dim not in resizable):
            raise _NotAsWrittenError
    holds_dates = netcdf_values.ticks_per_second(record.dtype, record.attrs) is not None
    units = str(getattr(stored, "units", ""))
    if holds_dates and not units.strip().startswith(netcdf_values.SECONDS):
        raise _NotAsWrittenError
    return stored


def _as_dask_array(stored: Any) -> da.Array:
    chunks = da.core.normalize_chunks("auto", stored.shape, _LAZY_VALUES * 16, stored.dtype)
    read = functools.partial(_read_block, NETCDF_LOCK, stored.group().filepath(), stored.name)
    return da.map_blocks(read, chunks=chunks, meta=np.empty((0,) * stored.ndim, stored.dtype))


def _read_block(lock: Any, path: str, name: str, block_info: dict) -> np.ndarray:
    """Read one block of a variable. The file is opened anew, so that it can be replaced."""
    with _opened(path, lock) as file:
        return file[name][tuple(slice(*ends) for ends in block_info[None]["array-location"])]


def _is_as_described(group: _StoredGroup) -> bool:
    """Return whether a group of format 2 has just the variables and attributes on record."""
    node, records, attrs = group
    if set(node.variables) != {record.name for record in records.values()}:
        return False
    if not netcdf_values.has_only(node, attrs, added={PLAIN, "coordinates"}):
        return False
    coords = recipe_of(attrs)["coords"]
    for key, record in records.items():
        stored = _checked_variable(node, record, resizable=())
        added = {"coordinates", "dtype", "_Encoding"}
        added.add("units" if key in coords else "_FillValue")
        if not netcdf_values.has_only(stored, record.attrs, added):
            return False
    return True


def _as_dataset(group: PlainGroup) -> xr.Dataset:
    variables = {key: xr.Variable(*array) for key, array in group.arrays.items()}
    listed = group.attrs.get("coordinates", "").split()
    coords = {key: v for key, v in variables.items() if key in listed or v.dims == (key,)}
    others = {key: v for key, v in variables.items() if key not in coords}
    return xr.Dataset(others, xr.Coordinates(coords, indexes={}))


def _free_names(keys: list, prefix: str, taken: Collection[str]) -> dict[Any, str]:
    """Return for each key a legal name that starts with the prefix, and that nothing else has."""
    names: dict[Any, str] = {}
    for key in dict.fromkeys(keys):
        name = _legal_name(prefix + key)
        while name in taken or name in names.values() or (name != key and name in keys):
            name = f"_{name}"
        names[key] = name
    return names


def _legal_name(name: str) -> str:
    """Return the name as NetCDF allows it: starting with a letter, a digit or an underscore."""
    name = name.replace("\x7f", "_")
    return name if re.match(r"\w", name) else f"_{name}"
