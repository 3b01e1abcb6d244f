"""Where a source's values are stored, and which versions of its files a read has seen.

A checkpoint needs both: it belongs to one origin, and to the files as they were when it read them.
"""

import abc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_this_thread = threading.local()


class FileVersion(NamedTuple):
    """One of an origin's files, as it was when it was read."""

    origin: str
    key: str
    version: str


class Origin(abc.ABC):
    """The files of one stored array or table."""

    name: str
    """Tells it from all others, in any process. It holds no credential."""

    @abc.abstractmethod
    def version(self, key: str) -> str:
        """What changes when one of its files is written anew: size and time, or an ETag."""

    def will_read(self, key: str = "") -> None:
        """Note a file's version, if a checkpoint wants it. A source calls this before it reads."""
        if is_noting():
            self.has_read(key, self.version(key))

    def has_read(self, key: str, version: str) -> None:
        """Note a version that came with the file's bytes."""
        if is_noting():
            _this_thread.versions.add(FileVersion(self.name, key, version))


class LocalOrigin(Origin):
    """A file, or a folder of chunks. ``part`` names an array within the file."""

    def __init__(self, path: str | Path, part: object = None) -> None:
        self._path = Path(path).absolute()
        self.name = f"{self._path}:{part}" if part else str(self._path)

    def version(self, key: str) -> str:
        try:
            status = (self._path / key).stat()
        except FileNotFoundError:
            return "absent"
        return f"{status.st_size} {status.st_mtime_ns}"


def is_noting() -> bool:
    return getattr(_this_thread, "versions", None) is not None


@contextmanager
def noting_versions() -> Iterator[set[FileVersion]]:
    """The versions of the files that this thread reads in the block, even deep in a Dask graph."""
    outer = getattr(_this_thread, "versions", None)
    _this_thread.versions = set()
    try:
        yield _this_thread.versions
    finally:
        _this_thread.versions = outer
