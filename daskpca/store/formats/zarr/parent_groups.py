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
    """Return the names along the path of a group. The root has none."""
    if not isinstance(group, str | None):
        raise TypeError(f'group is a path within the store, such as "eof", and not {group!r}.')
    names = [name for name in (group or "").replace("\\", "/").split("/") if name]
    for name in names:
        if name in (".", "..", *METADATA) or "::" in name:
            raise ValueError(f'{name!r} cannot name a group. Give a path such as "models/eof".')
    return names


def lineage(store: Place, names: list[str]) -> list[Place]:
    """Return the store, and each group from there down to the result's own."""
    places = [store]
    for name in names:
        places.append(places[-1] / name)
    return places


def zarr_format_within(lineage: list[Place]) -> ZarrFormat:
    """Return the Zarr format of the nearest group above the result, or 3 if there is none.

    A parent that is an array or a file is refused.
    """
    zarr_format: ZarrFormat = 3
    for parent in lineage[:-1]:
        if parent.is_file() or parent.has(".zarray") or "shape" in _read_json(parent, ROOT):
            raise FileExistsError(
                f"{parent} is an array or a file, which cannot hold a group. Choose another path."
            )
        zarr_format = zarr_format_at(parent) or zarr_format
    return zarr_format


def register(
    lineage: list[Place], names: list[str], documents: Documents, zarr_format: ZarrFormat
) -> None:
    """Create any missing groups above the result, and list it in their consolidated metadata.

    `documents` is the result's own metadata.
    """
    entries = {key: json.loads(text) for key, text in documents.items() if key != ".zmetadata"}
    result_path = ""  # like the keys of the entries, it is relative to the parent in hand
    store = lineage[0]
    for parent, name in zip(reversed(lineage[:-1]), reversed(names), strict=True):
        entries = {f"{name}/{key}": entry for key, entry in entries.items()}
        result_path = f"{name}/{result_path}"
        is_new = zarr_format_at(parent) is None
        own = _empty_group(zarr_format) if is_new else _own_entries(parent)
        if is_new:
            for key, entry in own.items():
                _put_json(parent, key, entry)
        start_consolidated = is_new and parent is store and _holds_only(store, name)
        if zarr_format == 3:
            _consolidate_zarr_3(parent, result_path, entries, start_consolidated)
        else:
            _consolidate_zarr_2(parent, result_path, entries)
        entries |= own


def _holds_only(store: Place, name: str) -> bool:
    """Return whether consolidated metadata of this one name would be complete, and of use."""
    if isinstance(store, StorePrefix) and not store.store.supports_consolidated_metadata:
        return False
    return store.entries() == {name, ROOT}


def _consolidate_zarr_3(
    parent: Place, result_path: str, entries: Entries, start_consolidated: bool
) -> None:
    """Replace the result's entries in the parent's consolidated metadata, if it has any.

    With `start_consolidated`, the parent is given consolidated metadata first.
    """
    group = _read_json(parent, ROOT)
    if start_consolidated:
        group["consolidated_metadata"] = {
            "kind": "inline",
            "must_understand": False,
            "metadata": {},
        }
    consolidated = group.get("consolidated_metadata")
    if not consolidated:
        return
    listed = {
        path: node
        for path, node in consolidated["metadata"].items()
        if not path.startswith(result_path)
    }
    for key, entry in entries.items():
        node = {part: value for part, value in entry.items() if part != "consolidated_metadata"}
        listed[key.removesuffix(f"/{ROOT}")] = node
    consolidated["metadata"] = _sorted_by_depth(listed)
    _put_json(parent, ROOT, group)


def _consolidate_zarr_2(parent: Place, result_path: str, entries: Entries) -> None:
    """Replace the result's entries in the parent's .zmetadata, if it has one."""
    consolidated = _read_json(parent, ".zmetadata")
    if not consolidated:
        return
    others = {
        key: entry
        for key, entry in consolidated["metadata"].items()
        if not key.startswith(result_path)
    }
    _put_json(parent, ".zmetadata", consolidated | {"metadata": _sorted_by_depth(others | entries)})


def _sorted_by_depth(listed: dict[str, Any]) -> dict[str, Any]:
    """Return the entries with the members of each group side by side, as Zarr expects them."""
    return {path: listed[path] for path in sorted(listed, key=lambda path: (path.count("/"), path))}


def _empty_group(zarr_format: ZarrFormat) -> Entries:
    if zarr_format == 3:
        return {ROOT: {"zarr_format": 3, "node_type": "group", "attributes": {}}}
    return {".zattrs": {}, ".zgroup": {"zarr_format": 2}}


def _own_entries(group: Place) -> Entries:
    """Return the metadata of the group itself, without that of its members."""
    return {key: _read_json(group, key) for key in (ROOT, ".zattrs", ".zgroup") if group.has(key)}


def _read_json(place: Place, key: str) -> dict[str, Any]:
    return json.loads(place.get(key) or b"{}")


def _put_json(place: Place, key: str, metadata: dict[str, Any]) -> None:
    commit.put(place, key, json.dumps(metadata, indent=2).encode())
