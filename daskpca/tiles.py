"""Tiles: a few whole rows of the matrix, the unit that every solver summarises."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskpca.arrays import (
    Array,
    all_finite,
    namespace,
    stack_rows,
    take_columns,
    to_host,
)
from daskpca.errors import BadValueError

_SPARSE_HEIGHT = 16384


class Tile(NamedTuple):
    values: Array
    rows: np.ndarray
    """Where each row lies in the whole matrix, so that errors can say so."""

    def take(self, rows: slice | np.ndarray) -> "Tile":
        return Tile(self.values[rows], self.rows[rows])


class CompleteTile(NamedTuple):
    """A tile less its missing rows and columns; every value is finite."""

    values: Array
    rows: np.ndarray
    live: np.ndarray
    """Which of the matrix's columns are here."""


def tile_height(width: int) -> int:
    """Rows enough for BLAS to run at full speed, and few enough to stay in cache if they can."""
    width = max(width, 1)
    if width <= 256:
        return 2**19 // width
    return max(1, min(2048, max(2**23 // width, 64), 2**25 // width))


def retile(blocks: Iterable[Tile]) -> Iterator[Tile]:
    """The same rows in tiles of a good height: tall blocks are cut and short ones joined."""
    waiting: list[Tile] = []
    rows_waiting = 0
    for block in blocks:
        height = _height_for(block.values)
        if 2 * len(block.rows) < height:
            waiting.append(block)
            rows_waiting += len(block.rows)
        else:
            yield from split(block, height)
        del block  # not kept alive while the next one is read
        if rows_waiting >= 0.8 * height:
            yield _join(waiting)
            rows_waiting = 0
    if rows_waiting:
        yield _join(waiting)


def _height_for(values: Array) -> int:
    if sparse.issparse(values):
        per_row = max(1, values.nnz // max(1, values.shape[0]))
        return min(_SPARSE_HEIGHT, max(1, 2**22 // per_row))
    # A GPU wants far more work in each call than a cache holds.
    return tile_height(values.shape[1]) * (1 if namespace(values) is np else 8)


def _join(waiting: list[Tile]) -> Tile:
    values, rows = zip(*waiting, strict=True)
    waiting.clear()
    return Tile(stack_rows(list(values)), np.concatenate(rows))


def split(block: Tile, height: int | None = None) -> Iterator[Tile]:
    """Cut a block into nearly equal tiles of at most ``height`` rows."""
    size = len(block.rows)
    count = math.ceil(size / (height or _height_for(block.values)))
    for i in range(count):
        yield block if count == 1 else block.take(slice(size * i // count, size * (i + 1) // count))


def dense_tiles(tile: Tile) -> Iterator[Tile]:
    """The tile itself or, if it is sparse, a few dense rows of it at a time."""
    if not sparse.issparse(tile.values):
        yield tile
        return
    for part in split(tile, tile_height(tile.values.shape[1])):
        yield Tile(part.values.toarray(), part.rows)


def complete_tiles(tile: Tile, dense: bool = False) -> Iterator[CompleteTile]:
    """Leave out rows and columns that are all NaN, and refuse any other NaN or infinity."""
    finite = all_finite(tile.values)
    for part in [tile] if finite and not dense else dense_tiles(tile):
        everything = np.ones(part.values.shape[1], dtype=bool)
        complete = CompleteTile(*part, everything) if finite else _drop_missing(part)
        if len(complete.rows):
            yield complete


def _drop_missing(tile: Tile) -> CompleteTile:
    missing = namespace(tile.values).isnan(tile.values)
    present, live = ~to_host(missing.all(axis=1)), ~to_host(missing.all(axis=0))
    values, rows = tile if present.all() else tile.take(present)
    values = values if live.all() else take_columns(values, np.flatnonzero(live))
    if not all_finite(values):
        raise first_bad_value(values, ~namespace(values).isfinite(values), rows, live.nonzero()[0])
    return CompleteTile(values, rows, live)


def first_bad_value(
    values: Array, bad: Array, rows: np.ndarray, columns: np.ndarray
) -> BadValueError:
    row, column = divmod(int(bad.argmax()), bad.shape[1])
    return BadValueError(math.isinf(values[row, column]), int(rows[row]), int(columns[column]))
