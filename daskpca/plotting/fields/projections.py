"""cartopy's projections: chosen by name, and framed around the data."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from daskpca.errors import require
from daskpca.plotting import canvas
from daskpca.plotting.fields import positions
from daskpca.plotting.fields.meshes import Mesh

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


def for_each(projection: Any, fields: Sequence[xr.DataArray], ax: Any = None) -> list[Any]:
    """Each field's CRS, as the ``projection`` argument asks; None for plain axes.

    A name is centred on each field by itself. One that is no map, such as an index, stays plain.
    """
    if projection is None:
        return [None] * len(fields)
    if ax is not None:
        raise ValueError("Give projection or ax, not both: axes have their own projection.")
    crs = require("cartopy.crs", "maps")
    found: list[Any] = []
    for field in fields:
        if positions.find_position(field) is None:
            found.append(None)
        elif isinstance(projection, crs.Projection):
            found.append(projection)
        else:
            found.append(_named(projection, _box_on_earth(field)))
    if all(one is None for one in found):
        raise _lacks_position()
    return found


def is_projected(ax: Any) -> bool:
    """Whether these are cartopy's axes, which take plain numbers for metres on their projection."""
    return hasattr(ax, "coastlines")


def aspect(projection: Any, field: xr.DataArray) -> float:
    """About how many times wider than high the field's map is."""
    x, y = _projected(projection, _visible(projection, _box_on_earth(field)), _plate_carree())
    return float(np.ptp(x) / np.ptp(y)) if x.size and np.ptp(y) else 1.0


def position_of(field: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The latitude and longitude of a field that must have them."""
    position = positions.find_position(field)
    if position is None:
        raise _lacks_position()
    return position


def _lacks_position() -> ValueError:
    return ValueError(
        "A map on cartopy's axes needs a latitude and a longitude, which this field lacks. "
        "Use data that has them as coordinates, or draw on plain axes."
    )


def frame(ax: Any, mesh: Mesh) -> None:
    """Fit the axes to the mesh, unless they have been given an extent."""
    if not ax.get_autoscale_on():
        return
    source = mesh.crs
    box = _box_of(mesh)
    if source == _plate_carree():
        box = _visible(ax.projection, box)
    west, east, south, north = box
    around = east - west > _AROUND
    pole = _pole(ax.projection)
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
    """Draw a graticule, and coastlines if they are on disk: cartopy would download them.

    A ``low`` map has room for few parallels.
    """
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
    for resolution in ("110m", "50m", "10m"):
        if _has_coastlines(resolution):
            ax.coastlines(resolution, linewidth=0.6)
            return


def _has_coastlines(resolution: str) -> bool:
    """Whether cartopy finds these coastlines on disk."""
    config = require("cartopy", "maps").config
    dataset = {"resolution": resolution, "category": "physical", "name": "coastline"}
    key = ("shapefiles", "natural_earth", *dataset.values())
    files = require("cartopy.io", "maps").Downloader.from_config(key)
    places = (files.pre_downloaded_path, files.target_path)
    paths = (place({"config": config, **dataset}) for place in places)
    return any(path is not None and path.is_file() for path in paths)


def _named(name: object, box: Box) -> Any:
    """The projection of this name, centred on the box."""
    crs = require("cartopy.crs", "maps")
    known = {
        key.lower(): kind
        for key, kind in inspect.getmembers(crs, inspect.isclass)
        if issubclass(kind, crs.Projection)
        and "central_longitude" in inspect.signature(kind).parameters
    }
    key = str(name).lower().replace("_", "")
    kind = known.get(_ALIASES.get(key, key))
    if kind is None:
        raise ValueError(
            f'projection={name!r} is unknown. Give a cartopy CRS, "north_polar", "south_polar", or '
            'the name of a projection with a central longitude, such as "Robinson".'
        )
    return kind(**_centre(kind.__name__, box))


def _centre(kind: str, box: Box) -> dict[str, Any]:
    """The arguments that centre a projection of this class on the box."""
    west, east, south, north = box
    lon = (west + east) / 2
    lat = (south + north) / 2
    if east - west > _AROUND:
        lon = 10 * round(lon / 10)
        if "Polar" in kind:
            lon = 0
    options: dict[str, Any] = {"central_longitude": (lon + 180) % 360 - 180}
    if kind in _CENTRED_IN_LATITUDE:
        is_cap = east - west > _AROUND and south * north > 0 and max(north, -south) > 80
        options["central_latitude"] = 90 * np.sign(lat) if is_cap else lat
    if kind in _CONIC and abs(lat) > 1:  # a cone cannot be centred on the equator
        third = (north - south) / 3
        options |= {"central_latitude": lat, "standard_parallels": (lat - third, lat + third)}
        if kind == "LambertConformal":
            options["cutoff"] = -30 * np.sign(lat)
    return options


def _box_on_earth(field: xr.DataArray) -> Box:
    """The true longitudes and latitudes that a field covers, even if its grid is rotated."""
    lat, lon = position_of(field)
    y, x = (angle.to_numpy().ravel() for angle in xr.broadcast(lat, lon))
    source = positions.reference_system(field, lat)
    if source != _plate_carree():
        x, y, _ = _plate_carree().transform_points(source, x, y).T
    return positions.bounds(x, y)


def _box_of(mesh: Mesh) -> Box:
    """What a mesh covers, with a margin around stations."""
    margin = 0.0
    if mesh.is_stations:
        margin = max(0.05 * np.ptp(mesh.x), 0.05 * np.ptp(mesh.y), 0.01)
    south = max(mesh.y.min() - margin, -90)
    north = min(mesh.y.max() + margin, 90)
    return mesh.x.min() - margin, mesh.x.max() + margin, south, north


def _visible(projection: Any, box: Box) -> Box:
    """The part of the box that a projection shows. A polar one shows its own hemisphere."""
    west, east, south, north = box
    pole = _pole(projection)
    if not pole or not south < 0 < north:
        return box
    if pole > 0:
        return west, east, 0, north
    return west, east, south, 0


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
