"""Finds the client for a Zarr store or a file system, and lets it keep many requests open."""

from typing import Any

import fsspec
import numpy as np
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.store import Store
from zarr.storage import FsspecStore, ObjectStore

from daskpca.engine.fetching import web
from daskpca.engine.fetching.clients import (
    Client,
    FileSystemClient,
    FsspecStoreClient,
    IcechunkClient,
    ObjectStoreClient,
    StoreClient,
)
from daskpca.engine.fetching.store import ClientStore
from daskpca.engine.fetching.throttle import MOST_OPEN

_ABSENT = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
_OF_THE_INSTANCE = ("asynchronous", "loop", "skip_instance_cache")


def client_of_store(store: Store) -> tuple[Client, str]:
    """The client for a Zarr store, and the client's key for the store's root.

    Types are compared exactly, because a subclass may read in its own way.
    """
    if type(store) is ClientStore:
        return store.client, store.path
    if type(store) is FsspecStore:
        # Its user may have said that other errors, too, mean an absent chunk.
        is_strict = all(error in _ABSENT for error in store.allowed_exceptions)
        client = _widened(store.fs, store.path) if is_strict else None
        return (client, store.path) if client else (FsspecStoreClient(store), "")
    if type(store) is ObjectStore:
        return ObjectStoreClient(store), ""
    if type(store).__name__ == "IcechunkStore":
        return IcechunkClient(store), ""
    return StoreClient(store), ""


def client_of_file_system(fs: Any, path: str) -> Client:
    """The client for this path and those beside it, which are its keys."""
    client = _widened(fs, path)
    if client is not None:
        return client
    threaded = AsyncFileSystemWrapper(fs, asynchronous=True)
    return FsspecStoreClient(FsspecStore(threaded, read_only=True, path=""))


def _widened(fs: Any, path: str) -> Client | None:
    """A client on a copy of a web or cloud file system, with more connections; else None."""
    protocols = set(np.ravel(fs.protocol).tolist()) & {"http", "s3", "gs", "az"}
    if not protocols or type(fs) is not fsspec.get_filesystem_class(min(protocols)):
        return None
    options = {k: v for k, v in fs.storage_options.items() if k not in _OF_THE_INSTANCE}
    options["use_listings_cache"] = False
    if "http" in protocols:
        return web.WebClient(type(fs)(*fs.storage_args, **_for_the_web(options)), path)
    if "s3" in protocols:
        options = _for_s3(options)
    return FileSystemClient(type(fs)(*fs.storage_args, **options))


def _for_the_web(options: dict) -> dict:
    """The options with a wide session, and without retries that hide a busy server."""
    client = dict(options.get("client_kwargs") or {})
    middlewares = client.pop("middlewares", ())
    client["middlewares"] = tuple(one for one in middlewares if one is not web.despite_busy_server)
    return {"get_client": web.wide_session, **options, "client_kwargs": client}


def _for_s3(options: dict) -> dict:
    """The options with more than s3fs's ten connections, and one request for each read."""
    config = {"max_pool_connections": MOST_OPEN, **(options.get("config_kwargs") or {})}
    return {**options, "max_concurrency": 1, "config_kwargs": config}
