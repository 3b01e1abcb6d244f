"""The commit of a single file, on a file system or an object store."""

import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from daskpca.inputs.files.location import Location
from daskpca.store import refusals
from daskpca.store.commit import folders


@contextmanager
def file(location: Location, check: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Yield a local path to write to, which then replaces `location` if `check` passes."""
    commit = _renamed if location.url is None else _uploaded
    with commit(location, check) as draft:
        yield draft


@contextmanager
def _renamed(location: Location, check: Callable[[], None]) -> Iterator[Path]:
    """Yield a hidden path beside the target, and rename that file when it is whole."""
    target = Path(location.root)
    draft = folders.sibling(target, "partial", secrets.token_hex(6))
    with folders.removing_on_failure(target, draft):
        draft.touch()
        folders.keep_permissions(target, draft)
        yield draft
        folders.flush_file(draft)
        check()
        draft.replace(target)
        folders.flush_folder(target.parent)


@contextmanager
def _uploaded(location: Location, check: Callable[[], None]) -> Iterator[Path]:
    """Yield a temporary path, and upload that file. A store shows only whole objects."""
    with tempfile.TemporaryDirectory(prefix="daskpca-") as folder:
        draft = Path(folder, "draft")
        yield draft
        location.fs.invalidate_cache()
        mode = "overwrite" if location.is_file() else "create"
        check()
        try:
            location.fs.put_file(str(draft), location.root, mode=mode)
        except FileExistsError:
            raise refusals.overtaken(location) from None
