"""The grid of a field: where each of its features lies, and which coordinates say so."""

import dataclasses
import math
import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs.coords import Labelled, attribute, coords_within
from daskpca.inputs.grids import geography, mappings

Coords = dict[Hashable, xr.DataArray]
Position = tuple[xr.DataArray | None, xr.DataArray | None]
"""A latitude and a longitude, either of which may be absent."""

_HORIZONTAL = re.compile(r"[xy]c?|n?cells?|pixels?|south_north|west_east", re.IGNORECASE)
_SPECTRAL = re.compile(r"bands?|channels?|wavelengths?|variable", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Grid:
    """Some dimensions of a variable, with their coordinates. Its points count in C order."""

    sizes: Mapping[Hashable, int]
    coords: xr.Dataset
    """The coordinates that span only these dimensions."""
    attrs: Mapping[Any, Any] = dataclasses.field(default_factory=dict)
    """The variable's attributes, which may name a grid mapping and the areas of the cells."""
    name: Hashable | None = None
    is_mapped: bool = True
    """False where a grid mapping is the samples', as for the bands of a scene."""

    @classmethod
    def of(cls, data: Labelled, dims: Sequence[Hashable]) -> "Grid":
        """Return the grid along these dimensions of xarray data."""
        sizes = {dim: data.sizes[dim] for dim in dims}
        coords = grid_coords(data, [dim for dim in data.dims if dim not in dims], dims)
        if isinstance(data, xr.Dataset):
            return cls(sizes, coords)
        attrs = {**data.attrs, "grid_mapping": attribute(data, "grid_mapping")}
        return cls(sizes, coords, attrs, data.name)

    @property
    def dims(self) -> tuple[Hashable, ...]:
        return tuple(self.sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def owner(self) -> str:
        """The name by which an error calls the variable."""
        return "the data" if self.name is None else repr(self.name)

    @cached_property
    def mapping(self) -> dict[str, Any]:
        """The parameters of the grid mapping; empty if there is none."""
        return mappings.parameters(self.attrs, self.coords) if self.is_mapped else {}

    @cached_property
    def projection(self) -> str | None:
        """The evidence that the grid is projected, in words; None if there is none."""
        return mappings.projection(self.attrs, self.coords)

    @cached_property
    def position(self) -> Position:
        """The true latitude and longitude, as far as they vary over the grid."""
        return self._position(rotated=False)

    @cached_property
    def rotated_position(self) -> Position:
        """The latitude and longitude from a displaced pole."""
        return self._position(rotated=True)

    def along(self, dims: Sequence[Hashable]) -> "Grid":
        """Return the grid over some of its dimensions, in this order."""
        sizes = {dim: self.sizes[dim] for dim in dims}
        return dataclasses.replace(self, sizes=sizes, coords=coords_within(self.coords, dims))

    def at_each_point(self, coord: xr.DataArray) -> np.ndarray:
        return at_each_point(coord, self.sizes)

    def named_like(self, reference: "Grid") -> "Grid":
        """Return this grid with its latitude and longitude named as in ``reference``."""
        coords = self.coords
        for is_kind in (geography.is_latitude, geography.is_longitude):
            for name, wanted in _unshared(reference.coords, coords).items():
                found = [
                    own
                    for own, coord in _unshared(coords, reference.coords).items()
                    if is_kind(coord) and set(coord.dims) == set(wanted.dims)
                ]
                if is_kind(wanted) and len(found) == 1:
                    coords = coords.rename({found[0]: name})
        return self if coords is self.coords else dataclasses.replace(self, coords=coords)

    def label_groups(self, other: "Grid") -> Iterator[tuple[tuple[Hashable, ...], list[Hashable]]]:
        """Yield the coordinates by which to match another grid, as (dimensions, names) groups.

        Each index comes first. The dimensions without one follow, joined where a coordinate spans
        several.
        """
        indexes = self.coords.indexes
        for dim in self.dims:
            if dim in indexes:
                is_stacked = isinstance(indexes[dim], pd.MultiIndex)
                names = list(indexes[dim].names) if is_stacked else [dim]
                yield (dim,), names
        bare = {dim for dim in self.dims if dim not in indexes}
        labels = {n: c for n, c in self.coords.coords.items() if c.dims and set(c.dims) <= bare}
        for group in _linked(labels):
            names = _identifying(group, other.coords)
            spanned = {dim for name in names for dim in group[name].dims}
            yield tuple(dim for dim in self.dims if dim in spanned), names

    def _position(self, rotated: bool) -> Position:
        coords = self.coords.coords.values()
        varying = [c for c in coords if c.dims and geography.is_rotated(c) == rotated]
        latitudes = geography.best(varying, geography.is_latitude)
        longitudes = geography.best(varying, geography.is_longitude)
        return next(iter(latitudes), None), next(iter(longitudes), None)


def grid_coords(
    data: Labelled, samples: Collection[Hashable], features: Collection[Hashable]
) -> xr.Dataset:
    """Return the features' coordinates, and any latitude or longitude that each sample repeats.

    WRF writes them so, and concatenating files makes them so. Reading every copy would cost a pass,
    so the first and the last decide.
    """
    steady = {}
    for name, coord in data.coords.items():
        repeats = [dim for dim in coord.dims if dim in samples]
        if coord.size and 0 < len(repeats) < coord.ndim and geography.is_geographic(coord):
            first, last = (coord.variable[dict.fromkeys(repeats, i)].compute() for i in (0, -1))
            if first.equals(last):
                steady[name] = first
    return coords_within(data.assign_coords(steady), features).compute()


def is_horizontal(data: Labelled, dim: Hashable) -> bool:
    """Return whether a dimension runs over the Earth, by its name or a coordinate along it."""
    along = [coord for coord in data.coords.values() if dim in coord.dims]
    return bool(_HORIZONTAL.fullmatch(str(dim))) or any(
        _HORIZONTAL.fullmatch(str(coord.name))
        or attribute(coord, "axis") in ("X", "Y")
        or attribute(coord, "standard_name").startswith("projection_")
        or geography.is_geographic(coord)
        for coord in along
    )


def are_mapped(
    data: Labelled, features: Collection[Hashable], samples: Collection[Hashable]
) -> bool:
    """Return whether a grid mapping of this data would place its features, not its samples."""
    if any(is_horizontal(data, dim) for dim in features):
        return True
    if all(_SPECTRAL.fullmatch(str(dim)) for dim in features):
        return False
    return not any(is_horizontal(data, dim) for dim in samples)


def at_each_point(coord: xr.DataArray, sizes: Mapping[Hashable, int]) -> np.ndarray:
    """Return a coordinate's value at each point of a grid of these sizes, in C order."""
    labels = xr.Variable(coord.dims, coord.to_numpy())
    return labels.set_dims(dict(sizes)).to_numpy().ravel()


def _unshared(coords: xr.Dataset, others: xr.Dataset) -> Coords:
    """Return the coordinates that are no indexes, and whose names ``others`` does not use."""
    taken = {*others.coords, *others.dims, *coords.indexes}
    return {name: coord for name, coord in coords.coords.items() if name not in taken}


def _linked(labels: Coords) -> list[Coords]:
    """Split the coordinates into groups, so that no two groups share a dimension."""
    groups: list[set[Hashable]] = []
    for coord in labels.values():
        apart = [dims for dims in groups if dims.isdisjoint(coord.dims)]
        touching = [dims for dims in groups if dims not in apart]
        groups = [*apart, set(coord.dims).union(*touching)]
    return [{n: c for n, c in labels.items() if c.dims[0] in dims} for dims in groups]


def _identifying(labels: Coords, others: xr.Dataset) -> list[Hashable]:
    """Return the names of the coordinates that tell points apart: places and text.

    Other numbers may be measurements, and count only where places and names repeat.
    """
    names = []
    for name, coord in labels.items():
        may_be_text = coord.dtype.kind in "OSUT"  # objects, bytes or strings
        if geography.is_geographic(coord) or may_be_text:
            names.append(name)
    if not names:
        return list(labels)
    numbers = [n for n, c in labels.items() if n not in names and c.ndim == 1 and n in others]
    if not numbers:
        return names
    sizes = {dim: size for name in names + numbers for dim, size in labels[name].sizes.items()}
    points = pd.DataFrame({i: at_each_point(labels[name], sizes) for i, name in enumerate(names)})
    return names + numbers if points.duplicated().any() else names
