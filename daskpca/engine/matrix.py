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
from daskpca.engine.sources import BatchSource, DaskSource, MemorySource, Source, source_of
from daskpca.engine.sources.base import Chunks, all_marked, even_chunks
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
"""What a chunk of unknown length is taken to hold: Dask's own default size."""
SPARSE_DENSITY = 0.01
"""What share of a lazy sparse array is taken to be stored."""

_MOST_COUNTED = 20_000  # chunks, for the cost of a read
_PLACING = ("resources", "workers", "priority", "executor")

Describe = Callable[[int, int], str]
"""A row and a column in the user's words."""


@dataclass(frozen=True, eq=False)
class Matrix:
    """Sources that share their first ``sample_ndim`` axes, flattened and put side by side."""

    sources: tuple[Source, ...]
    chunks: tuple[Chunks, ...]
    sample_ndim: int
    lazy: bool
    """Whether the user handed in lazy data, and so expects Dask's scheduler and lazy results."""
    density: float | None = None
    """The share of values that its sparse sources are taken to store, if they do not say."""
    mark: int | None = None
    """The value that stands for a gap, if its sources are integers that have one."""

    @classmethod
    def of(cls, sources: Sequence[Source], sample_ndim: int = 1, lazy: bool = False) -> "Matrix":
        """All sources are cut along the samples as the largest one that is not in memory is."""
        for source in sources:
            files = source.count_stored(range(sample_ndim)) / source.chunks_per_file
            require_within_limit(int(files), "chunks")
        own = [source.chunks(range(sample_ndim)) for source in sources]
        require_within_limit(sum(math.prod(map(len, chunks)) for chunks in own), "chunks")
        sizes = [(not source.in_memory, math.prod(source.shape)) for source in sources]
        rows = own[sizes.index(max(sizes))][:sample_ndim]
        return cls(tuple(sources), tuple((*rows, *c[sample_ndim:]) for c in own), sample_ndim, lazy)

    @cached_property
    def is_small(self) -> bool:
        """Whether it is in memory, and nothing that is made from it can be large."""
        return self.in_memory and max(self.nominal_n, self.p) * self.p <= thresholds.threaded_values

    def beside(self, other: "Matrix") -> "Matrix":
        """Both as one, in the taller chunks of the two, so that no stored chunk is cut up."""
        stored = [own for own in (self, other) if not own.in_memory] or [self]
        rows = max(stored, key=lambda own: own.chunk_shape[0]).chunks[0][: self.sample_ndim]
        sources = [
            s for m in (self, other) for s in ([DaskSource(*m.arrays)] if m.stream else m.sources)
        ]
        chunks = [(*rows, *own[self.sample_ndim :]) for own in (*self.chunks, *other.chunks)]
        return Matrix(tuple(sources), tuple(chunks), self.sample_ndim, self.lazy or other.lazy)

    def marked(self) -> "Matrix":
        """The same in one byte for each value, with a ``mark`` for the gaps, if it can be."""
        parts = all_marked(self.sources)
        if parts is None:
            return self
        sources = tuple(part.source for part in parts)
        return dataclasses.replace(self, sources=sources, mark=parts[0].mark)

    def taken(self, axis: int, places: slice | np.ndarray) -> "Matrix":
        """Some of the samples along one of their axes."""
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
        """Whether its values have been read and kept already."""
        return all(isinstance(source, KeptSource) for source in self.sources)

    @property
    def can_turn(self) -> bool:
        """Whether it can be kept in another direction than the one in which it is read."""
        return not self.sparse and self.n is not None

    def machine(self) -> Machine:
        return Machine.for_small_work() if self.is_small else Machine.detect(self.lazy)

    def split(self, by_feature: bool, threads: int) -> "Matrix":
        """Cut into work for threads if it is in memory; other chunks stay as they are."""
        if not self.in_memory or (size := self.stored_values) <= thresholds.threaded_values:
            return self
        pieces = threads * math.ceil(size / (4 * thresholds.threaded_values * threads))
        cut = self.sample_ndim if by_feature else 0
        chunks = tuple(
            tuple(
                even_chunks(n, math.ceil(n / pieces) if axis == cut else n)
                for axis, n in enumerate(source.shape)
            )
            for source in self.sources
        )
        return dataclasses.replace(self, chunks=chunks)

    def with_known_lengths(self) -> "Matrix":
        """This reads the data. Lengths can be unknown only in a single source."""
        if self.stream:
            return Matrix.of([self.stream.counted(self.machine())], lazy=self.lazy)
        return Matrix.of([DaskSource(with_lengths(self.arrays[0]))], lazy=True)

    @property
    def guesses_density(self) -> bool:
        return self.sparse and self.density is None and self.sources[0].density is None

    def with_known_density(self, machine: Machine) -> "Matrix":
        """This reads the first chunk, which stands for all."""
        first = self.arrays[0].blocks[(0,) * self.arrays[0].ndim].to_delayed().item()
        (density,) = machine.compute([dask.delayed(_density)(first)], "measuring", False)
        return dataclasses.replace(self, density=density)

    def in_strips_of(self, rows: int) -> "Matrix":
        """For planning only: one like this, were it stored in chunks of whole rows."""
        shape, dtype = (self.nominal_n, self.p), self.sources[0].dtype
        empty = da.empty(shape, chunks=(rows, -1), dtype=dtype, meta=self.meta)
        return Matrix.of([DaskSource(empty)], lazy=True)

    def gaps_in(self, row: int) -> np.ndarray:
        """Which values of a row are missing. This reads the chunks that hold it."""
        place = np.unravel_index(row, self.sources[0].shape[: self.sample_ndim])
        rows = [slice(i, i + 1) for i in place]
        values = [s[*rows, *(slice(0, n) for n in s.shape[len(rows) :])] for s in self.sources]
        return np.isnan(np.hstack([to_host(densify(as_matrix(v, (1, -1))))[0] for v in values]))

    @property
    def stream(self) -> BatchSource | None:
        return self.sources[0] if isinstance(self.sources[0], BatchSource) else None

    @cached_property
    def arrays(self) -> list[da.Array]:
        return [source.lazy(own) for source, own in zip(self.sources, self.chunks, strict=True)]

    @cached_property
    def n(self) -> int | None:
        n = math.prod(self.sources[0].shape[: self.sample_ndim])
        return None if math.isnan(n) else int(n)

    @cached_property
    def widths(self) -> list[int]:
        return [math.prod(source.shape[self.sample_ndim :]) for source in self.sources]

    @cached_property
    def p(self) -> int:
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
        """Whether its graph says where or when tasks must run."""
        arrays = [source.array for source in self.sources if isinstance(source, DaskSource)]
        return any(name in _PLACING for name, _ in dask_internals.annotations(arrays))

    @cached_property
    def origins(self) -> list[Origin]:
        return [origin for source in self.sources for origin in source.origins]

    @property
    def is_plain(self) -> bool:
        return all(source.is_plain for source in self.sources)

    @property
    def is_remote(self) -> bool:
        """Whether daskpca itself fetches any of it over a network."""
        return any(source.is_remote for source in self.sources)

    @property
    def decoded_bytes(self) -> int:
        """The size of its largest stored chunk, of which a selection may use only a part."""
        return max(source.decoded_bytes for source in self.sources)

    @cached_property
    def n_stored_chunks(self) -> int:
        """How many it touches. Small ones that are asked for together count as one."""
        if self.stream:
            return len(self.stream.parts)
        return sum(source.count_stored(range(self.sample_ndim)) for source in self.sources)

    def cost_of_a_read(self) -> Cost:
        """In requests and bytes. Of very many chunks, some stand for all."""
        if self.stream:
            return cost_of(self.stream.requests(()))
        regions = list(itertools.product(self.row_chunks, self.column_chunks))
        stride = math.ceil(self.n_stored_chunks / _MOST_COUNTED) or 1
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
        """How many values it holds in memory."""
        return sum(s.stored_values for s in self.sources if isinstance(s, MemorySource))

    @cached_property
    def row_chunks(self) -> list[ChunkPosition]:
        return chunk_positions(self.chunks[0][: self.sample_ndim])

    @cached_property
    def column_chunks(self) -> list[ChunkPosition]:
        offsets = [0, *itertools.accumulate(self.widths)]
        found: list[ChunkPosition] = []
        for part, chunks in enumerate(self.chunks):
            found += chunk_positions(chunks[self.sample_ndim :], part, offsets[part], len(found))
        return found

    @cached_property
    def itemsize(self) -> int:
        return max(source.dtype.itemsize for source in self.sources)

    @cached_property
    def value_bytes(self) -> float:
        """Memory for each entry of the matrix."""
        if not self.sparse:
            return self.itemsize
        guess = (self.density or SPARSE_DENSITY) * (self.itemsize + 4)
        return max(guess if s.density is None else s.value_bytes for s in self.sources)

    @cached_property
    def chunk_shape(self) -> tuple[int, int]:
        """Rows and columns of the largest chunk."""
        columns = max(math.prod(map(max, own[self.sample_ndim :])) for own in self.chunks)
        if self.n is None and self.stream and self.stream.likely_rows:
            return math.ceil(self.stream.likely_rows / self.n_strips(False)), columns
        if self.n is None:
            return max(1, int(UNKNOWN_CHUNK_BYTES / self.value_bytes / columns)), columns
        return math.prod(map(max, self.chunks[0][: self.sample_ndim])), columns

    @property
    def chunk_bytes(self) -> float:
        return math.prod(self.chunk_shape) * self.value_bytes

    @property
    def nominal_n(self) -> int:
        """The number of samples or, where it is unknown, a guess."""
        return self.chunk_shape[0] * self.n_strips(False) if self.n is None else self.n

    @property
    def nbytes(self) -> float:
        return self.nominal_n * self.p * self.value_bytes

    @property
    def n_chunks(self) -> int:
        return self.n_strips(False) * self.n_strips(True)

    @cached_property
    def n_tasks(self) -> int:
        """In the graphs that the user gave."""
        return sum(len(s.array.dask) for s in self.sources if isinstance(s, DaskSource))

    def n_strips(self, by_feature: bool) -> int:
        """How many strips of whole rows, or of whole columns, the chunks make up."""
        if by_feature:
            return sum(math.prod(map(len, own[self.sample_ndim :])) for own in self.chunks)
        return math.prod(map(len, self.chunks[0][: self.sample_ndim]))

    def strip_shape(self, by_feature: bool) -> tuple[int, int]:
        """How many rows, or columns, the largest strip has, and how long those are."""
        rows, columns = self.chunk_shape
        return (columns, self.nominal_n) if by_feature else (rows, self.p)

    def n_slices(self, by_feature: bool, limit: float) -> int:
        """In how many slices a strip must be read, each from all of its chunks, to fit."""
        lines, length = self.strip_shape(by_feature)
        if self.n_strips(not by_feature) == 1 or self.in_memory:
            return 1
        lines_that_fit = max(1, int(min(limit / (length * self.value_bytes), lines)))
        return math.ceil(lines / lines_that_fit)


def _density(chunk: Array) -> float:
    return max(chunk.nnz, 1) / max(math.prod(chunk.shape), 1) if is_sparse(chunk) else 1.0
