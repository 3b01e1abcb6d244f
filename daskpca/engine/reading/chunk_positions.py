"""The positions of chunks in the matrix."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

ROWS_PER_UNKNOWN_CHUNK = 2**32
"""Where the lengths of the chunks are unknown, each is given this many row numbers."""


@dataclass(frozen=True)
class ChunkPosition:
    """Where one chunk lies along the samples or along the features, which may have several axes."""

    index: tuple[int, ...]
    """The chunk's number along each of those axes."""
    shape: tuple[int, ...]
    """The whole length of each of those axes; empty if the lengths of the chunks are unknown."""
    slices: tuple[slice, ...]
    """What the chunk covers of each of those axes."""
    source_number: int = 0
    """Along the features, which of the matrix's sources the chunk is from."""
    offset: int = 0
    """The number of the source's first column or, if lengths are unknown, of the first row."""
    number: int = 0
    """The chunk's number among all the matrix's ``row_chunks``, or its ``column_chunks``."""

    @property
    def extent(self) -> tuple[int, ...]:
        """The chunk's length along each axis."""
        return tuple(along.stop - along.start for along in self.slices)

    @property
    def ends(self) -> tuple[int, int]:
        """The numbers of the chunk's first line and of its last."""
        first = last = 0
        for size, along in zip(self.shape, self.slices, strict=True):
            first = first * size + along.start
            last = last * size + along.stop - 1
        return first + self.offset, last + self.offset

    @cached_property
    def shared_line_numbers(self) -> np.ndarray:
        """The ``line_numbers`` as one read-only array, which many tiles can share."""
        numbers = self.line_numbers()
        numbers.flags.writeable = False
        return numbers

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "shared_line_numbers"}

    def line_numbers(self, length: int = 0) -> np.ndarray:
        """Return the number in the matrix of each of the chunk's rows, or of its columns.

        ``length`` is the chunk's length, and is needed only if that was unknown.
        """
        if not self.shape:
            return np.arange(self.offset, self.offset + length)
        numbers = np.arange(self.slices[0].start, self.slices[0].stop)
        for size, along in zip(self.shape[1:], self.slices[1:], strict=True):
            numbers = np.add.outer(size * numbers, np.arange(along.start, along.stop)).ravel()
        return numbers + self.offset


def whole_length(length: int) -> ChunkPosition:
    """Return the position of a single chunk that covers all of an axis."""
    return ChunkPosition((0,), (length,), (slice(0, length),))


def chunk_positions(
    chunks: Sequence[tuple[int, ...]], source_number: int = 0, offset: int = 0, first: int = 0
) -> list[ChunkPosition]:
    """Return the position of each chunk of these axes, in C order and numbered from ``first``."""
    if any(math.isnan(sum(sizes)) for sizes in chunks):
        return [
            ChunkPosition((i,), shape=(), slices=(), offset=i * ROWS_PER_UNKNOWN_CHUNK, number=i)
            for i in range(len(chunks[0]))
        ]
    shape = tuple(map(sum, chunks))
    slices = [
        [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]
        for sizes in chunks
    ]
    indexes = itertools.product(*(range(len(sizes)) for sizes in chunks))
    regions = zip(indexes, itertools.product(*slices), strict=True)
    numbered = enumerate(regions, first)
    return [
        ChunkPosition(index, shape, region, source_number, offset, n)
        for n, (index, region) in numbered
    ]
