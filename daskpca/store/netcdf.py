"""The plain groups of a store as one NetCDF-4 file that CDO reads, and back.

CDO wants the time first, dates in seconds, and at most one dimension beside time and the map.
How each array was before that, and its attributes as JSON has them, is in one attribute, `PLAIN`.
"""

import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from daskpca.engine.writing import blocks
from daskpca.errors import require
from daskpca.inputs import cf
from daskpca.inputs.coords import COMPONENT
from daskpca.inputs.files.location import Location
from daskpca.inputs.grids import geography
from daskpca.inputs.storage.locks import NETCDF_LOCK
from daskpca.store.groups import PlainGroup

PLAIN = "daskpca_plain"

_EPOCH = " since 1970-01-01"
_TICKS = {
    f"{unit}seconds{_EPOCH}": 1000**i for i, unit in enumerate(["", "milli", "micro", "nano"])
}
_LAZY_VALUES = 2**20
_NO_TIME = np.iinfo(np.int64).min


def write(path: Path, groups: Mapping[str, PlainGroup], progress: bool | None) -> None:
    """The groups are keyed by their prefixes in a store: "" for the root, or such as "model/"."""
    lazy = []
    with NETCDF_LOCK:
        file = require("netCDF4", "netcdf").Dataset(path, "w")
    try:
        with NETCDF_LOCK:
            for prefix, group in groups.items():
                node = file.createGroup(prefix.rstrip("/")) if prefix else file
                lazy += _write_group(node, group, for_cdo=not prefix)
        # The blocks are computed without the lock, since they may come from NetCDF files.
        for number, region, values in blocks([values for _, values in lazy], progress):
            with NETCDF_LOCK:
                lazy[number][0][region] = values
    finally:
        with NETCDF_LOCK:
            file.close()


def read(path: Path) -> dict[str, xr.Dataset]:
    """Each group, as a store's opens with no decoding."""
    with NETCDF_LOCK, require("netCDF4", "netcdf").Dataset(path) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        try:
            return {name: _read_group(node) for name, node in {"": file, **file.groups}.items()}
        except (AttributeError, KeyError, ValueError):
            raise ValueError(
                f"{path} is not a result as PCA.to_netcdf and `daskpca fit` write it, or another "
                "program has changed it. Give the file that they wrote."
            ) from None


def is_ours(location: Location) -> bool:
    """What another program has made of a result keeps its attributes, and gains a history."""
    if location.url is not None:
        return False
    try:
        with NETCDF_LOCK, require("netCDF4", "netcdf").Dataset(location.root) as file:
            return PLAIN in file.ncattrs() and getattr(file, "history", None) == json.loads(
                file.getncattr(PLAIN)
            )[1].get("history")
    except OSError:
        return False


def _write_group(node: Any, group: PlainGroup, for_cdo: bool) -> list[tuple[Any, da.Array]]:
    """Returns the variables that are still to be filled, with their lazy values."""
    plain = _as_dataset(group)
    shown = _for_cdo(plain) if for_cdo else plain
    names, lazy = _legal_names([*plain.dims, *plain.variables]), []
    for dim, size in shown.sizes.items():
        node.createDimension(names[dim], size)
    for key, variable in shown.variables.items():
        dims, attrs = [names[dim] for dim in variable.dims], dict(variable.attrs)
        values = _storable(variable.data, attrs)
        if for_cdo and values.dtype == object and variable.dims == (key,):
            values = _as_characters(values)
            dims.append(node.createDimension(f"{names[key]}_text_length", values.shape[1]).name)
        fill = np.nan if values.dtype.kind == "f" and key not in shown.coords else False
        kind = str if values.dtype == object else values.dtype
        target = node.createVariable(names[key], kind, dims, fill_value=fill)
        if key in shown.data_vars and (coords := _other_coords(shown, key)):
            attrs["coordinates"] = " ".join(names[name] for name in coords)
        _set_attributes(target, attrs)
        target.set_auto_maskandscale(False)
        if isinstance(values, da.Array):
            lazy.append((target, values))
        elif values.size:
            target[...] = values
        if values.dtype == "S1":
            target.setncattr("_Encoding", "utf-8")  # by which xarray gives text
    arrays = {
        key: [
            names[key],
            array.dims,
            shown[key].dims,
            array.values.shape,
            _dtype(array.values),
            array.attrs,
        ]
        for key, array in group.arrays.items()
    }
    listed = " ".join(names[key] for key in shown.coords if key not in shown.dims)
    _set_attributes(node, {"coordinates": listed} if listed else {})
    others = {key: value for key, value in group.attrs.items() if key != "coordinates"}
    _set_attributes(node, {**others, PLAIN: json.dumps([arrays, group.attrs])})
    return lazy


def _read_group(node: Any) -> xr.Dataset:
    arrays, attrs = json.loads(node.getncattr(PLAIN))
    variables = {}
    for key, (name, dims, stored_dims, shape, dtype, own) in arrays.items():
        values = _values(node, name)
        if values.dtype == "S1":
            values = np.array(
                [row.tobytes().rstrip(b"\0").decode() for row in values], dtype=object
            )
        if (ticks := _ticks(own, np.dtype(dtype))) is not None:
            values = _from_seconds(values, ticks)
        order = [stored_dims.index(dim) for dim in dims if dim in stored_dims]
        variables[key] = xr.Variable(
            dims, values.transpose(order).reshape(shape).astype(dtype), own
        )
    return xr.Dataset(variables, attrs=attrs)


def _values(node: Any, name: str) -> Any:
    """Scores may be far larger than the model, so they are read only when they are used."""
    if not (name.endswith("scores") and node.variables[name].size > _LAZY_VALUES):
        return np.asarray(node.variables[name][...])
    variable = node.variables[name]
    chunks = da.core.normalize_chunks("auto", variable.shape, _LAZY_VALUES * 16, variable.dtype)
    read = functools.partial(
        _region, NETCDF_LOCK, node.filepath(), f"{node.path.rstrip('/')}/{name}"
    )
    return da.map_blocks(read, chunks=chunks, meta=np.empty((0,) * variable.ndim, variable.dtype))


def _region(lock: Any, path: str, name: str, block_info: dict) -> np.ndarray:
    """No file is held open, so that it can be replaced."""
    with lock, require("netCDF4", "netcdf").Dataset(path) as file:
        file.set_auto_maskandscale(False)
        return file[name][tuple(slice(*ends) for ends in block_info[None]["array-location"])]


def _as_dataset(group: PlainGroup) -> xr.Dataset:
    variables = {key: xr.Variable(*array) for key, array in group.arrays.items()}
    listed = group.attrs.get("coordinates", "").split()
    coords = {key: v for key, v in variables.items() if key in listed or v.dims == (key,)}
    others = {key: v for key, v in variables.items() if key not in coords}
    return xr.Dataset(others, xr.Coordinates(coords, indexes={}))


def _for_cdo(plain: xr.Dataset) -> xr.Dataset:
    plain = plain.copy()
    for coord in plain.coords.values():  # a store hides those that xarray decodes with a warning
        if re.match(r"(day|hour|minute|second)s? since ", str(coord.attrs.get("original_units"))):
            plain[coord.name].attrs["units"] = coord.attrs["original_units"]
    time = next((dim for dim in plain.dims if _is_time(plain, dim)), None)
    on_map = {dim for c in plain.coords.values() if geography.is_geographic(c) for dim in c.dims}
    levels = [d for d, n in plain.sizes.items() if n == 1 and d not in {time, COMPONENT, *on_map}]
    shown = plain.squeeze(levels if on_map else []).copy()
    for name, coord in shown.coords.items():
        axis = "north" if geography.is_latitude(coord) else "east" * geography.is_longitude(coord)
        if axis and "units" not in coord.attrs and not geography.is_rotated(coord):
            shown[name].attrs["units"] = f"degrees_{axis}"
    return shown.transpose(time, ...) if time else shown


def _is_time(plain: xr.Dataset, dim: Any) -> bool:
    return (
        dim in plain.coords
        and " since " in str(plain[dim].attrs.get("units"))
        and cf.find_time(plain) == dim
    )


def _other_coords(dataset: xr.Dataset, key: Any) -> list:
    """Not the scalar ones: CDO would take a level for the axis of the components."""
    return [
        n
        for n, c in dataset[key].coords.items()
        if c.dims and c.dims != (n,) and c.dtype.kind in "iuf"
    ]


def _legal_names(keys: list) -> dict[Any, str]:
    """NetCDF's start with a letter, a digit or an underscore."""
    names = {}
    for key in keys:
        name = key if re.match(r"\w", key) else f"_{key}"
        while name != key and name in keys:
            name = f"_{name}"
        names[key] = name.replace("\x7f", "_")
    return names


def _dtype(values: Any) -> str:
    return "T" if values.dtype.kind == "T" else values.dtype.newbyteorder("=").str


def _ticks(attrs: Mapping, dtype: np.dtype) -> int | None:
    """How many make a second, if these are NumPy's dates."""
    units = attrs.get("units")
    return _TICKS.get(units) if dtype == np.int64 and isinstance(units, str) else None


def _storable(values: Any, attrs: dict) -> Any:
    """In a type that NetCDF has. This changes the attributes to match."""
    if (ticks := _ticks(attrs, values.dtype)) is not None:
        attrs["units"] = f"seconds{_EPOCH}"
        whole, rest = np.divmod(values, ticks)
        return np.where(values == _NO_TIME, np.nan, whole + rest / ticks)
    if values.dtype.kind == "b":
        attrs["dtype"] = "bool"  # by which xarray gives it back
    own = _dtype(values)
    return values.astype({"|b1": "i1", "<f2": "f4", "T": "O"}.get(own, own), copy=False)


def _as_characters(labels: np.ndarray) -> np.ndarray:
    """CDO skips every variable along an axis whose labels are NetCDF-4's strings."""
    return np.array([label.encode() for label in labels], dtype=bytes)[:, None].view("S1")


def _from_seconds(seconds: np.ndarray, ticks: int) -> np.ndarray:
    """To the microsecond, which is what float64 holds of them."""
    whole, rest = np.divmod(np.nan_to_num(seconds), 1)
    micro = np.round(rest * 1e6).astype(np.int64)
    return np.where(
        np.isnan(seconds), _NO_TIME, whole.astype(np.int64) * ticks + micro * ticks // 10**6
    )


def _set_attributes(target: Any, attrs: Mapping[str, Any]) -> None:
    """Numbers and text as they are, and anything else as JSON."""
    for key, value in attrs.items():
        numbers = value if isinstance(value, list) else [value]
        is_native = numbers and all(
            type(n) is float or (type(n) is int and abs(n) < 2**63) for n in numbers
        )
        if re.fullmatch(r"[^\W_][^/\x00-\x1f\x7f]{0,200}(?<!\s)", key):
            target.setncattr(
                key, value if is_native or isinstance(value, str) else json.dumps(value)
            )
