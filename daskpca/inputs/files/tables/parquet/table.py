"""The rows of Parquet files, read by row group and batch by batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from daskpca.errors import require
from daskpca.inputs.files.formats import naming
from daskpca.inputs.files.location import FileOrigin, Location
from daskpca.inputs.files.tables.column_choice import Columns
from daskpca.inputs.files.tables.parquet.row_numbers import row_numbers
from daskpca.inputs.files.tables.parquet.schema import Schema
from daskpca.inputs.files.tables.parquet.shards import Shard, files_in
from daskpca.inputs.tables import arrow, vectors
from daskpca.inputs.tables.batches import Batches, batch_rows
from daskpca.limits import require_within_limit

_BUFFER_BYTES = 2**20
_EXAMPLE_ROWS = 100


def open_parquet(sources: Sequence[Location], columns: Columns) -> Batches:
    """The files and folders as one table, with their rows in the order given."""
    files = [file for source in sources for file in files_in(source)]
    require_within_limit(len(files), "files")
    shards = list(map(Shard.of, files))
    numbers = row_numbers(shards)
    schema = Schema.of(shards, columns, numbers[0].name)
    parts = [
        part
        for shard, own in zip(shards, numbers, strict=True)
        for part in _parts(shard, own, schema)
    ]
    lengths = [len(part.numbers) for part in parts]
    origins = [FileOrigin(shard.file) for shard in shards]
    return Batches(parts, lengths, _example(parts, schema), origins=origins)


@dataclass(frozen=True)
class _RowGroups:
    """Some row groups of one file. Calling this reads them."""

    file: Location
    groups: Sequence[int]
    partitions: Mapping[str, str | None]
    numbers: pd.RangeIndex
    schema: Schema
    rows_per_batch: int

    def __call__(self) -> Iterator[pd.DataFrame]:
        if not self.groups:
            return
        FileOrigin(self.file).will_read()
        # Arrow reads a local file without Python's lock.
        opener = arrow.library().OSFile if self.file.url is None else self.file.fs.open
        with naming(self.file), opener(self.file.root) as opened:
            reader = require("pyarrow.parquet", "parquet").ParquetFile(
                opened, buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
            names = [name for name in reader.schema_arrow.names if name in self.schema.types]
            top = 0
            for batch in reader.iter_batches(
                self.rows_per_batch, self.groups, names, use_threads=False
            ):
                yield self.schema.frame(
                    batch, self.partitions, self.numbers[top : top + len(batch)]
                )
                top += len(batch)


def _parts(shard: Shard, numbers: pd.RangeIndex, schema: Schema) -> Iterator[_RowGroups]:
    rows_per_batch = batch_rows(shard.values_per_row)
    top = 0
    for groups, rows in shard.runs():
        own = numbers[top : top + rows]
        yield _RowGroups(shard.file, groups, shard.partitions, own, schema, rows_per_batch)
        top += rows


def _example(parts: Sequence[_RowGroups], schema: Schema) -> pd.DataFrame:
    """The table without rows or, if only rows tell the length of its vectors, with the first."""
    no_rows = arrow.empty_table(arrow.library().schema(schema.types))
    empty = schema.frame(no_rows, {}, parts[0].numbers[:0])
    if 0 not in vectors.widths_of(empty, {}).values():
        return empty
    batches = (batch for part in parts for batch in part() if len(batch))
    return next(batches, empty)[:_EXAMPLE_ROWS]
