"""The files of a Parquet table, and what the footer and the path of each tell."""

import functools
import glob
import itertools
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import numpy as np
from dask.utils import natural_sort_key

from daskpca.errors import require
from daskpca.inputs.files.concurrency import side_by_side
from daskpca.inputs.files.formats import PARQUET_SUFFIXES, Found, first_bytes, naming
from daskpca.inputs.files.location import Location
from daskpca.inputs.files.remote.blocks import RemoteFile
from daskpca.limits import require_within_limit

_TABLE_LOGS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_PART_BYTES = 64 * 2**20


def shards_in(source: Found) -> list["Shard"]:
    """Return the shards of a file or a folder, with their footers read."""
    place = source.location
    if source.remote is not None or (place.url is None and place.is_file()):
        return [Shard.of(place, source.remote)]
    files = _files_in(place)
    require_within_limit(len(files), "files")
    return list(side_by_side(Shard.of, files, place.url is not None))


def _files_in(source: Location) -> list[Location]:
    """Return a folder's Parquet files. As in pyarrow, a name that starts with _ or . is hidden."""
    _refuse_versioned(source)
    keys = [key for key in source.files() if not re.search(r"(^|/)[_.]", key)]
    files = [source / key for key in sorted(keys, key=natural_sort_key)]
    are_parquet = side_by_side(_is_parquet, files, source.url is not None)
    found = list(itertools.compress(files, are_parquet))
    if not found:
        raise ValueError(f"{source} has Parquet files only in hidden or temporary folders.")
    return found


def _is_parquet(file: Location) -> bool:
    return file.root.endswith(PARQUET_SUFFIXES) or first_bytes(file) == b"PAR1"


def _refuse_versioned(source: Location) -> None:
    """Refuse the folder of a Delta, Iceberg or Hudi table.

    Such a folder also holds the rows that were replaced or deleted. Only its log tells which.
    """
    table = re.sub(r"(/[^/]+=[^/]*)+$", "", source.root)  # above any partitions
    for kind, log in _TABLE_LOGS.items():
        if source.fs.glob(f"{glob.escape(table)}/{log}"):
            raise ValueError(
                f"{source} is a {kind} table, whose folder also holds earlier versions of its "
                f"rows. Read it with a {kind} library and fit in Python, or export plain Parquet."
            )


@dataclass(frozen=True)
class Shard:
    """One Parquet file, of which only the footer has been read."""

    file: Location
    footer: Any
    remote: RemoteFile | None

    @classmethod
    def of(cls, file: Location, remote: RemoteFile | None = None) -> "Shard":
        """Read the footer of a file."""
        with naming(file):
            if remote is None and file.url is not None:
                remote = RemoteFile.at(file.client, file.root)
            with remote.open() if remote else file.fs.open(file.root) as opened:
                footer = require("pyarrow.parquet", "parquet").read_metadata(opened)
        return cls(file, footer, remote.without_blocks() if remote else None)

    @functools.cached_property
    def schema(self) -> Any:
        return self.footer.schema.to_arrow_schema()

    @property
    def rows(self) -> int:
        return self.footer.num_rows

    @functools.cached_property
    def pandas_indexes(self) -> list[str | dict]:
        """Each level of the index that pandas stored: a column's name, or a range's description."""
        return (self.schema.pandas_metadata or {}).get("index_columns", [])

    @functools.cached_property
    def partitions(self) -> dict[str, str | None]:
        """The columns that only the names of its folders hold, as lang=en/ does."""
        return {
            name: None if value == _NULL_FOLDER else unquote(value)
            for name, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", self.file.root)
            if name not in self.schema.names
        }

    @property
    def values_per_row(self) -> float:
        """The mean number of values in a row of the first row group, counting those in lists."""
        if not self.rows:
            return 0
        group = self.footer.row_group(0)
        values = sum(group.column(i).num_values for i in range(group.num_columns))
        return values / max(group.num_rows, 1)

    def has_values(self, name: str) -> bool:
        """Return whether anything but null is in this column, as far as the statistics tell."""
        for number in range(self.footer.num_row_groups):
            group = self.footer.row_group(number)
            nulls = 0
            for chunk in map(group.column, range(group.num_columns)):
                if chunk.path_in_schema == name and chunk.is_stats_set:
                    nulls = chunk.statistics.null_count
            if group.num_rows and nulls != group.num_rows:
                return True
        return False

    def parts(self) -> list[tuple[list[int], int]]:
        """Return the lists of neighbouring row groups that one task reads, each with its rows.

        A file without row groups gives one empty list.
        """
        groups = [self.footer.row_group(i) for i in range(self.footer.num_row_groups)]
        if not groups:
            return [([], 0)]
        starts = np.cumsum([0, *(group.total_byte_size for group in groups)])
        parts = []
        for _, members in itertools.groupby(range(len(groups)), lambda i: starts[i] // _PART_BYTES):
            numbers = list(members)
            parts.append((numbers, sum(groups[i].num_rows for i in numbers)))
        return parts
