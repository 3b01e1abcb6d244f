"""The seal of a Zarr result: a checksum of each group and array, which tells if it was changed.

zstd ends each chunk with a checksum of its content. So four bytes of a chunk stand for all of it.
"""

import asyncio
import itertools
import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import zarr
from zarr.abc.store import SuffixByteRequest
from zarr.core.sync import sync

SEAL = "daskpca_seal"

Node = zarr.Group | zarr.Array

_CHECKSUM_BYTES = 4
_REQUESTS_AT_ONCE = 64


class ZarrSeal(NamedTuple):
    """What a Zarr result records of its own making: by which model, and with what content."""

    origin: int
    """A checksum of the model and options that made the values; 0 if they are unknown."""
    checksums: dict[str, int]
    """The checksum of each group and array, by its path. The root's path is empty."""

    @classmethod
    def from_attributes(cls, attrs: Mapping[str, Any]) -> Self | None:
        """Return the seal in a root's attributes, or None: version 0.2 wrote none."""
        return cls(**json.loads(attrs[SEAL])) if SEAL in attrs else None

    def as_attribute(self) -> dict[str, str]:
        """Return the seal as the one attribute that the root gains."""
        return {SEAL: json.dumps(self._asdict())}


class MissingChunkError(LookupError):
    """A chunk of an array is not in the store. The error's argument is the chunk's key."""


def checksum(path: str, node: Node) -> int:
    """Return the CRC-32 of a group's attributes, or of an array's attributes, shape and values."""
    described: list = [{key: value for key, value in node.attrs.items() if key != SEAL}]
    if isinstance(node, zarr.Array):
        described += [node.shape, getattr(node.metadata, "dimension_names", None) or ()]
    total = zlib.crc32(json.dumps(described, sort_keys=True).encode())
    if isinstance(node, zarr.Group):
        return total
    keys = chunk_keys(node)
    while batch := list(itertools.islice(keys, _REQUESTS_AT_ONCE)):
        for key, ending in zip(batch, sync(_chunk_endings(node, batch)), strict=True):
            if ending is None:
                raise MissingChunkError(f"{path}/{key}")
            total = zlib.crc32(ending.to_bytes()[-_CHECKSUM_BYTES:], total)
    return total


def chunk_keys(array: zarr.Array) -> Iterator[str]:
    """Return the key of each chunk, relative to the array."""
    counts = [-(-n // step) for n, step in zip(array.shape, array.chunks, strict=True)]
    return map(array.metadata.encode_chunk_key, np.ndindex(*counts))


async def _chunk_endings(array: zarr.Array, keys: list[str]) -> list:
    """Fetch the last bytes of each chunk, all at once. A missing chunk gives None."""
    ending = SuffixByteRequest(_CHECKSUM_BYTES)
    return await asyncio.gather(*((array.store_path / key).get(byte_range=ending) for key in keys))
