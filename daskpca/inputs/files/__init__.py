"""From files to one lazy array, Dataset, table or AnnData. Next to no data is read."""

import functools
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import xarray as xr

from daskpca.credentials import StorageOptions, redacting
from daskpca.errors import Message, Option, require
from daskpca.inputs.files import bare, datasets, formats, groups, patterns, store_objects, vcf_zarr
from daskpca.inputs.files.concurrency import side_by_side
from daskpca.inputs.files.fields import open_fields
from daskpca.inputs.files.formats import Found
from daskpca.inputs.files.location import Location
from daskpca.inputs.files.rasters import open_rasters
from daskpca.inputs.files.selection import Selection
from daskpca.inputs.files.tables.anndata_files import open_cells
from daskpca.inputs.files.tables.column_choice import Columns
from daskpca.inputs.files.tables.delimited import open_delimited
from daskpca.inputs.files.tables.parquet import open_parquet
from daskpca.inputs.storage.decoding import OutOfRange
from daskpca.limits import require_within_limit

_TABLES = {"Parquet", "CSV", "AnnData"}


class Opening(NamedTuple):
    """What to take from files, and how. All but the last are the parameters of ``daskpca.open``."""

    variables: Sequence[Hashable] = ()
    """If none is chosen, the obvious ones."""
    sample_dims: Sequence[Hashable] = ()
    storage_options: StorageOptions = None
    valid_range: OutOfRange | None = None
    concat_dim: Hashable | None = None
    keep: Sequence[str] = ()
    csv_options: Mapping[str, Any] | None = None
    layer: str | None = None
    may_lack: bool = False
    """Whether to pass over variables that no source has, as for a model that fills gaps."""


def open_sources(
    given: Sequence[Any],
    how: Opening,
    allow_nameless: bool = False,
    selection: Selection = Selection(),  # noqa: B008
) -> Any:
    """The ``selection`` of the data in some paths, URLs, patterns or store objects.

    With ``allow_nameless``, a bare array stands in for whatever was chosen.
    """
    with _opening(given, how.storage_options):
        sources = _find(given, how.storage_options)
        kinds = {source.kind for source in sources}
        if "AnnData" not in kinds:
            _refuse(how, "layer", "Only AnnData has layers.")
        if _TABLES & kinds:
            _require_one_kind(kinds, min(_TABLES & kinds))
            return selection.applied_to(_open_table(sources, how))
        _refuse(how, "keep", "A grid keeps its coordinates anyway, and has no columns.")
        if "GeoTIFF" in kinds:
            _require_one_kind(kinds, "GeoTIFF")
            if not allow_nameless:
                _refuse(how, "variables", "A GeoTIFF has bands, which a selection chooses.")
            return open_rasters(sources, how.sample_dims, how.concat_dim, selection)
        if vcf_zarr.holds_dosages(sources, how.variables):
            _refuse(how, "concat_dim", "VCF Zarr is joined along its samples or its variants.")
            return vcf_zarr.open_dosages(sources, selection)
        roots = datasets.open_datasets(sources, how.variables)
        opened, names = groups.with_subgroups(sources, roots, how.variables)
        nameless = allow_nameless and all(bare.NAME in dataset for _, dataset in opened)
        if how.may_lack:
            names = [name for name in names if any(name in own for _, own in opened)] or names
        outside = how.valid_range or "refuse"
        return open_fields(
            opened, [] if nameless else names, how.sample_dims, outside, how.concat_dim, selection
        )


def holds_table(path: str, storage_options: StorageOptions) -> bool:
    """Whether a source's samples are the rows of a table."""
    with _opening([path], storage_options):
        return formats.contents(patterns.matches(path, storage_options)[0])[0].kind in _TABLES


def datasets_in(path: str, storage_options: StorageOptions) -> Iterator[xr.Dataset]:
    """One by one, the Zarr stores and NetCDF files of a path or pattern, with all they hold."""
    with _opening([path], storage_options):
        places = patterns.matches(path, storage_options)
    for place in places:
        with _opening([path], storage_options):
            gridded = [one for one in formats.contents(place) if one.kind in ("Zarr", "NetCDF")]
            opened = datasets.open_datasets(gridded, ())
        yield from opened


@contextmanager
def _opening(given: Sequence[Any], storage_options: StorageOptions) -> Iterator[None]:
    paths = [os.fspath(one) for one in given if isinstance(one, str | os.PathLike)]
    with redacting(" ".join(paths), storage_options), formats.any_zarr_grid():
        yield


def _find(given: Sequence[Any], storage_options: StorageOptions) -> list[Found]:
    """Each file or store that is given, in that order, with its format."""
    require_within_limit(len(given), "files")
    places: list[Any] = []
    for one in given:
        places += [one] if store_objects.is_store(one) else patterns.matches(one, storage_options)
    require_within_limit(len(places), "files")
    is_remote = any(not isinstance(place, Location) or place.url for place in places)
    each = side_by_side(functools.partial(_contents, places), range(len(places)), is_remote)
    sources = [found for own in each for found in own]
    require_within_limit(len(sources), "files")
    _check_distinct(sources)
    return sources


def _contents(places: list[Any], number: int) -> list[Found]:
    place = places[number]
    if isinstance(place, Location):
        return formats.contents(place)
    return [store_objects.contents(place, number + 1 if len(places) > 1 else None)]


def _require_one_kind(kinds: set[formats.Format], kind: str) -> None:
    others = kinds - {kind}
    if others:
        raise ValueError(f"{kind} cannot be combined with {min(others)}. Give one kind.")


def _open_table(sources: list[Found], how: Opening) -> Any:
    for name in ("sample_dims", "concat_dim"):
        _refuse(how, name, "The samples of a table are its rows.")
    columns = Columns.of(how.variables, how.keep)._replace(may_lack=how.may_lack)
    if sources[0].kind == "AnnData":
        return open_cells(sources, columns, how.layer)
    if sources[0].kind == "CSV":
        files = [source.location for source in sources]
        return open_delimited(files, columns, how.csv_options or {}).to_dask()
    require("pyarrow", "parquet")
    return open_parquet(sources, columns).to_dask()


def _refuse(how: Opening, name: str, why: str) -> None:
    if getattr(how, name):
        raise ValueError(Message(why, " Leave out ", Option(name), "."))


def _check_distinct(sources: list[Found]) -> None:
    seen = set()
    for source in sources:
        if source.place is None:
            assert source.node is not None
            key: Hashable = id(source.node.store), source.node.path
        else:
            key = source.place.url or source.place.root
        if key in seen:
            raise ValueError(f"{source} is given twice, and would count twice. Give it once.")
        seen.add(key)
