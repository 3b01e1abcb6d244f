"""Parquet files and folders as one Dask DataFrame."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from daskpca.cli.sources.formats import naming
from daskpca.errors import require
from daskpca.store.location import Location

_MOST_LISTED = 20


def open_tables(sources: Sequence[Location], columns: Sequence[str]) -> Any:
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


def _check_columns(source: Location, dtypes: pd.Series, chosen: list[str]) -> None:
    if lacking := [name for name in chosen if name not in dtypes]:
        raise ValueError(f"{source} has no column {_list(lacking)}. It has {_list(dtypes.index)}.")
    numeric = [name for name, dtype in dtypes.items() if pd.api.types.is_numeric_dtype(dtype)]
    if others := [name for name in chosen if name not in numeric]:
        raise ValueError(
            f"{source} holds something other than numbers in {_list(others)}. Choose columns "
            f"with --var, once for each. The numeric ones are: {_list(numeric) or 'none'}."
        )


def _list(names: Sequence[str]) -> str:
    listed = ", ".join(repr(name) for name in names[:_MOST_LISTED])
    return listed + (f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else "")
