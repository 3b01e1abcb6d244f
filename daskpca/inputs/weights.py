"""Turns the user's weights on the features into one number for each column of the matrix."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs import units
from daskpca.inputs.coords import index_coords, with_plain_indexes
from daskpca.inputs.grids import areas, geography, mappings, regions
from daskpca.inputs.grids.feature_matches import Sides, shared_positions
from daskpca.inputs.grids.grid import Grid
from daskpca.inputs.layout import Field, Layout
from daskpca.inputs.phrases import listing, number_type
from daskpca.inputs.storage import stored_arrays
from daskpca.inputs.tables.columns import by_column

_BY_AREA = Message("Use ", Option("weights", "area"), ".")
_BY_BOUNDS = Message("If the cells have bounds, ", Option("weights", "area"), " does without it.")

_METHODS = {
    "area": "area, whose root multiplies the values",
    "coslat": "coslat, the root of the cosine of latitude",
}

Areas = Callable[[Field], xr.DataArray]
"""A function that returns the areas of a field's cells."""


class Sizes(NamedTuple):
    """Weights that are given as the sizes of the cells: their areas, volumes or thicknesses."""

    areas: xr.DataArray


def in_words(weights: Any) -> str:
    """Return what a summary says of the parameter ``weights``; empty if there are none."""
    if weights is None:
        return ""
    if isinstance(weights, str):
        return _METHODS.get(weights, "as given, multiplying the values")
    if isinstance(weights, Sizes):
        return f"{weights.areas.name}, whose root multiplies the values"
    if isinstance(weights, Mapping):
        return f"as given for {listing(weights)}"
    if isinstance(weights, xr.DataArray | pd.Series) and weights.name is not None:
        return f"{weights.name}, multiplying the values"
    return "as given, multiplying the values"


def resolve(weights: Any, layout: Layout, areas_of: Areas) -> np.ndarray:
    """Return ``weights``, in any form that a user may give, as a checked number for each column."""
    if weights is None:
        return np.ones(layout.size)
    if isinstance(weights, Mapping):
        flat = _by_name(weights, layout, areas_of)
    elif _is_unlabelled(weights) and np.shape(weights) == (layout.size,):
        flat = _numbers(weights)
    else:
        flat = np.concatenate(
            [_of_field(weights, field, layout, areas_of) for field in layout.fields]
        )
    if (flat < 0).any() or np.isinf(flat).any() or not (flat > 0).any():
        raise ValueError("weights must be finite and not negative, and some must be above 0.")
    return flat


def require_comparable(layout: Layout, weights: Any, standardize: bool) -> None:
    """Refuse variables in different units, unless they are standardized or weighted by name.

    Variances in different units cannot be added.
    """
    first = layout.fields[0].units
    alike = [
        (f.units is None) == (first is None) and units.same(f.units, first) for f in layout.fields
    ]
    if not (standardize or isinstance(weights, Mapping) or all(alike)):
        described = ", ".join(
            f"{f.name!r} in {f.units!r}" if f.units else f"{f.name!r} in none"
            for f in layout.fields
        )
        differ = (
            f"The variables have different units ({described}), so the largest numbers would "
            "take over. Leave out what is not to be fitted. For the rest, use "
        )
        raise ValueError(
            Message(
                differ, Option("standardize", True), ", or in Python weights={variable: weight}."
            )
        )


def labelled(flat: np.ndarray, layout: Layout) -> Any:
    """Return flat weights with the layout's labels, in a form that resolves to ``flat`` again."""
    flat = flat.copy()
    if layout.is_xarray:
        return layout.label(layout.unflatten(flat), [{}] * len(layout.fields))
    return flat if layout.columns is None else pd.Series(flat, layout.columns)


def _is_unlabelled(weights: Any) -> bool:
    return not isinstance(weights, str | xr.DataArray | pd.Series | Sizes)


def _numbers(weights: Any) -> np.ndarray:
    """Return a float64 copy of the weights, with NaN where they are masked."""
    values = np.ma.asarray(weights)
    number_type(values.dtype, "weights")
    return np.asarray(np.ma.filled(values.astype(np.float64), np.nan))


def _by_name(weights: Mapping, layout: Layout, areas_of: Areas) -> np.ndarray:
    """Return flat weights from a mapping by variable or column. One that is not named gets 1."""
    names = layout.variables
    if unknown := sorted(weights.keys() - set(names), key=str):
        raise ValueError(f"weights names {listing(unknown)}, and the data has {listing(names)}.")
    if layout.kind == "table":
        each = _numbers([weights.get(name, 1) for name in names])
        return np.repeat(each, [layout.widths.get(name, 1) for name in names])
    return np.concatenate(
        [_of_field(weights.get(f.name, 1), f, layout, areas_of) for f in layout.fields]
    )


def _of_field(weights: Any, field: Field, layout: Layout, areas_of: Areas) -> np.ndarray:
    """Return the flat weights of one field."""
    if isinstance(weights, str) and weights == "area":
        weights = Sizes(areas_of(field))
    if isinstance(weights, Sizes):
        return areas.as_weights(_aligned(weights.areas, field, layout).ravel())
    if isinstance(weights, str):
        weights = _coslat(weights, layout.grid_of(field))
    if isinstance(weights, xr.DataArray) and weights.ndim == 1 and not layout.is_xarray:
        weights = weights.to_series() if weights.indexes else weights.to_numpy()
    if isinstance(weights, pd.Series) and layout.columns is not None:
        return _numbers(by_column(weights, layout.columns, "weights"))
    if isinstance(weights, pd.Series) and len(field.dims) == 1:
        (dim,) = field.dims
        weights = xr.DataArray(weights.to_numpy(), index_coords(weights.index, dim), [dim])
    if isinstance(weights, xr.DataArray):
        return _aligned(weights, field, layout).ravel()
    return _broadcast(_numbers(weights), field).ravel()


def _broadcast(values: np.ndarray, field: Field) -> np.ndarray:
    """Return weights that are flat, or broadcast them from a scalar or from an axis per dimension.

    Fewer axes are refused, because NumPy would spread latitudes along the longitudes.
    """
    if values.shape == (field.size,):
        return values
    sizes = zip(values.shape, field.shape, strict=False)
    if values.ndim in (0, len(field.shape)) and all(own in (1, size) for own, size in sizes):
        return np.broadcast_to(values, field.shape)
    raise ValueError(
        f"weights has shape {values.shape}, and the features have shape {field.shape}. Give one "
        "weight for each, or a DataArray over some of their dimensions."
    )


def _aligned(weights: xr.DataArray, field: Field, layout: Layout) -> np.ndarray:
    """Return labelled weights matched to the field's grid, in the field's shape."""
    weights = regions.cropped_to(weights, layout)
    if foreign := [dim for dim in weights.dims if dim not in field.dims]:
        raise ValueError(
            f"weights runs along {listing(foreign)}, and the features only along "
            f"{listing(field.dims)}. Weights are for features; give each variable its own."
        )
    grid = layout.grid_of(field).along(weights.dims)
    given = Grid(weights.sizes, with_plain_indexes(weights).coords.to_dataset())
    places = shared_positions(grid, given, Sides("weights"))
    whole = stored_arrays.labelled_source(weights)[(slice(None),) * weights.ndim]
    values = np.empty(grid.size)
    values[places.ravel()] = _numbers(whole).ravel()
    return xr.Variable(grid.dims, values.reshape(grid.shape)).set_dims(field.sizes).to_numpy()


def _coslat(name: str, grid: Grid) -> xr.DataArray:
    """Return the root of the cosine of latitude. Any ``name`` but "coslat" is refused."""
    if name != "coslat":
        raise ValueError(
            f'weights={name!r} is not known. Use "coslat" or "area", or give an array.'
        )
    latitude = _latitude(grid)
    degrees = areas.checked_latitude(latitude).to_numpy()
    # The sine is exactly 0 at the poles. A value beyond them is a fill value, usually over land.
    weights = np.sqrt(np.sin(np.radians(np.maximum(90 - np.abs(degrees), 0))))
    return xr.DataArray(np.where(np.abs(degrees) < areas.POLE, weights, np.nan), dims=latitude.dims)


def _latitude(grid: Grid) -> xr.DataArray:
    """Return the latitude whose cosine follows the cell areas: the rotated one, if any."""
    coords = list(grid.coords.coords.values())
    listed = str(grid.attrs.get("coordinates", "")).split()
    found = geography.best(coords, geography.is_latitude, listed)
    names = listing(coord.name for coord in found)
    if grid.projection:
        raise _coslat_error(
            f" does not suit the grid of {grid.owner} ({grid.projection}), where the areas "
            f"of cells do not follow their latitude ({names}). ",
            _BY_AREA,
        )
    if rotated := [c for c in coords if geography.is_latitude(c) and geography.is_rotated(c)]:
        found = rotated
    elif _has_rotated_pole(grid):
        axes = [coord for coord in coords if coord.name in grid.dims]
        found = [c for c in axes if geography.is_latitude(c) or c.attrs.get("axis") == "Y"]
        if not found:
            raise _coslat_error(
                f" needs the rotated latitude of the grid of {grid.owner}, which has "
                f'only {names}. Assign it, with standard_name="grid_latitude". ',
                _BY_BOUNDS,
            )
    if len(found) == 1:
        return found[0]
    advice = "Drop all but one" if found else 'Give it units="degrees_north"'
    raise _coslat_error(
        f" needs one latitude coordinate along the features, and {grid.owner} has "
        f"{listing(coord.name for coord in found)}. {advice}, or give the weights as an array or "
        "for each variable."
    )


def _has_rotated_pole(grid: Grid) -> bool:
    """Return whether the grid's mapping, or just its name if it is absent, says it is rotated."""
    if name := grid.mapping.get("grid_mapping_name"):
        return name == mappings.ROTATED
    return "rotated" in str(grid.attrs.get("grid_mapping", ""))


def _coslat_error(*why: str) -> ValueError:
    return ValueError(Message(Option("weights", "coslat"), *why))
