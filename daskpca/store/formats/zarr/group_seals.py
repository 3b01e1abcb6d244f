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
    origin: int
    """Which model made the values, and how; 0 if that is not known."""
    checksums: dict[str, int]
    """By the path of the group or array. The root's is ""."""

    @classmethod
    def among(cls, attrs: Mapping[str, Any]) -> Self | None:
        """The seal in a root's attributes. Version 0.2 wrote none."""
        return cls(**json.loads(attrs[SEAL])) if SEAL in attrs else None

    def as_attribute(self) -> dict[str, str]:
        return {SEAL: json.dumps(self._asdict())}


class MissingChunkError(LookupError):
    """Its argument is the key of the chunk."""


def checksum(path: str, node: Node) -> int:
    """Of a group's attributes, or of an array's attributes, shape and values."""
    described: list = [{key: value for key, value in node.attrs.items() if key != SEAL}]
    if isinstance(node, zarr.Array):
        described += [node.shape, getattr(node.metadata, "dimension_names", None) or ()]
    total = zlib.crc32(json.dumps(described, sort_keys=True).encode())
    if isinstance(node, zarr.Group):
        return total
    keys = chunk_keys(node)
    while batch := list(itertools.islice(keys, _REQUESTS_AT_ONCE)):
        for key, ending in zip(batch, sync(_endings(node, batch)), strict=True):
            if ending is None:
                raise MissingChunkError(f"{path}/{key}")
            total = zlib.crc32(ending.to_bytes()[-_CHECKSUM_BYTES:], total)
    return total


def chunk_keys(array: zarr.Array) -> Iterator[str]:
    """The key of each chunk, within the array."""
    counts = [-(-n // step) for n, step in zip(array.shape, array.chunks, strict=True)]
    return map(array.metadata.encode_chunk_key, np.ndindex(*counts))


async def _endings(array: zarr.Array, keys: list[str]) -> list:
    ending = SuffixByteRequest(_CHECKSUM_BYTES)
    return await asyncio.gather(*((array.store_path / key).get(byte_range=ending) for key in keys))
