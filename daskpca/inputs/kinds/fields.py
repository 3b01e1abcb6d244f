"""The adapter for xarray's DataArrays and Datasets."""

import copy
import dataclasses
import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import Matrix
from daskpca.engine.sources import Source
from daskpca.errors import BadValueError
from daskpca.inputs import cf, variables
from daskpca.inputs.coords import (
    COMPONENT,
    Labelled,
    component_coords,
    coords_within,
    make_way,
    storable,
    with_grid_mapping,
)
from daskpca.inputs.grids import areas, geography, mappings
from daskpca.inputs.grids.feature_matches import feature_order
from daskpca.inputs.grids.grid import are_mapped, grid_coords
from daskpca.inputs.kinds.base import Input, SampleDims, Scores, all_components, named_components
from daskpca.inputs.layout import Field, Kind, Layout, Order
from daskpca.inputs.overlap import Overlap, require_half
from daskpca.inputs.phrases import Places, as_floats, listing
from daskpca.inputs.storage import lost_fills, stored_arrays
from daskpca.inputs.time import neighbours
from daskpca.inputs.time.axis import SampleAxis
from daskpca.inputs.variables import Dims, Selection, field_of
from daskpca.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class FieldInput(Input):
    """A DataArray or a Dataset, with a source in the matrix for each variable.

    A single map has no sample dimension, and a field may have no feature dimension. The matrix then
    has an axis of length 1 in their place.
    """

    arrays: tuple[xr.DataArray, ...]
    dataset_attrs: dict | None
    """The attributes of a Dataset; None for a DataArray."""
    given: Labelled
    """The data as the user gave it, with such companions as the bounds and areas of its cells."""

    @staticmethod
    def accepts(data: Any) -> bool:
        return isinstance(data, Labelled)

    @classmethod
    def of(cls, data: Labelled, like: Layout | None = None) -> Input:
        if isinstance(data, xr.Dataset) or data.ndim != 2:
            raise TypeError(
                "This model was fitted on a matrix of samples by features, so it has no labels to "
                "match a Dataset or a grid by. Pass a matrix, or fit on the xarray data."
            )
        return cls.read(data, data.dims[0])

    @classmethod
    def read(cls, data: Labelled, sample_dims: SampleDims = None, is_batch: bool = False) -> Input:
        return cls._of_selection(variables.to_fit(data, sample_dims, is_batch), data)

    @classmethod
    def match(cls, data: Labelled, layout: Layout) -> tuple[Input, Order]:
        if not layout.is_xarray:
            return super().match(data, layout)
        overlap = None
        if layout.may_lack is not None:
            overlap = Overlap.of(variables.prepared(data, layout.variables), layout)
        shared = layout if overlap is None else overlap.layout
        new = cls._of_selection(variables.like(data, shared), data)
        order = feature_order(shared, new.layout)
        if overlap is not None:
            order = overlap.in_model(order)
            require_half(layout, order)
        return new, order

    @classmethod
    def _of_selection(cls, selection: Selection, given: Labelled) -> Input:
        data, arrays, samples, feature_dims = selection
        features = [dim for dims in feature_dims for dim in dims]
        coords = grid_coords(data, samples, features)
        is_mapped = are_mapped(data, features, samples)
        fields = tuple(map(field_of, arrays, feature_dims))
        if not is_mapped:
            fields = tuple(map(_without_placement, fields))
        is_dataset = isinstance(data, xr.Dataset)
        kind: Kind = "dataset" if is_dataset else "dataarray"
        layout = Layout(kind, fields, coords, samples, is_mapped=is_mapped)
        on_map = [coord.dims for coord in coords.coords.values() if geography.is_geographic(coord)]
        map_dims = frozenset().union(*on_map)
        places = Places(field_of(arrays[0], samples), fields, dict(data.indexes), map_dims)
        sources = [
            _source(array, samples, dims) for array, dims in zip(arrays, feature_dims, strict=True)
        ]
        is_lazy = any(array.chunks for array in arrays)
        matrix = Matrix.of(sources, max(1, len(samples)), lazy=is_lazy)
        attrs = dict(data.attrs) if is_dataset else None
        return cls(layout, matrix, places, tuple(arrays), attrs, given)

    require_fitted_variable = staticmethod(variables.require_fitted)

    @classmethod
    def read_scores(cls, scores: Labelled, layout: Layout, k: int) -> Scores:
        if isinstance(scores, xr.Dataset):
            raise TypeError(
                'Scores are one DataArray. Take it from the Dataset: dataset["scores"].'
            )
        if COMPONENT in scores.coords and not scores[COMPONENT].dims:
            scores = scores.expand_dims(COMPONENT)
        if COMPONENT not in scores.dims:
            raise ValueError(
                f"Scores need a dimension {COMPONENT!r}, and have {listing(scores.dims)}. Rename "
                "it."
            )
        scores = scores.transpose(..., COMPONENT)
        labels = scores.indexes.get(COMPONENT)
        if labels is None:
            components = all_components(scores.shape[-1], k)
        else:
            components = named_components(labels, range(1, k + 1))
        samples = scores.dims[:-1]
        axis = SampleAxis.of(scores, samples)

        def wrap(parts: Sequence[Array]) -> Labelled:
            parts = [p if f.dims else p[..., 0] for p, f in zip(parts, layout.fields, strict=True)]
            coords = axis.recorded(coords_within(scores, samples)).coords
            return layout.label(parts, [field.attrs for field in layout.fields], samples, coords)

        shapes = [field.shape or (1,) for field in layout.fields]
        return Scores(as_floats(scores.data), components, shapes, wrap, lambda: axis)

    @classmethod
    def labelled(cls, data: Labelled) -> Labelled:
        return data

    def areas(self, field: Field) -> xr.DataArray:
        return areas.of_cells(self.layout.grid_of(field), self.given)

    @functools.cached_property
    def samples(self) -> SampleAxis:
        return SampleAxis.of(self.arrays[0], self.layout.sample_dims, self.given)

    @property
    def columns(self) -> pd.Index | None:
        return self.arrays[0].indexes.get(self.layout.fields[0].dims[0])

    @property
    def runs(self) -> np.ndarray | None:
        return neighbours.runs_of(self.samples, self.matrix.p)

    def explained(self, error: BadValueError, advice: str | None = None) -> ValueError:
        """Return the error for a bad value, with advice that suits the shape of the gaps."""
        if not error.infinite:
            advice = self.places.emptied(error.column, self.matrix.gaps_in(error.row)) or advice
        return super().explained(error, advice)

    def fill_note(self, column: int) -> str | None:
        array, _ = self._array_at(column)
        return stored_arrays.fill_note(array)

    def require_no_fill_left(self, spreads: np.ndarray) -> None:
        column = int(np.nan_to_num(spreads).argmax())
        array, place = self._array_at(column)
        lost_fills.require_none(array, place, spreads[column])

    def _array_at(self, column: int) -> tuple[xr.DataArray, dict[Hashable, int]]:
        """Return the variable that holds a column of the matrix, and that feature's place in it."""
        for array, field in zip(self.arrays, self.layout.fields, strict=True):
            if column < field.size:
                place = np.unravel_index(column, field.shape or (1,))
                return array, dict(zip(field.dims, map(int, place), strict=False))
            column -= field.size
        raise IndexError("The column is beyond the last variable.")

    def scores(self, values: Array, attrs: dict) -> xr.DataArray:
        placeholder = "daskpca_component"  # until an input's own "component" has been renamed
        array = self._labelled(values, (placeholder,), self.arrays[0], attrs)
        array = make_way(array, [COMPONENT, "scores"]).rename({placeholder: COMPONENT})
        return array.assign_coords(component_coords(values.shape[-1])).rename("scores")

    def per_sample(self, values: Array, name: str, attrs: dict) -> xr.DataArray:
        return make_way(self._labelled(values, (), self.arrays[0], attrs), [name]).rename(name)

    def like(self, parts: Sequence[Array]) -> Labelled:
        arrays = list(map(self._like_array, self.arrays, self.layout.fields, parts))
        if self.dataset_attrs is None:
            return arrays[0]
        return xr.Dataset({a.name: a for a in arrays}, attrs=copy.deepcopy(self.dataset_attrs))

    def _like_array(self, array: xr.DataArray, field: Field, values: Array) -> xr.DataArray:
        """Return new values for one variable with its name, order of dimensions and attributes."""
        if not field.dims:
            values = values[..., 0]
        if array.dtype == np.float32:  # also beside a variable of float64
            values = values.astype(np.float32, copy=False)
        attrs = with_grid_mapping(cf.lasting_attrs(array.attrs), field.grid_mapping, array.coords)
        labelled = self._labelled(values, field.dims, array, attrs)
        return labelled.transpose(*array.dims).rename(array.name)

    def _labelled(
        self, values: Array, trailing: tuple[Hashable, ...], source: xr.DataArray, attrs: dict
    ) -> xr.DataArray:
        """Label values over the sample and ``trailing`` dimensions, as ``source`` does."""
        dims = (*self.layout.sample_dims, *trailing)
        if not self.layout.sample_dims:
            values = values[0]
        coords = self.samples.recorded(coords_within(source, dims)).coords
        if not self.layout.is_mapped:  # so it is the samples that lie on a map
            attrs = attrs | mappings.placing_attrs(source)
        return storable(xr.DataArray(values, coords, dims, attrs=attrs))

    @classmethod
    def to_xarray(cls, result: Labelled, name: str) -> xr.Dataset:
        if isinstance(result, xr.Dataset):
            return result
        called = name if result.name is None else result.name
        return make_way(result, [called]).to_dataset(name=called)

    @classmethod
    def to_pandas(cls, scores: xr.DataArray) -> pd.DataFrame:
        first = scores.isel({COMPONENT: 0}, drop=True)
        index = first.coords.to_index() if first.ndim else None
        return pd.DataFrame(scores.to_numpy().reshape(-1, scores.shape[-1]), index)


def _without_placement(field: Field) -> Field:
    """Return the field without the attributes that place a scene on a map.

    A model of bands may rebuild another scene, which lies elsewhere.
    """
    attrs = {key: value for key, value in field.attrs.items() if key not in ("crs", "transform")}
    return dataclasses.replace(field, attrs=attrs)


def _source(array: xr.DataArray, samples: Dims, features: Dims) -> Source:
    """Return the variable as a source with its sample axes first, and then its feature axes."""
    axes: list[Any] = []
    for dims in (samples, features):
        if dims:
            axes += [array.dims.index(dim) for dim in dims]
        else:
            axes.append(None)  # a new axis of length 1
    return stored_arrays.labelled_source(array).arranged(axes)
