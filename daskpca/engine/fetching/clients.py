"""Clients, which get bytes from a store through the user's own library, with all its options."""

import abc
import asyncio
import contextlib
import functools
import os
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import numpy as np
from dask.tokenize import tokenize
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import sync

from daskpca.credentials import redact, redacting
from daskpca.engine import retries
from daskpca.engine.fetching.throttle import throttle_of

T = TypeVar("T")

_SIGNS_OF_CHANGE = ("size", "mtime", "ETag", "etag", "generation", "LastModified")


class ByteRange(NamedTuple):
    """Some bytes of a file. A negative offset counts from its end, and reaches that end."""

    offset: int
    size: int

    @property
    def stop(self) -> int:
        return self.offset + self.size


class Facts(NamedTuple):
    """What a store tells of a file without sending it."""

    size: int | None
    """In bytes; None if the store does not tell it."""
    version: str
    """What changes when the file is written anew."""


class Client(abc.ABC):
    """Gets files from one store. It throttles and repeats requests, and hides credentials."""

    def __init__(self, server: str, secrets: dict[str, Any] | None = None) -> None:
        """``server`` tells one store from another in any process."""
        self.server = server
        self._secrets = secrets
        self._identity = uuid.uuid4().int

    def __eq__(self, other: object) -> bool:
        """Pickled copies are equal, so that a worker knows one request from two of them."""
        return isinstance(other, Client) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    @abc.abstractmethod
    def loop(self) -> asyncio.AbstractEventLoop:
        """The event loop on which its requests must run."""

    @abc.abstractmethod
    async def _get(self, key: str, part: ByteRange | None) -> Any:
        """A buffer with a file or a part of it; None if there is no such file."""

    @abc.abstractmethod
    async def _facts(self, key: str) -> Facts | None: ...

    def name_of(self, key: str) -> str:
        return redact(f"{self.server}/{key}")

    def start(self, requests: Coroutine[Any, Any, T]) -> Future[T]:
        """Run some requests in the background."""
        return asyncio.run_coroutine_threadsafe(requests, self.loop)

    async def get(
        self, key: str, part: ByteRange | None = None, may_end_early: bool = False
    ) -> np.ndarray | None:
        """The bytes of a file or of a part of it; None if there is no such file."""

        async def get_once() -> np.ndarray | None:
            found = await self._get(key, part)
            if found is None:
                return None
            content = np.frombuffer(found, np.uint8)
            if part is None or len(content) == part.size:
                return content
            if may_end_early and len(content) < part.size:
                return content
            raise OSError(
                f"{len(content):,} bytes of {self.name_of(key)} came where {part.size:,} were "
                "asked for. If that lasts, the file is cut short: copy or write it again."
            )

        return await self._carry_out(key, get_once)

    async def facts(self, key: str) -> Facts | None:
        """The size and the version of a file; None if there is no such file."""
        return await self._carry_out(key, functools.partial(self._facts, key))

    async def version(self, key: str) -> str:
        facts = await self.facts(key)
        return "absent" if facts is None else facts.version

    async def _carry_out(self, key: str, request: Callable[[], Awaitable[T]]) -> T:
        try:
            return await throttle_of(self.server, self.loop).run(request)
        except Exception as error:
            failure = error
        # Only now, because looking for secrets takes longer than a request does.
        try:
            with redacting(key, self._secrets):
                if retries.is_refused(failure):
                    raise PermissionError(
                        f"Access to {self.name_of(key)} is refused. Check your credentials, or ask "
                        "a public bucket anonymously. A bucket that hides its listing also refuses "
                        "a chunk that was never written."
                    ) from failure
                raise failure
        except Exception as error:
            retries.give_up(error)
            raise


class FileSystemClient(Client):
    """The client for s3fs, gcsfs or adlfs. A key is a path with its bucket."""

    def __init__(self, fs: Any) -> None:
        super().__init__(f"{np.ravel(fs.protocol)[0]}:/", fs.storage_options)
        self._fs = fs

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return self._fs.loop

    async def _get(self, key: str, part: ByteRange | None) -> Any:
        with contextlib.suppress(FileNotFoundError):
            if part is None:
                return await self._fs._cat_file(key)
            if part.offset >= 0:
                return await self._fs._cat_file(key, start=part.offset, end=part.stop)
            if "az" not in self._fs.protocol:
                return await self._fs._cat_file(key, start=part.offset)
            size = (await self._fs._info(key))["size"]  # Azure cannot count from the end
            return await self._fs._cat_file(key, start=max(size + part.offset, 0), end=size)
        return None

    async def _facts(self, key: str) -> Facts | None:
        return await _facts_in(self._fs, key)


class StoreClient(Client):
    """The client for any Zarr store, which is asked just as zarr would ask it."""

    def __init__(self, store: Store) -> None:
        super().__init__(type(store).__name__)
        self._store = store

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        return _loop_of_zarr()

    async def _get(self, key: str, part: ByteRange | None) -> Any:
        wanted: ByteRequest | None = None
        if part is not None and part.offset < 0:
            wanted = SuffixByteRequest(part.size)
        elif part is not None:
            wanted = RangeByteRequest(part.offset, part.stop)
        found = await self._store.get(key, default_buffer_prototype(), wanted)
        return None if found is None else np.ascontiguousarray(found.as_numpy_array())

    async def _facts(self, key: str) -> Facts | None:
        """A store need not know a file's size without reading it, and has no versions."""
        return Facts(None, self._token)

    @functools.cached_property
    def _token(self) -> str:
        return tokenize(self._store)


class FsspecStoreClient(StoreClient):
    """The client for a Zarr store on any other of fsspec's file systems."""

    _store: Any

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        inner = getattr(store.fs, "sync_fs", store.fs)
        self._secrets = inner.storage_options
        self.server = f"{np.ravel(inner.protocol)[0]}://{store.path.strip('/')}".rstrip("/")

    async def _facts(self, key: str) -> Facts | None:
        path = f"{self._store.path}/{key}" if self._store.path else key
        return await _facts_in(self._store.fs, path)


class ObjectStoreClient(StoreClient):
    """The client for a Zarr store on obstore."""

    _store: Any

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        inner = store.store
        config = getattr(inner, "config", {})
        names = [config.get(name) for name in ("bucket", "container_name")]
        names += [getattr(inner, name, None) for name in ("url", "prefix")]
        self.server = redact("/".join([type(inner).__name__, *map(str, filter(None, names))]))
        self._secrets = {
            name: value
            for name, value in config.items()
            if any(word in name for word in ("key", "secret", "token"))
        }

    async def _facts(self, key: str) -> Facts | None:
        with contextlib.suppress(FileNotFoundError):
            head = await self._store.store.head_async(key)
            return Facts(head["size"], f"{head['size']} {head['e_tag']} {head['last_modified']}")
        return None


class IcechunkClient(StoreClient):
    """The client for a session of Icechunk. All its chunks have the version of its snapshot."""

    _store: Any

    async def _facts(self, key: str) -> Facts | None:
        session = self._store.session
        version = uuid.uuid4().hex if session.has_uncommitted_changes else session.snapshot_id
        return Facts(await self._store.getsize(key), version)


async def _facts_in(fs: Any, path: str) -> Facts | None:
    with contextlib.suppress(FileNotFoundError):
        info = await fs._info(path)
        if info["type"] == "directory":
            return None
        signs = [str(info[name]) for name in _SIGNS_OF_CHANGE if name in info]
        return Facts(info["size"], " ".join(signs))
    return None


def _loop_of_zarr() -> asyncio.AbstractEventLoop:
    """The event loop of zarr, to which the connections of a store that it has opened belong."""
    return _loop_of_zarr_in(os.getpid())


@functools.cache
def _loop_of_zarr_in(process: int) -> asyncio.AbstractEventLoop:
    async def running_loop() -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    return sync(running_loop())
