"""The user's weights as one number for each column of the matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.labels import cf, grids, tables
from daskpca.labels.coords import coords_within, index_coords
from daskpca.labels.layout import Field, Layout
from daskpca.labels.matching import positions
from daskpca.labels.wording import listing, number_type


def resolve(weights: Any, layout: Layout) -> np.ndarray | None:
    if weights is None:
        return None
    if isinstance(weights, Mapping):
        flat = _by_name(weights, layout)
    elif _is_unlabelled(weights) and np.shape(weights) == (layout.size,):
        flat = _numbers(weights)
    else:
        flat = np.concatenate([_of_field(weights, field, layout) for field in layout.fields])
    if (flat < 0).any() or np.isinf(flat).any() or not (flat > 0).any():
        raise ValueError("weights must be finite and not negative, and some must be above 0.")
    return flat


def require_comparable(layout: Layout, weights: Any, standardize: bool) -> None:
    """Variances in different units cannot be added, unless the user has said how."""
    units = {field.name: field.units for field in layout.fields if field.units}
    first = next(iter(units.values()), None)
    if standardize or isinstance(weights, Mapping):
        return
    if not all(cf.same_units(first, other) for other in units.values()):
        described = ", ".join(f"{name!r} in {unit!r}" for name, unit in units.items())
        raise ValueError(
            f"The variables have different units ({described}), so the largest numbers would "
            "take over. Use standardize=True, or weights={variable: weight}, or leave some out."
        )


def labelled(flat: np.ndarray, layout: Layout) -> Any:
    """Weights in a form that resolves to ``flat`` again."""
    flat = flat.copy()
    if layout.is_xarray:
        return layout.label(layout.unflatten(flat), [{}] * len(layout.fields))
    return flat if layout.columns is None else pd.Series(flat, layout.columns)


def _is_unlabelled(weights: Any) -> bool:
    return not isinstance(weights, str | xr.DataArray | pd.Series)


def _numbers(weights: Any) -> np.ndarray:
    """A float64 copy, with NaN for what is masked."""
    values = np.ma.asarray(weights)
    number_type(values.dtype, "weights")
    return np.asarray(np.ma.filled(values.astype(np.float64), np.nan))


def _by_name(weights: Mapping, layout: Layout) -> np.ndarray:
    """A variable or column that is not named has weight 1."""
    names = layout.variables
    if unknown := sorted(weights.keys() - set(names), key=str):
        raise ValueError(f"weights names {listing(unknown)}, and the data has {listing(names)}.")
    if layout.kind == "table":
        return _numbers([weights.get(name, 1) for name in names])
    return np.concatenate([_of_field(weights.get(f.name, 1), f, layout) for f in layout.fields])


def _of_field(weights: Any, field: Field, layout: Layout) -> np.ndarray:
    if isinstance(weights, str):
        weights = _coslat(weights, field, layout)
    if isinstance(weights, xr.DataArray) and weights.ndim == 1 and not layout.is_xarray:
        weights = weights.to_series() if weights.indexes else weights.to_numpy()
    if isinstance(weights, pd.Series) and layout.columns is not None:
        return _numbers(tables.by_column(weights, layout.columns, "weights"))
    if isinstance(weights, pd.Series) and len(field.dims) == 1:
        (dim,) = field.dims
        weights = xr.DataArray(weights.to_numpy(), index_coords(weights.index, dim), [dim])
    if isinstance(weights, xr.DataArray):
        return _aligned(weights, field, layout).ravel()
    return _broadcast(_numbers(weights), field).ravel()


def _broadcast(values: np.ndarray, field: Field) -> np.ndarray:
    """Only with an axis for each dimension: NumPy would spread latitudes along the longitudes."""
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
    if foreign := [dim for dim in weights.dims if dim not in field.dims]:
        raise ValueError(
            f"weights runs along {listing(foreign)}, and the features only along "
            f"{listing(field.dims)}. Weights are for features; give each variable its own."
        )
    own = Field(None, weights.dims, tuple(field.sizes[dim] for dim in weights.dims))
    carried = grids.named_like(layout.coords, weights.coords.to_dataset())
    # Weights need not carry every label of the grid, but an index must match theirs.
    indexed = [dim for dim in weights.dims if dim in weights.indexes]
    uncarried = [
        name
        for name, coord in layout.coords.variables.items()
        if name not in carried.coords
        and not (name in layout.coords.indexes and coord.dims[0] in indexed)
    ]
    shared = layout.coords.drop_vars(uncarried)
    places = positions(own, shared, weights.shape, carried, "weights")
    values = np.empty(own.size)
    values[places.ravel()] = _numbers(weights.to_numpy()).ravel()
    return xr.Variable(own.dims, values.reshape(own.shape)).set_dims(field.sizes).to_numpy()


def _coslat(name: str, field: Field, layout: Layout) -> xr.DataArray:
    if name != "coslat":
        raise ValueError(f'weights={name!r} is not known. Use "coslat", or give an array.')
    latitude = _latitude(field, layout)
    angles = cf.unpacked(latitude).to_numpy().astype(np.float64)
    degrees = np.degrees(angles) if cf.in_radians(latitude) else angles
    # The sine is exactly 0 at the poles. What is no latitude is a fill value, usually over land.
    weights = np.sqrt(np.sin(np.radians(np.maximum(90 - np.abs(degrees), 0))))
    return xr.DataArray(np.where(np.abs(degrees) < 90.001, weights, np.nan), dims=latitude.dims)


def _latitude(field: Field, layout: Layout) -> xr.DataArray:
    found = cf.best_latitudes(coords_within(layout.coords, field.dims))
    if len(found) == 1:
        return found[0]
    whose = "the data" if field.name is None else repr(field.name)
    cure = "Drop all but one" if found else 'Give it units="degrees_north"'
    raise ValueError(
        f'weights="coslat" needs one latitude coordinate along the features, and {whose} has '
        f"{listing(coord.name for coord in found)}. {cure}, or give the weights as an array or "
        "for each variable."
    )
