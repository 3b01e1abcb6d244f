"""The words on a picture: names of coordinates, units, and single labels as text."""

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs.coords import attribute
from daskpca.inputs.grids import geography

_LONGEST_LABEL = 24
_LONGEST_TITLE = 32
_NO_UNITS = {"", "1", "1.0", "-", "~", "none", "n/a", "unitless", "dimensionless", "unknown"}


def units_of(array: xr.DataArray) -> str:
    """The units to print; empty if they are blank, or only say that there are none."""
    units = text(array.attrs.get("units", "")).strip()
    return "" if units.lower() in _NO_UNITS else units


def with_units(name: str, array: xr.DataArray) -> str:
    units = units_of(array)
    return f"{name} ({units})" if units else name


def of_axis(coordinate: xr.DataArray) -> str:
    """The title of the axis along which a coordinate runs. Angles are drawn in degrees."""
    if geography.is_geographic(coordinate):
        return f"{_name_of_angle(coordinate)} (°)"
    return with_units(_name(coordinate), coordinate)


def of_level(label: xr.DataArray) -> str:
    """One value of a coordinate in words, such as "depth = 50 m"."""
    if geography.is_geographic(label):
        return f"{_name_of_angle(label)} = {geography.in_degrees(label).item():g}°"
    return f"{label.name} = {text(label.to_numpy()[()])} {units_of(label)}".rstrip()


def of_score(number: int) -> str:
    return f"PC {number}"


def text(value: object) -> str:
    """One label as a person would write it."""
    if isinstance(value, tuple):
        return ", ".join(map(text, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.timedelta64 | pd.Timedelta):
        return str(pd.Timedelta(value)).removesuffix(" 00:00:00")
    if isinstance(value, np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    if isinstance(value, float | np.floating):
        return f"{value:g}"
    if hasattr(value, "hour"):  # a date of any calendar
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def shortened(label: str) -> str:
    if len(label) <= _LONGEST_LABEL:
        return label
    return label[: _LONGEST_LABEL - 1] + "…"


def _name(coordinate: xr.DataArray) -> str:
    """What the attributes call a coordinate, if that is short enough, or else its own name."""
    for key in ("long_name", "standard_name"):
        stated = attribute(coordinate, key)
        if "projection" not in stated and 0 < len(stated) <= _LONGEST_TITLE:  # "x" says as much
            return stated
    return str(coordinate.name)


def _name_of_angle(angle: xr.DataArray) -> str:
    name = "latitude" if geography.is_latitude(angle) else "longitude"
    return f"rotated {name}" if geography.is_rotated(angle) else name
