"""The rows of Parquet files, read by row group and batch by batch."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from daskpca.engine.fetching.lookahead import lookahead_for
from daskpca.engine.fetching.requests import Ranges
from daskpca.engine.sources.batches import RemotePart
from daskpca.engine.sources.origins import is_noting
from daskpca.errors import require
from daskpca.inputs.files.concurrency import side_by_side
from daskpca.inputs.files.formats import Found, naming
from daskpca.inputs.files.location import FileOrigin, Location
from daskpca.inputs.files.remote.blocks import RemoteFile
from daskpca.inputs.files.remote.parquet import PlannedCursor, requests_for
from daskpca.inputs.files.tables.column_choice import Columns
from daskpca.inputs.files.tables.parquet.row_numbers import row_numbers
from daskpca.inputs.files.tables.parquet.schema import Schema
from daskpca.inputs.files.tables.parquet.shards import Shard, shards_in
from daskpca.inputs.tables import arrow, vectors
from daskpca.inputs.tables.batches import Batches, batch_rows
from daskpca.limits import require_within_limit

_BUFFER_BYTES = 2**20
_EXAMPLE_ROWS = 100


def open_parquet(sources: Sequence[Found], columns: Columns) -> Batches:
    """Return the files and folders as one lazy table, with their rows in the order given."""
    is_remote = any(source.location.url for source in sources)
    shards = list(itertools.chain.from_iterable(side_by_side(shards_in, sources, is_remote)))
    require_within_limit(len(shards), "files")
    numbers = row_numbers(shards)
    schema = Schema.of(shards, columns, numbers[0].name)
    parts: list[_RowGroups] = []
    for shard, shard_numbers in zip(shards, numbers, strict=True):
        parts.extend(_parts(shard, shard_numbers, schema))
    lengths = [len(part.numbers) for part in parts]
    origins = [
        shard.remote.origin() if shard.remote else FileOrigin(shard.file) for shard in shards
    ]
    readers = [RemotePart(part, part.requests) if part.remote else part for part in parts]
    return Batches(readers, lengths, _example(parts, schema), origins=origins)


@dataclass(frozen=True)
class _RowGroups:
    """Some row groups of one file. Calling this reads them."""

    file: Location
    groups: Sequence[int]
    partitions: Mapping[str, str | None]
    numbers: pd.RangeIndex
    schema: Schema
    rows_per_batch: int
    remote: RemoteFile | None
    footer: Any
    """The footer of a remote file, which would take a request to read again. Otherwise None."""

    def __call__(self) -> Iterator[pd.DataFrame]:
        if not self.groups:
            return
        if self.remote is None:
            FileOrigin(self.file).will_read()
            yield from self.without_lookahead()
            return
        plan = self.requests()
        with lookahead_for(plan, is_noting()) as lookahead:
            cursor = PlannedCursor(self.remote, plan, lookahead)
            for batch in self._batches(cursor):
                if cursor.version is not None:
                    self.remote.origin().has_read("", cursor.version)
                yield batch

    def requests(self) -> list[Ranges]:
        """Return the ranges of a remote file's bytes that these row groups need."""
        assert self.remote is not None
        return requests_for(self.remote, self.footer, self.groups, self.schema.types)

    def without_lookahead(self) -> Iterator[pd.DataFrame]:
        """Return the batches, with nothing read before it is needed."""
        # Arrow reads a local file without Python's lock.
        with naming(self.file):
            opened = self.remote.open() if self.remote else arrow.library().OSFile(self.file.root)
        return self._batches(opened)

    def _batches(self, opened: Any) -> Iterator[pd.DataFrame]:
        with naming(self.file), opened:
            reader = require("pyarrow.parquet", "parquet").ParquetFile(
                opened, metadata=self.footer, buffer_size=_BUFFER_BYTES, pre_buffer=False
            )
            names = [name for name in reader.schema_arrow.names if name in self.schema.types]
            first_row = 0
            for batch in reader.iter_batches(
                self.rows_per_batch, self.groups, names, use_threads=False
            ):
                yield self.schema.frame(
                    batch, self.partitions, self.numbers[first_row : first_row + len(batch)]
                )
                first_row += len(batch)


def _parts(shard: Shard, numbers: pd.RangeIndex, schema: Schema) -> Iterator[_RowGroups]:
    """Yield the row groups of a shard in the parts that tasks read."""
    rows_per_batch = batch_rows(shard.values_per_row)
    footer = shard.footer if shard.remote else None
    first_row = 0
    for groups, rows in shard.parts():
        own = numbers[first_row : first_row + rows]
        yield _RowGroups(
            shard.file, groups, shard.partitions, own, schema, rows_per_batch, shard.remote, footer
        )
        first_row += rows


def _example(parts: Sequence[_RowGroups], schema: Schema) -> pd.DataFrame:
    """Return an empty table, or the first rows if only they show the length of its vectors."""
    no_rows = arrow.empty_table(arrow.library().schema(schema.types))
    empty = schema.frame(no_rows, {}, parts[0].numbers[:0])
    if 0 not in vectors.widths_of(empty, {}).values():
        return empty
    for part in parts:
        if not part.groups:
            continue
        for batch in replace(part, rows_per_batch=_EXAMPLE_ROWS).without_lookahead():
            if len(batch):
                return batch
    return empty
