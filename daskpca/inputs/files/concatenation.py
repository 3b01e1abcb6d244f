"""Joins variables across files. What does not match is an error, and is never padded."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs import cf, units
from daskpca.inputs.coords import taken
from daskpca.inputs.grids import mappings
from daskpca.inputs.grids.feature_matches import Sides, shared_positions
from daskpca.inputs.grids.grid import Grid
from daskpca.inputs.phrases import listing
from daskpca.inputs.time import periods
from daskpca.inputs.time.axis import SampleAxis
from daskpca.inputs.time.dates import DAY, MONTH, Unit
from daskpca.inputs.time.joins import Side, places_in


class Piece(NamedTuple):
    """As much of one variable as one file holds, or as several joined files hold."""

    origin: str
    """The name of the file, or of the first file, for messages."""
    field: xr.DataArray


def stack(pieces: list[Piece], samples: Sequence[Hashable]) -> Piece:
    """Join the pieces of one variable along the dimensions of its samples."""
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
    """Return the pieces with a new dimension, along which each is one member of an ensemble.

    A piece's label is its file's scalar coordinate of that name, if those are distinct. Otherwise
    it is the part of its path that tells it from other files of the same times.
    """
    starts = [_start_key(SampleAxis.of_time(piece.field)) for piece in pieces]
    labels: list = [
        piece.field.coords[dim].to_numpy()[()] if dim in piece.field.coords else None
        for piece in pieces
    ]
    if None in labels or len(set(zip(labels, starts, strict=True))) < len(pieces):
        labels = _labels_from_paths([piece.origin for piece in pieces], starts, dim)
    members = []
    for piece, label in zip(pieces, labels, strict=True):
        field = piece.field.drop_vars([dim], errors="ignore").expand_dims({dim: [label]})
        members.append(Piece(piece.origin, field))
    return members


def _start_key(axis: SampleAxis) -> str:
    """Return a key for the first time, the same in any calendar and wherever it is stamped."""
    if axis.time is None or not axis.dims:
        return ""
    if axis.is_doubtful or axis.dates is None:
        return str(axis.time.to_numpy()[:1])
    unit: Unit = "second"
    if DAY <= axis.step < np.inf:
        unit = "month" if axis.step >= MONTH else "day"
    return str(axis.dates.keys(unit)[:1])


def _labels_from_paths(paths: list[str], starts: list[str], dim: Hashable) -> list[str]:
    """Label each path by the words in which it differs from the files that start when it does."""
    if len(paths) > 1 and len(set(starts)) == len(paths):
        why = " needs members that cover the same times, and no two of these files start alike."
        raise ValueError(Message(Option("concat_dim", dim), why, " Trim them, or leave it out."))
    words = [re.findall(r"[^\W_]+", path) for path in paths]
    labels = []
    for own, start in zip(words, starts, strict=True):
        peers = [other for other, at in zip(words, starts, strict=True) if at == start]
        distinctive = []
        for i, word in enumerate(own):
            if any(i >= len(peer) or peer[i] != word for peer in peers):
                distinctive.append(word)
        labels.append("_".join(distinctive) or "only")
    return labels


def merge(pieces: list[Piece]) -> xr.Dataset:
    """Return different variables as one Dataset. Those that share a dimension must agree on it."""
    for i in range(1, len(pieces)):
        for earlier in pieces[:i]:
            pieces[i] = on_grid_of(earlier, pieces[i], along=None)
    # "minimal" drops the scalar coordinates that differ, such as the heights of wind and heat.
    fields = [piece.field.to_dataset() for piece in pieces]
    return xr.merge(fields, join="exact", compat="minimal", combine_attrs="override")


def _grouped_by_label(pieces: list[Piece], dim: Hashable) -> list[list[Piece]]:
    """Group the pieces that have the same labels along a dimension."""
    groups: dict[tuple, list[Piece]] = {}
    for piece in pieces:
        groups.setdefault(tuple(piece.field[dim].to_numpy()), []).append(piece)
    return list(groups.values())


def _concatenate(pieces: list[Piece], dim: Hashable) -> Piece:
    """Join pieces along one dimension, on the grid of the first, and in order if it is time."""
    first = pieces[0]
    pieces = [first, *(on_grid_of(first, piece, along=dim) for piece in pieces[1:])]
    if dim == cf.find_time(first.field):
        pieces = _with_common_periods(_in_time_order(pieces, dim))
    fields = _with_common_coordinates([piece.field for piece in pieces])
    joined = xr.concat(fields, dim, coords="minimal", compat="override", join="exact")
    return Piece(first.origin, joined)


def _check_same_quantity(first: Piece, other: Piece) -> None:
    """Refuse two pieces of a variable that differ in their dimensions, units or level."""
    where = f"{first.field.name!r} has"
    if set(first.field.dims) != set(other.field.dims):
        raise ValueError(
            f"{where} the dimensions {first.field.dims} in {first.origin} and {other.field.dims} "
            f"in {other.origin}. Give files of one grid."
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
    """Return ``other`` in the order and with the labels of ``first``.

    That applies to the dimensions that they share, except the one that they are joined ``along``.
    """
    dims = tuple(dim for dim in first.field.dims if dim != along and dim in other.field.dims)
    # Time is matched apart, as a place for each cell at each time would outweigh the data.
    time = cf.find_time(first.field)
    if time in dims and not _have_same_labels(first.field, other.field, (time,)):
        other = _with_labels_of(first, _at_times_of(first, other, time), (time,), along)
    dims = tuple(dim for dim in dims if dim != time)
    if _have_same_labels(first.field, other.field, dims):
        return other
    return _with_labels_of(first, other, dims, along)


def _have_same_labels(first: xr.DataArray, other: xr.DataArray, dims: tuple[Hashable, ...]) -> bool:
    """Return whether all that could tell two grids apart is identical, as it usually is."""
    own, given = Grid.of(first, dims), Grid.of(other, dims)
    if own.sizes != given.sizes or mappings.difference(own.mapping, given.mapping):
        return False
    own_labels, given_labels = _labels_of(own), _labels_of(given)
    if own_labels.keys() != given_labels.keys():
        return False
    return all(coord.identical(given_labels[name]) for name, coord in own_labels.items())


def _labels_of(grid: Grid) -> dict[Hashable, xr.Variable]:
    """Return the coordinates of a grid that are not scalars."""
    return {name: coord for name, coord in grid.coords.variables.items() if coord.dims}


def _with_labels_of(
    first: Piece, other: Piece, dims: tuple[Hashable, ...], along: Hashable
) -> Piece:
    """Return ``other`` in the order of ``first`` along ``dims``, and with its labels there."""
    sides = Sides(f"{other.field.name!r} in {other.origin}", first.origin)
    own = Grid.of(first.field, dims)
    places = shared_positions(own, Grid.of(other.field, dims), sides)
    field = other.field.isel(_reordering(places, dims, sides))
    labels = {name: coord.variable for name, coord in own.coords.coords.items() if coord.dims}
    shared = {
        name: coord
        for name, coord in labels.items()
        if name in field.coords and along not in field[name].dims
    }
    return Piece(other.origin, field.assign_coords(shared))


def _at_times_of(first: Piece, other: Piece, dim: Hashable) -> Piece:
    """Return ``other`` with the stamps and calendar of ``first``. Their periods must agree."""
    own, given = (Side(SampleAxis.of(piece.field, [dim]), dim) for piece in (first, other))
    if not (own.is_dated and given.is_dated):
        return other
    subject = f"{first.field.name!r} in {first.origin} and {other.field.name!r} in {other.origin}"
    places = places_in(own, given, subject)
    if not np.array_equal(np.sort(places), np.arange(given.size)):
        raise Sides(f"{other.field.name!r} in {other.origin}", first.origin).another_grid(
            f"its {dim!r} has {given.size} times from {given.span}, which are not the same "
            f"periods as the {own.size} from {own.span}"
        )
    labels = {name: c.variable for name, c in first.field.coords.items() if c.dims == (dim,)}
    field = taken(other.field, {dim: places})
    field = field.drop_vars([*labels, periods.START, periods.END], errors="ignore")
    return Piece(other.origin, field.assign_coords(labels))


def _with_common_periods(pieces: list[Piece]) -> list[Piece]:
    """Return the pieces all with bounds of time, if any needs its bounds to be read rightly."""
    bounded = [piece for piece in pieces if periods.START in piece.field.coords]
    if len(bounded) in (0, len(pieces)):
        return pieces
    kept = []
    for piece in pieces:
        axis = SampleAxis.of_time(piece.field)
        if axis.periods is None:
            raise ValueError(
                f"The stamps in {bounded[0].origin} do not name the periods that they stand for, "
                f"and {piece.origin} has no bounds to tell whether its own do. Give it bounds, as "
                "CDO's settbounds does."
            )
        kept.append(Piece(piece.origin, axis.recorded(piece.field, explicitly=True)))
    return kept


def _reordering(places: np.ndarray, dims: tuple[Hashable, ...], sides: Sides) -> dict:
    """Return the selection along each dimension that undoes a flipped or rolled grid.

    ``places`` has, for each cell of that grid, its flat index in the grid that is wanted.
    """
    if not dims:
        return {}
    selection = {}
    indices = np.unravel_index(places, places.shape)
    for axis, (dim, index) in enumerate(zip(dims, indices, strict=True)):
        # Each column is one line of cells along this axis. All lines must move in the same way.
        lines = np.moveaxis(index, axis, 0).reshape(index.shape[axis], -1)
        if (lines != lines[:, :1]).any():
            raise sides.another_grid("its cells are in another order")
        order = lines[:, 0]
        if (np.diff(order) != 1).any():
            selection[dim] = np.argsort(order)
    return selection


def _with_common_coordinates(fields: list[xr.DataArray]) -> list[xr.DataArray]:
    """Return the fields without coordinates that would be false for some of the joined samples."""
    names = {name for field in fields for name in field.coords}
    unshared = {name for name in names if any(name not in field.coords for field in fields)}
    for name in names - unshared:
        coordinates = [field[name].variable for field in fields]
        if not coordinates[0].ndim and not all(map(coordinates[0].equals, coordinates)):
            unshared.add(name)
    return [field.drop_vars(unshared, errors="ignore") for field in fields]


def _in_time_order(pieces: list[Piece], dim: Hashable) -> list[Piece]:
    """Return the pieces from the earliest on. A time that two of them hold is an error."""
    pieces = [piece for piece in pieces if piece.field.sizes[dim]] or pieces[:1]
    axes = [SampleAxis.of(piece.field, [dim]) for piece in pieces]
    _require_one_time_encoding(pieces, axes)
    if any(axis.time is None or not axis.size for axis in axes):
        return pieces
    time_keys = _time_keys(axes)
    overlap = _describe_overlap(pieces, axes, time_keys)
    if overlap is None:
        return [pieces[i] for i in np.argsort([times[0] for times in time_keys])]
    if axes[0].stamps is None and " since " not in _time_encoding(axes[0])[0]:
        return pieces  # some models count the steps of each file from 0
    ways = (
        ". If the files overlap, trim them, or those times would count twice. If they are "
        "members of an ensemble, join them with "
    )
    raise ValueError(Message(overlap, ways, Option("concat_dim", "member"), "."))


def _time_encoding(axis: SampleAxis) -> list[str]:
    """Return the units and calendar, or the calendar alone, which times on one axis must share."""
    if axis.time is None:
        return []
    if axis.time.dtype.kind in "iuf":
        return [str(axis.time.attrs.get(key, "")) for key in ("units", "calendar")]
    return [str(axis.calendar)]


def _require_one_time_encoding(pieces: list[Piece], axes: list[SampleAxis]) -> None:
    first = _time_encoding(axes[0])
    if not first:
        return
    for piece, axis in zip(pieces, axes, strict=True):
        own = _time_encoding(axis)
        if own != first:
            in_first = listing(term for term in first if term)
            in_own = listing(term for term in own if term)
            raise ValueError(
                f"{axes[0].time_name!r} is reckoned in {in_first} in {pieces[0].origin}, and in "
                f"{in_own} in {piece.origin}, so the files cannot be put in order. Give them the "
                "same units and calendar."
            )


def _time_keys(axes: list[SampleAxis]) -> list[np.ndarray]:
    """Return for each axis numbers that rise with time, and are equal for equal periods."""
    if all(axis.periods is not None for axis in axes):
        return [axis.periods.middles.days for axis in axes if axis.periods]
    return [axis.numbers for axis in axes]


def _describe_overlap(
    pieces: list[Piece], axes: list[SampleAxis], time_keys: list[np.ndarray]
) -> str | None:
    """Return a sentence on the first time that two pieces hold, or None if there is none."""
    holders: dict[float, Piece] = {}
    for piece, axis, times in zip(pieces, axes, time_keys, strict=True):
        for place, time in enumerate(times.tolist()):
            holder = holders.setdefault(time, piece)
            if holder is not piece:
                assert axis.time is not None
                stamp = axis.time.to_numpy()[place]
                return f"{holder.origin} and {piece.origin} both hold the time {stamp}"
    return None
