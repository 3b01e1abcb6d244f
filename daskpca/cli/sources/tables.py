"""Parquet files and folders as one Dask DataFrame."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from daskpca.cli.sources.formats import naming
from daskpca.errors import require
from daskpca.labels.wording import listing
from daskpca.store.location import Location


def open_tables(sources: Sequence[Location], columns: Sequence[Hashable]) -> Any:
    """The chosen columns, or all of them, with the rows of the sources in the order given."""
    require("pyarrow", "parquet")
    dd = require("dask.dataframe", "parquet")
    tables = []
    for source in sources:
        with naming(source):
            tables.append(
                dd.read_parquet(source.url or source.root, storage_options=source.options)
            )
    every_column = dict.fromkeys(name for table in tables for name in table.columns)
    chosen = list(columns or every_column)
    for source, table in zip(sources, tables, strict=True):
        _check_columns(source, table.dtypes, chosen)
    return dd.concat([table[chosen] for table in tables], ignore_unknown_divisions=True)


def _check_columns(source: Location, dtypes: pd.Series, chosen: list[Hashable]) -> None:
    if lacking := [name for name in chosen if name not in dtypes]:
        raise ValueError(
            f"{source} has no column {listing(lacking)}. It has {listing(dtypes.index)}."
        )
    numeric = [name for name, dtype in dtypes.items() if pd.api.types.is_numeric_dtype(dtype)]
    if others := [name for name in chosen if name not in numeric]:
        raise ValueError(
            f"{source} holds something other than numbers in {listing(others)}. Choose columns "
            f"with --var, once for each. The numeric ones are: {listing(numeric)}."
        )
