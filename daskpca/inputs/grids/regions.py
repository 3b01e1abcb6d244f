"""Cuts data on a larger grid down to the cells of a model. Matching then checks every label."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from daskpca.inputs import cf
from daskpca.inputs.coords import coords_within, taken
from daskpca.inputs.grids import geography, grid_labels
from daskpca.inputs.layout import Field, Layout


def cropped_to(data: Any, layout: Layout) -> Any:
    """A DataArray or Dataset, at the model's level and in its region."""
    data = _at_level(data, layout)
    for field in layout.fields:
        data = cropped(data, field, layout.coords)
    return data


def cropped(data: Any, field: Field, coords: xr.Dataset) -> Any:
    """Along the dimensions in which the data has more points than the field."""
    larger = {dim for dim, size in field.sizes.items() if data.sizes.get(dim, 0) > size}
    if not larger:
        return data
    shared = [dim for dim in field.dims if dim in data.dims]
    coords = coords_within(coords, shared)
    others = grid_labels.named_like(
        coords, grid_labels.grid_coords(data, set(data.dims) - {*shared}, shared)
    )
    indexers: dict[Hashable, Any] = {}
    for dims, names in grid_labels.label_groups(field, coords, others):
        if larger & set(dims) and all(name in others.coords for name in names):
            indexers |= _places([coords[n] for n in names], [others[n] for n in names], dims)
    return taken(data, indexers)


def _at_level(data: Any, layout: Layout) -> Any:
    """A model of one level has it as a scalar. Other members or times are just more samples."""
    for name, own in layout.coords.coords.items():
        is_fixed = not (own.dims or name in layout.sample_dims or name == cf.find_time(data))
        if (
            is_fixed
            and name in data.dims
            and name in data.indexes
            and not cf.is_ensemble(data[name])
        ):
            labels, wanted = data[name].to_numpy(), own.to_numpy()
            are_numbers = {labels.dtype.kind, wanted.dtype.kind} <= set("iuf")
            same = np.isclose(labels, wanted, 1e-6, 0) if are_numbers else labels == wanted
            if len(labels) > 1 and not same.any():
                raise ValueError(
                    f"The model is of {name}={wanted}, which the data lacks. Give data that has "
                    "it or, to project another as if it were that one, select it."
                )
            data = data.isel({name: same.argmax()}) if len(labels) > 1 else data
    return data


def _places(
    own: list[xr.DataArray], others: list[xr.DataArray], dims: tuple
) -> dict[Hashable, Any]:
    """Along each dimension, where the labels nearest to the model's lie in the other grid."""
    sizes = [{dim: size for c in side for dim, size in c.sizes.items()} for side in (own, others)]
    if set(sizes[1]) != set(dims):
        return {}
    sizes = [{dim: side[dim] for dim in dims} for side in sizes]
    columns = [_numbers(pair, sizes) for pair in zip(own, others, strict=True)]
    wanted, there = (np.nan_to_num(np.hstack(side), nan=1e9) for side in zip(*columns, strict=True))
    nearest = np.unravel_index(KDTree(there).query(wanted)[1], tuple(sizes[1].values()))
    found = {}
    for axis, dim in enumerate(dims):
        lines = np.moveaxis(nearest[axis].reshape(*sizes[0].values()), axis, 0).reshape(
            sizes[0][dim], -1
        )
        found[dim] = np.sort(lines, axis=1)[
            :, lines.shape[1] // 2
        ]  # some cells repeat, as in a halo
    is_place = any(map(geography.is_geographic, own))
    return {} if any(is_place and _is_finer(places) for places in found.values()) else found


def _numbers(pair: tuple[xr.DataArray, xr.DataArray], sizes: list[dict]) -> list[np.ndarray]:
    """Columns of numbers for the points of both grids, near where their labels are."""
    is_angle = any(map(geography.is_geographic, pair)) and all(c.dtype.kind in "iuf" for c in pair)
    labels = list(
        map(grid_labels.at_each_point, map(geography.in_degrees, pair) if is_angle else pair, sizes)
    )
    if any(geography.is_longitude(coord) for coord in pair):
        turns = [np.exp(1j * np.radians(side)) * 180 / math.pi for side in labels]
        return [np.column_stack([side.real, side.imag]) for side in turns]
    if all(side.dtype.kind in "iuf" for side in labels):
        return [side.astype(np.float64)[:, None] for side in labels]
    own, other = (pd.Index(side, tupleize_cols=False) for side in labels)
    return np.split(own.append(other).factorize()[0].astype(np.float64)[:, None], [len(own)])


def _is_finer(places: np.ndarray) -> bool:
    """A finer grid may have cells with the same centres, and they are not the same cells."""
    steps = np.abs(np.diff(places))
    return len(steps) > 1 and steps.min() == steps.max() > 1
