"""One field in one panel: as a map, an image, a profile, bars or a line."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from daskpca.inputs import units
from daskpca.inputs.coords import attribute
from daskpca.inputs.grids.rasters import pixel_dims
from daskpca.plotting import canvas, labels, ticks
from daskpca.plotting.canvas import VERBATIM
from daskpca.plotting.fields import colours, planes, positions, projections
from daskpca.plotting.fields.meshes import Mesh, edges

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import SubFigure

_WIDE = 1.7
"""Maps of a larger aspect ratio go below each other, and others side by side."""
_MOST_STRETCHED = 6
"""An image that is so many times longer than wide is stretched, or little of it would show."""
_MOST_BARS = 30
_LONG_NUMBER = 100_000
_ROWS = 4


def new_panels(count: int, fields: Sequence[xr.DataArray], systems: Sequence[Any]) -> np.ndarray:
    """The axes of a new figure, with ``count`` for each field, in that field's CRS.

    Several fields get a column each.
    """
    aspects = [
        projections.aspect(crs, field)
        for field, crs in zip(fields, systems, strict=True)
        if crs is not None
    ]
    columns = math.ceil(count / _ROWS)
    if not aspects:
        inches = (6.4, 3.6 if count * len(fields) == 1 else 3.2)
    elif min(aspects) > _WIDE:
        inches = (7.2, 5.2 / min(aspects) + 1.4)
    else:
        inches = (3.4 * float(np.clip(max(aspects), 0.6, _WIDE)) + 2.4, 4.0)
        columns = min(count, 3)
    if len(fields) > 1:
        columns = len(fields)
    axes = canvas.new_grid(list(systems) * count, columns, inches)
    if aspects:
        axes[0].figure.set_layout_engine("compressed", w_pad=0.12)  # for axes of a fixed shape
    for ax, field in zip(axes, list(fields) * count, strict=True):
        add_landmarks(ax, field)
    return axes


def add_panel(figure: SubFigure, place: Any, field: xr.DataArray, crs: Any) -> Axes:
    """New axes for a field, at one place of a figure's grid."""
    ax = figure.add_subplot(place, projection=crs)
    add_landmarks(ax, field)
    return ax


def add_landmarks(ax: Any, field: xr.DataArray) -> None:
    """Draw a graticule and coastlines, if the axes have a projection."""
    if projections.is_projected(ax):
        is_low = projections.aspect(ax.projection, field) > projections.STRIP
        projections.add_landmarks(ax, is_low)


def draw_field(field: xr.DataArray, scale: colours.Scale, label: str, ax: Axes) -> Mesh | None:
    """Draw a field with its colour bar, and return its mesh. A row of values has neither."""
    if not is_plane(field) and not projections.is_projected(ax):
        _draw_row(field, label, ax)
        return None
    mesh = lay_out(field, ax)
    colours.add_bar(paint(mesh.values(field), mesh, scale, ax), label, ax)
    return mesh


def is_plane(field: xr.DataArray) -> bool:
    """Whether a field is drawn in colours, and not as a line or bars."""
    return field.ndim > 1 or positions.find_position(field) is not None


def lay_out(field: xr.DataArray, ax: Axes) -> Mesh:
    """Label and frame the axes for a plane, and return where its values go."""
    if projections.is_projected(ax):
        lat, lon = projections.position_of(field)
        mesh = positions.mesh_of(field, lat, lon)
        mesh = mesh._replace(crs=positions.reference_system(field, lat))
        projections.frame(ax, mesh)
        return mesh
    position = positions.find_position(field)
    if position:
        lat, lon = position
        ax.set_xlabel(labels.of_axis(lon), **VERBATIM)
        ax.set_ylabel(labels.of_axis(lat), **VERBATIM)
        return positions.mesh_of(field, lat, lon)
    if all(ticks.best_coordinate(field, dim) is None for dim in field.dims):
        return _lay_out_pixels(field, ax)
    return _lay_out_section(field, ax)


def paint(values: np.ndarray, mesh: Mesh, scale: colours.Scale, ax: Axes) -> Any:
    """Fill a mesh with numbers on a scale, or with colours as they are. Returns what was drawn."""
    style = dict(scale)
    if mesh.crs is not None:
        style["transform"] = mesh.crs
    if mesh.is_stations:
        style |= {"edgecolor": "0.3", "linewidth": 0.3, "plotnonfinite": True}
        return ax.scatter(mesh.x, mesh.y, c=values, **style)
    if mesh.is_raster:
        return _paint_raster(values, mesh, style, ax)
    if mesh.crs is not None and "cmap" in style:
        # cartopy masks the cells on a seam and draws them again underneath, so the mask must
        # be transparent. The background shows the masked cells instead.
        style["cmap"] = style["cmap"].with_extremes(bad=(0, 0, 0, 0))
        ax.set_facecolor(canvas.MASKED)
    return ax.pcolormesh(mesh.x, mesh.y, values, rasterized=True, **style)


def _paint_raster(values: np.ndarray, mesh: Mesh, style: dict[str, Any], ax: Axes) -> Any:
    is_inverted = ax.yaxis_inverted()
    extent = (mesh.x[0], mesh.x[-1], mesh.y[0], mesh.y[-1])
    image = ax.imshow(values, extent=extent, origin="lower", aspect=ax.get_aspect(), **style)
    ax.yaxis.set_inverted(is_inverted)
    return image


def _lay_out_pixels(field: xr.DataArray, ax: Axes) -> Mesh:
    """The mesh of an image without coordinates, whose first row is at the top."""
    vertical, horizontal = pixel_dims(field) or field.dims
    x = edges(np.arange(field.sizes[horizontal]))
    y = edges(np.arange(field.sizes[vertical]))
    ax.set(xticks=[], yticks=[])
    ax.yaxis.set_inverted(True)
    keep_shape(x, y, ax)
    return Mesh(x, y, _entries(field, vertical, horizontal), is_raster=True)


def _lay_out_section(field: xr.DataArray, ax: Axes) -> Mesh:
    """The mesh of a plane whose dimensions run along the axes: a section, a scene or a matrix."""
    on_map = pixel_dims(field)
    vertical, horizontal = on_map or _upright_first(field)
    x = ticks.of_features(field, horizontal, ax.xaxis)
    y = ticks.of_features(field, vertical, ax.yaxis)
    entries = _entries(field, vertical, horizontal)[np.ix_(np.argsort(y), np.argsort(x))]
    across = edges(np.sort(x))
    up = edges(np.sort(y))
    if _increases_downwards(field, vertical):
        ax.yaxis.set_inverted(True)
        if y.min() >= 0:
            up = up.clip(min=0)  # there is no negative pressure or depth
    mesh = Mesh(across, up, entries)
    if not on_map or labels.units_of(field[vertical]) != labels.units_of(field[horizontal]):
        return mesh
    keep_shape(across, up, ax)
    if max(abs(x).max(), abs(y).max()) >= _LONG_NUMBER:  # as eastings and northings are
        ax.locator_params(nbins=3)
        ax.ticklabel_format(style="plain", useOffset=False)
    return mesh._replace(is_raster=mesh.is_even)


def _entries(field: xr.DataArray, vertical: Hashable, horizontal: Hashable) -> np.ndarray:
    """For each row and column of the picture, its place in the flattened field."""
    numbers = xr.Variable(field.dims, np.arange(field.size).reshape(field.shape))
    return numbers.transpose(vertical, horizontal).to_numpy()


def keep_shape(x: np.ndarray, y: np.ndarray, ax: Axes) -> None:
    """Give both axes one scale, unless an image with these edges would be a sliver."""
    if 1 / _MOST_STRETCHED <= np.ptp(x) / np.ptp(y) <= _MOST_STRETCHED:
        ax.set_aspect("equal")


def _draw_row(field: xr.DataArray, label: str, ax: Axes) -> None:
    """Draw a 1-D field: as a vertical profile, as bars if it has few entries, or as a line."""
    (dim,) = field.dims
    values = field.to_numpy()
    if _is_vertical(field, dim):
        ax.plot(values, ticks.of_features(field, dim, ax.yaxis), marker="o", markersize=3)
        ax.yaxis.set_inverted(_increases_downwards(field, dim))
        ax.axvline(0, **canvas.ZERO_LINE)
        ax.set_xlabel(label.replace("\n", " "), **VERBATIM)
        return
    x = ticks.of_features(field, dim, ax.xaxis)
    if len(x) <= _MOST_BARS and (np.diff(x) == 1).all():
        ax.bar(x, values, color=np.where(values < 0, "C0", "C3"))
    else:
        ax.plot(x, values, linewidth=1)
    ax.axhline(0, **canvas.ZERO_LINE)
    ax.set_ylabel(label, **VERBATIM)


def _upright_first(field: xr.DataArray) -> list[Hashable]:
    """A plane's dimensions, with height or depth first, or else the lag, as Hovmöller drew it."""
    return sorted(field.dims, key=lambda dim: (not _is_vertical(field, dim), dim != planes.LAG))


def _is_vertical(field: xr.DataArray, dim: Hashable) -> bool:
    return _direction(field, dim) in ("up", "down")


def _increases_downwards(field: xr.DataArray, dim: Hashable) -> bool:
    return _direction(field, dim) == "down"


def _direction(field: xr.DataArray, dim: Hashable) -> str:
    """Where a vertical dimension's values increase: "up" or "down". Empty for any other."""
    coordinate = ticks.best_coordinate(field, dim)
    if coordinate is None:
        return ""
    if units.is_pressure(attribute(coordinate, "units")):
        return "down"
    return attribute(coordinate, "positive").lower()
