"""The numbers of the rows of Parquet files.

pandas stores a RangeIndex as a note of its start, stop and step. Arrow copies that note unchanged
into each slice and each partition of the table, so it holds only where it is as long as the rows.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import pandas as pd

from daskpca.inputs.files.tables.parquet.shards import Shard


def row_numbers(shards: Sequence[Shard]) -> list[pd.RangeIndex]:
    """For each file its stored range, if those of all hold. Otherwise a count through the files."""
    counted = _cut(pd.RangeIndex(sum(shard.rows for shard in shards)), shards)
    stored: list[pd.RangeIndex] = []
    for note, group in itertools.groupby(shards, _note):
        found = _stored_ranges(note, list(group))
        if found is None:
            return counted
        stored += found
    ranges = [one for one, shard in zip(stored, shards, strict=True) if _note(shard) and len(one)]
    names = {one.name for one in ranges}
    if len(names) != 1 or (names == {None} and _overlap(ranges)):
        return counted
    return [one.rename(ranges[0].name) for one in stored]


def _note(shard: Shard) -> dict[str, Any] | None:
    return next((level for level in shard.pandas_indexes if isinstance(level, dict)), None)


def _stored_ranges(note: dict | None, shards: Sequence[Shard]) -> list[pd.RangeIndex] | None:
    """The ranges of files that have the same note, or None if it does not hold for them."""
    if note is None:  # they need none if they are empty, or have their index in a column
        need_none = all(shard.pandas_indexes or not shard.rows for shard in shards)
        return [pd.RangeIndex(shard.rows) for shard in shards] if need_none else None
    whole = pd.RangeIndex(note["start"], note["stop"], note["step"], name=note["name"])
    if len(whole) == sum(shard.rows for shard in shards):
        return _cut(whole, shards)
    if all(shard.rows in (0, len(whole)) for shard in shards):
        return [whole[: shard.rows] for shard in shards]
    return None


def _cut(whole: pd.RangeIndex, shards: Sequence[Shard]) -> list[pd.RangeIndex]:
    ends = itertools.accumulate((shard.rows for shard in shards), initial=0)
    return [whole[start:stop] for start, stop in itertools.pairwise(ends)]


def _overlap(ranges: Sequence[pd.RangeIndex]) -> bool:
    spans = sorted((one.min(), one.max()) for one in ranges)
    return any(last >= first for (_, last), (first, _) in itertools.pairwise(spans))
