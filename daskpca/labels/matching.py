"""Finds which of a model's features each feature of new data is, by their labels."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.arrays import EPS_SINGLE
from daskpca.labels import cf
from daskpca.labels.layout import Field, Layout, coords_within


def listing(names: Iterable[Hashable], most: int = 12) -> str:
    shown = [repr(name) for name in itertools.islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "") or "none"


def feature_order(model: Layout, data: Layout) -> np.ndarray | None:
    """For each feature of the data, its column in the model; None if nothing has moved."""
    if len(model.fields) != len(data.fields) or model.fields[0].dims != data.fields[0].dims:
        raise ValueError(
            f"The model's features lie along {listing(model.fields[0].dims)}, and the data's "
            f"along {listing(data.fields[0].dims)}. Pass the same kind of data as to fit."
        )
    order = np.concatenate(
        [
            offset + positions(field, model.coords, new.shape, data.coords, "The data").ravel()
            for (field, offset), new in zip(model.with_offsets(), data.fields, strict=True)
        ]
    )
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
    for dims, names in _label_groups(field, coords):
        sizes = {dim: field.shape[field.dims.index(dim)] for dim in dims}
        if lacking := [name for name in names if name not in others.coords]:
            raise ValueError(
                f"{who} lacks the coordinate(s) {listing(lacking)}, so it cannot be matched to "
                "the model's features. Assign them."
            )
        found = _match(
            [_Labels.of(coords[n], others[n], sizes) for n in names], (*sizes.values(),), who
        )
        axes, front = [field.dims.index(dim) for dim in dims], range(len(dims))
        moved = np.moveaxis(places, axes, front)
        places = np.moveaxis(moved.reshape(len(found), -1)[found].reshape(moved.shape), front, axes)
    _verify_geography(field, coords, others, places, who)
    return places


def _is_geographic(coord: xr.DataArray) -> bool:
    return cf.is_latitude(coord) or cf.is_longitude(coord)


def _label_groups(field: Field, coords: xr.Dataset) -> Iterator[tuple[tuple, list[Hashable]]]:
    """Dimensions and the coordinates that label them: each index, then all the rest together."""
    for dim in field.dims:
        if dim in coords.indexes:
            index = coords.indexes[dim]
            yield (dim,), list(index.names) if isinstance(index, pd.MultiIndex) else [dim]
    bare = {dim for dim in field.dims if dim not in coords.indexes}
    labels = {n: c for n, c in coords.coords.items() if c.dims and set(c.dims) <= bare}
    identifying = [n for n, c in labels.items() if _is_geographic(c) or c.dtype.kind in "OSUT"]
    if names := identifying or list(labels):
        yield tuple(d for d in field.dims if any(d in labels[n].dims for n in names)), names


def _verify_geography(
    field: Field, coords: xr.Dataset, others: xr.Dataset, places: np.ndarray, who: str
) -> None:
    """Two grids can share their index numbers and still lie in different places."""
    sizes = dict(zip(field.dims, field.shape, strict=True))
    for name, coord in coords.coords.items():
        if coord.dims and name not in coords.indexes and name in others and _is_geographic(coord):
            labels = _Labels.of(coord, others[name], sizes)
            if labels.differ(places.ravel()).any():
                raise labels.mismatch(places.ravel(), who)


class _Labels(NamedTuple):
    """One coordinate at each point of the model's grid and of the other, as comparable numbers."""

    name: Hashable
    own: np.ndarray
    other: np.ndarray
    tolerance: float
    shown: np.ndarray

    @classmethod
    def of(cls, own: xr.DataArray, other: xr.DataArray, sizes: dict) -> "_Labels":
        first, second = (
            c.variable.to_base_variable().set_dims(sizes).values.ravel() for c in (own, other)
        )
        kinds = {first.dtype.kind, second.dtype.kind}
        circular = cf.is_longitude(own) and not cf.in_radians(own) and kinds <= set("iuf")
        if not (circular or ("f" in kinds and kinds <= set("iuf"))):
            codes, _ = (
                pd.Index(first, tupleize_cols=False)
                .append(pd.Index(second, tupleize_cols=False))
                .factorize()
            )
            return cls(own.name, codes[: len(first)], codes[len(first) :], 0, second)
        numbers = [values.astype(np.float64) for values in (first, second)]
        # Enough for labels that went through float32, yet never a good part of a step.
        tolerance = 2 * EPS_SINGLE * (360 if circular else np.nanmax(np.abs(numbers[0]), initial=0))
        if own.name in own.indexes:
            tolerance = min(tolerance, np.diff(np.unique(numbers[0])).min(initial=np.inf) / 4)
        if circular:  # the seam is moved to where no grid has a point
            numbers = [(values + 0.0123456) % 360 for values in numbers]
        own_numbers, other_numbers = (np.nan_to_num(values, nan=1e30) for values in numbers)
        return cls(own.name, own_numbers, other_numbers, tolerance, second)

    def differ(self, places: np.ndarray) -> np.ndarray:
        return np.abs(self.own[places] - self.other) > self.tolerance

    def ranks(self) -> np.ndarray:
        """Of both grids' labels, those within the tolerance sharing one."""
        values, inverse = np.unique(np.concatenate([self.own, self.other]), return_inverse=True)
        return np.cumsum(np.diff(values, prepend=values[0]) > self.tolerance)[inverse].reshape(
            2, -1
        )

    def mismatch(self, places: np.ndarray, who: str) -> ValueError:
        own, other = self.ranks()
        unknown = ~np.isin(other, own)
        example = self.shown[(unknown if unknown.any() else self.differ(places)).argmax()]
        return ValueError(
            f"{who} is on another grid: its {self.name!r} does not match the model's, for one at "
            f"{example}. Select or regrid it to the model's grid."
        )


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
