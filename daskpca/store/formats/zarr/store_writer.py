"""Writes a result as a Zarr store that opens only once it is whole."""

import json
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import zarr
from zarr.storage import MemoryStore

from daskpca.store import commit, refusals
from daskpca.store.commit import claims
from daskpca.store.commit.drafts import Draft, in_threads, is_unfinished
from daskpca.store.formats.zarr import array_writer, stored_result
from daskpca.store.formats.zarr.array_writer import Fill, ZarrFormat
from daskpca.store.formats.zarr.group_seals import MissingChunkError, Node, ZarrSeal, checksum
from daskpca.store.formats.zarr.stored_result import METADATA, ROOT, ROOT_COPY, ROOT_COPY_GROUPS
from daskpca.store.groups import PlainGroup
from daskpca.store.places import Place, is_vacant

Documents = dict[str, bytes]
"""Zarr's files of metadata, by their keys."""


def check(place: Place, overwrite: bool) -> None:
    """Refuse a place that holds anything, unless that is a result which may be replaced."""
    if is_vacant(place):
        return
    if claims.empty_group(place) and place.entries() == {ROOT}:
        return
    stored_result.untouched(place)
    if not commit.can_swap(place):
        raise refusals.cannot_swap(place)
    if not overwrite:
        raise refusals.needs_overwrite(place)


def write(
    place: Place,
    groups: Mapping[str, PlainGroup],
    *,
    overwrite: bool,
    origin: int,
    zarr_format: ZarrFormat,
    progress: bool | None,
) -> Documents:
    """Store the groups, which are keyed by their paths, and return the metadata that was written.

    The root comes last, once every chunk has been seen to arrive.
    """
    metadata = _StoreMetadata(groups, zarr_format)
    own_names = {*METADATA, *groups, *groups[""].arrays}
    with commit.directory(
        place, check=lambda: check(place, overwrite), is_own=lambda name: name in own_names
    ) as draft:
        metadata.put(draft, metadata.arrays)
        arrays = {
            path: array_writer.writable(draft.place, path, array.metadata)
            for path, array in metadata.arrays.items()
        }
        fills = [Fill(arrays[path], values) for path, values in metadata.values.items()]
        array_writer.write(draft, fills, progress)
        metadata.seal(seal_of(metadata.groups | arrays, origin, draft))
        remove_unfinished(draft)
        metadata.put(draft, [name for name in groups if name])
        metadata.put(draft, [""])
    return metadata.documents()


def seal_of(nodes: Mapping[str, Node], origin: int, draft: Draft) -> ZarrSeal:
    """Return the seal of the nodes that were just written. Refuse a draft that lacks a chunk."""
    try:
        checksums = in_threads(lambda path: checksum(path, nodes[path]), nodes)
    except MissingChunkError as error:
        raise refusals.not_arrived(error.args[0], draft.place) from None
    return ZarrSeal(origin, dict(zip(nodes, checksums, strict=True)))


def remove_unfinished(draft: Draft) -> None:
    """Delete the temporary files of workers that were killed in the middle of a write."""
    in_threads(draft.place.delete, filter(is_unfinished, draft.place.files()))


class _StoreMetadata:
    """A store's metadata, made in memory so that each file can be written when its turn comes."""

    def __init__(self, groups: Mapping[str, PlainGroup], zarr_format: ZarrFormat) -> None:
        self._files: dict[str, Any] = {}
        self._store = MemoryStore(self._files)
        self.groups: dict[str, zarr.Group] = {}
        self.arrays: dict[str, zarr.Array] = {}
        self.values: dict[str, Any] = {}
        for name, group in groups.items():
            attrs = dict(group.attrs)
            if name in ROOT_COPY_GROUPS:
                attrs[ROOT_COPY] = json.dumps(groups[""].attrs)
            self.groups[name] = zarr.create_group(
                self._store, path=name, attributes=attrs, zarr_format=zarr_format
            )
            for key, array in group.arrays.items():
                path = f"{name}/{key}".lstrip("/")
                self.arrays[path] = array_writer.create(self._store, path, array, zarr_format)
                self.values[path] = array.values

    def seal(self, seal: ZarrSeal) -> None:
        """Add the seal to the root, and consolidate all metadata there, as xarray expects."""
        self.groups[""].update_attributes(seal.as_attribute())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            zarr.consolidate_metadata(self._store)

    def put(self, draft: Draft, paths: Iterable[str]) -> None:
        """Write the metadata of the groups or arrays at these paths."""

        def put_node(path: str) -> None:
            for key in (f"{path}/{name}".lstrip("/") for name in METADATA):
                if key in self._files:
                    draft.place.put(key, self._files[key].to_bytes())

        in_threads(put_node, paths)

    def documents(self) -> Documents:
        """Return the content of each file of metadata, by its key."""
        return {key: buffer.to_bytes() for key, buffer in self._files.items()}
