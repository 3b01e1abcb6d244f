"""Crops data on a larger grid to the cells of a model. Matching then checks every label."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs import cf
from daskpca.inputs.coords import Indexers, taken
from daskpca.inputs.grids import geography
from daskpca.inputs.grids.grid import Grid
from daskpca.inputs.grids.nearest import Cells, on_globe
from daskpca.inputs.layout import Layout


def cropped_to(data: Any, layout: Layout) -> Any:
    """Return a DataArray or Dataset at the model's level and in its region."""
    data = _at_level(data, layout)
    for field in layout.fields:
        if _larger_dims(data, field.sizes):
            data = cropped(data, layout.grid_of(field))
    return data


def cropped(data: Any, grid: Grid) -> Any:
    """Return the data cropped to a grid, along the dimensions in which it has more points."""
    larger = _larger_dims(data, grid.sizes)
    if not larger:
        return data
    region = grid.along([dim for dim in grid.dims if dim in data.dims])
    whole = Grid.of(data, region.dims).named_like(region)
    indexers: Indexers = {}
    for dims, names in region.label_groups(whole):
        if larger.intersection(dims) and all(name in whole.coords for name in names):
            indexers |= _nearest_indexers(region.along(dims), whole.along(dims), names)
    return taken(data, indexers)


def _larger_dims(data: Any, sizes: Any) -> set[Hashable]:
    return {dim for dim, size in sizes.items() if data.sizes.get(dim, 0) > size}


def _at_level(data: Any, layout: Layout) -> Any:
    """Select the level that the model has as a scalar coordinate, if the data has several.

    Other members or times are not levels: they are just more samples.
    """
    for name, own in layout.coords.coords.items():
        if own.dims or name in layout.sample_dims or name not in data.indexes:
            continue
        if data.sizes.get(name, 1) == 1 or name == cf.find_time(data) or cf.is_ensemble(data[name]):
            continue
        labels, wanted = data[name].to_numpy(), own.to_numpy()
        are_numbers = {labels.dtype.kind, wanted.dtype.kind} <= set("iuf")
        same = np.isclose(labels, wanted, 1e-6, 0) if are_numbers else labels == wanted
        if not same.any():
            raise ValueError(
                f"The model is of {name}={wanted}, which the data lacks. Give data that has "
                "it or, to project another as if it were that one, select it."
            )
        data = data.isel({name: same.argmax()})
    return data


def _nearest_indexers(region: Grid, whole: Grid, names: list[Hashable]) -> Indexers:
    """Return the positions along each dimension of ``whole`` that lie nearest to the region."""
    if not all(name in whole.coords for name in names):  # they lie along other dimensions there
        return {}
    columns = [_as_points(region, whole, name) for name in names]
    wanted, available = (np.hstack(side) for side in zip(*columns, strict=True))
    _, cells = Cells(available).nearest(wanted)
    nearest = np.unravel_index(cells, whole.shape)
    found = {}
    for axis, dim in enumerate(region.dims):
        votes = np.moveaxis(nearest[axis].reshape(region.shape), axis, 0)
        votes = np.sort(votes.reshape(region.sizes[dim], -1), axis=1)
        found[dim] = votes[:, votes.shape[1] // 2]  # the median: some cells repeat, as in a halo
    is_place = any(geography.is_geographic(region.coords[name]) for name in names)
    if is_place and any(map(_is_finer, found.values())):
        return {}
    return found


def _as_points(region: Grid, whole: Grid, name: Hashable) -> list[np.ndarray]:
    """Return a coordinate of both grids as columns of numbers, near where the labels are near."""
    coords: list[xr.DataArray] = [region.coords[name], whole.coords[name]]
    are_numbers = all(coord.dtype.kind in "iuf" for coord in coords)
    if are_numbers and any(map(geography.is_geographic, coords)):
        coords = list(map(geography.in_degrees, coords))
    own, other = region.at_each_point(coords[0]), whole.at_each_point(coords[1])
    if any(geography.is_longitude(coord) for coord in coords):
        return [on_globe(own)[:, :2], on_globe(other)[:, :2]]
    if not are_numbers:
        both = pd.Index(own, tupleize_cols=False).append(pd.Index(other, tupleize_cols=False))
        own, other = np.split(both.factorize()[0], [len(own)])
    return [own.astype(np.float64)[:, None], other.astype(np.float64)[:, None]]


def _is_finer(places: np.ndarray) -> bool:
    """Return whether the positions take every n-th point, as they do from a finer grid.

    A finer grid may have cells with the same centres, and they are not the same cells.
    """
    steps = np.abs(np.diff(places))
    return len(steps) > 1 and steps.min() == steps.max() > 1
