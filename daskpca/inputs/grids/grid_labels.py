"""Which coordinates say where on a grid each feature lies."""

from collections.abc import Collection, Hashable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs.coords import Labelled, coords_within
from daskpca.inputs.grids import geography
from daskpca.inputs.layout import Field

Coords = dict[Hashable, xr.DataArray]


def grid_coords(
    data: Labelled, samples: Collection[Hashable], features: Collection[Hashable]
) -> xr.Dataset:
    """The features' coordinates, with a latitude or longitude that each sample repeats.

    WRF writes them so, and concatenating files makes them so. Reading every copy would cost a
    pass, so the first and the last decide.
    """
    steady = {}
    for name, coord in data.coords.items():
        repeats = [dim for dim in coord.dims if dim in samples]
        if coord.size and 0 < len(repeats) < coord.ndim and geography.is_geographic(coord):
            first, last = (coord.variable[dict.fromkeys(repeats, i)].compute() for i in (0, -1))
            if first.equals(last):
                steady[name] = first
    return coords_within(data.assign_coords(steady), features).compute()


def named_like(coords: xr.Dataset, others: xr.Dataset) -> xr.Dataset:
    """``others``, with its latitude and longitude under the names that they have in ``coords``."""
    for is_kind in (geography.is_latitude, geography.is_longitude):
        for name, own in _unshared(coords, others).items():
            found = [
                other
                for other, coord in _unshared(others, coords).items()
                if is_kind(coord) and set(coord.dims) == set(own.dims)
            ]
            if is_kind(own) and len(found) == 1:
                others = others.rename({found[0]: name})
    return others


def _unshared(coords: xr.Dataset, others: xr.Dataset) -> Coords:
    taken = {*others.coords, *others.dims, *coords.indexes}
    return {name: coord for name, coord in coords.coords.items() if name not in taken}


def label_groups(
    field: Field, coords: xr.Dataset, others: xr.Dataset
) -> Iterator[tuple[tuple[Hashable, ...], list[Hashable]]]:
    """Dimensions and the coordinates that label them: each index, then the rest."""
    for dim in field.dims:
        if dim in coords.indexes:
            index = coords.indexes[dim]
            yield (dim,), list(index.names) if isinstance(index, pd.MultiIndex) else [dim]
    bare = {dim for dim in field.dims if dim not in coords.indexes}
    labels = {n: c for n, c in coords.coords.items() if c.dims and set(c.dims) <= bare}
    for group in _linked(labels):
        names = _identifying(group, others)
        yield tuple(d for d in field.dims if any(d in group[n].dims for n in names)), names


def _linked(labels: Coords) -> list[Coords]:
    """In groups that share no dimension."""
    groups: list[set[Hashable]] = []
    for coord in labels.values():
        apart = [dims for dims in groups if dims.isdisjoint(coord.dims)]
        groups = [*apart, set(coord.dims).union(*(dims for dims in groups if dims not in apart))]
    return [{n: c for n, c in labels.items() if c.dims[0] in dims} for dims in groups]


def _identifying(labels: Coords, others: xr.Dataset) -> list[Hashable]:
    """Places and names. Other numbers may be measurements, and count only where those repeat."""
    names = [n for n, c in labels.items() if geography.is_geographic(c) or c.dtype.kind in "OSUT"]
    if not names:
        return list(labels)
    numbers = [n for n, c in labels.items() if n not in names and c.ndim == 1 and n in others]
    if not numbers:
        return names
    sizes = {dim: size for name in names + numbers for dim, size in labels[name].sizes.items()}
    points = pd.DataFrame({i: at_each_point(labels[name], sizes) for i, name in enumerate(names)})
    return names + numbers if points.duplicated().any() else names


def at_each_point(coord: xr.DataArray, sizes: dict) -> np.ndarray:
    labels = xr.Variable(coord.dims, coord.to_numpy())
    return labels.set_dims(sizes).to_numpy().ravel()
