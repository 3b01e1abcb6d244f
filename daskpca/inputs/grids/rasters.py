"""Rasters: which dimensions are an image's rows and columns, and which its bands."""

import re
from collections.abc import Hashable

import xarray as xr

from daskpca.inputs.coords import Labelled, attribute
from daskpca.inputs.grids import geography

BAND = "band"
DIMS = (BAND, "y", "x")

_NAMES = {
    "X": re.compile(r"xc?|easting|west_east|col(umn)?s?|width", re.IGNORECASE),
    "Y": re.compile(r"yc?|northing|south_north|rows?|lines?", re.IGNORECASE),
}
_ANGLES = {"X": geography.is_longitude, "Y": geography.is_latitude}


def pixel_dims(data: Labelled) -> tuple[Hashable, Hashable] | None:
    """Return the y and the x dimension of a scene or a regular grid; None unless it has both."""
    up = [dim for dim in data.dims if _runs_along(data[dim], "Y")]
    across = [dim for dim in data.dims if _runs_along(data[dim], "X")]
    if len(up) != 1 or len(across) != 1 or up == across:
        return None
    return up[0], across[0]


def is_scene(data: Labelled) -> bool:
    """Return whether the data is one image of several bands, whose samples are its pixels."""
    return len(data.dims) == len(DIMS) and BAND in data.dims and pixel_dims(data) is not None


def _runs_along(coordinate: xr.DataArray, axis: str) -> bool:
    return (
        attribute(coordinate, "axis") == axis
        or attribute(coordinate, "standard_name") == f"projection_{axis.lower()}_coordinate"
        or bool(_NAMES[axis].fullmatch(str(coordinate.name)))
        or _ANGLES[axis](coordinate)
    )
