"""What the CF conventions, and common habit, say about variables and coordinates."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

_TIME_NAMES = {"time", "t", "times", "valid_time", "time_counter", "date", "datetime", "ocean_time"}
_LATITUDE = re.compile(r"(nav_|geo|grid_|[xturv])?lat(itude)?s?(?P<suffix>_\w+)?", re.IGNORECASE)
_LONGITUDE = re.compile(
    r"(nav_|geo|grid_|[xturv])?lon(g|gitude)?s?(?P<suffix>_\w+)?", re.IGNORECASE
)
_GRID_POINT = re.compile(r"_(\w{1,2}|rho|psi|grid|deg)", re.IGNORECASE)
_ANGLE_UNITS = re.compile(r"deg(ree)?s?([_ ]?([nsew]|north|south|east|west))?|rad(ian)?s?|°[nsew]?")
_BOUNDS_NAME = re.compile(r".*_(bnds|bounds|vertices)|(bounds|vertices)_.*")

_SPELLINGS = {
    "K": ("k", "kelvin", "kelvins", "degk", "degreek", "degreesk", "degreeskelvin"),
    "degC": ("degc", "°c", "celsius", "degreec", "degreesc", "degreecelsius", "degreescelsius"),
    "m": ("meter", "meters", "metre", "metres"),
}

_PACKING = {"_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"}

# They describe how the input was packed, its range or its companions, which a result lacks.
_STALE = {
    *_PACKING,
    *("valid_range", "valid_min", "valid_max", "actual_range"),
    *("bounds", "climatology", "coordinates", "cell_measures", "ancillary_variables"),
}


def _described(variable: xr.DataArray | xr.Variable, key: str) -> str:
    return str(variable.attrs.get(key, variable.encoding.get(key, "")))


def _is_angle(array: xr.DataArray, name: re.Pattern, standard_name: str, direction: str) -> bool:
    units = _described(array, "units").lower()
    if array.dtype.kind not in "iuf" or (units and not _ANGLE_UNITS.fullmatch(units)):
        return False
    if _points(array, direction) or _described(array, "standard_name") == standard_name:
        return True
    named = name.fullmatch(str(array.name))
    # Without units to vouch for it, lat_rho is a latitude, and lat_heat is not.
    return bool(named and (units or not named["suffix"] or _GRID_POINT.fullmatch(named["suffix"])))


def _points(array: xr.DataArray, direction: str) -> bool:
    pattern = rf"degrees?[_ ]?{direction[0]}({direction[1:]})?"
    return bool(re.fullmatch(pattern, _described(array, "units").lower()))


def is_latitude(array: xr.DataArray) -> bool:
    return _is_angle(array, _LATITUDE, "latitude", "north")


def is_longitude(array: xr.DataArray) -> bool:
    return _is_angle(array, _LONGITUDE, "longitude", "east")


def is_geographic(array: xr.DataArray) -> bool:
    return is_latitude(array) or is_longitude(array)


def best_latitudes(coords: xr.Dataset) -> list[xr.DataArray]:
    """The coordinates with the best claim to be the latitude; more than one if they tie."""

    def claim(coord: xr.DataArray) -> tuple[bool, ...]:
        is_rotated = str(coord.name).lower() in ("rlat", "grid_latitude")
        is_named = bool(_LATITUDE.fullmatch(str(coord.name)))
        return bool(coord.dims), not is_rotated, coord.name in coord.dims, is_named

    found = [coord for coord in coords.coords.values() if is_latitude(coord)]
    return [coord for coord in found if claim(coord) == max(map(claim, found))]


def in_radians(array: xr.DataArray) -> bool:
    return _described(array, "units").lower().startswith("rad")


def find_time(data: xr.DataArray | xr.Dataset) -> Hashable | None:
    """The time dimension, by name, else by type, else by attributes; None unless there is one."""

    def has_dates(dim: Hashable) -> bool:
        index = data.indexes.get(dim)
        return dim in data.coords and (
            data[dim].dtype.kind == "M" or isinstance(index, xr.CFTimeIndex)
        )

    def is_described_as_time(dim: Hashable) -> bool:
        axis, name, units = (
            _described(data[dim], key) for key in ("axis", "standard_name", "units")
        )
        return axis == "T" or name == "time" or " since " in units

    tests = (
        lambda dim: str(dim).lower() == "time",
        has_dates,
        is_described_as_time,
        lambda dim: str(dim).lower() in _TIME_NAMES,
        lambda dim: "time" in data.coords and data["time"].dims == (dim,),
    )
    for test in tests:
        if found := [dim for dim in data.dims if test(dim)]:
            return found[0] if len(found) == 1 else None
    return None


def time_of_single_map(data: xr.DataArray | xr.Dataset) -> Hashable | None:
    """The scalar time of data that has only the two dimensions of a map, if it is such."""
    coords = data.coords.values()
    spanned = {dim for coord in coords if is_geographic(coord) for dim in coord.dims}
    times = [c.name for c in coords if not c.dims and str(c.name).lower() in _TIME_NAMES]
    return times[0] if times and len(spanned) == 2 and spanned == set(data.dims) else None


def _bounds(dataset: xr.Dataset) -> set[Hashable]:
    named = {
        _described(variable, key)
        for variable in dataset.variables.values()
        for key in ("bounds", "climatology")
    }
    return {
        name
        for name, array in dataset.data_vars.items()
        # Selecting and averaging lose the attribute; the short last axis of corners remains.
        if name in named or (_BOUNDS_NAME.fullmatch(str(name)) and 0 < sum(array.shape[-1:]) <= 8)
    }


def grid_variables(dataset: xr.Dataset) -> list[Hashable]:
    """Data variables that are really coordinates, as in a file that was opened undecoded."""
    arrays = dataset.data_vars.values()
    named = {_described(array, "grid_mapping") for array in arrays}
    named |= {name for array in arrays for name in str(array.attrs.get("coordinates", "")).split()}
    bounds, time = _bounds(dataset), find_time(dataset)
    return [
        name
        for name, array in dataset.data_vars.items()
        if name not in bounds
        and (name in named or "grid_mapping_name" in array.attrs or _is_place(array, time))
    ]


def _is_place(array: xr.DataArray, time: Hashable | None) -> bool:
    """An angle over time may be data, such as a jet's position. Its name must vouch for it."""
    if time not in array.dims or _described(array, "standard_name") in ("latitude", "longitude"):
        return is_geographic(array)
    named = _LATITUDE.fullmatch(str(array.name)) or _LONGITUDE.fullmatch(str(array.name))
    return is_geographic(array) and bool(
        named and (not named["suffix"] or _described(array, "units"))
    )


def data_variables(dataset: xr.Dataset) -> list[Hashable]:
    """The variables that hold data, rather than describe its grid."""
    describing = _bounds(dataset) | set(grid_variables(dataset))
    return [name for name in dataset.data_vars if name not in describing]


def unpacked(array: xr.DataArray) -> xr.DataArray:
    """Fill values made NaN and packing undone, if the file was opened without doing so."""
    if not _PACKING & set(array.attrs):
        return array
    alone = xr.Dataset({"values": array.variable})
    decoded = xr.decode_cf(alone, decode_times=False, decode_timedelta=False, decode_coords=False)
    return xr.DataArray(decoded["values"].variable, array.coords, name=array.name)


def lasting_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in attrs.items() if key not in _STALE}


def same_units(first: str | None, second: str | None) -> bool:
    """False only if both are known and are not spellings of the same."""
    return not first or not second or _spelling(first) == _spelling(second)


def _spelling(units: str) -> str:
    squeezed = re.sub(r"[\s_]", "", units).lower()
    for usual, others in _SPELLINGS.items():
        if squeezed in others:
            return usual
    product = re.sub(r"\*\*|\^", "", units)
    product = re.sub(r"/\s*([A-Za-z]+)(\d*)", lambda m: f" {m[1]}-{m[2] or 1}", product)
    return " ".join(product.replace(".", " ").replace("*", " ").split())


def squared(units: str | None) -> str | None:
    if units is None or units == "1":
        return units
    return f"{units}^2" if re.fullmatch("[A-Za-z_]+", units) else f"({units})^2"


def ratio(top: str | None, bottom: str | None) -> str | None:
    if top is None or bottom is None:
        return None
    if bottom == "1":
        return top
    return "1" if same_units(top, bottom) else f"({top})/({bottom})"
