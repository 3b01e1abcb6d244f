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


class _Record(NamedTuple):
    """How an array lies in the file, and how it was."""

    name: str
    dims: list[str]
    stored_dims: list[str]
    shape: list[int]
    dtype: str
    attrs: dict[str, Any]


_Lazy = list[tuple[Any, da.Array]]
"""Variables that are still to be filled, with their values."""


def write(path: Path, groups: Mapping[str, PlainGroup], progress: bool | None) -> None:
    """The groups are keyed by their names, and the root by ""."""
    with NETCDF_LOCK:
        file = require("netCDF4", "netcdf").Dataset(path, "w")
    try:
        with NETCDF_LOCK:
            lazy = _write_groups(file, groups)
        # The blocks are computed without the lock, since they may come from NetCDF files.
        for number, region, values in computed_chunks([values for _, values in lazy], progress):
            with NETCDF_LOCK:
                lazy[number][0][region] = values
    finally:
        with NETCDF_LOCK:
            file.close()
    seals.add_slot_at_end(path)


def read(path: Path, name: object) -> Contents:
    """The root and the subgroups of the file at `path`, which errors call by this `name`."""
    with _opened(path) as file:
        try:
            descriptions = _descriptions(file)
            require_known_format(name, descriptions[""][2][FORMAT_ATTRIBUTE])
            is_model = len(descriptions) > 1
            plain = {key: _read_group(*own, is_model) for key, own in descriptions.items()}
        except (AttributeError, LookupError, json.JSONDecodeError):
            raise ValueError(
                f"{name} is not a result as PCA.to_netcdf and `daskpca fit` write it, or another "
                "program has changed it, as CDO does. Give the file that they wrote."
            ) from None
    return from_plain(plain.pop("")), {key: from_plain(group) for key, group in plain.items()}


def is_dispensable(location: Location, replacement: Path | None) -> bool:
    """Whether version 0.2 wrote the file, and it has just the variables and attributes it had."""
    try:
        with location.downloaded() as path, _opened(path) as file:
            if SUBGROUPS in file.ncattrs():  # it has lost its seal
                return False
            descriptions = _descriptions(file)
            return (
                descriptions[""][2][FORMAT_ATTRIBUTE] <= FORMAT
                and set(file.groups) == set(descriptions) - {""}
                and not any(group.groups for group in file.groups.values())
                and all(_is_as_described(*own) for own in descriptions.values())
            )
    except (AttributeError, LookupError, OSError, ValueError):
        return False


@contextmanager
def _opened(path: Path | str, lock: Any = NETCDF_LOCK) -> Iterator[Any]:
    with lock, require("netCDF4", "netcdf").Dataset(path) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        yield file


def _write_groups(file: Any, groups: Mapping[str, PlainGroup]) -> _Lazy:
    root = groups[""]
    shown = cdo.arranged(_as_dataset(root))
    names = _free_names([*shown.dims, *shown.variables], "", taken=())
    unlimited = cdo.record_axis(shown)
    for dim, size in shown.sizes.items():
        file.createDimension(names[dim], None if dim == unlimited else size)
    lazy = _write_variables(file, shown, names, cdo.hints(shown))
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
        subgroups[key] = _description(group, dataset, own_names)
    attrs = {key: value for key, value in root.attrs.items() if key != "coordinates"}
    listed = " ".join(names[key] for key in shown.coords if key not in shown.dims)
    if listed:
        attrs["coordinates"] = listed
    attrs[PLAIN] = json.dumps(_description(root, shown, names))
    attrs[SUBGROUPS] = json.dumps(subgroups)
    netcdf_values.set_attributes(file, attrs)
    return lazy


def _write_variables(
    file: Any, shown: xr.Dataset, names: Mapping[Any, str], hints: Mapping[Any, dict]
) -> _Lazy:
    """`hints` has each variable's attributes for CDO."""
    lazy = []
    for key, variable in shown.variables.items():
        dims = [names[dim] for dim in variable.dims]
        values, attrs = netcdf_values.stored(variable.data, variable.attrs)
        if values.dtype == object and variable.dims == (key,):
            values = netcdf_values.as_characters(values)
            dims.append(file.createDimension(f"{names[key]}_text_length", values.shape[1]).name)
        fill = np.nan if values.dtype.kind == "f" and key not in shown.coords else False
        kind = str if values.dtype == object else np.dtype(values.dtype.newbyteorder("="))
        target = file.createVariable(names[key], kind, dims, fill_value=fill)
        attrs |= hints[key]
        if "coordinates" in attrs:
            attrs["coordinates"] = " ".join(names[name] for name in attrs["coordinates"])
        if variable.ndim == 1 and variable.dims != (key,) and " since " in str(attrs.get("units")):
            attrs["units"] = cdo.as_no_time(attrs["units"])
        netcdf_values.set_attributes(target, attrs)
        target.set_auto_maskandscale(False)
        if isinstance(values, da.Array):
            lazy.append((target, values))
        elif values.size:
            target[...] = values
        if values.dtype == "S1":
            target.setncattr("_Encoding", "utf-8")  # by which xarray gives text
    return lazy


def _description(group: PlainGroup, shown: xr.Dataset, names: Mapping[Any, str]) -> list:
    """The record of each array, and the group's attributes."""
    records = {}
    for key, array in group.arrays.items():
        dims, stored_dims = list(array.dims), list(map(str, shown[key].dims))
        shape, dtype = list(array.values.shape), netcdf_values.type_code(array.values)
        records[key] = _Record(names[key], dims, stored_dims, shape, dtype, array.attrs)
    return [records, group.attrs]


def _descriptions(file: Any) -> dict[str, tuple[Any, dict[str, _Record], dict[str, Any]]]:
    """For the root and each subgroup: the node that holds its variables, and its description."""
    found = {"": (file, *json.loads(file.getncattr(PLAIN)))}
    for name in recipe_of(found[""][2])["groups"]:
        if SUBGROUPS in file.ncattrs():
            found[name] = (file, *json.loads(file.getncattr(SUBGROUPS))[name])
        else:  # format 2 has NetCDF's own groups
            found[name] = (file.groups[name], *json.loads(file.groups[name].getncattr(PLAIN)))
    return {
        name: (node, {key: _Record(*record) for key, record in records.items()}, attrs)
        for name, (node, records, attrs) in found.items()
    }


def _read_group(
    node: Any, records: Mapping[str, _Record], attrs: dict[str, Any], is_model: bool
) -> xr.Dataset:
    """The group as a store's opens with no decoding. A user may have lengthened its scores."""
    samples = {dim for key in records if key.endswith("scores") for dim in records[key].dims}
    variables = {}
    for key, record in records.items():
        if 0 in record.shape:
            variables[key] = xr.Variable(
                record.dims, np.empty(record.shape, record.dtype), record.attrs
            )
            continue
        stored = node.variables[record.name]
        _require_layout(stored, record, resizable=samples - {COMPONENT})
        # Scores and data may be far larger than a model, so they are read only when they are used.
        is_bulk = key.endswith("scores") or (not is_model and key not in recipe_of(attrs)["coords"])
        values = _lazy(stored) if is_bulk and stored.size > _LAZY_VALUES else stored[...]
        values = netcdf_values.restored(values, record.dtype, record.attrs)
        variable = xr.Variable(record.stored_dims, values, record.attrs)
        squeezed = [dim for dim in record.dims if dim not in variable.dims]
        variables[key] = variable.set_dims([*squeezed, *variable.dims]).transpose(*record.dims)
    return xr.Dataset(variables, attrs=attrs)


def _require_layout(stored: Any, record: _Record, resizable: Collection[str]) -> None:
    """Raise a LookupError if another program has cut, turned or re-dated a variable."""
    sizes = dict(zip(record.dims, record.shape, strict=True))
    if stored.ndim < len(record.stored_dims):
        raise LookupError(record.name)
    for dim, name, size in zip(record.stored_dims, stored.dimensions, stored.shape, strict=False):
        is_named_so = name.endswith(_legal(dim).lstrip("_"))
        if not is_named_so or (size != sizes[dim] and dim not in resizable):
            raise LookupError(record.name)
    holds_dates = netcdf_values.ticks_per_second(record.dtype, record.attrs) is not None
    if holds_dates and not stored.units.strip().startswith(netcdf_values.SECONDS):
        raise LookupError(record.name)


def _lazy(stored: Any) -> da.Array:
    chunks = da.core.normalize_chunks("auto", stored.shape, _LAZY_VALUES * 16, stored.dtype)
    read = functools.partial(_region, NETCDF_LOCK, stored.group().filepath(), stored.name)
    return da.map_blocks(read, chunks=chunks, meta=np.empty((0,) * stored.ndim, stored.dtype))


def _region(lock: Any, path: str, name: str, block_info: dict) -> np.ndarray:
    """No file is held open, so that it can be replaced."""
    with _opened(path, lock) as file:
        return file[name][tuple(slice(*ends) for ends in block_info[None]["array-location"])]


def _is_as_described(node: Any, records: Mapping[str, _Record], attrs: dict[str, Any]) -> bool:
    if set(node.variables) != {record.name for record in records.values()}:
        return False
    if not netcdf_values.has_only(node, attrs, added={PLAIN, "coordinates"}):
        return False
    coords = recipe_of(attrs)["coords"]
    for key, record in records.items():
        stored = node.variables[record.name]
        _require_layout(stored, record, resizable=())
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
    """A legal name for each key, after the prefix, that no other has."""
    names: dict[Any, str] = {}
    for key in dict.fromkeys(keys):
        name = _legal(prefix + key)
        while name in taken or name in names.values() or (name != key and name in keys):
            name = f"_{name}"
        names[key] = name
    return names


def _legal(name: str) -> str:
    """NetCDF's names start with a letter, a digit or an underscore."""
    name = name.replace("\x7f", "_")
    return name if re.match(r"\w", name) else f"_{name}"
