"""Tiles: a few whole rows, or whole columns, of the matrix. Every solver summarises these."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskpca.errors import BadValueError
from daskpca.numerics.arrays import (
    Array,
    all_finite,
    as_slice,
    densify,
    namespace,
    stack_rows,
    take_columns,
    to_host,
)
from daskpca.thresholds import thresholds

_SPARSE_HEIGHT = 16384
_CACHED_VALUES = 2**20
_MIN_HEIGHT = 256  # below it, adding up the tiles' products costs more than the cache saves


class Mass(NamedTuple):
    """The sum of some samples' weights, and of their squares. Without weights both count them."""

    total: float
    squares: float

    @property
    def degrees_of_freedom(self) -> float:
        """What a scatter is divided by, as in ``numpy.cov`` with ``aweights``."""
        return (self.total - self.squares / self.total) or 1


class Tile(NamedTuple):
    """Samples by features, with the place of each in the whole matrix."""

    values: Array
    rows: np.ndarray
    columns: np.ndarray
    complete: bool = False
    """Whether the rows and columns without data have been left out, and all the rest is finite."""
    mass: Mass | None = None
    """The weights' sums, if the rows stand for weighted samples. Such a tile must not be cut."""

    def take(self, rows: slice | np.ndarray) -> "Tile":
        """Return the tile of these rows, which are counted within this tile."""
        return Tile(self.values[rows], self.rows[rows], self.columns, self.complete)

    def take_columns(self, columns: slice | np.ndarray) -> "Tile":
        """Return the tile of these columns, which are counted within this tile."""
        values = take_columns(self.values, columns)
        return Tile(values, self.rows, self.columns[columns], self.complete)

    def within(self, columns: range) -> "Tile":
        """Return the tile of the columns that lie in a range of the matrix, which may be none."""
        places = np.flatnonzero((self.columns >= columns.start) & (self.columns < columns.stop))
        return self if len(places) == len(self.columns) else self.take_columns(as_slice(places))

    def with_values(self, values: Array) -> "Tile":
        """Return a tile of other values at the same rows and columns."""
        return Tile(values, self.rows, self.columns, self.complete, self.mass)

    def transposed(self) -> "Tile":
        """Return the transposed tile, so that code that cuts and joins rows serves columns too."""
        values = sparse.csr_array(self.values.T) if sparse.issparse(self.values) else self.values.T
        return Tile(values, self.columns, self.rows, self.complete)

    def first_bad_value(self, bad: Array) -> BadValueError:
        """Return the error that names the first value at which the mask ``bad`` is true."""
        row, column = divmod(int(bad.argmax()), bad.shape[1])
        infinite = math.isinf(self.values[row, column])
        return BadValueError(infinite, int(self.rows[row]), int(self.columns[column]))

    def require_no_infinity(self) -> None:
        """Refuse an infinity in a dense tile."""
        if self.values.dtype.kind != "f":
            return
        infinite = namespace(self.values).isinf(self.values)
        if infinite.any():
            raise self.first_bad_value(infinite)


def tile_height(width: int) -> int:
    """Return how many rows a tile of this width should have.

    They are enough for BLAS to run at full speed, and few enough to stay in cache if they can.
    """
    width = max(width, 1)
    if width <= 256:
        rows = 2**19 // width
    else:
        rows = min(2048, max(2**23 // width, 64), 2**25 // width)
    return max(1, min(rows, thresholds.most_tile_rows))


def cached_height(width: int) -> int:
    """Return a lower tile height, for work so light that the cache matters more than BLAS."""
    return min(tile_height(width), max(_CACHED_VALUES // max(width, 1), _MIN_HEIGHT))


def retile(
    strips: Iterable[Tile], height_for: Callable[[Tile], int] | None = None
) -> Iterator[Tile]:
    """Yield the same rows in tiles of a good height: tall strips are cut and short ones joined."""
    waiting: list[Tile] = []
    rows_waiting = 0
    for strip in strips:
        if not len(strip.rows):
            continue
        height = height_for(strip) if height_for else usual_height(strip)
        if waiting and not _can_join(waiting[0], strip):
            yield join(waiting)
        if 2 * len(strip.rows) < height:
            rows_waiting = len(strip.rows) + (rows_waiting if waiting else 0)
            waiting.append(strip)
        else:
            yield from split(strip, height)
        del strip  # not kept alive while the next one is read
        if waiting and rows_waiting >= 0.8 * height:
            yield join(waiting)
    if waiting:
        yield join(waiting)


def _can_join(first: Tile, second: Tile) -> bool:
    same_columns = first.columns is second.columns or np.array_equal(first.columns, second.columns)
    return same_columns and first.complete == second.complete


def usual_height(strip: Tile) -> int:
    """Return the height of the tiles that a strip is cut or joined into."""
    return _height_for(strip.values)


def height_in_cache(strip: Tile) -> int:
    """Return the height of a strip's tiles for a fold that wants them to stay in cache."""
    if isinstance(strip.values, np.ndarray):
        return cached_height(len(strip.columns))
    return usual_height(strip)


def _height_for(values: Array) -> int:
    """Return the height of tiles of such values, whether they are dense, sparse or on a GPU."""
    if sparse.issparse(values):
        per_row = max(1, values.nnz // max(1, values.shape[0]))
        return min(_SPARSE_HEIGHT, max(1, 2**22 // per_row))
    # A GPU wants far more work in each call than a cache holds.
    return tile_height(values.shape[1]) * (1 if namespace(values) is np else 8)


def join(waiting: list[Tile]) -> Tile:
    """Return tiles of the same columns as one. The list is emptied, so that they can be freed."""
    tiles = waiting.copy()
    waiting.clear()
    if len(tiles) == 1:
        return tiles[0]
    values = stack_rows([tile.values for tile in tiles])
    return tiles[0]._replace(values=values, rows=np.concatenate([tile.rows for tile in tiles]))


def split(strip: Tile, height: int | None = None) -> Iterator[Tile]:
    """Cut a strip into nearly equal tiles of at most ``height`` rows."""
    size = len(strip.rows)
    count = math.ceil(size / (height or _height_for(strip.values)))
    for i in range(count):
        yield strip if count == 1 else strip.take(slice(size * i // count, size * (i + 1) // count))


def dense_tiles(tile: Tile, by_feature: bool = False) -> Iterator[Tile]:
    """Yield the tile itself or, if it is sparse, a few dense rows or columns of it at a time."""
    if not sparse.issparse(tile.values):
        yield tile
    elif by_feature:
        yield from (part.transposed() for part in dense_tiles(tile.transposed()))
    else:
        for part in split(tile, tile_height(tile.values.shape[1])):
            yield part.with_values(densify(part.values))


def complete_tiles(tile: Tile, dense: bool = False, by_feature: bool = False) -> Iterator[Tile]:
    """Yield the tile without rows and columns that are all NaN; refuse other NaN or infinity.

    A sparse tile comes as several dense ones if ``dense`` is true, or if it holds a NaN.
    """
    finite = tile.complete or (not _starts_with_nan(tile.values) and all_finite(tile.values))
    parts = [tile] if finite and not dense else dense_tiles(tile, by_feature)
    for part in parts:
        complete = part._replace(complete=True) if finite else _drop_missing(part)
        if len(complete.rows) and len(complete.columns):
            yield complete


def without_empty_columns(tile: Tile) -> Tile:
    """Return the tile without its columns that are all NaN.

    Only the columns that start with a NaN are looked at.
    """
    if tile.complete or not _starts_with_nan(tile.values):
        return tile
    suspects = np.flatnonzero(np.isnan(tile.values[0]))
    empty = suspects[np.isnan(take_columns(tile.values, suspects)).all(axis=0)]
    return tile.take_columns(np.delete(np.arange(len(tile.columns)), empty))


def _starts_with_nan(values: Array) -> bool:
    return isinstance(values, np.ndarray) and bool(np.isnan(values[:1]).any())


def _drop_missing(tile: Tile) -> Tile:
    """Return a dense tile without its empty rows and columns, and refuse any other gap."""
    masked = _without_mask(tile)
    if masked is not None:
        return masked
    xp = namespace(tile.values)
    missing = xp.isnan(tile.values)
    present, live = ~to_host(missing.all(axis=1)), ~to_host(missing.all(axis=0))
    if not present.all():
        tile = tile.take(present)
    if not live.all():
        tile = tile.take_columns(np.flatnonzero(live))
    if not all_finite(tile.values):
        raise tile.first_bad_value(~xp.isfinite(tile.values))
    return tile._replace(complete=True)


def _without_mask(tile: Tile) -> Tile | None:
    """Return the complete tile if every row lacks just what the first does, or else None.

    This is a quick path for data under a fixed mask, such as land in a field of the ocean.
    """
    values = tile.values
    if not isinstance(values, np.ndarray):
        return None
    live = ~np.isnan(values[0])
    if not live.any():
        return None
    step = max(1, _CACHED_VALUES // 4 // len(live))
    gaps = sum(
        np.count_nonzero(np.isnan(values[i : i + step])) for i in range(0, len(values), step)
    )
    if gaps != len(values) * np.count_nonzero(~live):
        return None
    rest = tile.take_columns(np.flatnonzero(live))
    return rest._replace(complete=True) if all_finite(rest.values) else None


def require_same(
    first: np.ndarray, second: np.ndarray, lines: tuple[int, int], by_feature: bool = False
) -> None:
    """Refuse two tiles of whole rows unless they have data in the same columns.

    ``first`` and ``second`` are those columns. With ``by_feature``, rows and columns swap roles.

    ``lines`` holds a row of each, or a column of each, for the error to point at.
    """
    if first is second or np.array_equal(first, second):
        return
    odd = int(np.setxor1d(first, second)[0])
    lacking = lines[1] if odd in first else lines[0]
    row, column = (odd, lacking) if by_feature else (lacking, odd)
    raise BadValueError(False, row, column)
