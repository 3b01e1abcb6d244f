"""Small operations on xarray's coordinates and attributes, for labelling what a model returns."""

import copy
import re
from collections.abc import Collection, Container, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine.dask_arrays import regular
from daskpca.inputs.units import of_difference

COMPONENT, FEATURE, SAMPLE = "component", "feature", "sample"

Labelled = xr.DataArray | xr.Dataset
L = TypeVar("L", xr.DataArray, xr.Dataset)

Indexers = dict[Hashable, np.ndarray]
"""A mapping from some dimensions to the positions that are wanted along each."""


def attribute(variable: xr.DataArray | xr.Variable, key: str) -> str:
    """Return an attribute as text, from ``attrs`` or ``encoding``; empty if there is none."""
    return str(variable.attrs.get(key, variable.encoding.get(key, ""))).strip()


def mapping_names(grid_mapping: str) -> list[str]:
    """Return the variables in a ``grid_mapping`` such as "crs" or "crs: y x geo: lat lon"."""
    return re.findall(r"(\S+)\s*:", grid_mapping) or grid_mapping.split()


def described(long_name: str, units: str | None) -> dict[str, str]:
    """Return the attributes of a computed quantity. A temperature is marked as a difference."""
    return {"long_name": long_name, **of_difference(units)}


def with_grid_mapping(attrs: Mapping, mapping: str, coords: Container) -> dict:
    """Return a copy of ``attrs`` that names the grid mapping only if ``coords`` contains it."""
    copied = _copied(attrs, without=("grid_mapping", "coordinates", "cell_measures"))
    names = mapping_names(mapping)
    if names and all(name in coords for name in names):
        copied["grid_mapping"] = mapping
    return copied


def with_plain_indexes(data: L) -> L:
    """Return the data with non-pandas indexes, such as a tree of points, as plain coordinates."""
    others = [n for n, i in data.xindexes.items() if not isinstance(i, xr.indexes.PandasIndex)]
    plain = {name: (data[name].dims, data[name].to_numpy(), data[name].attrs) for name in others}
    return data.drop_vars(others).assign_coords(plain) if others else data


def _copied(attrs: Mapping, without: tuple[str, ...]) -> dict:
    return {key: copy.deepcopy(value) for key, value in attrs.items() if key not in without}


def component_coords(k: int) -> xr.Coordinates:
    """Return the coordinate that numbers ``k`` components from 1."""
    numbers = xr.Variable(COMPONENT, np.arange(1, k + 1), {"long_name": "component"})
    return xr.Coordinates({COMPONENT: numbers})


def index_coords(index: pd.Index, dim: Hashable, taken: Collection = ()) -> xr.Coordinates:
    """Return a pandas index as coordinates along ``dim``.

    Each level of a MultiIndex becomes a coordinate, and is renamed if its name is ``taken``.
    """
    if not isinstance(index, pd.MultiIndex):
        return xr.Coordinates({dim: (dim, index.rename(None))})
    names = [stand_in(name) if name == dim or name in taken else name for name in index.names]
    return xr.Coordinates.from_pandas_multiindex(index.set_names(names), dim)


def coords_within(data: Labelled, dims: Iterable[Hashable]) -> xr.Dataset:
    """Return copies of the coordinates that span only ``dims``, without encoding or bounds."""
    dims = set(dims)
    others = [name for name, coord in data.coords.variables.items() if not set(coord.dims) <= dims]
    coords = data.coords.to_dataset().drop_vars(others).drop_encoding().copy(deep=True)
    for coord in coords.variables.values():
        coord.attrs = _copied(coord.attrs, without=("bounds", "climatology"))
    return coords


def taken(data: Any, indexers: Mapping[Hashable, np.ndarray]) -> Any:
    """Return ``data.isel(indexers)``, but with no copy or shuffle where a slice will do."""
    slices = as_slices(indexers, data.sizes)
    return data.isel(slices) if slices else data


def as_slices(indexers: Mapping[Hashable, np.ndarray], sizes: Mapping[Hashable, int]) -> dict:
    """Return the indexers with consecutive positions as slices, and whole dimensions left out."""
    slices: dict[Hashable, Any] = {}
    for dim, places in indexers.items():
        if not len(places) or (np.diff(places) != 1).any():
            slices[dim] = places
        elif len(places) < sizes[dim]:
            slices[dim] = slice(places[0], places[-1] + 1)
    return slices


def names_in(data: Labelled) -> set[Hashable]:
    """Return the names of the data's coordinates and dimensions."""
    return {*data.coords, *data.dims}


def stand_in(name: Hashable) -> str:
    """Return the new name for an input's coordinate or dimension whose name a result needs."""
    return f"input_{name}"


def make_way(data: L, taken: Iterable[Hashable]) -> L:
    """Return the data with each coordinate or dimension in ``taken`` renamed to its stand-in."""
    renames = {name: stand_in(name) for name in names_in(data).intersection(taken)}
    return data.rename(renames) if renames else data


def storable(array: xr.DataArray) -> xr.DataArray:
    """Return the array with the even chunks that Zarr needs, in its lazy coordinates too."""
    lazy = {name: coord for name, coord in array.coords.variables.items() if coord.chunks}
    array = array.assign_coords({name: v.copy(data=regular(v.data)) for name, v in lazy.items()})
    return array.copy(deep=False, data=regular(array.data)) if array.chunks else array
