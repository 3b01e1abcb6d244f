"""Where a source's values are stored, and which versions of its files a read has seen.

A checkpoint needs both: it belongs to one origin, and to the files as they were when it read them.
"""

import abc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from daskpca.engine.fetching.clients import Client

_this_thread = threading.local()


class FileVersion(NamedTuple):
    """One of an origin's files, as it was when it was read."""

    origin: str
    key: str
    version: str


class Origin(abc.ABC):
    """The files of one stored array or table."""

    name: str
    """A name that tells this origin from all others, in any process. It holds no credential."""

    @abc.abstractmethod
    def version(self, key: str) -> str:
        """Return text that changes when a file is written anew: its size and time, or an ETag."""

    def will_read(self, key: str = "") -> None:
        """Note a file's version, if a checkpoint wants it. A source calls this before it reads."""
        if is_noting():
            self.has_read(key, self.version(key))

    def has_read(self, key: str, version: str) -> None:
        """Note a version that came with the file's bytes."""
        if is_noting():
            _this_thread.versions.add(FileVersion(self.name, key, version))


class StoredOrigin(Origin):
    """An origin whose files daskpca reads by itself."""

    client: Client | None
    """The client that fetches the files; None if they are local."""
    opened_version: str | None = None
    """The version that a single remote file had when it was opened."""

    @abc.abstractmethod
    def address(self, key: str) -> str:
        """Return the path of one of the files or, if that is remote, the client's key for it."""


class RemoteOrigin(StoredOrigin):
    """A file, or a folder of chunks, behind a client. ``array`` names an array within the file."""

    client: Client

    def __init__(
        self, client: Client, root: str, array: object = None, version: str | None = None
    ) -> None:
        self.client = client
        self.opened_version = version
        self._root = root
        self.name = f"{client.name_of(root)}:{array}" if array else client.name_of(root)

    def address(self, key: str) -> str:
        return joined_key(self._root, key)

    def version(self, key: str) -> str:
        return self.client.start(self.client.version(self.address(key))).result()


class LocalOrigin(StoredOrigin):
    """A local file, or a folder of chunks. ``array`` names an array within the file."""

    client = None

    def __init__(self, path: str | Path, array: object = None) -> None:
        self._path = Path(path).absolute()
        self.name = f"{self._path}:{array}" if array else str(self._path)

    def address(self, key: str) -> str:
        return str(self._path / key)

    def version(self, key: str) -> str:
        try:
            status = (self._path / key).stat()
        except FileNotFoundError:
            return "absent"
        return f"{status.st_size} {status.st_mtime_ns}"


def joined_key(folder: str, key: str) -> str:
    """Return the key of a file in a folder of a remote store. Either name may be empty."""
    if folder and key:
        return f"{folder}/{key}"
    return folder or key


def is_noting() -> bool:
    """Whether this thread is inside ``noting_versions``."""
    return getattr(_this_thread, "versions", None) is not None


@contextmanager
def noting_versions() -> Iterator[set[FileVersion]]:
    """Collect the versions of the files that this thread reads, even deep inside a Dask graph."""
    outer = getattr(_this_thread, "versions", None)
    _this_thread.versions = set()
    try:
        yield _this_thread.versions
    finally:
        _this_thread.versions = outer
