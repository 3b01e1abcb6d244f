"""Finds the feature that a user points at: by its place, its name or its number."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from daskpca.inputs.grids import geography
from daskpca.inputs.grids.grid import Grid
from daskpca.inputs.grids.nearest import Cells, as_degrees, on_globe
from daskpca.inputs.layout import Field, Layout
from daskpca.inputs.phrases import listing

_NEAR_DEGREES = 3  # a place on a coast or an island may be this far from a cell with data
_NEIGHBOURS = 8


def feature_at(place: Any, layout: Layout, live: np.ndarray) -> int:
    """Return the column of the matrix that a place, a name or a number stands for.

    ``live`` marks the columns that take part in the model.
    """
    if isinstance(place, Mapping):
        return _nearest(dict(place), layout, live)
    if layout.columns is None:
        names = {field.name: offset for field, offset in layout.with_offsets() if field.size == 1}
    else:
        names = {name: i for i, name in enumerate(layout.columns)}
    if isinstance(place, Hashable) and place in names:
        column = names[place]
    elif isinstance(place, Integral) and 0 <= int(place) < layout.size:
        column = int(place)
    else:
        if layout.columns is None:
            ways = 'a place such as {"lat": 65, "lon": -20}'
        else:
            ways = f"one of {listing(names)}"
        raise ValueError(
            f"{place!r} names no feature. Give {ways}, or a number below {layout.size}."
        )
    if not live[column]:
        raise ValueError(f"The feature {place!r} is masked or has weight 0. Choose another.")
    return column


def _nearest(place: dict, layout: Layout, live: np.ndarray) -> int:
    """Return the live column nearest to a place, which maps coordinates to values."""
    field, offset = _field(place.pop("variable", None), layout)
    grid = layout.grid_of(field)
    wanted = [(geography.coordinate(grid.coords, name), value) for name, value in place.items()]
    named = {dim for coord, _ in wanted for dim in coord.dims}
    if open_dims := [dim for dim, size in grid.sizes.items() if size > 1 and dim not in named]:
        raise ValueError(f"The place {place} says nothing of {listing(open_dims)}. Add that.")
    latitudes = [pair for pair in wanted if geography.is_latitude(pair[0])]
    longitudes = [pair for pair in wanted if geography.is_longitude(pair[0])]
    is_on_map = bool(latitudes and longitudes)
    allowed = live[offset : offset + grid.size].copy()
    for coord, value in wanted:
        if not (is_on_map and geography.is_geographic(coord)):
            allowed &= _at_label(coord, value, grid)
    if not allowed.any():
        raise ValueError(f"The model has no data at {place}. Choose another place.")
    if is_on_map:
        return offset + _on_map(*latitudes[0], *longitudes[0], grid, allowed)
    return offset + int(allowed.argmax())


def _field(name: Hashable, layout: Layout) -> tuple[Field, int]:
    """Return the field of this name, or the only field, and its first column."""
    found = [(f, at) for f, at in layout.with_offsets() if name is None or f.name == name]
    if len(found) != 1:
        raise ValueError(
            f'Name one of {listing(layout.variables)} in the place, as its "variable".'
        )
    return found[0]


def _at_label(coord: xr.DataArray, value: Any, grid: Grid) -> np.ndarray:
    """Return a mask of the points where a coordinate has the value, or the nearest number."""
    labels = grid.at_each_point(coord)
    if labels.dtype.kind not in "iuf":
        return labels.astype(str) == str(value)
    known = np.unique(labels[np.isfinite(labels)])
    wanted = np.array([float(value)])
    if geography.is_longitude(coord):
        apart, found = Cells(on_globe(known)).nearest(on_globe(wanted))
    else:
        apart, found = Cells(known[:, None]).nearest(wanted[:, None])
    if apart[0] > np.diff(known).max(initial=1e-6 * abs(wanted[0])):
        raise ValueError(
            f"{coord.name}={value} lies outside the model's {known[0]:g} to {known[-1]:g}. "
            "Choose a place within it."
        )
    return labels == known[found[0]]


def _on_map(
    lat: xr.DataArray, north: Any, lon: xr.DataArray, east: Any, grid: Grid, allowed: np.ndarray
) -> int:
    """Return the nearest allowed cell. A place further off than the cells are apart is refused."""
    y, x = (grid.at_each_point(geography.in_degrees(angle)) for angle in (lat, lon))
    candidates = np.flatnonzero(allowed)
    cells = Cells(on_globe(x[candidates], y[candidates]))
    apart, found = cells.nearest(on_globe(float(east), float(north)))
    best = int(candidates[found])
    degrees = as_degrees(float(apart))
    if (degrees > _NEAR_DEGREES and degrees > _spacing_at(best, x, y)) or abs(float(north)) > 90:
        raise ValueError(
            f"The model has no data near {lat.name}={north}, {lon.name}={east}. The nearest cell "
            f"is {degrees:.0f}° away, at {y[best]:g}, {x[best]:g}. Choose a place on its grid."
        )
    return best


def _spacing_at(cell: int, x: np.ndarray, y: np.ndarray) -> float:
    """Return how many degrees away the neighbours around a cell reach."""
    # Each level repeats the places, and a repeat is no neighbour.
    places, which = np.unique(np.nan_to_num(x + 1j * y), return_inverse=True)
    cells = Cells(on_globe(places.real, places.imag))
    return as_degrees(float(cells.spacing(which[[cell]], _NEIGHBOURS)[0]))
