"""Where a file or a store lies: a folder, or a prefix behind a URL."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import parse_qsl

import fsspec
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore
from zarr.storage import StorePath as ZarrPath

from daskpca.credentials import StorageOptions, redact, require_unmasked
from daskpca.engine.fetching.client_choice import client_of_file_system
from daskpca.engine.fetching.clients import Client
from daskpca.engine.fetching.web import despite_busy_server
from daskpca.engine.sources.origins import Origin
from daskpca.inputs.files.protocol_options import options_for

StorePath = str | os.PathLike[str]

WEB = ("http://", "https://")
_AZURE = ("az://", "abfs://", "abfss://")
_SIGNS_OF_CHANGE = ("size", "mtime", "ETag", "etag", "generation", "Last-Modified")
_URL = re.compile(r"([a-z][a-z0-9+]*::)*[a-z][a-z0-9+]+://")
_CACHES = re.compile(r"^((simplecache|filecache|blockcache|cached)::)+")
# What file managers and network file systems leave in any folder, and a writer who may not delete.
_CLUTTER = re.compile(
    r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.directory|\.nfs[0-9a-f]+|\.daskpca-probe-[0-9a-f]+"
)


@dataclass(frozen=True, repr=False)
class Location:
    """A place that holds keys such as "components/c/0/0". Its `str` is safe to show."""

    fs: fsspec.AbstractFileSystem
    root: str
    url: str | None = None  # None on the local file system
    options: dict = field(default_factory=dict)

    is_shared: ClassVar[bool] = True
    """The workers of a cluster are taken to reach it too."""

    def __str__(self) -> str:
        return self.root if self.url is None else redact(self.url)

    def __truediv__(self, key: str) -> Self:
        url = None if self.url is None else _with_key(self.url, key)
        return replace(self, root=f"{self.root}/{key}", url=url)

    @property
    def client(self) -> Client:
        """A client that makes many requests at once. Its key for this place is ``root``."""
        return client_of_file_system(self.fs, self.root)

    def uncached(self) -> "Location":
        """The place itself, behind any cache: a writer must see what is there now."""
        if self.url is None or not _CACHES.match(self.url):
            return self
        return locate(_CACHES.sub("", self.url), self.options)

    def zarr_store(self, *, read_only: bool = False) -> Store:
        if self.url is None:
            return LocalStore(self.root, read_only=read_only)
        if "::" in self.url or self.url.startswith(_AZURE):
            # A cache passes for asynchronous, but runs its requests on fsspec's own event loop.
            # An asynchronous file system for Azure has no loop to close on, and fails at exit.
            threaded = AsyncFileSystemWrapper(self.fs, asynchronous=True)
            return FsspecStore(threaded, read_only=read_only, path=self.root)
        return FsspecStore.from_url(self.url, self.options, read_only=read_only)

    def zarr_path(self, *, read_only: bool = False) -> ZarrPath:
        return ZarrPath(self.zarr_store(read_only=read_only))

    @contextmanager
    def downloaded(self) -> Iterator[Path]:
        """The path of this file or, if it lies behind a URL, of a temporary copy."""
        if self.url is None:
            yield Path(self.root)
            return
        with tempfile.TemporaryDirectory(prefix="daskpca-") as parent:
            copy = Path(parent, "copy")
            self.fs.get_file(self.root, str(copy))
            yield copy

    def exists(self) -> bool:
        self.fs.invalidate_cache()
        return self.fs.exists(self.root)

    def version(self, key: str) -> object:
        """What changes when the key is written anew; None if it is absent."""
        self.fs.invalidate_cache()
        try:
            facts = self.fs.info((self / key).root)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return tuple(facts.get(name) for name in ("size", "ino", "mtime", "ETag", "LastModified"))

    def has(self, key: str) -> bool:
        with suppress(PermissionError):  # how a bucket that hides its listing says no
            return self.fs.exists((self / key).root)
        return False

    def get(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return self.fs.cat_file((self / key).root)
        return None

    def put(self, key: str, content: bytes, mode: str = "overwrite") -> None:
        self.fs.pipe_file((self / key).root, content, mode=mode)

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file((self / key).root)

    def is_file(self) -> bool:
        return self.fs.isfile(self.root)

    def entries(self) -> set[str]:
        """The names of the files and folders directly inside."""
        self.fs.invalidate_cache()
        with suppress(FileNotFoundError, NotADirectoryError):
            return self._keys(self.fs.ls(self.root, detail=False))
        return set()

    def files(self) -> set[str]:
        """The keys of the files at any depth."""
        self.fs.invalidate_cache()
        return self._keys(self.fs.find(self.root))

    def _keys(self, paths: list[str]) -> set[str]:
        keys = {path.removeprefix(self.root).strip("/") for path in paths}
        return {key for key in keys if key and not is_clutter(key.rpartition("/")[2])}


class FileOrigin(Origin):
    """A single file, at any location."""

    def __init__(self, file: Location) -> None:
        self._file = file
        self.name = str(file)

    def version(self, key: str) -> str:
        self._file.fs.invalidate_cache(self._file.root)
        facts = self._file.fs.info(self._file.root)
        return " ".join(str(facts[name]) for name in _SIGNS_OF_CHANGE if name in facts)


def _with_key(url: str, key: str) -> str:
    """The URL of a key. In a chain such as ``zip://folder::s3://...``, the first path takes it."""
    protocols, _, paths = url.partition("://")
    path, separator, rest = paths.partition("::")
    return f"{protocols}://{path}/{key}{separator}{rest}"


def is_clutter(name: str) -> bool:
    return _CLUTTER.fullmatch(name) is not None


def folder(path: Path) -> Location:
    return Location(LocalFileSystem(auto_mkdir=True), path.as_posix())


def locate(path: StorePath | Location, storage_options: StorageOptions) -> Location:
    """The place that a user's path or URL names.

    A local path becomes absolute, so that the workers of a cluster find it too.
    """
    if isinstance(path, Location):
        return path
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise TypeError(
            f"A store is named by a str, an os.PathLike or a URL, not by a {type(path).__name__}. "
            "to_zarr and from_zarr also take a store object of Zarr's."
        )
    text = re.sub("^(file|local)://", "", text)
    if not _URL.match(text):
        return folder(Path(text).expanduser().resolve())
    require_unmasked(text)
    url = text.rstrip("/")
    options = options_for(url, storage_options)
    if url.startswith(WEB):
        url, options = _for_the_web(url, options)
    fs, root = fsspec.url_to_fs(url, **options)
    return Location(fs, root, url, options)


def _for_the_web(url: str, options: dict) -> tuple[str, dict]:
    """The URL without its query, and options that send the query, such as a signature, always."""
    url, _, query = url.partition("?")
    params = {**options.get("params", {}), **dict(parse_qsl(query, keep_blank_values=True))}
    client = {"middlewares": (despite_busy_server,), **options.get("client_kwargs", {})}
    options = options | {"client_kwargs": client}
    if params:
        options["params"] = params
    return url.rstrip("/"), options
