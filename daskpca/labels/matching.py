"""Finds which of a model's features each feature of new data is, by their labels."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.arrays import EPS_SINGLE
from daskpca.labels import cf, grids
from daskpca.labels.coords import coords_within
from daskpca.labels.inputs import Order
from daskpca.labels.layout import Field, Layout
from daskpca.labels.wording import listing

_SEAM = 0.0123456  # longitudes wrap this far west of 0, where no grid has a point
_NO_LABEL = 1e30  # stands for NaN, which must match itself


def feature_order(model: Layout, data: Layout) -> Order:
    """Of data whose fields have the same dimensions as the model's."""
    others, parts = grids.named_like(model.coords, data.coords), []
    for (field, offset), new in zip(model.with_offsets(), data.fields, strict=True):
        grids.require_same_mapping(field, model.coords, new, others)
        parts.append(offset + positions(field, model.coords, new.shape, others, "The data").ravel())
    order = np.concatenate(parts)
    return None if (order == np.arange(len(order))).all() else order


def positions(
    field: Field, coords: xr.Dataset, shape: Sequence[int], others: xr.Dataset, who: str
) -> np.ndarray:
    """For each point of another grid with the field's dimensions, its flat place in the field."""
    for dim, own, size in zip(field.dims, field.shape, shape, strict=True):
        if own != size:
            raise ValueError(
                f"{who} is on another grid: {dim!r} has {size} points, and the model's has {own}. "
                "Select or regrid it to the model's grid."
            )
    coords, places = coords_within(coords, field.dims), np.arange(field.size).reshape(field.shape)
    for dims, names in grids.label_groups(field, coords, others):
        sizes = {dim: field.sizes[dim] for dim in dims}
        if lacking := [name for name in names if name not in others.coords]:
            raise ValueError(
                f"{who} lacks the coordinate(s) {listing(lacking)}, so it cannot be matched to "
                "the model's features. Assign them."
            )
        labels = [_Labels.of(coords[name], others[name], sizes) for name in names]
        found = _match(labels, tuple(sizes.values()), who)
        places = _take(places, found, [field.dims.index(dim) for dim in dims])
    _verify_geography(field, coords, others, places, who)
    return places


def _take(grid: np.ndarray, flat: np.ndarray, axes: list[int]) -> np.ndarray:
    """The grid, reordered along several axes taken as one."""
    front = range(len(axes))
    moved = np.moveaxis(grid, axes, front)
    return np.moveaxis(moved.reshape(len(flat), -1)[flat].reshape(moved.shape), front, axes)


def _verify_geography(
    field: Field, coords: xr.Dataset, others: xr.Dataset, places: np.ndarray, who: str
) -> None:
    """Two grids can share their index numbers and still lie in different places."""
    for name, coord in coords.coords.items():
        if coord.dims and name not in coords.indexes and name in others and cf.is_geographic(coord):
            labels = _Labels.of(coord, others[name], field.sizes)
            if labels.differ(places.ravel()).any():
                raise labels.mismatch(places.ravel(), who)


class _Labels(NamedTuple):
    """One coordinate at each point of the model's grid and of the other, as comparable numbers."""

    name: Hashable
    own: np.ndarray
    other: np.ndarray
    tolerance: np.ndarray
    """At each point of the model's grid."""
    shown: np.ndarray

    @classmethod
    def of(cls, own: xr.DataArray, other: xr.DataArray, sizes: dict) -> "_Labels":
        first, second = grids.at_each_point(own, sizes), grids.at_each_point(other, sizes)
        kinds = {first.dtype.kind, second.dtype.kind}
        circular = any(cf.is_longitude(c) and not cf.in_radians(c) for c in (own, other))
        if not (kinds <= set("iuf") and (circular or "f" in kinds)):
            return cls(own.name, *_codes(first, second), np.zeros(len(first)), second)
        numbers = np.array([first, second], dtype=np.float64)
        # Enough for labels that went through float32, yet never a good part of a step.
        largest = 360 if circular else np.abs(numbers[0][np.isfinite(numbers[0])]).max(initial=0)
        tolerance = np.full(len(first), 2 * EPS_SINGLE * largest)
        if own.name in own.dims or not cf.is_geographic(own):  # else points may nearly coincide
            tolerance = np.fmin(tolerance, _steps(numbers[0]) / 4)
        numbers = np.nan_to_num((numbers + _SEAM) % 360 if circular else numbers, nan=_NO_LABEL)
        return cls(own.name, numbers[0], numbers[1], tolerance, second)

    def differ(self, places: np.ndarray) -> np.ndarray:
        return np.abs(self.own[places] - self.other) > self.tolerance[places]

    def ranks(self) -> np.ndarray:
        """Of both grids' labels, those within the tolerance sharing one."""
        values, inverse = np.unique(np.concatenate([self.own, self.other]), return_inverse=True)
        reach = np.zeros(len(values))
        reach[inverse[: len(self.own)]] = self.tolerance
        apart = np.diff(values) > np.maximum(reach[:-1], reach[1:])
        return np.cumsum(np.append(0, apart))[inverse].reshape(2, -1)

    def mismatch(self, places: np.ndarray, who: str) -> ValueError:
        own, other = self.ranks()
        unknown = ~np.isin(other, own)
        example = self.shown[(unknown if unknown.any() else self.differ(places)).argmax()]
        return ValueError(
            f"{who} is on another grid: its {self.name!r} does not match the model's, for one at "
            f"{example}. Select or regrid it to the model's grid."
        )


def _steps(labels: np.ndarray) -> np.ndarray:
    """How far each label is from the nearest other."""
    values, inverse = np.unique(labels, return_inverse=True)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    return np.fmin(gaps[:-1], gaps[1:])[inverse]


def _codes(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers for labels of any type, equal where those are."""
    own, other = (pd.Index(labels, tupleize_cols=False) for labels in (first, second))
    codes, _ = own.append(other).factorize()
    return codes[: len(own)], codes[len(own) :]


def _match(labels: list[_Labels], shape: tuple[int, ...], who: str) -> np.ndarray:
    for places in _candidates(labels, shape, who):
        differing = [label for label in labels if label.differ(places).any()]
        if not differing:
            return places
    raise differing[0].mismatch(places, who)


def _candidates(labels: list[_Labels], shape: tuple[int, ...], who: str) -> Iterator[np.ndarray]:
    """As it lies, flipped, and then sorted, which alone needs labels that do not repeat."""
    grid = np.arange(np.prod(shape)).reshape(shape)
    for steps in itertools.product((1, -1), repeat=len(shape)):
        yield grid[tuple(slice(None, None, step) for step in steps)].ravel()
    own, other = np.stack([label.ranks() for label in labels], axis=1)
    places = np.empty(grid.size, dtype=int)
    places[np.lexsort(other)] = np.lexsort(own)
    if (own[:, places] == other).all() and np.unique(own, axis=1).shape[1] < grid.size:
        raise ValueError(
            f"{who} is in another order than the model, and its labels in "
            f"{listing(label.name for label in labels)} repeat, so they cannot say which is which. "
            "Put it in the model's order."
        )
    yield places
