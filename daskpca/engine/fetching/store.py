"""A Zarr store that reads through a client, for the stores that daskpca opens by their URL."""

import asyncio
from typing import Any

import numpy as np
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.storage import FsspecStore

from daskpca.engine.fetching.clients import Client


class ClientStore(FsspecStore):
    """A read-only store that gets its keys from a ``Client``, and its listings from ``fs``.

    So its metadata shares the connections and the retries of its chunks.
    """

    def __init__(self, fs: Any, path: str, client: Client) -> None:
        super().__init__(AsyncFileSystemWrapper(fs, asynchronous=True), read_only=True, path=path)
        self.client = client
        self.known: dict[str, np.ndarray | None] = {}
        """The contents of keys that have been fetched already; None for one that is absent."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if byte_range is not None:
            return await super().get(key, prototype, byte_range)
        if key in self.known:
            content = self.known[key]
        else:
            asked = self.client.start(self.client.get(self.address(key)))
            content = await asyncio.wrap_future(asked)
        return None if content is None else prototype.buffer.from_array_like(content)

    def address(self, key: str) -> str:
        """The client's key for one of the store's."""
        return f"{self.path}/{key}" if self.path else key
