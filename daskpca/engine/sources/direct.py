"""Arrays whose chunks are read from local files and decoded straight into reused memory.

Reading a chunk has three steps: the source locates its bytes, ``fetch`` reads them, and a
``ChunkCoding`` decodes them. This route bypasses the format's library, so a source may take it only
for layouts on which ``tests/engine/sources/test_direct_routes.py`` holds the two equal.
"""

import abc
import itertools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from daskpca.engine.sources.base import Region, Source
from daskpca.engine.sources.chunk_coding import ChunkCoding
from daskpca.numerics import buffers

ChunkIndex = tuple[int, ...]
"""A stored chunk's place in the grid of chunks."""


class ByteRange(NamedTuple):
    """Where the bytes of a stored chunk lie."""

    path: Path
    offset: int = 0
    size: int | None = None
    """None if the chunk is the whole file, which exists only if the chunk was written."""


class DirectSource(Source):
    """Puts regions together from whole stored chunks. A subclass says where each one lies."""

    stored_chunk: tuple[int, ...]

    def __init__(
        self, shape: tuple[int, ...], stored_chunk: tuple[int, ...], coding: ChunkCoding
    ) -> None:
        self.shape = shape
        self.stored_chunk = stored_chunk
        self.coding = coding
        self.dtype = coding.dtype.newbyteorder("=")
        self.is_plain = coding.codec is None

    @abc.abstractmethod
    def locate(self, index: ChunkIndex) -> ByteRange | None:
        """Which bytes a chunk needs; None if it is known never to have been written."""

    @abc.abstractmethod
    def fill_value(self, index: ChunkIndex) -> Any:
        """What the format's library gives throughout a chunk that was never written."""

    def __getitem__(self, region: Region) -> np.ndarray:
        wanted = [range(*at.indices(size)) for at, size in zip(region, self.shape, strict=True)]
        out = buffers.empty(tuple(map(len, wanted)), self.coding.dtype)
        for overlaps in itertools.product(*map(_overlaps, wanted, self.stored_chunk)):
            index, in_chunk, in_region = zip(*overlaps, strict=True)
            self._read_part(index, in_chunk, out[in_region])
        return out.astype(self.dtype, copy=False)

    def _read_part(self, index: ChunkIndex, part: Region, out: np.ndarray) -> None:
        """Fill ``out`` with a part of one chunk."""
        place = self.locate(index)
        content = None if place is None else fetch(place)
        if content is None:
            out[...] = self.fill_value(index)
        elif out.shape == self.stored_chunk and out.flags.c_contiguous:
            self.coding.decode(content, out)
        else:
            chunk = buffers.empty(self.stored_chunk, self.coding.dtype)
            self.coding.decode(content, chunk)
            out[...] = chunk[part]


def fetch(place: ByteRange) -> np.ndarray | None:
    """The bytes, or fewer if the file ends early. None for a chunk's own file that is absent."""
    size = place.size
    if size is None:
        try:
            size = place.path.stat().st_size
        except FileNotFoundError:
            return None
    content = buffers.empty((size,), np.uint8)
    with place.path.open("rb") as file:
        file.seek(place.offset)
        return content[: file.readinto(content.data)]


class _Overlap(NamedTuple):
    """Along one axis, what a stored chunk and a wanted region share."""

    chunk: int
    in_chunk: slice
    in_region: slice


def _overlaps(wanted: range, chunk_length: int) -> list[_Overlap]:
    if not wanted:
        return []
    found = []
    for chunk in range(wanted.start // chunk_length, math.ceil(wanted.stop / chunk_length)):
        origin = chunk * chunk_length
        start = max(wanted.start, origin)
        stop = min(wanted.stop, origin + chunk_length)
        in_chunk = slice(start - origin, stop - origin)
        in_region = slice(start - wanted.start, stop - wanted.start)
        found.append(_Overlap(chunk, in_chunk, in_region))
    return found
