"""Lazy results from a remote matrix, in tasks that are long enough to fetch ahead."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from daskpca.engine.machine import Machine
from daskpca.engine.matrix import Matrix
from daskpca.engine.reading.assignments import Assignment, StripReader, Tally
from daskpca.engine.reading.strips import StripBuilder
from daskpca.engine.sources import DaskSource
from daskpca.numerics import buffers
from daskpca.numerics.tiles import Tile
from daskpca.thresholds import thresholds


def suits(matrix: Matrix, machine: Machine) -> bool:
    """Whether daskpca itself fetches all of a matrix, and its strips of rows fit in memory."""
    if matrix.stream or any(isinstance(source, DaskSource) for source in matrix.sources):
        return False
    return matrix.is_remote and matrix.n_slices(False, machine.strip_limit) == 1


def map_strips(
    matrix: Matrix, function: Callable[[Tile], np.ndarray], width: int, dtype: Any, machine: Machine
) -> da.Array:
    """Lazily apply a function that makes ``width`` numbers of each row.

    Each task takes neighbouring chunks along one sample axis. The result has the matrix's chunks.
    """
    rows = matrix.chunks[0][: matrix.sample_ndim]
    axis = max(range(len(rows)), key=lambda axis: len(rows[axis]))
    count = _task_count(matrix, machine, len(rows[axis]))
    edges = [len(rows[axis]) * i // count for i in range(count + 1)]
    ranges = [range(*ends) for ends in itertools.pairwise(edges)]
    rows_of_tasks = list(rows)
    rows_of_tasks[axis] = tuple(sum(rows[axis][own.start : own.stop]) for own in ranges)

    bare_matrix = dataclasses.replace(matrix)  # a copy, without what the matrix has cached
    builder = StripBuilder(bare_matrix, 1, machine.ahead_bytes(matrix.decoded_bytes))
    shared = machine.share(_Shared(builder, axis, ranges, function))
    meta = np.empty((0,) * (len(rows) + 1), dtype)
    chunks = (*rows_of_tasks, (width,))
    result = da.map_blocks(_map_range, shared, chunks=chunks, meta=meta, token="daskpca-project")
    return result.rechunk((*rows, (width,)), method="tasks")


def _task_count(matrix: Matrix, machine: Machine, n_chunks: int) -> int:
    """Return how many tasks share an axis of ``n_chunks``, to give each thread a few in all."""
    rounds = math.ceil(matrix.nbytes / thresholds.task_bytes / machine.threads)
    others = matrix.n_strips(by_feature=False) // n_chunks
    return min(math.ceil(max(rounds, 1) * machine.threads / others), n_chunks)


@dataclasses.dataclass(frozen=True)
class _Shared:
    """All that the tasks of one result share."""

    builder: StripBuilder
    axis: int
    ranges: list[range]
    """The numbers of the chunks along ``axis`` that each task takes."""
    function: Callable[[Tile], np.ndarray]

    def __sizeof__(self) -> int:
        return self.function.__sizeof__()


def _map_range(shared: _Shared, block_id: tuple[int, ...]) -> np.ndarray:
    """Read one task's strips, and return the function of all their rows."""
    matrix = shared.builder.matrix
    axis = shared.axis
    grid = [len(lengths) for lengths in matrix.chunks[0][: matrix.sample_ndim]]
    index: list[Any] = list(block_id[:-1])
    index[axis] = np.array(shared.ranges[block_id[axis]])
    positions = [matrix.row_chunks[number] for number in np.ravel_multi_index(index, grid)]
    assignment = Assignment(shared.builder.of_rows(positions), None)
    reader = StripReader([strip.read for strip in assignment.strips], assignment.fetches)
    with buffers.reusing():
        results = list(map(shared.function, reader.tiles({}, Tally())))
    pairs = zip(results, positions, strict=True)
    return np.concatenate([own.reshape(*position.extent, -1) for own, position in pairs], axis)
