"""Lazy maps between samples and scores. Each chunk is read once, whatever its shape."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from daskpca.arrays import Array, as_matrix, namespace
from daskpca.blocks.matrix import Describe, Matrix, Span, spans
from daskpca.blocks.runtime import Machine
from daskpca.errors import BadValueError
from daskpca.projection import Patterns, Projector
from daskpca.tiles import Tile

Chunks = tuple[tuple[int, ...], ...]


def project(matrix: Matrix, projector: Projector, machine: Machine) -> da.Array:
    """The projector's quantity for each sample: the sample axes, then one of its width."""
    kernel = machine.share(_Kernel(matrix, projector))
    feature_axes = [tuple(range(matrix.sample_ndim, part.ndim)) for part in matrix.parts]
    if len(matrix.column_spans) == 1:
        whole = _map_chunks(matrix, 0, _Kernel.whole, kernel, projector.width, matrix.dtype)
        return whole[..., *(0 for _ in feature_axes[0]), :]
    sums = [
        da.reduction(
            _map_chunks(matrix, i, _Kernel.partial, kernel, projector.sums_width, np.float64),
            Projector.combine,
            Projector.combine,
            axis=axes,
            dtype=np.float64,
            name="daskpca-sum",
            meta=_meta(matrix.meta, matrix.sample_ndim + 1, np.float64),
        )
        for i, axes in enumerate(feature_axes)
    ]
    return da.map_blocks(
        _finish,
        kernel,
        *sums,
        chunks=(*sums[0].chunks[:-1], (projector.width,)),
        meta=_meta(matrix.meta, matrix.sample_ndim + 1, matrix.dtype),
        token="daskpca-scores",
    )


def _map_chunks(
    matrix: Matrix, part: int, method: Any, kernel: Any, width: int, dtype: Any
) -> da.Array:
    """Each chunk becomes ``width`` numbers for each sample; feature axes stay, of length 1."""
    array, ndim = matrix.parts[part], matrix.sample_ndim
    ones = [(1,) * blocks for blocks in array.numblocks[ndim:]]
    return da.map_blocks(
        functools.partial(_on_chunk, method, part),
        array,
        kernel,
        new_axis=array.ndim,
        chunks=(*array.chunks[:ndim], *ones, (width,)),
        meta=_meta(matrix.meta, array.ndim + 1, dtype),
        token="daskpca-project",
    )


def _on_chunk(method: Any, part: int, chunk: Array, kernel: "_Kernel", block_id: tuple) -> Array:
    ndim = kernel.sample_ndim
    samples, features = chunk.shape[:ndim], chunk.shape[ndim:]
    values = as_matrix(chunk, (math.prod(samples), math.prod(features)))
    tile = Tile(values, kernel.rows[block_id[:ndim]].positions(values.shape[0]))
    out = kernel.explaining(method, tile, kernel.slabs[part, block_id[ndim:-1]])
    return out.reshape(*samples, *(1 for _ in features), out.shape[-1])


def _finish(kernel: "_Kernel", *sums: Array, block_id: tuple) -> Array:
    total = Projector.combine(namespace(sums[0]).stack(sums), axis=0)
    flat = total.reshape(-1, total.shape[-1])
    out = kernel.explaining(_Kernel.finish, flat, kernel.rows[block_id[:-1]].positions(len(flat)))
    return out.reshape(*total.shape[:-1], out.shape[-1])


class _Kernel:
    """All that the tasks of one projection share."""

    def __init__(self, matrix: Matrix, projector: Projector) -> None:
        self.projector, self.dtype, self.sample_ndim = projector, matrix.dtype, matrix.sample_ndim
        self.describe: Describe = matrix.describe
        self.rows = {span.index: span for span in matrix.row_spans}
        self.slabs = {(span.part, span.index): i for i, span in enumerate(matrix.column_spans)}

    def __sizeof__(self) -> int:
        return sum(slab.axes.nbytes + 3 * slab.mean.nbytes for slab in self.projector.slabs)

    def whole(self, tile: Tile, _slab: int) -> Array:
        return self.projector.whole(tile, self.dtype)

    def partial(self, tile: Tile, slab: int) -> Array:
        return self.projector.partial(tile, slab)

    def finish(self, sums: Array, rows: np.ndarray) -> Array:
        return self.projector.finish(sums, rows).astype(self.dtype)

    def explaining(self, method: Any, *arguments: Any) -> Array:
        try:
            return method(self, *arguments)
        except BadValueError as error:
            raise error.explained(self.describe(error.row, error.column)) from None


def reconstruct(
    scores: da.Array, patterns: Patterns, chunks: Sequence[Chunks], machine: Machine
) -> list[da.Array]:
    """Scores in original units: for each part, the sample axes and then its feature ``chunks``."""
    scores, parts, offset = scores.rechunk({-1: -1}), [], 0
    samples = tuple(range(scores.ndim - 1))
    for part_chunks in chunks:
        slabs = spans(part_chunks, offset=offset)
        offset += math.prod(slabs[0].shape)
        shared = machine.share([(span, patterns.select(span.positions())) for span in slabs])
        features = tuple(range(len(samples), len(samples) + len(part_chunks)))
        numbers = np.arange(len(slabs)).reshape([len(sizes) for sizes in part_chunks])
        parts.append(
            da.blockwise(
                _reconstruct_chunk,
                samples + features,
                *(scores, (*samples, -1)),
                *(da.from_array(numbers, chunks=1), features),
                *(shared, None),
                adjust_chunks=dict(zip(features, part_chunks, strict=True)),
                align_arrays=False,
                meta=_meta(scores, len(samples + features), scores.dtype),
                token="daskpca-reconstruct",
            )
        )
    return parts


def _reconstruct_chunk(
    blocks: list[Array], number: np.ndarray, slabs: list[tuple[Span, Patterns]]
) -> Array:
    (scores,), (span, patterns) = blocks, slabs[number.item()]
    flat = patterns.reconstruct(scores.reshape(-1, scores.shape[-1]), scores.dtype)
    return flat.reshape(*scores.shape[:-1], *span.extent)


def _meta(like: Array, ndim: int, dtype: Any) -> Array:
    xp = namespace(da.utils.meta_from_array(like))
    return xp.empty((0,) * ndim, dtype=dtype)


def compute_here(arrays: Sequence[da.Array], machine: Machine) -> list[Array]:
    """The values of arrays made from input that was not lazy."""
    if all(array.npartitions == 1 for array in arrays):
        return list(dask.compute(*arrays, scheduler=dask.get))
    return machine.compute(list(arrays), "projecting", progress=False)
