"""Join the pieces that several files hold. What does not match is an error, never padded."""

import warnings
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import xarray as xr

from daskpca.labels import cf


class Piece(NamedTuple):
    origin: str
    field: xr.DataArray


def stack(pieces: list[Piece], samples: Sequence[Hashable]) -> Piece:
    """One variable from files that each hold some of its samples."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    for piece in pieces[1:]:
        _check_same_quantity(first, piece)
    # Members by years, say: join each member's files along time, then the members.
    outer, *inner = samples
    groups = _grouped_by_label(pieces, outer) if inner else []
    if any(len(group) > 1 for group in groups):
        pieces = [stack(group, inner) for group in groups]
    return _concatenate(pieces, outer) if len(pieces) > 1 else pieces[0]


def merge(pieces: list[Piece]) -> xr.Dataset:
    """Different variables as one Dataset. Those that share a dimension must agree on it."""
    for first, second in combinations(pieces, 2):
        _check_same_grid(first, second, along=None)
    # "minimal" drops the scalar coordinates that differ, such as the heights of wind and heat.
    fields = [piece.field.to_dataset() for piece in pieces]
    return xr.merge(fields, join="exact", compat="minimal", combine_attrs="override")


def _grouped_by_label(pieces: list[Piece], dim: Hashable) -> list[list[Piece]]:
    groups: dict[tuple, list[Piece]] = {}
    for piece in pieces:
        groups.setdefault(tuple(piece.field[dim].to_numpy()), []).append(piece)
    return list(groups.values())


def _concatenate(pieces: list[Piece], dim: Hashable) -> Piece:
    first = pieces[0]
    for piece in pieces[1:]:
        _check_same_grid(first, piece, along=dim)
    fields = _with_common_coordinates([piece.field for piece in pieces], dim)
    if dim == cf.find_time(first.field):
        fields = _in_time_order(fields, dim)
    joined = xr.concat(fields, dim, coords="minimal", compat="override", join="exact")
    if joined[dim].size and _holds_dates(joined[dim]) and not joined.indexes[dim].is_unique:
        warnings.warn(
            f"Some dates of {first.field.name!r} occur more than once in the files, and each "
            "occurrence counts as a sample.",
            stacklevel=1,
        )
    return Piece(first.origin, joined)


def _check_same_quantity(first: Piece, other: Piece) -> None:
    where = f"{first.field.name!r} has"
    dims = first.field.dims, other.field.dims
    if set(dims[0]) != set(dims[1]):
        raise ValueError(
            f"{where} the dimensions {dims[0]} in {first.origin} and {dims[1]} in {other.origin}. "
            "Give files of one grid."
        )
    units = first.field.attrs.get("units"), other.field.attrs.get("units")
    if not cf.same_units(*units):
        raise ValueError(
            f"{where} the units {units[0]!r} in {first.origin} and {units[1]!r} in "
            f"{other.origin}. Convert the files to the same units."
        )


def _check_same_grid(first: Piece, other: Piece, along: Hashable | None) -> None:
    a, b = first.field, other.field
    sizes = [
        dim for dim in a.dims if dim != along and a.sizes[dim] != b.sizes.get(dim, a.sizes[dim])
    ]
    labels = [
        name
        for name, coordinate in a.coords.items()
        if coordinate.ndim
        and along not in coordinate.dims
        and name in b.coords
        and not coordinate.variable.broadcast_equals(b[name].variable)
    ]
    if differing := sizes or labels:
        raise ValueError(
            f"{a.name!r} in {first.origin} and {b.name!r} in {other.origin} are on different "
            f"grids: {differing[0]!r} differs. Give files that agree on it, or select or regrid "
            "in xarray and fit in Python."
        )


def _with_common_coordinates(fields: list[xr.DataArray], dim: Hashable) -> list[xr.DataArray]:
    """Without the coordinates that would be false for some of the joined samples."""
    names = {name for field in fields for name in field.coords}
    unshared = {name for name in names if any(name not in field.coords for field in fields)}
    for name in names - unshared:
        coordinates = [field[name].variable for field in fields]
        if not coordinates[0].ndim and not all(map(coordinates[0].equals, coordinates)):
            unshared.add(name)
        elif dim in coordinates[0].dims and len(set(map(_reckoning, coordinates))) > 1:
            warnings.warn(
                f"The files reckon {name!r} in different units or calendars, so it is left out "
                "and does not put them in order.",
                stacklevel=1,
            )
            unshared.add(name)
    return [field.drop_vars(unshared, errors="ignore") for field in fields]


def _reckoning(coordinate: xr.Variable) -> tuple:
    """What labels must share to be comparable. Each cftime calendar has a type of its own."""
    kinds = set(map(type, coordinate.to_numpy().flat)) if coordinate.dtype == object else ()
    units = [coordinate.attrs.get(key) for key in ("units", "calendar")]
    return coordinate.dtype.kind == "M", frozenset(kinds), *units


def _in_time_order(fields: list[xr.DataArray], time: Hashable) -> list[xr.DataArray]:
    """By the first clock that tells the files apart: some models restart the index in each."""
    fields = [field for field in fields if field.sizes[time]] or fields[:1]
    clocks = [
        name
        for name, coordinate in fields[0].coords.items()
        if coordinate.dims == (time,)
        and coordinate.size
        and (name == time or _holds_dates(coordinate))
    ]
    for name in sorted(clocks, key=lambda name: (not _holds_dates(fields[0][name]), name != time)):
        starts = np.array([field[name].to_numpy()[0] for field in fields])
        if len(set(starts)) == len(starts):
            return [fields[position] for position in np.argsort(starts)]
    return fields


def _holds_dates(coordinate: xr.DataArray) -> bool:
    return coordinate.dtype.kind == "M" or hasattr(coordinate.to_numpy().flat[0], "calendar")
