"""Appends samples to a Zarr result where it lies, in a folder or on an object store.

The new values go beyond the ends of the arrays, where no reader looks. Then one write of the root,
whose consolidated metadata holds every shape, makes all of them part of the result. So an append
that is killed leaves the result as it was, and the next one clears what it left.
"""

import copy
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from daskpca.inputs.files.location import Location
from daskpca.store import commit, refusals
from daskpca.store.commit import folders
from daskpca.store.commit.drafts import Draft, in_threads, new_token
from daskpca.store.formats.zarr import array_writer, store_writer, stored_result
from daskpca.store.formats.zarr.array_writer import Fill
from daskpca.store.formats.zarr.group_seals import Node, ZarrSeal
from daskpca.store.formats.zarr.stored_result import APPEND_CLAIM, ROOT, StoredResult, dimensions
from daskpca.store.groups import RECIPE, PlainGroup

Metadata = dict[str, Any]


def append(
    location: Location, seal: ZarrSeal, longer: PlainGroup, dim: str, progress: bool | None
) -> None:
    """Make the result that has this seal into `longer`, which has more samples along `dim`.

    Of two appends at once, the later takes the claim over, and the earlier stops.
    """
    earlier_claim = location.get(APPEND_CLAIM)
    if earlier_claim is not None:
        _take_over(location, stored_result.claimed_dimension(earlier_claim))
    draft = _claim(location, dim)
    try:
        result = StoredResult.at(location)
        if result.seal != seal:
            raise refusals.written_meanwhile(location)
        _grow(draft, result, seal, longer, dim, progress)
    except BaseException:
        with suppress(Exception):  # the first error says more, and the next append tries again
            if draft.is_held():
                _roll_back(draft, dim)
                draft.release()
        raise
    with suppress(OSError):  # the result is whole
        draft.release()


def _claim(location: Location, dim: str) -> Draft:
    """Claim the result for an append along `dim`, in the place of any earlier claim."""
    draft = Draft(location, APPEND_CLAIM, new_token() + b" " + dim.encode())
    commit.put(location, APPEND_CLAIM, draft.token)
    return draft


def _take_over(location: Location, dim: str) -> None:
    """Clear what another append has written, and check that the result is then unchanged."""
    draft = _claim(location, dim)
    _roll_back(draft, dim)
    draft.release()
    stored_result.require_unchanged(StoredResult.at(location, consolidated=False))


def _grow(
    draft: Draft,
    result: StoredResult,
    seal: ZarrSeal,
    longer: PlainGroup,
    dim: str,
    progress: bool | None,
) -> None:
    """Write the new chunks, then each array's metadata, and last the root with its new seal."""
    location: Any = draft.place
    root = json.loads(location.get(ROOT))
    root["attributes"][RECIPE] = longer.attrs[RECIPE]
    listed = root["consolidated_metadata"]["metadata"]
    grown = {}
    fills = []
    for path, (array, axis) in _arrays_along(result, dim).items():
        values = longer.arrays[path].values
        listed[path]["shape"] = list(values.shape)
        grown[path] = array_writer.writable(location, path, listed[path])
        fills.append(Fill(grown[path], values[_index_from(array.shape[axis], axis)]))
    array_writer.write(draft, fills, progress)
    new_root = zarr.create_group({}, attributes=root["attributes"])  # in memory, for its checksum
    changed: dict[str, Node] = {"": new_root, **grown}
    checksums = seal.checksums | store_writer.seal_of(changed, seal.origin, draft).checksums
    root["attributes"] |= ZarrSeal(seal.origin, checksums).as_attribute()
    store_writer.remove_unfinished(draft)
    if location.url is None:
        for path in grown:
            folders.flush_tree(Path(location.root, path))
    for path in grown:
        _put_metadata(draft, f"{path}/{ROOT}", listed[path])
    _put_metadata(draft, ROOT, root)


def _roll_back(draft: Draft, dim: str) -> None:
    """Undo an unfinished append: put every array back as the root describes it."""
    result = StoredResult.at(draft.place)
    listed = json.loads(draft.place.get(ROOT) or b"")["consolidated_metadata"]["metadata"]
    blanks = []
    for path, (array, axis) in _arrays_along(result, dim).items():
        own = json.loads(draft.place.get(f"{path}/{ROOT}") or b"")
        if own["shape"] != listed[path]["shape"]:
            _put_metadata(draft, f"{path}/{ROOT}", own | {"shape": listed[path]["shape"]})
        blanks.append(_blank_end(draft, path, listed[path], array, axis))
    in_threads(draft.place.delete, result.appended_chunks())
    array_writer.write(draft, blanks, progress=False)
    store_writer.remove_unfinished(draft)
    if isinstance(draft.place, Location) and draft.place.url is None:
        for path in _arrays_along(result, dim):
            folders.remove_empty_folders(Path(draft.place.root, path))


def _blank_end(draft: Draft, path: str, metadata: Metadata, array: zarr.Array, axis: int) -> Fill:
    """Return the write that blanks the part of the last chunks beyond the array's end."""
    spare = -array.shape[axis] % array.chunks[axis]
    padded = copy.deepcopy(metadata)
    padded["shape"][axis] += spare
    shape = (*array.shape[:axis], spare, *array.shape[axis + 1 :])
    blank = np.broadcast_to(np.array(array.fill_value, array.dtype), shape)
    return Fill(array_writer.writable(draft.place, path, padded), blank)


def _arrays_along(result: StoredResult, dim: str) -> Mapping[str, tuple[zarr.Array, int]]:
    """Return the root's arrays that have this dimension, each with the number of that axis."""
    return {
        path: (array, dimensions(array).index(dim))
        for path, array in result.arrays.items()
        if "/" not in path and dim in dimensions(array)
    }


def _index_from(start: int, axis: int) -> tuple[slice, ...]:
    """Return the index that selects from `start` onwards along one axis."""
    return (*[slice(None)] * axis, slice(start, None))


def _put_metadata(draft: Draft, key: str, metadata: Metadata) -> None:
    draft.require_held()
    commit.put(draft.place, key, json.dumps(metadata, indent=2).encode())
