"""cartopy's projections: chosen by name, and framed around the data."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import xarray as xr

from daskpca.errors import require
from daskpca.plotting import canvas, geography
from daskpca.plotting.cells import Cells

_ALIASES = {"northpolar": "northpolarstereo", "southpolar": "southpolarstereo"}
_CENTRED_IN_LATITUDE = (
    "AzimuthalEquidistant",
    "LambertAzimuthalEqualArea",
    "NearsidePerspective",
    "Orthographic",
    "Stereographic",
)
_CONIC = ("AlbersEqualArea", "EquidistantConic", "LambertConformal")
_AROUND = 350
"""Data that spans this many degrees of longitude goes around the Earth."""
_OUTLINE_POINTS = 181
STRIP = 3
"""A map this many times wider than high has no room for a bar beside it, or many parallels."""

Box = tuple[float, float, float, float]
"""West, east, south and north."""


def chosen(projection: Any, field: xr.DataArray, ax: Any) -> Any:
    """The CRS that the ``projection`` argument asks for, or None for plain axes."""
    if projection is None:
        return None
    if ax is not None:
        raise ValueError("Give projection or ax, not both: axes have their own projection.")
    crs = require("cartopy.crs", "maps")
    box = _box_on_earth(field)
    return projection if isinstance(projection, crs.Projection) else _named(projection, box)


def aspect(projection: Any, field: xr.DataArray) -> float:
    """About how many times wider than high the field's map is."""
    x, y = _projected(projection, _visible(projection, _box_on_earth(field)), _plate_carree())
    return float(np.ptp(x) / np.ptp(y)) if x.size and np.ptp(y) else 1.0


def position_of(field: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    if position := geography.find_position(field):
        return position
    raise ValueError(
        "A map on cartopy's axes needs a latitude and a longitude, which this field lacks. "
        "Use data that has them as coordinates, or draw on plain axes."
    )


def frame(ax: Any, cells: Cells, source: Any) -> None:
    """Fit the axes to the cells, which are in the CRS ``source``, unless they have an extent."""
    if not ax.get_autoscale_on():
        return
    box = _box_of(cells)
    if source == _plate_carree():
        box = _visible(ax.projection, box)
    west, east, south, north = box
    around, pole = east - west > _AROUND, _pole(ax.projection)
    x, y = _projected(ax.projection, box, source)
    if not x.size or (around and north - south > 150):
        ax.set_global()
        return
    ax.set_xlim(np.clip([x.min(), x.max()], *ax.projection.x_limits))
    ax.set_ylim(np.clip([y.min(), y.max()], *ax.projection.y_limits))
    if around and pole:
        rim = np.full(_OUTLINE_POINTS, south if pole > 0 else north)
        _set_outline(ax, np.linspace(0, 360, _OUTLINE_POINTS), rim, source)
    elif not around:
        corners = np.array([(west, south), (east, south), (east, north), (west, north)])
        sides = np.linspace(corners, np.roll(corners, -1, axis=0), _OUTLINE_POINTS, axis=1)
        _set_outline(ax, sides[..., 0].ravel(), sides[..., 1].ravel(), source)


def add_landmarks(ax: Any, low: bool) -> None:
    """A graticule, and coastlines if they are on disk: cartopy would fetch them while saving."""
    parallels = require("cartopy.mpl.ticker", "maps").LatitudeLocator(nbins=3 if low else 6)
    sides: dict[str, Any] = {"bottom": "x", "left": "y", "geo": True}
    if _pole(ax.projection):  # meridians meet at the top of a sector, where no label is true
        sides |= {"left": True, "right": True, "top": "y"}
    lines = ax.gridlines(
        draw_labels=sides,
        ylocs=parallels,
        x_inline=False,
        y_inline=False,
        rotate_labels=False,
        color="0.4",
        linewidth=0.3,
        alpha=0.6,
    )
    lines.xlabel_style = lines.ylabel_style = {"size": "small"}
    if resolution := next(filter(_has_coastlines, ("110m", "50m", "10m")), None):
        ax.coastlines(resolution, linewidth=0.6)


def _has_coastlines(resolution: str) -> bool:
    config = require("cartopy", "maps").config
    dataset = {"resolution": resolution, "category": "physical", "name": "coastline"}
    key = ("shapefiles", "natural_earth", *dataset.values())
    files = require("cartopy.io", "maps").Downloader.from_config(key)
    places = (files.pre_downloaded_path, files.target_path)
    paths = (place({"config": config, **dataset}) for place in places)
    return any(path is not None and path.is_file() for path in paths)


def _named(name: object, box: Box) -> Any:
    crs = require("cartopy.crs", "maps")
    known = {
        key.lower(): kind
        for key, kind in inspect.getmembers(crs, inspect.isclass)
        if issubclass(kind, crs.Projection)
        and "central_longitude" in inspect.signature(kind).parameters
    }
    key = str(name).lower().replace("_", "")
    if (kind := known.get(_ALIASES.get(key, key))) is None:
        raise ValueError(
            f'projection={name!r} is unknown. Give a cartopy CRS, "north_polar", "south_polar", or '
            'the name of a projection with a central longitude, such as "Robinson".'
        )
    return kind(**_centre(kind.__name__, box))


def _centre(kind: str, box: Box) -> dict[str, Any]:
    west, east, south, north = box
    lon, lat = (west + east) / 2, (south + north) / 2
    if east - west > _AROUND:
        lon = 0 if "Polar" in kind else 10 * round(lon / 10)
    options: dict[str, Any] = {"central_longitude": (lon + 180) % 360 - 180}
    if kind in _CENTRED_IN_LATITUDE:
        is_cap = east - west > _AROUND and south * north > 0 and max(north, -south) > 80
        options["central_latitude"] = 90 * np.sign(lat) if is_cap else lat
    if kind in _CONIC and abs(lat) > 1:  # a cone cannot be centred on the equator
        third = (north - south) / 3
        options |= {"central_latitude": lat, "standard_parallels": (lat - third, lat + third)}
        options |= {"cutoff": -30 * np.sign(lat)} if kind == "LambertConformal" else {}
    return options


def _box_on_earth(field: xr.DataArray) -> Box:
    lat, lon = position_of(field)
    y, x = (angle.to_numpy().ravel() for angle in xr.broadcast(lat, lon))
    source = geography.reference_system(field, lat)
    if source != _plate_carree():
        x, y, _ = _plate_carree().transform_points(source, x, y).T
    return geography.bounds(x, y)


def _box_of(cells: Cells) -> Box:
    margin = max(0.05 * np.ptp(cells.x), 0.05 * np.ptp(cells.y), 0.01) * cells.are_stations
    south, north = max(cells.y.min() - margin, -90), min(cells.y.max() + margin, 90)
    return cells.x.min() - margin, cells.x.max() + margin, south, north


def _visible(projection: Any, box: Box) -> Box:
    """A polar projection shows its own hemisphere, for the other pole is infinitely far away."""
    west, east, south, north = box
    pole = _pole(projection)
    if south < 0 < north and pole:
        south, north = (0, north) if pole > 0 else (south, 0)
    return west, east, south, north


def _pole(projection: Any) -> int:
    """1 or -1 for a projection around the north or south pole, and otherwise 0."""
    return int(float(projection.proj4_params.get("lat_0", 0)) / 90)


def _projected(projection: Any, box: Box, source: Any) -> tuple[np.ndarray, np.ndarray]:
    """Points all over the box, without those that the projection cannot show."""
    lattice = np.meshgrid(np.linspace(*box[:2], _OUTLINE_POINTS), np.linspace(*box[2:], 91))
    points = projection.transform_points(source, *lattice)[..., :2].reshape(-1, 2)
    x, y = points[np.isfinite(points).all(axis=1)].T
    return x, y


def _set_outline(ax: Any, lon: np.ndarray, lat: np.ndarray, source: Any) -> None:
    """Cut the map to this closed line, unless the projection hides or tears it."""
    points = ax.projection.transform_points(source, lon, lat)[:, :2]
    if np.isfinite(points).all() and (abs(np.diff(points, axis=0)) < np.ptp(points, 0) / 4).all():
        ax.set_boundary(canvas.library("path").Path(points, closed=True), ax.transData)


def _plate_carree() -> Any:
    return require("cartopy.crs", "maps").PlateCarree()
