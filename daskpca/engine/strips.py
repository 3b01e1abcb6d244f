"""Strips: all the chunks that share some rows, or some columns, joined as they are read."""

import functools
import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from dask.typing import Key
from scipy import sparse

from daskpca.engine import dask_internals
from daskpca.engine.checksums import checksum_of
from daskpca.engine.dask_internals import dependencies
from daskpca.engine.machine import stop_if_cancelled
from daskpca.engine.matrix import Matrix
from daskpca.engine.recipes import ChunkGraph
from daskpca.engine.retries import RETRIES, resumed, retried
from daskpca.engine.sources import DaskSource, Source
from daskpca.engine.spans import Span
from daskpca.errors import InputChangedError
from daskpca.numerics.arrays import Array, as_matrix, empty_like
from daskpca.numerics.tiles import Tile

_FEW_TASKS = 32

Inputs = Mapping[Key, Any]
"""The values of the Dask tasks that a task depends on."""


class Sweep(NamedTuple):
    """Which lines a pass reads: of each strip of rows or columns, slice ``cut`` of ``cuts``."""

    by_feature: bool = False
    verify: bool = False
    cut: int = 0
    cuts: int = 1


class Read(NamedTuple):
    lines: Tile
    """As rows, so transposed if they are columns."""
    checksum: int
    n_lines: int
    """With those that were left out for having no data."""


class Strip(Protocol):
    @property
    def needs(self) -> tuple[Key, ...]: ...

    def __call__(self, inputs: Inputs) -> Iterator[Read]:
        """Its lines: all at once, or batch by batch if it is too long to hold."""


class Strips(NamedTuple):
    """All that one pass reads."""

    strips: Sequence[Strip]
    strip_bytes: float
    chunks_each: int = 1
    tasks: Mapping[Key, Any] = {}
    """The Dask tasks that the strips need."""
    independent: bool = True
    """Whether each strip can be read inside the task that summarises it."""
    shares_work: bool = False
    """Whether any of that reading is left to Dask."""
    annotated: Sequence[Any] = ()
    """The Dask arrays that the tasks are from, if those have annotations to keep."""
    at_hand: bool = False
    """Whether they are in memory or were kept, so that reading them takes a steady time."""

    def stretch(self, start: int, count: int) -> "Strips":
        """So many strips, or more if most of their work would be done again for the next ones."""
        total = len(self.strips)
        usual = self.shares_work and 1.1 * self._work(self.strips) / total
        while usual and start + count < total:
            if self._work(self.strips[start : start + count]) <= usual * count + _FEW_TASKS:
                break
            count *= 2
        return self._replace(strips=self.strips[start : start + count])

    def _work(self, strips: Sequence[Strip]) -> int:
        """In chunks and tasks."""
        needs = [key for strip in strips for key in strip.needs]
        found = dask_internals.reachable(needs, functools.partial(dependencies, self.tasks))
        return len(strips) * self.chunks_each + sum(1 for _ in found)


class Chunked:
    """A matrix as strips. The graph of a Dask array is taken apart once, for all passes."""

    def __init__(self, matrix: Matrix, threads: int, is_kept: bool = False) -> None:
        self.matrix, self._threads, self._is_kept = matrix, threads, is_kept

    def holds(self, by_feature: bool) -> bool:
        """Whether a pass leaves the user's source alone."""
        return self._is_kept

    @functools.cached_property
    def _graph(self) -> ChunkGraph | None:
        has_graph = any(isinstance(source, DaskSource) for source in self.matrix.sources)
        return ChunkGraph(self.matrix) if has_graph else None

    def waits_for_itself(self) -> bool:
        return self._graph is not None and self._graph.waits_for_itself()

    def strips(self, sweep: Sweep) -> Strips:
        matrix, graph = self.matrix.split(sweep.by_feature, self._threads), self._graph
        if (stream := matrix.stream) and not sweep.by_feature:
            parts = zip(stream.parts, matrix.row_spans, strict=True)
            size = matrix.nbytes / len(stream.parts)
            return Strips([_Streamed(*part, sweep.verify) for part in parts], size)
        tasks, name = dict(graph.tasks) if graph else {}, f"daskpca-read-{uuid.uuid4().hex}"

        def piece(rows: Span, columns: Span) -> _Piece:
            across = rows if sweep.by_feature else columns
            if graph is None:
                region = matrix.sources[columns.part], rows.slices + columns.slices
                load = functools.partial(retried, RETRIES, _region, *region)
                return _Piece(functools.partial(_cut, load, rows, columns, sweep), (), across)
            recipe = graph.recipe(columns.part, rows.index + columns.index)
            load = functools.partial(retried, graph.retries, recipe.load)
            read = functools.partial(_cut, load, rows, columns, sweep)
            if graph.independent:
                return _Piece(read, recipe.shared, across)
            key: Key = (name, columns.part, *rows.index, *columns.index)
            tasks[key] = dask_internals.task_with_inputs(key, read, recipe.shared)
            return _Piece(functools.partial(_given, key), (key,), across)

        grid = [
            [piece(rows, columns) for columns in matrix.column_spans] for rows in matrix.row_spans
        ]
        lines, length = matrix.strip_shape(sweep.by_feature)
        strips: list[Strip] = [
            _Joined(tuple(pieces), length, matrix.dtype)
            for pieces in (zip(*grid, strict=True) if sweep.by_feature else grid)
        ]
        size = lines * length * matrix.value_bytes / sweep.cuts
        each = matrix.n_strips(not sweep.by_feature)
        if graph is None:
            return Strips(strips, size, each)
        return Strips(
            strips, size, each, tasks, graph.independent, graph.shares_work, graph.annotated
        )


class _Streamed(NamedTuple):
    """One part of a ``BatchSource``."""

    batches: Callable[[], Iterator[np.ndarray]]
    span: Span
    verify: bool
    needs: tuple[Key, ...] = ()

    def __call__(self, inputs: Inputs) -> Iterator[Read]:
        top = self.span.slices[0].start if self.span.shape else self.span.offset
        for batch in resumed(self.batches):
            stop_if_cancelled()
            values, rows = as_matrix(batch, batch.shape), np.arange(top, top := top + len(batch))
            # A reader may cut its batches anew each time, which a plain sum does not notice.
            words = np.ravel(values, "K").view(np.uint32)
            checksum = int(words.sum(dtype=np.uint64)) if self.verify else 0
            yield Read(Tile(values, rows, np.arange(values.shape[1])), checksum, len(rows))
        if self.span.shape and top != self.span.slices[0].stop:
            raise InputChangedError


class _Piece(NamedTuple):
    """One chunk's share of a strip."""

    read: Callable[[Inputs], Read]
    needs: tuple[Key, ...]
    across: Span


def _region(source: Source, region: tuple[slice, ...], _inputs: Inputs) -> Array:
    return source[region]


def _given(key: Key, inputs: Inputs) -> Read:
    return inputs[key]


def _cut(
    load: Callable[[Inputs], Array], rows: Span, columns: Span, sweep: Sweep, inputs: Inputs
) -> Read:
    stop_if_cancelled()
    try:
        chunk = load(inputs)
    except Exception as error:
        error.add_note(f"Chunk {rows.index + columns.index} of the input could not be read.")
        raise
    tile = as_tile(chunk, rows, columns)
    checksum = checksum_of(tile.values, rows.index + columns.index) if sweep.verify else 0
    tile = tile.transposed() if sweep.by_feature else tile
    if sweep.cuts == 1:
        return Read(tile, checksum, len(tile.rows))
    lines = len(tile.rows)
    tile = tile.take(slice(lines * sweep.cut // sweep.cuts, lines * (sweep.cut + 1) // sweep.cuts))
    # A view would keep the whole chunk.
    return Read(tile.with_values(tile.values.copy()), checksum, len(tile.rows))


def as_tile(chunk: Array, rows: Span, columns: Span) -> Tile:
    height = math.prod(chunk.shape[: len(rows.index)])
    values = as_matrix(chunk, (height, math.prod(columns.extent)))
    return Tile(values, rows.positions(height), columns.positions())


@dataclass(frozen=True)
class _Joined:
    pieces: tuple[_Piece, ...]
    length: int
    dtype: np.dtype

    @property
    def needs(self) -> tuple[Key, ...]:
        return tuple(key for piece in self.pieces for key in piece.needs)

    def __call__(self, inputs: Inputs) -> Iterator[Read]:
        yield self.pieces[0].read(inputs) if len(self.pieces) == 1 else self._joined(inputs)

    def _joined(self, inputs: Inputs) -> Read:
        dense, scattered, checksums = None, [], 0
        for read, _, span in self.pieces:  # each is put in its place and dropped at once
            tile, checksum, _ = read(inputs)
            checksums += checksum
            if sparse.issparse(tile.values):
                scattered.append(tile)
                continue
            if dense is None:
                dense = empty_like(tile.values, (len(tile.rows), self.length), self.dtype)
            part = dense[:, span.offset : span.offset + math.prod(span.shape)]
            part.reshape(len(dense), *span.shape)[:, *span.slices] = tile.values.reshape(
                len(dense), *span.extent
            )
        lines = Tile(self._with_sparse(dense, scattered), tile.rows, np.arange(self.length))
        return Read(lines, checksums, len(tile.rows))

    def _with_sparse(self, dense: Array, tiles: list[Tile]) -> Array:
        if dense is None:
            joined = sparse.hstack([tile.values for tile in tiles], format="csr", dtype=self.dtype)
            return joined[:, np.argsort(np.concatenate([tile.columns for tile in tiles]))]
        for tile in tiles:
            dense[:, tile.columns] = tile.values.toarray()
        return dense
