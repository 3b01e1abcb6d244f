"""From files to one lazy array, Dataset or table. No data is read."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs.decoding import OutOfRange
from daskpca.inputs.files import bare, formats
from daskpca.inputs.files.combine import holds_dates
from daskpca.inputs.files.credentials import StorageOptions, redacting
from daskpca.inputs.files.fields import open_fields
from daskpca.inputs.files.location import Location, place
from daskpca.inputs.files.tables import open_tables


def open_sources(
    paths: Sequence[str],
    variables: Sequence[Hashable],
    sample_dims: Sequence[Hashable],
    storage_options: StorageOptions,
    *,
    outside: OutOfRange = "refuse",
    concat_dim: Hashable | None = None,
    allow_nameless: bool = False,
) -> Any:
    """The chosen variables or columns of all the sources; if none is chosen, the obvious ones.

    With ``allow_nameless``, a bare array stands in for whatever was chosen.
    """
    with redacting(" ".join(paths), storage_options):
        sources = [place(path, storage_options) for path in paths]
        _check_distinct(sources)
        kinds = [formats.identify(source) for source in sources]
        if "Parquet" not in kinds:
            opened = list(zip(sources, _open_datasets(sources, kinds), strict=True))
            nameless = allow_nameless and all(bare.NAME in dataset for _, dataset in opened)
            return open_fields(
                opened, [] if nameless else variables, sample_dims, outside, concat_dim
            )
        if others := set(kinds) - {"Parquet"}:
            raise ValueError(f"Parquet cannot be combined with {min(others)}. Give one kind.")
        if sample_dims or concat_dim:
            rows = "The samples of a table are its rows. Leave out "
            raise ValueError(
                Message(rows, Option("sample_dims" if sample_dims else "concat_dim"), ".")
            )
        return open_tables(sources, variables)


def _open_datasets(sources: list[Location], kinds: list[formats.Format]) -> list[xr.Dataset]:
    """With one type of dates: xarray gives NumPy's up to the year 2262, and cftime's after it."""
    datasets = list(map(formats.open_dataset, sources, kinds))
    types = {c.dtype.kind for one in datasets for c in one.coords.values() if holds_dates(c)}
    return (
        datasets
        if len(types) < 2
        else list(map(partial(formats.open_dataset, cftime=True), sources, kinds))
    )


def _check_distinct(sources: list[Location]) -> None:
    seen = set()
    for source in sources:
        if (key := source.url or source.root) in seen:
            raise ValueError(f"{source} is given twice, and would count twice. Give it once.")
        seen.add(key)
