"""The record of how a model's features were laid out and labelled."""

import itertools
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.arrays import Array
from daskpca.blocks.matrix import describe_row
from daskpca.labels import cf

Kind = Literal["array", "table", "dataarray", "dataset"]

FEATURE, SAMPLE, COMPONENT = "feature", "sample", "component"


@dataclass(frozen=True)
class Field:
    """One variable's features."""

    name: Hashable | None
    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    attrs: Mapping[Any, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def units(self) -> str | None:
        return str(self.attrs.get("units", "")) or None


@dataclass(frozen=True, eq=False)
class Layout:
    """The matrix's columns are the fields in turn, each flattened in C order."""

    kind: Kind
    fields: tuple[Field, ...]
    coords: xr.Dataset
    """Those that do not depend on the samples."""
    sample_dims: tuple[Hashable, ...] = (SAMPLE,)

    @classmethod
    def of_columns(cls, width: int, names: pd.Index | None = None) -> "Layout":
        fields = (Field(None, (FEATURE,), (width,)),)
        if names is None:
            return cls("array", fields, xr.Dataset())
        return cls("table", fields, xr.Dataset(coords=index_coords(names, FEATURE)))

    @property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def is_xarray(self) -> bool:
        return self.kind in ("dataarray", "dataset")

    @property
    def columns(self) -> pd.Index | None:
        return self.coords.indexes[FEATURE] if self.kind == "table" else None

    @property
    def variables(self) -> tuple[Hashable, ...]:
        if self.columns is not None:
            return tuple(self.columns)
        return tuple(field.name for field in self.fields if field.name is not None)

    @property
    def common_units(self) -> str | None:
        units = [field.units for field in self.fields]
        return units[0] if all(u and cf.same_units(u, units[0]) for u in units) else None

    def with_offsets(self) -> Iterator[tuple[Field, int]]:
        sizes = (field.size for field in self.fields)
        return zip(self.fields, itertools.accumulate(sizes, initial=0), strict=False)

    def coords_of(self, field: Field) -> xr.Dataset:
        return coords_within(self.coords, field.dims)

    def unflatten(self, values: Array) -> list[Array]:
        """The last axis, which runs over all features, cut and shaped into the fields."""
        return [
            values[..., offset : offset + field.size].reshape((*values.shape[:-1], *field.shape))
            for field, offset in self.with_offsets()
        ]

    def label(
        self, parts: Sequence[Array], leading: xr.Dataset, dims: Sequence[Hashable], attrs: Sequence
    ) -> xr.DataArray | xr.Dataset:
        """Arrays with the ``leading`` coordinates' ``dims``, then each field's own."""
        own = self.coords.drop_vars([*leading.coords, *dims], errors="ignore")
        coords = {**own.coords.variables}
        dataset = xr.Dataset(coords=own.coords).assign_coords(leading.coords)
        arrays = {
            field.name: xr.DataArray(
                part,
                coords_within(dataset, (*dims, *field.dims)).coords,
                (*dims, *field.dims),
                attrs=with_grid_mapping(described, field, coords),
            ).rename(field.name)
            for field, part, described in zip(self.fields, parts, attrs, strict=True)
        }
        return xr.Dataset(arrays) if self.kind == "dataset" else next(iter(arrays.values()))


def with_grid_mapping(attrs: Mapping, field: Field, coords: Mapping) -> dict:
    """The attributes, naming the field's grid mapping only if that is among the coordinates."""
    attrs = {key: value for key, value in attrs.items() if key != "grid_mapping"}
    mapping = str(field.attrs.get("grid_mapping"))
    return {**attrs, "grid_mapping": mapping} if mapping in coords else attrs


def index_coords(index: pd.Index, dim: Hashable) -> xr.Coordinates:
    if isinstance(index, pd.MultiIndex):
        return xr.Coordinates.from_pandas_multiindex(index, dim)
    return xr.Coordinates({dim: (dim, index.rename(None))})


def coords_within(data: xr.DataArray | xr.Dataset, dims: Sequence[Hashable]) -> xr.Dataset:
    """The coordinates over no other dimensions than these, free of how the input was stored."""
    others = [name for name, coord in data.coords.items() if not set(coord.dims) <= set(dims)]
    coords = data.coords.to_dataset().drop_vars(others).drop_encoding()
    for coord in coords.variables.values():
        coord.attrs = {k: v for k, v in coord.attrs.items() if k not in ("bounds", "climatology")}
    return coords


def component_coords(k: int) -> xr.Dataset:
    numbers = xr.Variable(COMPONENT, np.arange(1, k + 1), {"long_name": "component"})
    return xr.Dataset(coords={COMPONENT: numbers})


class Places(NamedTuple):
    """Puts a row and a column of the matrix into the user's labels."""

    samples: Field | None
    fields: tuple[Field, ...]
    indexes: Mapping[Hashable, pd.Index]

    def __call__(self, row: int, column: int) -> str:
        sample = describe_row(row) if self.samples is None else self._place(self.samples, row)
        for part in self.fields:
            if column < part.size:
                break
            column -= part.size
        name = "" if part.name is None else f"variable {part.name!r}"
        return ", ".join(filter(None, [sample, self._place(part, column), name]))

    def _place(self, field: Field, flat: int) -> str:
        places = zip(field.dims, np.unravel_index(flat, field.shape or (1,)), strict=False)
        return ", ".join(self._label(dim, int(i)) for dim, i in places)

    def _label(self, dim: Hashable, i: int) -> str:
        word = {SAMPLE: "row", FEATURE: "column"}.get(str(dim))
        if dim not in self.indexes:
            return f"{word} {i}" if word else f"{dim} number {i}"
        label = self.indexes[dim][i]
        text = repr(label) if isinstance(label, str) else str(label)
        return f"{word} {text}" if word else f"{dim}={text}"
