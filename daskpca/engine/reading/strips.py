"""Strips: all the chunks that share some rows, or some columns, joined as they are read."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.typing import Key
from scipy import sparse

from daskpca.engine import dask_internals
from daskpca.engine.checksums import NO_CHECKSUM, Checksum, Witness, checksum_of, varies
from daskpca.engine.executors import Inputs, Upstream, stop_if_cancelled
from daskpca.engine.executors.base import new_name
from daskpca.engine.fetching.lookahead import Fetching
from daskpca.engine.fetching.requests import Request
from daskpca.engine.matrix import Matrix
from daskpca.engine.reading.assignments import Fetches, ReadResult, Strip, Strips
from daskpca.engine.reading.chunk_graphs import ChunkGraph
from daskpca.engine.reading.chunk_positions import ChunkPosition, whole_length
from daskpca.engine.retries import RETRIES, resumed, retried
from daskpca.engine.sources import DaskSource, Source
from daskpca.engine.sources.batches import Part, RemotePart
from daskpca.engine.sources.origins import FileVersion, noting_versions
from daskpca.engine.sources.places import Region, places_of
from daskpca.errors import InputChangedError
from daskpca.numerics.arrays import Array, as_matrix, empty_in_order_of
from daskpca.numerics.tiles import Tile
from daskpca.thresholds import thresholds


class ReadOptions(NamedTuple):
    """The way in which one pass reads the source."""

    by_feature: bool = False
    """Whether the strips are of whole columns, rather than of whole rows."""
    verify: bool = False
    """Whether to take a checksum of each chunk."""
    slice_number: int = 0
    n_slices: int = 1
    """In how many slices each strip is read. The pass takes the one of ``slice_number``."""
    witness: bool = False
    """Whether each checksum comes with its witness, for a checkpoint."""


class StripBuilder:
    """Makes the strips of a matrix for each pass. A Dask graph is taken apart only once."""

    def __init__(self, matrix: Matrix, threads: int, ahead_bytes: float = 0.0) -> None:
        """``ahead_bytes`` is how much each task may fetch before it needs it."""
        self.matrix = matrix
        self._threads = threads
        self._ahead_bytes = ahead_bytes

    @functools.cached_property
    def _graph(self) -> ChunkGraph | None:
        has_graph = any(isinstance(source, DaskSource) for source in self.matrix.sources)
        return ChunkGraph(self.matrix) if has_graph else None

    def waits_for_itself(self) -> bool:
        """Whether the matrix's chunks need a reduction of their own source."""
        return self._graph is not None and self._graph.waits_for_itself()

    def strips(self, options: ReadOptions) -> Strips:
        """Return all the strips of one pass."""
        matrix = self.matrix.split(options.by_feature, self._threads)
        graph = self._graph
        how = Fetching(self._ahead_bytes, options.witness)
        if matrix.stream and not options.by_feature:
            streamed = [
                Strip(_Streamed(part, position, options), fetches=_fetches_of_part(part, how))
                for part, position in zip(matrix.stream.parts, matrix.row_chunks, strict=True)
            ]
            return Strips(streamed, matrix.nbytes / len(streamed))

        reads = _ChunkReads(matrix, graph, options)
        lines, length = matrix.strip_shape(options.by_feature)
        across = whole_length(length)
        strips = [_strip(own, across, matrix.dtype, how) for own in reads.of_each_strip()]
        size = lines * length * matrix.value_bytes / options.n_slices
        chunks_each = matrix.n_strips(not options.by_feature)
        if graph is None:
            return Strips(strips, size, chunks_each)
        upstream = Upstream(reads.tasks, graph.shares_work, graph.annotated)
        return Strips(strips, size, chunks_each, upstream, _most_waiting(graph, strips))

    def of_rows(self, rows: list[ChunkPosition]) -> list[Strip]:
        """Return the strips of whole rows at these positions. The matrix has no Dask graph."""
        matrix = self.matrix
        how = Fetching(self._ahead_bytes)
        reads = _ChunkReads(matrix, None, ReadOptions())
        across = whole_length(matrix.p)
        strips = []
        for row in rows:
            chunks = [reads.chunk(row, column) for column in matrix.column_chunks]
            strips.append(_strip(chunks, across, matrix.dtype, how))
        return strips

    def witnessing(self, chunks: list[tuple[int, int]]) -> Strips:
        """Return strips that each read one of these chunks, and give its witness."""
        matrix = self.matrix
        graph = self._graph
        options = ReadOptions(verify=True, witness=True)
        if matrix.stream:
            every = self.strips(options)
            return every._replace(strips=[every.strips[row] for row, _ in chunks])
        reads = _ChunkReads(matrix, graph, options)
        how = Fetching(self._ahead_bytes, with_versions=True)
        strips = []
        for row, column in chunks:
            read = reads.chunk(matrix.row_chunks[row], matrix.column_chunks[column])
            strips.append(_strip([read], read.across, matrix.dtype, how))
        if graph is None:
            return Strips(strips, matrix.chunk_bytes)
        upstream = Upstream(reads.tasks, graph.shares_work, graph.annotated)
        return Strips(strips, matrix.chunk_bytes, 1, upstream, _most_waiting(graph, strips))


def _most_waiting(graph: ChunkGraph, strips: list[Strip]) -> float:
    """Return how many bytes of chunks one task may need. Dask holds them all before it starts."""
    if not graph.independent:
        return thresholds.waiting_bytes
    is_persisted = any(strip.future is not None for strip in strips)
    return thresholds.task_bytes if is_persisted else math.inf


class _ChunkRead(NamedTuple):
    """The way in which a strip gets one of its chunks."""

    read: Callable[[Inputs], ReadResult]
    across: ChunkPosition
    """Where the chunk lies along the strip's lines."""
    needs: tuple[Key, ...] = ()
    future: Any = None
    remote: tuple[Source, Region] | None = None
    """The source and the region that are read, if that is over a network."""


class _ChunkReads:
    """Makes the ``_ChunkRead`` of each chunk, and collects the Dask tasks that those need."""

    def __init__(self, matrix: Matrix, graph: ChunkGraph | None, options: ReadOptions) -> None:
        self._matrix = matrix
        self._graph = graph
        self._options = options
        self.tasks = dict(graph.tasks) if graph else {}
        self._name = new_name("read") if graph else ""

    def of_each_strip(self) -> Iterator[list[_ChunkRead]]:
        """Return, for each strip of the pass, the reads of its chunks."""
        rows, columns = self._matrix.row_chunks, self._matrix.column_chunks
        if self._options.by_feature:
            return ([self.chunk(row, column) for row in rows] for column in columns)
        return ([self.chunk(row, column) for column in columns] for row in rows)

    def chunk(self, rows: ChunkPosition, columns: ChunkPosition) -> _ChunkRead:
        """Return the way to read the chunk at this position."""
        graph = self._graph
        across = rows if self._options.by_feature else columns
        if graph is None:
            source = self._matrix.sources[columns.source_number]
            region = rows.slices + columns.slices
            if len(source.origins) > 1:  # so that a task does not carry all the other files
                source = source.selected(places_of(region, source.shape))
                region = tuple(slice(0, size) for size in source.shape)
            load = functools.partial(retried, RETRIES, _read_region, source, region)
            read = functools.partial(_read_chunk, load, rows, columns, self._options)
            return _ChunkRead(read, across, remote=(source, region) if source.is_remote else None)

        tasks = graph.tasks_of(columns.source_number, rows.index + columns.index)
        load = functools.partial(retried, graph.retries, tasks.load)
        read = functools.partial(_read_chunk, load, rows, columns, self._options)
        if graph.independent:
            future = None
            if tasks.origin is not None:
                future = dask_internals.future_of(graph.tasks, tasks.origin)
            return _ChunkRead(read, across, tasks.shared, future)

        key: Key = (self._name, columns.source_number, *rows.index, *columns.index)
        self.tasks[key] = dask_internals.task_with_inputs(key, read, tasks.shared)
        return _ChunkRead(functools.partial(_from_inputs, key), across, (key,))


def _strip(
    chunks: list[_ChunkRead], across: ChunkPosition, dtype: np.dtype, how: Fetching
) -> Strip:
    """Return the strip that reads these chunks and joins them."""
    needs = tuple(key for chunk in chunks for key in chunk.needs)
    reads = tuple((chunk.read, chunk.across) for chunk in chunks)
    remote = [chunk.remote for chunk in chunks if chunk.remote]
    fetches = Fetches(functools.partial(_requests, remote), how) if remote else None
    return Strip(_Joined(reads, across, dtype), needs, chunks[0].future, fetches)


def _requests(regions: list[tuple[Source, Region]]) -> Iterator[Request]:
    for source, region in regions:
        yield from source.requests(places_of(region, source.shape))


def _fetches_of_part(part: Part, how: Fetching) -> Fetches | None:
    return Fetches(part.requests, how) if isinstance(part, RemotePart) else None


@dataclass(frozen=True)
class _Streamed:
    """Reads one part of a ``BatchSource``, batch by batch."""

    batches: Callable[[], Iterator[np.ndarray]]
    position: ChunkPosition
    options: ReadOptions

    def __call__(self, inputs: Inputs) -> Iterator[ReadResult]:
        top = self.position.slices[0].start if self.position.shape else self.position.offset
        total = 0
        files: set[FileVersion] = set()
        batches = resumed(self.batches)
        while True:
            stop_if_cancelled()
            with _noting(self.options) as seen:
                batch = next(batches, None)
            files |= seen
            if batch is None:
                break
            values = as_matrix(batch, batch.shape)
            rows = np.arange(top, top + len(batch))
            top += len(batch)
            if self.options.verify:
                # A plain sum, because a reader may divide the rows into other batches next time.
                total += int(np.ravel(values, "K").view(np.uint32).sum(dtype=np.uint64))
            yield ReadResult(Tile(values, rows, np.arange(values.shape[1])), NO_CHECKSUM, len(rows))
        if self.position.shape and top != self.position.slices[0].stop:
            raise InputChangedError
        witness = Witness((self.position.number, 0), total, True, tuple(files))
        yield ReadResult(None, Checksum(total, (witness,) if self.options.witness else ()), 0)


def _noting(options: ReadOptions) -> AbstractContextManager[set[FileVersion]]:
    """Collect the versions of the files that are read in the block, if witnesses are wanted."""
    return noting_versions() if options.witness else nullcontext(set())


def _read_region(source: Source, region: tuple[slice, ...], _inputs: Inputs) -> Array:
    return source[region]


def _from_inputs(key: Key, inputs: Inputs) -> ReadResult:
    return inputs[key]


def _read_chunk(
    load: Callable[[Inputs], Array],
    rows: ChunkPosition,
    columns: ChunkPosition,
    options: ReadOptions,
    inputs: Inputs,
) -> ReadResult:
    """Load a chunk, take its checksum, and return the pass's slice of its lines."""
    stop_if_cancelled()
    try:
        with _noting(options) as files:
            chunk = load(inputs)
    except Exception as error:
        error.add_note(f"Chunk {rows.index + columns.index} of the input could not be read.")
        raise
    tile = as_tile(chunk, rows, columns, options.by_feature)
    checksum = NO_CHECKSUM
    if options.verify:
        checksum = Checksum(checksum_of(tile.values, rows.index + columns.index))
    if options.witness:
        place = rows.number, columns.number
        witness = Witness(place, checksum.total, varies(tile.values), tuple(files))
        checksum = Checksum(checksum.total, (witness,))
    tile = tile.transposed() if options.by_feature else tile
    if options.n_slices == 1:
        return ReadResult(tile, checksum, len(tile.rows))
    lines = len(tile.rows)
    tile = tile.take(
        slice(
            lines * options.slice_number // options.n_slices,
            lines * (options.slice_number + 1) // options.n_slices,
        )
    )
    # A view would keep the whole chunk.
    return ReadResult(tile.with_values(tile.values.copy()), checksum, len(tile.rows))


def as_tile(
    chunk: Array, rows: ChunkPosition, columns: ChunkPosition, by_feature: bool = False
) -> Tile:
    """Return a chunk as a tile. The numbers along its lines are shared with other strips."""
    height = math.prod(chunk.shape[: len(rows.index)])
    values = as_matrix(chunk, (height, math.prod(columns.extent)))
    if by_feature:
        return Tile(values, rows.shared_line_numbers, columns.line_numbers())
    return Tile(values, rows.line_numbers(height), columns.shared_line_numbers)


@dataclass(frozen=True)
class _Joined:
    """Reads the chunks of a strip, and puts them side by side."""

    chunks: tuple[tuple[Callable[[Inputs], ReadResult], ChunkPosition], ...]
    across: ChunkPosition
    float_type: np.dtype

    def __call__(self, inputs: Inputs) -> Iterator[ReadResult]:
        if len(self.chunks) == 1:
            read, _ = self.chunks[0]
            yield read(inputs)
        else:
            yield self._joined(inputs)

    def _joined(self, inputs: Inputs) -> ReadResult:
        dense = None
        sparse_tiles = []
        checksums = NO_CHECKSUM
        for read, position in self.chunks:  # each is put in its place and dropped at once
            found, checksum, _ = read(inputs)
            assert found is not None
            tile = found
            checksums += checksum
            if sparse.issparse(tile.values):
                sparse_tiles.append(tile)
                continue
            dense = self._wide_enough(dense, tile.values)
            of_source = dense[:, position.offset : position.offset + math.prod(position.shape)]
            values = tile.values.reshape(len(dense), *position.extent)
            of_source.reshape(len(dense), *position.shape)[:, *position.slices] = values
        lines = Tile(
            self._with_sparse(dense, sparse_tiles), tile.rows, self.across.shared_line_numbers
        )
        return ReadResult(lines, checksums, len(tile.rows))

    def _wide_enough(self, dense: Array, values: Array) -> Array:
        """Return the strip so far, in a type that holds these values too.

        Narrow integers stay so. The strip has the chunks' order in memory, so none is transposed.
        """
        if dense is None:
            return empty_in_order_of(values, (len(values), *self.across.shape), values.dtype)
        if np.can_cast(values.dtype, dense.dtype):
            return dense
        with np.errstate(invalid="ignore"):  # some of it is not yet written
            return dense.astype(self.float_type)

    def _with_sparse(self, dense: Array, tiles: list[Tile]) -> Array:
        """Return the strip with its sparse chunks in it. It is sparse only if all chunks are."""
        if dense is None:
            chunks = [tile.values for tile in tiles]
            joined = sparse.hstack(chunks, format="csr", dtype=self.float_type)
            return joined[:, np.argsort(np.concatenate([tile.columns for tile in tiles]))]
        for tile in tiles:
            dense = self._wide_enough(dense, tile.values)
            dense[:, tile.columns] = tile.values.toarray()
        return dense
