"""The record of how a model's features were laid out and labelled."""

import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs import units
from daskpca.inputs.coords import (
    FEATURE,
    SAMPLE,
    Labelled,
    coords_within,
    index_coords,
    make_way,
    mapping_names,
    names_in,
    stand_in,
    storable,
    with_grid_mapping,
)
from daskpca.inputs.grids.grid import Grid
from daskpca.inputs.tables.vectors import NO_VECTORS, Widths, feature_names
from daskpca.inputs.time.sample_groups import Grouping
from daskpca.numerics.arrays import Array

Kind = Literal["array", "table", "dataarray", "dataset"]

Order = np.ndarray | None
"""The position of each of some data's features among a model's; None if it has all, in order."""

_NO_COORDS = xr.Dataset()  # making one takes longer than a small fit


@dataclass(frozen=True)
class Field:
    """The name, dimensions, shape and attributes of one variable's features."""

    name: Hashable | None
    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    attrs: Mapping[Any, Any] = dataclasses.field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def units(self) -> str | None:
        return str(self.attrs.get("units", "")) or None

    @property
    def grid_mapping(self) -> str:
        return str(self.attrs.get("grid_mapping", ""))


@dataclass(frozen=True, eq=False)
class Layout:
    """The fields, labels and container kind of a matrix's features.

    The matrix's columns are the fields in turn, each flattened in C order.
    """

    kind: Kind
    fields: tuple[Field, ...]
    coords: xr.Dataset
    """The coordinates that do not depend on the samples."""
    sample_dims: tuple[Hashable, ...] = (SAMPLE,)
    column_levels: tuple[Hashable, ...] = ()
    """A table's ``columns.names``, which xarray does not keep."""
    grouping: Grouping | None = None
    """How the samples are grouped for their baseline, in a model of anomalies."""
    widths: Widths = dataclasses.field(default_factory=dict)
    """The length of the vectors in each such column of a table. Each value is a feature."""
    is_mapped: bool = True
    """False where a grid mapping places the samples, and not the features."""
    weighting: str | None = None
    """How a model's features were weighted, in words; empty if they were not."""
    may_lack: np.ndarray | None = None
    """In a model that fills gaps, a mask of the features that it uses. New data may lack half."""

    @classmethod
    def of_array(cls, width: int) -> "Layout":
        """Return the layout of an unlabelled matrix with ``width`` columns."""
        return cls("array", (Field(None, (FEATURE,), (width,)),), _NO_COORDS)

    @classmethod
    def of_table(cls, columns: pd.Index, widths: Widths = NO_VECTORS) -> "Layout":
        """Return the layout of a table with these columns."""
        columns = feature_names(columns, widths)
        fields = (Field(None, (FEATURE,), (len(columns),)),)
        coords = xr.Dataset(coords=index_coords(columns, FEATURE))
        return cls("table", fields, coords, column_levels=tuple(columns.names), widths=dict(widths))

    @property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def is_xarray(self) -> bool:
        return self.kind in ("dataarray", "dataset")

    @property
    def sample_axes(self) -> tuple[Any, ...]:
        """The sample axes of an array that was fitted with ``sample_dims``; otherwise empty."""
        return self.sample_dims if self.kind == "array" and self.sample_dims != (SAMPLE,) else ()

    @property
    def table_columns(self) -> pd.Index | None:
        """The columns as the table has them, with one for each vector; None if it is no table."""
        if self.columns is None or not self.widths:
            return self.columns
        return pd.Index(self._unexpanded_columns, tupleize_cols=False)

    @cached_property
    def _unexpanded_columns(self) -> list[Hashable]:
        """The names of the features, with those of each vector replaced by its column's name."""
        column_of = {}
        for column in self.widths:
            for feature in feature_names(pd.Index([column]), self.widths):
                column_of[feature] = column
        features = self.coords.indexes[FEATURE]
        return list(dict.fromkeys(column_of.get(feature, feature) for feature in features))

    @property
    def columns(self) -> pd.Index | None:
        """The names of a table's features."""
        if self.kind != "table":
            return None
        index = self.coords.indexes[FEATURE]
        return index.set_names(list(self.column_levels or [None] * index.nlevels))

    @property
    def variables(self) -> tuple[Hashable, ...]:
        """The names of a table's columns, or of the xarray variables that have a name."""
        if self.table_columns is not None:
            return tuple(self.table_columns)
        return tuple(field.name for field in self.fields if field.name is not None)

    @property
    def has_feature_names(self) -> bool:
        """Whether the features are columns whose names are all text, as scikit-learn means it."""
        are_plain = self.kind == "table" and not self.widths
        return are_plain and all(isinstance(name, str) for name in self.variables)

    @property
    def common_units(self) -> str | None:
        """The units that all the fields state; None if they differ or any is not stated."""
        first = self.fields[0].units
        return first if all(f.units and units.same(f.units, first) for f in self.fields) else None

    def grid_of(self, field: Field) -> Grid:
        """Return the grid on which the features of one field lie."""
        if field.name not in self._grids:
            coords = coords_within(self.coords, field.dims)
            grid = Grid(field.sizes, coords, field.attrs, field.name, self.is_mapped)
            self._grids[field.name] = grid
        return self._grids[field.name]

    @cached_property
    def _grids(self) -> dict[Hashable, Grid]:
        return {}

    def with_offsets(self) -> Iterator[tuple[Field, int]]:
        """Return each field with the number of its first column in the matrix."""
        sizes = (field.size for field in self.fields)
        return zip(self.fields, itertools.accumulate(sizes, initial=0), strict=False)

    def shared_with(self, data: "Layout") -> "Layout":
        """Return this layout without the scalar coordinates that ``data`` does not share.

        A member's number is an example. Grid mappings always stay.
        """
        own, other = self.coords.variables, data.coords.variables
        mappings = {name for field in self.fields for name in mapping_names(field.grid_mapping)}
        stale = []
        for name, coord in own.items():
            if coord.dims or name in mappings:
                continue
            if name not in other or not coord.equals(other[name]):
                stale.append(name)
        return dataclasses.replace(self, coords=self.coords.drop_vars(stale)) if stale else self

    def making_way(self, taken: set[Hashable]) -> "Layout":
        """Return this layout with the coordinates and dimensions in ``taken`` renamed."""
        fields = tuple(
            dataclasses.replace(f, dims=tuple(stand_in(d) if d in taken else d for d in f.dims))
            for f in self.fields
        )
        return dataclasses.replace(self, fields=fields, coords=make_way(self.coords, taken))

    def unflatten(self, values: Array) -> list[Array]:
        """Split the last axis, which runs over all features, into each field's shape."""
        return [
            values[..., offset : offset + field.size].reshape((*values.shape[:-1], *field.shape))
            for field, offset in self.with_offsets()
        ]

    def label(
        self,
        parts: Sequence[Array],
        attrs: Sequence[Mapping],
        dims: Sequence[Hashable] = (),
        coords: xr.Coordinates | None = None,
    ) -> Labelled:
        """Return an array for each field as xarray data, over ``dims`` and then its own."""
        leading = xr.Dataset(coords=coords)
        taken = {*names_in(leading), *dims}
        # A leading coordinate replaces the model's scalar of the same name, such as the member.
        scalars = {name for name, coord in self.coords.variables.items() if not coord.dims}
        own = self.making_way(taken - scalars)
        known = own.coords.drop_vars(taken & scalars).assign_coords(leading.coords)
        arrays = {}
        for field, part, own_attrs in zip(own.fields, parts, attrs, strict=True):
            over = (*dims, *field.dims)
            own_attrs = with_grid_mapping(own_attrs, field.grid_mapping, known.coords)
            array = xr.DataArray(part, coords_within(known, over).coords, over, attrs=own_attrs)
            arrays[field.name] = storable(array.rename(field.name))
        return xr.Dataset(arrays) if self.kind == "dataset" else arrays[self.fields[0].name]
