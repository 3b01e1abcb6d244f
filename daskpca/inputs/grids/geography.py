"""The one search for latitude and longitude, for weights, for matching grids and for maps."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple

import numpy as np
import xarray as xr

from daskpca.inputs.coords import attribute
from daskpca.inputs.storage.decoding import decoding_for
from daskpca.inputs.storage.description import Description, Format

_PREFIX = r"(nav_|geo_?|grid_(center_)?|g\d+_|s?r|[cgtuvxy])?"
_SUFFIX = r"(cell|edge|vertex|2d|\d)?(?P<suffix>_\w+)?"
_GRID_POINT = re.compile(r"_(\w{1,2}|rho|psi|grid|deg|rad|cell|center|centre)", re.IGNORECASE)
_ANGLE_UNITS = re.compile(
    r"(decimal[_ ])?deg(ree)?s?([_ ]?([nsew]|north|south|east|west))?|rad(ian)?s?|°[nsew]?"
)


class _Angle(NamedTuple):
    """A test of whether an array is a latitude, or a longitude.

    ``units`` and ``names`` are the patterns by which that angle is known.
    """

    standard_name: str
    units: str
    names: str

    def is_stated(self, array: xr.DataArray) -> bool:
        """Return whether the attributes say that the array is this angle, as CF asks."""
        names = (attribute(array, key).lower() for key in ("standard_name", "long_name"))
        points = re.fullmatch(self.units, attribute(array, "units").lower())
        return bool(points) or self.standard_name in names

    def name_match(self, array: xr.DataArray) -> re.Match | None:
        return re.fullmatch(f"(?:{self.names}){_SUFFIX}", str(array.name), re.IGNORECASE)

    def __call__(self, array: xr.DataArray) -> bool:
        units = attribute(array, "units").lower()
        if array.dtype.kind not in "iuf" or (units and not _ANGLE_UNITS.fullmatch(units)):
            return False
        if (
            self.is_stated(array)
            or attribute(array, "standard_name") == f"grid_{self.standard_name}"
        ):
            return True
        named = self.name_match(array)
        if named is None:
            return False
        # Without units of angle, lat_rho is a latitude, and lat_heat is not.
        suffix = named["suffix"]
        return bool(units or not suffix or _GRID_POINT.fullmatch(suffix))


is_latitude = _Angle("latitude", r"degrees?[_ ]?n(orth)?", rf"{_PREFIX}lat(itude)?s?|gphi[tuvf]")
is_longitude = _Angle(
    "longitude", r"degrees?[_ ]?e(ast)?", rf"{_PREFIX}lon(g|gitude)?s?|glam[tuvf]"
)


def is_geographic(array: xr.DataArray) -> bool:
    """Return whether an array is a latitude or a longitude."""
    return is_latitude(array) or is_longitude(array)


def is_rotated(angle: xr.DataArray) -> bool:
    """Return whether a latitude or longitude is measured from a displaced pole."""
    by_name = re.fullmatch(r"s?r(lat|lon)|grid_(latitude|longitude)", str(angle.name).lower())
    return bool(by_name) or attribute(angle, "standard_name").startswith("grid_")


def is_position(array: xr.DataArray, over_time: bool, dataset: xr.Dataset) -> bool:
    """Return whether a data variable is really a latitude or longitude coordinate.

    An angle that varies in time may be data, such as the position of a jet. It counts as a
    coordinate only if it is named like one, and that name is plain, or it has units or a partner.
    """
    if not over_time or attribute(array, "standard_name") in ("latitude", "longitude"):
        return is_geographic(array)
    named = is_latitude.name_match(array) or is_longitude.name_match(array)
    if not (named and is_geographic(array)):
        return False
    is_partner = is_longitude if is_latitude(array) else is_latitude
    paired = any(is_partner(dataset[n]) and dataset[n].dims == array.dims for n in dataset)
    plain = str(array.name).lower() in ("lat", "lon", "latitude", "longitude")
    return bool(attribute(array, "units")) or plain or (paired and not named["suffix"])


def best(
    coords: Iterable[xr.DataArray], is_kind: _Angle, listed: Collection[str] = ()
) -> list[xr.DataArray]:
    """Return the coordinate most likely to be the true latitude, or longitude; several if tied.

    ``listed`` is what the variable's own ``coordinates`` attribute names.
    """
    claims: list[Callable[[xr.DataArray], int]] = [
        lambda coord: bool(coord.dims),
        lambda coord: not is_rotated(coord),
        is_kind.is_stated,
        lambda coord: coord.ndim,  # beside a 2-D position, a 1-D one is nominal, or a counter
        lambda coord: coord.name in coord.dims,
        lambda coord: coord.name in listed,
        lambda coord: bool(is_kind.name_match(coord)),
    ]
    found = [coord for coord in coords if is_kind(coord)]
    for claim in claims:
        found = [coord for coord in found if claim(coord) == max(map(claim, found))]
    return found


def in_degrees(angle: xr.DataArray) -> xr.DataArray:
    """Return an angle in degrees as float64, with NaN for fill values.

    Radians are converted where the units say so.
    """
    decoding = decoding_for(Description(angle.dtype, angle.attrs, Format.NETCDF), "", "ignore")
    values = angle.to_numpy()
    if decoding:
        values = decoding(values)
    values = values.astype(np.float64)
    if attribute(angle, "units").lower().startswith("rad"):
        values = np.degrees(values)
    return xr.DataArray(values, dims=angle.dims, name=angle.name, attrs=angle.attrs)


def on_sphere(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return places in degrees as unit vectors, along a new last axis."""
    lon, lat = np.radians(lon), np.radians(lat)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def find_coordinate(data: xr.DataArray | xr.Dataset, name: Hashable) -> xr.DataArray | None:
    """Return the coordinate of this name, or None.

    "lat" and "lon" stand for whatever the data calls those.
    """
    if name in data.coords or name in data.dims:
        return data[name]
    if name in ("lat", "latitude", "lon", "longitude"):
        is_kind = is_latitude if name in ("lat", "latitude") else is_longitude
        return next(iter(best(data.coords.values(), is_kind)), None)
    return None


def coordinate(data: xr.DataArray | xr.Dataset, name: Hashable) -> xr.DataArray:
    """Return what ``find_coordinate`` finds, or raise an error that lists the coordinates."""
    if (found := find_coordinate(data, name)) is not None:
        return found
    known = ", ".join(map(repr, dict.fromkeys([*data.dims, *data.coords])))
    raise ValueError(f"There is no coordinate {name!r}. There are {known}.")
