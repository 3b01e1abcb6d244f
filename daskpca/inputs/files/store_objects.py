"""Zarr stores that are given as objects, and not by a path."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import fsspec
import zarr
from zarr.abc.store import Store
from zarr.storage import MemoryStore, ObjectStore, StorePath

from daskpca.inputs.files import formats
from daskpca.inputs.files.formats import Found
from daskpca.inputs.storage.description import is_from


def is_store(source: Any) -> bool:
    """Whether this is a store, a mapper, an open group or array, or a session of Icechunk."""
    if isinstance(source, Store | StorePath | zarr.Group | zarr.Array | Mapping):
        return True
    return is_from(source, "obstore") or (is_from(source, "icechunk") and hasattr(source, "store"))


def contents(source: Any, number: int | None) -> Found:
    """The array or the group at its root. It is named by its ``number`` if there are several.

    Its ``repr`` is not shown, because that may hold credentials.
    """
    kind = type(source).__name__
    name = f"this {kind}" if number is None else f"{kind} {number}"
    if isinstance(source, zarr.Group | zarr.Array):
        return formats.of_node(source, name)
    try:
        return formats.of_node(zarr.open(_as_zarr_takes_it(source), mode="r"), name)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"There is no Zarr array or group at the root of {name}. For one further in, give "
            "zarr.open(store, path=..., mode='r')."
        ) from None


def _as_zarr_takes_it(source: Any) -> Any:
    if isinstance(source, Store | StorePath | fsspec.FSMap):
        return source
    if isinstance(source, MutableMapping):
        return MemoryStore(source, read_only=True)
    return ObjectStore(source, read_only=True) if is_from(source, "obstore") else source.store
