"""Rows that come only in order, batch by batch, as those of a CSV file or a row group do."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np

from daskpca.engine.fetching.requests import Request
from daskpca.engine.machine import Machine
from daskpca.engine.sources.base import Chunks, Region, Source
from daskpca.engine.sources.origins import Origin
from daskpca.engine.sources.places import Places

Part = Callable[[], Iterator[np.ndarray]]
"""A part of a table: a function that gives its batches, any number of times."""


@dataclass(frozen=True)
class RemotePart:
    """A part whose bytes come over a network, and so are worth fetching ahead."""

    batches: Callable[[], Iterator[Any]]
    requests: Callable[[], Iterable[Request]]

    def __call__(self) -> Iterator[Any]:
        return self.batches()


@dataclass(eq=False)
class BatchSource(Source):
    """The numbers of a table, in parts.

    Each part counts as a chunk, and a pass by rows holds only one batch of it at a time.
    """

    parts: Sequence[Part]
    lengths: Sequence[Any]
    """The number of rows of each part; NaN where that is unknown."""
    width: int
    dtype: np.dtype
    likely_rows: int = 0
    """A guess of the number of all rows, or 0 if there is none."""
    origins: Sequence[Origin] = ()

    def __post_init__(self) -> None:
        self.shape = (sum(self.lengths), self.width)
        self.is_remote = any(isinstance(part, RemotePart) for part in self.parts)

    def requests(self, places: Places) -> Iterator[Request]:
        """Yield the requests of all parts, whatever the places: the table is read as a whole."""
        for part in self.parts:
            if isinstance(part, RemotePart):
                yield from part.requests()

    def __getitem__(self, region: Region) -> np.ndarray:
        starts = [0, *itertools.accumulate(self.lengths)]
        found = []
        top, bottom, _ = region[0].indices(self.shape[0])
        for part, (start, stop) in zip(self.parts, itertools.pairwise(starts), strict=True):
            if start < bottom and top < stop:
                found.append(self._whole(part)[int(max(top - start, 0)) : int(bottom - start)])
        return self._whole(lambda: iter(found))[:, region[1]]

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        return tuple(self.lengths), (self.width,)

    def lazy(self, chunks: Chunks) -> da.Array:
        empty = dataclasses.replace(self, parts=(), lengths=())  # so that no task has all parts
        arrays = []
        for part, length in zip(self.parts, self.lengths, strict=True):
            values = dask.delayed(empty._whole, pure=False)(part)
            arrays.append(da.from_delayed(values, (length, self.width), self.dtype))
        return da.concatenate(arrays)

    def counted(self, machine: Machine) -> "BatchSource":
        """Read the parts of unknown length, and return the source with all its lengths."""
        known = zip(self.parts, self.lengths, strict=True)
        counts = [dask.delayed(_count, pure=False)(p) if math.isnan(n) else n for p, n in known]
        return dataclasses.replace(self, lengths=machine.compute(counts, "counting rows", None))

    def _whole(self, part: Part) -> np.ndarray:
        """Read a part, and return all its batches as one array."""
        return np.concatenate([np.empty((0, self.width), self.dtype), *part()], dtype=self.dtype)


def _count(part: Part) -> int:
    return sum(map(len, part()))
