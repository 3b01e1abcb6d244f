"""Scores as a folder of Parquet files, each of which is written by the task that computes it."""

import functools
import itertools
import re
from collections.abc import Iterable

import pandas as pd

from daskpca.inputs.files.location import Location
from daskpca.store import commit, refusals
from daskpca.store.commit.drafts import Draft, in_threads, is_unfinished
from daskpca.store.formats import parquet_files, single_files
from daskpca.store.formats.rows import Rows
from daskpca.store.formats.seals import Seal
from daskpca.store.places import is_vacant

# Readers take the claim for a shard and fail on it, so a folder opens only once it is deleted.
_CLAIM = "incomplete.parquet"
_SHARD = re.compile(r"part-(\d{6})\.parquet")


def check(location: Location, overwrite: bool) -> None:
    """Refuse a place that holds anything, unless that is shards which may be replaced."""
    if is_vacant(location):
        return
    untouched(location)
    if not commit.can_swap(location):
        raise refusals.cannot_swap(location)
    if not overwrite:
        raise refusals.needs_overwrite(location)


def untouched(location: Location) -> dict[str, Seal]:
    """Return the seal of each shard, in order. Refuse a folder that is not as daskpca wrote it."""
    if location.is_file():
        raise refusals.left_alone(location, "it is a file, and the output is a folder of shards")
    names = sorted(itertools.filterfalse(is_unfinished, location.entries()))
    if _CLAIM in names:
        raise refusals.claimed(location)

    def seal_of(name: str) -> Seal:
        seal = single_files.seal_of(location / name, parquet_files) if is_shard(name) else None
        if seal is None:
            raise refusals.left_alone(location, f"it holds {name}, which daskpca did not write")
        return seal

    return dict(zip(names, in_threads(seal_of, names), strict=True))


def write(location: Location, rows: Rows, vector: str | None, overwrite: bool, origin: int) -> None:
    """Write the rows as a folder of shards, which appears whole or not at all."""
    check_replaceable = functools.partial(check, location, overwrite)
    with commit.directory(location, check_replaceable, is_shard, _CLAIM) as draft:
        lengths = rows.write_shards(functools.partial(_write_shard, draft, rows.k, vector, origin))
        present = draft.place.entries()
        for number, length in enumerate(lengths):
            if length and shard_name(number) not in present:
                raise refusals.not_arrived(shard_name(number), draft.place)
        in_threads(draft.place.delete, filter(is_unfinished, present))
        draft.release()


def shard_name(number: int) -> str:
    return f"part-{number:06}.parquet"


def is_shard(name: str) -> bool:
    return _SHARD.fullmatch(name) is not None


def name_after(name: str) -> str:
    """Return the name of the shard that follows this one."""
    return shard_name(int(_SHARD.sub(r"\1", name)) + 1)


def _write_shard(
    draft: Draft,
    k: int,
    vector: str | None,
    origin: int,
    number: int,
    tables: Iterable[pd.DataFrame],
) -> int:
    """Write one shard, and return its number of rows. A shard without rows gets no file."""
    nonempty = (parquet_files.as_arrow(table, k, vector) for table in tables if len(table))
    first = next(nonempty, None)
    if first is None:
        return 0
    draft.require_held()
    shard = draft.place / shard_name(number)
    assert isinstance(shard, Location)
    with single_files.sealed(shard, parquet_files, origin, lambda _: draft.require_held()) as path:
        return parquet_files.write(path, itertools.chain([first], nonempty))
