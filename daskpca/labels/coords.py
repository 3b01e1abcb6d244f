"""Small operations on xarray's coordinates and attributes, for labelling what a model returns."""

import copy
from collections.abc import Collection, Container, Hashable, Iterable, Mapping
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.blocks.containers import regular

COMPONENT = "component"

Labelled = xr.DataArray | xr.Dataset
L = TypeVar("L", xr.DataArray, xr.Dataset)


def described(long_name: str, units: str | None) -> dict[str, str]:
    """Units that are not known are left out rather than guessed."""
    return {"long_name": long_name} if units is None else {"long_name": long_name, "units": units}


def with_grid_mapping(attrs: Mapping, mapping: str | None, coords: Container) -> dict:
    """A copy of the attributes, naming the grid mapping only if that is among the coordinates."""
    others = _copied(attrs, without=("grid_mapping",))
    return {**others, "grid_mapping": mapping} if mapping in coords else others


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
