"""A matrix that is read once and kept, decoded and without its masked cells, for later passes."""

import functools
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from dask.typing import Key

from daskpca.engine import running
from daskpca.engine.budget import Budget, Room
from daskpca.engine.journal import Journal
from daskpca.engine.machine import Machine, stop_if_cancelled
from daskpca.engine.scratch import Spilled
from daskpca.engine.strips import Chunked, Inputs, Read, Strip, Strips, Sweep
from daskpca.engine.turning import Turned
from daskpca.numerics.arrays import densify, stack_rows
from daskpca.numerics.tiles import Tile, complete_tiles, join, require_same, tile_height
from daskpca.thresholds import thresholds


class Keeping(NamedTuple):
    """How a matrix is kept."""

    by_feature: bool
    """The direction in which the source is read."""
    crosswise: bool
    """Whether the passes will mostly go the other way."""
    complete: bool
    """Whether masked rows and columns are dropped, and any other gap is an error."""
    verify: bool
    in_panels: bool = False
    """Whether what goes to disk is cut across, so that a pass the other way reads it only once."""
    turn: bool = False
    """Whether it is laid out for those crosswise passes, which takes memory for all of it."""


class Kept:
    """Stands in for a ``Chunked``. If all of it was kept, it serves passes in both directions.

    Every pass goes through all the strips, so it does not matter which are kept: the first.
    """

    def __init__(
        self,
        source: Chunked,
        how: Keeping,
        budget: Budget,
        machine: Machine,
        progress: bool | None,
        journal: Journal | None,
    ) -> None:
        """This reads as much of the source as there is room for."""
        self.matrix, self._source, self._how = source.matrix, source, how
        self.by_feature = how.by_feature
        """The direction of the kept tiles."""
        self._strips = _grouped(source.strips(Sweep(how.by_feature, how.verify)), how)
        self._n_lines = self.matrix.p if how.by_feature else self.matrix.nominal_n
        turned = Turned(self._n_lines) if how.turn else None
        keep = functools.partial(self._keep, budget, turned)
        stretches = (
            journal.while_keeping(self._strips, machine.threads) if journal else [self._strips]
        )
        outcomes = [
            one
            for some in stretches
            for one in running.each(some, keep, machine, "reading", progress)
        ]
        self._parts = [part for part, _ in outcomes]
        self.is_whole = None not in self._parts
        self.was_read = self.is_whole or any(read and not part for part, read in outcomes)
        """Whether the reading so far adds one to the reads of the passes that follow."""
        self.checksum = sum(read.checksum for part in self._parts if part for read in part.reads)
        if turned:
            self._take_over(turned, budget)
        self._tiles = [r.lines for p in self._parts if p for r in p.reads if len(r.lines.rows)]
        for tile in self._tiles[1:]:
            _require_alike(self._tiles[0], tile, how)

    def _keep(
        self, budget: Budget, turned: Turned | None, group: Strip, inputs: Inputs
    ) -> tuple["_Part | None", bool]:
        """The part that was kept, if any, and whether the source was read for it."""
        if self._strips.independent and not budget.has_room(self._strips.strip_bytes / 2):
            return None, False
        reads, start = [], time.perf_counter()
        for read in group(inputs):
            tile = self._kept(read.lines, budget, turned, time.perf_counter() - start)
            if tile is None:
                return None, True
            reads.append(read._replace(lines=tile))
            start = time.perf_counter()
        return _Part(reads), True

    def _kept(
        self, tile: Tile, budget: Budget, turned: Turned | None, seconds: float
    ) -> Tile | None:
        if turned is None:
            width = tile_height(self._n_lines) if self._how.in_panels else len(tile.columns)
            values = budget.keep(tile.values, max(width, 1), seconds)
            return None if values is None else tile.with_values(values)
        tile = tile.with_values(densify(tile.values).astype(self.matrix.dtype, copy=False))
        if not budget.take_memory(tile.values.nbytes):
            return None
        if len(tile.rows):
            _require_alike(turned.claim(tile), tile, self._how)
            turned.add(tile)
        return tile.with_values(None)

    def _take_over(self, turned: Turned, budget: Budget) -> None:
        """Turned tiles are of use only if they are whole."""
        if self.is_whole:
            self._parts = [_Part([Read(tile, 0, len(tile.rows))]) for tile in turned.tiles()]
            self.by_feature = not self.by_feature
        else:
            self.was_read |= any(self._parts)
            self._parts, budget.used = [], Room()

    def holds(self, by_feature: bool) -> bool:
        """Whether a pass in this direction leaves the source alone."""
        crosses = not self.matrix.sparse and self.matrix.n is not None
        return self.is_whole and bool(self._tiles) and (by_feature == self.by_feature or crosses)

    def strips(self, sweep: Sweep) -> Strips:
        along = sweep.by_feature == self.by_feature
        if self.holds(sweep.by_feature):
            size = math.prod(self._tiles[0].values.shape) * self.matrix.value_bytes
            return Strips(list(filter(None, self._parts)), size) if along else self._crosswise()
        if not (along and self._tiles):
            return self._source.strips(sweep)
        like, pairs = (
            self._tiles[0].with_values(None),
            zip(self._parts, self._strips.strips, strict=True),
        )
        return self._strips._replace(
            strips=[part or _Group([group], self._how, like) for part, group in pairs]
        )

    def _crosswise(self) -> Strips:
        lines = np.concatenate([tile.rows for tile in self._tiles])
        order = None if (np.diff(lines) > 0).all() else np.argsort(lines)
        width = tile_height(self.matrix.p if self.by_feature else self.matrix.nominal_n)
        shared, lefts = (
            (self._tiles, np.sort(lines), order),
            range(0, len(self._tiles[0].columns), width),
        )
        strips = [_Across(*shared, slice(left, left + width)) for left in lefts]
        return Strips(strips, width * len(lines) * self.matrix.value_bytes)


def _grouped(strips: Strips, how: Keeping) -> Strips:
    """Small strips are joined, so that what is kept is in few pieces."""
    each = max(1, int(thresholds.strip_bytes / 2 / max(strips.strip_bytes, 1)))
    groups = [_Group(strips.strips[i : i + each], how) for i in range(0, len(strips.strips), each)]
    return strips._replace(strips=groups, strip_bytes=each * strips.strip_bytes)


class _Group(NamedTuple):
    """Some strips of the source as one, in the form in which they are kept."""

    strips: Sequence[Strip]
    how: Keeping
    like: Tile | None = None

    @property
    def needs(self) -> tuple[Key, ...]:
        return tuple(key for strip in self.strips for key in strip.needs)

    def __call__(self, inputs: Inputs) -> Iterator[Read]:
        if len(self.strips) == 1:
            yield from (self._joined([read]) for read in self.strips[0](inputs))
        elif reads := [read for strip in self.strips for read in strip(inputs)]:
            yield self._joined(reads)

    def _joined(self, reads: list[Read]) -> Read:
        tiles = [read.lines for read in reads]
        if self.how.complete:
            tiles = [tile for lines in tiles for tile in self._completed(lines)]
        for tile in tiles:
            _require_alike(self.like or tiles[0], tile, self.how)
        lines = join(tiles) if tiles else reads[0].lines.take(np.empty(0, dtype=int))
        return Read(
            lines, sum(read.checksum for read in reads), sum(read.n_lines for read in reads)
        )

    def _completed(self, lines: Tile) -> list[Tile]:
        if not self.how.by_feature:
            return list(complete_tiles(lines))
        return [tile.transposed() for tile in complete_tiles(lines.transposed(), by_feature=True)]


def _require_alike(first: Tile, second: Tile, how: Keeping) -> None:
    if len(second.rows):
        lines = int(first.rows[0]), int(second.rows[0])
        require_same(first.columns, second.columns, lines, how.by_feature)


class _Part(NamedTuple):
    reads: Sequence[Read]
    needs: tuple[Key, ...] = ()

    def __call__(self, inputs: Inputs) -> Iterator[Read]:
        for read in self.reads:
            stop_if_cancelled()
            if isinstance((lines := read.lines).values, Spilled):
                read = read._replace(lines=lines.with_values(lines.values[:, :]))
            yield read


class _Across(NamedTuple):
    """A strip that takes the same columns from every kept tile."""

    tiles: list[Tile]
    rows: np.ndarray
    order: np.ndarray | None
    columns: slice
    needs: tuple[Key, ...] = ()

    def __call__(self, inputs: Inputs) -> Iterator[Read]:
        stop_if_cancelled()
        values = stack_rows([tile.values[:, self.columns] for tile in self.tiles])
        values, first = values if self.order is None else values[self.order], self.tiles[0]
        tile = Tile(values, self.rows, first.columns[self.columns], first.complete)
        yield Read(tile.transposed(), 0, len(tile.columns))
