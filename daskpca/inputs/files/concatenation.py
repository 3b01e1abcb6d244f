"""Join the pieces that several files hold. What does not match is an error, never padded."""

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
    starts = [_start(SampleAxis.of_time(piece.field)) for piece in pieces]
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


def _start(axis: SampleAxis) -> str:
    """A label of the first time, which is the same in any calendar and wherever it is stamped."""
    if axis.time is None or not axis.dims:
        return ""
    if axis.is_doubtful or axis.dates is None:
        return str(axis.time.to_numpy()[:1])
    unit: Unit = "second"
    if DAY <= axis.step < np.inf:
        unit = "month" if axis.step >= MONTH else "day"
    return str(axis.dates.keys(unit)[:1])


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
        pieces = _with_common_periods(_in_time_order(pieces, dim))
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
    # Time is matched apart, as a place for each cell at each time would outweigh the data.
    time = cf.find_time(first.field)
    if time in dims and not _have_same_labels(first.field, other.field, (time,)):
        other = _matched(first, _at_times_of(first, other, time), (time,), along)
    dims = tuple(dim for dim in dims if dim != time)
    if _have_same_labels(first.field, other.field, dims):
        return other
    return _matched(first, other, dims, along)


def _have_same_labels(first: xr.DataArray, other: xr.DataArray, dims: tuple[Hashable, ...]) -> bool:
    """Whether all that could tell their grids apart is identical, as it usually is."""
    own, given = Grid.of(first, dims), Grid.of(other, dims)
    if own.sizes != given.sizes or mappings.difference(own.mapping, given.mapping):
        return False
    labels = [
        {name: coord for name, coord in grid.coords.variables.items() if coord.dims}
        for grid in (own, given)
    ]
    return labels[0].keys() == labels[1].keys() and all(
        coord.identical(labels[1][name]) for name, coord in labels[0].items()
    )


def _matched(first: Piece, other: Piece, dims: tuple[Hashable, ...], along: Hashable) -> Piece:
    who = Sides(f"{other.field.name!r} in {other.origin}", first.origin)
    own = Grid.of(first.field, dims)
    places = shared_positions(own, Grid.of(other.field, dims), who)
    field = other.field.isel(_reordering(places, dims, who))
    labels = {name: coord.variable for name, coord in own.coords.coords.items() if coord.dims}
    same = {n: v for n, v in labels.items() if n in field.coords and along not in field[n].dims}
    return Piece(other.origin, field.assign_coords(same))


def _at_times_of(first: Piece, other: Piece, dim: Hashable) -> Piece:
    """``other`` with the stamps and the calendar of ``first``, which must have the same periods."""
    own, given = (Side(SampleAxis.of(piece.field, [dim]), dim) for piece in (first, other))
    if not (own.is_dated and given.is_dated):
        return other
    who = f"{first.field.name!r} in {first.origin} and {other.field.name!r} in {other.origin}"
    places = places_in(own, given, who)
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
    """If any piece needs its bounds to be read rightly, all of them keep theirs."""
    bounded = [piece for piece in pieces if periods.START in piece.field.coords]
    if len(bounded) in (0, len(pieces)):
        return pieces
    kept = []
    for piece in pieces:
        if (axis := SampleAxis.of_time(piece.field)).periods is None:
            raise ValueError(
                f"The stamps in {bounded[0].origin} do not name the periods that they stand for, "
                f"and {piece.origin} has no bounds to tell whether its own do. Give it bounds, as "
                "CDO's settbounds does."
            )
        kept.append(Piece(piece.origin, axis.recorded(piece.field, explicitly=True)))
    return kept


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


def _in_time_order(pieces: list[Piece], dim: Hashable) -> list[Piece]:
    """The pieces from the earliest on. A time that two of them hold is an error."""
    pieces = [piece for piece in pieces if piece.field.sizes[dim]] or pieces[:1]
    axes = [SampleAxis.of(piece.field, [dim]) for piece in pieces]
    _require_one_reckoning(pieces, axes)
    if any(axis.time is None or not axis.size for axis in axes):
        return pieces
    readings = _readings(axes)
    if not (overlap := _overlap(pieces, axes, readings)):
        return [pieces[i] for i in np.argsort([times[0] for times in readings])]
    if axes[0].stamps is None and " since " not in _reckoning(axes[0])[0]:
        return pieces  # some models count the steps of each file from 0
    ways = (
        ". If the files overlap, trim them, or those times would count twice. If they are "
        "members of an ensemble, join them with "
    )
    raise ValueError(Message(overlap, ways, Option("concat_dim", "member"), "."))


def _reckoning(axis: SampleAxis) -> list[str]:
    """What times must share to be put on one axis."""
    if axis.time is None:
        return []
    if axis.time.dtype.kind in "iuf":
        return [str(axis.time.attrs.get(key, "")) for key in ("units", "calendar")]
    return [str(axis.calendar)]


def _require_one_reckoning(pieces: list[Piece], axes: list[SampleAxis]) -> None:
    first = _reckoning(axes[0])
    for piece, axis in zip(pieces, axes, strict=True):
        if first and (own := _reckoning(axis)) != first:
            raise ValueError(
                f"{axes[0].time_name!r} is reckoned in {listing(filter(None, first))} in "
                f"{pieces[0].origin}, and in {listing(filter(None, own))} in {piece.origin}, so "
                "the files cannot be put in order. Give them the same units and calendar."
            )


def _readings(axes: list[SampleAxis]) -> list[np.ndarray]:
    """For each piece, numbers that rise with time, and are equal where periods are."""
    if all(axis.periods is not None for axis in axes):
        return [axis.periods.middles.days for axis in axes if axis.periods]
    return [axis.numbers for axis in axes]


def _overlap(pieces: list[Piece], axes: list[SampleAxis], readings: list[np.ndarray]) -> str | None:
    holders: dict[float, Piece] = {}
    for piece, axis, times in zip(pieces, axes, readings, strict=True):
        for place, time in enumerate(times.tolist()):
            if (holder := holders.setdefault(time, piece)) is not piece:
                assert axis.time is not None
                stamp = axis.time.to_numpy()[place]
                return f"{holder.origin} and {piece.origin} both hold the time {stamp}"
    return None
