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
    """Whether daskpca fetches all of the matrix by itself, and its strips of rows fit in memory."""
    if matrix.stream or any(isinstance(source, DaskSource) for source in matrix.sources):
        return False
    return matrix.is_remote and matrix.n_slices(False, machine.strip_limit) == 1


def map_strips(
    matrix: Matrix, function: Callable[[Tile], np.ndarray], width: int, dtype: Any, machine: Machine
) -> da.Array:
    """A function that makes ``width`` numbers of each row, lazily and in the matrix's chunks."""
    rows = matrix.chunks[0][: matrix.sample_ndim]
    axis = max(range(len(rows)), key=lambda axis: len(rows[axis]))
    count = _task_count(matrix, machine, len(rows[axis]))
    edges = [len(rows[axis]) * i // count for i in range(count + 1)]
    runs = [range(*ends) for ends in itertools.pairwise(edges)]
    long_rows = list(rows)
    long_rows[axis] = tuple(sum(rows[axis][run.start : run.stop]) for run in runs)

    ahead = machine.ahead_bytes(matrix.decoded_bytes)
    source = StripBuilder(dataclasses.replace(matrix), 1, ahead)  # without what it has cached
    shared = machine.share(_Runs(source, axis, runs, function))
    meta = np.empty((0,) * (len(rows) + 1), dtype)
    chunks = (*long_rows, (width,))
    result = da.map_blocks(_of_run, shared, chunks=chunks, meta=meta, token="daskpca-project")
    return result.rechunk((*rows, (width,)), method="tasks")


def _task_count(matrix: Matrix, machine: Machine, n_chunks: int) -> int:
    """Along one axis that has so many chunks: a few tasks in all for each thread."""
    rounds = math.ceil(matrix.nbytes / thresholds.task_bytes / machine.threads)
    others = matrix.n_strips(by_feature=False) // n_chunks
    return min(math.ceil(max(rounds, 1) * machine.threads / others), n_chunks)


@dataclasses.dataclass(frozen=True)
class _Runs:
    """All that the tasks share. Each takes a run of the chunks along one axis."""

    source: StripBuilder
    axis: int
    runs: list[range]
    function: Callable[[Tile], np.ndarray]

    def __sizeof__(self) -> int:
        return self.function.__sizeof__()


def _of_run(shared: _Runs, block_id: tuple[int, ...]) -> np.ndarray:
    matrix, axis = shared.source.matrix, shared.axis
    grid = [len(lengths) for lengths in matrix.chunks[0][: matrix.sample_ndim]]
    index: list[Any] = list(block_id[:-1])
    index[axis] = np.array(shared.runs[block_id[axis]])
    chunk_positions = [matrix.row_chunks[number] for number in np.ravel_multi_index(index, grid)]
    assignment = Assignment(shared.source.of_rows(chunk_positions), None)
    lines = StripReader([strip.read for strip in assignment.strips], assignment.fetches)
    with buffers.reusing():
        results = list(map(shared.function, lines.tiles({}, Tally())))
    blocks = [
        own.reshape(*position.extent, -1)
        for own, position in zip(results, chunk_positions, strict=True)
    ]
    return np.concatenate(blocks, axis)
