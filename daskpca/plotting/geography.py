"""Fields on latitude and longitude, on any kind of grid."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from daskpca.errors import require
from daskpca.inputs import geography, mappings
from daskpca.plotting.canvas import MASKED, VERBATIM

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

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


def draw_map(
    field: xr.DataArray, lat: xr.DataArray, lon: xr.DataArray, style: dict[str, Any], ax: Axes
) -> ScalarMappable:
    """Draw a field whose dimensions are those of its latitude and longitude."""
    if is_projected(ax):
        # cartopy masks the cells on a seam and draws them again underneath, so the mask must
        # be transparent. The background shows the masked cells instead.
        colours = style["cmap"].with_extremes(bad=(0, 0, 0, 0))
        style = style | {"transform": _reference_system(field, lat), "cmap": colours}
        ax.set_facecolor(MASKED)
    if lat.ndim == lon.ndim == 1 and lat.dims != lon.dims:
        drawn = _draw_rectilinear(field.transpose(*lat.dims, *lon.dims), lat, lon, style, ax)
    else:
        cells = np.stack(
            [a.variable.set_dims(field.sizes).to_numpy().ravel() for a in (lon, lat, field)]
        )
        x, y, values = cells[:, _is_place(cells[1], cells[0])]
        if field.ndim == 1 and len(values) <= _MOST_DOTS:
            drawn = ax.scatter(_unbroken(x), y, c=values, plotnonfinite=True, **style)
            drawn.set(edgecolor="0.3", linewidth=0.3)
        else:
            step = math.ceil(len(values) / _MOST_CELLS)
            drawn = _draw_resampled(_unbroken(x)[::step], y[::step], values[::step], style, ax)
    for axis, angle in ((ax.xaxis, lon), (ax.yaxis, lat)):
        axis.set_label_text(f"{angle.attrs.get('standard_name', angle.name)} (°)", **VERBATIM)
    return drawn


def is_projected(ax: Axes) -> bool:
    """Whether these are cartopy's axes, which take plain numbers for metres on their projection."""
    return hasattr(ax, "coastlines")


def _reference_system(field: xr.DataArray, lat: xr.DataArray) -> Any:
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


def _draw_rectilinear(
    field: xr.DataArray, lat: xr.DataArray, lon: xr.DataArray, style: dict[str, Any], ax: Axes
) -> ScalarMappable:
    x, y = _unbroken(lon.to_numpy()), lat.to_numpy()
    rows, columns = np.argsort(y), np.argsort(x)
    values = field.to_numpy()[np.ix_(rows, columns)]
    return ax.pcolormesh(x[columns], y[rows], values, rasterized=True, **style)


def _draw_resampled(
    x: np.ndarray, y: np.ndarray, values: np.ndarray, style: dict[str, Any], ax: Axes
) -> ScalarMappable:
    """Give each pixel the nearest cell's value.

    A mesh of the cells themselves smears across the map wherever a curvilinear grid crosses the
    date line or folds at a pole. On the sphere there are no such seams.
    """
    cells = KDTree(geography.on_sphere(x, y))
    across = np.linspace(x.min(), x.max(), _PIXELS)
    up = np.linspace(y.min(), y.max(), _PIXELS // 2)
    # A cell reaches about halfway to its diagonal neighbours; beyond that lies no grid.
    some = cells.data[:: math.ceil(cells.n / 2000)]
    spacing = cells.query(some, [min(_NEIGHBOURS + 1, cells.n)])[0]
    reach = 0.6 * np.quantile(spacing, 0.99)
    _, nearest = cells.query(
        geography.on_sphere(*np.meshgrid(across, up)), distance_upper_bound=reach
    )
    image = np.append(values, np.nan)[nearest]  # no neighbour is reported as one past the end
    return ax.pcolormesh(across, up, image, rasterized=True, **style)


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
