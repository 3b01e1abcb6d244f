"""Where chunks lie in the matrix."""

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
    """Where one chunk lies along the samples or the features, which may have several axes."""

    index: tuple[int, ...]
    shape: tuple[int, ...]
    """Of all those axes; empty if the lengths of the chunks are unknown."""
    slices: tuple[slice, ...]
    source_number: int = 0
    offset: int = 0
    number: int = 0
    """Among all the matrix's spans of rows, or of columns."""

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple(along.stop - along.start for along in self.slices)

    @property
    def ends(self) -> tuple[int, int]:
        """Its first and its last position."""
        first = last = 0
        for size, along in zip(self.shape, self.slices, strict=True):
            first, last = first * size + along.start, last * size + along.stop - 1
        return first + self.offset, last + self.offset

    @cached_property
    def shared_line_numbers(self) -> np.ndarray:
        """The positions as one read-only array, for all the tiles that this span lies across."""
        line_numbers = self.line_numbers()
        line_numbers.flags.writeable = False
        return line_numbers

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "shared_positions"}

    def line_numbers(self, length: int = 0) -> np.ndarray:
        """Of each of its rows or columns in the matrix. ``length`` is needed if it was unknown."""
        if not self.shape:
            return np.arange(self.offset, self.offset + length)
        line_numbers = np.arange(self.slices[0].start, self.slices[0].stop)
        for size, along in zip(self.shape[1:], self.slices[1:], strict=True):
            line_numbers = np.add.outer(
                size * line_numbers, np.arange(along.start, along.stop)
            ).ravel()
        return line_numbers + self.offset


def whole_length(length: int) -> ChunkPosition:
    return ChunkPosition((0,), (length,), (slice(0, length),))


def chunk_positions(
    chunks: Sequence[tuple[int, ...]], source_number: int = 0, offset: int = 0, first: int = 0
) -> list[ChunkPosition]:
    """A span for each chunk of these axes, numbered from ``first``."""
    if any(math.isnan(sum(sizes)) for sizes in chunks):
        return [
            ChunkPosition((i,), (), (), 0, i * ROWS_PER_UNKNOWN_CHUNK, i)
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
