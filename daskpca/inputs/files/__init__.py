"""From files to one lazy array, Dataset, table or AnnData. Next to no data is read."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import xarray as xr

from daskpca.credentials import StorageOptions, redacting
from daskpca.errors import Message, Option, require
from daskpca.inputs.files import bare, datasets, formats, groups
from daskpca.inputs.files.fields import open_fields
from daskpca.inputs.files.location import Location, locate
from daskpca.inputs.files.selection import Selection
from daskpca.inputs.files.tables.cells import open_cells
from daskpca.inputs.files.tables.column_choice import Columns
from daskpca.inputs.files.tables.delimited import open_delimited
from daskpca.inputs.files.tables.parquet import open_parquet
from daskpca.inputs.storage.decoding import OutOfRange
from daskpca.inputs.time.dates import holds_dates
from daskpca.limits import require_within_limit

_TABLES = {"Parquet", "CSV", "AnnData"}


class Opening(NamedTuple):
    """What to take from files, and how. Each field is the parameter of ``daskpca.open``."""

    variables: Sequence[Hashable] = ()
    """If none is chosen, the obvious ones."""
    sample_dims: Sequence[Hashable] = ()
    storage_options: StorageOptions = None
    valid_range: OutOfRange | None = None
    concat_dim: Hashable | None = None
    keep: Sequence[str] = ()
    csv_options: Mapping[str, Any] | None = None
    layer: str | None = None


def open_sources(
    paths: Sequence[str],
    how: Opening,
    allow_nameless: bool = False,
    selection: Selection = Selection(),  # noqa: B008
) -> Any:
    """The ``selection`` of the files' data.

    With ``allow_nameless``, a bare array stands in for whatever was chosen.
    """
    with redacting(" ".join(paths), how.storage_options):
        require_within_limit(len(paths), "files")
        sources = [
            one for path in paths for one in formats.contents(locate(path, how.storage_options))
        ]
        require_within_limit(len(sources), "files")
        _check_distinct(sources)
        kinds = list(map(formats.identify, sources))
        if "AnnData" not in kinds:
            _refuse(how, "layer", "Only AnnData has layers.")
        if _TABLES.intersection(kinds):
            _require_one_kind_of_table(kinds)
            return selection.applied_to(_open_table(sources, kinds[0], how))
        _refuse(how, "keep", "A grid keeps its coordinates anyway, and has no columns.")
        opened, names = groups.with_subgroups(
            sources, kinds, _open_datasets(sources, kinds), how.variables
        )
        nameless = allow_nameless and all(bare.NAME in dataset for _, dataset in opened)
        outside = how.valid_range or "refuse"
        data = open_fields(
            opened, [] if nameless else names, how.sample_dims, outside, how.concat_dim, selection
        )
        return selection.applied_to(data, how.sample_dims)


def holds_table(path: str, storage_options: StorageOptions) -> bool:
    """Whether a source's samples are the rows of a table."""
    with redacting(path, storage_options):
        return formats.identify(formats.contents(locate(path, storage_options))[0]) in _TABLES


def _require_one_kind_of_table(kinds: list[formats.Format]) -> None:
    table = min(_TABLES.intersection(kinds))
    others = set(kinds) - {table}
    if others:
        raise ValueError(f"{table} cannot be combined with {min(others)}. Give one kind.")


def _open_table(sources: list[Location], kind: formats.Format, how: Opening) -> Any:
    for name in ("sample_dims", "concat_dim"):
        _refuse(how, name, "The samples of a table are its rows.")
    columns = Columns.of(how.variables, how.keep)
    if kind == "AnnData":
        return open_cells(sources, columns, how.layer)
    if kind == "CSV":
        return open_delimited(sources, columns, how.csv_options or {}).to_dask()
    require("pyarrow", "parquet")
    return open_parquet(sources, columns).to_dask()


def _refuse(how: Opening, name: str, why: str) -> None:
    if getattr(how, name):
        raise ValueError(Message(why, " Leave out ", Option(name), "."))


def _open_datasets(sources: list[Location], kinds: list[formats.Format]) -> list[xr.Dataset]:
    """The sources, with dates of one type: xarray gives NumPy's up to 2262, and then cftime's."""
    opened = list(map(datasets.open_dataset, sources, kinds))
    coords = [coord for dataset in opened for coord in dataset.coords.variables.values()]
    types = {
        coord.dtype.kind for coord in coords if coord.dtype.kind in "MO" and holds_dates(coord)
    }
    if len(types) < 2:
        return opened
    return list(map(partial(datasets.open_dataset, cftime=True), sources, kinds))


def _check_distinct(sources: list[Location]) -> None:
    seen = set()
    for source in sources:
        key = source.url or source.root
        if key in seen:
            raise ValueError(f"{source} is given twice, and would count twice. Give it once.")
        seen.add(key)
