"""The commit of a place that has no rename: a prefix on an object store, or a store object.

The writer creates a claim on condition that there is none, which shuts out a second writer. The
format must then keep a partial write from opening, as Zarr does until its root is written.
"""

import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from daskpca.inputs.files.location import Location
from daskpca.store import refusals
from daskpca.store.commit.drafts import Draft, in_threads
from daskpca.store.places import Place, StorePrefix

_ROOT = "zarr.json"


@contextmanager
def claimed(place: Place, is_own: Callable[[str], bool], claim: str) -> Iterator[Draft]:
    """Claim the place, and yield it as a draft. It must be vacant, but for an empty Zarr group."""
    draft = Draft(place, claim)
    with suppress(FileExistsError):  # a retry after a lost reply finds this writer's own claim
        place.put(claim, draft.token, mode="create")
    if not draft.is_held():
        raise refusals.claimed(place)
    group = empty_group(place)
    expected = set() if group is None else {_ROOT}
    if place.entries() - {claim} != expected:
        draft.release()  # another writer came and went since the first check
        raise refusals.overtaken(place)
    try:
        if group is not None:
            place.delete(_ROOT)  # with it, a partial write would open
        yield draft
    except BaseException:
        with suppress(Exception):  # the store may be out of reach: the first error says why
            _remove_entries(place, is_own)
            if group is not None:
                place.put(_ROOT, group)
            draft.release()
        raise
    with suppress(OSError):  # the result is whole, even for a writer who may not delete
        draft.release()


def empty_group(place: Place) -> bytes | None:
    """Return the metadata of the Zarr group at a place if it has no attributes, or else None."""
    document = place.get(_ROOT)
    if document is None:
        return None
    try:
        metadata = json.loads(document)
    except ValueError:  # the file is not Zarr's
        return None
    is_group = isinstance(metadata, dict) and metadata.get("node_type") == "group"
    return document if is_group and not metadata.get("attributes") else None


def _remove_entries(place: Place, is_own: Callable[[str], bool]) -> None:
    """Delete what the write has made, and nothing that somebody has put beside it meanwhile."""
    names = set(filter(is_own, place.entries()))
    keys = [key for key in place.files() if key.partition("/")[0] in names]
    for key in names.intersection(keys):  # the root first, so that nothing opens half deleted
        place.delete(key)
    in_threads(place.delete, [key for key in keys if key not in names])
    if isinstance(place, StorePrefix):
        for name in names.difference(keys):
            (place / name).clear()  # a store on a file system would keep the empty folders


def check_can_write(location: Location) -> None:
    """Refuse a bucket that takes no conditional write, by writing an object and deleting it.

    Nothing less would tell: a policy may hide the bucket, or allow only reads.
    """
    key = f".daskpca-probe-{secrets.token_hex(6)}"
    try:
        with suppress(FileExistsError):  # a retry after a lost reply finds the first try's object
            location.put(key, b"", mode="create")
    except FileNotFoundError:
        raise FileNotFoundError(
            f"Cannot write {location}: there is no such bucket. Create it."
        ) from None
    except PermissionError as error:
        raise PermissionError(
            f"Cannot write {location}: {error}. Use credentials that may write there."
        ) from error
    except OSError as error:
        raise OSError(
            f"Cannot write {location}: {error}. A store must take conditional writes "
            "(If-None-Match), which keep two writers apart. Write to a folder, and copy that."
        ) from error
    with suppress(OSError):
        location.delete(key)
