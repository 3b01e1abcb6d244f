"""Datasets to and from Zarr stores that are whole or absent, and open in plain xarray."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType

import xarray as xr

from daskpca.credentials import StorageOptions, redact, redacting
from daskpca.inputs.files.location import StorePath, locate
from daskpca.store import arrays, checks, commit
from daskpca.store.checks import FORMAT
from daskpca.store.groups import PlainGroup, recipe_of, to_plain

__all__ = ["FORMAT", "plain_groups", "read", "reading", "redact", "redacting", "write"]


def plain_groups(dataset: xr.Dataset, groups: Mapping[str, xr.Dataset]) -> dict[str, PlainGroup]:
    """Numbers, text and JSON, by their prefixes in a store."""
    stamped = dataset.assign_attrs({checks.FORMAT_ATTRIBUTE: FORMAT})
    others = {f"{name}/": to_plain(group) for name, group in groups.items()}
    return {"": to_plain(stamped, list(groups)), **others}


def write(
    path: StorePath,
    dataset: xr.Dataset,
    groups: Mapping[str, xr.Dataset] = MappingProxyType({}),
    *,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
) -> None:
    """Store `dataset`, with `groups` as its subgroups, streaming lazy variables in one compute.

    `overwrite` replaces a local daskpca store that holds nothing else. If the write fails, the
    path is as it was.
    """
    with redacting(path, storage_options):
        location = locate(path, storage_options).uncached()
        commit.check_writable(location, overwrite)
        plain = plain_groups(dataset, groups)
        metadata = arrays.group_metadata(plain)
        root = metadata.pop("")
        with commit.transaction(location, overwrite) as draft:
            arrays.write_arrays(draft, plain, progress)
            for prefix, document in metadata.items():
                draft.put(prefix + checks.ROOT, document)
            checks.check_arrived(draft, root)
            for key in checks.strays(draft, root):
                draft.delete(key)
            draft.put(checks.ROOT, root)  # only now does it open


def read(
    path: StorePath, *, storage_options: StorageOptions = None
) -> tuple[xr.Dataset, dict[str, xr.Dataset]]:
    """The Dataset and subgroups that `write` was given. Numbers are read when they are used.

    Raises FileNotFoundError if nothing is there, and ValueError for a store that is incomplete,
    foreign or of a newer format.
    """
    with redacting(path, storage_options):
        location = locate(path, storage_options)
        try:
            root = checks.whole_store(location)
        except FileNotFoundError as error:
            for survivor in commit.survivors(location):
                error.args = (
                    f"{error} An overwrite was cut short, and the earlier result survives at "
                    f"{survivor}: rename it back, or open it there.",
                )
            raise
        names = recipe_of(root["attributes"])["groups"]
        return arrays.read_groups(location.zarr_store(read_only=True), names, consolidated=True)


@contextmanager
def reading(
    path: StorePath, storage_options: StorageOptions = None
) -> Iterator[tuple[xr.Dataset, dict[str, xr.Dataset]]]:
    """As `read`, and an error on leaving unless all that was loaded is of one write."""
    with redacting(path, storage_options):
        location = locate(path, storage_options)
        before = checks.identity(location)
        try:
            with checks.naming_damage(location.zarr_store(read_only=True), location):
                yield read(path, storage_options=storage_options)
        finally:  # whatever else failed was then failing on a mixture
            if before is not None and checks.identity(location) != before:
                raise OSError(f"{location} was replaced while it was being read. Read it again.")
        if before is None:
            raise OSError(f"{location} was being written when it was read. Read it again.")
