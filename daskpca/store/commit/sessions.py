"""The commit of a place in an Icechunk session. The user then commits the session itself."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from daskpca.inputs.files.location import folder
from daskpca.store.commit.drafts import Draft
from daskpca.store.places import Place, StorePrefix

_EMPTY_GROUP = json.dumps({"zarr_format": 3, "node_type": "group"}).encode()


@contextmanager
def restored_on_failure(place: StorePrefix, check: Callable[[], None]) -> Iterator[Draft]:
    """Empty the place, and yield it as a draft.

    After a failure it holds what it held before, so that committing the session loses nothing.
    """
    check()
    with tempfile.TemporaryDirectory(prefix="daskpca-") as path:
        backup = folder(Path(path))
        _copy(place, backup)
        try:
            place.clear()
            place.put("zarr.json", _EMPTY_GROUP)  # only a group can be listed and cleared
            yield Draft(place, claim=None)
        except BaseException:
            place.clear()
            _copy(backup, place)
            raise


def _copy(source: Place, target: Place) -> None:
    """Copy every key, the metadata first: Icechunk takes no chunk of an array that it lacks."""
    for key in sorted(source.files(), key=lambda key: (not key.endswith("zarr.json"), len(key))):
        target.put(key, source.get(key) or b"")
