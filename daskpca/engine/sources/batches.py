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


@dataclass(frozen=True)
class RemotePart:
    """A part whose bytes come over a network, and so are worth fetching ahead."""

    batches: Callable[[], Iterator[Any]]
    requests: Callable[[], Iterable[Request]]

    def __call__(self) -> Iterator[Any]:
        return self.batches()


@dataclass(eq=False)
class BatchSource(Source):
    """Each part is a chunk, and a pass by rows holds only one batch of it at a time."""

    parts: Sequence[Part]
    lengths: Sequence[Any]
    """NaN where they are unknown."""
    width: int
    dtype: np.dtype
    likely_rows: int = 0
    origins: Sequence[Origin] = ()

    def __post_init__(self) -> None:
        self.shape = (sum(self.lengths), self.width)
        self.is_remote = any(isinstance(part, RemotePart) for part in self.parts)

    def requests(self, places: Places) -> Iterator[Request]:
        """Those of all its parts, which are never read but as a whole."""
        for part in self.parts:
            if isinstance(part, RemotePart):
                yield from part.requests()

    def __getitem__(self, region: Region) -> np.ndarray:
        starts, found = [0, *itertools.accumulate(self.lengths)], []
        top, bottom, _ = region[0].indices(self.shape[0])
        for part, (start, stop) in zip(self.parts, itertools.pairwise(starts), strict=True):
            if start < bottom and top < stop:
                found.append(self._whole(part)[int(max(top - start, 0)) : int(bottom - start)])
        return self._whole(lambda: iter(found))[:, region[1]]

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        return tuple(self.lengths), (self.width,)

    def lazy(self, chunks: Chunks) -> da.Array:
        like = dataclasses.replace(self, parts=(), lengths=())
        wholes = (dask.delayed(like._whole, pure=False)(part) for part in self.parts)
        shapes = ((length, self.width) for length in self.lengths)
        return da.concatenate(
            [da.from_delayed(*pair, self.dtype) for pair in zip(wholes, shapes, strict=True)]
        )

    def counted(self, machine: Machine) -> "BatchSource":
        """This reads the parts of unknown length."""
        known = zip(self.parts, self.lengths, strict=True)
        counts = [dask.delayed(_count, pure=False)(p) if math.isnan(n) else n for p, n in known]
        return dataclasses.replace(self, lengths=machine.compute(counts, "counting rows", None))

    def _whole(self, part: Part) -> np.ndarray:
        return np.concatenate([np.empty((0, self.width), self.dtype), *part()], dtype=self.dtype)


def _count(part: Part) -> int:
    return sum(map(len, part()))
