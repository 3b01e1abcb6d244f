"""Parquet files and folders as one Dask DataFrame."""

import glob
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import natural_sort_key

from daskpca.errors import Message, Option, require
from daskpca.inputs.files.formats import PARQUET_SUFFIXES, first_bytes, naming
from daskpca.inputs.files.location import Location
from daskpca.inputs.wording import listing

_TABLE_LOGS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}
_PARTITION_BYTES = 64 * 2**20


def open_tables(sources: Sequence[Location], columns: Sequence[Hashable]) -> Any:
    """The chosen columns, or all of them, with the rows of the sources in the order given."""
    require("pyarrow", "parquet")
    dd = require("dask.dataframe", "parquet")
    files = [file for source in sources for file in _files(source)]
    footers = list(map(_footer, files))
    empties = [footer.schema.to_arrow_schema().empty_table().to_pandas() for footer in footers]
    chosen = list(columns or dict.fromkeys(name for table in empties for name in table.columns))
    for file, table in zip(files, empties, strict=True):
        _check_columns(file, table.dtypes, chosen)
    parts = [
        (file, groups)
        for file, footer in zip(files, footers, strict=True)
        for groups in _partitions(footer)
    ]
    meta = pd.concat([table[chosen] for table in empties])
    return dd.from_map(_read, parts, args=[chosen], meta=meta, enforce_metadata=False)


def _files(source: Location) -> list[Location]:
    """Those that pyarrow reads: none whose name or folder starts with "_" or "."."""
    if source.is_file():
        return [source]
    _refuse_versioned(source)
    keys = [key for key in source.files() if not re.search(r"(^|/)[_.]", key)]
    files = [source / key for key in sorted(keys, key=natural_sort_key)]
    found = [f for f in files if f.root.endswith(PARQUET_SUFFIXES) or first_bytes(f) == b"PAR1"]
    if not found:
        raise ValueError(f"{source} has Parquet files only in hidden or temporary folders.")
    return found


def _refuse_versioned(source: Location) -> None:
    """Such a folder also holds the rows that were replaced or deleted. Only its log tells which."""
    table = re.sub(r"(/[^/]+=[^/]*)+$", "", source.root)  # above any partitions
    for kind, log in _TABLE_LOGS.items():
        if source.fs.glob(f"{glob.escape(table)}/{log}"):
            raise ValueError(
                f"{source} is a {kind} table, whose folder also holds earlier versions of its "
                f"rows. Read it with a {kind} library and fit in Python, or export plain Parquet."
            )


def _footer(file: Location) -> Any:
    with naming(file), file.fs.open(file.root) as opened:
        return require("pyarrow.parquet", "parquet").read_metadata(opened)


def _partitions(footer: Any) -> Iterator[list[int]]:
    """Runs of row groups. A file without rows has one run, which is empty."""
    sizes = [footer.row_group(i).total_byte_size for i in range(footer.num_row_groups)]
    partition_of = np.cumsum([0, *sizes]) // _PARTITION_BYTES
    runs = itertools.groupby(range(len(sizes)), partition_of.__getitem__)
    return (list(run) for _, run in runs) if sizes else iter([[]])


def _read(part: tuple[Location, list[int]], names: list) -> pd.DataFrame:
    file, groups = part
    with naming(file), file.fs.open(file.root) as opened:
        reader = require("pyarrow.parquet", "parquet").ParquetFile(opened)
        table = reader.read_row_groups(groups, list(map(str, names)), use_pandas_metadata=True)
    return table.to_pandas()[names]


def _check_columns(source: Location, dtypes: pd.Series, chosen: list[Hashable]) -> None:
    if lacking := [name for name in chosen if name not in dtypes]:
        raise ValueError(
            f"{source} has no column {listing(lacking)}. It has {listing(dtypes.index)}."
        )
    numeric = [name for name, dtype in dtypes.items() if pd.api.types.is_numeric_dtype(dtype)]
    if others := [name for name in chosen if name not in numeric]:
        found = f"{source} holds something other than numbers in {listing(others)}. Choose columns "
        advice = f". The numeric ones are: {listing(numeric)}."
        raise ValueError(Message(found, "with ", Option("variables"), advice))
