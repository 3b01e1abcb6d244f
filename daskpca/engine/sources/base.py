"""What the engine needs of an array: its shape, its chunks, and any region on request."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from daskpca.engine.retries import RETRIES, retried
from daskpca.engine.sources.origins import Origin
from daskpca.limits import require_within_limit
from daskpca.numerics.arrays import Array, take_columns
from daskpca.thresholds import thresholds

_MOST_JOINED = 4096  # stored chunks, each of which takes memory to find

Chunks = tuple[tuple[int, ...], ...]
"""The lengths of the chunks along each axis, as Dask gives them."""
StoredChunk = Sequence[int | tuple[int, ...]]
"""For each axis the length of the stored chunks or, where they differ, the length of each."""
Region = tuple[slice, ...]
Axes = Sequence[int | None]
"""For each axis of a new array, which of the source's it is; None adds one of length 1."""


class Source(abc.ABC):
    """An array of which any region can be read, on any thread."""

    shape: tuple[int, ...]
    dtype: np.dtype
    stored_chunk: StoredChunk | None = None
    """The shape of what must be decoded at once; None if any region can be read by itself."""
    in_memory = False
    """Whether a region costs nothing, so that any chunking will do."""
    is_plain = False
    """Whether reading it again is as quick as reading a copy from a scratch file."""

    origins: Sequence[Origin] = ()
    """Where its values are stored, as far as that is known."""
    density: float | None = None
    """Of a sparse source, the share of its values that are stored, if that is known."""

    @abc.abstractmethod
    def __getitem__(self, region: Region) -> Array: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def meta(self) -> Array:
        """An empty array of the kind that is read: dense or sparse, on the host or a GPU."""
        return np.empty((0,) * self.ndim, self.dtype)

    @property
    def value_bytes(self) -> float:
        """Memory for each entry. One that is stored in a sparse array has its index too."""
        if self.density is None:
            return self.dtype.itemsize
        return max(self.density * (self.dtype.itemsize + 4), 1e-6)

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        """Whole stored chunks, joined along the samples, because each read has its overhead."""
        one_sample = [1 if axis in sample_axes else size for axis, size in enumerate(self.shape)]
        chunk = list(self.stored_chunk or one_sample)
        strip = list(self.shape)
        for axis in sample_axes:
            strip[axis] = min(_longest(chunk[axis]), self.shape[axis])
        for axis in reversed(sample_axes):
            count = thresholds.strip_bytes // max(1, int(math.prod(strip) * self.value_bytes))
            if self.stored_chunk:
                count = min(count, _MOST_JOINED)
            count = max(count, 1)
            chunk[axis] = _joined(chunk[axis], count)
            strip[axis] *= count
        require_within_limit(count_chunks(self.shape, chunk), "chunks")
        return tuple(map(_lengths, self.shape, chunk))

    def arranged(self, axes: Axes) -> "Source":
        """The source with its axes in another order."""
        if list(axes) == list(range(self.ndim)):
            return self
        return _Arranged(self, axes)

    def with_columns(self, columns: np.ndarray) -> "Source":
        """Only these columns of a matrix, which are in ascending order."""
        if np.array_equal(columns, np.arange(self.shape[1])):
            return self
        return _Columns(self, columns)

    def lazy(self, chunks: Chunks) -> da.Array:
        """The source as a Dask array."""
        options = {"name": False, "asarray": False, "fancy": False, "meta": self.meta}
        return da.from_array(self, chunks, getitem=_read, **options)


def _read(source: Source, region: Region, **_: Any) -> Array:
    """Read with retries: the user computes lazy results, and Dask would give up at once."""
    return retried(RETRIES, source.__getitem__, region)


def count_chunks(shape: Sequence[int], chunk: StoredChunk) -> int:
    count = 1
    for size, length in zip(shape, chunk, strict=True):
        count *= len(length) if isinstance(length, tuple) else -(-size // max(length, 1))
    return count


def even_chunks(size: int, chunk: int) -> tuple[int, ...]:
    """The lengths of an axis's chunks, of which the last may be shorter. There is at least one."""
    whole, rest = divmod(size, max(chunk, 1))
    lengths = (chunk,) * whole
    return (*lengths, rest) if rest or not size else lengths


def _lengths(size: int, length: int | tuple[int, ...]) -> tuple[int, ...]:
    return length if isinstance(length, tuple) else even_chunks(size, length)


def _longest(length: int | tuple[int, ...]) -> int:
    return max(length) if isinstance(length, tuple) else length


def _joined(length: int | tuple[int, ...], count: int) -> int | tuple[int, ...]:
    """The length, or the lengths, of chunks that each join ``count`` of an axis's."""
    if isinstance(length, tuple):
        return tuple(sum(length[at : at + count]) for at in range(0, len(length), count))
    return length * count


def arrange(array: Array, axes: Axes) -> Array:
    """The array with its axes in another order."""
    moved = array.transpose([axis for axis in axes if axis is not None])
    new_axes = tuple(None if axis is None else slice(None) for axis in axes)
    return moved[new_axes] if None in axes else moved


class _Arranged(Source):
    def __init__(self, source: Source, axes: Axes) -> None:
        self._source = source
        self._axes = axes
        self.shape = tuple(1 if axis is None else source.shape[axis] for axis in axes)
        self.dtype = source.dtype
        self.is_plain = source.is_plain
        self.origins = source.origins
        if source.stored_chunk:
            self.stored_chunk = [1 if axis is None else source.stored_chunk[axis] for axis in axes]

    def __getitem__(self, region: Region) -> Array:
        own = tuple(region[self._axes.index(axis)] for axis in range(self._source.ndim))
        return arrange(self._source[own], self._axes)


class _Columns(Source):
    def __init__(self, source: Source, columns: np.ndarray) -> None:
        self._source = source
        self._columns = columns
        self.shape = (source.shape[0], len(columns))
        self.dtype = source.dtype
        self.is_plain = source.is_plain
        self.origins = source.origins
        self.density = source.density

    def __getitem__(self, region: Region) -> Array:
        wanted = self._columns[region[1]]
        first = wanted.min(initial=self._source.shape[1])
        last = wanted.max(initial=0)
        return take_columns(self._source[region[0], slice(first, last + 1)], wanted - first)

    @property
    def meta(self) -> Array:
        return self._source.meta

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        """The source's own chunks, each with those of its columns that were chosen."""
        if self._source.in_memory:
            return Source.chunks(self._source, sample_axes)[0], self.shape[1:]
        rows, across = self._source.chunks(sample_axes)
        counts = np.diff(np.searchsorted(self._columns, np.cumsum([0, *across])))
        return rows, tuple(map(int, counts[counts > 0]))
