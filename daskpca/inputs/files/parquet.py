"""Parquet files and folders as one lazy table, read by row group and batch by batch."""

import functools
import glob
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
from dask.utils import natural_sort_key

from daskpca.errors import require
from daskpca.inputs.files.formats import PARQUET_SUFFIXES, first_bytes, naming
from daskpca.inputs.files.location import Location
from daskpca.inputs.files.tables import Columns
from daskpca.inputs.tables import arrow, vectors
from daskpca.inputs.tables.batches import Batches, batch_rows
from daskpca.limits import require_within_limit

_TABLE_LOGS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}
_PART_BYTES = 64 * 2**20
_BUFFER_BYTES = 2**20


def open_parquet(sources: Sequence[Location], columns: Columns) -> Batches:
    """With the rows of the sources in the order given."""
    files = [file for source in sources for file in _files(source)]
    require_within_limit(len(files), "files")
    footers = list(map(_footer, files))
    schemas = [footer.schema.to_arrow_schema() for footer in footers]
    tables = [
        _with_partitions(s.empty_table(), f, columns) for s, f in zip(schemas, files, strict=True)
    ]
    empties = list(map(arrow.to_pandas, tables))
    columns = columns.beside_index(empties[0].index.names).chosen_from(files, empties)
    parts, lengths, total = [], [], 0
    for file, footer, schema in zip(files, footers, schemas, strict=True):
        # Rows without labels are counted through all the files.
        top = total if _counter(schema, 0) == (0, 1, None) else 0
        rows = batch_rows(_values_per_row(footer))
        for groups in _runs(footer):
            parts.append(
                functools.partial(_read, file, groups, columns, rows, _counter(schema, top))
            )
            lengths.append(sum(footer.row_group(i).num_rows for i in groups))
            top += lengths[-1]
        total += footer.num_rows
    example = pd.concat(list(map(columns.taken, dict(zip(schemas, tables, strict=True)).values())))
    if 0 in vectors.widths_of(example, {}).values():
        example = next((batch[:100] for part in parts for batch in part() if len(batch)), example)
    return Batches(parts, lengths, example)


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


def _with_partitions(table: Any, file: Location, columns: Columns) -> Any:
    """With the kept columns that only its folders' names hold, as in lang=en/, as text."""
    for name, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", file.root):
        if name in columns.keep and name not in table.schema.names:
            table = table.append_column(name, arrow.library().repeat(unquote(value), len(table)))
    return table


def _footer(file: Location) -> Any:
    with naming(file), file.fs.open(file.root) as opened:
        return require("pyarrow.parquet", "parquet").read_metadata(opened)


def _values_per_row(footer: Any) -> float:
    if not footer.num_rows:
        return 0
    group = footer.row_group(0)
    return sum(group.column(i).num_values for i in range(group.num_columns)) / max(
        group.num_rows, 1
    )


def _runs(footer: Any) -> Iterator[list[int]]:
    """Of row groups. A file without rows has one run, which is empty."""
    sizes = [footer.row_group(i).total_byte_size for i in range(footer.num_row_groups)]
    part_of = np.cumsum([0, *sizes]) // _PART_BYTES
    runs = itertools.groupby(range(len(sizes)), part_of.__getitem__)
    return (list(run) for _, run in runs) if sizes else iter([[]])


def _counter(schema: Any, top: int) -> tuple:
    """The first number, the step and the name of the index that counts a file's rows from here."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    own: dict = next(
        (i for i in indexes if isinstance(i, dict)), {"start": 0, "step": 1, "name": None}
    )
    return own["start"] + top * own["step"], own["step"], own["name"]


def _read(
    file: Location, groups: list[int], columns: Columns, rows: int, counter: tuple
) -> Iterator[pd.DataFrame]:
    # Arrow reads a local file without Python's lock.
    opener = arrow.library().OSFile if file.url is None else file.fs.open
    with naming(file), opener(file.root) as opened:
        options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
        reader = require("pyarrow.parquet", "parquet").ParquetFile(opened, **options)
        batches = (
            reader.iter_batches(
                rows, groups, columns.stored, use_threads=False, use_pandas_metadata=True
            )
            if groups
            else ()
        )
        whole = (_with_partitions(batch, file, columns) for batch in batches)
        yield from arrow.numbered(map(columns.taken, whole), *counter)
