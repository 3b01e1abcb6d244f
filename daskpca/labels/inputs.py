"""The kinds of container, each with its matrix and its way to hold what is computed from it."""

import abc
import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.arrays import Array
from daskpca.blocks import Matrix
from daskpca.errors import BadValueError
from daskpca.labels import cf, neighbours
from daskpca.labels.coords import (
    COMPONENT,
    Labelled,
    component_coords,
    coords_within,
    make_way,
    storable,
    with_grid_mapping,
)
from daskpca.labels.layout import Field, Layout
from daskpca.labels.wording import Places

Order = np.ndarray | None
"""For each feature of some data, which of the model's it is; None if they are in its order."""


def score_names(k: int) -> list[str]:
    return [f"pca{i}" for i in range(k)]


@dataclass(frozen=True, eq=False)
class Input(abc.ABC):
    """Values come with the matrix's sample axes first, lazy if it is."""

    layout: Layout
    matrix: Matrix

    @property
    def runs(self) -> np.ndarray | None:
        """Rows that follow each other in time, a run in each line; None if they are not times."""
        return None

    def explained(self, error: BadValueError, cure: str | None = None) -> ValueError:
        """A bad value by its labels, with a cure that suits the shape of the gaps."""
        places = self.matrix.describe
        if isinstance(places, Places) and self.layout.is_xarray and not error.infinite:
            cure = places.emptied(error.column, self.matrix.gaps_in(error.row)) or cure
        return error.explained(places(error.row, error.column), cure)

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


class DatedFrameInput(ArrayInput):
    """A Dask DataFrame whose index holds dates. Their order is not known without reading."""

    @property
    def runs(self) -> np.ndarray:
        return neighbours.UNKNOWN


@dataclass(frozen=True, eq=False)
class TableInput(Input):
    """A pandas DataFrame. A Dask one is an ``ArrayInput`` to fit, and mapped by partitions."""

    index: pd.Index
    columns: pd.Index

    @property
    def runs(self) -> np.ndarray | None:
        return neighbours.table_runs(self.index, self.matrix.p)

    def scores(self, values: np.ndarray, attrs: dict) -> pd.DataFrame:
        return pd.DataFrame(values, self.index.copy(), score_names(values.shape[1]), copy=False)

    def per_sample(self, values: np.ndarray, name: str, attrs: dict) -> pd.Series:
        return pd.Series(values, self.index.copy(), name=name, copy=False)

    def like(self, parts: Sequence[np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame(parts[0], self.index.copy(), self.columns.copy(), copy=False)


@dataclass(frozen=True, eq=False)
class XarrayInput(Input):
    """A single map has no sample dimension, and a field may have no feature dimension.

    The matrix then has an axis of length 1 in their place.
    """

    arrays: tuple[xr.DataArray, ...]
    dataset_attrs: dict | None
    """None for a DataArray."""

    @property
    def runs(self) -> np.ndarray | None:
        return neighbours.field_runs(self.arrays[0], self.layout.sample_dims, self.matrix.p)

    def scores(self, values: Array, attrs: dict) -> xr.DataArray:
        nameless = "daskpca_component"  # until the input's own names have made way
        array = self._labelled(values, (nameless,), self.arrays[0], attrs)
        array = make_way(array, [COMPONENT, "scores"]).rename({nameless: COMPONENT})
        return array.assign_coords(component_coords(values.shape[-1])).rename("scores")

    def per_sample(self, values: Array, name: str, attrs: dict) -> xr.DataArray:
        return make_way(self._labelled(values, (), self.arrays[0], attrs), [name]).rename(name)

    def like(self, parts: Sequence[Array]) -> Labelled:
        arrays = list(map(self._like_array, self.arrays, self.layout.fields, parts))
        if self.dataset_attrs is None:
            return arrays[0]
        return xr.Dataset({a.name: a for a in arrays}, attrs=copy.deepcopy(self.dataset_attrs))

    def _like_array(self, array: xr.DataArray, field: Field, values: Array) -> xr.DataArray:
        values = values if field.dims else values[..., 0]
        if array.dtype == np.float32:  # also beside a variable of float64
            values = values.astype(np.float32, copy=False)
        attrs = with_grid_mapping(cf.lasting_attrs(array.attrs), field.grid_mapping, array.coords)
        labelled = self._labelled(values, field.dims, array, attrs)
        return labelled.transpose(*array.dims).rename(array.name)

    def _labelled(
        self, values: Array, trailing: tuple[Hashable, ...], source: xr.DataArray, attrs: dict
    ) -> xr.DataArray:
        """Over the sample dimensions and the ``trailing`` ones, with the source's coordinates."""
        dims = (*self.layout.sample_dims, *trailing)
        values = values if self.layout.sample_dims else values[0]
        coords = coords_within(source, dims).coords
        return storable(xr.DataArray(values, coords, dims, attrs=attrs))
