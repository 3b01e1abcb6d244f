"""The commit of a folder on a file system: it is written under a hidden name, and renamed."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from daskpca.inputs.files.location import Location, folder, is_clutter
from daskpca.store import refusals
from daskpca.store.commit.drafts import Draft
from daskpca.store.places import is_vacant

_LONGEST_NAME_BYTES = 200  # leaves room for what a sibling adds, within the usual limit of 255
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


@contextmanager
def staged(target: Path, check: Callable[[], None], claim: str) -> Iterator[Draft]:
    """Yield a hidden folder, which then replaces the target if that is vacant or `check` passes."""
    token = secrets.token_hex(6)
    staging = sibling(target, "partial", token)
    with removing_on_failure(target, staging):
        staging.mkdir()
        keep_permissions(target, staging)
        draft = Draft(folder(staging), claim)
        draft.place.put(claim, draft.token)
        yield draft
        draft.release()
        flush_tree(staging)
        if is_vacant(folder(target)):
            _move_in(staging, target)
        else:
            check()  # much may have happened there during a long write
            _swap(staging, target, sibling(target, "previous", token))


def survivor(location: Location) -> Path | None:
    """Return where the earlier result is, if an overwrite was killed after moving it aside."""
    target = Path(location.root)
    if location.url is not None or target.exists() or not target.parent.is_dir():
        return None
    prefix = sibling(target, "previous", "").name
    aside = [path for path in target.parent.iterdir() if path.name.startswith(prefix)]
    return min(aside, default=None)


def check_renamable(target: Path) -> None:
    """Refuse a target that a draft beside it could not be renamed to."""
    if os.path.ismount(target) or target == Path.cwd():
        raise ValueError(
            f"{target} is a mount point or the working directory, which a result cannot take the "
            f"place of. Name a path inside it, such as {target / 'result.zarr'}."
        )
    parent = next(path for path in target.parents if path.exists())
    if not parent.is_dir():
        raise NotADirectoryError(f"Cannot write {target}: {parent} is a file, not a folder.")
    if not os.access(parent, os.W_OK | os.X_OK):
        raise PermissionError(f"Cannot write {target}: no permission to write in {parent}.")


@contextmanager
def removing_on_failure(target: Path, draft: Path) -> Iterator[None]:
    """Make the folders above the target. If the block fails, remove them and the draft."""
    new_parents = [path for path in target.parents if not path.exists()]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException as error:
        shutil.rmtree(draft, ignore_errors=True)
        for remove in (draft.unlink, *(parent.rmdir for parent in new_parents)):
            with suppress(OSError):
                remove()
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            raise OSError(
                error.errno,
                f"{os.strerror(error.errno)} while writing {target}. Nothing there was changed. "
                "Free some space, or choose another path.",
            ) from error
        raise


def sibling(target: Path, role: str, token: str) -> Path:
    """Return a hidden path beside the target, such as ``.eof.zarr.partial-5f3a...``."""
    name = os.fsencode(target.name)[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    return target.with_name(f".{name}.{role}-{token}")


def keep_permissions(target: Path, draft: Path) -> None:
    """Give the draft the target's permissions, so that a private result stays private."""
    with suppress(OSError):  # there is none, or the file system has no permissions
        owner = stat.S_IMODE(draft.stat().st_mode) & stat.S_IRWXU
        draft.chmod(stat.S_IMODE(target.stat().st_mode) | owner)


def _move_in(staging: Path, target: Path) -> None:
    """Rename the draft onto nothing or an empty folder. Refuse any other, so writers never mix."""
    try:
        with suppress(FileNotFoundError):
            for path in target.iterdir():
                if is_clutter(path.name):
                    path.unlink()
            target.rmdir()
        staging.rename(target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            raise refusals.overtaken(folder(target)) from None
        raise
    flush_folder(target.parent)


def _swap(staging: Path, target: Path, aside: Path) -> None:
    """Move the target aside, move the draft in, and delete the old result or put it back."""
    try:
        with suppress(FileNotFoundError):  # another writer is in the middle of its swap
            target.rename(aside)
        _move_in(staging, target)
        _discard(aside)
    except BaseException:  # Ctrl-C can come between any two steps: the disk says how far this got
        if not staging.exists():
            _discard(aside)
        elif aside.exists():
            _put_back(aside, target)
        raise


def _discard(result: Path) -> None:
    """Delete a result, starting with the files at its top so that half a store does not open."""
    with suppress(OSError):
        for path in result.iterdir():
            if path.is_file():
                path.unlink()
    shutil.rmtree(result, ignore_errors=True)


def _put_back(aside: Path, target: Path) -> None:
    try:
        aside.rename(target)
    except OSError as error:
        raise type(error)(
            f"Could not replace {target} ({error.strerror}). The earlier result is at {aside}."
        ) from error


def remove_empty_folders(root: Path) -> None:
    """Remove every folder under the root that holds no file at any depth."""
    for path in sorted(root.rglob("*"), reverse=True):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def flush_tree(root: Path) -> None:
    """Force all under a folder onto the disk, so that a power cut cannot leave it half there."""
    for path in (*root.rglob("*"), root):
        if path.is_dir():
            flush_folder(path)
        else:
            flush_file(path)


def flush_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def flush_folder(path: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
