"""Make a write whole or absent: by a rename on a file system, by a claim on an object store."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from daskpca.inputs.files.location import WEB, Location, folder, is_clutter
from daskpca.store.arrays import in_threads
from daskpca.store.checks import CLAIM, ROOT, check_replaceable, claimed, is_vacant

_LONGEST_NAME_BYTES = 200  # leaves room for what a sibling adds, within the usual limit of 255
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


def check_writable(location: Location, overwrite: bool) -> None:
    """Refuse now what would otherwise be refused when the work is done."""
    if not _is_on_web(location) and not is_vacant(location):
        check_replaceable(location, overwrite)
    check_reachable(location)


def check_reachable(location: Location) -> None:
    if _is_on_web(location):
        raise ValueError(f"{location} can only be read. Write to a folder or an object store.")
    if location.url is None:
        _check_renamable(Path(location.root))
    else:
        _probe(location)


def _is_on_web(location: Location) -> bool:
    return location.url is not None and location.url.startswith(WEB)


def transaction(location: Location, overwrite: bool) -> AbstractContextManager[Location]:
    """A place to write to, which becomes `location` on success and vanishes on failure."""
    return _staged(Path(location.root), overwrite) if location.url is None else _claimed(location)


def survivors(location: Location) -> list[Path]:
    """Earlier results that a killed overwrite had moved aside."""
    target = Path(location.root)
    if location.url is not None or not target.parent.is_dir():
        return []
    prefix = sibling(target, "previous", "").name
    aside = (path for path in target.parent.iterdir() if path.name.startswith(prefix))
    return sorted(path for path in aside if (path / ROOT).exists())


def _check_renamable(target: Path) -> None:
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


def _probe(location: Location) -> None:
    """Only a write shows that writing works: a policy may hide the bucket, or allow only reads."""
    key = f"{location.root}/.daskpca-probe-{secrets.token_hex(6)}"
    try:
        with suppress(FileExistsError):  # its own, sent again after a lost reply
            location.fs.pipe_file(key, b"", mode="create")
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
        location.fs.rm_file(key)


@contextmanager
def _claimed(location: Location) -> Iterator[Location]:
    token = secrets.token_hex(16).encode()
    try:
        location.put(CLAIM, token, mode="create")
    except FileExistsError:
        if location.get(CLAIM) != token:  # it is its own, if a lost reply made it be sent again
            raise claimed(location) from None
    if location.entries() - {CLAIM}:  # another writer came and went since the first check
        location.delete(CLAIM)
        raise _overtaken(location)
    try:
        yield location
    except BaseException:
        with suppress(Exception):  # the store may be out of reach: the first error says why
            location.delete(ROOT)
            in_threads(location.delete, location.files() - {CLAIM})
            location.delete(CLAIM)
        raise
    with suppress(OSError):  # the result is whole, even for a writer who may not delete
        location.delete(CLAIM)


@contextmanager
def _staged(target: Path, overwrite: bool) -> Iterator[Location]:
    token = secrets.token_hex(6)
    staging = sibling(target, "partial", token)
    with tidying(target, staging):
        staging.mkdir()
        yield folder(staging)
        _flush_tree(staging)
        if is_vacant(folder(target)):
            _move_in(staging, target)
        else:  # much may have happened there during a long write
            check_replaceable(folder(target), overwrite)
            _swap(staging, target, sibling(target, "previous", token))


@contextmanager
def tidying(target: Path, draft: Path) -> Iterator[None]:
    """Makes the folders above the target. On failure it removes them, and the draft."""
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
            advice = "Nothing there was changed. Free some space, or choose another path"
            cause = os.strerror(error.errno)
            raise OSError(error.errno, f"{cause} while writing {target}. {advice}.") from error
        raise


def sibling(target: Path, role: str, token: str) -> Path:
    name = os.fsencode(target.name)[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    return target.with_name(f".{name}.{role}-{token}")


def _move_in(staging: Path, target: Path) -> None:
    """Rename onto nothing or an empty folder. Any other is refused, so writers never mix."""
    try:
        with suppress(FileNotFoundError):
            for path in target.iterdir():
                if is_clutter(path.name):
                    path.unlink()
            target.rmdir()
        staging.rename(target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            raise _overtaken(folder(target)) from None
        raise
    flush_folder(target.parent)


def _swap(staging: Path, target: Path, aside: Path) -> None:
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


def _discard(store: Path) -> None:
    with suppress(OSError):
        (store / ROOT).unlink()  # first, so that a half-deleted store does not open
    shutil.rmtree(store, ignore_errors=True)


def _put_back(aside: Path, target: Path) -> None:
    try:
        aside.rename(target)
    except OSError as error:
        raise type(error)(
            f"Could not replace {target} ({error.strerror}). The earlier result is at {aside}."
        ) from error


def _overtaken(location: Location) -> FileExistsError:
    return FileExistsError(f"{location} already exists: another writer got there first.")


def _flush_tree(root: Path) -> None:
    """Get the contents onto the disk before the rename, which a power cut could outlive."""
    for path in (*root.rglob("*"), root):
        if path.is_dir():
            flush_folder(path)
        else:
            with path.open("r+b") as file:
                os.fsync(file.fileno())


def flush_folder(path: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
