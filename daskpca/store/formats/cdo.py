"""Arranges a NetCDF result so that CDO reads it without a warning.

CDO knows a time, one level and a map, in that order, and no groups. GDAL too takes the last two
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
    """Return the Dataset with time first and pixels last, no level of length 1, and CDO's units."""
    plain = plain.copy()
    # A plain group hides the units of dates that xarray decodes with a warning. CDO needs them.
    for coord in plain.coords.values():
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
    """Return the dimension that holds dates, or None if there is none."""
    time = cf.find_time(plain)
    return time if time in plain.dims and _is_dated(plain[time]) else None


def map_axes(plain: xr.Dataset) -> set[Hashable]:
    """Return the dimensions of the geographic coordinates."""
    dims: set[Hashable] = set()
    for coord in plain.coords.values():
        if geography.is_geographic(coord):
            dims.update(coord.dims)
    return dims


def record_axis(dataset: xr.Dataset) -> Hashable | None:
    """Return the dimension to make unlimited, which CDO then steps through as time, or None.

    One is needed only if CDO could otherwise read nothing, as with maps that have several levels.
    """
    variables = list(dataset.data_vars.values())
    if variables and time_axis(dataset) is None and min(v.ndim for v in variables) > _MOST_AXES:
        return variables[0].dims[0]
    return None


def variable_hints(dataset: xr.Dataset) -> dict[Hashable, dict[str, Any]]:
    """Return for each variable the attributes that make CDO either read it or pass over it.

    Under "coordinates" are the keys of the variable's latitude and longitude. CDO warns of any
    other coordinates there, so xarray finds those in the file's own attribute of that name.
    """
    step_dim = time_axis(dataset) or record_axis(dataset)
    hints: dict[Hashable, dict[str, Any]] = {}
    on_map = set()
    for name, variable in dataset.data_vars.items():
        if len(set(variable.dims) - {step_dim}) > _MOST_AXES:
            hints[name] = dict(IGNORED)
            continue
        positions = [key for key, coord in variable.coords.items() if _locates_cells(coord)]
        on_map.update(positions)
        hints[name] = {"coordinates": positions} if positions else {}
        position_dims = {dim for key in positions for dim in dataset[key].dims}
        if len(positions) > 1 and len(position_dims) == 1:
            hints[name]["CDI_grid_type"] = "unstructured"
    for name, coord in dataset.coords.items():
        is_axis = coord.dims == (name,) and coord.dtype.kind != "T"
        is_mapping = "grid_mapping_name" in coord.attrs
        hints[name] = {} if is_axis or is_mapping or name in on_map else dict(IGNORED)
    return hints


def disguised_time_units(units: str) -> str:
    """Return the units for dates that are not the time axis, in a form that CDO overlooks.

    CDO warns of such units, but not after a leading space, which xarray, cftime and UDUNITS skip.
    """
    return f" {units}"


def _locates_cells(coord: xr.DataArray) -> bool:
    """Return whether a coordinate is an auxiliary latitude or longitude, and not an axis."""
    return bool(coord.dims) and coord.dims != (coord.name,) and geography.is_geographic(coord)


def _is_dated(coord: xr.DataArray) -> bool:
    return " since " in str(coord.attrs.get("units"))
