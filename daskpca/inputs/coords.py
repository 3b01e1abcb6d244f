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
"""For some dimensions, the places that are wanted along each."""


def attribute(variable: xr.DataArray | xr.Variable, key: str) -> str:
    """As text, wherever xarray has put it; empty if there is none."""
    return str(variable.attrs.get(key, variable.encoding.get(key, ""))).strip()


def mapping_names(grid_mapping: str) -> list[str]:
    """The variables in a ``grid_mapping`` attribute, which is "crs" or "crs: y x geo: lat lon"."""
    return re.findall(r"(\S+)\s*:", grid_mapping) or grid_mapping.split()


def described(long_name: str, units: str | None) -> dict[str, str]:
    """The attributes of a computed quantity, which is never a position on a temperature scale."""
    return {"long_name": long_name, **of_difference(units)}


def with_grid_mapping(attrs: Mapping, mapping: str, coords: Container) -> dict:
    """A copy of the attributes, naming the grid mapping only if that is among the coordinates."""
    others, names = (
        _copied(attrs, without=("grid_mapping", "coordinates", "cell_measures")),
        mapping_names(mapping),
    )
    is_there = names and all(name in coords for name in names)
    return {**others, "grid_mapping": mapping} if is_there else others


def with_plain_indexes(data: L) -> L:
    """Without the indexes that pandas cannot stand for, such as a tree of points."""
    others = [n for n, i in data.xindexes.items() if not isinstance(i, xr.indexes.PandasIndex)]
    plain = {name: (data[name].dims, data[name].to_numpy(), data[name].attrs) for name in others}
    return data.drop_vars(others).assign_coords(plain) if others else data


def _copied(attrs: Mapping, without: tuple[str, ...]) -> dict:
    return {key: copy.deepcopy(value) for key, value in attrs.items() if key not in without}


def component_coords(k: int) -> xr.Coordinates:
    numbers = xr.Variable(COMPONENT, np.arange(1, k + 1), {"long_name": "component"})
    return xr.Coordinates({COMPONENT: numbers})


def index_coords(index: pd.Index, dim: Hashable, taken: Collection = ()) -> xr.Coordinates:
    """Each level of a MultiIndex is a coordinate, and so must not have a name that is taken."""
    if not isinstance(index, pd.MultiIndex):
        return xr.Coordinates({dim: (dim, index.rename(None))})
    names = [stand_in(name) if name == dim or name in taken else name for name in index.names]
    return xr.Coordinates.from_pandas_multiindex(index.set_names(names), dim)


def coords_within(data: Labelled, dims: Iterable[Hashable]) -> xr.Dataset:
    """Copies of the coordinates over no other dimensions, free of how the input was stored."""
    dims = set(dims)
    others = [name for name, coord in data.coords.variables.items() if not set(coord.dims) <= dims]
    coords = data.coords.to_dataset().drop_vars(others).drop_encoding().copy(deep=True)
    for coord in coords.variables.values():
        coord.attrs = _copied(coord.attrs, without=("bounds", "climatology"))
    return coords


def taken(data: Any, indexers: Mapping[Hashable, np.ndarray]) -> Any:
    """As ``isel``, but with no copy or shuffle where a slice will do."""
    slices = as_slices(indexers, data.sizes)
    return data.isel(slices) if slices else data


def as_slices(indexers: Mapping[Hashable, np.ndarray], sizes: Mapping[Hashable, int]) -> dict:
    """The indexers with neighbours as a slice, and without the dimensions that are taken whole."""
    slices: dict[Hashable, Any] = {}
    for dim, places in indexers.items():
        if not len(places) or (np.diff(places) != 1).any():
            slices[dim] = places
        elif len(places) < sizes[dim]:
            slices[dim] = slice(places[0], places[-1] + 1)
    return slices


def names_in(data: Labelled) -> set[Hashable]:
    return {*data.coords, *data.dims}


def stand_in(name: Hashable) -> str:
    """What a coordinate or dimension of the input is called where a result needs its name."""
    return f"input_{name}"


def make_way(data: L, taken: Iterable[Hashable]) -> L:
    """With stand-ins for those of its coordinates and dimensions whose names are taken."""
    renames = {name: stand_in(name) for name in names_in(data).intersection(taken)}
    return data.rename(renames) if renames else data


def storable(array: xr.DataArray) -> xr.DataArray:
    """With the even chunks that Zarr needs, in lazy coordinates too."""
    lazy = {name: coord for name, coord in array.coords.variables.items() if coord.chunks}
    array = array.assign_coords({name: v.copy(data=regular(v.data)) for name, v in lazy.items()})
    return array.copy(deep=False, data=regular(array.data)) if array.chunks else array
