"""Fields on latitude and longitude, on any kind of grid."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from daskpca.errors import require
from daskpca.inputs.grids import geography, mappings, nearest
from daskpca.plotting.cells import NO_CELL, Cells, edges

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS = 3000
_MOST_CELLS = 500_000
_PIXELS = 600
_NEIGHBOURS = 8


def find_position(field: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    """The latitude and longitude in degrees, if they vary over the field."""
    varying = [coord for coord in field.coords.values() if coord.ndim]
    found = [
        geography.best(varying, kind) for kind in (geography.is_latitude, geography.is_longitude)
    ]
    if not all(found):
        return None
    lat, lon = (geography.in_degrees(best[0]) for best in found)
    return (lat, lon) if _is_place(lat.variable, lon.variable).any() else None


def locate(field: xr.DataArray, lat: xr.DataArray, lon: xr.DataArray) -> Cells:
    """Where to draw a field whose dimensions are those of its latitude and longitude."""
    numbers = xr.Variable(field.dims, np.arange(field.size).reshape(field.shape))
    if lat.ndim == lon.ndim == 1 and lat.dims != lon.dims:
        index = numbers.transpose(*lat.dims, *lon.dims).to_numpy()
        return _rectilinear(_unbroken(lon.to_numpy()), lat.to_numpy(), index, field)
    x, y = (angle.variable.set_dims(field.sizes).to_numpy().ravel() for angle in (lon, lat))
    index = np.flatnonzero(_is_place(y, x))
    if field.ndim == 1 and len(index) <= _MOST_DOTS:
        return Cells(_unbroken(x[index]), y[index], index)
    index = index[:: math.ceil(len(index) / _MOST_CELLS)]
    return _resampled(_unbroken(x[index]), y[index], index)


def bounds(x: np.ndarray, y: np.ndarray) -> tuple[float, float, float, float]:
    """West, east, south and north, with a region across the end of the longitudes in one piece."""
    x, y = _unbroken(x[abs(x) <= 720]), y[abs(y) <= 90]
    return x.min(), x.max(), y.min(), y.max()


def is_projected(ax: Axes) -> bool:
    """Whether these are cartopy's axes, which take plain numbers for metres on their projection."""
    return hasattr(ax, "coastlines")


def reference_system(field: xr.DataArray, lat: xr.DataArray) -> Any:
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
    """False for NaN and other fill values."""
    return (abs(lat) <= 90) & (abs(lon) <= 720)


def _rectilinear(x: np.ndarray, y: np.ndarray, index: np.ndarray, field: xr.DataArray) -> Cells:
    rows, columns = np.argsort(y), np.argsort(x)
    x, y, index = x[columns], y[rows], index[np.ix_(rows, columns)]
    # A pole has no area, so no weight and no value. Left grey, it would pass for a gap in the data.
    for pole, beside in ((0, 1), (-1, -2)):
        if abs(y[pole]) > 89.999 and np.isnan(field.to_numpy().ravel()[index[pole]]).all():
            index[pole] = index[beside]
    return Cells(edges(x), edges(y).clip(-90, 90), index)


def _resampled(x: np.ndarray, y: np.ndarray, index: np.ndarray) -> Cells:
    """Give each pixel the nearest cell's value.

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
    return Cells(edges(across), edges(up).clip(-90, 90), found)


def _unbroken(lon: np.ndarray) -> np.ndarray:
    """Longitudes renumbered so that a region across the end of their range is in one piece."""
    ordered = np.unique(lon)
    gaps = np.diff(ordered)
    around = ordered[0] + 360 - ordered[-1]
    if not gaps.size or gaps.max() <= 2 * max(around, float(np.median(gaps)), 1):
        return lon
    west = ordered[gaps.argmax() + 1]
    return (
        np.where(lon >= west, lon - 360, lon)
        if west > 180
        else np.where(lon < west, lon + 360, lon)
    )
