"""What lies at a location, and whether it may be read or replaced."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store

from daskpca.errors import Message, Option
from daskpca.inputs.files.location import Location
from daskpca.limits import MOST
from daskpca.store.groups import recipe_of

FORMAT = 3
FORMAT_ATTRIBUTE = "daskpca_format"
ROOT = "zarr.json"
CLAIM = ".daskpca-claim"
NOT_SHARED = "On a cluster, choose a file system or object store that every worker shares."

Metadata = dict[str, Any]


def whole_store(location: Location) -> Metadata:
    """The root metadata of a store that can be read; otherwise the reason why it cannot."""
    root = _known_store(location)
    if missing := _first_missing(location, root):
        raise incomplete(location, f"{missing} is missing")
    return root


def identity(location: Location) -> tuple | None:
    """What tells this write from any other at the same place; None if there is none."""
    location.fs.invalidate_cache()
    try:
        facts = location.fs.info((location / ROOT).root)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return tuple(facts.get(key) for key in ("size", "ino", "mtime", "ETag", "LastModified"))


@contextmanager
def naming_damage(store: Store, name: object) -> Iterator[None]:
    """A codec's error says neither which store it is about, nor which chunk."""
    try:
        yield
    except RuntimeError as error:
        if (key := _first_damaged(store)) is None:
            raise
        raise ValueError(
            f"The store at {name} is damaged: its chunk {key} cannot be decoded ({error}). "
            "Write or copy it again."
        ) from error


def _first_damaged(store: Store) -> str | None:
    for path, node in zarr.open_group(store, mode="r", zarr_format=3).members(max_depth=None):
        for index in np.ndindex(node.cdata_shape) if isinstance(node, zarr.Array) else ():
            try:
                node.blocks[index]  # type: ignore[union-attr]
            except RuntimeError:
                return "/".join([path, "c", *map(str, index)])
    return None


def check_arrived(draft: Location, root: bytes) -> None:
    """Refuse to finish a store that lacks something its root metadata would promise."""
    if missing := _first_missing(draft, json.loads(root)):
        raise OSError(
            f"{missing} was written but did not arrive in {draft}, so the write was abandoned. "
            + NOT_SHARED
        )


def strays(draft: Location, root: bytes) -> set[str]:
    """Zarr's temporary files, which a worker that was killed in the middle of a chunk leaves."""
    return (
        draft.files().difference(_own_keys(draft, json.loads(root))) if draft.url is None else set()
    )


def is_vacant(location: Location) -> bool:
    return not location.entries() and not location.is_file()


def check_replaceable(location: Location, overwrite: bool) -> None:
    """Refuse, unless what is there is a daskpca store and nothing else, and may be replaced."""
    if location.has(CLAIM) and not location.has(ROOT):
        raise claimed(location)
    try:
        own = set(_own_keys(location, _known_store(location)))
    except ValueError as reason:
        raise FileExistsError(
            f"{location} already exists and is left alone, whatever overwrite says. Choose "
            f"another path. {reason}"
        ) from None
    if location.url is not None:
        raise FileExistsError(
            f"{location} already exists, and overwrite is refused on an object store, which "
            "cannot swap one result for another. Write to a new path, then delete the old one."
        )
    folders = {key.partition("/")[0] for key in own}
    if others := sorted((location.files() - own) | (location.entries() - folders)):
        raise FileExistsError(
            f"{location} already exists and holds {others[0]}, which daskpca did not write and "
            "overwrite would delete. Move that out, or choose another path."
        )
    if not overwrite:
        exists = f"{location} already exists. Choose another path, or replace it with "
        raise FileExistsError(Message(exists, Option("overwrite", True), "."))


def claimed(location: Location) -> FileExistsError:
    return FileExistsError(
        f"{location} already exists: another process is writing there, or was killed doing so. "
        "Choose another path, or delete everything under this one once no writer is running."
    )


def _known_store(location: Location) -> Metadata:
    """The root metadata of a daskpca store in a format that this version knows."""
    document = location.get(ROOT)
    if document is None:
        raise _rootless(location)
    try:
        root = json.loads(document)
        version = root["attributes"][FORMAT_ATTRIBUTE]
    except ValueError:
        raise incomplete(location, f"its {ROOT} is not valid JSON") from None
    except (KeyError, TypeError):
        raise foreign(location) from None
    if type(version) is not int or version < 1:
        raise foreign(location)
    require_known_format(location, version)
    return root


def require_known_format(location: object, version: int) -> None:
    if version > FORMAT:
        raise ValueError(
            f"{location} has the newer store format {version}, and this version of daskpca reads "
            f"up to format {FORMAT}. Upgrade daskpca."
        )


def _first_missing(location: Location, root: Metadata) -> str | None:
    """A key that the store should hold and does not. Zarr would read a lost chunk as NaN."""
    listed = {ROOT}
    with suppress(PermissionError):  # a bucket or a web server may serve what it does not list
        listed |= location.files()
    keys = _own_keys(location, root)
    return next((key for key in keys if key not in listed and not location.has(key)), None)


def _own_keys(location: Location, root: Metadata) -> Iterator[str]:
    """Every key that daskpca wrote."""
    try:
        nodes = root["consolidated_metadata"]["metadata"]
        count = sum(math.prod(_grid(node)) for node in nodes.values() if "shape" in node)
        if count <= MOST["chunks"]:
            yield from _group_keys("", root, nodes)
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        raise incomplete(location, "part of its metadata is missing") from None
    require_few_chunks(location, count)


def require_few_chunks(store: object, count: int) -> None:
    if count > MOST["chunks"]:
        raise ValueError(
            f"The metadata of {store} claims {count:,} chunks, and daskpca's limit is "
            f"{MOST['chunks']:,}. It is damaged: write or copy the store again."
        )


def _grid(array: Metadata) -> list[int]:
    chunk = array["chunk_grid"]["configuration"]["chunk_shape"]
    return [-(-n // step) for n, step in zip(array["shape"], chunk, strict=True)]


def _group_keys(prefix: str, group: Metadata, nodes: dict[str, Metadata]) -> Iterator[str]:
    recipe = recipe_of(group["attributes"])
    yield prefix + ROOT
    for name in recipe["groups"]:
        yield from _group_keys(f"{name}/", nodes[name], nodes)
    for name in recipe["variables"]:
        yield f"{prefix}{name}/{ROOT}"
        for position in np.ndindex(*_grid(nodes[prefix + name])):
            yield "/".join([prefix + name, "c", *map(str, position)])


def _rootless(location: Location) -> Exception:
    if is_vacant(location):
        return FileNotFoundError(f"There is no store at {location}.")
    entries = location.entries()
    if location.is_file() and location.root.endswith(".nc"):
        return ValueError(f"{location} is a NetCDF file, and not a daskpca store. Use from_netcdf.")
    if CLAIM in entries or any(location.has(f"{entry}/{ROOT}") for entry in entries):
        return incomplete(location, f"it has no {ROOT}, which is written last")
    return foreign(location)


def incomplete(location: object, why: str) -> ValueError:
    return ValueError(
        f"The store at {location} is incomplete: {why}. It is still being written, or its write "
        "or copy was cut short. Write or copy it again; on an object store, delete it first."
    )


def foreign(location: object) -> ValueError:
    return ValueError(
        f"{location} is not a daskpca store: it is no Zarr group with a {FORMAT_ATTRIBUTE} "
        "attribute, as PCA.to_zarr and `daskpca fit` write."
    )
