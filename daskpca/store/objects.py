"""Results in a Zarr store object, such as an Icechunk session's or obstore's.

Such a store has no rename and takes no key but Zarr's. So the root's attributes, without which
nothing loads, are written last. Only this process writes, because a worker's copy of a session
would keep its changes to itself.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

import dask.array as da
import xarray as xr
import zarr
from zarr.abc.store import Store

from daskpca.engine.writing import blocks
from daskpca.errors import Message, Option
from daskpca.store import arrays, checks, plain_groups
from daskpca.store.groups import PlainGroup, recipe_of


class ObjectOutput(NamedTuple):
    """As ``Output``."""

    store: Store
    overwrite: bool = False
    progress: bool | None = None

    def check(self) -> None:
        name = _name(self.store)
        if self.store.read_only:
            raise ValueError(f"{name} is read-only. Open it for writing.")
        if not self.store.supports_deletes:
            raise ValueError(
                f"{name} cannot take back a failed write. Write a folder, and copy that."
            )
        root = _root(self.store)
        if root is None or (isinstance(root, zarr.Group) and not (root.attrs or root.nmembers())):
            return
        if not _is_only_ours(root):
            raise FileExistsError(
                f"{name} holds what daskpca did not write, or a write that was cut short, and is "
                "left alone, whatever overwrite says. Give an empty store."
            )
        if not hasattr(self.store, "session"):  # Icechunk's, where nothing is lost before a commit
            raise FileExistsError(
                f"{name} holds a result already, and cannot swap it for another. Give an empty "
                "store or, to overwrite a folder, its path."
            )
        if not self.overwrite:
            exists = f"{name} holds a result already. Replace it with "
            raise FileExistsError(Message(exists, Option("overwrite", True), "."))

    def write(self, dataset: xr.Dataset, groups: Mapping[str, xr.Dataset]) -> None:
        self.check()
        plain = plain_groups(dataset, groups)
        root = zarr.open_group(self.store, mode="a", zarr_format=3)
        _empty(root)
        try:
            self._write_arrays(plain)
        except BaseException:
            with suppress(Exception):  # the first error says more
                _empty(root)
            raise
        root.update_attributes(plain[""].attrs)
        if self.store.supports_consolidated_metadata:
            arrays.consolidate(self.store)

    def _write_arrays(self, plain: Mapping[str, PlainGroup]) -> None:
        lazy = []
        for prefix, group in plain.items():
            if prefix:
                zarr.create_group(self.store, path=prefix, attributes=group.attrs, zarr_format=3)
            for key, array in group.arrays.items():
                target = arrays.create(self.store, array, prefix + key)
                if isinstance(array.values, da.Array):
                    lazy.append((target, array.values.rechunk(target.chunks, method="tasks")))
                elif array.values.size:
                    target[...] = array.values
        for number, region, values in blocks([values for _, values in lazy], self.progress):
            lazy[number][0][region] = values


@contextmanager
def reading(store: Store) -> Iterator[tuple[xr.Dataset, dict[str, xr.Dataset]]]:
    name, root = _name(store), _root(store)
    if root is None:
        raise FileNotFoundError(f"{name} holds no Zarr group. Give the store that was written to.")
    if (
        not isinstance(root, zarr.Group)
        or type(version := root.attrs.get(checks.FORMAT_ATTRIBUTE)) is not int
    ):
        raise checks.foreign(name)
    checks.require_known_format(name, version)
    stored = {path: n for path, n in root.members(max_depth=None) if isinstance(n, zarr.Array)}
    checks.require_few_chunks(name, sum(array.nchunks for array in stored.values()))
    for path, array in stored.items():  # Zarr would read a lost chunk as NaN
        if store.supports_listing and array.size and _lacks_chunks(array):
            raise checks.incomplete(name, f"a chunk of {path} is missing")
    with checks.naming_damage(store, name):
        consolidated = root.metadata.consolidated_metadata is not None
        yield arrays.read_groups(store, recipe_of(root.attrs)["groups"], consolidated)


def _lacks_chunks(array: zarr.Array) -> bool:
    # Zarr cannot count them in a store in memory or a zip file if another name starts with theirs.
    with suppress(ValueError):
        return array.nchunks_initialized < array.nchunks
    return False


def _name(store: Store) -> str:
    """Its ``repr`` may show credentials."""
    return f"this {type(store).__name__}"


def _root(store: Store) -> zarr.Group | zarr.Array | None:
    with suppress(FileNotFoundError):
        return zarr.open(store, mode="r")
    return None


def _is_only_ours(root: zarr.Group | zarr.Array) -> bool:
    if not isinstance(root, zarr.Group) or checks.FORMAT_ATTRIBUTE not in root.attrs:
        return False
    recipe = recipe_of(root.attrs)
    return set(root) <= {*recipe["variables"], *recipe["groups"]}


def _empty(root: zarr.Group) -> None:
    root.attrs.put({})
    for name in list(root):
        del root[name]
