"""What the CF conventions, and common habit, say about variables and coordinates."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

_TIME_NAMES = {"time", "t", "times", "valid_time", "time_counter", "date", "datetime", "ocean_time"}
_LATITUDE = re.compile(r"(nav_|geo|x|t|u|grid_)?lat(itude)?s?(_\w+)?", re.IGNORECASE)
_LONGITUDE = re.compile(r"(nav_|geo|x|t|u|grid_)?lon(g|gitude)?s?(_\w+)?", re.IGNORECASE)
_BOUNDS_NAME = re.compile(r".*_(bnds|bounds|vertices)|(bounds|vertices)_.*")

_SPELLINGS = {
    "K": ("k", "kelvin", "kelvins", "degk", "degreek", "degreesk", "degreeskelvin"),
    "degC": ("degc", "°c", "celsius", "degreec", "degreesc", "degreecelsius", "degreescelsius"),
    "m": ("meter", "meters", "metre", "metres"),
}

# They describe how the input was packed or what range it had, which a result does not share.
_STALE = {
    *("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"),
    *("valid_range", "valid_min", "valid_max", "actual_range"),
    *("bounds", "climatology", "coordinates", "cell_measures", "ancillary_variables"),
}


def _described(variable: xr.DataArray | xr.Variable, key: str) -> str:
    return str(variable.attrs.get(key, variable.encoding.get(key, "")))


def _is_angle(array: xr.DataArray, name: re.Pattern, standard_name: str, direction: str) -> bool:
    units = _described(array, "units").lower()
    if array.dtype.kind not in "iuf":
        return False
    if re.fullmatch(rf"degrees?[_ ]?{direction[0]}({direction[1:]})?", units):
        return True
    named = _described(array, "standard_name") == standard_name or name.fullmatch(str(array.name))
    return bool(named) and (not units or units.startswith(("deg", "rad", "°")))


def is_latitude(array: xr.DataArray) -> bool:
    return _is_angle(array, _LATITUDE, "latitude", "north")


def is_longitude(array: xr.DataArray) -> bool:
    return _is_angle(array, _LONGITUDE, "longitude", "east")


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
    )
    for test in tests:
        if found := [dim for dim in data.dims if test(dim)]:
            return found[0] if len(found) == 1 else None
    return None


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
    """Data variables that are really coordinates: grid mappings, latitudes and longitudes."""
    mappings = {_described(array, "grid_mapping") for array in dataset.data_vars.values()}
    bounds = _bounds(dataset)
    return [
        name
        for name, array in dataset.data_vars.items()
        if name not in bounds
        and (
            name in mappings
            or "grid_mapping_name" in array.attrs
            or is_latitude(array)
            or is_longitude(array)
        )
    ]


def data_variables(dataset: xr.Dataset) -> list[Hashable]:
    """The variables that hold data, rather than describe its grid."""
    describing = _bounds(dataset) | set(grid_variables(dataset))
    return [name for name in dataset.data_vars if name not in describing]


def unpacked(array: xr.DataArray) -> xr.DataArray:
    """Fill values made NaN and packing undone, if the file was opened without doing so."""
    if not {"_FillValue", "missing_value", "scale_factor", "add_offset"} & set(array.attrs):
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
    return f"{units}^2" if units.isidentifier() else f"({units})^2"


def ratio(top: str | None, bottom: str | None) -> str | None:
    if top is None or bottom is None:
        return None
    if bottom == "1":
        return top
    return "1" if same_units(top, bottom) else f"({top})/({bottom})"
