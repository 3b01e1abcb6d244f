"""Choose the variables of gridded sources."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import xarray as xr

from daskpca.cli.sources import bare
from daskpca.cli.sources.chunks import chunked
from daskpca.cli.sources.combine import Piece, merge, stack
from daskpca.labels import cf
from daskpca.labels.wording import listing
from daskpca.store.location import Location

Opened = Sequence[tuple[Location, xr.Dataset]]


def open_fields(
    opened: Opened, variables: Sequence[Hashable], sample_dims: Sequence[Hashable]
) -> Any:
    """One variable as a DataArray, several as a Dataset, a nameless matrix as a Dask array."""
    names = _known(opened, variables) if variables else [_obvious(opened, sample_dims)]
    pieces: dict[Hashable, list[Piece]] = defaultdict(list)
    for source, dataset in opened:
        held = [name for name in names if name in dataset.data_vars]
        if not held:
            warnings.warn(f"{source} is left out: it has none of {listing(names)}.", stacklevel=1)
        for name in held:
            pieces[name].append(_piece(source, _with_grid(dataset, name), sample_dims))
    fields = [stack(pieces[name], _samples(pieces[name][0].field, sample_dims)) for name in names]
    if len(fields) > 1:
        return merge(fields)
    field = fields[0].field
    if field.name != bare.NAME:
        return field
    return (
        field.data if field.dims == bare.default_dims(2) and not sample_dims else field.rename(None)
    )


def _known(opened: Opened, variables: Sequence[Hashable]) -> list[Hashable]:
    present = list(dict.fromkeys(name for _, dataset in opened for name in dataset.data_vars))
    if present == [bare.NAME]:
        raise ValueError("The input is one array, with no variables to choose. Leave out --var.")
    if lacking := [name for name in variables if name not in present]:
        raise ValueError(
            f"The input has no variable {listing(lacking)}. It has {listing(present)}."
        )
    return list(variables)


def _obvious(opened: Opened, sample_dims: Sequence[Hashable]) -> Hashable:
    names = list(
        dict.fromkeys(n for _, dataset in opened for n in _candidates(dataset, sample_dims))
    )
    if not names:
        raise ValueError("The input holds no variable besides coordinates and their bounds.")
    if len(names) > 1:
        raise ValueError(
            f"The input has several variables: {listing(names)}. Choose with --var, once for each."
        )
    return names[0]


def _candidates(dataset: xr.Dataset, sample_dims: Sequence[Hashable]) -> list[Hashable]:
    """The data variables, without masks, cell areas and the like if there is anything else."""
    names = cf.data_variables(dataset)
    samples = set(sample_dims) or {cf.find_time(dataset)} - {None}
    fittable = [n for n in names if dataset[n].ndim > 1 and samples < set(dataset[n].dims)]
    return list(fittable or names)


def _with_grid(dataset: xr.Dataset, name: Hashable) -> xr.DataArray:
    """The variable, with latitude and longitude as coordinates even if the file calls them data."""
    return dataset.set_coords(set(cf.grid_variables(dataset)) - {name})[name]


def _piece(source: Location, field: xr.DataArray, sample_dims: Sequence[Hashable]) -> Piece:
    # A file of one time step, or of one member, often holds that label as a scalar.
    wanted = sample_dims or (["time"] if cf.find_time(field) is None else [])
    scalars = [name for name in wanted if name in field.coords and not field[name].ndim]
    lazy = chunked(field, _samples(field, sample_dims), str(source))
    return Piece(str(source), lazy.expand_dims(scalars))


def _samples(field: xr.DataArray, sample_dims: Sequence[Hashable]) -> list[Hashable]:
    """The dimensions along which to cut chunks and join files. The fit checks the names itself."""
    time = cf.find_time(field)
    default = list(field.dims[:1]) if time is None else [time]
    return [dim for dim in field.dims if dim in sample_dims] or default
