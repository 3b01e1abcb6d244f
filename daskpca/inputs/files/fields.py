"""Chooses the variables of gridded sources, and joins each of them across the files."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs import cf
from daskpca.inputs.coords import taken
from daskpca.inputs.files import bare
from daskpca.inputs.files.concatenation import Piece, as_members, merge, on_grid_of, stack
from daskpca.inputs.files.formats import Found
from daskpca.inputs.files.selection import Selection
from daskpca.inputs.grids import areas, regions
from daskpca.inputs.grids.grid import Grid
from daskpca.inputs.phrases import listing
from daskpca.inputs.storage import stored_arrays
from daskpca.inputs.storage.decoding import OutOfRange
from daskpca.inputs.time import periods
from daskpca.inputs.time.axis import SampleAxis
from daskpca.inputs.time.dates import read_dates

Opened = Sequence[tuple[Found, xr.Dataset]]
"""Each source with its open Dataset. A file of several groups occurs once for each."""


def open_fields(
    opened: Opened,
    variables: Sequence[Hashable],
    sample_dims: Sequence[Hashable],
    outside: OutOfRange,
    concat_dim: Hashable | None,
    selection: Selection,
) -> Any:
    """Return one variable as a DataArray, several as a Dataset, or a bare matrix as a Dask array.

    The files need to fit together only within the ``selection``. Up to the last step the values are
    ``SourceArray``s, so that joining and selecting cost nothing for what is left out.
    """
    if variables:
        names = _checked_names(opened, variables)
    else:
        names = [_only_variable(opened, sample_dims)]
    pieces: dict[Hashable, list[Piece]] = defaultdict(list)
    for source, dataset in opened:
        for name in names:
            if name not in dataset.data_vars:
                continue
            field = _with_member(cf.with_grid(dataset, names)[name], dataset, concat_dim)
            pieces[name].append(_piece(source, field, dataset, sample_dims, outside))
    pieces = {name: _with_doubtful_stamps_marked(pieces[name]) for name in names}
    pieces = _within_selection(pieces, selection, sample_dims)
    fields = [_joined(pieces[name], sample_dims, concat_dim) for name in names]
    used = {str(source) for source, dataset in opened if dataset.data_vars.keys() & names}
    for source, dataset in opened:
        if str(source) not in used:
            _check_adds_no_times(source, dataset, fields[0].field, selection)
    fields = [_with_areas(piece, opened) for piece in fields]
    data = cf.all_features(merge(fields)) if len(fields) > 1 else fields[0].field
    if isinstance(data, xr.Dataset):
        data = selection.applied_to(data, sample_dims)
        lazy = {name: _on_dask(data[name], sample_dims, concat_dim).variable for name in data}
        return data.assign(lazy)
    if data.name == bare.NAME and data.dims == bare.default_dims(2) and not sample_dims:
        return selection.applied_to(_on_dask(data, sample_dims, concat_dim).data)
    data = _on_dask(selection.applied_to(data, sample_dims), sample_dims, concat_dim)
    return data.rename(None) if data.name == bare.NAME else data


def _on_dask(
    field: xr.DataArray, sample_dims: Sequence[Hashable], concat_dim: Hashable | None
) -> xr.DataArray:
    """Return the field with its values as a Dask array, chunked along its samples."""
    return stored_arrays.on_dask(field, [*_sample_dims_of(field, sample_dims), concat_dim])


def _with_doubtful_stamps_marked(pieces: list[Piece]) -> list[Piece]:
    """Mark the times of pieces whose stamps may be the ends of their periods, not the starts.

    Files may name bounds that they lack. Then only the whole series hints at what the stamps mean.
    """
    if not any(map(cf.bounds_name, pieces[0].field.coords.values())):
        return pieces
    axes = [SampleAxis.of_time(piece.field) for piece in pieces]
    lacking = [axis for axis in axes if axis.time is not None and cf.bounds_name(axis.time)]
    stamps = [axis.stamps for axis in lacking if axis.periods is None and axis.stamps]
    if not stamps or len({dates.calendar for dates in stamps}) > 1:
        return pieces
    whole = read_dates(np.unique(np.concatenate([dates.index for dates in stamps])), {})
    if not (whole and periods.begins_like_ends(whole)) or cf.is_instantaneous(pieces[0].field):
        return pieces
    marked = []
    for piece, axis in zip(pieces, axes, strict=True):
        if axis.periods is None:
            piece = Piece(piece.origin, periods.in_doubt(piece.field, axis.time_name))
        marked.append(piece)
    return marked


def _within_selection(
    pieces: dict[Hashable, list[Piece]], selection: Selection, sample_dims: Sequence[Hashable]
) -> dict[Hashable, list[Piece]]:
    """Apply the selection to each piece, along time and wherever the pieces differ in size."""
    fields = [piece.field for own in pieces.values() for piece in own]
    if selection.is_everything or len(fields) == 1:
        return pieces
    sizes = {pair for field in fields for pair in field.sizes.items()}
    counts = Counter(dim for dim, _ in sizes)
    dims = {dim for dim, count in counts.items() if count > 1} | {cf.find_time(fields[0])}

    def within(piece: Piece) -> Piece:
        own = dims.intersection(piece.field.dims)
        places = {dim: selection.places_along(piece.field, dim, sample_dims) for dim in own}
        return Piece(piece.origin, taken(piece.field, places))

    selected = {}
    for name, own in pieces.items():
        nonempty = [piece for piece in map(within, own) if piece.field.size]
        # If nothing is left, the selection refuses the joined variable later, with its message.
        selected[name] = nonempty or own
    return selected


def _joined(pieces: list[Piece], sample_dims: Sequence[Hashable], along: Hashable | None) -> Piece:
    """Join the pieces of one variable along its samples, and ``along`` that dimension if given."""
    first = pieces[0].field
    samples = _sample_dims_of(first, sample_dims)
    if along is None:
        return stack(pieces, samples)
    if along not in first.dims:
        pieces = as_members(pieces, along)
        if along == "time":  # the new dimension is then the only one of samples
            samples = []
    return stack(pieces, [along, *(dim for dim in samples if dim != along)])


def _with_areas(piece: Piece, opened: Opened) -> Piece:
    """Return the piece with the cell areas that it names, from any of the files, as a coordinate.

    Unlike a variable beside it, a coordinate survives all arithmetic.
    """
    field = piece.field
    dataset = next(own for _, own in opened if field.name in own)
    name = areas.measure_name(dataset[field.name].attrs)
    with_areas = [(source, other) for source, other in opened if name in other.variables]
    if with_areas:
        source, other = with_areas[0]
        stated = areas.steady(cf.with_grid(other)[name])
        if set(stated.dims) <= set(field.dims):
            stated = regions.cropped(stated, Grid.of(field, stated.dims))
            stated = stored_arrays.loaded(stated, "ignore")
            aligned = on_grid_of(piece, Piece(str(source), stated), along=None).field
            field = field.assign_coords({name: (aligned.dims, aligned.to_numpy(), stated.attrs)})
    return Piece(piece.origin, areas.with_bounds_of(field, dataset))


def _with_member(field: xr.DataArray, dataset: xr.Dataset, dim: Hashable | None) -> xr.DataArray:
    """Label the field along ``dim`` with the member that a CMIP file names in an attribute."""
    label = dataset.attrs.get("variant_label")
    is_lacking = dim is not None and dim not in (*field.dims, *field.coords)
    return field.assign_coords({dim: label}) if is_lacking and isinstance(label, str) else field


def _check_adds_no_times(
    source: Found, dataset: xr.Dataset, field: xr.DataArray, selection: Selection
) -> None:
    """Refuse a file that lacks the variable and has other times, which would leave a hole.

    A file of other variables at the same times may be left out.
    """
    time = cf.find_time(field)
    if time not in dataset.coords:
        return
    times = np.ravel(dataset[time])
    if time in dataset.dims:
        times = times[selection.places_along(dataset, time)]
    if set(times) - set(np.ravel(field[time])):
        raise ValueError(
            f"{source} has times that the other files lack, and no variable {field.name!r}. It "
            f"has {listing(dataset.data_vars)}. Rename the variable there, or leave that file out."
        )


def _checked_names(opened: Opened, variables: Sequence[Hashable]) -> list[Hashable]:
    """Return the variables that the user has named, and refuse one that no file has."""
    present = list(dict.fromkeys(name for _, dataset in opened for name in dataset.data_vars))
    if present == [bare.NAME]:
        one = "The input is one array, with no variables to choose. Leave out "
        raise ValueError(Message(one, Option("variables"), "."))
    if lacking := [name for name in variables if name not in present]:
        raise ValueError(
            f"The input has no variable {listing(lacking)}. It has {listing(present)}."
        )
    return list(variables)


def _only_variable(opened: Opened, sample_dims: Sequence[Hashable]) -> Hashable:
    """Return the one variable that can be meant when none is named, or refuse to guess."""
    candidates: list[Hashable] = []
    cell_areas: set[Hashable] = set()
    for _, dataset in opened:
        candidates += _candidates(dataset, sample_dims)
        cell_areas.update(areas.measure_name(variable.attrs) for variable in dataset.values())
    names = [name for name in dict.fromkeys(candidates) if name not in cell_areas]
    if not names:
        raise ValueError("The input holds no variable besides coordinates and their bounds.")
    if len(names) > 1:
        several = f"The input has several variables: {listing(names)}. Choose with "
        raise ValueError(
            Message(several, Option("variables"), ", as in ", Option("variables", names[:2]), ".")
        )
    return names[0]


def _candidates(dataset: xr.Dataset, sample_dims: Sequence[Hashable]) -> list[Hashable]:
    """Return the data variables, without masks, cell areas and the like if there are others."""
    names = cf.features(cf.with_grid(dataset))
    samples = set(sample_dims) or {cf.find_time(dataset)} - {None}
    fittable = [n for n in names if dataset[n].ndim > 1 and samples < set(dataset[n].dims)]
    return list(fittable or names)


def _piece(
    source: Found,
    field: xr.DataArray,
    dataset: xr.Dataset,
    sample_dims: Sequence[Hashable],
    outside: OutOfRange,
) -> Piece:
    """Return one file's part of a variable: lazy, and with what the file says of its periods."""
    # A file of one time step, or of one member, often holds that label as a scalar.
    wanted = sample_dims
    if not wanted and cf.find_time(field) is None:
        wanted = ["time"]
    scalars = [name for name in wanted if name in field.coords and not field[name].ndim]
    lazy = stored_arrays.symbolic(field, outside, str(source))
    lazy = lazy.expand_dims(scalars)
    axis = SampleAxis.of_time(lazy)
    if axis.time_name in lazy.coords and periods.are_mentioned(lazy[axis.time_name], dataset):
        # Noting that nothing is known keeps the search for bounds to this dataset.
        lazy = periods.recorded(lazy, axis.time_name, periods.Finding())
        lazy = SampleAxis.of_time(lazy, dataset).recorded(lazy)
    return Piece(str(source), lazy)


def _sample_dims_of(field: xr.DataArray, sample_dims: Sequence[Hashable]) -> list[Hashable]:
    """Return the dimensions along which to chunk the field and join its files.

    A name that the field lacks is passed over here, since the fit checks the names itself.
    """
    time = cf.find_time(field)
    default = list(field.dims[:1]) if time is None else [time]
    return [dim for dim in field.dims if dim in sample_dims] or default
