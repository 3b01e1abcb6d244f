"""Dots where a map is significant."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs.coords import COMPONENT
from daskpca.inputs.grids.geography import is_longitude
from daskpca.plotting.fields.meshes import NO_CELL, Mesh
from daskpca.plotting.fields.positions import find_position

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIGNIFICANT = 0.05
_SPACING_INCHES = 0.07
_SAME_LABEL = 1e-4
"""Labels that went through float32 differ by less than this."""


def flags(stipple: xr.DataArray, field: xr.DataArray) -> np.ndarray:
    """For each entry of the flattened field, whether it is to be stippled."""
    values = _matched(stipple, field).to_numpy().ravel()
    known = values[~np.isnan(values)]
    if ((known < 0) | (known > 1)).any():
        raise ValueError("stipple must be a boolean map, or one of p-values from 0 to 1.")
    # Masking turns a boolean map into floats.
    is_boolean = values.dtype.kind != "f" or (known.any() and np.isin(known, (0, 1)).all())
    marked = values == 1 if is_boolean else values < _SIGNIFICANT
    return marked & field.notnull().to_numpy().ravel()


def draw(marked: np.ndarray, mesh: Mesh, ax: Axes) -> None:
    """Draw dots on the stations, or on a lattice that is even on paper, however fine the grid."""
    # The rim shows the dots on the darkest colours too.
    style: dict[str, Any] = {"c": "black", "edgecolors": "white", "linewidths": 0.2, "zorder": 2}
    if mesh.is_stations:
        where = marked[mesh.entries]
        ax.scatter(mesh.x[where], mesh.y[where], 7, transform=mesh.crs or ax.transData, **style)
        return
    x, y = _lattice(ax)
    entries = mesh.entries_at(*_on_mesh(x, y, mesh, ax))
    where = (entries != NO_CELL) & marked[entries]
    ax.set_autoscale_on(False)
    ax.scatter(x[where], y[where], 2.2, **style)


def _on_mesh(x: np.ndarray, y: np.ndarray, mesh: Mesh, ax: Any) -> tuple[np.ndarray, np.ndarray]:
    """Points of the axes in the mesh's coordinates, which under a projection are degrees."""
    if mesh.crs is None:
        return x, y
    lon, lat, _ = mesh.crs.transform_points(ax.projection, x, y).T
    lon = np.where(np.isfinite(lon), lon, np.nan)
    west = mesh.x[0]
    return (lon - west) % 360 + west, lat


def _lattice(ax: Axes) -> tuple[np.ndarray, np.ndarray]:
    """Points in staggered rows all over the axes, in their own coordinates."""
    ax.apply_aspect()
    columns, rows = (max(int(size / ax.figure.dpi / _SPACING_INCHES), 2) for size in ax.bbox.size)
    row, column = np.mgrid[:rows, :columns].reshape(2, -1)
    left, right = ax.get_xlim()
    bottom, top = ax.get_ylim()
    x = left + (right - left) * (column + 0.25 + row % 2 / 2) / columns
    y = bottom + (top - bottom) * (row + 0.5) / rows
    return x, y


def _matched(stipple: xr.DataArray, field: xr.DataArray) -> xr.DataArray:
    """The stipple's values at the field's labels, in the field's order."""
    if COMPONENT in stipple.coords and COMPONENT not in stipple.dims:
        stipple = stipple.expand_dims(COMPONENT)
    for dim in stipple.dims:
        if dim in stipple.indexes and dim in field.coords:
            stipple = stipple.isel({dim: _positions(stipple[dim], field[dim], dim)})
    stipple = stipple.squeeze([dim for dim, size in stipple.sizes.items() if size == 1])
    if dict(stipple.sizes) != dict(field.sizes):
        raise ValueError(
            f"stipple has the dimensions {dict(stipple.sizes)}, and the map {dict(field.sizes)}. "
            "Give both on one grid."
        )
    stipple = stipple.transpose(*field.dims)
    for own, other in zip(find_position(stipple) or (), find_position(field) or (), strict=False):
        if (abs((own - other + 180) % 360 - 180) > _SAME_LABEL).any():
            raise ValueError(f"stipple and the map differ in {own.name!r}. Give both on one grid.")
    return stipple


def _positions(own: xr.DataArray, wanted: xr.DataArray, dim: Hashable) -> np.ndarray:
    """For each label that is wanted, where the stipple has it."""
    have = own.to_numpy()
    want = np.atleast_1d(wanted.to_numpy())
    if np.array_equal(have, want):
        found = np.arange(len(have))
    elif have.dtype.kind in "iuf" and want.dtype.kind in "iuf":
        if is_longitude(own):
            # The shift keeps a rounded 0° away from the end of the range.
            have, want = ((angle + 1e-2) % 360 for angle in (have, want))
        labels, first = np.unique(have.astype(float), return_index=True)
        index = pd.Index(labels)
        found = np.append(first, -1)[index.get_indexer(want, "nearest", tolerance=_SAME_LABEL)]
    else:
        found = own.to_index().get_indexer(want)
    if (found < 0).any():
        lacking = np.atleast_1d(wanted.to_numpy())[found < 0][0]
        raise ValueError(f"stipple lacks {dim} = {lacking}, which the map has.")
    return found.reshape(wanted.shape)
