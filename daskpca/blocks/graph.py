"""The task graph of one pass: folds over groups of chunks, then a tree of merges.

A chunk that needs nothing but its own few tasks is read inside the fold that summarises it.
Then no chunk waits in memory or crosses the network, and one summary serves many chunks.
"""

import functools
import itertools
import math
import uuid
from dataclasses import dataclass
from typing import Any

from dask.delayed import Delayed
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from daskpca.arrays import Array
from daskpca.blocks.fold import Fold, Job, Partial, Piece, Source, _load, merge_partials
from daskpca.blocks.recipes import ChunkGraph
from daskpca.blocks.runtime import Machine, stop_if_cancelled
from daskpca.blocks.tasks import dependencies, reachable
from daskpca.tiles import Tile

HELD_BYTES = 32 * 2**20
"""How much a task may have waiting, where its chunks are made by other tasks."""

# Tasks stay short, so that the bar moves and a lost worker costs little.
_TASK_BYTES = 256 * 2**20
_TASK_CHUNKS = 256


@dataclass(frozen=True)
class Pass:
    """One read of every chunk: all of each strip, or slice ``cut`` of its ``cuts``."""

    chunks: ChunkGraph
    machine: Machine
    fold: type[Fold]
    by_feature: bool = False
    verify: bool = False
    cut: int = 0
    cuts: int = 1
    wanted: Array = None

    def graph(self, shared: Delayed, initial: Delayed) -> Delayed:
        """``shared`` is ``(prepare, *operands)``; the result, like ``initial``, a ``Partial``."""
        token = uuid.uuid4().hex
        tasks = {**self.chunks.tasks, **shared.dask, **initial.dask}
        groups = self._groups(self._strips(tasks, f"daskpca-read-{token}"))
        ends: list[Any] = []
        for lane in _deal(list(enumerate(groups)), self._lanes(len(groups))):
            previous = DataNode(None, Partial(None)) if ends else TaskRef(initial.key)
            for i, strips in lane:
                key, job = (f"daskpca-{self.fold.name}-{token}", i), self._job(strips)
                inputs = map(TaskRef, job.inputs)
                tasks[key] = Task(key, job, TaskRef(shared.key), previous, *inputs)
                previous = TaskRef(key)
            ends.append(previous)
        root = self._tree(tasks, ends, TaskRef(shared.key), f"daskpca-merge-{token}")
        needed = reachable([root], lambda key: dependencies(tasks, key))
        return Delayed(root, {key: tasks[key] for key in needed if key in tasks})

    def _strips(self, tasks: dict[Key, Any], name: str) -> list[list[Source]]:
        matrix = self.chunks.matrix
        grid = [
            [
                Piece(rows, columns, self.by_feature, self.cut, self.cuts)
                for columns in matrix.column_spans
            ]
            for rows in matrix.row_spans
        ]
        strips = zip(*grid, strict=True) if self.by_feature else grid
        return [[self._source(piece, tasks, name) for piece in strip] for strip in strips]

    def _source(self, piece: Piece, tasks: dict[Key, Any], name: str) -> Source:
        key: Key = (name, piece.columns.part, *piece.rows.index, *piece.columns.index)
        chunk = self._chunk_key(piece)
        own, shared = self.chunks.recipes[chunk]
        source = Source(piece, key, {**own, key: Task(key, _cut, piece, TaskRef(chunk))})
        if self.chunks.independent:
            return source
        tasks[key] = Task(key, functools.partial(_read, source, shared), *map(TaskRef, shared))
        return Source(piece, key, {})

    def _chunk_key(self, piece: Piece) -> Key:
        part = self.chunks.matrix.parts[piece.columns.part]
        return (part.name, *piece.rows.index, *piece.columns.index)

    def _groups(self, strips: list[list[Source]]) -> list[list[list[Source]]]:
        """Strips dealt to tasks, in a number that keeps all threads busy to the end."""
        matrix, threads = self.chunks.matrix, self.machine.threads
        strip_bytes = (
            math.prod(matrix.strip_shape(self.by_feature)) * matrix.value_bytes / self.cuts
        )
        room = _TASK_BYTES if self.chunks.independent else HELD_BYTES
        per_task = max(1, min(room // max(strip_bytes, 1), _TASK_CHUNKS // len(strips[0])))
        rounds = math.ceil(len(strips) / per_task / threads)
        return _deal(strips, threads * max(rounds, 4 if self.machine.is_cluster else 1))

    def _lanes(self, groups: int) -> int:
        """Into how many chains of tasks the groups go, each task going on from the last.

        A chain for each thread keeps one summary for each, however long the data. On a cluster
        every task stands alone, so that workers can come and go.
        """
        chained = self.chunks.independent and not self.machine.is_cluster
        return self.machine.threads if chained else groups

    def _job(self, strips: list[list[Source]]) -> Job:
        matrix = self.chunks.matrix
        inputs: set[Key] = set()
        for source in itertools.chain(*strips):
            recipe = self.chunks.recipes[self._chunk_key(source.piece)]
            inputs.update(recipe.shared if source.tasks else [source.key])
        _, width = matrix.strip_shape(self.by_feature)
        return Job(self.fold, strips, tuple(inputs), width, matrix.dtype, self.verify, self.wanted)

    def _tree(self, tasks: dict[Key, Any], level: list[TaskRef], shared: TaskRef, name: str) -> Key:
        numbers = itertools.count()
        while len(level) > 1:
            above = []
            for first, second in zip(level[::2], level[1::2], strict=False):
                key = (name, next(numbers))
                tasks[key] = Task(key, merge_partials, self.fold, shared, first, second)
                above.append(TaskRef(key))
            level = above + level[2 * len(above) :]
        return level[0].key


def _cut(piece: Piece, chunk: Array) -> Tile:
    stop_if_cancelled()
    return piece(chunk)


def _read(source: Source, keys: tuple[Key, ...], *values: Any) -> Tile:
    return _load(source, dict(zip(keys, values, strict=True)))


def _deal(items: list, count: int) -> list[list]:
    """At most ``count`` runs of neighbours, of nearly equal length."""
    count = min(count, len(items))
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]
