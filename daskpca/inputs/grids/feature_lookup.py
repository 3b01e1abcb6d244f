"""Finds the feature that a user points at: by its place, its name or its number."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from daskpca.inputs.coords import coords_within
from daskpca.inputs.grids import geography, grid_labels
from daskpca.inputs.layout import Field, Layout
from daskpca.inputs.wording import listing

_NEAR_DEGREES = 3  # a place on a coast or an island may be this far from a cell with data


def feature_at(place: Any, layout: Layout, live: np.ndarray) -> int:
    """The column of the matrix. ``live`` tells which take part in the model."""
    if isinstance(place, Mapping):
        return _nearest(dict(place), layout, live)
    single = {f.name: at for f, at in layout.with_offsets() if f.size == 1}
    names = single if layout.columns is None else {n: i for i, n in enumerate(layout.columns)}
    if isinstance(place, Hashable) and place in names:
        column = names[place]
    elif isinstance(place, Integral) and 0 <= int(place) < layout.size:
        column = int(place)
    else:
        ways = (
            f"one of {listing(names)}"
            if layout.columns is not None
            else 'a place such as {"lat": 65, "lon": -20}'
        )
        raise ValueError(
            f"{place!r} names no feature. Give {ways}, or a number below {layout.size}."
        )
    if not live[column]:
        raise ValueError(f"The feature {place!r} is masked or has weight 0. Choose another.")
    return column


def _nearest(place: dict, layout: Layout, live: np.ndarray) -> int:
    field, offset = _field(place.pop("variable", None), layout)
    coords = coords_within(layout.coords, field.dims)
    wanted = [(geography.coordinate(coords, name), value) for name, value in place.items()]
    named = {dim for coord, _ in wanted for dim in coord.dims}
    if open_dims := [dim for dim, size in field.sizes.items() if size > 1 and dim not in named]:
        raise ValueError(f"The place {place} says nothing of {listing(open_dims)}. Add that.")
    angles = {geography.is_latitude(c): (c, v) for c, v in wanted if geography.is_geographic(c)}
    on_map = len(angles) == 2
    allowed = live[offset : offset + field.size].copy()
    for coord, value in wanted:
        if not (on_map and geography.is_geographic(coord)):
            allowed &= _at_label(coord, value, field)
    if not allowed.any():
        raise ValueError(f"The model has no data at {place}. Choose another place.")
    return offset + (
        _on_map(*angles[True], *angles[False], field, allowed) if on_map else int(allowed.argmax())
    )


def _field(name: Hashable, layout: Layout) -> tuple[Field, int]:
    found = [(f, at) for f, at in layout.with_offsets() if name is None or f.name == name]
    if len(found) != 1:
        raise ValueError(
            f'Name one of {listing(layout.variables)} in the place, as its "variable".'
        )
    return found[0]


def _at_label(coord: xr.DataArray, value: Any, field: Field) -> np.ndarray:
    """Where a coordinate has the value, or for numbers the nearest one."""
    labels = grid_labels.at_each_point(coord, field.sizes)
    if labels.dtype.kind not in "iuf":
        return labels.astype(str) == str(value)
    apart = labels - float(value)
    apart = np.abs((apart + 180) % 360 - 180 if geography.is_longitude(coord) else apart)
    if np.nanmin(apart) > np.diff(np.unique(labels)).max(initial=1e-6 * abs(float(value))):
        raise ValueError(
            f"{coord.name}={value} lies outside the model's {np.nanmin(labels):g} to "
            f"{np.nanmax(labels):g}. Choose a place within it."
        )
    return apart == np.nanmin(apart)


def _on_map(
    lat: xr.DataArray, north: Any, lon: xr.DataArray, east: Any, field: Field, allowed: np.ndarray
) -> int:
    y, x = (
        grid_labels.at_each_point(geography.in_degrees(angle), field.sizes) for angle in (lat, lon)
    )
    cells = geography.on_sphere(x, y)

    def degrees_from(point: np.ndarray) -> np.ndarray:
        return np.degrees(np.arccos(np.nan_to_num(cells @ point, nan=-1).clip(-1, 1)))

    apart = degrees_from(geography.on_sphere(np.array(float(east)), np.array(float(north))))
    best = int(np.where(allowed, apart, np.inf).argmin())
    neighbours = np.unique(degrees_from(cells[best]).round(4))[:5]
    if apart[best] > max(_NEAR_DEGREES, neighbours[-1]) or abs(float(north)) > 90:
        raise ValueError(
            f"The model has no data near {lat.name}={north}, {lon.name}={east}. The nearest cell "
            f"is {apart[best]:.0f}° away, at {y[best]:g}, {x[best]:g}. Choose a place on its grid."
        )
    return best
