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
from daskpca.engine.reading.assignments import Read, Strip, Strips, Wants
from daskpca.engine.reading.chunk_graphs import ChunkGraph
from daskpca.engine.reading.chunk_positions import Span, whole_span
from daskpca.engine.retries import RETRIES, resumed, retried
from daskpca.engine.sources import DaskSource, Source
from daskpca.engine.sources.batches import Part, RemotePart
from daskpca.engine.sources.origins import FileVersion, noting_versions
from daskpca.engine.sources.places import Region, places_of
from daskpca.errors import InputChangedError
from daskpca.numerics.arrays import Array, as_matrix, empty_like
from daskpca.numerics.tiles import Tile
from daskpca.thresholds import thresholds


class Sweep(NamedTuple):
    """Which lines a pass reads: of each strip of rows or columns, slice ``cut`` of ``cuts``."""

    by_feature: bool = False
    verify: bool = False
    """Whether to take a checksum of each chunk."""
    cut: int = 0
    cuts: int = 1
    witness: bool = False
    """Whether each checksum comes with its witness, for a checkpoint."""


class Chunked:
    """A matrix as strips. The graph of a Dask array is taken apart once, for all passes."""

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
        return self._graph is not None and self._graph.waits_for_itself()

    def strips(self, sweep: Sweep) -> Strips:
        matrix, graph = self.matrix.split(sweep.by_feature, self._threads), self._graph
        how = Fetching(self._ahead_bytes, sweep.witness)
        if matrix.stream and not sweep.by_feature:
            streamed = [
                Strip(_Streamed(part, span, sweep), wants=_wants_of_part(part, how))
                for part, span in zip(matrix.stream.parts, matrix.row_spans, strict=True)
            ]
            return Strips(streamed, matrix.nbytes / len(streamed))

        pieces = _Pieces(matrix, graph, sweep)
        lines, length = matrix.strip_shape(sweep.by_feature)
        across = whole_span(length)
        strips = [_strip(own, across, matrix.dtype, how) for own in pieces.of_each_strip()]
        size = lines * length * matrix.value_bytes / sweep.cuts
        chunks_each = matrix.n_strips(not sweep.by_feature)
        if graph is None:
            return Strips(strips, size, chunks_each)
        upstream = Upstream(pieces.tasks, graph.shares_work, graph.annotated)
        return Strips(strips, size, chunks_each, upstream, _most_waiting(graph, strips))

    def of_rows(self, rows: list[Span]) -> list[Strip]:
        """Some strips of whole rows, of a matrix that has no Dask graph."""
        matrix, how = self.matrix, Fetching(self._ahead_bytes)
        pieces, across = _Pieces(matrix, None, Sweep()), whole_span(matrix.p)
        each = ([pieces.piece(row, column) for column in matrix.column_spans] for row in rows)
        return [_strip(own, across, matrix.dtype, how) for own in each]

    def witnessing(self, chunks: list[tuple[int, int]]) -> Strips:
        """Strips that each read one of these chunks, and give its witness."""
        matrix, graph, sweep = self.matrix, self._graph, Sweep(verify=True, witness=True)
        if matrix.stream:
            every = self.strips(sweep)
            return every._replace(strips=[every.strips[row] for row, _ in chunks])
        pieces, strips = _Pieces(matrix, graph, sweep), []
        how = Fetching(self._ahead_bytes, with_versions=True)
        for row, column in chunks:
            piece = pieces.piece(matrix.row_spans[row], matrix.column_spans[column])
            strips.append(_strip([piece], piece.across, matrix.dtype, how))
        if graph is None:
            return Strips(strips, matrix.chunk_bytes)
        upstream = Upstream(pieces.tasks, graph.shares_work, graph.annotated)
        return Strips(strips, matrix.chunk_bytes, 1, upstream, _most_waiting(graph, strips))


def _most_waiting(graph: ChunkGraph, strips: list[Strip]) -> float:
    """How many bytes of chunks one task may need at once. Dask holds them all before it starts."""
    if not graph.independent:
        return thresholds.waiting_bytes
    is_persisted = any(strip.future is not None for strip in strips)
    return thresholds.task_bytes if is_persisted else math.inf


class _Piece(NamedTuple):
    """One chunk's share of a strip."""

    read: Callable[[Inputs], Read]
    across: Span
    needs: tuple[Key, ...] = ()
    future: Any = None
    remote: tuple[Source, Region] | None = None
    """What it takes from a source that is read over a network."""


class _Pieces:
    """Makes the piece of each chunk, and any Dask tasks that those need."""

    def __init__(self, matrix: Matrix, graph: ChunkGraph | None, sweep: Sweep) -> None:
        self._matrix, self._graph, self._sweep = matrix, graph, sweep
        self.tasks = dict(graph.tasks) if graph else {}
        self._name = new_name("read") if graph else ""

    def of_each_strip(self) -> Iterator[list[_Piece]]:
        rows, columns = self._matrix.row_spans, self._matrix.column_spans
        if self._sweep.by_feature:
            return ([self.piece(row, column) for row in rows] for column in columns)
        return ([self.piece(row, column) for column in columns] for row in rows)

    def piece(self, rows: Span, columns: Span) -> _Piece:
        graph, across = self._graph, rows if self._sweep.by_feature else columns
        if graph is None:
            source, region = self._matrix.sources[columns.part], rows.slices + columns.slices
            if len(source.origins) > 1:  # so that a task does not carry all the other files
                source = source.selected(places_of(region, source.shape))
                region = tuple(slice(0, size) for size in source.shape)
            load = functools.partial(retried, RETRIES, _region, source, region)
            read = functools.partial(_cut, load, rows, columns, self._sweep)
            return _Piece(read, across, remote=(source, region) if source.is_remote else None)

        recipe = graph.recipe(columns.part, rows.index + columns.index)
        load = functools.partial(retried, graph.retries, recipe.load)
        read = functools.partial(_cut, load, rows, columns, self._sweep)
        if graph.independent:
            future = recipe.origin and dask_internals.future_of(graph.tasks, recipe.origin)
            return _Piece(read, across, recipe.shared, future)

        key: Key = (self._name, columns.part, *rows.index, *columns.index)
        self.tasks[key] = dask_internals.task_with_inputs(key, read, recipe.shared)
        return _Piece(functools.partial(_given, key), across, (key,))


def _strip(pieces: list[_Piece], across: Span, dtype: np.dtype, how: Fetching) -> Strip:
    needs = tuple(key for piece in pieces for key in piece.needs)
    reads = tuple((piece.read, piece.across) for piece in pieces)
    remote = [piece.remote for piece in pieces if piece.remote]
    wants = Wants(functools.partial(_requests, remote), how) if remote else None
    return Strip(_Joined(reads, across, dtype), needs, pieces[0].future, wants)


def _requests(regions: list[tuple[Source, Region]]) -> Iterator[Request]:
    for source, region in regions:
        yield from source.requests(places_of(region, source.shape))


def _wants_of_part(part: Part, how: Fetching) -> Wants | None:
    return Wants(part.requests, how) if isinstance(part, RemotePart) else None


@dataclass(frozen=True)
class _Streamed:
    """One part of a ``BatchSource``."""

    batches: Callable[[], Iterator[np.ndarray]]
    span: Span
    sweep: Sweep

    def __call__(self, inputs: Inputs) -> Iterator[Read]:
        top = self.span.slices[0].start if self.span.shape else self.span.offset
        total, files = 0, set[FileVersion]()
        batches = resumed(self.batches)
        while True:
            stop_if_cancelled()
            with _noting(self.sweep) as seen:
                batch = next(batches, None)
            files |= seen
            if batch is None:
                break
            values, rows = as_matrix(batch, batch.shape), np.arange(top, top + len(batch))
            top += len(batch)
            if self.sweep.verify:
                # A reader may cut its batches anew each time, which a plain sum does not notice.
                total += int(np.ravel(values, "K").view(np.uint32).sum(dtype=np.uint64))
            yield Read(Tile(values, rows, np.arange(values.shape[1])), NO_CHECKSUM, len(rows))
        if self.span.shape and top != self.span.slices[0].stop:
            raise InputChangedError
        witness = Witness((self.span.number, 0), total, True, tuple(files))
        yield Read(None, Checksum(total, (witness,) if self.sweep.witness else ()), 0)


def _noting(sweep: Sweep) -> AbstractContextManager[set[FileVersion]]:
    return noting_versions() if sweep.witness else nullcontext(set())


def _region(source: Source, region: tuple[slice, ...], _inputs: Inputs) -> Array:
    return source[region]


def _given(key: Key, inputs: Inputs) -> Read:
    return inputs[key]


def _cut(
    load: Callable[[Inputs], Array], rows: Span, columns: Span, sweep: Sweep, inputs: Inputs
) -> Read:
    stop_if_cancelled()
    try:
        with _noting(sweep) as files:
            chunk = load(inputs)
    except Exception as error:
        error.add_note(f"Chunk {rows.index + columns.index} of the input could not be read.")
        raise
    tile = as_tile(chunk, rows, columns, sweep.by_feature)
    checksum = NO_CHECKSUM
    if sweep.verify:
        checksum = Checksum(checksum_of(tile.values, rows.index + columns.index))
    if sweep.witness:
        place = rows.number, columns.number
        witness = Witness(place, checksum.total, varies(tile.values), tuple(files))
        checksum = Checksum(checksum.total, (witness,))
    tile = tile.transposed() if sweep.by_feature else tile
    if sweep.cuts == 1:
        return Read(tile, checksum, len(tile.rows))
    lines = len(tile.rows)
    tile = tile.take(slice(lines * sweep.cut // sweep.cuts, lines * (sweep.cut + 1) // sweep.cuts))
    # A view would keep the whole chunk.
    return Read(tile.with_values(tile.values.copy()), checksum, len(tile.rows))


def as_tile(chunk: Array, rows: Span, columns: Span, by_feature: bool = False) -> Tile:
    """A chunk as a tile. It shares the positions across its lines with all other strips."""
    height = math.prod(chunk.shape[: len(rows.index)])
    values = as_matrix(chunk, (height, math.prod(columns.extent)))
    if by_feature:
        return Tile(values, rows.shared_positions, columns.positions())
    return Tile(values, rows.positions(height), columns.shared_positions)


@dataclass(frozen=True)
class _Joined:
    """Reads the chunks of a strip, and puts them side by side."""

    pieces: tuple[tuple[Callable[[Inputs], Read], Span], ...]
    across: Span
    float_type: np.dtype

    def __call__(self, inputs: Inputs) -> Iterator[Read]:
        yield self.pieces[0][0](inputs) if len(self.pieces) == 1 else self._joined(inputs)

    def _joined(self, inputs: Inputs) -> Read:
        dense, scattered, checksums = None, [], NO_CHECKSUM
        for read, span in self.pieces:  # each is put in its place and dropped at once
            found, checksum, _ = read(inputs)
            assert found is not None
            tile = found
            checksums += checksum
            if sparse.issparse(tile.values):
                scattered.append(tile)
                continue
            dense = self._wide_enough(dense, tile.values)
            part = dense[:, span.offset : span.offset + math.prod(span.shape)]
            values = tile.values.reshape(len(dense), *span.extent)
            part.reshape(len(dense), *span.shape)[:, *span.slices] = values
        lines = Tile(self._with_sparse(dense, scattered), tile.rows, self.across.shared_positions)
        return Read(lines, checksums, len(tile.rows))

    def _wide_enough(self, dense: Array, values: Array) -> Array:
        """The strip so far, in a type that holds these values too. Narrow integers stay so."""
        if dense is None:
            return empty_like(values, (len(values), *self.across.shape), values.dtype)
        if np.can_cast(values.dtype, dense.dtype):
            return dense
        with np.errstate(invalid="ignore"):  # some of it is not yet written
            return dense.astype(self.float_type)

    def _with_sparse(self, dense: Array, tiles: list[Tile]) -> Array:
        if dense is None:
            parts = [tile.values for tile in tiles]
            joined = sparse.hstack(parts, format="csr", dtype=self.float_type)
            return joined[:, np.argsort(np.concatenate([tile.columns for tile in tiles]))]
        for tile in tiles:
            dense = self._wide_enough(dense, tile.values)
            dense[:, tile.columns] = tile.values.toarray()
        return dense
