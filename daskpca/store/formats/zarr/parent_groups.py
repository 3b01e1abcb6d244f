"""The groups above a result that lies beside other data, in one Zarr store.

xarray finds a group only through the consolidated metadata of the store, where there is any. So the
result's entries are put into it, and all else in it stays as it is.
"""

import json
from typing import Any

from daskpca.store import commit
from daskpca.store.formats.zarr.array_writer import ZarrFormat
from daskpca.store.formats.zarr.store_writer import Documents
from daskpca.store.formats.zarr.stored_result import METADATA, ROOT, zarr_format_at
from daskpca.store.places import Place, StorePrefix

Entries = dict[str, Any]
"""Zarr's files of metadata, parsed, by their keys."""


def names_in(group: str | None) -> list[str]:
    """The names along the path of a group: none for the root."""
    if not isinstance(group, str | None):
        raise TypeError(f'group is a path within the store, such as "eof", and not {group!r}.')
    names = [name for name in (group or "").replace("\\", "/").split("/") if name]
    for name in names:
        if name in (".", "..", *METADATA) or "::" in name:
            raise ValueError(f'{name!r} cannot name a group. Give a path such as "models/eof".')
    return names


def lineage(store: Place, names: list[str]) -> list[Place]:
    """The store, and each group from there down to the result's own."""
    places = [store]
    for name in names:
        places.append(places[-1] / name)
    return places


def zarr_format_within(lineage: list[Place]) -> ZarrFormat:
    """That of the nearest group above the result. This refuses a parent that is no group."""
    zarr_format: ZarrFormat = 3
    for parent in lineage[:-1]:
        if parent.is_file() or parent.has(".zarray") or "shape" in _parsed(parent, ROOT):
            raise FileExistsError(
                f"{parent} is an array or a file, which cannot hold a group. Choose another path."
            )
        zarr_format = zarr_format_at(parent) or zarr_format
    return zarr_format


def enlist(
    lineage: list[Place], names: list[str], documents: Documents, zarr_format: ZarrFormat
) -> None:
    """Make the groups above the result where they are lacking, and list it in their metadata."""
    entries = {key: json.loads(text) for key, text in documents.items() if key != ".zmetadata"}
    inner = ""
    store = lineage[0]
    for parent, name in zip(reversed(lineage[:-1]), reversed(names), strict=True):
        entries = {f"{name}/{key}": entry for key, entry in entries.items()}
        inner = f"{name}/{inner}"
        is_new = zarr_format_at(parent) is None
        own = _empty_group(zarr_format) if is_new else _own_entries(parent)
        if is_new:
            for key, entry in own.items():
                _put(parent, key, entry)
        starts_index = is_new and parent is store and _holds_only(store, name)
        if zarr_format == 3:
            _index_zarr_3(parent, inner, entries, starts_index)
        else:
            _index_zarr_2(parent, inner, entries)
        entries |= own


def _holds_only(store: Place, name: str) -> bool:
    """Whether consolidated metadata that lists this one name would be complete, and of use."""
    if isinstance(store, StorePrefix) and not store.store.supports_consolidated_metadata:
        return False
    return store.entries() == {name, ROOT}


def _index_zarr_3(parent: Place, inner: str, entries: Entries, starts_index: bool) -> None:
    group = _parsed(parent, ROOT)
    if starts_index:
        group["consolidated_metadata"] = {
            "kind": "inline",
            "must_understand": False,
            "metadata": {},
        }
    index = group.get("consolidated_metadata")
    if not index:
        return
    listed = {path: node for path, node in index["metadata"].items() if not path.startswith(inner)}
    for key, entry in entries.items():
        node = {part: value for part, value in entry.items() if part != "consolidated_metadata"}
        listed[key.removesuffix(f"/{ROOT}")] = node
    index["metadata"] = _by_parent(listed)
    _put(parent, ROOT, group)


def _index_zarr_2(parent: Place, inner: str, entries: Entries) -> None:
    index = _parsed(parent, ".zmetadata")
    if not index:
        return
    others = {key: entry for key, entry in index["metadata"].items() if not key.startswith(inner)}
    _put(parent, ".zmetadata", index | {"metadata": _by_parent(others | entries)})


def _by_parent(listed: dict[str, Any]) -> dict[str, Any]:
    """In the order in which Zarr finds the members of a group: side by side."""
    return {path: listed[path] for path in sorted(listed, key=lambda path: (path.count("/"), path))}


def _empty_group(zarr_format: ZarrFormat) -> Entries:
    if zarr_format == 3:
        return {ROOT: {"zarr_format": 3, "node_type": "group", "attributes": {}}}
    return {".zattrs": {}, ".zgroup": {"zarr_format": 2}}


def _own_entries(group: Place) -> Entries:
    return {key: _parsed(group, key) for key in (ROOT, ".zattrs", ".zgroup") if group.has(key)}


def _parsed(place: Place, key: str) -> dict[str, Any]:
    return json.loads(place.get(key) or b"{}")


def _put(place: Place, key: str, metadata: dict[str, Any]) -> None:
    commit.put(place, key, json.dumps(metadata, indent=2).encode())
