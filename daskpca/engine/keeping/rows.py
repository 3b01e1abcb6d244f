"""Applies a function to each row of kept data, and holds the results, so nothing is read again."""

import functools
import math
from typing import Any

import dask.array as da
import numpy as np

from daskpca.engine.executors import Call, Graph, Held, Inputs
from daskpca.engine.executors.base import new_name
from daskpca.engine.keeping.bundles import Bundle, KeptTile
from daskpca.engine.keeping.kept import of_each
from daskpca.engine.keeping.store import Allowance, KeptArray, Store
from daskpca.engine.machine import Room
from daskpca.engine.matrix import Matrix
from daskpca.engine.progress import Progress
from daskpca.engine.reader import Reader
from daskpca.engine.reading.assignments import StripReader, Tally, assign
from daskpca.engine.reading.chunk_positions import ChunkPosition
from daskpca.engine.reading.strips import ReadOptions
from daskpca.engine.row_maps import RowFunction
from daskpca.numerics import buffers
from daskpca.numerics.arrays import Array, to_host
from daskpca.numerics.fold import Fold
from daskpca.numerics.tiles import Tile, require_same


def of_each_row(reader: Reader, function: RowFunction) -> Array:
    """Compute the function of each sample now, in the direction in which the data is kept.

    The result has the shape that ``row_maps.project`` gives. The reader's stages are not applied. A
    row that was not kept, for having no data, is NaN.
    """
    assert reader.kept is not None
    if not reader.kept.by_feature:
        return reader.despite_losses(functools.partial(_by_rows, reader, function))
    rows, sums = row_sums(reader.without_stages().uncapped(), function)
    results = Tile(function.finish(sums, rows), rows, np.arange(function.width))
    return over_samples(results, reader.matrix)


def row_sums(reader: Reader, function: Any) -> tuple[np.ndarray, Any]:
    """Make a pass by feature, and return the rows with data and a row function's sums for them."""
    found = reader.read(RowSumsFold, function)
    assert found is not None
    return found


def over_samples(found: Tile, matrix: Matrix) -> Array:
    """Return the values of some rows as an array over a matrix's sample axes, NaN in other rows.

    If the matrix is lazy, so is the array, and it has the same chunks.
    """
    values = np.full((matrix.nominal_n, len(found.columns)), np.nan, found.values.dtype)
    values[found.rows] = found.values
    shape = *matrix.sources[0].shape[: matrix.sample_ndim], len(found.columns)
    if not matrix.lazy:
        return values.reshape(shape)
    return da.from_array(values.reshape(shape), _chunks(matrix, shape[-1]), name=new_name("scores"))


def _chunks(matrix: Matrix, width: int) -> tuple:
    return *matrix.chunks[0][: matrix.sample_ndim], (width,)


class RowSumsFold(Fold[tuple]):
    """A fold that finds the rows with data, and a row function's sums over all their columns."""

    name = "scores"
    by_feature = True

    def __init__(self, previous: tuple | None, function: RowFunction) -> None:
        self.summary = previous
        self._function = function

    def add(self, tile: Tile) -> None:
        self.absorb((tile.rows, self._function.partial(tile)))

    def merge(self, first: tuple, second: tuple) -> tuple:
        require_same(first[0], second[0], (0, 0), by_feature=True)
        return first[0], self._function.combine([first[1], second[1]])


def _by_rows(reader: Reader, function: RowFunction) -> da.Array:
    """Apply the function in a pass by rows, keep the results, and return them as a Dask array."""
    matrix = reader.matrix
    machine = reader.machine
    executor = machine.executor()  # its own, as the result outlives the reader
    strips = reader.strips(ReadOptions(verify=reader.log.verify))
    held = Held(function)
    size = matrix.nominal_n * function.width * function.dtype.itemsize
    room = machine.modest_room(share=1 / 4)
    if 2 * room.memory < size <= room.disk:  # most would go to disk anyway
        room = Room(0, room.disk)
    allowance = Allowance.of(room, size, machine)
    most_bytes = machine.movable_bytes * matrix.nbytes / size
    assignments = assign(strips, executor, executor.slots(), most_bytes)
    graph = Graph.of(
        "project",
        [assignment.call(_kept_rows, held, allowance) for assignment in assignments],
        strips.upstream,
    )
    try:
        with reader.bar("projecting", len(strips.strips)) as bar:
            bundles = executor.hold(graph, list(graph.calls), bar)
        extents = of_each(executor, bundles, _extents, Progress("counting", False))
    except BaseException:
        executor.close()
        raise
    finally:
        held.release()
    return _lazy_rows(matrix, function, bundles, extents)


def _kept_rows(held: Held, allowance: Allowance, reader: StripReader, inputs: Inputs) -> Bundle:
    """Read some strips, and keep the function of their rows as a bundle."""
    function = held.of(inputs)
    store = Store.of(allowance)
    columns = np.arange(function.width)
    tiles = []
    with buffers.reusing():
        for tile in reader.tiles(inputs, Tally()):
            if len(tile.rows):
                values = KeptArray.of(to_host(function.whole(tile)), store, at_any_cost=True)
                tiles.append(KeptTile(values, tile.rows, columns, complete=False))
    return Bundle(tiles)


def _extents(bundle: Bundle, inputs: Inputs) -> list[tuple[int, int]]:
    return [tile.extent for tile in bundle.tiles]


def _lazy_rows(
    matrix: Matrix, function: RowFunction, bundles: list[Held], extents: list
) -> da.Array:
    """Return a Dask array in which each chunk takes its rows from the kept tiles that have them."""
    tiles = [
        (bundle, number)
        for bundle, own in zip(bundles, extents, strict=True)
        for number in range(len(own))
    ]
    lowest, highest = np.array([pair for own in extents for pair in own]).reshape(-1, 2).T
    name = new_name("scores")
    calls: dict[Any, Call] = {}
    for position in matrix.row_chunks:
        first, last = position.ends
        near = [tiles[i] for i in np.flatnonzero((highest >= first) & (lowest <= last))]
        gather = functools.partial(_gathered, position, function.width, function.dtype, near)
        needs = tuple(dict.fromkeys(bundle for bundle, _ in near))
        calls[name, *position.index, 0] = Call(gather, needs)
    meta = np.empty((0,) * (matrix.sample_ndim + 1), function.dtype)
    return da.Array(Graph(calls).tasks(), name, _chunks(matrix, function.width), meta=meta)


def _gathered(
    position: ChunkPosition, width: int, dtype: Any, tiles: list[tuple[Held, int]], inputs: Inputs
) -> np.ndarray:
    """Return one chunk of the results, from tiles that are given by their bundles and numbers."""
    out = np.full((math.prod(position.extent), width), np.nan, dtype)
    rows = position.line_numbers()
    for bundle, number in tiles:
        kept = bundle.of(inputs).tiles[number]
        if not kept.has_any(rows):  # in an image, the rows of neighbouring chunks interleave
            continue
        tile = kept.read()
        places = np.searchsorted(rows, tile.rows).clip(max=len(rows) - 1)
        found = rows[places] == tile.rows
        out[places[found]] = tile.values[found]
    return out.reshape(*position.extent, width)
