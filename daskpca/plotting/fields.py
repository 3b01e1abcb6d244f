"""One field in one panel: as a map, an image, a profile, bars or a line."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from daskpca.inputs.coords import attribute
from daskpca.plotting import canvas, colours, geography, planes, projections
from daskpca.plotting.canvas import VERBATIM
from daskpca.plotting.cells import Cells, edges

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDE = 1.7
"""Maps of a larger aspect ratio go below each other, and others side by side."""
_MOST_BARS = 30
_LONGEST_NAME = 24
_PRESSURE = re.compile(r"[hk]?pa|(hecto)?pascals?|mb|(m|d|milli|deci)?bars?", re.IGNORECASE)


class Drawn(NamedTuple):
    artist: Any
    cells: Cells
    crs: Any = None
    """That of the cells, on cartopy's axes."""


def new_panels(count: int, field: xr.DataArray, projection: Any, variables: int = 1) -> np.ndarray:
    """The axes of a new figure, shaped to suit the field; several variables get a column each."""
    columns = variables if variables > 1 else math.ceil(count / 4)
    if projection is None:
        return canvas.panels(count, columns, (6.4, 3.6 if count == 1 else 3.2))
    aspect = projections.aspect(projection, field)
    if aspect > _WIDE:
        inches = (7.2, 5.2 / aspect + 1.4)
    else:
        inches = (3.4 * max(aspect, 0.6) + 2.4, 4.0)
        columns = variables if variables > 1 else min(count, 3)
    axes = canvas.panels(count, columns, inches, projection)
    axes[0].figure.set_layout_engine("compressed", w_pad=0.12)  # for axes of a fixed shape
    for ax in axes:
        projections.add_landmarks(ax, low=aspect > projections.STRIP)
    return axes


def draw_field(field: xr.DataArray, scale: colours.Scale, label: str, ax: Axes) -> Drawn | None:
    """Draw a field with its colour bar; or, returning None, one that is only a row of values."""
    if not is_plane(field) and not geography.is_projected(ax):
        _draw_row(field, label, ax)
        return None
    drawn = draw_plane(field, scale, ax)
    colours.add_bar(drawn.artist, label, ax)
    return drawn


def is_plane(field: xr.DataArray) -> bool:
    return field.ndim > 1 or geography.find_position(field) is not None


def draw_plane(field: xr.DataArray, scale: colours.Scale, ax: Axes) -> Drawn:
    if geography.is_projected(ax):
        return _draw_projected(field, scale, ax)
    if not (position := geography.find_position(field)):
        return _draw_image(field, scale, ax)
    for axis, angle in zip((ax.yaxis, ax.xaxis), position, strict=True):
        axis.set_label_text(f"{angle.attrs.get('standard_name', angle.name)} (°)", **VERBATIM)
    cells = geography.locate(field, *position)
    return Drawn(_draw_cells(field, cells, scale, ax), cells)


def _draw_projected(field: xr.DataArray, scale: colours.Scale, ax: Axes) -> Drawn:
    lat, lon = projections.position_of(field)
    cells, crs = geography.locate(field, lat, lon), geography.reference_system(field, lat)
    projections.frame(ax, cells, crs)
    style = scale | {"transform": crs}
    if not cells.are_stations:
        # cartopy masks the cells on a seam and draws them again underneath, so the mask must
        # be transparent. The background shows the masked cells instead.
        style["cmap"] = scale["cmap"].with_extremes(bad=(0, 0, 0, 0))
        ax.set_facecolor(canvas.MASKED)
    return Drawn(_draw_cells(field, cells, style, ax), cells, crs)


def _draw_cells(field: xr.DataArray, cells: Cells, style: dict[str, Any], ax: Axes) -> Any:
    values = cells.values(field)
    if cells.are_stations:
        rim: dict[str, Any] = {"edgecolor": "0.3", "linewidth": 0.3}
        return ax.scatter(cells.x, cells.y, c=values, plotnonfinite=True, **rim, **style)
    return ax.pcolormesh(cells.x, cells.y, values, rasterized=True, **style)


def _draw_image(field: xr.DataArray, scale: colours.Scale, ax: Axes) -> Drawn:
    entries = np.arange(field.size).reshape(field.shape)
    if not field.indexes:
        ax.set(xticks=[], yticks=[])
        square = 1 / 4 <= field.shape[0] / field.shape[1] <= 4
        image = ax.imshow(field.to_numpy(), aspect="equal" if square else "auto", **scale)
        y, x = (edges(np.arange(size)) for size in field.shape)
        return Drawn(image, Cells(x, y, entries))
    vertical, horizontal = field.dims
    if _upright_rank(field[horizontal]) > _upright_rank(field[vertical]):
        vertical, horizontal, entries = horizontal, vertical, entries.T
    x, y = _places(field, horizontal, ax.xaxis), _places(field, vertical, ax.yaxis)
    rows, columns = np.argsort(y), np.argsort(x)
    up = edges(y[rows])
    if _increases_downwards(field[vertical]) and y.min() >= 0:
        up = up.clip(min=0)  # there is no negative pressure or depth
    cells = Cells(edges(x[columns]), up, entries[np.ix_(rows, columns)])
    mesh = _draw_cells(field, cells, scale, ax)
    ax.yaxis.set_inverted(_increases_downwards(field[vertical]))
    return Drawn(mesh, cells)


def _draw_row(field: xr.DataArray, label: str, ax: Axes) -> None:
    (dim,), values = field.dims, field.to_numpy()
    if _is_vertical(field[dim]):
        ax.plot(values, _places(field, dim, ax.yaxis), marker="o", markersize=3)
        ax.yaxis.set_inverted(_increases_downwards(field[dim]))
        ax.axvline(0, color="0.6", linewidth=0.6, zorder=0)
        ax.set_xlabel(label.replace("\n", " "), **VERBATIM)
        return
    x = _places(field, dim, ax.xaxis)
    if len(x) <= _MOST_BARS and (len(x) == 1 or (np.diff(x) == 1).all()):
        ax.bar(x, values, color=np.where(values < 0, "C0", "C3"))
    else:
        ax.plot(x, values, linewidth=1)
    ax.axhline(0, color="0.6", linewidth=0.6, zorder=0)
    ax.set_ylabel(label, **VERBATIM)


def _increases_downwards(coordinate: xr.DataArray) -> bool:
    is_pressure = _PRESSURE.fullmatch(attribute(coordinate, "units").strip())
    return bool(is_pressure) or attribute(coordinate, "positive").lower() == "down"


def _is_vertical(coordinate: xr.DataArray) -> bool:
    return _increases_downwards(coordinate) or attribute(coordinate, "positive").lower() == "up"


def _upright_rank(coordinate: xr.DataArray) -> tuple[bool, bool]:
    """Height or depth goes up the page, or else the lag, as in a Hovmöller diagram."""
    return _is_vertical(coordinate), coordinate.name == planes.LAG


def _places(field: xr.DataArray, dim: Hashable, axis: Any) -> np.ndarray:
    """Label the axis; return where each entry of the dimension lies on it."""
    labels = field[dim].to_numpy()
    axis.set_label_text(canvas.with_units(dim, field[dim]), **VERBATIM)
    if labels.dtype.kind in "iuf" and canvas.is_monotonic(labels):
        if labels.dtype.kind != "f":
            axis.set_major_locator(canvas.library("ticker").MaxNLocator("auto", integer=True))
        return labels.astype(float)
    places = np.arange(len(labels))
    named = places[:: math.ceil(len(places) / _MOST_BARS)]
    names = [shortened(planes.text(label)) for label in labels[named]]
    slant = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if axis.axis_name == "x" else {}
    )
    axis.set_ticks(named, names, fontsize="small", **slant, **VERBATIM)
    return places


def shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
