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
_RUN_BYTES = 64 * 2**20


def shards_in(source: Found) -> list["Shard"]:
    """The shards of a file or a folder."""
    place = source.location
    if source.remote is not None or (place.url is None and place.is_file()):
        return [Shard.of(place, source.remote)]
    files = _files_in(place)
    require_within_limit(len(files), "files")
    return list(side_by_side(Shard.of, files, place.url is not None))


def _files_in(source: Location) -> list[Location]:
    """The files that pyarrow reads: none whose name or folder starts with "_" or "."."""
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
    """Such a folder also holds the rows that were replaced or deleted. Only its log tells which."""
    table = re.sub(r"(/[^/]+=[^/]*)+$", "", source.root)  # above any partitions
    for kind, log in _TABLE_LOGS.items():
        if source.fs.glob(f"{glob.escape(table)}/{log}"):
            raise ValueError(
                f"{source} is a {kind} table, whose folder also holds earlier versions of its "
                f"rows. Read it with a {kind} library and fit in Python, or export plain Parquet."
            )


@dataclass(frozen=True)
class Shard:
    """One file, of which only the footer has been read."""

    file: Location
    footer: Any
    remote: RemoteFile | None

    @classmethod
    def of(cls, file: Location, remote: RemoteFile | None = None) -> "Shard":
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
        """In the first row group, with each value of a list counted."""
        if not self.rows:
            return 0
        group = self.footer.row_group(0)
        values = sum(group.column(i).num_values for i in range(group.num_columns))
        return values / max(group.num_rows, 1)

    def has_values(self, name: str) -> bool:
        """Whether anything but null is in this column, as far as the statistics tell."""
        for number in range(self.footer.num_row_groups):
            group = self.footer.row_group(number)
            nulls = 0
            for chunk in map(group.column, range(group.num_columns)):
                if chunk.path_in_schema == name and chunk.is_stats_set:
                    nulls = chunk.statistics.null_count
            if group.num_rows and nulls != group.num_rows:
                return True
        return False

    def runs(self) -> list[tuple[list[int], int]]:
        """Neighbouring row groups that one task reads, and their rows. There is at least one."""
        groups = [self.footer.row_group(i) for i in range(self.footer.num_row_groups)]
        run_of = np.cumsum([0, *(group.total_byte_size for group in groups)]) // _RUN_BYTES
        runs = [list(run) for _, run in itertools.groupby(range(len(groups)), run_of.__getitem__)]
        return [(run, sum(groups[i].num_rows for i in run)) for run in runs or [[]]]
