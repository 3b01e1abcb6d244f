"""Finds which of a model's features each feature of new data is, by their labels."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.inputs import units
from daskpca.inputs.grids import geography, mappings
from daskpca.inputs.grids.grid import Grid, at_each_point
from daskpca.inputs.grids.rasters import BAND
from daskpca.inputs.layout import Layout, Order
from daskpca.inputs.phrases import listing
from daskpca.numerics.arrays import EPS32

_SEAM = 0.0123456  # longitudes wrap this far west of 0, where no grid has a point
_NO_LABEL = 1e30  # stands for NaN, which must match itself


class OtherGridError(ValueError):
    """Two grids are not the same."""


class Sides(NamedTuple):
    """The names by which an error calls the two grids."""

    given: str = "The data"
    reference: str = "the model"
    cure: str = ""
    """What to advise, where regridding would not help."""

    def another_grid(self, why: str) -> OtherGridError:
        cure = self.cure or f"Select or regrid it to {self.reference}'s grid."
        return OtherGridError(f"{self.given} is on another grid: {why}. {cure}")


def feature_order(model: Layout, data: Layout) -> Order:
    """Return the position of each of the data's features among the model's; None if in order."""
    parts = []
    for (field, offset), new in zip(model.with_offsets(), data.fields, strict=True):
        grid = model.grid_of(field)
        places = positions(grid, data.grid_of(new), Sides(cure=_cure_for_bands(grid)))
        parts.append(offset + places.ravel())
    order = np.concatenate(parts)
    return None if (order == np.arange(len(order))).all() else order


def _cure_for_bands(grid: Grid) -> str:
    """The advice for a scene with other bands than this grid's; empty if it is not one of bands."""
    if grid.dims != (BAND,) or BAND not in grid.coords:
        return ""
    return (
        f"Give it the model's bands, labelled {listing(grid.coords[BAND].values.tolist())}. In a "
        "GeoTIFF the labels are the bands' descriptions, or else their numbers."
    )


def positions(grid: Grid, other: Grid, who: Sides) -> np.ndarray:
    """Return the flat position in ``grid`` of each point of ``other``, in the grids' shape.

    The two have the same dimensions. Any other difference but the order is refused.
    """
    other = other.named_like(grid)
    _require_same_shape(grid, other, who)
    _require_same_mapping(grid, other, who)
    places = np.arange(grid.size).reshape(grid.shape)
    for dims, names in grid.label_groups(other):
        if lacking := [name for name in names if name not in other.coords]:
            raise OtherGridError(
                f"{who.given} lacks the coordinate(s) {listing(lacking)}, so it cannot be matched "
                f"to {who.reference}'s features. Assign them."
            )
        sizes = {dim: grid.sizes[dim] for dim in dims}
        labels = [_Labels.of(grid.coords[name], other.coords[name], sizes, who) for name in names]
        found = _match(labels, tuple(sizes.values()), who)
        places = _take(places, found, [grid.dims.index(dim) for dim in dims])
    _verify_geography(grid, other, places, who)
    return places


def shared_positions(grid: Grid, other: Grid, who: Sides) -> np.ndarray:
    """Return ``positions`` where ``other`` need not carry every label. An index must match."""
    other = other.named_like(grid)
    indexed = [dim for dim in other.dims if dim in other.coords.indexes]
    uncarried = []
    for name, coord in grid.coords.variables.items():
        if name in other.coords or not coord.dims:
            continue
        must_match = name in grid.coords.indexes and coord.dims[0] in indexed
        if not must_match:
            uncarried.append(name)
    return positions(dataclasses.replace(grid, coords=grid.coords.drop_vars(uncarried)), other, who)


def points_in(grid: Grid, other: Grid) -> dict[Hashable, np.ndarray]:
    """Return the positions in ``grid`` whose labels ``other`` has too, by dimension.

    A dimension along which it has them all is left out.
    """
    other = other.named_like(grid)
    found = {}
    for dims, names in grid.label_groups(other):
        if len(dims) > 1 or not all(_lies_along(other, name, dims) for name in names):
            continue
        (dim,) = dims
        own, given = ({dim: each.sizes[dim]} for each in (grid, other))
        labels = [_Labels.of(grid.coords[n], other.coords[n], own, Sides(), given) for n in names]
        own_ranks, given_ranks = zip(*(label.ranks() for label in labels), strict=True)
        is_there = pd.MultiIndex.from_arrays(own_ranks).isin(pd.MultiIndex.from_arrays(given_ranks))
        if not is_there.any():
            has, wanted = (each.coords[names[0]].to_numpy()[0] for each in (other, grid))
            raise OtherGridError(
                f"The data's {names[0]!r} has none of the model's labels. It starts with {has}, "
                f"and the model's with {wanted}. Label it as the model does, or regrid it."
            )
        if not is_there.all():
            found[dim] = np.flatnonzero(is_there)
    return found


def _lies_along(grid: Grid, name: Hashable, dims: tuple[Hashable, ...]) -> bool:
    return name in grid.coords and grid.coords[name].dims == dims and grid.size > 0


def _require_same_mapping(grid: Grid, other: Grid, who: Sides) -> None:
    if found := mappings.difference(grid.mapping, other.mapping):
        key, own, given = found
        raise who.another_grid(f"its {key} is {given}, and {who.reference}'s is {own}")


def _require_same_shape(grid: Grid, other: Grid, who: Sides) -> None:
    for dim, own, size in zip(grid.dims, grid.shape, other.shape, strict=True):
        if own != size:
            raise who.another_grid(f"{dim!r} has {size} points, and {who.reference}'s has {own}")


def _take(grid: np.ndarray, flat: np.ndarray, axes: list[int]) -> np.ndarray:
    """Return the grid reordered along several axes, which ``flat`` indexes as if they were one."""
    front = range(len(axes))
    moved = np.moveaxis(grid, axes, front)
    return np.moveaxis(moved.reshape(len(flat), -1)[flat].reshape(moved.shape), front, axes)


def _verify_geography(grid: Grid, other: Grid, places: np.ndarray, who: Sides) -> None:
    """Refuse grids whose latitudes or longitudes differ at the points that were matched.

    Two grids can share their index numbers and still lie in different places.
    """
    for name, coord in grid.coords.coords.items():
        is_beside_index = coord.dims and name not in grid.coords.indexes
        if is_beside_index and name in other.coords and geography.is_geographic(coord):
            labels = _Labels.of(coord, other.coords[name], dict(grid.sizes), who)
            if labels.differ(places.ravel()).any():
                raise labels.mismatch(places.ravel(), who)


class _Labels(NamedTuple):
    """One coordinate at each point of the model's grid and of the other, as comparable numbers."""

    name: Hashable
    own: np.ndarray
    other: np.ndarray
    tolerance: np.ndarray
    """How far a label may be off, at each point of the model's grid."""
    shown: np.ndarray
    """The other grid's labels as an error shows them."""

    @classmethod
    def of(
        cls,
        own: xr.DataArray,
        other: xr.DataArray,
        sizes: dict,
        who: Sides,
        other_sizes: dict | None = None,
    ) -> "_Labels":
        """Return the labels of both grids, which have ``sizes`` unless the other has its own."""
        circular = geography.is_longitude(own) or geography.is_longitude(other)
        is_angle = geography.is_geographic(own) or geography.is_geographic(other)
        if is_angle and {own.dtype.kind, other.dtype.kind} <= set("iuf"):
            own, other = geography.in_degrees(own), geography.in_degrees(other)
        else:
            wanted, given = (str(coord.attrs.get("units", "")) for coord in (own, other))
            if not units.same(given, wanted):
                raise who.another_grid(f"its {own.name!r} is in {given!r}, and not in {wanted!r}")
        first, second = at_each_point(own, sizes), at_each_point(other, other_sizes or sizes)
        kinds = {first.dtype.kind, second.dtype.kind}
        if not (kinds <= set("iuf") and "f" in kinds):
            return cls(own.name, *_codes(first, second), np.zeros(len(first)), second)
        numbers = np.concatenate([first, second], dtype=float)
        own_numbers = first.astype(float)
        # Enough for labels that went through float32, yet never a good part of a step.
        largest = 360 if circular else np.abs(own_numbers[np.isfinite(own_numbers)]).max(initial=0)
        tolerance = np.full(len(first), 2 * EPS32 * largest)
        if own.name in own.dims or not is_angle:  # else points may nearly coincide
            tolerance = np.fmin(tolerance, _steps(own_numbers) / 4)
        if circular:
            numbers = (numbers + _SEAM) % 360
        numbers = np.nan_to_num(numbers, nan=_NO_LABEL)
        return cls(own.name, numbers[: len(first)], numbers[len(first) :], tolerance, second)

    def differ(self, places: np.ndarray) -> np.ndarray:
        """Return a mask of the other grid's labels that differ from the model's at ``places``."""
        return np.abs(self.own[places] - self.other) > self.tolerance[places]

    def ranks(self) -> list[np.ndarray]:
        """Return the ranks of both grids' labels. Labels within the tolerance share a rank."""
        values, inverse = np.unique(np.concatenate([self.own, self.other]), return_inverse=True)
        reach = np.zeros(len(values))
        reach[inverse[: len(self.own)]] = self.tolerance
        apart = np.diff(values) > np.maximum(reach[:-1], reach[1:])
        return np.split(np.cumsum(np.append(0, apart))[inverse], [len(self.own)])

    def mismatch(self, places: np.ndarray, who: Sides) -> ValueError:
        """Return the error for labels that do not match, with one of them as an example."""
        own, other = self.ranks()
        unknown = ~np.isin(other, own)
        example = self.shown[(unknown if unknown.any() else self.differ(places)).argmax()]
        return who.another_grid(
            f"its {self.name!r} does not match {who.reference}'s, for one at {example}"
        )


def _steps(labels: np.ndarray) -> np.ndarray:
    """Return how far each label is from the nearest other."""
    values, inverse = np.unique(labels, return_inverse=True)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    return np.fmin(gaps[:-1], gaps[1:])[inverse]


def _codes(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whole numbers for labels of any type, which are equal where the labels are."""
    own, other = (pd.Index(labels, tupleize_cols=False) for labels in (first, second))
    codes, _ = own.append(other).factorize()
    return codes[: len(own)], codes[len(own) :]


def _match(labels: list[_Labels], shape: tuple[int, ...], who: Sides) -> np.ndarray:
    """Return the first order of the model's points in which every label matches the other's."""
    for places in _candidates(labels, shape, who):
        differing = [label for label in labels if label.differ(places).any()]
        if not differing:
            return places
    raise differing[0].mismatch(places, who)


def _candidates(labels: list[_Labels], shape: tuple[int, ...], who: Sides) -> Iterator[np.ndarray]:
    """Yield the orders to try: as it lies, flipped along each set of axes, and sorted.

    Only sorting needs labels that do not repeat.
    """
    grid = np.arange(np.prod(shape)).reshape(shape)
    for steps in itertools.product((1, -1), repeat=len(shape)):
        yield grid[tuple(slice(None, None, step) for step in steps)].ravel()
    own, other = np.stack([label.ranks() for label in labels], axis=1)
    places = np.empty(grid.size, dtype=int)
    places[np.lexsort(other)] = np.lexsort(own)
    if (own[:, places] == other).all() and np.unique(own, axis=1).shape[1] < grid.size:
        raise ValueError(
            f"{who.given} is in another order than {who.reference}, and its labels in "
            f"{listing(label.name for label in labels)} repeat, so they cannot say which is which. "
            f"Put it in {who.reference}'s order."
        )
    yield places
