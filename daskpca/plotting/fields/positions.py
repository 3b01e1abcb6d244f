"""Where a field lies on the Earth, and the mesh that shows it there, for any kind of grid."""

import math
from typing import Any

import numpy as np
import xarray as xr

from daskpca.errors import require
from daskpca.inputs.grids import geography, mappings, nearest
from daskpca.plotting.fields.meshes import NO_CELL, Mesh, edges

_MOST_DOTS = 3000
_MOST_CELLS = 500_000
_PIXELS = 600
_NEIGHBOURS = 8
_LARGEST_LONGITUDE = 720
"""A grid may number its longitudes past 360 degrees. Anything beyond this is a fill value."""


def find_position(field: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    """The latitude and longitude in degrees, if they vary over the field."""
    varying = [coord for coord in field.coords.values() if coord.ndim]
    latitudes = geography.best(varying, geography.is_latitude)
    longitudes = geography.best(varying, geography.is_longitude)
    if not (latitudes and longitudes):
        return None
    lat = geography.in_degrees(latitudes[0])
    lon = geography.in_degrees(longitudes[0])
    return (lat, lon) if _is_place(lat.variable, lon.variable).any() else None


def mesh_of(field: xr.DataArray, lat: xr.DataArray, lon: xr.DataArray) -> Mesh:
    """The mesh of a field whose dimensions are those of its latitude and longitude."""
    numbers = xr.Variable(field.dims, np.arange(field.size).reshape(field.shape))
    if lat.ndim == lon.ndim == 1 and lat.dims != lon.dims:
        index = numbers.transpose(*lat.dims, *lon.dims).to_numpy()
        return _rectilinear(_unbroken(lon.to_numpy()), lat.to_numpy(), index, field)
    x, y = (angle.variable.set_dims(field.sizes).to_numpy().ravel() for angle in (lon, lat))
    index = np.flatnonzero(_is_place(y, x))
    if field.ndim == 1 and len(index) <= _MOST_DOTS:
        return Mesh(_unbroken(x[index]), y[index], index)
    index = index[:: math.ceil(len(index) / _MOST_CELLS)]
    return _resampled(_unbroken(x[index]), y[index], index)


def bounds(x: np.ndarray, y: np.ndarray) -> tuple[float, float, float, float]:
    """The west, east, south and north limits of longitudes ``x`` and latitudes ``y``.

    Fill values are ignored. A region across the date line stays in one piece: 170 to 190, say.
    """
    x = _unbroken(x[abs(x) <= _LARGEST_LONGITUDE])
    y = y[abs(y) <= 90]
    return x.min(), x.max(), y.min(), y.max()


def reference_system(field: xr.DataArray, lat: xr.DataArray) -> Any:
    """cartopy's CRS for a field's latitude and longitude, which may be rotated."""
    crs = require("cartopy.crs", "maps")
    mapping = mappings.parameters(field.attrs, field.coords.to_dataset())
    if not geography.is_rotated(lat):
        return crs.PlateCarree()
    if mapping.get("grid_mapping_name") != mappings.ROTATED:
        raise ValueError(
            f"{lat.name!r} is a rotated latitude, and the grid does not say where its pole is. "
            "Fit the variable with its grid mapping, or draw on plain axes."
        )
    pole = (mapping[f"grid_north_pole_{angle}"] for angle in ("longitude", "latitude"))
    return crs.RotatedPole(*pole, mapping.get("north_pole_grid_longitude", 0))


def _is_place(lat: Any, lon: Any) -> Any:
    """Whether these are real positions, and not NaN or other fill values."""
    return (abs(lat) <= 90) & (abs(lon) <= _LARGEST_LONGITUDE)


def _rectilinear(x: np.ndarray, y: np.ndarray, index: np.ndarray, field: xr.DataArray) -> Mesh:
    """The mesh of a grid whose rows are parallels and whose columns are meridians."""
    index = index[np.ix_(np.argsort(y), np.argsort(x))]
    x = np.sort(x)
    y = np.sort(y)
    # A pole has no area, so no weight and no value. Left grey, it would pass for a gap in the data.
    for pole, beside in ((0, 1), (-1, -2)):
        if abs(y[pole]) > 89.999 and np.isnan(field.to_numpy().ravel()[index[pole]]).all():
            index[pole] = index[beside]
    return Mesh(edges(x), edges(y).clip(-90, 90), index)


def _resampled(x: np.ndarray, y: np.ndarray, index: np.ndarray) -> Mesh:
    """A mesh of pixels, each of which shows the nearest cell.

    A mesh of the cells themselves smears across the map wherever a curvilinear grid crosses the
    date line or folds at a pole. On the sphere there are no such seams.
    """
    cells = nearest.Cells(nearest.on_globe(x, y))
    across = np.linspace(x.min(), x.max(), _PIXELS)
    up = np.linspace(y.min(), y.max(), _PIXELS // 2)
    # A cell reaches about halfway to its diagonal neighbours; beyond that lies no grid.
    some = np.arange(0, len(x), math.ceil(len(x) / 2000))
    reach = 0.6 * float(np.quantile(cells.spacing(some, _NEIGHBOURS), 0.99))
    _, closest = cells.nearest(nearest.on_globe(*np.meshgrid(across, up)), reach)
    found = np.where(closest < 0, NO_CELL, index[closest])
    return Mesh(edges(across), edges(up).clip(-90, 90), found)


def _unbroken(lon: np.ndarray) -> np.ndarray:
    """Longitudes renumbered so that a region across the end of their range is in one piece."""
    ordered = np.unique(lon)
    gaps = np.diff(ordered)
    around = ordered[0] + 360 - ordered[-1]
    if not gaps.size or gaps.max() <= 2 * max(around, float(np.median(gaps)), 1):
        return lon
    west = ordered[gaps.argmax() + 1]
    if west > 180:
        return np.where(lon >= west, lon - 360, lon)
    return np.where(lon < west, lon + 360, lon)
