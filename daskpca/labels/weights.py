"""The user's weights as one number for each column of the matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.labels import cf
from daskpca.labels.layout import FEATURE, Field, Layout, index_coords
from daskpca.labels.matching import listing, positions


def resolve(weights: Any, layout: Layout) -> np.ndarray | None:
    if weights is None:
        return None
    if isinstance(weights, Mapping):
        flat = _by_name(weights, layout)
    elif layout.kind == "dataset" and _unlabelled_shape(weights) == (layout.size,):
        flat = np.array(weights, dtype=np.float64)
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
            "take over. Use standardize=True, or weights={variable: weight}."
        )


def labelled(flat: np.ndarray, layout: Layout) -> Any:
    """Weights in a form that resolves to ``flat`` again."""
    if layout.is_xarray:
        attrs: list[dict] = [{} for _ in layout.fields]
        return layout.label(layout.unflatten(flat), xr.Dataset(), (), attrs)
    return flat if layout.columns is None else pd.Series(flat, layout.columns)


def _unlabelled_shape(weights: Any) -> tuple[int, ...] | None:
    return None if isinstance(weights, str | xr.DataArray | pd.Series) else np.shape(weights)


def _by_name(weights: Mapping, layout: Layout) -> np.ndarray:
    """A variable or column that is not named has weight 1."""
    names = [field.name for field in layout.fields] if layout.columns is None else layout.columns
    if unknown := [name for name in weights if name not in names]:
        raise ValueError(f"weights names {listing(unknown)}, and the data has {listing(names)}.")
    if layout.columns is not None:
        return np.array([weights.get(name, 1) for name in names], dtype=np.float64)
    return np.concatenate([_of_field(weights.get(f.name, 1), f, layout) for f in layout.fields])


def _of_field(weights: Any, field: Field, layout: Layout) -> np.ndarray:
    if isinstance(weights, str):
        weights = _coslat(weights, field, layout)
    elif isinstance(weights, pd.Series) and len(field.dims) == 1:
        (dim,) = field.dims
        weights = xr.DataArray(weights.to_numpy(), index_coords(weights.index, dim), [dim])
    if isinstance(weights, xr.DataArray):
        if not layout.is_xarray and weights.ndim == 1:
            weights = weights.rename({weights.dims[0]: FEATURE})
        return _aligned(weights, field, layout).ravel()
    values = np.asarray(weights, dtype=np.float64)
    if values.shape not in ((), field.shape, (field.size,)):
        raise ValueError(
            f"weights has shape {values.shape}, and the features have shape {field.shape}. Give one "
            "weight for each, or a DataArray over some of their dimensions."
        )
    return np.broadcast_to(values.ravel(), field.size)


def _aligned(weights: xr.DataArray, field: Field, layout: Layout) -> np.ndarray:
    if foreign := [dim for dim in weights.dims if dim not in field.dims]:
        raise ValueError(
            f"weights runs along {listing(foreign)}, and the features only along "
            f"{listing(field.dims)}. Weights are for features; give each variable its own."
        )
    sizes = dict(zip(field.dims, field.shape, strict=True))
    own = Field(None, weights.dims, tuple(sizes[dim] for dim in weights.dims))
    # Weights need not carry every label of the grid, but those that they do carry must match.
    shared = layout.coords.drop_vars(set(layout.coords.coords) - set(weights.coords))
    places = positions(own, shared, weights.shape, weights.coords.to_dataset(), "weights")
    values = np.empty(own.size)
    values[places.ravel()] = weights.to_numpy().ravel()
    return xr.Variable(own.dims, values.reshape(own.shape)).set_dims(sizes).to_numpy()


def _coslat(name: str, field: Field, layout: Layout) -> xr.DataArray:
    if name != "coslat":
        raise ValueError(f'weights={name!r} is not known. Use "coslat", or give an array.')
    latitude = _latitude(field, layout)
    degrees = latitude.to_numpy().astype(np.float64) * (
        180 / np.pi if cf.in_radians(latitude) else 1
    )
    # The sine is exactly 0 at the poles. What is no latitude is a fill value, usually over land.
    weights = np.sqrt(np.sin(np.radians(np.maximum(90 - np.abs(degrees), 0))))
    return xr.DataArray(np.where(np.abs(degrees) < 90.001, weights, np.nan), dims=latitude.dims)


def _latitude(field: Field, layout: Layout) -> xr.DataArray:
    found = [coord for coord in layout.coords_of(field).coords.values() if cf.is_latitude(coord)]
    # On a rotated grid the axis, not the true latitude, gives the area of the cells.
    axes = [coord for coord in found if coord.name in field.dims]
    found = axes or [coord for coord in found if coord.dims] or found
    if len(found) != 1:
        whose = "the data" if field.name is None else repr(field.name)
        raise ValueError(
            f'weights="coslat" needs one latitude coordinate, and {whose} has '
            f'{listing(coord.name for coord in found)}. Give it units="degrees_north", or pass '
            "the weights as an array."
        )
    return found[0]
