"""Lazy maps between samples and scores. Each chunk is read once, whatever its shape."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import dask.array as da
import numpy as np

from daskpca.engine.dask_arrays import require_room
from daskpca.engine.machine import Machine
from daskpca.engine.matrix import Describe, Matrix
from daskpca.engine.reading import remote_tasks
from daskpca.engine.reading.chunk_positions import ChunkPosition, chunk_positions
from daskpca.engine.reading.strips import ReadOptions, StripBuilder, as_tile
from daskpca.engine.sources.base import Chunks
from daskpca.errors import explaining
from daskpca.numerics.arrays import Array, as_matrix, densify, namespace
from daskpca.numerics.tiles import Tile

_SUMS_AT_ONCE = 8  # how many chunks of a strip have their sums in memory together
_SMALL_SUMS = 2**13  # bytes for each row, below which sums are never too large


class RowFunction(Protocol):
    """A function that makes ``width`` numbers of each row, from whole rows or chunk by chunk."""

    width: int
    dtype: np.dtype
    sums_per_row: int
    """How many numbers ``partial`` gives for each row."""

    def whole(self, strip: Tile) -> Array:
        """Return the result for some whole rows."""

    def partial(self, chunk: Tile) -> Any:
        """Return the sums over one chunk's columns."""

    def combine(self, several: Sequence[Any]) -> Any:
        """Return the total of the sums of several chunks that share their rows."""

    def finish(self, sums: Any, rows: np.ndarray) -> Array:
        """Return the result for some rows, from their sums over all columns."""


class Expansion(Protocol):
    """A function that makes rows of the matrix from rows of scores."""

    def select(self, columns: np.ndarray) -> "Expansion":
        """Return the expansion that makes only these columns."""

    def __call__(self, scores: Array) -> Array: ...


def project(
    matrix: Matrix, function: RowFunction, describe: Describe, machine: Machine, alone: bool = True
) -> Array:
    """Return the function of each sample, lazily unless the matrix is small.

    The result has the sample axes, and then one of the function's width. ``alone`` is false if
    other lazy results need the same chunks, and so should share their tasks with this one.
    """
    if matrix.is_small:
        return _project_at_once(matrix, function, describe)
    if alone and remote_tasks.suits(matrix, machine):
        of_strip = _Explained(function, describe)
        return remote_tasks.map_strips(matrix, of_strip, function.width, function.dtype, machine)
    if _SUMS_AT_ONCE * 8 * function.sums_per_row > max(matrix.p * matrix.itemsize, _SMALL_SUMS):
        function = _Gathering(function)
    kernel = machine.share(_Kernel(matrix, function, describe))
    ndim = matrix.sample_ndim
    chunks = (*matrix.chunks[0][:ndim], (function.width,))
    meta = _meta(matrix.meta, ndim + 1, function.dtype)
    if matrix.n_strips(by_feature=True) == 1:
        (array,) = matrix.arrays
        return da.map_blocks(
            _whole,
            array,
            kernel,
            drop_axis=range(ndim + 1, array.ndim),
            chunks=chunks,
            meta=meta,
            token="daskpca-project",
        )
    sums = [
        _summed(array, number, ndim, kernel, function.combine)
        for number, array in enumerate(matrix.arrays)
    ]
    return da.map_blocks(
        _finish, kernel, *sums, new_axis=ndim, chunks=chunks, meta=meta, token="daskpca-scores"
    )


def _project_at_once(matrix: Matrix, function: RowFunction, describe: Describe) -> Array:
    (strip,) = StripBuilder(matrix, 1).strips(ReadOptions()).strips
    (result,) = strip.read({})
    assert result.lines is not None
    with explaining(describe):
        values = function.whole(result.lines)
    return values.reshape(*matrix.sources[0].shape[: matrix.sample_ndim], function.width)


class _Explained:
    """A function of whole rows, whose errors name their place in the user's words."""

    def __init__(self, function: RowFunction, describe: Describe) -> None:
        self._function = function
        self._describe = describe

    def __call__(self, strip: Tile) -> Array:
        with explaining(self._describe):
            return self._function.whole(strip)

    def __sizeof__(self) -> int:
        return self._function.__sizeof__()


def _summed(
    array: da.Array, source_number: int, ndim: int, kernel: Any, combine: Callable
) -> da.Array:
    """Return the function's sums over all of an array's columns. Each chunk is one ``_Sums``."""
    meta = np.empty((0,) * array.ndim, dtype=object)
    sums = da.map_blocks(_partial, array, source_number, kernel, meta=meta, token="daskpca-project")
    reduce = functools.partial(_combined, combine)
    return da.reduction(
        sums,
        reduce,
        reduce,
        axis=tuple(range(ndim, array.ndim)),
        dtype=object,
        concatenate=False,
        name="daskpca-sum",
        meta=meta.reshape((0,) * ndim),
    )


def _whole(chunk: Array, kernel: "_Kernel", block_id: tuple) -> Array:
    """Return the function of a chunk of whole rows."""
    rows = kernel.rows[block_id[:-1]]
    (columns,) = kernel.columns.values()
    with explaining(kernel.describe):
        out = kernel.function.whole(as_tile(chunk, rows, columns))
    return out.reshape(*chunk.shape[: len(rows.index)], out.shape[-1])


def _partial(chunk: Array, source_number: int, kernel: "_Kernel", block_id: tuple) -> "_Sums":
    """Return the function's sums over the columns of one chunk."""
    ndim = kernel.sample_ndim
    rows = kernel.rows[block_id[:ndim]]
    columns = kernel.columns[source_number, block_id[ndim:]]
    tile = as_tile(chunk, rows, columns)
    with explaining(kernel.describe):
        return _Sums(kernel.function.partial(tile), chunk.shape[:ndim])


class _Sums:
    """The sums for one chunk's rows, and the shape of its sample axes.

    It is not a tuple or an array, so Dask passes it on as it is.
    """

    def __init__(self, sums: Any, shape: tuple[int, ...]) -> None:
        self.sums = sums
        self.shape = shape


def _combined(combine: Callable, nested: Any, **_: Any) -> _Sums:
    """Return the total of the ``_Sums`` in nested lists."""
    if not isinstance(nested, list):
        return nested
    several = [_combined(combine, one) for one in nested]
    return _Sums(combine([one.sums for one in several]), several[0].shape)


def _finish(kernel: "_Kernel", *several: _Sums, block_id: tuple) -> Array:
    """Return the function of some rows, from their sums over each source."""
    total = _combined(kernel.function.combine, list(several))
    rows = kernel.rows[block_id[:-1]].line_numbers(math.prod(total.shape))
    with explaining(kernel.describe):
        return kernel.function.finish(total.sums, rows).reshape(*total.shape, kernel.function.width)


class _Gathering:
    """A row function that joins the chunks themselves, because its sums would be larger."""

    def __init__(self, function: RowFunction) -> None:
        self.whole = function.whole
        self.width = function.width
        self.dtype = function.dtype
        self.sums_per_row = 0
        self._size = function.__sizeof__()

    def __sizeof__(self) -> int:
        return self._size

    def partial(self, chunk: Tile) -> list[Tile]:
        return [chunk]

    @staticmethod
    def combine(several: Sequence[list[Tile]]) -> list[Tile]:
        return [tile for one in several for tile in one]

    def finish(self, sums: list[Tile], rows: np.ndarray) -> Array:
        width = sum(len(tile.columns) for tile in sums)
        dtype = np.result_type(*(tile.values.dtype for tile in sums))
        values = namespace(sums[0].values).empty((len(rows), width), dtype)
        for tile in sums:
            values[:, tile.columns] = densify(tile.values)
        return self.whole(Tile(values, rows, np.arange(width)))


class _Kernel:
    """All that the tasks of one projection share."""

    def __init__(self, matrix: Matrix, function: RowFunction, describe: Describe) -> None:
        self.function = function
        self.describe = describe
        self.sample_ndim = matrix.sample_ndim
        self.rows = {position.index: position for position in matrix.row_chunks}
        self.columns = {
            (position.source_number, position.index): position for position in matrix.column_chunks
        }

    def __sizeof__(self) -> int:
        return self.function.__sizeof__()


def expand(
    scores: Array, expansion: Expansion, chunks: Sequence[Chunks], machine: Machine
) -> list[Array]:
    """Return the rows that an expansion makes of scores, as an array for each source.

    Each array has the sample axes, and then feature axes with that source's ``chunks``.
    """
    if not isinstance(scores, da.Array):
        return _expand_at_once(scores, expansion, chunks, machine)
    scores = scores.rechunk({-1: -1})
    arrays = []
    offset = 0
    for feature_chunks in chunks:
        columns = chunk_positions(feature_chunks, offset=offset)
        offset += math.prod(columns[0].shape)
        shared = machine.share(
            {one.index: (one, expansion.select(one.line_numbers())) for one in columns}
        )
        # Dask takes quadratic time to order the tasks, unless the scores need ``shared`` too.
        needing = da.map_blocks(_first, scores, shared, meta=da.utils.meta_from_array(scores))
        ndim = scores.ndim - 1 + len(feature_chunks)
        arrays.append(
            da.map_blocks(
                _expand_chunk,
                needing,
                shared,
                drop_axis=scores.ndim - 1,
                new_axis=range(scores.ndim - 1, ndim),
                chunks=(*scores.chunks[:-1], *feature_chunks),
                meta=_meta(scores, ndim, scores.dtype),
                token="daskpca-reconstruct",
            )
        )
    return arrays


def _first(scores: Array, _other: Any) -> Array:
    return scores


def _expand_at_once(
    scores: Array, expansion: Expansion, chunks: Sequence[Chunks], machine: Machine
) -> list[Array]:
    samples = scores.shape[:-1]
    shapes = [tuple(map(sum, own)) for own in chunks]
    ends = [0, *itertools.accumulate(map(math.prod, shapes))]
    require_room(math.prod(samples) * ends[-1] * scores.dtype.itemsize, machine)
    rows = expansion(scores.reshape(math.prod(samples), scores.shape[-1]))
    several = (rows[:, start:stop] for start, stop in itertools.pairwise(ends))
    return [one.reshape(*samples, *shape) for one, shape in zip(several, shapes, strict=True)]


def _expand_chunk(
    scores: Array, expansions: dict[tuple, tuple[ChunkPosition, Expansion]], block_id: tuple
) -> Array:
    position, expansion = expansions[block_id[scores.ndim - 1 :]]
    return expansion(scores.reshape(-1, scores.shape[-1])).reshape(
        *scores.shape[:-1], *position.extent
    )


def in_gaps(matrix: Matrix, estimates: Sequence[Array]) -> list[Array]:
    """Return the values of each source, with these estimates in its gaps."""
    if not isinstance(estimates[0], da.Array):
        whole = (source[(slice(None),) * source.ndim] for source in matrix.sources)
        return list(map(_filled, whole, estimates))
    return [
        da.map_blocks(_filled, own.rechunk(new.chunks), new, meta=_meta(new, new.ndim, new.dtype))
        for own, new in zip(matrix.arrays, estimates, strict=True)
    ]


def _filled(chunk: Array, estimates: Array) -> Array:
    values = densify(as_matrix(chunk, (chunk.shape[0], math.prod(chunk.shape[1:]))))
    values = values.reshape(estimates.shape)
    xp = namespace(values)
    return xp.where(xp.isnan(values), estimates, values).astype(estimates.dtype, copy=False)


def _meta(like: Array, ndim: int, dtype: Any) -> Array:
    """Return an empty dense array on the device of ``like``, for Dask's ``meta``."""
    return namespace(da.utils.meta_from_array(like)).empty((0,) * ndim, dtype=dtype)
