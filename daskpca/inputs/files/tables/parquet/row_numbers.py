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
    """Return the row numbers of each file: pandas' stored ranges, or a count through the files.

    The stored ranges are used only if all of them fit their files.
    """
    counted = _split(pd.RangeIndex(sum(shard.rows for shard in shards)), shards)
    stored: list[pd.RangeIndex] = []
    for note, group in itertools.groupby(shards, _range_note):
        found = _stored_ranges(note, list(group))
        if found is None:
            return counted
        stored += found
    ranges = [
        numbers
        for numbers, shard in zip(stored, shards, strict=True)
        if _range_note(shard) and len(numbers)
    ]
    names = {numbers.name for numbers in ranges}
    if len(names) != 1 or (names == {None} and _any_overlap(ranges)):
        return counted
    return [numbers.rename(ranges[0].name) for numbers in stored]


def _range_note(shard: Shard) -> dict[str, Any] | None:
    """Return pandas' note of a RangeIndex in this file, or None if it has none."""
    return next((level for level in shard.pandas_indexes if isinstance(level, dict)), None)


def _stored_ranges(note: dict | None, shards: Sequence[Shard]) -> list[pd.RangeIndex] | None:
    """Return the ranges of files that have the same note, or None if it does not fit them."""
    if note is None:  # they need none if they are empty, or have their index in a column
        need_none = all(shard.pandas_indexes or not shard.rows for shard in shards)
        return [pd.RangeIndex(shard.rows) for shard in shards] if need_none else None
    whole = pd.RangeIndex(note["start"], note["stop"], note["step"], name=note["name"])
    if len(whole) == sum(shard.rows for shard in shards):
        return _split(whole, shards)
    if all(shard.rows in (0, len(whole)) for shard in shards):
        return [whole[: shard.rows] for shard in shards]
    return None


def _split(whole: pd.RangeIndex, shards: Sequence[Shard]) -> list[pd.RangeIndex]:
    """Split a range into consecutive ranges, each as long as its shard."""
    ends = itertools.accumulate((shard.rows for shard in shards), initial=0)
    return [whole[start:stop] for start, stop in itertools.pairwise(ends)]


def _any_overlap(ranges: Sequence[pd.RangeIndex]) -> bool:
    extents = sorted((numbers.min(), numbers.max()) for numbers in ranges)
    return any(last >= first for (_, last), (first, _) in itertools.pairwise(extents))
