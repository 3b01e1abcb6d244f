"""The kinds of container, each with its matrix and its way to hold what is computed from it."""

import abc
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.arrays import Array
from daskpca.blocks import Matrix
from daskpca.blocks.containers import regular
from daskpca.labels import cf
from daskpca.labels.layout import (
    COMPONENT,
    Layout,
    component_coords,
    coords_within,
    with_grid_mapping,
)


def is_dask_frame(data: Any) -> bool:
    """Asked without importing dask.dataframe, which needs pyarrow."""
    return hasattr(type(data), "map_partitions") and hasattr(type(data), "columns")


def score_names(k: int) -> list[str]:
    return [f"pca{i}" for i in range(k)]


@dataclass(frozen=True, eq=False)
class Input(abc.ABC):
    """Values come with the matrix's sample axes first, lazy if it is."""

    layout: Layout
    matrix: Matrix

    @abc.abstractmethod
    def scores(self, values: Array, attrs: dict) -> Any: ...

    @abc.abstractmethod
    def per_sample(self, values: Array, name: str, attrs: dict) -> Any: ...

    @abc.abstractmethod
    def like(self, parts: Sequence[Array]) -> Any:
        """The input with other values."""


class ArrayInput(Input):
    def scores(self, values: Array, attrs: dict) -> Array:
        return values

    def per_sample(self, values: Array, name: str, attrs: dict) -> Array:
        return values

    def like(self, parts: Sequence[Array]) -> Array:
        return parts[0]


@dataclass(frozen=True, eq=False)
class TableInput(Input):
    """A pandas DataFrame. A Dask one is an ``ArrayInput`` to fit, and mapped by partitions."""

    index: pd.Index

    def scores(self, values: np.ndarray, attrs: dict) -> pd.DataFrame:
        return pd.DataFrame(values, self.index, score_names(values.shape[1]), copy=False)

    def per_sample(self, values: np.ndarray, name: str, attrs: dict) -> pd.Series:
        return pd.Series(values, self.index, name=name, copy=False)

    def like(self, parts: Sequence[np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame(parts[0], self.index, self.layout.columns, copy=False)


@dataclass(frozen=True, eq=False)
class XarrayInput(Input):
    """A single map has no sample dimension, and a field may have no feature dimension.

    The matrix then has an axis of length 1 in their place.
    """

    arrays: tuple[xr.DataArray, ...]
    dataset_attrs: dict | None
    """None for a DataArray."""

    def scores(self, values: Array, attrs: dict) -> xr.DataArray:
        if COMPONENT in self.layout.sample_dims:
            raise ValueError(f"Scores have a dimension {COMPONENT!r} of their own: rename yours.")
        coords = self._sample_coords().drop_vars(COMPONENT, errors="ignore")
        coords = coords.assign_coords(component_coords(values.shape[-1]).coords)
        return self._labelled(values, (COMPONENT,), coords, "scores", attrs)

    def per_sample(self, values: Array, name: str, attrs: dict) -> xr.DataArray:
        return self._labelled(values, (), self._sample_coords(), name, attrs)

    def _sample_coords(self) -> xr.Dataset:
        return coords_within(self.arrays[0], self.layout.sample_dims)

    def _labelled(
        self, values: Array, dims: tuple, coords: xr.Dataset, name: Hashable, attrs: dict
    ) -> xr.DataArray:
        values = values if self.layout.sample_dims else values[0]
        array = xr.DataArray(values, coords.coords, (*self.layout.sample_dims, *dims), attrs=attrs)
        return storable(array.rename(name))

    def like(self, parts: Sequence[Array]) -> xr.DataArray | xr.Dataset:
        arrays = []
        for array, field, part in zip(self.arrays, self.layout.fields, parts, strict=True):
            attrs = with_grid_mapping(cf.lasting_attrs(array.attrs), field, array.coords)
            coords, values = coords_within(array, array.dims), part if field.dims else part[..., 0]
            labelled = self._labelled(values, field.dims, coords, array.name, attrs)
            arrays.append(labelled.transpose(*array.dims))
        if self.dataset_attrs is None:
            return arrays[0]
        return xr.Dataset({array.name: array for array in arrays}, attrs=self.dataset_attrs)


def storable(array: xr.DataArray) -> xr.DataArray:
    """With the even chunks that Zarr needs, in lazy coordinates too."""
    lazy = {name: coord.variable for name, coord in array.coords.items() if coord.chunks}
    array = array.assign_coords({name: v.copy(data=regular(v.data)) for name, v in lazy.items()})
    return array.copy(deep=False, data=regular(array.data)) if array.chunks else array
