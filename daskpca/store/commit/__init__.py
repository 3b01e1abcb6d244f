"""Makes a write whole or absent, in one way for each kind of destination.

==========================  ==============================================================
A folder                    is written under a hidden name, and renamed (`folders`)
A file                      likewise, or is uploaded once it is whole (`files`)
A prefix or a store object  is claimed, and opens only with the last key written (`claims`)
An Icechunk session         is put back as it was if the write fails (`sessions`)
==========================  ==============================================================

A commit knows no format. Its caller says whether what is there may be replaced.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from daskpca.inputs.files.location import WEB, Location
from daskpca.store.commit import claims, folders, sessions
from daskpca.store.commit.drafts import CLAIM, Draft
from daskpca.store.commit.files import file
from daskpca.store.places import Place, StorePrefix

__all__ = [
    "CLAIM",
    "Draft",
    "can_swap",
    "check_reachable",
    "check_writable",
    "directory",
    "file",
    "put",
]


def directory(
    place: Place, check: Callable[[], None], is_own: Callable[[str], bool], claim: str = CLAIM
) -> AbstractContextManager[Draft]:
    """Give a draft of many keys, which becomes `place` on success and vanishes on failure.

    `check` raises unless what is at `place` may be replaced. `is_own` says whether this write makes
    an entry of that name, which a failure then removes. `claim` names the key that marks the draft.
    """
    if isinstance(place, Location) and place.url is None:
        return folders.staged(Path(place.root), check, claim)
    if isinstance(place, StorePrefix) and place.is_session:
        return sessions.restored_on_failure(place, check)
    return claims.claimed(place, is_own, claim)


def put(place: Place, key: str, content: bytes) -> None:
    """Write or replace one small key, whole or not at all."""
    if isinstance(place, Location) and place.url is None:
        with file(place / key) as draft:
            draft.write_bytes(content)
    else:
        place.put(key, content)


def can_swap(place: Place) -> bool:
    """Return whether a result of many keys can replace another here, with one always whole."""
    return place.url is None if isinstance(place, Location) else place.is_session


def check_writable(place: Place) -> None:
    """Refuse a kind of place that takes no write. This asks no server."""
    if isinstance(place, Location):
        if place.url is not None and place.url.startswith(WEB):
            raise ValueError(f"{place} can only be read. Write to a folder or an object store.")
    elif place.store.read_only:
        raise ValueError(f"{place} is read-only. Open it for writing.")
    elif not (place.store.supports_deletes and place.store.supports_listing):
        raise ValueError(f"{place} cannot take back a failed write. Write a folder, and copy that.")


def check_reachable(place: Place) -> None:
    """Refuse now a place where the commit would fail when the work is done."""
    check_writable(place)
    if not isinstance(place, Location):
        return
    if place.url is None:
        folders.check_renamable(Path(place.root))
    else:
        claims.check_can_write(place)
