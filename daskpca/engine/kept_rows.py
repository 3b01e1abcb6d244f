"""What a pass made of each row, held so that using it does not read the source again."""

import functools
from collections.abc import Callable, Iterator

import dask.array as da
import numpy as np

from daskpca.engine import rowwise
from daskpca.engine.budget import Budget
from daskpca.engine.machine import Machine
from daskpca.engine.matrix import Describe
from daskpca.engine.reader import Reader
from daskpca.engine.rowwise import RowFunction
from daskpca.engine.sources.base import Region, Source
from daskpca.engine.spans import Span
from daskpca.numerics.arrays import Array, to_host
from daskpca.numerics.fold import Collect
from daskpca.numerics.tiles import Tile


def scores(reader: Reader, function: RowFunction, describe: Describe) -> da.Array:
    """Of the data of a fit: from what that has kept, if anything, which can then be let go."""
    if reader.has_kept and not reader.machine.is_cluster:
        return _project(reader.uncapped(), function)
    lazy = da.asarray(rowwise.project(reader.matrix, function, describe, reader.machine))
    return reader.machine.client.persist(lazy) if reader.has_kept else lazy


def _project(reader: Reader, function: RowFunction) -> da.Array:
    """As ``rowwise.project``, but computed at once, by one more pass of the reader."""
    matrix = reader.matrix
    budget = Budget.modest(Machine.detect(lazy=False), share=1 / 4)  # writing them takes room too
    tiles = reader.read(Collect, functools.partial(_kept, function.whole, budget)) or ()
    shape = (*matrix.sources[0].shape[: matrix.sample_ndim], function.width)
    chunks = (*matrix.chunks[0][: matrix.sample_ndim], (function.width,))
    return KeptRows(tiles, shape, function.dtype).lazy(chunks)


def _kept(function: Callable[[Tile], Array], budget: Budget, tile: Tile) -> Iterator[Tile]:
    values = to_host(function(tile))
    kept = budget.keep(values)
    yield Tile(values if kept is None else kept, tile.rows, np.arange(values.shape[1]))


class KeptRows(Source):
    """The sample axes and then one more, from tiles in any order. Rows that none has are NaN."""

    def __init__(self, tiles: tuple[Tile, ...], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._tiles, self.shape, self.dtype = tiles, shape, dtype
        self._ends = np.array([(tile.rows.min(), tile.rows.max()) for tile in tiles]).reshape(-1, 2)

    def __getitem__(self, region: Region) -> np.ndarray:
        slices = tuple(
            slice(*at.indices(n)) for at, n in zip(region[:-1], self.shape, strict=False)
        )
        span = Span((), self.shape[:-1], slices)
        rows = span.positions()
        out = np.full((len(rows), self.shape[-1]), np.nan, self.dtype)
        near = (self._ends[:, 1] >= rows[0]) & (self._ends[:, 0] <= rows[-1]) if len(rows) else []
        for tile in map(self._tiles.__getitem__, np.flatnonzero(near)):
            places = np.searchsorted(rows, tile.rows).clip(max=len(rows) - 1)
            found = rows[places] == tile.rows
            out[places[found]] = tile.values[:, :][found]
        return out.reshape(*span.extent, self.shape[-1])[..., region[-1]]
