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
class Span:
    """Where one chunk lies along the samples or the features, which may have several axes."""

    index: tuple[int, ...]
    shape: tuple[int, ...]
    """Of all those axes; empty if the lengths of the chunks are unknown."""
    slices: tuple[slice, ...]
    part: int = 0
    offset: int = 0
    number: int = 0
    """Among all the matrix's spans of rows, or of columns."""

    @property
    def extent(self) -> tuple[int, ...]:
        return tuple(piece.stop - piece.start for piece in self.slices)

    @property
    def ends(self) -> tuple[int, int]:
        """Its first and its last position."""
        first = last = 0
        for size, piece in zip(self.shape, self.slices, strict=True):
            first, last = first * size + piece.start, last * size + piece.stop - 1
        return first + self.offset, last + self.offset

    @cached_property
    def shared_positions(self) -> np.ndarray:
        """The positions as one read-only array, for all the tiles that this span lies across."""
        positions = self.positions()
        positions.flags.writeable = False
        return positions

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "shared_positions"}

    def positions(self, length: int = 0) -> np.ndarray:
        """Of each of its rows or columns in the matrix. ``length`` is needed if it was unknown."""
        if not self.shape:
            return np.arange(self.offset, self.offset + length)
        positions = np.arange(self.slices[0].start, self.slices[0].stop)
        for size, piece in zip(self.shape[1:], self.slices[1:], strict=True):
            positions = np.add.outer(size * positions, np.arange(piece.start, piece.stop)).ravel()
        return positions + self.offset


def whole_span(length: int) -> Span:
    return Span((0,), (length,), (slice(0, length),))


def spans(
    chunks: Sequence[tuple[int, ...]], part: int = 0, offset: int = 0, first: int = 0
) -> list[Span]:
    """A span for each chunk of these axes, numbered from ``first``."""
    if any(math.isnan(sum(sizes)) for sizes in chunks):
        return [Span((i,), (), (), 0, i * ROWS_PER_UNKNOWN_CHUNK, i) for i in range(len(chunks[0]))]
    shape = tuple(map(sum, chunks))
    slices = [
        [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]
        for sizes in chunks
    ]
    indexes = itertools.product(*(range(len(sizes)) for sizes in chunks))
    regions = zip(indexes, itertools.product(*slices), strict=True)
    numbered = enumerate(regions, first)
    return [Span(index, shape, region, part, offset, n) for n, (index, region) in numbered]
