"""Join the pieces that several files hold. What does not match is an error, never padded."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs import cf, units
from daskpca.inputs.grids import grid_labels
from daskpca.inputs.grids.matching import Sides, shared_positions
from daskpca.inputs.variables import field_of
from daskpca.inputs.wording import listing


class Piece(NamedTuple):
    origin: str
    field: xr.DataArray


def stack(pieces: list[Piece], samples: Sequence[Hashable]) -> Piece:
    """One variable from files that each hold some of its samples."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    with_units = next((piece for piece in pieces if piece.field.attrs.get("units")), first)
    for piece in pieces:
        _check_same_quantity(with_units, piece)
    # Members by years, say: join each member's files along time, then the members.
    outer, *inner = samples
    groups = _grouped_by_label(pieces, outer) if inner else []
    if any(len(group) > 1 for group in groups):
        pieces = [stack(group, inner) for group in groups]
    return _concatenate(pieces, outer) if len(pieces) > 1 else pieces[0]


def as_members(pieces: list[Piece], dim: Hashable) -> list[Piece]:
    """Each with a new dimension, labelled by the file's scalar of that name if that is distinct.

    Otherwise the label is the part of its path that tells it from other files of the same times.
    """
    time = cf.find_time(pieces[0].field)
    starts = [str(piece.field[time].to_numpy()[:1]) if time else "" for piece in pieces]
    labels: list = [
        piece.field.coords[dim].to_numpy()[()] if dim in piece.field.coords else None
        for piece in pieces
    ]
    if None in labels or len(set(zip(labels, starts, strict=True))) < len(pieces):
        labels = _by_path([piece.origin for piece in pieces], starts, dim)
    return [
        Piece(
            piece.origin, piece.field.drop_vars([dim], errors="ignore").expand_dims({dim: [label]})
        )
        for piece, label in zip(pieces, labels, strict=True)
    ]


def _by_path(paths: list[str], starts: list[str], dim: Hashable) -> list[str]:
    if len(set(starts)) == len(paths) > 1:
        why = " needs members that cover the same times, and no two of these files start alike."
        raise ValueError(Message(Option("concat_dim", dim), why, " Trim them, or leave it out."))
    words = [re.findall(r"[^\W_]+", path) for path in paths]
    labels = []
    for own, start in zip(words, starts, strict=True):
        peers = [other for other, at in zip(words, starts, strict=True) if at == start]
        telling = [w for i, w in enumerate(own) if any(other[i : i + 1] != [w] for other in peers)]
        labels.append("_".join(telling) or "only")
    return labels


def merge(pieces: list[Piece]) -> xr.Dataset:
    """Different variables as one Dataset. Those that share a dimension must agree on it."""
    for i in range(1, len(pieces)):
        for earlier in pieces[:i]:
            pieces[i] = on_grid_of(earlier, pieces[i], along=None)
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
    pieces = [first, *(on_grid_of(first, piece, along=dim) for piece in pieces[1:])]
    if dim == cf.find_time(first.field):
        pieces = _in_time_order(pieces, dim)
    fields = _with_common_coordinates([piece.field for piece in pieces])
    joined = xr.concat(fields, dim, coords="minimal", compat="override", join="exact")
    return Piece(first.origin, joined)


def _check_same_quantity(first: Piece, other: Piece) -> None:
    where = f"{first.field.name!r} has"
    dims = first.field.dims, other.field.dims
    if set(dims[0]) != set(dims[1]):
        raise ValueError(
            f"{where} the dimensions {dims[0]} in {first.origin} and {dims[1]} in {other.origin}. "
            "Give files of one grid."
        )
    stated = [str(piece.field.attrs.get("units", "")) for piece in (first, other)]
    if not units.same(*stated):
        raise ValueError(
            f"{where} the units {stated[0]!r} in {first.origin} and {stated[1]!r} in "
            f"{other.origin}. Convert the files to the same units."
        )
    if name := cf.other_level(first.field.coords, other.field.coords):
        raise ValueError(
            f"{where} another {name!r} in {first.origin} than in {other.origin}. Give the files "
            "of one level, or join the levels in xarray and fit in Python."
        )


def on_grid_of(first: Piece, other: Piece, along: Hashable | None) -> Piece:
    """``other`` in the order and with the labels of ``first``, in their shared dimensions."""
    dims = tuple(dim for dim in first.field.dims if dim != along and dim in other.field.dims)
    who = Sides(f"{other.field.name!r} in {other.origin}", first.origin)
    own, given = (grid_labels.grid_coords(piece.field, [along], dims) for piece in (first, other))
    places = shared_positions(
        field_of(first.field, dims), own, field_of(other.field, dims), given, who
    )
    field = other.field.isel(_reordering(places, dims, who))
    labels = {name: coord.variable for name, coord in own.coords.items() if coord.dims}
    same = {n: v for n, v in labels.items() if n in field.coords and along not in field[n].dims}
    return Piece(other.origin, field.assign_coords(same))


def _reordering(places: np.ndarray, dims: tuple[Hashable, ...], who: Sides) -> dict:
    """The selection along each dimension that undoes a flipped or rolled grid."""
    along_axes = np.unravel_index(places, places.shape) if dims else ()
    orders = [np.moveaxis(at, i, 0).reshape(at.shape[i], -1) for i, at in enumerate(along_axes)]
    if any((order != order[:, :1]).any() for order in orders):
        raise who.another_grid("its cells are in another order")
    moved = zip(dims, orders, strict=True)
    return {dim: np.argsort(at[:, 0]) for dim, at in moved if (np.diff(at[:, 0]) != 1).any()}


def _with_common_coordinates(fields: list[xr.DataArray]) -> list[xr.DataArray]:
    """Without the coordinates that would be false for some of the joined samples."""
    names = {name for field in fields for name in field.coords}
    unshared = {name for name in names if any(name not in field.coords for field in fields)}
    for name in names - unshared:
        coordinates = [field[name].variable for field in fields]
        if not coordinates[0].ndim and not all(map(coordinates[0].equals, coordinates)):
            unshared.add(name)
    return [field.drop_vars(unshared, errors="ignore") for field in fields]


def _in_time_order(pieces: list[Piece], time: Hashable) -> list[Piece]:
    """By the first clock that tells the files apart: some models restart the index in each."""
    pieces = [piece for piece in pieces if piece.field.sizes[time]] or pieces[:1]
    first = pieces[0].field
    clocks = [
        name
        for name, coord in first.coords.items()
        if coord.dims == (time,) and coord.size and (name == time or holds_dates(coord))
    ]
    overlaps = []
    for name in sorted(clocks, key=lambda name: (not holds_dates(first[name]), name != time)):
        readings = _readings(pieces, name)
        if not (overlap := _overlap(pieces, readings)):
            return [pieces[i] for i in np.argsort([times[0] for times in readings])]
        if holds_dates(first[name]) or " since " in str(first[name].attrs.get("units")):
            overlaps.append(overlap)
    if overlaps:
        ways = (
            ". If the files overlap, trim them, or those times would count twice. If they are "
            "members of an ensemble, join them with "
        )
        raise ValueError(Message(overlaps[0], ways, Option("concat_dim", "member"), "."))
    return pieces


def _readings(pieces: list[Piece], clock: Hashable) -> list[np.ndarray]:
    def reckoning(piece: Piece) -> list | None:
        """What times must share to be compared. Each cftime calendar has a type of its own."""
        coord = piece.field.coords.get(clock)
        if coord is None or coord.dtype.kind == "M":
            return coord if coord is None else ["the standard calendar"]
        calendar = getattr(coord.to_numpy()[0], "calendar", coord.attrs.get("calendar"))
        return list(filter(None, [coord.attrs.get("units"), calendar]))

    for piece in pieces[1:]:
        if reckoning(piece) != reckoning(pieces[0]):
            raise ValueError(
                f"{clock!r} is reckoned in {listing(reckoning(pieces[0]) or ())} in "
                f"{pieces[0].origin}, and in {listing(reckoning(piece) or ())} in {piece.origin}, "
                "so the files cannot be put in order. Give them the same units and calendar."
            )
    return [piece.field[clock].to_numpy() for piece in pieces]


def _overlap(pieces: list[Piece], readings: list[np.ndarray]) -> str | None:
    holders: dict[Hashable, Piece] = {}
    for piece, times in zip(pieces, readings, strict=True):
        for time in times:
            if (holder := holders.setdefault(time, piece)) is not piece:
                return f"{holder.origin} and {piece.origin} both hold the time {time}"
    return None


def holds_dates(coordinate: xr.DataArray) -> bool:
    first = (
        coordinate.to_numpy().flat[0] if coordinate.dtype == object and coordinate.size else None
    )
    return coordinate.dtype.kind == "M" or hasattr(first, "calendar")
