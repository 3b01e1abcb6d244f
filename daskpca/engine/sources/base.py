"""What the engine needs of an array: its shape, its chunks, and any region on request."""

import abc
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from daskpca.engine.fetching.requests import Request
from daskpca.engine.retries import RETRIES, retried
from daskpca.engine.sources import places as arithmetic
from daskpca.engine.sources.origins import Origin
from daskpca.engine.sources.places import Lengths, Places, Region, everywhere, places_of
from daskpca.limits import require_within_limit
from daskpca.numerics.arrays import Array, take_columns
from daskpca.thresholds import thresholds

_MOST_JOINED = 4096  # stored chunks, each of which takes memory to find

Chunks = tuple[tuple[int, ...], ...]
"""The lengths of the chunks along each axis, as Dask gives them."""
StoredChunk = Sequence[Lengths]
"""For each axis the length of the stored chunks or, where they differ, the length of each."""
Axes = Sequence[int | None]
"""For each axis of a new array, its number in the source. None adds an axis of length 1."""


class Marked(NamedTuple):
    """A source of integers of one byte, and the value that marks its gaps."""

    source: "Source"
    mark: int


class Source(abc.ABC):
    """An array of which any region can be read, on any thread."""

    shape: tuple[int, ...]
    dtype: np.dtype
    stored_chunk: StoredChunk | None = None
    """The shape of what must be decoded at once; None if any region can be read by itself."""
    in_memory = False
    """Whether a region costs nothing to read, so that any chunking will do."""
    is_plain = False
    """Whether reading the source again is as quick as reading a copy from a scratch file."""
    is_remote = False
    """Whether its bytes come over a network, so that it has ``requests``."""
    decoded_bytes: int = 0
    """The size of the largest stored chunk, all of which is decoded for any of its values."""
    chunks_per_file: float = math.inf
    """How many stored chunks share a file, where there are many files for one array."""

    origins: Sequence[Origin] = ()
    """Where its values are stored, as far as that is known."""
    density: float | None = None
    """The share of a sparse source's values that are stored, if that is known."""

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
        """The bytes of memory for each entry. A sparse array's stored values have indices too."""
        if self.density is None:
            return self.dtype.itemsize
        return max(self.density * (self.dtype.itemsize + 4), 1e-6)

    def take(self, places: Places) -> Array:
        """Return the values at any places. Scattered ones are read a chunk at a time."""
        if all(isinstance(indices, range) for indices in places):
            return self[tuple(map(arithmetic.as_index, places))]  # type: ignore[arg-type]
        out = np.empty(tuple(map(len, places)), self.dtype)
        chunk = self._joined_chunk([0])
        for overlaps in itertools.product(*map(arithmetic.overlaps, places, chunk)):
            box = []  # the smallest region that has all that is wanted of this chunk
            within = []
            for overlap, lengths in zip(overlaps, chunk, strict=True):
                extent = arithmetic.extent_of(overlap.in_chunk)
                box.append(arithmetic.shifted(extent, arithmetic.start_of(overlap.chunk, lengths)))
                within.append(arithmetic.shifted(overlap.in_chunk, -extent.start))
            values = np.ma.filled(self.take(tuple(box)), np.nan)
            wanted = tuple(overlap.in_wanted for overlap in overlaps)
            arithmetic.put_places(out, wanted, arithmetic.take_places(values, tuple(within)))
        return out

    def requests(self, places: Places) -> Iterator[Request]:
        """Yield the network requests that ``take(places)`` needs, in the order of their use."""
        return iter(())

    def derivation(self) -> object:
        """Describe how the values come from those of the origins, for Dask's ``tokenize``."""
        return None

    def smallest_chunk(self, sample_axes: Sequence[int]) -> StoredChunk:
        """Return the shape of the smallest chunks in which nothing is read twice."""
        one_sample = [1 if axis in sample_axes else size for axis, size in enumerate(self.shape)]
        return self.stored_chunk or one_sample

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        """Return the chunks in which to read the source.

        They are whole stored chunks, joined along the samples, because each read has an overhead.
        """
        chunk = self._joined_chunk(sample_axes)
        require_within_limit(count_chunks(self.shape, chunk), "chunks")
        return tuple(map(lengths_along, self.shape, chunk))

    def count_stored(self, sample_axes: Sequence[int]) -> int:
        """Return how many stored chunks are read. Small ones that share a request count as one."""
        return (
            count_chunks(self.shape, self.smallest_chunk(sample_axes)) if self.decoded_bytes else 0
        )

    def _joined_chunk(self, sample_axes: Sequence[int]) -> StoredChunk:
        """Return the shape of the smallest chunks, joined until a strip has ``strip_bytes``."""
        chunk = list(self.smallest_chunk(sample_axes))
        strip = list(self.shape)
        for axis in sample_axes:
            strip[axis] = min(longest(chunk[axis]), self.shape[axis])
        for axis in reversed(sample_axes):
            count = thresholds.strip_bytes // max(1, int(math.prod(strip) * self.value_bytes))
            if self.stored_chunk or self.decoded_bytes:
                count = min(count, _MOST_JOINED)
            count = max(count, 1)
            chunk[axis] = _joined(chunk[axis], count)
            strip[axis] = min(strip[axis] * count, self.shape[axis])
        return chunk

    def selected(self, places: Places) -> "Source":
        """Return the source with only these places. Nothing is read."""
        return View(self, places, range(self.ndim))

    def arranged(self, axes: Axes) -> "Source":
        """Return the source with its axes in another order. One of length 1 may be left out."""
        if list(axes) == list(range(self.ndim)):
            return self
        return View(self, everywhere(self.shape), axes)

    def marked(self) -> Marked | None:
        """Return the same values in one byte each, if only gaps make them floats; else None."""
        return None

    def with_columns(self, columns: np.ndarray) -> "Source":
        """Return a source of two axes with only these columns, which are in ascending order."""
        if np.array_equal(columns, np.arange(self.shape[1])):
            return self
        return _Columns(self, columns)

    def lazy(self, chunks: Chunks) -> da.Array:
        """Return the source as a Dask array."""
        return da.from_array(
            self, chunks, name=False, asarray=False, fancy=False, getitem=_read, meta=self.meta
        )

    def _read_like(self, *sources: "Source") -> None:
        """Copy the facts of their storage from the sources that this one reads."""
        self.is_plain = all(source.is_plain for source in sources)
        self.is_remote = any(source.is_remote for source in sources)
        self.chunks_per_file = min(source.chunks_per_file for source in sources)
        self.decoded_bytes = max(source.decoded_bytes for source in sources)
        self.origins = tuple(dict.fromkeys(one for source in sources for one in source.origins))


class ScatteredSource(Source):
    """A source that takes scattered places as readily as it reads a region."""

    def __getitem__(self, region: Region) -> Array:
        return self.take(places_of(region, self.shape))

    @abc.abstractmethod
    def take(self, places: Places) -> Array: ...


def _read(source: Source, region: Region, **_: Any) -> Array:
    """Read with retries: the user computes lazy results, and Dask would give up at once."""
    return retried(RETRIES, source.__getitem__, region)


def all_marked(sources: Sequence[Source]) -> list[Marked] | None:
    """Return each source as ``marked`` gives it; None unless all have the same type and mark."""
    found = []
    for source in sources:
        marked = source.marked()
        if marked is None:
            return None
        found.append(marked)
    are_alike = len({(marked.source.dtype, marked.mark) for marked in found}) == 1
    return found if are_alike else None


def count_chunks(shape: Sequence[int], chunk: StoredChunk) -> int:
    """Return how many chunks an array of this shape has."""
    count = 1
    for size, length in zip(shape, chunk, strict=True):
        count *= len(length) if isinstance(length, tuple) else -(-size // max(length, 1))
    return count


def even_chunks(size: int, chunk: int) -> tuple[int, ...]:
    """Return the lengths of an axis's chunks: at least one, and only the last may be shorter."""
    whole, rest = divmod(size, max(chunk, 1))
    lengths = (chunk,) * whole
    return (*lengths, rest) if rest or not size else lengths


def lengths_along(size: int, lengths: Lengths) -> tuple[int, ...]:
    """Return the length of each chunk of an axis of this size."""
    return lengths if isinstance(lengths, tuple) else even_chunks(size, lengths)


def longest(lengths: Lengths) -> int:
    """Return the length of an axis's longest chunk."""
    return max(lengths) if isinstance(lengths, tuple) else lengths


def _joined(lengths: Lengths, count: int) -> Lengths:
    """Return an axis's chunks, joined up to ``count`` times the length of the longest."""
    if isinstance(lengths, int):
        return lengths * count
    return joined_lengths(lengths, count)


def joined_lengths(lengths: tuple[int, ...], count: int) -> tuple[int, ...]:
    """Return lengths of which neighbours are added up, to at most ``count`` times the longest."""
    most = count * max(lengths)
    joined = [0]
    for length in lengths:
        if joined[-1] + length > most:
            joined.append(0)
        joined[-1] += length
    return tuple(joined)


def arrange(array: Array, axes: Axes) -> Array:
    """Return an array with its axes as ``axes`` lists them. Any left out must have length 1."""
    if list(axes) == list(range(array.ndim)):
        return array
    kept = [axis for axis in axes if axis is not None]
    dropped = [axis for axis in range(array.ndim) if axis not in kept]
    moved = array.transpose([*kept, *dropped])
    if not dropped and None not in axes:
        return moved
    index = [None if axis is None else slice(None) for axis in axes]
    return moved[*index, *(0 for _ in dropped)]


class View(ScatteredSource):
    """Some places of a source, with the axes in any order. The other places cost nothing."""

    def __init__(self, source: Source, places: Places, axes: Axes) -> None:
        self.source = source
        self.places = places
        self.axes = tuple(axes)
        self.shape = tuple(1 if axis is None else len(places[axis]) for axis in axes)
        self.dtype = source.dtype
        self.density = source.density
        self.is_plain = source.is_plain
        self.is_remote = source.is_remote
        self.decoded_bytes = source.decoded_bytes
        self.chunks_per_file = source.chunks_per_file
        self.origins = source.origins

    @property
    def meta(self) -> Array:
        return super().meta if self.density is None else self.source.meta

    def take(self, places: Places) -> Array:
        values = arrange(self.source.take(self._in_source(places)), self.axes)
        for own, (axis, indices) in enumerate(zip(self.axes, places, strict=True)):
            if axis is None and len(indices) != 1:
                values = values.repeat(len(indices), own)
        return values

    def requests(self, places: Places) -> Iterator[Request]:
        return self.source.requests(self._in_source(places))

    def derivation(self) -> object:
        return self.source.derivation(), self.places, self.axes

    def smallest_chunk(self, sample_axes: Sequence[int]) -> StoredChunk:
        samples = [self.axes[own] for own in sample_axes]
        inner = self.source.smallest_chunk([axis for axis in samples if axis is not None])
        return [
            1 if axis is None else arithmetic.lengths_within(self.places[axis], inner[axis])
            for axis in self.axes
        ]

    def selected(self, places: Places) -> Source:
        pairs = zip(self.axes, places, strict=True)
        if any(axis is None and len(indices) != 1 for axis, indices in pairs):
            return super().selected(places)
        return self.source.selected(self._in_source(places)).arranged(self.axes)

    def arranged(self, axes: Axes) -> Source:
        own = [None if axis is None else self.axes[axis] for axis in axes]
        return View(self.source, self.places, own)

    def marked(self) -> Marked | None:
        inner = self.source.marked()
        if inner is None:
            return None
        return Marked(View(inner.source, self.places, self.axes), inner.mark)

    def _in_source(self, places: Places) -> Places:
        """Return the places in the underlying source of some places in this view."""
        inner = list(self.places)
        for axis, indices in zip(self.axes, places, strict=True):
            if axis is not None:
                inner[axis] = arithmetic.picked(inner[axis], indices)
        return tuple(inner)


class _Columns(Source):
    """Some columns of a source of two axes."""

    def __init__(self, source: Source, columns: np.ndarray) -> None:
        self._source = source
        self._columns = columns
        self.shape = (source.shape[0], len(columns))
        self.dtype = source.dtype
        self.density = source.density
        self._read_like(source)

    def __getitem__(self, region: Region) -> Array:
        wanted = self._columns[region[1]]
        extent = arithmetic.extent_of(wanted) if len(wanted) else range(0)
        values = self._source[region[0], slice(extent.start, extent.stop)]
        return take_columns(values, wanted - extent.start)

    def requests(self, places: Places) -> Iterator[Request]:
        rows, columns = places
        extent = arithmetic.extent_of(arithmetic.picked(self._columns, columns))
        return self._source.requests((rows, extent))

    def derivation(self) -> object:
        return self._source.derivation(), self._columns

    @property
    def meta(self) -> Array:
        return self._source.meta

    def chunks(self, sample_axes: Sequence[int]) -> Chunks:
        """Return the source's own chunks, each with those of its columns that were chosen."""
        if self._source.in_memory:
            return Source.chunks(self._source, sample_axes)[0], self.shape[1:]
        rows, across = self._source.chunks(sample_axes)
        counts = np.diff(np.searchsorted(self._columns, np.cumsum([0, *across])))
        return rows, tuple(map(int, counts[counts > 0]))
