"""What CDO asks of a NetCDF file, so that it reads a result without a warning.

It knows a time, a map and one level, in that order, and no groups. GDAL too takes the last two
dimensions for the map.
"""

import re
from collections.abc import Hashable
from typing import Any

import xarray as xr

from daskpca.inputs import cf
from daskpca.inputs.coords import COMPONENT
from daskpca.inputs.grids import geography, rasters

IGNORED = {"cdi": "ignore"}
"""The attribute that makes CDO pass over a variable."""

_MOST_AXES = 3  # beside time


def arranged(plain: xr.Dataset) -> xr.Dataset:
    """The variables with time first and pixels last, no level of length 1, and CDO's units."""
    plain = plain.copy()
    for coord in plain.coords.values():  # a store hides those that xarray decodes with a warning
        units = str(coord.attrs.get("original_units"))
        if re.match(r"(day|hour|minute|second)s? since ", units):
            plain[coord.name].attrs["units"] = units
    time = time_axis(plain)
    on_map = map_axes(plain)
    if on_map:
        others = set(plain.dims) - {time, COMPONENT, *on_map}
        plain = plain.squeeze([dim for dim in others if plain.sizes[dim] == 1]).copy()
    for name, coord in plain.coords.items():
        if "units" in coord.attrs or geography.is_rotated(coord):
            continue
        if geography.is_latitude(coord):
            plain[name].attrs["units"] = "degrees_north"
        elif geography.is_longitude(coord):
            plain[name].attrs["units"] = "degrees_east"
    if time is not None:
        plain = plain.transpose(time, ...)
    for name, variable in list(plain.data_vars.items()):
        pixels = rasters.pixel_dims(variable)
        if pixels and variable.dims[-1] == COMPONENT:  # scores, which are read as images
            plain[name] = variable.variable.transpose(..., *pixels)
    return plain


def time_axis(plain: xr.Dataset) -> Hashable | None:
    time = cf.find_time(plain)
    return time if time in plain.dims and _is_dated(plain[time]) else None


def map_axes(plain: xr.Dataset) -> set[Hashable]:
    return {dim for c in plain.coords.values() if geography.is_geographic(c) for dim in c.dims}


def record_axis(shown: xr.Dataset) -> Hashable | None:
    """The dimension to make unlimited, which CDO then steps through as if it were time.

    That is needed only if it could otherwise read nothing, as of maps that have several levels.
    """
    variables = list(shown.data_vars.values())
    if variables and time_axis(shown) is None and min(v.ndim for v in variables) > _MOST_AXES:
        return variables[0].dims[0]
    return None


def hints(shown: xr.Dataset) -> dict[Hashable, dict[str, Any]]:
    """For each variable, the attributes by which CDO either reads it or passes over it.

    Under "coordinates" are the keys of its latitude and longitude. CDO warns of any others, which
    xarray finds in the file's own attribute of that name.
    """
    steps = time_axis(shown) or record_axis(shown)
    found: dict[Hashable, dict[str, Any]] = {}
    on_map = set()
    for name, variable in shown.data_vars.items():
        if len(set(variable.dims) - {steps}) > _MOST_AXES:
            found[name] = dict(IGNORED)
            continue
        places = [key for key, coord in variable.coords.items() if _locates_cells(coord)]
        on_map.update(places)
        found[name] = {"coordinates": places} if places else {}
        if len(places) > 1 and len({dim for key in places for dim in shown[key].dims}) == 1:
            found[name]["CDI_grid_type"] = "unstructured"
    for name, coord in shown.coords.items():
        is_axis = coord.dims == (name,) and coord.dtype.kind != "T"
        is_mapping = "grid_mapping_name" in coord.attrs
        found[name] = {} if is_axis or is_mapping or name in on_map else dict(IGNORED)
    return found


def as_no_time(units: str) -> str:
    """The units of dates beside the time axis. CDO warns of those that it recognises.

    It does not after a space, which xarray, cftime and UDUNITS skip.
    """
    return f" {units}"


def _locates_cells(coord: xr.DataArray) -> bool:
    return bool(coord.dims) and coord.dims != (coord.name,) and geography.is_geographic(coord)


def _is_dated(coord: xr.DataArray) -> bool:
    return " since " in str(coord.attrs.get("units"))
