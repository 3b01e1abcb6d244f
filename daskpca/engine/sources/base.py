"""What the engine needs of an array: its shape, its chunks, and any region on request."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from daskpca.engine.retries import RETRIES, retried
from daskpca.limits import require_within_limit
from daskpca.numerics.arrays import Array, take_columns
from daskpca.thresholds import thresholds

_MOST_JOINED = 4096  # stored chunks, each of which takes memory to find

Chunks = tuple[tuple[int, ...], ...]
"""The lengths of the chunks along each axis, as Dask gives them."""
Region = tuple[slice, ...]
Axes = Sequence[int | None]
"""For each axis of a new array, which of the source's it is; None adds one of length 1."""


class Source(abc.ABC):
    shape: tuple[int, ...]
    dtype: np.dtype
    stored_chunk: Sequence[int] | None = None
    """The shape of what must be decoded at once; None if any region can be read by itself."""
    in_memory = False
    """Whether a region costs nothing, so that any chunking will do."""
    is_plain = False
    """Whether reading it again is as quick as reading a copy from a scratch file."""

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
        size = self.dtype.itemsize
        return size if self.density is None else max(self.density * (size + 4), 1e-6)

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        """Whole stored chunks, joined along the samples, because each read has its overhead."""
        whole_samples = [1 if axis in sample_axes else size for axis, size in enumerate(self.shape)]
        chunk = list(map(min, self.stored_chunk or whole_samples, self.shape))
        for axis in reversed(sample_axes):
            strip = math.prod(chunk[i] if i in sample_axes else n for i, n in enumerate(self.shape))
            fitting = thresholds.strip_bytes // max(1, int(strip * self.value_bytes))
            chunk[axis] *= max(1, min(fitting, _MOST_JOINED) if self.stored_chunk else fitting)
        require_within_limit(count_chunks(self.shape, chunk), "chunks")
        return tuple(map(even_chunks, self.shape, chunk))

    def arranged(self, axes: Axes) -> "Source":
        return self if list(axes) == list(range(self.ndim)) else _Arranged(self, axes)

    def with_columns(self, columns: np.ndarray) -> "Source":
        """Only these columns of a matrix, which are in ascending order."""
        return (
            self if np.array_equal(columns, np.arange(self.shape[1])) else _Columns(self, columns)
        )

    def lazy(self, chunks: Chunks) -> da.Array:
        options = {"name": False, "asarray": False, "fancy": False, "meta": self.meta}
        return da.from_array(self, chunks, getitem=_read, **options)


def _read(source: Source, region: Region, **_: Any) -> Array:
    """Lazy results are computed by the user, whose scheduler would give up at once."""
    return retried(RETRIES, source.__getitem__, region)


def count_chunks(shape: Sequence[int], chunk: Sequence[int]) -> int:
    return math.prod(-(-size // max(step, 1)) for size, step in zip(shape, chunk, strict=True))


def even_chunks(size: int, chunk: int) -> tuple[int, ...]:
    whole, rest = divmod(size, max(chunk, 1))
    return (chunk,) * whole + (rest,) * bool(rest or not size)


def arrange(array: Array, axes: Axes) -> Array:
    moved = array.transpose([axis for axis in axes if axis is not None])
    new_axes = tuple(None if axis is None else slice(None) for axis in axes)
    return moved[new_axes] if None in axes else moved


class _Arranged(Source):
    def __init__(self, source: Source, axes: Axes) -> None:
        self._source, self._axes, self.dtype = source, axes, source.dtype
        self.shape = tuple(1 if axis is None else source.shape[axis] for axis in axes)
        self.is_plain = source.is_plain
        if stored := source.stored_chunk:
            self.stored_chunk = [1 if axis is None else stored[axis] for axis in axes]

    def __getitem__(self, region: Region) -> Array:
        own = tuple(region[self._axes.index(axis)] for axis in range(self._source.ndim))
        return arrange(self._source[own], self._axes)


class _Columns(Source):
    def __init__(self, source: Source, columns: np.ndarray) -> None:
        self._source, self._columns = source, columns
        self.shape, self.dtype = (source.shape[0], len(columns)), source.dtype
        self.is_plain, self.density = source.is_plain, source.density

    def __getitem__(self, region: Region) -> Array:
        wanted = self._columns[region[1]]
        first, last = wanted.min(initial=self._source.shape[1]), wanted.max(initial=0)
        return take_columns(self._source[region[0], slice(first, last + 1)], wanted - first)

    @property
    def meta(self) -> Array:
        return self._source.meta

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        """The source's own, of which each has some of the columns."""
        if self._source.in_memory:
            return Source.chunks(self._source, sample_axes)[0], self.shape[1:]
        rows, across = self._source.chunks(sample_axes)
        counts = np.diff(np.searchsorted(self._columns, np.cumsum([0, *across])))
        return rows, tuple(map(int, counts[counts > 0]))
