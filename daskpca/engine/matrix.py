"""Chunked arrays of any dimensions, seen as one matrix of samples by features."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import dask
import dask.array as da
import numpy as np

from daskpca.engine import dask_internals
from daskpca.engine.dask_arrays import with_lengths
from daskpca.engine.fetching.costs import cost_of
from daskpca.engine.fetching.requests import Cost, Request
from daskpca.engine.machine import Machine
from daskpca.engine.reading.chunk_positions import ChunkPosition, chunk_positions
from daskpca.engine.reading.shared_rows import shared_rows
from daskpca.engine.sources import BatchSource, DaskSource, MemorySource, Source, source_of
from daskpca.engine.sources.base import Chunks, all_marked, even_chunks, joined_lengths
from daskpca.engine.sources.kept import KeptSource
from daskpca.engine.sources.origins import Origin
from daskpca.engine.sources.places import places_of
from daskpca.limits import require_within_limit
from daskpca.numerics.arrays import (
    Array,
    as_matrix,
    densify,
    float_type,
    is_for_gpu,
    is_sparse,
    to_host,
)
from daskpca.thresholds import thresholds

UNKNOWN_CHUNK_BYTES = 128 * 2**20
"""The assumed size of a chunk of unknown length: Dask's own default."""
SPARSE_DENSITY = 0.01
"""The assumed share of a lazy sparse array's values that are stored."""

_ENOUGH_ROWS = 32
_TASKS_OF_A_THREAD = 4
_MOST_COUNTED = 20_000  # chunks, for the cost of a read
_PLACING_ANNOTATIONS = ("resources", "workers", "priority", "executor")

Describe = Callable[[int, int], str]
"""A function that names a row and a column of the matrix in the user's words."""


@dataclass(frozen=True, eq=False)
class Matrix:
    """A matrix of samples by features, made of sources that lie side by side.

    The sources share their first ``sample_ndim`` axes, which are flattened into rows. The other
    axes of each are flattened into columns.
    """

    sources: tuple[Source, ...]
    chunks: tuple[Chunks, ...]
    """The chunks in which each source is read."""
    sample_ndim: int
    lazy: bool
    """Whether the user handed in lazy data, and so expects Dask's scheduler and lazy results."""
    density: float | None = None
    """The measured share of stored values, for sparse sources that do not know their own."""
    mark: int | None = None
    """The value that stands for a gap, if its sources are integers that have one."""

    @classmethod
    def of(cls, sources: Sequence[Source], sample_ndim: int = 1, lazy: bool = False) -> "Matrix":
        """Return the matrix of these sources, which all take the same chunks along the samples."""
        sample_axes = range(sample_ndim)
        for source in sources:
            files = source.count_stored(sample_axes) / source.chunks_per_file
            require_within_limit(int(files), "chunks")
        own_chunks = [source.chunks(sample_axes) for source in sources]
        require_within_limit(sum(math.prod(map(len, own)) for own in own_chunks), "chunks")
        rows = shared_rows(sources, own_chunks, sample_ndim)
        chunks = tuple((*rows, *own[sample_ndim:]) for own in own_chunks)
        return cls(tuple(sources), chunks, sample_ndim, lazy)

    @cached_property
    def is_small(self) -> bool:
        """Whether the matrix is in memory, and nothing that is made from it can be large."""
        return self.in_memory and max(self.nominal_n, self.p) * self.p <= thresholds.threaded_values

    def beside(self, other: "Matrix") -> "Matrix":
        """Return this matrix and another side by side.

        The result has the taller chunks of the two, so that no stored chunk is cut up.
        """
        stored = [own for own in (self, other) if not own.in_memory] or [self]
        rows = max(stored, key=lambda own: own.chunk_shape[0]).chunks[0][: self.sample_ndim]
        sources: list[Source] = []
        for matrix in (self, other):
            if matrix.stream:  # batches can be read only where they are the whole matrix
                sources.append(DaskSource(*matrix.arrays))
            else:
                sources.extend(matrix.sources)
        chunks = [(*rows, *own[self.sample_ndim :]) for own in (*self.chunks, *other.chunks)]
        return Matrix(tuple(sources), tuple(chunks), self.sample_ndim, self.lazy or other.lazy)

    def marked(self) -> "Matrix":
        """Return the matrix in one byte for each value, with a ``mark`` for its gaps.

        A matrix that has no such form is returned as it is.
        """
        marked = all_marked(self.sources)
        if marked is None:
            return self
        sources = tuple(one.source for one in marked)
        return dataclasses.replace(self, sources=sources, mark=marked[0].mark)

    def taken(self, axis: int, places: slice | np.ndarray) -> "Matrix":
        """Return the matrix of the samples at these places along one sample axis."""
        index = (slice(None),) * axis + (places,)
        sources: list[Source] = []
        for source, own in zip(self.sources, self.chunks, strict=True):
            if source.in_memory:
                sources.append(MemorySource(source[index]))  # type: ignore[index]
            else:
                sources.append(source_of(source.lazy(own)[index]))
        return Matrix.of(sources, self.sample_ndim, self.lazy)

    @property
    def is_kept(self) -> bool:
        """Whether the values have been read and kept already."""
        return all(isinstance(source, KeptSource) for source in self.sources)

    @property
    def can_turn(self) -> bool:
        """Whether the matrix can be kept in another direction than the one in which it is read."""
        return not self.sparse and self.n is not None

    def machine(self) -> Machine:
        """Return the machine on which work on this matrix runs."""
        return Machine.for_small_work() if self.is_small else Machine.detect(self.lazy)

    def split(self, by_feature: bool, threads: int) -> "Matrix":
        """Return a large matrix in memory with chunks for the threads, and any other as it is."""
        if not self.in_memory:
            return self
        size = self.stored_values
        if size <= thresholds.threaded_values:
            return self
        n_chunks = threads * math.ceil(size / (4 * thresholds.threaded_values * threads))
        axis = self.sample_ndim if by_feature else 0
        chunks = []
        for source in self.sources:
            lengths = list(source.shape)
            if axis < source.ndim:
                lengths[axis] = math.ceil(lengths[axis] / n_chunks)
            chunks.append(tuple(map(even_chunks, source.shape, lengths)))
        return dataclasses.replace(self, chunks=tuple(chunks))

    def in_larger_chunks(self, machine: Machine) -> "Matrix":
        """Return the matrix with its chunks joined into whole rows, and a few dozen of those.

        Work that is done chunk by chunk then pays less often for a task, and for going through a
        model as wide as a row. Chunks that Dask computes, and large strips, stay as they are.
        """
        is_own = not any(isinstance(source, DaskSource) for source in self.sources)
        if not is_own or self.in_memory or self.stream or self.sparse or self.is_remote:
            return self
        rows = self.chunk_shape[0]
        with_room = machine.largest_block // max(rows * self.p * self.itemsize, 1)
        for_all_threads = self.n_strips(by_feature=False) // (_TASKS_OF_A_THREAD * machine.threads)
        count = int(min(math.ceil(_ENOUGH_ROWS / max(rows, 1)), with_room, for_all_threads))
        if not count:
            return self
        *outer, inner = self.chunks[0][: self.sample_ndim]
        joined = joined_lengths(inner, count)
        chunks = [
            (*outer, joined, *((size,) for size in source.shape[self.sample_ndim :]))
            for source in self.sources
        ]
        return dataclasses.replace(self, chunks=tuple(chunks))

    def with_known_lengths(self) -> "Matrix":
        """Read the data to count its rows, and return the matrix with those counts.

        Only a matrix of a single source can have chunks of unknown length.
        """
        if self.stream:
            return Matrix.of([self.stream.counted(self.machine())], lazy=self.lazy)
        return Matrix.of([DaskSource(with_lengths(self.arrays[0]))], lazy=True)

    @property
    def guesses_density(self) -> bool:
        """Whether the matrix is sparse, and it is unknown how many values it stores."""
        return self.sparse and self.density is None and self.sources[0].density is None

    def with_known_density(self, machine: Machine) -> "Matrix":
        """Read the first chunk, and return the matrix with that chunk's density."""
        first = self.arrays[0].blocks[(0,) * self.arrays[0].ndim].to_delayed().item()
        (density,) = machine.compute([dask.delayed(_density)(first)], "measuring", False)
        return dataclasses.replace(self, density=density)

    def in_strips_of(self, rows: int) -> "Matrix":
        """Return an empty matrix of this size, in chunks of whole rows. It is only for planning."""
        shape = (self.nominal_n, self.p)
        dtype = self.sources[0].dtype
        empty = da.empty(shape, chunks=(rows, -1), dtype=dtype, meta=self.meta)
        return Matrix.of([DaskSource(empty)], lazy=True)

    def gaps_in(self, row: int) -> np.ndarray:
        """Return which values of a row are missing. This reads the chunks that hold the row."""
        place = np.unravel_index(row, self.sources[0].shape[: self.sample_ndim])
        sample = [slice(i, i + 1) for i in place]
        values = []
        for source in self.sources:
            features = [slice(0, size) for size in source.shape[self.sample_ndim :]]
            own = as_matrix(source[*sample, *features], (1, -1))
            values.append(to_host(densify(own))[0])
        return np.isnan(np.hstack(values))

    @property
    def stream(self) -> BatchSource | None:
        """The source, if its rows come only in order, batch by batch; otherwise None."""
        return self.sources[0] if isinstance(self.sources[0], BatchSource) else None

    @cached_property
    def arrays(self) -> list[da.Array]:
        """Each source as a Dask array."""
        return [source.lazy(own) for source, own in zip(self.sources, self.chunks, strict=True)]

    @cached_property
    def n(self) -> int | None:
        """The number of samples, or None if that is unknown."""
        n = math.prod(self.sources[0].shape[: self.sample_ndim])
        return None if math.isnan(n) else int(n)

    @cached_property
    def widths(self) -> list[int]:
        """The number of features of each source."""
        return [math.prod(source.shape[self.sample_ndim :]) for source in self.sources]

    @cached_property
    def p(self) -> int:
        """The number of features."""
        return sum(self.widths)

    @cached_property
    def dtype(self) -> np.dtype:
        """The floating type of what is computed from each sample."""
        return float_type(*(source.dtype for source in self.sources))

    @property
    def resolution(self) -> float:
        """The relative spacing of the input's numbers."""
        floats = [source.dtype for source in self.sources if source.dtype.kind == "f"]
        return max(float(np.finfo(dtype).eps) for dtype in [*floats, np.dtype(np.float64)])

    @cached_property
    def meta(self) -> Array:
        """An empty array of the kind that is read: dense or sparse, on the host or a GPU."""
        return self.sources[0].meta

    @cached_property
    def sparse(self) -> bool:
        return is_sparse(self.meta)

    @cached_property
    def on_gpu(self) -> bool:
        return is_for_gpu(self.meta)

    @cached_property
    def in_memory(self) -> bool:
        return all(source.in_memory for source in self.sources)

    @property
    def is_placed(self) -> bool:
        """Whether the user's graph says where or when its tasks must run."""
        arrays = [source.array for source in self.sources if isinstance(source, DaskSource)]
        return any(name in _PLACING_ANNOTATIONS for name, _ in dask_internals.annotations(arrays))

    @cached_property
    def origins(self) -> list[Origin]:
        """Where the values of the sources are stored, as far as that is known."""
        return [origin for source in self.sources for origin in source.origins]

    @property
    def is_plain(self) -> bool:
        """Whether reading the sources again is as quick as reading a scratch file."""
        return all(source.is_plain for source in self.sources)

    @property
    def is_remote(self) -> bool:
        """Whether daskpca itself fetches any source over a network."""
        return any(source.is_remote for source in self.sources)

    @property
    def decoded_bytes(self) -> int:
        """The size of the largest stored chunk, of which a selection may use only some values."""
        return max(source.decoded_bytes for source in self.sources)

    @cached_property
    def n_stored_chunks(self) -> int:
        """How many stored chunks a read touches. Small ones that share a request count as one."""
        if self.stream:
            return len(self.stream.parts)
        return sum(source.count_stored(range(self.sample_ndim)) for source in self.sources)

    def cost_of_a_read(self) -> Cost:
        """Return the requests and bytes of one read. Very many chunks are judged by a sample."""
        if self.stream:
            return cost_of(self.stream.requests(()))
        regions = list(itertools.product(self.row_chunks, self.column_chunks))
        stride = max(math.ceil(self.n_stored_chunks / _MOST_COUNTED), 1)
        while math.gcd(stride, len(self.column_chunks)) > 1:  # so that every column has its turn
            stride += 1
        sample = regions[::stride]
        cost = cost_of(request for region in sample for request in self._requests(*region))
        return Cost(*(round(total * len(regions) / len(sample)) for total in cost))

    def _requests(self, rows: ChunkPosition, columns: ChunkPosition) -> Iterator[Request]:
        source = self.sources[columns.source_number]
        return source.requests(places_of(rows.slices + columns.slices, source.shape))

    @property
    def stored_values(self) -> int:
        """How many values the sources hold in memory."""
        return sum(s.stored_values for s in self.sources if isinstance(s, MemorySource))

    @cached_property
    def row_chunks(self) -> list[ChunkPosition]:
        """The position of each chunk along the samples."""
        return chunk_positions(self.chunks[0][: self.sample_ndim])

    @cached_property
    def column_chunks(self) -> list[ChunkPosition]:
        """The position of each chunk along the features, source after source."""
        offsets = [0, *itertools.accumulate(self.widths)]
        found: list[ChunkPosition] = []
        for number, chunks in enumerate(self.chunks):
            across = chunks[self.sample_ndim :]
            found += chunk_positions(across, number, offsets[number], first=len(found))
        return found

    @cached_property
    def itemsize(self) -> int:
        return max(source.dtype.itemsize for source in self.sources)

    @cached_property
    def value_bytes(self) -> float:
        """The bytes of memory for each entry of the matrix, on average if it is sparse."""
        if not self.sparse:
            return self.itemsize
        guess = (self.density or SPARSE_DENSITY) * (self.itemsize + 4)
        return max(guess if s.density is None else s.value_bytes for s in self.sources)

    @cached_property
    def chunk_shape(self) -> tuple[int, int]:
        """The rows and columns of the largest chunk. Unknown rows are guessed."""
        columns = max(math.prod(map(max, own[self.sample_ndim :])) for own in self.chunks)
        if self.n is None and self.stream and self.stream.likely_rows:
            return math.ceil(self.stream.likely_rows / self.n_strips(False)), columns
        if self.n is None:
            return max(1, int(UNKNOWN_CHUNK_BYTES / self.value_bytes / columns)), columns
        return math.prod(map(max, self.chunks[0][: self.sample_ndim])), columns

    @property
    def chunk_bytes(self) -> float:
        """The memory of the largest chunk."""
        return math.prod(self.chunk_shape) * self.value_bytes

    @property
    def nominal_n(self) -> int:
        """The number of samples or, where it is unknown, a guess."""
        return self.chunk_shape[0] * self.n_strips(False) if self.n is None else self.n

    @property
    def nbytes(self) -> float:
        """The memory of the whole matrix, which is a guess if its rows or its density are."""
        return self.nominal_n * self.p * self.value_bytes

    @property
    def n_chunks(self) -> int:
        return self.n_strips(False) * self.n_strips(True)

    @cached_property
    def n_tasks(self) -> int:
        """The number of tasks in the user's Dask graphs."""
        return sum(len(s.array.dask) for s in self.sources if isinstance(s, DaskSource))

    def n_strips(self, by_feature: bool) -> int:
        """Return how many strips of whole rows, or of whole columns, the chunks make up."""
        if by_feature:
            return sum(math.prod(map(len, own[self.sample_ndim :])) for own in self.chunks)
        return math.prod(map(len, self.chunks[0][: self.sample_ndim]))

    def strip_shape(self, by_feature: bool) -> tuple[int, int]:
        """Return how many lines the largest strip has, and how long each line is."""
        rows, columns = self.chunk_shape
        return (columns, self.nominal_n) if by_feature else (rows, self.p)

    def n_slices(self, by_feature: bool, limit: float) -> int:
        """Return in how many slices a strip must be read, for each to fit in ``limit`` bytes.

        Every slice reads all the chunks of the strip again.
        """
        lines, length = self.strip_shape(by_feature)
        if self.n_strips(not by_feature) == 1 or self.in_memory:
            return 1
        lines_that_fit = max(1, int(min(limit / (length * self.value_bytes), lines)))
        return math.ceil(lines / lines_that_fit)


def _density(chunk: Array) -> float:
    if not is_sparse(chunk):
        return 1.0
    return max(chunk.nnz, 1) / max(math.prod(chunk.shape), 1)
